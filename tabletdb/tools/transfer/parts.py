"""Make key parts and timestamps of a column's bytes. A value that does not fit raises ArrowInvalid.

The key functions are part of what is stored: the manual tells programs how to compute each.
"""

import zlib
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from tabletdb.client.arrow.text import as_text, from_text
from tabletdb.tools.transfer.choices import MICROSECONDS_IN, KeyPart

TIMESTAMP = pa.timestamp("us", "UTC")

_NINES_COMPLEMENT = bytes.maketrans(b"0123456789", b"9876543210")
_BELOW_MICROSECONDS = r"(\.\d{6})\d+"


def padded(values: pa.Array, width: int) -> pa.Array:
    digits = values.cast(pa.large_string())
    if pc.ascii_is_decimal(digits).false_count or (pc.max(pc.binary_length(digits)).as_py() or 0) > width:
        raise pa.ArrowInvalid("not a whole number of that width")
    return pc.ascii_lpad(digits, width, "0").cast(pa.large_binary())


def key_part(values: pa.Array, part: KeyPart) -> pa.Array:
    """`values` are padded already, and none is null."""
    if part.function == "salt":
        distinct, width = values.dictionary_encode(), len(str(part.buckets - 1))
        buckets = [b"%0*d" % (width, zlib.crc32(each) % part.buckets) for each in distinct.dictionary.to_pylist()]
        return pa.array(buckets, pa.large_binary()).take(distinct.indices)
    if part.function == "reverse":
        return pc.utf8_reverse(values.cast(pa.large_string())).cast(pa.large_binary())
    if part.function == "desc":
        return _complement(values if part.width else _instants(values.cast(pa.large_string())))
    return values


def timestamps(values: pa.Array, unit: str | None) -> pa.Array:
    """Rounded down to microseconds."""
    if pa.types.is_timestamp(values.type):
        return (pc.floor_temporal(values, unit="microsecond") if values.type.unit == "ns" else values).cast(TIMESTAMP)
    text = values.cast(pa.large_string())
    if unit is None:
        return from_text(pc.replace_substring_regex(text, _BELOW_MICROSECONDS, r"\1"), TIMESTAMP)
    micros = pc.multiply(text.cast(pa.decimal256(40, 20)), pa.scalar(Decimal(MICROSECONDS_IN[unit])))
    return pc.floor(micros).cast(pa.int64()).cast(TIMESTAMP)


def _instants(text: pa.Array) -> pa.Array:
    # Nanoseconds reach only from 1677 to 2262, so they are for the values that need them.
    is_fine = pc.match_substring_regex(text, r"\.\d{6}0*[1-9]")
    fine = from_text(pc.if_else(is_fine, text, None), pa.timestamp("ns", "UTC"))
    coarse = from_text(pc.if_else(is_fine, None, text), TIMESTAMP)
    return pc.coalesce(as_text(fine), as_text(coarse))


def _complement(values: pa.Array) -> pa.Array:
    """Among texts of one width and pattern, this reverses the order."""
    _, offsets, data = values.buffers()
    turned = pa.py_buffer(data.to_pybytes().translate(_NINES_COMPLEMENT))
    return pa.Array.from_buffers(pa.large_binary(), len(values), [None, offsets, turned], offset=values.offset)
