"""The fields of a serialized ReadRowsRequest that a tablet acts on. Bad bytes raise ValueError.

As in protobuf, a message that is given twice is merged, and of two numbers the last counts.
"""

from libc.stdint cimport int64_t
from libc.stdlib cimport free

from tabletdb.protocol._wire cimport (
    Buffer, Field, Span, append, buffer_bytes, read_field, span_bytes, span_of, span_size,
)

cdef enum:
    ROWS = 0x12
    FILTER = 0x1A
    ROWS_LIMIT = 0x20
    REVERSED = 0x38
    # Of a RowSet.
    ROW_KEY = 0x0A
    ROW_RANGE = 0x12


def read_fields(bytes request not None):
    cdef Span rest = span_of(request), rows
    cdef Field field
    cdef Buffer row_filter = Buffer(NULL, 0, 0)
    cdef list keys = [], ranges = []
    cdef int64_t limit = 0
    cdef bint is_reversed = False
    try:
        while read_field(&rest, &field):
            if field.tag == FILTER:
                append(&row_filter, field.span.at, span_size(field.span))
            elif field.tag == ROWS_LIMIT:
                limit = <int64_t>field.integer
            elif field.tag == REVERSED:
                is_reversed = field.integer != 0
            elif field.tag == ROWS:
                rows = field.span
                while read_field(&rows, &field):
                    if field.tag == ROW_KEY or field.tag == ROW_RANGE:
                        (keys if field.tag == ROW_KEY else ranges).append(span_bytes(field.span))
        return keys, ranges, buffer_bytes(&row_filter), limit, is_reversed
    finally:
        free(row_filter.data)
