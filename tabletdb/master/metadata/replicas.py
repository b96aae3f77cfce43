"""A link's life at either end, as pure changes to METADATA. A resent request changes nothing.

    the replica is created with its end --> the source adds its end --> working
    working --trimmed backlog, repair, drop, revoked token, or the other end says so--> broken
    working or broken --stop, or a new copy--> gone; but a replica's end stays, broken, until it has been promoted

Invariant: a table has at most one link to each cluster.
"""

import copy

from tabletdb.master.metadata import dropped, history, links, tables
from tabletdb.master.metadata.catalog import Catalog, Change, Record
from tabletdb.master.metadata.loads import with_loads_dropped
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import AlreadyExists, FailedPrecondition, InvalidArgument
from tabletdb.protocol.names import TableName
from tabletdb.protocol.replication import Role, token_name
from tabletdb.protocol.schema import ROW_KEY_SCHEMA, Schema

_LONGEST_REASON = 500


def has_replica(catalog: Catalog, request: pb.CreateReplicaRequest) -> bool:
    return bool(links.find(catalog.tables_by_name.get(request.table.name, pb.Table()), request.link.id))


def in_the_way(catalog: Catalog, request: pb.CreateReplicaRequest) -> pb.Table | None:
    """The earlier replica that a new one replaces. Raises if it could not."""
    name = request.table.name
    if TableName.parse(name).is_snapshot or not (request.link.id and request.link.is_source):
        raise InvalidArgument("a replica is a table, with a link to its source")
    old = catalog.tables_by_name.get(name)
    if not old or not (source := Role(old).source) or source.id != request.replaces:
        tables.check_name_is_free(catalog, name)
        return None
    if request.old_replica:
        tables.check_name_is_free(catalog, request.old_replica)
    elif source.two_way and not old.replication.is_copying:
        raise AlreadyExists(f"table {TableName.parse(name).id} has taken writes meanwhile")
    return dropped.droppable(catalog, name)


def create_replica(catalog: Catalog, request: pb.CreateReplicaRequest, site: int, now_us: int) -> Change:
    """Raises NotServed while an earlier replica that it drops is still served."""
    if has_replica(catalog, request):
        return Change()
    old, source = in_the_way(catalog, request), request.table
    table = links.shared_schema(source)
    table.name, table.millisecond_timestamps = source.name, source.millisecond_timestamps
    table.replication.CopyFrom(
        pb.Replication(
            links=[request.link], schema_version=source.replication.schema_version, site=site, is_copying=True
        )
    )
    table.replication.origin, table.replication.links[0].created_us = source.replication.origin, now_us
    if request.link.two_way:
        history.set_window(table, source.history_us, now_us)
    change = _make_way(catalog, old, request.old_replica, now_us) if old else Change()
    tablets = tables.tablets_between(request.splits)
    change.put += tables.introduce(catalog, table, tablets, b"", now_us, f"as a replica of {request.link.address}").put
    change.put += _credentials(catalog, table, request, now_us)
    return change


def add_link(catalog: Catalog, request: pb.AddLinkRequest, site: int, now_us: int) -> Change:
    """For a link that is there, it lengthens the backlog and notes how the peer is now reached."""
    before, wanted = tables.writable_table(catalog, request.table.name), request.link
    table, change = copy.copy(before), Change()
    if link := links.find(table, wanted.id):
        link.address, link.servers[:] = wanted.address, wanted.servers
        if (secret := catalog.link_secrets.get(link.id)) and secret.ca != request.secret.ca:
            change.put.append(pb.LinkSecret(link=link.id, token=secret.token, ca=request.secret.ca))
    else:
        _check_can_be_source(before, request)
        dead = [link for link in before.replication.links if link.cluster == wanted.cluster]
        for link in dead:
            table.replication.links.remove(link)
        table.replication.links.append(wanted)
        table.replication.links[-1].created_us, table.replication.links[-1].is_sending_copy = now_us, True
        table.replication.site = table.replication.site or site
        change = Change(_credentials(catalog, table, request, now_us), links.credentials_of(catalog, dead))
    if request.backlog_us:
        history.set_window(copy.copy(table), request.backlog_us, now_us)  # Even one that is not needed must be valid.
    if request.backlog_us > table.history_us:
        history.set_window(table, request.backlog_us, now_us)
    if table != before:
        change.put.append(links.next_version(table))
    return change


def follow_schema(catalog: Catalog, request: pb.FollowSchemaRequest, now_us: int) -> Change:
    before, schema = tables.writable_table(catalog, request.table), request.schema
    table = links.next_version(before)
    if not (link := links.find(table, request.link)) or not link.is_source or link.broken:
        raise FailedPrecondition(f"table {TableName.parse(table.name).id} takes no schema over this link")
    if schema.replication.schema_version <= table.replication.schema_version:
        return Change()
    del table.families[:]
    table.annotations.pop(ROW_KEY_SCHEMA, None)
    table.MergeFrom(links.shared_schema(schema))
    table.replication.schema_version = schema.replication.schema_version
    if schema.replication.links:
        link.home = above.home if (above := Role(schema).source) else link.address
    Schema(table)  # No server must ever be sent a schema that it cannot read.
    return history.altered(catalog, before, table, now_us)


def remove_link(catalog: Catalog, request: pb.LinkRequest) -> Change:
    before = tables.writable_table(catalog, request.table)
    if not (link := links.find(before, request.link)):
        return Change()
    if link.is_source and not link.is_promoted:
        return links.with_link_broken(before, link.id, "replication was stopped")
    table = links.next_version(before)
    table.replication.links.remove(link)
    return Change([table], links.credentials_of(catalog, [link]))


def end_link(catalog: Catalog, request: pb.LinkRequest) -> Change:
    table = catalog.tables_by_name.get(request.table, pb.Table())
    reason = " ".join(request.reason[:_LONGEST_REASON].split()) or "replication was stopped"
    return links.with_link_broken(table, request.link, f"at the other site, {reason}")


def promote(catalog: Catalog, name: str) -> Change:
    table = links.next_version(tables.writable_table(catalog, name))
    link, table_id = source_link(table), TableName.parse(name).id
    if link.is_promoted:
        return Change()
    if table.replication.is_copying:
        raise FailedPrecondition(f"table {table_id} has only a part of its rows, since its first copy has not finished")
    link.is_promoted, link.broken = True, "the replica has been promoted"
    # So that its own replicas are sent the schema, and learn from that where their home now is.
    table.replication.schema_version += 1
    return Change([table])


def source_link(table: pb.Table) -> pb.Link:
    """Promoted or not."""
    for link in table.replication.links:
        if link.is_source:
            return link
    name = TableName.parse(table.name)
    raise FailedPrecondition(f"{name.kind} {name.id} is no replica, so there is nothing to promote: this is its home")


def _check_can_be_source(table: pb.Table, request: pb.AddLinkRequest) -> None:
    name, role, seen = TableName.parse(table.name), Role(table), request.table
    if name.is_snapshot:
        raise FailedPrecondition("a snapshot cannot be replicated: restore it to a table")
    role.check_readable()
    if request.link.two_way and role.is_follower and role.source:
        raise FailedPrecondition(f"table {name.id} follows {role.source.address}, so it can be replicated only one way")
    is_as_seen = (table.id, table.replication.schema_version) == (seen.id, seen.replication.schema_version)
    rivals = {link.id for link in table.replication.links if link.cluster == request.link.cluster}
    is_as_seen &= links.shared_schema(table) == links.shared_schema(seen)
    if not is_as_seen or request.is_known or rivals - set(request.replaces):
        raise AlreadyExists(f"table {name.id} has been changed by another call")


def _make_way(catalog: Catalog, old: pb.Table, name: str, now_us: int) -> Change:
    if name:
        renamed = dropped.under_name(old, name)
        links.break_all(renamed, "a new copy has taken the table's name")
        change = Change([renamed], [old, *links.credentials_of(catalog, old.replication.links)])
    elif old.replication.is_copying:
        # If it were kept, `undrop` would bring back this part of a table rather than the whole one before it.
        change = Change(delete=tables.drop(catalog, pb.DropTableRequest(table=old.name)).delete)
    else:
        change = dropped.set_aside(catalog, old, now_us)
    return with_loads_dropped(catalog, change)


def _credentials(
    catalog: Catalog, table: pb.Table, request: pb.CreateReplicaRequest | pb.AddLinkRequest, now_us: int
) -> list[Record]:
    link, records = request.link, list[Record]()
    is_known = any(links.find(other, link.id) for other in catalog.tables.values())
    if is_known or any(token.sha256 == request.token_sha256 for token in catalog.tokens.values()):
        raise InvalidArgument("a new link must have a new id and a new token")
    if request.token_sha256:
        grant = pb.Grant(right=pb.Grant.REPLICATE, table=table.name)
        records.append(
            pb.Token(name=token_name(link.id), sha256=request.token_sha256, grants=[grant], created_us=now_us)
        )
    if link.two_way or not link.is_source:
        records.append(pb.LinkSecret(link=link.id, token=request.secret.token, ca=request.secret.ca))
    return records
