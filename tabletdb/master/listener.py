"""The master's port. Its calls are few, so grpcio serves them."""

import resource
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from tabletdb.protocol.access import Keyring
from tabletdb.protocol.errors import FailedPrecondition, TabletDBError
from tabletdb.protocol.limits import MAX_REQUEST_BYTES
from tabletdb.protocol.schema import parse
from tabletdb.rpc.listener import GREETING_SECONDS, bind, join_address
from tabletdb.rpc.methods import METHODS, time_to_answer, unknown_method

Handle = Callable[[str, Any, float], Awaitable[Any]]

_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}
_NAMES = {method.path: name for name, method in METHODS.items() if method.service in ("Admin", "Master")}


def listen(host: str, port: int, tls: tuple[bytes, bytes] | None) -> tuple[grpc.aio.Server, int]:
    """A server that is bound but not started, and its port. `tls` is a key and its certificate."""
    # gRPC does not say why a bind failed, and accepts one that works for only some of a name's addresses.
    bind(host, port, "--port").close()
    options = {
        "grpc.max_receive_message_length": MAX_REQUEST_BYTES,
        "grpc.so_reuseport": 0,
        "grpc.max_allowed_incoming_connections": min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, 1 << 20),
        "grpc.server_handshake_timeout_ms": int(GREETING_SECONDS * 1000),
        # By default gRPC cancels calls at random once 1,000 wait to be accepted.
        "grpc.server.max_pending_requests": 20_000,
        "grpc.server.max_pending_requests_hard_limit": 30_000,
    }
    server, where = grpc.aio.server(options=list(options.items())), join_address(host, port)
    try:
        if tls:
            return server, server.add_secure_port(where, grpc.ssl_server_credentials([tls]))
        return server, server.add_insecure_port(where)
    except RuntimeError:
        raise FailedPrecondition(f"cannot listen on {where} (--port)") from None


class MasterService(grpc.GenericRpcHandler):
    """Only the cluster's own servers may call it."""

    def __init__(self, handle: Handle, keyring: Keyring) -> None:
        self._handle = handle
        self._keyring = keyring

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any]":
        authorization = dict(handler_call_details.invocation_metadata or ()).get("authorization")
        try:
            self._keyring.authenticate(str(authorization or "")).require_cluster()
            if (name := _NAMES.get(handler_call_details.method)) is None:
                raise unknown_method(handler_call_details.method)
        except TabletDBError as error:
            return _refusal(error)

        async def answer(data: bytes, context: Any) -> bytes:
            try:
                request = parse(METHODS[name].request, data, f"the {name} request")
                response = await self._handle(name, request, time_to_answer(context.time_remaining()))
            except TabletDBError as error:
                await context.abort(_STATUS_CODES[error.code], str(error))
            return bytes(response.SerializeToString())

        return grpc.unary_unary_rpc_method_handler(answer)


def _refusal(error: TabletDBError) -> "grpc.RpcMethodHandler[Any, Any]":
    """A handler that answers without reading the request, whatever its shape and size."""

    async def refuse(_: Any, context: Any) -> None:
        await context.abort(_STATUS_CODES[error.code], str(error))

    return grpc.stream_stream_rpc_method_handler(refuse)
