"""Our own services, as adapters on the dispatcher. The tablets and the master check each call's rights."""

import asyncio
from functools import partial
from typing import Any

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import NotServed, Unavailable
from tabletdb.protocol.tasks import run_together
from tabletdb.rpc._divide import as_repeated
from tabletdb.rpc.budget import Budget
from tabletdb.rpc.methods import METHODS, time_to_answer
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.changes.follower import ChangeSources
from tabletdb.tabletserver.frontend.admission import Admission
from tabletdb.tabletserver.frontend.dispatcher import Method, Service, methods_of
from tabletdb.tabletserver.frontend.native_changes import NativeChanges
from tabletdb.tabletserver.frontend.native_loads import NativeLoads
from tabletdb.tabletserver.frontend.native_sites import NativeSites
from tabletdb.tabletserver.frontend.native_sql import NativeSql
from tabletdb.tabletserver.frontend.rights import any_token
from tabletdb.tabletserver.query.queries import Queries
from tabletdb.tabletserver.server import TabletServer

_MASTER_SILENCE_SECONDS = 5.0
_AHEAD_SECONDS = 0.05


def native_services(server: TabletServer, queries: Queries, limit_bytes: int) -> list[Service]:
    """Each has a budget of its own. So have uploads: they hold up no renewal, and no long commit holds them up."""
    native = _Native(server, Admission(limit_bytes))
    changes = NativeChanges(ChangeSources.of(server, queries.resources.router, limit_bytes))
    own = {"Send": native.send, "Read": native.read, "Follow": changes.follow, "DescribeSite": native.describe_site}
    loads = methods_of(NativeLoads(server, native.ask_master))
    services = [
        ("Sql", methods_of(NativeSql(queries))),
        ("Sites", methods_of(NativeSites(server))),
        ("Loads", [method for method in loads if method.request is pb.UploadRequest]),
        ("Loads", [method for method in loads if method.request is not pb.UploadRequest]),
    ]
    for service, others in (("Data", native.handle), ("Admin", native.ask_master), ("Control", native.handle)):
        services.append((service, methods := []))
        for method in pb.DESCRIPTOR.services_by_name[service].methods:
            function: Any = own.get(method.name, partial(others, method.name))
            methods.append(Method(method.name, *METHODS[method.name][2:], any_token, method.server_streaming, function))
    return [Service(f"{pb.DESCRIPTOR.package}.{name}", methods, Budget(limit_bytes)) for name, methods in services]


class _Native:
    def __init__(self, server: TabletServer, admission: Admission) -> None:
        self._admission = admission
        self._server = server

    async def send(self, request: pb.Calls, _: ServerCall) -> list[bytes]:
        return [as_repeated(await self._server.answer_all(request.calls))]

    async def read(self, request: pb.Call, call: ServerCall) -> list[bytes]:
        read = self._server.begin_read(request)
        while True:
            if read.is_scan:
                await self._admission.await_room_for_page(call)
            page = await self._server.read_page(read)
            self._admission.count_page(call, page.responses, had_room=read.is_scan)
            messages, has_more = [page.summary.SerializeToString(), *page.responses], page.summary.has_more
            if not has_more:
                return messages
            await call.send(messages)
            # A read that is ahead of its scan must not keep others waiting. Our client asks again from its last row.
            call.stall_seconds = _AHEAD_SECONDS if page.summary.rows else call.stall_seconds
            del page, messages

    async def describe_site(self, request: pb.DescribeSiteRequest, call: ServerCall) -> pb.Site:
        site: pb.Site = await self.ask_master("DescribeSite", request, call)
        site.is_secured = not self._server.keyring.is_open
        return site

    async def handle(self, method: str, request: Any, call: ServerCall) -> Any:
        return await self._server.handle_for_caller(method, request, time_to_answer(call.remaining_seconds))

    async def ask_master(self, method: str, request: Any, call: ServerCall) -> Any:
        """Our clients know other servers, which may hear from a master while this one is cut off."""
        master, address = self._server.master, self._server.address
        if master.silent_seconds > _MASTER_SILENCE_SECONDS:
            raise NotServed(f"no master has spoken to {address} lately")

        async def until_cut_off() -> None:
            while master.silent_seconds <= _MASTER_SILENCE_SECONDS:
                await asyncio.sleep(0.5)
            raise Unavailable(f"{address} has lost touch with the master")

        return await run_together(self.handle(method, request, call), until_cut_off())
