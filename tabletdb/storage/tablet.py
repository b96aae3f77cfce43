"""A loaded tablet: takes resolved writes through the log into its contents, and gives readers views.

Invariant: the contents hold only writes that were synced and confirmed, so no reader sees one that could be lost.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Set
from dataclasses import dataclass, field

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Unavailable
from tabletdb.protocol.limits import KIB
from tabletdb.protocol.ranges import RowRange
from tabletdb.storage.checkpoint import Checkpointer
from tabletdb.storage.contents import Contents, record_body
from tabletdb.storage.keys import key_span
from tabletdb.storage.ledger import bits_of
from tabletdb.storage.leveldb import BROKEN, LevelDBError
from tabletdb.storage.log import CommitLog
from tabletdb.storage.logformat import Record

_LARGE_RECORD_BYTES = 128 * KIB


@dataclass(slots=True)
class PendingWrite:
    """In the log's hands, and not yet applied."""

    record: Record
    write: tuple[bytes, int]
    # Which of that write's entries it holds, as bits. Empty for a write that has none.
    entries: bytes
    rows: Set[bytes]
    # It only puts cells, whatever the rows held.
    blind: bool
    # Its record lies in no earlier segment.
    segment: int
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Tablet:
    def __init__(
        self, id: int, epoch: int, bounds: RowRange, contents: Contents, checkpointer: Checkpointer, log: CommitLog
    ) -> None:
        self.id = id
        self.epoch = epoch
        self.bounds = bounds
        self.contents = contents
        self.checkpointer = checkpointer
        # Held from resolving a write to submitting it. It is fair, so a write that waits for a row cannot starve.
        self.gate = asyncio.Lock()
        # Why the working copy is of no more use. Writes that it missed are still in the log.
        self.broken: str | None = None
        self.on_broken: Callable[[], None] = lambda: None
        # While set, age rules are judged at this time.
        self.frozen_us: int | None = None
        self.written_bytes = 0
        self.pending_bytes = 0
        self._log = log
        self._submitted = contents.sequence
        self._pending: deque[PendingWrite] = deque()
        self._latest_by_write: dict[tuple[bytes, int], PendingWrite] = {}
        # How many of the pending writes are durable, and the task that is applying the first of them.
        self._durable = 0
        self._applying: asyncio.Task[None] | None = None
        self._timestamp_us = contents.last_timestamp_us
        self._span = key_span(bounds)

    @property
    def stored_bytes(self) -> int:
        return self.contents.copy.stored_bytes(*self._span)

    @property
    def redo_segment(self) -> int:
        """Every record of this tablet in an earlier segment has been applied."""
        return self._pending[0].segment if self._pending else self._log.unsettled_segment

    def now_us(self) -> int:
        """The time for age rules. It does not go back here, so neither does a version that has aged out."""
        if self.frozen_us is None:
            self._timestamp_us = max(self._timestamp_us, self.contents.clock.now_us())
        return self.frozen_us or self._timestamp_us

    def next_timestamp_us(self) -> int:
        """Above every earlier server timestamp, or equal to the last where the table counts milliseconds."""
        self._timestamp_us = max(self._timestamp_us + 1, self.contents.clock.now_us())
        return self._timestamp_us - self._timestamp_us % self.contents.schema.granularity_us

    def used_timestamps_to(self, timestamp_us: int) -> None:
        self._timestamp_us = max(self._timestamp_us, timestamp_us)

    def submit(self, head: pb.RecordHead, edits: bytes, rows: Set[bytes], *, blind: bool = False) -> PendingWrite:
        head.timestamp_us = self._timestamp_us
        self._submitted += 1
        record = Record(self.id, self.epoch, self._submitted, record_body(head, edits))
        write = head.write.client, head.write.number
        pending = PendingWrite(record, write, head.outcome.entries, rows, blind, self._log.unsettled_segment)
        self._pending.append(pending)
        self.pending_bytes += len(record.body)
        self._latest_by_write[write] = pending
        self._log.append(record, self._on_durable)
        return pending

    async def applied(self, pending: PendingWrite) -> None:
        await pending.settled.wait()
        if self.contents.sequence < pending.record.sequence:
            self._raise_if_broken()

    async def settle(self, matters: Callable[[PendingWrite], bool] = lambda _: True) -> None:
        """Wait for the pending writes that matter to the caller, who holds the gate."""
        for pending in reversed(self._pending):
            if matters(pending):
                return await self.applied(pending)
        return None

    async def settle_write(self, write: pb.WriteId) -> None:
        """Wait for earlier copies of a write, so that the ledger has their outcome; but not for its other entries."""
        if (key := (write.client, write.number)) in self._latest_by_write:
            await self.settle(lambda pending: pending.write == key and _overlap(pending.entries, write.entries))

    async def drain(self) -> None:
        """Wait until the log has every submitted write, applied or not."""
        while self._pending:
            await self._pending[-1].settled.wait()

    async def checkpoint(self, *, keep_tail: bool = False) -> pb.Checkpoint:
        """It covers every record in the segments before `redo_segment`, as that is at the call."""
        self._raise_if_broken()
        return await self.checkpointer.make(keep_tail=keep_tail)

    async def last_checkpoint(self) -> pb.Checkpoint:
        """Of every write, once drained."""
        self._raise_if_broken()
        return await self.checkpointer.finish()

    def mark_broken(self, error: BaseException) -> None:
        if not self.broken:
            self.broken = str(error)
            self.on_broken()

    def _raise_if_broken(self) -> None:
        if self.broken:
            raise Unavailable(f"tablet {self.id} is being reloaded: {self.broken}")

    def _on_durable(self) -> None:
        self._durable += 1
        if self._applying is None:
            self._apply_durable()

    def _apply_durable(self) -> None:
        """In order: small records at once, a large one beside the event loop."""
        self._applying = None
        while self._durable:
            record = self._pending[0].record
            if not self.broken and len(record.body) > _LARGE_RECORD_BYTES:
                self._applying = asyncio.create_task(self._apply_large(record))
                return
            try:
                if not self.broken:
                    self.contents.apply(record.sequence, record.body)
            except BROKEN as error:
                self.mark_broken(error)
            self._settle_oldest()

    async def _apply_large(self, record: Record) -> None:
        try:
            await self.contents.apply_gently(record.sequence, record.body)
        except (LevelDBError, OSError, MemoryError) as error:
            self.mark_broken(error)
        self._settle_oldest()
        self._apply_durable()

    def _settle_oldest(self) -> None:
        pending = self._pending.popleft()
        self._durable -= 1
        if self._latest_by_write[pending.write] is pending:
            del self._latest_by_write[pending.write]
        self.pending_bytes -= len(pending.record.body)
        self.written_bytes += len(pending.record.body)
        self.checkpointer.note_applied(pending.record.body)
        pending.settled.set()


def _overlap(entries: bytes, others: bytes) -> bool:
    """No bits at all stand for the whole write."""
    return not entries or not others or bool(bits_of(entries) & bits_of(others))
