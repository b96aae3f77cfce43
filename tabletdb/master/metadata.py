"""METADATA: a tablet like any other, but hosted by the master, with root records in place of a master of its own.

Invariant: the catalog shows a change only once it is synced and this master's permit was confirmed after it. So
whatever a master has told anyone, its successor knows.
"""

import asyncio
import copy
import logging
from collections.abc import Callable
from pathlib import Path

from tabletdb.master.catalog import Catalog, Change, Record, record_from, row_key
from tabletdb.master.roots import newest_number, publish_root, read_root
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged, FailedPrecondition
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.names import METADATA, METADATA_TABLET, TableName
from tabletdb.protocol.schema import Schema, metadata_table
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.protocol.tasks import Signal, run_together, to_the_end
from tabletdb.storage import keys
from tabletdb.storage._edits import encode_edits
from tabletdb.storage.checkpoint import StoreFailed
from tabletdb.storage.files import files_of
from tabletdb.storage.layout import TABLETS, tablet_directory
from tabletdb.storage.leveldb import BROKEN
from tabletdb.storage.load import Loader
from tabletdb.storage.log import CommitLog
from tabletdb.storage.permit import Fenced, Permit, revoke
from tabletdb.storage.store import Store
from tabletdb.storage.tablet import Tablet

_SCHEMA = Schema(metadata_table(str(TableName("-", "-", METADATA))))
_FAMILY = _SCHEMA.table.families[0].id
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
        self._tablet: Tablet

    async def take_over(self) -> None:
        """Raises Fenced if another master got there first."""
        number = await asyncio.to_thread(newest_number, self._store)
        try:
            record = await self._fence_predecessor(number)
            record.epoch = number + 1
            self._tablet, checkpoint = await self._loader.load(record, _SCHEMA)
        except (Damaged, FileNotFoundError):
            if await asyncio.to_thread(newest_number, self._store) != number:
                raise Fenced("another master has taken over") from None
            raise
        self.root_number, self.generation = number, number + 1
        await self._publish(checkpoint, 0)
        with self._tablet.contents.copy.iterator() as iterator:
            iterator.seek_to_first()
            while iterator.valid():
                self.catalog.add(record_from(keys.row_of(iterator.key()), iterator.value()[1:]))
                iterator.next()

    async def run(self) -> None:
        """Raises Fenced when this master must end."""
        self._tablet.on_broken = self.changed.notify
        try:
            await run_together(self._log.run(), self._keep_log_short())
        except BROKEN as error:
            raise Fenced(f"METADATA's working copy broke: {error}") from error

    async def close(self) -> None:
        if self.generation:
            await self._tablet.contents.copy.destroy()

    async def update(self, decide: Callable[[Catalog], Change]) -> Change:
        """Decide and persist with no other change in between. Once begun, it finishes even if cancelled."""
        return await to_the_end(self._update(decide))

    async def _update(self, decide: Callable[[Catalog], Change]) -> Change:
        async with self._updating:
            if change := decide(self.catalog):
                edits: list[tuple[bytes, bytes | None]] = [(_cell_key(record), None) for record in change.delete]
                edits += [(_cell_key(record), keys.PLAIN_VALUE + record.SerializeToString()) for record in change.put]
                await self._tablet.applied(self._tablet.submit(pb.RecordHead(), encode_edits(edits), frozenset()))
                replaced = self.catalog.apply(change)
                for listener in self.listeners:
                    listener(change, replaced)
                self.changed.notify()
            return change

    async def _fence_predecessor(self, number: int) -> pb.Tablet:
        if not number:
            if await asyncio.to_thread(self._holds_tablets):
                raise Damaged(f"{self._store.url}/root is missing from a store that holds tablets")
            return pb.Tablet(id=METADATA_TABLET)
        root = await asyncio.to_thread(read_root, self._store, number)
        if root.cluster != self.root.cluster:
            raise FailedPrecondition(f"{self._store.url} holds the files of two clusters")
        self.predecessor = root.metadata.log.server
        # No lease to wait out: a master confirms afresh for every answer that must be current.
        await revoke(self._store, self.predecessor)
        return root.metadata

    def _holds_tablets(self) -> bool:
        return any(not path.startswith(f"{tablet_directory(METADATA_TABLET)}/") for path in self._store.list(TABLETS))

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
        root, server, epoch = copy.copy(self.root), self._log.server, self._tablet.epoch
        pointer = pb.LogPointer(server=server, epoch=epoch, segment=segment)
        root.metadata.CopyFrom(pb.Tablet(epoch=epoch, owner=server, checkpoint=checkpoint, log=pointer))
        while True:
            try:
                await asyncio.to_thread(publish_root, self._store, self.root_number + 1, root)
                break
            except OSError as error:
                _logger.warning("could not write a root record: %s", error)
                await asyncio.sleep(1)
        self.root, self.root_number = root, self.root_number + 1


def _cell_key(record: Record) -> bytes:
    return keys.cell_key(keys.column_prefix(row_key(record), _FAMILY, b""), 0)
