"""The network for callers that block. Each call borrows a connection, and moves its bytes on the caller's thread."""

import contextlib
import socket
import ssl
import time
from collections import defaultdict, deque
from weakref import WeakValueDictionary

from tabletdb.protocol.errors import Unavailable
from tabletdb.protocol.limits import KIB
from tabletdb.rpc import http2
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.framing import Headers
from tabletdb.rpc.methods import PATIENCE_SECONDS, IsLost
from tabletdb.rpc.network import Exchange, GrpcNetwork, connect_error, host_and_port, tune_socket

_CONNECT_SECONDS = 2.0
# A connection that has been unused for longer is checked before it is trusted with a request.
_FRESH_SECONDS = 0.1


class BlockingNetwork(GrpcNetwork):
    """Its coroutines never suspend. Safe to share between threads."""

    def __init__(self, credentials: Credentials | None = None) -> None:
        super().__init__(credentials)
        self._idle: defaultdict[str, deque[_Channel]] = defaultdict(deque)
        # Unlike a WeakSet, it can be listed while another thread adds to it.
        self._channels: WeakValueDictionary[int, _Channel] = WeakValueDictionary()

    def start(self, address: str, headers: Headers, request: bytes, timeout: float) -> Exchange:
        exchange = Exchange(address)
        try:
            channel = exchange.channel = self._borrow(address) or self._connect(address, timeout)
        except OSError as error:
            exchange.fail(connect_error(address, error, self.tls is not None))
            return exchange
        channel.endpoint.request(exchange, headers, request)
        channel.send(0)
        return exchange

    async def wait(self, exchange: Exchange, timeout: float, is_lost: IsLost | None) -> None:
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

    def end(self, exchange: Exchange) -> None:
        if (channel := exchange.channel) is None:
            return
        if exchange.endpoint or self.closed_because or not channel.endpoint.takes_requests:
            channel.close()
        else:
            channel.idle_since = time.monotonic()
            self._idle[exchange.address].append(channel)
        if isinstance(exchange.error, Unavailable):
            self._idle.pop(exchange.address, None)

    def abandon(self, exchange: Exchange) -> None:
        if exchange.channel:
            exchange.channel.socket.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
        self.check_open()

    def close(self, because: str) -> None:
        self.closed_because = because
        self._idle.clear()
        for channel in self._open_channels():
            # Not `close`, since another thread may be waiting on it.
            with contextlib.suppress(OSError):
                socket.socket.shutdown(channel.socket, socket.SHUT_RDWR)

    def forget_connections(self) -> None:
        """In a forked child. Closing its copies of the sockets says nothing to the servers."""
        self._idle.clear()
        for channel in self._open_channels():
            channel.socket.close()

    def _open_channels(self) -> list["_Channel"]:
        return [channel for reference in self._channels.valuerefs() if (channel := reference())]

    def _borrow(self, address: str) -> "_Channel | None":
        with contextlib.suppress(IndexError):
            while True:
                channel = self._idle[address].pop()
                if time.monotonic() - channel.idle_since < _FRESH_SECONDS or channel.is_still_open():
                    return channel
        return None

    def _connect(self, address: str, timeout: float) -> "_Channel":
        (host, port), timeout = host_and_port(address), min(timeout, _CONNECT_SECONDS)
        channel = _Channel(socket.create_connection((host, port), timeout))
        tune_socket(channel.socket)
        if self.tls:
            channel.socket = self.tls.wrap_socket(channel.socket, server_hostname=host)
        self._channels[id(channel)] = channel
        # No request leaves before the server's greeting, so a failure to connect leaves none in doubt.
        while not channel.endpoint.is_greeted and not channel.endpoint.is_closed:
            if not channel.move_bytes(timeout):
                raise TimeoutError
        if not channel.endpoint.takes_requests:
            raise TimeoutError if channel.endpoint.is_greeted else ConnectionResetError
        return channel


class _Channel:
    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.endpoint = http2.Endpoint()
        self.idle_since = 0.0
        self._timeout = -1.0
        self._unsent: bytes | memoryview = b""
        self._buffer = memoryview(bytearray(256 * KIB))

    def __del__(self) -> None:
        self.socket.close()

    def close(self) -> None:
        self.socket.close()
        self.endpoint.lose()

    def is_still_open(self) -> bool:
        while self.move_bytes(0) and not self.endpoint.is_closed:
            pass
        return self.endpoint.takes_requests

    def send(self, timeout: float) -> bool:
        """False if some bytes are left."""
        try:
            while data := self._unsent or self.endpoint.output():
                self._unsent = data
                self._set_timeout(timeout or PATIENCE_SECONDS)
                sent = self.socket.send(data)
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
            size = self.socket.recv_into(self._buffer)
        except (TimeoutError, BlockingIOError, ssl.SSLWantReadError):
            return False
        except OSError:
            size = 0
        self.endpoint.receive(self._buffer[:size]) if size else self.close()
        return True

    def _set_timeout(self, seconds: float) -> None:
        if seconds != self._timeout:
            self.socket.settimeout(seconds)
            self._timeout = seconds
