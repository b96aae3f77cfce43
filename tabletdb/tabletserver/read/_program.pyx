# cython: auto_pickle=False
"""A filter in the form that a scanner runs."""

cimport cython

from tabletdb.protocol._wire cimport Span, compare, span_bytes, span_of


@cython.final
cdef class ValueTest:
    def __cinit__(self, ranges, test):
        self.edges, self.test = [edge for each in ranges for edge in each], test
        if self.edges and not self.edges[-1]:
            self.edges.pop()

    cdef bint passes(self, Span value) except -1:
        cdef Py_ssize_t low = 0, high = len(self.edges), middle
        while low < high:
            middle = (low + high) >> 1
            if compare(value, span_of(<bytes>self.edges[middle])) < 0:
                high = middle
            else:
                low = middle + 1
        return low & 1 and (self.test is None or bool(self.test(span_bytes(value))))


@cython.final
cdef class Segment:
    def __cinit__(self, bytes start, bytes end, family, tuple tests, oldest, newest, versions, values, passing):
        self.start, self.end, self.tests = start, end, tests
        self.family_id, self.family_name = family.id, family.name.encode()
        self.oldest, self.newest, self.versions = oldest, newest, versions
        self.value_tests, self.passing = tuple([ValueTest(*each) for each in values]), passing
        self.rule = family.rule


@cython.final
cdef class Program:
    def __cinit__(self, segments, window_start, window_end, bint strip, Program then, Program otherwise):
        self.segments = [Segment(*segment) for segment in segments]
        self.strip, self.then, self.otherwise = strip, then, otherwise
        self.window_start, self.window_end = window_start, window_end
        self.families = frozenset([(<Segment>segment).family_id for segment in self.segments])
        if otherwise is not None:
            self.families_otherwise = otherwise.families.union(otherwise.families_otherwise or ())

    # The first segment that ends above the column, or None.
    cdef Segment segment_from(self, Span column):
        cdef Py_ssize_t low = 0, high = len(self.segments), middle
        while low < high:
            middle = (low + high) >> 1
            if compare(column, span_of((<Segment>self.segments[middle]).end)) < 0:
                high = middle
            else:
                low = middle + 1
        return <Segment>self.segments[low] if low < len(self.segments) else None
