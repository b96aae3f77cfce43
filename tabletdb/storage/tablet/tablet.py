"""A loaded tablet: takes resolved writes through the log into its data, and gives readers views.

Invariant: the data holds only writes that were synced and confirmed, so no reader sees one that could be lost.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Unavailable
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.ranges import RowRange, successor
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.tasks import Signal
from tabletdb.storage.keys import MAX_TIMESTAMP, key_span, row_of
from tabletdb.storage.leveldb.erase import DeletedRun
from tabletdb.storage.leveldb.groups import FLAT, HISTORY
from tabletdb.storage.leveldb.sizes import dividing_rows
from tabletdb.storage.leveldb.working_copy import BROKEN as BROKEN
from tabletdb.storage.log.commit_log import CommitLog
from tabletdb.storage.log.format import Record
from tabletdb.storage.tablet.checkpoint import Checkpointer
from tabletdb.storage.tablet.data import LARGE_RECORD_BYTES, TabletData, record_body
from tabletdb.storage.tablet.history import HISTORY_END
from tabletdb.storage.tablet.ledger import bits_of
from tabletdb.storage.tablet.received import complete_us, note_record
from tabletdb.storage.tablet.timestamps import Timestamps
from tabletdb.storage.view import RawIterator, View

_LONGEST_MANIFEST_BYTES = 8 * MIB


@dataclass(slots=True)
class PendingWrite:
    """In the log's hands, and not yet applied."""

    sequence: int
    # With its edits, which the log's record of a bulk load's slice lacks.
    body: bytes
    head: pb.RecordHead
    write: tuple[bytes, int]
    rows: Set[bytes]
    # It only puts cells, whatever the rows held.
    blind: bool
    # Its record lies in no earlier segment.
    segment: int
    # The rows that it erases spans of lie in here.
    erases: RowRange | None
    # It only moves time on, as a heartbeat between sites does.
    is_empty: bool
    # It has been applied, or else the working copy has broken.
    is_settled: bool = False
    settled: Signal = field(default_factory=Signal)


class Tablet:
    def __init__(
        self, id: int, epoch: int, bounds: RowRange, data: TabletData, checkpointer: Checkpointer, log: CommitLog
    ) -> None:
        self.id = id
        self.epoch = epoch
        self.bounds = bounds
        self.data = data
        self.checkpointer = checkpointer
        # Held from resolving a write to submitting it. It is fair, so a write that waits for a row cannot starve.
        self.write_lock = asyncio.Lock()
        # Writes that must read a row with pending writes queue here, so that they keep no other from the write lock.
        self.row_queues: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        self.timestamps = Timestamps(data.clock, data.last_timestamp_us)
        # The row that a purge has paused in, until a write may have deleted from it.
        self.purging_row: bytes | None = None
        # What a deletion of many rows has left so far, and the row that it goes on from.
        self._deleted_rows, self._deleted_rows_end = DeletedRun(), b""
        # Why the working copy is of no more use. Writes that it missed are still in the log.
        self.broken: str | None = None
        self.on_broken: Callable[[], None] = lambda: None
        # While set, age rules are judged at this time.
        self.frozen_us: int | None = None
        self.written_bytes = 0
        self.pending_bytes = 0
        # The sequence number and commit time of the last applied record that was not empty, or later ones.
        self.last_write_sequence, self.last_edit_us = data.sequence, data.history.last_commit_us
        # After each record is applied, and after one that came over a link is submitted.
        self.has_applied, self.has_received = Signal(), Signal()
        # How far its rows will have got over each link, once the pending records are applied.
        self.expected = pb.ReplicationState(received=data.replication.received)
        self._submitted_us = max(data.history.last_commit_us, data.applying_us)
        self._schema_sequence = 0
        self._log = log
        self._submitted = data.sequence
        self._pending: deque[PendingWrite] = deque()
        self._latest_by_write: dict[tuple[bytes, int], PendingWrite] = {}
        # How many of the pending writes are durable, and the task that is applying the first of them.
        self._durable = 0
        self._applying: asyncio.Task[None] | None = None
        self._span = key_span(bounds)

    @property
    def stored_bytes(self) -> int:
        return self.data.copy.stored_bytes(*self._span)

    @property
    def unflushed_bytes(self) -> int:
        return self.data.copy.unflushed_bytes

    @property
    def is_flushing(self) -> bool:
        return self.data.copy.flushing

    @property
    def flush_number(self) -> int:
        """It rises with each flush."""
        return self.data.copy.manifest.log_number

    @property
    def has_deletes(self) -> bool:
        """Since it was last compacted."""
        return self.data.copy.deletes_since_compaction > 0

    @property
    def deleted_keys(self) -> int:
        """Since it was loaded."""
        return self.data.copy.deletes

    @property
    def keeps_row_index(self) -> bool:
        return self.data.copy.layout.keeps_index

    @property
    def schema(self) -> Schema:
        """The one in force."""
        return self.data.schema

    @property
    def is_between_schemas(self) -> bool:
        """To a holder of the write lock: a change of schema was cut short, and no write may come before its end."""
        return self._schema_sequence > self.data.sequence or self.data.history.owes_sweep

    @property
    def history(self) -> pb.HistoryState:
        return self.data.history

    @property
    def replication(self) -> pb.ReplicationState:
        return self.data.replication

    @property
    def horizon_us(self) -> int:
        """No write with a stamp up to this time can still come from another site."""
        links = (link for link in self.schema.role.receives_over if link.two_way)
        return min((complete_us(self.replication, link.id, self.bounds) for link in links), default=MAX_TIMESTAMP)

    @property
    def last_commit_us(self) -> int:
        return self.data.history.last_commit_us

    @property
    def complete_through_us(self) -> int:
        """This owner has applied every change that it will give a commit time up to this."""
        return self.last_commit_us if self._pending else max(self.last_commit_us, self.data.clock.now_us() - 1)

    @property
    def history_bytes(self) -> int:
        return self.data.copy.stored_bytes(HISTORY, HISTORY_END, FLAT)

    @property
    def needs_reload(self) -> bool:
        """LevelDB's own journals have grown long, and only loading the tablet afresh shortens them."""
        return self.data.copy.manifest.length > _LONGEST_MANIFEST_BYTES

    @property
    def redo_segment(self) -> int:
        """Every record of this tablet in an earlier segment has been applied."""
        return self._pending[0].segment if self._pending else self._log.unsettled_segment

    @property
    def erasing(self) -> PendingWrite | None:
        """The write that is being applied in steps. Nobody may begin to read its rows meanwhile."""
        return self._pending[0] if self._applying and self._pending[0].erases else None

    def now_us(self) -> int:
        """The time for age rules."""
        return self.frozen_us or self.data.clock.now_us()

    def view(self) -> "_OpenView":
        """`with tablet.view() as view:`"""
        return _OpenView(self)

    def history_entries(self) -> AbstractContextManager[RawIterator]:
        return self.data.copy.iterator(FLAT)

    def bytes_of(self, rows: RowRange) -> int:
        """Roughly, leaving out what is unflushed."""
        return self.data.copy.stored_bytes(*key_span(rows))

    def dividing_rows(self, rows: RowRange, pieces: int) -> list[bytes]:
        return dividing_rows(self.data.copy, rows, pieces)

    async def flush(self) -> None:
        await self.data.copy.flush()

    async def compact(self) -> None:
        self.data.copy.deletes_since_compaction = 0
        await self.data.copy.compact()

    async def destroy(self) -> None:
        await self.data.copy.destroy()

    async def before_deleting_rows(self, start: bytes) -> None:
        """Of a page of rows, once pending writes are applied. It compacts what earlier pages left, if that is much."""
        if start != self._deleted_rows_end:
            self._deleted_rows.end()
        elif self._deleted_rows.is_long:
            await self._deleted_rows.compact(self.data.copy)

    def note_deleted_rows(self, keys: list[bytes], size: int, last_row: bytes) -> None:
        self._deleted_rows.extend(keys, size)
        self._deleted_rows_end = successor(last_row)

    def busy_row(self, rows: Set[bytes]) -> bytes | None:
        """One of these rows that has writes pending or queued, if any has."""
        for others in (*(pending.rows for pending in reversed(self._pending)), {*self.row_queues}):
            if not rows.isdisjoint(others):
                return min(rows & others)
        return None

    def submit(self, head: pb.RecordHead, edits: bytes, rows: Set[bytes], *, blind: bool = False) -> PendingWrite:
        """`head` becomes the tablet's."""
        head.timestamp_us = self.timestamps.highest_us
        if edits and self.data.schema.role.is_two_way and not head.link:
            head.site, head.commit_us = self.schema.table.replication.site, self.replication.stamp_us + 1
        if since_us := self.data.history.since_us or head.table.history_since_us:
            now_us = self.data.clock.now_us()
            head.commit_us = self._submitted_us = max(head.commit_us, self._submitted_us + 1, since_us, now_us)
        if not blind and self.purging_row in rows:
            self.purging_row = None
        kind, write_id, segment, erases = head.kind, head.write, self._log.unsettled_segment, None
        if head.link or kind == pb.RecordHead.SCHEMA:
            note_record(self.expected, head)
            self.has_received.notify()
        if head.erased:
            erased_rows = [row_of(span.start) for span in head.erased]
            erases = RowRange(min(erased_rows), successor(max(erased_rows)))
        body, write = record_body(head, edits), (write_id.client, write_id.number)
        is_empty = not (edits or erases or write[0] or kind or head.ends_sweep or head.HasField("load"))
        # After all that can fail, since a gap in the numbers would read as a lost record.
        self._submitted += 1
        if kind == pb.RecordHead.SCHEMA:
            self._schema_sequence = self._submitted
        pending = PendingWrite(self._submitted, body, head, write, rows, blind, segment, erases, is_empty)
        self._pending.append(pending)
        self.pending_bytes += len(body)
        self._latest_by_write[write] = pending
        logged = record_body(head, b"") if head.load.end else body
        self._log.append(Record(self.id, self.epoch, self._submitted, logged), self._on_durable)
        return pending

    async def applied(self, pending: PendingWrite) -> None:
        if not pending.is_settled:
            await pending.settled.next()
        if self.data.sequence < pending.sequence:
            self._raise_if_broken()

    async def settle(self, matters: Callable[[PendingWrite], bool] = lambda _: True) -> None:
        """Wait for the pending writes that matter to the caller. More may follow unless it holds the write lock."""
        for pending in reversed(self._pending):
            if matters(pending):
                return await self.applied(pending)
        return None

    async def settle_write(self, write: pb.WriteId) -> None:
        """Wait for earlier copies of a write, so that the ledger has their outcome; but not for its other entries."""
        if (key := (write.client, write.number)) in self._latest_by_write:
            await self.settle(
                lambda pending: pending.write == key and _overlap(pending.head.outcome.entries, write.entries)
            )

    async def drain(self) -> None:
        """Wait until the log has every submitted write, applied or not."""
        while self._pending:
            await self._pending[-1].settled.next()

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
            record = self._pending[0]
            if not self.broken and (len(record.body) > LARGE_RECORD_BYTES or record.erases):
                self._applying = asyncio.create_task(self._apply_large(record))
                return
            try:
                if not self.broken:
                    self.data.apply(record.sequence, record.head, record.body)
            except BROKEN as error:
                self.mark_broken(error)
            self._settle_oldest()

    async def _apply_large(self, record: PendingWrite) -> None:
        try:
            if not self.broken:
                with self.data.copy.kept_open():
                    await self.data.apply_gently(record.sequence, record.head, record.body)
        except (*BROKEN, MemoryError) as error:
            self.mark_broken(error)
        self._settle_oldest()
        self._apply_durable()

    def _settle_oldest(self) -> None:
        pending = self._pending.popleft()
        self._durable -= 1
        if self._latest_by_write[pending.write] is pending:
            del self._latest_by_write[pending.write]
        self.pending_bytes -= len(pending.body)
        if not pending.is_empty:
            self.written_bytes += len(pending.body)
            self.last_write_sequence, self.last_edit_us = pending.sequence, self.data.history.last_commit_us
        self.checkpointer.note_applied(pending.body, erases=pending.erases is not None)
        pending.is_settled = True
        pending.settled.notify()
        self.has_applied.notify()


class _OpenView:
    __slots__ = ("_copy", "_view")

    def __init__(self, tablet: Tablet) -> None:
        data = tablet.data
        self._copy = data.copy
        self._view = View(
            data.copy.open_iterator(), tablet.bounds, data.schema, tablet.now_us(), False, data.has_labels
        )

    def __enter__(self) -> View:
        return self._view

    def __exit__(self, *_: object) -> None:
        self._copy.close_iterator(self._view.iterator)


def _overlap(entries: bytes, others: bytes) -> bool:
    """No bits at all stand for the whole write."""
    return not entries or not others or bool(bits_of(entries) & bits_of(others))
