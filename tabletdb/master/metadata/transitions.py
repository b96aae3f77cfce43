"""A tablet's life as pure changes to METADATA.

    no owner --assign--> loading --LOADED--> serving --plan--> releasing --RELEASED--> moved, split or merged
    loading, serving or releasing --ABANDONED, or the owner is fenced--> no owner

Invariant: an epoch ends only by its owner's word or by fencing that owner, so a tablet has one serving owner.
"""

import copy
from collections.abc import Callable, Iterable, Mapping

from tabletdb.master.metadata.catalog import Catalog, Change, is_loaded
from tabletdb.master.metadata.history import after_repairs
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import NotServed
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.text import brief

_EVENTS_KEPT = 12
LOSSES_KEPT = 20
_REASON_LENGTH = 200
_DETAIL_LENGTH = 300


def note(tablet: pb.Tablet, now_us: int, kind: str, detail: str) -> None:
    tablet.events.add(time_us=now_us, kind=kind, detail=detail[:_DETAIL_LENGTH])
    del tablet.events[:-_EVENTS_KEPT]


def assign(catalog: Catalog, owners: Mapping[int, str], now_us: int) -> Change:
    change = Change()
    for tablet_id, server in owners.items():
        tablet = copy.copy(catalog.tablets[tablet_id])
        tablet.ClearField("plan")
        _give(tablet, server)
        note(tablet, now_us, "assigned", f"to {catalog.servers[server].address}")
        change.put.append(tablet)
    return change


def awaits_owner(catalog: Catalog, tablet: pb.Tablet) -> bool:
    """For a tablet with no owner: false while it is the released half of a merge that is still going on."""
    partner = catalog.tablets.get(tablet.plan.merge_partner)
    return not (partner and partner.owner and partner.plan.merge_partner == tablet.id)


def fenced(catalog: Catalog, server: str, reason: str, now_us: int, report: pb.Report | None = None) -> Change:
    """Only after `permit.fence` has returned. `report` is the server's last, which tells how far its log reaches."""
    record, report, owned = catalog.servers.get(server, pb.Server()), report or pb.Report(), catalog.owned_by(server)
    address = record.address
    segments = max(record.log_segments, report.log_segments, *(t.log.segment for t in owned if is_loaded(t)))
    sequences = {(tablet.id, tablet.epoch): tablet.sequence for tablet in report.tablets}
    change = Change([pb.Server(id=server, address=address, fenced=True)])
    for tablet in map(copy.copy, owned):
        if is_loaded(tablet):
            tablet.log.known_segments = segments
            tablet.log.known_sequence = sequences.get((tablet.id, tablet.epoch), 0)
        _orphan(tablet)
        note(tablet, now_us, "recovered", recovery_detail(address, reason))
        change.put.append(tablet)
    # One that has no tablets and that this master never heard may have taken its leave of the master before.
    if address and not record.fenced and (owned or (report.pid and not report.leaving)):
        cluster = copy.copy(catalog.cluster)
        cluster.losses.add(time_us=now_us, address=address, reason=reason[:_REASON_LENGTH], tablets=len(owned))
        del cluster.losses[:-LOSSES_KEPT]
        change.put.append(cluster)
    return change


def recovery_detail(address: str, reason: str) -> str:
    return f"from {address}: {reason[:_REASON_LENGTH]}"[:_DETAIL_LENGTH]


def plan(catalog: Catalog, plans: Iterable[tuple[pb.Tablet, pb.Plan]]) -> Change:
    """Ask for tablets to be released, if each is still in the epoch that the caller saw."""
    change = Change()
    for seen, wanted in plans:
        tablet = copy.copy(catalog.tablets.get(seen.id))
        if not tablet or not tablet.owner or tablet.epoch != seen.epoch or tablet.HasField("plan"):
            raise NotServed(f"tablet {seen.id} has changed")
        if wanted.kind == pb.Plan.MERGE and tablet.load_files:
            raise NotServed(f"tablet {seen.id} is attaching a bulk load")
        tablet.plan.CopyFrom(wanted)
        tablet.plan.SetInParent()
        change.put.append(tablet)
    return change


class Commits:
    """Judges one server's proposals, each against the catalog as changed by those before it."""

    def __init__(self, catalog: Catalog, server: str, room: Mapping[str, int], now_us: int) -> None:
        """`room` says how many more tablets of tables each usable server can take."""
        self._catalog = catalog
        self._server = server
        self._room = dict(room)
        self._now_us = now_us
        self._changed: dict[int, pb.Tablet | None] = {}
        self._repaired: list[pb.Tablet] = []
        self._next_id = catalog.cluster.next_id

    def judge(self, tablet_commit: pb.TabletCommit) -> bool:
        """Whether METADATA, with `change`, holds the proposal or a later one of its epoch."""
        tablet = self._current(tablet_commit.tablet)
        if not tablet or (tablet.epoch, tablet.owner) != (tablet_commit.epoch, self._server):
            return False
        if tablet_commit.kind == pb.TabletCommit.ABANDONED:
            if is_loaded(tablet):
                tablet.log.last_segment, tablet.log.known_sequence = tablet_commit.segment, tablet_commit.sequence
            self._make_room(tablet)
            target = tablet.plan.target if tablet.plan.kind == pb.Plan.MOVE else ""
            _orphan(tablet)
            self._hand(tablet, target)
            note(tablet, self._now_us, "reloaded", f"given up by {self._address(self._server)}: {tablet_commit.reason}")
            self._changed[tablet.id] = tablet
            return True
        if not is_later(tablet_commit.checkpoint, tablet.checkpoint):
            return is_loaded(tablet)
        if tablet_commit.kind != pb.TabletCommit.LOADED and not is_loaded(tablet):
            return False
        tablet.checkpoint.CopyFrom(tablet_commit.checkpoint)
        if attached := set(tablet.checkpoint.attached):
            tablet.checkpoint.ClearField("attached")
            _keep_load_files(tablet, lambda each: each.file.path not in attached)
        tablet.log.CopyFrom(pb.LogPointer(server=self._server, epoch=tablet.epoch, segment=tablet_commit.segment))
        tablet.ClearField("merge_source")
        tablet.ClearField("redo")
        if tablet.salvage:
            tablet.salvage = False
            note(tablet, self._now_us, "repaired", "loaded without what was damaged")
            self._repaired.append(tablet)
        self._changed[tablet.id] = tablet
        if tablet_commit.kind == pb.TabletCommit.RELEASED:
            self._released(tablet)
        return True

    def change(self) -> Change:
        change = Change([tablet for tablet in self._changed.values() if tablet])
        change.delete += [self._catalog.tablets[gone] for gone, tablet in self._changed.items() if not tablet]
        change.put += after_repairs(self._catalog, self._repaired)
        if self._next_id != self._catalog.cluster.next_id:
            cluster = copy.copy(self._catalog.cluster)
            cluster.next_id = self._next_id
            change.put.append(cluster)
        return change

    def _current(self, tablet_id: int) -> pb.Tablet | None:
        return copy.copy(self._changed.get(tablet_id, self._catalog.tablets.get(tablet_id)))

    def _released(self, tablet: pb.Tablet) -> None:
        wanted = copy.copy(tablet.plan)
        self._make_room(tablet)
        tablet.owner = ""
        tablet.ClearField("log")
        if wanted.kind == pb.Plan.MERGE:
            self._merge(tablet, wanted)
            return
        tablet.ClearField("plan")
        if wanted.kind == pb.Plan.SPLIT:
            self._split(tablet, wanted)
            return
        self._hand(tablet, wanted.target)
        route = f"from {self._address(self._server)} to {self._address(tablet.owner)}"
        note(tablet, self._now_us, "moved", f"{route}: {wanted.reason}")

    def _split(self, parent: pb.Tablet, wanted: pb.Plan) -> None:
        note(parent, self._now_us, "split", f"tablet {parent.id} at {brief(wanted.split_key)}: {wanted.reason}")
        parent.checkpoint.bytes //= 2
        lower, upper = self._successor(parent), self._successor(parent)
        lower.end = upper.start = wanted.split_key
        upper.start_cause = wanted.cause
        _keep_overlapping_load_files(lower)
        _keep_overlapping_load_files(upper)
        self._hand(lower, self._server)
        self._hand(upper, wanted.target)

    def _merge(self, tablet: pb.Tablet, wanted: pb.Plan) -> None:
        """The second half to be released completes the merge. One that is called off leaves both to be assigned."""
        partner = self._current(wanted.merge_partner)
        if not partner or partner.owner or partner.plan.merge_partner != tablet.id:
            return
        if self._catalog.tables[tablet.table].version != wanted.schema_version:
            return
        # How far each half has come in a file is kept in its own checkpoint, and a merged tablet starts a new one.
        if tablet.load_files or partner.load_files:
            return
        lower, upper = sorted([tablet, partner], key=lambda half: half.start)
        if wanted.cause != pb.Tablet.USER and upper.start_cause == pb.Tablet.USER:
            return
        merged = self._successor(lower)
        self._changed[upper.id] = None
        merged.end = upper.end
        merged.history_floor_us = min(lower.history_floor_us, upper.history_floor_us)
        merged.merge_source.CopyFrom(pb.MergeSource(start=upper.start, checkpoint=upper.checkpoint))
        merged.ClearField("plan")
        note(merged, self._now_us, "merged", f"tablets {lower.id} and {upper.id}: {wanted.reason}")
        self._hand(merged, wanted.target)

    def _successor(self, tablet: pb.Tablet) -> pb.Tablet:
        successor = copy.copy(tablet)
        successor.id = self._next_id
        self._next_id += 1
        self._changed[tablet.id], self._changed[successor.id] = None, successor
        return successor

    def _hand(self, tablet: pb.Tablet, server: str) -> None:
        if self._room.get(server, 0) > 0:
            self._room[server] -= tablet.table not in self._catalog.snapshots
            _give(tablet, server)

    def _make_room(self, released: pb.Tablet) -> None:
        if self._server in self._room:
            self._room[self._server] += released.table not in self._catalog.snapshots

    def _address(self, server: str) -> str:
        return self._catalog.servers[server].address if server else "no server"


def is_later(proposed: pb.Checkpoint, committed: pb.Checkpoint) -> bool:
    """A delayed copy of an old proposal must not replace a newer one, whose log and older files may be gone."""
    return proposed.number > committed.number


def _keep_overlapping_load_files(tablet: pb.Tablet) -> None:
    bounds = RowRange(tablet.start, tablet.end)
    _keep_load_files(tablet, lambda each: bounds.intersect(RowRange(each.rows.start, each.rows.end)))


def _keep_load_files(tablet: pb.Tablet, is_kept: Callable[[pb.LoadFile], object]) -> None:
    kept = list(filter(is_kept, tablet.load_files))
    tablet.ClearField("load_files")
    tablet.load_files.extend(kept)


def _give(tablet: pb.Tablet, server: str) -> None:
    tablet.owner = server
    tablet.epoch += 1


def _orphan(tablet: pb.Tablet) -> None:
    tablet.owner = ""
    tablet.ClearField("plan")
