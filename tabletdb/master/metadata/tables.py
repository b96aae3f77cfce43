"""Creating, changing, cloning and dropping tables, as pure changes to METADATA. A resent request changes nothing."""

import copy
from collections.abc import Iterable, MutableSequence, Sequence
from itertools import pairwise

from tabletdb.master.metadata import history, links
from tabletdb.master.metadata.authorized_views import change_view
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.metadata.transitions import note
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import admin
from tabletdb.protocol.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, ResourceExhausted
from tabletdb.protocol.limits import MAX_FAMILIES, MAX_GROUPS, MAX_SPLITS, MAX_TABLES_PER_INSTANCE, check_row_key
from tabletdb.protocol.names import TableName, check_family_name
from tabletdb.protocol.schema import Schema, aggregate_of, check_unprotected, expiries_of

_REQUESTS_REMEMBERED, _REQUESTS_REMEMBERED_BY_CLUSTER = 32, 128


def create(catalog: Catalog, request: pb.CreateTableRequest, now_us: int) -> Change:
    wanted = request.table
    if is_done(catalog, wanted.name, request.request_id):
        return Change()
    if TableName.parse(wanted.name).is_snapshot:
        raise InvalidArgument("a snapshot can only be made from a table")
    check_name_is_free(catalog, wanted.name)
    tablets = tablets_between(request.splits)
    table = pb.Table(
        name=wanted.name,
        next_family_id=1,
        millisecond_timestamps=wanted.millisecond_timestamps,
        deletion_protection=wanted.deletion_protection,
        annotations=wanted.annotations,
    )
    for family in wanted.families:
        _add_family(table, family)
    _check_groups(table)
    history.set_window(table, wanted.history_us, now_us)
    return introduce(catalog, table, tablets, request.request_id, now_us, "with its table")


def tablets_between(splits: Sequence[bytes]) -> list[pb.Tablet]:
    if len(splits) > MAX_SPLITS:
        raise InvalidArgument(f"the request has {len(splits):,} split keys; the limit is {MAX_SPLITS:,}")
    for key in splits:
        check_row_key(key)
    return [pb.Tablet(start=start, end=end) for start, end in pairwise([b"", *sorted(set(splits)), b""])]


def alter(catalog: Catalog, request: pb.AlterTableRequest, now_us: int) -> Change:
    if is_done(catalog, request.table, request.request_id):
        return Change()
    table = copy.copy(before := writable_table(catalog, request.table))
    if request.changes and TableName.parse(table.name).is_snapshot:
        raise FailedPrecondition("a snapshot's column families cannot be changed")
    for change in request.changes:
        _change_family(table, change)
    _check_groups(table)
    if request.HasField("deletion_protection"):
        table.deletion_protection = request.deletion_protection
    if request.HasField("expires_us"):
        if not TableName.parse(table.name).is_snapshot:
            raise InvalidArgument("only a snapshot can expire")
        table.expires_us = request.expires_us
    if request.HasField("history_us"):
        history.set_window(table, request.history_us, now_us)
    for key, value in request.annotations.items():
        table.annotations[key] = value
        if not value:
            del table.annotations[key]
    table.version += 1
    links.check_alteration(before, table)
    if table.replication.site and links.shared_schema(table) != links.shared_schema(before):
        table.replication.schema_version += 1
    if request.HasField("view_change"):
        change_view(table, request.view_change)
    _note_done(request.request_id, table, cluster := copy.copy(catalog.cluster))
    altered = history.altered(catalog, before, table, now_us)
    altered.put.append(cluster)
    return altered


def drop(catalog: Catalog, request: pb.DropTableRequest) -> Change:
    """For good."""
    if is_remembered(catalog, request.request_id):
        return Change()
    table = writable_table(catalog, request.table)
    check_unprotected(table)
    gone = [table, *catalog.tablets_of(table.id), *links.credentials_of(catalog, table.replication.links)]
    return Change([cluster_remembering(catalog, request.request_id)], gone)


def is_remembered(catalog: Catalog, request_id: bytes) -> bool:
    """For the requests that take a name from a table or give it one, and so have no table to remember them."""
    return bool(request_id) and request_id in catalog.cluster.drop_request_ids


def cluster_remembering(catalog: Catalog, request_id: bytes) -> pb.ClusterRecord:
    cluster = copy.copy(catalog.cluster)
    _remember(cluster.drop_request_ids, request_id)
    return cluster


def clone(catalog: Catalog, source: pb.BackupRecord, request: pb.CloneTableRequest, now_us: int) -> Change:
    """A new table or snapshot whose tablets name the files of the source's checkpoints."""
    if is_done(catalog, request.name, request.request_id):
        return Change()
    check_name_is_free(catalog, request.name)
    is_snapshot = TableName.parse(request.name).is_snapshot
    table = pb.Table(
        name=request.name,
        families=source.table.families,
        next_family_id=source.table.next_family_id,
        millisecond_timestamps=source.table.millisecond_timestamps,
        origin=source.table.origin,
        expires_us=request.expires_us if is_snapshot else 0,
        annotations=request.annotations,
    )
    if request.without_age_rules:
        for family in table.families:
            family.gc_rule = _without_ages(family.gc_rule)
    tablets = [
        pb.Tablet(
            start=tablet.start,
            end=tablet.end,
            start_cause=tablet.start_cause,
            checkpoint=tablet.checkpoint,
            merge_source=tablet.merge_source if tablet.HasField("merge_source") else None,
            redo=tablet.redo if tablet.HasField("redo") else None,
        )
        for tablet in source.tablets
    ]
    detail = f"from {TableName.parse(source.table.name).id}"
    return introduce(catalog, table, tablets, request.request_id, now_us, detail)


def contents_of(catalog: Catalog, name: str, started_us: int, now_us: int) -> pb.BackupRecord:
    """A snapshot, or a table as of its committed checkpoints, with `origin` saying which moment that is."""
    table = catalog.table(name)
    record = pb.BackupRecord(table=table, tablets=catalog.tablets_of(table.id))
    if TableName.parse(name).is_snapshot:
        record.table.origin.snapshot = name
    else:
        size = sum(tablet.checkpoint.bytes + tablet.merge_source.checkpoint.bytes for tablet in record.tablets)
        record.table.origin.CopyFrom(pb.Origin(table=name, started_us=started_us, finished_us=now_us, bytes=size))
    return record


def is_done(catalog: Catalog, name: str, request_id: bytes) -> bool:
    """Also if its table has since been dropped or renamed, as a server that wakes from a pause may not know."""
    table = catalog.tables_by_name.get(name)
    return request_id in catalog.cluster.request_ids or bool(table and request_id in table.request_ids)


def writable_table(catalog: Catalog, name: str) -> pb.Table:
    if TableName.parse(name).is_metadata:
        raise FailedPrecondition("METADATA is read-only, and is kept by the master alone")
    return catalog.table(name)


def check_name_is_free(catalog: Catalog, name: str) -> None:
    parsed = TableName.parse(name)
    if parsed.is_metadata or name in catalog.tables_by_name:
        raise AlreadyExists(f"{parsed.kind} {parsed.id} already exists")
    prefix = parsed.prefix
    if sum(other.startswith(prefix) for other in catalog.tables_by_name) >= MAX_TABLES_PER_INSTANCE:
        raise ResourceExhausted(f"the instance has reached the limit of {MAX_TABLES_PER_INSTANCE:,} {parsed.kind}s")


def reserve_ids(catalog: Catalog, count: int) -> tuple[pb.ClusterRecord, range]:
    cluster = copy.copy(catalog.cluster)
    cluster.next_id += count
    return cluster, range(catalog.cluster.next_id, cluster.next_id)


def introduce(
    catalog: Catalog, table: pb.Table, tablets: list[pb.Tablet], request_id: bytes, now_us: int, detail: str
) -> Change:
    cluster, ids = reserve_ids(catalog, 1 + len(tablets))
    table.id, table.version, table.created_us = ids[0], 1, now_us
    _note_done(request_id, table, cluster)
    Schema(table)  # No server must ever be sent a schema that it cannot read.
    for tablet_id, tablet in zip(ids[1:], tablets, strict=True):
        tablet.id, tablet.table = tablet_id, table.id
        note(tablet, now_us, "created", detail)
    return Change([cluster, table, *tablets])


def _note_done(request_id: bytes, table: pb.Table, cluster: pb.ClusterRecord) -> None:
    _remember(table.request_ids, request_id)
    _remember(cluster.request_ids, request_id, _REQUESTS_REMEMBERED_BY_CLUSTER)


def _remember(request_ids: MutableSequence[bytes], request_id: bytes, most: int = _REQUESTS_REMEMBERED) -> None:
    if request_id:
        request_ids.append(request_id[:64])
        del request_ids[:-most]


def _add_family(table: pb.Table, family: pb.Family) -> None:
    check_family_name(family.name)
    expiries_of(family.gc_rule)
    aggregate_of(family.value_type)
    if _find(table.families, family.name):
        raise AlreadyExists(f"column family {family.name!r} already exists")
    if len(table.families) >= MAX_FAMILIES:
        raise InvalidArgument(f"too many column_families: the limit is {MAX_FAMILIES:,} for a table")
    table.families.append(family)
    table.families[-1].id = table.next_family_id
    table.next_family_id += 1


def _change_family(table: pb.Table, change: pb.FamilyChange) -> None:
    if change.kind == pb.FamilyChange.CREATE:
        _add_family(table, change.family)
    elif not (family := _find(table.families, change.family.name)):
        raise NotFound(f"table {TableName.parse(table.name).id} has no column family {change.family.name[:80]!r}")
    elif change.kind == pb.FamilyChange.SET_GC_RULE:
        if expiries_of(change.family.gc_rule) and change.keep_intersection:
            _check_no_intersection(family)
        family.gc_rule = change.family.gc_rule
    elif change.kind == pb.FamilyChange.SET_VALUE_TYPE:
        if aggregate_of(change.family.value_type) != aggregate_of(family.value_type):
            raise InvalidArgument("Immutable fields 'value_type.aggregate_type' cannot be updated")
        family.value_type = change.family.value_type
    elif change.kind == pb.FamilyChange.SET_GROUP:
        family.group = change.family.group
    elif change.kind != pb.FamilyChange.DROP:
        raise InvalidArgument(f"a change of kind {change.kind} is unknown")
    elif table.deletion_protection:
        raise FailedPrecondition(f"table {TableName.parse(table.name).id} is protected against deletion")
    else:
        table.families.remove(family)


def _check_groups(table: pb.Table) -> None:
    groups = sorted({family.group for family in table.families if family.group})
    for group in groups:
        check_family_name(group, "group")
    if len(groups) > MAX_GROUPS:
        raise InvalidArgument(f"too many locality groups: the limit is {MAX_GROUPS} for a table")


def _check_no_intersection(family: pb.Family) -> None:
    if any(expiry.versions and expiry.age_us for expiry in expiries_of(family.gc_rule)):
        raise FailedPrecondition(
            f"column family {family.name!r} deletes only what is past both an age and a number of versions, which a "
            "Family cannot say: change one limit with FamilyInfo.with_limits, or first lift the rule with Family()"
        )


def _find(families: Iterable[pb.Family], name: str) -> pb.Family | None:
    return next((family for family in families if family.name == name), None)


def _without_ages(gc_rule: bytes) -> bytes:
    """The rule with every age taken as never reached."""
    expiries = expiries_of(gc_rule)
    if not any(expiry.age_us for expiry in expiries):
        return gc_rule
    counts = [expiry.versions for expiry in expiries if not expiry.age_us]
    return bytes(admin.GcRule(max_num_versions=min(counts)).SerializeToString()) if counts else b""
