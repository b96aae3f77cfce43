"""Carries out one call on a tablet that this server owns. Our client's calls and Google's both end here."""

import asyncio
from collections.abc import Mapping

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import CLUSTER, Keyring, caller
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotFound, NotServed
from tabletdb.protocol.names import METADATA_TABLET
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import parse
from tabletdb.rpc.methods import Page
from tabletdb.rpc.router import error_of
from tabletdb.storage.tablet.tablet import BROKEN, Tablet
from tabletdb.tabletserver.flow_control.backpressure import Backpressure
from tabletdb.tabletserver.flow_control.bulk_throttle import BulkThrottle
from tabletdb.tabletserver.frontend.rights import permit_call
from tabletdb.tabletserver.read.metadata_view import metadata_view
from tabletdb.tabletserver.read.pages import TabletRead
from tabletdb.tabletserver.replication.replicator import Replicator
from tabletdb.tabletserver.tablets.following import next_changes
from tabletdb.tabletserver.tablets.lifecycle import Host, TabletLifecycle
from tabletdb.tabletserver.tablets.scope import Scope
from tabletdb.tabletserver.write.resolvers import RESOLVERS, Write
from tabletdb.tabletserver.write.submit import Submitter

_MAX_PIECES = 1024
_FAILURES = (*BROKEN, NotFound, InvalidArgument, FailedPrecondition)


class TabletCalls:
    """Each has the rights of `access.caller`."""

    def __init__(
        self,
        host: Host,
        lifecycles: Mapping[int, TabletLifecycle],
        keyring: Keyring,
        backpressure: Backpressure,
        replicator: Replicator,
    ) -> None:
        self._host, self._lifecycles, self._keyring = host, lifecycles, keyring
        self._backpressure, self._replicator = backpressure, replicator
        self._scans = BulkThrottle(host.clock, host.small_calls)
        self._writes = Submitter(backpressure, host.clock, host.small_calls)

    async def read_page(self, read: TabletRead) -> Page:
        (lifecycle, scope), host = self._permitted(read.call), self._host
        if not lifecycle:
            records = await host.master.ask("ReadMetadata", pb.Empty(), _hold_seconds(read.call))
            return await read.next_page(metadata_view(records), lambda: asyncio.sleep(0, 0.0))
        tablet = (lifecycle.serving and lifecycle.tablet) or await lifecycle.await_serving(_hold_seconds(read.call))
        try:
            lifecycle.check_serving(tablet)
            tablet.data.schema.role.check_readable()
            while (write := tablet.erasing) and write.erases and read.touches(write.erases):
                await tablet.applied(write)
                lifecycle.check_serving(tablet)
            with tablet.view() as view:
                page = await read.next_page(scope.narrow(view), self._scans.give_way)
        except _FAILURES as error:
            raise await self._confirmed(tablet, error) from None
        lifecycle.traffic.reads += (rows := page.summary.rows) or 1
        lifecycle.traffic.sample(page.summary.last_row, host.clock.monotonic())
        if read.passed:
            await self._scans.give_way()
        elif rows <= 1:
            host.small_calls.count += 1
        await host.permit.await_lease()
        return page

    async def carry_out(self, call: pb.Call) -> pb.Reply:
        """Any call but a read."""
        (lifecycle, scope), seconds, pending = self._permitted(call), _hold_seconds(call), None
        if not lifecycle:
            if call.method != pb.Call.SAMPLE:
                raise FailedPrecondition("METADATA is read-only")
            return pb.Reply()
        deadline = self._host.clock.monotonic() + seconds
        tablet = (lifecycle.serving and lifecycle.tablet) or await lifecycle.await_serving(seconds)
        try:
            lifecycle.check_serving(tablet)
            if call.method in RESOLVERS:
                write = Write(tablet, call, call.request, None, scope, False)
                reply, pending = await self._writes.submit(lifecycle, write, deadline)
                del write  # It may be large.
            else:
                reply = pb.Reply(response=await self._answer(lifecycle, tablet, call, scope))
        except _FAILURES as error:
            raise await self._confirmed(tablet, error) from None
        await (tablet.applied(pending) if pending else self._host.permit.await_lease())
        if reply.HasField("error"):
            raise error_of(reply.error)
        return reply

    async def _answer(self, lifecycle: TabletLifecycle, tablet: Tablet, call: pb.Call, scope: Scope) -> bytes:
        if call.method == pb.Call.SAMPLE:
            return await _sample(tablet, call, shows_keys=not scope.hides_rows(tablet.data.has_labels))
        if call.method in (pb.Call.SHIP, pb.Call.PROGRESS):
            return await self._replicator.answer(lifecycle, tablet, call)
        if call.method != pb.Call.READ_CHANGES:
            raise InvalidArgument(f"method {call.method} is no write")
        tablet.schema.role.check_readable()
        request = parse(pb.ChangesRequest, call.request, "the ChangesRequest")
        return await next_changes(lifecycle, tablet, request, scope, self._scans.give_way, self._backpressure.admit)

    def _permitted(self, call: pb.Call) -> tuple[TabletLifecycle | None, Scope]:
        """The call's tablet, None for METADATA, and what it may reach there."""
        rights = self._keyring.current(caller.get())
        if rights is CLUSTER and call.on_behalf_of:
            rights = self._keyring.look_up(call.on_behalf_of)
        if lifecycle := self._lifecycles.get(call.tablet):
            if call.name_epoch != lifecycle.schema.table.name_epoch:
                raise NotServed(f"the table of tablet {call.tablet} has been renamed or undropped")
            return lifecycle, permit_call(rights, lifecycle.schema, call)
        if call.tablet != METADATA_TABLET:
            raise NotServed(f"tablet {call.tablet} is not served at {self._host.address}")
        rights.require_admin()
        return None, Scope()

    async def _confirmed(self, tablet: Tablet, error: Exception) -> Exception:
        if isinstance(error, BROKEN):
            tablet.mark_broken(error)
            return NotServed(f"tablet {tablet.id} is being reloaded: {error}")
        await self._host.permit.await_lease()  # A refusal may rest on a schema or rows that are out of date.
        return error


def _hold_seconds(call: pb.Call) -> float:
    return call.timeout_ms / 1000 or 60.0


async def _sample(tablet: Tablet, call: pb.Call, *, shows_keys: bool) -> bytes:
    request = parse(pb.SampleRequest, call.request, "the SampleRequest")
    samples = pb.Samples()
    if rows := tablet.bounds.intersect(RowRange(request.range.start, request.range.end)):
        if request.pieces > 1 and tablet.unflushed_bytes > tablet.stored_bytes / request.pieces:
            await tablet.flush()
            if tablet.broken:
                raise NotServed(f"tablet {tablet.id} is no longer served here")
        samples.keys.extend(tablet.dividing_rows(rows, min(request.pieces, _MAX_PIECES) if shows_keys else 1))
        samples.bytes = tablet.bytes_of(rows) + (tablet.unflushed_bytes if rows == tablet.bounds else 0)
    return samples.SerializeToString()
