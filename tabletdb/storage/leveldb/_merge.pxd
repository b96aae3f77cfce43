cimport cython


@cython.final
cdef class _Cursor:
    cdef object raw, step, read_key, read_value
    cdef bytes group
    # Without the group's prefix; None outside the group.
    cdef bytes key

    cdef int seek(self, bytes key) except -1
    cdef int step_back(self) except -1
    cdef inline int load(self) except -1


@cython.final
cdef class GroupsIterator:
    cdef object snapshot, layout
    cdef dict cursors
    cdef tuple groups
    # Those of `groups`, once there has been a seek.
    cdef list active
    cdef _Cursor current
    # The other cursors stand before the current key, not after it.
    cdef bint is_backward

    cpdef bint select(self, families, others) except -1
    cpdef bytes value(self)
    cpdef bytes next(self)
    cdef int place(self, bytes key) except -1
    cdef int step_back(self) except -1
    cdef inline void choose(self, int sign) noexcept
