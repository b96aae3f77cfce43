"""Reads of one tablet. They work in slices, between which the event loop runs."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator

from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.ranges import RowRange, successor
from tabletdb.protocol.schema import Schema, parse
from tabletdb.rpc.keyspace import ranges_of
from tabletdb.storage.keys import key_span
from tabletdb.storage.view import View
from tabletdb.tabletserver.read._page import PageWriter, RowTooLarge
from tabletdb.tabletserver.read._scan import Scanner
from tabletdb.tabletserver.read.cursors import Cursors
from tabletdb.tabletserver.read.filters.general import GeneralFilter
from tabletdb.tabletserver.read.filters.plan import Plan, plan_of
from tabletdb.tabletserver.read.filters.tree import Node

# A scan that finds little, or waits long for its turns, still answers this often: its caller sees progress, and the
# view is let go.
_PAGE_MILLISECONDS = 100
_COPIES_PER_SLICE = 4000


async def _yield_once() -> float:
    return await asyncio.sleep(0, 0.0)


async def read_page(
    view: View, call: pb.Call, pause: Callable[[], Awaitable[float]] = _yield_once, cursors: Cursors | None = None
) -> pb.Reply:
    """`pause` comes between slices, and says how many seconds it took. A partial view needs `cursors`."""
    request = parse(v2.ReadRowsRequest, call.request, "the ReadRowsRequest")
    if request.rows_limit < 0:
        raise InvalidArgument("rows_limit must not be negative")
    plan = plan_of(request.filter, view.schema)
    ranges = ranges_of(request.rows)
    if cursors and call.cursor and (passed := cursors.redeem(call.cursor)):
        unread = RowRange(end=passed) if request.reversed else RowRange(successor(passed))
        ranges = [inside for rows in ranges if (inside := rows.intersect(unread))]
    scanner = _scanner(view, plan, ranges, request.reversed)
    writer = PageWriter(request.rows_limit, call.repeat_key_inside_values)
    milliseconds = 0.0
    try:
        general = _fill_generally(scanner, writer, plan.rest) if plan.rest else None
        while not (next(general, True) if general else scanner.fill(writer)):
            milliseconds += 1 + 1000 * await pause()
            if milliseconds >= _PAGE_MILLISECONDS and scanner.row and (cursors or not view.partial):
                writer.full = True
        resume_after = b"" if scanner.finished or scanner.is_on_last_row() else scanner.row
    except RowTooLarge:
        if not writer.rows:
            raise
        # The caller gets the rows before it, and the error with the next page.
        resume_after = writer.last_row
    # Filled in place, since each message that a page is handed to would copy it.
    reply = pb.Reply()
    page, responses = reply.page, writer.finish()
    page.responses.extend(responses)
    if cursors and view.partial and resume_after not in (b"", writer.last_row):
        page.cursor, resume_after = cursors.issue(resume_after), b""
    page.rows, page.cells, page.last_row, page.resume_after = writer.rows, writer.cells, writer.last_row, resume_after
    page.rows_seen = writer.rows if view.partial else scanner.rows_seen
    page.cells_seen = writer.cells if view.partial else max(scanner.cells_seen, writer.cells)
    measures.totals.read_rows += writer.rows
    measures.totals.read_bytes += sum(map(len, responses))
    return reply


def reads_from(call: pb.Call, rows: RowRange) -> bool:
    asked = ranges_of(parse(v2.ReadRowsRequest, call.request, "the ReadRowsRequest").rows)
    return any(each.intersect(rows) for each in asked)


def check_filter(row_filter: Message, schema: Schema) -> None:
    plan_of(row_filter, schema)


async def row_matches(view: View, row: bytes, row_filter: Message) -> bool:
    """Whether the filter yields a cell of the row."""
    plan = plan_of(row_filter, view.schema)
    scanner = _scanner(view, plan, [RowRange.of_row(row)], False)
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


def _scanner(view: View, plan: Plan, ranges: list[RowRange], reverse: bool) -> Scanner:
    for bounds in (view.bounds, *plan.within):
        ranges = [inside for rows in ranges if (inside := rows.intersect(bounds))]
    return Scanner(view.iterator, plan.program, [key_span(rows) for rows in ranges], reverse, view.now_us)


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
            (_, family, qualifier, timestamp, value), copies = output
            for label, stripped, count in copies:
                if count > 1:
                    writer.check_room(row, count * (2 if stripped else 2 + len(value)))
                for _ in range(count):
                    writer.add(row, family, qualifier, timestamp, b"" if stripped else value, label)
                    written += 1 + (len(value) >> 9)
                    if written >= _COPIES_PER_SLICE:
                        written = 0
                        yield False
        writer.end_row(row)
