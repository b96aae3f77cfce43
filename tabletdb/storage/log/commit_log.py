"""A server's commit log. Records that arrive during one sync share the next.

Invariant: a record's callback runs only after its bytes were synced and the permit was then confirmed, and
callbacks run in the order of appending.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from tabletdb.protocol import measures
from tabletdb.protocol.limits import KIB
from tabletdb.protocol.tasks import Signal, run_together
from tabletdb.storage.fencing import LEASE_SECONDS, Fenced, Permit
from tabletdb.storage.full_disk import naming_full_disk
from tabletdb.storage.layout import segment_path
from tabletdb.storage.log.format import Record, encode_group
from tabletdb.storage.stores.store import SLOWEST_BYTES_PER_SECOND, Appender, Store

_SMALL_GROUP_BYTES = 16 * KIB
_STREAK = 8
_HANG_SECONDS = 20


class CommitLog:
    def __init__(self, store: Store, permit: Permit, segment_bytes: int, quick_sync_seconds: float = 0) -> None:
        """While syncs take under `quick_sync_seconds`, a lone writer's are made on the event loop itself."""
        self.server = permit.server
        # No record whose callback is still to run lies in an earlier segment.
        self.unsettled_segment = 0
        self.unsettled_bytes = 0
        self.settled = Signal()
        self._store = store
        self._permit = permit
        self._segment_bytes = segment_bytes if store.appendable else 0
        self._quick_sync_seconds = quick_sync_seconds
        self._lone_groups = 0
        self._usual_sync_seconds = quick_sync_seconds
        self._segment, self._path = 0, segment_path(self.server, 0)
        self._offset = 0
        self._appender: Appender | None = None
        self._written = 0
        self._group_bytes = 0
        self._written_before = {0: 0}
        self._records: list[Record] = []
        self._callbacks: list[Callable[[], None]] = []
        self._appended = Signal()
        self._thread = ThreadPoolExecutor(1, "log")

    def append(self, record: Record, on_durable: Callable[[], None]) -> None:
        self._records.append(record)
        self._callbacks.append(on_durable)
        self.unsettled_bytes += len(record.body)
        self._appended.notify()

    @property
    def written_segments(self) -> int:
        return self.unsettled_segment + bool(self.bytes_from(self.unsettled_segment))

    def bytes_from(self, segment: int) -> int:
        return self._written - self._written_before[segment]

    def forget_before(self, segment: int) -> None:
        while (oldest := next(iter(self._written_before))) < segment:
            del self._written_before[oldest]

    async def run(self) -> None:
        """Write until fenced, or until a sync fails: what a failed sync left on disk cannot be known."""
        await run_together(self._write_groups(), self._watch_for_a_hang())

    async def _watch_for_a_hang(self) -> None:
        """A store's client may wait for ever on a connection that has died, though new calls succeed."""
        written, seconds = self._written, 0
        while True:
            await asyncio.sleep(1)
            is_stuck = self.unsettled_bytes and self._written == written and self._permit.age_seconds < LEASE_SECONDS
            written, seconds = self._written, seconds + 1 if is_stuck else 0
            if seconds > _HANG_SECONDS + self._group_bytes / SLOWEST_BYTES_PER_SECOND:
                raise Fenced(f"a sync of the log has hung for {seconds} s, though {self._store.url} answers")

    async def _write_groups(self) -> None:
        syncing: asyncio.Future[tuple[int, bool]] | None = None
        while True:
            if syncing is None:
                if not self._records:
                    await self._appended.next()
                records, callbacks, syncing = self._start_group()
            length, confirmed = await syncing
            if not confirmed:
                await self._permit.confirm()
            self._advance(length)
            self.unsettled_bytes -= sum([len(record.body) for record in records])
            durable, syncing = callbacks, None
            if self._records:  # The next sync overlaps the applying of this group.
                self._lone_groups = 0
                records, callbacks, syncing = self._start_group()
            for callback in durable:
                callback()
            self.unsettled_segment = self._segment
            self.settled.notify()

    def _start_group(self) -> tuple[list[Record], list[Callable[[], None]], "asyncio.Future[tuple[int, bool]]"]:
        records, callbacks = self._records, self._callbacks
        self._records, self._callbacks = [], []
        measures.group_records.observe(len(records))
        path = self._path
        group = encode_group(records, path, self._offset)
        self._group_bytes = len(group)
        fills_segment = self._offset + len(group) >= self._segment_bytes
        loop = asyncio.get_running_loop()
        self._lone_groups = self._lone_groups + 1 if len(records) == 1 and len(group) <= _SMALL_GROUP_BYTES else 0
        is_quick = self._usual_sync_seconds < self._quick_sync_seconds
        if self._lone_groups > _STREAK and is_quick and self._appender and not fills_segment:
            # The trip to a thread and back would take longer than the sync.
            syncing = loop.create_future()
            syncing.set_result(self._write(path, group, fills_segment))
        else:
            syncing = loop.run_in_executor(self._thread, self._write, path, group, fills_segment)
        return records, callbacks, syncing

    def _write(self, path: str, group: bytes, fills_segment: bool) -> tuple[int, bool]:
        """The group's length, and whether the permit could be confirmed after it."""
        begun = time.perf_counter()
        try:
            appender = self._appender or self._store.open_appender(path)
            appender.append(group)
            self._appender = None if fills_segment else appender
            if fills_segment:
                appender.close()
        except OSError as error:
            cause = naming_full_disk(error, f"the store {self._store.url}")
            raise Fenced(f"could not sync {self._store.url}/{path}: {cause}") from error
        measures.sync_seconds.observe(seconds := time.perf_counter() - begun)
        # One slow sync does not make a slow disk, but two or three in a row do.
        self._usual_sync_seconds += (min(seconds, 4 * self._quick_sync_seconds) - self._usual_sync_seconds) / 8
        try:
            self._permit.confirm_blocking()
        except OSError:
            return len(group), False
        return len(group), True

    def _advance(self, length: int) -> None:
        self._written += length
        self._offset += length
        if self._offset >= self._segment_bytes:
            self._segment += 1
            self._path, self._offset = segment_path(self.server, self._segment), 0
            self._written_before[self._segment] = self._written
