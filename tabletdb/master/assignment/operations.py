"""Work on tablets that takes several steps. Only the last step is persisted, so any may be cut short or repeated."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from tabletdb.master.assignment import capacity
from tabletdb.master.metadata import transitions
from tabletdb.master.metadata.catalog import Catalog, Change, is_loaded
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged, NotServed, Unavailable
from tabletdb.protocol.names import TableName
from tabletdb.protocol.tasks import gather_all
from tabletdb.storage.files import files_named_by

Task = pb.MaintainRequest
_PARALLEL_CALLS = 32
_FILES_PER_CALL = 64
_T = TypeVar("_T")
_logger = logging.getLogger(__name__)


class Operations:
    def __init__(self, metadata: Metadata, registry: ServerRegistry) -> None:
        self._metadata = metadata
        self._catalog = metadata.catalog
        self._registry = registry

    async def persist(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Try again for as long as tablets change or servers are lost under the attempt."""
        while True:
            try:
                return await attempt()
            except (NotServed, Unavailable) as error:
                _logger.debug("trying again: %s", error)
                await self._metadata.changed.wait(0.1)

    async def add_table(self, decide: Callable[[Catalog], Change]) -> Change:
        """Persist a new table or snapshot. A table is refused unless the servers can hold its tablets."""

        def decide_within_limits(catalog: Catalog) -> Change:
            change = decide(catalog)
            if any(isinstance(new, pb.Table) and not TableName.parse(new.name).is_snapshot for new in change.put):
                self.check_room(sum(isinstance(new, pb.Tablet) for new in change.put))
            return change

        return await self.persist(lambda: self._metadata.update(decide_within_limits))

    def check_room(self, wanted: int) -> None:
        limits = self._registry.limits()
        if not capacity.has_room(self._catalog, limits, wanted) and not (limits and self._registry.is_heard()):
            raise NotServed("it is not known yet how many tablets the servers can hold")
        capacity.check_room(self._catalog, limits, wanted)

    async def ask_owner(
        self, tablet: pb.Tablet, task: pb.MaintainRequest.Task, schema_version: int = 0, through_us: int = 0
    ) -> None:
        if not (heartbeat := self._registry.heartbeats.get(tablet.owner)):
            raise NotServed(f"tablet {tablet.id} has no owner")
        await heartbeat.maintain(
            pb.MaintainRequest(task=task, tablet=tablet.id, schema_version=schema_version, through_us=through_us)
        )

    async def checkpoint(self, table: pb.Table, tablets: Iterable[pb.Tablet], through_us: int = 0) -> None:
        """One attempt at a checkpoint of each under the table's schema, with its history complete up to a time."""
        slots = asyncio.Semaphore(_PARALLEL_CALLS)

        async def visit(tablet: pb.Tablet) -> None:
            async with slots:
                await self.ask_owner(tablet, Task.CHECKPOINT, table.version, through_us)

        await gather_all(*map(visit, tablets))

    async def on_every_tablet(
        self, table: str, task: pb.MaintainRequest.Task, *, successors: bool = True, despite_damage: bool = False
    ) -> None:
        """Have each tablet of a table do a task under its present schema; so too those born meanwhile, by default."""
        table_id, version = self._catalog.table(table).id, self._catalog.table(table).version
        first_successor = self._catalog.cluster.next_id
        done: set[int] = set()
        slots = asyncio.Semaphore(_PARALLEL_CALLS)

        async def visit(tablet: pb.Tablet) -> None:
            async with slots:
                with contextlib.suppress(*[Damaged] * despite_damage):
                    await self.ask_owner(tablet, task, version)
            done.add(tablet.id)

        async def attempt() -> None:
            while remaining := [
                tablet
                for tablet in self._catalog.tablets_of(table_id)
                if tablet.id not in done and (successors or tablet.id < first_successor)
            ]:
                await gather_all(*map(visit, remaining))

        await self.persist(attempt)

    async def on_files(
        self, task: pb.MaintainRequest.Task, files: Sequence[tuple[pb.StoredFile, str]], url: str = ""
    ) -> pb.MaintainResponse:
        """Spread work on files, each with its destination, over the servers: row data never passes through here."""
        total = pb.MaintainResponse()
        batches = [files[at : at + _FILES_PER_CALL] for at in range(0, len(files), _FILES_PER_CALL)]

        async def attempt(worker: int, batch: Sequence[tuple[pb.StoredFile, str]]) -> pb.MaintainResponse:
            if not (heartbeats := self._registry.answering()):
                raise NotServed("no tablet server answers")
            sources, destinations = zip(*batch, strict=True)
            request = pb.MaintainRequest(task=task, files=sources, destinations=destinations, url=url)
            return await heartbeats[worker % len(heartbeats)].maintain(request)

        async def work(worker: int) -> None:
            while batches:
                response = await self.persist(partial(attempt, worker, batches.pop()))
                total.problems.update(response.problems)
                total.copied_files += response.copied_files
                total.copied_bytes += response.copied_bytes

        await gather_all(*map(work, range(max(1, len(self._registry.answering())))))
        return total

    async def move(self, tablet: pb.Tablet, target: str, reason: str) -> None:
        await self._carry_out([(tablet, pb.Plan(kind=pb.Plan.MOVE, target=target, reason=reason))])

    async def split(
        self, tablet: pb.Tablet, key: bytes, cause: pb.Tablet.Cause, reason: str, target: str | None = None
    ) -> None:
        self.check_room(1)
        if target is None:
            # The owner comes first, to win a tie: nothing then has to be fetched.
            choices = [
                dict(sorted(c.items(), key=lambda item: item[0] != tablet.owner)) for c in self._registry.choices()
            ]
            target = capacity.owners_for(self._catalog, [tablet], choices).get(tablet.id, "")
        plan = pb.Plan(kind=pb.Plan.SPLIT, target=target, split_key=key, cause=cause, reason=reason)
        await self._carry_out([(tablet, plan)])

    async def merge(self, lower: pb.Tablet, upper: pb.Tablet, cause: pb.Tablet.Cause, reason: str) -> None:
        if lower.table not in self._catalog.tables:
            raise NotServed(f"tablet {lower.id} has been dropped")
        version = self._catalog.tables[lower.table].version
        await gather_all(*(self.ask_owner(half, Task.AWAIT_SERVING, version) for half in (lower, upper)))
        if not self._catalog.attaching.keys().isdisjoint((lower.id, upper.id)):
            raise NotServed(f"tablet {lower.id} or {upper.id} is attaching a bulk load")
        plan = partial(
            pb.Plan, kind=pb.Plan.MERGE, target=lower.owner, cause=cause, reason=reason, schema_version=version
        )
        await self._carry_out([(lower, plan(merge_partner=upper.id)), (upper, plan(merge_partner=lower.id))])

    async def _carry_out(self, plans: list[tuple[pb.Tablet, pb.Plan]]) -> None:
        """Return once the tablets' epochs have ended: as planned, unless a server was lost."""

        def decide(catalog: Catalog) -> Change:
            change = transitions.plan(catalog, plans)
            if any(plan.kind == pb.Plan.SPLIT for _, plan in plans):
                self.check_room(1)
            return change

        await gather_all(*(self._prepare(tablet, plan.target) for tablet, plan in plans if is_loaded(tablet)))
        await self._metadata.update(decide)
        await self._metadata.changed.until(lambda: not self._any_in_epoch(tablet for tablet, _ in plans))

    async def _prepare(self, tablet: pb.Tablet, target: str) -> None:
        """Do the bulk while the tablet still serves."""
        await self.ask_owner(tablet, Task.CHECKPOINT)
        if (
            target != tablet.owner
            and (heartbeat := self._registry.heartbeats.get(target))
            and tablet.id in self._catalog.tablets
        ):
            files = files_named_by(self._catalog.tablets[tablet.id])
            await heartbeat.maintain(pb.MaintainRequest(task=Task.PREFETCH, files=files))

    def _any_in_epoch(self, tablets: Iterable[pb.Tablet]) -> bool:
        current = ((self._catalog.tablets.get(seen.id), seen) for seen in tablets)
        return any(now and now.owner and now.epoch == seen.epoch for now, seen in current)
