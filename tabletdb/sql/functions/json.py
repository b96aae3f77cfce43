"""JSON that is held in a STRING or in BYTES. Text that is not JSON gives NULL, and numbers keep their digits."""

import json
import re
from functools import lru_cache
from typing import Any

from tabletdb.sql.functions.catalog import python

_STEP = re.compile(r"""\.([\w :-]+)|\."((?:[^"\\]|\\.)*)"|\[(\d+)\]|\['((?:[^'\\]|\\.)*)'\]""")


class _Number(str):
    """As it was written."""


def _refuse(constant: str) -> None:
    raise ValueError(constant)


def _first_of_each(members: list[tuple[str, Any]]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for name, value in members:
        kept.setdefault(name, value)
    return kept


_DECODER = json.JSONDecoder(
    parse_float=_Number, parse_int=_Number, parse_constant=_refuse, object_pairs_hook=_first_of_each
)


@lru_cache(maxsize=64)
def _steps(path: str) -> list[str | int]:
    if not re.fullmatch(rf"\$(?:{_STEP.pattern})*", path):
        raise ValueError(f'the path {path[:80]!r} is not of the form $.name[0]."another name"')
    return [
        int(step[3]) if step[3] else re.sub(r"\\(.)", r"\1", step[step.lastindex or 0]) for step in _STEP.finditer(path)
    ]


def _found(document: str | bytes, path: str) -> Any:
    steps = _steps(path)
    try:
        value = _DECODER.decode(document if isinstance(document, str) else document.decode())
    except (ValueError, RecursionError):
        return None
    for step in steps:
        if isinstance(step, int):
            value = value[step] if isinstance(value, list) and step < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _scalar(value: Any) -> str | None:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # An escape can make half of a surrogate pair.
    return json.dumps(value) if isinstance(value, bool) else None


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_written(name)}:{_written(member)}" for name, member in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    return str(_scalar(value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)))


@python("JSON_VALUE, JSON_EXTRACT_SCALAR", "TEXT, STRING? -> STRING")
def _value(document: str | bytes, path: str = "$") -> str | None:
    return _scalar(_found(document, path))


@python("JSON_QUERY, JSON_EXTRACT", "TEXT, STRING -> STRING")
def _query(document: str | bytes, path: str) -> str | None:
    return None if (value := _found(document, path)) is None else _written(value)


@python("JSON_QUERY_ARRAY, JSON_EXTRACT_ARRAY", "TEXT, STRING? -> ARRAY<STRING>")
def _query_array(document: str | bytes, path: str = "$") -> list[str] | None:
    return [*map(_written, value)] if isinstance(value := _found(document, path), list) else None


@python("JSON_VALUE_ARRAY, JSON_EXTRACT_STRING_ARRAY", "TEXT, STRING? -> ARRAY<STRING>")
def _value_array(document: str | bytes, path: str = "$") -> list[str | None] | None:
    value = _found(document, path)
    if not isinstance(value, list) or any(isinstance(each, dict | list) for each in value):
        return None
    return [*map(_scalar, value)]
