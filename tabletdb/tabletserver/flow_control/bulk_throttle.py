"""Scans and bulk writes take turns, and give way to single-row calls: the more of those, the longer they pause."""

import asyncio
import contextlib

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.limits import KIB
from tabletdb.rpc._divide import row_keys

# A slice of a scan takes about a millisecond, and so does writing this much, with LevelDB's later work on it.
WRITE_SLICE_BYTES = 48 * KIB
# Up to this size, a write to one row is taken to have a caller waiting for it.
_LONE_ROW_BYTES = 512 * KIB
_WINDOW_SECONDS = 0.1
_CALLS_IN_A_RISE = 8
# The pause for each slice, which is reached at this many single-row calls a second.
_LONGEST_PAUSE_SECONDS = 0.002
_BUSY_RATE = 400
_MOST_SLICES = 64


def bulk_slices(method: "pb.Call.Method", request: bytes) -> float:
    """What a write counts as: 0 if it is no bulk work."""
    if method != pb.Call.MUTATE_ROWS or (size := len(request)) <= WRITE_SLICE_BYTES:
        return 0
    with contextlib.suppress(ValueError):  # It is malformed, and will be refused.
        if size > _LONE_ROW_BYTES or len(row_keys(request)) > 1:
            return size / WRITE_SLICE_BYTES
    return 0


def pause_seconds(calls_per_second: float, slices: float) -> float:
    return min(calls_per_second / _BUSY_RATE, 1) * _LONGEST_PAUSE_SECONDS * min(slices, _MOST_SLICES)


class BulkThrottle:
    """For one kind of bulk work, so that a scan's short slices never queue behind a load's long ones."""

    def __init__(self, clock: Clock, small_calls: "CallRate") -> None:
        self._clock = clock
        self._small_calls = small_calls
        self._turn = asyncio.Lock()
        # The event loop's timers count whole milliseconds, so shorter pauses are saved up.
        self._owed_seconds = 0.0

    async def give_way(self, slices: float = 1) -> float:
        """However many callers wait here, a turn of the event loop lets one go on. Gives the seconds waited."""
        begun = self._clock.monotonic()
        async with self._turn:
            self._owed_seconds += pause_seconds(self._small_calls.per_second(self._clock.monotonic()), slices)
            milliseconds, self._owed_seconds = divmod(self._owed_seconds, 0.001)
            await asyncio.sleep(milliseconds / 1000)
        return self._clock.monotonic() - begun


class CallRate:
    def __init__(self, now: float) -> None:
        self.count = 0
        self._counted_from = now
        self._per_second = 0.0

    def per_second(self, now: float) -> float:
        elapsed = now - self._counted_from
        # A rise is noticed early, since those calls are waiting meanwhile.
        has_risen = elapsed > 0 and self.count >= _CALLS_IN_A_RISE and self.count > elapsed * self._per_second
        if has_risen or elapsed >= _WINDOW_SECONDS:
            self._per_second, self.count, self._counted_from = self.count / elapsed, 0, now
        return self._per_second
