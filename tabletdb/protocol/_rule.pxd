cimport cython
from libc.stdint cimport int64_t, uint64_t


cdef struct Limit:
    uint64_t versions
    int64_t age_us


@cython.final
cdef class Rule:
    cdef Limit* limits
    cdef size_t count
    # Past this many newer versions, the rule no longer depends on their exact number.
    cdef readonly uint64_t versions_that_count

    cpdef bint hides(self, uint64_t newer_versions, int64_t timestamp_us, int64_t now_us) noexcept
