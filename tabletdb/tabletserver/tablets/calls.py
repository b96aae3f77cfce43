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
from tabletdb.tabletserver.flow_control.backpressure import Upkeep
from tabletdb.tabletserver.flow_control.bulk_throttle import CallRate, Pacer, bulk_slices
from tabletdb.tabletserver.frontend.rights import narrowed
from tabletdb.tabletserver.read.cursors import Cursors
from tabletdb.tabletserver.read.pages import read_page, reads_from
from tabletdb.tabletserver.tablets.lifecycle import Hosted
from tabletdb.tabletserver.write.resolvers import RESOLVERS, RowBusy, Write

_MAX_PIECES = 1024


class TabletCalls:
    def __init__(self, permit: Permit, upkeep: Upkeep, clock: Clock, small_calls: CallRate) -> None:
        self._permit = permit
        self._upkeep = upkeep
        self._clock = clock
        self._small_calls = small_calls
        self._scans = Pacer(clock, self._small_calls)
        self._cursors = Cursors()
        self._loads = Pacer(clock, self._small_calls)

    async def carry_out(self, hosted: Hosted, call: pb.Call, readable: frozenset[str] | None) -> pb.Reply:
        """`readable` names the families that the caller may see, if that is not all."""
        timeout = call.timeout_ms / 1000 or 60.0
        deadline = self._clock.monotonic() + timeout
        tablet = hosted.tablet if hosted.tablet and hosted.serving else await hosted.await_serving(timeout)
        try:
            _check_usable(hosted, tablet)
            if call.method == pb.Call.READ_ROWS:
                reply = await self._read(hosted, tablet, call, readable)
            elif call.method == pb.Call.SAMPLE:
                reply = await _sample(tablet, call, shows_keys=readable is None)
            else:
                reply, pending = await self._write(hosted, tablet, call, readable, deadline)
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

    async def _read(self, hosted: Hosted, tablet: Tablet, call: pb.Call, readable: frozenset[str] | None) -> pb.Reply:
        while (write := tablet.erasing) and write.erases and reads_from(call, write.erases):
            await tablet.applied(write)
            _check_usable(hosted, tablet)
        contents = tablet.contents
        iterator = contents.copy.open_iterator()
        try:
            view = View(iterator, tablet.bounds, contents.schema, tablet.now_us())
            reply = await read_page(narrowed(view, readable), call, self._scans.give_way, self._cursors)
        finally:
            contents.copy.close_iterator(iterator)
        page = reply.page
        hosted.traffic.reads += page.rows or 1
        hosted.traffic.sample(page.last_row, self._clock.monotonic())
        if page.resume_after or page.cursor:
            await self._scans.give_way()
        elif page.rows <= 1:
            self._small_calls.count += 1
        return reply

    async def _write(
        self, hosted: Hosted, tablet: Tablet, call: pb.Call, readable: frozenset[str] | None, deadline: float
    ) -> tuple[pb.Reply, PendingWrite | None]:
        if call.method not in RESOLVERS:
            raise InvalidArgument(f"method {call.method} is unknown")
        if hosted.schema.name.is_snapshot:
            raise FailedPrecondition(f"snapshot {hosted.schema.name.id} is read-only: restore it to a table")
        if delay := hosted.tidier.write_delay_seconds(tablet, len(call.request)):
            await asyncio.sleep(delay)
        if (slices := bulk_slices(call)) and not hosted.winding_down:
            await self._loads.give_way(slices)
        try:
            return await self._submit(hosted, Write(tablet, call, None, readable, False), slices, deadline)
        except RowBusy as busy:
            row = busy.row
        async with tablet.row_queues.setdefault(row, asyncio.Lock()):
            await tablet.settle(lambda pending: row in pending.rows)
            return await self._submit(hosted, Write(tablet, call, None, readable, True), slices, deadline)

    async def _submit(
        self, hosted: Hosted, request: Write, slices: float, deadline: float
    ) -> tuple[pb.Reply, PendingWrite | None]:
        tablet, call, write = request.tablet, request.call, request.call.write
        async with tablet.gate:
            if self._upkeep.must_wait(hosted, tablet):
                await self._upkeep.await_room(hosted, tablet, deadline)
            if write.client:
                await tablet.settle_write(write)
                if earlier := tablet.contents.ledger.outcome(write):
                    request = request._replace(earlier=earlier)
                elif write.client not in tablet.contents.ledger:
                    self._upkeep.admit_client()
            _check_usable(hosted, tablet)
            if slices and hosted.winding_down:
                raise NotServed(f"tablet {tablet.id} is being handed over")
            if (now := self._clock.monotonic()) > deadline:
                raise NotServed("the write waited too long for its turn, and has not been applied")
            resolved = await RESOLVERS[call.method](request)
            if resolved.outcome is None:
                return resolved.reply, None
            self._upkeep.admit(len(resolved.edits))
            head = pb.RecordHead(write=write, outcome=resolved.outcome) if write.client else pb.RecordHead()
            head.erased.extend(resolved.erased)
            pending = tablet.submit(head, resolved.edits, resolved.rows, blind=resolved.blind)
        measures.totals.written_rows += len(resolved.rows)
        measures.totals.written_bytes += len(resolved.edits)
        if not slices and (call.shared or len(resolved.rows) == 1):
            self._small_calls.count += len(resolved.rows)
        hosted.written_at = now
        hosted.traffic.writes += len(resolved.rows)
        hosted.traffic.sample(next(iter(resolved.rows), b""), now)
        return resolved.reply, pending


def _unless_failed(reply: pb.Reply) -> pb.Reply:
    if reply.HasField("error"):
        raise error_from(reply.error.code, reply.error.message, reply.error.settled)
    return reply


def _check_usable(hosted: Hosted, tablet: Tablet) -> None:
    if not hosted.serving or tablet.broken:
        raise NotServed(f"tablet {tablet.id} is no longer served here")


async def _sample(tablet: Tablet, call: pb.Call, *, shows_keys: bool) -> pb.Reply:
    request = parse(pb.SampleRequest, call.request, "the SampleRequest")
    samples = pb.Samples()
    if rows := tablet.bounds.intersect(RowRange(request.range.start, request.range.end)):
        copy = tablet.contents.copy
        with copy.kept_open():
            if request.pieces > 1 and copy.unflushed_bytes > tablet.stored_bytes / request.pieces:
                await copy.flush()
            samples.keys.extend(dividing_rows(copy, rows, min(request.pieces, _MAX_PIECES) if shows_keys else 1))
            samples.bytes = copy.stored_bytes(*key_span(rows)) + (copy.unflushed_bytes if rows == tablet.bounds else 0)
    return pb.Reply(response=samples.SerializeToString())
