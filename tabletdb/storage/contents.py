"""A tablet's state, which changes only by applying log records in order.

record body: length of the head (4 bytes, little-endian), RecordHead, edits
"""

from dataclasses import dataclass, field

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.storage.ledger import Ledger
from tabletdb.storage.leveldb import WorkingCopy


@dataclass
class Contents:
    copy: WorkingCopy
    # Its rules are in force. It lags the table's until what they hide has been purged.
    schema: Schema
    clock: SteadyClock
    sequence: int = 0
    # No server timestamp to come is below it.
    last_timestamp_us: int = 0
    ledger: Ledger = field(default_factory=Ledger)
    # The working copy's table files that the store already has, by number.
    stored: dict[int, pb.StoredFile] = field(default_factory=dict)

    def apply(self, sequence: int, body: bytes) -> None:
        self.copy.apply(body, _edits_start(body))
        self._note(sequence, body)

    async def apply_gently(self, sequence: int, body: bytes) -> None:
        """Readers may see the record, whole, a moment before `sequence` counts it."""
        await self.copy.apply_gently(body, _edits_start(body))
        self._note(sequence, body)

    async def replay(self, sequence: int, body: bytes) -> None:
        self.apply(sequence, body)

    def _note(self, sequence: int, body: bytes) -> None:
        head = pb.RecordHead.FromString(body[4 : _edits_start(body)])
        self.sequence = sequence
        self.last_timestamp_us = max(self.last_timestamp_us, head.timestamp_us)
        if head.write.client:
            self.ledger.record(head.write, head.outcome, self.clock.monotonic())
        if head.HasField("table"):
            self.schema = Schema(head.table)


def record_body(head: pb.RecordHead, edits: bytes) -> bytes:
    serialized = head.SerializeToString()
    return b"".join([len(serialized).to_bytes(4, "little"), serialized, edits])


def _edits_start(body: bytes) -> int:
    return 4 + int.from_bytes(body[:4], "little")
