"""Where a table's rows lie, and which of them a read has yet to visit. No I/O."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple, Self, TypeVar

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import MAX_ROW_KEY_BYTES, check_row_key
from tabletdb.protocol.ranges import RowRange, merged, successor
from tabletdb.protocol.text import brief

# A huge row set is sent a stretch at a time.
_PIECES_PER_CALL = 1000
_Bounded = TypeVar("_Bounded", pb.Tablet, pb.Location)


class Tablet(NamedTuple):
    id: int
    rows: RowRange
    # Empty while it has no known owner.
    address: str
    epoch: int
    # Its table's. The owner refuses a call with any other, which was aimed by a name that may have moved on.
    name_epoch: int = 0


class TabletMap:
    """Immutable. It covers every key: a span whose tablets are not known is one tablet without an owner."""

    def __init__(self, found: pb.Locations, earlier: "TabletMap | None" = None) -> None:
        """What `found` does not speak of stays as it was in the `earlier` map."""
        self.table_id, self.name_epoch = found.table.id, found.table.name_epoch
        self.families = {family.name for family in found.table.families}
        known = [
            Tablet(at.tablet, RowRange(at.start, at.end), at.address, at.epoch, self.name_epoch) for at in found.tablets
        ]
        if earlier and (earlier.table_id, earlier.name_epoch) == (self.table_id, self.name_epoch) and known:
            start, end = known[0].rows.start, known[-1].rows.end
            before = earlier.tablets[: bisect_right(earlier.starts, start) - 1]
            known = before + known + (earlier.tablets[bisect_left(earlier.starts, end) :] if end else [])
        self.tablets: list[Tablet] = []
        covered: bytes | None = b""
        for tablet in known:
            if tablet.address and covered is not None and tablet.rows.start >= covered:
                if covered < tablet.rows.start:
                    self.tablets.append(Tablet(0, RowRange(covered, tablet.rows.start), "", 0))
                self.tablets.append(tablet)
                covered = tablet.rows.end or None
        if covered is not None:
            self.tablets.append(Tablet(0, RowRange(covered), "", 0))
        self.starts: list[bytes] = [tablet.rows.start for tablet in self.tablets]

    def at(self, key: bytes, reverse: bool = False) -> Tablet:
        """The one that holds `key`. In reverse, the one with the highest keys below it, where b"" is above all."""
        if reverse:
            return self.tablets[bisect_left(self.starts, key) - 1 if key else -1]
        return self.tablets[bisect_right(self.starts, key) - 1]


def asked_for(tablets: Sequence[_Bounded], request: pb.LocateRequest) -> Sequence[_Bounded]:
    """Those that a request names, of a table's tablets in key order."""
    limit, start_of = request.limit or len(tablets), attrgetter("start")
    if request.reverse:
        end = bisect_left(tablets, request.key, key=start_of) if request.key else len(tablets)
        return tablets[max(end - limit, 0) : end]
    first = max(bisect_right(tablets, request.key, key=start_of) - 1, 0)
    return tablets[first : first + limit]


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

    @property
    def key(self) -> bytes:
        """Where it goes on, as `TabletMap.at` takes it."""
        return self._pieces[-1].end if self._reverse else self._pieces[-1].start

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin._reverse, twin._pieces = self._reverse, self._pieces.copy()
        return twin

    def stretch_in(self, tablet: Tablet) -> list[RowRange]:
        """The ranges to ask the tablet at `key` for, in reading order."""
        stretch = []
        for piece in self._pieces[: -_PIECES_PER_CALL - 1 : -1]:
            inside = piece.intersect(tablet.rows)
            if inside is None:
                break
            stretch.append(inside)
        return stretch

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


def ranges_of(row_set: Message) -> list[RowRange]:
    return ranges_from(row_set.row_keys, row_set.row_ranges)


def ranges_from(row_keys: Iterable[bytes], row_ranges: Iterable[Message]) -> list[RowRange]:
    """Check a v2 RowSet's parts, and give its rows as disjoint ascending ranges. An empty set is the whole table."""
    pieces = [*map(_half_open, row_ranges)]
    for key in row_keys:
        check_row_key(key)
        pieces.append(RowRange(key, successor(key)))
    return pieces if len(pieces) == 1 and pieces[0].start < pieces[0].end else merged(pieces or [RowRange()])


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
