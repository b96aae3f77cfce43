"""Finds the cells that no reader can see, for `purge`."""

from cpython.bytes cimport PyBytes_AS_STRING
from libc.stdint cimport INT64_MAX, uint8_t, uint64_t
from libc.string cimport memcmp

cdef enum:
    TIMESTAMP_BYTES = 8
    # Stepping over a value costs as much as checksumming it.
    VALUE_BYTES_PER_STEP = 1000


def find_dead(iterator, bytes position not None, bytes end not None, dict families not None, now_us, size_t most_steps):
    """The dead keys of one slice, how many keys it met, and where the next begins: None at the end.

    That is always a column's first key, since versions are counted from there. A key is a step, and so is each
    KB of values.
    """
    cdef list dead = []
    cdef bytes key, previous = b""
    cdef size_t newer = 0, seen = 0, steps = 0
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
            if steps >= most_steps:
                return dead, seen, key[:-TIMESTAMP_BYTES]
            previous, newer, family_id = key, 0, _family_id(key)
            if family_id != known_id:
                known_id, family = family_id, families.get(family_id)
                first_suspect = 0 if family is None else min([e.versions for e in family.expiries], default=INT64_MAX)
        if newer >= first_suspect and (
            family is None or family.hides(newer, INT64_MAX - _number(key, len(key) - TIMESTAMP_BYTES, 8), now_us)
        ):
            dead.append(key)
            if <size_t>len(dead) >= 25 * most_steps:
                return dead, seen, key[:-TIMESTAMP_BYTES]
        newer += 1
        steps += 1 + <size_t>len(current_value()) // VALUE_BYTES_PER_STEP
        seen += 1
        advance()
    return dead, seen, None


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
