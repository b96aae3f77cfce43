# The one definition of a cell's LevelDB key. `keys.pyx` describes it, and offers it to Python.

from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr

from tabletdb.protocol._wire cimport Buffer, Span, contents, put_byte, put_span, reserve, span_size


cdef enum:
    FAMILY_BYTES = 4
    # After a row or a qualifier.
    END_BYTES = 2
    TIMESTAMP_BYTES = 8
    # The flags byte that begins a value.
    PLAIN = 0
    # A stamp follows: a time and a site.
    STAMPED = 1
    STAMP_BYTES = 12
    # In the place of a timestamp that the server is to give.
    SERVER_TIME = -1


cdef inline size_t name_size(Span name) noexcept:
    cdef size_t size = span_size(name) + END_BYTES
    while name.at < name.end:
        size += name.at[0] == 0
        name.at += 1
    return size


# The put_ functions write into room that the caller has reserved. A name is a row or a qualifier.
cdef inline void put_name(Buffer* buffer, Span name) noexcept:
    while name.at < name.end:
        put_byte(buffer, name.at[0])
        if name.at[0] == 0:
            put_byte(buffer, 0xFF)
        name.at += 1
    put_byte(buffer, 0)
    put_byte(buffer, 1)


cdef inline void put_number(Buffer* buffer, uint64_t value, int size) noexcept:
    while size:
        size -= 1
        put_byte(buffer, <uint8_t>(value >> (8 * size)))


cdef inline void put_family(Buffer* buffer, uint32_t family_id) noexcept:
    put_number(buffer, family_id, FAMILY_BYTES)


cdef inline void put_timestamp(Buffer* buffer, int64_t timestamp) noexcept:
    put_number(buffer, <uint64_t>INT64_MAX - <uint64_t>timestamp, TIMESTAMP_BYTES)


cdef inline size_t visibility_size(Span visibility) noexcept:
    return span_size(visibility) + 1 if span_size(visibility) else 0


cdef inline void put_visibility(Buffer* buffer, Span visibility) noexcept:
    if span_size(visibility):
        put_span(buffer, visibility)
        put_byte(buffer, 0)


# From a row's or a column's prefix to the lowest key above all those under it.
cdef inline void move_past(Buffer* prefix) noexcept:
    prefix.data[prefix.size - 1] = 2


# From a row's prefix to that of the lowest row above it, which is the row and a zero byte.
cdef inline void move_to_next_row(Buffer* prefix) noexcept:
    cdef uint8_t zero = 0
    prefix.size -= END_BYTES
    put_name(prefix, Span(&zero, &zero + 1))


# Empty if the bytes begin with no row.
cdef inline Span row_prefix_in(Span key) noexcept:
    cdef const uint8_t* at = key.at
    while True:
        at = <const uint8_t*>memchr(at, 0, key.end - at)
        if at == NULL or key.end - at < END_BYTES or (at == key.at and at[1] == 1):
            return Span(key.at, key.at)
        at += END_BYTES
        if at[-1] == 1:
            return Span(key.at, at)


# Empty unless the key is a cell's. The row's prefix must lie in this very key.
cdef inline Span column_prefix_in(Span key, Span row_prefix) noexcept:
    cdef const uint8_t* at = row_prefix.end + FAMILY_BYTES
    while row_prefix.at != row_prefix.end and at + END_BYTES + TIMESTAMP_BYTES <= key.end:
        if at[0]:
            at += 1
        elif at[1] == 1:
            return Span(key.at, at + END_BYTES)
        else:
            at += 2
    return Span(key.at, key.at)


cdef inline uint64_t number_at(const uint8_t* at, int size) noexcept:
    cdef uint64_t number = 0
    cdef int offset
    for offset in range(size):
        number = number << 8 | at[offset]
    return number


# These three take the prefixes of a cell's key, as they lie in it.
cdef inline uint32_t family_after(Span row_prefix) noexcept:
    return number_at(row_prefix.end, FAMILY_BYTES)


cdef inline int64_t timestamp_after(Span column_prefix) noexcept:
    return <int64_t>(<uint64_t>INT64_MAX - number_at(column_prefix.end, TIMESTAMP_BYTES))


cdef inline Span visibility_after(Span column_prefix, Span key) noexcept:
    cdef const uint8_t* at = column_prefix.end + TIMESTAMP_BYTES
    return Span(at, key.end - (at < key.end))


# How much of a stored value comes before the cell's bytes; 0 if it is in no known format.
cdef inline size_t header_size(Span value) noexcept:
    if span_size(value) and value.at[0] == PLAIN:
        return 1
    return 1 + STAMP_BYTES if span_size(value) > STAMP_BYTES and value.at[0] == STAMPED else 0


cdef inline int64_t stamp_time(Span value) noexcept:
    return <int64_t>number_at(value.at + 1, TIMESTAMP_BYTES) if header_size(value) > 1 else 0


# The inverse of `put_name`. The result lies in `written` or in `scratch`.
cdef inline Span name_in(Span written, Buffer* scratch) except *:
    cdef const uint8_t* at = written.at
    written.end -= END_BYTES
    while at < written.end and at[0]:
        at += 1
    if at == written.end:
        return written
    scratch.size = 0
    reserve(scratch, span_size(written))
    while written.at < written.end:
        put_byte(scratch, written.at[0])
        written.at += 1 if written.at[0] else 2
    return contents(scratch)
