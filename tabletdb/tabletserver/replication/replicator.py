"""A server's part in replication: it runs each tablet's shippers, answers peers' shipments, and reports on both."""

import asyncio
import contextlib
from functools import partial

from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument
from tabletdb.protocol.schema import parse
from tabletdb.protocol.tasks import run_together
from tabletdb.storage.tablet import received
from tabletdb.storage.tablet.tablet import Tablet
from tabletdb.tabletserver.flow_control.backpressure import Backpressure
from tabletdb.tabletserver.flow_control.bulk_throttle import WRITE_SLICE_BYTES, BulkThrottle
from tabletdb.tabletserver.replication.peers import Peers
from tabletdb.tabletserver.replication.receiver import take
from tabletdb.tabletserver.replication.shipments import rows_of
from tabletdb.tabletserver.replication.shipper import Shipper
from tabletdb.tabletserver.replication.slices import Slices
from tabletdb.tabletserver.tablets.lifecycle import Host, TabletLifecycle

# Several shipments travel at once, and a short one may overtake a long one.
_OVERTAKING_SECONDS = 5.0


class Replicator:
    def __init__(self, host: Host, backpressure: Backpressure, peers: Peers) -> None:
        self._clock = host.clock
        self._backpressure = backpressure
        self._peers = peers
        self._reading = BulkThrottle(host.clock, host.small_calls)
        self._writing = BulkThrottle(host.clock, host.small_calls)
        self._shippers: dict[Tablet, dict[int, Shipper]] = {}

    async def ship(self, lifecycle: TabletLifecycle, tablet: Tablet) -> None:
        """Over each link that is in force, for as long as the tablet serves."""

        def links() -> dict[int, pb.Link]:
            return {link.id: link for link in tablet.schema.role.sends_over}

        async def log_heartbeat(head: pb.RecordHead) -> None:
            async with self._backpressure.turn(lifecycle, tablet, None):
                pending = tablet.submit(head, b"", frozenset(), blind=True)
            await tablet.applied(pending)

        new = partial(Shipper, tablet, peers=self._peers, clock=self._clock, pause=self._reading.give_way)
        shippers: dict[int, Shipper] = {}
        try:
            while True:
                shippers = {
                    id: shippers.get(id) or new(link, log_heartbeat=log_heartbeat) for id, link in links().items()
                }
                self._shippers[tablet] = shippers
                changed = lifecycle.changed.until(lambda: links().keys() != self._shippers[tablet].keys())
                await run_together(changed, *(shipper.run() for shipper in shippers.values()))
        finally:
            self._shippers.pop(tablet, None)

    def reports(self, tablet: Tablet) -> list[pb.LinkReport]:
        reports = []
        for link in tablet.schema.role.links.values():
            reports.append(report := pb.LinkReport(link=link.id))
            if link.is_source or link.two_way:
                pieces = received.received_in(tablet.replication, link.id, tablet.bounds)
                report.complete_us = min(piece.complete_us for piece in pieces)
                report.awaits_copy = link.is_source and not all(piece.through_us for piece in pieces)
            if shipper := self._shippers.get(tablet, {}).get(link.id):
                shipper.report(report)
            else:
                report.is_sending_copy = not (
                    link.is_source or link.broken or tablet.replication.shipped_us.get(link.id)
                )
        return reports

    async def answer(self, lifecycle: TabletLifecycle, tablet: Tablet, call: pb.Call) -> bytes:
        """A SHIP or PROGRESS call."""
        if call.method == pb.Call.SHIP:
            shipment = parse(pb.Shipment, call.request, "the Shipment")
            return (await self._receive(lifecycle, tablet, shipment, len(call.request))).SerializeToString()
        links = [report for report in self.reports(tablet) if not tablet.schema.role.links[report.link].broken]
        rows = pb.KeyRange(start=tablet.bounds.start, end=tablet.bounds.end)
        return pb.TabletProgress(rows=rows, last_commit_us=tablet.last_commit_us, links=links).SerializeToString()

    async def _receive(
        self, lifecycle: TabletLifecycle, tablet: Tablet, shipment: pb.Shipment, size: int
    ) -> pb.Receipt:
        if tablet.bounds.intersect(rows := rows_of(shipment)) != rows:
            raise InvalidArgument(f"the shipment's rows are not all in tablet {tablet.id}")

        def is_its_turn() -> bool:
            return received.through_us(tablet.expected, shipment.link, rows) >= shipment.after_us

        if shipment.through_us and _is_open(tablet, shipment):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_OVERTAKING_SECONDS):
                    await tablet.has_received.until(is_its_turn)
            if size > WRITE_SLICE_BYTES:
                await self._writing.give_way(size / WRITE_SLICE_BYTES)
            async with self._backpressure.turn(lifecycle, tablet, size if shipment.entries else None):
                link, slices = _link(tablet, shipment), Slices(partial(asyncio.sleep, 0))
                pending = await take(tablet, link, shipment, slices) if _is_open(tablet, shipment) else None
            if pending:
                lifecycle.traffic.writes += len(pending.rows)
                lifecycle.traffic.sample(next(iter(shipment.entry_rows), b""), self._clock.monotonic())
                measures.totals.written_rows += len(pending.rows)
                measures.totals.written_bytes += size if pending.rows else 0
                await tablet.applied(pending)
        return self._receipt(tablet, shipment)

    def _receipt(self, tablet: Tablet, shipment: pb.Shipment) -> pb.Receipt:
        link, shippers = _link(tablet, shipment), self._shippers.get(tablet, {})
        pieces = received.received_in(tablet.replication, link.id, rows_of(shipment))
        onward = [other.id for other in tablet.schema.role.sends_over if other.id != link.id]
        times_us = [shippers[id].delivered_us if id in shippers else 0 for id in onward]
        return pb.Receipt(
            received=pieces,
            delivered_us=min([*times_us, *(piece.complete_us for piece in pieces)]),
            needs_schema=not link.broken and not _is_open(tablet, shipment),
            broken=link.broken,
        )


def _link(tablet: Tablet, shipment: pb.Shipment) -> pb.Link:
    link = tablet.schema.role.links.get(shipment.link)
    if not link or not (link.is_source or (link.two_way and not shipment.is_copy)):
        raise FailedPrecondition(f"table {tablet.schema.name.id} of the peer takes no changes over this link")
    return link


def _is_open(tablet: Tablet, shipment: pb.Shipment) -> bool:
    """A purge would take the cells of a family that is not yet in force for those of a dropped one."""
    knows_families = tablet.schema.table.replication.schema_version >= shipment.schema_version
    return knows_families and not _link(tablet, shipment).broken
