"""What the master does unasked: assigns, splits, merges and balances tablets, empties servers, expires snapshots."""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from tabletdb.master.assignment import capacity
from tabletdb.master.assignment.balance import Load, is_hot, next_moves
from tabletdb.master.assignment.merges import Tiny, is_tiny, next_merges
from tabletdb.master.assignment.operations import Operations
from tabletdb.master.metadata import transitions
from tabletdb.master.metadata.catalog import Catalog, Change, is_loaded
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.master.settings import Settings
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import TabletDBError
from tabletdb.protocol.names import TableName
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.protocol.tasks import gather_all, in_slices, run_together

_OPERATIONS_PER_SERVER = 8
# Rates need this long to be measured afresh after tablets have moved.
_SETTLE_SECONDS = 2.0
_REST_AFTER_MOVE_SECONDS = 300.0
_SNAPSHOT_IDLE_SECONDS = 600.0
# Where snapshots' tablets do not all fit, each is served this long in turn, while a reader keeps asking for them.
_SNAPSHOT_TURN_SECONDS = 2.0
# A tablet that fails to load everywhere goes from server to server no faster than this.
_RETRY_SERVER_SECONDS = 10.0
_logger = logging.getLogger(__name__)

# An operation, and the tablets that it keeps busy.
_Step = tuple[list[pb.Tablet], Coroutine[Any, Any, None]]


class _ClusterSnapshot(NamedTuple):
    """Any tablet may have changed since."""

    loads: list[Load]
    # Those that may need splitting or unloading.
    notable: list[int]
    tiny: list[int]
    # Those that their owners cannot load.
    failing: list[int]


class Scheduler:
    def __init__(
        self,
        metadata: Metadata,
        registry: ServerRegistry,
        operations: Operations,
        clock: SteadyClock,
        settings: Settings,
    ) -> None:
        self._settings = settings
        self._metadata = metadata
        self._catalog = metadata.catalog
        self._registry = registry
        self._operations = operations
        self._clock = clock
        self._busy: set[int] = set()
        self._settled_at = clock.monotonic() + _SETTLE_SECONDS
        self._balanced_at: dict[int, float] = {}
        # A snapshot's tablets are served only while someone reads them.
        self._snapshots_used_at: dict[int, float] = {}
        self._snapshots_sought_at: dict[int, float] = {}
        self._tiny_since: dict[int, float] = {}
        # Of snapshots' tablets.
        self._served_since: dict[int, float] = {}

    def use(self, table: pb.Table) -> None:
        if TableName.parse(table.name).is_snapshot:
            self._snapshots_used_at[table.id] = self._snapshots_sought_at[table.id] = self._clock.monotonic()
            self._metadata.changed.notify()

    async def run(self) -> None:
        await run_together(self._keep_assigned(), self._keep_in_shape())

    async def balance(self) -> int:
        """Move tablets until no move is worth it, and count them."""
        moved: set[int] = set()
        while moves := self._moves((await self._look_over(lambda tablet: tablet not in moved)).loads):
            moved.update(tablet.id for tablet, _ in moves)
            await gather_all(*(self._guarded([tablet], self._balance_move(tablet, target)) for tablet, target in moves))
        return len(moved)

    async def _keep_assigned(self) -> None:
        await self._registry.until_heard()
        while True:
            if not (self._waiting() and await self._metadata.update(self._assignments)):
                waiting = len(self._waiting())
                await self._metadata.changed.wait(min(0.02 + waiting / 5000, 1) if waiting else 1)

    def _waiting(self) -> list[pb.Tablet]:
        unowned = self._catalog.owned_by("")
        wanted = {table: self._is_wanted(self._catalog.tables[table]) for table in {t.table for t in unowned}}
        return [
            tablet for tablet in unowned if wanted[tablet.table] and transitions.awaits_owner(self._catalog, tablet)
        ]

    def _is_wanted(self, table: pb.Table) -> bool:
        idle_seconds = self._clock.monotonic() - self._snapshots_used_at.get(table.id, -math.inf)
        return idle_seconds < _SNAPSHOT_IDLE_SECONDS or not TableName.parse(table.name).is_snapshot

    def _assignments(self, catalog: Catalog) -> Change:
        staying = {
            heartbeat.id: heartbeat.tablet_limit for heartbeat in self._registry.answering() if not heartbeat.leaving
        }
        soon_waiting = [
            t for server in self._registry.heartbeats if server not in staying for t in catalog.owned_by(server)
        ]
        tablets = capacity.first_in_line(catalog, self._waiting(), soon_waiting, staying)
        owners = capacity.owners_for(catalog, tablets, self._registry.choices())
        # A drained server is better than none, for a table.
        left = [tablet for tablet in tablets if tablet.id not in owners and tablet.table not in catalog.snapshots]
        usable = self._registry.usable()
        owners |= capacity.owners_for(catalog, left, [{s: limit for s, limit in staying.items() if s not in usable}])
        return transitions.assign(catalog, owners, self._clock.now_us())

    async def _keep_in_shape(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                now = self._clock.monotonic()
                self._balanced_at = {
                    t: at for t, at in self._balanced_at.items() if now - at < _REST_AFTER_MOVE_SECONDS
                }
                snapshot = await self._look_over(lambda tablet: tablet not in self._balanced_at)
                self._tiny_since = {tablet: self._tiny_since.get(tablet, now) for tablet in snapshot.tiny}
                self._served_since = {tablet: self._served_since.get(tablet, now) for tablet in snapshot.notable}
                room = _OPERATIONS_PER_SERVER * len(self._registry.heartbeats) - len(self._busy)
                for subjects, operation in islice(self._due(snapshot), max(room, 0)):
                    self._busy.update(tablet.id for tablet in subjects)
                    group.create_task(self._guarded(subjects, operation))
                await self._expire_snapshots()
                tablets = len(self._catalog.tablets)
                await asyncio.sleep(max(0.1, min(tablets / 2000, 1), tablets / 10_000))

    def _due(self, snapshot: _ClusterSnapshot) -> Iterator[_Step]:
        """Lazily, so that each tablet is marked busy before the next is chosen."""
        yield from self._handovers(snapshot.failing)
        yield from self._evacuations()
        yield from self._evictions()
        yield from self._splits_and_reloads(snapshot)
        yield from self._merges()
        if not self._busy and self._clock.monotonic() >= self._settled_at:
            for tablet, target in self._moves(snapshot.loads):
                yield [tablet], self._balance_move(tablet, target)

    def _splits_and_reloads(self, snapshot: _ClusterSnapshot) -> Iterator[_Step]:
        if not snapshot.notable:
            return
        now, now_us = self._clock.monotonic(), self._clock.now_us()
        rates: defaultdict[str, float] = defaultdict(float)
        for load in snapshot.loads:
            rates[load.server] += load.rate
        total_rate, usable = sum(rates.values()), self._registry.limits()
        may_split = capacity.has_room(self._catalog, usable, 1)
        room = capacity.room_for_tables(self._catalog, self._registry.choices()[0])
        targets = [server for server in room if room[server] > 0]
        for tablet in filter(None, map(self._catalog.tablets.get, snapshot.notable)):
            if not (report := self._steady_report(tablet)):
                continue
            pinned = tablet.pinned_until_us > now_us
            if tablet.table in self._catalog.snapshots:
                if report.reads_per_second > 0.01:
                    self._snapshots_used_at[tablet.table] = now
                elif not self._is_wanted(self._catalog.tables[tablet.table]):
                    yield [tablet], self._operations.move(tablet, "", "nobody is reading the snapshot")
            elif report.needs_reload:
                yield [tablet], self._operations.move(tablet, tablet.owner, "to renew its working copy")
            elif report.size_middle and may_split:
                reason, target = f"it grew to {report.bytes:,} bytes", tablet.owner if pinned else None
                yield [tablet], self._operations.split(tablet, report.size_middle, pb.Tablet.SIZE, reason, target)
            elif (
                report.load_middle > tablet.start
                and may_split
                and targets
                and not pinned
                and is_hot(rate := _rate(report), total_rate, len(usable))
            ):
                coolest = min(targets, key=rates.__getitem__)
                reason = f"it was hot, at {rate:,.0f} rows a second"
                yield [tablet], self._operations.split(tablet, report.load_middle, pb.Tablet.LOAD, reason, coolest)

    def _merges(self) -> Iterator[_Step]:
        now, tablets = self._clock.monotonic(), self._catalog.tablets
        lasting = (
            (t, now - at) for t, at in self._tiny_since.items() if now - at >= self._settings.merge_after_seconds
        )
        tiny = [Tiny(tablets[tablet], seconds) for tablet, seconds in lasting if tablet in tablets]
        for lower, upper in next_merges(tiny, self._settings):
            if self._steady_report(lower) and self._steady_report(upper):
                yield [lower, upper], self._operations.merge(lower, upper, upper.start_cause, "both were tiny and cold")

    def _handovers(self, failing: list[int]) -> Iterator[_Step]:
        """A tablet that its owner cannot load goes to a server that has not failed lately, if there is one."""
        tablets = [t for t in map(self._catalog.tablets.get, failing) if t and self._is_idle(t) and not is_loaded(t)]
        for owner in sorted({tablet.owner for tablet in tablets}):
            owned = [tablet for tablet in tablets if tablet.owner == owner]
            choices = self._registry.choices()[0], self._registry.limits(_RETRY_SERVER_SECONDS)
            others = [{server: limit for server, limit in choice.items() if server != owner} for choice in choices]
            targets = capacity.owners_for(self._catalog, owned, others)
            for tablet in owned:
                if (report := self._registry.report_of(tablet)) and tablet.id in targets:
                    yield [tablet], self._operations.move(tablet, targets[tablet.id], report.error)

    def _evacuations(self) -> Iterator[_Step]:
        usable = self._registry.usable()
        for heartbeat in self._registry.answering():
            if heartbeat.id not in usable and (
                tablets := list(filter(self._is_idle, self._catalog.owned_by(heartbeat.id)))
            ):
                targets = capacity.owners_for(self._catalog, tablets, self._registry.choices())
                reason = "its server is shutting down" if heartbeat.leaving else "its server was drained"
                for tablet in tablets:
                    if heartbeat.leaving or tablet.id in targets or tablet.table in self._catalog.snapshots:
                        yield [tablet], self._operations.move(tablet, targets.get(tablet.id, ""), reason)

    def _evictions(self) -> Iterator[_Step]:
        """Snapshots' tablets give way to those of tables at once, and to each other in turn."""
        if not (snapshots := self._catalog.snapshots):
            return
        now = self._clock.monotonic()
        room = capacity.free_room(
            self._catalog, {heartbeat.id: heartbeat.tablet_limit for heartbeat in self._registry.answering()}
        )
        sought = [table for table, at in self._snapshots_sought_at.items() if now - at < _SNAPSHOT_TURN_SECONDS]
        waiting = sum(self._catalog.count_of_table_owned_by(table, "") for table in sought)
        waiting -= sum(max(room[server], 0) for server in self._registry.usable())
        for server, free in room.items():
            if free >= 0 and waiting <= 0:
                continue
            held = [tablet for tablet in self._catalog.owned_by(server) if tablet.table in snapshots]
            idle = sorted(filter(self._is_idle, held), key=lambda t: self._served_since.get(t.id, now))
            excess = -free - (len(held) - len(idle))
            waiting -= len(held) - len(idle)
            for tablet in idle:
                if excess > 0:
                    excess -= 1
                elif waiting > 0 and now - self._served_since.get(tablet.id, now) > _SNAPSHOT_TURN_SECONDS:
                    waiting -= 1
                else:
                    break
                yield [tablet], self._operations.move(tablet, "", "another tablet needs its room")

    def _is_idle(self, tablet: pb.Tablet) -> bool:
        """Whether no operation on it is under way."""
        return tablet.id not in self._busy and not tablet.HasField("plan")

    def _steady_report(self, tablet: pb.Tablet) -> pb.TabletReport | None:
        """None unless the tablet is being served with nothing under way."""
        report = self._registry.report_of(tablet)
        return report if report and report.serving and self._is_idle(tablet) and is_loaded(tablet) else None

    async def _look_over(self, may_move: Callable[[int], bool]) -> _ClusterSnapshot:
        now_us, snapshots = self._clock.now_us(), self._catalog.snapshots
        snapshot = _ClusterSnapshot([], [], [], [])
        async for tablets in in_slices(list(self._catalog.tablets.values())):
            for tablet in tablets:
                if report := self._steady_report(tablet):
                    pinned, rate = tablet.pinned_until_us > now_us, _rate(report)
                    movable = not pinned and may_move(tablet.id)
                    snapshot.loads.append(Load(tablet.id, tablet.owner, report.bytes, rate, movable))
                    if report.size_middle or report.load_middle or report.needs_reload or tablet.table in snapshots:
                        snapshot.notable.append(tablet.id)
                    elif not pinned and is_tiny(report.bytes, rate, self._settings):
                        snapshot.tiny.append(tablet.id)
                elif tablet.owner:
                    snapshot.loads.append(Load(tablet.id, tablet.owner, tablet.checkpoint.bytes, 0, False))
                    if (report := self._registry.report_of(tablet)) and report.fails_here:
                        snapshot.failing.append(tablet.id)
        return snapshot

    def _moves(self, loads: list[Load]) -> list[tuple[pb.Tablet, str]]:
        servers = self._registry.usable()
        most = max(1, min(len(loads) // 10, _OPERATIONS_PER_SERVER * len(servers), 64))
        moves = next_moves(loads, servers, most, capacity.free_room(self._catalog, self._registry.choices()[0]))
        current = ((self._catalog.tablets.get(tablet), target) for tablet, target in moves)
        return [(tablet, target) for tablet, target in current if tablet and self._steady_report(tablet)]

    async def _balance_move(self, tablet: pb.Tablet, target: str) -> None:
        self._balanced_at[tablet.id] = self._clock.monotonic()
        await self._operations.move(tablet, target, "to balance the servers")

    async def _guarded(self, tablets: list[pb.Tablet], operation: Coroutine[Any, Any, None]) -> None:
        self._busy.update(tablet.id for tablet in tablets)
        try:
            await operation
        except TabletDBError as error:
            _logger.info("tablet %d stays as it is for now: %s", tablets[0].id, error)
            await asyncio.sleep(0.2)
        finally:
            self._busy.difference_update(tablet.id for tablet in tablets)
            self._settled_at = self._clock.monotonic() + _SETTLE_SECONDS

    async def _expire_snapshots(self) -> None:
        now_us = self._clock.lasted_us()
        self._snapshots_used_at = {t: at for t, at in self._snapshots_used_at.items() if t in self._catalog.tables}
        self._snapshots_sought_at = {t: at for t, at in self._snapshots_sought_at.items() if t in self._catalog.tables}
        for table in [table for table in self._catalog.tables.values() if 0 < table.expires_us <= now_us]:
            await self._metadata.update(partial(_drop_unchanged, table))


def _drop_unchanged(table: pb.Table, catalog: Catalog) -> Change:
    return Change(delete=[table, *catalog.tablets_of(table.id)]) if catalog.tables.get(table.id) is table else Change()


def _rate(report: pb.TabletReport) -> float:
    return report.reads_per_second + report.writes_per_second
