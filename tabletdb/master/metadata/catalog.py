"""METADATA's records in memory. Only durable changes are applied here, and no record is changed in place."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import NotFound
from tabletdb.protocol.names import TableName
from tabletdb.protocol.ranges import RowRange

Record = (
    pb.ClusterRecord
    | pb.Table
    | pb.Tablet
    | pb.Server
    | pb.Resource
    | pb.Token
    | pb.LoadRecord
    | pb.LoadUpload
    | pb.DroppedTable
    | pb.DroppedTablet
    | pb.Base
    | pb.PastSchema
    | pb.LinkSecret
)
_Outer = TypeVar("_Outer", bound=Hashable)
_Inner = TypeVar("_Inner", bound=Hashable)
_Value = TypeVar("_Value")

_KINDS: dict[bytes, type[Record]] = {
    b"cluster": pb.ClusterRecord,
    b"table": pb.Table,
    b"tablet": pb.Tablet,
    b"server": pb.Server,
    b"resource": pb.Resource,
    b"token": pb.Token,
    b"load": pb.LoadRecord,
    b"upload": pb.LoadUpload,
    b"dropped-table": pb.DroppedTable,
    b"dropped-tablet": pb.DroppedTablet,
    b"base": pb.Base,
    b"past-schema": pb.PastSchema,
    b"link-secret": pb.LinkSecret,
}


@dataclass
class Change:
    """Written atomically: the deletes, then the puts."""

    put: list[Record] = field(default_factory=list)
    delete: list[Record] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.put or self.delete)


class Catalog:
    def __init__(self) -> None:
        self.cluster = pb.ClusterRecord(next_id=1)
        self.tables: dict[int, pb.Table] = {}
        self.tables_by_name: dict[str, pb.Table] = {}
        # The ids of the tables that are snapshots.
        self.snapshots: set[int] = set()
        self.tablets: dict[int, pb.Tablet] = {}
        self.servers: dict[str, pb.Server] = {}
        self.resources: dict[str, pb.Resource] = {}
        self.tokens: dict[str, pb.Token] = {}
        # By link.
        self.link_secrets: dict[int, pb.LinkSecret] = {}
        self.loads: dict[str, pb.LoadRecord] = {}
        # By load and name.
        self.uploads: dict[str, dict[str, pb.LoadUpload]] = {}
        # By the table's id, and then the tablet's.
        self.dropped: dict[int, pb.DroppedTable] = {}
        self.dropped_tablets: dict[int, dict[int, pb.DroppedTablet]] = {}
        # By the table's id and the row key.
        self.bases: dict[int, dict[bytes, pb.Base]] = {}
        self.past_schemas: dict[int, dict[bytes, pb.PastSchema]] = {}
        # The tablets that have `load_files`.
        self.attaching: dict[int, pb.Tablet] = {}
        self._by_table: defaultdict[int, dict[int, pb.Tablet]] = defaultdict(dict)
        self._by_owner: defaultdict[str, dict[int, pb.Tablet]] = defaultdict(dict)
        self._counts: Counter[tuple[int, str]] = Counter()
        self._snapshot_counts: Counter[str] = Counter()

    def table(self, name: str) -> pb.Table:
        if table := self.tables_by_name.get(name):
            return table
        wanted = TableName.parse(name)
        namesakes = [other for other in map(TableName.parse, self.tables_by_name) if other[2:] == wanted[2:]]
        hint = "".join(
            f"; there is one in project {other.project!r}, instance {other.instance!r}" for other in namesakes[:3]
        )
        raise NotFound(
            f"no such {wanted.kind}: {wanted.id} (project {wanted.project!r}, instance {wanted.instance!r}){hint}"
        )

    def tablets_of(self, table: int) -> list[pb.Tablet]:
        """In key order."""
        return sorted(self._by_table.get(table, {}).values(), key=lambda tablet: tablet.start)

    def tablet_at(self, table: str, key: bytes) -> pb.Tablet:
        tablets = self._by_table[self.table(table).id].values()
        return next(tablet for tablet in tablets if RowRange(tablet.start, tablet.end).holds(key))

    def tablets_with_dropped(self) -> dict[int, pb.Tablet]:
        """Every tablet whose files and log must be kept."""
        dropped = (each.tablet for tablets in self.dropped_tablets.values() for each in tablets.values())
        return self.tablets | {tablet.id: tablet for tablet in dropped}

    def all_bases(self) -> Iterator[pb.Base]:
        return (base for bases in self.bases.values() for base in bases.values())

    def owned_by(self, server: str) -> list[pb.Tablet]:
        """The server "" has those with no owner."""
        return list(self._by_owner.get(server, {}).values())

    def count_owned_by(self, server: str) -> int:
        return len(self._by_owner.get(server, ()))

    def count_of_table_owned_by(self, table: int, server: str) -> int:
        return self._counts[table, server]

    def count_of_snapshots_owned_by(self, server: str) -> int:
        return self._snapshot_counts[server]

    def apply(self, change: Change) -> list[pb.Tablet]:
        """Returns the tablet records that the change replaced or deleted."""
        replaced = [
            self._remove_tablet(record.id)
            for record in (*change.delete, *change.put)
            if isinstance(record, pb.Tablet) and record.id in self.tablets
        ]
        for record in change.delete:
            if isinstance(record, pb.Table):
                del self.tables[record.id], self.tables_by_name[record.name]
                self.snapshots.discard(record.id)
            elif isinstance(record, pb.Server):
                del self.servers[record.id]
            elif isinstance(record, pb.Resource):
                del self.resources[record.name]
            elif isinstance(record, pb.Token):
                del self.tokens[record.name]
            elif isinstance(record, pb.LoadRecord):
                del self.loads[record.id]
            elif isinstance(record, pb.LoadUpload):
                _remove(self.uploads, record.load, record.name)
            elif isinstance(record, pb.DroppedTable):
                del self.dropped[record.table.id]
            elif isinstance(record, pb.DroppedTablet):
                _remove(self.dropped_tablets, record.tablet.table, record.tablet.id)
            elif isinstance(record, pb.Base):
                _remove(self.bases, record.table, row_key(record))
            elif isinstance(record, pb.PastSchema):
                _remove(self.past_schemas, record.table.id, row_key(record))
            elif isinstance(record, pb.LinkSecret):
                del self.link_secrets[record.link]
        for record in change.put:
            self.add(record)
        return replaced

    def add(self, record: Record) -> None:
        if isinstance(record, pb.Tablet):
            self.tablets[record.id] = self._by_table[record.table][record.id] = record
            self._by_owner[record.owner][record.id] = record
            self._counts[record.table, record.owner] += 1
            if record.table in self.snapshots:
                self._snapshot_counts[record.owner] += 1
            if record.load_files:
                self.attaching[record.id] = record
        elif isinstance(record, pb.Table):
            self.tables[record.id] = self.tables_by_name[record.name] = record
            if TableName.parse(record.name).is_snapshot:
                self.snapshots.add(record.id)
        elif isinstance(record, pb.Server):
            self.servers[record.id] = record
        elif isinstance(record, pb.Resource):
            self.resources[record.name] = record
        elif isinstance(record, pb.Token):
            self.tokens[record.name] = record
        elif isinstance(record, pb.LoadRecord):
            self.loads[record.id] = record
        elif isinstance(record, pb.LoadUpload):
            self.uploads.setdefault(record.load, {})[record.name] = record
        elif isinstance(record, pb.DroppedTable):
            self.dropped[record.table.id] = record
        elif isinstance(record, pb.DroppedTablet):
            self.dropped_tablets.setdefault(record.tablet.table, {})[record.tablet.id] = record
        elif isinstance(record, pb.Base):
            self.bases.setdefault(record.table, {})[row_key(record)] = record
        elif isinstance(record, pb.PastSchema):
            self.past_schemas.setdefault(record.table.id, {})[row_key(record)] = record
        elif isinstance(record, pb.LinkSecret):
            self.link_secrets[record.link] = record
        else:
            self.cluster = record

    def _remove_tablet(self, tablet_id: int) -> pb.Tablet:
        tablet = self.tablets.pop(tablet_id)
        self.attaching.pop(tablet_id, None)
        del self._by_table[tablet.table][tablet_id], self._by_owner[tablet.owner][tablet_id]
        if not self._by_table[tablet.table]:
            del self._by_table[tablet.table]
        if not self._by_owner[tablet.owner]:
            del self._by_owner[tablet.owner]
        self._counts[tablet.table, tablet.owner] -= 1
        if not self._counts[tablet.table, tablet.owner]:
            del self._counts[tablet.table, tablet.owner]
        if tablet.table in self.snapshots:
            self._snapshot_counts -= Counter([tablet.owner])
        return tablet


def _remove(nested: dict[_Outer, dict[_Inner, _Value]], outer: _Outer, inner: _Inner) -> None:
    del nested[outer][inner]
    if not nested[outer]:
        del nested[outer]


def row_key(record: Record) -> bytes:
    if isinstance(record, pb.Tablet):
        return b"tablet/%012d/%012d" % (record.table, record.id)
    if isinstance(record, pb.Table):
        return b"table/%012d" % record.id
    if isinstance(record, pb.Server):
        return f"server/{record.id}".encode()
    if isinstance(record, pb.Resource):
        return f"resource/{record.name}".encode()
    if isinstance(record, pb.Token):
        return f"token/{record.name}".encode()
    if isinstance(record, pb.LoadRecord):
        return f"load/{record.id}".encode()
    if isinstance(record, pb.LoadUpload):
        return f"upload/{record.load}/{record.name}".encode()
    if isinstance(record, pb.DroppedTable):
        return b"dropped-table/%012d" % record.table.id
    if isinstance(record, pb.DroppedTablet):
        return b"dropped-tablet/%012d/%012d" % (record.tablet.table, record.tablet.id)
    if isinstance(record, pb.Base):
        return b"base/%012d/%012d/%012d" % (record.table, record.tablet, record.checkpoint.number)
    if isinstance(record, pb.PastSchema):
        return b"past-schema/%012d/%012d" % (record.table.id, record.table.version)
    if isinstance(record, pb.LinkSecret):
        return b"link-secret/%016x" % record.link
    return b"cluster"


def record_from(row: bytes, value: bytes) -> Record:
    return _KINDS[row.partition(b"/")[0]].FromString(value)


def is_loaded(tablet: pb.Tablet) -> bool:
    """Whether its owner has committed the first checkpoint of this epoch."""
    return bool(tablet.owner) and tablet.log.epoch == tablet.epoch
