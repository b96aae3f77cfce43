"""Functions of timestamps and dates, which are held as numbers since 1970. The time zone is UTC unless one is given.

A date part, such as DAY, arrives as a STRING that the checker has made from the bare word.
"""

import calendar
import re
import zoneinfo
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache, partial

from tabletdb.protocol.sql_types import DATES, DAY_US, EPOCH_ORDINAL, TIMESTAMPS
from tabletdb.sql.functions.catalog import native, python

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MICROS = {"MICROSECOND": 1, "MILLISECOND": 10**3, "SECOND": 10**6, "MINUTE": 60 * 10**6, "HOUR": 3600 * 10**6}
_SPANS = {**_MICROS, "DAY": DAY_US}
_MONTHS = {"MONTH": 1, "QUARTER": 3, "YEAR": 12}
_WEEKDAYS = ("MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY")
# The day that each kind of week begins on.
_WEEKS = {"WEEK": 6, "ISOWEEK": 0, **{f"WEEK({name})": number for number, name in enumerate(_WEEKDAYS)}}
_PERIODS = {"DAY", *_WEEKS, *_MONTHS, "ISOYEAR"}
_DATE_FIELDS = {*_PERIODS, "DAYOFWEEK", "DAYOFYEAR"}

# The place of each function's date part among its arguments, and those that it takes.
DATE_PARTS = {
    **dict.fromkeys(["TIMESTAMP_ADD", "TIMESTAMP_SUB", "TIMESTAMP_DIFF"], (2, {*_SPANS})),
    **dict.fromkeys(["DATE_ADD", "DATE_SUB"], (2, {"DAY", "WEEK", *_MONTHS})),
    "DATE_DIFF": (2, _PERIODS),
    "DATE_TRUNC": (1, _PERIODS),
    "LAST_DAY": (1, _PERIODS - {"DAY"}),
    "TIMESTAMP_TRUNC": (1, {*_PERIODS, *_MICROS}),
    "EXTRACT": (1, {*_DATE_FIELDS, *_MICROS}),
}

_DATE = r"(\d{4})-(\d\d?)-(\d\d?)"
_TIMESTAMP = re.compile(
    _DATE + r"(?:[ Tt](\d\d?):(\d\d?):(\d\d?)(?:\.(\d{1,6})0{0,3})?(?:([Zz]|[-+].+)| ([^-+].*))?)?", re.ASCII
)
_OFFSET = re.compile(r"(?:UTC)?([-+])(\d\d?)(?::?(\d\d))?", re.ASCII)
_ELEMENT = re.compile(r"%(E\d+S|E\*S|E4Y|Ez|[EO]?.?)", re.DOTALL)
_SHORTHANDS = {"F": "%E4Y-%m-%d", "T": "%H:%M:%S", "R": "%H:%M", "D": "%m/%d/%y", "h": "%b", "n": "\n", "t": "\t"}
# These mean the same to the C library.
_FORMATTED = {*"ymdHIMSjbBaAp%eklUWVuw"}
_MONTH_NAMES = [name.upper() for name in calendar.month_name[1:]]
# For each element of a format that can be parsed: the field that it gives, and its pattern.
_PARSED = {
    **{code: (code, r"\d\d?+") for code in "ymdHIMS"},
    "Y": ("Y", r"\d{1,4}+"),
    "E4Y": ("Y", r"\d{4}"),
    **dict.fromkeys("bB", ("b", "(?i:" + "|".join(f"{name[:3]}(?:{name[3:]})?+" for name in _MONTH_NAMES) + ")")),
    **dict.fromkeys("aA", ("a", "(?i:" + "|".join(f"{name[:3]}(?:{name[3:]})?+" for name in _WEEKDAYS) + ")")),
    **dict.fromkeys(["E*S", "E3S", "E6S"], ("S", r"\d\d?+(?:\.\d++)?+")),
    **dict.fromkeys(["z", "Ez"], ("z", r"[Zz]|[-+]\d\d?+(?::?\d\d)?+")),
    "p": ("p", "(?i:[AP]M)"),
}


def _timestamp(micros: int) -> int:
    if micros not in TIMESTAMPS:
        raise OverflowError("the timestamp lies outside the years 1 to 9999")
    return micros


def _date(days: int) -> int:
    if days not in DATES:
        raise OverflowError("the date lies outside the years 1 to 9999")
    return days


def _day(days: int) -> date:
    return date.fromordinal(days + EPOCH_ORDINAL)


def _days(day: date) -> int:
    return day.toordinal() - EPOCH_ORDINAL


def _local(micros: int, zone: str) -> datetime:
    try:
        return (_EPOCH + micros * _MICROSECOND).astimezone(_zone(zone))
    except OverflowError:
        raise NotImplementedError("a local time outside the years 1 to 9999 is not supported") from None


def _micros(moment: datetime) -> int:
    return _timestamp((moment - _EPOCH) // _MICROSECOND)


@lru_cache(maxsize=64)
def _zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    if (
        (offset := _OFFSET.fullmatch(name))
        and (int(offset[2]), int(offset[3] or 0)) <= (14, 0)
        and int(offset[3] or 0) < 60
    ):
        return timezone(timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)) * int(offset[1] + "1"))
    # Only a listed name, since it becomes a file's.
    if name not in _zone_names():
        raise ValueError(f"{name[:80]!r} is no time zone")
    return zoneinfo.ZoneInfo(name)


_zone_names = cache(zoneinfo.available_timezones)


def _scaled(unit: int, number: int) -> int:
    return _timestamp(number * unit)


for _unit, _size in (("SECONDS", 10**6), ("MILLIS", 10**3), ("MICROS", 1)):
    python(f"TIMESTAMP_{_unit}, TIMESTAMP_FROM_UNIX_{_unit}", "INT64 -> TIMESTAMP")(partial(_scaled, _size))
    native(f"UNIX_{_unit}", "TIMESTAMP -> INT64", f"{{0}} // {_size} - ({{0}} % {_size} < 0)::BIGINT")
native("UNIX_DATE", "DATE -> INT64", "{0}")
native("TIMESTAMP", "TIMESTAMP -> TIMESTAMP", "{0}")
native("DATE", "DATE -> DATE", "{0}")
python("DATE_FROM_UNIX_DATE", "INT64 -> DATE")(_date)
python("DATE", "INT64, INT64, INT64 -> DATE")(lambda year, month, day: _days(date(year, month, day)))
python("+", "DATE, INT64 -> DATE")(lambda days, more: _date(days + more))
python("+", "INT64, DATE -> DATE")(lambda more, days: _date(days + more))
python("-", "DATE, INT64 -> DATE")(lambda days, fewer: _date(days - fewer))


@python("CAST AS STRING", "DATE -> STRING")
def date_text(days: int) -> str:
    return _day(days).isoformat()


@python("CAST AS DATE", "STRING -> DATE")
def _date_from_text(text: str) -> int:
    if not (parts := re.fullmatch(_DATE, text, re.ASCII)):
        raise ValueError(f"{text[:80]!r} is not of the form 2026-03-01")
    return _days(date(*map(int, parts.groups())))


@python("TIMESTAMP", "STRING, STRING? -> TIMESTAMP")
@python("CAST AS TIMESTAMP", "STRING -> TIMESTAMP")
def _timestamp_from_text(text: str, zone: str | None = None) -> int:
    if not (parts := _TIMESTAMP.fullmatch(text)):
        raise ValueError(f"{text[:80]!r} is not of the form 2026-03-01 12:00:00.123456+01:00")
    if (own_zone := parts[8] or parts[9]) and zone is not None:
        raise ValueError("the text has a time zone of its own")
    name = "UTC" if parts[8] in ("Z", "z") else own_zone or ("UTC" if zone is None else zone)
    year, month, day, hour, minute, second = (int(part or 0) for part in parts.groups()[:6])
    # A leap second is the first of the next minute.
    is_leap, fraction = second == 60, int((parts[7] or "").ljust(6, "0"))
    moment = datetime(year, month, day, hour, minute, second - is_leap, 0, _zone(name))
    return _timestamp((moment - _EPOCH) // _MICROSECOND + is_leap * 10**6 + fraction)


python("DATE", "STRING -> DATE")(lambda text: _timestamp_from_text(text) // DAY_US)


@python("DATE", "TIMESTAMP, STRING? -> DATE")
@python("CAST AS DATE", "TIMESTAMP -> DATE")
def _date_of(micros: int, zone: str = "UTC") -> int:
    return _days(_local(micros, zone))


@python("TIMESTAMP", "DATE, STRING? -> TIMESTAMP")
@python("CAST AS TIMESTAMP", "DATE -> TIMESTAMP")
def _midnight(days: int, zone: str = "UTC") -> int:
    return _micros(datetime.combine(_day(days), datetime.min.time(), _zone(zone)))


@python("STRING", "TIMESTAMP, STRING? -> STRING")
@python("CAST AS STRING", "TIMESTAMP -> STRING")
def timestamp_text(micros: int, zone: str = "UTC") -> str:
    digits = 6 if micros % 1000 else 3 if micros % 10**6 else 0
    return _timestamp_formatted(f"%E4Y-%m-%d %H:%M:%E{digits}S%Ez", micros, zone).removesuffix(":00")


def _timestamp_moved(sign: int, micros: int, count: int, part: str) -> int:
    return _timestamp(micros + sign * count * _SPANS[part])


def _date_moved(sign: int, days: int, count: int, part: str) -> int:
    if part not in _MONTHS:
        return _date(days + sign * count * (7 if part == "WEEK" else 1))
    day = _day(days)
    year, month = divmod(day.year * 12 + day.month - 1 + sign * count * _MONTHS[part], 12)
    first = date(year, month + 1, 1)
    return _days(first.replace(day=min(day.day, calendar.monthrange(first.year, first.month)[1])))


for _name, _sign in (("ADD", 1), ("SUB", -1)):
    python(f"TIMESTAMP_{_name}", "TIMESTAMP, INT64, STRING -> TIMESTAMP")(partial(_timestamp_moved, _sign))
    python(f"DATE_{_name}", "DATE, INT64, STRING -> DATE")(partial(_date_moved, _sign))


@python("TIMESTAMP_DIFF", "TIMESTAMP, TIMESTAMP, STRING -> INT64")
def _timestamp_difference(later: int, earlier: int, part: str) -> int:
    return abs(later - earlier) // _SPANS[part] * (1 if later > earlier else -1)


def _period(days: int, part: str) -> int:
    """Counts up by one with each."""
    if part in _WEEKS:
        return (days + 3 - _WEEKS[part]) // 7  # 1970 began on a Thursday.
    day = _day(days)
    if part in _MONTHS:
        return (day.year * 12 + day.month - 1) // _MONTHS[part]
    return day.isocalendar().year if part == "ISOYEAR" else days


def _start_of(period: int, part: str) -> int:
    if part in _WEEKS:
        return period * 7 - 3 + _WEEKS[part]
    if part in _MONTHS:
        year, month = divmod(period * _MONTHS[part], 12)
        return DATES.stop if (year, month) == (10_000, 0) else _days(date(year, month + 1, 1))
    return _days(date.fromisocalendar(period, 1, 1)) if part == "ISOYEAR" else period


@python("DATE_DIFF", "DATE, DATE, STRING -> INT64")
def _date_difference(later: int, earlier: int, part: str) -> int:
    return _period(later, part) - _period(earlier, part)


@python("DATE_TRUNC", "DATE, STRING -> DATE")
def _date_truncated(days: int, part: str) -> int:
    return _date(_start_of(_period(days, part), part))


@python("LAST_DAY", "DATE, STRING? -> DATE")
def _last_day(days: int, part: str = "MONTH") -> int:
    return _date(_start_of(_period(days, part) + 1, part) - 1)


@python("TIMESTAMP_TRUNC", "TIMESTAMP, STRING, STRING? -> TIMESTAMP")
def _timestamp_truncated(micros: int, part: str, zone: str = "UTC") -> int:
    if part not in _MICROS:
        return _midnight(_date_truncated(_date_of(micros, zone), part), zone)
    offset = (_local(micros, zone).utcoffset() or timedelta()) // _MICROSECOND
    return _timestamp(micros - (micros + offset) % _MICROS[part])


@python("EXTRACT", "DATE, STRING -> INT64")
def _date_field(days: int, part: str) -> int:
    if part not in _DATE_FIELDS:
        raise ValueError(f"a date has no {part}")
    day = _day(days)
    new_year = _days(day.replace(month=1, day=1))
    if part.startswith("WEEK"):
        return _period(days, part) - _period(new_year - 1, part)
    fields: dict[str, Callable[[], int]] = {
        "QUARTER": lambda: (day.month + 2) // 3,
        "DAYOFWEEK": lambda: day.isoweekday() % 7 + 1,
        "DAYOFYEAR": lambda: days - new_year + 1,
        "ISOWEEK": lambda: day.isocalendar().week,
        "ISOYEAR": lambda: day.isocalendar().year,
    }
    return fields[part]() if part in fields else int(getattr(day, part.lower()))


@python("EXTRACT", "TIMESTAMP, STRING, STRING? -> INT64")
def _timestamp_field(micros: int, part: str, zone: str = "UTC") -> int:
    moment = _local(micros, zone)
    if part not in _MICROS:
        return _date_field(_days(moment), part)
    return moment.microsecond // 1000 if part == "MILLISECOND" else int(getattr(moment, part.lower()))


@python("FORMAT_TIMESTAMP", "STRING, TIMESTAMP, STRING? -> STRING")
def _timestamp_formatted(pattern: str, micros: int, zone: str = "UTC") -> str:
    # GoogleSQL drops the seconds of an offset, which zones had before standard time.
    minutes = int((_local(micros, zone).utcoffset() or timedelta()) / timedelta(minutes=1))
    moment = _local(micros, "UTC").astimezone(timezone(timedelta(minutes=minutes)))

    def formatted(element: re.Match[str]) -> str:
        code, fraction, offset = element[1], f"{moment.microsecond:06}", moment.strftime("%z")[:5]
        if code in _SHORTHANDS:
            return _ELEMENT.sub(formatted, _SHORTHANDS[code])
        if code in _FORMATTED:
            return moment.strftime(element[0])
        if re.fullmatch(r"E[*\d]S", code):
            digits = fraction.rstrip("0") if code[1] == "*" else fraction.ljust(9, "0")[: int(code[1])]
            return f"{moment.second:02}.{digits}".removesuffix(".")
        others = {
            "Y": moment.year,
            "E4Y": f"{moment.year:04}",
            "G": moment.isocalendar().year,
            "Q": (moment.month + 2) // 3,
            "s": micros // 10**6,
            "z": offset,
            "Ez": f"{offset[:3]}:{offset[3:]}",
        }
        if code not in others:
            raise NotImplementedError(f"the format element {element[0]} is not supported")
        return str(others[code])

    return _ELEMENT.sub(formatted, pattern)


@python("FORMAT_DATE", "STRING, DATE -> STRING")
def _date_formatted(pattern: str, days: int) -> str:
    _refuse_time_of_day(pattern)
    return _timestamp_formatted(pattern, days * DAY_US)


@python("PARSE_TIMESTAMP", "STRING, STRING, STRING? -> TIMESTAMP")
def _timestamp_parsed(pattern: str, text: str, zone: str = "UTC") -> int:
    if not (match := _parser(pattern).fullmatch(text)):
        raise ValueError("the text does not fit the format")
    given = match.groupdict()
    year, month, day = int(given.get("Y", 1970)), int(given.get("m", 1)), int(given.get("d", 1))
    hour, minute = int(given.get("H", 0)), int(given.get("M", 0))
    if "y" in given:
        year = 1969 + (int(given["y"]) - 69) % 100
    if "b" in given:
        month = [name[:3] for name in _MONTH_NAMES].index(given["b"][:3].upper()) + 1
    if "I" in given:
        if not 1 <= (hour := int(given["I"])) <= 12:
            raise ValueError("the hour must be from 1 to 12")
        hour = hour % 12 + 12 * (given.get("p", "").upper() == "PM")
    second, _, fraction = given.get("S", "0").partition(".")
    tz = _zone(zone)
    if "z" in given:
        tz = UTC if given["z"] in "Zz" else _zone(given["z"])
    is_leap = second == "60"
    moment = datetime(year, month, day, hour, minute, int(second) - is_leap, 0, tz)
    return _timestamp((moment - _EPOCH) // _MICROSECOND + (10**6 if is_leap else int(fraction[:6].ljust(6, "0"))))


@lru_cache(maxsize=64)
def _parser(pattern: str) -> re.Pattern[str]:
    # Text, and between each two pieces of it an element's code.
    pieces = _ELEMENT.split(_ELEMENT.sub(lambda element: _SHORTHANDS.get(element[1], element[0]), pattern))
    if unknown := {*pieces[1::2]} - {*_PARSED, "%"}:
        raise NotImplementedError(f"the format element %{min(unknown)} is not supported")
    fields = [
        {"y": "Y", "b": "m", "I": "H"}.get(name := _PARSED[code][0], name) for code in pieces[1::2] if code != "%"
    ]
    if len({*fields}) < len(fields):
        raise NotImplementedError("a format that gives a field twice is not supported")
    regex = ""
    for at, piece in enumerate(pieces):
        if at % 2 and piece != "%":
            regex += "(?P<{}>{})".format(*_PARSED[piece])
        else:
            regex += r"\s*+".join(map(re.escape, re.split(r"\s+", piece)))
    return re.compile(rf"\s*+{regex}\s*+", re.ASCII)


@python("PARSE_DATE", "STRING, STRING -> DATE")
def _date_parsed(pattern: str, text: str) -> int:
    _refuse_time_of_day(pattern)
    return _timestamp_parsed(pattern, text) // DAY_US


def _refuse_time_of_day(pattern: str) -> None:
    if found := [code for code in _ELEMENT.findall(pattern) if code[-1:] in {*"HIMSTRklpsz"}]:
        raise NotImplementedError(f"the format element %{found[0]} is not supported for a date")
