"""Gathers a page of a range's deletion."""

import asyncio

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import TOKEN_FAMILY
from tabletdb.storage import keys
from tabletdb.storage.markers import marker_edit
from tabletdb.storage.view import View
from tabletdb.tabletserver.read.pages import row_matches
from tabletdb.tabletserver.write.description import families_within, names_each_cell

# A page ends with the row that takes it past either of these. It lists up to twice as much.
_DELETE_PAGE_KEYS = 20_000
_DELETE_PAGE_BYTES = 16 * MIB
_SLICE = 500


class DoomedRows:
    """Whole rows, but for the cells that the view's labels hide. It counts in `page` those that a reader could see."""

    def __init__(self, page: pb.Page) -> None:
        self.keys: list[bytes] = []
        # The keys' deletions, and each row's marker if it leaves one.
        self.edits: list[tuple[bytes, bytes | None]] = []
        self.size = 0
        self.rows: set[bytes] = set()
        self.erased: list[pb.KeyRange] = []
        self.described: list[pb.RecordHead.Described] = []
        self.kind = pb.RecordHead.CELLS
        self._page = page

    async def gather(self, view: View, within: RowRange) -> None:
        start, end = keys.key_span(within)
        iterator, page = view.iterator, self._page
        row_end, counted, work = b"", False, 0
        if view.schema.table.history_us and not view.has_labels:
            self.kind = pb.RecordHead.DELETED_ROWS
        iterator.seek(start)
        while iterator.valid() and (key := iterator.key()) < end:
            size = len(key) + len(iterator.value())
            if TOKEN_FAMILY.id < (family_id := keys.family_of(key)) < keys.MARKER_FAMILY_ID and view.shows(key):
                fullness = max(len(self.keys) / _DELETE_PAGE_KEYS, self.size / _DELETE_PAGE_BYTES)
                if key >= row_end:
                    if fullness >= 1:
                        page.resume_after = page.last_row
                        return
                    page.last_row = keys.row_of(key)
                    self.rows.add(page.last_row)
                    (row_start, row_end), counted = keys.cells_span(page.last_row), False
                    if view.schema.role.is_two_way:
                        self.edits.append(marker_edit(page.last_row, row_start, row_end, view.labels))
                if fullness >= 2 and not names_each_cell(view):
                    self.erased.append(pb.KeyRange(start=key, end=row_end))
                    if view.schema.table.history_us:
                        history = pb.RowHistory(erased_families=families_within(view, key, row_end))
                        self.described.append(pb.RecordHead.Described(key=page.last_row, value=history))
                    page.rows += not counted and await row_matches(view, page.last_row, v2.RowFilter())
                    page.resume_after = page.last_row
                    return
                self.keys.append(key)
                self.edits.append((key, None))
                self.size += size
                family = view.schema.by_id.get(family_id)
                if not counted and family and not family.rule.hides(0, keys.timestamp_of(key), view.now_us):
                    page.rows += 1
                    counted = True
            if (work := work + 1 + size // 2000) >= _SLICE:
                work = 0
                await asyncio.sleep(0)
            iterator.next()
