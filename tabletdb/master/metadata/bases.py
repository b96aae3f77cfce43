"""Bases: the old checkpoints that clones of past moments start from. Which to take, keep and use, as pure decisions.

Invariant: for every row and every time from the table's horizon on, some base holds no later change, and the row's
tablet has the entries of all changes that this base may lack.
"""

import copy
from bisect import bisect_left
from itertools import groupby, pairwise
from typing import NamedTuple

from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.metadata.history import base_of, horizon_us, is_of_history
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.limits import MIB

_LEAST_WRITTEN_BYTES = 16 * MIB
_BASES_PER_WINDOW = 4


class _Piece(NamedTuple):
    """Rows of one tablet that have the same bases, which are oldest first."""

    start: bytes
    end: bytes
    bases: list[pb.Base]

    def bases_from(self, time_us: int) -> list[pb.Base]:
        """The newest that holds no later change, and those after it. All, if there is no such."""
        fitting = sum(base.checkpoint.history.latest_us <= time_us for base in self.bases)
        return self.bases[max(fitting - 1, 0) :]


def upkeep(catalog: Catalog, table_id: int, lasted_us: int) -> Change:
    """Takes the bases that are due, lets go of what no clone can need, and tells tablets how far to trim."""
    table = catalog.tables.get(table_id, pb.Table())
    bases, schemas = catalog.bases.get(table_id, {}).values(), catalog.past_schemas.get(table_id, {}).values()
    if not table.history_us:
        return Change(delete=[*bases, *schemas])
    change, horizon, needed = Change(), horizon_us(table, lasted_us), set[int]()
    newest: list[pb.Base | None] = []
    for tablet, pieces in _pieces(catalog, table):
        written_bytes = tablet.checkpoint.history.written_bytes
        if _is_whole(tablet, table) and (
            _is_due(table, tablet, pieces, written_bytes, lasted_us) or _pins_old_files(tablet, pieces, horizon)
        ):
            change.put.append(new := base_of(tablet))
            for piece in pieces:
                piece.bases.append(new)
        newest += [piece.bases[-1] if piece.bases else None for piece in pieces]
        kept = [base for piece in pieces for base in piece.bases_from(horizon)]
        needed.update(map(id, kept))
        floor_us = min((base.checkpoint.history.complete_us for base in kept), default=0)
        if floor_us > tablet.history_floor_us:
            change.put.append(raised := copy.copy(tablet))
            raised.history_floor_us = floor_us
    change.delete += [base for base in bases if id(base) not in needed]
    change.delete += [
        past for past in schemas if past.until_us <= horizon or past.table.history_since_us != table.history_since_us
    ]
    if not table.history_kept_from_us and all(newest):
        change.put.append(table := copy.copy(table))
        times = (base.checkpoint.history.latest_us for base in newest if base)
        table.history_kept_from_us = max(table.history_since_us, *times)
        table.version += 1
    return change


def lagging(catalog: Catalog, table: pb.Table, written_bytes: dict[int, int], lasted_us: int) -> list[pb.Tablet]:
    """The tablets that need a base, going by what they report as written, and have no checkpoint fit to be one."""
    return [
        tablet
        for tablet, pieces in _pieces(catalog, table)
        if _is_due(table, tablet, pieces, written_bytes.get(tablet.id, 0), lasted_us)
        and (not _is_whole(tablet, table) or written_bytes.get(tablet.id, 0) > tablet.checkpoint.history.written_bytes)
    ]


def is_complete(tablet: pb.Tablet, table: pb.Table, through_us: int) -> bool:
    """Whether its committed checkpoint holds every change up to a time."""
    return _is_whole(tablet, table) and tablet.checkpoint.history.complete_us >= through_us


def tablets_at(catalog: Catalog, table: pb.Table, at_us: int) -> list[pb.Tablet] | None:
    """Those of a clone, once all the table's own are complete. None if no base is old enough."""
    tablets = []
    for tablet, pieces in _pieces(catalog, table):
        for base, run in groupby(pieces, lambda piece: next(iter(piece.bases_from(at_us)), None)):
            if not base or base.checkpoint.history.latest_us > at_us:
                return None
            alike = list(run)
            new = pb.Tablet(start=alike[0].start, end=alike[-1].end, checkpoint=base.checkpoint)
            # A boundary that only a base has was once merged away, and may be again.
            new.start_cause = tablet.start_cause if new.start == tablet.start else pb.Tablet.SIZE
            if _may_lack_changes(base, tablet, at_us):
                after_us = base.checkpoint.history.complete_us
                new.redo.CopyFrom(pb.Redo(checkpoint=tablet.checkpoint, after_us=after_us, through_us=at_us))
            tablets.append(new)
    return tablets


def _pieces(catalog: Catalog, table: pb.Table) -> list[tuple[pb.Tablet, list[_Piece]]]:
    """Each tablet, cut wherever a base begins or ends."""
    tablets = catalog.tablets_of(table.id)
    by_key = catalog.bases.get(table.id, {})
    bases = [by_key[key] for key in sorted(by_key) if is_of_history(by_key[key].checkpoint, table)]
    starts = sorted({*(tablet.start for tablet in tablets), *(key for base in bases for key in (base.start, base.end))})
    pieces = [_Piece(start, end, []) for start, end in pairwise([*starts, b""])]

    def within(start: bytes, end: bytes) -> list[_Piece]:
        return pieces[bisect_left(starts, start) : bisect_left(starts, end) if end else None]

    # Of equal times the later stays last, since a successor has a higher id and a later checkpoint a higher number.
    for base in sorted(bases, key=lambda base: base.checkpoint.history.latest_us):
        for piece in within(base.start, base.end):
            piece.bases.append(base)
    return [(tablet, within(tablet.start, tablet.end)) for tablet in tablets]


def _is_whole(tablet: pb.Tablet, table: pb.Table) -> bool:
    is_partial = tablet.HasField("merge_source") or tablet.HasField("redo")
    return is_of_history(tablet.checkpoint, table) and not is_partial


def _is_due(table: pb.Table, tablet: pb.Tablet, pieces: list[_Piece], written_bytes: int, lasted_us: int) -> bool:
    """It goes by bytes of entries, because readers make a tablet commit empty records."""
    for piece in pieces:
        if not piece.bases:
            return True
        mark = piece.bases[-1].checkpoint.history
        is_old = lasted_us - max(mark.latest_us, table.history_kept_from_us) > table.history_us // _BASES_PER_WINDOW
        enough_bytes = 0 if is_old else max(_LEAST_WRITTEN_BYTES, tablet.checkpoint.bytes // 2)
        if written_bytes - mark.written_bytes > enough_bytes:
            return True
    return False


def _pins_old_files(tablet: pb.Tablet, pieces: list[_Piece], horizon: int) -> bool:
    """A quiet tablet's last base would keep for good the entries and dead cells that the tablet has compacted away."""
    old = [base for piece in pieces if (base := piece.bases[-1]).checkpoint.history.latest_us <= horizon]
    current = {file.path for file in tablet.checkpoint.tables} if old else set()
    return any(file.path not in current for base in old for file in base.checkpoint.tables)


def _may_lack_changes(base: pb.Base, tablet: pb.Tablet, at_us: int) -> bool:
    mark = base.checkpoint.history
    # A record that was being applied is counted as written, though the checkpoint may lack it.
    is_unchanged = (base.tablet, mark.written_bytes) == (tablet.id, tablet.checkpoint.history.written_bytes)
    return mark.complete_us < at_us and not (is_unchanged and mark.complete_us == mark.latest_us)
