from collections.abc import Iterable, Sequence
from typing import Any

from tabletdb.protocol.sql_types import SqlType

def encode_value(value: Any, of: SqlType) -> bytes:
    """A serialized v2.Value, without its type."""

def decode_value(data: bytes, of: SqlType, is_parameter: bool) -> Any:
    """A parameter's times must lie in the years 1 to 9999, and its FLOAT32 is rounded. Bad bytes raise ValueError."""

def encode_rows(rows: Iterable[Sequence[Any]], types: tuple[SqlType, ...]) -> bytes:
    """A serialized v2.ProtoRows. A struct may also be a dict of its fields in order."""

def decode_columns(data: bytes, types: tuple[SqlType, ...]) -> list[list[Any]]:
    """Each column's values, from a serialized v2.ProtoRows."""
