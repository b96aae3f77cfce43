"""The fields of a row key, by its table's row key schema: a serialized google.bigtable.admin.v2.Type.Struct."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from tabletdb.protocol.bigtable import Message, admin
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.sql_types import BYTES, INT64, INT64S, STRING, TIMESTAMP, Column
from tabletdb.protocol.text import brief
from tabletdb.sql.functions.catalog import python

# In ordered code: a field is empty, or has each zero followed by 0xFF. The pair 00 01 comes between fields.
_ORDERED_FIELD = re.compile(rb"(\0\0|(?:[^\0]|\0\xff)+)(?:\0\x01(?!\Z)|\Z)")


class _Field(NamedTuple):
    column: Column
    decode: Callable[[bytes], Any]
    # How many of these bytes it takes, where its encoding says so.
    measure: Callable[[bytes], int] | None


def key_columns(schema: bytes) -> list[Column]:
    return [field.column for field in _layout(schema)[0]]


@lru_cache(maxsize=64)
def _layout(schema: bytes) -> tuple[list[_Field], Message]:
    struct = admin.Type.Struct.FromString(schema)
    return [_field(field.field_name, field.type_) for field in struct.fields], struct.encoding


def _field(name: str, of: Message) -> _Field:
    kind = of.WhichOneof("kind")
    if kind == "bytes_type":
        return _Field(Column(name, BYTES), bytes, None)
    if kind == "string_type":
        return _Field(Column(name, STRING), bytes.decode, None)
    if kind not in ("int64_type", "timestamp_type"):
        raise InvalidArgument(f"the row key schema's field {name[:80]} is of {kind}, which is not supported")
    column = Column(name, INT64 if kind == "int64_type" else TIMESTAMP)
    encoding = of.int64_type.encoding if kind == "int64_type" else of.timestamp_type.encoding.unix_micros_int64
    if encoding.HasField("ordered_code_bytes"):
        return _Field(column, _from_ordered_code, _ordered_code_length)
    return _Field(column, _from_big_endian, lambda _: 8)


def _from_big_endian(encoded: bytes) -> int:
    if len(encoded) != 8:
        raise ValueError(f"a number has {len(encoded)} bytes, not 8")
    return int.from_bytes(encoded, signed=True)


def _ordered_code_length(encoded: bytes) -> int:
    """It is the count of leading bits that are alike: ones, or for a negative number zeros."""
    head = int.from_bytes(encoded[:2].ljust(2, b"\0"))
    return 16 - (head ^ 0xFFFF if head >> 15 else head).bit_length()


def _from_ordered_code(encoded: bytes) -> int:
    length = _ordered_code_length(encoded)
    # The number is in two's complement, with as many of its top bits flipped as it has bytes.
    flipped = int.from_bytes(encoded) ^ ((1 << length) - 1 << 7 * length)
    if length != len(encoded) or (number := flipped - (flipped >> 8 * length - 1 << 8 * length)) not in INT64S:
        raise ValueError("a number is not in ordered code")
    return number


def _pieces(key: bytes, fields: list[_Field], encoding: Message) -> list[bytes]:
    if encoding.HasField("ordered_code_bytes"):
        found, end = [], 0
        while end < len(key) and (match := _ORDERED_FIELD.match(key, end)):
            found.append(b"" if match[1] == b"\0\0" else match[1].replace(b"\0\xff", b"\0"))
            end = match.end()
        if end < len(key):
            raise ValueError("it is not in ordered code")
        return found + [b""] * (len(fields) - len(found))
    if not (delimiter := encoding.delimited_bytes.delimiter):
        return [key]
    found, rest = [], key
    for field in fields:
        # A number's bytes may hold the delimiter.
        piece, follows, rest = _cut(rest, delimiter, field.measure(rest) if field.measure else 0)
        found.append(piece)
        if not follows:
            return found
    return [*found, rest]


def _cut(data: bytes, delimiter: bytes, least: int) -> tuple[bytes, bytes, bytes]:
    piece, follows, rest = data[least:].partition(delimiter)
    return data[:least] + piece, follows, rest


@lru_cache(maxsize=4096)
def _decoded(key: bytes, schema: bytes) -> list[Any]:
    fields, encoding = _layout(schema)
    try:
        if len(pieces := _pieces(key, fields, encoding)) != len(fields):
            raise ValueError(f"it has {'more' if len(pieces) > len(fields) else 'fewer'} than {len(fields)} fields")
        return [field.decode(piece) for field, piece in zip(fields, pieces, strict=True)]
    except ValueError as error:
        cause = "a field is not UTF-8" if isinstance(error, UnicodeDecodeError) else error
        raise ValueError(f"row {brief(key)} does not fit the row key schema: {cause}") from None


def _key_field(key: bytes, schema: bytes, place: int) -> Any:
    return _decoded(key, schema)[place]


for _type in (BYTES, STRING, INT64, TIMESTAMP):
    python(f"key field of {_type}", f"BYTES, BYTES, INT64 -> {_type}")(_key_field)
