"""One run of a query. It reads through the server's router, so with its caller's rights, and like any scan.

Invariant: a resume token follows whole pages, and says after which row key they end. So a query goes on from it with
no gap or repeat, on any server and under any arrangement of tablets.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, closing
from itertools import pairwise
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol._sql_values import encode_rows
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument, Unavailable
from tabletdb.protocol.limits import MAX_ROW_KEY_BYTES
from tabletdb.protocol.ranges import RowRange, intersection, merged, successor
from tabletdb.protocol.schema import parse
from tabletdb.rpc.keyspace import row_set_of
from tabletdb.rpc.methods import Page
from tabletdb.rpc.router import Router
from tabletdb.rpc.scan import RowScan
from tabletdb.rpc.server import ServerCall
from tabletdb.sql._inputs import columns_of
from tabletdb.sql.jobs import Run
from tabletdb.sql.plan import NOW, Operand, Plan, Read, Values
from tabletdb.sql.reads import BoundRead, bind
from tabletdb.sql.workers import Batch, Workers
from tabletdb.tabletserver.frontend.admission import Admission

_PARALLEL_SCANS = 4
# How long a caller that does not read may keep a worker from others.
_STALL_SECONDS = 10.0
_FINISHED = pb.QueryPosition(is_finished=True).SerializeToString()


class Part(NamedTuple):
    batch: Batch
    # With one, the caller may use all the rows so far.
    token: bytes


class Resources(NamedTuple):
    """What a server's queries share."""

    router: Router
    workers: Workers
    admission: Admission


class Execution:
    def __init__(
        self,
        resources: Resources,
        plan: Plan,
        values: Values,
        call: ServerCall,
        send: Callable[[Part], Awaitable[None]],
    ) -> None:
        self.rows_read = 0
        self._router, self._workers, self._admission = resources
        self._plan = plan
        self._values = values
        self._call = call
        self._send = send

    async def run(self, token: bytes) -> Part:
        """Sends all but the last part, which it gives."""
        plan, position = self._plan, parse(pb.QueryPosition, token, "resume_token")
        self._call.is_repeatable = True
        if position.is_finished:
            return Part([], _FINISHED)
        self._values[NOW] = position.now_us = position.now_us or self._router.clock.now_us()
        if plan.constants:
            self._values |= await self._workers.constants(plan.constants, self._values)
        if plan.read is None:
            batch, _ = await self._workers.run_on(Run(plan.statement, self._values), None, self._send_midway)
        elif plan.is_by_page:
            batch = await self._by_page(plan.read, bind(plan.read, self._values), position)
        else:
            async with aclosing(self._all_pages(plan.read, bind(plan.read, self._values))) as pages:
                run = Run(plan.statement, self._values)
                batch, _ = await self._workers.run(run, lambda: anext(pages, None), self._send_midway, is_long=True)
        self._admission.count_page(self._call, batch, had_room=False)
        return Part(batch, _FINISHED)

    async def _by_page(self, read: Read, bound: BoundRead, position: pb.QueryPosition) -> Batch:
        offset, ranges = self._count(self._plan.offset, "OFFSET") or 0, bound.ranges
        end = None if (limit := self._count(self._plan.limit, "LIMIT")) is None else offset + limit
        if position.after:
            ranges = intersection(
                ranges, [RowRange(end=position.after) if read.reverse else RowRange(successor(position.after))]
            )
        if not ranges or limit == 0 or (end is not None and position.rows >= end):
            return []
        request = _request(ranges, bound)
        if row := _only_row(ranges):
            call = pb.Call(request=request.SerializeToString())
            page = await self._router.read_row(read.table, row, call, self._call.timeout)
            self._admission.count_page(self._call, page.responses, had_room=False)
            return await self._answer(page, bound, position, offset, end)
        request.reversed = read.reverse
        if end and self._plan.keeps_rows and bound.is_exact:
            request.rows_limit = min(end - position.rows, 1 << 62)
        with closing(RowScan(self._router, read.table, request, self._call.timeout)) as scan:
            while True:
                await self._admission.await_room_for_page(self._call)
                page = await scan.next() or Page(pb.Page(), [])
                self._admission.count_page(self._call, page.responses, had_room=True)
                batch = await self._answer(page, bound, position, offset, end)
                if scan.finished or (end is not None and position.rows >= end):
                    return batch
                position.after = page.summary.resume_after or page.summary.last_row or position.after
                if not self._admission.has_room_to_read_ahead:
                    scan.close()
                del page
                await self._send(Part(batch, position.SerializeToString()))

    async def _answer(
        self, page: Page, bound: BoundRead, position: pb.QueryPosition, offset: int, end: int | None
    ) -> Batch:
        """The page's rows of the result, less those that lie outside `offset` and `end`."""
        plan, skipped = self._plan, max(offset - position.rows, 0)
        wanted = None if end is None else end - position.rows - skipped
        self.rows_read += page.summary.rows
        if not page.responses:
            return []
        # A page of several responses has a large row, which would hold up the event loop.
        if plan.projection is None or not bound.is_exact or len(page.responses) > 1:
            run = Run(plan.statement, self._values, skipped, wanted)
            batch, rows = await self._workers.run_on(run, page.responses, self._send_midway)
            position.rows += rows
            return batch
        columns, kept = columns_of(page.responses, bound.inputs), slice(skipped, wanted and skipped + wanted)
        position.rows += page.summary.rows
        data = encode_rows(zip(*(columns[place][kept] for place in plan.projection), strict=True), plan.statement.types)
        return [data] if data else []

    async def _all_pages(self, read: Read, bound: BoundRead) -> AsyncGenerator[list[bytes]]:
        """In any order, from several servers at once."""
        scans = [
            RowScan(self._router, read.table, _request(ranges, bound), self._call.timeout)
            for ranges in await self._by_server(read.table, bound.ranges)
        ]
        reading = {asyncio.create_task(scan.next()): scan for scan in scans}
        try:
            while reading:
                done, _ = await asyncio.wait(reading, return_when=asyncio.FIRST_COMPLETED)
                scan = reading.pop(task := done.pop())
                if page := task.result():
                    reading[asyncio.create_task(scan.next())] = scan
                    self.rows_read += page.summary.rows
                    if page.responses:
                        yield page.responses
        finally:
            for task in reading:
                task.cancel()
            await asyncio.gather(*reading, return_exceptions=True)
            for scan in scans:
                scan.close()

    async def _by_server(self, table: str, ranges: list[RowRange]) -> list[list[RowRange]]:
        if not ranges or _only_row(ranges):
            return [ranges] if ranges else []
        tablets = (await self._router.locate(table, self._call.timeout)).tablets
        servers = {address: place for place, address in enumerate(dict.fromkeys(each.address for each in tablets))}
        shares: list[list[RowRange]] = [[] for _ in range(_PARALLEL_SCANS)]
        # From each start to the next, so that there is no gap even if the list has one.
        for tablet, bounds in zip(tablets, pairwise([b"", *(each.start for each in tablets[1:]), b""]), strict=True):
            shares[servers[tablet.address] % _PARALLEL_SCANS].append(RowRange(*bounds))
        return [inside for share in shares if (inside := intersection(merged(share), ranges))]

    async def _send_midway(self, batch: Batch) -> None:
        try:
            async with asyncio.timeout(_STALL_SECONDS):
                await self._send(Part(batch, b""))
        except TimeoutError:
            raise Unavailable("the query's caller did not read its rows, and others need its worker") from None

    def _count(self, operand: Operand | None, what: str) -> int | None:
        count: int | None = operand.among(self._values) if operand else None
        if operand and (count is None or count < 0):
            raise InvalidArgument(f"{what} must not be negative or NULL")
        return count


def _request(ranges: list[RowRange], bound: BoundRead) -> Message:
    request = v2.ReadRowsRequest(rows=row_set_of(ranges))
    request.filter.MergeFromString(bound.filter)
    return request


def _only_row(ranges: list[RowRange]) -> bytes:
    start, end = ranges[0]
    return start if len(ranges) == 1 and end == successor(start) and len(start) <= MAX_ROW_KEY_BYTES else b""
