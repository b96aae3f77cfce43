"""Gives up on asyncio calls whose time is up or whose server is lost. One timer serves all, since most are quick."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from tabletdb.rpc.methods import PATIENCE_SECONDS, IsLost

_T = TypeVar("_T")
_SHORTEST_TICK_SECONDS = 0.005


class _Waiter:
    __slots__ = ("asking", "deadline", "due", "is_lost", "task", "was_lost")

    def __init__(self, task: "asyncio.Task[Any]", deadline: float, due: float, is_lost: IsLost | None) -> None:
        self.task, self.deadline, self.due, self.is_lost = task, deadline, due, is_lost
        self.asking: asyncio.Task[None] | None = None
        # Set on giving up.
        self.was_lost: bool | None = None

    def give_up(self, *, is_lost: bool) -> None:
        if self.was_lost is None:
            self.was_lost, self.due = is_lost, math.inf
            self.task.cancel()

    async def keep_asking(self, is_lost: IsLost) -> None:
        while not await is_lost():
            await asyncio.sleep(PATIENCE_SECONDS)
        self.give_up(is_lost=True)


class Watch:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiters: dict[_Waiter, None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._due = math.inf

    async def over(
        self, error: Callable[[bool], Exception], answer: Awaitable[_T], timeout: float, is_lost: IsLost | None
    ) -> _T:
        """To give up is to cancel `answer`, and raise `error(is_lost)`."""
        task, now = asyncio.current_task(self._loop), self._loop.time()
        assert task is not None
        due = now + (min(timeout, PATIENCE_SECONDS) if is_lost else timeout)
        self._waiters[waiter := _Waiter(task, now + timeout, due, is_lost)] = None
        if due < self._due:
            self._set_timer(due)
        cancellations = task.cancelling()
        try:
            return await answer
        except asyncio.CancelledError:
            if waiter.was_lost is not None and task.uncancel() <= cancellations:
                raise error(waiter.was_lost) from None
            raise
        finally:
            del self._waiters[waiter]
            if waiter.asking:
                waiter.asking.cancel()

    def _set_timer(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._due = self._loop.call_at(due, self._look), due

    def _look(self) -> None:
        now, self._due = max(self._loop.time(), self._due), math.inf
        for waiter in self._waiters:
            if waiter.deadline <= now:
                waiter.give_up(is_lost=False)
            elif waiter.due <= now and waiter.is_lost:
                waiter.asking, waiter.due = self._loop.create_task(waiter.keep_asking(waiter.is_lost)), waiter.deadline
        if (due := min((waiter.due for waiter in self._waiters), default=math.inf)) < math.inf:
            self._set_timer(max(due, now + _SHORTEST_TICK_SECONDS))
