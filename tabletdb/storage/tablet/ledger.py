"""What a tablet remembers of recent writes, so that one that is sent again takes effect once.

Each client numbers its writes and says below which number it has finished, so the ledger holds little more than
the writes in flight. It travels in log records and checkpoints: children of a split each inherit all of it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition
from tabletdb.protocol.limits import MAX_RESEND_SECONDS

_MEMORY_SECONDS = MAX_RESEND_SECONDS + 300
# What Python needs to hold them.
_CLIENT_BYTES, _OUTCOME_BYTES = 400, 100


@dataclass(slots=True)
class _Client:
    finished_below: int = 0
    used_at: float = float("-inf")
    # Serialized WriteOutcomes.
    outcomes: dict[int, bytes] = field(default_factory=dict)

    def remember(self, number: int, outcome: pb.WriteOutcome) -> None:
        if number < self.finished_below:
            return
        if kept := self.outcomes.get(number):
            earlier = pb.WriteOutcome.FromString(kept)
            # Parts of one batch, divided by a split and perhaps brought together by a merge.
            outcome = pb.WriteOutcome(
                entries=bits_to_bytes(bits_of(earlier.entries) | bits_of(outcome.entries)),
                response=outcome.response,
                error=outcome.error if outcome.HasField("error") else None,
                failures=[
                    *earlier.failures,
                    *(failed for failed in outcome.failures if failed not in earlier.failures),
                ],
                cells=outcome.cells,
            )
        self.outcomes[number] = outcome.SerializeToString()

    def finish_below(self, number: int) -> None:
        if number > self.finished_below:
            if number - self.finished_below < len(self.outcomes):
                for finished in range(self.finished_below, number):
                    self.outcomes.pop(finished, None)
            else:
                self.outcomes = {kept: outcome for kept, outcome in self.outcomes.items() if kept >= number}
            self.finished_below = number


class Ledger:
    def __init__(self) -> None:
        self._clients: dict[bytes, _Client] = {}

    def __contains__(self, client: bytes) -> bool:
        return client in self._clients

    def measure(self) -> int:
        """Roughly, in bytes."""
        outcomes = (outcome for client in self._clients.values() for outcome in client.outcomes.values())
        return len(self._clients) * _CLIENT_BYTES + sum(len(outcome) + _OUTCOME_BYTES for outcome in outcomes)

    def outcome(self, write: pb.WriteId) -> pb.WriteOutcome | None:
        if (client := self._clients.get(write.client)) is None:
            return None
        if write.number < client.finished_below:
            raise FailedPrecondition("this is a late copy of a write that its client has finished with")
        outcome = client.outcomes.get(write.number)
        return None if outcome is None else pb.WriteOutcome.FromString(outcome)

    def record(self, write: pb.WriteId, outcome: pb.WriteOutcome, now: float) -> None:
        client = self._client(write.client)
        client.used_at = now
        client.remember(write.number, outcome)
        client.finish_below(write.finished_below)

    def forget_idle(self, now: float) -> None:
        self._clients = {key: c for key, c in self._clients.items() if now - c.used_at < _MEMORY_SECONDS}

    def save(self, now: float) -> list[pb.ClientWrites]:
        return [
            pb.ClientWrites(
                client=key,
                finished_below=client.finished_below,
                idle_seconds=int(now - client.used_at),
                outcomes={number: pb.WriteOutcome.FromString(data) for number, data in client.outcomes.items()},
            )
            for key, client in self._clients.items()
        ]

    def absorb(self, saved: Iterable[pb.ClientWrites], now: float) -> None:
        for writes in saved:
            client = self._client(writes.client)
            client.used_at = max(client.used_at, now - writes.idle_seconds)
            for number, outcome in writes.outcomes.items():
                client.remember(number, outcome)
            client.finish_below(writes.finished_below)

    def _client(self, key: bytes) -> _Client:
        return self._clients.get(key) or self._clients.setdefault(key, _Client())


def bits_of(data: bytes) -> int:
    return int.from_bytes(data, "little")


def bits_to_bytes(bits: int) -> bytes:
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")
