"""Google's calls for SQL: queries, of the service Bigtable, and logical views, of BigtableInstanceAdmin."""

from functools import reduce

from crc32c import crc32c
from google.longrunning.operations_pb2 import Operation
from google.protobuf.empty_pb2 import Empty

from tabletdb.protocol.bigtable import Message, admin, v2
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import InvalidArgument, Unimplemented
from tabletdb.protocol.sql_types import parameter_values
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.frontend import rights
from tabletdb.tabletserver.frontend.bigtable.fields import apply_mask, page_of, timestamp
from tabletdb.tabletserver.frontend.bigtable.operations import Operations
from tabletdb.tabletserver.frontend.dispatcher import rpc
from tabletdb.tabletserver.query.execution import Execution, Part
from tabletdb.tabletserver.query.plans import VALID_SECONDS
from tabletdb.tabletserver.query.queries import Queries
from tabletdb.tabletserver.query.views import Views


class Sql:
    """A query's rights are checked as its table is looked up, and again by each tablet."""

    def __init__(self, queries: Queries, clock: Clock) -> None:
        self._queries = queries
        self._clock = clock

    @rpc(v2.PrepareQueryRequest, v2.PrepareQueryResponse, rights.any_token)
    async def prepare_query(self, request: Message, call: ServerCall) -> Message:
        prepared = await self._queries.plans.prepare(request, call.timeout)
        return v2.PrepareQueryResponse(
            metadata=v2.ResultSetMetadata.FromString(prepared.metadata),
            prepared_query=prepared.message.SerializeToString(),
            valid_until=timestamp(self._clock.now_us() + VALID_SECONDS * 1_000_000),
        )

    @rpc(v2.ExecuteQueryRequest, v2.ExecuteQueryResponse, rights.any_token, streams=True)
    async def execute_query(self, request: Message, call: ServerCall) -> list[bytes]:
        if bool(prepared_query := request.prepared_query) == bool(request.query):
            raise InvalidArgument("give either query or prepared_query")
        if request.view_parameters:
            raise Unimplemented("view_parameters is not supported: tabletdb has no parameterized views")
        stream, plans = _Stream(call), self._queries.plans
        if prepared_query:
            prepared = await plans.recall(prepared_query, call.timeout)
        else:
            prepared = await plans.prepare_text(request, call.timeout)
            opening = v2.ExecuteQueryResponse(metadata=v2.ResultSetMetadata.FromString(prepared.metadata))
            await call.send([opening.SerializeToString()])
        values = parameter_values(request.params, prepared.parameters)
        execution = Execution(self._queries.resources, prepared.plan, values, call, stream.send)
        return stream.responses(await execution.run(request.resume_token))


class _Stream:
    __slots__ = ("_call", "_has_begun")

    def __init__(self, call: ServerCall) -> None:
        self._call = call
        self._has_begun = False

    async def send(self, part: Part) -> None:
        await self._call.send(self.responses(part))

    def responses(self, part: Part) -> list[bytes]:
        responses, last = [], len(part.batch) - 1
        for place, piece in enumerate(part.batch or [b""]):
            results = (response := v2.ExecuteQueryResponse()).results
            # The caller may hold rows of an earlier try that no token followed.
            results.reset, self._has_begun = not self._has_begun, True
            if piece:
                results.proto_rows_batch.batch_data = piece
            if place == last:
                results.batch_checksum = reduce(lambda checksum, each: crc32c(each, checksum), part.batch, 0)
            if place >= last:
                results.resume_token = part.token
            responses.append(response.SerializeToString())
        return responses


class LogicalViews:
    def __init__(self, views: Views, operations: Operations, clock: Clock) -> None:
        self._views = views
        self._operations = operations
        self._clock = clock

    @rpc(admin.CreateLogicalViewRequest, Operation, rights.admin_of_all)
    async def create_logical_view(self, request: Message, call: ServerCall) -> Message:
        request.logical_view.name = f"{request.parent}/logicalViews/{request.logical_view_id}"
        view = await self._views.create(request.logical_view, call.timeout)
        return await self._finished(view, admin.CreateLogicalViewMetadata, request, call)

    @rpc(admin.GetLogicalViewRequest, admin.LogicalView, rights.admin_of_all)
    async def get_logical_view(self, request: Message, call: ServerCall) -> Message:
        return await self._views.get(request.name, "", call.timeout)

    @rpc(admin.ListLogicalViewsRequest, admin.ListLogicalViewsResponse, rights.admin_of_all)
    async def list_logical_views(self, request: Message, call: ServerCall) -> Message:
        page, token = page_of(await self._views.of(request.parent, call.timeout), request)
        return admin.ListLogicalViewsResponse(logical_views=page, next_page_token=token)

    @rpc(admin.UpdateLogicalViewRequest, Operation, rights.admin_of_all)
    async def update_logical_view(self, request: Message, call: ServerCall) -> Message:
        given, mask = request.logical_view, request.update_mask
        old, new = await self._views.get(given.name, given.etag, call.timeout), admin.LogicalView()
        new.CopyFrom(old)
        fields = ("query", "deletion_protection")
        if not mask.paths:
            mask.paths.extend(field for field in fields if getattr(given, field))
        apply_mask(mask, given, new, fields)
        view = await self._views.replace(old, new, call.timeout)
        return await self._finished(view, admin.UpdateLogicalViewMetadata, request, call)

    @rpc(admin.DeleteLogicalViewRequest, Empty, rights.admin_of_all)
    async def delete_logical_view(self, request: Message, call: ServerCall) -> Message:
        await self._views.delete(await self._views.get(request.name, request.etag, call.timeout), call.timeout)
        return Empty()

    async def _finished(self, view: Message, metadata: Message, request: Message, call: ServerCall) -> Message:
        now = timestamp(self._clock.now_us())
        described = metadata(original_request=request, start_time=now, end_time=now)
        return await self._operations.finished(view, described, call.timeout)
