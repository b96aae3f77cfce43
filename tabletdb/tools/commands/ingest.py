"""A workload that checks itself.

Rows get random keys, so they fall on every tablet. Each names a row whose write was acknowledged before its own was
sent. If that row cannot be read later, an acknowledged write has been lost.
"""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from tabletdb import Row, Table
from tabletdb.protocol.errors import DeadlineExceeded, ResourceExhausted, Unavailable
from tabletdb.protocol.text import brief
from tabletdb.tools.output import note, progress

FAMILY = "ingest"
SPLITS = ["4", "8", "c"]

_POINTER = f"{FAMILY}:previous"
_DIGEST = f"{FAMILY}:digest"
_ROWS_PER_ROUND = 1000
_PROBLEMS_LISTED = 100


@dataclass
class Outcome:
    acknowledged: int = 0
    failed_batches: int = 0
    checked: int = 0
    faults: int = 0
    problems: list[str] = field(default_factory=list)

    def fault(self, problem: str) -> None:
        self.faults += 1
        if len(self.problems) < _PROBLEMS_LISTED:
            self.problems.append(problem)


def ingest_and_check(table: Table, seconds: float) -> Outcome:
    """Write for so long, then check every row in the table, an earlier run's too."""
    outcome = Outcome()
    newest = _write(table, seconds, outcome)
    # No row points at these yet.
    for key in _absent(table, newest):
        outcome.fault(f"row {brief(key)} was acknowledged and is missing")
    with progress("checking", None) as advance:
        rows = iter(table.scan())
        while block := list(islice(rows, _ROWS_PER_ROUND)):
            _check(table, block, outcome)
            advance(0, outcome.checked)
    return outcome


def _write(table: Table, seconds: float, outcome: Outcome) -> Sequence[bytes]:
    newest: Sequence[bytes] = []
    started = time.monotonic()
    with progress("writing", int(seconds * 1000)) as advance:
        while (elapsed := time.monotonic() - started) < seconds:
            advance(int(elapsed * 1000), outcome.acknowledged)
            keys = [os.urandom(16).hex().encode() for _ in range(_ROWS_PER_ROUND)]
            try:
                with table.batch() as batch:
                    for key, previous in zip(keys, newest or [b""] * len(keys), strict=True):
                        batch.put(key, {_POINTER: previous, _DIGEST: _digest(key, previous)})
            except (DeadlineExceeded, ResourceExhausted, Unavailable) as error:
                # These rows may or may not be there, so nothing will point at them.
                outcome.failed_batches += 1
                note(f"a batch was not acknowledged: {error}")
                time.sleep(1)
            else:
                outcome.acknowledged += len(keys)
                newest = keys
    return newest


def _check(table: Table, rows: Sequence[Row], outcome: Outcome) -> None:
    pointers = {}
    for row in rows:
        previous = row.get(_POINTER)
        if previous is None or row.get(_DIGEST) != _digest(row.key, previous):
            outcome.fault(f"row {brief(row.key)} is not as it was written")
        elif previous:
            pointers[previous] = row.key
    for key in _absent(table, list(pointers)):
        outcome.fault(f"row {brief(key)} was acknowledged and is missing: row {brief(pointers[key])} points at it")
    outcome.checked += len(rows)


def _absent(table: Table, keys: Sequence[bytes]) -> Iterator[bytes]:
    found = {row.key for row in table.get_many(keys)}
    return (key for key in keys if key not in found)


def _digest(key: bytes, previous: bytes) -> bytes:
    return hashlib.blake2b(key + previous).hexdigest().encode()
