"""The calls of google.bigtable.admin.v2.BigtableTableAdmin that concern authorized views."""

from google.longrunning.operations_pb2 import Operation
from google.protobuf.empty_pb2 import Empty

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, admin
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import Aborted, FailedPrecondition, InvalidArgument
from tabletdb.protocol.names import ViewName
from tabletdb.protocol.subset import check_etag, view_of
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.frontend import rights
from tabletdb.tabletserver.frontend.bigtable.fields import apply_mask, page_of, table_name, timestamp
from tabletdb.tabletserver.frontend.bigtable.operations import Operations
from tabletdb.tabletserver.frontend.bigtable.records import AskMaster
from tabletdb.tabletserver.frontend.dispatcher import rpc

_View = admin.AuthorizedView
_UPDATABLE = ("subset_view", "deletion_protection")


class AuthorizedViews:
    def __init__(self, ask_master: AskMaster, operations: Operations, clock: Clock) -> None:
        self._ask_master = ask_master
        self._operations = operations
        self._clock = clock

    @rpc(admin.CreateAuthorizedViewRequest, Operation, rights.admin_of_views("parent"))
    async def create_authorized_view(self, request: Message, call: ServerCall) -> Message:
        metadata = self._begun(admin.CreateAuthorizedViewMetadata, request)
        name = ViewName(table_name(request.parent, "parent"), request.authorized_view_id)
        if not request.authorized_view.HasField("subset_view"):
            raise InvalidArgument("authorized_view.subset_view is missing")
        table = await self._change(name, pb.ViewChange.CREATE, request.authorized_view, call)
        return await self._finished(table, name, metadata, call)

    @rpc(admin.GetAuthorizedViewRequest, _View, rights.admin_of_views("name"))
    async def get_authorized_view(self, request: Message, call: ServerCall) -> Message:
        name = ViewName.parse(request.name, "name")
        # The API's comments make BASIC the default, but Google's Go client asks for none and needs the subset.
        return _shown(name.table, await self._find(name, call), request.view or _View.FULL)

    @rpc(admin.ListAuthorizedViewsRequest, admin.ListAuthorizedViewsResponse, rights.admin_of_views("parent"))
    async def list_authorized_views(self, request: Message, call: ServerCall) -> Message:
        table = await self._table(table_name(request.parent, "parent"), call)
        views = [_shown(table.name, view, request.view or _View.NAME_ONLY) for view in table.views]
        page, token = page_of(views, request)
        return admin.ListAuthorizedViewsResponse(authorized_views=page, next_page_token=token)

    @rpc(admin.UpdateAuthorizedViewRequest, Operation, rights.admin_of_views("authorized_view.name"))
    async def update_authorized_view(self, request: Message, call: ServerCall) -> Message:
        metadata = self._begun(admin.UpdateAuthorizedViewMetadata, request)
        given, mask = request.authorized_view, request.update_mask
        name = ViewName.parse(given.name, "authorized_view.name")
        if mask.paths == ["*"]:
            mask.paths[:] = _UPDATABLE
        elif not mask.paths:
            mask.paths.extend(field.name for field, _ in given.ListFields() if field.name in _UPDATABLE)
        while True:
            check_etag(current := await self._find(name, call), given.etag)
            view = _shown(name.table, current, _View.FULL)
            if mask.paths:
                apply_mask(mask, given, view, _UPDATABLE)
            try:
                table = await self._change(name, pb.ViewChange.REPLACE, view, call)
            except Aborted:
                continue  # The fields outside the mask must stay as the other change has left them.
            return await self._finished(table, name, metadata, call)

    @rpc(admin.DeleteAuthorizedViewRequest, Empty, rights.admin_of_views("name"))
    async def delete_authorized_view(self, request: Message, call: ServerCall) -> Message:
        await self._change(ViewName.parse(request.name, "name"), pb.ViewChange.DELETE, _View(etag=request.etag), call)
        return Empty()

    async def _table(self, name: str, call: ServerCall) -> pb.Table:
        table: pb.Table = await self._ask_master("GetTable", pb.TableRequest(table=name), call.timeout)
        return table

    async def _find(self, name: ViewName, call: ServerCall) -> pb.AuthorizedView:
        return view_of(await self._table(name.table, call), name.id)

    async def _change(self, name: ViewName, kind: "pb.ViewChange.Kind", view: Message, call: ServerCall) -> pb.Table:
        alter = pb.AlterTableRequest(table=name.table, view_change=pb.ViewChange(kind=kind, view=_stored(name, view)))
        try:
            table: pb.Table = await self._ask_master("AlterTable", alter, call.timeout)
        except FailedPrecondition:
            # The master's answer has one code for a stale etag and for other refusals.
            if kind != pb.ViewChange.CREATE:
                check_etag(await self._find(name, call), view.etag)
            raise
        return table

    def _begun(self, metadata: Message, request: Message) -> Message:
        return metadata(original_request=request, request_time=timestamp(self._clock.now_us()))

    async def _finished(self, table: pb.Table, name: ViewName, metadata: Message, call: ServerCall) -> Message:
        metadata.finish_time.CopyFrom(timestamp(self._clock.now_us()))
        view = _shown(table.name, view_of(table, name.id), _View.FULL)
        return await self._operations.finished(view, metadata, call.timeout)


def _stored(name: ViewName, view: Message) -> pb.AuthorizedView:
    return pb.AuthorizedView(
        id=name.id,
        row_prefixes=view.subset_view.row_prefixes,
        families={
            family: pb.AuthorizedView.Qualifiers(whole=each.qualifiers, prefixes=each.qualifier_prefixes)
            for family, each in view.subset_view.family_subsets.items()
        },
        etag=view.etag,
        deletion_protection=view.deletion_protection,
    )


def _shown(table: str, view: pb.AuthorizedView, detail: int) -> Message:
    shown = _View(name=str(ViewName(table, view.id)))
    if detail in (_View.BASIC, _View.FULL):
        shown.etag, shown.deletion_protection = view.etag, view.deletion_protection
    if detail == _View.FULL:
        families = {
            family: {"qualifiers": each.whole, "qualifier_prefixes": each.prefixes}
            for family, each in view.families.items()
        }
        shown.subset_view.CopyFrom(_View.SubsetView(row_prefixes=view.row_prefixes, family_subsets=families))
    return shown
