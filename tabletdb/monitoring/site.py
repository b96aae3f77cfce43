"""What a daemon's HTTP port answers, and to whom."""

import asyncio
import base64
import contextlib
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from typing import Protocol

from prometheus_client import Metric

from tabletdb.monitoring.metrics import exposition, process_metrics
from tabletdb.monitoring.port import Request, Response, plain
from tabletdb.protocol.access import Keyring, Rights
from tabletdb.protocol.errors import NotServed, PermissionDenied, Unauthenticated
from tabletdb.rpc.credentials import is_loopback

Page = Callable[[Request], Awaitable[Response]]

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ASK_FOR_TOKEN = {"WWW-Authenticate": 'Basic realm="tabletdb: a token as the password", charset="UTF-8"'}
# Not the default executor, whose threads may all be waiting for the store.
_RENDERER = ThreadPoolExecutor(1, "http")


class Subject(Protocol):
    """A master or a tablet server."""

    keyring: Keyring
    # By path. They name tables and row keys, so they are for admins.
    pages: Mapping[str, Page]

    @property
    def knows_tokens(self) -> bool: ...

    def readiness(self) -> tuple[bool, str]: ...

    def metrics(self, rights: Rights) -> Iterable[Metric]: ...


class Site:
    def __init__(self, host: str) -> None:
        # None while the process waits for its store or its locks.
        self.subject: Subject | None = None
        self._is_local = is_loopback(host)

    async def respond(self, request: Request) -> Response:
        if request.path == "/healthz":
            return plain(HTTPStatus.OK, "alive")
        if not (subject := self.subject):
            return plain(HTTPStatus.SERVICE_UNAVAILABLE, "starting")
        ready, state = subject.readiness()
        if request.path == "/readyz":
            return plain(HTTPStatus.OK if ready else HTTPStatus.SERVICE_UNAVAILABLE, state)
        # A web page elsewhere can point its own name at loopback, but cannot change the name that it asks for.
        if self._is_local and subject.keyring.is_open and not _names_loopback(request.headers.get("host", "localhost")):
            return plain(HTTPStatus.FORBIDDEN, "without tokens, this port answers only to localhost and 127.0.0.1")
        authorization = request.headers.get("authorization", "")
        # A browser would hold back its script's answer while it asks for a password, with the old data on show.
        challenge = {} if authorization and "x-requested-with" in request.headers else _ASK_FOR_TOKEN
        try:
            rights = subject.keyring.authenticate(_as_bearer(authorization))
            if page := subject.pages.get(request.path):
                rights.require_admin()
                return await page(request)
        except (Unauthenticated, NotServed):
            if authorization and not subject.knows_tokens:
                return plain(HTTPStatus.SERVICE_UNAVAILABLE, f"{state}: it can check no token but the cluster's own")
            advice = "a valid token is needed: send `Authorization: Bearer TOKEN`, or give it as a browser's password"
            return plain(HTTPStatus.UNAUTHORIZED, advice, challenge)
        except PermissionDenied as error:
            # After a 403 a browser would keep the token, and never ask for a better one.
            status = HTTPStatus.UNAUTHORIZED if _is_basic(authorization) else HTTPStatus.FORBIDDEN
            return plain(status, str(error), challenge)
        if request.path == "/metrics":
            return await rendered(partial(exposition, [*process_metrics(), *subject.metrics(rights)]), _METRICS_TYPE)
        return plain(HTTPStatus.NOT_FOUND, "try /metrics, /healthz or /readyz; the status page is at / on a master")


async def rendered(render: Callable[[], bytes], content_type: str) -> Response:
    """`render` runs beside the event loop."""
    body = await asyncio.get_running_loop().run_in_executor(_RENDERER, render)
    return Response(HTTPStatus.OK, body, {"Content-Type": content_type})


def _names_loopback(host_header: str) -> bool:
    return is_loopback(re.sub(r":[0-9]*$", "", host_header))


def _is_basic(authorization: str) -> bool:
    return authorization.lower().startswith("basic ")


def _as_bearer(authorization: str) -> str:
    if _is_basic(authorization):
        with contextlib.suppress(ValueError):
            return "Bearer " + base64.b64decode(authorization.partition(" ")[2]).decode().partition(":")[2]
    return authorization
