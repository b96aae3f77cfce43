"""A tablet's state, which changes only by applying log records in order.

record body: length of the head (4 bytes, little-endian), RecordHead, edits
"""

import asyncio
from dataclasses import dataclass, field

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.limits import KIB
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.protocol.visibility import Labels
from tabletdb.storage._edits import with_stamps
from tabletdb.storage.leveldb.erase import erase
from tabletdb.storage.leveldb.working_copy import WorkingCopy
from tabletdb.storage.tablet.history import edits_with_entries, note_schema, note_swept
from tabletdb.storage.tablet.ledger import Ledger
from tabletdb.storage.tablet.received import note_record

# A larger one is applied beside the event loop.
LARGE_RECORD_BYTES = 128 * KIB
# In the place of a row to go on from: the tablet has all that it needs of a bulk load's file.
ATTACHED = b""


@dataclass
class TabletData:
    copy: WorkingCopy
    # Its rules are in force. It lags the table's until what they hide has been purged.
    schema: Schema
    clock: SteadyClock
    sequence: int = 0
    # The highest server timestamp given.
    last_timestamp_us: int = 0
    # Set before the first cell with a visibility is applied.
    has_labels: bool = False
    # By path, the row from which each file of a bulk load has yet to be applied.
    attached: dict[str, bytes] = field(default_factory=dict)
    history: pb.HistoryState = field(default_factory=pb.HistoryState)
    replication: pb.ReplicationState = field(default_factory=pb.ReplicationState)
    # Of the last record that has begun to be applied.
    applying_us: int = 0
    ledger: Ledger = field(default_factory=Ledger)
    # The working copy's table files that the store already has, by number.
    stored: dict[int, pb.StoredFile] = field(default_factory=dict)
    # Held by a record that is applied in steps, and by a checkpoint while it picks its files: none has half a record.
    whole: asyncio.Lock = field(default_factory=asyncio.Lock)

    def apply(self, sequence: int, head: pb.RecordHead, body: bytes) -> None:
        """For a record that erases no span."""
        self.copy.apply(*self._begin(head, body))
        self._note(sequence, head)

    async def apply_gently(self, sequence: int, head: pb.RecordHead, body: bytes) -> None:
        """Readers may see the record a moment before `sequence` counts it; and in part, if it erases spans."""
        edits = self._begin(head, body)
        if head.erased:
            labels = Labels(head.erased_by.labels) if head.HasField("erased_by") else None
            async with self.whole:
                await erase(self.copy, [(span.start, span.end) for span in head.erased], labels=labels)
                await self.copy.apply_gently(*edits)
        else:
            await self.copy.apply_gently(*edits)
        self._note(sequence, head)

    async def replay(self, sequence: int, body: bytes) -> None:
        head = head_of(body)
        if len(body) > LARGE_RECORD_BYTES or head.erased:
            await self.apply_gently(sequence, head, body)
        else:
            self.apply(sequence, head, body)

    def _begin(self, head: pb.RecordHead, body: bytes) -> tuple[bytes, int]:
        """What to apply for a record, and from where."""
        self.has_labels |= head.has_labels
        if not head.commit_us:
            return body, _edits_start(body)
        start = _edits_start(body)
        if head.site:
            body, start = with_stamps(body, start, head.commit_us, head.site), 0
        edits = edits_with_entries(head, body, start)
        self.applying_us = head.commit_us
        self.history.written_bytes += len(edits) - len(body) + start
        return edits, 0

    def _note(self, sequence: int, head: pb.RecordHead) -> None:
        self.sequence = sequence
        self.last_timestamp_us = max(self.last_timestamp_us, head.timestamp_us)
        if (write := head.write).client:
            self.ledger.record(write, head.outcome, self.clock.monotonic())
        if head.commit_us:
            self.history.last_commit_us = max(self.history.last_commit_us, head.commit_us)
            if head.ends_sweep:
                note_swept(self.history, head.commit_us)
        if has_table := head.HasField("table"):
            note_schema(self.history, self.schema.table, head.table, head.commit_us)
            self.schema = Schema(head.table)
        if self.schema.role.links or has_table:
            note_record(self.replication, head)
        if head.HasField("load"):
            self.attached[head.load.file.path] = head.load.resume_at


def record_body(head: pb.RecordHead, edits: bytes) -> bytes:
    serialized = head.SerializeToString()
    return b"".join([len(serialized).to_bytes(4, "little"), serialized, edits])


def head_of(body: bytes) -> pb.RecordHead:
    return pb.RecordHead.FromString(body[4 : _edits_start(body)])


def _edits_start(body: bytes) -> int:
    return 4 + int.from_bytes(body[:4], "little")
