"""What a table's links ask of every other change to METADATA.

Invariant: a link's token and secret go no later than the link does, or than its table loses its name. Until then even a
broken link has them, so that its two ends can tell each other that it is broken.
"""

import copy
from collections.abc import Iterable

from tabletdb.master.metadata.catalog import Catalog, Change, Record
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition
from tabletdb.protocol.names import TableName
from tabletdb.protocol.replication import Role, token_name
from tabletdb.protocol.schema import ROW_KEY_SCHEMA, Schema, could_reveal

_STOP = "end that first with `replicate --stop`"


def working(table: pb.Table) -> list[pb.Link]:
    return [link for link in table.replication.links if not link.broken]


def find(table: pb.Table, link_id: int) -> pb.Link | None:
    return next((link for link in table.replication.links if link.id == link_id), None)


def next_version(table: pb.Table) -> pb.Table:
    """A copy to change, which the table's tablets will adopt."""
    changed = copy.copy(table)
    changed.version += 1
    return changed


def break_all(table: pb.Table, reason: str) -> None:
    """In place."""
    for link in working(table):
        link.broken = reason


def with_link_broken(table: pb.Table, link_id: int, reason: str) -> Change:
    changed = next_version(table)
    if not (link := find(changed, link_id)) or link.broken:
        return Change()
    link.broken = reason
    return Change([changed])


def credentials_of(catalog: Catalog, links: Iterable[pb.Link]) -> list[Record]:
    pairs = ((catalog.tokens.get(token_name(link.id)), catalog.link_secrets.get(link.id)) for link in links)
    return [record for pair in pairs for record in pair if record]


def revoke(catalog: Catalog, name: str) -> Change:
    """A link cannot work without its token."""
    change = Change(delete=[token for token in catalog.tokens.values() if token.name == name])
    for table in catalog.tables.values():
        for link in table.replication.links:
            if change.delete and token_name(link.id) == name:
                change.put += with_link_broken(table, link.id, "its token was revoked").put
    return change


def shared_schema(table: pb.Table) -> pb.Table:
    """What is the same at every site, and changes only at the home."""
    shared = pb.Table(families=table.families, next_family_id=table.next_family_id)
    if key_schema := table.annotations.get(ROW_KEY_SCHEMA):
        shared.annotations[ROW_KEY_SCHEMA] = key_schema
    return shared


def check_alteration(old: pb.Table, new: pb.Table) -> None:
    role, name = Role(old), TableName.parse(old.name).id
    if role.sends_over and not new.history_us:
        raise FailedPrecondition(
            f"the history of table {name} is the backlog of its link to {role.sends_over[0].address}: {_STOP}"
        )
    if shared_schema(old) != shared_schema(new):
        role.check_is_home("changes to the families or the row key schema")
        if role.is_two_way:
            _check_rules_converge(Schema(old), Schema(new))


def check_can_be_renamed(table: pb.Table) -> None:
    for link in working(table):
        name = TableName.parse(table.name).id
        raise FailedPrecondition(f"table {name} is linked to a table of that name at {link.address}: {_STOP}")


def _check_rules_converge(old: Schema, new: Schema) -> None:
    two_way = f"while table {old.name.id} is replicated both ways"
    if could_reveal(old, new):
        raise FailedPrecondition(
            f"a family's rule cannot be relaxed {two_way}, since the sites have purged different versions: {_STOP}"
        )
    for family in new.by_id.values():
        before = old.by_id.get(family.id, family)
        if any(expiry.versions for expiry in family.expiries) and not any(e.versions for e in before.expiries):
            raise FailedPrecondition(
                f"column family {family.name!r} cannot get its first limit on versions {two_way}, "
                f"since deletes that are under way would leave the sites different: {_STOP}"
            )
