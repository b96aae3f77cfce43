"""Our own service Loads. What the master learns of a file, this server has found out for itself."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from crc32c import crc32c

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import READ, WRITE, Rights, caller
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotFound
from tabletdb.protocol.ranges import successor
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.tasks import in_slices
from tabletdb.protocol.visibility import check_visibility
from tabletdb.rpc.server import ServerCall
from tabletdb.storage.layout import load_origin
from tabletdb.storage.load_files import FileCheck
from tabletdb.tabletserver.frontend.dispatcher import rpc
from tabletdb.tabletserver.frontend.rights import on_table
from tabletdb.tabletserver.server import TabletServer

AskMaster = Callable[[str, Any, ServerCall], Awaitable[Any]]

_WRITER = on_table("table", WRITE)


class NativeLoads:
    def __init__(self, server: TabletServer, ask_master: AskMaster) -> None:
        self._server = server
        self._ask_master = ask_master

    @rpc(pb.LoadRequest, pb.Load, _WRITER)
    async def begin_load(self, request: pb.LoadRequest, call: ServerCall) -> Any:
        if request.replace:
            self._permit_replacing(request.table)
        return await self._ask("OpenLoad", pb.LoadCall(request=request, nonce=_random_name()), call)

    @rpc(pb.LoadRequest, pb.Load, _WRITER)
    async def renew_load(self, request: pb.LoadRequest, call: ServerCall) -> Any:
        return await self._ask("KeepLoad", pb.LoadCall(request=request), call)

    @rpc(pb.UploadRequest, pb.LoadFileName, _WRITER)
    async def upload_load_file(self, request: pb.UploadRequest, call: ServerCall) -> pb.LoadFileName:
        load, data = pb.LoadRequest(table=request.table, load=request.load), request.data
        checksum, table_id = request.crc32c, request.table_id
        del request
        # First of all, since a file under an id that METADATA has not issued would look like a loss of METADATA.
        schema = Schema(await self._ask("ExpectLoadFile", pb.LoadCall(request=load), call))
        if table_id != schema.table.id:
            raise FailedPrecondition(f"the load's file was built for another table than the present {schema.name.id}")
        if await asyncio.to_thread(crc32c, data) != checksum:
            raise InvalidArgument("the load's file fails its checksum (crc32c)")
        check = await _checked(data, schema, self._rights())
        name = _random_name()
        stored = await self._server.store_load_file(data, load_origin(load.load).path(name))
        if stored.crc32c != checksum:
            raise FailedPrecondition(f"the disk of {self._server.address} changed the load's file as it was stored")
        rows = pb.KeyRange(start=check.first_row, end=successor(check.last_row))
        file = pb.LoadFile(file=stored, rows=rows, has_labels=bool(check.visibilities))
        upload = pb.LoadUpload(load=load.load, name=name, file=file, family_ids=sorted(check.family_ids))
        await self._ask("AddLoadFile", pb.LoadCall(request=load, upload=upload), call)
        return pb.LoadFileName(name=name)

    @rpc(pb.LoadRequest, pb.Empty, _WRITER)
    async def commit_load(self, request: pb.LoadRequest, call: ServerCall) -> Any:
        commit = pb.LoadCall(request=request)
        if request.replace:
            self._permit_replacing(request.table)
            if labels := self._rights().labels:
                commit.labels.CopyFrom(pb.LabelSet(labels=sorted(labels.held)))
        return await self._ask("ApplyLoad", commit, call)

    @rpc(pb.LoadRequest, pb.Empty, _WRITER)
    async def abort_load(self, request: pb.LoadRequest, call: ServerCall) -> Any:
        return await self._ask("DropLoad", pb.LoadCall(request=request), call)

    def _rights(self) -> Rights:
        return self._server.keyring.current(caller.get())

    def _permit_replacing(self, table: str) -> None:
        for right in (WRITE, READ):
            self._rights().require(right, table)

    async def _ask(self, method: str, request: pb.LoadCall, call: ServerCall) -> Any:
        rights = self._rights()
        # A token never changes, so its files need no second check. One that is made again is another owner.
        request.owner = f"{rights.token.name}/{rights.token.created_us}"
        try:
            return await self._ask_master(method, request, call)
        except NotFound as error:
            # What follows the first clause tells of other tables.
            raise NotFound(str(error) if rights.is_admin else str(error).partition(";")[0]) from None


async def _checked(data: bytes, schema: Schema, rights: Rights) -> FileCheck:
    check = FileCheck(data, schema.granularity_us)
    while check.advance():
        await asyncio.sleep(0)
        # Here too, so that a file of nothing but made-up families cannot fill the memory.
        if len(check.family_ids) > len(schema.by_id):
            break
    for family_id in sorted(check.family_ids):
        if not (family := schema.by_id.get(family_id)):
            raise NotFound(f"table {schema.name.id} has no column family with the id {family_id}, which the load names")
        rights.require(WRITE, schema.table.name, family.name)
        if family.aggregate:
            raise InvalidArgument(f"column family {family.name!r} is an aggregate, which a load cannot fill")
    async for visibilities in in_slices(list(check.visibilities), 100):
        for visibility in visibilities:
            check_visibility(visibility, rights.labels)
    return check


def _random_name() -> str:
    return uuid.uuid4().hex[:16]
