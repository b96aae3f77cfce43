"""Turns a peer's shipment into a log record, under the tablet's write lock.

Invariant: a row takes each of the sender's changes once and in order. The record says how far its rows have then got,
so what comes again is left out, and what comes too early is not taken.
"""

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import parse
from tabletdb.storage import keys
from tabletdb.storage._edits import are_of_row, decode_edits, encode_edits
from tabletdb.storage.tablet._entries import families_in, split_value
from tabletdb.storage.tablet.received import received_in
from tabletdb.storage.tablet.tablet import PendingWrite, Tablet
from tabletdb.tabletserver.read.changes import ChangeReader
from tabletdb.tabletserver.replication.merge import LongDelete, RowMerge
from tabletdb.tabletserver.replication.shipments import rows_of
from tabletdb.tabletserver.replication.slices import Slices
from tabletdb.tabletserver.tablets.scope import Scope


class _Entry(NamedTuple):
    value: bytes
    kind: int
    described: bytes
    edits: bytes


_ByRow = dict[bytes, list[_Entry]]


def can_take(shipment: pb.Shipment, received: list[pb.Received]) -> bool:
    if not shipment.is_copy:
        return all(piece.through_us >= shipment.after_us for piece in received)
    place = shipment.through_us, shipment.part
    return all(
        not piece.through_us and (not shipment.part or (piece.copying_us, piece.parts) == place) for piece in received
    )


async def take(tablet: Tablet, link: pb.Link, shipment: pb.Shipment, slices: Slices) -> PendingWrite | None:
    """None if it is not the shipment's turn. After a long delete it has not been taken, and must come again."""
    received = received_in(tablet.expected, link.id, rows := rows_of(shipment))
    if not can_take(shipment, received):
        return None
    try:
        by_row = await _new_entries(shipment, received, slices)
    except ValueError as error:
        raise InvalidArgument(f"the Shipment is malformed: {error}") from None
    head = _head(link, shipment, rows)
    if shipment.is_copy or not link.two_way:
        edits = await _as_given(tablet, head, by_row, slices)
    else:
        await tablet.settle(lambda pending: not pending.rows.isdisjoint(by_row))
        try:
            edits = await _merged(tablet, by_row, slices)
        except LongDelete as long:
            edits = encode_edits((key, None) for key in long.doomed)
            return tablet.submit(pb.RecordHead(link=link.id), edits, {long.row})
    if shipment.is_copy and not shipment.part:
        # What an earlier copy of a long row left.
        head.erased.extend(_all_keys(piece.start) for piece in received if piece.copying_us)
    tablet.timestamps.use(shipment.timestamp_us)
    return tablet.submit(head, edits, {*by_row})


def _head(link: pb.Link, shipment: pb.Shipment, rows: RowRange) -> pb.RecordHead:
    head = pb.RecordHead(link=link.id, received_end=rows.end, has_labels=shipment.has_labels)
    head.received.start, head.stamp_us = rows.start, shipment.stamp_us
    if shipment.has_more_parts:
        head.received.copying_us, head.received.parts = shipment.through_us, shipment.part + 1
    else:
        head.received.through_us, head.received.complete_us = shipment.through_us, shipment.complete_us
    if link.two_way:
        # This is what makes commit times a hybrid clock: a later write here is stamped above all that has come.
        head.commit_us = head.stamp_us = max(shipment.stamp_us, shipment.through_us)
    return head


async def _new_entries(shipment: pb.Shipment, received: list[pb.Received], slices: Slices) -> _ByRow:
    rows, starts, times_us = rows_of(shipment), [p.start for p in received], [p.through_us for p in received]
    if shipment.has_more_parts and not rows.start:
        raise ValueError("a part of a long row names no row")
    by_row: _ByRow = defaultdict(list)
    for row, commit_us, value in zip(shipment.entry_rows, shipment.entry_commits_us, shipment.entries, strict=True):
        kind, _, described, start = split_value(value)
        if not (row and rows.holds(row) and are_of_row(edits := value[start:], keys.row_prefix(row))):
            raise ValueError("an entry has keys outside its row")
        if commit_us > times_us[bisect_right(starts, row) - 1]:
            by_row[row].append(_Entry(value, kind, described, edits))
        if slices.is_over(len(value)):
            await slices.pause()
    return by_row


async def _as_given(tablet: Tablet, head: pb.RecordHead, by_row: _ByRow, slices: Slices) -> bytes:
    """The source's very edits. It adds to the head the spans that they erase, and what they meant."""
    reader = ChangeReader(tablet.schema, tablet.history, Scope(), False) if tablet.history.since_us else None
    all_edits = []
    for row, entries in by_row.items():
        edits, is_plain = list[bytes](), True
        for entry in entries:
            is_plain &= not entry.kind and not entry.described
            if entry.described and (erased := _erased_by(entry, row)):
                # A record erases before it edits.
                earlier = decode_edits(b"".join(edits))
                edits = [encode_edits(e for e in earlier if not any(s.start <= e[0] < s.end for s in erased))]
                head.erased.extend(erased)
            edits.append(entry.edits)
        all_edits += edits
        if reader and not is_plain:
            head.described.add(key=row, value=_description(reader, entries, tablet.now_us()))
        if slices.is_over(0):
            await slices.pause()
    return b"".join(all_edits)


def _erased_by(entry: _Entry, row: bytes) -> list[pb.KeyRange]:
    spans, whole = list(parse(pb.RowHistory, entry.described, "the Shipment").erased), _all_keys(row)
    for span in spans:
        is_cell = are_of_row(encode_edits([(span.start, None)]), keys.row_prefix(row))
        if not is_cell or span.end > whole.end:
            raise InvalidArgument("the Shipment is malformed: an entry erases keys outside its row")
    return spans


def _description(reader: ChangeReader, entries: list[_Entry], now_us: int) -> pb.RowHistory:
    history, families = pb.RowHistory(), set[int]()
    for entry in entries:
        for is_collected, mutations in reader.changes_in(entry.value, now_us):
            history.changes.add(is_collected=is_collected, mutations=mutations)
        families.update(pb.RowHistory.FromString(entry.described).erased_families, families_in(entry.edits, 0, None))
    history.erased_families.extend(sorted(families))
    return history


async def _merged(tablet: Tablet, by_row: _ByRow, slices: Slices) -> bytes:
    """Only puts count: each of the sender's deletes follows from a marker among them, or from a family's rule."""
    edits = []
    with tablet.view() as view:
        for row, entries in by_row.items():
            merge = RowMerge(view.iterator, row)
            for entry in entries:
                for key, value in decode_edits(entry.edits):
                    if value is not None and (marker := merge.put(key, value)):
                        await merge.sweep(marker, slices)
                    if slices.is_over(3000):  # For a seek.
                        await slices.pause()
            edits.append(encode_edits(merge.edits.items()))
    return b"".join(edits)


def _all_keys(row: bytes) -> pb.KeyRange:
    lowest = keys.cell_key(keys.column_prefix(row, 0, b""), keys.MAX_TIMESTAMP)
    return pb.KeyRange(start=lowest, end=keys.past(keys.row_prefix(row)))
