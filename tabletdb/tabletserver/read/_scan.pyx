# cython: auto_pickle=False
"""From a LevelDB iterator to the cells that a read selects. `storage.keys` describes the keys."""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free

from tabletdb.protocol._wire cimport (
    Buffer, Span, assign, buffer_bytes, compare, contents, put_span, same_bytes, span_bytes, span_of, span_size,
    spans_equal,
)
from tabletdb.storage.keys cimport (
    END_BYTES, FAMILY_BYTES, TIMESTAMP_BYTES, column_prefix_in, header_size, move_past, move_to_next_row, name_in,
    put_timestamp, row_prefix_in, timestamp_after, visibility_after,
)
from tabletdb.storage.leveldb._merge cimport GroupsIterator
from tabletdb.tabletserver.read._program cimport Program, Segment, ValueTest
from tabletdb.tabletserver.read._page cimport PageWriter

from tabletdb.storage.keys import damaged


cdef enum:
    # A slice is about a millisecond's work, counted in steps of the iterator.
    SLICE_STEPS = 3000
    # What a seek or a regular expression costs, in steps; so also how far to step before seeking instead.
    SEEK_STEPS = 8
    REMEMBERED_COLUMNS = 512
    REMEMBERED_VISIBILITIES = 16

cdef enum Outcome:
    FOUND = 1
    END = 2
    PAUSE = 3


cdef inline bint starts_with(Span key, Span prefix) noexcept:
    return span_size(key) >= span_size(prefix) and same_bytes(key.at, prefix.at, span_size(prefix))


# The prefix as it lies in this key.
cdef inline Span head_of(Span key, Span prefix) noexcept:
    return Span(key.at, key.at + span_size(prefix))


@cython.final
cdef class Scanner:
    cdef object iterator, is_valid, step, read_key, read_value
    # The iterator if it is one over locality groups, and the program whose groups it has been told to read.
    cdef GroupsIterator groups
    cdef Program selected_for
    cdef object labels
    cdef bint has_labels
    # The latest visibilities met, each with whether the reader may see it.
    cdef list verdicts
    # The row is read under `program`, which is `main` or one that it leads to.
    cdef Program main, program
    cdef tuple row_tests
    cdef list spans
    cdef Py_ssize_t span_index
    cdef bint reverse, placed
    cdef int64_t now, steps_left
    cdef Buffer target, scratch
    cdef dict column_verdicts
    # The key under the iterator; None past either end.
    cdef bytes key

    # Each prefix borrows from the key beside it.
    cdef bytes row_key, column_key
    cdef Span row_prefix, column_prefix
    cdef uint64_t position
    cdef Segment segment
    cdef Span qualifier
    cdef uint64_t newer_versions, versions_taken, versions_passed
    # Each visibility has versions of its own. `newer_versions` counts those of `counted`, and the dict the others'.
    cdef bytes counted
    cdef dict other_versions

    # The cell found last, still under the iterator while `on_cell`.
    cdef bint on_cell
    cdef int64_t timestamp
    cdef bytes stored_value
    cdef Span value, visibility

    cdef readonly bytes row
    cdef readonly bint in_row, finished
    cdef readonly uint64_t rows_seen, cells_seen

    def __cinit__(self, view, Program program not None, tuple row_tests not None, list spans not None, bint reverse):
        self.iterator = iterator = view.iterator
        self.groups = iterator if type(iterator) is GroupsIterator else None
        self.labels, self.has_labels, self.verdicts = view.labels, view.has_labels, []
        self.is_valid, self.step = iterator.valid, iterator.next
        self.read_key, self.read_value = iterator.key, iterator.value
        self.main, self.row_tests, self.reverse, self.now = program, row_tests, reverse, view.now_us
        self.spans = spans[::-1] if reverse else spans
        self.finished = not program.segments and program.otherwise is None
        self.steps_left = SLICE_STEPS
        self.row = b""

    def __dealloc__(self):
        free(self.target.data)
        free(self.scratch.data)

    def close(self):
        if self.groups is not None:
            self.groups.select(None, None)

    def refresh(self):
        self.steps_left = SLICE_STEPS

    def fill(self, PageWriter writer not None):
        cdef Outcome outcome
        cdef Span no_label = span_of(b"")
        self.steps_left = SLICE_STEPS
        while True:
            if not self.in_row:
                if writer.full:
                    return True
                if not self.next_row():
                    return self.finished
            outcome = self.next_cell()
            while outcome == FOUND:
                writer.add_cell(
                    self.row, self.segment.family_name, self.qualifier, self.timestamp, self.value, no_label,
                    self.visibility,
                )
                outcome = self.next_cell()
            if outcome == PAUSE:
                return False
            writer.end_row(self.row)

    def take(self, Py_ssize_t limit=SLICE_STEPS):
        cells = []
        while self.in_row and len(cells) < limit and self.next_cell() == FOUND:
            cells.append((
                self.segment.family_id, self.segment.family_name, span_bytes(self.qualifier), self.timestamp,
                span_bytes(self.value), span_bytes(self.visibility),
            ))
        return cells

    def is_on_last_row(self):
        if self.row_key is None or self.span_index != len(self.spans) - 1:
            return False
        start, end = self.spans[self.span_index]
        return spans_equal(self.row_prefix, span_of(start)) if self.reverse else self.is_last_row_before(end)

    def restart_row(self):
        if self.row_key is not None:
            self.select(self.main)
            self.seek(span_bytes(self.row_prefix))
            self.begin_row(self.main)

    cpdef bint next_row(self) except -1:
        cdef bytes start, end
        self.in_row = False
        while not self.finished and self.steps_left > 0:
            if self.span_index == len(self.spans):
                self.finished = True
                break
            start, end = self.spans[self.span_index]
            self.select(self.main)
            if not (self.find_previous_row(start, end) if self.reverse else self.find_next_row(start, end)):
                self.span_index += 1
                continue
            self.row_key = self.key
            self.row_prefix = row_prefix_in(span_of(self.row_key))
            if not span_size(self.row_prefix):
                raise damaged(self.row_key)
            self.row = span_bytes(name_in(self.row_prefix, &self.scratch))
            self.rows_seen += 1
            self.steps_left -= 1
            if self.passes(self.row_tests, self.row):
                if self.reverse:
                    self.seek(span_bytes(self.row_prefix))
                self.begin_row(self.main)
                return True
        return False

    cdef inline int select(self, Program program) except -1:
        if self.groups is not None and program is not self.selected_for:
            self.selected_for = program
            if self.groups.select(program.families, program.families_otherwise if program is self.main else None):
                self.placed = False
        return 0

    cdef inline void begin_row(self, Program program) noexcept:
        self.program = program
        self.in_row, self.on_cell, self.position = True, False, 0
        self.column_key = None
        self.segment = None

    cdef bint passes(self, tuple tests, bytes subject) except -1:
        for test in tests:
            self.steps_left -= SEEK_STEPS
            if not test(subject):
                return False
        return True

    cdef bint find_next_row(self, bytes start, bytes end) except -1:
        if not self.placed and self.row_key is not None and compare(self.row_prefix, span_of(start)) >= 0:
            if self.is_last_row_before(end):
                return False
            self.seek(buffer_bytes(&self.target))
        elif not self.placed or (self.key is not None and compare(span_of(self.key), span_of(start)) < 0):
            self.seek(start)
        elif self.key is not None and self.row_key is not None and starts_with(span_of(self.key), self.row_prefix):
            # A get that has its answer need not find the next row.
            if self.is_last_row_before(end):
                return False
            self.skip_past(self.row_prefix)
        return self.key is not None and compare(span_of(self.key), span_of(end)) < 0

    cdef bint is_last_row_before(self, bytes end) except -1:
        assign(&self.target, self.row_prefix, END_BYTES)
        move_to_next_row(&self.target)
        return compare(contents(&self.target), span_of(end)) >= 0

    cdef bint find_previous_row(self, bytes start, bytes end) except -1:
        if self.row_key is not None and compare(self.row_prefix, span_of(end)) < 0:
            end = span_bytes(self.row_prefix)
        if compare(span_of(end), span_of(start)) <= 0:
            return False
        self.seek(end)
        if self.key is None:
            self.iterator.seek_to_last()
        else:
            self.iterator.prev()
        self.steps_left -= SEEK_STEPS
        self.load_key()
        return self.key is not None and compare(span_of(self.key), span_of(start)) >= 0

    cdef Outcome next_cell(self) except? END:
        cdef Outcome outcome
        cdef Program following
        while True:
            outcome = self.next_selected()
            if outcome == FOUND:
                following = self.program.then
            else:
                following = self.program.otherwise if self.position <= self.program.window_start else None
            if outcome == PAUSE or following is None:
                self.in_row = outcome != END
                return outcome
            if following.segments:
                self.select(following)
                self.seek(span_bytes(self.row_prefix))
            self.begin_row(following)

    cdef Outcome next_selected(self) except? END:
        cdef Span key
        cdef Segment segment
        while True:
            if self.position >= self.program.window_end:
                break
            if self.on_cell:
                self.on_cell = False
                if self.versions_taken == self.segment.versions or self.versions_passed == self.segment.passing:
                    self.skip_past(self.column_prefix)
                else:
                    self.advance()
            if self.key is None:
                break
            key = span_of(self.key)
            if not starts_with(key, self.row_prefix):
                break
            if self.steps_left <= 0:
                return PAUSE
            self.cells_seen += 1
            if self.column_key is None or not starts_with(key, self.column_prefix):
                if not self.enter_column(column_prefix_in(key, head_of(key, self.row_prefix))):
                    if self.segment is None:
                        break
                    continue
            elif span_size(key) < span_size(self.column_prefix) + TIMESTAMP_BYTES:
                raise damaged(self.key)

            segment = self.segment
            self.timestamp = timestamp_after(head_of(key, self.column_prefix))
            self.visibility = visibility_after(head_of(key, self.column_prefix), key)
            if self.timestamp < segment.oldest:
                self.skip_past(self.column_prefix)
                continue
            if (self.has_labels or span_size(self.visibility)) and not self.enter_visibility():
                self.advance()
                continue
            if segment.rule.hides(self.newer_versions, self.timestamp, self.now):
                if self.has_labels and not segment.rule.hides(0, self.timestamp, self.now):
                    self.advance()
                else:
                    self.skip_past(self.column_prefix)
                continue
            self.newer_versions += 1
            if self.timestamp > segment.newest:
                if segment.rule.versions_that_count > (0 if self.has_labels else self.newer_versions):
                    self.advance()
                else:
                    self.skip_to_time(segment.newest)
                continue
            self.on_cell = True
            self.versions_taken += 1
            if segment.value_tests and not self.value_passes():
                continue
            self.versions_passed += 1
            self.position += 1
            if self.position > self.program.window_start:
                if self.program.strip:
                    self.value = Span(self.qualifier.at, self.qualifier.at)
                elif not segment.value_tests:
                    self.load_value()
                return FOUND
        return END

    # False if the reader may not see the cell.
    cdef bint enter_visibility(self) except -1:
        cdef tuple verdict
        cdef bytes visibility
        for verdict in self.verdicts:
            if spans_equal(self.visibility, span_of(<bytes>verdict[0])):
                break
        else:
            visibility = span_bytes(self.visibility)
            verdict = visibility, self.labels is None or self.labels.satisfy(visibility)
            self.verdicts[REMEMBERED_VISIBILITIES - 1:] = ()
            self.verdicts.insert(0, verdict)
        if not verdict[1]:
            return False
        visibility = <bytes>verdict[0]
        if self.counted is not None and visibility is not self.counted and self.segment.rule.versions_that_count:
            if self.other_versions is None:
                self.other_versions = {}
            self.other_versions[self.counted] = self.newer_versions
            self.newer_versions = self.other_versions.get(visibility, 0)
        self.counted = visibility
        return True

    cdef bint value_passes(self) except -1:
        self.load_value()
        for test in self.segment.value_tests:
            if (<ValueTest>test).test is not None:
                self.steps_left -= SEEK_STEPS
            if not (<ValueTest>test).passes(self.value):
                return False
        return True

    # False if the column is not selected: then the iterator has moved on, or `segment` is None to end the row.
    cdef bint enter_column(self, Span prefix) except -1:
        cdef Span column = Span(prefix.at + span_size(self.row_prefix), prefix.end)
        cdef Span start
        if not span_size(prefix):
            raise damaged(self.key)
        if self.segment is None or compare(column, span_of(self.segment.end)) >= 0:
            self.segment = self.program.segment_from(column)
            if self.segment is None:
                return False
            start = span_of(self.segment.start)
            if compare(column, start) < 0:
                assign(&self.target, self.row_prefix, span_size(start))
                put_span(&self.target, start)
                self.skip_to_target()
                return False
        self.column_key, self.column_prefix = self.key, prefix
        self.qualifier = name_in(Span(column.at + FAMILY_BYTES, column.end), &self.scratch)
        if self.segment.tests and not self.column_passes(span_bytes(column)):
            self.skip_past(prefix)
            return False
        self.newer_versions = self.versions_taken = self.versions_passed = 0
        self.counted = self.other_versions = None
        return True

    cdef bint column_passes(self, bytes column) except -1:
        if self.column_verdicts is None:
            self.column_verdicts = {}
        verdict = self.column_verdicts.get((self.segment, column))
        if verdict is None:
            verdict = self.passes(self.segment.tests, span_bytes(self.qualifier))
            if len(self.column_verdicts) < REMEMBERED_COLUMNS:
                self.column_verdicts[self.segment, column] = verdict
        return verdict

    cdef inline int load_value(self) except -1:
        self.stored_value = self.read_value() if self.groups is None else self.groups.value()
        self.value = span_of(self.stored_value)
        if not header_size(self.value):
            raise damaged(self.key)
        self.value.at += header_size(self.value)
        self.steps_left -= span_size(self.value) >> 8
        return 0

    cdef int skip_past(self, Span prefix) except -1:
        # Most columns have one version, so look before building a target.
        self.advance()
        if self.key is not None and starts_with(span_of(self.key), prefix):
            assign(&self.target, prefix, 0)
            move_past(&self.target)
            self.skip_to_target()
        return 0

    cdef int skip_to_time(self, int64_t timestamp) except -1:
        assign(&self.target, self.column_prefix, TIMESTAMP_BYTES)
        put_timestamp(&self.target, timestamp)
        return self.skip_to_target()

    # The iterator must stand below the target.
    cdef int skip_to_target(self) except -1:
        for _ in range(SEEK_STEPS):
            self.advance()
            if self.key is None or compare(span_of(self.key), contents(&self.target)) >= 0:
                return 0
        return self.seek(buffer_bytes(&self.target))

    cdef int seek(self, bytes target) except -1:
        self.iterator.seek(target)
        self.placed = True
        self.steps_left -= SEEK_STEPS
        return self.load_key()

    cdef inline int advance(self) except -1:
        self.steps_left -= 1
        if self.groups is not None:
            self.key = self.groups.next()
            return 0
        self.step()
        return self.load_key()

    cdef inline int load_key(self) except -1:
        # Asking first whether there is a key would add a call to the three that each cell costs.
        try:
            self.key = self.read_key()
        except Exception:
            if self.is_valid():
                raise
            self.key = None
        return 0
