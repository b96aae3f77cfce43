"""A tablet's LevelDB: a disposable working copy, opened once and never reopened.

LevelDB is never left to decide when to flush, because it would then block the writer, which is the event loop.
The owner watches `unflushed_bytes`, calls `flush`, and pushes back on its own writers meanwhile.
"""

import asyncio
import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tabletdb.protocol import measures
from tabletdb.protocol.limits import GIB, KIB, MIB
from tabletdb.protocol.tasks import Signal, to_the_end
from tabletdb.storage._edits import fill_batch
from tabletdb.storage.keys import KEY_SPACE_END
from tabletdb.storage.leveldb._merge import GroupsIterator
from tabletdb.storage.leveldb.groups import FLAT, Layout
from tabletdb.storage.leveldb.manifest import Manifest
from tabletdb.storage.view import RawIterator

if sys.version_info >= (3, 13):
    import plyvel_next as plyvel
else:
    import plyvel

LevelDBError: type[Exception] = plyvel.Error
# What a working copy raises once it is of no more use.
BROKEN = (LevelDBError, OSError)

# A memtable's own bytes for each entry: tag, lengths and skip list node.
_ENTRY_OVERHEAD_BYTES = 32
# With one more file at level 0, LevelDB makes every write sleep.
_LEVEL_0_LIMIT = 7
_LOG_NAMES_AHEAD = 3
_SLICE_EDITS = 2000
_BELOW_ALL_KEYS = b"\x00\x00"
# These threads only wait for LevelDB's one background thread; transfers must not queue behind them.
_WAITERS = ThreadPoolExecutor(32, "leveldb")
_WRITER = ThreadPoolExecutor(1, "apply")


@dataclass
class MemoryMeter:
    """Shared by the working copies of a process."""

    unflushed_bytes: int = 0
    copies: set["WorkingCopy"] = field(default_factory=set)
    freed: Signal = field(default_factory=Signal)


def start_background_thread(scratch: Path) -> None:
    """Blocks, while it flushes an empty database somewhere under `scratch`."""
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as directory, plyvel.DB(directory, create_if_missing=True) as db:
        db.compact_range()


class WorkingCopy:
    def __init__(self, directory: Path, meter: MemoryMeter, file_bytes: int, *, rebuild: bool = False) -> None:
        """Blocks. With `rebuild`, the directory holds table files but no MANIFEST."""
        if rebuild:
            plyvel.repair_db(str(directory))
        self.directory = directory
        self.unflushed_bytes = 0
        self.deletes = self.deletes_since_compaction = 0
        # Methods take plain keys and go by this, unless they are given another.
        self.layout = FLAT
        # Held while a batch is built and written beside the event loop.
        self.applying = asyncio.Lock()
        self._meter = meter
        self._db: Any = plyvel.DB(
            str(directory),
            create_if_missing=True,
            paranoid_checks=True,
            write_buffer_size=GIB,
            max_file_size=file_bytes,
            max_open_files=74,
            block_size=8 * KIB,
            compression="snappy",
        )
        self.manifest = Manifest(directory)
        self._flushing = asyncio.Lock()
        self._users = 0
        self._unused = Signal()
        meter.copies.add(self)

    def apply(self, data: bytes, start: int = 0, *, layout: Layout | None = None) -> None:
        """Apply the edits from `start` on, atomically."""
        batch = self._db.write_batch()
        _, puts, deletes = fill_batch(batch, data, start, len(data), layout or self.layout)
        batch.write()
        self._count_applied(len(data) - start, puts, deletes)

    async def apply_gently(self, data: bytes, start: int) -> None:
        """As `apply`, for many edits: the event loop runs meanwhile. It goes on if its caller is cancelled."""
        self._users += 1
        await to_the_end(self._apply_gently(data, start))

    async def _apply_gently(self, data: bytes, start: int) -> None:
        try:
            async with self.applying:
                batch = self._db.write_batch()
                position, puts, deletes = start, 0, 0
                while position < len(data):
                    await asyncio.sleep(0)
                    position, more_puts, more_deletes = fill_batch(batch, data, position, _SLICE_EDITS, self.layout)
                    puts, deletes = puts + more_puts, deletes + more_deletes
                # One call that lets go of the GIL throughout.
                await asyncio.get_running_loop().run_in_executor(_WRITER, batch.write)
            self._count_applied(len(data) - start, puts, deletes)
        finally:
            self._leave()

    def open_iterator(self, layout: Layout | None = None) -> RawIterator:
        iterator: RawIterator
        if (layout := layout or self.layout).places:
            iterator = GroupsIterator(self._db.snapshot(), layout)
        else:
            # Only the raw iterator reports a damaged block; plyvel's other one just ends early.
            # Each copy has its own block cache, which keeps 16 blocks however large they are: so none is put there.
            iterator = self._db.raw_iterator(verify_checksums=True, fill_cache=False)
        self._users += 1
        return iterator

    def close_iterator(self, iterator: RawIterator) -> None:
        iterator.close()
        self._leave()

    @contextlib.contextmanager
    def kept_open(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._leave()

    @contextlib.contextmanager
    def iterator(self, layout: Layout | None = None) -> Iterator[RawIterator]:
        iterator = self.open_iterator(layout)
        try:
            yield iterator
        finally:
            self.close_iterator(iterator)

    def stored_bytes(self, start: bytes, end: bytes, layout: Layout | None = None) -> int:
        """Roughly, leaving out what is unflushed."""
        return sum(self._db.approximate_sizes(*(layout or self.layout).stored_spans(start, end)))

    @property
    def flushing(self) -> bool:
        return self._flushing.locked()

    async def flush(self) -> None:
        """Return once the MANIFEST's table files hold everything applied before the call. Writes may go on."""
        if self.unflushed_bytes:
            await self._flush(b"", b"")

    async def _flush(self, start: bytes, end: bytes) -> "asyncio.Future[None] | None":
        """Flush, and give the call that goes on to compact the span.

        One at a time, and to the end even if the caller is cancelled: a second would wait inside LevelDB for the
        first, with every writer queued behind it.
        """

        async def in_turn() -> "asyncio.Future[None] | None":
            try:
                async with self._flushing:
                    return await self._switch_memtable(start, end) if self.unflushed_bytes or end else None
            finally:
                self._leave()

        self._users += 1
        return await to_the_end(in_turn())

    async def _switch_memtable(self, start: bytes, end: bytes) -> "asyncio.Future[None]":
        while int(self._db.get_property(b"leveldb.num-files-at-level0")) >= _LEVEL_0_LIMIT:
            self._raise_if_failed()
            await asyncio.sleep(0.01)
        # No flush is under way, so the MANIFEST names the log in use.
        self.manifest.refresh()
        current_log = self.manifest.log_number
        self._discard_next_log()
        flushing_bytes = self.unflushed_bytes
        # LevelDB reports no failure, and may skip a flush that races a write, so the MANIFEST is the judge.
        for _ in range(5):
            call = self._compact_range(start, end)
            delay, finished = 0.001, False
            while not finished:
                # The call returns only after any compaction under way, long after the flush itself.
                finished = bool((await asyncio.wait([call], timeout=(delay := min(2 * delay, 0.02))))[0])
                self.manifest.refresh()
                # LevelDB counts the new file a moment after the MANIFEST does, and then removes the old log.
                is_counted = finished or not os.path.lexists(self.directory / f"{current_log:06d}.log")
                if self.manifest.log_number > current_log and is_counted:
                    self._count_unflushed(-flushing_bytes)
                    measures.totals.flushes += 1
                    return call
        raise OSError(f"LevelDB does not flush {self.directory}")

    def _discard_next_log(self) -> None:
        """LevelDB's log cannot be turned off, and is never read. So the names that it may take next lead nowhere.

        LevelDB deletes the spare links in time. Should a compaction take all their numbers, the log is a real file.
        """
        tables = (int(name[:-4]) + 1 for name in os.listdir(self.directory) if name.endswith(".ldb"))
        first = max([self.manifest.next_file_number, *tables])
        for number in range(first, first + _LOG_NAMES_AHEAD):
            with contextlib.suppress(OSError):
                (self.directory / f"{number:06d}.log").symlink_to(os.devnull)

    async def flush_if_large(self) -> None:
        """For bulk work on a copy, between slices."""
        if self.unflushed_bytes > 16 * MIB:
            await self.flush()
        await asyncio.sleep(0)

    async def compact(self, start: bytes = _BELOW_ALL_KEYS, end: bytes = KEY_SPACE_END) -> None:
        """Rewrite a span of stored keys without what was deleted. Neither bound may be a cell's key."""
        # Until the call has returned, LevelDB may not count the new file when it chooses the levels to compact.
        if call := await self._flush(_BELOW_ALL_KEYS, _BELOW_ALL_KEYS):
            await asyncio.wait([call])
        # LevelDB rewrites its deepest files only where something comes down on them.
        with self._db.write_batch() as batch:
            batch.delete(start)
            batch.delete(end)
        if call := await self._flush(start, end):
            await asyncio.wait([call])
        self._raise_if_failed()

    async def destroy(self) -> None:
        """Goes on if its caller is cancelled, as a tablet's task is when the master's answer overtakes it."""
        await to_the_end(self._destroy())

    async def _destroy(self) -> None:
        await self._unused.until(lambda: not self._users)
        self._count_unflushed(-self.unflushed_bytes)
        # Closing holds the GIL until this database's queued compaction has had its turn, behind every other
        # database's. With the directory gone this one fails, after which LevelDB queues no more.
        removed = self.directory.with_name(f"{self.directory.name}-removed")
        with contextlib.suppress(OSError):
            await asyncio.to_thread(self.directory.rename, removed)
        await asyncio.wait([self._compact_range(_BELOW_ALL_KEYS, KEY_SPACE_END)])
        self._db.close()
        self._meter.copies.discard(self)
        # Only now, or closing would also hold the GIL while the files' space is freed.
        await asyncio.to_thread(shutil.rmtree, removed, ignore_errors=True)

    def _compact_range(self, start: bytes, end: bytes) -> "asyncio.Future[None]":
        """Flushes whatever the span. Never cancel the future: it keeps the database open."""
        self._users += 1
        loop = asyncio.get_running_loop()

        def compact() -> None:
            with contextlib.ExitStack() as held:
                # LevelDB deletes its old log under the lock that readers need. Freeing it is left to our closing it.
                with contextlib.suppress(OSError):
                    for log in self.directory.glob("*.log"):
                        held.enter_context(log.open("rb", buffering=0))
                self._db.compact_range(start=start, stop=end)

        call = loop.run_in_executor(_WAITERS, compact)
        call.add_done_callback(lambda _: self._leave())
        return call

    def _raise_if_failed(self) -> None:
        # Only a write tells of a failure in the background.
        self._db.write_batch().write()

    def _count_applied(self, size: int, puts: int, deletes: int) -> None:
        self.deletes += deletes
        self.deletes_since_compaction += deletes
        self._count_unflushed(size + (puts + deletes) * _ENTRY_OVERHEAD_BYTES)

    def _count_unflushed(self, change: int) -> None:
        change = max(change, -self.unflushed_bytes)
        self.unflushed_bytes += change
        self._meter.unflushed_bytes += change
        if change < 0:
            self._meter.freed.notify()

    def _leave(self) -> None:
        self._users -= 1
        if not self._users:
            self._unused.notify()
