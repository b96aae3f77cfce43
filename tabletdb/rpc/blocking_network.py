"""The network for callers that block. Each call borrows a connection, and moves its bytes on the caller's thread."""

import contextlib
import socket
import ssl
import time
from collections import defaultdict
from typing import Any
from weakref import WeakValueDictionary

from tabletdb.protocol.limits import KIB
from tabletdb.rpc._http2 import Endpoint
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.framing import Headers
from tabletdb.rpc.methods import PATIENCE_SECONDS, IsLost
from tabletdb.rpc.network import Exchange, GrpcNetwork
from tabletdb.rpc.sockets import dial_blocking

_CONNECT_SECONDS = 2.0
# A connection that has been unused for longer is checked before it is trusted with a request.
_FRESH_SECONDS = 0.1


class BlockingNetwork(GrpcNetwork):
    """Its coroutines never suspend. Safe to share between threads."""

    def __init__(self, credentials: Credentials | None = None) -> None:
        super().__init__(credentials)
        self.idle: defaultdict[str, list[_Channel]] = defaultdict(list)
        # Unlike a WeakSet, it can be listed while another thread adds to it.
        self.sockets: WeakValueDictionary[int, socket.socket] = WeakValueDictionary()

    def start(self, address: str, headers: Headers, request: bytes, timeout: float) -> Exchange:
        try:
            channel = self.idle[address].pop()
            while time.monotonic() - channel.idle_since > _FRESH_SECONDS and not channel.is_still_open():
                channel = self.idle[address].pop()
        except IndexError:
            channel = _Channel(self, address)
        (exchange := Exchange()).channel = channel
        channel.endpoint.request(exchange, headers, request)
        if not channel.endpoint.is_greeted:
            channel.connect(min(timeout, _CONNECT_SECONDS))
        channel.send(PATIENCE_SECONDS)
        return exchange

    async def wait(self, exchange: Exchange, messages: int, timeout: float, is_lost: IsLost | None) -> None:
        exchange.want(messages)
        now = time.monotonic()
        deadline, look_at = now + timeout, now + PATIENCE_SECONDS
        while not exchange.is_satisfied:
            if now >= deadline:
                raise exchange.silence(is_lost=False)
            if now >= look_at:
                if is_lost and await is_lost():
                    raise exchange.silence(is_lost=True)
                look_at = time.monotonic() + PATIENCE_SECONDS
            exchange.channel.move_bytes(min(deadline - now, PATIENCE_SECONDS))
            now = time.monotonic()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
        self.check_open()

    def close(self, because: str) -> None:
        self.closed_because = because
        for connected in self._forget_sockets():
            # Not `close`, since another thread may be waiting on it.
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connected, socket.SHUT_RDWR)

    def forget_connections(self) -> None:
        """In a forked child. Closing its copies of the sockets says nothing to the servers."""
        for connected in self._forget_sockets():
            connected.close()

    def _forget_sockets(self) -> list[socket.socket]:
        self.idle.clear()
        return [connected for reference in self.sockets.valuerefs() if (connected := reference())]


class _Channel:
    # None until it has connected.
    _socket: Any = None

    def __init__(self, network: BlockingNetwork, address: str) -> None:
        self.network, self.address, self.endpoint = network, address, Endpoint()
        self.failure: OSError | None = None
        self.idle_since = 0.0
        self._timeout = -1.0
        self._unsent: bytes | memoryview = b""
        self._buffer = memoryview(bytearray(256 * KIB))

    def connect(self, timeout: float) -> None:
        try:
            self._socket = self.network.sockets[id(self)] = dial_blocking(self.address, self.network.tls, timeout)
            while not (self.endpoint.is_greeted or self.endpoint.is_closed):
                if not self.move_bytes(timeout):
                    raise TimeoutError
        except OSError as error:
            self.failure = error.with_traceback(None)
            self.close()

    def end(self, exchange: Exchange) -> None:
        if self.endpoint.is_closed:  # The others to that server are likely to have gone the same way.
            self.network.idle.pop(self.address, None)
        if exchange.endpoint or self.network.closed_because or not self.endpoint.takes_requests:
            self.close()
        else:
            self.idle_since = time.monotonic()
            self.network.idle[self.address].append(self)

    def abandon(self, exchange: Exchange | None = None) -> None:
        if self._socket:
            self._socket.close()

    __del__ = abandon

    def close(self) -> None:
        self.abandon()
        self.endpoint.lose()

    def is_still_open(self) -> bool:
        while self.move_bytes(0) and not self.endpoint.is_closed:
            pass
        return self.endpoint.takes_requests

    def send(self, timeout: float) -> bool:
        """False if some bytes are left."""
        try:
            while not self.endpoint.is_closed and (data := self._unsent or self.endpoint.output()):
                self._unsent = data
                self._set_timeout(timeout or PATIENCE_SECONDS)
                sent = self._socket.send(data)
                self._unsent = memoryview(data)[sent:] if sent < len(data) else b""
        except TimeoutError:
            return False
        except OSError:
            self.close()
        return True

    def move_bytes(self, timeout: float) -> bool:
        """Send what is due, and receive once. False if nothing came in time."""
        if not self.send(timeout):
            return False
        try:
            self._set_timeout(timeout)
            size = self._socket.recv_into(self._buffer)
        except (TimeoutError, BlockingIOError, ssl.SSLWantReadError):
            return False
        except OSError:
            size = 0
        self.endpoint.receive(self._buffer[:size]) if size else self.close()
        return True

    def _set_timeout(self, seconds: float) -> None:
        if seconds != self._timeout:
            self._socket.settimeout(seconds)
            self._timeout = seconds
