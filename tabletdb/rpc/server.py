"""gRPC's serving end on asyncio: one task for each call.

Invariant: what a peer has sent, or has yet to read, counts against a budget. A peer that stalls keeps its share only
while nobody else needs it.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, cast

from tabletdb.protocol import measures
from tabletdb.protocol.errors import DeadlineExceeded, InvalidArgument, TabletDBError, Unimplemented
from tabletdb.protocol.limits import KIB, MAX_REQUEST_BYTES, check_size
from tabletdb.rpc import http2
from tabletdb.rpc.budget import Budget
from tabletdb.rpc.framing import CONTENT_TYPE, PREFIX, decompress, status_headers, timeout_seconds

SMALL_BYTES = http2.UNADMITTED_BYTES - PREFIX.size

_RESPONSE = [(b":status", b"200"), CONTENT_TYPE, (b"grpc-accept-encoding", b"identity,deflate,gzip")]
_OK = [(b"grpc-status", b"0")]
# A call's own objects, its task and its headers.
_CALL_BYTES = 8 * KIB
_SWEEP_SECONDS = 0.1
# How long a call without a deadline is held through a failover.
_DEFAULT_TIMEOUT_SECONDS = 300.0
# A peer has stalled if it takes longer than this to move that much.
_STALL_SECONDS, _PROGRESS_BYTES = 2.0, 256 * KIB
_DEFLATES_BEST_RATIO = 1032
_WRITE_BYTES = 256 * KIB
# An empty one takes more than ten times its bytes.
_MOST_UNREAD_MESSAGES = 1000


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
            now = asyncio.get_running_loop().time()
            for call in [call for connection in self.connections for call in connection.calls]:
                call.end_if_overdue(now)

    async def shut_down(self, grace_seconds: float) -> None:
        """Send the clients elsewhere, and wait for the calls that they have begun."""
        for is_notice in (True, False):
            for connection in list(self.connections):
                connection.go_away(is_notice=is_notice)
            await asyncio.sleep(_SWEEP_SECONDS / 2 if self.connections else 0)
        while self.open_calls and (grace_seconds := grace_seconds - _SWEEP_SECONDS) > 0:
            await asyncio.sleep(_SWEEP_SECONDS)


class Connection(asyncio.Protocol):
    def __init__(self, server: Server) -> None:
        self.server = server
        self.loop = asyncio.get_running_loop()
        self.endpoint = http2.Endpoint(lambda headers: ServerCall(self, headers))
        self.is_paused = False
        # When it last began a call that the server accepted a token for.
        self.used_at = -math.inf
        self.draining: dict[ServerCall, None] = {}
        self._transport: asyncio.Transport
        self._unflushed = 0

    @property
    def calls(self) -> list["ServerCall"]:
        return cast(list[ServerCall], list(self.endpoint.streams.values()))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.server.connections[self] = None
        self.flush()

    def data_received(self, data: bytes) -> None:
        self.endpoint.receive(data)
        self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self.server.connections.pop(self, None)
        self.endpoint.lose()

    def pause_writing(self) -> None:
        self.is_paused = True

    def resume_writing(self) -> None:
        self.is_paused = False
        self.flush_soon()

    def go_away(self, *, is_notice: bool = False) -> None:
        self.endpoint.go_away(is_notice=is_notice)
        self.flush()

    def abort(self) -> None:
        self._transport.abort()
        self.connection_lost(None)

    def flush_soon(self) -> None:
        self._unflushed += 1
        if self._unflushed == 1:
            self.loop.call_soon(self.flush)

    def flush_answer(self) -> None:
        is_due = self._unflushed >= http2.CALLS_PER_WRITE or len(self.endpoint.streams) == 1
        self.flush() if is_due else self.flush_soon()

    def flush(self) -> None:
        self._unflushed = 0
        if self._transport.is_closing():
            return
        # A little at a time, since what the transport holds counts against no budget.
        while not self.is_paused and (data := self.endpoint.output(_WRITE_BYTES)):
            self._transport.write(data)
            if len(data) < _WRITE_BYTES or self._transport.is_closing():
                break
        if self.endpoint.is_closed:
            self._transport.close()
        for call in self.draining:
            call.wake()


class ServerCall(http2.Stream):
    """One call, as its method sees it. Its task is cancelled when the client gives up."""

    __slots__ = (
        "_changed",
        "_connection",
        "_deadline",
        "_has_responded",
        "_held",
        "_is_repeatable",
        "_moved_bytes",
        "_small_bytes",
        "_stalled_since",
        "_task",
        "headers",
        "request",
        "stall_seconds",
    )

    def __init__(self, connection: Connection, headers: dict[bytes, bytes]) -> None:
        super().__init__()
        self.headers = headers
        # The first message, for a method that passes it on as it came.
        self.request = b""
        self.stall_seconds = _STALL_SECONDS
        self._connection = connection
        self._deadline = self._stalled_since = math.inf
        self._changed: asyncio.Future[None] | None = None
        self._held: dict[Budget, int] = {}
        self._has_responded = False
        # Nothing has been done that the client could not safely ask for again.
        self._is_repeatable = True
        self._moved_bytes = 0
        self._small_bytes = _CALL_BYTES
        connection.server.small_calls.used_bytes += _CALL_BYTES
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
        self._refuse_if_overloaded()

    async def receive(self, budget: Budget) -> bytes | None:
        """The next message, or None after the last. A large one is not read until `budget` has room for it."""
        reader = self.reader
        while self.endpoint and not reader.messages:
            if self.has_ended:
                return None
            if reader.announced > SMALL_BYTES and budget not in self._held:
                check_size("the request", reader.announced, MAX_REQUEST_BYTES)
                await self.hold(budget, _inflated(reader.announced) if reader.is_compressed else reader.announced)
                self.endpoint.widen(self)
            if budget in self._held or self._has_responded:
                self.endpoint.acknowledge(self)
                self._connection.flush_soon()
            await self._await_peer()
        if not self.endpoint:
            raise asyncio.CancelledError  # Its client may have been told that nothing was done.
        is_compressed, message = reader.messages.popleft()
        if is_compressed:
            message = await self._decompress(message, budget)
        self._is_repeatable, self._stalled_since = False, math.inf
        return message

    async def hold(self, budget: Budget, size: int) -> None:
        self._stalled_since = math.inf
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

    def mark_repeatable(self) -> None:
        """For a read: if its client stalls, it is told to ask again."""
        self._is_repeatable = True

    async def send(self, messages: Sequence[bytes]) -> None:
        """Returns once they are on their way, which waits while the client is behind."""
        endpoint, connection = self._queue(messages), self._connection
        connection.flush()
        connection.draining[self] = None
        try:
            while unsent := endpoint.unsent_bytes(self):
                await self._await_peer()
                self._moved_bytes += unsent - endpoint.unsent_bytes(self)
        finally:
            del connection.draining[self]
        self._stalled_since = math.inf

    def finish(self, messages: Sequence[bytes] = (), error: TabletDBError | None = None) -> None:
        if not self._task or not (endpoint := self.endpoint):
            return
        self._task, self.request, connection = None, b"", self._connection
        if error and not self._has_responded:
            endpoint.respond(self, _RESPONSE + status_headers(error), is_last=True)
            connection.flush()
            if self.endpoint and not self.has_ended and not connection.is_paused:
                endpoint.reset(self, http2.NO_ERROR)  # So that the rest of the request is not sent.
        else:
            self._queue(messages).end_response(self, status_headers(error) if error else _OK)
            self._count_small(min(endpoint.unsent_bytes(self), SMALL_BYTES))
        self._stalled_since, self._moved_bytes = connection.loop.time(), endpoint.unsent_bytes(self)
        connection.flush_answer()

    def end_if_overdue(self, now: float) -> None:
        if not (endpoint := self.endpoint):
            return
        if self._task and now > self._deadline:
            self._task.cancel()
            self.finish(error=DeadlineExceeded("the call's deadline has passed"))
        elif not self._task and self._moved_bytes - (unsent := endpoint.unsent_bytes(self)) >= _PROGRESS_BYTES:
            self._stalled_since, self._moved_bytes = now, unsent
        elif now - self._stalled_since > self.stall_seconds and any(
            budget.is_scarce for budget in (*self._held, self._connection.server.small_calls)
        ):
            self._turn_away()

    def wake(self) -> None:
        if self._changed and not self._changed.done():
            self._changed.set_result(None)

    def on_data(self, data: bytes) -> None:
        if not self._task:
            return
        self.reader.feed(data)
        self._moved_bytes += len(data)
        if self._small_bytes < _CALL_BYTES + SMALL_BYTES:
            self._count_small(len(data))
            self._refuse_if_overloaded()
        if len(self.reader.messages) > _MOST_UNREAD_MESSAGES:
            self._turn_away()
        self.wake()

    def on_close(self, was_refused: bool) -> None:
        if self._task:
            self._task.cancel()
            self._task = None
        self._connection.server.small_calls.used_bytes -= self._small_bytes
        self._small_bytes = 0
        for budget in list(self._held):
            self.release(budget)

    def _count_small(self, size: int) -> None:
        self._small_bytes += size
        self._connection.server.small_calls.used_bytes += size

    def _refuse_if_overloaded(self) -> None:
        if (budget := self._connection.server.small_calls).is_overdrawn and self._is_repeatable:
            path = self.headers.get(b":path", b"")
            # Google's calls may fill it while they wait for ours, which forward them.
            has_room = path.startswith(b"/tabletdb.") and budget.used_bytes < 1.25 * budget.limit_bytes
            if not has_room and path not in self._connection.server.urgent:
                self._turn_away()

    def _turn_away(self) -> None:
        """Clients take a refused stream for UNAVAILABLE, and try again."""
        if self.endpoint:
            measures.refusals["overload"] += 1
            self.endpoint.reset(self, http2.REFUSED_STREAM if self._is_repeatable else http2.CANCEL)
            self._connection.flush_soon()

    def _queue(self, messages: Sequence[bytes]) -> http2.Endpoint:
        if not self.endpoint:
            raise asyncio.CancelledError
        if not self._has_responded:
            self._has_responded = True
            self.endpoint.respond(self, _RESPONSE)
        self.endpoint.send(self, messages)
        return self.endpoint

    async def _await_peer(self) -> None:
        loop = self._connection.loop
        if self._stalled_since == math.inf or self._moved_bytes >= _PROGRESS_BYTES:
            self._stalled_since, self._moved_bytes = loop.time(), 0
        self._changed = loop.create_future()
        await self._changed

    async def _decompress(self, message: bytes, budget: Budget) -> bytes:
        if (encoding := self.headers.get(b"grpc-encoding", b"identity")) not in (b"gzip", b"deflate"):
            raise Unimplemented(f"the compression {encoding[:20].decode('latin-1')!r} is not supported: use gzip")
        most_bytes = _inflated(len(message))
        # A large one had room for all that it may hold before it was read.
        if budget not in self._held:
            if (data := decompress(message, SMALL_BYTES)) is not None:
                self._count_small(len(data))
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
