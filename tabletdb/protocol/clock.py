"""Time, passed in so that a simulation can supply its own."""

import time
from functools import partial
from typing import Protocol

# A lease must run out while its holder's machine is suspended. macOS counts suspension in CLOCK_MONOTONIC.
_COUNTS_SUSPENSION = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock(Protocol):
    def monotonic(self) -> float:
        """Seconds from an arbitrary start, counting suspension."""

    def now_us(self) -> int:
        """Microseconds since 1970. It may jump either way."""


class SystemClock:
    def __init__(self) -> None:
        self.monotonic = partial(time.clock_gettime, _COUNTS_SUSPENSION)

    def now_us(self) -> int:
        return time.time_ns() // 1000
