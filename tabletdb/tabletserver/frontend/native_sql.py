"""Our own service Sql."""

import asyncio

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import admin, v2
from tabletdb.protocol.errors import NotFound
from tabletdb.protocol.schema import parse
from tabletdb.protocol.sql_types import parameter_values
from tabletdb.protocol.tasks import run_together
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.frontend import rights
from tabletdb.tabletserver.frontend.dispatcher import rpc
from tabletdb.tabletserver.query.execution import Execution, Part
from tabletdb.tabletserver.query.queries import Queries

_PROGRESS_SECONDS = 0.2


class NativeSql:
    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._views = queries.views

    @rpc(pb.Call, pb.Page, rights.any_token, streams=True)
    async def query(self, request: pb.Call, call: ServerCall) -> list[bytes]:
        stream = _Stream(self._queries, call)
        last: list[bytes] = await run_together(stream.answer(request), stream.show_progress())
        return last

    @rpc(pb.ListRequest, pb.Views, rights.admin_of_all)
    async def list_views(self, request: pb.ListRequest, call: ServerCall) -> pb.Views:
        views = await self._views.of(request.prefix, call.timeout)
        return pb.Views(views=[pb.View(name=view.name, query=view.query) for view in views])

    @rpc(pb.ViewRequest, pb.Empty, rights.admin_of_all)
    async def create_view(self, request: pb.ViewRequest, call: ServerCall) -> pb.Empty:
        view = admin.LogicalView(name=request.view.name, query=request.view.query)
        old = await self._views.find(view.name, call.timeout)
        if old and (request.replace or (request.resent and old.query == view.query)):
            view.deletion_protection = old.deletion_protection
            await self._views.replace(old, view, call.timeout)
        else:
            await self._views.create(view, call.timeout)
        return pb.Empty()

    @rpc(pb.ViewRequest, pb.Empty, rights.admin_of_all)
    async def drop_view(self, request: pb.ViewRequest, call: ServerCall) -> pb.Empty:
        try:
            await self._views.delete(await self._views.get(request.view.name, "", call.timeout), call.timeout)
        except NotFound:
            if not request.resent:
                raise
        return pb.Empty()


class _Stream:
    """A query's pages. Empty ones go out while it works, so that its caller can tell it from a server that is stuck."""

    def __init__(self, queries: Queries, call: ServerCall) -> None:
        self._queries = queries
        self._call = call
        self._turn = asyncio.Lock()
        self._execution: Execution | None = None

    async def answer(self, call: pb.Call) -> list[bytes]:
        request = parse(v2.ExecuteQueryRequest, call.request, "the ExecuteQueryRequest")
        prepared = await self._queries.plans.prepare_text(request, self._call.timeout)
        values = parameter_values(request.params, prepared.parameters)
        await self._send(Part([prepared.metadata], b""))
        self._execution = Execution(self._queries.resources, prepared.plan, values, self._call, self._send)
        return self._messages(await self._execution.run(request.resume_token), has_more=False)

    async def show_progress(self) -> None:
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            await self._send(Part([], b""))

    async def _send(self, part: Part) -> None:
        async with self._turn:
            await self._call.send(self._messages(part, has_more=True))

    def _messages(self, part: Part, *, has_more: bool) -> list[bytes]:
        rows_read = self._execution.rows_read if self._execution else 0
        summary = pb.Page(following=len(part.batch), resume_after=part.token, rows_seen=rows_read, has_more=has_more)
        return [summary.SerializeToString(), *part.batch]
