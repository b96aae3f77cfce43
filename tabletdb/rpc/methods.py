"""Our gRPC methods, and what a caller needs of a network."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol

from google.protobuf.message_factory import GetMessageClass

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import DeadlineExceeded, FailedPrecondition, TabletDBError, Unavailable, Unimplemented

# How long a silent server is trusted before we look for its successor, and how often we look.
PATIENCE_SECONDS = 0.5

_LONGEST_CALL_SECONDS = 7 * 24 * 3600.0
# By a word in the names of Google's methods.
_MISSING_FEATURES = {
    "Open": "session protocol",
    "ClientConfiguration": "session protocol",
    "MaterializedView": "materialized views",
    "SchemaBundle": "schema bundles",
    "Iam": "IAM policies; it has tokens",
    "MemoryLayer": "memory layers",
}

# Asked now and then while a server is silent. If it holds, the call fails as Unavailable.
IsLost = Callable[[], Awaitable[bool]]


class Method(NamedTuple):
    service: str
    path: str
    request: Any
    response: Any


# Method names are unique across our services.
METHODS = {
    method.name: Method(
        service.name,
        f"/{service.full_name}/{method.name}",
        GetMessageClass(method.input_type),
        GetMessageClass(method.output_type),
    )
    for service in pb.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def time_to_answer(remaining_seconds: float | None) -> float:
    """A little less than its caller allows, so that it gets our reason rather than its own deadline."""
    seconds = min(remaining_seconds or _LONGEST_CALL_SECONDS, _LONGEST_CALL_SECONDS)
    return seconds - min(seconds / 10, 0.25)


def silence_at(address: str, is_lost: bool) -> TabletDBError:
    if is_lost:
        return Unavailable(f"{address} stopped answering")
    return DeadlineExceeded(f"{address} did not answer in time")


def unknown_method(path: str) -> TabletDBError:
    service, _, name = path[1:200].rpartition("/")
    if service.startswith("tabletdb.") and not service.startswith(f"{pb.DESCRIPTOR.package}."):
        return FailedPrecondition(
            f"the caller speaks {service.rpartition('.')[0]} and this server {pb.DESCRIPTOR.package}: "
            "they run different versions of tabletdb. Upgrade servers and clients together"
        )
    feature = next((feature for word, feature in _MISSING_FEATURES.items() if word in name), None)
    if feature and service.startswith("google.bigtable."):
        return Unimplemented(f"{name} is not supported: tabletdb has no {feature}")
    return Unimplemented(f"{name!r} of {service!r} is not supported by this server")


class Page(NamedTuple):
    summary: pb.Page
    # Serialized ReadRowsResponses of about 1 MiB at most, holding chunks only.
    responses: list[bytes]


class Pages(Protocol):
    """A read of one tablet. It closes itself after its last page, or a failure."""

    def next(self, timeout: float, is_lost: IsLost | None = None) -> Awaitable[Page]: ...

    def close(self) -> None: ...


class Network(Protocol):
    """Every failure is a TabletDBError. After NotServed or Refused, the peer has done nothing."""

    async def request(
        self, address: str, method: str, request: Any, timeout: float, is_lost: IsLost | None = None
    ) -> Any:
        """Call a unary method that `METHODS` names."""

    def send(
        self, address: str, calls: Sequence[pb.Call], timeout: float, is_lost: IsLost | None = None
    ) -> Awaitable[Sequence[pb.Reply]]:
        """Deliver calls to the tablets of one server."""

    def read(self, address: str, call: pb.Call) -> Pages:
        """Begin a read. A remote server sends a few pages ahead."""

    async def sleep(self, seconds: float) -> None: ...
