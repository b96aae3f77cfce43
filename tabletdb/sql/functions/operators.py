"""Comparisons and logic. DuckDB takes NaN for the greatest float, and equal to itself; GoogleSQL does neither."""

from tabletdb.sql.functions.catalog import native

for _operator in ("=", "!=", "<", "<=", ">", ">="):
    native(_operator, "S, S -> BOOL", f"{{0}} {_operator} {{1}}")
    native(
        _operator,
        "FLOAT, FLOAT -> BOOL",
        f"CASE WHEN isnan({{0}}) != isnan({{1}}) OR isnan({{0}}) AND isnan({{1}}) THEN {_operator == '!='} "
        f"ELSE {{0}} {_operator} {{1}} END",
    )

native("IS DISTINCT FROM", "S, S -> BOOL", "{0} IS DISTINCT FROM {1}")
native("IS DISTINCT FROM", "FLOAT, FLOAT -> BOOL", "{0} IS DISTINCT FROM {1}")
native("IS NULL", "T -> BOOL", "{0} IS NULL")
native("NOT", "BOOL -> BOOL", "NOT {0}")

_IN = (
    "CASE WHEN coalesce(len({{1}}), 0) = 0 THEN false WHEN list_contains({{1}}, {{0}}){} THEN true "
    "WHEN {{0}} IS NULL OR list_count({{1}}) < len({{1}}) THEN NULL ELSE false END"
)
native("IN", "S, ARRAY<S> -> BOOL", _IN.format(""))
native("IN", "FLOAT, ARRAY<FLOAT> -> BOOL", _IN.format(" AND NOT isnan({0})"))

native("IF", "BOOL, T, T -> T", "CASE WHEN {0} THEN {1} ELSE {2} END")
native("IFNULL", "T, T -> T", "coalesce({0}, {1})")
# DuckDB's own nullif is a macro, which doubles its argument at each level of nesting.
native("NULLIF", "S, S -> S", "CASE WHEN {0} = {1} THEN NULL ELSE {0} END")
native("NULLIF", "FLOAT, FLOAT -> FLOAT", "CASE WHEN isnan({0}) THEN {0} WHEN {0} = {1} THEN NULL ELSE {0} END")

for _name, _comparison in (("GREATEST", ">="), ("LEAST", "<=")):
    _chosen = f"WHEN {{0}} {_comparison} {{1}} THEN {{0}} ELSE {{1}} END"
    _null = "CASE WHEN {0} IS NULL OR {1} IS NULL THEN NULL"
    native(_name, "S, S -> S", f"{_null} {_chosen}")
    native(_name, "FLOAT, FLOAT -> FLOAT", f"{_null} WHEN isnan({{0}}) OR isnan({{1}}) THEN {{0}} + {{1}} {_chosen}")
