from libc.stdint cimport int64_t

from tabletdb.protocol._wire cimport Buffer, Span


cdef class Cells:
    cdef tuple responses
    cdef Py_ssize_t next_response
    cdef Span rest, key, family, qualifier, value, visibility
    cdef Buffer pieces
    cdef int64_t timestamp
    cdef list labels
    cdef bint ends_row, in_row

    cdef int next_chunk(self, Span* chunk) except -1
    cdef int step(self) except -1
