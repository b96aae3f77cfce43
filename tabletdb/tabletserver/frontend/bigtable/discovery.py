"""gRPC's health and reflection services."""

import asyncio
from collections.abc import AsyncIterator

from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import NotFound
from tabletdb.protocol.schema import parse
from tabletdb.rpc.budget import Budget
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.frontend import rights
from tabletdb.tabletserver.frontend.dispatcher import Method, methods_of, rpc

_HEALTH = "grpc.health.v1.Health"
_Status = health_pb2.HealthCheckResponse
_Question = reflection_pb2.ServerReflectionRequest


class Health:
    """A server that answers at all can route any call, so it is serving."""

    def __init__(self, services: list[str]) -> None:
        self._services = {"", *services}

    @rpc(health_pb2.HealthCheckRequest, _Status, rights.any_token)
    async def check(self, request: Message, call: ServerCall) -> Message:
        if request.service not in self._services:
            raise NotFound(f"no service {request.service[:80]!r}")
        return _Status(status=_Status.SERVING)

    @rpc(health_pb2.HealthCheckRequest, _Status, rights.any_token, streams=True)
    async def watch(self, request: Message, call: ServerCall) -> Message:
        status = _Status.SERVING if request.service in self._services else _Status.SERVICE_UNKNOWN
        await call.send([_Status(status=status).SerializeToString()])
        await asyncio.Event().wait()


class Reflection:
    def __init__(self, services: list[str], requests: Budget) -> None:
        self._servicer = reflection.aio.ReflectionServicer(services)
        self._requests = requests

    @rpc(_Question, reflection_pb2.ServerReflectionResponse, rights.any_token, streams=True)
    async def server_reflection_info(self, request: Message, call: ServerCall) -> list[bytes]:
        async def questions() -> AsyncIterator[Message]:
            yield request
            while (data := await call.receive(self._requests)) is not None:
                yield parse(_Question, data, "the ServerReflectionRequest")

        async for response in self._servicer.ServerReflectionInfo(questions(), None):
            call.release(self._requests)
            await call.send([response.SerializeToString()])
        return []


def discovery_services(services: dict[str, list[Method]], requests: Budget) -> dict[str, list[Method]]:
    for name, methods in services.items():
        _describe(name, methods)
    ours = [pb.DESCRIPTOR.services_by_name[name].full_name for name in ("Data", "Admin")]
    names = [*services, *ours, _HEALTH, reflection.SERVICE_NAME]
    # The two versions of reflection differ only in name.
    versions = reflection.SERVICE_NAME, "grpc.reflection.v1.ServerReflection"
    return {_HEALTH: methods_of(Health(names))} | dict.fromkeys(versions, methods_of(Reflection(names, requests)))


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
