"""gRPC's health and reflection services."""

import asyncio

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import NotFound
from tabletdb.tabletserver.frontend.admission import Quota
from tabletdb.tabletserver.frontend.bigtable import rules
from tabletdb.tabletserver.frontend.bigtable.rpc import Exchange, Method, methods_of, rpc, service_handler

_HEALTH = "grpc.health.v1.Health"
_Status = health_pb2.HealthCheckResponse


class Health:
    """A server that answers at all can route any call, so it is serving."""

    def __init__(self, services: list[str]) -> None:
        self._services = {"", *services}

    @rpc(health_pb2.HealthCheckRequest, _Status, rules.any_token)
    async def check(self, request: Message, exchange: Exchange) -> Message:
        if request.service not in self._services:
            raise NotFound(f"no service {request.service[:80]!r}")
        return _Status(status=_Status.SERVING)

    @rpc(health_pb2.HealthCheckRequest, _Status, rules.any_token, streams=True)
    async def watch(self, request: Message, exchange: Exchange) -> Message:
        status = _Status.SERVING if request.service in self._services else _Status.SERVICE_UNKNOWN
        exchange.count_as_scan()
        await exchange.send(_Status(status=status).SerializeToString())
        await asyncio.Event().wait()


def discovery_handlers(services: dict[str, list[Method]], scans: Quota) -> list[grpc.GenericRpcHandler]:
    for name, methods in services.items():
        _describe(name, methods)
    ours = [pb.DESCRIPTOR.services_by_name[name].full_name for name in ("Data", "Admin")]
    names = [*services, *ours, _HEALTH, reflection.SERVICE_NAME]
    servicer = reflection.aio.ReflectionServicer(names)
    handler = grpc.stream_stream_rpc_method_handler(
        servicer.ServerReflectionInfo,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    # The two versions of reflection differ only in name.
    return [
        service_handler(_HEALTH, methods_of(Health(names)), scans),
        *(
            grpc.method_handlers_generic_handler(name, {"ServerReflectionInfo": handler})
            for name in (reflection.SERVICE_NAME, "grpc.reflection.v1.ServerReflection")
        ),
    ]


def _describe(name: str, methods: list[Method]) -> None:
    """Google's Python package has descriptors for Bigtable's messages, but none for its services."""
    pool = descriptor_pool.Default()
    try:
        pool.FindServiceByName(name)
    except KeyError:
        package, _, short_name = name.rpartition(".")
        file = descriptor_pb2.FileDescriptorProto(name=f"{name}.proto", package=package, syntax="proto3")
        service = file.service.add(name=short_name)
        files = set()
        for method in methods:
            request, response = method.request.DESCRIPTOR, method.response.DESCRIPTOR
            files |= {request.file.name, response.file.name}
            service.method.add(
                name=method.name,
                input_type=f".{request.full_name}",
                output_type=f".{response.full_name}",
                server_streaming=method.streams,
            )
        file.dependency.extend(sorted(files))
        pool.Add(file)
