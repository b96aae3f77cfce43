# cython: boundscheck=False, wraparound=False
"""Serialized ReadRowsResponses, holding whole rows, to Rows or to Arrow's buffers. Bad bytes raise ValueError."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.stdlib cimport free
from libc.string cimport memset

from tabletdb.protocol._cells cimport Cells
from tabletdb.protocol._wire cimport Buffer, Span, append, buffer_bytes, reserve, span_bytes, span_size, spans_equal

cdef extern from "Python.h":
    void PyObject_GC_UnTrack(void* container)


cdef class Name:
    """A column met in this page. `follower` came after it last time, and is the best guess at what does now."""

    cdef Span family, qualifier
    cdef bytes raw
    cdef str text
    cdef Py_ssize_t index, follower

    cdef inline bint is_at(self, Cells cells) noexcept:
        return spans_equal(self.qualifier, cells.qualifier) and spans_equal(self.family, cells.family)


cdef class Names:
    cdef list met
    cdef dict by_raw
    cdef Name last

    def __init__(self):
        self.met = []
        self.by_raw = {}

    cdef Name at(self, Cells cells):
        cdef Name name
        cdef bytes raw
        if self.last is not None:
            name = <Name>self.met[self.last.follower]
            if name.is_at(cells):
                self.last = name
                return name
        raw = span_bytes(cells.family) + b":" + span_bytes(cells.qualifier)
        name = self.by_raw.get(raw)
        if name is None:
            name = self.by_raw[raw] = Name.__new__(Name)
            name.family, name.qualifier, name.raw = cells.family, cells.qualifier, raw
            name.text = raw.decode("utf-8", "surrogateescape")
            name.index = len(self.met)
            self.met.append(name)
        if self.last is not None:
            self.last.follower = name.index
        self.last = name
        return name


@cython.final
@cython.no_gc
cdef class Shape:
    """The column of each of a row's cells. Neighbouring rows mostly have the same, and then share one."""

    cdef tuple columns
    # By column: where its first cell, which is the newest, stands.
    cdef dict places

    cdef dict index(self):
        cdef Py_ssize_t place
        cdef dict places
        if self.places is None:
            places = {}
            for place in range(len(self.columns)):
                places.setdefault(self.columns[place], place)
            self.places = places
        return self.places

    cdef bint matches(self, list columns) noexcept:
        cdef Py_ssize_t place
        if len(columns) != len(self.columns):
            return False
        for place in range(len(columns)):
            if columns[place] is not self.columns[place]:
                return False
        return True


cdef Shape shape_of(columns):
    cdef Shape shape = Shape.__new__(Shape)
    shape.columns = tuple(columns)
    return shape


cdef Shape no_columns = shape_of(())


cdef class PackedRow:
    """The part of a Row that a scan pays for with every row."""

    cdef public bytes key
    cdef Shape shape
    cdef readonly tuple _values
    cdef readonly bytes _timestamps
    cdef readonly dict _labels
    cdef readonly tuple _visibilities

    def __cinit__(self):
        self.shape, self._values = no_columns, ()

    def __init__(self, bytes key, columns, values, bytes timestamps, dict labels, tuple visibilities=None):
        self.key, self.shape, self._values = key, shape_of(columns), tuple(values)
        self._timestamps, self._labels, self._visibilities = timestamps, labels, visibilities

    def __reduce__(self):
        fields = self.key, self.shape.columns, self._values, self._timestamps, self._labels, self._visibilities
        return type(self), fields

    @property
    def _columns(self):
        return self.shape.columns

    @cython.boundscheck(True)
    def __getitem__(self, column):
        if isinstance(column, bytes):
            column = column.decode("utf-8", "surrogateescape")
        return self._values[self.shape.index()[column]]

    def __iter__(self):
        return iter(self.shape.index())

    def __len__(self):
        return len(self.shape.index())


def decode_rows(responses, row_class):
    """A `row_class`, which is a PackedRow with no fields of its own, for each row."""
    cdef Cells cells = Cells(responses)
    cdef Names names = Names()
    cdef Buffer timestamps = Buffer(NULL, 0, 0)
    cdef list rows = [], columns = [], values = [], visibilities = []
    cdef Span raw_visibility = Span(NULL, NULL)
    cdef str visibility = ""
    cdef dict labels = None
    cdef Shape shape = None
    cdef PackedRow row
    blank = row_class.__new__
    try:
        while cells.step():
            if cells.labels is not None:
                if labels is None:
                    labels = {}
                labels[len(values)] = tuple(cells.labels)
            if span_size(cells.visibility):
                if not spans_equal(cells.visibility, raw_visibility):
                    raw_visibility, visibility = cells.visibility, span_bytes(cells.visibility).decode()
                while len(visibilities) < len(values):
                    visibilities.append("")
                visibilities.append(visibility)
            columns.append(names.at(cells).text)
            values.append(span_bytes(cells.value))
            append(&timestamps, &cells.timestamp, sizeof(int64_t))
            if cells.ends_row:
                if shape is None or not shape.matches(columns):
                    shape = shape_of(columns)
                row = blank(row_class)
                row.key, row.shape, row._values = span_bytes(cells.key), shape, tuple(values)
                row._timestamps, row._labels = buffer_bytes(&timestamps), labels
                # Neither can be part of a cycle, and looking them over would take the collector half of a scan's time.
                PyObject_GC_UnTrack(<PyObject*>row)
                PyObject_GC_UnTrack(<PyObject*>row._values)
                if visibilities:
                    row._visibilities = tuple(visibilities)
                    PyObject_GC_UnTrack(<PyObject*>row._visibilities)
                    del visibilities[:]
                rows.append(row)
                del columns[:], values[:]
                labels = None
                timestamps.size = 0
    finally:
        free(timestamps.data)
    return rows


cdef class Binary:
    """Builds an Arrow binary array."""

    cdef Buffer validity, offsets, data
    cdef Py_ssize_t size

    def __dealloc__(self):
        free(self.validity.data)
        free(self.offsets.data)
        free(self.data.data)

    # Nulls fill any gap below `row`; the offset at which `row` starts is written too.
    cdef inline int reach(self, Py_ssize_t row) except -1:
        cdef size_t flags = row // 8 + 1
        if self.data.size > INT32_MAX:
            raise ValueError("a column of one page is over 2 GiB")
        if flags > self.validity.size:
            reserve(&self.validity, flags - self.validity.size)
            memset(self.validity.data + self.validity.size, 0, flags - self.validity.size)
            self.validity.size = flags
        reserve(&self.offsets, (row + 1 - self.size) * sizeof(int32_t))
        while self.size <= row:
            (<int32_t*>self.offsets.data)[self.size] = <int32_t>self.data.size
            self.size += 1
        self.offsets.size = self.size * sizeof(int32_t)
        return 0

    cdef inline int set(self, Py_ssize_t row, Span value) except -1:
        self.reach(row)
        self.validity.data[row >> 3] |= 1 << (row & 7)
        return append(&self.data, value.at, span_size(value))

    cdef tuple finish(self, Py_ssize_t rows):
        self.reach(rows)
        return buffer_bytes(&self.validity), buffer_bytes(&self.offsets), buffer_bytes(&self.data)


def decode_wide(responses, wanted):
    """The row count, the keys' buffers, and by name each column's, holding its first cell in each row.

    `wanted` is a set of names, or None for all.
    """
    cdef Cells cells = Cells(responses)
    cdef Names names = Names()
    cdef Binary keys = Binary(), column
    cdef Name name
    cdef list columns = []
    cdef Py_ssize_t rows = 0
    while cells.step():
        name = names.at(cells)
        if name.index == len(columns):
            columns.append(Binary() if wanted is None or name.raw in wanted else None)
        column = <Binary>columns[name.index]
        if column is not None and column.size <= rows:
            column.set(rows, cells.value)
        if cells.ends_row:
            keys.set(rows, cells.key)
            rows += 1
    buffers = {}
    for name in names.met:
        column = columns[name.index]
        if column is not None:
            buffers[name.raw] = column.finish(rows)
    return rows, keys.finish(rows), buffers


def decode_cells(responses, size_t batch_bytes):
    """Batches of: the cell count, the buffers of keys, families, qualifiers, values and visibilities, and packed
    timestamps. A cell without a visibility has a null, and a batch without any has None.

    A key is repeated for each of its cells, so one page may make several batches.
    """
    cdef Cells cells = Cells(responses)
    cdef Binary keys, families, qualifiers, values, visibilities, timestamps
    cdef Py_ssize_t count
    while True:
        keys, families, qualifiers, values = Binary(), Binary(), Binary(), Binary()
        visibilities, timestamps = Binary(), Binary()
        count = 0
        while keys.data.size + qualifiers.data.size + values.data.size + visibilities.data.size < batch_bytes:
            if not cells.step():
                break
            keys.set(count, cells.key)
            families.set(count, cells.family)
            qualifiers.set(count, cells.qualifier)
            values.set(count, cells.value)
            if span_size(cells.visibility):
                visibilities.set(count, cells.visibility)
            append(&timestamps.data, &cells.timestamp, sizeof(int64_t))
            count += 1
        if not count:
            return
        yield (
            count, keys.finish(count), families.finish(count), qualifiers.finish(count), values.finish(count),
            visibilities.finish(count) if visibilities.size else None, buffer_bytes(&timestamps.data),
        )


def column_names(responses):
    cdef Cells cells = Cells(responses)
    cdef Names names = Names()
    while cells.step():
        names.at(cells)
    return list(names.by_raw)
