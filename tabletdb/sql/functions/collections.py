"""Functions of arrays and maps. DuckDB counts a list's elements from 1, and gives NULL past its ends."""

from tabletdb.sql.functions.catalog import native, python

_LONGEST_GENERATED = 1_000_000

native("[]", "MAP<T>, BYTES -> T", "{0}[{1}]")
native("MAP_CONTAINS_KEY", "MAP<T>, BYTES -> BOOL", "map_contains({0}, {1})")
native("MAP_KEYS", "MAP<T> -> ARRAY<BYTES>", "map_keys({0})")
native("MAP_VALUES", "MAP<T> -> ARRAY<T>", "map_values({0})")
native("MAP_EMPTY", "MAP<T> -> BOOL", "cardinality({0}) = 0")
native(
    "MAP_ENTRIES",
    "MAP<T> -> ARRAY<ENTRY<T>>",
    "list_transform(map_entries({0}), lambda e: struct_pack(f0 := e.key, f1 := e.value))",
)

for _name, _first in (("OFFSET", 0), ("ORDINAL", 1)):
    native(
        f"[{_name}]",
        "ARRAY<T>, INT64 -> T",
        f"CASE WHEN {{0}} IS NULL THEN NULL WHEN {{1}} < {_first} OR {{1}} >= len({{0}}) + {_first} "
        f"THEN FAIL('the array has no such element: SAFE_{_name} gives NULL') ELSE {{0}}[{{1}} + {1 - _first}] END",
    )
for _name, _place in (("ARRAY_FIRST", 1), ("ARRAY_LAST", -1)):
    native(_name, "ARRAY<T> -> T", f"CASE WHEN len({{0}}) = 0 THEN FAIL('the array is empty') ELSE {{0}}[{_place}] END")

_UNLESS_NULL = "CASE WHEN {0} IS NULL OR {1} IS NULL THEN NULL ELSE "
native("ARRAY_LENGTH", "ARRAY<T> -> INT64", "len({0})")
native("ARRAY_REVERSE", "ARRAY<T> -> ARRAY<T>", "list_reverse({0})")
native("||, ARRAY_CONCAT", "ARRAY<T>, ARRAY<T> -> ARRAY<T>", _UNLESS_NULL + "list_concat({0}, {1}) END")
native("ARRAY_INCLUDES", "ARRAY<S>, S -> BOOL", "list_contains({0}, {1})")
native("ARRAY_INCLUDES", "ARRAY<FLOAT>, FLOAT -> BOOL", _UNLESS_NULL + "list_contains({0}, {1}) AND NOT isnan({1}) END")
native("ARRAY_INCLUDES_ANY", "ARRAY<S>, ARRAY<S> -> BOOL", "list_has_any({0}, {1})")
native(
    "ARRAY_INCLUDES_ALL",
    "ARRAY<S>, ARRAY<S> -> BOOL",
    _UNLESS_NULL + "list_has_all({0}, {1}) AND list_count({1}) = len({1}) END",
)
native(
    "ARRAY_SLICE",
    "ARRAY<T>, INT64, INT64 -> ARRAY<T>",
    "CASE WHEN {1} IS NULL OR {2} IS NULL THEN NULL ELSE list_slice({0}, "
    "CASE WHEN {1} < 0 THEN greatest(len({0}) + {1}, 0) ELSE least({1}, len({0})) END + 1, "
    "CASE WHEN {2} < 0 THEN greatest(len({0}) + {2}, -1) ELSE least({2}, len({0}) - 1) END + 1) END",
)


@python("ARRAY_TO_STRING", "ARRAY<TEXT>, TEXT, TEXT? -> TEXT")
def _joined(parts: list[str | None], delimiter: str, null: str | None = None) -> str:
    return delimiter.join(text for part in parts if (text := null if part is None else part) is not None)


@python("GENERATE_ARRAY", "INT64, INT64, INT64? -> ARRAY<INT64>")
def _generated(start: int, end: int, step: int = 1) -> list[int]:
    if not step:
        raise ValueError("the step must not be 0")
    if (end - start) // step >= _LONGEST_GENERATED:
        raise NotImplementedError(f"the array would pass the limit of {_LONGEST_GENERATED:,} elements")
    return list(range(start, end + (1 if step > 0 else -1), step))
