"""gRPC's calling end. No I/O: `aio_network` and `blocking_network` move its bytes."""

import asyncio
import socket
import ssl
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import (
    DeadlineExceeded,
    FailedPrecondition,
    NotServed,
    Refused,
    TabletDBError,
    Unavailable,
    copy_of,
)
from tabletdb.protocol.schema import parse
from tabletdb.rpc import http2
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.framing import CONTENT_TYPE, Headers, status_error, timeout_header
from tabletdb.rpc.methods import METHODS, IsLost, Page

_KEEPALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
# OpenSSL's codes for a certificate that names another host, or another IP address.
_WRONG_HOST = (62, 64)
_STREAMS = {pb.Call.QUERY: "Query", pb.Call.FOLLOW: "Follow"}


class Exchange(http2.Stream):
    """One call. It has ended well if `has_ended` with no `error`."""

    __slots__ = ("address", "channel", "error", "has_acknowledged", "reader_ref", "wanted", "woken")

    def __init__(self, address: str) -> None:
        super().__init__()
        self.address = address
        self.error: TabletDBError | None = None
        # The driver's.
        self.channel: Any = None
        self.woken: asyncio.Future[None] | None = None
        self.has_acknowledged = False
        # How many messages its caller waits for. Beyond them, flow control holds the server back.
        self.wanted = 0
        # Abandons a stream whose reader is dropped without being closed.
        self.reader_ref: object = None

    @property
    def is_satisfied(self) -> bool:
        return self.has_ended or len(self.reader.messages) >= self.wanted

    def want(self, messages: int) -> None:
        self.wanted = messages
        # Not before the last page in hand, or a window's worth would come for each page that is taken.
        if self.unacknowledged and self.endpoint and len(self.reader.messages) <= messages + 2:
            self.endpoint.acknowledge(self)
            self.has_acknowledged = True

    def take(self) -> bytes:
        if not self.reader.messages:
            raise copy_of(self.error or Unavailable(f"{self.address} ended a call with no answer"))
        return self.reader.messages.popleft()[1]

    def fail(self, error: TabletDBError) -> None:
        if not self.has_ended:
            self.has_ended, self.error = True, error
            self._wake()

    def silence(self, is_lost: bool) -> TabletDBError:
        """What to raise on giving up."""
        if not self.id or (self.endpoint and self.endpoint.unsent_bytes(self)):
            return NotServed(f"{self.address} did not take the request in time")
        return silence_at(self.address, is_lost)

    def on_headers(self, headers: Iterable[tuple[bytes, bytes]], is_last: bool) -> None:
        if is_last and not self.has_ended:
            self.has_ended, self.error = True, status_error(dict(headers), self.address)
            self._wake()

    def on_data(self, data: bytes) -> None:
        self.has_ended = False  # Only a status ends a call.
        self.reader.feed(data)
        if self.is_satisfied:
            self._wake()
        elif self.endpoint:
            self.endpoint.acknowledge(self)

    def on_close(self, was_refused: bool) -> None:
        if not self.has_ended:
            refusal = NotServed(f"{self.address} is overloaded or stopping")
            self.fail(refusal if was_refused else Unavailable(f"{self.address} is unavailable (it hung up)"))

    def _wake(self) -> None:
        if self.woken and not self.woken.done():
            self.woken.set_result(None)


class GrpcNetwork(ABC):
    """`methods.Network` over gRPC, but for the moving of bytes."""

    def __init__(self, credentials: Credentials | None = None) -> None:
        self._credentials = credentials or Credentials()
        self._headers: dict[tuple[str, str], Headers] = {}
        # Why it can no longer be used.
        self.closed_because: str | None = None

    @abstractmethod
    def start(self, address: str, headers: Headers, request: bytes, timeout: float) -> Exchange:
        """A failure to connect is the exchange's error."""

    @abstractmethod
    async def wait(self, exchange: Exchange, timeout: float, is_lost: IsLost | None) -> None:
        """Until it is satisfied."""

    @abstractmethod
    def end(self, exchange: Exchange) -> None:
        """Once for each that was started. It cancels one that is still under way."""

    @abstractmethod
    def abandon(self, exchange: Exchange) -> None:
        """As `end`, but from the garbage collector: at any moment, and on any thread."""

    async def request(
        self, address: str, method: str, request: Any, timeout: float, is_lost: IsLost | None = None
    ) -> Any:
        headers = self._headers_for(address, method)
        if method != "Send":  # Each of its calls has a timeout of its own.
            headers = [*headers, timeout_header(timeout)]
        exchange = self.start(address, headers, request.SerializeToString(), timeout)
        try:
            exchange.wanted = 2
            await self.wait(exchange, timeout, is_lost)
        finally:
            self.end(exchange)
        return parse(METHODS[method].response, exchange.take(), "the answer")

    async def send(
        self, address: str, calls: Sequence[pb.Call], timeout: float, is_lost: IsLost | None = None
    ) -> Sequence[pb.Reply]:
        replies: pb.Replies = await self.request(address, "Send", pb.Calls(calls=calls), timeout, is_lost)
        return replies.replies

    def read(self, address: str, call: pb.Call) -> "_Pages":
        headers = self._headers_for(address, _STREAMS.get(call.method, "Read"))
        return _Pages(self, self.start(address, headers, call.SerializeToString(), call.timeout_ms / 1000))

    def check_open(self) -> None:
        if self.closed_because:
            raise FailedPrecondition(self.closed_because)

    @cached_property
    def tls(self) -> ssl.SSLContext | None:
        if self._credentials.ca is None:
            return None
        context = ssl.create_default_context(cadata=self._credentials.ca.decode())
        context.set_alpn_protocols(["h2"])
        return context

    def _headers_for(self, address: str, method: str) -> Headers:
        self.check_open()
        if (headers := self._headers.get((address, method))) is None:
            self._credentials.check_safe_for(address)
            if len(self._headers) > 10_000:
                self._headers.clear()
            headers = self._headers[address, method] = [
                (b":method", b"POST"),
                (b":scheme", b"https" if self.tls else b"http"),
                (b":path", METHODS[method].path.encode()),
                (b":authority", address.encode()),
                (b"te", b"trailers"),
                CONTENT_TYPE,
                *((name.encode(), value.encode()) for name, value in self._credentials.metadata),
            ]
        return headers


class _Pages:
    """Each is its summary, and then as many responses as that says."""

    __slots__ = ("__weakref__", "_exchange", "_network")

    def __init__(self, network: GrpcNetwork, exchange: Exchange) -> None:
        self._network = network
        self._exchange: Exchange | None = exchange
        # Not __del__, which would run after every read: Python swallows a Ctrl-C that arrives inside it.
        exchange.reader_ref = weakref.ref(self, lambda _: network.abandon(exchange))

    async def next(self, timeout: float, is_lost: IsLost | None = None) -> Page:
        exchange, network = self._exchange, self._network
        assert exchange is not None
        try:
            exchange.want(1)
            await network.wait(exchange, timeout, is_lost)
            summary = parse(pb.Page, exchange.take(), "a page")
            # No message follows the last page, so to want one more is to wait for the call's end.
            exchange.wanted = summary.following + (not summary.has_more)
            if not exchange.is_satisfied:
                exchange.want(exchange.wanted)
                await network.wait(exchange, timeout, is_lost)
            page = Page(summary, [exchange.take() for _ in range(summary.following)])
        except BaseException:
            self.close()
            raise
        exchange.wanted = 0
        if not summary.has_more:
            self.close()
        return page

    def close(self) -> None:
        if exchange := self._exchange:
            self._exchange = exchange.reader_ref = None
            self._network.end(exchange)


def silence_at(address: str, is_lost: bool) -> TabletDBError:
    return (
        Unavailable(f"{address} stopped answering")
        if is_lost
        else DeadlineExceeded(f"{address} did not answer in time")
    )


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def tune_socket(connected: socket.socket) -> None:
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # So that a connection to a host that has vanished is closed.
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def connect_error(address: str, error: OSError | None, uses_tls: bool) -> TabletDBError:
    """`error` is None if the peer hung up, or answered in another protocol."""
    if isinstance(error, TimeoutError):
        return NotServed(f"{address} did not answer in time")
    if isinstance(error, ssl.SSLCertVerificationError):
        is_misnamed = error.verify_code in _WRONG_HOST
        cause = f"its certificate is {'not for this host name' if is_misnamed else 'expired or not from this CA'}"
    elif error is None or isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError):
        cause = (
            "the TLS handshake failed: if the server does not use TLS, give no CA"
            if uses_tls
            else "it hung up: if the server uses TLS, give its CA with ca= or TABLETDB_CA"
        )
    elif isinstance(error, socket.gaierror):
        cause = "the name does not resolve"
    else:
        cause = "Connection refused" if isinstance(error, ConnectionRefusedError) else error.strerror or str(error)
    refused = Refused(f"cannot connect to {address} ({cause})")
    refused.__cause__ = error
    return refused
