"""The one way a tablet comes to life, for a start, a move, a split, a merge and a failover alike."""

import asyncio
import contextlib
import logging
import os
import shutil
import time
import uuid
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.protocol.tasks import gather_all
from tabletdb.storage._edits import encode_edits
from tabletdb.storage.files import FileCache, load_files_of
from tabletdb.storage.formats import unseal
from tabletdb.storage.keys import key_span
from tabletdb.storage.layout import FileOrigin
from tabletdb.storage.leveldb.groups import FLAT, HISTORY, Layout, may_matter
from tabletdb.storage.leveldb.manifest import table_name, user_key, write_manifest
from tabletdb.storage.leveldb.working_copy import BROKEN, MemoryMeter, WorkingCopy
from tabletdb.storage.load_files import stamp
from tabletdb.storage.log.commit_log import CommitLog
from tabletdb.storage.recovery.redo import redo_into, span_of
from tabletdb.storage.recovery.replay import LogSorter, Replay
from tabletdb.storage.stores.store import Store
from tabletdb.storage.tablet.checkpoint import Checkpointer
from tabletdb.storage.tablet.data import ATTACHED, TabletData, head_of
from tabletdb.storage.tablet.history import HISTORY_END, entry_key, merged_state
from tabletdb.storage.tablet.received import joined_state
from tabletdb.storage.tablet.tablet import Tablet

# By a table file's smallest and largest keys.
_FileTest = Callable[[bytes, bytes], bool]
_PARALLEL_LOADS = 8
_logger = logging.getLogger(__name__)


class Loader:
    def __init__(self, store: Store, log: CommitLog, cache: Path, clock: SteadyClock) -> None:
        """`cache` is this process's alone. What an earlier one left of its working copies is thrown away."""
        self.files = FileCache(store, cache / "files")
        self.meter = MemoryMeter()
        self.table_file_bytes = 8 * MIB
        self._log = log
        self._clock = clock
        self._work = cache / "work"
        self._sorter = LogSorter(store, self._work)
        self._loads = asyncio.Semaphore(_PARALLEL_LOADS)
        shutil.rmtree(self._work, ignore_errors=True)

    async def load(self, record: pb.Tablet, schema: Schema, failures: int = 0) -> tuple[Tablet, pb.Checkpoint]:
        """The tablet, and a checkpoint of all of it. It may be served once that is committed.

        Whoever wrote the log that `record` points to must have been fenced, or have given the tablet up. `failures`
        counts earlier tries in this epoch: their uploads may yet arrive, so each try has file names of its own.
        """
        begun = time.perf_counter()
        async with contextlib.AsyncExitStack() as stack:
            replay = await self._sorter.sort(record) if record.HasField("log") else None
            if replay:
                stack.callback(replay.discard)
            await stack.enter_async_context(self._loads)
            bounds = RowRange(record.start, record.end)
            merging = record.HasField("merge_source")
            data = await self._open(
                pb.Checkpoint() if merging else record.checkpoint, _cells(bounds, schema), schema, record
            )
            async with _destroyed_on_failure(data):
                if merging:
                    await self._merge_into(data, record)
                if is_redone := record.HasField("redo"):
                    await self._redo(data, record)
                if replay:
                    await self._replay(data, replay, record)
                if record.salvage and data.history.since_us:
                    # Entries may be missing, and readers must hear of that.
                    data.history.lost_through_us = data.history.last_commit_us = max(
                        data.history.last_commit_us, self._clock.now_us()
                    )
                await self._check_load_files(data, record)
                unchanged = data.sequence == record.checkpoint.sequence and not (merging or is_redone or record.salvage)
                base = record.checkpoint if unchanged and record.checkpoint.HasField("state") else None
                origin = FileOrigin(record.id, record.epoch, self._log.server, record.checkpoint.number + failures)
                checkpointer = Checkpointer(data, bounds, self.files, origin, base)
                checkpoint = await checkpointer.first()
            measures.load_seconds.observe(time.perf_counter() - begun)
            measures.totals.recoveries += replay is not None
            return Tablet(record.id, record.epoch, bounds, data, checkpointer, self._log), checkpoint

    async def _open(
        self, checkpoint: pb.Checkpoint, is_needed: _FileTest, schema: Schema, record: pb.Tablet
    ) -> TabletData:
        state = pb.TabletState(table=schema.table, history=pb.HistoryState(since_us=schema.table.history_since_us))
        state_file = await self._fetch(checkpoint.state, record)
        if state_file:
            state = unseal(pb.TabletState, state_file.read_bytes(), checkpoint.state.path)
            stored = {
                file.number: stored_file
                for file, stored_file in zip(state.files, checkpoint.tables, strict=True)
                if is_needed(user_key(file.smallest), user_key(file.largest))
            }
        else:
            stored = dict(enumerate(checkpoint.tables, 2))
        tail_file, *table_files = await gather_all(
            *(self._fetch(file, record) for file in (checkpoint.tail, *stored.values()))
        )
        tables = {number: local for number, local in zip(stored, table_files, strict=True) if local}
        rebuild = bool(tables) and not state_file
        opening = asyncio.ensure_future(asyncio.to_thread(self._open_copy, record, tables, None if rebuild else state))
        try:
            copy = await asyncio.shield(opening)
        except asyncio.CancelledError:
            with contextlib.suppress(*BROKEN):
                await (await opening).destroy()
            raise
        data = TabletData(copy, Schema(state.table), self._clock, checkpoint.sequence, state.last_timestamp_us)
        data.stored = {} if rebuild else {number: stored[number] for number in tables}
        data.ledger.absorb(state.clients, self._clock.monotonic())
        data.has_labels, data.attached = state.has_labels or rebuild, dict(state.attached)
        data.history.CopyFrom(state.history)
        data.replication.CopyFrom(state.replication)
        data.applying_us = checkpoint.history.latest_us
        async with _destroyed_on_failure(data):
            if not tables:
                copy.layout = Layout.of(data.schema)
            elif record.salvage:
                with copy.iterator() as stored_keys:
                    copy.layout = Layout.found(stored_keys, schema)
            else:
                copy.layout = Layout.saved(state.layout)
            for body in unseal(pb.Tail, tail_file.read_bytes(), checkpoint.tail.path).records if tail_file else ():
                await data.replay(checkpoint.sequence, body)
        return data

    def _open_copy(self, record: pb.Tablet, tables: dict[int, Path], state: pb.TabletState | None) -> WorkingCopy:
        directory = self._work / f"{record.id}-{uuid.uuid4().hex[:12]}"
        directory.mkdir(parents=True)
        try:
            for number, local in tables.items():
                os.link(local, directory / table_name(number))
            if state:
                files = [file for file in state.files if file.number in tables]
                write_manifest(directory, files, state.last_leveldb_sequence)
            return WorkingCopy(directory, self.meter, self.table_file_bytes, rebuild=state is None)
        except BaseException:
            shutil.rmtree(directory, ignore_errors=True)
            raise

    async def _fetch(self, file: pb.StoredFile, record: pb.Tablet) -> Path | None:
        """None if there is no such file, or if it is damaged and the tablet is being repaired."""
        try:
            return await self.files.fetch(file) if file.path else None
        except Damaged as damage:
            if not record.salvage:
                raise
            _logger.warning("tablet %d is repaired without what was lost: %s", record.id, damage)
            return None

    async def _redo(self, data: TabletData, record: pb.Tablet) -> None:
        start, end = span_of(record.redo)
        source = await self._open(
            record.redo.checkpoint, lambda low, high: low < end and high >= start, data.schema, record
        )
        try:
            await redo_into(data, source, record.redo, RowRange(record.start, record.end))
        finally:
            await source.copy.destroy()

    async def _check_load_files(self, data: TabletData, record: pb.Tablet) -> None:
        """A tablet that meets a damaged one is loaded again, and must then stop here. A repair passes over them."""
        unattached = [file for file in load_files_of(record) if data.attached.get(file.path) != ATTACHED]
        for file in unattached if record.salvage else unattached[:1]:
            if not await self._fetch(file, record):
                data.attached[file.path] = ATTACHED

    async def _with_edits(self, body: bytes, record: pb.Tablet) -> bytes:
        """A bulk load's record only names them."""
        part = head_of(body).load
        if not part.end or not (local := await self._fetch(part.file, record)):
            return body
        with local.open("rb") as file:
            return body + stamp(os.pread(file.fileno(), part.end - part.start, part.start), part.timestamp_us)[0]

    async def _replay(self, data: TabletData, replay: Replay, record: pb.Tablet) -> None:
        since_pause = 0
        for sequence, logged in replay.records():
            body = await self._with_edits(logged, record) if record.load_files else logged
            await data.replay(sequence, body)
            # Counting each record as at least a kilobyte bounds a slice of small ones too.
            if (since_pause := since_pause + len(body) + 1024) > MIB // 4:
                since_pause = 0
                await data.copy.flush_if_large()

    async def _merge_into(self, merged: TabletData, record: pb.Tablet) -> None:
        """Copy only cells within each half's bounds: those a half has not yet shed would revive deleted ones."""
        middle, histories, replications = record.merge_source.start, [], []
        for checkpoint, bounds in (
            (record.checkpoint, RowRange(record.start, middle)),
            (record.merge_source.checkpoint, RowRange(middle, record.end)),
        ):
            half = await self._open(checkpoint, _cells(bounds, merged.schema), merged.schema, record)
            try:
                await _copy_span(half.copy, merged.copy, *key_span(bounds))
                if half.history.since_us:
                    await _copy_span(
                        half.copy, merged.copy, entry_key(half.history.lost_through_us + 1), HISTORY_END, FLAT
                    )
            finally:
                await half.copy.destroy()
            now = self._clock.monotonic()
            merged.ledger.absorb(half.ledger.save(now), now)
            merged.schema = half.schema  # The master merges only halves with the same rules in force.
            histories.append((half.history, bounds))
            replications.append((half.replication, bounds))
            merged.has_labels |= half.has_labels
            merged.sequence = max(merged.sequence, half.sequence)
            merged.last_timestamp_us = max(merged.last_timestamp_us, half.last_timestamp_us)
        merged.history = merged_state(histories)
        merged.replication = joined_state(replications)


def _cells(bounds: RowRange, schema: Schema) -> _FileTest:
    """A child of a split leaves behind the files that are wholly its sibling's, and a clone those of the history."""
    start, end = key_span(bounds)
    return lambda smallest, largest: (
        may_matter(smallest, largest, start, end)
        and (bool(schema.table.history_us) or not HISTORY <= smallest <= largest < HISTORY_END)
    )


async def _copy_span(
    source: WorkingCopy, destination: WorkingCopy, start: bytes, end: bytes, layout: Layout | None = None
) -> None:
    with source.iterator(layout) as iterator:
        iterator.seek(start)
        while True:
            cells: list[tuple[bytes, bytes]] = []
            size = 0
            while len(cells) < 2000 and size < MIB and iterator.valid() and (key := iterator.key()) < end:
                cells.append((key, value := iterator.value()))
                size += len(value)
                iterator.next()
            if not cells:
                return
            destination.apply(encode_edits(cells))
            await destination.flush_if_large()


@contextlib.asynccontextmanager
async def _destroyed_on_failure(data: TabletData) -> AsyncIterator[None]:
    try:
        yield
    except BaseException:
        await data.copy.destroy()
        raise
