"""What the ledger keeps of a write's answer, and the answer that a resend gets from that."""

import hashlib
from collections.abc import Iterable, Sequence

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import OutcomeUnknown, TabletDBError
from tabletdb.storage.tablet.ledger import bits_to_bytes

_LONGEST_KEPT_RESPONSE_BYTES = 512
_DIGEST_BYTES = hashlib.sha256().digest_size


def wire_error(error: TabletDBError, *, settled: bool = False) -> pb.Error:
    return pb.Error(code=error.code, message=str(error), settled=settled or error.settled)


def reply_of(outcome: pb.WriteOutcome) -> pb.Reply:
    if not outcome.HasField("error"):
        return pb.Reply(response=outcome.response)
    return pb.Reply(error=pb.Error(code=outcome.error.code, message=outcome.error.message, settled=True))


def entries_outcome(done: int, failed: Iterable[tuple[int, TabletDBError]]) -> pb.WriteOutcome:
    """`done` has a bit for each entry that was applied or failed. The failed ones are given by number."""
    by_error: dict[tuple[int, str], int] = {}
    for number, error in failed:
        by_error[error.code, str(error)] = by_error.get((error.code, str(error)), 0) | 1 << number
    failures = [
        pb.FailedEntries(entries=bits_to_bytes(bits), error=pb.Error(code=code, message=message))
        for (code, message), bits in by_error.items()
    ]
    return pb.WriteOutcome(entries=bits_to_bytes(done), failures=failures)


def failures_among(numbers: Sequence[int], outcomes: Iterable[pb.WriteOutcome]) -> list[pb.EntryFailure]:
    """For a request that holds the entries with these numbers."""
    errors = {
        number: failed.error
        for outcome in outcomes
        for failed in outcome.failures
        for number in numbers_in(failed.entries)
    }
    return [pb.EntryFailure(index=index, error=errors[n]) for index, n in enumerate(numbers) if n in errors]


def numbers_in(bits: bytes) -> list[int]:
    return [8 * at + bit for at, byte in enumerate(bits) if byte for bit in range(8) if byte >> bit & 1]


def modified_outcome(row: Message, response: bytes) -> pb.WriteOutcome:
    """Of a read-modify-write. A long value is in the tablet, so the ledger keeps only enough to recognise it."""
    if len(response) <= _LONGEST_KEPT_RESPONSE_BYTES:
        return pb.WriteOutcome(response=response)
    outcome = pb.WriteOutcome()
    for cell in (column.cells[0] for family in row.families for column in family.columns):
        value = cell.value
        outcome.cells.add(timestamp_us=cell.timestamp_micros, size=len(value), value_or_digest=_kept_of(value))
    return outcome


def recognised(kept: pb.ResultCell, candidates: Iterable[bytes]) -> bytes:
    """The value that was answered. Later appends leave it as the start of theirs."""
    if kept.size <= _DIGEST_BYTES:
        return kept.value_or_digest
    for candidate in candidates:
        if _kept_of(value := candidate[: kept.size]) == kept.value_or_digest:
            return value
    raise OutcomeUnknown("the append was applied once, but its answer was lost and the value has since been replaced")


def _kept_of(value: bytes) -> bytes:
    return value if len(value) <= _DIGEST_BYTES else hashlib.sha256(value).digest()
