"""What callers pass for keys, columns, times and counters, turned into what is stored."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from tabletdb.client._encode import as_bytes, split_column
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import check_row_key
from tabletdb.protocol.names import check_family_name
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.text import brief
from tabletdb.protocol.visibility import check_visibility

# A str stands for its UTF-8.
Text: TypeAlias = str | bytes
# From "family:qualifier" to a value. Mapping is invariant in its key, so `Text` there would refuse a dict[str, ...].
Values: TypeAlias = Mapping[Any, Text]
# Each is "family" or "family:qualifier".
Columns: TypeAlias = Text | Iterable[Text]

SERVER_TIME = -1
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def counter(number: int) -> bytes:
    """A number as `increment` stores it: 8 bytes, big-endian."""
    return int64(number).to_bytes(8, signed=True)


def int64(number: int) -> int:
    if not hasattr(number, "__index__") or not -(1 << 63) <= number < 1 << 63:
        raise InvalidArgument(f"a counter takes a whole number that fits in 64 bits, not {number!r}")
    return int(number)


def whole_number(number: int, what: str, least: int, most: int = (1 << 31) - 1) -> int:
    if not hasattr(number, "__index__") or not least <= number <= most:
        raise InvalidArgument(f"{what} must be a whole number from {least} to {most:,}, not {number!r}")
    return int(number)


def row_key(key: Text) -> bytes:
    raw = as_bytes(key, "a row key")
    check_row_key(raw)
    return raw


def row_range(prefix: Text | None, start: Text | None, stop: Text | None) -> RowRange | None:
    """The rows that meet all three, or None if no key can."""
    bounds = RowRange(_bound(start, "start"), _bound(stop, "stop"))
    if bounds.end and bounds.start >= bounds.end:
        raise InvalidArgument(f"start {brief(bounds.start)} must be below stop {brief(bounds.end)}, also in reverse")
    return bounds.intersect(RowRange.of_prefix(_bound(prefix, "prefix")))


def listed(items: Text | Iterable[Text]) -> list[Text]:
    """A lone string is one item, not its characters."""
    return [items] if isinstance(items, str | bytes) else list(items)


def parse_columns(columns: Columns) -> list[tuple[str, bytes | None]]:
    """(family, qualifier) for each, with None for a whole family. No two overlap."""
    parsed: dict[tuple[str, bytes | None], None] = {}
    for column in listed(columns):
        name = as_bytes(column, "a column name")
        if b":" in name:
            parsed[split_column(name)] = None
        else:
            family = name.decode(errors="replace")
            check_family_name(family)
            parsed[family, None] = None
    if not parsed:
        raise InvalidArgument("columns is empty: name at least one, or pass None for the whole row")
    return [(family, qualifier) for family, qualifier in parsed if qualifier is None or (family, None) not in parsed]


def to_micros(time: datetime, what: str = "timestamp") -> int:
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise InvalidArgument(f"{what} must be a datetime with a time zone, such as datetime.now(UTC), not {time!r}")
    if time < _EPOCH:
        raise InvalidArgument(f"{what} must not be before 1970, as {time.isoformat()} is")
    return (time - _EPOCH) // _MICROSECOND


def write_time(timestamp: datetime | None, default: int = SERVER_TIME) -> int:
    return default if timestamp is None else to_micros(timestamp)


def write_visibility(visibility: str | None) -> bytes:
    if visibility is None:
        return b""
    if not isinstance(visibility, str):
        raise InvalidArgument(f'visibility must be a str such as "staff&eu", not a {type(visibility).__name__}')
    raw = as_bytes(visibility, "the visibility")
    check_visibility(raw)
    return raw


def from_micros(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def time_range(since: datetime | None, until: datetime | None) -> dict[str, int]:
    """The fields of a v2 TimestampRange, whose end of 0 is open."""
    start = 0 if since is None else to_micros(since, "since")
    end = 0 if until is None else to_micros(until, "until")
    if until is not None and end <= start:
        raise InvalidArgument(f"until ({until.isoformat()}) must be after since ({from_micros(start).isoformat()})")
    return {"start_timestamp_micros": start, "end_timestamp_micros": end}


def _bound(key: Text | None, what: str) -> bytes:
    return b"" if key is None else as_bytes(key, what)
