"""One term of a master, with no sockets of its own: takes over METADATA, then runs the cluster and answers requests."""

import asyncio
import logging
import re
from pathlib import Path
from typing import Any

from tabletdb.lock.service import LockService
from tabletdb.master.admin import views
from tabletdb.master.admin.admin import Admin
from tabletdb.master.admin.backups import Backups
from tabletdb.master.admin.clones import Clones
from tabletdb.master.admin.farewells import tell_of_broken_links
from tabletdb.master.admin.history import BaseKeeper
from tabletdb.master.admin.links import Links
from tabletdb.master.admin.loads import Loads
from tabletdb.master.admin.undo import Undo
from tabletdb.master.assignment import capacity
from tabletdb.master.assignment.manager import AssignmentManager
from tabletdb.master.assignment.operations import Operations
from tabletdb.master.garbage_collector import GarbageCollector
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.metadata.clock_record import record_clock
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.master.metadata.transitions import Commits
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.master.settings import Settings
from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import AlreadyExists, DeadlineExceeded, FailedPrecondition, NotFound, TabletDBError
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.protocol.tasks import run_together
from tabletdb.rpc.keyspace import asked_for
from tabletdb.rpc.methods import Network
from tabletdb.storage.fencing import Fenced, Permit
from tabletdb.storage.stores.store import Store

_logger = logging.getLogger(__name__)


class Master:
    def __init__(
        self,
        *,
        cluster: str,
        address: str,
        permit: Permit,
        store: Store,
        cache: Path,
        locks: LockService,
        network: Network,
        clock: SteadyClock,
        settings: Settings,
    ) -> None:
        root = pb.RootRecord(cluster=cluster, address=address)
        self.metadata = Metadata(store, permit, cache, clock, root, settings.segment_bytes)
        self.catalog = self.metadata.catalog
        self.registry = ServerRegistry(self.metadata, store, locks, network, clock, settings)
        self.collector = GarbageCollector(self.metadata, self.registry, store, clock)
        operations = Operations(self.metadata, self.registry)
        self._assignments = AssignmentManager(self.metadata, self.registry, operations, clock, settings)
        backups = Backups(self.metadata, operations, self.collector, clock)
        self._loads = loads = Loads(self.metadata, self.registry, operations)
        self._bases = BaseKeeper(self.metadata, self.registry, operations, clock)
        clones = Clones(self.catalog, operations, loads, clock)
        self._undo = Undo(self.metadata, self.registry, operations, self._assignments, clock, settings)
        self.links = Links(self.metadata, self.registry, operations, self._bases, self._undo, clock)
        self._admin = Admin(
            self.metadata,
            self.registry,
            operations,
            self._assignments,
            backups,
            clones,
            self._bases,
            self._undo,
            store,
            clock,
        )
        self._permit = permit
        self._locks = locks
        self._clock = clock
        self.metadata.listeners.append(_log_events)

    async def take_over(self) -> None:
        """With the master lock held. Raises Fenced if another master got there first."""
        await self.metadata.take_over()
        if lasted_us := self.catalog.cluster.lasted_us:
            self._clock.resume_from(lasted_us)

    async def run(self) -> None:
        """Raises Fenced when the term is over."""
        try:
            await run_together(self.metadata.run(), self._permit.keep(), self._until_deposed(), self._govern())
        except ExceptionGroup as errors:
            # An update that a task of a TaskGroup made may be the first to find out.
            if errors.split(Fenced)[1]:
                raise
            raise Fenced("METADATA takes no more changes from this master") from errors

    async def handle(self, method: str, request: Any, timeout: float) -> Any:
        """Any call of the Admin and Master services but Status."""
        if method == "Commit":
            return await self._commit(request)
        if method == "Find":
            return await self._find(request)
        name = re.sub("(?<=[a-z])(?=[A-Z])", "_", method).lower()
        owner = next((each for each in (self._admin, self._loads, self.links) if hasattr(each, name)), None)
        handler = getattr(owner, name) if owner else getattr(self, f"_{name}")
        try:
            async with asyncio.timeout(timeout):
                # Unless the permit is still there, a successor may know better than any answer of ours.
                try:
                    response = await handler(request)
                except TabletDBError:
                    await self._permit.confirm()
                    raise
                await self._permit.confirm()
                return response
        except TimeoutError:
            raise DeadlineExceeded(f"{method} did not finish in time, and may still take effect") from None

    async def _govern(self) -> None:
        if predecessor := self.metadata.predecessor:
            await self.metadata.update(lambda _: Change([pb.Server(id=predecessor, fenced=True)]))
        await run_together(
            self.registry.run(),
            self.registry.record_log_reach(),
            self._assignments.run(),
            self.collector.run(),
            self._loads.run(),
            self._bases.run(),
            self._undo.run(),
            self.links.run(),
            tell_of_broken_links(self.catalog, self.registry),
            record_clock(self.metadata, self._clock),
        )

    async def _until_deposed(self) -> None:
        while self._locks.holds_master() is not False:
            await asyncio.sleep(0.2)
        raise Fenced("another master holds the master lock")

    async def _commit(self, request: pb.CommitRequest) -> pb.CommitResponse:
        response = pb.CommitResponse()

        def decide(catalog: Catalog) -> Change:
            releases = any(
                tablet_commit.kind in (pb.TabletCommit.RELEASED, pb.TabletCommit.ABANDONED)
                for tablet_commit in request.tablet_commits
            )
            room = capacity.room_for_tables(catalog, self.registry.limits()) if releases else {}
            commits = Commits(catalog, request.server, room, self._clock.now_us())
            response.committed.extend([commits.judge(tablet_commit) for tablet_commit in request.tablet_commits])
            return commits.change()

        await self.metadata.update(decide)
        return response

    async def _find(self, request: pb.LocateRequest) -> pb.Locations:
        try:
            table = self.catalog.table(request.table)
        except NotFound:
            await self._permit.confirm()
            raise
        self._assignments.use(table)
        tablets = [
            views.location(self.registry, tablet) for tablet in asked_for(self.catalog.tablets_of(table.id), request)
        ]
        return pb.Locations(table=table, tablets=tablets, servers=self.registry.peers)

    async def _read_metadata(self, _: pb.Empty) -> pb.Resources:
        return views.metadata_rows(self.catalog)

    async def _list_resources(self, request: pb.ListRequest) -> pb.Resources:
        resources = self.catalog.resources
        return pb.Resources(
            resources=[resources[name] for name in sorted(resources) if name.startswith(request.prefix)]
        )

    async def _change_resources(self, request: pb.ChangeResourcesRequest) -> pb.Empty:
        def decide(catalog: Catalog) -> Change:
            is_done = all(catalog.resources.get(resource.name) == resource for resource in request.put)
            is_done &= catalog.resources.keys().isdisjoint(request.delete)
            for resource in request.expect:
                # A request that is sent again finds its own change.
                if catalog.resources.get(resource.name) != resource and not is_done:
                    raise FailedPrecondition(f"{resource.name} has been changed by another call")
            for resource in request.create:
                if catalog.resources.get(resource.name, resource) != resource:
                    raise AlreadyExists(f"{resource.name} already exists")
            deleted = [catalog.resources[name] for name in sorted(set(request.delete)) if name in catalog.resources]
            return Change([*request.create, *request.put], [*deleted])

        await self.metadata.update(decide)
        return pb.Empty()


def _log_events(change: Change, replaced: list[pb.Tablet]) -> None:
    before = {tablet.id: tablet.events[-1] for tablet in replaced}
    splits = set()
    for record in change.put:
        if isinstance(record, pb.Tablet) and (event := record.events[-1]) != before.get(record.id):
            # Both children of a split carry its event.
            if event.kind == "split":
                if event.detail in splits:
                    continue
                splits.add(event.detail)
            measures.tablet_events[event.kind] += 1
            level = logging.DEBUG if event.kind in ("created", "assigned") else logging.INFO
            _logger.log(level, "tablet %d %s: %s", record.id, event.kind, event.detail)
