"""Edits: LevelDB puts and deletes as the log holds them. Applying a run of them twice changes nothing more.

    edit: varint key length, key, varint (0 for a delete, else value length + 1), value
"""

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free

from tabletdb.protocol._wire cimport (
    Buffer, Span, buffer_bytes, put_byte, put_span, put_varint, read_span, read_varint, reserve, span_bytes, span_of,
    span_size, spans_equal,
)
from tabletdb.storage.keys cimport (
    STAMP_BYTES, STAMPED, TIMESTAMP_BYTES, column_prefix_in, family_after, header_size, put_number, row_prefix_in,
)

from tabletdb.storage.keys import PLAIN_VALUE, cell_key, column_part, damaged
from tabletdb.storage.leveldb.groups import HISTORY, INDEX


def encode_edits(edits):
    """From (key, value or None) pairs."""
    cdef Buffer buffer = Buffer(NULL, 0, 0)
    cdef Span key, value
    try:
        for key_bytes, value_bytes in edits:
            key = span_of(<bytes?>key_bytes)
            value = Span(NULL, NULL) if value_bytes is None else span_of(<bytes?>value_bytes)
            reserve(&buffer, span_size(key) + span_size(value) + 20)
            put_varint(&buffer, span_size(key))
            put_span(&buffer, key)
            put_varint(&buffer, 0 if value_bytes is None else span_size(value) + 1)
            put_span(&buffer, value)
        return buffer_bytes(&buffer)
    finally:
        free(buffer.data)


def decode_edits(bytes data not None):
    cdef Span unread = span_of(data), key, value
    cdef list edits = []
    while span_size(unread):
        is_put = read_edit(&unread, &key, &value)
        edits.append((span_bytes(key), span_bytes(value) if is_put else None))
    return edits


def are_of_row(bytes data not None, bytes prefix not None):
    """Whether each edit is a well-formed cell's, in the row with this prefix. ValueError if one is cut short."""
    cdef Span unread = span_of(data), key, value, row
    while span_size(unread):
        if read_edit(&unread, &key, &value) and not header_size(value):
            return False
        row = row_prefix_in(key)
        if not spans_equal(row, span_of(prefix)) or not span_size(column_prefix_in(key, row)):
            return False
    return True


def with_stamps(bytes data not None, size_t start, int64_t time_us, uint32_t site):
    """The edits from `start` on, with this stamp on each value."""
    cdef Buffer stamped = Buffer(NULL, 0, 0)
    cdef Span unread = span_of(data), key, value
    cdef bint is_put
    read_span(&unread, start, &key)
    try:
        while span_size(unread):
            is_put = read_edit(&unread, &key, &value)
            reserve(&stamped, span_size(key) + span_size(value) + STAMP_BYTES + 21)
            put_varint(&stamped, span_size(key))
            put_span(&stamped, key)
            value.at += header_size(value)
            put_varint(&stamped, 2 + STAMP_BYTES + span_size(value) if is_put else 0)
            if is_put:
                put_byte(&stamped, STAMPED)
                put_number(&stamped, time_us, TIMESTAMP_BYTES)
                put_number(&stamped, site, STAMP_BYTES - TIMESTAMP_BYTES)
                put_span(&stamped, value)
        return buffer_bytes(&stamped)
    finally:
        free(stamped.data)


def index_key(bytes row_prefix not None):
    """Its qualifier is empty, as no idempotency token is."""
    return cell_key(row_prefix + column_part(0, b""), 0)


cdef bytes AFTER_INDEXED_ROW = index_key(b"")


def fill_batch(batch, bytes data not None, size_t start, size_t most, layout):
    """Add at most `most` edits from `start` on to a plyvel batch. Gives where it stopped, its puts and its deletes."""
    cdef Span edits = span_of(data)
    cdef Span key, value, row, indexed_row = Span(NULL, NULL)
    cdef uint64_t length
    cdef size_t puts = 0, deletes = 0
    cdef dict places = layout.places
    cdef bint is_flat = not places, keeps_index = layout.keeps_index
    cdef tuple groups = (b"",)
    cdef bytes group, plain
    put, delete = batch.put, batch.delete
    read_span(&edits, start, &key)
    while edits.at < edits.end and puts + deletes < most:
        read_varint(&edits, &length)
        read_span(&edits, length, &key)
        read_varint(&edits, &length)
        plain = span_bytes(key)
        if not is_flat and plain.startswith(HISTORY):
            groups, row = (b"",), indexed_row
        elif not is_flat:
            row = row_prefix_in(key)
            if not span_size(column_prefix_in(key, row)):
                raise damaged(plain)
            groups = places.get(family_after(row), (b"",))
        if length:
            read_span(&edits, length - 1, &value)
            put(plain if is_flat else <bytes>groups[0] + plain, span_bytes(value))
            puts += 1
            if keeps_index and not spans_equal(row, indexed_row):
                put(INDEX + span_bytes(row) + AFTER_INDEXED_ROW, PLAIN_VALUE)
                indexed_row = row
                puts += 1
        if not length or len(groups) > 1:
            for group in groups[1:] if length else groups:
                delete(group + plain)
                deletes += 1
    return len(data) - span_size(edits), puts, deletes
