"""gRPC's calling end. No I/O: `aio_network` and `blocking_network` move its bytes."""

import ssl
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition, NotServed, TabletDBError, Unavailable, copy_of
from tabletdb.protocol.schema import parse
from tabletdb.rpc._divide import as_repeated
from tabletdb.rpc._http2 import Stream
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.framing import CONTENT_TYPE, Headers, status_error, timeout_header
from tabletdb.rpc.methods import METHODS, IsLost, Page, silence_at
from tabletdb.rpc.sockets import connect_error

_STREAMS = {pb.Call.QUERY: "Query", pb.Call.FOLLOW: "Follow"}


class Exchange(Stream):
    """One call, as its caller sees it."""

    __slots__ = ("channel", "reader_ref")

    # The driver's. It has an `address`, a `network`, and the `failure` that closed it, if one did.
    channel: Any
    # Abandons a stream whose reader is dropped without being closed.
    reader_ref: object

    @property
    def error(self) -> TabletDBError | None:
        """Once it has ended."""
        address, failure = self.channel.address, self.channel.failure
        if self.trailers is not None:
            return status_error(self.trailers, address)
        if self.was_refused:
            return NotServed(f"{address} is overloaded or stopping")
        if self.id:
            return Unavailable(f"{address} is unavailable (it hung up)")
        if isinstance(failure, TabletDBError):
            return copy_of(failure)
        return connect_error(address, failure, self.channel.network.tls is not None)

    def take(self, count: int) -> list[bytes]:
        if len(taken := self.messages[:count]) < count:
            raise self.error or Unavailable(f"{self.channel.address} ended a call with no answer")
        del self.messages[:count]
        return taken

    def silence(self, is_lost: bool) -> TabletDBError:
        """What to raise on giving up."""
        if not self.id or self.unsent_bytes:
            return NotServed(f"{self.channel.address} did not take the request in time")
        return silence_at(self.channel.address, is_lost)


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
    async def wait(self, exchange: Exchange, messages: int, timeout: float, is_lost: IsLost | None) -> None:
        """Until it has that many, or has ended."""

    async def request(
        self, address: str, method: str, request: Any, timeout: float, is_lost: IsLost | None = None
    ) -> Any:
        headers = [*self._headers_for(address, method), timeout_header(timeout)]
        exchange = self.start(address, headers, request.SerializeToString(), timeout)
        return await self._answer(exchange, METHODS[method].response, timeout, is_lost)

    async def send(self, address: str, calls: Sequence[pb.Call], timeout: float, is_lost: IsLost | None = None) -> Any:
        # Each of the calls has a timeout of its own.
        exchange = self.start(address, self._headers_for(address, "Send"), as_repeated(calls), timeout)
        return (await self._answer(exchange, pb.Replies, timeout, is_lost)).replies

    def read(self, address: str, call: pb.Call) -> "_Pages":
        headers = self._headers_for(address, _STREAMS.get(call.method, "Read"))
        return _Pages(self.start(address, headers, call.SerializeToString(), call.timeout_ms / 1000))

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

    async def _answer(self, exchange: Exchange, kind: Any, timeout: float, is_lost: IsLost | None) -> Any:
        try:
            await self.wait(exchange, 2, timeout, is_lost)  # No second message comes, so this waits for the end.
        finally:
            exchange.channel.end(exchange)
        return parse(kind, exchange.take(1)[0], "the answer")

    def _headers_for(self, address: str, method: str) -> Headers:
        if (headers := self._headers.get((address, method))) is None or self.closed_because:
            self.check_open()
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

    __slots__ = ("__weakref__", "_exchange")

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        # Not __del__, which would run after every read: Python swallows a Ctrl-C that arrives inside it.
        exchange.reader_ref = weakref.ref(self, lambda _: exchange.channel.abandon(exchange))

    async def next(self, timeout: float, is_lost: IsLost | None = None) -> Page:
        exchange, has_more = self._exchange, False
        try:
            await exchange.channel.network.wait(exchange, 1, timeout, is_lost)
            summary = parse(pb.Page, exchange.take(1)[0], "a page")
            # No message follows the last page, so to want one more is to wait for the call's end.
            if not exchange.has_ended:
                wanted = summary.following + (not summary.has_more)
                await exchange.channel.network.wait(exchange, wanted, timeout, is_lost)
                exchange.wanted = 0
            page, has_more = Page(summary, exchange.take(summary.following)), summary.has_more
        finally:
            if not has_more:
                self.close()
        return page

    def close(self) -> None:
        if (exchange := self._exchange).reader_ref:
            exchange.reader_ref = None
            exchange.channel.end(exchange)
