cimport cython
from libc.stdint cimport int64_t, uint64_t

from tabletdb.protocol._wire cimport Buffer, Span


@cython.final
cdef class PageWriter:
    cdef Buffer buffer, qualifier
    cdef list responses
    cdef bytes family_name
    cdef bint repeat_key_inside_values
    cdef uint64_t rows_limit, row_cells
    cdef size_t row_bytes
    # Where the last chunk's length stands, and that length.
    cdef size_t chunk_at, chunk_size
    # How much of the first response is whole rows.
    cdef size_t whole_size
    cdef readonly uint64_t rows, cells
    cdef readonly bytes last_row
    cdef public bint full

    cpdef int check_room(self, bytes row, size) except -1
    cdef int add_cell(self, bytes row, bytes family_name, Span qualifier, int64_t timestamp, Span value,
                      Span label, Span visibility) except -1
    cpdef int end_row(self, bytes row) except -1
    cdef inline int begin_chunk(self, size_t head, Span piece, size_t total) except -1
    cdef inline void end_chunk(self, Span piece, size_t total) noexcept
    cdef int end_response(self) except -1
