"""Cuts a loop over entries or cells into slices of about a millisecond."""

from collections.abc import Awaitable, Callable

# An item counts as this many bytes, and its own.
_ITEM_BYTES, _SLICE_BYTES = 1000, 400_000


class Slices:
    def __init__(self, pause: Callable[[], Awaitable[object]]) -> None:
        self.pause = pause
        self.count = 0
        self._work = 0

    def is_over(self, size: int) -> bool:
        """Count an item. If that ends a slice, the caller should `pause`."""
        self._work += _ITEM_BYTES + size
        if self._work < _SLICE_BYTES:
            return False
        self._work, self.count = 0, self.count + 1
        return True
