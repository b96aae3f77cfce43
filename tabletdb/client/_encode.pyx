# cython: boundscheck=False, wraparound=False
"""Cells to serialized MutateRowsRequests, and a row's key to a ReadRowsRequest."""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memchr

from tabletdb.protocol._wire cimport (
    DELIMITED, VISIBILITY_FIELD, Buffer, Span, buffer_bytes, delimited_size, put_byte, put_delimited, put_span,
    put_varint, reserve, span_bytes, span_of, span_size, spans_equal, varint_size,
)

from tabletdb.protocol import limits
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.names import check_family_name
from tabletdb.protocol.text import brief

cdef enum:
    ENTRY = 0x12
    ROW_KEY = 0x0A
    MUTATION = 0x12
    SET_CELL = 0x0A
    FAMILY = 0x0A
    QUALIFIER = 0x12
    TIMESTAMP = 0x18
    VALUE = 0x22
    TIMESTAMP_ORIGIN = 0x38
    USER_SPECIFIED = 1
    # Of a ReadRowsRequest.
    ROWS = 0x12
    FILTER = 0x1A
    VISIBILITY = VISIBILITY_FIELD << 3 | DELIMITED

cdef size_t MAX_KEY = limits.MAX_ROW_KEY_BYTES
cdef size_t MAX_QUALIFIER = limits.MAX_QUALIFIER_BYTES
cdef size_t MAX_VALUE = limits.MAX_VALUE_BYTES
cdef size_t MAX_REQUEST = limits.MAX_REQUEST_BYTES
cdef size_t MAX_MUTATIONS = limits.MAX_MUTATIONS


cpdef bytes as_bytes(object value, str what):
    if type(value) is bytes:
        return value
    if isinstance(value, str):
        try:
            return (<str>value).encode("utf-8", "surrogateescape")
        except UnicodeEncodeError as error:
            raise InvalidArgument(f"{what} cannot be written as UTF-8: {error.reason}") from None
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    hint = ": str(n) is decimal text and tabletdb.counter(n) is a counter" if isinstance(value, (int, float)) else ""
    raise InvalidArgument(f"{what} must be bytes or str, not {type(value).__name__}{hint}")


cdef int check_key(Span key) except -1:
    if not 0 < span_size(key) <= MAX_KEY:
        limits.check_row_key(span_bytes(key))
    return 0


cdef int check_column(Span family, Span qualifier) except -1:
    cdef const uint8_t* at = family.at
    while at < family.end and (c"a" <= at[0] | 0x20 <= c"z" or c"-" <= at[0] <= c"9" and at[0] != c"/" or at[0] == c"_"):
        at += 1
    if at < family.end or not 0 < span_size(family) <= 64:
        check_family_name(span_bytes(family).decode("utf-8", "replace"))
    if span_size(qualifier) > MAX_QUALIFIER:
        limits.check_size("the qualifier", span_size(qualifier), MAX_QUALIFIER)
    return 0


cdef int check_value(Span key, Span value) except -1:
    if span_size(value) > MAX_VALUE:
        limits.check_size(f"a value in row {brief(span_bytes(key))}", span_size(value), MAX_VALUE)
    return 0


cdef int split(Span column, Span* family, Span* qualifier) except -1:
    cdef const uint8_t* colon = <const uint8_t*>memchr(column.at, c":", span_size(column))
    if colon == NULL:
        raise InvalidArgument(f"column {brief(span_bytes(column))} is not of the form family:qualifier")
    family[0] = Span(column.at, colon)
    qualifier[0] = Span(colon + 1, column.end)
    return check_column(family[0], qualifier[0])


def split_column(column):
    cdef bytes name = as_bytes(column, "a column name")
    cdef Span family, qualifier
    split(span_of(name), &family, &qualifier)
    return span_bytes(family).decode(), span_bytes(qualifier)


cdef inline size_t visibility_size(Span visibility) noexcept:
    cdef size_t size = span_size(visibility)
    return varint_size(VISIBILITY) + varint_size(size) + size if size else 0


cdef inline void put_visibility(Buffer* buffer, Span visibility) noexcept:
    if span_size(visibility):
        put_varint(buffer, VISIBILITY)
        put_varint(buffer, span_size(visibility))
        put_span(buffer, visibility)


def visibility_field(bytes visibility not None):
    """What gives a serialized Mutation this visibility, when added to it."""
    cdef Buffer field = Buffer(NULL, 0, 0)
    try:
        reserve(&field, visibility_size(span_of(visibility)))
        put_visibility(&field, span_of(visibility))
        return buffer_bytes(&field)
    finally:
        free(field.data)


def encode_get(bytes key not None, bytes row_filter not None):
    cdef Buffer request = Buffer(NULL, 0, 0)
    try:
        reserve(&request, delimited_size(delimited_size(len(key))) + delimited_size(len(row_filter)))
        put_byte(&request, ROWS)
        put_varint(&request, delimited_size(len(key)))
        put_delimited(&request, ROW_KEY, span_of(key))
        put_delimited(&request, FILTER, span_of(row_filter))
        return buffer_bytes(&request)
    finally:
        free(request.data)


cdef class Column:
    """An Arrow array of large_binary, or of int64, read in place."""

    cdef object array
    cdef const uint8_t* validity
    cdef const int64_t* numbers
    cdef const uint8_t* data
    cdef Py_ssize_t first, size
    cdef Span family, qualifier
    cdef bytes name

    def __init__(self, array, bytes name=None):
        array.validate()
        buffers = array.buffers()
        self.array = array
        self.first = array.offset
        self.size = len(array)
        self.validity = <const uint8_t*><size_t>(buffers[0].address if array.null_count else 0)
        self.numbers = <const int64_t*><size_t>(buffers[1].address if self.size else 0)
        self.data = <const uint8_t*><size_t>(buffers[2].address if len(buffers) > 2 and buffers[2] is not None else 0)
        if name is not None:
            self.name = name
            split(span_of(name), &self.family, &self.qualifier)

    cdef inline bint has(self, Py_ssize_t row) noexcept:
        row += self.first
        return self.validity == NULL or self.validity[row >> 3] >> (row & 7) & 1

    cdef inline Span span(self, Py_ssize_t row) noexcept:
        if not self.has(row):
            return Span(self.data, self.data)
        return Span(self.data + self.numbers[self.first + row], self.data + self.numbers[self.first + row + 1])


def check_columns(Column keys not None, list values not None, Column families=None, Column qualifiers=None):
    """Refuse a record batch that breaks a limit, before any of it is written."""
    cdef Py_ssize_t row
    cdef Column column
    for row in range(keys.size):
        if span_size(keys.span(row)) == 0:
            raise InvalidArgument(f"Row keys must be non-empty: the key at index {row} is empty or null")
        check_key(keys.span(row))
        if families is not None:
            check_column(families.span(row), qualifiers.span(row))
    for column in values:
        for row in range(keys.size):
            check_value(keys.span(row), column.span(row))


cdef class Encoder:
    """Gathers rows into requests of about `target_bytes`. A row that is refused leaves no trace."""

    cdef Buffer request, row
    cdef size_t request_cells, row_cells
    cdef public size_t target_bytes
    cdef readonly list full

    def __init__(self, size_t target_bytes):
        self.target_bytes = target_bytes
        self.full = []

    def __dealloc__(self):
        free(self.request.data)
        free(self.row.data)

    def put(self, key, columns, int64_t timestamp, bytes visibility not None=b""):
        cdef bytes row = as_bytes(key, "a row key"), name, data
        cdef Span family, qualifier
        check_key(span_of(row))
        self.start_row()
        if not hasattr(columns, "items"):
            raise InvalidArgument(f"columns must map 'family:qualifier' to a value, not be a {type(columns).__name__}")
        for column, value in columns.items():
            name = as_bytes(column, "a column name")
            split(span_of(name), &family, &qualifier)
            data = as_bytes(value, "a value")
            check_value(span_of(row), span_of(data))
            self.set_cell(family, qualifier, timestamp, span_of(data), span_of(visibility))
        if not self.row_cells:
            raise InvalidArgument(f"no columns were given for row {brief(row)}")
        self.end_row(span_of(row))

    def add(self, bytes key not None, list mutations not None):
        cdef bytes mutation
        check_key(span_of(key))
        self.start_row()
        for mutation in mutations:
            reserve(&self.row, delimited_size(len(mutation)))
            put_delimited(&self.row, MUTATION, span_of(mutation))
            self.row_cells += 1
        self.end_row(span_of(key))

    def put_wide(
        self, Column keys not None, list columns not None, Column timestamps not None, int64_t timestamp,
        bytes visibility not None, Py_ssize_t row,
    ):
        """Encode from `row` until a request is full, and return the next row."""
        cdef Column column
        cdef int64_t time
        while row < keys.size and not self.full:
            self.start_row()
            time = timestamps.numbers[timestamps.first + row] if timestamps.has(row) else timestamp
            for column in columns:
                if column.has(row):
                    self.set_cell(column.family, column.qualifier, time, column.span(row), span_of(visibility))
            if self.row_cells:
                self.end_row(keys.span(row))
            row += 1
        return row

    def put_cells(
        self, Column keys not None, Column families not None, Column qualifiers not None, Column timestamps not None,
        Column values not None, Column visibilities, int64_t timestamp, bytes visibility not None, Py_ssize_t row,
    ):
        """As `put_wide`. Neighbouring cells of one row go in one entry, up to a request's size."""
        cdef Span key, expression
        cdef int64_t time
        while row < keys.size and not self.full:
            key = keys.span(row)
            self.start_row()
            while (
                row < keys.size and spans_equal(keys.span(row), key)
                and self.row_cells < MAX_MUTATIONS and self.row.size < self.target_bytes
            ):
                if values.has(row):
                    time = timestamps.numbers[timestamps.first + row] if timestamps.has(row) else timestamp
                    expression = span_of(visibility)
                    if visibilities is not None and span_size(visibilities.span(row)):
                        expression = visibilities.span(row)
                    self.set_cell(families.span(row), qualifiers.span(row), time, values.span(row), expression)
                row += 1
            if self.row_cells:
                self.end_row(key)
        return row

    cpdef seal(self):
        """Move what has been gathered to `full`."""
        if self.request.size:
            self.full.append(buffer_bytes(&self.request))
            self.request.size = self.request_cells = 0

    cdef inline void start_row(self) noexcept:
        self.row.size = self.row_cells = 0

    cdef int set_cell(self, Span family, Span qualifier, int64_t timestamp, Span value, Span visibility) except -1:
        cdef size_t size = (
            delimited_size(span_size(family)) + delimited_size(span_size(qualifier))
            + 1 + varint_size(<uint64_t>timestamp) + delimited_size(span_size(value))
        )
        if self.row.size + size > MAX_REQUEST:
            limits.check_size("the write to one row", self.row.size + size, MAX_REQUEST)
        # A server would otherwise take a whole millisecond for a clock's time, rounded down as Google's clients do.
        cdef size_t origin_size = 2 if timestamp > 0 and timestamp % 1000 == 0 else 0
        cdef size_t mutation_size = delimited_size(size) + origin_size + visibility_size(visibility)
        reserve(&self.row, delimited_size(mutation_size))
        put_byte(&self.row, MUTATION)
        put_varint(&self.row, mutation_size)
        put_byte(&self.row, SET_CELL)
        put_varint(&self.row, size)
        put_delimited(&self.row, FAMILY, family)
        put_delimited(&self.row, QUALIFIER, qualifier)
        put_byte(&self.row, TIMESTAMP)
        put_varint(&self.row, <uint64_t>timestamp)
        put_delimited(&self.row, VALUE, value)
        if origin_size:
            put_byte(&self.row, TIMESTAMP_ORIGIN)
            put_byte(&self.row, USER_SPECIFIED)
        put_visibility(&self.row, visibility)
        self.row_cells += 1
        return 0

    cdef int end_row(self, Span key) except -1:
        cdef size_t size = delimited_size(span_size(key)) + self.row.size
        if self.row_cells > MAX_MUTATIONS or delimited_size(size) > MAX_REQUEST:
            limits.check_mutation_count(self.row_cells)
            limits.check_size("the write to one row", delimited_size(size), MAX_REQUEST)
        if self.request.size + size > self.target_bytes or self.request_cells + self.row_cells > MAX_MUTATIONS:
            self.seal()
        reserve(&self.request, delimited_size(size))
        put_byte(&self.request, ENTRY)
        put_varint(&self.request, size)
        put_delimited(&self.request, ROW_KEY, key)
        put_span(&self.request, Span(self.row.data, self.row.data + self.row.size))
        self.request_cells += self.row_cells
        return 0
