# cython: auto_pickle=False
"""The one definition of which versions are live, for reads, writes and purges alike."""

cimport cython
from libc.stdlib cimport calloc, free


@cython.final
cdef class Rule:
    """From a family's `schema.Expiry`s. A version is hidden if any hides it, so it is a column's oldest part that is."""

    def __cinit__(self, expiries):
        self.limits = <Limit*>calloc(len(expiries) + 1, sizeof(Limit))
        if self.limits == NULL:
            raise MemoryError()
        for versions, age_us in expiries:
            self.limits[self.count] = Limit(versions, age_us)
            self.count += 1
            self.versions_that_count = max(self.versions_that_count, versions)

    def __dealloc__(self):
        free(self.limits)

    cpdef bint hides(self, uint64_t newer_versions, int64_t timestamp_us, int64_t now_us) noexcept:
        cdef size_t i
        cdef Limit limit
        for i in range(self.count):
            limit = self.limits[i]
            if newer_versions >= limit.versions and (limit.age_us == 0 or timestamp_us < now_us - limit.age_us):
                return True
        return False
