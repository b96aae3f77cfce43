"""One client's link to a cluster.

The API is written once, as coroutines that wait only through a session. Under asyncio they suspend there. Under a
BlockingSession they block there instead, and so run to their end on the caller's thread with no event loop.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar
from weakref import WeakSet

import uvloop

from tabletdb.protocol.clock import Clock, SystemClock
from tabletdb.protocol.schema import Schema
from tabletdb.rpc.aio_network import AioNetwork
from tabletdb.rpc.blocking_network import BlockingNetwork
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.locator import Locator
from tabletdb.rpc.retry import WriteIds
from tabletdb.rpc.router import Router

T = TypeVar("T")

_CLOSED = "the client is closed"


class Session:
    def __init__(
        self,
        addresses: Sequence[str],
        timeout: float,
        network: AioNetwork,
        clock: Clock | None = None,
        credentials: Credentials | None = None,
    ) -> None:
        self.addresses = list(addresses)
        self.timeout = timeout
        self.router = Router(network, Locator(addresses), WriteIds(), clock or SystemClock())
        # For work that needs an event loop. It is replaced in a forked child.
        self.loop_router = self.router
        self.credentials = credentials or Credentials()
        self._network = network
        self._tasks: set[asyncio.Task[Any]] = set()
        _PROCESS.sessions.add(self)

    @property
    def closed(self) -> bool:
        return self._network.closed_because is not None

    async def on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the loop of `loop_router`."""
        return await work

    async def off_loop(self, work: Callable[[], T]) -> T:
        """Run slow `work` without stalling an event loop. It has ended even when the caller is cancelled."""
        running = asyncio.get_running_loop().run_in_executor(None, work)
        try:
            return await asyncio.shield(running)
        finally:
            await asyncio.wait([running])

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start `work` in the background, from that loop. Nobody need wait for it."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def check_families(self, table: str, families: Iterable[str]) -> None:
        """A read of a misspelt family would otherwise just find nothing."""
        for family in families:
            tablets = self.router.locator.cached.get(table)
            if tablets is None or family not in tablets.families:
                Schema((await self.router.locate(table, self.timeout, 1)).table).family(family)

    async def close(self) -> None:
        """Calls that are under way raise FailedPrecondition, or OutcomeUnknown for a write that has been sent."""
        if not self.closed:
            await self._network.close(_CLOSED)
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def after_fork(self) -> None:
        self._network.closed_because = "an asyncio client belongs to its event loop: connect again after a fork"

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()


class BlockingSession(Session):
    """Only its batches and loads, which go on while their caller is busy, use the process's background loop."""

    def __init__(self, addresses: Sequence[str], timeout: float, credentials: Credentials) -> None:
        super().__init__(addresses, timeout, AioNetwork(credentials), credentials=credentials)
        self._sockets = BlockingNetwork(credentials)
        self.router = Router(self._sockets, self.router.locator, self.router.write_ids, self.router.clock, blocks=True)
        self._has_used_loop = False

    @property
    def closed(self) -> bool:
        return self._sockets.closed_because is not None

    async def on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        self._has_used_loop = True
        future = asyncio.run_coroutine_threadsafe(work, _PROCESS.background_loop())
        try:
            return future.result()
        finally:
            future.cancel()

    async def off_loop(self, work: Callable[[], T]) -> T:
        return work()

    async def close(self) -> None:
        self.close_soon()

    def close_soon(self) -> None:
        if not self.closed:
            self._sockets.close(_CLOSED)
            self._network.closed_because = _CLOSED
            if self._has_used_loop:
                asyncio.run_coroutine_threadsafe(self._network.close(_CLOSED), _PROCESS.background_loop())

    def after_fork(self) -> None:
        """The child must share neither a socket nor a write's id with its parent."""
        if self.closed:
            return
        _PROCESS.inherited.append((self._network, self._tasks))
        self._network, self._tasks, self._has_used_loop = AioNetwork(self.credentials), set(), False
        self._sockets.forget_connections()
        self.router.locator.asked_for.clear()
        self.router.write_ids = WriteIds()
        self.loop_router = Router(self._network, self.router.locator, self.router.write_ids, self.router.clock)


class _Process:
    """What a process's clients share."""

    def __init__(self) -> None:
        self.sessions: WeakSet[Session] = WeakSet()
        # A parent's event loop and what runs on it. To free them would take its sockets out of the parent's poll.
        self.inherited: list[object] = []
        self._lock = threading.RLock()
        self._loop: asyncio.AbstractEventLoop | None = None
        os.register_at_fork(after_in_child=self._after_fork)

    def background_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = uvloop.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="tabletdb", daemon=True).start()
            return self._loop

    def _after_fork(self) -> None:
        self.inherited.append(self._loop)
        self._lock, self._loop = threading.RLock(), None
        for session in list(self.sessions):
            session.after_fork()


_PROCESS = _Process()
