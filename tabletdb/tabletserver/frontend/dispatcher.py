"""Every call to a tablet server comes in here. Its token is checked before its request is read."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from tabletdb.protocol import measures
from tabletdb.protocol.access import Keyring, Rights, caller
from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import Aborted, InvalidArgument, NotServed, TabletDBError, Unavailable
from tabletdb.protocol.schema import parse
from tabletdb.rpc.budget import Budget
from tabletdb.rpc.methods import METHODS, unknown_method
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.frontend.rights import Rule, refuse_views, without_hints

_Function = TypeVar("_Function", bound=Callable[..., Awaitable[Any]])

# The cluster's own, which go on whatever the load.
CONTROL_PATHS = frozenset(method.path.encode() for method in METHODS.values() if method.service == "Control")

_OUR_PATHS = frozenset(method.path.encode() for method in METHODS.values())
_logger = logging.getLogger(__name__)


class Method(NamedTuple):
    name: str
    request: Message
    response: Message
    rule: Rule
    streams: bool
    # Returns the only response; or the last ones, as a list of serialized ones.
    function: Callable[[Message, ServerCall], Awaitable[Message | list[bytes]]]


class Service(NamedTuple):
    name: str
    methods: list[Method]
    # For its large requests. Past it they wait, and flow control holds their senders back.
    requests: Budget


def rpc(request: Message, response: Message, rule: Rule, *, streams: bool = False) -> Callable[[_Function], _Function]:
    """Marks `read_rows` as the method ReadRows."""

    def mark(function: _Function) -> _Function:
        function.__dict__["rpc"] = partial(Method, request=request, response=response, rule=rule, streams=streams)
        return function

    return mark


def methods_of(adapter: object) -> list[Method]:
    marked = inspect.getmembers(adapter, lambda member: hasattr(member, "rpc"))
    return [function.rpc(name=name.title().replace("_", ""), function=function) for name, function in marked]


def for_google(error: TabletDBError) -> TabletDBError:
    """Google's clients try again only after UNAVAILABLE. To them the code of our NotServed means a conflict."""
    if isinstance(error, Aborted):
        return NotServed(str(error))
    return Unavailable(str(error)) if isinstance(error, NotServed) else error


class Dispatcher:
    def __init__(self, services: Iterable[Service], keyring: Keyring) -> None:
        self._keyring = keyring
        self._routes = {
            f"/{name}/{method.name}".encode(): (method, requests, f"the {method.request.DESCRIPTOR.name}")
            for name, methods, requests in services
            for method in methods
        }

    async def answer(self, call: ServerCall) -> None:
        path = call.headers.get(b":path", b"")
        try:
            rights = self._authenticate(call, path)
            if (route := self._routes.get(path)) is None:
                raise unknown_method(path.decode("latin-1"))
            method, budget, what = route
            call.begin()
            if (data := await call.receive(budget)) is None:
                raise InvalidArgument(f"{what} is missing or cut short")
            request = parse(method.request, data, what)
            call.request = b"" if path in _OUR_PATHS else data
            if not rights.is_admin:
                method.rule(rights, request)
                refuse_views(request)
            caller.set(rights)
            answering = method.function(request, call)
            del data, request  # So that a method can let go of a large one.
            answer = await answering
        except TabletDBError as error:
            told = error if caller.get().is_admin else without_hints(error)
            call.finish(error=told if path in _OUR_PATHS else for_google(told))
        except Exception:
            _logger.exception("%s failed", path.decode("latin-1"))
            call.finish(error=TabletDBError("internal error: the server's log says why"))
        else:
            call.finish(answer if isinstance(answer, list) else [answer.SerializeToString()])

    def _authenticate(self, call: ServerCall, path: bytes) -> Rights:
        try:
            rights = self._keyring.authenticate(call.headers.get(b"authorization", b"").decode("latin-1"))
            if path in CONTROL_PATHS:
                rights.require_cluster()
        except TabletDBError:
            measures.refusals["token"] += 1
            raise
        return rights
