"""Shows the master's records as the rows of a read-only table."""

from bisect import bisect_left

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.names import METADATA, TableName
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import Schema, metadata_table
from tabletdb.storage.keys import PLAIN_VALUE, cell_key, column_prefix
from tabletdb.storage.view import View

_SCHEMA = Schema(metadata_table(str(TableName("-", "-", METADATA))))


def metadata_view(records: pb.Resources) -> View:
    family = _SCHEMA.table.families[0].id
    cells = [
        (cell_key(column_prefix(r.name.encode(), family, b""), 0), PLAIN_VALUE + r.value) for r in records.resources
    ]
    return View(ListIterator(cells), RowRange(), _SCHEMA, 0)


class ListIterator:
    def __init__(self, cells: list[tuple[bytes, bytes]]) -> None:
        self._cells = sorted(cells)
        self._at = -1

    def valid(self) -> bool:
        return 0 <= self._at < len(self._cells)

    def seek(self, key: bytes, /) -> None:
        self._at = bisect_left(self._cells, (key,))

    def seek_to_first(self) -> None:
        self._at = 0

    def seek_to_last(self) -> None:
        self._at = len(self._cells) - 1

    def next(self) -> None:
        self._at += 1

    def prev(self) -> None:
        self._at -= 1

    def key(self) -> bytes:
        if not self.valid():
            raise IndexError("the iterator is past an end")
        return self._cells[self._at][0]

    def value(self) -> bytes:
        return self._cells[self._at][1]

    def close(self) -> None:
        self._cells = []
