"""The Admin service. Each call can be sent again, to this master or the next, and returns when it is complete."""

import asyncio
import copy
import uuid

from tabletdb.master.admin import views
from tabletdb.master.admin.audit import audit
from tabletdb.master.admin.backups import Backups
from tabletdb.master.admin.busy_tablets import busy_tablets
from tabletdb.master.admin.clones import Clones
from tabletdb.master.admin.history import BaseKeeper
from tabletdb.master.admin.undo import Undo
from tabletdb.master.assignment import capacity
from tabletdb.master.assignment.manager import AssignmentManager
from tabletdb.master.assignment.operations import Operations, Task
from tabletdb.master.metadata import links, tables
from tabletdb.master.metadata.catalog import Catalog, Change, is_loaded
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import check_token, governing_table
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    NotServed,
    ResourceExhausted,
)
from tabletdb.protocol.limits import check_row_key
from tabletdb.protocol.names import TableName
from tabletdb.protocol.schema import metadata_table
from tabletdb.protocol.text import brief
from tabletdb.storage.files import files_named_by, files_of
from tabletdb.storage.stores.store import Store

_BY_OPERATOR = "an operator asked"
_PIN_US = 3600 * 1_000_000
_BACKUP_SNAPSHOT_US = 2 * 24 * 3600 * 1_000_000
_VERIFY_SETTLE_SECONDS = 5.0


class Admin:
    """One method for each call, under its name in snake case."""

    def __init__(
        self,
        metadata: Metadata,
        registry: ServerRegistry,
        operations: Operations,
        assignments: AssignmentManager,
        backups: Backups,
        clones: Clones,
        bases: BaseKeeper,
        undo: Undo,
        store: Store,
        clock: Clock,
    ) -> None:
        self._store = store
        self._metadata = metadata
        self._catalog = metadata.catalog
        self._registry = registry
        self._operations = operations
        self._assignments = assignments
        self._backups = backups
        self._clones = clones
        self._bases = bases
        self._undo = undo
        self._clock = clock

    async def create_table(self, request: pb.CreateTableRequest) -> pb.Table:
        await self._operations.add_table(lambda catalog: tables.create(catalog, request, self._clock.now_us()))
        return await self._when_served(request.table.name)

    async def get_table(self, request: pb.TableRequest) -> pb.Table:
        is_metadata = TableName.parse(request.table).is_metadata
        return metadata_table(request.table) if is_metadata else self._catalog.table(request.table)

    async def list_tables(self, request: pb.ListRequest) -> pb.Tables:
        by_name = self._catalog.tables_by_name
        return pb.Tables(tables=[by_name[name] for name in sorted(by_name) if name.startswith(request.prefix)])

    async def alter_table(self, request: pb.AlterTableRequest) -> pb.Table:
        await self._metadata.update(lambda catalog: tables.alter(catalog, request, self._clock.now_us()))
        return await self._when_served(request.table, despite_damage=True)

    async def drop_table(self, request: pb.DropTableRequest) -> pb.Empty:
        await self._undo.drop(request)
        return pb.Empty()

    async def undrop_table(self, request: pb.UndropTableRequest) -> pb.Table:
        await self._undo.undrop(request)
        return await self._when_served(request.name or request.table, despite_damage=True)

    async def list_dropped_tables(self, request: pb.ListRequest) -> pb.DroppedTableInfos:
        return self._undo.listing(request.prefix)

    async def rename_table(self, request: pb.RenameTableRequest) -> pb.Table:
        await self._undo.rename(request)
        return await self._when_served(request.name, despite_damage=True)

    async def clone_table(self, request: pb.CloneTableRequest) -> pb.Table:
        await self._clones.make(request)
        return await self._when_served(request.name)

    async def backup(self, request: pb.BackupRequest) -> pb.BackupResponse:
        name, table = TableName.parse(request.table), tables.writable_table(self._catalog, request.table)
        await self._backups.check_destination(request, governing_table(table))
        # It holds the files meanwhile, and expires by itself if this master does not last.
        snapshot = str(name._replace(id=f"_backup-{uuid.uuid4().hex[:12]}", is_snapshot=True))
        expires_us = self._clock.now_us() + _BACKUP_SNAPSHOT_US
        await self.clone_table(pb.CloneTableRequest(table=request.table, name=snapshot, expires_us=expires_us))
        try:
            return await self._backups.export(snapshot, request)
        finally:
            await self._metadata.update(lambda catalog: tables.drop(catalog, pb.DropTableRequest(table=snapshot)))

    async def list_backups(self, request: pb.ListBackupsRequest) -> pb.BackupInfos:
        return await self._backups.list_at(request.url)

    async def restore_backup(self, request: pb.RestoreBackupRequest) -> pb.Table:
        await self._backups.restore(request)
        return await self._when_served(request.name)

    async def list_tablets(self, request: pb.TableRequest) -> pb.TabletInfos:
        return views.tablet_infos(self._catalog, self._registry, tables.writable_table(self._catalog, request.table).id)

    async def list_busy_tablets(self, request: pb.BusyTabletsRequest) -> pb.BusyTablets:
        await self._registry.until_heard()
        return busy_tablets(self._catalog, self._registry, request)

    async def list_servers(self, _: pb.Empty) -> pb.ServerInfos:
        await self._registry.until_heard()
        return pb.ServerInfos(
            servers=[views.server_info(self._catalog, heartbeat) for heartbeat in self._registry.answering()],
            losses=self._catalog.cluster.losses,
        )

    async def split(self, request: pb.TabletRequest) -> pb.Empty:
        check_row_key(request.key)

        def keep_boundary(_: Catalog) -> Change:
            tablet = copy.copy(self._tablet(request))
            if tablet.start != request.key:
                raise NotServed(f"the boundary at {brief(request.key)} was merged away meanwhile")
            tablet.start_cause = pb.Tablet.USER
            return Change([tablet])

        async def attempt() -> None:
            while (tablet := await self._serving_tablet(request)).start != request.key:
                target = tablet.owner if tablet.pinned_until_us > self._clock.now_us() else None
                await self._operations.split(tablet, request.key, pb.Tablet.USER, _BY_OPERATOR, target)
            if tablet.start_cause != pb.Tablet.USER:
                await self._metadata.update(keep_boundary)
            await self._operations.ask_owner(self._tablet_before(tablet), Task.AWAIT_SERVING)

        await self._operations.persist(attempt)
        return pb.Empty()

    async def merge(self, request: pb.TabletRequest) -> pb.Empty:
        if not request.key or (self._tablet(request).start != request.key and not request.resent):
            raise InvalidArgument(f"{brief(request.key)} is not a boundary between two tablets: `tablets` lists them")

        async def attempt() -> None:
            while (upper := self._tablet(request)).start == request.key:
                await self._operations.merge(self._tablet_before(upper), upper, pb.Tablet.USER, _BY_OPERATOR)

        await self._operations.persist(attempt)
        await self._operations.persist(lambda: self._serving_tablet(request))
        return pb.Empty()

    async def move(self, request: pb.TabletRequest) -> pb.Empty:
        def pin(catalog: Catalog) -> Change:
            tablet = copy.copy(self._tablet(request))
            tablet.pinned_until_us = self._clock.now_us() + _PIN_US
            return Change([tablet])

        async def attempt() -> None:
            while True:
                target, tablet = self._registry.at(request.address), self._tablet(request)
                if target.id not in self._registry.usable():
                    raise FailedPrecondition(f"the server at {target.address} is drained or shutting down")
                if tablet.owner == target.id and not tablet.HasField("plan"):
                    return await self._operations.ask_owner(tablet, Task.AWAIT_SERVING)
                if target.load_failure_age_seconds < self._clock.monotonic() - begun:
                    raise FailedPrecondition(f"the server at {target.address} fails to load tablets: see its log")
                room = capacity.room_for_tables(self._catalog, self._registry.limits())[target.id]
                if tablet.owner != target.id and room <= 0:
                    raise ResourceExhausted(
                        f"the server at {target.address} is at its limit of {target.tablet_limit:,} tablets"
                    )
                await self._operations.move(tablet, target.id, _BY_OPERATOR)

        begun = self._clock.monotonic()
        await self._registry.until_heard()
        self._registry.at(request.address)
        await self._metadata.update(pin)
        await self._operations.persist(attempt)
        return pb.Empty()

    async def repair(self, request: pb.TabletRequest) -> pb.Empty:
        def mark(catalog: Catalog) -> Change:
            tablet = copy.copy(catalog.tablet_at(request.table, request.key))
            tablet.salvage = not is_loaded(tablet)
            return Change([tablet])

        def has_failed() -> bool:
            report = self._registry.report_of(self._tablet(request))
            return bool(report and report.error)

        await self._registry.reported.until(lambda: has_failed() or is_loaded(self._tablet(request)))
        if has_failed():
            await self._metadata.update(mark)
            await self._metadata.changed.until(lambda: not self._tablet(request).salvage)
            # Bases from before it may name the damaged files.
            await self._bases.upkeep(self._tablet(request).table)
        elif not request.resent:
            raise FailedPrecondition(f"the tablet that holds {brief(request.key)} is being served: nothing to repair")
        await self._operations.persist(lambda: self._serving_tablet(request))
        return pb.Empty()

    async def compact(self, request: pb.TableRequest) -> pb.Empty:
        self._check_reshapeable(request.table)
        await self._operations.on_every_tablet(request.table, Task.COMPACT)
        return pb.Empty()

    async def balance(self, _: pb.Empty) -> pb.BalanceResponse:
        await self._registry.until_heard()
        moves = await self._assignments.balance()
        await self._settle()
        return pb.BalanceResponse(moves=moves)

    async def drain(self, request: pb.DrainRequest) -> pb.Empty:
        await self._registry.until_heard()
        known = request.address in self._catalog.cluster.drained
        address = request.address if known else self._registry.at(request.address).address

        def decide(catalog: Catalog) -> Change:
            cluster = copy.copy(catalog.cluster)
            cluster.drained[:] = sorted({*cluster.drained, address} - (set() if request.drained else {address}))
            if request.drained and all(
                heartbeat.address in cluster.drained for heartbeat in self._registry.answering()
            ):
                raise FailedPrecondition(f"no other tablet server could take the tablets of {address}")
            if request.drained:
                others = (
                    heartbeat for heartbeat in self._registry.answering() if heartbeat.address not in cluster.drained
                )
                capacity.check_room(catalog, {heartbeat.id: heartbeat.tablet_limit for heartbeat in others}, 0)
            return Change([cluster])

        def is_empty() -> bool:
            heartbeats = self._registry.heartbeats.values()
            return not any(
                self._catalog.count_owned_by(heartbeat.id) for heartbeat in heartbeats if heartbeat.address == address
            )

        await self._metadata.update(decide)
        if request.drained:
            await self._metadata.changed.until(is_empty)
            await self._settle()
        return pb.Empty()

    async def verify(self, _: pb.Empty) -> pb.VerifyResponse:
        files = self._named_files()
        damaged = (await self._operations.on_files(Task.VERIFY, [(file, "") for file in files.values()])).problems
        # A file may have been collected meanwhile, and a tablet may be in the middle of a move.
        still_named = self._named_files()
        problems = await self._settle() + [damaged[path] for path in sorted(damaged) if path in still_named]
        try:
            problems += await audit(self._store, self._metadata, self._registry)
        except OSError as error:
            raise FailedPrecondition(f"could not list {self._store.url}: {error}") from None
        return pb.VerifyResponse(
            problems=problems,
            tables=len(self._catalog.tables),
            tablets=len(self._catalog.tablets),
            files=len(files),
            bytes=sum(file.size for file in files.values()),
        )

    async def create_token(self, request: pb.Token) -> pb.Empty:
        def decide(catalog: Catalog) -> Change:
            for other in catalog.tokens.values():
                if (other.name, other.sha256) == (request.name, request.sha256):
                    return Change()
                if other.name == request.name or other.sha256 == request.sha256:
                    raise AlreadyExists(f"token {other.name} already exists")
            request.created_us = self._clock.now_us()
            return Change([request])

        check_token(request)
        await self._metadata.update(decide)
        await self._registry.until_informed()
        return pb.Empty()

    async def list_tokens(self, _: pb.Empty) -> pb.Tokens:
        tokens = (token for _, token in sorted(self._catalog.tokens.items()))
        return pb.Tokens(
            tokens=[pb.Token(name=t.name, grants=t.grants, labels=t.labels, created_us=t.created_us) for t in tokens]
        )

    async def revoke_token(self, request: pb.RevokeTokenRequest) -> pb.Empty:
        def decide(catalog: Catalog) -> Change:
            if request.name not in catalog.tokens and not request.resent:
                raise NotFound(f"no such token: {request.name[:80]!r}")
            return links.revoke(catalog, request.name)

        await self._metadata.update(decide)
        await self._registry.until_informed()
        return pb.Empty()

    async def _settle(self) -> list[str]:
        """Wait a little for tablets in motion, and return the layout problems that lasted all that time."""
        deadline = self._clock.monotonic() + _VERIFY_SETTLE_SECONDS
        lasting = views.layout_problems(self._catalog, self._registry)
        while lasting and self._clock.monotonic() < deadline:
            await asyncio.sleep(0.05 + len(self._catalog.tablets) / 50_000)
            problems = views.layout_problems(self._catalog, self._registry)
            lasting = {subject: problems[subject] for subject in lasting if subject in problems}
        return list(lasting.values())

    def _named_files(self) -> dict[str, pb.StoredFile]:
        tablets = (self._metadata.root.metadata, *self._catalog.tablets_with_dropped().values())
        of_bases = {file.path: file for base in self._catalog.all_bases() for file in files_of(base.checkpoint)}
        return of_bases | {file.path: file for tablet in tablets for file in files_named_by(tablet)}

    async def _when_served(self, name: str, *, despite_damage: bool = False) -> pb.Table:
        table = self._catalog.table(name)
        if not TableName.parse(name).is_snapshot:
            await self._operations.on_every_tablet(name, Task.AWAIT_SERVING, despite_damage=despite_damage)
            await self._bases.until_based(table.id)
        return self._catalog.tables.get(table.id, table)

    def _check_reshapeable(self, name: str) -> None:
        tables.writable_table(self._catalog, name)
        if TableName.parse(name).is_snapshot:
            raise FailedPrecondition("a snapshot is read-only: restore it to a table")

    def _tablet(self, request: pb.TabletRequest) -> pb.Tablet:
        self._check_reshapeable(request.table)
        return self._catalog.tablet_at(request.table, request.key)

    def _tablet_before(self, tablet: pb.Tablet) -> pb.Tablet:
        for other in self._catalog.tablets_of(tablet.table):
            if other.end == tablet.start:
                return other
        raise NotServed(f"tablet {tablet.id} has changed")

    async def _serving_tablet(self, request: pb.TabletRequest) -> pb.Tablet:
        await self._operations.ask_owner(seen := self._tablet(request), Task.AWAIT_SERVING)
        if (tablet := self._tablet(request)).id != seen.id or tablet.epoch != seen.epoch:
            raise NotServed(f"tablet {seen.id} has changed")
        return tablet
