"""How far a read of many rows has got, and what it asks for next. No I/O.

It keeps its place as a row key, which means the same under any arrangement of tablets.
"""

import copy

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.ranges import RowRange, successor
from tabletdb.protocol.schema import parse
from tabletdb.rpc.keyspace import Cursor, Tablet, TabletMap, check_same_table, row_set_of


class Reading:
    def __init__(self, table: str, request: Message, *, repeat_key_inside_values: bool = False) -> None:
        """`request` is a ReadRowsRequest."""
        if request.rows_limit < 0:
            raise InvalidArgument("rows_limit must not be negative")
        self.table = table
        self._cursor = Cursor(request.rows, request.reversed)
        self._part = v2.ReadRowsRequest(rows_limit=request.rows_limit, reversed=request.reversed)
        if request.HasField("filter"):
            self._part.filter.CopyFrom(request.filter)
        self._repeat_key_inside_values = repeat_key_inside_values
        self._table_id: int | None = None
        self._asked: tuple[int | None, list[RowRange]] = None, []
        self._asked_early: list[RowRange] = []
        self._tablet_id = 0
        self._servers_cursor = b""
        self.finished = self._cursor.finished

    def next_call(self, tablets: TabletMap) -> tuple[Tablet, pb.Call]:
        """The call for the next page. It replaces any earlier one that got no answer."""
        check_same_table(self.table, self._table_id, tablets)
        tablet, stretch = self._cursor.next_stretch(tablets)
        self._asked = tablets.table_id, stretch
        self._tablet_id, self._asked_early = tablet.id, []
        call = self._call_for(stretch, self._part)
        call.cursor = self._servers_cursor
        return tablet, call

    def call_after(self, page: pb.Page) -> pb.Call | None:
        """The call for more of the same stretch, which can be sent before `page` has arrived whole."""
        limit, (_, stretch) = self._part.rows_limit, self._asked
        if not page.resume_after or 0 < limit <= page.rows:
            return None
        unread = RowRange(end=page.resume_after) if self._part.reversed else RowRange(successor(page.resume_after))
        self._asked_early = [inside for rows in stretch if (inside := rows.intersect(unread))]
        part = copy.copy(self._part)
        part.rows_limit = max(limit - page.rows, 0)
        return self._call_for(self._asked_early, part) if self._asked_early else None

    def advance(self, page: pb.Page) -> pb.Page:
        """Take the answer to the earliest call that has had none."""
        self._table_id, stretch = self._asked
        self._servers_cursor = page.cursor
        if not page.cursor or page.last_row:
            self._cursor.advance(stretch, page.last_row if page.cursor else page.resume_after)
        self._asked, self._asked_early = (self._table_id, self._asked_early), []
        limit = self._part.rows_limit
        self.finished = self._cursor.finished or 0 < limit <= page.rows
        self._part.rows_limit = max(limit - page.rows, 0)
        return page

    def _call_for(self, stretch: list[RowRange], part: Message) -> pb.Call:
        part.rows.CopyFrom(row_set_of(stretch[::-1] if part.reversed else stretch))
        repeat_key = self._repeat_key_inside_values
        return pb.Call(tablet=self._tablet_id, request=part.SerializeToString(), repeat_key_inside_values=repeat_key)


def is_scan(call: pb.Call) -> bool:
    """Whether it may read more than one row."""
    if call.method != pb.Call.READ_ROWS:
        return False
    rows = parse(v2.ReadRowsRequest, call.request, "the ReadRowsRequest").rows
    return len(rows.row_keys) != 1 or bool(rows.row_ranges)
