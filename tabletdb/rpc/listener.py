"""Accepts a server's connections, and keeps their number under a cap."""

import asyncio
import contextlib
import logging
import os
import socket
import ssl
import weakref

from tabletdb.protocol.errors import FailedPrecondition
from tabletdb.rpc.server import Connection, Server
from tabletdb.rpc.sockets import tune_socket

GREETING_SECONDS = 10.0

_LAST_CALLS_SECONDS = 1.0
_logger = logging.getLogger(__name__)


def bind(host: str, port: int, option: str) -> socket.socket:
    """A listening socket. `option` is the one that chose the port."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address[:2], family=family, backlog=4096, dualstack_ipv6=host == "::")
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise FailedPrecondition(f"cannot listen on {join_address(host, port)} ({option}): {reason}") from None


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _drop_if_silent(reference: weakref.ref[Connection]) -> None:
    if (connection := reference()) and not connection.endpoint.is_greeted:
        connection.abort()


class Listener:
    """At the cap, a new connection displaces the oldest that has made no call, or else the longest unused."""

    def __init__(self, bound: socket.socket, tls: ssl.SSLContext | None, most_connections: int) -> None:
        self._bound = bound
        self._tls = tls
        self._most_connections = most_connections
        self._greeting: dict[asyncio.Task[None], Connection] = {}

    async def run(self, server: Server) -> None:
        loop = asyncio.get_running_loop()
        self._bound.setblocking(False)
        with self._bound:
            while True:
                try:
                    accepted, _ = await loop.sock_accept(self._bound)
                except OSError as error:
                    _logger.warning("could not accept a connection: %s", error)
                    await asyncio.sleep(0.1)
                    continue
                await self._make_room(server)
                greeting = asyncio.create_task(self._greet(accepted, connection := Connection(server)))
                self._greeting[greeting] = connection
                greeting.add_done_callback(self._greeting.pop)
                await asyncio.sleep(0)

    async def _greet(self, accepted: socket.socket, connection: Connection) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            tune_socket(accepted)
            async with asyncio.timeout(GREETING_SECONDS):
                await loop.connect_accepted_socket(lambda: connection, accepted, ssl=self._tls)
            loop.call_later(GREETING_SECONDS, _drop_if_silent, weakref.ref(connection))
            return
        accepted.close()

    async def _make_room(self, server: Server) -> None:
        if len(server.connections) + len(self._greeting) < self._most_connections:
            return
        unused = min(server.connections, key=lambda connection: connection.used_at, default=None)
        if unused is None or len(self._greeting) > self._most_connections // 8:
            (oldest := next(iter(self._greeting))).cancel()
            await asyncio.wait([oldest])
            return
        unused.go_away()
        for _ in range(int(_LAST_CALLS_SECONDS * 100)):
            if not unused.endpoint.streams:
                break
            await asyncio.sleep(0.01)
        unused.abort()
