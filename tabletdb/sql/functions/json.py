"""JSON that is held in a STRING or in BYTES. Text that is not JSON gives NULL, and numbers keep their digits."""

import json
import math
import re
from base64 import b64encode
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.sql_types import STRING, Kind
from tabletdb.sql.functions.casts import real_text, short_real_text
from tabletdb.sql.functions.catalog import native, python, resolve
from tabletdb.sql.functions.times import date_text, timestamp_text
from tabletdb.sql.scope import fields_of
from tabletdb.sql.tree import Expr, Form, call, literal, placeholders, shared, variable

_PLAIN_STEP = r"\.([\w :-]+)|\[([0-9]+)\]"
# The JSON_EXTRACT functions quote a name in the older way.
_STEP, _OLDER_STEP = _PLAIN_STEP + r'|\."((?:[^"\\]|\\.)*)"', _PLAIN_STEP + r"|\['((?:[^'\\]|\\.)*)'\]"
_EXACT_INTEGERS = range(-(1 << 53), (1 << 53) + 1)


class _Number(str):
    """As it was written."""


def _refuse(constant: str) -> None:
    raise ValueError(constant)


# An object is a tuple of its members, since a name may come twice.
_DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_refuse, object_pairs_hook=tuple)


@lru_cache(maxsize=64)
def _steps(syntax: str, path: str) -> list[str]:
    if not re.fullmatch(rf"\$(?:{syntax})*", path):
        quoted = '."another name"' if syntax == _STEP else "['another name']"
        raise NotImplementedError(f"the path {path[:80]!r} is not of the form $.name[0]{quoted}")
    return [re.sub(r"\\(.)", r"\1", step[step.lastindex or 0]) for step in re.finditer(syntax, path)]


def _found(syntax: str, document: str | bytes, path: str) -> Any:
    steps = _steps(syntax, path)
    try:
        value = _DECODER.decode(document if isinstance(document, str) else document.decode())
    except (ValueError, RecursionError):
        return None
    for step in steps:
        if isinstance(value, list):
            value = value[int(step)] if step.isdecimal() and int(step) < len(value) else None
        else:
            value = next((each for name, each in value if name == step), None) if isinstance(value, tuple) else None
    return value


def _scalar(value: Any) -> str | None:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # An escape can make half of a surrogate pair.
    return json.dumps(value) if isinstance(value, bool) else None


def _written(value: Any) -> str:
    if isinstance(value, tuple):
        return "{" + ",".join(f"{_written(name)}:{_written(member)}" for name, member in value) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    return str(_scalar(value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)))


def _value(syntax: str, document: str | bytes, path: str = "$") -> str | None:
    return _scalar(_found(syntax, document, path))


def _query(syntax: str, document: str | bytes, path: str) -> str | None:
    return None if (value := _found(syntax, document, path)) is None else _written(value)


def _query_array(syntax: str, document: str | bytes, path: str = "$") -> list[str] | None:
    return [*map(_written, value)] if isinstance(value := _found(syntax, document, path), list) else None


def _value_array(syntax: str, document: str | bytes, path: str = "$") -> list[str | None] | None:
    value = _found(syntax, document, path)
    if not isinstance(value, list) or any(isinstance(each, tuple | list) for each in value):
        return None
    return [*map(_scalar, value)]


for _names, _signature, _body in (
    (("JSON_VALUE", "JSON_EXTRACT_SCALAR"), "TEXT, STRING? -> STRING", _value),
    (("JSON_QUERY", "JSON_EXTRACT"), "TEXT, STRING -> STRING", _query),
    (("JSON_QUERY_ARRAY", "JSON_EXTRACT_ARRAY"), "TEXT, STRING? -> ARRAY<STRING>", _query_array),
    (("JSON_VALUE_ARRAY", "JSON_EXTRACT_STRING_ARRAY"), "TEXT, STRING? -> ARRAY<STRING>", _value_array),
):
    for _name, _syntax in zip(_names, (_STEP, _OLDER_STEP), strict=True):
        python(_name, _signature)(partial(_body, _syntax))


def json_text(value: Expr, depth: int = 0) -> Expr:
    """TO_JSON_STRING, of any type but a map."""
    if value.type.kind is Kind.MAP:
        raise InvalidArgument("TO_JSON_STRING of a MAP is not supported: give it MAP_ENTRIES of the map")
    if value.type.is_scalar:
        return call("JSON", STRING, "coalesce({0}, 'null')", resolve("TO_JSON_STRING", [value]))
    return shared(value, partial(_members_text, depth))


def _members_text(depth: int, value: Expr) -> Expr:
    if value.type.kind is Kind.ARRAY:
        element = json_text(variable(value.type.members[0], f"j{depth}"), depth + 1)
        parts = [Expr(Form.LAMBDA, STRING, (f"j{depth}",), (element,))]
        text = "concat('[', list_aggregate(list_transform({0}, {1}), 'string_agg', ','), ']')"
    else:
        parts = []
        for field in fields_of(value):
            parts += [literal(STRING, f"{',' * bool(parts)}{_written(field.name)}:"), json_text(field.expr, depth)]
        text = f"concat(chr(123), {', '.join(placeholders(len(parts) + 1)[1:])}, chr(125))"
    return call("JSON", STRING, f"CASE WHEN {{0}} IS NULL THEN 'null' ELSE {text} END", value, *parts)


def _real(text_of: Callable[[float], str], number: float) -> str:
    return text_of(number) if math.isfinite(number) else f'"{json.dumps(number)}"'


_writes = partial(python, "TO_JSON_STRING")
_writes("INT64 -> STRING")(lambda number: str(number) if number in _EXACT_INTEGERS else f'"{number}"')
_writes("FLOAT64 -> STRING")(partial(_real, real_text))
_writes("FLOAT32 -> STRING")(partial(_real, short_real_text))
_writes("STRING -> STRING")(lambda text: _written(text).replace("\u2028", r"\u2028").replace("\u2029", r"\u2029"))
_writes("BYTES -> STRING")(lambda value: f'"{b64encode(value).decode()}"')
_writes("DATE -> STRING")(lambda days: f'"{date_text(days)}"')
_writes("TIMESTAMP -> STRING")(lambda micros: f'"{timestamp_text(micros).replace(" ", "T").removesuffix("+00")}Z"')
native("TO_JSON_STRING", "BOOL -> STRING", "{0}")
