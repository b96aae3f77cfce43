"""Where a table's rows lie, and which of them a read has yet to visit. No I/O."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument, NotFound
from tabletdb.protocol.limits import MAX_ROW_KEY_BYTES, check_row_key
from tabletdb.protocol.names import TableName
from tabletdb.protocol.ranges import RowRange, successor
from tabletdb.protocol.text import brief

# Each page repeats its part of the row set, so a huge set is sent a stretch at a time.
_PIECES_PER_CALL = 1000


class Tablet(NamedTuple):
    id: int
    rows: RowRange
    # Empty while it has no known owner.
    address: str
    epoch: int


class TabletMap:
    """Covers every key: a gap in the locations becomes a tablet without an owner."""

    def __init__(self, locations: pb.Locations) -> None:
        self.locations = locations
        self.table_id = locations.table.id
        self.families = {family.name for family in locations.table.families}
        self.tablets: list[Tablet] = []
        covered: bytes | None = b""
        for location in locations.tablets:
            if covered is None or location.start < covered:
                continue
            if covered < location.start:
                self.tablets.append(Tablet(0, RowRange(covered, location.start), "", 0))
            rows = RowRange(location.start, location.end)
            self.tablets.append(Tablet(location.tablet, rows, location.address, location.epoch))
            covered = location.end or None
        if covered is not None:
            self.tablets.append(Tablet(0, RowRange(covered), "", 0))
        self.starts = [tablet.rows.start for tablet in self.tablets]

    def holding(self, key: bytes) -> Tablet:
        return self.tablets[bisect_right(self.starts, key) - 1]

    def below(self, end: bytes) -> Tablet:
        """The tablet with the highest keys under `end`, which is open if empty."""
        return self.tablets[bisect_left(self.starts, end) - 1 if end else -1]


class Cursor:
    """The unread part of a v2 RowSet, as disjoint ascending ranges that shrink from one end."""

    def __init__(self, row_set: Message, reverse: bool) -> None:
        self._reverse = reverse
        self._pieces = ranges_of(row_set)
        # The next piece is last, so that finishing it is a pop.
        if not reverse:
            self._pieces.reverse()

    @property
    def finished(self) -> bool:
        return not self._pieces

    def next_stretch(self, tablets: TabletMap) -> tuple[Tablet, list[RowRange]]:
        """The tablet to read next and the ranges to ask it for, in reading order."""
        piece = self._pieces[-1]
        tablet = tablets.below(piece.end) if self._reverse else tablets.holding(piece.start)
        stretch = []
        for piece in self._pieces[: -_PIECES_PER_CALL - 1 : -1]:
            inside = piece.intersect(tablet.rows)
            if inside is None:
                break
            stretch.append(inside)
        return tablet, stretch

    def advance(self, stretch: list[RowRange], resume_after: bytes) -> None:
        """Drop what a page dealt with: up to `resume_after`, or else all of `stretch`."""
        if self._reverse:
            edge = resume_after or stretch[-1].start
            unread = RowRange(b"", edge)
        else:
            edge = successor(resume_after) if resume_after else stretch[-1].end
            unread = RowRange(edge, b"")
        if not edge:
            self._pieces.clear()
        while self._pieces:
            rest = self._pieces.pop().intersect(unread)
            if rest is not None:
                self._pieces.append(rest)
                return


def check_same_table(table: str, table_id: int | None, tablets: TabletMap) -> None:
    if table_id is not None and table_id != tablets.table_id:
        name = TableName.parse(table)
        raise NotFound(f"{name.kind} {name.id} was dropped, and another made in its name, during this call")


def ranges_of(row_set: Message) -> list[RowRange]:
    """Check a v2 RowSet, and give its rows as disjoint ascending ranges. An empty set is the whole table."""
    pieces = []
    for key in row_set.row_keys:
        check_row_key(key)
        pieces.append(RowRange.of_row(key))
    if len(pieces) == 1 and not row_set.row_ranges:
        return pieces
    pieces += map(_half_open, row_set.row_ranges)
    return _merged(pieces or [RowRange()])


def row_set_of(stretch: list[RowRange]) -> Message:
    row_set = v2.RowSet()
    for start, end in stretch:
        if 0 < len(start) <= MAX_ROW_KEY_BYTES and end == successor(start):
            row_set.row_keys.append(start)
        else:
            row_set.row_ranges.add(start_key_closed=start or None, end_key_open=end or None)
    return row_set


def _half_open(rows: Message) -> RowRange:
    start, end = rows.start_key_closed or rows.start_key_open, rows.end_key_open or rows.end_key_closed
    if end and (start > end or (start == end and (rows.start_key_open or rows.end_key_open))):
        raise InvalidArgument(f"rows.row_ranges: the start {brief(start)} must be below the end {brief(end)}")
    return RowRange(successor(start) if rows.start_key_open else start, successor(end) if rows.end_key_closed else end)


def _merged(pieces: list[RowRange]) -> list[RowRange]:
    merged: list[RowRange] = []
    for piece in sorted(pieces):
        if piece.end and piece.start == piece.end:
            continue
        if not merged or b"" < merged[-1].end <= piece.start:
            merged.append(piece)
        elif merged[-1].end:
            merged[-1] = RowRange(merged[-1].start, piece.end and max(merged[-1].end, piece.end))
    return merged
