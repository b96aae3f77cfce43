"""The master's part in replication. It never dials another site: tablet servers do."""

import asyncio
import contextlib
import logging
import uuid
from collections.abc import Callable
from functools import partial

from tabletdb.master.admin.farewells import tell_before_end
from tabletdb.master.admin.history import BaseKeeper
from tabletdb.master.admin.undo import Undo
from tabletdb.master.assignment.operations import Operations, Task
from tabletdb.master.metadata import link_reports, links, replicas, tables
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import FailedPrecondition
from tabletdb.protocol.limits import MAX_SPLITS
from tabletdb.protocol.names import TableName

_TICK_SECONDS = 0.1
_COPY_WAIT_SECONDS = 2.0
_logger = logging.getLogger(__name__)


class Links:
    """One method for each call on links, under its name in snake case."""

    def __init__(
        self,
        metadata: Metadata,
        registry: ServerRegistry,
        operations: Operations,
        bases: BaseKeeper,
        undo: Undo,
        clock: Clock,
    ) -> None:
        self._metadata = metadata
        self._catalog = metadata.catalog
        self._registry = registry
        self._operations = operations
        self._bases = bases
        self._undo = undo
        self._clock = clock

    async def describe_site(self, request: pb.DescribeSiteRequest) -> pb.Site:
        await self._registry.until_heard()
        site = pb.Site(cluster=self._metadata.root.cluster, servers=self._registry.peers)
        if request.link:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_COPY_WAIT_SECONDS):
                    site.is_ready = await self._await_copy(request.table, request.link)
        if table := self._catalog.tables_by_name.get(request.table):
            site.table.CopyFrom(table)
            splits = [] if request.link else [tablet.start for tablet in self._catalog.tablets_of(table.id)[1:]]
            site.splits.extend(splits[:: len(splits) // (MAX_SPLITS + 1) + 1])
        return site

    async def create_replica(self, request: pb.CreateReplicaRequest) -> pb.Empty:
        def decide(catalog: Catalog) -> Change:
            return replicas.create_replica(catalog, request, _new_site(), self._clock.now_us())

        async def attempt() -> None:
            if not replicas.has_replica(self._catalog, request):
                old = replicas.in_the_way(self._catalog, request)
                self._operations.check_room(len(request.splits) + 1)
                if old:
                    onward = (link for link in old.replication.links if not link.is_source)
                    await tell_before_end(self._registry, old, onward, "the table was replaced by a new copy")
                is_set_aside = old and not (request.old_replica or old.replication.is_copying)
                await self._undo.update_without(old if is_set_aside else None, decide)

        await self._operations.persist(attempt)
        await self._until_adopted(request.table.name)
        return pb.Empty()

    async def add_link(self, request: pb.AddLinkRequest) -> pb.Empty:
        def decide(catalog: Catalog) -> Change:
            change = replicas.add_link(catalog, request, _new_site(), self._clock.now_us())
            return Change() if request.only_check else change

        await self._metadata.update(decide)
        if not request.only_check:
            await self._until_adopted(request.table.name)
        return pb.Empty()

    async def remove_link(self, request: pb.LinkRequest) -> pb.Empty:
        await self._metadata.update(lambda catalog: replicas.remove_link(catalog, request))
        await self._until_adopted(request.table)
        return pb.Empty()

    async def end_link(self, request: pb.LinkRequest) -> pb.Empty:
        await self._update_and_log(lambda catalog: replicas.end_link(catalog, request))
        return pb.Empty()

    async def follow_schema(self, request: pb.FollowSchemaRequest) -> pb.Empty:
        await self._metadata.update(lambda catalog: replicas.follow_schema(catalog, request, self._clock.now_us()))
        await self._operations.on_every_tablet(request.table, Task.AWAIT_SERVING, despite_damage=True)
        return pb.Empty()

    async def promote(self, request: pb.TableRequest) -> pb.PromoteResponse:
        await self._metadata.update(lambda catalog: replicas.promote(catalog, request.table))
        table = self._catalog.table(request.table)
        await self._operations.on_every_tablet(table.name, Task.AWAIT_SERVING, despite_damage=True)

        def is_final(tablet: pb.Tablet) -> bool:
            """One from before might say less than the tablet has."""
            if report := self._serving_report(tablet):
                return report.schema_version >= table.version
            return bool((report := self._registry.report_of(tablet)) and report.error)

        while not all(map(is_final, self._catalog.tablets_of(table.id))):
            await self._registry.reported.wait(_TICK_SECONDS)
        if table.id not in self._catalog.tables:
            raise FailedPrecondition(f"table {TableName.parse(table.name).id} was dropped meanwhile")
        complete_us = link_reports.complete_us(replicas.source_link(table), self._reports(table))
        return pb.PromoteResponse(complete_us=complete_us)

    async def list_links(self, request: pb.ListLinksRequest) -> pb.LinkInfos:
        await self._registry.until_heard()
        if request.table:
            return pb.LinkInfos(links=self.infos_of(tables.writable_table(self._catalog, request.table)))
        chosen = sorted(name for name in self._catalog.tables_by_name if name.startswith(request.prefix))
        return pb.LinkInfos(links=[info for name in chosen for info in self.infos_of(self._catalog.table(name))])

    def infos_of(self, table: pb.Table) -> list[pb.LinkInfo]:
        reports = self._reports(table) if table.replication.links else []
        return [link_reports.info(table, link, reports, self._clock.now_us()) for link in table.replication.links]

    async def run(self) -> None:
        """Keeps in METADATA what the tablets report: that a copy is done, or that a link is broken."""
        while True:
            await asyncio.sleep(_TICK_SECONDS + len(self._catalog.tablets) / 2000)
            for table in [table for table in self._catalog.tables.values() if links.working(table)]:
                if self._upkeep(self._catalog, table.id):
                    await self._update_and_log(partial(self._upkeep, table_id=table.id))

    async def _update_and_log(self, decide: Callable[[Catalog], Change]) -> None:
        """For a change to one table that may break its links."""
        before = dict(self._catalog.tables)
        for changed in (await self._metadata.update(decide)).put:
            assert isinstance(changed, pb.Table)
            _log_breaks(before.get(changed.id, changed), changed)

    def _upkeep(self, catalog: Catalog, table_id: int) -> Change:
        table = catalog.tables.get(table_id)
        return link_reports.upkeep(table, self._reports(table), self._clock.now_us()) if table else Change()

    def _reports(self, table: pb.Table) -> link_reports.Reports:
        return [self._serving_report(tablet) for tablet in self._catalog.tablets_of(table.id)]

    def _serving_report(self, tablet: pb.Tablet) -> pb.TabletReport | None:
        report = self._registry.report_of(tablet)
        return report if report and report.serving and self._registry.heartbeats[tablet.owner].answers else None

    async def _await_copy(self, name: str, link_id: int) -> bool:
        """False once the link is broken or gone."""
        while True:
            table = self._catalog.tables_by_name.get(name, pb.Table())
            if not (link := links.find(table, link_id)) or link.broken:
                return False
            if not link_reports.is_copying(table, link):
                await self._operations.on_every_tablet(name, Task.AWAIT_SERVING, despite_damage=True)
                return True
            await self._metadata.changed.wait()

    async def _until_adopted(self, name: str) -> None:
        """By its tablets; and every server knows the tokens and secrets."""
        table = self._catalog.table(name)
        await self._operations.on_every_tablet(name, Task.AWAIT_SERVING, despite_damage=True)
        await self._bases.until_based(table.id)
        await self._registry.until_informed()


def _new_site() -> int:
    return uuid.uuid4().time_low or 1


def _log_breaks(before: pb.Table, after: pb.Table) -> None:
    for link in links.working(before):
        if (now := links.find(after, link.id)) and now.broken:
            _logger.error(
                "the link of %s with %s is broken, and needs a new copy: %s", after.name, now.address, now.broken
            )
