# cython: auto_pickle=False
"""The files of a bulk load: `HEADER`, then edits (see _edits.pyx) that put cells, in strictly ascending order of key.

A key whose timestamp is -1 gets its time from the tablet that attaches it.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from tabletdb.protocol._wire cimport (
    Buffer, Span, compare, read_span, read_varint, span_bytes, span_of, span_size, spans_equal,
)
from tabletdb.storage.keys cimport (
    END_BYTES, FAMILY_BYTES, PLAIN, SERVER_TIME, TIMESTAMP_BYTES, column_prefix_in, family_after, put_timestamp,
    row_prefix_in, timestamp_after, visibility_after,
)

from tabletdb.protocol import limits
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.storage.keys import row_of

HEADER = b"TBLD\x02\x00\x00\x00"

cdef size_t MAX_ROW_KEY = limits.MAX_ROW_KEY_BYTES
cdef size_t MAX_QUALIFIER = limits.MAX_QUALIFIER_BYTES
cdef size_t MAX_VALUE = limits.MAX_VALUE_BYTES

cdef enum:
    # About a millisecond's work.
    SLICE_CELLS = 10_000


cdef inline int read_put(Span* edits, Span* key, Span* value) except -1:
    cdef uint64_t length
    read_varint(edits, &length)
    read_span(edits, length, key)
    read_varint(edits, &length)
    if length < 2:
        raise ValueError("a cell has no value")
    return read_span(edits, length - 1, value)


cdef inline bint is_name(Span written, size_t longest) noexcept:
    cdef size_t size = 0
    written.end -= END_BYTES
    while written.at < written.end:
        if not written.at[0] and written.at[1] != 0xFF:
            return False
        written.at += 1 if written.at[0] else 2
        size += 1
    return size <= longest


@cython.final
cdef class FileCheck:
    cdef bytes data
    cdef Span unread, key, row, visibility
    cdef int64_t granularity
    cdef uint32_t family_id
    cdef readonly set family_ids, visibilities
    cdef readonly bytes first_row, last_row

    def __cinit__(self, bytes data not None, int64_t granularity):
        if not data.startswith(HEADER) or len(data) == len(HEADER):
            raise InvalidArgument("the load's file is empty, or of another version of tabletdb")
        self.data, self.granularity, self.unread = data, granularity, span_of(data)
        self.unread.at += len(HEADER)
        self.family_ids, self.visibilities = set(), set()

    def advance(self):
        cdef size_t offset
        for _ in range(SLICE_CELLS):
            offset = len(self.data) - span_size(self.unread)
            try:
                self.check_cell()
            except ValueError as error:
                raise InvalidArgument(f"the load's file is malformed at byte {offset:,}: {error}") from None
            if self.first_row is None:
                self.first_row = row_of(span_bytes(self.key))
            if not span_size(self.unread):
                self.last_row = row_of(span_bytes(self.key))
                return False
        return True

    cdef int check_cell(self) except -1:
        cdef Span key, value, row, column, visibility
        cdef int64_t timestamp
        read_put(&self.unread, &key, &value)
        row = row_prefix_in(key)
        column = column_prefix_in(key, row)
        if not span_size(column) or not (spans_equal(row, self.row) or is_name(row, MAX_ROW_KEY)):
            raise ValueError("a row key is not valid, or too long")
        if not is_name(Span(row.end + FAMILY_BYTES, column.end), MAX_QUALIFIER):
            raise ValueError("a qualifier is not valid, or too long")
        if value.at[0] != PLAIN or span_size(value) - 1 > MAX_VALUE:
            raise ValueError("a value is not valid, or too long")
        if span_size(self.key) and compare(key, self.key) <= 0:
            raise ValueError("its cells are out of order")
        timestamp = timestamp_after(column)
        if timestamp != SERVER_TIME and (timestamp < 0 or timestamp % self.granularity):
            raise ValueError("a timestamp is before 1970, or finer than the table counts")
        visibility = visibility_after(column, key)
        if column.end + TIMESTAMP_BYTES < key.end:
            if key.end[-1] or not span_size(visibility):
                raise ValueError("a visibility is not valid")
            if not spans_equal(visibility, self.visibility):
                self.visibilities.add(span_bytes(visibility))
                self.visibility = visibility
        if not span_size(self.key) or family_after(row) != self.family_id:
            self.family_id = family_after(row)
            self.family_ids.add(self.family_id)
        self.key, self.row = key, row
        return 0


def next_slice(const uint8_t[::1] data, size_t offset, bytes start not None, bytes end not None, size_t most_bytes):
    cdef Span unread = Span(&data[0], &data[0] + len(data))
    cdef Span key, value, row = Span(NULL, NULL)
    cdef size_t first = max(offset, len(HEADER)), at = first, skipped = 0
    read_span(&unread, first, &key)
    while span_size(unread):
        read_put(&unread, &key, &value)
        if compare(key, span_of(end)) >= 0:
            break
        if compare(key, span_of(start)) < 0:
            first = len(data) - span_size(unread)
            skipped += 1
            if skipped == 10 * SLICE_CELLS:
                return first, first, False
        elif not spans_equal(row_prefix_in(key), row):
            if at - first >= most_bytes:
                return first, at, False
            row = row_prefix_in(key)
        at = len(data) - span_size(unread)
    return first, at, True


def stamp(bytes part not None, int64_t timestamp_us):
    # A new object, which nobody else has yet and which may therefore be changed.
    cdef bytes edits = span_bytes(span_of(part))
    cdef Span unread = span_of(edits)
    cdef Span key, value, column, row = Span(NULL, NULL)
    cdef Buffer timestamp
    cdef set rows = set()
    while span_size(unread):
        read_put(&unread, &key, &value)
        if not spans_equal(row_prefix_in(key), row):
            row = row_prefix_in(key)
            rows.add(row_of(span_bytes(key)))
        column = column_prefix_in(key, row_prefix_in(key))
        if timestamp_after(column) == SERVER_TIME:
            timestamp = Buffer(<uint8_t*>column.end, 0, TIMESTAMP_BYTES)
            put_timestamp(&timestamp, timestamp_us)
    return edits, rows
