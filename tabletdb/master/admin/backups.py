"""Backups: a snapshot's files and records, copied to a store of their own."""

import asyncio
import copy
from collections.abc import Callable
from typing import TypeVar

from tabletdb.master.admin.backup_store import BackupStore, digest, files_in, usual_path
from tabletdb.master.assignment.operations import Operations, Task
from tabletdb.master.garbage_collector import GarbageCollector
from tabletdb.master.metadata import tables
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import Damaged, FailedPrecondition, InvalidArgument
from tabletdb.protocol.names import TableName
from tabletdb.storage.files import files_named_by
from tabletdb.storage.identity import read_cluster_id
from tabletdb.storage.layout import FileOrigin
from tabletdb.storage.stores.urls import open_store

_T = TypeVar("_T")


class Backups:
    def __init__(self, metadata: Metadata, operations: Operations, collector: GarbageCollector, clock: Clock) -> None:
        self._metadata = metadata
        self._operations = operations
        self._collector = collector
        self._clock = clock

    async def list_at(self, url: str) -> pb.BackupInfos:
        infos = await self._at(url, BackupStore.infos)
        return pb.BackupInfos(backups=infos[::-1])

    async def check_destination(self, request: pb.BackupRequest, table: str) -> None:
        def check(place: BackupStore) -> None:
            if read_cluster_id(place.store):
                raise FailedPrecondition(f"{request.url} is a cluster's store: give the backup a place of its own")
            place.store.probe()
            other = next((info.origin.table for info, _ in place.entries() if not info.problem), table)
            if other != table:
                raise FailedPrecondition(f"{request.url} holds backups of {other}: give each table a place of its own")

        if request.HasField("keep") and request.keep < 1:
            raise InvalidArgument("keep must be at least 1, since it counts the new backup")
        await self._at(request.url, check)

    async def export(self, snapshot: str, request: pb.BackupRequest) -> pb.BackupResponse:
        url, cluster = request.url, self._metadata.root.cluster
        record = tables.contents_of(self._metadata.catalog, snapshot, 0, 0)
        record.request_id = request.request_id
        for tablet in record.tablets:
            for field in ("owner", "log", "plan", "events"):
                tablet.ClearField(field)
        usual = {path: usual_path(cluster, path) for path in files_in(record)}
        claim = await self._at(url, lambda place: place.claim(usual.values()))
        try:
            safe = await self._at(url, lambda place: place.safe_paths(usual.values()))
            files = _rename_files(record, lambda path: safe[usual[path]])
            copied = _checked(await self._operations.on_files(Task.EXPORT, files, url))
        except BaseException:
            await self._at(url, lambda place: place.release(claim))
            raise
        made = await self._at(url, lambda place: place.publish(record, claim))
        response = pb.BackupResponse(
            files=made.files,
            bytes=made.bytes,
            copied_files=copied.copied_files,
            copied_bytes=copied.copied_bytes,
            made_us=made.made_us,
        )
        if request.keep:
            unfinished = "the backup was made, but older ones are not all pruned"
            try:
                pruned = await self._at(url, lambda place: place.prune(made, request.keep))
            except Damaged as error:
                raise Damaged(f"{unfinished}: {error}; put back a good copy, or delete it") from None
            except FailedPrecondition as error:
                raise FailedPrecondition(f"{unfinished}: {error}") from None
            response.pruned_backups, response.pruned_files = pruned
        return response

    async def restore(self, request: pb.RestoreBackupRequest) -> None:
        """The table appears in one write, once all its files are in the store."""
        if tables.is_done(self._metadata.catalog, request.name, request.request_id):
            return
        tables.check_name_is_free(self._metadata.catalog, request.name)
        at_us = request.at_us if request.HasField("at_us") else None
        record, claim = await self._at(request.url, lambda place: place.hold(at_us))
        try:
            await self._import(record, request)
        finally:
            if claim:
                await self._at(request.url, lambda place: place.release(claim))

    async def _import(self, record: pb.BackupRecord, request: pb.RestoreBackupRequest) -> None:
        async def check_room() -> None:
            self._operations.check_room(len(record.tablets))

        if not TableName.parse(request.name).is_snapshot:
            await self._operations.persist(check_room)
        directories: list[int] = []

        def reserve_directory(catalog: Catalog) -> Change:
            cluster, ids = tables.reserve_ids(catalog, 1)
            directories.extend(ids)
            self._collector.importing.update(ids)
            return Change([cluster])

        def introduce(catalog: Catalog) -> Change:
            clone = pb.CloneTableRequest(
                name=request.name, without_age_rules=request.without_age_rules, request_id=request.request_id
            )
            return tables.clone(catalog, record, clone, self._clock.now_us())

        def let_go(_: Catalog) -> Change:
            self._collector.importing.difference_update(directories)
            return Change()

        try:
            await self._metadata.update(reserve_directory)
            origin = FileOrigin(directories[0], 0, "backup", 0)
            files = _rename_files(record, lambda path: origin.path(digest(path)))
            _checked(await self._operations.on_files(Task.IMPORT, files, request.url))
            await self._operations.add_table(introduce)
        finally:
            # In turn, so that the files are not let go while `introduce` is being written.
            await self._metadata.update(let_go)

    async def _at(self, url: str, work: Callable[[BackupStore], _T]) -> _T:
        if "://" not in url and not url.startswith("/"):
            raise InvalidArgument(f"{url!r} must be an absolute path or a URL, since it is the servers that open it")
        try:
            return await asyncio.to_thread(lambda: work(BackupStore(open_store(url), self._clock)))
        except OSError as error:
            raise FailedPrecondition(f"cannot use {url}: {error.strerror or error}") from None


def _rename_files(record: pb.BackupRecord, rename: Callable[[str], str]) -> list[tuple[pb.StoredFile, str]]:
    """Rename in place, and return each file as it was with its new path."""
    renamed = {}
    for tablet in record.tablets:
        for file in files_named_by(tablet):
            new_path = rename(file.path)
            renamed[file.path] = copy.copy(file), new_path
            file.path = new_path
    return list(renamed.values())


def _checked(response: pb.MaintainResponse) -> pb.MaintainResponse:
    if response.problems:
        raise Damaged(min(response.problems.values()))
    return response
