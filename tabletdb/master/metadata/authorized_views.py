"""Changes to the authorized views in a table's record."""

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, ResourceExhausted
from tabletdb.protocol.limits import KIB, MAX_ROW_KEY_BYTES, check_size
from tabletdb.protocol.names import TableName, check_view_id
from tabletdb.protocol.subset import check_etag, view_of

# Every tablet of a table stores its record, views and all.
MAX_VIEWS = 1_000
MAX_VIEW_BYTES = 16 * KIB
MAX_VIEWS_BYTES = 256 * KIB


def change_view(table: pb.Table, change: pb.ViewChange) -> None:
    """`table` already has its new version, which makes the etag."""
    name, wanted = TableName.parse(table.name), change.view
    if name.is_snapshot:
        raise FailedPrecondition("a snapshot cannot have authorized views")
    check_view_id(wanted.id)
    if change.kind == pb.ViewChange.CREATE:
        if any(view.id == wanted.id for view in table.views):
            raise AlreadyExists(f"authorized view {wanted.id} of table {name.id} already exists")
        _define(table, table.views.add(), wanted)
        table.views.sort(key=lambda view: view.id)
    elif change.kind == pb.ViewChange.REPLACE:
        check_etag(view := view_of(table, wanted.id), wanted.etag)
        _define(table, view, wanted)
    elif change.kind == pb.ViewChange.DELETE:
        check_etag(view := view_of(table, wanted.id), wanted.etag)
        if view.deletion_protection:
            raise FailedPrecondition(f"authorized view {view.id} is protected against deletion")
        table.views.remove(view)
    else:
        raise InvalidArgument(f"a change of kind {change.kind} is unknown")


def _define(table: pb.Table, view: pb.AuthorizedView, wanted: pb.AuthorizedView) -> None:
    table_id = TableName.parse(table.name).id
    for prefix in wanted.row_prefixes:
        check_size("a row prefix", len(prefix), MAX_ROW_KEY_BYTES)
    # A view goes by name, so one that it already has may since have been dropped.
    known = {*view.families, *(family.name for family in table.families)}
    for family in sorted(wanted.families):
        if family not in known:
            raise NotFound(f"table {table_id} has no column family {family[:80]!r}")
    check_size("the authorized view", _size(wanted), MAX_VIEW_BYTES)
    view.CopyFrom(wanted)
    view.etag = f"{table.id}-{table.version}"
    if len(table.views) > MAX_VIEWS or sum(map(_size, table.views)) > MAX_VIEWS_BYTES:
        raise ResourceExhausted(
            f"table {table_id} has no room for the authorized view: "
            f"the limit is {MAX_VIEWS:,} views, of {MAX_VIEWS_BYTES // KIB} KiB together"
        )


def _size(view: pb.AuthorizedView) -> int:
    """Of what it defines, so that lifting its protection never meets a limit."""
    return pb.AuthorizedView(row_prefixes=view.row_prefixes, families=view.families).ByteSize()
