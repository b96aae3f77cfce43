"""When to try again, what to say on giving up, and the ids that make a resent write take effect once."""

import hashlib
import itertools
import math
import threading
import uuid
import weakref
from collections import OrderedDict
from typing import NoReturn

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import (
    AlreadyExists,
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    NotServed,
    OutcomeUnknown,
    Refused,
    TabletDBError,
    Unavailable,
)
from tabletdb.protocol.limits import MAX_RESEND_SECONDS
from tabletdb.protocol.names import TableName
from tabletdb.rpc.keyspace import TabletMap
from tabletdb.rpc.methods import PATIENCE_SECONDS, Network

_SHORTEST_TRY_SECONDS = 0.05

# Another try, or another server, may get past these.
PASSING = (NotServed, Unavailable, DeadlineExceeded)
# The master remembers its recent requests, so in answer to a resend these speak for the earlier attempts too.
_MASTERS_VERDICTS = (InvalidArgument, NotFound, AlreadyExists, FailedPrecondition)


class Attempts:
    """The tries at one operation, under one deadline."""

    # The table that it is bound to, once a try may have had an effect: one made in its name since will not do.
    table_id: int | None = None
    # Some attempt at a write got no answer, so it may have been applied.
    in_doubt = False
    _first_failure: float | None = None
    _last_failure = -math.inf
    # As text: the error's traceback would keep the request in a cycle of references.
    _last_error = "no server answered"

    def __init__(self, clock: Clock, timeout: float, writes: bool = False, *, asks_master: bool = False) -> None:
        self._clock, self._timeout, self._writes, self._asks_master = clock, timeout, writes, asks_master
        self._deadline = clock.monotonic() + timeout

    @classmethod
    def at_write(cls, clock: Clock, timeout: float) -> "Attempts":
        return cls(clock, min(timeout, MAX_RESEND_SECONDS), True)

    def remaining(self) -> float:
        """Seconds left. Raises if there are none."""
        if (remaining := self._deadline - self._clock.monotonic()) > 0:
            return remaining
        cause = self._last_error
        if self.in_doubt:
            raise OutcomeUnknown(f"the write may or may not have been applied: after {self._timeout:g} s, {cause}")
        raise DeadlineExceeded(f"gave up after {self._timeout:g} s: {cause}")

    def before_trying(self, table: str, tablets: TabletMap) -> float:
        """As `remaining`. It also raises if the table is no longer the one that earlier tries reached."""
        if self.table_id is not None and self.table_id != tablets.table_id:
            name = TableName.parse(table)
            self._give_up(
                NotFound(f"{name.kind} {name.id} was dropped or renamed, and another took its name, during this call")
            )
        return self.remaining()

    def failed(self, error: TabletDBError, *, sent: bool = True) -> None:
        """Note a failure that another try may get past, and raise any other. `sent` is false for a failed look-up."""
        if error.settled or (self._asks_master and isinstance(error, _MASTERS_VERDICTS)):
            raise error
        # A write in doubt waits out a stopped tablet too, since its ledger may yet be reached.
        if not isinstance(error, PASSING) and not (self.in_doubt and isinstance(error, FailedPrecondition)):
            self._give_up(error)
        # A try that had only a moment left says less than the one before it.
        if not (isinstance(error, DeadlineExceeded) and self._deadline - self._last_failure < PATIENCE_SECONDS):
            self._last_error, self._last_failure = str(error), self._clock.monotonic()
        if sent and self._writes and not isinstance(error, NotServed | Refused):
            self.in_doubt = True

    def _give_up(self, error: TabletDBError) -> NoReturn:
        """For an error that did not come from the ledger, which alone can settle a write that is in doubt."""
        if self.in_doubt:
            raise OutcomeUnknown(f"the write may or may not have been applied: {error}") from error
        raise error

    async def pause(self, network: Network) -> None:
        """Not at all after the first failure; then for an eighth of the outage so far, which is what it can add."""
        now = self._clock.monotonic()
        if self._first_failure is None:
            self._first_failure = now
            return
        seconds, remaining = min(max((now - self._first_failure) / 8, 0.005), 0.2), self.remaining()
        if remaining - seconds < min(_SHORTEST_TRY_SECONDS, self._timeout / 10):
            # A try that the deadline cut off would leave in doubt a write that has only been refused.
            seconds, self._deadline = remaining, now
        try:
            await network.sleep(seconds)
        except FailedPrecondition as closed:
            self._give_up(closed)


class WriteIds:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self._client = uuid.uuid4().bytes
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        self._unfinished: OrderedDict[int, weakref.ref[object]] = OrderedDict()

    def begin(self, write: pb.WriteId, sender: object) -> pb.WriteId:
        """Fill in the next id. Ctrl-C can cut `finish` short, so a write also ends once its sender is gone."""
        with self._lock:
            write.number = number = next(self._numbers)
            self._unfinished[number] = weakref.ref(sender)
            while self._unfinished[oldest := next(iter(self._unfinished))]() is None:
                del self._unfinished[oldest]
            write.client, write.finished_below = self._client, oldest
        return write

    def finish(self, write: pb.WriteId) -> None:
        with self._lock:
            self._unfinished.pop(write.number, None)

    def request_id(self) -> bytes:
        """For an admin call. Others can read it, and must not learn the id that our writes are remembered under."""
        return hashlib.sha256(self._client + next(self._numbers).to_bytes(8)).digest()[:16]
