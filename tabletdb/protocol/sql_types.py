"""The types of SQL values, and their form in Google's messages.

A value is held plainly: None for NULL, a TIMESTAMP as microseconds and a DATE as days since 1970, an ARRAY as a list,
a STRUCT as a tuple, and a MAP as a dict.
"""

from collections.abc import Mapping
from datetime import date
from enum import IntEnum
from typing import Any, NamedTuple

from tabletdb.protocol._sql_values import decode_value, encode_value
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument

EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
DAY_US = 86_400_000_000
# The years 1 to 9999.
DATES = range(1 - EPOCH_ORDINAL, date.max.toordinal() + 1 - EPOCH_ORDINAL)
TIMESTAMPS = range(DATES.start * DAY_US, DATES.stop * DAY_US)
INT64S = range(-(1 << 63), 1 << 63)


class Kind(IntEnum):
    """`_sql_values` has the same numbers."""

    BYTES = 1
    STRING = 2
    INT64 = 3
    FLOAT32 = 4
    FLOAT64 = 5
    BOOL = 6
    TIMESTAMP = 7
    DATE = 8
    ARRAY = 9
    STRUCT = 10
    MAP = 11


class SqlType(NamedTuple):
    kind: Kind
    # An array's element, a struct's fields, or a map's key and value.
    members: tuple["SqlType", ...] = ()
    # A struct's. A field may have none.
    names: tuple[str, ...] = ()

    def __str__(self) -> str:
        names = self.names or [""] * len(self.members)
        members = ", ".join(f"{name} {member}".lstrip() for name, member in zip(names, self.members, strict=True))
        return f"{self.kind.name}<{members}>" if members else self.kind.name

    @property
    def is_scalar(self) -> bool:
        return self.kind < Kind.ARRAY

    @property
    def is_float(self) -> bool:
        return self.kind in (Kind.FLOAT32, Kind.FLOAT64)


class Column(NamedTuple):
    name: str
    type: SqlType


BYTES, STRING, INT64, FLOAT32, FLOAT64, BOOL, TIMESTAMP, DATE = (SqlType(kind) for kind in Kind if kind < Kind.ARRAY)
_KINDS = {f"{kind.name.lower()}_type": kind for kind in Kind}


def array_of(element: SqlType) -> SqlType:
    return SqlType(Kind.ARRAY, (element,))


def map_of(key: SqlType, value: SqlType) -> SqlType:
    return SqlType(Kind.MAP, (key, value))


def struct_of(**fields: SqlType) -> SqlType:
    return SqlType(Kind.STRUCT, tuple(fields.values()), tuple(fields))


def type_message(of: SqlType) -> Message:
    members = [type_message(member) for member in of.members]
    parts: dict[str, Any] = {}
    if of.kind is Kind.STRUCT:
        parts["fields"] = [{"field_name": name, "type_": each} for name, each in zip(of.names, members, strict=True)]
    elif members:
        parts = dict(
            zip(["element_type"] if of.kind is Kind.ARRAY else ["key_type", "value_type"], members, strict=True)
        )
    return v2.Type(**{f"{of.kind.name.lower()}_type": parts})


def type_from(message: Message) -> SqlType:
    if (kind := _KINDS.get(field := message.WhichOneof("kind"))) is None:
        raise InvalidArgument(f"SQL has no values of {field}" if field else "a type is missing")
    parts = getattr(message, field)
    match kind:
        case Kind.ARRAY:
            return array_of(type_from(parts.element_type))
        case Kind.MAP:
            return map_of(type_from(parts.key_type), type_from(parts.value_type))
        case Kind.STRUCT:
            names = tuple(each.field_name for each in parts.fields)
            return SqlType(kind, tuple(type_from(each.type_) for each in parts.fields), names)
    return SqlType(kind)


def metadata_message(columns: tuple[Column, ...]) -> Message:
    described = [{"name": column.name, "type_": type_message(column.type)} for column in columns]
    return v2.ResultSetMetadata(proto_schema={"columns": described})


def columns_from(metadata: Message) -> tuple[Column, ...]:
    return tuple(Column(column.name, type_from(column.type_)) for column in metadata.proto_schema.columns)


def declared_parameters(types: Mapping[str, Message]) -> tuple[Column, ...]:
    """In order of name. Names ignore case."""
    declared: dict[str, SqlType] = {}
    for name in types:
        try:
            of = type_from(types[name])
            if not (of.members[0] if of.kind is Kind.ARRAY else of).is_scalar:
                raise InvalidArgument(f"it cannot be of type {of}")
            if not name.isidentifier() or name.lower() in declared:
                raise InvalidArgument("its name is not valid, or is given twice")
        except InvalidArgument as error:
            raise InvalidArgument(f"parameter @{name[:80]}: {error}") from None
        declared[name.lower()] = of
    return tuple(Column(name, declared[name]) for name in sorted(declared))


def parameter_message(value: Any, of: SqlType) -> Message:
    message = v2.Value.FromString(encode_value(value, of))
    message.type_.CopyFrom(type_message(of))
    return message


def parameter_values(given: Mapping[str, Message], declared: Mapping[str, SqlType]) -> dict[str, Any]:
    values = {}
    for name in given:
        if (of := declared.get(name.lower())) is None:
            raise InvalidArgument(f"parameter @{name[:80]} was not declared when the query was prepared")
        try:
            if (sent := type_from((message := given[name]).type_)) != of:
                raise ValueError(f"it was declared as {of}, and is sent as {sent}")
            values[name.lower()] = decode_value(message.SerializeToString(), of, True)
        except (ValueError, OverflowError) as error:
            raise InvalidArgument(f"parameter @{name[:80]}: {error}") from None
    if len(values) < len(declared):
        raise InvalidArgument(f"parameter @{min(declared.keys() - values.keys())} has no value")
    return values
