"""What the master does unasked: assigns tablets, empties leaving servers, splits, balances and expires snapshots."""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from itertools import islice
from typing import Any

from tabletdb.master import transitions
from tabletdb.master.balance import Load, is_hot, next_moves, place
from tabletdb.master.catalog import Catalog, Change, is_loaded
from tabletdb.master.fleet import Fleet
from tabletdb.master.metadata import Metadata
from tabletdb.master.operations import Operations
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
_logger = logging.getLogger(__name__)


class Steward:
    def __init__(self, metadata: Metadata, fleet: Fleet, operations: Operations, clock: SteadyClock) -> None:
        self._metadata = metadata
        self._catalog = metadata.catalog
        self._fleet = fleet
        self._operations = operations
        self._clock = clock
        self._busy: set[int] = set()
        self._settled_at = clock.monotonic() + _SETTLE_SECONDS
        self._balanced_at: dict[int, float] = {}
        # A snapshot's tablets are served only while someone reads them.
        self._snapshots_used_at: dict[int, float] = {}

    def use(self, table: pb.Table) -> None:
        if TableName.parse(table.name).is_snapshot:
            self._snapshots_used_at[table.id] = self._clock.monotonic()
            self._metadata.changed.notify()

    async def run(self) -> None:
        await run_together(self._keep_assigned(), self._keep_in_shape())

    async def balance(self) -> int:
        """Move tablets until no move is worth it, and count them."""
        moved: set[int] = set()
        while moves := self._moves((await self._survey(lambda tablet: tablet not in moved))[0]):
            moved.update(tablet.id for tablet, _ in moves)
            await gather_all(*(self._guarded(tablet, self._balance_move(tablet, target)) for tablet, target in moves))
        return len(moved)

    async def _keep_assigned(self) -> None:
        await self._fleet.until_heard()
        while True:
            if not (self._waiting() and await self._metadata.update(self._assignments)):
                await self._metadata.changed.wait(0.02 if self._waiting() else 1)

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
        if not (servers := self._fleet.usable()):
            return Change()
        return transitions.assign(catalog, place(catalog, self._waiting(), servers), self._clock.now_us())

    async def _keep_in_shape(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                now = self._clock.monotonic()
                self._balanced_at = {
                    t: at for t, at in self._balanced_at.items() if now - at < _REST_AFTER_MOVE_SECONDS
                }
                loads, notable = await self._survey(lambda tablet: tablet not in self._balanced_at)
                room = _OPERATIONS_PER_SERVER * len(self._fleet.links) - len(self._busy)
                for tablet, operation in islice(self._due(loads, notable), max(room, 0)):
                    self._busy.add(tablet.id)
                    group.create_task(self._guarded(tablet, operation))
                await self._expire_snapshots()
                tablets = len(self._catalog.tablets)
                await asyncio.sleep(max(0.1, min(tablets / 2000, 1), tablets / 10_000))

    def _due(self, loads: list[Load], notable: list[int]) -> Iterator[tuple[pb.Tablet, Coroutine[Any, Any, None]]]:
        """Lazily, so that each tablet is marked busy before the next is chosen."""
        yield from self._evacuations()
        now, now_us = self._clock.monotonic(), self._clock.now_us()
        rates: defaultdict[str, float] = defaultdict(float)
        for load in loads:
            rates[load.server] += load.rate
        total_rate, usable, snapshots = sum(rates.values()), self._fleet.usable(), self._snapshots()
        for tablet in filter(None, map(self._catalog.tablets.get, notable)):
            if not (report := self._steady_report(tablet)):
                continue
            pinned = tablet.pinned_until_us > now_us
            if tablet.table in snapshots:
                if report.reads_per_second > 0.01:
                    self._snapshots_used_at[tablet.table] = now
                elif not self._is_wanted(self._catalog.tables[tablet.table]):
                    yield tablet, self._operations.move(tablet, "", "nobody is reading the snapshot")
            elif report.worn:
                yield tablet, self._operations.move(tablet, tablet.owner, "to renew its working copy")
            elif report.size_middle:
                reason = f"it grew to {report.bytes:,} bytes"
                yield (
                    tablet,
                    self._operations.split(tablet, report.size_middle, reason, tablet.owner if pinned else None),
                )
            elif (
                report.load_middle > tablet.start
                and usable
                and not pinned
                and is_hot(rate := _rate(report), total_rate, len(usable))
            ):
                coolest = min(usable, key=rates.__getitem__)
                reason = f"it was hot, at {rate:,.0f} rows a second"
                yield tablet, self._operations.split(tablet, report.load_middle, reason, coolest)
        if not self._busy and now >= self._settled_at:
            for tablet, target in self._moves(loads):
                yield tablet, self._balance_move(tablet, target)

    def _evacuations(self) -> Iterator[tuple[pb.Tablet, Coroutine[Any, Any, None]]]:
        usable = self._fleet.usable()
        for link in self._fleet.answering():
            if link.id not in usable:
                tablets = [
                    t for t in self._catalog.owned_by(link.id) if t.id not in self._busy and not t.HasField("plan")
                ]
                targets = place(self._catalog, tablets, usable) if usable else {}
                reason = "its server is shutting down" if link.leaving else "its server was drained"
                for tablet in tablets:
                    yield tablet, self._operations.move(tablet, targets.get(tablet.id, ""), reason)

    def _steady_report(self, tablet: pb.Tablet) -> pb.TabletReport | None:
        """None unless the tablet is being served with nothing under way."""
        report = self._fleet.report_of(tablet)
        if report and report.serving and tablet.id not in self._busy and not tablet.HasField("plan"):
            return report if is_loaded(tablet) else None
        return None

    def _snapshots(self) -> set[int]:
        return {table.id for table in self._catalog.tables.values() if TableName.parse(table.name).is_snapshot}

    async def _survey(self, may_move: Callable[[int], bool]) -> tuple[list[Load], list[int]]:
        """Each tablet's load, and the tablets that may need splitting or unloading. Any may have changed since."""
        now_us, snapshots = self._clock.now_us(), self._snapshots()
        loads, notable = [], []
        async for tablets in in_slices(list(self._catalog.tablets.values())):
            for tablet in tablets:
                if report := self._steady_report(tablet):
                    movable = tablet.pinned_until_us <= now_us and may_move(tablet.id)
                    loads.append(Load(tablet.id, tablet.owner, report.bytes, _rate(report), movable))
                    if report.size_middle or report.load_middle or report.worn or tablet.table in snapshots:
                        notable.append(tablet.id)
                elif tablet.owner:
                    loads.append(Load(tablet.id, tablet.owner, tablet.checkpoint.bytes, 0, False))
        return loads, notable

    def _moves(self, loads: list[Load]) -> list[tuple[pb.Tablet, str]]:
        servers = self._fleet.usable()
        moves = next_moves(loads, servers, max(1, min(len(loads) // 10, _OPERATIONS_PER_SERVER * len(servers), 64)))
        current = ((self._catalog.tablets.get(tablet), target) for tablet, target in moves)
        return [(tablet, target) for tablet, target in current if tablet and self._steady_report(tablet)]

    async def _balance_move(self, tablet: pb.Tablet, target: str) -> None:
        self._balanced_at[tablet.id] = self._clock.monotonic()
        await self._operations.move(tablet, target, "to balance the servers")

    async def _guarded(self, tablet: pb.Tablet, operation: Coroutine[Any, Any, None]) -> None:
        self._busy.add(tablet.id)
        try:
            await operation
        except TabletDBError as error:
            _logger.info("tablet %d stays as it is for now: %s", tablet.id, error)
            await asyncio.sleep(0.2)
        finally:
            self._busy.discard(tablet.id)
            self._settled_at = self._clock.monotonic() + _SETTLE_SECONDS

    async def _expire_snapshots(self) -> None:
        now_us = self._clock.lasted_us()
        self._snapshots_used_at = {t: at for t, at in self._snapshots_used_at.items() if t in self._catalog.tables}
        for table in [table for table in self._catalog.tables.values() if 0 < table.expires_us <= now_us]:
            await self._metadata.update(partial(_drop_unchanged, table))


def _drop_unchanged(table: pb.Table, catalog: Catalog) -> Change:
    return Change(delete=[table, *catalog.tablets_of(table.id)]) if catalog.tables.get(table.id) is table else Change()


def _rate(report: pb.TabletReport) -> float:
    return report.reads_per_second + report.writes_per_second
