"""What a call asks of its caller's rights before anything else is done. Admin on everything passes every rule.

The tablets and `tabletserver.permissions` then check families and backups, and filter what lists show.
"""

from operator import attrgetter

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import ADMIN, READ, WRITE, Rights
from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.names import TableName
from tabletdb.tabletserver.frontend.dispatcher import Rule
from tabletdb.tabletserver.frontend.rights import any_token as any_token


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


reader = on_table("table_name", READ)
writer = on_table("table_name", WRITE)


def _require_some(rights: Rights, table: str, right: "pb.Grant.Right | None") -> None:
    try:
        can_be_granted = not TableName.parse(table).is_metadata
    except InvalidArgument:
        can_be_granted = False
    if can_be_granted:
        rights.require_some(table, right)
    else:
        rights.require_admin()
