"""The text that stands for a typed value in a key or a cell. Every writer of columns comes through here.

Invariant: the text depends on the value alone, never on its column's unit or time zone or on its neighbours. Times of
one kind have one width, so they sort as bytes in time order.
"""

from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tabletdb.protocol.errors import InvalidArgument

_FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_YEAR_1_SECONDS, YEAR_10000_SECONDS = -62_135_596_800, 253_402_300_800
# By a float's width: below this, it tells every whole number from the next.
_EXACT_BELOW = {16: 2.0**11, 32: 2.0**24, 64: 2.0**53}
_ZONED = r"[T ].*(Z|[-+]\d\d(:?\d\d)?)$"


def as_binary(array: Any, name: str) -> Any:
    if pa.types.is_dictionary(array.type):
        return as_binary(array.dictionary, name).take(array.indices)
    try:
        return (array if is_bytes(array.type) else as_text(array)).cast(pa.large_binary())
    except pa.ArrowException as error:
        raise InvalidArgument(f"column {name!r} of type {array.type} cannot be stored as text: {error}") from None


def check_key_type(array: Any, name: str) -> None:
    """A key must not be a float that may stand for several whole numbers."""
    if pa.types.is_dictionary(array.type):
        check_key_type(array.dictionary_decode(), name)
    elif pa.types.is_floating(array.type):
        largest = pc.max(pc.abs(array.cast(pa.float64()))).as_py() or 0
        if largest >= _EXACT_BELOW[array.type.bit_width]:
            raise InvalidArgument(
                f"the key column {name!r} holds floats as large as {largest:g}, whose last digits may be lost "
                "already: make it a column of integers (in pandas, Int64) or of text where it is first read"
            )


def is_bytes(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def as_text(array: Any) -> Any:
    """Raises Arrow's errors, as does `from_text`."""
    if pa.types.is_timestamp(array.type):
        return _instants(array)
    if pa.types.is_floating(array.type):
        return _floats(array)
    if pa.types.is_decimal(array.type):
        return _decimals(array)
    if pa.types.is_duration(array.type):
        return _seconds(array)
    if pa.types.is_time(array.type):
        array = array.cast(pa.time64("ns"))
    elif pa.types.is_date(array.type):
        _check_years(array.cast(pa.timestamp("ms")))
    return array.cast(pa.large_string())


def from_text(text: Any, kind: Any) -> Any:
    """A time is any in ISO 8601 that `kind` holds exactly. Without a zone, on either side, it is in UTC."""
    if pa.types.is_duration(kind):
        counts = text.cast(pa.decimal128(38, _FRACTION_DIGITS[kind.unit]))
        return _rescaled(counts, 0).cast(pa.int64()).cast(kind)
    if not pa.types.is_timestamp(kind):
        return text.cast(kind)
    # Arrow refuses more decimals than the unit has, even zeros.
    text = pc.replace_substring_regex(text, r"(?:(\.\d*[1-9])0*|\.0+)(\D|$)", r"\1\2")
    is_zoned = pc.match_substring_regex(text, _ZONED)
    zoned = pc.if_else(is_zoned, text, None).cast(pa.timestamp(kind.unit, "UTC"))
    bare = pc.if_else(is_zoned, None, text).cast(pa.timestamp(kind.unit))
    return pc.coalesce(zoned.cast(kind), bare.cast(kind))


def _instants(array: Any) -> Any:
    """Like 2026-03-01T12:00:00.000000000Z: only nine decimals hold every Arrow time in one width."""
    _check_years(array)
    digits = _FRACTION_DIGITS[array.type.unit]
    # Arrow counts from the epoch in UTC, so dropping the zone leaves UTC.
    text = array.view(pa.timestamp(array.type.unit)).cast(pa.large_string())
    text = pc.binary_replace_slice(text, 10, 11, "T")
    return pc.binary_replace_slice(text, 29, 29, ("" if digits else ".") + "0" * (9 - digits) + "Z")


def _seconds(durations: Any) -> Any:
    counts = durations.cast(pa.int64()).cast(pa.decimal128(38, 0))
    text = _decimals(_rescaled(counts, digits := _FRACTION_DIGITS[durations.type.unit]))
    return pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".") if digits else text


def _rescaled(decimals: Any, scale: int) -> Any:
    """The same digits, with the point elsewhere."""
    whole = decimals.combine_chunks() if isinstance(decimals, pa.ChunkedArray) else decimals
    return whole.view(pa.decimal128(38, scale))


def _check_years(times: Any) -> None:
    per_second = 10 ** _FRACTION_DIGITS[times.type.unit]
    for count in pc.min_max(times.view(pa.int64())).as_py().values():
        if count is not None and not _YEAR_1_SECONDS <= count // per_second < YEAR_10000_SECONDS:
            raise pa.ArrowInvalid("a value is outside the years 1 to 9999, where it would not sort in time order")


def _floats(array: Any) -> Any:
    """The fewest digits that read back the same. As in JSON from JavaScript, an exponent starts at 1e21, not 1e10."""
    text = array.cast(pa.large_string())
    sizes = pc.abs(array.cast(pa.float64()))
    is_large = pc.and_(pc.greater(sizes, 1e9), pc.less(sizes, 1e21)).fill_null(False)
    # Of a float's 17 digits at most 7 are then decimals.
    plain = text.filter(is_large).cast(pa.decimal128(30, 8)).cast(pa.large_string())
    return pc.replace_with_mask(text, is_large, pc.ascii_rtrim(pc.ascii_rtrim(plain, "0"), "."))


def _decimals(array: Any) -> Any:
    """Arrow would write the zero of a column with 18 decimals as 0E-18."""
    text = array.cast(pa.large_string())
    has_exponent = pc.match_substring(text, "E").fill_null(False)
    odd = text.filter(has_exponent).dictionary_encode()
    plain = pa.array([f"{Decimal(each):f}" for each in odd.dictionary.to_pylist()], pa.large_string())
    return pc.replace_with_mask(text, has_exponent, plain.take(odd.indices))
