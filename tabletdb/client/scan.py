"""Reads of many rows."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from tabletdb.client import filters
from tabletdb.client._decode import column_names
from tabletdb.client.filters import Filter
from tabletdb.client.removed_columns import refuse_removed_columns
from tabletdb.client.row import Row, rows_of
from tabletdb.client.session import Session
from tabletdb.client.values import Columns, listed, parse_columns
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.names import TableName
from tabletdb.protocol.ranges import RowRange
from tabletdb.rpc.keyspace import row_set_of
from tabletdb.rpc.scan import RowScan

if TYPE_CHECKING:
    from tabletdb.client.arrow.reads import Layout


class CellOptions(TypedDict, total=False):
    """Which cells of a row to read. They narrow it in this order."""

    columns: Columns | None
    since: datetime | None
    until: datetime | None
    versions: int | Literal["all"]
    filter: Filter | None


class ArrowOptions(TypedDict, total=False):
    layout: Literal["wide", "cells"]
    # A pyarrow.Schema, or what pyarrow.schema takes: exactly these columns, with these types.
    schema: Any
    # Without a schema: string columns rather than binary.
    text: bool
    counters: Columns
    # Adds that column to the cells layout.
    visibility: bool


class Selection:
    """CellOptions, checked and made into one filter."""

    def __init__(
        self,
        columns: Columns | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        versions: int | Literal["all"] = 1,
        filter: Filter | None = None,
    ) -> None:
        steps = []
        self.columns: list[tuple[str, bytes | None]] = []
        if columns is not None:
            names = listed(columns)
            self.columns = parse_columns(names)
            steps.append(filters.columns(names))
        if since is not None or until is not None:
            steps.append(filters.timestamp_range(since, until))
        if versions != "all":
            steps.append(filters.newest(versions))
        if filter is not None:
            steps.append(filter)
        if columns is not None and filter is not None:
            refuse_removed_columns(filters.checked(filter).message, self.columns)
        self.versions = versions
        self.filter = filters.chain(*steps)
        self.families = {family for family, _ in self.columns}


class Scan:
    """Describes a read; each iteration or conversion carries it out anew."""

    def __init__(
        self,
        session: Session,
        table: str,
        rows: RowRange | None,
        selection: Selection,
        limit: int | None,
        reverse: bool,
        where: bytes,
    ) -> None:
        """`where` is as a Call has it."""
        self._where = where
        self._session = session
        self._table = table
        self._rows = None if limit == 0 else rows
        self._selection = selection
        self._limit = limit or 0
        self._reverse = bool(reverse)

    async def __aiter__(self) -> AsyncIterator[Row]:
        pages = await self.pages()
        while (page := await pages.next()) is not None:
            for row in rows_of(page.responses):
                yield row

    async def count(self) -> int:
        pages = await self.pages(filters.first_cells(1), filters.strip_values())
        rows = 0
        while (page := await pages.next()) is not None:
            rows += page.summary.rows
        return rows

    async def to_arrow(self, **options: Unpack[ArrowOptions]) -> Any:
        """A pyarrow.Table: "key" and a column for each "family:qualifier", or else one row for each cell."""
        layout = await self.layout(False, **options)
        pages = await self.pages()
        batches: list[Any] = []
        while (page := await pages.next()) is not None:
            batches += layout.batches(page.responses)
        return layout.table(batches)

    async def to_pandas(self, **options: Unpack[ArrowOptions]) -> Any:
        """As `to_arrow`. Integer columns are nullable, so that a missing cell does not turn them into floats."""
        return data_frame(await self.to_arrow(**options))

    async def to_batches(self, **options: Unpack[ArrowOptions]) -> AsyncIterator[Any]:
        """As `to_arrow`, a pyarrow.RecordBatch at a time. All have one schema."""
        layout = await self.layout(True, **options)
        pages = await self.pages()
        while (page := await pages.next()) is not None:
            for batch in layout.batches(page.responses):
                yield batch

    async def pages(self, *more: Filter) -> RowScan:
        session = self._session
        await session.check_families(self._table, self._selection.families)
        request = v2.ReadRowsRequest(
            rows=row_set_of([self._rows or RowRange()]),
            filter=filters.chain(self._selection.filter, *more).message,
            rows_limit=self._limit,
            reversed=self._reverse,
        )
        pages = RowScan(session.router, self._table, request, session.timeout, pb.Call(where=self._where))
        if self._rows is None:
            await session.router.locate(self._table, session.timeout, 1)
            pages.finished = True
        return pages

    async def layout(
        self,
        needs_schema: bool,
        /,
        layout: Literal["wide", "cells"] = "wide",
        schema: Any = None,
        text: bool = False,
        counters: Columns = (),
        visibility: bool = False,
    ) -> "Layout":
        """A stream `needs_schema` before its first row. Unless its columns are named, that takes a pass of its own."""
        from tabletdb.client.arrow.reads import Layout

        chosen = Layout(TableName.parse(self._table).id, layout, schema, text, counters, visibility)
        if layout == "wide" and self._selection.versions != 1:
            raise InvalidArgument('the wide layout holds one version of a column: use layout="cells"')
        await self._session.check_families(self._table, chosen.families)
        if chosen.schema is None:
            columns = self._selection.columns
            named = [family.encode() + b":" + qualifier for family, qualifier in columns if qualifier is not None]
            if named and len(named) == len(columns):
                chosen.fix_columns(named)
            elif needs_schema:
                chosen.fix_columns(sorted(await self._column_names()))
        return chosen

    async def _column_names(self) -> set[bytes]:
        pages = await self.pages(filters.strip_values())
        names: set[bytes] = set()
        while (page := await pages.next()) is not None:
            names.update(column_names(page.responses))
        return names


def data_frame(table: Any) -> Any:
    """From a pyarrow.Table, with nullable integers."""
    import pandas as pd
    import pyarrow as pa

    def nullable(kind: Any) -> Any:
        name = str(kind).replace("u", "U").replace("i", "I")
        return pd.api.types.pandas_dtype(name) if pa.types.is_integer(kind) else None

    return table.to_pandas(types_mapper=nullable)
