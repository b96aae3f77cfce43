"""SQL's values as Python's and Arrow's, and Python's as a query's parameters."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, ClassVar, SupportsIndex

from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import MAX_QUERY_BYTES, check_size
from tabletdb.protocol.sql_types import (
    BOOL,
    BYTES,
    DATE,
    EPOCH_ORDINAL,
    FLOAT32,
    FLOAT64,
    INT64,
    STRING,
    TIMESTAMP,
    Kind,
    SqlType,
    array_of,
    parameter_message,
)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_ARROW_NAMES = {BYTES: "binary", STRING: "string", INT64: "int64", FLOAT32: "float", FLOAT64: "double", BOOL: "bool"}
# The first that fits. A datetime is a date too, and a bool an integer.
_PYTHON_TYPES: list[tuple[Any, SqlType, Callable[[Any], Any]]] = [
    (bytes | bytearray | memoryview, BYTES, bytes),
    (str, STRING, str.__str__),
    (bool, BOOL, bool),
    (Integral, INT64, int),
    (Real, FLOAT64, float),
    (datetime, TIMESTAMP, lambda time: (time - _EPOCH) // _MICROSECOND),
    (date, DATE, lambda day: day.toordinal() - EPOCH_ORDINAL),
]


class Record(tuple[Any, ...]):
    """A row of a query's result, or a STRUCT. It is a tuple, whose values can also be had by name: `row["dest"]`."""

    __slots__ = ()
    _names: ClassVar[tuple[str, ...]] = ()

    def __getitem__(self, place: str | SupportsIndex | slice) -> Any:
        if isinstance(place, str):
            if self._names.count(place) != 1:
                raise KeyError(f"{place!r} is not the name of just one of the columns {', '.join(self._names)}")
            place = self._names.index(place)
        return super().__getitem__(place)

    def __repr__(self) -> str:
        return f"Record({', '.join(f'{name}={value!r}' for name, value in zip(self._names, self, strict=True))})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _record, (self._names, tuple(self))

    def keys(self) -> tuple[str, ...]:
        """So that `dict(row)` works."""
        return self._names


@lru_cache(maxsize=256)
def record_class(names: tuple[str, ...]) -> type[Record]:
    return type("Record", (Record,), {"__slots__": (), "_names": names})


def _record(names: tuple[str, ...], values: tuple[Any, ...]) -> Record:
    return record_class(names)(values)


def shown_names(names: Sequence[str]) -> tuple[str, ...]:
    """One without a name is called after its place, from $col1."""
    return tuple(name or f"$col{place}" for place, name in enumerate(names, 1))


def python_values(values: list[Any], of: SqlType) -> list[Any]:
    """From plain ones."""
    try:
        return values if (convert := _converter(of)) is None else list(map(convert, values))
    except OverflowError:
        raise InvalidArgument("a timestamp is past the year 9999: select UNIX_MICROS of it instead") from None


def _converter(of: SqlType) -> Callable[[Any], Any] | None:
    """None where a plain value is Python's own."""
    members = [_converter(member) for member in of.members]
    parts = [member or (lambda value: value) for member in members]
    record = record_class(shown_names(of.names))
    converters: dict[Kind, Callable[[Any], Any]] = {
        Kind.TIMESTAMP: lambda micros: _EPOCH + micros * _MICROSECOND,
        Kind.DATE: lambda days: date.fromordinal(days + EPOCH_ORDINAL),
        Kind.STRUCT: lambda fields: record(part(field) for part, field in zip(parts, fields, strict=True)),
    }
    if any(members):
        converters[Kind.ARRAY] = lambda elements: list(map(parts[0], elements))
        converters[Kind.MAP] = lambda entries: {key: parts[1](value) for key, value in entries.items()}
    if (convert := converters.get(of.kind)) is None:
        return None
    return lambda value: None if value is None else convert(value)


def arrow_type(of: SqlType) -> Any:
    import pyarrow as pa

    members = [arrow_type(member) for member in of.members]
    match of.kind:
        case Kind.ARRAY:
            return pa.list_(*members)
        case Kind.MAP:
            return pa.map_(*members)
        case Kind.STRUCT:
            return pa.struct(list(zip(shown_names(of.names), members, strict=True)))
    return pa.timestamp("us", "UTC") if of == TIMESTAMP else pa.type_for_alias(_ARROW_NAMES.get(of, "date32"))


def query_request(text: str, parameters: Mapping[str, Any], what: str) -> Message:
    """An ExecuteQueryRequest."""
    if not isinstance(text, str) or not text.strip():
        raise InvalidArgument(f"{what} must be a str that is not empty")
    try:
        check_size(what, len(text.encode()), MAX_QUERY_BYTES)
    except UnicodeEncodeError:
        raise InvalidArgument(rf"{what} is not UTF-8: write other bytes as in b'\xff'") from None
    request = v2.ExecuteQueryRequest(query=text)
    for name, value in parameters.items():
        try:
            request.params[name].CopyFrom(parameter_message(*_plain(value)))
        except (TypeError, ValueError, OverflowError) as error:
            cause = "a whole number must fit in 64 bits" if isinstance(error, OverflowError) else error
            raise InvalidArgument(f"parameter @{name}: {cause}") from None
    return request


def _plain(value: Any) -> tuple[Any, SqlType]:
    """With its type. None, and an empty list, count as text, which can also stand for bytes."""
    is_short = str(getattr(value, "dtype", "")) == "float32"
    if hasattr(value, "tolist") and not isinstance(value, memoryview):
        value = value.tolist()
    if isinstance(value, list | tuple | set | frozenset):
        elements = [_plain(element) for element in value]
        types = {of for plain, of in elements if plain is not None} or {STRING}
        if len(types := {FLOAT64} if types == {INT64, FLOAT64} else types) > 1 or not min(types).is_scalar:
            raise TypeError("a list must hold values of one type, and no lists")
        return [plain for plain, _ in elements], array_of(FLOAT32 if is_short else min(types))
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise TypeError("a datetime needs a time zone, as datetime.now(UTC) has")
    for kind, of, convert in _PYTHON_TYPES:
        if isinstance(value, kind):
            return convert(value), FLOAT32 if is_short else of
    if value is not None:
        raise TypeError(f"SQL has no type for a {type(value).__name__}")
    return None, STRING
