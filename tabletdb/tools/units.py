"""Sizes, durations and times as people type and read them."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from tabletdb.protocol.errors import InvalidArgument

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?) ?(?:([kmgt])(?:i?b)?|b)?", re.IGNORECASE)
_SIZE_PREFIXES = ["", "K", "M", "G", "T"]
_DURATION_PART = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?) ?(us|ms|[smhdw]) ?")
_MICROSECONDS = {
    "w": 604_800_000_000,
    "d": 86_400_000_000,
    "h": 3_600_000_000,
    "m": 60_000_000,
    "s": 1_000_000,
    "ms": 1000,
    "us": 1,
}


def parse_size(text: str) -> int:
    """Bytes in "4096", "16MB" or "1.5GiB". A KB is 1,024 bytes."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise InvalidArgument(f"{text!r} is not a size: write it like 512KB, 16MB or 1.5GB")
    return int(Decimal(match[1]) * 1024 ** _SIZE_PREFIXES.index((match[2] or "").upper()))


def show_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_SIZE_PREFIXES) - 1)
    return f"{size / 1024**power:.1f} {_SIZE_PREFIXES[power]}B" if power else f"{size} B"


def is_duration(text: str) -> bool:
    return re.fullmatch(f"(?:{_DURATION_PART.pattern})+", text.strip()) is not None


def parse_duration(text: str) -> timedelta:
    """The length of "7d", "1.5h" or "1h30m". A bare number is refused, since it could be in any unit."""
    if not is_duration(text):
        raise InvalidArgument(f"{text!r} is not a duration: write it like 500ms, 30s, 15m, 12h, 7d or 2w")
    microseconds = int(sum(Decimal(count) * _MICROSECONDS[unit] for count, unit in _DURATION_PART.findall(text)))
    if microseconds > 36_500 * _MICROSECONDS["d"]:
        raise InvalidArgument(f"{text!r} is too long: the limit is 36500d")
    return timedelta(microseconds=microseconds)


def show_duration(length: timedelta) -> str:
    """As `parse_duration` takes it, with days as the largest unit."""
    left, text = length // timedelta(microseconds=1), ""
    for unit, size in _MICROSECONDS.items():
        if unit != "w" and left >= size:
            count, left = divmod(left, size)
            text += f"{count}{unit}"
    return text or "0s"


def parse_time(text: str, now: datetime) -> datetime:
    """An ISO 8601 time, which is UTC unless it has an offset, or a duration before `now`."""
    if is_duration(text):
        return now - parse_duration(text)
    refusal = InvalidArgument(f"{text!r} is not a time: write it like 2026-03-01, 2026-03-01T12:00:00Z, or 2h for ago")
    # Python would read some counts of seconds or milliseconds as compact dates.
    if not re.match(r"[0-9]{4}-", text):
        raise refusal
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise refusal from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def parse_cell_time(text: str, now: datetime) -> datetime:
    """As `parse_time`, but a time ago is a whole millisecond, which every table can hold."""
    time = parse_time(text, now)
    return time.replace(microsecond=time.microsecond // 1000 * 1000) if is_duration(text) else time


def parse_timestamp(text: str, now: datetime) -> datetime | int:
    """As `parse_time`, and also the plain number that `show_micros` gives for a time past the year 9999."""
    if re.fullmatch("[0-9]{18,19}", text) and show_micros(int(text)) == text:
        return int(text)
    return parse_time(text, now)


def show_time(time: datetime, timespec: str = "microseconds") -> str:
    return time.astimezone(UTC).isoformat(timespec=timespec).replace("+00:00", "Z")


def show_micros(time_us: int) -> str:
    try:
        return show_time(_EPOCH + timedelta(microseconds=time_us))
    except OverflowError:
        # Google's clients may use timestamps as plain numbers, far past the year 9999.
        return str(time_us)
