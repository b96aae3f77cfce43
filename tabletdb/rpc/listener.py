"""The serving end of `client.network`, for both daemons."""

import os
import socket
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import grpc

from tabletdb.protocol.access import Keyring
from tabletdb.protocol.errors import FailedPrecondition, TabletDBError
from tabletdb.protocol.schema import parse
from tabletdb.rpc.methods import METHODS
from tabletdb.rpc.network import SERVER_OPTIONS

STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}
_LONGEST_CALL_SECONDS = 7 * 24 * 3600.0

Handle = Callable[[str, Any, float], Awaitable[Any]]


def bind(host: str, port: int, option: str) -> socket.socket:
    """A listening socket. `option` is the one that chose the port."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address[:2], family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise FailedPrecondition(f"cannot listen on {join_address(host, port)} ({option}): {reason}") from None


def listen(host: str, port: int, tls: grpc.ServerCredentials | None) -> tuple[grpc.aio.Server, int]:
    """A gRPC server that is bound but not started, and its port."""
    # gRPC does not say why a bind failed, and accepts one that works for only some of a name's addresses.
    bind(host, port, "--port").close()
    server, where = grpc.aio.server(options=SERVER_OPTIONS), join_address(host, port)
    try:
        return server, server.add_secure_port(where, tls) if tls else server.add_insecure_port(where)
    except RuntimeError:
        raise FailedPrecondition(f"cannot listen on {where} (--port)") from None


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def unary_handlers(names: Iterable[str], handle: Handle) -> dict[str, "grpc.RpcMethodHandler[Any, Any]"]:
    """By path."""
    return {METHODS[name].path: grpc.unary_unary_rpc_method_handler(_answerer(name, handle)) for name in names}


class Routes(grpc.GenericRpcHandler):
    def __init__(self, handlers: dict[str, "grpc.RpcMethodHandler[Any, Any]"]) -> None:
        self._handlers = handlers

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        return self._handlers.get(handler_call_details.method)


class ClusterOnly(Routes):
    """For the master, which only the cluster's own servers call."""

    def __init__(self, handlers: dict[str, "grpc.RpcMethodHandler[Any, Any]"], keyring: Keyring) -> None:
        super().__init__(handlers)
        self._keyring = keyring

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        try:
            self._keyring.authenticate(authorization_of(handler_call_details)).require_cluster()
        except TabletDBError as error:
            return refusal(error)
        return super().service(handler_call_details)


def authorization_of(details: grpc.HandlerCallDetails) -> str | None:
    return next((str(value) for key, value in details.invocation_metadata or () if key == "authorization"), None)


def refusal(error: TabletDBError) -> "grpc.RpcMethodHandler[Any, Any]":
    """A handler that answers without reading the request, whatever its shape and size."""

    async def refuse(_: Any, context: Any) -> None:
        await context.abort(STATUS_CODES[error.code], str(error))

    return grpc.stream_stream_rpc_method_handler(refuse)


def _answerer(name: str, handle: Handle) -> Callable[[bytes, Any], Awaitable[bytes]]:
    async def answer(data: bytes, context: Any) -> bytes:
        try:
            request = parse(METHODS[name].request, data, f"the {name} request")
            timeout = min(context.time_remaining() or _LONGEST_CALL_SECONDS, _LONGEST_CALL_SECONDS)
            # A little early, so that the caller gets our reason rather than its own deadline.
            response = await handle(name, request, timeout - min(timeout / 10, 0.25))
        except TabletDBError as error:
            await context.abort(STATUS_CODES[error.code], str(error))
        return bytes(response.SerializeToString())

    return answer
