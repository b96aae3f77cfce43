"""Small additions to asyncio that both daemons use."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

_T = TypeVar("_T")


class Signal:
    """Wakes everyone who is waiting for something to change."""

    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], None] = {}

    def notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def next(self) -> None:
        """Return at the next `notify`."""
        waiter: asyncio.Future[None] = asyncio.Future()
        self._waiters[waiter] = None
        try:
            await waiter
        finally:
            del self._waiters[waiter]

    async def wait(self, timeout: float | None = None) -> None:
        """As `next`, or after `timeout`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.next()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.next()


async def wait_for_event(event: asyncio.Event, timeout: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()


async def in_slices(items: Sequence[_T], size: int = 250) -> AsyncIterator[Sequence[_T]]:
    """Other tasks run between the slices."""
    for start in range(0, len(items), size):
        if start:
            await asyncio.sleep(0)
        yield items[start : start + size]


async def gather_all(*awaitables: Awaitable[_T]) -> list[_T]:
    """Like asyncio.gather, but nothing is left running when it raises the first failure."""
    if len(awaitables) == 1:
        return [await awaitables[0]]
    results = []
    for result in await asyncio.gather(*awaitables, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


async def to_the_end(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Run work that goes on if its caller is cancelled. Its failure is then of interest to no one."""
    task = asyncio.create_task(coroutine)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return await asyncio.shield(task)


async def run_together(*coroutines: Coroutine[Any, Any, Any]) -> Any:
    """Run until one returns or fails, then cancel the rest and return or raise as it did."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
