# cython: auto_pickle=False
"""Cells to the serialized ReadRowsResponses of one page."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memmove

from tabletdb.protocol._wire cimport (
    DELIMITED, VISIBILITY_FIELD, Buffer, Span, assign, buffer_bytes, contents, delimited_size, put_byte, put_delimited,
    put_span, put_varint, reserve, span_bytes, span_of, span_size, spans_equal, varint_size,
)

from tabletdb.protocol.errors import FailedPrecondition
from tabletdb.protocol.limits import MAX_ROW_BYTES
from tabletdb.protocol.text import brief


cdef enum:
    RESPONSE_BYTES = 1 << 20
    # Somewhat less, so that the row which fills a page rarely starts a second response.
    PAGE_BYTES = RESPONSE_BYTES - (1 << 16)

# Tags of ReadRowsResponse and its CellChunk.
cdef enum:
    CHUNK = 0x0A
    ROW_KEY = 0x0A
    FAMILY_NAME = 0x12
    QUALIFIER = 0x1A
    TIMESTAMP = 0x20
    LABEL = 0x2A
    VALUE = 0x32
    VALUE_SIZE = 0x38
    COMMIT_ROW = 0x48
    VISIBILITY = VISIBILITY_FIELD << 3 | DELIMITED
    WRAPPED = 0x0A

cdef size_t max_row_bytes = MAX_ROW_BYTES


class RowTooLarge(FailedPrecondition):
    pass


cdef inline void put_wrapped(Buffer* buffer, uint8_t tag, Span span) noexcept:
    put_byte(buffer, tag)
    put_varint(buffer, delimited_size(span_size(span)))
    put_delimited(buffer, WRAPPED, span)


@cython.final
cdef class PageWriter:
    def __cinit__(self, uint64_t rows_limit, bint repeat_key_inside_values):
        self.rows_limit, self.repeat_key_inside_values = rows_limit, repeat_key_inside_values
        self.responses = []
        self.last_row = b""

    def __dealloc__(self):
        free(self.buffer.data)
        free(self.qualifier.data)

    def add(self, bytes row not None, bytes family_name not None, bytes qualifier not None, int64_t timestamp,
            bytes value not None, bytes label not None, bytes visibility not None):
        self.add_cell(row, family_name, span_of(qualifier), timestamp, span_of(value), span_of(label), span_of(visibility))

    cpdef int check_room(self, bytes row, size) except -1:
        if self.row_bytes + size > max_row_bytes:
            raise RowTooLarge(
                f"row {brief(row)} is too large to read whole; the limit is {max_row_bytes >> 20} MiB: "
                "read part of it with a filter"
            )
        return 0

    cdef int add_cell(self, bytes row, bytes family_name, Span qualifier, int64_t timestamp, Span value,
                      Span label, Span visibility) except -1:
        cdef Buffer* buffer = &self.buffer
        cdef size_t total = span_size(value), size
        cdef bint names_row, names_family, names_column
        cdef Span piece = Span(value.at, value.at + min(total, <size_t>RESPONSE_BYTES))
        if self.rows and not self.responses and buffer.size + span_size(piece) > RESPONSE_BYTES:
            self.responses.append(span_bytes(Span(buffer.data, buffer.data + self.whole_size)))
            buffer.size -= self.whole_size
            memmove(buffer.data, buffer.data + self.whole_size, buffer.size)
        if buffer.size and buffer.size + span_size(piece) > RESPONSE_BYTES:
            self.end_response()
        # Some clients forget their place between responses, so each begins with all three names.
        names_row = self.row_cells == 0 or buffer.size == 0
        names_family = names_row or (family_name is not self.family_name and family_name != self.family_name)
        names_column = names_family or not spans_equal(qualifier, contents(&self.qualifier))

        size = 0
        if names_row:
            size += delimited_size(len(row))
        if names_family:
            self.family_name = family_name
            size += delimited_size(delimited_size(len(family_name)))
        if names_column:
            assign(&self.qualifier, qualifier, 0)
            size += delimited_size(delimited_size(span_size(qualifier)))
        size += 1 + varint_size(timestamp)
        if span_size(label):
            size += delimited_size(span_size(label))
        if span_size(visibility):
            size += varint_size(VISIBILITY) + varint_size(span_size(visibility)) + span_size(visibility)
        if self.row_bytes + size + total > max_row_bytes:
            self.check_room(row, size + total)
        self.row_bytes += size + total
        self.row_cells += 1

        self.begin_chunk(size, piece, total if piece.end != value.end else 0)
        if names_row:
            put_delimited(buffer, ROW_KEY, span_of(row))
        if names_family:
            put_wrapped(buffer, FAMILY_NAME, span_of(family_name))
        if names_column:
            put_wrapped(buffer, QUALIFIER, qualifier)
        put_byte(buffer, TIMESTAMP)
        put_varint(buffer, timestamp)
        if span_size(label):
            put_delimited(buffer, LABEL, label)
        if span_size(visibility):
            put_varint(buffer, VISIBILITY)
            put_varint(buffer, span_size(visibility))
            put_span(buffer, visibility)
        self.end_chunk(piece, total if piece.end != value.end else 0)

        while piece.end != value.end:
            self.end_response()
            piece = Span(piece.end, piece.end + min(<size_t>(value.end - piece.end), <size_t>RESPONSE_BYTES))
            size = delimited_size(len(row)) if self.repeat_key_inside_values else 0
            self.begin_chunk(size, piece, total if piece.end != value.end else 0)
            if self.repeat_key_inside_values:
                put_delimited(buffer, ROW_KEY, span_of(row))
            self.end_chunk(piece, total if piece.end != value.end else 0)
        return 0

    # Leaves room for `head` bytes and `end_chunk`. `total` is 0 for a value's last piece.
    cdef inline int begin_chunk(self, size_t head, Span piece, size_t total) except -1:
        self.chunk_size = head
        if span_size(piece):
            self.chunk_size += delimited_size(span_size(piece))
        if total:
            self.chunk_size += 1 + varint_size(total)
        reserve(&self.buffer, delimited_size(self.chunk_size))
        put_byte(&self.buffer, CHUNK)
        self.chunk_at = self.buffer.size
        put_varint(&self.buffer, self.chunk_size)
        return 0

    cdef inline void end_chunk(self, Span piece, size_t total) noexcept:
        if span_size(piece):
            put_delimited(&self.buffer, VALUE, piece)
        if total:
            put_byte(&self.buffer, VALUE_SIZE)
            put_varint(&self.buffer, total)

    cdef int end_response(self) except -1:
        self.responses.append(buffer_bytes(&self.buffer))
        self.buffer.size = 0
        return 0

    cpdef int end_row(self, bytes row) except -1:
        cdef Buffer* buffer = &self.buffer
        cdef size_t old = varint_size(self.chunk_size), new = varint_size(self.chunk_size + 2)
        if self.row_cells == 0:
            return 0
        # The commit joins the row's last chunk, which is still the buffer's last.
        reserve(buffer, 3)
        if new != old:
            memmove(buffer.data + self.chunk_at + new, buffer.data + self.chunk_at + old, self.chunk_size)
        buffer.size = self.chunk_at
        put_varint(buffer, self.chunk_size + 2)
        buffer.size += self.chunk_size
        put_byte(buffer, COMMIT_ROW)
        put_byte(buffer, 1)

        self.rows += 1
        self.cells += self.row_cells
        self.row_cells = self.row_bytes = 0
        self.last_row = row
        self.whole_size = buffer.size
        if self.responses or buffer.size >= PAGE_BYTES or self.rows == self.rows_limit:
            self.full = True
        return 0

    def finish(self):
        if self.rows == 0:
            return []
        self.end_response()
        return [self.responses[0][:self.whole_size]] if self.row_cells else self.responses
