"""Memory that calls share."""

import asyncio
from collections import deque


class Budget:
    """First come, first served. A call is always let in alone, however large."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.used_bytes = 0
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    @property
    def is_overdrawn(self) -> bool:
        return self.used_bytes > self.limit_bytes

    @property
    def is_scarce(self) -> bool:
        return bool(self._waiting) or self.used_bytes > self.limit_bytes * 0.9

    async def acquire(self, size: int) -> None:
        if not self._waiting and self._has_room(size):
            self.used_bytes += size
            return
        granted = asyncio.get_running_loop().create_future()
        self._waiting.append((size, granted))
        try:
            await granted
        except asyncio.CancelledError:
            self.release(0 if granted.cancelled() else size)
            raise

    def release(self, size: int) -> None:
        self.used_bytes -= size
        while self._waiting and (self._waiting[0][1].done() or self._has_room(self._waiting[0][0])):
            size, granted = self._waiting.popleft()
            if not granted.done():
                self.used_bytes += size
                granted.set_result(None)

    def _has_room(self, size: int) -> bool:
        return not self.used_bytes or self.used_bytes + size <= self.limit_bytes
