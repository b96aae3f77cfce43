# cython: boundscheck=False, wraparound=False
"""Cuts up and joins serialized requests without parsing them. A bad MutateRowsRequest raises ValueError."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport calloc, free

from tabletdb.protocol._wire cimport (
    Buffer, Field, Span, buffer_bytes, compare, delimited_size, put_byte, put_delimited, put_varint, read_field,
    reserve, span_bytes, span_of, span_size,
)

from tabletdb.protocol.errors import InvalidArgument

cdef enum:
    FIRST_FIELD = 0x0A
    ENTRY = 0x12
    ROW_KEY = 0x0A


# 1 if it found another entry, 0 at the end of the request.
cdef int next_entry(Span* request, Span* entry, Span* key) except -1:
    cdef Field field
    cdef Span rest
    while read_field(request, &field):
        if field.tag == ENTRY:
            entry[0] = rest = field.span
            key[0] = Span(rest.at, rest.at)
            while read_field(&rest, &field):
                if field.tag == ROW_KEY:
                    key[0] = field.span
            return 1
    return 0


def first_row_key(bytes request not None):
    cdef Span rest = span_of(request), entry, key
    return span_bytes(key) if next_entry(&rest, &entry, &key) else None


def row_keys(bytes request not None):
    cdef Span rest = span_of(request), entry, key
    cdef list keys = []
    while next_entry(&rest, &entry, &key):
        keys.append(span_bytes(key))
    return keys


def divide(bytes request not None, list starts not None):
    """For each of the ranges that begin at `starts` and hold entries: its index, its request, the entries' indexes."""
    cdef Span rest = span_of(request), entry, key
    cdef Py_ssize_t count = len(starts), low, high, middle, index = 0
    cdef dict indexes = {}
    cdef Buffer* parts = <Buffer*>calloc(count + 1, sizeof(Buffer))
    if parts == NULL:
        raise MemoryError()
    try:
        while next_entry(&rest, &entry, &key):
            low, high = 0, count
            while high - low > 1:
                middle = (low + high) // 2
                if compare(key, span_of(<bytes?>starts[middle])) < 0:
                    high = middle
                else:
                    low = middle
            if parts[low].data == NULL:
                indexes[low] = []
            (<list>indexes[low]).append(index)
            reserve(&parts[low], delimited_size(span_size(entry)))
            put_delimited(&parts[low], ENTRY, entry)
            index += 1
        divided = []
        for low, held in indexes.items():
            divided.append((low, buffer_bytes(&parts[low]), held))
        return divided
    finally:
        for low in range(count + 1):
            free(parts[low].data)
        free(parts)


def as_repeated(messages):
    cdef bytes each
    cdef list serialized = [message.SerializeToString() for message in messages]
    cdef size_t size = 0
    for each in serialized:
        size += delimited_size(len(each))
    whole = PyBytes_FromStringAndSize(NULL, size)
    cdef Buffer buffer = Buffer(<uint8_t*>PyBytes_AS_STRING(whole), 0, size)
    for each in serialized:
        put_delimited(&buffer, FIRST_FIELD, span_of(each))
    return whole


# From a field's tag in a MutateRowRequest to its tag in an entry: the row key, a mutation, the idempotency.
cdef inline uint8_t tag_in_entry(uint64_t tag) noexcept:
    return ROW_KEY if tag == 0x12 else 0x12 if tag == 0x1A else 0x1A if tag == 0x42 else 0


def as_batch(bytes request not None):
    cdef Span rest = span_of(request)
    cdef Field field
    cdef size_t size = 0
    try:
        while read_field(&rest, &field):
            size += delimited_size(span_size(field.span)) if tag_in_entry(field.tag) else 0
    except ValueError as error:
        raise InvalidArgument(f"the MutateRowRequest is malformed: {error}") from None
    whole = PyBytes_FromStringAndSize(NULL, delimited_size(size))
    cdef Buffer buffer = Buffer(<uint8_t*>PyBytes_AS_STRING(whole), 0, delimited_size(size))
    put_byte(&buffer, ENTRY)
    put_varint(&buffer, size)
    rest = span_of(request)
    while read_field(&rest, &field):
        if tag_in_entry(field.tag):
            put_delimited(&buffer, tag_in_entry(field.tag), field.span)
    return whole
