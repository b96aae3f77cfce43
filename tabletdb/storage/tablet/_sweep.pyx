"""Finds the cells that no reader can see, for `purge`."""

from cpython.bytes cimport PyBytes_AS_STRING
from libc.stdint cimport INT64_MAX, uint8_t, uint64_t
from libc.string cimport memcmp

cdef enum:
    TIMESTAMP_BYTES = 8
    # Stepping over a value costs as much as checksumming it.
    BYTES_PER_STEP = 1000


def find_dead(
    iterator, bytes position not None, size_t newer, bytes end not None, dict families not None, now_us, size_t most_steps
):
    """One slice: its dead keys, how many keys it met, their size with their values, and where the next begins.

    A place is a key, None at the end, with the number of its column's versions that come before it. A key is a step,
    and so is each KB. Only a column that is itself longer than a slice is left halfway.
    """
    cdef list dead = []
    cdef bytes key, previous = position if newer else b""
    cdef size_t seen = 0, size = 0
    cdef uint64_t family_id, known_id = INT64_MAX
    # No version with fewer newer ones than this is hidden.
    cdef uint64_t first_suspect = 0
    family = None
    valid, current_key, current_value, advance = iterator.valid, iterator.key, iterator.value, iterator.next
    iterator.seek(position)
    while valid():
        key = current_key()
        if key >= end:
            break
        if len(key) != len(previous) or memcmp(<char*>key, <char*>previous, len(key) - TIMESTAMP_BYTES):
            if seen + size // BYTES_PER_STEP >= most_steps:
                return dead, seen, size, key[:-TIMESTAMP_BYTES], 0
            previous, newer = key, 0
        elif seen + size // BYTES_PER_STEP >= 2 * most_steps:
            return dead, seen, size, key, newer
        if not newer or not seen:
            family_id = _family_id(key)
            if family_id != known_id:
                known_id, family = family_id, families.get(family_id)
                first_suspect = 0 if family is None else min([e.versions for e in family.expiries], default=INT64_MAX)
        if newer >= first_suspect and (
            family is None or family.hides(newer, INT64_MAX - _number(key, len(key) - TIMESTAMP_BYTES, 8), now_us)
        ):
            dead.append(key)
        newer += 1
        size += len(key) + len(current_value())
        seen += 1
        advance()
    return dead, seen, size, None, 0


cdef uint64_t _family_id(bytes key) except? 0:
    return _number(key, key.index(b"\x00\x01") + 2, 4)


cdef uint64_t _number(bytes key, Py_ssize_t start, int size) except? 0:
    cdef uint64_t number = 0
    cdef int offset
    if start < 0 or start + size > len(key):
        raise ValueError("a key is cut short")
    for offset in range(size):
        number = number << 8 | <uint8_t>PyBytes_AS_STRING(key)[start + offset]
    return number
