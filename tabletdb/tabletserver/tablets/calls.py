"""Carries out one call on a tablet that this server owns. Our client's calls and Google's both end here."""

import asyncio

from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotFound, NotServed
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import parse
from tabletdb.rpc.methods import Page
from tabletdb.rpc.router import error_of
from tabletdb.storage.fencing import Permit
from tabletdb.storage.tablet.tablet import BROKEN, PendingWrite, Tablet
from tabletdb.tabletserver.flow_control.backpressure import Backpressure
from tabletdb.tabletserver.flow_control.bulk_throttle import BulkThrottle, CallRate, bulk_slices
from tabletdb.tabletserver.read.pages import TabletRead
from tabletdb.tabletserver.replication.replicator import Replicator
from tabletdb.tabletserver.tablets.following import next_changes
from tabletdb.tabletserver.tablets.lifecycle import TabletLifecycle
from tabletdb.tabletserver.tablets.scope import Scope
from tabletdb.tabletserver.tablets.states import State
from tabletdb.tabletserver.write.resolvers import RESOLVERS, RowBusy, Write

_MAX_PIECES = 1024
_HUGE_RECORD_BYTES, _GIVING_WAY_SECONDS = 8 * MIB, 0.005
_FAILURES = (*BROKEN, NotFound, InvalidArgument, FailedPrecondition)


class TabletCalls:
    def __init__(
        self, permit: Permit, backpressure: Backpressure, clock: Clock, small_calls: CallRate, replicator: Replicator
    ) -> None:
        self._replicator = replicator
        self._permit = permit
        self._backpressure = backpressure
        self._clock = clock
        self._small_calls = small_calls
        self._scans = BulkThrottle(clock, self._small_calls)
        self._loads = BulkThrottle(clock, self._small_calls)

    async def read_page(self, lifecycle: TabletLifecycle, read: TabletRead, scope: Scope) -> Page:
        tablet = lifecycle.tablet if lifecycle.tablet and lifecycle.serving else await _loaded(lifecycle, read.call)
        try:
            _check_usable(lifecycle, tablet)
            if tablet.data.schema.role.is_copying:
                tablet.schema.role.check_readable()
            while (write := tablet.erasing) and write.erases and read.touches(write.erases):
                await tablet.applied(write)
                _check_usable(lifecycle, tablet)
            with tablet.view() as view:
                page = await read.next_page(scope.narrow(view), self._scans.give_way)
        except _FAILURES as error:
            raise await self._confirmed(tablet, error) from None
        summary = page.summary
        lifecycle.traffic.reads += summary.rows or 1
        lifecycle.traffic.sample(summary.last_row, self._clock.monotonic())
        if summary.has_more:
            await self._scans.give_way()
        elif summary.rows <= 1:
            self._small_calls.count += 1
        await self._permit.await_lease()
        return page

    async def carry_out(self, lifecycle: TabletLifecycle, call: pb.Call, scope: Scope) -> pb.Reply:
        """Any call but a read."""
        deadline = self._clock.monotonic() + _hold_seconds(call)
        tablet = lifecycle.tablet if lifecycle.tablet and lifecycle.serving else await _loaded(lifecycle, call)
        try:
            _check_usable(lifecycle, tablet)
            if call.method == pb.Call.SAMPLE:
                reply, pending = (
                    await _sample(tablet, call, shows_keys=not scope.hides_rows(tablet.data.has_labels)),
                    None,
                )
            elif call.method == pb.Call.READ_CHANGES:
                tablet.schema.role.check_readable()
                request = parse(pb.ChangesRequest, call.request, "the ChangesRequest")
                page = await next_changes(
                    lifecycle, tablet, request, scope, self._scans.give_way, self._backpressure.admit
                )
                reply, pending = pb.Reply(response=page), None
            elif call.method in (pb.Call.SHIP, pb.Call.PROGRESS):
                reply, pending = pb.Reply(response=await self._replicator.answer(lifecycle, tablet, call)), None
            else:
                reply, pending = await self._write(
                    lifecycle, Write(tablet, call, call.request, None, scope, False), deadline
                )
        except _FAILURES as error:
            raise await self._confirmed(tablet, error) from None
        await (tablet.applied(pending) if pending else self._permit.await_lease())
        if reply.HasField("error"):
            raise error_of(reply.error)
        return reply

    async def _confirmed(self, tablet: Tablet, error: Exception) -> Exception:
        if isinstance(error, BROKEN):
            tablet.mark_broken(error)
            return NotServed(f"tablet {tablet.id} is being reloaded: {error}")
        await self._permit.await_lease()  # A refusal may rest on a schema or rows that are out of date.
        return error

    async def _write(
        self, lifecycle: TabletLifecycle, write: Write, deadline: float
    ) -> tuple[pb.Reply, PendingWrite | None]:
        tablet, method = write.tablet, write.call.method
        if method not in RESOLVERS:
            raise InvalidArgument(f"method {method} is no write")
        if lifecycle.schema.name.is_snapshot:
            raise FailedPrecondition(f"snapshot {lifecycle.schema.name.id} is read-only: restore it to a table")
        if tablet.data.schema.role.source:
            tablet.schema.role.check_writable()
        if delay := lifecycle.compaction.write_delay_seconds(tablet, len(write.request)):
            await asyncio.sleep(delay)
        if (slices := bulk_slices(method, write.request)) and lifecycle.state is not State.WINDING_DOWN:
            await self._loads.give_way(slices)
        try:
            return await self._submit(lifecycle, write, slices, deadline)
        except RowBusy as busy:
            row = busy.row
        async with tablet.row_queues.setdefault(row, asyncio.Lock()):
            await tablet.settle(lambda pending: row in pending.rows)
            return await self._submit(lifecycle, write._replace(has_queued=True), slices, deadline)

    async def _submit(
        self, lifecycle: TabletLifecycle, request: Write, slices: float, deadline: float
    ) -> tuple[pb.Reply, PendingWrite | None]:
        tablet, call, write = request.tablet, request.call, request.call.write
        async with tablet.write_lock:
            # Others who were woken with it may have taken the room.
            while lifecycle.serving and self._backpressure.must_wait(lifecycle, tablet, len(request.request)):
                await self._backpressure.await_room(lifecycle, tablet, deadline)
            if write.client:
                await tablet.settle_write(write)
                if earlier := tablet.data.ledger.outcome(write):
                    request = request._replace(earlier=earlier)
                elif write.client not in tablet.data.ledger:
                    self._backpressure.admit_client()
            _check_usable(lifecycle, tablet)
            if (slices and lifecycle.state is State.WINDING_DOWN) or tablet.is_between_schemas:
                raise NotServed(f"tablet {tablet.id} is being handed over")
            if (now := self._clock.monotonic()) > deadline:
                raise NotServed("the write waited too long for its turn, and has not been applied")
            resolved = await RESOLVERS[call.method](request)
            if resolved.outcome is None:
                return resolved.reply, None
            if len(resolved.edits) > _HUGE_RECORD_BYTES:
                # The calls that came while it was being copied are answered first, instead of after its sync.
                await asyncio.sleep(_GIVING_WAY_SECONDS)
            self._backpressure.admit(len(resolved.edits))
            head = pb.RecordHead(write=write, outcome=resolved.outcome) if write.client else pb.RecordHead()
            resolved.describe_in(head, request.scope)
            pending = tablet.submit(head, resolved.edits, resolved.rows, blind=resolved.blind)
        measures.totals.written_rows += len(resolved.rows)
        measures.totals.written_bytes += len(resolved.edits)
        if not slices and (len(resolved.rows) == 1 or call.is_grouped):
            self._small_calls.count += len(resolved.rows)
        lifecycle.written_at = now
        lifecycle.traffic.writes += len(resolved.rows)
        lifecycle.traffic.sample(next(iter(resolved.rows), b""), now)
        return resolved.reply, pending


def _hold_seconds(call: pb.Call) -> float:
    return call.timeout_ms / 1000 or 60.0


async def _loaded(lifecycle: TabletLifecycle, call: pb.Call) -> Tablet:
    return await lifecycle.await_serving(_hold_seconds(call))


def _check_usable(lifecycle: TabletLifecycle, tablet: Tablet) -> None:
    if not lifecycle.serving or tablet.broken:
        raise NotServed(f"tablet {tablet.id} is no longer served here")


async def _sample(tablet: Tablet, call: pb.Call, *, shows_keys: bool) -> pb.Reply:
    request = parse(pb.SampleRequest, call.request, "the SampleRequest")
    samples = pb.Samples()
    if rows := tablet.bounds.intersect(RowRange(request.range.start, request.range.end)):
        if request.pieces > 1 and tablet.unflushed_bytes > tablet.stored_bytes / request.pieces:
            await tablet.flush()
            if tablet.broken:
                raise NotServed(f"tablet {tablet.id} is no longer served here")
        samples.keys.extend(tablet.dividing_rows(rows, min(request.pieces, _MAX_PIECES) if shows_keys else 1))
        samples.bytes = tablet.bytes_of(rows) + (tablet.unflushed_bytes if rows == tablet.bounds else 0)
    return pb.Reply(response=samples.SerializeToString())
