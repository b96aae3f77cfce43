"""Finds the rows that cut a range into pieces of equal stored size, from LevelDB's indexes alone."""

from tabletdb.protocol.ranges import RowRange
from tabletdb.storage.keys import key_span, past, row_of, row_prefix
from tabletdb.storage.leveldb.working_copy import WorkingCopy
from tabletdb.storage.view import RawIterator

_MAX_BISECTIONS = 64


def dividing_rows(copy: WorkingCopy, rows: RowRange, pieces: int) -> list[bytes]:
    """Ascending; each has a row below it. Fewer than `pieces - 1` if there are too few rows."""
    start, end = key_span(rows)
    total = copy.stored_bytes(start, end)
    with copy.iterator() as iterator:
        iterator.seek(start)
        if not total or not iterator.valid() or iterator.key() >= end:
            return []
        first, last = row_of(iterator.key()), _row_before(iterator, end)
        if first == last:
            return []
        targets = (total * piece // pieces for piece in range(1, pieces))
        return sorted({_row_at(copy, iterator, start, first, last, target) for target in targets})


def _row_at(copy: WorkingCopy, iterator: RawIterator, start: bytes, low: bytes, high: bytes, target: int) -> bytes:
    """The row in (low, high] with closest to `target` bytes before it."""
    iterator.seek(past(row_prefix(low)))
    low = row_of(iterator.key())
    best = (abs(copy.stored_bytes(start, row_prefix(low)) - target), low)
    # Both ends are kept on real rows, so that long shared prefixes and empty stretches cost no steps.
    for _ in range(_MAX_BISECTIONS):
        if low >= high:
            break
        middle = _between(low, high)
        iterator.seek(row_prefix(middle))
        row = row_of(iterator.key())
        before = copy.stored_bytes(start, row_prefix(row))
        best = min(best, (abs(before - target), row))
        if before <= target:
            low = row
        else:
            high = _row_before(iterator, row_prefix(middle))
    return best[1]


def _between(low: bytes, high: bytes) -> bytes:
    """A key in (low, high]."""
    shared = next((at for at, (a, b) in enumerate(zip(low, high, strict=False)) if a != b), len(low))
    low_number, high_number = (int.from_bytes(key[shared : shared + 8].ljust(8, b"\x00")) for key in (low, high))
    middle = low[:shared] + ((low_number + high_number + 1) // 2).to_bytes(8)
    return middle if low < middle <= high else high


def _row_before(iterator: RawIterator, key: bytes) -> bytes:
    iterator.seek(key)
    iterator.prev() if iterator.valid() else iterator.seek_to_last()
    return row_of(iterator.key())
