"""Finds the cells that no reader can see, for `purge`."""

from libc.stdint cimport INT64_MAX, int64_t, uint32_t

from tabletdb.protocol._rule cimport Rule
from tabletdb.protocol._wire cimport Span, span_bytes, span_of, span_size, spans_equal
from tabletdb.storage.keys cimport (
    column_prefix_in, family_after, row_prefix_in, stamp_time, timestamp_after, visibility_after,
)

from tabletdb.storage.keys import damaged

cdef enum:
    # Stepping over a value costs as much as checksumming it.
    BYTES_PER_STEP = 1000


def find_dead(
    iterator, bytes position not None, dict counted not None, bytes end not None, dict families not None,
    int64_t now_us, size_t most_steps, int64_t horizon_us = INT64_MAX,
):
    """One slice: its dead keys, how many keys it met, their size with their values, and where the next begins.

    A place is a key, None at the end, with how many of its column's versions come before it, by visibility. A key is
    a step, and so is each KB. Only a column that is itself longer than a slice is left halfway. A cell that was stamped
    after `horizon_us` is never dead.
    """
    cdef list dead = []
    cdef bytes key, value, previous = position
    cdef dict labelled = dict(counted)
    cdef size_t seen = 0, size = 0, newer, unlabelled = labelled.pop(b"", 0)
    cdef Span span = span_of(previous), row, column, visibility
    # It borrows from `previous`.
    cdef Span previous_column = column_prefix_in(span, row_prefix_in(span)) if counted else span_of(b"")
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
        column = column_prefix_in(span, row)
        if not span_size(column):
            raise damaged(key)
        if not spans_equal(column, previous_column):
            if seen + size // BYTES_PER_STEP >= most_steps:
                return dead, seen, size, span_bytes(column), {}
            previous, previous_column, unlabelled = key, column, 0
            labelled.clear()
        elif seen + size // BYTES_PER_STEP >= 2 * most_steps:
            return dead, seen, size, key, {**labelled, b"": unlabelled}
        if not seen or family_after(row) != family_id:
            family_id = family_after(row)
            rule = families[family_id].rule if family_id in families else None
        visibility = visibility_after(column, span)
        if span_size(visibility):
            name = span_bytes(visibility)
            newer = labelled.get(name, 0)
            labelled[name] = newer + 1
        else:
            newer = unlabelled
            unlabelled += 1
        value = current_value()
        if rule is None or rule.hides(newer, timestamp_after(column), now_us):
            if stamp_time(span_of(value)) <= horizon_us:
                dead.append(key)
        size += len(key) + len(value)
        seen += 1
        advance()
    return dead, seen, size, None, {}
