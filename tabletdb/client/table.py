"""Reads and writes of one table, for asyncio. `blocking` offers the same without it."""

from collections.abc import Awaitable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple, Unpack

from tabletdb.client import filters
from tabletdb.client._encode import Encoder, as_bytes, encode_get, split_column
from tabletdb.client.batch import Batch
from tabletdb.client.changes import Changes
from tabletdb.client.filters import Filter
from tabletdb.client.load import DEFAULT_MEMORY, Load, LoadPart, WriterOptions
from tabletdb.client.mutation import Mutation, encode_put
from tabletdb.client.query_values import query_request
from tabletdb.client.row import Row, rows_of
from tabletdb.client.scan import CellOptions, Scan, Selection
from tabletdb.client.session import Session
from tabletdb.client.values import Columns, Text, Values, int64, listed, row_key, row_range, whole_number
from tabletdb.client.versions import CellTime, Span
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import KIB, MAX_REQUEST_BYTES, MAX_VALUE_BYTES, check_mutation_count, check_size
from tabletdb.protocol.names import TableName
from tabletdb.protocol.ranges import RowRange
from tabletdb.rpc.scan import RowScan

_NEWEST = Selection()
# It travels twice in a filter, as both ends of a range.
_MAX_EXPECTED_BYTES = 8 * KIB


class ScanOptions(CellOptions, total=False):
    prefix: Text | None
    start: Text | None
    stop: Text | None
    limit: int | None
    reverse: bool
    where: str | None
    parameters: Mapping[str, Any] | None


class Location(NamedTuple):
    rows: RowRange
    # Empty while the tablet has none.
    server: str
    bytes: int


class Sample(NamedTuple):
    keys: list[bytes]
    bytes: int


class Table:
    def __init__(self, session: Session, name: TableName) -> None:
        self._session = session
        self._full_name = str(name)
        self.name = name.id

    def __repr__(self) -> str:
        return f"<tabletdb table {self.name}>"

    async def get(self, key: Text, **options: Unpack[CellOptions]) -> Row | None:
        """The row, or None if it has no cell that the options select."""
        row = row_key(key)
        selection = _NEWEST
        if options:
            selection = Selection(**options)
            await self._session.check_families(self._full_name, selection.families)
        call, session = pb.Call(), self._session
        call.request = encode_get(row, selection.filter.serialized)
        rows = rows_of((await session.router.read_row(self._full_name, row, call, session.timeout)).responses)
        return rows[0] if rows else None

    async def get_many(self, keys: Iterable[Text], **options: Unpack[CellOptions]) -> list[Row]:
        """The rows that exist, each once, in the order of `keys`."""
        found: dict[bytes, Row | None] = dict.fromkeys(map(row_key, listed(keys)))
        selection = Selection(**options)
        await self._session.check_families(self._full_name, selection.families)
        request = v2.ReadRowsRequest(rows={"row_keys": list(found)}, filter=selection.filter.message)
        pages = RowScan(self._session.router, self._full_name, request, self._session.timeout)
        while found and (page := await pages.next()) is not None:
            found.update((row.key, row) for row in rows_of(page.responses))
        return [row for row in found.values() if row is not None]

    def scan(
        self,
        *,
        prefix: Text | None = None,
        start: Text | None = None,
        stop: Text | None = None,
        limit: int | None = None,
        reverse: bool = False,
        where: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        **options: Unpack[CellOptions],
    ) -> Scan:
        """Rows in key order, from `start` up to but not including `stop`. Those bounds mean the same in reverse.

        `where` is a condition in SQL, which sees the whole row. `parameters` has the values of its @names.
        """
        if parameters and where is None:
            raise InvalidArgument("parameters are for `where`, which is not given")
        condition = b"" if where is None else query_request(where, parameters or {}, "`where`").SerializeToString()
        limit = None if limit is None else whole_number(limit, "limit", 0, (1 << 63) - 1)
        return Scan(
            self._session,
            self._full_name,
            row_range(prefix, start, stop),
            Selection(**options),
            limit,
            reverse,
            condition,
        )

    async def count(self, **options: Unpack[ScanOptions]) -> int:
        """How many rows `scan` would give."""
        return await self.scan(**options).count()

    def changes(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        resume: str | None = None,
        start: Text | None = None,
        stop: Text | None = None,
    ) -> Changes:
        """Each change once, and in order for its row, from `since` through `until` or after the token `resume`.

        With no `since` it begins at the earliest that is kept, and with no `until` it follows the table.
        """
        return Changes(self._session, self._full_name, since, until, resume, start, stop)

    async def put(
        self, key: Text, columns: Values, *, timestamp: datetime | None = None, visibility: str | None = None
    ) -> None:
        """Write {"family:qualifier": value} to one row, all or none."""
        row = row_key(key)
        await self._write(row, pb.Call.MUTATE_ROWS, encode_put(row, columns, timestamp, visibility))

    async def delete(
        self, key: Text, columns: Columns | None = None, *, since: datetime | None = None, until: datetime | None = None
    ) -> None:
        """Delete the row, or these families and columns. `since` and `until` choose among a column's versions."""
        await self.mutate(key, Mutation().delete(columns, since=since, until=until))

    async def delete_versions(
        self,
        key: Text,
        columns: Columns | None = None,
        *,
        timestamp: CellTime | None = None,
        since: CellTime | None = None,
        until: CellTime | None = None,
    ) -> int:
        """Delete the cells with this timestamp, or in this time, from the row or these columns; and count them.

        It first reads which columns have any, so a column that gets its first one meanwhile keeps it.
        """
        span = Span.of(timestamp, since, until)
        row = await self.get(key, columns=columns, versions="all", filter=span.filter() & filters.strip_values())
        if row is None:
            return 0
        table = (await self._session.router.locate(self._full_name, self._session.timeout)).table
        await self.mutate(key, span.deletion(cells := row.cells(), 1000 if table.millisecond_timestamps else 1))
        return len(cells)

    async def add(
        self, key: Text, column: Text, amount: int, *, timestamp: datetime, visibility: str | None = None
    ) -> None:
        """Fold `amount` into a cell of a sum, min or max family. Only amounts with one timestamp combine."""
        await self.mutate(key, Mutation().add(column, amount, timestamp=timestamp, visibility=visibility))

    async def mutate(self, key: Text, mutation: Mutation) -> None:
        row, encoder = row_key(key), Encoder(0)
        mutation.encode(encoder, row)
        encoder.seal()
        await self._write(row, pb.Call.MUTATE_ROWS, encoder.full[0])

    async def increment(self, key: Text, column: Text, amount: int = 1) -> int:
        """Add to a counter, which starts at 0, and return its new value."""
        return int.from_bytes(await self._modify(key, column, increment_amount=int64(amount)), signed=True)

    async def append(self, key: Text, column: Text, value: Text) -> bytes:
        """Extend a value, which starts empty, and return all of it."""
        suffix = as_bytes(value, "a value")
        check_size("the value", len(suffix), MAX_VALUE_BYTES)
        return await self._modify(key, column, append_value=suffix)

    async def check_and_put(
        self,
        key: Text,
        column: Text,
        expected: Text | None,
        columns: Values,
        *,
        timestamp: datetime | None = None,
        visibility: str | None = None,
    ) -> bool:
        """Put only if `column`'s newest value is `expected`, or it has none and `expected` is None. True if it did."""
        await self._session.check_families(self._full_name, [split_column(column)[0]])
        put = Mutation().put(columns, timestamp=timestamp, visibility=visibility)
        current = filters.columns(column) & filters.newest()
        if expected is None:
            return not await self.check_and_mutate(key, current, otherwise=put)
        check_size("the expected value", len(as_bytes(expected, "the expected value")), _MAX_EXPECTED_BYTES)
        return await self.check_and_mutate(key, current & filters.value_equals(expected), then=put)

    async def check_and_mutate(
        self, key: Text, predicate: Filter, then: Mutation | None = None, otherwise: Mutation | None = None
    ) -> bool:
        """Apply `then` and return True if `predicate` passes a cell of the row, of any version; else `otherwise`."""
        row = row_key(key)
        branches = [[] if mutation is None else mutation.steps for mutation in (then, otherwise)]
        check_mutation_count(max(map(len, branches)))
        request = v2.CheckAndMutateRowRequest(
            row_key=row,
            predicate_filter=filters.checked(predicate).message,
            true_mutations=branches[0],
            false_mutations=branches[1],
        ).SerializeToString()
        check_size("the request", len(request), MAX_REQUEST_BYTES)
        reply = await self._write(row, pb.Call.CHECK_AND_MUTATE_ROW, request)
        return bool(v2.CheckAndMutateRowResponse.FromString(reply.response).predicate_matched)

    def batch(self, *, timestamp: datetime | None = None) -> Batch:
        """For many writes. `timestamp` stands in for the server's time in each put."""
        return Batch(self._session, self._full_name, timestamp)

    async def put_arrow(
        self,
        data: Any,
        *,
        layout: Literal["wide", "cells"] = "wide",
        counters: Columns = (),
        timestamp: datetime | None = None,
        visibility: str | None = None,
    ) -> None:
        """`Batch.put_arrow` in a batch of its own."""
        async with self.batch() as batch:
            await batch.put_arrow(data, layout=layout, counters=counters, timestamp=timestamp, visibility=visibility)

    async def load(
        self,
        data: Any,
        *,
        layout: Literal["wide", "cells"] = "wide",
        counters: Columns = (),
        timestamp: datetime | None = None,
        visibility: str | None = None,
        replace: bool = False,
        memory: int = DEFAULT_MEMORY,
    ) -> int:
        """As `put_arrow`, but all or nothing, and faster for much data. Returns the number of rows."""
        async with self.begin_load(replace=replace, memory=memory) as load:
            await load.put_arrow(data, layout=layout, counters=counters, timestamp=timestamp, visibility=visibility)
        return load.rows

    def begin_load(
        self, *, replace: bool = False, lease: timedelta | None = None, **options: Unpack[WriterOptions]
    ) -> Load:
        """With `replace` its commit first deletes the table's cells. It is given up if not renewed for `lease`."""
        return Load(self._session, self._full_name, None, replace, lease, **options)

    def resume_load(self, load_id: str, *, replace: bool = False, **options: Unpack[WriterOptions]) -> Load:
        """A load that was begun elsewhere, to commit or abort. Only the files that are added here count."""
        return Load(self._session, self._full_name, load_id or "", replace, None, **options)

    def load_part(self, load_id: str, **options: Unpack[WriterOptions]) -> LoadPart:
        """For writing some of a load's cells in another process."""
        return LoadPart(self._session, self._full_name, load_id, **options)

    async def delete_rows(
        self, *, prefix: Text | None = None, start: Text | None = None, stop: Text | None = None
    ) -> int:
        """Delete the rows that `scan` would give for these bounds, and count them. Only each row is atomic."""
        rows = row_range(prefix, start, stop)
        if rows == RowRange():
            raise InvalidArgument("give a non-empty prefix, start or stop; truncate() deletes every row")
        return 0 if rows is None else await self._delete_range(rows)

    async def truncate(self) -> int:
        """Delete every row, and count them."""
        return await self._delete_range(RowRange())

    async def locations(self) -> list[Location]:
        """The tablets as they are now, in key order. Unlike `Client.tablets` it needs no master."""
        found = await self._session.router.locate(self._full_name, self._session.timeout)
        return [Location(RowRange(tablet.start, tablet.end), tablet.address, tablet.bytes) for tablet in found.tablets]

    async def sample(self, rows: RowRange, pieces: int) -> Sample:
        """Keys that cut `rows`, which lie in one tablet, into about `pieces` of equal size; and their stored size."""
        samples = await self._session.router.sample(self._full_name, rows, pieces, self._session.timeout)
        return Sample(list(samples.keys), samples.bytes)

    def _write(self, row: bytes, method: "pb.Call.Method", request: bytes) -> Awaitable[pb.Reply]:
        return self._session.router.write_row(self._full_name, row, method, request, self._session.timeout)

    async def _modify(self, key: Text, column: Text, **rule: Any) -> bytes:
        row = row_key(key)
        family, qualifier = split_column(column)
        request = v2.ReadModifyWriteRowRequest(row_key=row)
        request.rules.add(family_name=family, column_qualifier=qualifier, **rule)
        method = pb.Call.READ_MODIFY_WRITE_ROW
        reply = await self._write(row, method, request.SerializeToString())
        return bytes(v2.ReadModifyWriteRowResponse.FromString(reply.response).row.families[0].columns[0].cells[0].value)

    async def _delete_range(self, rows: RowRange) -> int:
        return await self._session.router.delete_range(self._full_name, rows, self._session.timeout)
