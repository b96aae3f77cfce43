"""Dropped tables, as pure changes to METADATA. A resent request changes nothing.

    live --drop, or another is renamed over it--> dropped --undrop--> live
    dropped --purge, age, lack of space, or too many later drops--> gone

Invariant: a table is set aside only once every epoch of its tablets has ended. So their records hold every acknowledged
write, and none points to the open end of a live server's log. They keep their ids, by which log records name them.
"""

import copy
from collections.abc import Iterable

from tabletdb.master.metadata import history, links, tables
from tabletdb.master.metadata.catalog import Catalog, Change, Record
from tabletdb.master.metadata.loads import with_loads_dropped
from tabletdb.master.metadata.transitions import note
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import AlreadyExists, InvalidArgument, NotFound, NotServed
from tabletdb.protocol.names import TableName
from tabletdb.protocol.schema import check_unprotected

MAX_DROPPED_TABLES = 1_000
MAX_DROPPED_TABLETS = 20_000


def drop(catalog: Catalog, request: pb.DropTableRequest, now_us: int) -> Change:
    if tables.is_remembered(catalog, request.request_id):
        return Change()
    change = set_aside(catalog, droppable(catalog, request.table), now_us)
    change.put.append(tables.cluster_remembering(catalog, request.request_id))
    return with_loads_dropped(catalog, change)


def purge(catalog: Catalog, request: pb.DropTableRequest) -> Change:
    """Drop for good a snapshot or a table, and the dropped tables of its name."""
    if tables.is_remembered(catalog, request.request_id):
        return Change()
    namesakes = named(catalog, request.table)
    if request.only_dropped and not namesakes:
        raise _none_kept(request.table)
    if request.only_dropped or (namesakes and request.table not in catalog.tables_by_name):
        change = Change([tables.cluster_remembering(catalog, request.request_id)])
    else:
        change = with_loads_dropped(catalog, tables.drop(catalog, request))
    change.delete += records_of(catalog, namesakes)
    return change


def undrop(catalog: Catalog, request: pb.UndropTableRequest, now_us: int) -> Change:
    if tables.is_remembered(catalog, request.request_id):
        return Change()
    name = request.name or request.table
    if any(TableName.parse(each).is_snapshot for each in (request.table, name)):
        raise InvalidArgument("only a table can be brought back, and only as a table")
    if not (namesakes := named(catalog, request.table)):
        raise _none_kept(request.table)
    if name in catalog.tables_by_name:
        raise AlreadyExists(f"table {TableName.parse(name).id} already exists: give the dropped one another name")
    tables.check_name_is_free(catalog, name)
    table = under_name(namesakes[-1].table, name)
    history.start_anew(table, now_us)
    tablets = list(map(copy.copy, _tablets_of(catalog, namesakes[-1])))
    for tablet in tablets:
        note(tablet, now_us, "created", "by undrop")
    cluster = tables.cluster_remembering(catalog, request.request_id)
    return Change([cluster, table, *tablets], records_of(catalog, namesakes[-1:]))


def droppable(catalog: Catalog, name: str) -> pb.Table:
    check_unprotected(table := tables.writable_table(catalog, name))
    return table


def set_aside(catalog: Catalog, table: pb.Table, now_us: int) -> Change:
    """Raises NotServed while any of its tablets has an owner."""
    tablets = catalog.tablets_of(table.id)
    if any(tablet.owner for tablet in tablets):
        raise NotServed(f"table {TableName.parse(table.name).id} is still being served")
    # The latest drop of a name must look so even if the clock has gone back.
    dropped_us = max([now_us, *(earlier.dropped_us + 1 for earlier in named(catalog, table.name))])
    kept = [pb.DroppedTablet(tablet=tablet) for tablet in tablets]
    for each in kept:
        each.tablet.ClearField("plan")  # The released half of a merge that was called off has one.
    surplus = records_of(catalog, _displaced(catalog, len(tablets)))
    record = pb.DroppedTable(table=table, dropped_us=dropped_us)
    links.break_all(record.table, "the table was dropped")
    credentials = links.credentials_of(catalog, table.replication.links)
    return Change([record, *kept], [table, *tablets, *surplus, *credentials])


def under_name(table: pb.Table, name: str) -> pb.Table:
    """Its owners refuse the calls of whoever located it before."""
    named_anew = copy.copy(table)
    named_anew.name = name
    named_anew.name_epoch += 1
    named_anew.version += 1
    return named_anew


def oldest_first(catalog: Catalog) -> list[pb.DroppedTable]:
    return sorted(catalog.dropped.values(), key=lambda each: (each.dropped_us, each.table.id))


def named(catalog: Catalog, name: str) -> list[pb.DroppedTable]:
    """The oldest first."""
    return [each for each in oldest_first(catalog) if each.table.name == name]


def worth(catalog: Catalog, wanted_bytes: int) -> list[pb.DroppedTable]:
    """The oldest that together hold this much. They free less if clones or snapshots share their files."""
    chosen = []
    for each in oldest_first(catalog):
        if wanted_bytes <= 0:
            break
        chosen.append(each)
        wanted_bytes -= bytes_of(catalog, each)
    return chosen


def bytes_of(catalog: Catalog, dropped: pb.DroppedTable) -> int:
    return sum(t.checkpoint.bytes + t.merge_source.checkpoint.bytes for t in _tablets_of(catalog, dropped))


def records_of(catalog: Catalog, dropped: Iterable[pb.DroppedTable]) -> list[Record]:
    records: list[Record] = []
    for each in dropped:
        records += [each, *catalog.dropped_tablets[each.table.id].values()]
    return records


def _tablets_of(catalog: Catalog, dropped: pb.DroppedTable) -> list[pb.Tablet]:
    return [each.tablet for each in catalog.dropped_tablets[dropped.table.id].values()]


def _displaced(catalog: Catalog, new_tablets: int) -> list[pb.DroppedTable]:
    """Those that must make room for one more, which is itself kept whatever its size."""
    displaced: list[pb.DroppedTable] = []
    tablets = new_tablets + sum(map(len, catalog.dropped_tablets.values()))
    for each in oldest_first(catalog):
        if len(catalog.dropped) - len(displaced) < MAX_DROPPED_TABLES and tablets <= MAX_DROPPED_TABLETS:
            break
        displaced.append(each)
        tablets -= len(catalog.dropped_tablets[each.table.id])
    return displaced


def _none_kept(name: str) -> NotFound:
    return NotFound(f"no dropped table {TableName.parse(name).id} is kept: there was none, or it has been purged")
