"""The time that cells are stamped with and age by: the wall clock's, less any leap that has not lasted.

Every time here is kept as its offset from the monotonic clock, which counts suspension: so waking is no leap.
"""

import logging
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock

# A smaller step, or a smaller difference between two machines, is followed at once.
LEAP_US = 5_000_000
LASTING_US = 600_000_000

_logger = logging.getLogger(__name__)


class _Peer(NamedTuple):
    offset_us: int
    has_lasted: bool


class SteadyClock:
    """A Clock that keeps its course when the wall clock leaps.

    A process that has just started has no course to keep. Until its wall clock has lasted, it follows a peer whose
    clock has; failing that, the earliest clock that is not behind what the cluster is known to have reached.
    """

    def __init__(self, clock: Clock) -> None:
        self.monotonic = clock.monotonic
        self._clock = clock
        started_us = self._elapsed_us()
        self._offset_us = clock.now_us() - started_us
        self._lasts_at_us = started_us + LASTING_US
        # Where the wall clock has leapt to, and when it will have lasted there.
        self._leap_offset_us: int | None = None
        self._leap_lasts_at_us = 0
        self._reached_offset_us = self._offset_us
        self._peer: _Peer | None = None
        self._disagrees = False
        self._correction_us = 0
        self._latest_us = 0

    def now_us(self) -> int:
        """It goes back only with a leap."""
        elapsed_us = int(self.monotonic() * 1e6)
        offset_us = self._clock.now_us() - elapsed_us
        if self._leap_offset_us is None and -LEAP_US <= offset_us - self._offset_us <= LEAP_US:
            self._offset_us = offset_us
        else:
            elapsed_us = self._follow_leap()
        now_us = elapsed_us + self._offset_us + (self._correction_us if elapsed_us < self._lasts_at_us else 0)
        if not 0 < self._latest_us - now_us <= LEAP_US:
            self._latest_us = now_us
        return self._latest_us

    def lasted_us(self) -> int:
        """The time for what cannot be undone. To a new process, a clock that leapt looks like time spent stopped."""
        now_us, elapsed_us = self.now_us(), self._elapsed_us()
        limits = [self._peer.offset_us] if self._peer else []
        if elapsed_us < self._lasts_at_us and not (self._peer and self._peer.has_lasted):
            limits += [self._reached_offset_us, self._offset_us]
        limit_us = elapsed_us + min(limits) if limits else now_us
        return now_us if now_us - limit_us <= LEAP_US else limit_us

    def reading(self) -> pb.ClockReading:
        has_lasted = self._elapsed_us() >= self._lasts_at_us
        return pb.ClockReading(now_us=self.now_us(), lasted_us=self.lasted_us(), has_lasted=has_lasted)

    def resume_from(self, lasted_us: int) -> None:
        """The cluster is known to have reached this time."""
        self._reached_offset_us = lasted_us - self._elapsed_us()
        self._choose()

    def compare(self, reading: pb.ClockReading, whose: str) -> None:
        self.now_us()
        self._peer = _Peer(reading.now_us - self._elapsed_us(), reading.has_lasted)
        lead_us = self._offset_us - self._peer.offset_us
        if abs(lead_us) > LEAP_US and not self._disagrees:
            _logger.warning("this machine's clock is %s %s clock", _lead(lead_us), whose)
        self._disagrees = abs(lead_us) > LEAP_US
        self.resume_from(reading.lasted_us)

    def _elapsed_us(self) -> int:
        return int(self.monotonic() * 1e6)

    def _follow_leap(self) -> int:
        # Read again, since a pause between the two readings looks like a leap.
        elapsed_us = self._elapsed_us()
        offset_us = self._clock.now_us() - elapsed_us
        if abs(offset_us - self._offset_us) <= LEAP_US:
            if self._leap_offset_us is not None:
                _logger.warning("the wall clock has come back from its leap")
            self._offset_us, self._leap_offset_us = offset_us, None
        elif self._leap_offset_us is None or abs(offset_us - self._leap_offset_us) > LEAP_US:
            _logger.warning(
                "the wall clock has leapt, and is %s its course: it is trusted once that has lasted %d s",
                _lead(offset_us - self._offset_us),
                LASTING_US // 1_000_000,
            )
            self._leap_offset_us, self._leap_lasts_at_us = offset_us, elapsed_us + LASTING_US
        elif elapsed_us < self._leap_lasts_at_us:
            self._leap_offset_us = offset_us
        else:
            _logger.warning("the wall clock's leap has lasted, and is followed from now on")
            self._offset_us, self._leap_offset_us = offset_us, None
        self._choose()
        return elapsed_us

    def _choose(self) -> None:
        own = [self._offset_us] if self._leap_offset_us is None else [self._offset_us, self._leap_offset_us]
        if self._peer and self._peer.has_lasted:
            chosen = self._peer.offset_us
        else:
            offered = [*own, self._peer.offset_us] if self._peer else own
            reached = self._reached_offset_us
            chosen = min((offset for offset in offered if offset >= reached - LEAP_US), default=reached)
        # This machine's own reading is the exact one, and the one that its clients share.
        chosen = next((offset for offset in own if abs(offset - chosen) <= LEAP_US), chosen)
        self._correction_us = chosen - self._offset_us


def _lead(lead_us: int) -> str:
    return f"{abs(lead_us) / 1e6:,.0f} s {'ahead of' if lead_us > 0 else 'behind'}"
