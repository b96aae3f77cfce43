"""Makes shipments from a tablet: pages of its cells for the first copy, and pages of its history from then on."""

from collections.abc import AsyncGenerator

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.ranges import RowRange, successor
from tabletdb.storage import keys
from tabletdb.storage._edits import encode_edits
from tabletdb.storage.tablet._entries import split_key, split_value
from tabletdb.storage.tablet.history import entry_key
from tabletdb.storage.tablet.received import complete_us
from tabletdb.storage.tablet.tablet import Tablet
from tabletdb.tabletserver.replication.slices import Slices

# It fits one window of HTTP/2, so it costs few round trips.
PAGE_BYTES = 3 * MIB
_MOST_SLICES = 50
# Kind CELLS, from no link, with no description.
_PLAIN_ENTRY = bytes(3)
# Each site makes these for itself.
_LOCAL_KINDS = (pb.RecordHead.SCHEMA, pb.RecordHead.DROPPED_FAMILIES)


def rows_of(shipment: pb.Shipment) -> RowRange:
    return RowRange(shipment.rows.start, shipment.rows.end)


def probe(tablet: Tablet, link: pb.Link, rows: RowRange) -> pb.Shipment:
    """It only asks for a receipt."""
    return pb.Shipment(
        link=link.id,
        rows=pb.KeyRange(start=rows.start, end=rows.end),
        schema_version=tablet.schema.table.replication.schema_version,
    )


def part_for(shipment: pb.Shipment, rows: RowRange) -> pb.Shipment:
    if rows == rows_of(shipment):
        return shipment
    fields = {field.name: value for field, value in shipment.ListFields() if not field.name.startswith("entr")}
    part = pb.Shipment(**fields)
    part.rows.start, part.rows.end = rows
    for place, row in enumerate(shipment.entry_rows):
        if rows.holds(row):
            part.entry_rows.append(row)
            part.entry_commits_us.append(shipment.entry_commits_us[place])
            part.entries.append(shipment.entries[place])
    return part


async def changes(
    tablet: Tablet, link: pb.Link, rows: RowRange, after_us: int, through_us: int, slices: Slices
) -> pb.Shipment:
    """A page, which may end before `through_us`. One record that is longer than a page is cut between its rows.

    It takes its entries as they are at the call, before it first waits.
    """
    shipment = _as_of_now(tablet, link, rows)
    skipped = (*_LOCAL_KINDS, pb.RecordHead.COLLECTED) if link.two_way else _LOCAL_KINDS
    found_rows, commits_us, values = list[bytes](), list[int](), list[bytes]()
    size, previous_us, end = 0, after_us, entry_key(through_us + 1)
    with tablet.history_entries() as entries:
        entries.seek(entry_key(after_us + 1))
        while entries.valid() and (key := entries.key()) < end:
            (commit_us, row), value = split_key(key), entries.value()
            kind, came_over, _, _ = split_value(value)
            is_wanted = came_over != link.id and kind not in skipped and rows.holds(row)
            is_full = is_wanted and size and size + len(value) > PAGE_BYTES
            if is_full and commits_us[0] == commit_us:
                through_us, shipment.rows.end = commit_us, row
                break
            if is_full or (commit_us != previous_us and slices.count >= _MOST_SLICES):
                through_us = commit_us - 1
                while commits_us and commits_us[-1] == commit_us:
                    del found_rows[-1], commits_us[-1], values[-1]
                break
            if is_wanted:
                found_rows.append(row)
                commits_us.append(commit_us)
                values.append(value)
                size += len(value) + len(row)
            if slices.is_over(len(value)):
                await slices.pause()
            previous_us = commit_us
            entries.next()
    if through_us < shipment.through_us:
        # What this site has passed on from others may lie in any later entry.
        shipment.through_us, shipment.complete_us = through_us, 0 if _other_senders(tablet, link) else through_us
    shipment.entry_rows.extend(found_rows)
    shipment.entry_commits_us.extend(commits_us)
    shipment.entries.extend(values)
    return shipment


async def copy_of(tablet: Tablet, link: pb.Link, rows: RowRange, slices: Slices) -> AsyncGenerator[pb.Shipment]:
    """A page of whole rows from the start of these, or else the parts of one long row.

    It may also hold the record that is being applied. That comes again as a change, which does no harm.
    """
    while (pending := tablet.erasing) is not None:
        await tablet.applied(pending)
    blank, (start, end) = _as_of_now(tablet, link, rows), keys.key_span(rows)
    blank.is_copy = True
    page: dict[bytes, list[tuple[bytes, bytes]]] = {}
    row, row_end, size = b"", b"", 0
    with tablet.view() as view:
        cells = view.iterator
        cells.seek(start)
        while cells.valid() and (key := cells.key()) < end:
            if key >= row_end:
                row = keys.row_of(key)
                row_end = keys.past(keys.row_prefix(row))
            if size >= PAGE_BYTES:
                if list(page) != [row]:
                    page.pop(row, None)
                    blank.rows.end = row
                    break
                if blank.rows.start != row:
                    page.clear()
                    blank.rows.end = row
                    break
                blank.rows.end, blank.has_more_parts, end = successor(row), True, row_end
                yield _filled(blank, page)
                page, size, blank.part = {}, 0, blank.part + 1
            page.setdefault(row, []).append((key, value := cells.value()))
            size += len(key) + len(value) + 50
            if slices.is_over(len(value)):
                await slices.pause()
            cells.next()
    blank.has_more_parts = False
    yield _filled(blank, page)


def _filled(blank: pb.Shipment, page: dict[bytes, list[tuple[bytes, bytes]]]) -> pb.Shipment:
    shipment = pb.Shipment(entry_rows=page, entry_commits_us=[blank.through_us] * len(page))
    shipment.entries.extend(_PLAIN_ENTRY + encode_edits(cells) for cells in page.values())
    shipment.MergeFrom(blank)
    return shipment


def _as_of_now(tablet: Tablet, link: pb.Link, rows: RowRange) -> pb.Shipment:
    shipment = probe(tablet, link, rows)
    passed_on_us = [complete_us(tablet.replication, other, rows) for other in _other_senders(tablet, link)]
    shipment.through_us, shipment.complete_us = tablet.last_commit_us, min([tablet.last_commit_us, *passed_on_us])
    shipment.has_labels, shipment.timestamp_us = tablet.data.has_labels, tablet.timestamps.highest_us
    shipment.stamp_us = tablet.replication.stamp_us
    return shipment


def _other_senders(tablet: Tablet, link: pb.Link) -> list[int]:
    """A follower is no more complete than its source has made it, even once their link is broken."""
    role = tablet.schema.role
    others = [role.source] if role.source and role.is_follower else role.receives_over
    return [other.id for other in others if other.id != link.id]
