# cython: boundscheck=False, wraparound=False
"""A page's cells to the values that a query reads."""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from tabletdb.protocol._cells cimport Cells
from tabletdb.protocol._wire cimport Span, span_bytes, span_of, span_size, spans_equal

from tabletdb.protocol.errors import FailedPrecondition


@cython.final
cdef class Input:
    cdef bint is_map, has_history, is_numeric
    cdef list values
    # In the present row.
    cdef object value

    cdef int add(self, bytes qualifier, Cells cells) except -1:
        value = number_in(cells.value) if self.is_numeric else span_bytes(cells.value)
        if self.is_map and self.value is None:
            self.value = {}
        if not self.has_history:
            if self.is_map:
                (<dict>self.value).setdefault(qualifier, value)
            elif self.value is None:
                self.value = value
            return 0
        versions = (<dict>self.value).get(qualifier) if self.is_map else self.value
        if versions is None:
            versions = []
            if self.is_map:
                (<dict>self.value)[qualifier] = versions
            else:
                self.value = versions
        (<list>versions).append((cells.timestamp, value))
        return 0


cdef object number_in(Span value):
    cdef uint64_t number = 0
    cdef int place
    if span_size(value) != 8:
        raise FailedPrecondition("a family is no longer an aggregate: prepare the query again")
    for place in range(8):
        number = number << 8 | value.at[place]
    return <int64_t>number


def columns_of(responses, inputs):
    cdef Cells cells = Cells(responses)
    cdef list keys = [], every = [], whole = None
    # By family: the inputs that take all of it, and those that take one qualifier.
    cdef dict takers = {}, single = None
    cdef bytes family = b"", qualifier
    cdef Input each
    for name, wanted, has_history, is_numeric in inputs:
        each = Input.__new__(Input)
        each.is_map, each.has_history, each.is_numeric, each.values = wanted is None, has_history, is_numeric, []
        every.append(each)
        whole, single = takers.setdefault(name, ([], {}))
        (whole if wanted is None else single.setdefault(wanted, [])).append(each)
    whole = None
    while cells.step():
        if not spans_equal(cells.family, span_of(family)):
            family = span_bytes(cells.family)
            whole, single = takers.get(family, (None, None))
        if whole is not None:
            qualifier = span_bytes(cells.qualifier)
            for each in whole:
                each.add(qualifier, cells)
            for each in single.get(qualifier, ()):
                each.add(qualifier, cells)
        if cells.ends_row:
            keys.append(span_bytes(cells.key))
            for each in every:
                each.values.append({} if each.is_map and each.value is None else each.value)
                each.value = None
    return [keys] + [(<Input>taker).values for taker in every]
