"""The network for asyncio: one connection to each server carries all calls to it."""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable
from functools import cached_property

from tabletdb.protocol.errors import FailedPrecondition, TabletDBError
from tabletdb.rpc import sockets
from tabletdb.rpc._http2 import CANCEL, Endpoint
from tabletdb.rpc.aio_protocol import Http2Protocol
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.framing import Headers
from tabletdb.rpc.methods import PATIENCE_SECONDS, IsLost
from tabletdb.rpc.network import Exchange, GrpcNetwork
from tabletdb.rpc.watch import Watch

# Connects a protocol to an address, or raises OSError.
Dial = Callable[[asyncio.Protocol, str, ssl.SSLContext | None], Awaitable[None]]


class AioNetwork(GrpcNetwork):
    """Belongs to the event loop that first uses it."""

    def __init__(self, credentials: Credentials | None = None, dial: Dial = sockets.dial) -> None:
        super().__init__(credentials)
        self.dial = dial
        self.open_channels: dict[_Channel, None] = {}
        self.current: dict[str, _Channel] = {}

    @cached_property
    def _watch(self) -> Watch:
        return Watch()

    def start(self, address: str, headers: Headers, request: bytes, timeout: float) -> Exchange:
        channel = self.current.get(address)
        if channel is None or not channel.endpoint.takes_requests:
            if channel:
                channel.retire()
            channel = self.current[address] = _Channel(self, address)
        (exchange := Exchange()).channel = channel
        channel.endpoint.request(exchange, headers, request)
        channel.flush_call()
        return exchange

    async def wait(self, exchange: Exchange, messages: int, timeout: float, is_lost: IsLost | None) -> None:
        channel: _Channel = exchange.channel
        if exchange.want(messages):
            channel.flush()
        if exchange.is_satisfied:
            return
        exchange.woken, reads, begun = channel.loop.create_future(), channel.reads, channel.loop.time()
        try:
            await self._watch.over(exchange.silence, exchange.woken, timeout, is_lost)
        except TabletDBError:
            # A connection that was cut can take minutes to find out, even once the way is clear again.
            if channel.reads == reads and begun < channel.loop.time() - PATIENCE_SECONDS:
                channel.retire()
            raise

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self.check_open()

    async def close(self, because: str = "the client is closed") -> None:
        self.closed_because = because
        for channel in list(self.open_channels):
            channel.failure = FailedPrecondition(because)
            channel.abort()
        await asyncio.sleep(0)


class _Channel(Http2Protocol):
    def __init__(self, network: AioNetwork, address: str) -> None:
        super().__init__(Endpoint())
        self.network, self.address = network, address
        self.failure: Exception | None = None
        self._is_retired = False
        self._dialing = self.loop.create_task(self._dial())
        network.open_channels[self] = None

    def end(self, exchange: Exchange) -> None:
        """Once for each that was started. It cancels one that is still under way."""
        if exchange.endpoint:
            exchange.reset(CANCEL)
            self.flush()
        if self._is_retired:
            self.retire()

    def abandon(self, exchange: Exchange) -> None:
        """As `end`, but from the garbage collector: at any moment, and on any thread."""
        if not self.network.closed_because:
            with contextlib.suppress(RuntimeError):  # Its loop has closed.
                self.loop.call_soon_threadsafe(self.end, exchange)

    def retire(self) -> None:
        """It takes no new calls, and closes after its last."""
        self._is_retired = True
        if self.network.current.get(self.address) is self:
            del self.network.current[self.address]
        if self in self.network.open_channels and not (self.endpoint.unsent or self.endpoint.streams):
            self.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.network.open_channels.pop(self, None)
        self._dialing.cancel()
        self.retire()

    async def _dial(self) -> None:
        try:
            await self.network.dial(self, self.address, self.network.tls)
        except OSError as error:
            self.failure = error
            self.abort()
