"""What each call asks of its caller's rights. A call that is not named here needs admin on everything.

A method's `Rule` comes first. Then a call on a tablet passes `permit_call`, and a call to the master `handle_for`.
"""

import copy
from collections.abc import Awaitable, Callable, Iterable
from operator import attrgetter
from typing import Any

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import ADMIN, CLUSTER, READ, REPLICATE, WHOLE_TABLE, WRITE, Rights, governing_table
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument, NotFound, PermissionDenied, TabletDBError
from tabletdb.protocol.limits import MAX_FILTER_BYTES, check_size
from tabletdb.protocol.names import TableName, ViewName
from tabletdb.protocol.schema import Schema, parse
from tabletdb.protocol.subset import Subset
from tabletdb.tabletserver.frontend.named_columns import families_in, named_in
from tabletdb.tabletserver.tablets.scope import Scope, with_only

Handle = Callable[[str, Any, float], Awaitable[Any]]
# Refuses a request that these rights do not cover.
Rule = Callable[[Rights, Message], None]

_TABLE_ADMIN = (
    *("DropTable", "UndropTable", "RenameTable", "CloneTable", "Promote"),
    *("ListTablets", "Split", "Merge", "Compact"),
)

_EVERYTHING = Scope()


def any_token(rights: Rights, request: Message) -> None:
    """The rule of a method that needs no right, or checks for itself."""


def admin_of_all(rights: Rights, request: Message) -> None:
    rights.require_admin()


def admin_of_some(rights: Rights, request: Message) -> None:
    """For a backup, whose table is not known until it has been looked up."""
    if all(grant.right != ADMIN for grant in rights.token.grants):
        rights.require_admin()


def on_table(field: str, right: "pb.Grant.Right | None" = None) -> Rule:
    """The right, or else any right, on some family of the table that the field names."""
    table_of = attrgetter(field)
    return lambda rights, request: _require_some(rights, table_of(request), right)


def admin_of_new_table(rights: Rights, request: Message) -> None:
    _require_some(rights, f"{request.parent}/tables/{request.table_id}", ADMIN)


def admin_of_views(field: str) -> Rule:
    """Of all of the table that the field names, or whose authorized view it names."""
    name_of = attrgetter(field)

    def rule(rights: Rights, request: Message) -> None:
        table = name_of(request).partition("/authorizedViews/")[0]
        _require_some(rights, table, ADMIN)
        rights.require(ADMIN, table)

    return rule


def _on_rows(right: "pb.Grant.Right") -> Rule:
    def rule(rights: Rights, request: Message) -> None:
        if request.authorized_view_name and not request.table_name:
            view = ViewName.parse(request.authorized_view_name)
            if not rights.through(view.id).families(right, view.table):
                needed, table = pb.Grant.Right.Name(right).lower(), TableName.parse(view.table)
                raise rights.denial(f"{needed} on table {table.id}, or on its authorized view {view.id}")
        else:
            _require_some(rights, request.table_name, right)

    return rule


reader, writer = _on_rows(READ), _on_rows(WRITE)


def refuse_views(request: Message) -> None:
    """Our own calls name tablets, so their answers would tell a view's holder how the rest of its table is divided."""
    calls = request.calls if isinstance(request, pb.Calls) else [request] if isinstance(request, pb.Call) else []
    if any(call.view for call in calls):
        raise PermissionDenied("an authorized view is reached only through Google's API")


def _require_some(rights: Rights, table: str, right: "pb.Grant.Right | None") -> None:
    try:
        can_be_granted = not TableName.parse(table).is_metadata
    except InvalidArgument:
        can_be_granted = False
    if can_be_granted:
        rights.require_some(table, right)
    else:
        rights.require_admin()


def permit_call(rights: Rights, schema: Schema, call: pb.Call) -> Scope:
    """Refuse the call, or say what it may reach."""
    if call.method == pb.Call.SHIP:
        # Parsed rather than peeked at, since of two values for a field the last counts.
        rights.require_peer(schema.table.name, parse(pb.ShipmentHead, call.request, "the Shipment").link)
        return Scope()
    if not (view := call.view) and rights is CLUSTER:
        return _EVERYTHING
    families = None if rights.is_admin else _readable_families(rights.through(view), schema, call)
    return Scope(families, rights.labels, _subset_for(schema, call) if view else None)


def _subset_for(schema: Schema, call: pb.Call) -> Subset:
    subset = schema.subset_of(call.view)
    if call.method == pb.Call.READ_CHANGES:
        raise PermissionDenied("changes cannot be read through an authorized view")
    if call.method == pb.Call.CHECK_AND_MUTATE_ROW:
        # A condition that could not see what it tests would fail wrongly.
        request = parse(v2.CheckAndMutateRowRequest, call.request, "the CheckAndMutateRowRequest")
        check_size("predicate_filter", request.predicate_filter.ByteSize(), MAX_FILTER_BYTES)
        for named in set(named_in(request.predicate_filter)):
            subset.require_some(*named)
    return subset


def _readable_families(rights: Rights, schema: Schema, call: pb.Call) -> frozenset[str] | None:
    table = governing_table(schema.table)
    _keep_origin_unnamed(rights, schema.name, table)
    readable, writable = rights.families(READ, table), rights.families(WRITE, table)
    if WHOLE_TABLE in readable and (WHOLE_TABLE in writable or call.method == pb.Call.READ_ROWS):
        return None
    if call.method == pb.Call.PROGRESS:
        rights.require_some(table)
        return frozenset()
    reads: Iterable[str] = ()
    writes: Iterable[str] = ()
    rights.require_some(
        table, READ if call.method in (pb.Call.READ_ROWS, pb.Call.SAMPLE, pb.Call.READ_CHANGES) else WRITE
    )
    if call.method == pb.Call.READ_ROWS:
        reads = families_in(parse(v2.ReadRowsRequest, call.request, "the ReadRowsRequest").filter)
    elif call.method == pb.Call.MUTATE_ROWS and WHOLE_TABLE not in writable:
        entries = parse(v2.MutateRowsRequest, call.request, "the MutateRowsRequest").entries
        writes = {_changed_by(mutation) for entry in entries for mutation in entry.mutations}
    elif call.method == pb.Call.CHECK_AND_MUTATE_ROW:
        request = parse(v2.CheckAndMutateRowRequest, call.request, "the CheckAndMutateRowRequest")
        writes = {_changed_by(mutation) for mutation in (*request.true_mutations, *request.false_mutations)}
        # A condition that could not see what it guards would hold or fail wrongly.
        reads = {*writes, *families_in(request.predicate_filter)}
    elif call.method == pb.Call.READ_MODIFY_WRITE_ROW:
        rules = parse(v2.ReadModifyWriteRowRequest, call.request, "the ReadModifyWriteRowRequest").rules
        reads = writes = {rule.family_name for rule in rules}
    elif call.method == pb.Call.DELETE_RANGE:
        # Its answer counts the rows and names the last.
        reads = writes = [WHOLE_TABLE]
    for right, families in ((WRITE, writes), (READ, reads)):
        for family in sorted(families):
            rights.require(right, table, family)
    return None if WHOLE_TABLE in readable else frozenset(readable)


def readable_part(rights: Rights, table: pb.Table) -> pb.Table:
    """With only the families that the caller may read, which must be some."""
    _require_some(rights, governing_table(table), READ)
    readable = rights.families(READ, governing_table(table))
    return _with_only(table, readable)


async def handle_for(rights: Rights, handle: Handle, method: str, request: Any, timeout: float) -> Any:
    """Locate or an Admin call, refused or answered with only what the caller may know."""
    if method in ("FollowSchema", "EndLink"):
        rights.require_peer(request.table, request.link)
        return await handle(method, request, timeout)
    if rights.is_admin:
        return await handle(method, request, timeout)
    if method == "ListLinks" and not request.table:
        infos = (await handle(method, request, timeout)).links
        return pb.LinkInfos(links=[info for info in infos if rights.known_families(info.table)])
    if method == "ListTables":
        tables = (await handle(method, request, timeout)).tables
        return pb.Tables(tables=[_seen(rights, t) for t in tables if rights.known_families(governing_table(t))])
    if method == "ListDroppedTables":
        known = [
            each for each in (await handle(method, request, timeout)).tables if rights.known_families(each.table.name)
        ]
        for each in known:
            each.table.CopyFrom(_seen(rights, each.table))
        return pb.DroppedTableInfos(tables=known)
    if method == "ListBusyTablets":
        own = [table for table in request.tables if WHOLE_TABLE in rights.families(ADMIN, table)]
        busy = await handle(method, pb.BusyTabletsRequest(tables=own, tablets=request.tablets), timeout)
        return busy if busy.tablets else pb.BusyTablets()
    if method == "CreateTable":
        rights.require(ADMIN, request.table.name)
    elif method == "Locate" and TableName.parse(request.table).is_metadata:
        pass  # It tells only of the servers, which is how a client connects.
    elif method == "Locate" and rights.families(REPLICATE, request.table):
        pass  # A peer ships straight to the tablets.
    elif method in ("Locate", "GetTable", "ListLinks", "AlterTable", *_TABLE_ADMIN):
        table = await _governing(handle, request.table, timeout)
        _keep_origin_unnamed(rights, TableName.parse(request.table), table)
        _permit_on_table(rights, method, request, table)
    else:
        rights.require_admin()
    try:
        response = await handle(method, request, timeout)
    except NotFound as error:
        raise without_hints(error) from None
    if isinstance(response, pb.Locations) and not TableName.parse(request.table).is_metadata:
        return pb.Locations(table=_seen(rights, response.table), tablets=response.tablets, servers=response.servers)
    return _seen(rights, response) if isinstance(response, pb.Table) else response


def without_hints(error: TabletDBError) -> TabletDBError:
    """Where the master finds no such table, it goes on to tell of other tables."""
    is_masters = isinstance(error, NotFound) and str(error).startswith("no such ")
    return NotFound(str(error).partition(";")[0]) if is_masters else error


def _keep_origin_unnamed(rights: Rights, name: TableName, governing: str) -> None:
    """Other refusals name the governing table, which only a token with a grant on it may know of."""
    if name.is_snapshot and not rights.known_families(governing):
        raise rights.denial(f"a grant on the table that snapshot {name.id} was made from")


def _permit_on_table(rights: Rights, method: str, request: Any, table: str) -> None:
    if method in _TABLE_ADMIN:
        rights.require(ADMIN, table)
        if method == "CloneTable" and not TableName.parse(request.name).is_snapshot:
            rights.require(ADMIN, request.name)
        elif method in ("UndropTable", "RenameTable") and request.name:
            # Grants go by name, so the table comes under those of its new one.
            rights.require(ADMIN, request.name)
    elif method == "AlterTable":
        only_families = pb.AlterTableRequest(
            table=request.table, changes=request.changes, request_id=request.request_id
        )
        for family in [change.family.name for change in request.changes if request == only_families] or [WHOLE_TABLE]:
            rights.require(ADMIN, table, family)
    else:
        rights.require_some(table)


async def _governing(handle: Handle, name: str, timeout: float) -> str:
    parsed = TableName.parse(name)
    if parsed.is_metadata:
        raise PermissionDenied("METADATA needs admin on '*'")
    if not parsed.is_snapshot:
        return name
    try:
        return governing_table(await handle("GetTable", pb.TableRequest(table=name), timeout))
    except NotFound:
        raise NotFound(f"no such snapshot: {parsed.id}") from None


def _seen(rights: Rights, table: pb.Table) -> pb.Table:
    name = governing_table(table)
    is_its_admin = WHOLE_TABLE in rights.families(ADMIN, name)
    seen = copy.copy(table) if is_its_admin else _with_only(table, rights.known_families(name))
    if table.HasField("replication"):
        seen.replication.CopyFrom(_seen_of_replication(rights, table))
    return seen


def _seen_of_replication(rights: Rights, table: pb.Table) -> pb.Replication:
    """What ListLinks and refusals tell, and nothing of the peers' servers. A peer sees only its own link."""
    seen = copy.copy(table.replication)
    del seen.links[:]
    seen.site, seen.origin = 0, ""
    for link in table.replication.links:
        if rights.known_families(table.name) or rights.is_peer(table.name, link.id):
            seen.links.append(link)
            for field in ("table", "servers", "cluster"):
                seen.links[-1].ClearField(field)
    return seen


def _with_only(table: pb.Table, families: set[str]) -> pb.Table:
    """And without its authorized views."""
    return with_only(table, {family.name for family in table.families} if WHOLE_TABLE in families else families)


def _changed_by(mutation: Message) -> str:
    kind = mutation.WhichOneof("mutation")
    return WHOLE_TABLE if kind in (None, "delete_from_row") else str(getattr(mutation, kind).family_name)
