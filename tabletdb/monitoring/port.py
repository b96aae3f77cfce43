"""A read-only HTTP port on the event loop: one GET for each connection, within a deadline."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qsl

import h11

from tabletdb.protocol.limits import KIB
from tabletdb.rpc.listener import bind

MAX_CONNECTIONS = 64
_HEAD_BYTES = 64 * KIB
_HANDSHAKE_SECONDS = 5.0
_EXCHANGE_SECONDS = 20.0
_HEADERS = {
    "Connection": "close",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
}
_logger = logging.getLogger(__name__)


class Request(NamedTuple):
    path: str
    query: Mapping[str, str]
    # By names in lower case.
    headers: Mapping[str, str]


class Response(NamedTuple):
    status: HTTPStatus
    body: bytes
    headers: Mapping[str, str]


def plain(status: HTTPStatus, text: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(status, f"{text}\n".encode(), {"Content-Type": "text/plain; charset=utf-8", **(headers or {})})


class HttpPort:
    def __init__(self, respond: Callable[[Request], Awaitable[Response]]) -> None:
        self._respond = respond
        # Oldest first.
        self._connections: dict[asyncio.StreamWriter, None] = {}
        self._server: asyncio.Server

    async def listen(self, host: str, port: int, tls: ssl.SSLContext | None) -> int:
        """Returns the port, which is chosen if it was 0."""
        bound = bind(host, port, "--http-port")
        self._server = await asyncio.start_server(
            self._serve, sock=bound, ssl=tls, ssl_handshake_timeout=_HANDSHAKE_SECONDS if tls else None
        )
        return int(bound.getsockname()[1])

    def close(self) -> None:
        self._server.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The oldest gives way, so that idle clients cannot shut out a health check.
        if len(self._connections) >= MAX_CONNECTIONS:
            self._hang_up(next(iter(self._connections)))
        self._connections[writer] = None
        try:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_EXCHANGE_SECONDS):
                    reply = await self._reply(reader)
                    if not writer.is_closing():
                        writer.write(reply)
                        writer.close()
                        await writer.wait_closed()
        finally:
            self._hang_up(writer)

    def _hang_up(self, writer: asyncio.StreamWriter) -> None:
        self._connections.pop(writer, None)
        writer.transport.abort()

    async def _reply(self, reader: asyncio.StreamReader) -> bytes:
        connection = h11.Connection(h11.SERVER, max_incomplete_event_size=_HEAD_BYTES)
        try:
            while (head := connection.next_event()) is h11.NEED_DATA:
                connection.receive_data(await reader.read(16 * KIB))
        except h11.RemoteProtocolError as error:
            # The error quotes the request, which may hold a token.
            status = HTTPStatus(error.error_status_hint)
            return _encode(connection, plain(status, status.phrase))
        if not isinstance(head, h11.Request):
            return b""
        return _encode(connection, await self._answer(head), with_body=head.method != b"HEAD")

    async def _answer(self, head: h11.Request) -> Response:
        if head.method not in (b"GET", b"HEAD"):
            return plain(HTTPStatus.METHOD_NOT_ALLOWED, "this port is read-only", {"Allow": "GET, HEAD"})
        path, _, query = head.target.decode("latin-1").partition("?")
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        try:
            return await self._respond(Request(path, dict(parse_qsl(query)), headers))
        except Exception:
            _logger.exception("an HTTP request failed")
            return plain(HTTPStatus.INTERNAL_SERVER_ERROR, "internal error: see this server's log")


def _encode(connection: h11.Connection, response: Response, *, with_body: bool = True) -> bytes:
    headers = {**_HEADERS, **response.headers, "Content-Length": str(len(response.body))}
    head = h11.Response(status_code=response.status, reason=response.status.phrase, headers=list(headers.items()))
    return connection.send(head) + (response.body if with_body else b"")
