"""A LevelDB of cells to read from, and a strict reader of the chunks that come back."""

import asyncio
from collections import Counter

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import admin, v2
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import Schema
from tabletdb.storage import keys
from tabletdb.storage.leveldb.working_copy import plyvel
from tabletdb.storage.view import View
from tabletdb.tabletserver.read.pages import TabletRead, row_matches
from tests.tabletserver.read.reference import Cell

F = v2.RowFilter


def chain(*filters):
    return F(chain={"filters": filters})


def interleave(*filters):
    return F(interleave={"filters": filters})


def column(family, qualifier):
    bounds = {"start_qualifier_closed": qualifier, "end_qualifier_closed": qualifier}
    return F(column_range_filter={"family_name": family, **bounds})


def schema_of(**families):
    """Each family is given as its id, or as its id and GC rule."""
    table = pb.Table(name="projects/p/instances/i/tables/t")
    for name, family in families.items():
        family_id, rule = family if isinstance(family, tuple) else (family, {})
        table.families.add(id=family_id, name=name, gc_rule=admin.GcRule(**rule).SerializeToString())
        table.next_family_id = max(table.next_family_id, family_id + 1)
    return Schema(table)


class CountingIterator:
    def __init__(self, iterator, moves):
        self._iterator = iterator
        self._moves = moves

    def __getattr__(self, name):
        method = getattr(self._iterator, name)
        if name in ("valid", "key", "value", "close"):
            return method

        def move(*args):
            self._moves[name] += 1
            return method(*args)

        return move


class Tablet:
    def __init__(self, directory, schema, now_us=1000):
        self.db = plyvel.DB(str(directory), create_if_missing=True)
        self.schema, self.now_us = schema, now_us
        self.partial = False
        self.moves = Counter()
        self.run = asyncio.Runner().run

    def put(self, cells):
        """Cells are (row, family id, qualifier, timestamp, value)."""
        with self.db.write_batch() as batch:
            for row, family, qualifier, timestamp, value in cells:
                key = keys.cell_key(keys.column_prefix(row, family, qualifier), timestamp)
                batch.put(key, keys.PLAIN_VALUE + value)
        return self

    def view(self, bounds=None):
        iterator = CountingIterator(self.db.raw_iterator(verify_checksums=True), self.moves)
        return View(iterator, bounds or RowRange(), self.schema, self.now_us, self.partial)

    def page(self, bounds=None, repeat_key=False, **request):
        call = pb.Call(request=v2.ReadRowsRequest(**request).SerializeToString(), repeat_key_inside_values=repeat_key)
        self.moves.clear()
        return self.run(first_page(self.view(bounds), call))

    def read(self, **request):
        return rows_of(self.page(**request))

    def matches(self, row, row_filter):
        self.moves.clear()
        return self.run(row_matches(self.view(), row, row_filter))


async def first_page(view, call):
    return await TabletRead(call).next_page(view, lambda: asyncio.sleep(0, 0.0))


def rows_of(page):
    rows = rows_in(map(v2.ReadRowsResponse.FromString, page.responses))
    assert page.summary.following == len(page.responses)
    assert (page.summary.rows, page.summary.cells) == (len(rows), sum(len(cells) for _, cells in rows))
    assert page.summary.last_row == (rows[-1][0] if rows else b"")
    return rows


def rows_in(responses):
    rows, cells, pieces = [], [], []
    key = family = qualifier = None
    for response in responses:
        for index, chunk in enumerate(response.chunks):
            if not pieces:
                if index == 0 or not cells:
                    assert chunk.row_key and chunk.HasField("family_name")
                assert not cells or chunk.row_key in (b"", key)
                assert chunk.HasField("qualifier") or not chunk.HasField("family_name")
                key = chunk.row_key or key
                family = chunk.family_name.value if chunk.HasField("family_name") else family
                qualifier = chunk.qualifier.value if chunk.HasField("qualifier") else qualifier
            pieces.append(chunk)
            if not chunk.value_size:
                value = b"".join(piece.value for piece in pieces)
                assert all(piece.value_size == len(value) and not piece.commit_row for piece in pieces[:-1])
                cells.append(Cell(family, qualifier, pieces[0].timestamp_micros, value, "".join(pieces[0].labels)))
                pieces = []
            if chunk.commit_row:
                rows.append((key, cells))
                cells = []
    assert not cells and not pieces
    return rows
