"""METADATA: a tablet like any other, but hosted by the master, with root records in place of a master of its own.

Invariant: the catalog shows a change only once it is synced and this master's permit was confirmed after it. So
whatever a master has told anyone, its successor knows. Root records say how far the log reaches, so that a successor
who finds less refuses to go on.
"""

import asyncio
import contextlib
import copy
import logging
from collections.abc import Callable
from pathlib import Path

from tabletdb.master.metadata.catalog import Catalog, Change, Record, record_from, row_key
from tabletdb.master.metadata.losses import check_metadata_is_whole
from tabletdb.master.metadata.roots import newest_number, publish_root, read_root
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged, FailedPrecondition
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.names import METADATA, METADATA_TABLET, TableName
from tabletdb.protocol.schema import Schema, metadata_table
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.protocol.tasks import Signal, run_together, to_the_end
from tabletdb.storage import keys
from tabletdb.storage._edits import encode_edits
from tabletdb.storage.fencing import Fenced, Permit, revoke
from tabletdb.storage.files import files_of
from tabletdb.storage.log.commit_log import CommitLog
from tabletdb.storage.recovery.load import Loader
from tabletdb.storage.stores.store import Store
from tabletdb.storage.tablet.checkpoint import StoreFailed
from tabletdb.storage.tablet.tablet import BROKEN, Tablet

_SCHEMA = Schema(metadata_table(str(TableName("-", "-", METADATA))))
_FAMILY = _SCHEMA.table.families[0].id
_REACH_SECONDS = 5.0
_LAST_ROOT_SECONDS = 2.0
_logger = logging.getLogger(__name__)

# Told of each change as it is applied, with the tablet records that it replaced.
Listener = Callable[[Change, list[pb.Tablet]], None]


class Metadata:
    def __init__(
        self,
        store: Store,
        permit: Permit,
        cache: Path,
        clock: SteadyClock,
        root: pb.RootRecord,
        segment_bytes: int = MIB,
    ) -> None:
        """`root` gives the cluster and this master's address."""
        self.catalog = Catalog()
        self.changed = Signal()
        self.listeners: list[Listener] = []
        self.root = root
        self.root_number = 0
        # The first root record that this master wrote, which orders it among masters.
        self.generation = 0
        self.predecessor = ""
        self._store = store
        self._log = CommitLog(store, permit, segment_bytes)
        self._loader = Loader(store, self._log, cache, clock)
        self._segments_per_checkpoint = 4 if store.appendable else 200
        self._updating = asyncio.Lock()
        self._publishing = asyncio.Lock()
        # Why the catalog may be behind the log, so that nothing more can be decided.
        self._stale: str | None = None
        self._tablet: Tablet

    @property
    def log_segments(self) -> int:
        return self._log.written_segments

    async def take_over(self) -> None:
        """Raises Fenced if another master got there first."""
        number = await asyncio.to_thread(newest_number, self._store)
        try:
            record = await self._fence_predecessor(number)
            record.epoch = number + 1
            self._tablet, checkpoint = await self._loader.load(record, _SCHEMA)
            self.root_number, self.generation = number, number + 1
            self._read_catalog()
            await check_metadata_is_whole(self._store, self.catalog, number, record.log)
        except (Damaged, FileNotFoundError):
            if await asyncio.to_thread(newest_number, self._store) != number:
                raise Fenced("another master has taken over") from None
            raise
        await self._publish(checkpoint, 0)

    def _read_catalog(self) -> None:
        with self._tablet.view() as view:
            iterator = view.iterator
            iterator.seek_to_first()
            while iterator.valid():
                self.catalog.add(record_from(keys.row_of(iterator.key()), iterator.value()[1:]))
                iterator.next()

    async def run(self) -> None:
        """Raises Fenced when this master must end."""
        self._tablet.on_broken = self.changed.notify
        try:
            await run_together(self._log.run(), self._keep_log_short(), self._keep_reach(), self._until_stale())
        except BROKEN as error:
            raise Fenced(f"METADATA's working copy broke: {error}") from error
        finally:
            self._stale = self._stale or "this master's term has ended"
            self.changed.notify()

    async def record_end_of_log(self) -> None:
        """For a master that is told to stop. It does not wait long for a store that fails."""
        with contextlib.suppress(Fenced, TimeoutError):
            async with asyncio.timeout(_LAST_ROOT_SECONDS):
                await self._record_reach()

    async def close(self) -> None:
        if self.generation:
            await self._tablet.destroy()

    async def update(self, decide: Callable[[Catalog], Change]) -> Change:
        """Decide and persist with no other change in between. Once begun, it finishes even if cancelled."""
        return await to_the_end(self._update(decide))

    async def _update(self, decide: Callable[[Catalog], Change]) -> Change:
        async with self._updating:
            if self._stale:
                raise Fenced(self._stale)
            if change := decide(self.catalog):
                try:
                    await run_together(self._write(change), self._until_stale())  # The log may stop first.
                except Exception as error:
                    # The log may hold the change, and a successor would replay it under any that followed.
                    self._stale = self._stale or f"a change to METADATA could not be applied: {error!r}"
                    raise Fenced(self._stale) from error
                finally:
                    self.changed.notify()
            return change

    async def _write(self, change: Change) -> None:
        edits: list[tuple[bytes, bytes | None]] = [(_cell_key(record), None) for record in change.delete]
        edits += [(_cell_key(record), keys.PLAIN_VALUE + record.SerializeToString()) for record in change.put]
        await self._tablet.applied(self._tablet.submit(pb.RecordHead(), encode_edits(edits), frozenset()))
        # No one hears of a segment's changes before a root record knows of it, unless each change is a segment.
        known = self.root.metadata.log.known_segments
        if self.log_segments > known and (self._store.appendable or not known):
            await self._record_reach()
        replaced = self.catalog.apply(change)
        for listener in self.listeners:
            listener(change, replaced)

    async def _until_stale(self) -> None:
        await self.changed.until(lambda: self._stale)
        raise Fenced(self._stale)

    async def _keep_reach(self) -> None:
        while True:
            await asyncio.sleep(_REACH_SECONDS)
            await self._record_reach()

    async def _record_reach(self) -> None:
        async with self._publishing:
            current = self.root.metadata
            if self._tablet.data.sequence > current.log.known_sequence:
                await self._write_root(current.checkpoint, current.log.segment)

    async def _fence_predecessor(self, number: int) -> pb.Tablet:
        if not number:
            return pb.Tablet(id=METADATA_TABLET)
        root = await asyncio.to_thread(read_root, self._store, number)
        if root.cluster != self.root.cluster:
            raise FailedPrecondition(f"{self._store.url} holds the files of two clusters")
        self.predecessor = root.metadata.log.server
        # No lease to wait out: a master confirms afresh for every answer that must be current.
        await revoke(self._store, self.predecessor)
        return root.metadata

    async def _keep_log_short(self) -> None:
        while True:
            await self.changed.until(
                lambda: (
                    self._tablet.broken
                    or self._log.unsettled_segment - self.root.metadata.log.segment >= self._segments_per_checkpoint
                )
            )
            if self._tablet.broken:
                raise OSError(self._tablet.broken)
            segment = self._tablet.redo_segment
            try:
                await self._publish(await self._tablet.checkpoint(), segment)
            except StoreFailed as error:
                _logger.warning("METADATA: %s", error)
                await asyncio.sleep(1)
                continue
            self._log.forget_before(segment)
            await self._loader.files.evict(self._loader.files.unused(files_of(self.root.metadata.checkpoint)))

    async def _publish(self, checkpoint: pb.Checkpoint, segment: int) -> None:
        async with self._publishing:
            await self._write_root(checkpoint, segment)

    async def _write_root(self, checkpoint: pb.Checkpoint, segment: int) -> None:
        root, server, epoch = copy.copy(self.root), self._log.server, self._tablet.epoch
        pointer = pb.LogPointer(server=server, epoch=epoch, segment=segment)
        pointer.known_segments, pointer.known_sequence = self.log_segments, self._tablet.data.sequence
        root.metadata.CopyFrom(pb.Tablet(epoch=epoch, owner=server, checkpoint=checkpoint, log=pointer))
        while True:
            try:
                await asyncio.to_thread(publish_root, self._store, self.root_number + 1, root)
                break
            except OSError as error:
                _logger.warning("could not write a root record to the store %s: %s", self._store.url, error)
                await asyncio.sleep(1)
        self.root, self.root_number = root, self.root_number + 1


def _cell_key(record: Record) -> bytes:
    return keys.cell_key(keys.column_prefix(row_key(record), _FAMILY, b""), 0)
