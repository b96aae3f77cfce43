"""Reads of one tablet. They work in slices, between which the event loop runs."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing

from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.ranges import RowRange, intersection, successor
from tabletdb.protocol.schema import parse
from tabletdb.rpc.keyspace import ranges_from
from tabletdb.rpc.methods import Page
from tabletdb.storage.keys import key_spans
from tabletdb.storage.view import View
from tabletdb.tabletserver.read._page import PageWriter, RowTooLarge
from tabletdb.tabletserver.read._request import read_fields
from tabletdb.tabletserver.read._scan import Scanner
from tabletdb.tabletserver.read.filters.general import GeneralFilter
from tabletdb.tabletserver.read.filters.plan import Plan, plan_of
from tabletdb.tabletserver.read.filters.tree import Node

# A scan that finds little, or waits long for its turns, still answers this often: its caller sees progress, and the
# view is let go.
PAGE_MILLISECONDS = 100
_COPIES_PER_SLICE = 4000


# It comes between slices, and says how many seconds it took.
Pause = Callable[[], Awaitable[float]]
# What fills a page: a serialized filter, ranges, and the last row that those speak for if more is left.
Chosen = tuple[bytes, list[RowRange], bytes]


class TabletRead:
    """A read of one tablet, and how far it has got."""

    __slots__ = ("_filter", "_limit", "_ranges", "_reverse", "call", "is_scan", "passed")

    def __init__(self, call: pb.Call) -> None:
        try:
            keys, spans, self._filter, self._limit, self._reverse = read_fields(call.request)
        except ValueError:
            raise InvalidArgument("the ReadRowsRequest is malformed") from None
        if call.method != pb.Call.READ_ROWS or self._limit < 0:
            raise InvalidArgument("rows_limit must not be negative" if self._limit < 0 else "the call is no read")
        self.call = call
        # The last row that the latest page dealt with, if there are more.
        self.passed = b""
        self._ranges = ranges = ranges_from(keys, map(_row_range, spans))
        # Whether it may read more than one row.
        self.is_scan = len(ranges) != 1 or ranges[0].end != successor(ranges[0].start)

    def touches(self, rows: RowRange) -> bool:
        return any(each.intersect(rows) for each in self._ranges)

    async def next_page(self, view: View, pause: Pause) -> Page:
        row_filter, ranges, edge = await self._choose(view, pause)
        plan = plan_of(row_filter, view.schema)
        scanner = scanner_of(view, plan, ranges, self._reverse)
        writer = PageWriter(self._limit, self.call.repeat_key_inside_values)
        milliseconds = 0.0
        try:
            general = _fill_generally(scanner, writer, plan.rest) if plan.rest else None
            while not (next(general, True) if general else scanner.fill(writer)):
                milliseconds += 1 + 1000 * await pause()
                if milliseconds >= PAGE_MILLISECONDS and scanner.row:
                    writer.full = True
            is_done = scanner.finished or scanner.is_on_last_row()
            passed = b"" if 0 < self._limit <= writer.rows else edge if is_done else scanner.row
        except RowTooLarge:
            if not writer.rows:
                raise
            # The caller gets the rows before it, and the error with the next page.
            passed = writer.last_row
        responses, rows, cells = writer.finish(), writer.rows, writer.cells
        summary = pb.Page()
        summary.rows, summary.cells, summary.last_row, summary.following = rows, cells, writer.last_row, len(responses)
        summary.rows_seen = rows if view.partial else scanner.rows_seen
        summary.cells_seen = cells if view.partial or cells > scanner.cells_seen else scanner.cells_seen
        if passed:
            summary.has_more, summary.resume_after = True, writer.last_row if view.partial else passed
            unread = RowRange(end=passed) if self._reverse else RowRange(successor(passed))
            self._ranges = intersection([unread], self._ranges)
            self._limit = max(self._limit - rows, 0)
        self.passed = passed
        measures.totals.read_rows += rows
        measures.totals.read_bytes += sum(map(len, responses))
        return Page(summary, responses)

    async def _choose(self, view: View, pause: Pause) -> Chosen:
        return self._filter, self._ranges, b""


def _row_range(serialized: bytes) -> Message:
    return parse(v2.RowRange, serialized, "the ReadRowsRequest")


async def row_matches(view: View, row: bytes, row_filter: Message) -> bool:
    """Whether the filter yields a cell of the row."""
    plan = plan_of(row_filter.SerializeToString(), view.schema)
    with closing(scanner_of(view, plan, [RowRange.of_row(row)], False)) as scanner:
        return await _yields_cell(scanner, plan)


async def _yields_cell(scanner: Scanner, plan: Plan) -> bool:
    if not scanner.next_row():
        return False
    if plan.rest:
        for output in GeneralFilter(plan.rest, scanner).cells():
            if output:
                return True
            await asyncio.sleep(0)
        return False
    while not scanner.take(1):
        if not scanner.in_row:
            return False
        await asyncio.sleep(0)
        scanner.refresh()
    return True


def scanner_of(view: View, plan: Plan, ranges: list[RowRange], reverse: bool) -> Scanner:
    for bounds in plan.within:
        ranges = intersection([bounds], ranges)
    if subset := view.schema.subset:
        ranges = intersection(ranges, subset.rows)
    return Scanner(view, plan.program, plan.row_tests, key_spans(ranges, view.bounds), reverse)


def _fill_generally(scanner: Scanner, writer: PageWriter, node: Node) -> Iterator[bool]:
    """Like `Scanner.fill`, yielding False after each slice."""
    general = GeneralFilter(node, scanner)
    written = 0
    while not writer.full and not scanner.finished:
        if not scanner.next_row():
            if not scanner.finished:
                yield False
                scanner.refresh()
            continue
        row = scanner.row
        for output in general.cells():
            if output is None:
                yield False
                continue
            (_, family, qualifier, timestamp, value, visibility), copies = output
            for label, stripped, count in copies:
                if count > 1:
                    writer.check_room(row, count * (2 if stripped else 2 + len(value)))
                for _ in range(count):
                    writer.add(row, family, qualifier, timestamp, b"" if stripped else value, label, visibility)
                    written += 1 + (len(value) >> 9)
                    if written >= _COPIES_PER_SLICE:
                        written = 0
                        yield False
        writer.end_row(row)
