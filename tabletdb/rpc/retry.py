"""When to try again, what to say on giving up, and the ids that make a resent write take effect once."""

import asyncio
import math
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import NoReturn, TypeVar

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
    Overloaded,
    Refused,
    TabletDBError,
    Unavailable,
)
from tabletdb.protocol.limits import MAX_RESEND_SECONDS

T = TypeVar("T")

# How long a silent server is trusted before we look for its successor, and how often we look.
PATIENCE_SECONDS = 0.5
_SHORTEST_TRY_SECONDS = 0.05

# Another try, or another server, may get past these.
PASSING = (NotServed, Unavailable, DeadlineExceeded)
# A write in doubt waits these out as well, since its tablet's ledger may yet be reached.
_OBSTACLES = (FailedPrecondition, Overloaded)
# The master remembers its recent requests, so in answer to a resend these speak for the earlier attempts too.
_MASTERS_VERDICTS = (InvalidArgument, NotFound, AlreadyExists, FailedPrecondition)


class Attempts:
    """The tries at one operation, under one deadline."""

    def __init__(self, clock: Clock, timeout: float, *, writes: bool = False, patient: bool = False) -> None:
        """Bulk work is `patient`: it waits for an overloaded server, where other calls are refused at once."""
        self._clock = clock
        self._timeout = timeout
        self._writes = writes
        self._patient = patient
        self._deadline = clock.monotonic() + timeout
        self._first_failure: float | None = None
        self._last_failure = -math.inf
        self._last_error: TabletDBError | None = None
        # Some attempt at a write got no answer, so it may have been applied.
        self.in_doubt = False
        self._verdicts: tuple[type[TabletDBError], ...] = ()

    @classmethod
    def at_write(cls, clock: Clock, timeout: float, *, patient: bool = False) -> "Attempts":
        return cls(clock, min(timeout, MAX_RESEND_SECONDS), writes=True, patient=patient)

    @classmethod
    def at_admin(cls, clock: Clock, timeout: float, *, writes: bool) -> "Attempts":
        attempts = cls(clock, timeout, writes=writes)
        attempts._verdicts = _MASTERS_VERDICTS
        return attempts

    def remaining(self) -> float:
        """Seconds left. Raises if there are none."""
        remaining = self._deadline - self._clock.monotonic()
        if remaining > 0:
            return remaining
        cause = self._last_error or "no server answered"
        if self.in_doubt:
            raise OutcomeUnknown(f"the write may or may not have been applied: after {self._timeout:g} s, {cause}")
        kind = Overloaded if isinstance(cause, Overloaded) else DeadlineExceeded
        raise kind(f"gave up after {self._timeout:g} s: {cause}")

    def failed(self, error: TabletDBError, *, sent: bool = True) -> None:
        """Note a failure that another try may get past, and raise any other. `sent` is false for a failed look-up."""
        if error.settled or isinstance(error, self._verdicts):
            raise error
        is_waited_out = (
            isinstance(error, _OBSTACLES) if self.in_doubt else self._patient and isinstance(error, Overloaded)
        )
        if not (is_waited_out or isinstance(error, PASSING)):
            self.give_up(error)
        # A try that had only a moment left says less than the one before it.
        if not (isinstance(error, DeadlineExceeded) and self._deadline - self._last_failure < PATIENCE_SECONDS):
            self._last_error, self._last_failure = error, self._clock.monotonic()
        if sent and self._writes and not isinstance(error, NotServed | Refused | Overloaded):
            self.in_doubt = True

    def give_up(self, error: TabletDBError) -> NoReturn:
        """For an error that did not come from the ledger, which alone can settle a write that is in doubt."""
        if self.in_doubt:
            raise OutcomeUnknown(f"the write may or may not have been applied: {error}") from error
        raise error

    async def pause(self) -> None:
        """Not at all after the first failure; then for an eighth of the outage so far, which is what it can add."""
        now = self._clock.monotonic()
        if self._first_failure is None:
            self._first_failure = now
            return
        seconds, remaining = min(max((now - self._first_failure) / 8, 0.005), 0.2), self.remaining()
        if remaining - seconds < min(_SHORTEST_TRY_SECONDS, self._timeout / 10):
            # A try that the deadline cut off would leave in doubt a write that has only been refused.
            seconds, self._deadline = remaining, now
        await asyncio.sleep(seconds)


class WriteIds:
    """Safe to share between threads."""

    def __init__(self, client: bytes) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._last = 0
        self._unfinished: OrderedDict[int, None] = OrderedDict()

    @property
    def is_idle(self) -> bool:
        return not self._unfinished

    def begin(self) -> pb.WriteId:
        with self._lock:
            number = self._last = self._last + 1
            self._unfinished[number] = None
            oldest = next(iter(self._unfinished))
        return pb.WriteId(client=self._client, number=number, finished_below=oldest)

    def finish(self, write: pb.WriteId) -> None:
        with self._lock:
            del self._unfinished[write.number]


async def unless_abandoned(answer: Awaitable[T], address: str, is_lost: Callable[[], Awaitable[bool]]) -> T:
    """Wait for a server's answer, but raise Unavailable once `is_lost` holds. A paused server closes no socket."""
    loop = asyncio.get_running_loop()
    scope = asyncio.timeout(None)
    watcher: asyncio.Handle | asyncio.Task[None]

    async def watch() -> None:
        while not await is_lost():
            await asyncio.sleep(PATIENCE_SECONDS)
        scope.reschedule(loop.time())

    def start_watching() -> None:
        nonlocal watcher
        watcher = loop.create_task(watch())

    watcher = loop.call_later(PATIENCE_SECONDS, start_watching)
    try:
        async with scope:
            return await answer
    except TimeoutError:
        raise Unavailable(f"{address} stopped answering") from None
    finally:
        watcher.cancel()
