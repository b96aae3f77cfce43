"""Takes a caller's write to its tablet's log: it waits its turn, is looked up in the ledger, and is resolved."""

import asyncio

from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import FailedPrecondition, NotServed
from tabletdb.protocol.limits import MIB
from tabletdb.storage.tablet.tablet import PendingWrite
from tabletdb.tabletserver.flow_control.backpressure import Backpressure
from tabletdb.tabletserver.flow_control.bulk_throttle import BulkThrottle, CallRate, bulk_slices
from tabletdb.tabletserver.tablets.lifecycle import TabletLifecycle
from tabletdb.tabletserver.tablets.states import State
from tabletdb.tabletserver.write.resolvers import RESOLVERS, RowBusy, Write

_HUGE_RECORD_BYTES, _GIVING_WAY_SECONDS = 8 * MIB, 0.005

# The reply may be given once the pending write, if there is one, has been applied.
Submitted = tuple[pb.Reply, PendingWrite | None]


class Submitter:
    def __init__(self, backpressure: Backpressure, clock: Clock, small_calls: CallRate) -> None:
        self._backpressure = backpressure
        self._clock = clock
        self._small_calls = small_calls
        self._batches = BulkThrottle(clock, small_calls)

    async def submit(self, lifecycle: TabletLifecycle, write: Write, deadline: float) -> Submitted:
        tablet = write.tablet
        if lifecycle.schema.name.is_snapshot:
            raise FailedPrecondition(f"snapshot {lifecycle.schema.name.id} is read-only: restore it to a table")
        tablet.data.schema.role.check_writable()
        if delay := lifecycle.compaction.write_delay_seconds(tablet, len(write.request)):
            await asyncio.sleep(delay)
        if (slices := bulk_slices(write.call.method, write.request)) and lifecycle.state is not State.WINDING_DOWN:
            await self._batches.give_way(slices)
        try:
            return await self._submit(lifecycle, write, slices, deadline)
        except RowBusy as busy:
            row = busy.row
        async with tablet.row_queues.setdefault(row, asyncio.Lock()):
            await tablet.settle(lambda pending: row in pending.rows)
            return await self._submit(lifecycle, write._replace(has_queued=True), slices, deadline)

    async def _submit(self, lifecycle: TabletLifecycle, write: Write, slices: float, deadline: float) -> Submitted:
        tablet, call, write_id = write.tablet, write.call, write.call.write
        await tablet.write_lock.acquire()
        try:
            # Others who were woken with it may have taken the room.
            while lifecycle.serving and self._backpressure.must_wait(lifecycle, tablet, len(write.request)):
                await self._backpressure.await_room(lifecycle, tablet, deadline)
            if client := write_id.client:
                await tablet.settle_write(write_id)
                if earlier := tablet.data.ledger.outcome(write_id):
                    write = write._replace(earlier=earlier)
                elif client not in tablet.data.ledger:
                    self._backpressure.admit_client()
            lifecycle.check_serving(tablet)
            if (slices and lifecycle.state is State.WINDING_DOWN) or tablet.is_between_schemas:
                raise NotServed(f"tablet {tablet.id} is being handed over")
            if (now := self._clock.monotonic()) > deadline:
                raise NotServed("the write waited too long for its turn, and has not been applied")
            resolved = await RESOLVERS[call.method](write)
            reply, outcome, edits, rows, blind = resolved[:5]
            if outcome is None:
                return reply, None
            if len(edits) > _HUGE_RECORD_BYTES:
                # The calls that came while it was being copied are answered first, instead of after its sync.
                await asyncio.sleep(_GIVING_WAY_SECONDS)
            self._backpressure.admit(len(edits))
            head = pb.RecordHead()
            if client:
                head.write.CopyFrom(write_id)
                head.outcome.CopyFrom(outcome)
            resolved.describe_in(head, write.scope)
            pending = tablet.submit(head, edits, rows, blind=blind)
        finally:
            tablet.write_lock.release()
        measures.totals.written_rows += len(rows)
        measures.totals.written_bytes += len(edits)
        if not slices and (len(rows) == 1 or call.is_grouped):
            self._small_calls.count += len(rows)
        lifecycle.written_at = now
        lifecycle.traffic.writes += len(rows)
        lifecycle.traffic.sample(next(iter(rows), b""), now)
        return reply, pending
