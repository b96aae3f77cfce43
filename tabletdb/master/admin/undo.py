"""Drops, undrops and renames tables, and purges dropped ones when their time or the store's space runs out.

A table that is to be dropped or replaced is first taken off its servers. Only the last step is persisted, so if this
master ends before it, the next simply serves the table again.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from tabletdb.master.admin.farewells import tell_before_end
from tabletdb.master.assignment.manager import AssignmentManager
from tabletdb.master.assignment.operations import Operations, Task
from tabletdb.master.metadata import dropped, renames, tables, transitions
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.master.settings import Settings
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import TabletDBError
from tabletdb.protocol.names import TableName
from tabletdb.protocol.steady_clock import SteadyClock

_TICK_SECONDS = 0.25
_PREPARE_SECONDS = 10.0
# For the collector to delete what was purged, and for servers to report that.
_COLLECTION_SECONDS = 3.0
_logger = logging.getLogger(__name__)


class Undo:
    def __init__(
        self,
        metadata: Metadata,
        registry: ServerRegistry,
        operations: Operations,
        assignments: AssignmentManager,
        clock: SteadyClock,
        settings: Settings,
    ) -> None:
        self._metadata = metadata
        self._catalog = metadata.catalog
        self._registry = registry
        self._operations = operations
        self._assignments = assignments
        self._clock = clock
        self._keep_us = int(settings.keep_dropped_seconds * 1e6)

    async def drop(self, request: pb.DropTableRequest) -> None:
        async def attempt() -> None:
            is_done = tables.is_remembered(self._catalog, request.request_id)
            await self.update_without(
                None if is_done else dropped.droppable(self._catalog, request.table),
                lambda catalog: dropped.drop(catalog, request, self._clock.now_us()),
            )

        is_news = not (request.only_dropped or tables.is_remembered(self._catalog, request.request_id))
        if is_news and request.table in self._catalog.tables_by_name:
            await self._tell_peers(dropped.droppable(self._catalog, request.table))
        if request.purge or request.only_dropped or TableName.parse(request.table).is_snapshot:
            change = await self._metadata.update(lambda catalog: dropped.purge(catalog, request))
            owners = {record.owner for record in change.delete if isinstance(record, pb.Tablet)}
            await self._registry.until_informed(owners if change else None)
        else:
            await self._operations.persist(attempt)

    async def undrop(self, request: pb.UndropTableRequest) -> None:
        await self._operations.add_table(lambda catalog: dropped.undrop(catalog, request, self._clock.now_us()))

    async def rename(self, request: pb.RenameTableRequest) -> None:
        async def attempt() -> None:
            if replaced := renames.replaced_by(self._catalog, request):
                await self._prepare_release(replaced)
                await self._tell_peers(replaced)
            await self.update_without(replaced, lambda catalog: renames.rename(catalog, request, self._clock.now_us()))

        await self._operations.persist(attempt)

    def listing(self, prefix: str) -> pb.DroppedTableInfos:
        infos = [
            pb.DroppedTableInfo(
                table=each.table,
                dropped_us=each.dropped_us,
                expires_us=each.dropped_us + self._keep_us,
                bytes=dropped.bytes_of(self._catalog, each),
            )
            for each in self._catalog.dropped.values()
            if each.table.name.startswith(prefix)
        ]
        return pb.DroppedTableInfos(tables=sorted(infos, key=lambda info: (info.table.name, -info.dropped_us)))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            await self._purge(self._expired, logging.INFO, "its time is up")
            if await self._purge(self._in_the_way, logging.WARNING, "the store nears its reserve (--reserve)"):
                await asyncio.sleep(_COLLECTION_SECONDS + len(self._catalog.tablets) / 5000)

    def _expired(self, catalog: Catalog) -> list[pb.DroppedTable]:
        latest_us = self._clock.lasted_us() - self._keep_us
        return [each for each in catalog.dropped.values() if each.dropped_us <= latest_us]

    def _in_the_way(self, catalog: Catalog) -> list[pb.DroppedTable]:
        reports = (each.report for each in self._registry.heartbeats.values() if each.report and each.answers)
        wanted_bytes = max((report.space_wanted_bytes for report in reports), default=0)
        return dropped.worth(catalog, wanted_bytes) if wanted_bytes else []

    async def _purge(self, choose: Callable[[Catalog], list[pb.DroppedTable]], level: int, reason: str) -> bool:
        if not (self._catalog.dropped and choose(self._catalog)):
            return False
        change = await self._metadata.update(
            lambda catalog: Change(delete=dropped.records_of(catalog, choose(catalog)))
        )
        _log_purges(change, level, reason)
        return bool(change)

    async def _tell_peers(self, table: pb.Table) -> None:
        if table.replication.links:
            await tell_before_end(self._registry, table, table.replication.links, "the table was dropped")

    async def _prepare_release(self, table: pb.Table) -> None:
        """Shorten the pause for its callers. A store that takes no checkpoints must not hold up the rest."""
        with contextlib.suppress(TimeoutError, TabletDBError):
            async with asyncio.timeout(_PREPARE_SECONDS):
                await self._operations.on_every_tablet(
                    table.name, Task.CHECKPOINT, successors=False, despite_damage=True
                )

    async def update_without(self, table: pb.Table | None, decide: Callable[[Catalog], Change]) -> None:
        """Persist a change once no server has a tablet of the table that it drops, if it drops one."""
        with self._assignments.withholding(table.id) if table else contextlib.nullcontext():
            if table:
                await self._release(table.id)
            change = await self._metadata.update(decide)
        _log_purges(change, logging.WARNING, "too many tables have been dropped since")

    async def _release(self, table: int) -> None:
        """An owner that cannot store a last checkpoint gives its tablet up instead, and a lost one is fenced."""
        release = pb.Plan(kind=pb.Plan.MOVE, reason="its table is being dropped")

        def plan(catalog: Catalog) -> Change:
            idle = (tablet for tablet in catalog.tablets_of(table) if tablet.owner and not tablet.HasField("plan"))
            return transitions.plan(catalog, [(tablet, release) for tablet in idle])

        def has_owners() -> bool:
            return any(self._catalog.count_of_table_owned_by(table, server) for server in self._catalog.servers)

        # A move, split or merge that was under way hands its tablets on, so those are asked for in turn.
        await self._metadata.update(plan)
        while has_owners():
            await self._metadata.changed.wait(_TICK_SECONDS)
            await self._metadata.update(plan)


def _log_purges(change: Change, level: int, reason: str) -> None:
    for record in change.delete:
        if isinstance(record, pb.DroppedTable):
            _logger.log(level, "purged the dropped table %s: %s", record.table.name, reason)
