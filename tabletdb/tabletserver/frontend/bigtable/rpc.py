"""How a method becomes a gRPC handler. Every call to a Bigtable service passes through `_handler`."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

import grpc

from tabletdb.protocol.access import caller
from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import NotServed, TabletDBError, Unavailable
from tabletdb.protocol.limits import MAX_REQUEST_BYTES, check_size
from tabletdb.protocol.schema import parse
from tabletdb.rpc.listener import STATUS_CODES
from tabletdb.tabletserver.frontend.admission import Quota
from tabletdb.tabletserver.frontend.bigtable.rules import Rule

_Function = TypeVar("_Function", bound=Callable[..., Awaitable[Any]])

# How long a call without a deadline is held through a failover.
_DEFAULT_TIMEOUT_SECONDS = 300.0
# gRPC carries the message in a header, percent-encoded, and clients refuse headers from 8 KB.
_MESSAGE_CHARACTERS = 600
_logger = logging.getLogger(__name__)


class Exchange:
    """One call, as its method sees it."""

    __slots__ = ("_context", "_is_scan", "_scans", "raw_request")

    def __init__(self, raw_request: bytes, context: Any, scans: Quota) -> None:
        self.raw_request = raw_request
        self._context = context
        self._scans = scans
        self._is_scan = False

    @property
    def timeout(self) -> float:
        remaining: float | None = self._context.time_remaining()
        return _DEFAULT_TIMEOUT_SECONDS if remaining is None else min(remaining, 3600)

    def header(self, name: str) -> str:
        return " ".join([value for key, value in self._context.invocation_metadata() if key == name])

    def count_as_scan(self) -> None:
        """For a call that stays open as long as its client likes. Raises if there are too many."""
        if not self._is_scan:
            self._scans.take()
            self._is_scan = True

    def close(self) -> None:
        if self._is_scan:
            self._scans.give_back()

    async def send(self, response: bytes) -> None:
        """Send a streaming method's response other than its last, waiting while the client is behind."""
        try:
            await self._context.write(response)
        except grpc.aio.InternalError:
            # The client has gone, and gRPC has yet to cancel this call.
            raise asyncio.CancelledError from None


class Method(NamedTuple):
    name: str
    request: Message
    response: Message
    rule: Rule
    streams: bool
    # Returns the last or only response, as a message or serialized.
    function: Callable[[Message, Exchange], Awaitable[Message | bytes]]


def rpc(request: Message, response: Message, rule: Rule, *, streams: bool = False) -> Callable[[_Function], _Function]:
    """Marks `read_rows` as the method ReadRows."""

    def mark(function: _Function) -> _Function:
        function.__dict__["rpc"] = (request, response, rule, streams)
        return function

    return mark


def methods_of(service: object) -> list[Method]:
    methods = []
    for name, function in inspect.getmembers(service, inspect.iscoroutinefunction):
        if hasattr(function, "rpc"):
            request, response, rule, streams = function.rpc
            methods.append(Method(name.title().replace("_", ""), request, response, rule, streams, function))
    return methods


def service_handler(name: str, methods: list[Method], scans: Quota) -> grpc.GenericRpcHandler:
    return grpc.method_handlers_generic_handler(name, {method.name: _handler(method, scans) for method in methods})


def status_of(error: TabletDBError) -> tuple[int, str]:
    return Unavailable.code if isinstance(error, NotServed) else error.code, str(error)[:_MESSAGE_CHARACTERS]


def _handler(method: Method, scans: Quota) -> "grpc.RpcMethodHandler[bytes, bytes]":
    what = f"the {method.request.DESCRIPTOR.name}"

    async def handle(raw_request: bytes, context: Any) -> Any:
        exchange = Exchange(raw_request, context, scans)
        try:
            check_size(what, len(raw_request), MAX_REQUEST_BYTES)
            request = parse(method.request, raw_request, what)
            if not (rights := caller.get()).is_admin:
                method.rule(rights, request)
            response = await method.function(request, exchange)
        except TabletDBError as error:
            code, message = status_of(error)
            await context.abort(STATUS_CODES[code], message)
        except Exception:
            _logger.exception("%s failed", method.name)
            await context.abort(grpc.StatusCode.INTERNAL, f"{method.name} failed: the server's log says why")
        finally:
            exchange.close()
        return response if isinstance(response, bytes) else response.SerializeToString()

    # A streaming method is registered as unary too. The wire is the same, and gRPC then sends the last response
    # and the status in one step, which is a quarter of the cost of reading a row.
    return grpc.unary_unary_rpc_method_handler(handle)
