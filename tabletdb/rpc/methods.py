"""How one process calls another. gRPC implements it in `client.network`, and a simulation in memory."""

from typing import Any, NamedTuple, Protocol

from google.protobuf.message_factory import GetMessageClass

from tabletdb.protocol import tabletdb_pb2 as pb


class Method(NamedTuple):
    service: str
    path: str
    request: Any
    response: Any
    streams: bool


# Method names are unique across our services.
METHODS = {
    method.name: Method(
        service.name,
        f"/{service.full_name}/{method.name}",
        GetMessageClass(method.input_type),
        GetMessageClass(method.output_type),
        method.client_streaming,
    )
    for service in pb.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


class Network(Protocol):
    """Every failure is a TabletDBError: the peer's own, Refused, Unavailable or DeadlineExceeded."""

    async def request(self, address: str, method: str, request: Any, timeout: float) -> Any:
        """Send one request to a method that `METHODS` names, and wait for its response."""

    async def call(self, address: str, call: pb.Call, timeout: float) -> pb.Reply:
        """Deliver one call to a tablet's owner, choosing its id. The reply's `error` is raised."""
