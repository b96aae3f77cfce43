"""A read-only HTTP port on the event loop, served by Tornado."""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPHeaders, HTTPServerRequest, ResponseStartLine
from tornado.iostream import IOStream

from tabletdb.protocol.limits import KIB
from tabletdb.rpc.listener import bind

MAX_CONNECTIONS = 64
_HEAD_BYTES = 64 * KIB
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
    """One request for each connection, within a deadline."""

    def __init__(self, respond: Callable[[Request], Awaitable[Response]]) -> None:
        self._respond = respond
        self._answering: set[asyncio.Task[None]] = set()
        self._server: HTTPServer

    def listen(self, host: str, port: int, tls: ssl.SSLContext | None) -> int:
        """Returns the port, which is chosen if it was 0."""
        # What it logs of a malformed request may hold a token.
        logging.getLogger("tornado.general").setLevel(logging.CRITICAL)
        bound = bind(host, port, "--http-port")
        bound.setblocking(False)
        self._server = _BoundedServer(
            self._begin, no_keep_alive=True, ssl_options=tls, max_header_size=_HEAD_BYTES, max_body_size=_HEAD_BYTES
        )
        self._server.add_socket(bound)
        return int(bound.getsockname()[1])

    def close(self) -> None:
        self._server.stop()

    def _begin(self, request: HTTPServerRequest) -> None:
        self._answering.add(task := asyncio.create_task(self._reply(request)))
        task.add_done_callback(self._answering.discard)

    async def _reply(self, request: HTTPServerRequest) -> None:
        status, body, headers = await self._answer(request)
        assert request.connection
        request.connection.write_headers(
            ResponseStartLine("HTTP/1.1", status, status.phrase),
            HTTPHeaders({**_HEADERS, **headers, "Content-Length": str(len(body))}),
            None if request.method == "HEAD" else body,
        )
        request.connection.finish()

    async def _answer(self, request: HTTPServerRequest) -> Response:
        if request.method not in ("GET", "HEAD"):
            return plain(HTTPStatus.METHOD_NOT_ALLOWED, "this port is read-only", {"Allow": "GET, HEAD"})
        headers = {name.lower(): value for name, value in request.headers.items()}
        try:
            return await self._respond(Request(request.path, dict(parse_qsl(request.query)), headers))
        except Exception:
            _logger.exception("an HTTP request failed")
            return plain(HTTPStatus.INTERNAL_SERVER_ERROR, "internal error: see this server's log")


class _BoundedServer(HTTPServer):
    """The oldest connection gives way, so that idle clients cannot shut out a health check."""

    _streams: tuple[IOStream, ...] = ()

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        self._streams = (*(earlier for earlier in self._streams if not earlier.closed()), stream)
        if len(self._streams) > MAX_CONNECTIONS:
            self._streams[0].close()
        asyncio.get_running_loop().call_later(_EXCHANGE_SECONDS, stream.close)
        super().handle_stream(stream, address)
