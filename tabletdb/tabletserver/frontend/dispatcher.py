"""Every gRPC call to a tablet server comes in here: its token is checked before its request is read."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import grpc

from tabletdb.protocol import measures
from tabletdb.protocol.access import Rights, caller
from tabletdb.protocol.errors import NotServed, ResourceExhausted, TabletDBError, Unavailable
from tabletdb.rpc.listener import STATUS_CODES, authorization_of, refusal
from tabletdb.rpc.methods import METHODS
from tabletdb.tabletserver.server import TabletServer

# These go on whatever the load.
_CONTROL = {method.path for method in METHODS.values() if method.service == "Control"}
_OURS = {method.path for method in METHODS.values()}


class RightsCheck(grpc.GenericRpcHandler):
    def __init__(self, services: Sequence[grpc.GenericRpcHandler], server: TabletServer) -> None:
        self._services = services
        self._keyring = server.keyring
        self._admission = server.admission

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        path = handler_call_details.method
        try:
            rights = self._keyring.authenticate(
                None if self._keyring.is_open else authorization_of(handler_call_details)
            )
            if path in _CONTROL:
                rights.require_cluster()
        except TabletDBError as error:
            measures.refusals["token"] += 1
            # Google's clients try again only after UNAVAILABLE.
            return refusal(Unavailable(str(error)) if isinstance(error, NotServed) and path not in _OURS else error)
        for service in self._services:
            if handler := service.service(handler_call_details):
                return handler if path in _CONTROL else self._guarded(handler, rights, path)
        return None

    def _guarded(self, handler: Any, rights: Rights, path: str) -> Any:
        # Calls to tablets are admitted one by one, and a refusal is an ordinary reply.
        if path == METHODS["Send"].path:
            return handler._replace(unary_unary=_as_caller(handler.unary_unary, rights))
        if handler.unary_unary:
            return handler._replace(unary_unary=self._admitted(handler.unary_unary, rights))
        if handler.stream_stream and inspect.iscoroutinefunction(handler.stream_stream):
            return handler._replace(stream_stream=_as_caller(handler.stream_stream, rights))
        return handler

    def _admitted(self, behavior: Callable[[Any, Any], Awaitable[Any]], rights: Rights) -> Any:
        async def admitted(request: Any, context: Any) -> Any:
            caller.set(rights)
            size = len(request) if isinstance(request, bytes) else 0
            try:
                try:
                    self._admission.enter(size)
                except ResourceExhausted as error:
                    await context.abort(STATUS_CODES[error.code], str(error))
                try:
                    return await behavior(request, context)
                finally:
                    self._admission.leave(size)
            except grpc.aio.AbortError as abort:
                # gRPC keeps this in a cycle, which would hold the request until the garbage collector came by.
                del request
                abort.__traceback__ = abort.__context__ = None
                raise

        return admitted


def _as_caller(behavior: Callable[[Any, Any], Awaitable[Any]], rights: Rights) -> Any:
    async def as_caller(requests: Any, context: Any) -> Any:
        caller.set(rights)
        return await behavior(requests, context)

    return as_caller
