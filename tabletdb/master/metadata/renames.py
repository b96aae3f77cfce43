"""Renaming a table, as one pure change to METADATA. A resent request changes nothing."""

from tabletdb.master.metadata import dropped, links, tables
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.metadata.loads import with_loads_dropped
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.names import TableName


def replaced_by(catalog: Catalog, request: pb.RenameTableRequest) -> pb.Table | None:
    """The table that the rename would drop. Raises if the rename would be refused."""
    if tables.is_remembered(catalog, request.request_id):
        return None
    old, new = TableName.parse(request.table), TableName.parse(request.name)
    if old.is_snapshot or new.is_snapshot:
        raise InvalidArgument("only a table can be renamed, and only to a table's name")
    # To those who use its present name, it is dropped.
    links.check_can_be_renamed(dropped.droppable(catalog, request.table))
    if old == new:
        raise InvalidArgument(f"table {old.id} has that name already")
    is_taken = request.name in catalog.tables_by_name
    if is_taken and request.replace:
        return dropped.droppable(catalog, request.name)
    # Within its instance it needs no room for one more table.
    if is_taken or new.is_metadata or new.prefix != old.prefix:
        tables.check_name_is_free(catalog, request.name)
    return None


def rename(catalog: Catalog, request: pb.RenameTableRequest, now_us: int) -> Change:
    """Raises NotServed while a table that it replaces is still served. Loads go by name, so both tables' end."""
    if tables.is_remembered(catalog, request.request_id):
        return Change()
    replaced, table = replaced_by(catalog, request), catalog.table(request.table)
    change = dropped.set_aside(catalog, replaced, now_us) if replaced else Change()
    change.delete += [table, *links.credentials_of(catalog, table.replication.links)]
    change.put += [tables.cluster_remembering(catalog, request.request_id), dropped.under_name(table, request.name)]
    return with_loads_dropped(catalog, change)
