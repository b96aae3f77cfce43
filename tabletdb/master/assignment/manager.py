"""Carries out what the scheduler decides, keeps the history that it decides by, and drops expired snapshots."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Coroutine, Iterator
from functools import partial
from typing import Any

from tabletdb.master.assignment.operations import Operations
from tabletdb.master.assignment.scheduler import History, Merge, Move, Scheduler, Step, tablets_of
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.master.settings import Settings
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import TabletDBError
from tabletdb.protocol.names import TableName
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.protocol.tasks import gather_all, run_together

# Rates need this long to be measured afresh after tablets have moved.
_SETTLE_SECONDS = 2.0
_REST_AFTER_MOVE_SECONDS = 300.0
_logger = logging.getLogger(__name__)


class AssignmentManager:
    def __init__(
        self,
        metadata: Metadata,
        registry: ServerRegistry,
        operations: Operations,
        clock: SteadyClock,
        settings: Settings,
    ) -> None:
        self._metadata = metadata
        self._catalog = metadata.catalog
        self._registry = registry
        self._operations = operations
        self._clock = clock
        self._history = History(settled_at=clock.monotonic() + _SETTLE_SECONDS)
        self._scheduler = Scheduler(self._catalog, registry, self._history, clock, settings)

    def use(self, table: pb.Table) -> None:
        if TableName.parse(table.name).is_snapshot:
            history = self._history
            history.snapshots_used_at[table.id] = history.snapshots_sought_at[table.id] = self._clock.monotonic()
            self._metadata.changed.notify()

    @contextlib.contextmanager
    def withholding(self, table: int) -> Iterator[None]:
        """Meanwhile its tablets that have no owner get none."""
        self._history.withheld[table] += 1
        try:
            yield
        finally:
            self._history.withheld -= Counter([table])
            self._metadata.changed.notify()

    async def run(self) -> None:
        await run_together(self._keep_assigned(), self._keep_in_shape())

    async def balance(self) -> int:
        """Move tablets until no move is worth it, and count them."""
        moved: set[int] = set()
        scheduler = self._scheduler
        while moves := scheduler.moves((await scheduler.look_over(lambda tablet: tablet not in moved)).loads):
            moved.update(move.tablet.id for move in moves)
            await gather_all(*map(self._begin, moves))
        return len(moved)

    async def _keep_assigned(self) -> None:
        await self._registry.until_heard()
        while True:
            if not (self._scheduler.waiting() and await self._metadata.update(self._scheduler.assignments)):
                waiting = len(self._scheduler.waiting())
                await self._metadata.changed.wait(min(0.02 + waiting / 5000, 1) if waiting else 1)

    async def _keep_in_shape(self) -> None:
        history = self._history
        async with asyncio.TaskGroup() as group:
            while True:
                now = self._clock.monotonic()
                history.balanced_at = {
                    tablet: at for tablet, at in history.balanced_at.items() if now - at < _REST_AFTER_MOVE_SECONDS
                }
                snapshot = await self._scheduler.look_over(lambda tablet: tablet not in history.balanced_at)
                history.tiny_since = {tablet: history.tiny_since.get(tablet, now) for tablet in snapshot.tiny}
                history.served_since = {tablet: history.served_since.get(tablet, now) for tablet in snapshot.notable}
                history.snapshots_used_at |= dict.fromkeys(snapshot.read_snapshots, now)
                for step in self._scheduler.steps(snapshot):
                    group.create_task(self._begin(step))
                await self._expire_snapshots()
                tablets = len(self._catalog.tablets)
                await asyncio.sleep(max(0.1, min(tablets / 2000, 1), tablets / 10_000))

    def _begin(self, step: Step) -> Coroutine[Any, Any, None]:
        """Its tablets are busy from this call on."""
        self._history.busy.update(tablets_of(step))
        return self._carry_out(step)

    async def _carry_out(self, step: Step) -> None:
        try:
            if isinstance(step, Move):
                if step.is_for_balance:
                    self._history.balanced_at[step.tablet.id] = self._clock.monotonic()
                await self._operations.move(*step)
            elif isinstance(step, Merge):
                await self._operations.merge(step.lower, step.upper, step.upper.start_cause, step.reason)
            else:
                await self._operations.split(*step)
        except TabletDBError as error:
            _logger.info("tablet %d stays as it is for now: %s", tablets_of(step)[0], error)
            await asyncio.sleep(0.2)
        finally:
            self._history.busy.difference_update(tablets_of(step))
            self._history.settled_at = self._clock.monotonic() + _SETTLE_SECONDS

    async def _expire_snapshots(self) -> None:
        now_us, history, tables = self._clock.lasted_us(), self._history, self._catalog.tables
        history.snapshots_used_at = {table: at for table, at in history.snapshots_used_at.items() if table in tables}
        history.snapshots_sought_at = {
            table: at for table, at in history.snapshots_sought_at.items() if table in tables
        }
        for table in [table for table in tables.values() if 0 < table.expires_us <= now_us]:
            await self._metadata.update(partial(_drop_unchanged, table))


def _drop_unchanged(table: pb.Table, catalog: Catalog) -> Change:
    return Change(delete=[table, *catalog.tablets_of(table.id)]) if catalog.tables.get(table.id) is table else Change()
