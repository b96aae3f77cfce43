"""Backups: a snapshot's files and records, copied to a store of their own.

files/...        checkpoint files, shared by every backup at the URL
backups/NUMBER   a BackupRecord, written last, so that an interrupted backup does not exist
"""

import asyncio
import copy
import hashlib
from collections.abc import Callable
from typing import TypeVar

from tabletdb.master.assignment.operations import Operations, Task
from tabletdb.master.garbage_collector import GarbageCollector
from tabletdb.master.metadata import tables
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import Damaged, FailedPrecondition, InvalidArgument, NotFound
from tabletdb.protocol.names import TableName
from tabletdb.storage.files import files_named_by
from tabletdb.storage.formats import seal, unseal
from tabletdb.storage.identity import read_cluster_id
from tabletdb.storage.layout import FileOrigin, numbers_in
from tabletdb.storage.stores.store import Store
from tabletdb.storage.stores.urls import open_store

_RECORDS = "backups"
_T = TypeVar("_T")


class Backups:
    def __init__(self, metadata: Metadata, operations: Operations, collector: GarbageCollector, clock: Clock) -> None:
        self._metadata = metadata
        self._operations = operations
        self._collector = collector
        self._clock = clock

    async def check_destination(self, url: str, table: str) -> None:
        def check(store: Store) -> None:
            if read_cluster_id(store):
                raise FailedPrecondition(f"{url} is a cluster's store: give the backup a place of its own")
            store.probe()
            if (newest := _newest(store)) and (other := newest.table.origin.table) != table:
                raise FailedPrecondition(f"{url} holds backups of {other}: give each table a place of its own")

        await _on_store(url, check)

    async def export(self, snapshot: str, url: str) -> pb.BackupResponse:
        record = tables.contents_of(self._metadata.catalog, snapshot, 0, 0)
        for tablet in record.tablets:
            for field in ("owner", "log", "plan", "events"):
                tablet.ClearField(field)
        cluster = self._metadata.root.cluster
        files = _rename_files(record, lambda path: "files/" + _digest(f"{cluster}/{path}"))
        copied = _checked(await self._operations.on_files(Task.EXPORT, files, url))

        def publish(store: Store) -> None:
            if {path for _, path in files} - set(store.list("files")):
                raise FailedPrecondition(f"{url} is not one place that the master and every tablet server share")
            number = max(numbers_in(store.list(_RECORDS)), default=0) + 1
            store.create(f"{_RECORDS}/{number:012d}", seal(record))

        await _on_store(url, publish)
        size = sum(file.size for file, _ in files)
        return pb.BackupResponse(
            files=len(files), bytes=size, copied_files=copied.copied_files, copied_bytes=copied.copied_bytes
        )

    async def restore(self, request: pb.RestoreBackupRequest) -> None:
        """The table appears in one write, once all its files are in the store."""
        if tables.is_done(self._metadata.catalog, request.name, request.request_id):
            return
        tables.check_name_is_free(self._metadata.catalog, request.name)
        if not (record := await _on_store(request.url, _newest)):
            raise NotFound(f"there is no finished backup at {request.url}")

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
            files = _rename_files(record, lambda path: origin.path(_digest(path)))
            _checked(await self._operations.on_files(Task.IMPORT, files, request.url))
            await self._operations.add_table(introduce)
        finally:
            # In turn, so that the files are not let go while `introduce` is being written.
            await self._metadata.update(let_go)


def _rename_files(record: pb.BackupRecord, rename: Callable[[str], str]) -> list[tuple[pb.StoredFile, str]]:
    """Rename in place, and return each file as it was with its new path."""
    renamed = {}
    for tablet in record.tablets:
        for file in files_named_by(tablet):
            new_path = rename(file.path)
            renamed[file.path] = copy.copy(file), new_path
            file.path = new_path
    return list(renamed.values())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _checked(response: pb.MaintainResponse) -> pb.MaintainResponse:
    if response.problems:
        raise Damaged(min(response.problems.values()))
    return response


def _newest(store: Store) -> pb.BackupRecord | None:
    if not (numbers := numbers_in(store.list(_RECORDS))):
        return None
    path = f"{_RECORDS}/{numbers[-1]:012d}"
    return unseal(pb.BackupRecord, store.read(path), f"{store.url}/{path}")


async def _on_store(url: str, work: Callable[[Store], _T]) -> _T:
    if "://" not in url and not url.startswith("/"):
        raise InvalidArgument(f"{url!r} must be an absolute path or a URL, since it is the servers that open it")
    try:
        return await asyncio.to_thread(lambda: work(open_store(url)))
    except OSError as error:
        raise FailedPrecondition(f"cannot use {url}: {error.strerror or error}") from None
