"""A tablet's server timestamps.

Invariant: of two writes to a column that leave their time to us, or to a client on this machine, the later is newer.
So where a table counts microseconds, ours is never a whole millisecond, which a client that rounds could overwrite.
"""

from tabletdb.protocol.clock import Clock
from tabletdb.protocol.steady_clock import LEAP_US

_MILLISECOND_US = 1000
# How long after reading its clock a client may still be sending the write.
_SENDING_US = 60_000_000


class Timestamps:
    def __init__(self, clock: Clock, highest_us: int) -> None:
        # Of all that the tablet has given. It is far ahead of the clock if a clock was once wrong.
        self.highest_us = highest_us
        self._clock = clock
        self._latest_us = highest_us

    @property
    def are_behind(self) -> bool:
        """Whether a column may hold a server timestamp above the one that `next` gave."""
        return self.highest_us > self._latest_us

    def next(self, granularity_us: int) -> int:
        """Above the one used last, or equal to it where the table counts milliseconds."""
        now_us = self._clock.now_us()
        if self._latest_us > now_us + LEAP_US:
            self._latest_us = 0
        timestamp_us = max(self._latest_us + 1, now_us)
        return _unrounded(timestamp_us) if granularity_us == 1 else timestamp_us - timestamp_us % granularity_us

    def use(self, timestamp_us: int) -> None:
        self._latest_us = max(self._latest_us, timestamp_us)
        self.highest_us = max(self.highest_us, timestamp_us)

    def above_all(self, granularity_us: int) -> int:
        """A server timestamp for cells whose columns will not be read first. It counts as used."""
        timestamp_us = self.next(granularity_us)
        if self.are_behind:
            timestamp_us = max(
                timestamp_us, _unrounded(self.highest_us + 1) if granularity_us == 1 else self.highest_us
            )
        self.use(timestamp_us)
        return timestamp_us

    def doubtful_span(self, now_us: int, granularity_us: int) -> range:
        """A client that rounds its clock down to a time in here may have been overtaken by an earlier write."""
        return range(now_us - _SENDING_US, self.highest_us if granularity_us == 1 else 0)

    def above_earlier(self, timestamp_us: int, newest_us: int, granularity_us: int) -> int:
        """For a server timestamp, in a column whose newest version is given."""
        if not timestamp_us <= newest_us <= self.highest_us:
            return timestamp_us
        lifted_us = _unrounded(newest_us + 1) if granularity_us == 1 else newest_us
        self.highest_us = max(self.highest_us, lifted_us)
        return lifted_us

    def within_millisecond(self, timestamp_us: int, newest_us: int) -> int:
        """For a timestamp that a client has rounded down, in a column whose newest version is given."""
        if not timestamp_us < newest_us < timestamp_us + _MILLISECOND_US:
            return timestamp_us
        self.use(newest_us + 1)
        return newest_us + 1


def _unrounded(timestamp_us: int) -> int:
    return timestamp_us if timestamp_us % _MILLISECOND_US else timestamp_us + 1
