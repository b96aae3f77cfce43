# cython: boundscheck=False, wraparound=False
"""The cells in serialized ReadRowsResponses that hold whole rows. Bad bytes raise ValueError."""

from libc.stdint cimport int64_t
from libc.stdlib cimport free

from tabletdb.protocol._wire cimport (
    DELIMITED, VISIBILITY_FIELD, Field, Span, append, read_field, span_bytes, span_of, span_size, spans_equal,
)

cdef enum:
    CHUNK = 0x0A
    ROW_KEY = 0x0A
    FAMILY = 0x12
    QUALIFIER = 0x1A
    TIMESTAMP = 0x20
    LABEL = 0x2A
    VALUE = 0x32
    VALUE_SIZE = 0x38
    RESET_ROW = 0x40
    COMMIT_ROW = 0x48
    VISIBILITY = VISIBILITY_FIELD << 3 | DELIMITED
    WRAPPED = 0x0A


cdef inline int unwrap(Span wrapper, Span* content) except -1:
    cdef Field field
    content[0] = Span(wrapper.at, wrapper.at)
    while read_field(&wrapper, &field):
        if field.tag == WRAPPED:
            content[0] = field.span
    return 0


cdef class Cells:
    """Steps through cells. `value` is valid until the next step, and the other spans while this lives."""

    def __init__(self, responses):
        self.responses = tuple(responses)

    def __dealloc__(self):
        free(self.pieces.data)

    cdef int next_chunk(self, Span* chunk) except -1:
        cdef Field field
        while True:
            while read_field(&self.rest, &field):
                if field.tag == CHUNK:
                    chunk[0] = field.span
                    return 1
            if self.next_response == len(self.responses):
                return 0
            self.rest = span_of(<bytes?>self.responses[self.next_response])
            self.next_response += 1

    cdef int step(self) except -1:
        cdef Span chunk
        cdef Field field
        cdef bint is_split = False, has_more
        if not self.in_row:
            self.key = self.family = self.qualifier = Span(NULL, NULL)
        self.timestamp = self.pieces.size = 0
        self.labels = None
        self.visibility = Span(NULL, NULL)
        self.ends_row = False
        while self.next_chunk(&chunk):
            self.value = Span(chunk.at, chunk.at)
            has_more = False
            while read_field(&chunk, &field):
                if field.tag == VALUE:
                    self.value = field.span
                elif field.tag == QUALIFIER:
                    unwrap(field.span, &self.qualifier)
                elif field.tag == TIMESTAMP:
                    self.timestamp = <int64_t>field.integer
                elif field.tag == FAMILY:
                    unwrap(field.span, &self.family)
                elif field.tag == ROW_KEY and span_size(field.span):
                    if self.in_row and not spans_equal(self.key, field.span):
                        raise ValueError("a row begins inside another")
                    self.key = field.span
                elif field.tag == COMMIT_ROW:
                    self.ends_row = field.integer != 0
                elif field.tag == VISIBILITY:
                    self.visibility = field.span
                elif field.tag == VALUE_SIZE:
                    has_more = field.integer != 0
                elif field.tag == LABEL:
                    if self.labels is None:
                        self.labels = []
                    self.labels.append(span_bytes(field.span).decode())
                elif field.tag == RESET_ROW and field.integer:
                    raise ValueError("a row is reset")
            if self.key.at == NULL or self.family.at == NULL or self.qualifier.at == NULL:
                raise ValueError("a row begins without its key and column")
            if has_more and self.ends_row:
                raise ValueError("a row ends inside a value")
            self.in_row = not self.ends_row
            if has_more or is_split:
                is_split = True
                append(&self.pieces, self.value.at, span_size(self.value))
                self.value = Span(self.pieces.data, self.pieces.data + self.pieces.size)
            if not has_more:
                return 1
        if self.in_row:
            raise ValueError("the last row is cut short")
        return 0
