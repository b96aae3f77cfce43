cimport cython
from libc.stdint cimport int64_t, uint64_t

from tabletdb.protocol._rule cimport Rule
from tabletdb.protocol._wire cimport Span


@cython.final
cdef class ValueTest:
    # The starts and ends of its ranges, in order. The last range may have no end.
    cdef list edges
    cdef object test

    cdef bint passes(self, Span value) except -1


@cython.final
cdef class Segment:
    cdef bytes start, end, family_name
    cdef object family_id
    cdef tuple tests, value_tests
    cdef int64_t oldest, newest
    cdef uint64_t versions, passing
    cdef Rule rule


@cython.final
cdef class Program:
    cdef list segments
    cdef uint64_t window_start, window_end
    cdef bint strip
    cdef Program then, otherwise
    # The ids of the families that it reads; and, or None, of those that could yield a row of which it selects nothing.
    cdef frozenset families, families_otherwise

    cdef Segment segment_from(self, Span column)
