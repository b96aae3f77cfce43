"""A tablet's request rates, and where in its key range the requests fall."""

import math
from collections import deque

_TIME_CONSTANT_SECONDS = 5.0
_SAMPLE_INTERVAL_SECONDS = 0.02
_SAMPLES = 200


class Traffic:
    """Counts rows; a read that finds none counts as one."""

    def __init__(self, now: float) -> None:
        self.reads = 0
        self.writes = 0
        self.reads_per_second = 0.0
        self.writes_per_second = 0.0
        self._started_at = self._measured_at = now
        self._sampled_at = -math.inf
        self._samples: deque[bytes] = deque(maxlen=_SAMPLES)

    def sample(self, row: bytes, now: float) -> None:
        if row and now - self._sampled_at >= _SAMPLE_INTERVAL_SECONDS:
            self._sampled_at = now
            self._samples.append(row)

    def measure(self, now: float) -> None:
        if (elapsed := now - self._measured_at) <= 0:
            return
        # A plain average at first, so that a tablet that has just moved does not look idle.
        weight = max(-math.expm1(-elapsed / _TIME_CONSTANT_SECONDS), elapsed / max(now - self._started_at, 1))
        self.reads_per_second += weight * (self.reads / elapsed - self.reads_per_second)
        self.writes_per_second += weight * (self.writes / elapsed - self.writes_per_second)
        self.reads = self.writes = 0
        self._measured_at = now
        if now - self._sampled_at > _TIME_CONSTANT_SECONDS:
            self._samples.clear()

    def middle(self) -> bytes:
        """The row that halves both older and newer requests; b"" if load sits on one row or walks along the keys."""
        if len(self._samples) < _SAMPLES:
            return b""
        samples = list(self._samples)
        middle = sorted(samples)[_SAMPLES // 2]
        halves = samples[: _SAMPLES // 2], samples[_SAMPLES // 2 :]
        divides = all(0.3 <= sum(row < middle for row in half) / len(half) <= 0.7 for half in halves)
        return middle if divides else b""
