"""A tablet's state, which changes only by applying log records in order.

record body: length of the head (4 bytes, little-endian), RecordHead, edits
"""

import asyncio
from dataclasses import dataclass, field

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.limits import KIB
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.storage.leveldb.erase import erase
from tabletdb.storage.leveldb.working_copy import WorkingCopy
from tabletdb.storage.tablet.ledger import Ledger

# A larger one is applied beside the event loop.
LARGE_RECORD_BYTES = 128 * KIB


@dataclass
class TabletData:
    copy: WorkingCopy
    # Its rules are in force. It lags the table's until what they hide has been purged.
    schema: Schema
    clock: SteadyClock
    sequence: int = 0
    # The highest server timestamp given.
    last_timestamp_us: int = 0
    ledger: Ledger = field(default_factory=Ledger)
    # The working copy's table files that the store already has, by number.
    stored: dict[int, pb.StoredFile] = field(default_factory=dict)
    # Held by a record that is applied in steps, and by a checkpoint while it picks its files: none has half a record.
    whole: asyncio.Lock = field(default_factory=asyncio.Lock)

    def apply(self, sequence: int, body: bytes) -> None:
        """For a record that erases no span."""
        self.copy.apply(body, _edits_start(body))
        self._note(sequence, _head_of(body))

    async def apply_gently(self, sequence: int, body: bytes) -> None:
        """Readers may see the record a moment before `sequence` counts it; and in part, if it erases spans."""
        if (head := _head_of(body)).erased:
            async with self.whole:
                await erase(self.copy, [(span.start, span.end) for span in head.erased])
                await self.copy.apply_gently(body, _edits_start(body))
        else:
            await self.copy.apply_gently(body, _edits_start(body))
        self._note(sequence, head)

    async def replay(self, sequence: int, body: bytes) -> None:
        if len(body) > LARGE_RECORD_BYTES or _head_of(body).erased:
            await self.apply_gently(sequence, body)
        else:
            self.apply(sequence, body)

    def _note(self, sequence: int, head: pb.RecordHead) -> None:
        self.sequence = sequence
        self.last_timestamp_us = max(self.last_timestamp_us, head.timestamp_us)
        if head.write.client:
            self.ledger.record(head.write, head.outcome, self.clock.monotonic())
        if head.HasField("table"):
            self.schema = Schema(head.table)


def record_body(head: pb.RecordHead, edits: bytes) -> bytes:
    serialized = head.SerializeToString()
    return b"".join([len(serialized).to_bytes(4, "little"), serialized, edits])


def _head_of(body: bytes) -> pb.RecordHead:
    return pb.RecordHead.FromString(body[4 : _edits_start(body)])


def _edits_start(body: bytes) -> int:
    return 4 + int.from_bytes(body[:4], "little")
