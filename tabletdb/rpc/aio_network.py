"""The network for asyncio: one connection to each server carries all calls to it."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import cast

from tabletdb.protocol.errors import FailedPrecondition, TabletDBError
from tabletdb.rpc import http2
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.framing import Headers
from tabletdb.rpc.methods import PATIENCE_SECONDS, IsLost
from tabletdb.rpc.network import Exchange, GrpcNetwork, connect_error, host_and_port, tune_socket
from tabletdb.rpc.watch import Watch

# Connects a protocol to an address, or raises OSError.
Dial = Callable[[asyncio.Protocol, str, ssl.SSLContext | None], Awaitable[None]]


async def _dial_tcp(protocol: asyncio.Protocol, address: str, tls: ssl.SSLContext | None) -> None:
    loop, (host, port) = asyncio.get_running_loop(), host_and_port(address)
    # One at a time, since asyncio would merge the failures of several into one that has no type.
    *others, last = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for candidate in (*others, last):
        try:
            transport, _ = await loop.create_connection(
                lambda: protocol, str(candidate[4][0]), port, ssl=tls, server_hostname=host if tls else None
            )
        except OSError as error:
            if candidate is last or isinstance(error, ssl.SSLError | ConnectionResetError):
                raise
        else:
            with contextlib.suppress(OSError, AttributeError):  # It has closed already.
                tune_socket(transport.get_extra_info("socket"))
            return


class AioNetwork(GrpcNetwork):
    """Belongs to the event loop that first uses it."""

    def __init__(self, credentials: Credentials | None = None, dial: Dial = _dial_tcp) -> None:
        super().__init__(credentials)
        self.dial = dial
        self.open_channels: dict[_Channel, None] = {}
        self._current: dict[str, _Channel] = {}

    @cached_property
    def _watch(self) -> Watch:
        return Watch()

    def start(self, address: str, headers: Headers, request: bytes, timeout: float) -> Exchange:
        channel = self._current.get(address)
        if channel is None or channel.is_retired or not channel.endpoint.takes_requests:
            if channel:
                channel.retire()
            channel = self._current[address] = _Channel(self, address)
        channel.start(exchange := Exchange(address), headers, request)
        return exchange

    async def wait(self, exchange: Exchange, timeout: float, is_lost: IsLost | None) -> None:
        channel: _Channel = exchange.channel
        if exchange.has_acknowledged:
            exchange.has_acknowledged = False
            channel.flush()
        if exchange.is_satisfied:
            return
        exchange.woken, begun = channel.loop.create_future(), channel.loop.time()
        try:
            await self._watch.over(exchange.woken, timeout, is_lost, exchange.silence)
        except TabletDBError:
            # A connection that was cut can take minutes to find out, even once the way is clear again.
            if channel.heard_at < begun < channel.loop.time() - PATIENCE_SECONDS:
                channel.is_retired = True
            raise

    def end(self, exchange: Exchange) -> None:
        exchange.channel.end(exchange)

    def abandon(self, exchange: Exchange) -> None:
        if not self.closed_because:
            with contextlib.suppress(RuntimeError):  # Its loop has closed.
                exchange.channel.loop.call_soon_threadsafe(self.end, exchange)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self.check_open()

    async def close(self, because: str = "the client is closed") -> None:
        self.closed_because = because
        for channel in list(self.open_channels):
            channel.close(FailedPrecondition(because))
        await asyncio.sleep(0)

    def forget(self, channel: "_Channel") -> None:
        self.open_channels.pop(channel, None)
        if self._current.get(channel.address) is channel:
            del self._current[channel.address]


class _Channel(asyncio.Protocol):
    def __init__(self, network: AioNetwork, address: str) -> None:
        self.address = address
        self.loop = asyncio.get_running_loop()
        self.endpoint = http2.Endpoint()
        self.heard_at = -1.0
        # It takes no new calls, and closes after its last.
        self.is_retired = False
        self._network = network
        self._transport: asyncio.Transport | None = None
        # No request leaves before the server's greeting, so a failure to connect leaves none in doubt.
        self._unsent: dict[Exchange, tuple[Headers, bytes]] = {}
        self._is_paused = False
        self._unflushed = 0
        self._dialing = self.loop.create_task(self._dial())
        network.open_channels[self] = None

    def start(self, exchange: Exchange, headers: Headers, request: bytes) -> None:
        exchange.channel = self
        if not self.endpoint.is_greeted:
            self._unsent[exchange] = headers, request
            return
        self.endpoint.request(exchange, headers, request)
        self._unflushed += 1
        if self._unflushed >= http2.CALLS_PER_WRITE or len(self.endpoint.streams) == 1:
            self.flush()
        elif self._unflushed == 1:
            self.loop.call_soon(self.flush)

    def end(self, exchange: Exchange) -> None:
        self._unsent.pop(exchange, None)
        if exchange.endpoint:
            self.endpoint.reset(exchange, http2.CANCEL)
            self.flush()
        if self.is_retired:
            self.retire()

    def retire(self) -> None:
        self.is_retired = True
        if not self._unsent and not self.endpoint.streams:
            self.close(None)

    def close(self, error: TabletDBError | None) -> None:
        """`error` is for the calls that were never sent. Without it, they are told that it did not connect."""
        for exchange in self._unsent:
            exchange.fail(error or connect_error(self.address, None, self._network.tls is not None))
        self._unsent.clear()
        self.endpoint.lose()
        self._network.forget(self)
        self._dialing.cancel()
        if self._transport:
            self._transport.abort()

    def flush(self) -> None:
        self._unflushed = 0
        transport = None if self._is_paused else self._transport
        if transport and not transport.is_closing() and (data := self.endpoint.output()):
            transport.write(data)
        if self.endpoint.is_closed:
            self.close(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.flush()

    def data_received(self, data: bytes) -> None:
        self.heard_at = self.loop.time()
        self.endpoint.receive(data)
        if self._unsent and self.endpoint.is_greeted:
            if not self.endpoint.takes_requests:
                return self.close(connect_error(self.address, TimeoutError(), False))
            for exchange, (headers, request) in self._unsent.items():
                self.endpoint.request(exchange, headers, request)
            self._unsent.clear()
        return self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self.close(None)

    def pause_writing(self) -> None:
        self._is_paused = True

    def resume_writing(self) -> None:
        self._is_paused = False
        self.loop.call_soon(self.flush)

    async def _dial(self) -> None:
        try:
            await self._network.dial(self, self.address, self._network.tls)
        except OSError as error:
            self.close(connect_error(self.address, error, self._network.tls is not None))
