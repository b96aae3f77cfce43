"""Finds the cells that no reader can see, for `purge`."""

from libc.stdint cimport int64_t, uint32_t

from tabletdb.protocol._rule cimport Rule
from tabletdb.protocol._wire cimport Span, span_bytes, span_of, spans_equal
from tabletdb.storage.keys cimport column_prefix_in, family_after, is_whole, row_prefix_in, timestamp_in

from tabletdb.storage.keys import damaged

cdef enum:
    # Stepping over a value costs as much as checksumming it.
    BYTES_PER_STEP = 1000


def find_dead(
    iterator, bytes position not None, size_t newer, bytes end not None, dict families not None, int64_t now_us,
    size_t most_steps,
):
    """One slice: its dead keys, how many keys it met, their size with their values, and where the next begins.

    A place is a key, None at the end, with the number of its column's versions that come before it. A key is a step,
    and so is each KB. Only a column that is itself longer than a slice is left halfway.
    """
    cdef list dead = []
    cdef bytes key, previous = position if newer else None
    cdef size_t seen = 0, size = 0
    cdef Span span, row
    cdef uint32_t family_id = 0
    # None for a family that has been dropped.
    cdef Rule rule = None
    valid, current_key, current_value, advance = iterator.valid, iterator.key, iterator.value, iterator.next
    iterator.seek(position)
    while valid():
        key = current_key()
        if key >= end:
            break
        span = span_of(key)
        row = row_prefix_in(span)
        if not is_whole(span, row):
            raise damaged(key)
        if previous is None or not spans_equal(column_prefix_in(span), column_prefix_in(span_of(previous))):
            if seen + size // BYTES_PER_STEP >= most_steps:
                return dead, seen, size, span_bytes(column_prefix_in(span)), 0
            previous, newer = key, 0
        elif seen + size // BYTES_PER_STEP >= 2 * most_steps:
            return dead, seen, size, key, newer
        if not seen or family_after(row) != family_id:
            family_id = family_after(row)
            rule = families[family_id].rule if family_id in families else None
        if rule is None or rule.hides(newer, timestamp_in(span), now_us):
            dead.append(key)
        newer += 1
        size += len(key) + len(current_value())
        seen += 1
        advance()
    return dead, seen, size, None, 0
