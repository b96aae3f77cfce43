"""Keeps the bases of the tables that have a history."""

import asyncio
import contextlib
import logging
from functools import partial

from tabletdb.master.assignment.operations import Operations
from tabletdb.master.metadata import bases
from tabletdb.master.metadata.catalog import is_loaded
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged, TabletDBError
from tabletdb.protocol.steady_clock import SteadyClock

_TICK_SECONDS = 0.5
_MOST_ASKED = 32
_logger = logging.getLogger(__name__)


class BaseKeeper:
    def __init__(
        self, metadata: Metadata, registry: ServerRegistry, operations: Operations, clock: SteadyClock
    ) -> None:
        self._metadata = metadata
        self._catalog = metadata.catalog
        self._registry = registry
        self._operations = operations
        self._clock = clock
        # The tablets whose owners are making a checkpoint for it.
        self._asked: set[int] = set()

    async def run(self) -> None:
        catalog = self._catalog
        async with asyncio.TaskGroup() as group:
            while True:
                with_history = {table.id for table in catalog.tables.values() if table.history_us}
                for table_id in sorted(with_history | catalog.bases.keys() | catalog.past_schemas.keys()):
                    await self.upkeep(table_id)
                    for tablet in self._lagging(table_id):
                        is_ready = is_loaded(tablet) and not tablet.HasField("plan")
                        if is_ready and tablet.id not in self._asked and len(self._asked) < _MOST_ASKED:
                            self._asked.add(tablet.id)
                            group.create_task(self._ask(catalog.tables[table_id], tablet))
                await asyncio.sleep(_TICK_SECONDS + len(catalog.tablets) / 1000)

    async def upkeep(self, table_id: int) -> None:
        await self._metadata.update(partial(bases.upkeep, table_id=table_id, lasted_us=self._clock.lasted_us()))

    async def until_based(self, table_id: int) -> None:
        """Return once every range has a base, if the table keeps a history; or once a damaged tablet prevents that."""

        async def attempt() -> None:
            while (table := self._catalog.tables.get(table_id)) and table.history_us and not table.history_kept_from_us:
                tablets = self._catalog.tablets_of(table_id)
                await self._operations.checkpoint(table, [t for t in tablets if not bases.is_complete(t, table, 0)])
                await self.upkeep(table_id)

        with contextlib.suppress(Damaged):
            await self._operations.persist(attempt)

    def _lagging(self, table_id: int) -> list[pb.Tablet]:
        if not (table := self._catalog.tables.get(table_id)) or not table.history_us:
            return []
        reports = map(self._registry.report_of, self._catalog.tablets_of(table_id))
        written_bytes = {report.id: report.history_written_bytes for report in reports if report}
        return bases.lagging(self._catalog, table, written_bytes, self._clock.lasted_us())

    async def _ask(self, table: pb.Table, tablet: pb.Tablet) -> None:
        try:
            await self._operations.checkpoint(table, [tablet])
        except TabletDBError as error:
            _logger.debug("tablet %d gets no base for now: %s", tablet.id, error)
        finally:
            self._asked.remove(tablet.id)
