# Protobuf's wire format for the compiled loops. Every read is checked against the end of its span.

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport realloc
from libc.string cimport memcmp, memcpy


cdef extern from *:
    unsigned int __builtin_clzll(unsigned long long value)


cdef enum:
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    FIXED32 = 5
    # As in `visibility.py`.
    VISIBILITY_FIELD = 1000


# Borrowed bytes; reading advances `at`.
cdef struct Span:
    const uint8_t* at
    const uint8_t* end


cdef struct Field:
    uint64_t tag  # number << 3 | wire type
    uint64_t integer
    Span span


# Starts zeroed; its owner frees `data`.
cdef struct Buffer:
    uint8_t* data
    size_t size
    size_t capacity


cdef inline Span span_of(bytes data) noexcept:
    cdef const uint8_t* at = <const uint8_t*>PyBytes_AS_STRING(data)
    return Span(at, at + PyBytes_GET_SIZE(data))


cdef inline size_t span_size(Span span) noexcept:
    return span.end - span.at


cdef inline bytes span_bytes(Span span):
    return PyBytes_FromStringAndSize(<const char*>span.at, span.end - span.at)


# Keys are short and neighbours differ near their ends, where this looks first. Calling memcmp would cost more.
cdef inline bint same_bytes(const uint8_t* a, const uint8_t* b, size_t size) noexcept:
    while size >= 8:
        size -= 8
        if memcmp(a + size, b + size, 8):
            return False
    while size:
        size -= 1
        if a[size] != b[size]:
            return False
    return True


cdef inline bint spans_equal(Span a, Span b) noexcept:
    return span_size(a) == span_size(b) and same_bytes(a.at, b.at, span_size(a))


cdef inline int compare(Span a, Span b) noexcept:
    while span_size(a) >= 8 and span_size(b) >= 8 and memcmp(a.at, b.at, 8) == 0:
        a.at += 8
        b.at += 8
    while a.at < a.end and b.at < b.end:
        if a.at[0] != b.at[0]:
            return <int>a.at[0] - <int>b.at[0]
        a.at += 1
        b.at += 1
    return (a.at < a.end) - (b.at < b.end)


cdef inline int read_varint(Span* span, uint64_t* value) except -1:
    cdef int shift = 0
    cdef uint8_t byte
    value[0] = 0
    while span.at < span.end and shift < 70:
        byte = span.at[0]
        span.at += 1
        value[0] |= <uint64_t>(byte & 0x7F) << shift
        if byte < 0x80:
            return 0
        shift += 7
    raise ValueError("a number is cut short")


cdef inline int read_span(Span* span, uint64_t size, Span* piece) except -1:
    if size > span_size(span[0]):
        raise ValueError("a field is cut short")
    piece.at = span.at
    span.at += size
    piece.end = span.at
    return 0


# 1 if it read a field, 0 at the end of the span.
cdef inline int read_field(Span* span, Field* field) except -1:
    if span.at >= span.end:
        return 0
    read_varint(span, &field.tag)
    if field.tag & 7 == VARINT:
        read_varint(span, &field.integer)
    elif field.tag & 7 == DELIMITED:
        read_varint(span, &field.integer)
        read_span(span, field.integer, &field.span)
    elif field.tag & 7 == FIXED64:
        read_span(span, 8, &field.span)
    elif field.tag & 7 == FIXED32:
        read_span(span, 4, &field.span)
    else:
        raise ValueError("a field has an unknown wire type")
    return 1


cdef inline int reserve(Buffer* buffer, size_t extra) except -1:
    cdef size_t capacity
    cdef uint8_t* data
    if buffer.size + extra > buffer.capacity or buffer.data == NULL:
        capacity = max(2 * buffer.capacity, buffer.size + extra, <size_t>256)
        data = <uint8_t*>realloc(buffer.data, capacity)
        if data == NULL:
            raise MemoryError()
        buffer.data = data
        buffer.capacity = capacity
    return 0


cdef inline size_t varint_size(uint64_t value) noexcept:
    return (70 - __builtin_clzll(value | 1)) // 7


# The put_ functions write into room that the caller has reserved.
cdef inline void put_byte(Buffer* buffer, uint8_t byte) noexcept:
    buffer.data[buffer.size] = byte
    buffer.size += 1


cdef inline void put_varint(Buffer* buffer, uint64_t value) noexcept:
    # Through a local pointer, or the compiler must read `buffer` again after every byte.
    cdef uint8_t* start = buffer.data + buffer.size
    cdef uint8_t* at = start
    while value >= 0x80:
        at[0] = <uint8_t>(value | 0x80)
        at += 1
        value >>= 7
    at[0] = <uint8_t>value
    buffer.size += at + 1 - start


cdef inline void put_span(Buffer* buffer, Span span) noexcept:
    if span.at != span.end:
        memcpy(buffer.data + buffer.size, span.at, span_size(span))
        buffer.size += span_size(span)


cdef inline int append(Buffer* buffer, const void* data, size_t size) except -1:
    reserve(buffer, size)
    put_span(buffer, Span(<const uint8_t*>data, <const uint8_t*>data + size))
    return 0


cdef inline size_t delimited_size(size_t size) noexcept:
    return 1 + varint_size(size) + size


cdef inline void put_delimited(Buffer* buffer, uint8_t tag, Span span) noexcept:
    put_byte(buffer, tag)
    put_varint(buffer, span_size(span))
    put_span(buffer, span)


cdef inline Span contents(Buffer* buffer) noexcept:
    return Span(buffer.data, buffer.data + buffer.size)


cdef inline int assign(Buffer* buffer, Span span, size_t spare) except -1:
    buffer.size = 0
    reserve(buffer, span_size(span) + spare)
    put_span(buffer, span)
    return 0


cdef inline bytes buffer_bytes(Buffer* buffer):
    return PyBytes_FromStringAndSize(<const char*>buffer.data, buffer.size)
