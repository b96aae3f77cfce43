"""LevelDB keys, which sort as their cells do: by row, family id and qualifier, newest first.

    escaped row, 00 01, family id (4 bytes), escaped qualifier, 00 01, 2**63 - 1 - timestamp (8 bytes)

Escaping turns 00 into 00 FF. Numbers are big-endian. A value is one flags byte, always 0, then the cell's bytes.
"""

from tabletdb.protocol.ranges import RowRange

MAX_TIMESTAMP = (1 << 63) - 1
PLAIN_VALUE = b"\x00"
# Above every key, since no row is longer than 4 KiB.
KEY_SPACE_END = b"\xff" * 4097

_END = b"\x00\x01"


def row_prefix(row: bytes) -> bytes:
    return row.replace(b"\x00", b"\x00\xff") + _END


def family_prefix(row: bytes, family_id: int) -> bytes:
    return row_prefix(row) + family_id.to_bytes(4)


def column_prefix(row: bytes, family_id: int, qualifier: bytes) -> bytes:
    return family_prefix(row, family_id) + row_prefix(qualifier)


def cell_key(column: bytes, timestamp_us: int) -> bytes:
    return column + (MAX_TIMESTAMP - timestamp_us).to_bytes(8)


def past(prefix: bytes) -> bytes:
    """The lowest key above all those under a row's or a column's prefix."""
    return prefix[:-1] + b"\x02"


def cells_span(row: bytes) -> tuple[bytes, bytes]:
    """All of a row's keys but those of family 0, its idempotency tokens."""
    return family_prefix(row, 1), past(row_prefix(row))


def row_of(key: bytes) -> bytes:
    return key[: key.index(_END)].replace(b"\x00\xff", b"\x00")


def timestamp_of(key: bytes) -> int:
    return MAX_TIMESTAMP - int.from_bytes(key[-8:])


def key_span(rows: RowRange) -> tuple[bytes, bytes]:
    """The half-open span of keys that holds exactly these rows."""
    return row_prefix(rows.start), row_prefix(rows.end) if rows.end else KEY_SPACE_END


def family_of(key: bytes) -> int:
    start = key.index(_END) + len(_END)
    return int.from_bytes(key[start : start + 4])
