# cython: boundscheck=False, wraparound=False, auto_pickle=False
"""Sorts and merges a load's cells. They are edits (see storage/_edits.pyx), and a block is some whole ones.

Of cells with equal keys only the last is kept.
"""

cimport cython
from libc.stdint cimport UINT32_MAX, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcmp, memcpy, memmove

from tabletdb.protocol._wire cimport (
    Buffer, Span, append, assign, buffer_bytes, compare, contents, read_span, read_varint, span_bytes, span_of,
    span_size, spans_equal, varint_size,
)
from tabletdb.storage.keys cimport row_prefix_in

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.text import brief
from tabletdb.storage.keys import row_of
from tabletdb.storage.load_files import HEADER


cdef struct Entry:
    # The 8 bytes after those that all keys share, which settle most comparisons without a look at the key.
    uint64_t head
    uint32_t key_at, key_size


cdef struct Cursor:
    Span unread, cell, key
    Py_ssize_t run


cdef inline int read_cell(Span* unread, Span* cell, Span* key) except -1:
    cdef uint64_t size
    cdef Span value
    cell.at = unread.at
    read_varint(unread, &size)
    read_span(unread, size, key)
    read_varint(unread, &size)
    read_span(unread, size - 1, &value)
    cell.end = unread.at
    return 0


cdef inline int order(const uint8_t* data, const Entry* a, const Entry* b) noexcept nogil:
    if a.head != b.head:
        return -1 if a.head < b.head else 1
    cdef int found = memcmp(data + a.key_at, data + b.key_at, min(a.key_size, b.key_size))
    return found if found else (a.key_size > b.key_size) - (a.key_size < b.key_size)


cdef void fill_heads(const uint8_t* data, Entry* entries, size_t count) noexcept nogil:
    cdef size_t shared = entries[0].key_size, index, at
    cdef const uint8_t* first = data + entries[0].key_at
    cdef Entry* entry
    for index in range(count):
        entry = entries + index
        shared = min(shared, <size_t>entry.key_size)
        while shared and memcmp(first, data + entry.key_at, shared):
            shared -= 1
    for index in range(count):
        entry = entries + index
        for at in range(shared, shared + 8):
            entry.head = entry.head << 8 | (data[entry.key_at + at] if at < entry.key_size else 0)


# A merge sort, since equal keys must keep their order. `spare` has room for half of the entries.
cdef void sort_entries(const uint8_t* data, Entry* entries, size_t count, Entry* spare) noexcept nogil:
    if count < 2:
        return
    cdef size_t half = count // 2, left = 0, right = half
    sort_entries(data, entries, half, spare)
    sort_entries(data, entries + half, count - half, spare)
    if order(data, entries + half - 1, entries + half) <= 0:
        return
    memcpy(spare, entries, half * sizeof(Entry))
    while left < half:
        if right < count and order(data, entries + right, spare + left) < 0:
            entries[left + right - half] = entries[right]
            right += 1
        else:
            entries[left + right - half] = spare[left]
            left += 1


@cython.final
cdef class Unsorted:
    """Cells in memory. It keeps its room when emptied, since fresh pages cost more than the sort does."""

    cdef Buffer data, entries, block

    def __dealloc__(self):
        free(self.data.data)
        free(self.entries.data)
        free(self.block.data)

    @property
    def size(self):
        return self.data.size + self.entries.size * 3 // 2

    def add(self, bytes edits not None):
        cdef Span whole = span_of(edits), unread = whole, cell, key
        cdef size_t start = self.data.size
        cdef Entry entry
        if start + span_size(whole) > UINT32_MAX:
            raise OverflowError("4 GiB of cells are too many to sort at once")
        append(&self.data, whole.at, span_size(whole))
        while span_size(unread):
            read_cell(&unread, &cell, &key)
            entry = Entry(0, start + (key.at - whole.at), span_size(key))
            append(&self.entries, &entry, sizeof(Entry))

    def drain(self, size_t block_bytes):
        cdef size_t count = self.entries.size // sizeof(Entry), index
        cdef Entry* entry
        cdef Span unread, cell, key
        self.sort(count)
        for index in range(count):
            entry = <Entry*>self.entries.data + index
            if index + 1 < count and order(self.data.data, entry, entry + 1) == 0:
                continue
            unread = contents(&self.data)
            unread.at += entry.key_at - varint_size(entry.key_size)
            read_cell(&unread, &cell, &key)
            append(&self.block, cell.at, span_size(cell))
            if self.block.size >= block_bytes:
                yield taken(&self.block)
        self.data.size = self.entries.size = 0
        if self.block.size:
            yield taken(&self.block)

    cdef int sort(self, size_t count) except -1:
        if not count:
            return 0
        cdef Entry* spare = <Entry*>malloc((count // 2 + 1) * sizeof(Entry))
        if spare == NULL:
            raise MemoryError()
        with nogil:
            fill_heads(self.data.data, <Entry*>self.entries.data, count)
            sort_entries(self.data.data, <Entry*>self.entries.data, count, spare)
        free(spare)
        return 0


cdef bytes taken(Buffer* buffer):
    cdef bytes block = buffer_bytes(buffer)
    buffer.size = 0
    return block


cdef inline bint precedes(Cursor* a, Cursor* b) noexcept:
    cdef int found = compare(a.key, b.key)
    return found < 0 if found else a.run > b.run


@cython.final
cdef class Merge:
    cdef list runs, held
    # A heap, whose top is the next cell.
    cdef Cursor* cursors
    cdef Py_ssize_t count
    cdef Buffer last_key, row, output

    def __cinit__(self, runs):
        self.runs = [iter(run) for run in runs]
        self.held = [None] * len(self.runs)
        self.cursors = <Cursor*>calloc(len(self.runs) + 1, sizeof(Cursor))
        if self.cursors == NULL:
            raise MemoryError()

    def __dealloc__(self):
        free(self.cursors)
        free(self.last_key.data)
        free(self.row.data)
        free(self.output.data)

    def blocks(self, size_t block_bytes):
        while self.step():
            append(&self.output, self.cursors.cell.at, span_size(self.cursors.cell))
            if self.output.size >= block_bytes:
                yield taken(&self.output)
        if self.output.size:
            yield taken(&self.output)

    def files(self, list edges not None, size_t least, size_t most, size_t limit):
        cdef size_t header = len(HEADER), row_at = header, rows = 0
        cdef Py_ssize_t edge = 0, edge_before
        cdef Span row
        assign(&self.output, span_of(HEADER), 0)
        while self.step():
            row, edge_before = row_prefix_in(self.cursors.key), edge
            if not spans_equal(row, contents(&self.row)):
                assign(&self.row, row, 0)
                row_at = self.output.size
                rows += 1
                while edge < len(edges) and compare(row, span_of(<bytes?>edges[edge])) >= 0:
                    edge += 1
            if rows > 1 and (
                self.output.size + span_size(self.cursors.cell) > most or (edge > edge_before and row_at >= least)
            ):
                yield self.cut(row_at, rows - 1)
                row_at, rows = header, 1
            append(&self.output, self.cursors.cell.at, span_size(self.cursors.cell))
            if self.output.size > limit:
                raise InvalidArgument(
                    f"the load has over {limit:,} bytes for row {brief(row_of(span_bytes(self.cursors.key)))}, "
                    "which is the limit for one row"
                )
        if rows:
            yield self.cut(self.output.size, rows)

    # The file that ends at `end`. What follows begins the next.
    cdef tuple cut(self, size_t end, size_t rows):
        cdef size_t header = len(HEADER)
        cdef Span unread = Span(self.output.data + header, self.output.data + end), cell, key
        read_cell(&unread, &cell, &key)
        made = span_bytes(Span(self.output.data, unread.end)), row_of(span_bytes(key)), rows
        memmove(self.output.data + header, self.output.data + end, self.output.size - end)
        self.output.size -= end - header
        return made

    # Brings the next cell to the top. 0 at the end.
    cdef int step(self) except -1:
        cdef Py_ssize_t index
        if self.last_key.data == NULL:
            for index in range(len(self.runs)):
                self.cursors[self.count].run = index
                self.count += self.advance(self.cursors + self.count)
            for index in reversed(range(self.count)):
                self.sink(index)
        while self.count and spans_equal(self.cursors.key, contents(&self.last_key)):
            if not self.advance(self.cursors):
                self.count -= 1
                self.cursors[0] = self.cursors[self.count]
            self.sink(0)
        if self.count:
            assign(&self.last_key, self.cursors.key, 0)
        return self.count > 0

    cdef int advance(self, Cursor* cursor) except -1:
        if not span_size(cursor.unread):
            block = self.held[cursor.run] = next(self.runs[cursor.run], None)
            if block is None:
                return 0
            cursor.unread = span_of(<bytes?>block)
        read_cell(&cursor.unread, &cursor.cell, &cursor.key)
        return 1

    cdef void sink(self, Py_ssize_t at) noexcept:
        cdef Cursor moving = self.cursors[at]
        cdef Py_ssize_t child = 2 * at + 1
        while child < self.count:
            child += child + 1 < self.count and precedes(self.cursors + child + 1, self.cursors + child)
            if not precedes(self.cursors + child, &moving):
                break
            self.cursors[at] = self.cursors[child]
            at, child = child, 2 * child + 1
        self.cursors[at] = moving
