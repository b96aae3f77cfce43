"""How far a read of many rows has got, and what it asks for next. No I/O.

It keeps its place as a row key, which means the same under any arrangement of tablets.
"""

from tabletdb.client.keyspace import Cursor, Tablet, TabletMap, check_same_table, row_set_of
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import parse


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
        self.finished = self._cursor.finished

    def next_call(self, tablets: TabletMap) -> tuple[Tablet, pb.Call]:
        """The call for the next page. It replaces any earlier one that got no answer."""
        check_same_table(self.table, self._table_id, tablets)
        tablet, stretch = self._cursor.next_stretch(tablets)
        self._asked = tablets.table_id, stretch
        self._part.rows.CopyFrom(row_set_of(stretch[::-1] if self._part.reversed else stretch))
        request = self._part.SerializeToString()
        return tablet, pb.Call(request=request, repeat_key_inside_values=self._repeat_key_inside_values)

    def advance(self, page: pb.Page) -> pb.Page:
        """Take the answer to the latest call."""
        self._table_id, stretch = self._asked
        self._cursor.advance(stretch, page.resume_after)
        limit = self._part.rows_limit
        self.finished = self._cursor.finished or 0 < limit <= page.rows
        self._part.rows_limit = max(limit - page.rows, 0)
        return page


def is_scan(call: pb.Call) -> bool:
    """Whether it may read more than one row."""
    if call.method != pb.Call.READ_ROWS:
        return False
    rows = parse(v2.ReadRowsRequest, call.request, "the ReadRowsRequest").rows
    return len(rows.row_keys) != 1 or bool(rows.row_ranges)
