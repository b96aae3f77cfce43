from libc.stdint cimport uint64_t

from tabletdb.protocol._wire cimport Span, read_span, read_varint


# True for a put.
cdef inline bint read_edit(Span* edits, Span* key, Span* value) except -1:
    cdef uint64_t length
    read_varint(edits, &length)
    read_span(edits, length, key)
    read_varint(edits, &length)
    read_span(edits, length - 1 if length else 0, value)
    return length > 0
