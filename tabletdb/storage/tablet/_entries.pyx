"""The entries of a tablet's history, which lie in its LevelDB beside the cells: one for each row of each log record.

    key:    00 04, commit time (8 bytes, big-endian), the row's prefix
    value:  the record's kind (1 byte), the link that it came over or 0 (varint), varint length, a RowHistory or nothing, the row's edits
"""

from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free

from tabletdb.protocol._wire cimport (
    DELIMITED, VARINT, VISIBILITY_FIELD, Buffer, Span, buffer_bytes, delimited_size, put_byte, put_delimited, put_span,
    put_varint, read_span, read_varint, reserve, span_bytes, span_of, span_size, spans_equal, varint_size,
)
from tabletdb.storage._edits cimport read_edit
from tabletdb.storage.keys cimport (
    FAMILY_BYTES, TIMESTAMP_BYTES, column_prefix_in, family_after, header_size, name_in, number_at, put_number,
    row_prefix_in, timestamp_after, visibility_after,
)

from tabletdb.storage.keys import damaged
from tabletdb.storage.leveldb.groups import HISTORY

cdef bytes PREFIX = HISTORY

# Tags of Bigtable's Mutation and of what is in it.
cdef enum:
    SET_CELL = 1 << 3 | DELIMITED
    DELETE_FROM_COLUMN = 2 << 3 | DELIMITED
    VISIBILITY = VISIBILITY_FIELD << 3 | DELIMITED
    FAMILY = 1 << 3 | DELIMITED
    QUALIFIER = 2 << 3 | DELIMITED
    TIMESTAMP = 3 << 3 | VARINT
    VALUE = 4 << 3 | DELIMITED
    TIME_RANGE = 3 << 3 | DELIMITED
    RANGE_START = 1 << 3 | VARINT
    RANGE_END = 2 << 3 | VARINT

# Tags of ChangePage and Change.
cdef enum:
    CHANGE = 1 << 3 | DELIMITED
    ROW = 1 << 3 | DELIMITED
    COMMIT = 2 << 3 | VARINT
    ORDINAL = 3 << 3 | VARINT
    IS_COLLECTED = 4 << 3 | VARINT
    MUTATION = 5 << 3 | DELIMITED

# No function here lets go of the GIL while it uses it.
cdef Buffer scratch


cdef int put_entry(
    Buffer* entries, int64_t commit_us, Span row, uint8_t kind, uint64_t link, Span described, Span edits
) except -1:
    cdef size_t key_size = len(PREFIX) + TIMESTAMP_BYTES + span_size(row)
    cdef size_t value_size = 1 + varint_size(link) + varint_size(span_size(described))
    value_size += span_size(described) + span_size(edits)
    reserve(entries, key_size + value_size + 20)
    put_varint(entries, key_size)
    put_span(entries, span_of(PREFIX))
    put_number(entries, commit_us, TIMESTAMP_BYTES)
    put_span(entries, row)
    put_varint(entries, value_size + 1)
    put_byte(entries, kind)
    put_varint(entries, link)
    put_varint(entries, span_size(described))
    put_span(entries, described)
    put_span(entries, edits)
    return 0


def with_entries(
    bytes body not None, size_t start, int64_t commit_us, uint8_t kind, uint64_t link, dict described not None
):
    cdef Buffer entries = Buffer(NULL, 0, 0)
    cdef Span unread = span_of(body), key, value, row = Span(NULL, NULL), run
    cdef bytes nothing = b"", description
    read_span(&unread, start, &key)
    try:
        reserve(&entries, 2 * span_size(unread) + 100)
        put_span(&entries, unread)
        run = Span(unread.at, unread.at)
        while True:
            key = Span(unread.end, unread.end)
            run.end = unread.at
            if span_size(unread):
                read_edit(&unread, &key, &value)
            if not span_size(key) or not spans_equal(row_prefix_in(key), row):
                if span_size(run):
                    description = described.pop(span_bytes(row), nothing) if described else nothing
                    put_entry(&entries, commit_us, row, kind, link, span_of(description), run)
                if not span_size(key):
                    break
                row, run.at = row_prefix_in(key), run.end
        for prefix, description in described.items():
            put_entry(&entries, commit_us, span_of(prefix), kind, link, span_of(description), span_of(nothing))
        return buffer_bytes(&entries)
    finally:
        free(entries.data)


def split_key(bytes key not None):
    cdef Span rest = span_of(key), head
    read_span(&rest, len(PREFIX) + TIMESTAMP_BYTES, &head)
    if span_size(rest) < 2:
        raise damaged(key)
    return number_at(head.end - TIMESTAMP_BYTES, TIMESTAMP_BYTES), span_bytes(name_in(rest, &scratch))


def split_value(bytes value not None):
    cdef Span rest = span_of(value), kind, described
    cdef uint64_t link, length
    read_span(&rest, 1, &kind)
    read_varint(&rest, &link)
    read_varint(&rest, &length)
    read_span(&rest, length, &described)
    return kind.at[0], link, span_bytes(described), len(value) - span_size(rest)


def families_in(bytes value not None, size_t start, labels):
    cdef Span unread = span_of(value), key, cell, row, visibility
    cdef set families = set()
    read_span(&unread, start, &key)
    while span_size(unread):
        read_edit(&unread, &key, &cell)
        row = row_prefix_in(key)
        visibility = visibility_after(column_prefix_in(key, row), key)
        if labels is None or not span_size(visibility) or labels.satisfy(span_bytes(visibility)):
            families.add(family_after(row))
    return families


def mutations_of(bytes value not None, size_t start, dict names not None, labels, int64_t granularity):
    cdef Buffer message = Buffer(NULL, 0, 0)
    try:
        return encoded(&message, value, start, names, labels, granularity)
    finally:
        free(message.data)


cdef list encoded(Buffer* message, bytes value, size_t start, dict names, labels, int64_t granularity):
    cdef Span unread = span_of(value), key, cell, row, column, visibility, qualifier
    cdef list mutations = []
    cdef bytes name
    cdef bint is_put
    cdef int64_t timestamp, end
    cdef size_t size, range_size = 0
    read_span(&unread, start, &key)
    while span_size(unread):
        is_put = read_edit(&unread, &key, &cell)
        row = row_prefix_in(key)
        column = column_prefix_in(key, row)
        if not span_size(column) or (is_put and not header_size(cell)):
            raise damaged(span_bytes(key))
        name, visibility = names.get(family_after(row)), visibility_after(column, key)
        if name is None or (span_size(visibility) and labels is not None and not labels.satisfy(span_bytes(visibility))):
            continue
        qualifier, timestamp = name_in(Span(row.end + FAMILY_BYTES, column.end), &scratch), timestamp_after(column)
        size = delimited_size(len(name)) + delimited_size(span_size(qualifier))
        if is_put:
            cell.at += header_size(cell)
            size += 1 + varint_size(timestamp) + delimited_size(span_size(cell))
        else:
            end = timestamp + granularity if timestamp <= INT64_MAX - granularity else 0
            range_size = 2 + varint_size(timestamp) + varint_size(end)
            size += delimited_size(range_size)
        message.size = 0
        reserve(message, size + span_size(visibility) + 40)
        put_byte(message, SET_CELL if is_put else DELETE_FROM_COLUMN)
        put_varint(message, size)
        put_delimited(message, FAMILY, span_of(name))
        put_delimited(message, QUALIFIER, qualifier)
        if is_put:
            put_byte(message, TIMESTAMP)
            put_varint(message, timestamp)
            put_delimited(message, VALUE, cell)
        else:
            put_byte(message, TIME_RANGE)
            put_varint(message, range_size)
            put_byte(message, RANGE_START)
            put_varint(message, timestamp)
            put_byte(message, RANGE_END)
            put_varint(message, end)
        if span_size(visibility):
            put_varint(message, VISIBILITY)
            put_varint(message, span_size(visibility))
            put_span(message, visibility)
        mutations.append(buffer_bytes(message))
    return mutations


def page_of_one(bytes row not None, int64_t commit_us, uint32_t ordinal, bint is_collected, list mutations not None):
    cdef Buffer page = Buffer(NULL, 0, 0)
    cdef size_t size = delimited_size(len(row)) + 1 + varint_size(commit_us) + 1 + varint_size(ordinal) + 2
    for mutation in mutations:
        size += delimited_size(len(<bytes?>mutation))
    try:
        reserve(&page, delimited_size(size))
        put_byte(&page, CHANGE)
        put_varint(&page, size)
        put_delimited(&page, ROW, span_of(row))
        put_byte(&page, COMMIT)
        put_varint(&page, commit_us)
        put_byte(&page, ORDINAL)
        put_varint(&page, ordinal)
        put_byte(&page, IS_COLLECTED)
        put_byte(&page, is_collected)
        for mutation in mutations:
            put_delimited(&page, MUTATION, span_of(<bytes>mutation))
        return buffer_bytes(&page)
    finally:
        free(page.data)
