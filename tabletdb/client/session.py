"""One client's link to a cluster.

The API is written once, as coroutines that wait only through a Session. Under asyncio they suspend there. Under
a BlockingSession they block there instead, and so run to their end on the caller's thread with no event loop.
"""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar
from weakref import WeakSet

import uvloop

from tabletdb.client.lines import HOLD_MS, LONGEST_WAIT_SECONDS, Arrival, Line, Lines
from tabletdb.client.sharing import MOST_SHARED_BYTES, SharedWrite
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import SystemClock
from tabletdb.protocol.errors import FailedPrecondition, TabletDBError
from tabletdb.protocol.limits import MAX_RESEND_SECONDS
from tabletdb.protocol.schema import Schema
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.keyspace import Tablet, TabletMap
from tabletdb.rpc.network import SMALL_REQUEST_BYTES, GrpcNetwork
from tabletdb.rpc.retry import Attempts
from tabletdb.rpc.router import Router

T = TypeVar("T")

ReceivePage = Callable[[Callable[[pb.Page], pb.Call | None]], Arrival]

_MOST_HELD_LINES = 8


class Session:
    def __init__(self, addresses: Sequence[str], timeout: float, credentials: Credentials) -> None:
        if _PROCESS.is_forked:
            raise _forked()
        _PROCESS.has_connected = True
        self._network = GrpcNetwork(credentials)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._gathering: dict[Tablet, SharedWrite] = {}
        self.router = Router(self._network, addresses, SystemClock())
        self.timeout = timeout
        self.closed = False

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the router's loop. Closing the session ends it."""
        if self.closed:
            work.close()
            raise _closed()
        return await self.result(self.spawn(work))

    async def start(self, work: Coroutine[Any, Any, T]) -> Callable[[], Awaitable[T]]:
        """As `run`, but it returns at once, with a function that waits for the result. Nobody need call that."""
        if self.closed:
            work.close()
            raise _closed()
        task = self.spawn(work)
        # Let the request leave before the caller takes the processor.
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        return lambda: self.result(task)

    async def send_on_line(self, tablet: Tablet, call: pb.Call) -> ReceivePage | None:
        """Ask for a page. Gives `Lines.page` for that line, or None if there is no line and so nothing was sent."""
        return None

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start `work` in the background, from the router's loop. Nobody need wait for it."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def result(self, task: asyncio.Task[T]) -> T:
        try:
            return await task
        except asyncio.CancelledError:
            waiter = asyncio.current_task()
            if self.closed and waiter is not None and not waiter.cancelling():
                raise _closed() from None
            raise

    async def read_row(self, table: str, row: bytes, request: bytes) -> pb.Reply:
        return await self._call_row(table, row, pb.Call(request=request), Attempts(self.router.clock, self.timeout))

    async def write_row(self, table: str, row: bytes, method: "pb.Call.Method", request: bytes) -> pb.Reply:
        write = self.router.write_ids.begin()
        try:
            call = pb.Call(method=method, request=request, write=write)
            return await self._call_row(table, row, call, Attempts.at_write(self.router.clock, self.timeout))
        finally:
            self.router.write_ids.finish(write)

    async def mutate_row(self, table: str, row: bytes, request: bytes) -> pb.Reply:
        """As `write_row`. While other writes are under way, those of one turn of the loop share a call."""
        tablets = self.router.locator.cached.get(table)
        if not (tablets and (shared := self._write_to_share(tablets.holding(row), len(request)))):
            return await self.write_row(table, row, pb.Call.MUTATE_ROWS, request)
        attempts, place = Attempts.at_write(self.router.clock, self.timeout), shared.join(request)
        try:
            try:
                if reply := await shared.reply(place):
                    return reply
            except TabletDBError as error:
                attempts.failed(error)
            return await self._call_through_router(table, row, shared.call_for(place), attempts, tablets)
        finally:
            shared.leave()

    async def check_families(self, table: str, families: Iterable[str]) -> None:
        """A read of a misspelt family would otherwise just find nothing."""
        for family in families:
            tablets = self.router.locator.cached.get(table)
            if tablets is None or family not in tablets.families:
                Schema((await self.run(self.router.locate(table, self.timeout, fresh=True))).table).family(family)

    async def close(self) -> None:
        self.closed = True
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.router.close()
        await self._network.close()

    async def _call_row(self, table: str, row: bytes, call: pb.Call, attempts: Attempts) -> pb.Reply:
        """The first attempt goes around the router, whose watch for a server's successor costs as much as the rest."""
        tablets = self.router.locator.cached.get(table)
        if tablets and self._is_direct(tablet := tablets.holding(row), len(call.request)):
            try:
                if reply := await self._call_directly(tablet, _aimed(call, tablet), attempts.remaining()):
                    return reply
            except TabletDBError as error:
                attempts.failed(error)
        return await self._call_through_router(table, row, call, attempts, tablets)

    async def _call_through_router(
        self, table: str, row: bytes, call: pb.Call, attempts: Attempts, tried: TabletMap | None
    ) -> pb.Reply:
        table_id = tried.table_id if tried and attempts.in_doubt else None
        return await self.run(self.router.call_row(table, row, call, attempts, table_id))

    def _is_direct(self, tablet: Tablet, request_bytes: int) -> bool:
        """Whether a first attempt can go straight to the tablet's owner."""
        return (
            bool(tablet.address)
            and request_bytes <= SMALL_REQUEST_BYTES
            and self.timeout >= LONGEST_WAIT_SECONDS
            and not self.closed
            and not _PROCESS.is_forked
        )

    async def _call_directly(self, tablet: Tablet, call: pb.Call, timeout: float) -> pb.Reply | None:
        return await self._network.call_on_stream(tablet.address, call, timeout, LONGEST_WAIT_SECONDS)

    def _write_to_share(self, tablet: Tablet, request_bytes: int) -> SharedWrite | None:
        if self.router.write_ids.is_idle or request_bytes > MOST_SHARED_BYTES or not self._is_direct(tablet, 0):
            return None
        if (gathering := self._gathering.get(tablet)) and gathering.room >= request_bytes:
            return gathering
        shared = self._gathering[tablet] = SharedWrite(self.router.write_ids)

        def stop_gathering() -> None:
            if self._gathering.get(tablet) is shared:
                del self._gathering[tablet]

        def end(_: object) -> None:
            stop_gathering()
            shared.end()

        async def deliver(call: pb.Call) -> pb.Reply:
            stop_gathering()
            timeout = min(self.timeout, MAX_RESEND_SECONDS)
            return await self._network.call_on_stream(
                tablet.address, _aimed(call, tablet), timeout, LONGEST_WAIT_SECONDS
            )

        self.spawn(shared.send(deliver)).add_done_callback(end)
        return shared

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()


class BlockingSession(Session):
    """Its router lives on a background loop, which only the first attempt at a row or a page goes around."""

    def __init__(self, addresses: Sequence[str], timeout: float, credentials: Credentials) -> None:
        super().__init__(addresses, timeout, credentials)
        self._lines = Lines(credentials)
        # With a page on its way to a scan, whose caller may be in no hurry.
        self._held_lines: WeakSet[Line] = WeakSet()
        # For each server that no line could be opened to: when to try again, and how long that wait was.
        self._line_retries: dict[str, tuple[float, float]] = {}
        self._loop = _PROCESS.background_loop()

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        return _wait(self._hand_over(work))

    async def start(self, work: Coroutine[Any, Any, T]) -> Callable[[], Awaitable[T]]:
        future = self._hand_over(work)

        async def result() -> T:
            if _PROCESS.is_forked:
                raise _forked()
            return _wait(future)

        return result

    async def send_on_line(self, tablet: Tablet, call: pb.Call) -> ReceivePage | None:
        may_hold_one = len(self._held_lines) < _MOST_HELD_LINES
        is_direct = self._is_direct(tablet, len(call.request))
        if not (may_hold_one and is_direct and (line := await self._line_to(tablet.address))):
            return None
        self._lines.send(line, _aimed(call, tablet))
        self._held_lines.add(line)

        def receive(call_after: Callable[[pb.Page], pb.Call | None]) -> Arrival:
            if _PROCESS.is_forked:
                raise _forked()
            self._held_lines.discard(line)
            if self.closed:
                line.close()
                raise _closed()
            if (arrival := self._lines.page(line, call_after)).has_more:
                self._held_lines.add(line)
            return arrival

        return receive

    async def close(self) -> None:
        if closing := self.begin_closing():
            _wait(closing)

    def begin_closing(self) -> concurrent.futures.Future[None] | None:
        if self.closed or _PROCESS.is_forked:
            return None
        self.closed = True
        self._lines.close()
        with contextlib.suppress(KeyError):
            while True:
                self._held_lines.pop().close()
        return asyncio.run_coroutine_threadsafe(super().close(), self._loop)

    def _write_to_share(self, tablet: Tablet, request_bytes: int) -> None:
        """Each thread has a line of its own."""

    async def _call_directly(self, tablet: Tablet, call: pb.Call, timeout: float) -> pb.Reply | None:
        if not (line := await self._line_to(tablet.address)):
            return None
        self._lines.send(line, call)
        return self._lines.reply(line)

    def _hand_over(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        if _PROCESS.is_forked:
            work.close()
            raise _forked()
        return asyncio.run_coroutine_threadsafe(super().run(work), self._loop)

    async def _line_to(self, address: str) -> Line | None:
        """Without one, calls go through gRPC, which also finds out what is wrong."""
        if line := self._lines.borrow(address):
            return line
        now = self.router.clock.monotonic()
        retry_at, waited = self._line_retries.get(address, (now, 0.5))
        if now < retry_at:
            return None
        with contextlib.suppress(TabletDBError):
            offer = await self.run(self._network.request(address, "OfferLine", pb.Empty(), LONGEST_WAIT_SECONDS))
            if line := self._lines.open(address, offer):
                self._line_retries.pop(address, None)
                return line
        wait = min(4 * waited, 3600)
        self._line_retries[address] = self.router.clock.monotonic() + wait, wait
        return None


class _Process:
    """What a process's clients share. gRPC's threads do not survive a fork, so a child can use none of it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self.has_connected = False
        self.is_forked = False
        os.register_at_fork(after_in_child=self._note_fork)

    def background_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = uvloop.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="tabletdb", daemon=True).start()
            return self._loop

    def _note_fork(self) -> None:
        self.is_forked = self.has_connected


_PROCESS = _Process()


def _aimed(call: pb.Call, tablet: Tablet) -> pb.Call:
    call.tablet, call.timeout_ms = tablet.id, HOLD_MS
    return call


def _wait(future: concurrent.futures.Future[T]) -> T:
    try:
        return future.result()
    finally:
        future.cancel()


def _closed() -> TabletDBError:
    return FailedPrecondition("the client is closed")


def _forked() -> TabletDBError:
    return FailedPrecondition(
        "this process was forked from one that had connected, which gRPC does not survive: "
        'start it with multiprocessing.get_context("spawn")'
    )
