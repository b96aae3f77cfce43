"""The types that export can give a Parquet file's columns."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.text import brief, parse

_TYPES = {
    "int32": pa.int32(),
    "int64": pa.int64(),
    "float32": pa.float32(),
    "float64": pa.float64(),
    "bool": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ns": pa.timestamp("ns", "UTC"),
    "string": pa.string(),
    "counter": pa.int64(),
}
_MAX_DECIMAL_DIGITS = 38


def parse_types(typed: Sequence[str]) -> dict[bytes, str]:
    """The name of the type of each column or family."""
    chosen: dict[bytes, str] = {}
    # A comma between digits is a decimal's.
    for each in (each for group in typed for each in re.split(r",(?!\s*\d+\))", group)):
        column, _, kind = (part.strip() for part in each.rpartition("="))
        if not column or _arrow_type(kind) is None:
            raise InvalidArgument(
                f"--type takes COLUMN=TYPE, not {each[:80]!r}: the types are {', '.join(_TYPES)} and "
                f"decimal(DIGITS,DECIMALS) of up to {_MAX_DECIMAL_DIGITS} digits"
            )
        if chosen.setdefault(parse(column), kind) != kind:
            raise InvalidArgument(f"--type gives {column[:80]!r} two types")
    return chosen


def with_types(schema: pa.Schema, chosen: Mapping[bytes, str]) -> tuple[pa.Schema, list[str]]:
    """The schema, and its counter columns. A column's own type goes before its family's."""
    fields, counters, unused = [], [], set(chosen)
    for field in schema:
        name = field.name.encode()
        family = name.partition(b":")[0]
        unused -= {name, family}
        kind = chosen.get(name) or chosen.get(family)
        fields.append(field.with_type(_arrow_type(kind)) if kind else field)
        if kind == "counter":
            counters.append(field.name)
    if unused:
        raise InvalidArgument(
            f"--type names {brief(min(unused))}, which the rows do not have: it takes key, FAMILY or FAMILY:QUALIFIER"
        )
    return pa.schema(fields), counters


def _arrow_type(name: str) -> pa.DataType | None:
    match = re.fullmatch(r"decimal\(([1-9][0-9]?),\s*([0-9]{1,2})\)", name)
    if match and int(match[2]) <= int(match[1]) <= _MAX_DECIMAL_DIGITS:
        return pa.decimal128(int(match[1]), int(match[2]))
    return _TYPES.get(name)
