"""The tablet servers: admits those that appear, keeps their assignments current, and fences those that are lost."""

import asyncio
import copy
import logging
from collections import deque

from tabletdb.lock.service import LockService
from tabletdb.master.metadata import transitions
from tabletdb.master.metadata.catalog import Catalog, Change, Record
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.master.servers.heartbeat import Heartbeat
from tabletdb.master.settings import Settings
from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import NotFound
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.protocol.tasks import Signal
from tabletdb.rpc.methods import Network
from tabletdb.storage.fencing import fence
from tabletdb.storage.stores.store import Store

# For this long after its loads failed, a server gets tablets only if the others are full.
_AVOID_SECONDS = 300.0
# Where each group is a segment, a busy log always has new ones.
_REACH_SECONDS = {True: 0.25, False: 5.0}
_logger = logging.getLogger(__name__)


class ServerRegistry:
    def __init__(
        self,
        metadata: Metadata,
        store: Store,
        locks: LockService,
        network: Network,
        clock: SteadyClock,
        settings: Settings,
    ) -> None:
        # Every server that METADATA does not record as fenced.
        self.heartbeats: dict[str, Heartbeat] = {}
        self.reported = Signal()
        # The servers that the lock service lists; None while that is unknown.
        self.listed: set[str] | None = None
        # The addresses of the latest servers that ended unannounced in this term, and when.
        self._lost: deque[tuple[str, float]] = deque(maxlen=transitions.LOSSES_KEPT)
        self._metadata = metadata
        self._catalog = metadata.catalog
        self._store = store
        self._locks = locks
        self._network = network
        self._clock = clock
        self._settings = settings
        self._version = self._peers_version = 1
        self.peers: list[str] = []
        metadata.listeners.append(self._on_change)

    def answering(self) -> list[Heartbeat]:
        return sorted(
            (heartbeat for heartbeat in self.heartbeats.values() if heartbeat.answers),
            key=lambda heartbeat: heartbeat.address,
        )

    def usable(self) -> list[str]:
        """The servers that may be given tablets. Drained ones serve only if no other can."""
        staying = [heartbeat for heartbeat in self.answering() if not heartbeat.leaving]
        drained = set(self._catalog.cluster.drained)
        return [heartbeat.id for heartbeat in staying if heartbeat.address not in drained] or [
            heartbeat.id for heartbeat in staying
        ]

    def limits(self, without_failures_for: float = 0) -> dict[str, int]:
        """The most tablets that each usable server may hold, if its loads have not failed within those seconds."""
        heartbeats = (self.heartbeats[server] for server in self.usable())
        return {
            heartbeat.id: heartbeat.tablet_limit
            for heartbeat in heartbeats
            if heartbeat.load_failure_age_seconds >= without_failures_for
        }

    def choices(self) -> list[dict[str, int]]:
        """The limits of the usable servers: first of those that load tablets well, then of all."""
        return [self.limits(_AVOID_SECONDS), self.limits()]

    def at(self, address: str) -> Heartbeat:
        for heartbeat in self.answering():
            if heartbeat.address in (address, address.replace("localhost:", "127.0.0.1:")):
                return heartbeat
        known = ", ".join(heartbeat.address for heartbeat in self.answering()[:10]) or "none"
        raise NotFound(f"no tablet server is at {address[:100]!r} (there are: {known})")

    def report_of(self, tablet: pb.Tablet) -> pb.TabletReport | None:
        heartbeat = self.heartbeats.get(tablet.owner)
        return heartbeat.tablet_report(tablet) if heartbeat else None

    def loss_ages(self) -> dict[str, float]:
        return {address: self._clock.monotonic() - at for address, at in self._lost}

    def is_heard(self) -> bool:
        """A new master does not know yet which servers answer."""
        return not any(
            not server.fenced
            and not ((heartbeat := self.heartbeats.get(server.id)) and (heartbeat.report or heartbeat.silent_seconds))
            for server in self._catalog.servers.values()
        )

    async def until_heard(self) -> None:
        while not self.is_heard():
            await self.reported.wait(0.05)

    async def until_informed(self, servers: set[str] | None = None) -> None:
        """Return once each of these servers, or of all, has applied its present assignment or has been fenced."""
        await self.until_heard()
        wanted = {
            heartbeat.id: heartbeat.wanted_version
            for heartbeat in self.heartbeats.values()
            if servers is None or heartbeat.id in servers
        }
        await self.reported.until(
            lambda: all(
                server not in self.heartbeats or self.heartbeats[server].version >= wanted[server] for server in wanted
            )
        )

    async def run(self) -> None:
        patience = self._settings.session_timeout_seconds
        async with asyncio.TaskGroup() as watchers:
            while True:
                members = self._locks.servers()
                listed_before = self.listed or set()
                self.listed = None if members is None else {member.id for member in members}
                for gone in sorted(listed_before.difference(self.listed or ()) & self.heartbeats.keys()):
                    self.heartbeats[gone].call_now()
                new = [
                    pb.Server(id=m.id, address=m.address) for m in members or () if m.id not in self._catalog.servers
                ]
                if new:
                    await self._admit(new)
                unwatched = [s for s in self._catalog.servers.values() if not s.fenced and s.id not in self.heartbeats]
                for server in unwatched:
                    _logger.info("tablet server %s is at %s", server.id, server.address)
                    self.heartbeats[server.id] = heartbeat = Heartbeat(
                        server, self._network, self._clock, self.reported, patience
                    )
                    watchers.create_task(self._attend(heartbeat))
                if unwatched:
                    self._update_peers()
                await asyncio.sleep(max(0.02, len(self.heartbeats) / 2000))

    async def record_log_reach(self) -> None:
        """Keep in METADATA how many segments each log has had, so that recovery misses them if they go."""

        def decide(catalog: Catalog) -> Change:
            change = Change()
            for heartbeat in self.heartbeats.values():
                if heartbeat.report and heartbeat.report.log_segments > catalog.servers[heartbeat.id].log_segments:
                    server = copy.copy(catalog.servers[heartbeat.id])
                    server.log_segments = heartbeat.report.log_segments
                    change.put.append(server)
            return change

        while True:
            await asyncio.sleep(_REACH_SECONDS[self._store.appendable])
            await self._metadata.update(decide)

    async def fence(self, server: str, reason: str) -> None:
        while True:
            try:
                await fence(self._store, server)
                break
            except OSError as error:
                _logger.warning("could not fence server %s: %s", server, error)
                await asyncio.sleep(1)
        report = self.heartbeats[server].report if server in self.heartbeats else None
        await self._metadata.update(
            lambda catalog: transitions.fenced(catalog, server, reason, self._clock.now_us(), report)
        )

    async def _admit(self, servers: list[pb.Server]) -> None:
        def decide(catalog: Catalog) -> Change:
            return Change([server for server in servers if server.id not in catalog.servers])

        await self._metadata.update(decide)

    async def _attend(self, heartbeat: Heartbeat) -> None:
        reason = await heartbeat.run(self._assignment, self._heartbeat_seconds, self._verdict)
        heartbeat.close()
        if heartbeat.report and not heartbeat.leaving:
            self._lost.append((heartbeat.address, self._clock.monotonic()))
        if self._catalog.count_owned_by(heartbeat.id):
            measures.totals.fenced_servers += 1
            _logger.warning("fencing tablet server %s at %s: %s", heartbeat.id, heartbeat.address, reason)
        else:
            _logger.info("tablet server %s at %s has gone: %s", heartbeat.id, heartbeat.address, reason)
        await self.fence(heartbeat.id, reason)

    def _heartbeat_seconds(self) -> float:
        """A heartbeat costs the master for each server, and both ends for each tablet."""
        return max(0.25, min(len(self._catalog.tablets) / 1000, 1), len(self.heartbeats) / 250)

    def _verdict(self, heartbeat: Heartbeat) -> str | None:
        """Why a server is to be fenced, if it is, when its last call failed or showed that its lease has lapsed."""
        if not heartbeat.silent_seconds:
            # When the store itself is back after an outage, every server needs a moment to notice.
            settled = self._clock.monotonic() - self._settings.session_timeout_seconds
            others_reach_it = any(other.answers and other.leased_since < settled for other in self.heartbeats.values())
            return "it cannot reach the store" if others_reach_it else None
        if self.listed is not None and heartbeat.id not in self.listed:
            return "it lost its lock and did not answer"
        refuses = heartbeat.refused and heartbeat.report is not None
        if not refuses and heartbeat.silent_seconds < self._settings.session_timeout_seconds:
            return None
        # While no server answers it may be the master that is cut off, and there is nowhere to recover to.
        if any(other.answers and other.answered_at >= heartbeat.failing_since for other in self.heartbeats.values()):
            return "it refused connections" if refuses else f"it did not answer for {heartbeat.silent_seconds:.0f} s"
        return None

    def _assignment(self, heartbeat: Heartbeat) -> pb.Assignment:
        metadata = self._metadata
        assignment = pb.Assignment(
            cluster=metadata.root.cluster,
            server=heartbeat.id,
            master_address=metadata.root.address,
            generation=metadata.generation,
            version=self._version,
            clock=self._clock.reading(),
        )
        if heartbeat.peers_version < self._peers_version:
            assignment.peers.extend(self.peers)
        if heartbeat.version < heartbeat.wanted_version:
            tablets = self._catalog.owned_by(heartbeat.id)
            assignment.whole = True
            assignment.tablets.extend(tablets)
            assignment.tables.extend(self._catalog.tables[table] for table in sorted({t.table for t in tablets}))
            assignment.tokens.extend(self._catalog.tokens.values())
            assignment.link_secrets.extend(self._catalog.link_secrets.values())
            assignment.split_bytes = self._settings.split_bytes
        return assignment

    def _on_change(self, change: Change, replaced: list[pb.Tablet]) -> None:
        self._version += 1
        before = {tablet.id: tablet for tablet in replaced}
        affected: set[str] = set()
        for record in (*change.put, *change.delete):
            affected |= self._affected_by(record, before)
            if isinstance(record, pb.Server) and record.fenced and (heartbeat := self.heartbeats.pop(record.id, None)):
                heartbeat.close()
                self._update_peers()
                self.reported.notify()
        # An owner hears what it has attached only to let go of the files, so that waits for its next heartbeat.
        for old in replaced:
            new, heartbeat = self._catalog.tablets.get(old.id), self.heartbeats.get(old.owner)
            if new and heartbeat and len(new.load_files) < len(old.load_files):
                heartbeat.wanted_version = self._version
        for server in sorted(affected):
            if heartbeat := self.heartbeats.get(server):
                heartbeat.outdate(self._version)

    def _affected_by(self, record: Record, before: dict[int, pb.Tablet]) -> set[str]:
        if isinstance(record, pb.Token | pb.LinkSecret):
            return set(self.heartbeats)
        if isinstance(record, pb.Table):
            return {tablet.owner for tablet in self._catalog.tablets_of(record.id)}
        if not isinstance(record, pb.Tablet):
            return set()
        old, new = before.get(record.id), self._catalog.tablets.get(record.id)
        if old and new and _orders(old) == _orders(new) and len(new.load_files) <= len(old.load_files):
            return set()
        return {tablet.owner for tablet in (old, new) if tablet}

    def _update_peers(self) -> None:
        """No hurry: they go with the next heartbeats."""
        self.peers = sorted({heartbeat.address for heartbeat in self.heartbeats.values()})
        self._version = self._peers_version = self._version + 1


def _orders(tablet: pb.Tablet) -> tuple[str, int, bool, bool, int]:
    """What an owner acts on. It need not hear back the checkpoints that it proposed."""
    return tablet.owner, tablet.epoch, tablet.HasField("plan"), tablet.salvage, tablet.history_floor_us
