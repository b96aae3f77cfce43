"""The master's part in bulk loads: their leases, and the wait until tablets have attached their files."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Iterator

from tabletdb.master.assignment.operations import Operations, Task
from tabletdb.master.metadata import loads
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged, FailedPrecondition, NotFound, NotServed, Unavailable
from tabletdb.protocol.limits import MAX_RESEND_SECONDS
from tabletdb.protocol.tasks import Signal, run_together

# A finished load is remembered so that its commit can be resent.
_REMEMBER_SECONDS = 1.5 * MAX_RESEND_SECONDS
_MOST_REMEMBERED = 10_000
_TICK_SECONDS = 0.5
_logger = logging.getLogger(__name__)


class Loads:
    """One method for each of the Master service's calls on loads. A tablet server has checked the caller's rights."""

    def __init__(self, metadata: Metadata, registry: ServerRegistry, operations: Operations) -> None:
        self._metadata = metadata
        self._catalog = metadata.catalog
        self._registry = registry
        self._operations = operations
        # By load. Counted, not timed, so that a pause of our own ends no lease; and a new master starts from 0.
        self._idle_seconds: dict[str, float] = {}
        # By table, how many snapshots hold back its commits.
        self._holds: Counter[int] = Counter()
        self._released = Signal()

    async def open_load(self, call: pb.LoadCall) -> pb.Load:
        await self._metadata.update(lambda catalog: loads.begin(catalog, call))
        if not (load := loads.begun_by(self._catalog, call)):
            raise NotFound("the table was dropped as its load began")
        return self._renew(load)

    async def keep_load(self, call: pb.LoadCall) -> pb.Load:
        return self._renew(loads.find(self._catalog, call))

    async def expect_load_file(self, call: pb.LoadCall) -> pb.Table:
        self._renew(load := loads.find(self._catalog, call))
        loads.check_takes_files(self._catalog, load)
        return self._catalog.tables[load.table]

    async def add_load_file(self, call: pb.LoadCall) -> pb.Empty:
        self._renew(loads.find(self._catalog, call))
        await self._metadata.update(lambda catalog: loads.add_file(catalog, call))
        return pb.Empty()

    async def apply_load(self, call: pb.LoadCall) -> pb.Empty:
        self._renew(load := loads.find(self._catalog, call))
        while self._holds[load.table] and not load.commit_digest:
            await self._released.wait(load.lease_seconds / 4)
            self._renew(load := loads.find(self._catalog, call))
        await self._metadata.update(lambda catalog: loads.commit(catalog, call))
        try:
            await self.until_attached(load.table, load.id)
        except (Damaged, FailedPrecondition) as error:
            raise type(error)(f"load {load.id} is committed, but cannot finish while {error}") from None
        if load.table not in self._catalog.tables:
            raise NotFound(f"the table was dropped while load {load.id} was being attached")
        return pb.Empty()

    async def drop_load(self, call: pb.LoadCall) -> pb.Empty:
        await self._metadata.update(lambda catalog: loads.abort(catalog, call))
        return pb.Empty()

    async def until_attached(self, table: int, load: str | None = None) -> None:
        """Return once no tablet of a table names files of a load, or of any. Raises if one that does is stopped."""

        def is_done() -> bool:
            return not any(loads.attaching(self._catalog, table, load))

        async def until_one_is_stopped() -> None:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                for tablet in list(loads.attaching(self._catalog, table, load)):
                    if (report := self._registry.report_of(tablet)) and report.error:
                        with contextlib.suppress(NotServed, Unavailable):
                            await self._operations.ask_owner(tablet, Task.AWAIT_SERVING)

        if not is_done():
            await run_together(self._metadata.changed.until(is_done), until_one_is_stopped())

    @contextlib.contextmanager
    def commits_held(self, table: int) -> Iterator[None]:
        """Or else loads that follow each other closely would leave no moment for a snapshot."""
        self._holds[table] += 1
        try:
            yield
        finally:
            self._holds -= Counter([table])
            self._released.notify()

    async def run(self) -> None:
        """Ends the loads whose leases have run out, and forgets those that finished long ago."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            idle = self._idle_seconds
            self._idle_seconds = {load: idle.get(load, 0) + _TICK_SECONDS for load in self._catalog.loads}
            if self._ending(self._catalog):
                for record in (await self._metadata.update(self._ending)).delete:
                    if isinstance(record, pb.LoadRecord) and not record.commit_digest:
                        _logger.warning("load %s is given up: its lease has run out", record.id)

    def _ending(self, catalog: Catalog) -> Change:
        def idle(load: pb.LoadRecord) -> float:
            return self._idle_seconds.get(load.id, 0)

        open_loads = (load for load in catalog.loads.values() if not load.commit_digest)
        # The first tick after a renewal counts in full, however soon it comes.
        ending = [load for load in open_loads if idle(load) >= load.lease_seconds + _TICK_SECONDS]
        committed = sorted((load for load in catalog.loads.values() if load.commit_digest), key=idle)
        for rank, load in enumerate(committed):
            is_old = rank >= _MOST_REMEMBERED or idle(load) > _REMEMBER_SECONDS
            if is_old and any(loads.attaching(catalog, load.table, load.id)):
                self._renew(load)
            elif is_old:
                ending.append(load)
        return loads.forget(catalog, ending)

    def _renew(self, load: pb.LoadRecord) -> pb.Load:
        self._idle_seconds[load.id] = 0
        return pb.Load(id=load.id, lease_seconds=load.lease_seconds)
