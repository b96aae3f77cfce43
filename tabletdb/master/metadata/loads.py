"""A bulk load's life as pure changes to METADATA. A resent request changes nothing.

    open --commit--> committed --no tablet names its files, and no commit can still be resent--> gone
    open --abort, or its lease runs out--> gone

Invariant: a load that is not open never opens again, so a file of it that no tablet names will never be named.
"""

import copy
import hashlib
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.metadata.tables import reserve_ids, writable_table
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotFound, PermissionDenied, ResourceExhausted
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.names import TableName
from tabletdb.protocol.replication import Role
from tabletdb.storage.layout import load_id, load_origin

DEFAULT_LEASE_SECONDS = 60.0
MAX_LEASE_SECONDS = 7 * 24 * 3600
MAX_OPEN_LOADS = 1_000
MAX_FILES_PER_LOAD = 50_000
MAX_UPLOADED_FILES = 200_000
# Of the entries in all tablets' `load_files`. Each takes about 100 bytes and two row keys.
MAX_ENTRY_BYTES = 64 * MIB


def begin(catalog: Catalog, call: pb.LoadCall) -> Change:
    table = writable_table(catalog, call.request.table)
    if TableName.parse(table.name).is_snapshot:
        raise FailedPrecondition("a snapshot is read-only: restore it to a table")
    Role(table).check_writable()
    if not 0 < (lease_seconds := call.request.lease_seconds or DEFAULT_LEASE_SECONDS) <= MAX_LEASE_SECONDS:
        raise InvalidArgument(
            f"a load's lease is {lease_seconds:g} seconds; it must be above 0, and the limit is 7 days"
        )
    if begun_by(catalog, call):
        return Change()
    if sum(not load.commit_digest for load in catalog.loads.values()) >= MAX_OPEN_LOADS:
        raise ResourceExhausted(f"the cluster has reached the limit of {MAX_OPEN_LOADS:,} open loads")
    cluster, ids = reserve_ids(catalog, 1)
    load = pb.LoadRecord(id=load_id(ids[0], call.nonce), table=table.id, owner=call.owner, lease_seconds=lease_seconds)
    return Change([cluster, load])


def begun_by(catalog: Catalog, call: pb.LoadCall) -> pb.LoadRecord | None:
    return next((load for load in catalog.loads.values() if load.id.endswith(call.nonce)), None)


def find(catalog: Catalog, call: pb.LoadCall) -> pb.LoadRecord:
    """The load that a call names, which must be its caller's."""
    table, load = writable_table(catalog, call.request.table), catalog.loads.get(call.request.load)
    if not load or load.table != table.id:
        raise NotFound(
            f"table {TableName.parse(table.name).id} has no load {call.request.load[:80]!r}: "
            "it was aborted, its lease ran out, or it finished long ago"
        )
    if load.owner != call.owner:
        raise PermissionDenied(f"load {load.id} was begun with another token")
    return load


def check_takes_files(catalog: Catalog, load: pb.LoadRecord) -> None:
    if load.commit_digest:
        raise FailedPrecondition(f"load {load.id} has been committed, and takes no more files")
    if len(catalog.uploads.get(load.id, ())) >= MAX_FILES_PER_LOAD:
        raise ResourceExhausted(f"load {load.id} has reached the limit of {MAX_FILES_PER_LOAD:,} files")
    if sum(map(len, catalog.uploads.values())) >= MAX_UPLOADED_FILES:
        raise ResourceExhausted(f"the cluster's open loads have reached the limit of {MAX_UPLOADED_FILES:,} files")


def add_file(catalog: Catalog, call: pb.LoadCall) -> Change:
    load = find(catalog, call)
    if call.upload.name in catalog.uploads.get(load.id, ()):
        return Change()
    check_takes_files(catalog, load)
    return Change([copy.copy(call.upload)])


def commit(catalog: Catalog, call: pb.LoadCall) -> Change:
    load, request = find(catalog, call), call.request
    digest = hashlib.sha256(repr((request.replace, list(request.files))).encode()).digest()[:16]
    if load.commit_digest == digest:
        return Change()
    if load.commit_digest:
        raise FailedPrecondition(f"load {load.id} has already been committed, with other files or options")
    entries = list(_named_files(catalog, load, request.files))
    if request.replace:
        clearing = pb.LoadFile(file=pb.StoredFile(path=load_origin(load.id).path("clear")), clears=True)
        if call.HasField("labels"):
            clearing.cleared_by.CopyFrom(call.labels)
        entries.insert(0, clearing)
    committed = copy.copy(load)
    committed.commit_digest = digest
    return Change([committed, *_with_entries(catalog, load, entries)], [*catalog.uploads.get(load.id, {}).values()])


def abort(catalog: Catalog, call: pb.LoadCall) -> Change:
    if call.request.load not in catalog.loads:
        return Change()
    if (load := find(catalog, call)).commit_digest:
        raise FailedPrecondition(f"load {load.id} has been committed, and cannot be aborted")
    return forget(catalog, [load])


def forget(catalog: Catalog, loads: Iterable[pb.LoadRecord]) -> Change:
    change = Change()
    for load in loads:
        change.delete += [load, *catalog.uploads.get(load.id, {}).values()]
    return change


def with_loads_dropped(catalog: Catalog, change: Change) -> Change:
    """The change, and the end of the loads into any table that it drops."""
    dropped = {record.id for record in change.delete if isinstance(record, pb.Table)}
    orphans = [load for load in catalog.loads.values() if load.table in dropped]
    return Change(change.put, change.delete + forget(catalog, orphans).delete)


def attaching(catalog: Catalog, table: int, load: str | None = None) -> Iterator[pb.Tablet]:
    """The tablets of a table that have yet to attach files of a load, or of any."""
    prefix = load_origin(load).prefix if load else ""
    for tablet in catalog.attaching.values():
        if tablet.table == table and any(each.file.path.startswith(prefix) for each in tablet.load_files):
            yield tablet


def _named_files(catalog: Catalog, load: pb.LoadRecord, names: Iterable[str]) -> Iterator[pb.LoadFile]:
    uploads = catalog.uploads.get(load.id, {})
    families = {family.id for family in catalog.tables[load.table].families}
    # A file that is named twice would overwrite itself, so only its last place counts.
    for name in reversed(dict.fromkeys(reversed(list(names)))):
        if not (upload := uploads.get(name)):
            raise InvalidArgument(f"no file {name[:80]!r} was uploaded to load {load.id}")
        if not families.issuperset(upload.family_ids):
            raise FailedPrecondition(f"load {load.id} has cells of a column family that has since been dropped")
        yield upload.file


def _with_entries(catalog: Catalog, load: pb.LoadRecord, entries: list[pb.LoadFile]) -> Iterator[pb.Tablet]:
    tablets = catalog.tablets_of(load.table)
    starts = [tablet.start for tablet in tablets]
    spans = [
        range(bisect_right(starts, rows.start) - 1, bisect_left(starts, rows.end) if rows.end else len(starts))
        for rows in (entry.rows for entry in entries)
    ]
    size = sum(entry.ByteSize() * len(span) for entry, span in zip(entries, spans, strict=True))
    if size > MAX_ENTRY_BYTES:
        raise InvalidArgument(
            f"the files of load {load.id} overlap tablets {sum(map(len, spans)):,} times, which takes {size:,} bytes "
            f"of METADATA, and the limit is {MAX_ENTRY_BYTES:,}: use fewer parts, or give each a range of keys"
        )
    if size + sum(pb.Tablet(load_files=t.load_files).ByteSize() for t in catalog.attaching.values()) > MAX_ENTRY_BYTES:
        raise ResourceExhausted("too many files of earlier loads are still being attached: commit again later")
    added = defaultdict(list)
    for entry, span in zip(entries, spans, strict=True):
        for index in span:
            added[index].append(entry)
    for index, its_entries in added.items():
        tablet = copy.copy(tablets[index])
        tablet.load_files.extend(its_entries)
        yield tablet
