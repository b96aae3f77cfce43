"""Sends one tablet's rows and then its changes over one link. Writes never wait for it.

The peer alone knows how far it has got, so after any failure the shipper asks it, and goes on from there.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import NotServed, ResourceExhausted, TabletDBError
from tabletdb.protocol.limits import MAX_REQUEST_BYTES, MIB
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.tasks import run_together
from tabletdb.protocol.text import brief, iso_time
from tabletdb.storage.tablet import received
from tabletdb.storage.tablet.history import lost_through_us
from tabletdb.storage.tablet.tablet import Tablet
from tabletdb.tabletserver.replication import shipments
from tabletdb.tabletserver.replication.peers import Peer, Peers, Receipts, Route
from tabletdb.tabletserver.replication.shipments import PAGE_BYTES, rows_of
from tabletdb.tabletserver.replication.slices import Slices

# The changes of this long share a shipment.
_GATHER_SECONDS = 0.1
_HEARTBEAT_SECONDS, _MOST_HEARTBEATS_PER_SECOND = 1, 100
_SHIPMENTS_AT_ONCE = 8
_ANSWER_SECONDS = 4.0
# A large shipment may be slow on its way. The peer is asked meanwhile whether it is still there.
_SHIPMENT_SECONDS = 600.0
_LONGEST_RETRY_SECONDS = 1.0
_logger = logging.getLogger(__name__)


class _NotTaken(Exception):
    """The peer is not where the shipment took it to be."""


class _Broken(Exception):
    """Only a new copy can bring the peer up to date."""


class Shipper:
    def __init__(
        self,
        tablet: Tablet,
        link: pb.Link,
        peers: Peers,
        clock: Clock,
        log_heartbeat: Callable[[pb.RecordHead], Awaitable[None]],
        pause: Callable[[], Awaitable[object]],
    ) -> None:
        # As in Receipt.
        self.delivered_us = 0
        self._tablet = tablet
        self._link = link
        self._peers = peers
        self._clock = clock
        self._log_heartbeat = log_heartbeat
        self._pause = pause
        # What the peer's receipts have said.
        self._known = pb.ReplicationState()
        self._shipped_us = tablet.replication.shipped_us.get(link.id, 0)
        self._heard_at = clock.monotonic()
        self._error = self._broken = ""
        self._on_their_way: list[asyncio.Task[None]] = []
        # Of those on their way. The first ends the attempt.
        self._failure: asyncio.Queue[BaseException] = asyncio.Queue()
        # Whether there is nothing left to send, and until when that was last so.
        self._is_resting, self._rested_us = False, link.created_us
        self._heartbeat = -1

    def report(self, report: pb.LinkReport) -> None:
        report.error, report.broken, report.delivered_us = self._error, self._broken, self.delivered_us
        report.is_sending_copy = not self._link.is_source and not self._shipped_us
        if self._on_their_way or not self._is_resting:
            report.lag_seconds = max(self._clock.now_us() - max(self._shipped_us, self._rested_us), 0) / 1e6

    async def run(self) -> None:
        """Until cancelled."""
        while not self._broken:
            async with self._peers.open(self._route()) as peer:
                await self._keep_trying(peer)
        await asyncio.Future()

    def _route(self) -> Route:
        """Running `replicate` again may change it."""
        return self._peers.route_of(self._tablet.schema.role.links.get(self._link.id, self._link))

    async def _keep_trying(self, peer: Peer) -> None:
        retry_seconds = 0.0
        while not self._broken and peer.route == self._route():
            begun = self._clock.monotonic()
            try:
                await self._ship(peer)
            except _NotTaken:
                pass
            except _Broken as broken:
                self._broken = str(broken)
            except TabletDBError as error:
                self._note_failure(error)
            has_lasted = self._clock.monotonic() - begun > _LONGEST_RETRY_SECONDS
            retry_seconds = 0 if has_lasted else min(2 * retry_seconds + 0.01, _LONGEST_RETRY_SECONDS)
            await asyncio.sleep(retry_seconds)

    def _note_failure(self, error: TabletDBError) -> None:
        tablet = self._tablet
        if tablet.schema.role.is_copying:
            return  # The source's end of the link is made last.
        if not self._error:
            _logger.warning("tablet %d cannot ship to %s: %s", tablet.id, self._link.address, error)
        self._error = str(error)
        # The peer may be a heartbeat further than is known here, so the window must have passed too.
        reached_us = max(self._shipped_us, self._link.created_us)
        if reached_us < tablet.data.clock.lasted_us() - tablet.schema.history_kept_us:
            try:
                self._check_kept(tablet.bounds, reached_us)
            except _Broken as broken:
                self._broken = str(broken)

    async def _ship(self, peer: Peer) -> None:
        await self._ask(peer)
        self._failure = failure = asyncio.Queue[BaseException]()

        async def until_failure() -> None:
            raise await failure.get()

        try:
            await run_together(until_failure(), self._copy_and_follow(peer), self._watch(peer))
        finally:
            for task in self._on_their_way:
                task.cancel()
            await asyncio.gather(*self._on_their_way, return_exceptions=True)

    async def _ask(self, peer: Peer) -> None:
        probe = shipments.probe(self._tablet, self._link, self._tablet.bounds)
        await self._note(peer, await peer.deliver(probe, _ANSWER_SECONDS))

    async def _watch(self, peer: Peer) -> None:
        while True:
            await asyncio.sleep(_ANSWER_SECONDS / 2)
            if self._on_their_way and self._clock.monotonic() - self._heard_at > _ANSWER_SECONDS / 2:
                await self._ask(peer)

    async def _copy_and_follow(self, peer: Peer) -> None:
        if not self._link.is_source:
            await self._beat()
            for rows, piece in self._pieces():
                if not piece.through_us:
                    await self._copy(peer, rows)
            while self._on_their_way:
                await asyncio.wait(self._on_their_way)
            if not all(piece.through_us for _, piece in self._pieces()):
                raise _NotTaken
        await self._follow(peer)

    async def _copy(self, peer: Peer, rows: RowRange | None) -> None:
        while rows:
            async with self._room(peer):
                pages = shipments.copy_of(self._tablet, self._link, rows, Slices(self._pause))
                async with contextlib.aclosing(pages):
                    async for shipment in pages:
                        if shipment.has_more_parts:
                            await self._deliver(peer, shipment)
                        else:
                            self._start(peer, shipment)
            rows = _after(shipment, rows)

    async def _follow(self, peer: Peer) -> None:
        tablet = self._tablet
        # What lies between the two is not for this peer.
        sent_us = read_us = min(piece.through_us for _, piece in self._pieces())
        while True:
            is_heartbeat = await self._beat()
            rows: RowRange | None = tablet.bounds
            through_us, is_sent, has_more = tablet.last_commit_us, False, False
            while rows and read_us < through_us:
                async with self._room(peer):
                    for known_rows, piece in self._pieces():
                        self._check_kept(known_rows, max(read_us, piece.through_us))
                    through_us = through_us if is_sent else tablet.last_commit_us
                    page = await shipments.changes(tablet, self._link, rows, read_us, through_us, Slices(self._pause))
                    has_more |= page.through_us < through_us
                    page.after_us, through_us, rows = sent_us, page.through_us, _after(page, rows)
                    if is_sent := is_sent or is_heartbeat or bool(page.entries):
                        self._start(peer, page)
            read_us = max(read_us, through_us)
            sent_us = read_us if is_sent else sent_us
            if not has_more:
                await self._rest(read_us)

    async def _rest(self, read_us: int) -> None:
        """Until there is something to send."""
        self._is_resting = True
        try:
            await asyncio.sleep(_GATHER_SECONDS)
            if self._tablet.last_commit_us <= read_us:
                seconds = self._heartbeat_seconds
                await self._tablet.has_applied.wait(seconds - self._clock.monotonic() % seconds + 0.001)
        finally:
            self._is_resting = False
            if not self._on_their_way:
                self._rested_us = self._clock.now_us()

    @property
    def _heartbeat_seconds(self) -> int:
        return _HEARTBEAT_SECONDS + self._peers.user_count // _MOST_HEARTBEATS_PER_SECOND

    async def _beat(self) -> bool:
        """If it is time, log that no later change can have an earlier time. A server's tablets do so in one sync."""
        if (heartbeat := int(self._clock.monotonic() // self._heartbeat_seconds)) == self._heartbeat:
            return False
        # A tablet that can take no more writes has nothing to promise, and still has its backlog to ship.
        with contextlib.suppress(ResourceExhausted, NotServed):
            await self._log_heartbeat(pb.RecordHead(shipped_us={self._link.id: self._shipped_us}))
        self._heartbeat = heartbeat
        return True

    @contextlib.asynccontextmanager
    async def _room(self, peer: Peer) -> AsyncIterator[None]:
        """To read a page."""
        while len(self._on_their_way) >= _SHIPMENTS_AT_ONCE:
            await asyncio.wait(self._on_their_way, return_when=asyncio.FIRST_COMPLETED)
        await peer.budget.acquire(PAGE_BYTES)
        try:
            yield
        finally:
            peer.budget.release(PAGE_BYTES)

    def _start(self, peer: Peer, shipment: pb.Shipment) -> None:
        def finished(task: "asyncio.Task[None]") -> None:
            self._on_their_way.remove(task)
            peer.budget.release(size)
            if not task.cancelled() and (error := task.exception()):
                failure.put_nowait(error)

        failure = self._failure
        if (size := shipment.ByteSize()) > MAX_REQUEST_BYTES - MIB:
            raise _Broken(f"a write to row {brief(shipment.entry_rows[0])} is too large to ship: {size:,} bytes")
        self._on_their_way.append(task := asyncio.create_task(self._deliver(peer, shipment)))
        peer.budget.used_bytes += size
        task.add_done_callback(finished)

    async def _deliver(self, peer: Peer, shipment: pb.Shipment) -> None:
        await self._note(peer, receipts := await peer.deliver(shipment, _SHIPMENT_SECONDS))
        if not all(_has(piece, shipment) for _, receipt in receipts for piece in receipt.received):
            raise _NotTaken
        self._error = ""

    async def _note(self, peer: Peer, receipts: Receipts) -> None:
        link, bounds, self._heard_at = self._link, self._tablet.bounds, self._clock.monotonic()
        for rows, receipt in receipts:
            if receipt.broken:
                raise _Broken(f"the peer has ended the link: {receipt.broken}")
            for piece_rows, piece in received.with_rows(receipt.received, rows.end):
                received.advance(self._known, link.id, piece, piece_rows.end)
        self._shipped_us = max(self._shipped_us, received.through_us(self._known, link.id, bounds))
        if (receipts[0][0].start, receipts[-1][0].end) == bounds:
            self.delivered_us = max(self.delivered_us, min(receipt.delivered_us for _, receipt in receipts))
        if any(receipt.needs_schema for _, receipt in receipts):
            if not link.is_source:
                await peer.send_schema(self._tablet.schema.table, _ANSWER_SECONDS)
            raise _NotTaken

    def _pieces(self) -> list[tuple[RowRange, pb.Received]]:
        bounds = self._tablet.bounds
        return received.with_rows(received.received_in(self._known, self._link.id, bounds), bounds.end)

    def _check_kept(self, rows: RowRange, after_us: int) -> None:
        if (lost_us := lost_through_us(self._tablet.history, rows)) > after_us:
            raise _Broken(
                f"the peer fell behind by more than the backlog: it lacks changes up to {iso_time(lost_us)}, "
                "which the table's history no longer has"
            )


def _has(piece: pb.Received, shipment: pb.Shipment) -> bool:
    if shipment.has_more_parts:
        return (piece.copying_us, piece.parts) == (shipment.through_us, shipment.part + 1)
    return piece.through_us >= (1 if shipment.is_copy else shipment.through_us)


def _after(shipment: pb.Shipment, rows: RowRange) -> RowRange | None:
    end = rows_of(shipment).end
    return rows.intersect(RowRange(end)) if end else None
