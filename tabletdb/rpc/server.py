"""gRPC's serving end on asyncio: one task for each call.

Invariant: what a peer has sent, or has yet to read, counts against a budget. A peer that stalls keeps its share only
while nobody else needs it.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any, cast

from tabletdb.protocol import measures
from tabletdb.protocol.errors import DeadlineExceeded, InvalidArgument, TabletDBError, Unimplemented
from tabletdb.protocol.limits import KIB, MAX_REQUEST_BYTES, check_size
from tabletdb.rpc import _http2 as http2
from tabletdb.rpc.aio_protocol import Http2Protocol
from tabletdb.rpc.budget import Budget
from tabletdb.rpc.framing import CONTENT_TYPE, decompress, status_headers, timeout_seconds

SMALL_BYTES = http2.UNADMITTED_BYTES - http2.PREFIX_BYTES

_RESPONSE = [(b":status", b"200"), CONTENT_TYPE, (b"grpc-accept-encoding", b"identity,deflate,gzip")]
_OK = [(b"grpc-status", b"0")]
_SWEEP_SECONDS = 0.1
# How long a call without a deadline is held through a failover.
_DEFAULT_TIMEOUT_SECONDS = 300.0
# A peer has stalled if it takes longer than this to move that much.
_STALL_SECONDS, _PROGRESS_BYTES = 2.0, 256 * KIB
_DEFLATES_BEST_RATIO = 1032


class Server:
    """`answer` must end each call with `finish`, unless it is cancelled."""

    def __init__(
        self, answer: Callable[["ServerCall"], Coroutine[Any, Any, None]], small_calls: Budget, urgent: frozenset[bytes]
    ) -> None:
        """Calls to the `urgent` paths are let in whatever the load."""
        self.answer = answer
        self.small_calls = small_calls
        self.urgent = urgent
        self.connections: dict[Connection, None] = {}

    @property
    def open_calls(self) -> int:
        return sum(len(connection.endpoint.streams) for connection in self.connections)

    async def run(self) -> None:
        """Ends the calls that are past their deadline, or have stalled. A timer for each would cost more."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for connection in list(self.connections):
                connection.end_overdue_calls()

    async def shut_down(self, grace_seconds: float) -> None:
        """Send the clients elsewhere, and wait for the calls that they have begun."""
        for is_notice in (True, False):
            for connection in list(self.connections):
                connection.go_away(is_notice=is_notice)
            await asyncio.sleep(_SWEEP_SECONDS / 2 if self.connections else 0)
        while self.open_calls and (grace_seconds := grace_seconds - _SWEEP_SECONDS) > 0:
            await asyncio.sleep(_SWEEP_SECONDS)


class Connection(Http2Protocol):
    def __init__(self, server: Server) -> None:
        super().__init__(http2.Endpoint(partial(ServerCall, self), server.small_calls))
        self.server = server
        # When it last began a call that the server accepted a token for.
        self.used_at = -math.inf

    def end_overdue_calls(self) -> None:
        for call in list(self.endpoint.streams.values()):
            cast(ServerCall, call).end_if_overdue(self.loop.time())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.server.connections[self] = None
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.server.connections.pop(self, None)
        super().connection_lost(exc)

    def go_away(self, *, is_notice: bool = False) -> None:
        self.endpoint.go_away(is_notice=is_notice)
        self.flush()


class ServerCall(http2.Stream):
    """One call, as its method sees it. Its task is cancelled when the client gives up."""

    __slots__ = ("_connection", "_deadline", "_held", "_stall", "_task", "is_repeatable", "request", "stall_seconds")

    def __init__(self, connection: Connection) -> None:
        # The first message, for a method that passes it on as it came.
        self.request = b""
        # Nothing has been done that the client could not safely ask for again.
        self.is_repeatable = True
        self.stall_seconds = _STALL_SECONDS
        self._connection, self._deadline = connection, math.inf
        # While it waits for its peer: since when, and the bytes that had moved by then.
        self._stall: tuple[float, int] | None = None
        self._held: dict[Budget, int] = {}
        self._task: asyncio.Task[None] | None = connection.loop.create_task(connection.server.answer(self))

    @property
    def remaining_seconds(self) -> float:
        return self._deadline - self._connection.loop.time()

    @property
    def timeout(self) -> float:
        """For work on behalf of a client that may have set no deadline."""
        return _DEFAULT_TIMEOUT_SECONDS if self._deadline == math.inf else min(self.remaining_seconds, 3600)

    def begin(self) -> None:
        """Once the caller's token has been accepted."""
        now = self._connection.used_at = self._connection.loop.time()
        if timeout := self.headers.get(b"grpc-timeout"):
            self._deadline = now + timeout_seconds(timeout)
        if self._connection.server.small_calls.is_overdrawn:
            self.on_excess()

    async def receive(self, budget: Budget) -> bytes | None:
        """The next message, or None after the last. A large one is not read until `budget` has room for it."""
        while not self.messages and not self.has_ended:
            if self.announced > SMALL_BYTES and budget not in self._held:
                check_size("the request", self.announced, MAX_REQUEST_BYTES)
                await self.hold(budget, _inflated(self.announced) if self.is_compressed else self.announced)
                self.widen()
            if budget in self._held or self.has_responded:
                self.want(budget in self._held)
                self._connection.flush_soon()
            await self._await_peer()
            self.wanted = 0
        if not self.endpoint:
            raise asyncio.CancelledError  # Its client may have been told that nothing was done.
        message = self.messages.pop(0) if self.messages else None
        if type(message) is http2.Compressed:
            message = await self._decompress(message, budget)
        self.is_repeatable, self._stall = False, None
        return message

    async def hold(self, budget: Budget, size: int) -> None:
        self._stall = None
        await budget.acquire(size)
        if not self.endpoint:
            budget.release(size)
            raise asyncio.CancelledError
        self._held[budget] = self._held.get(budget, 0) + size

    def overdraw(self, budget: Budget, size: int) -> None:
        budget.used_bytes += size
        self._held[budget] = self._held.get(budget, 0) + size

    def release(self, budget: Budget) -> None:
        budget.release(self._held.pop(budget, 0))

    async def send(self, messages: Sequence[bytes]) -> None:
        """Returns once they are on their way, which waits while the client is behind."""
        if not self.endpoint:
            raise asyncio.CancelledError
        self.respond(_RESPONSE, messages)
        self._connection.flush()
        while self.unsent_bytes:
            await self._await_peer()
        self._stall = None

    def finish(self, messages: Sequence[bytes] = (), error: TabletDBError | None = None) -> None:
        if not self._task:
            return
        self._task, self.request, connection = None, b"", self._connection
        self.respond(_RESPONSE, messages, status_headers(error) if error else _OK)
        if not self.has_responded and not self.has_ended:
            connection.flush()
            if self.endpoint and not connection.is_paused:
                self.reset(http2.NO_ERROR)  # So that the rest of the request is not sent.
        connection.flush_call()
        if self.endpoint:
            self._stall = connection.loop.time(), 0

    def end_if_overdue(self, now: float) -> None:
        if self._task and now > self._deadline:
            self._task.cancel()
            self.finish(error=DeadlineExceeded("the call's deadline has passed"))
        elif self._stall and self.moved_bytes - self._stall[1] >= _PROGRESS_BYTES:
            self._stall = now, self.moved_bytes
        elif self._stall and now - self._stall[0] > self.stall_seconds and self._holds_what_is_scarce():
            self._turn_away()

    def on_excess(self) -> None:
        server, path = self._connection.server, self.headers.get(b":path", b"")
        # Google's calls may fill it while they wait for ours, which forward them.
        limit_bytes = server.small_calls.limit_bytes * (1.25 if path.startswith(b"/tabletdb.") else 1)
        is_refused = self.is_repeatable and server.small_calls.used_bytes > limit_bytes and path not in server.urgent
        if (is_refused and self._task) or len(self.messages) > http2.MOST_UNREAD_MESSAGES:
            self._turn_away()

    def on_close(self) -> None:
        if self._task:
            self._task.cancel()
            self._task = None
        while self._held:
            self.release(next(iter(self._held)))

    def _holds_what_is_scarce(self) -> bool:
        return any(budget.is_scarce for budget in (*self._held, self._connection.server.small_calls))

    def _turn_away(self) -> None:
        """Clients take a refused stream for UNAVAILABLE, and try again."""
        if self.endpoint:
            measures.refusals["overload"] += 1
            self.reset(http2.REFUSED_STREAM if self.is_repeatable else http2.CANCEL)
            self._connection.flush_soon()

    async def _await_peer(self) -> None:
        self._stall = self._stall or (self._connection.loop.time(), self.moved_bytes)
        self.woken = self._connection.loop.create_future()
        await self.woken

    async def _decompress(self, message: bytes, budget: Budget) -> bytes:
        if (encoding := self.headers.get(b"grpc-encoding", b"identity")) not in (b"gzip", b"deflate"):
            raise Unimplemented(f"the compression {encoding[:20].decode('latin-1')!r} is not supported: use gzip")
        most_bytes = _inflated(len(message))
        # A large one had room for all that it may hold before it was read.
        if budget not in self._held:
            if (data := decompress(message, SMALL_BYTES)) is not None:
                self.charge(len(data))
                return data
            await self.hold(budget, most_bytes)
        if (data := await asyncio.to_thread(decompress, message, most_bytes)) is None:
            raise InvalidArgument(f"the request is over the limit of {MAX_REQUEST_BYTES:,} bytes once decompressed")
        spare_bytes, self._held[budget] = self._held[budget] - len(data), len(data)
        budget.release(spare_bytes)
        return data


def _inflated(compressed_bytes: int) -> int:
    """At most."""
    return min(_DEFLATES_BEST_RATIO * compressed_bytes, MAX_REQUEST_BYTES)
