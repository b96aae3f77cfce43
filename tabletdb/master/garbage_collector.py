"""Deletes from the store what can never be named again.

Each rule holds for any durable state of METADATA, however old. So even a master that has been replaced and does
not know it deletes nothing that its successor needs. A listing that fails deletes nothing.
"""

import asyncio
import copy
import logging
import math
from collections import defaultdict
from typing import NamedTuple

from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.metadata.losses import unissued_files
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.names import METADATA_TABLET
from tabletdb.protocol.tasks import in_slices
from tabletdb.storage import layout
from tabletdb.storage.files import files_named_by, files_of
from tabletdb.storage.layout import FileOrigin
from tabletdb.storage.stores.store import Store

_SWEEP_SECONDS = 120.0
_logger = logging.getLogger(__name__)


def can_be_named_later(origin: FileOrigin, tablet: pb.Tablet | None, next_id: int) -> bool:
    """For a file that nothing names now: whether it may belong to a checkpoint that is yet to be committed."""
    if tablet is None:
        return origin.tablet >= next_id
    if origin.epoch != tablet.epoch:
        return origin.epoch > tablet.epoch
    return origin.server == tablet.owner and origin.checkpoint > tablet.checkpoint.number


class _LogNeed(NamedTuple):
    """Every segment from `floor` on, and the stretches of tablets that were given up and may never load again."""

    floor: int
    stretches: frozenset[range]

    @classmethod
    def of(cls, floor: int, pointers: list[pb.LogPointer]) -> "_LogNeed":
        return cls(
            min([floor, *(pointer.segment for pointer in pointers if not pointer.HasField("last_segment"))]),
            frozenset(range(p.segment, p.last_segment + 1) for p in pointers if p.HasField("last_segment")),
        )

    def covers(self, segment: int) -> bool:
        return segment >= self.floor or any(segment in stretch for stretch in self.stretches)


class GarbageCollector:
    def __init__(self, metadata: Metadata, registry: ServerRegistry, store: Store, clock: Clock) -> None:
        # Directories that a restore is filling. If this master ends, so does the restore.
        self.importing: set[int] = set()
        self._metadata = metadata
        self._catalog = metadata.catalog
        self._registry = registry
        self._store = store
        self._clock = clock
        self._superseded: set[str] = set()
        self._closed_loads: set[str] = set()
        self._swept_at = -math.inf
        self._swept_root = 0
        self._trimmed: dict[str, _LogNeed] = {}
        self._unknown_logs: set[str] = set()
        metadata.listeners.append(self._on_change)

    async def run(self) -> None:
        while True:
            try:
                await self.collect()
            except OSError as error:
                _logger.warning("could not collect unneeded files: %s", error)
            await asyncio.sleep(max(1, len(self._catalog.tablets) / 5000))

    async def collect(self) -> None:
        for load in sorted(self._closed_loads):
            origin = layout.load_origin(load)
            paths = await self._list(layout.tablet_directory(origin.tablet))
            self._superseded.update(path for path in paths if path.startswith(origin.prefix))
            self._closed_loads.remove(load)
        await self._collect_superseded()
        await self._collect_logs()
        sweep_is_due = self._clock.monotonic() - self._swept_at > _SWEEP_SECONDS
        if (root_number := self._metadata.root_number) != self._swept_root or sweep_is_due:
            await self._delete_unneeded(await self._list(layout.tablet_directory(METADATA_TABLET)))
            older = [number for number in layout.numbers_in(await self._list(layout.ROOTS)) if number < root_number]
            await self._delete([layout.root_path(number) for number in older])
            self._swept_root = root_number
        if sweep_is_due:
            paths = await self._list(layout.TABLETS)
            unissued = await unissued_files(self._catalog, paths)
            await self._note_unissued(unissued)
            await self._delete_unneeded(sorted(set(paths).difference(unissued)))
            await self._fence_unknown_logs()
            self._swept_at = self._clock.monotonic()

    async def _collect_superseded(self) -> None:
        # Taken out first: a file that tablets share may be let go by the last of them meanwhile.
        superseded, self._superseded = self._superseded, set()
        try:
            if superseded:
                await self._delete_unneeded(sorted(superseded))
        except OSError:
            self._superseded |= superseded
            raise

    async def _note_unissued(self, paths: list[str]) -> None:
        """In METADATA, because they will look like garbage once it has issued the same ids.

        A replaced master takes its successor's files for such, but can write nothing.
        """
        prefixes = sorted({origin.prefix for origin in map(FileOrigin.of, paths) if origin})

        def decide(catalog: Catalog) -> Change:
            cluster = copy.copy(catalog.cluster)
            cluster.unissued[:] = prefixes
            return Change([cluster])

        if prefixes != list(self._catalog.cluster.unissued):
            await self._metadata.update(decide)
            if paths:
                _logger.error("keeping files that METADATA did not issue, such as %s/%s", self._store.url, paths[0])

    def _on_change(self, change: Change, replaced: list[pb.Tablet]) -> None:
        for old in replaced:
            new = self._catalog.tablets.get(old.id)
            if not new or new.checkpoint.number != old.checkpoint.number:
                self._superseded.update(file.path for file in files_named_by(old))
        for record in change.delete:
            if isinstance(record, pb.DroppedTablet):
                self._superseded.update(file.path for file in files_named_by(record.tablet))
            elif isinstance(record, pb.Base):
                self._superseded.update(file.path for file in files_of(record.checkpoint))
        self._closed_loads.update(load.id for load in change.delete if isinstance(load, pb.LoadRecord))
        self._closed_loads.update(
            load.id for load in change.put if isinstance(load, pb.LoadRecord) and load.commit_digest
        )

    async def _delete_unneeded(self, paths: list[str]) -> None:
        tablets = self._catalog.tablets_with_dropped() | {METADATA_TABLET: self._metadata.root.metadata}
        # All of one moment, since other tasks run between the slices.
        next_id, importing = self._catalog.cluster.next_id, set(self.importing)
        loads = self._catalog.loads.values()
        importing.update(layout.load_origin(load.id).tablet for load in loads if not load.commit_digest)
        bases, unnamed = list(self._catalog.all_bases()), set(paths)
        async for some in in_slices(list(tablets.values())):
            unnamed.difference_update(file.path for tablet in some for file in files_named_by(tablet))
            if not unnamed:
                return
        async for some_bases in in_slices(bases):
            unnamed.difference_update(file.path for base in some_bases for file in files_of(base.checkpoint))
        await self._delete(
            [
                path
                for path in sorted(unnamed)
                if (origin := FileOrigin.of(path))
                and origin.tablet not in importing
                and not can_be_named_later(origin, tablets.get(origin.tablet), next_id)
            ]
        )

    async def _collect_logs(self) -> None:
        pointers: defaultdict[str, list[pb.LogPointer]] = defaultdict(list)
        for tablet in (self._metadata.root.metadata, *self._catalog.tablets_with_dropped().values()):
            pointers[tablet.log.server].append(tablet.log)
        # A live server also reports what the tablets that it is still loading will point to.
        floors = {
            heartbeat.id: heartbeat.report.log_floor
            for heartbeat in self._registry.heartbeats.values()
            if heartbeat.report
        }
        floors[self._metadata.root.metadata.owner] = self._metadata.root.metadata.log.segment
        needs = {server: _LogNeed.of(floor, pointers.get(server, [])) for server, floor in floors.items()}
        unneeded = [server for server in self._catalog.servers.values() if server.fenced and server.id not in pointers]
        self._trimmed = {server: self._trimmed.get(server, _LogNeed(0, frozenset())) for server in needs}
        for server, need in needs.items():
            if need != self._trimmed[server]:
                segments = layout.numbers_in(await self._list(layout.log_directory(server)))
                await self._delete([layout.segment_path(server, n) for n in segments if not need.covers(n)])
                self._trimmed[server] = need
        for record in unneeded:
            await self._delete([layout.permit_path(record.id), *await self._list(layout.log_directory(record.id))])
        # A record stays while the lock service lists its server, or the server would be admitted again.
        listed = self._registry.listed
        if forgotten := [record for record in unneeded if listed is not None and record.id not in listed]:
            await self._metadata.update(lambda _: Change(delete=list(forgotten)))

    async def _fence_unknown_logs(self) -> None:
        """Those of processes that ended before any master heard of them, once two sweeps have met them."""
        servers = {path.split("/")[1] for path in await self._list(layout.LOGS) if path.count("/") == 2}
        unknown = servers - self._catalog.servers.keys() - {self._metadata.root.metadata.owner}
        if self._registry.listed is not None:
            for server in sorted(unknown & self._unknown_logs):
                await self._registry.fence(server, "it never announced itself")
        self._unknown_logs = unknown

    async def _list(self, directory: str) -> list[str]:
        return await asyncio.to_thread(self._store.list, directory)

    async def _delete(self, paths: list[str]) -> None:
        if paths:
            await asyncio.to_thread(self._store.delete, *paths)
