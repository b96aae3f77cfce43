"""Our own services, as adapters on the dispatcher. The tablets and the master check each call's rights."""

import asyncio
from functools import partial
from typing import Any

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import NotServed, Unavailable
from tabletdb.protocol.tasks import run_together
from tabletdb.rpc._divide import as_repeated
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
    sql = pb.DESCRIPTOR.services_by_name["Sql"].full_name
    services = [Service(sql, methods_of(NativeSql(queries)), Admission(limit_bytes)), *_loads(server, limit_bytes)]
    sites = pb.DESCRIPTOR.services_by_name["Sites"].full_name
    services.append(Service(sites, methods_of(NativeSites(server)), Admission(limit_bytes)))
    changes = NativeChanges(ChangeSources.of(server, queries.resources.router, limit_bytes))
    for name in ("Data", "Admin", "Control"):
        adapter, service = _Native(server, Admission(limit_bytes)), pb.DESCRIPTOR.services_by_name[name]
        methods = []
        for method in service.methods:
            _, _, request, response = METHODS[method.name]
            others = partial(adapter.ask_master if name == "Admin" else adapter.handle, method.name)
            own = {
                "Send": adapter.send,
                "Read": adapter.read,
                "Follow": changes.follow,
                "DescribeSite": adapter.describe_site,
            }
            function: Any = own.get(method.name, others)
            methods.append(Method(method.name, request, response, any_token, method.server_streaming, function))
        services.append(Service(service.full_name, methods, adapter.admission))
    return services


def _loads(server: TabletServer, limit_bytes: int) -> list[Service]:
    """Uploads have a budget of their own, so that they hold up no renewal, and no long commit holds them up."""
    name, adapter = pb.DESCRIPTOR.services_by_name["Loads"].full_name, _Native(server, Admission(limit_bytes))
    methods = methods_of(NativeLoads(server, adapter.ask_master))
    return [
        Service(name, [method for method in methods if method.request is pb.UploadRequest], Admission(limit_bytes)),
        Service(name, [method for method in methods if method.request is not pb.UploadRequest], adapter.admission),
    ]


class _Native:
    def __init__(self, server: TabletServer, admission: Admission) -> None:
        self.admission = admission
        self._server = server

    async def send(self, request: pb.Calls, _: ServerCall) -> bytes:
        return as_repeated(await self._server.answer_all(request.calls))

    async def read(self, request: pb.Call, call: ServerCall) -> list[bytes]:
        read = self._server.begin_read(request)
        while True:
            if read.is_scan:
                await self.admission.await_room_for_page(call)
            page = await self._server.read_page(read)
            self.admission.count_page(call, page.responses, had_room=read.is_scan)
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
