"""Puts a tablet's state in the store.

Invariant: a checkpoint holds every write up to its sequence number. Writes go on while it is made, so it may hold
later ones too; those are in the log, and replaying them over themselves changes nothing.
"""

import asyncio
import contextlib
import copy
import math
import os
import shutil
import uuid
from collections.abc import AsyncIterator
from pathlib import Path

from google.protobuf.message import Message

from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Unavailable
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.tasks import gather_all
from tabletdb.storage.files import FileCache
from tabletdb.storage.formats import seal
from tabletdb.storage.keys import key_span
from tabletdb.storage.layout import FileOrigin
from tabletdb.storage.leveldb.groups import FLAT, HISTORY
from tabletdb.storage.leveldb.manifest import table_name
from tabletdb.storage.tablet.data import ATTACHED, TabletData
from tabletdb.storage.tablet.history import HISTORY_END

_MAX_TAIL_BYTES = 16 * MIB


class StoreFailed(Unavailable):
    """The store failed, not the working copy, so a later checkpoint may succeed."""


class Checkpointer:
    """Makes one checkpoint at a time, for one epoch."""

    def __init__(
        self, data: TabletData, bounds: RowRange, files: FileCache, origin: FileOrigin, base: pb.Checkpoint | None
    ) -> None:
        """`base` is the checkpoint that `data` equals, if there is one."""
        self.latest = base
        self._data = data
        self._span = key_span(bounds)
        self._files = files
        self._origin = origin
        self._tail: list[bytes] | None = None
        self._tail_bytes = 0

    @property
    def tail_bytes(self) -> float:
        """What `finish` would store now. Infinite if it cannot do without a flush."""
        return math.inf if self._tail is None else self._tail_bytes

    def is_current(self, sequence: int | None = None) -> bool:
        """Whether the latest checkpoint is just what a new one would be, but for the records after `sequence`."""
        data = self._data
        data.copy.manifest.refresh()
        return (
            self.latest is not None
            and self.latest.sequence >= (data.sequence if sequence is None else sequence)
            and not data.copy.unflushed_bytes
            and not self.latest.HasField("tail")
            and len(self.latest.tables) == len(data.stored)
            and data.stored.keys() == data.copy.manifest.files.keys()
        )

    def note_applied(self, body: bytes, *, erases: bool) -> None:
        if self._tail is not None:
            self._tail.append(body)
            self._tail_bytes += len(body)
            if erases or self._tail_bytes > _MAX_TAIL_BYTES:
                self._tail = None

    async def first(self) -> pb.Checkpoint:
        """The checkpoint to begin the epoch with."""
        return self._renumbered() if self.latest else await self.make()

    async def make(self, *, keep_tail: bool = False) -> pb.Checkpoint:
        """With `keep_tail`, the writes that follow are kept in memory for `finish`."""
        self._tail, self._tail_bytes = [] if keep_tail else None, 0
        try:
            return self._renumbered() if self.is_current() else await self._store_all()
        except BaseException:
            self._tail = None
            raise

    async def finish(self) -> pb.Checkpoint:
        """The last checkpoint of the epoch, once writes have stopped."""
        if self._tail is None:
            return await self.make()
        checkpoint = self._renumbered()
        if self._tail:
            async with self._staging() as staging:
                checkpoint.tail.CopyFrom(await self._store_message(pb.Tail(records=self._tail), staging / "tail"))
            checkpoint.sequence = self._data.sequence
            self._mark_history(checkpoint, self._data.history)
        self.latest, self._tail = checkpoint, None
        return checkpoint

    def _mark_history(self, checkpoint: pb.Checkpoint, state: pb.HistoryState) -> None:
        """`state` is that of the checkpoint's sequence number."""
        checkpoint.ClearField("history")
        if state.since_us:
            mark = checkpoint.history
            mark.since_us, mark.complete_us, mark.written_bytes = (
                state.since_us,
                state.last_commit_us,
                state.written_bytes,
            )
            mark.latest_us = max(state.last_commit_us, self._data.applying_us)
            mark.bytes = self._data.copy.stored_bytes(HISTORY, HISTORY_END, FLAT)

    def _renumbered(self) -> pb.Checkpoint:
        assert self.latest is not None
        checkpoint = copy.copy(self.latest)
        checkpoint.number = self._next_number()
        return checkpoint

    def _next_number(self) -> int:
        self._origin = self._origin._replace(checkpoint=self._origin.checkpoint + 1)
        return self._origin.checkpoint

    async def _store_all(self) -> pb.Checkpoint:
        data = self._data
        async with self._staging() as staging:
            async with data.whole:
                checkpoint = pb.Checkpoint(number=self._next_number(), sequence=data.sequence)
                clients = data.ledger.save(data.clock.monotonic())
                state = pb.TabletState(
                    table=data.schema.table, clients=clients, attached=data.attached, history=data.history
                )
                if data.replication.ByteSize():
                    state.replication.CopyFrom(data.replication)
                state.layout.CopyFrom(data.copy.layout.save())
                checkpoint.attached.extend(path for path, row in data.attached.items() if row == ATTACHED)
                await data.copy.flush()
                live = self._link_new_tables(staging)
            self._mark_history(checkpoint, state.history)
            # Entries may have been trimmed during the flush.
            state.history.lost_through_us = data.history.lost_through_us
            state.files.extend(live)
            state.last_leveldb_sequence = data.copy.manifest.last_sequence
            state.last_timestamp_us, state.has_labels = data.last_timestamp_us, data.has_labels
            checkpoint.bytes = data.copy.stored_bytes(*self._span)
            new = [file.number for file in live if file.number not in data.stored]
            state_file, *new_files = await gather_all(
                self._store_message(state, staging / "state"), *(self._store(staging / table_name(n)) for n in new)
            )
        known = data.stored | dict(zip(new, new_files, strict=True))
        data.stored = {file.number: known[file.number] for file in live}
        checkpoint.state.CopyFrom(state_file)
        checkpoint.tables.extend(data.stored.values())
        self.latest = checkpoint
        measures.totals.checkpoints += 1
        return checkpoint

    def _link_new_tables(self, staging: Path) -> list[pb.LevelFile]:
        """The live table files at one moment, with links that keep the new ones from being compacted away."""
        manifest, directory = self._data.copy.manifest, self._data.copy.directory
        linked = set(self._data.stored)
        manifest.refresh()
        while unlinked := sorted(manifest.files.keys() - linked):
            try:
                os.link(directory / table_name(unlinked[0]), staging / table_name(unlinked[0]))
                linked.add(unlinked[0])
            except FileNotFoundError:
                manifest.refresh()
                if unlinked[0] in manifest.files:
                    raise
        return list(manifest.files.values())

    async def _store_message(self, message: Message, local: Path) -> pb.StoredFile:
        await asyncio.to_thread(local.write_bytes, seal(message))
        return await self._store(local)

    async def _store(self, local: Path) -> pb.StoredFile:
        try:
            return await self._files.store(local, self._origin.path(local.name))
        except OSError as error:
            raise StoreFailed(f"could not store a checkpoint: {error}") from error

    @contextlib.asynccontextmanager
    async def _staging(self) -> AsyncIterator[Path]:
        staging = self._data.copy.directory / f"staging-{uuid.uuid4().hex}"
        staging.mkdir()
        try:
            yield staging
        finally:
            # It may hold the last link to a large file, which takes a while to free.
            await asyncio.to_thread(shutil.rmtree, staging, ignore_errors=True)
