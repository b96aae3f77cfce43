"""Instances, clusters, app profiles and operations, kept by the master as resources."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import Aborted, FailedPrecondition
from tabletdb.protocol.limits import KIB, check_size

AskMaster = Callable[[str, Any, float], Awaitable[Any]]

MAX_RECORD_BYTES = 64 * KIB


class Records:
    """Each record is a message, found by its class and its `name`."""

    def __init__(self, ask_master: AskMaster) -> None:
        self._ask_master = ask_master

    async def under(self, kind: Message, prefix: str, timeout: float) -> list[Message]:
        found = await self._ask_master("ListResources", pb.ListRequest(prefix=_key(kind, prefix)), timeout)
        return [kind.FromString(resource.value) for resource in found.resources]

    async def get(self, kind: Message, name: str, timeout: float) -> Message | None:
        return next((record for record in await self.under(kind, name, timeout) if record.name == name), None)

    async def change(
        self,
        timeout: float,
        *,
        expect: Iterable[Message] = (),
        create: Iterable[Message] = (),
        put: Iterable[Message] = (),
        delete: Iterable[Message] = (),
    ) -> None:
        """All or none."""
        request = pb.ChangeResourcesRequest(
            expect=map(_resource, expect),
            create=map(_resource, create),
            put=map(_resource, put),
            delete=[_key(record, record.name) for record in delete],
        )
        try:
            await self._ask_master("ChangeResources", request, timeout)
        except FailedPrecondition as error:
            raise Aborted(str(error)) if request.expect else error from None


def _key(kind: Message, name: str) -> str:
    return f"bigtable/{kind.DESCRIPTOR.name}/{name}"


def _resource(record: Message) -> pb.Resource:
    value = record.SerializeToString(deterministic=True)
    check_size(f"the {record.DESCRIPTOR.name}", len(value), MAX_RECORD_BYTES)
    return pb.Resource(name=_key(record, record.name), value=value)
