"""Carries out one call on a tablet that this server owns. Our client's calls and Google's both end here."""

import asyncio

from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotFound, NotServed, error_from
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import parse
from tabletdb.storage.fencing import Permit
from tabletdb.storage.keys import key_span
from tabletdb.storage.leveldb.sizes import dividing_rows
from tabletdb.storage.leveldb.working_copy import BROKEN
from tabletdb.storage.tablet.tablet import PendingWrite, Tablet
from tabletdb.storage.view import View
from tabletdb.tabletserver.flow_control.backpressure import Backpressure
from tabletdb.tabletserver.flow_control.bulk_throttle import BulkThrottle, CallRate, bulk_slices
from tabletdb.tabletserver.frontend.rights import narrowed
from tabletdb.tabletserver.read.cursors import Cursors
from tabletdb.tabletserver.read.pages import read_page, reads_from
from tabletdb.tabletserver.tablets.lifecycle import TabletLifecycle
from tabletdb.tabletserver.write.resolvers import RESOLVERS, RowBusy, Write

_MAX_PIECES = 1024


class TabletCalls:
    def __init__(self, permit: Permit, backpressure: Backpressure, clock: Clock, small_calls: CallRate) -> None:
        self._permit = permit
        self._backpressure = backpressure
        self._clock = clock
        self._small_calls = small_calls
        self._scans = BulkThrottle(clock, self._small_calls)
        self._cursors = Cursors()
        self._loads = BulkThrottle(clock, self._small_calls)

    async def carry_out(self, lifecycle: TabletLifecycle, call: pb.Call, readable: frozenset[str] | None) -> pb.Reply:
        """`readable` names the families that the caller may see, if that is not all."""
        timeout = call.timeout_ms / 1000 or 60.0
        deadline = self._clock.monotonic() + timeout
        tablet = lifecycle.tablet if lifecycle.tablet and lifecycle.serving else await lifecycle.await_serving(timeout)
        try:
            _check_usable(lifecycle, tablet)
            if call.method == pb.Call.READ_ROWS:
                reply = await self._read(lifecycle, tablet, call, readable)
            elif call.method == pb.Call.SAMPLE:
                reply = await _sample(tablet, call, shows_keys=readable is None)
            else:
                reply, pending = await self._write(lifecycle, tablet, call, readable, deadline)
                if pending:
                    await tablet.applied(pending)
                    return _unless_failed(reply)
        except BROKEN as error:
            tablet.mark_broken(error)
            raise NotServed(f"tablet {tablet.id} is being reloaded: {error}") from None
        except (NotFound, InvalidArgument, FailedPrecondition):
            await self._permit.await_lease()  # A refusal may rest on a schema or rows that are out of date.
            raise
        await self._permit.await_lease()
        return _unless_failed(reply)

    async def _read(
        self, lifecycle: TabletLifecycle, tablet: Tablet, call: pb.Call, readable: frozenset[str] | None
    ) -> pb.Reply:
        while (write := tablet.erasing) and write.erases and reads_from(call, write.erases):
            await tablet.applied(write)
            _check_usable(lifecycle, tablet)
        data = tablet.data
        iterator = data.copy.open_iterator()
        try:
            view = View(iterator, tablet.bounds, data.schema, tablet.now_us())
            reply = await read_page(narrowed(view, readable), call, self._scans.give_way, self._cursors)
        finally:
            data.copy.close_iterator(iterator)
        page = reply.page
        lifecycle.traffic.reads += page.rows or 1
        lifecycle.traffic.sample(page.last_row, self._clock.monotonic())
        if page.resume_after or page.cursor:
            await self._scans.give_way()
        elif page.rows <= 1:
            self._small_calls.count += 1
        return reply

    async def _write(
        self,
        lifecycle: TabletLifecycle,
        tablet: Tablet,
        call: pb.Call,
        readable: frozenset[str] | None,
        deadline: float,
    ) -> tuple[pb.Reply, PendingWrite | None]:
        if call.method not in RESOLVERS:
            raise InvalidArgument(f"method {call.method} is unknown")
        if lifecycle.schema.name.is_snapshot:
            raise FailedPrecondition(f"snapshot {lifecycle.schema.name.id} is read-only: restore it to a table")
        if delay := lifecycle.compaction.write_delay_seconds(tablet, len(call.request)):
            await asyncio.sleep(delay)
        if (slices := bulk_slices(call)) and not lifecycle.winding_down:
            await self._loads.give_way(slices)
        try:
            return await self._submit(lifecycle, Write(tablet, call, None, readable, False), slices, deadline)
        except RowBusy as busy:
            row = busy.row
        async with tablet.row_queues.setdefault(row, asyncio.Lock()):
            await tablet.settle(lambda pending: row in pending.rows)
            return await self._submit(lifecycle, Write(tablet, call, None, readable, True), slices, deadline)

    async def _submit(
        self, lifecycle: TabletLifecycle, request: Write, slices: float, deadline: float
    ) -> tuple[pb.Reply, PendingWrite | None]:
        tablet, call, write = request.tablet, request.call, request.call.write
        async with tablet.write_lock:
            if self._backpressure.must_wait(lifecycle, tablet):
                await self._backpressure.await_room(lifecycle, tablet, deadline)
            if write.client:
                await tablet.settle_write(write)
                if earlier := tablet.data.ledger.outcome(write):
                    request = request._replace(earlier=earlier)
                elif write.client not in tablet.data.ledger:
                    self._backpressure.admit_client()
            _check_usable(lifecycle, tablet)
            if slices and lifecycle.winding_down:
                raise NotServed(f"tablet {tablet.id} is being handed over")
            if (now := self._clock.monotonic()) > deadline:
                raise NotServed("the write waited too long for its turn, and has not been applied")
            resolved = await RESOLVERS[call.method](request)
            if resolved.outcome is None:
                return resolved.reply, None
            self._backpressure.admit(len(resolved.edits))
            head = pb.RecordHead(write=write, outcome=resolved.outcome) if write.client else pb.RecordHead()
            head.erased.extend(resolved.erased)
            pending = tablet.submit(head, resolved.edits, resolved.rows, blind=resolved.blind)
        measures.totals.written_rows += len(resolved.rows)
        measures.totals.written_bytes += len(resolved.edits)
        if not slices and (call.shared or len(resolved.rows) == 1):
            self._small_calls.count += len(resolved.rows)
        lifecycle.written_at = now
        lifecycle.traffic.writes += len(resolved.rows)
        lifecycle.traffic.sample(next(iter(resolved.rows), b""), now)
        return resolved.reply, pending


def _unless_failed(reply: pb.Reply) -> pb.Reply:
    if reply.HasField("error"):
        raise error_from(reply.error.code, reply.error.message, reply.error.settled)
    return reply


def _check_usable(lifecycle: TabletLifecycle, tablet: Tablet) -> None:
    if not lifecycle.serving or tablet.broken:
        raise NotServed(f"tablet {tablet.id} is no longer served here")


async def _sample(tablet: Tablet, call: pb.Call, *, shows_keys: bool) -> pb.Reply:
    request = parse(pb.SampleRequest, call.request, "the SampleRequest")
    samples = pb.Samples()
    if rows := tablet.bounds.intersect(RowRange(request.range.start, request.range.end)):
        copy = tablet.data.copy
        with copy.kept_open():
            if request.pieces > 1 and copy.unflushed_bytes > tablet.stored_bytes / request.pieces:
                await copy.flush()
            samples.keys.extend(dividing_rows(copy, rows, min(request.pieces, _MAX_PIECES) if shows_keys else 1))
            samples.bytes = copy.stored_bytes(*key_span(rows)) + (copy.unflushed_bytes if rows == tablet.bounds else 0)
    return pb.Reply(response=samples.SerializeToString())
