"""LevelDB keys, which sort as their cells do: by row, family id and qualifier, newest first.

    escaped row, 00 01, family id (4 bytes), escaped qualifier, 00 01, 2**63 - 1 - timestamp (8 bytes)

A cell that has a visibility goes on with that and 00. `leveldb/groups.py` says how a locality group's keys differ.
Escaping turns 00 into 00 FF. Numbers are big-endian. A value is one flags byte and then the cell's bytes. If the
flags are 1, a stamp lies between: its time (8 bytes) and its site (4).
"""

from tabletdb.protocol._wire cimport assign, buffer_bytes, span_bytes, span_of

from tabletdb.protocol.errors import Damaged
from tabletdb.protocol.text import brief

MAX_TIMESTAMP = INT64_MAX
PLAIN_VALUE = bytes([PLAIN])
# Above every key, since no row is longer than 4 KiB.
KEY_SPACE_END = b"\xff" * 4097
# Above every real family's id. Its cells are the markers of deletes, and are never read out.
MARKER_FAMILY_ID = 0xFFFFFFFE

# No function here lets go of the GIL, so they can share it.
cdef Buffer scratch


def damaged(bytes key not None):
    return Damaged(f"the cell stored under {brief(key)} is not in a known format")


cpdef bytes row_prefix(bytes row):
    return _with_name(b"", row)


def family_part(uint32_t family_id):
    """What follows a row's prefix in its keys of this family."""
    assign(&scratch, span_of(b""), FAMILY_BYTES)
    put_family(&scratch, family_id)
    return buffer_bytes(&scratch)


def column_part(family_id, bytes qualifier):
    return _with_name(family_part(family_id), qualifier)


def family_prefix(bytes row, family_id):
    return row_prefix(row) + family_part(family_id)


def column_prefix(bytes row, family_id, bytes qualifier):
    return row_prefix(row) + column_part(family_id, qualifier)


def cell_key(bytes column not None, int64_t timestamp_us, bytes visibility not None = b""):
    assign(&scratch, span_of(column), TIMESTAMP_BYTES + visibility_size(span_of(visibility)))
    put_timestamp(&scratch, timestamp_us)
    put_visibility(&scratch, span_of(visibility))
    return buffer_bytes(&scratch)


def past_timestamp(column, timestamp_us):
    """Above the column's cells of that time, whatever their visibility, and below older ones."""
    return cell_key(column, timestamp_us) + b"\xff"


def past(bytes prefix not None):
    """The lowest key above all those under a row's or a column's prefix."""
    if not prefix:
        raise ValueError("a prefix is empty")
    assign(&scratch, span_of(prefix), 0)
    move_past(&scratch)
    return buffer_bytes(&scratch)


def cells_span(bytes row):
    """All of a row's keys but its idempotency tokens, in family 0, and its markers."""
    return family_prefix(row, 1), family_prefix(row, MARKER_FAMILY_ID)


def key_span(rows):
    """The half-open span of keys that holds exactly these rows."""
    start, end = rows
    # What lies below the lowest row's prefix belongs to locality groups.
    return row_prefix(start) if start else b"\x00\xff", row_prefix(end) if end else KEY_SPACE_END


def key_spans(ranges, bounds):
    """Of what lies within `bounds`."""
    (lowest, highest), spans = key_span(bounds), []
    for rows in ranges:
        start, end = key_span(rows)
        if (start := max(start, lowest)) < (end := min(end, highest)):
            spans.append((start, end))
    return spans


def row_of(bytes key not None):
    return span_bytes(name_in(_checked_row_prefix(key), &scratch))


def family_of(bytes key not None):
    return family_after(_checked_row_prefix(key))


def column_of(bytes key not None):
    """The prefix that it shares with its column's other keys."""
    return span_bytes(column_prefix_in(span_of(key), _checked_row_prefix(key)))


def timestamp_of(bytes key not None):
    return timestamp_after(column_prefix_in(span_of(key), _checked_row_prefix(key)))


def visibility_of(bytes key not None):
    return span_bytes(visibility_after(column_prefix_in(span_of(key), _checked_row_prefix(key)), span_of(key)))


def cell_bytes(bytes value not None):
    return value[header_size(span_of(value)) :]


def stamp_of(bytes value not None):
    """Stamps sort as bytes do. A value that has none gives an empty one, which is below all."""
    return value[1 : header_size(span_of(value))]


cdef Span _checked_row_prefix(bytes key) except *:
    cdef Span prefix = row_prefix_in(span_of(key))
    if not span_size(column_prefix_in(span_of(key), prefix)):
        raise damaged(key)
    return prefix


cdef bytes _with_name(bytes start, bytes name):
    if name is None:
        raise TypeError("a row or qualifier must be bytes")
    assign(&scratch, span_of(start), name_size(span_of(name)))
    put_name(&scratch, span_of(name))
    return buffer_bytes(&scratch)
