"""Divide a filter between the compiled scanner and the general path."""

import contextlib
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.limits import MAX_FILTER_BYTES, check_size
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import Schema, parse
from tabletdb.storage.keys import column_part
from tabletdb.tabletserver.read._program import Program
from tabletdb.tabletserver.read.filters import tree
from tabletdb.tabletserver.read.filters.selection import (
    Selection,
    compose,
    covering,
    everything,
    of_columns,
    side_by_side,
)
from tabletdb.tabletserver.read.filters.tree import UNBOUNDED, Node

# Planning holds up the event loop, and can be quadratic. Past this much work the general path does everything.
_MOST_SEGMENTS = 100_000
_MOST_PROGRAMS = 300
_WHOLE_ROW = tree.Window(0, UNBOUNDED)
_NOTHING = Program([], 0, 0, False, None, None)


class _Division(NamedTuple):
    """The scanner applies the first three, in this order."""

    selection: Selection
    window: tree.Window
    strip: bool
    rest: Node | None


class Plan(NamedTuple):
    program: Program
    row_tests: tuple[tree.Test, ...]
    # No row outside these ranges passes.
    within: tuple[RowRange, ...]
    # What is left to do with the cells that the program selects.
    rest: Node | None


@lru_cache(maxsize=256)
def plan_of(serialized: bytes, schema: Schema) -> Plan:
    """For a serialized RowFilter."""
    check_size("filter", len(serialized), MAX_FILTER_BYTES)
    row_filter = parse(v2.RowFilter, serialized, "the filter")
    row_tests, links = _hoist_row_tests(tree.links_of(tree.tree_of(row_filter, schema)))
    within, tests = tuple(rows.within for rows in row_tests), tuple(rows.test for rows in row_tests)
    if any(tree.contains(link, tree.Condition) for link in links):
        with contextlib.suppress(_TooIntricate):
            return Plan(_Planner(schema).program(links) or _NOTHING, tests, within, None)
    try:
        division = _Planner(schema).divide(links)
    except _TooIntricate:
        division = _Division(everything(schema), _WHOLE_ROW, False, tree.Chain(tuple(links)))
    return Plan(_program(division, schema), tests, within, division.rest)


def _hoist_row_tests(links: tuple[Node, ...]) -> tuple[list[tree.Rows], list[Node]]:
    """A test of the whole row can come first, unless cells may leave through a sink before they reach it."""
    first_sink = next((i for i, link in enumerate(links) if tree.contains(link, tree.Sink)), len(links))
    head, tail = links[:first_sink], links[first_sink:]
    others = [link for link in head if not isinstance(link, tree.Rows)]
    return [link for link in head if isinstance(link, tree.Rows)], [*others, *tail]


class _TooIntricate(Exception):
    pass


class _Planner:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._whole = everything(schema)
        self._segments_left = _MOST_SEGMENTS
        self._programs_left = _MOST_PROGRAMS

    def program(
        self, links: Sequence[Node], then: Program | None = None, otherwise: Program | None = None
    ) -> Program | None:
        """For a whole filter, with its conditions as tests that choose the next program. None selects nothing.

        Given `then`, it is a test itself: a row of which it would select a cell goes on to that. A row of which it
        selects nothing goes on to `otherwise`.
        """
        self._programs_left -= 1
        if self._programs_left < 0 or any(tree.contains(link, tree.Sink) for link in links):
            raise _TooIntricate
        if tree.BLOCK in links:
            return otherwise
        place = next((place for place, link in enumerate(links) if isinstance(link, tree.Condition)), len(links))
        before, after = links[:place], links[place + 1 :]
        if place < len(links) and isinstance(condition := links[place], tree.Condition):
            if_false = self.program([*before, *tree.links_of(condition.if_false), *after], then, otherwise)
            if condition.predicate == condition.if_true and not (after or then or otherwise):
                # "These cells, or else those", which is how a reader of some columns still learns of every row.
                return self.program([*before, *tree.links_of(condition.if_true)], None, if_false)
            if_true = self.program([*before, *tree.links_of(condition.if_true), *after], then, otherwise)
            return self.program([*before, *tree.links_of(condition.predicate)], if_true or _NOTHING, if_false)
        if not (division := self.divide(links)).rest:
            return _program(division, self._schema, then, otherwise)
        if not then or not isinstance(alternatives := links[-1], tree.Interleave):
            raise _TooIntricate
        for member in reversed(alternatives.members):
            otherwise = self.program([*links[:-1], *tree.links_of(member)], then, otherwise)
        return otherwise

    def divide(self, links: Sequence[Node]) -> _Division:
        selection, window, strip = self._whole, _WHOLE_ROW, False
        for index, link in enumerate(links):
            if isinstance(link, tree.Strip):
                strip = True
            elif isinstance(link, tree.Window):
                window = tree.Window(window.start + link.start, min(window.end, window.start + link.end))
            elif (
                window == _WHOLE_ROW
                and not (strip and tree.contains(link, tree.Values))
                and (narrower := self._narrowed(selection, link)) is not None
            ):
                selection = narrower
            else:
                rest = tree.Chain(tuple(links[index:]))
                if window == _WHOLE_ROW:
                    selection, _ = compose(selection, self._needed(rest, self._whole))
                return _Division(selection, window, strip, rest)
        return _Division(selection, window, strip, None)

    def _narrowed(self, selection: Selection, node: Node) -> Selection | None:
        """Exactly what `node` keeps of `selection`, if a selection can say it."""
        self._spend(selection)
        match node:
            case tree.Chain(members):
                for member in members:
                    narrower = self._narrowed(selection, member)
                    if narrower is None:
                        return None
                    selection = narrower
                return selection
            case tree.Interleave(members):
                branches = []
                for member in members:
                    branch = self._narrowed(self._whole, member)
                    if branch is None:
                        return None
                    branches.append(branch)
                kept = side_by_side(branches)
            case _:
                kept = self._kept_by(node)
        if kept is None:
            return None
        composed, exact = compose(selection, kept)
        return composed if exact else None

    def _kept_by(self, node: Node) -> Selection | None:
        match node:
            case tree.Columns():
                return of_columns(node)
            case tree.Times(since, before):
                return [segment._replace(since=since, before=before) for segment in self._whole]
            case tree.Versions(count):
                return [segment._replace(versions=count) for segment in self._whole]
            case tree.Values():
                return [segment._replace(values=(node,)) for segment in self._whole]
        return None

    def _needed(self, node: Node, wanted: Selection) -> Selection:
        """The part of its input that decides the `wanted` part of its output, and all that it sends to a sink."""
        self._spend(wanted)
        match node:
            case tree.Chain(members):
                for member in reversed(members):
                    wanted = self._needed(member, wanted)
                return wanted
            case tree.Interleave(members):
                return covering([self._needed(member, wanted) for member in members])
            case tree.Condition(predicate, if_true, if_false):
                branches = [self._needed(branch, wanted) for branch in (if_true, if_false)]
                return covering([self._needed(predicate, self._whole), *branches])
            case tree.Rows() | tree.Strip() | tree.Label():
                return wanted
            case tree.Values():
                return [segment._replace(versions=UNBOUNDED) for segment in wanted]
            case tree.Window(_, end):
                return [segment._replace(versions=end) for segment in self._whole]
        kept = self._kept_by(node)
        return self._whole if kept is None else compose(kept, wanted)[0]

    def _spend(self, selection: Selection) -> None:
        self._segments_left -= max(len(selection), len(self._whole))
        if self._segments_left < 0:
            raise _TooIntricate


def _program(
    division: _Division, schema: Schema, then: Program | None = None, otherwise: Program | None = None
) -> Program:
    selection, window, strip, _ = division
    segments = [
        (
            column_part(*segment.start),
            column_part(*segment.end),
            schema.by_id[segment.start[0]],
            segment.tests,
            segment.since,
            segment.before - 1,
            segment.versions,
            [(values.ranges, values.test) for values in segment.values],
            segment.passing,
        )
        for segment in selection
    ]
    return Program(segments, window.start, window.end, strip or then is not None, then, otherwise)
