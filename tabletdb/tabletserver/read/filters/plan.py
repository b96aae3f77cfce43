"""Divide a filter between the compiled scanner and the general path."""

from functools import lru_cache
from typing import NamedTuple

from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.limits import MAX_FILTER_BYTES, check_size
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import Schema
from tabletdb.storage.keys import column_part
from tabletdb.tabletserver.read._scan import Program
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
_WHOLE_ROW = tree.Window(0, UNBOUNDED)


class _Division(NamedTuple):
    """The scanner applies the first three, in this order."""

    selection: Selection
    window: tree.Window
    strip: bool
    rest: Node | None


class Plan(NamedTuple):
    program: Program
    # No row outside these ranges passes.
    within: tuple[RowRange, ...]
    # What is left to do with the cells that the program selects.
    rest: Node | None


def plan_of(row_filter: Message, schema: Schema) -> Plan:
    serialized = row_filter.SerializeToString()
    check_size("filter", len(serialized), MAX_FILTER_BYTES)
    return _cached_plan(serialized, schema)


@lru_cache(maxsize=256)
def _cached_plan(serialized: bytes, schema: Schema) -> Plan:
    row_tests, links = _hoist_row_tests(tree.links_of(tree.tree_of(v2.RowFilter.FromString(serialized), schema)))
    whole = everything(schema)
    within = tuple(rows.within for rows in row_tests)
    if links and isinstance(last := links[-1], tree.Condition) and last.predicate == last.if_true:
        # "These cells, or else those", which is how a reader of some columns still learns of every row.
        branches = (last.if_true, last.if_false)
        preferred, other = (_divide([*links[:-1], *tree.links_of(branch)], whole) for branch in branches)
        if not preferred.rest and not other.rest:
            return Plan(_program(preferred, schema, row_tests, _program(other, schema, [])), within, None)
    division = _divide(links, whole)
    return Plan(_program(division, schema, row_tests), within, division.rest)


def _divide(links: list[Node], whole: Selection) -> _Division:
    try:
        return _Planner(whole).divide(links)
    except _TooIntricate:
        return _Division(whole, _WHOLE_ROW, False, tree.Chain(tuple(links)))


def _hoist_row_tests(links: tuple[Node, ...]) -> tuple[list[tree.Rows], list[Node]]:
    """A test of the whole row can come first, unless cells may leave through a sink before they reach it."""
    first_sink = next((i for i, link in enumerate(links) if tree.contains(link, tree.Sink)), len(links))
    head, tail = links[:first_sink], links[first_sink:]
    others = [link for link in head if not isinstance(link, tree.Rows)]
    return [link for link in head if isinstance(link, tree.Rows)], [*others, *tail]


class _TooIntricate(Exception):
    pass


class _Planner:
    def __init__(self, whole: Selection) -> None:
        self._whole = whole
        self._segments_left = _MOST_SEGMENTS

    def divide(self, links: list[Node]) -> _Division:
        selection, window, strip = self._whole, _WHOLE_ROW, False
        for index, link in enumerate(links):
            if isinstance(link, tree.Strip):
                strip = True
            elif isinstance(link, tree.Window):
                window = tree.Window(window.start + link.start, min(window.end, window.start + link.end))
            elif window == _WHOLE_ROW and (narrower := self._narrowed(selection, link)) is not None:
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
    division: _Division, schema: Schema, row_tests: list[tree.Rows], fallback: Program | None = None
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
        )
        for segment in selection
    ]
    return Program(segments, tuple(rows.test for rows in row_tests), window.start, window.end, strip, fallback)
