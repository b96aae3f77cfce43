# cython: auto_pickle=False
"""Reads a working copy's locality groups as one run of plain keys."""

cimport cython

from tabletdb.protocol._wire cimport Span, compare, same_bytes, span_bytes, span_of, span_size

from tabletdb.protocol.ranges import RowRange
from tabletdb.storage.keys import key_span

cdef bytes FIRST, END
FIRST, END = key_span(RowRange())


@cython.final
cdef class _Cursor:
    def __cinit__(self, raw, bytes group):
        self.raw, self.group = raw, group
        self.step, self.read_key, self.read_value = raw.next, raw.key, raw.value

    cdef int seek(self, bytes key) except -1:
        self.raw.seek(self.group + key)
        return self.load()

    # After a seek.
    cdef int step_back(self) except -1:
        if self.raw.valid():
            self.raw.prev()
        else:
            self.raw.seek_to_last()
        return self.load()

    cdef inline int load(self) except -1:
        cdef bytes stored
        cdef Span key, group = span_of(self.group)
        self.key = None
        try:
            stored = self.read_key()
        except Exception:
            if self.raw.valid():
                raise
            return 0
        key = span_of(stored)
        if not span_size(group):
            if compare(key, span_of(FIRST)) >= 0:
                self.key = stored
        elif span_size(key) > span_size(group) and same_bytes(key.at, group.at, span_size(group)):
            self.key = span_bytes(Span(key.at + span_size(group), key.end))
        return 0


@cython.final
cdef class GroupsIterator:
    def __cinit__(self, snapshot, layout):
        self.snapshot, self.layout, self.groups, self.cursors = snapshot, layout, layout.groups, {}

    cpdef bint select(self, families, others) except -1:
        groups = self.layout.groups if families is None else self.layout.groups_to_read(families, others)
        if groups == self.groups:
            return False
        self.groups, self.active, self.current = groups, None, None
        return True

    def valid(self):
        return self.current is not None

    def key(self):
        if self.current is None:
            raise IndexError("the iterator is past an end")
        return self.current.key

    cpdef bytes value(self):
        if self.current is None:
            raise IndexError("the iterator is past an end")
        return self.current.read_value()

    def seek(self, bytes key not None):
        self.place(key if compare(span_of(key), span_of(FIRST)) > 0 else FIRST)

    def seek_to_first(self):
        self.place(FIRST)

    def seek_to_last(self):
        self.place(END)
        self.step_back()

    # Gives the new key, or None.
    cpdef bytes next(self):
        cdef _Cursor cursor
        cdef bytes key
        if self.current is None:
            raise IndexError("the iterator is past an end")
        key = self.current.key
        if self.is_backward:
            self.place(key)
        for cursor in self.active:
            # Only a repair can leave a key in two groups.
            if cursor is self.current or (cursor.key is not None and not compare(span_of(cursor.key), span_of(key))):
                cursor.step()
                cursor.load()
        self.choose(-1)
        return None if self.current is None else self.current.key

    def prev(self):
        if self.current is None:
            raise IndexError("the iterator is past an end")
        if self.is_backward:
            self.place(self.current.key)
        self.step_back()

    def close(self):
        for cursor in self.cursors.values():
            (<_Cursor>cursor).raw.close()
        self.snapshot.close()

    cdef int place(self, bytes key) except -1:
        cdef _Cursor cursor
        if self.active is None:
            for group in self.groups:
                if group not in self.cursors:
                    raw = self.snapshot.raw_iterator(verify_checksums=True, fill_cache=False)
                    self.cursors[group] = _Cursor(raw, group)
            self.active = [self.cursors[group] for group in self.groups]
        for cursor in self.active:
            cursor.seek(key)
        self.is_backward = False
        self.choose(-1)
        return 0

    cdef int step_back(self) except -1:
        cdef _Cursor cursor
        for cursor in self.active:
            cursor.step_back()
        self.is_backward = True
        self.choose(1)
        return 0

    # The lowest key for -1, the highest for 1.
    cdef inline void choose(self, int sign) noexcept:
        cdef _Cursor cursor, best = None
        for cursor in self.active:
            if cursor.key is not None and (best is None or sign * compare(span_of(cursor.key), span_of(best.key)) > 0):
                best = cursor
        self.current = best
