"""The common write, compiled: a MutateRowsRequest that only sets cells, straight to edits (see _edits.pyx)."""

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free

from tabletdb.protocol._wire cimport (
    DELIMITED, VARINT, VISIBILITY_FIELD, Buffer, Field, Span, buffer_bytes, put_byte, put_span, put_varint, read_field,
    reserve, span_bytes, span_of, span_size, spans_equal,
)
from tabletdb.storage.keys cimport (
    FAMILY_BYTES, PLAIN, SERVER_TIME, TIMESTAMP_BYTES, name_size, put_family, put_name, put_timestamp, put_visibility,
    visibility_size,
)

from tabletdb.protocol import limits

cdef size_t MAX_ROW_KEY = limits.MAX_ROW_KEY_BYTES
cdef size_t MAX_QUALIFIER = limits.MAX_QUALIFIER_BYTES
cdef size_t MAX_VALUE = limits.MAX_VALUE_BYTES
cdef size_t MAX_MUTATIONS = limits.MAX_MUTATIONS

cdef enum:
    REQUEST_ENTRY = 2 << 3 | DELIMITED
    ENTRY_ROW_KEY = 1 << 3 | DELIMITED
    ENTRY_MUTATION = 2 << 3 | DELIMITED
    MUTATION_SET_CELL = 1 << 3 | DELIMITED
    MUTATION_TIMESTAMP_ORIGIN = 7 << 3 | VARINT
    MUTATION_VISIBILITY = VISIBILITY_FIELD << 3 | DELIMITED
    CELL_FAMILY = 1 << 3 | DELIMITED
    CELL_QUALIFIER = 2 << 3 | DELIMITED
    CELL_TIMESTAMP = 3 << 3 | VARINT
    CELL_VALUE = 4 << 3 | DELIMITED
    USER_SPECIFIED = 1
    CLIENT_AUTO_GENERATED = 2


cdef struct Cell:
    Span family
    Span qualifier
    Span value
    Span visibility
    int64_t timestamp


def encode_sets(
    bytes request not None, dict family_ids not None, int64_t granularity, int64_t server_timestamp, doubtful
):
    """(edits, rows, entry count, visibilities, last server timestamp used or 0), or None if it needs the general path.

    That is so for anything but valid SetCells in the plain families that `family_ids` gives by encoded name, and for
    a timestamp in the range `doubtful` that a client may have rounded. The caller must check the visibilities.
    A `server_timestamp` of -1 stays in the keys, as a bulk load's files have it.
    """
    cdef _Encoder encoder = _Encoder()
    encoder.family_ids = family_ids
    encoder.granularity = granularity
    encoder.server_timestamp = server_timestamp
    encoder.doubtful_start, encoder.doubtful_stop = doubtful.start, doubtful.stop
    cdef Span span = span_of(request)
    cdef Field field
    cdef size_t entries = 0
    try:
        while read_field(&span, &field):
            if field.tag == REQUEST_ENTRY:
                if not encoder.add_entry(field.span):
                    return None
                entries += 1
    except ValueError:
        return None
    if entries:
        return buffer_bytes(&encoder.edits), encoder.rows, entries, encoder.visibilities, encoder.last_used


cdef class _Encoder:
    cdef Buffer edits
    cdef Buffer row_prefix
    cdef set rows
    cdef list visibilities
    cdef dict family_ids
    cdef int64_t granularity
    cdef int64_t server_timestamp, last_used, doubtful_start, doubtful_stop
    cdef size_t mutations
    cdef Span family, visibility
    cdef uint32_t family_id

    def __cinit__(self):
        self.rows, self.visibilities = set(), []

    def __dealloc__(self):
        free(self.edits.data)
        free(self.row_prefix.data)

    cdef int add_entry(self, Span entry) except -1:
        cdef Span rest = entry
        cdef Span row = Span(NULL, NULL)
        cdef Field field
        cdef Cell cell
        cdef size_t mutations_before = self.mutations
        cdef Py_ssize_t rows_before = len(self.rows)
        while read_field(&rest, &field):
            if field.tag == ENTRY_ROW_KEY:
                row = field.span
        if not 0 < span_size(row) <= MAX_ROW_KEY:
            return False
        self.rows.add(span_bytes(row))
        if len(self.rows) == rows_before and self.granularity == 1 and self.server_timestamp != SERVER_TIME:
            # Two puts to a column never share a server timestamp, and none is a whole millisecond.
            self.server_timestamp += 2 if self.server_timestamp % 1000 == 999 else 1
        self.row_prefix.size = 0
        reserve(&self.row_prefix, name_size(row))
        put_name(&self.row_prefix, row)
        while read_field(&entry, &field):
            if field.tag == ENTRY_MUTATION:
                self.mutations += 1
                if self.mutations > MAX_MUTATIONS or not self.read_cell(field.span, &cell) or not self.add_cell(&cell):
                    return False
        return self.mutations > mutations_before

    cdef int read_cell(self, Span mutation, Cell* cell) except -1:
        cdef Field field
        cdef Span set_cell = Span(NULL, NULL)
        cdef uint64_t origin = 0
        cell.visibility = Span(NULL, NULL)
        while read_field(&mutation, &field):
            if field.tag == MUTATION_SET_CELL and set_cell.at == NULL:
                set_cell = field.span
            elif field.tag == MUTATION_TIMESTAMP_ORIGIN:
                origin = field.integer
            elif field.tag == MUTATION_VISIBILITY:
                cell.visibility = field.span
            else:
                return False
        cell.family = cell.qualifier = cell.value = Span(NULL, NULL)
        cell.timestamp = 0
        while read_field(&set_cell, &field):
            if field.tag == CELL_FAMILY:
                cell.family = field.span
            elif field.tag == CELL_QUALIFIER:
                cell.qualifier = field.span
            elif field.tag == CELL_TIMESTAMP:
                cell.timestamp = <int64_t>field.integer
            elif field.tag == CELL_VALUE:
                cell.value = field.span
        if cell.timestamp == SERVER_TIME:
            cell.timestamp = self.last_used = self.server_timestamp
        elif cell.timestamp < 0:
            return False
        elif self.doubtful_start <= cell.timestamp < self.doubtful_stop:
            if origin != USER_SPECIFIED and cell.timestamp % 1000 == 0:
                return False
        elif self.granularity != 1 and cell.timestamp % self.granularity:
            if origin != CLIENT_AUTO_GENERATED:
                return False
            cell.timestamp -= cell.timestamp % self.granularity
        return span_size(cell.qualifier) <= MAX_QUALIFIER and span_size(cell.value) <= MAX_VALUE

    cdef int add_cell(self, Cell* cell) except -1:
        cdef Buffer* edits = &self.edits
        cdef size_t key_size = self.row_prefix.size + FAMILY_BYTES + name_size(cell.qualifier) + TIMESTAMP_BYTES
        if not self.family_id or not spans_equal(cell.family, self.family):
            self.family = cell.family
            self.family_id = self.family_ids.get(span_bytes(cell.family), 0)
            if not self.family_id:
                return False
        if span_size(cell.visibility):
            key_size += visibility_size(cell.visibility)
            if not spans_equal(cell.visibility, self.visibility):
                self.visibility = cell.visibility
                self.visibilities.append(span_bytes(cell.visibility))
        reserve(edits, key_size + span_size(cell.value) + 21)
        put_varint(edits, key_size)
        put_span(edits, Span(self.row_prefix.data, self.row_prefix.data + self.row_prefix.size))
        put_family(edits, self.family_id)
        put_name(edits, cell.qualifier)
        put_timestamp(edits, cell.timestamp)
        put_visibility(edits, cell.visibility)
        put_varint(edits, span_size(cell.value) + 2)
        put_byte(edits, PLAIN)
        put_span(edits, cell.value)
        return True
