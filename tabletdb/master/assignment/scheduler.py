"""What the master should do unasked: which tablets to assign, split, merge and move. It changes nothing."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from tabletdb.master.assignment import capacity
from tabletdb.master.assignment.balance import Load, is_hot, next_moves
from tabletdb.master.assignment.merges import Tiny, is_tiny, next_merges
from tabletdb.master.metadata import transitions
from tabletdb.master.metadata.catalog import Catalog, Change, is_loaded
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.master.settings import Settings
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.names import TableName
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.protocol.tasks import in_slices

_OPERATIONS_PER_SERVER = 8
_SNAPSHOT_IDLE_SECONDS = 600.0
# Where snapshots' tablets do not all fit, each is served this long in turn, while a reader keeps asking for them.
_SNAPSHOT_TURN_SECONDS = 2.0
# A tablet that fails to load everywhere goes from server to server no faster than this.
_RETRY_SERVER_SECONDS = 10.0
_FOR_BALANCE = "to balance the servers"


class Move(NamedTuple):
    tablet: pb.Tablet
    # Empty only unloads it.
    target: str
    reason: str

    @property
    def is_for_balance(self) -> bool:
        return self.reason == _FOR_BALANCE


class Split(NamedTuple):
    tablet: pb.Tablet
    key: bytes
    cause: "pb.Tablet.Cause"
    reason: str
    target: str | None


class Merge(NamedTuple):
    lower: pb.Tablet
    upper: pb.Tablet
    reason: str


Step = Move | Split | Merge


def tablets_of(step: Step) -> list[int]:
    return [step.lower.id, step.upper.id] if isinstance(step, Merge) else [step.tablet.id]


@dataclass
class History:
    """What the master has seen and done lately, by tablet or table id. Times are monotonic."""

    # Until then, rates are still being measured afresh after tablets have moved.
    settled_at: float
    # Those with a step under way.
    busy: set[int] = field(default_factory=set)
    balanced_at: dict[int, float] = field(default_factory=dict)
    tiny_since: dict[int, float] = field(default_factory=dict)
    # A snapshot's tablets are served only while someone reads them.
    snapshots_used_at: dict[int, float] = field(default_factory=dict)
    snapshots_sought_at: dict[int, float] = field(default_factory=dict)
    served_since: dict[int, float] = field(default_factory=dict)
    # By table, how many calls are taking it off its servers.
    withheld: Counter[int] = field(default_factory=Counter)


class ClusterSnapshot(NamedTuple):
    """Any tablet may have changed since."""

    loads: list[Load]
    # Those that may need splitting or unloading.
    notable: list[int]
    tiny: list[int]
    # Those that their owners cannot load.
    failing: list[int]
    # The tables that are snapshots, and are being read.
    read_snapshots: set[int]


class Scheduler:
    def __init__(
        self, catalog: Catalog, registry: ServerRegistry, history: History, clock: SteadyClock, settings: Settings
    ) -> None:
        self._catalog = catalog
        self._registry = registry
        self._history = history
        self._clock = clock
        self._settings = settings

    def waiting(self) -> list[pb.Tablet]:
        unowned = self._catalog.owned_by("")
        wanted = {table: self.is_wanted(self._catalog.tables[table]) for table in {t.table for t in unowned}}
        return [
            tablet for tablet in unowned if wanted[tablet.table] and transitions.awaits_owner(self._catalog, tablet)
        ]

    def is_wanted(self, table: pb.Table) -> bool:
        if table.id in self._history.withheld:
            return False
        idle_seconds = self._clock.monotonic() - self._history.snapshots_used_at.get(table.id, -math.inf)
        return idle_seconds < _SNAPSHOT_IDLE_SECONDS or not TableName.parse(table.name).is_snapshot

    def assignments(self, catalog: Catalog) -> Change:
        staying = {
            heartbeat.id: heartbeat.tablet_limit for heartbeat in self._registry.answering() if not heartbeat.leaving
        }
        soon_waiting = [
            t for server in self._registry.heartbeats if server not in staying for t in catalog.owned_by(server)
        ]
        tablets = capacity.first_in_line(catalog, self.waiting(), soon_waiting, staying)
        owners = capacity.owners_for(catalog, tablets, self._registry.choices())
        # A drained server is better than none, for a table.
        left = [tablet for tablet in tablets if tablet.id not in owners and tablet.table not in catalog.snapshots]
        usable = self._registry.usable()
        owners |= capacity.owners_for(catalog, left, [{s: limit for s, limit in staying.items() if s not in usable}])
        return transitions.assign(catalog, owners, self._clock.now_us())

    def steps(self, snapshot: ClusterSnapshot) -> list[Step]:
        """The most urgent first, at most one for each tablet, and no more than the servers can do at once."""
        room = _OPERATIONS_PER_SERVER * len(self._registry.heartbeats) - len(self._history.busy)
        steps: list[Step] = []
        taken: set[int] = set()
        kinds = self._handovers(snapshot.failing), self._evacuations(), self._evictions()
        for step in chain(*kinds, self._splits_and_reloads(snapshot), self._merges()):
            if len(steps) >= room:
                break
            if taken.isdisjoint(tablets_of(step)):
                taken.update(tablets_of(step))
                steps.append(step)
        if not steps and not self._history.busy and self._clock.monotonic() >= self._history.settled_at:
            steps += self.moves(snapshot.loads)[: max(room, 0)]
        return steps

    def _splits_and_reloads(self, snapshot: ClusterSnapshot) -> Iterator[Step]:
        if not snapshot.notable:
            return
        now_us = self._clock.now_us()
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
                if not self.is_wanted(self._catalog.tables[tablet.table]):
                    yield Move(tablet, "", "nobody is reading the snapshot")
            elif report.needs_reload:
                yield Move(tablet, tablet.owner, "to renew its working copy")
            elif report.size_middle and may_split:
                reason, target = f"it grew to {report.bytes:,} bytes", tablet.owner if pinned else None
                yield Split(tablet, report.size_middle, pb.Tablet.SIZE, reason, target)
            elif (
                report.load_middle > tablet.start
                and may_split
                and targets
                and not pinned
                and is_hot(rate := _rate(report), total_rate, len(usable))
            ):
                coolest = min(targets, key=rates.__getitem__)
                reason = f"it was hot, at {rate:,.0f} rows a second"
                yield Split(tablet, report.load_middle, pb.Tablet.LOAD, reason, coolest)

    def _merges(self) -> Iterator[Step]:
        now, tablets = self._clock.monotonic(), self._catalog.tablets
        lasting = (
            (t, now - at)
            for t, at in self._history.tiny_since.items()
            if now - at >= self._settings.merge_after_seconds
        )
        tiny = [Tiny(tablets[tablet], seconds) for tablet, seconds in lasting if tablet in tablets]
        for lower, upper in next_merges(tiny, self._settings):
            if self._steady_report(lower) and self._steady_report(upper):
                yield Merge(lower, upper, "both were tiny and cold")

    def _handovers(self, failing: list[int]) -> Iterator[Step]:
        """A tablet that its owner cannot load goes to a server that has not failed lately, if there is one."""
        tablets = [t for t in map(self._catalog.tablets.get, failing) if t and self._is_idle(t) and not is_loaded(t)]
        for owner in sorted({tablet.owner for tablet in tablets}):
            owned = [tablet for tablet in tablets if tablet.owner == owner]
            choices = self._registry.choices()[0], self._registry.limits(_RETRY_SERVER_SECONDS)
            others = [{server: limit for server, limit in choice.items() if server != owner} for choice in choices]
            targets = capacity.owners_for(self._catalog, owned, others)
            for tablet in owned:
                if (report := self._registry.report_of(tablet)) and tablet.id in targets:
                    yield Move(tablet, targets[tablet.id], report.error)

    def _evacuations(self) -> Iterator[Step]:
        usable = self._registry.usable()
        for heartbeat in self._registry.answering():
            if heartbeat.id not in usable and (
                tablets := list(filter(self._is_idle, self._catalog.owned_by(heartbeat.id)))
            ):
                targets = capacity.owners_for(self._catalog, tablets, self._registry.choices())
                reason = "its server is shutting down" if heartbeat.leaving else "its server was drained"
                for tablet in tablets:
                    if heartbeat.leaving or tablet.id in targets or tablet.table in self._catalog.snapshots:
                        yield Move(tablet, targets.get(tablet.id, ""), reason)

    def _evictions(self) -> Iterator[Step]:
        """Snapshots' tablets give way to those of tables at once, and to each other in turn."""
        if not (snapshots := self._catalog.snapshots):
            return
        now = self._clock.monotonic()
        room = capacity.free_room(
            self._catalog, {heartbeat.id: heartbeat.tablet_limit for heartbeat in self._registry.answering()}
        )
        sought = [table for table, at in self._history.snapshots_sought_at.items() if now - at < _SNAPSHOT_TURN_SECONDS]
        waiting = sum(self._catalog.count_of_table_owned_by(table, "") for table in sought)
        waiting -= sum(max(room[server], 0) for server in self._registry.usable())
        for server, free in room.items():
            if free >= 0 and waiting <= 0:
                continue
            held = [tablet for tablet in self._catalog.owned_by(server) if tablet.table in snapshots]
            idle = sorted(filter(self._is_idle, held), key=lambda t: self._history.served_since.get(t.id, now))
            excess = -free - (len(held) - len(idle))
            waiting -= len(held) - len(idle)
            for tablet in idle:
                if excess > 0:
                    excess -= 1
                elif waiting > 0 and now - self._history.served_since.get(tablet.id, now) > _SNAPSHOT_TURN_SECONDS:
                    waiting -= 1
                else:
                    break
                yield Move(tablet, "", "another tablet needs its room")

    def _is_idle(self, tablet: pb.Tablet) -> bool:
        """Whether no operation on it is under way."""
        return tablet.id not in self._history.busy and not tablet.HasField("plan")

    def _steady_report(self, tablet: pb.Tablet) -> pb.TabletReport | None:
        """None unless the tablet is being served with nothing under way."""
        report = self._registry.report_of(tablet)
        return report if report and report.serving and self._is_idle(tablet) and is_loaded(tablet) else None

    async def look_over(self, may_move: Callable[[int], bool]) -> ClusterSnapshot:
        now_us, snapshots = self._clock.now_us(), self._catalog.snapshots
        snapshot = ClusterSnapshot([], [], [], [], set())
        async for tablets in in_slices(list(self._catalog.tablets.values())):
            for tablet in tablets:
                if report := self._steady_report(tablet):
                    pinned, rate = tablet.pinned_until_us > now_us, _rate(report)
                    if tablet.table in snapshots and report.reads_per_second > 0.01:
                        snapshot.read_snapshots.add(tablet.table)
                    movable = not pinned and may_move(tablet.id)
                    snapshot.loads.append(Load(tablet.id, tablet.owner, report.bytes, rate, movable))
                    if report.size_middle or report.load_middle or report.needs_reload or tablet.table in snapshots:
                        snapshot.notable.append(tablet.id)
                    elif not (pinned or tablet.load_files) and is_tiny(
                        report.bytes + report.history_bytes, rate, self._settings
                    ):
                        snapshot.tiny.append(tablet.id)
                elif tablet.owner:
                    snapshot.loads.append(Load(tablet.id, tablet.owner, tablet.checkpoint.bytes, 0, False))
                    if (report := self._registry.report_of(tablet)) and report.fails_here:
                        snapshot.failing.append(tablet.id)
        return snapshot

    def moves(self, loads: list[Load]) -> list[Move]:
        servers = self._registry.usable()
        most = max(1, min(len(loads) // 10, _OPERATIONS_PER_SERVER * len(servers), 64))
        moves = next_moves(loads, servers, most, capacity.free_room(self._catalog, self._registry.choices()[0]))
        current = ((self._catalog.tablets.get(tablet), target) for tablet, target in moves)
        return [
            Move(tablet, target, _FOR_BALANCE) for tablet, target in current if tablet and self._steady_report(tablet)
        ]


def _rate(report: pb.TabletReport) -> float:
    return report.reads_per_second + report.writes_per_second
