"""`protocol.network.Network` over gRPC.

Small calls share one stream to each server, and those made in one turn of the loop share a message. A call
that is large, or whose reply may be, travels alone, so that it holds up no other.
"""

import asyncio
import contextlib
import itertools
import math
from collections import deque
from typing import Any

import grpc

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import DeadlineExceeded, Overloaded, Refused, TabletDBError, Unavailable, error_from
from tabletdb.protocol.limits import KIB, MAX_REQUEST_BYTES, MIB
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.methods import METHODS, Method
from tabletdb.rpc.reading import is_scan

CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # A new channel then connects at once, instead of sharing an older one's back-off.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
)
# What a server needs in order to accept those channels, and Google's.
SERVER_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES + MIB),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.so_reuseport", 0),
    # By default gRPC cancels calls at random once 1,000 wait to be accepted. Our own limits give a clearer answer.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
)
SMALL_REQUEST_BYTES = 64 * KIB

# Few enough that the server works on one message while the client makes the next.
_CALLS_PER_MESSAGE = 32
# With this many messages unanswered, calls gather for the next one: until a reply comes, or briefly.
_UNANSWERED_MESSAGES = 2
_GATHER_SECONDS = 0.01
# gRPC reports a cancelled call's end to its loop a moment later, and logs an error if that loop has closed.
_LINGER_SECONDS = 0.01
_NEVER_CONNECTED = ("failed to connect to all addresses", "errors resolving", "DNS resolution failed")
_HUNG_UP = "it hung up: if the server uses TLS, give its CA with ca= or TABLETDB_CA"
# gRPC tells why it could not connect only in words.
_CAUSES = (
    ("resol", "the name does not resolve"),
    ("certificate_verify_failed", "its certificate is expired or not from this CA"),
    ("hostname verification", "its certificate is not for this host name"),
    ("peer name", "its certificate is not for this host name"),
    ("handshake", "the TLS handshake failed: if the server does not use TLS, give no CA"),
    ("socket closed", _HUNG_UP),
    ("reset by peer", _HUNG_UP),
    ("end of tcp stream", _HUNG_UP),
)
_STREAM_REFUSALS = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.UNIMPLEMENTED,
)


def open_channel(address: str, credentials: Credentials) -> Any:
    """Every channel is made here."""
    credentials.check_safe_for(address)
    if credentials.ca is None:
        return grpc.aio.insecure_channel(f"dns:///{address}", CHANNEL_OPTIONS)
    return grpc.aio.secure_channel(f"dns:///{address}", grpc.ssl_channel_credentials(credentials.ca), CHANNEL_OPTIONS)


def _stream_error(address: str, code: grpc.StatusCode, details: str) -> TabletDBError:
    """A stream's status says nothing about the calls on it, unless the stream was never let in."""
    return _error(address, code if code in _STREAM_REFUSALS else grpc.StatusCode.UNAVAILABLE, details)


def checked(reply: pb.Reply) -> pb.Reply:
    if reply.HasField("error"):
        error = reply.error
        raise Overloaded(error.message) if error.overloaded else error_from(error.code, error.message, error.settled)
    return reply


class GrpcNetwork:
    """Belongs to the event loop that first uses it."""

    def __init__(self, credentials: Credentials | None = None) -> None:
        self._credentials = credentials or Credentials()
        self._peers: dict[str, _Peer] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def request(self, address: str, method: str, request: Any, timeout: float) -> Any:
        peer = self._borrow(address)
        try:
            return await peer.request(method, request, timeout)
        finally:
            self._give_back(peer)

    async def call(self, address: str, call: pb.Call, timeout: float) -> pb.Reply:
        if _is_small(call):
            return await self.call_on_stream(address, call, timeout, timeout)
        return checked(await self.request(address, "Send", call, timeout))

    async def call_on_stream(self, address: str, call: pb.Call, timeout: float, patience: float) -> pb.Reply:
        """For a small call. It gives up early if the server answers nobody for `patience` seconds."""
        peer = self._borrow(address)
        try:
            reply = await peer.stream().call(call, timeout, patience)
        except TabletDBError:
            peer.note_failure()
            raise
        finally:
            self._give_back(peer)
        return checked(reply)

    async def close(self) -> None:
        peers, self._peers = self._peers, {}
        await asyncio.gather(*(peer.close() for peer in peers.values()), *self._closing)
        await asyncio.sleep(_LINGER_SECONDS)

    def _borrow(self, address: str) -> "_Peer":
        peer = self._peers.get(address)
        if peer is None or peer.disconnected:
            peer = self._peers[address] = _Peer(address, self._credentials)
        peer.borrowers += 1
        return peer

    def _give_back(self, peer: "_Peer") -> None:
        peer.borrowers -= 1
        if peer.disconnected and not peer.borrowers:
            if self._peers.get(peer.address) is peer:
                del self._peers[peer.address]
            closing = asyncio.create_task(peer.close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)


class _Peer:
    """One channel. gRPC repeats a failed connection's error while it backs off, so such a channel is not reused."""

    def __init__(self, address: str, credentials: Credentials) -> None:
        self.address = address
        self.borrowers = 0
        self.disconnected = False
        self._channel = open_channel(address, credentials)
        self._metadata = credentials.metadata
        self._methods: dict[str, Any] = {}
        self._stream: _Stream | None = None
        self._idle_streams: dict[str, Any] = {}

    async def request(self, name: str, request: Any, timeout: float) -> Any:
        method = METHODS[name]
        if method.streams:
            return await self._exchange(method, request, timeout)
        if name not in self._methods:
            self._methods[name] = self._channel.unary_unary(
                method.path, method.request.SerializeToString, method.response.FromString
            )
        try:
            return await self._methods[name](request, timeout=timeout, metadata=self._metadata)
        except grpc.aio.AioRpcError as error:
            self.note_failure()
            raise _error(self.address, error.code(), error.details() or "") from None

    async def _exchange(self, method: Method, request: Any, timeout: float) -> Any:
        """One request and its response, on a stream that is kept open for the next."""
        rpc = self._idle_streams.pop(method.path, None)
        if rpc is None or rpc.done():
            opener = self._channel.stream_stream(
                method.path, method.request.SerializeToString, method.response.FromString
            )
            rpc = opener(metadata=self._metadata)
        try:
            async with asyncio.timeout(timeout):
                with contextlib.suppress(grpc.aio.BaseError, asyncio.InvalidStateError):  # Reading tells why.
                    await rpc.write(request)
                if (response := await rpc.read()) is grpc.aio.EOF:
                    raise Unavailable(f"{self.address} ended the stream")
        except BaseException as error:
            rpc.cancel()
            self.note_failure()
            if isinstance(error, grpc.aio.AioRpcError):
                raise _error(self.address, error.code(), error.details() or "") from None
            if isinstance(error, TimeoutError):
                raise DeadlineExceeded(f"{self.address} did not answer in time") from None
            raise
        if self._idle_streams.setdefault(method.path, rpc) is not rpc:
            rpc.cancel()
        return response

    def stream(self) -> "_Stream":
        if self._stream is None or self._stream.ended:
            self._stream = _Stream(self.address, self._channel, self._metadata)
        return self._stream

    async def close(self) -> None:
        if self._stream is not None:
            await self._stream.close()
        await self._channel.close()

    def note_failure(self) -> None:
        self.disconnected = self.disconnected or self._channel.get_state() != grpc.ChannelConnectivity.READY


class _Stream:
    def __init__(self, address: str, channel: Any, metadata: tuple[tuple[str, str], ...]) -> None:
        self.ended = False
        self._address = address
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[pb.Reply]] = {}
        self._timers: dict[int, asyncio.TimerHandle] = {}
        self._heard_at = -math.inf
        self._unsent: deque[tuple[int, pb.Call]] = deque()
        self._has_unsent = asyncio.Event()
        self._unanswered = 0
        self._answered = asyncio.Event()
        start = channel.stream_stream(METHODS["Stream"].path, pb.Calls.SerializeToString, pb.Replies.FromString)
        self._rpc = start(metadata=metadata)
        self._writer = asyncio.create_task(self._write())
        self._reader = asyncio.create_task(self._read())

    async def call(self, call: pb.Call, timeout: float, patience: float) -> pb.Reply:
        number = next(self._ids)
        reply: asyncio.Future[pb.Reply] = self._loop.create_future()
        self._waiting[number] = reply
        self._unsent.append((number, call))
        self._has_unsent.set()
        wait = min(timeout, patience)
        self._timers[number] = self._loop.call_later(wait, self._check_on, number, timeout - wait, patience)
        try:
            return await reply
        finally:
            self._timers.pop(number).cancel()
            del self._waiting[number]

    async def close(self) -> None:
        self._end(Unavailable(f"the connection to {self._address} was closed"))
        await asyncio.wait([self._reader, self._writer], timeout=1)

    def _check_on(self, number: int, seconds_left: float, patience: float) -> None:
        if (wait := min(seconds_left, self._heard_at + patience - self._loop.time())) > 0:
            self._timers[number] = self._loop.call_later(wait, self._check_on, number, seconds_left - wait, patience)
        elif not (reply := self._waiting[number]).done():
            reply.set_exception(DeadlineExceeded(f"{self._address} did not answer in time"))

    async def _write(self) -> None:
        while True:
            await self._has_unsent.wait()
            if self._unanswered >= _UNANSWERED_MESSAGES and len(self._unsent) < _CALLS_PER_MESSAGE:
                self._answered.clear()
                timer = self._loop.call_later(_GATHER_SECONDS, self._answered.set)
                await self._answered.wait()
                timer.cancel()
            self._unanswered += 1
            message = pb.Calls()
            calls = message.calls
            for _ in range(min(len(self._unsent), _CALLS_PER_MESSAGE)):
                number, call = self._unsent.popleft()
                if number in self._waiting:
                    call.id = number
                    calls.append(call)
            if not self._unsent:
                self._has_unsent.clear()
            try:
                await self._rpc.write(message)
            except (grpc.aio.BaseError, grpc.RpcError, asyncio.InvalidStateError):
                return  # The reader learns why.

    async def _read(self) -> None:
        code, details = grpc.StatusCode.UNAVAILABLE, "the stream ended"
        try:
            while (message := await self._rpc.read()) is not grpc.aio.EOF:
                self._unanswered, self._heard_at = 0, self._loop.time()
                self._answered.set()
                for reply in message.replies:
                    waiting = self._waiting.get(reply.id)
                    if waiting is not None and not waiting.done():
                        waiting.set_result(reply)
        except grpc.aio.AioRpcError as error:
            code, details = error.code(), error.details() or ""
        finally:
            self._end(_stream_error(self._address, code, details))

    def _end(self, error: TabletDBError) -> None:
        self.ended = True
        self._writer.cancel()
        self._rpc.cancel()
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_exception(type(error)(*error.args))


def _is_small(call: pb.Call) -> bool:
    if call.method == pb.Call.READ_ROWS:
        return not is_scan(call)
    return call.method not in (pb.Call.DELETE_RANGE, pb.Call.SAMPLE) and len(call.request) <= SMALL_REQUEST_BYTES


def _error(address: str, code: grpc.StatusCode, details: str) -> TabletDBError:
    if code == grpc.StatusCode.UNAVAILABLE and details.startswith(_NEVER_CONNECTED):
        causes = (cause for sign, cause in _CAUSES if sign in details.lower())
        return Refused(f"cannot connect to {address} ({next(causes, details.rpartition(': ')[2])})")
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        return Unavailable(f"{address} is unavailable ({details})")
    if code == grpc.StatusCode.DEADLINE_EXCEEDED and details.lower() == "deadline exceeded":
        return DeadlineExceeded(f"{address} did not answer in time")
    return error_from(code.value[0], details)
