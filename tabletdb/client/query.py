"""A query's result, for asyncio. `blocking` offers the same without it."""

from collections.abc import AsyncIterator, Callable, Generator
from contextlib import closing
from typing import Any, Self

from tabletdb.client.query_values import Record, arrow_type, python_values, record_class, shown_names
from tabletdb.client.scan import data_frame
from tabletdb.client.session import Session
from tabletdb.protocol._sql_values import decode_columns
from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.sql_types import Column
from tabletdb.rpc.query import QueryStream


class Result:
    """Its rows are Records. Each iteration or conversion after the first runs the query anew."""

    def __init__(self, session: Session, request: Message) -> None:
        self._session = session
        self._request = request
        self._unread: QueryStream | None = None
        # Their names and SQL types.
        self.columns: tuple[Column, ...] = ()
        # Called now and then with how many of the table's rows the server has read.
        self.on_progress: Callable[[int], None] | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        return self.open().__await__()

    async def open(self) -> Self:
        """Have a server check the query, and begin. To await the result does the same."""
        self._unread = await self.stream()
        return self

    async def __aiter__(self) -> AsyncIterator[Record]:
        with closing(await self.stream()) as stream:
            while (batch := await stream.next()) is not None:
                for record in self.records(batch):
                    yield record

    async def to_batches(self) -> AsyncIterator[Any]:
        """As `to_arrow`, a pyarrow.RecordBatch at a time."""
        with closing(await self.stream()) as stream:
            while (batch := await stream.next()) is not None:
                yield self.record_batch(batch)

    async def to_arrow(self) -> Any:
        """A pyarrow.Table."""
        import pyarrow as pa

        with closing(await self.stream()) as stream:
            batches = []
            while (batch := await stream.next()) is not None:
                batches.append(self.record_batch(batch))
        return pa.Table.from_batches(batches, self.schema)

    async def to_pandas(self) -> Any:
        """As `to_arrow`, with nullable integers."""
        return data_frame(await self.to_arrow())

    @property
    def schema(self) -> Any:
        """A pyarrow.Schema."""
        import pyarrow as pa

        return pa.schema([(name, arrow_type(of)) for name, of in self.columns])

    async def stream(self) -> QueryStream:
        stream, self._unread = self._unread, None
        if stream is None:
            stream = QueryStream(self._session.router, self._request, self._session.timeout, self._report)
            columns = await stream.open()
            names = shown_names([column.name for column in columns])
            self.columns = tuple(Column(name, column.type) for name, column in zip(names, columns, strict=True))
        return stream

    def records(self, batch: bytes) -> list[Record]:
        record = record_class(tuple(column.name for column in self.columns))
        columns = (
            python_values(values, of) for values, (_, of) in zip(self._decoded(batch), self.columns, strict=True)
        )
        return list(map(record, zip(*columns, strict=True)))

    def record_batch(self, batch: bytes) -> Any:
        import pyarrow as pa

        schema = self.schema
        return pa.record_batch(
            [pa.array(*each) for each in zip(self._decoded(batch), schema.types, strict=True)], schema
        )

    def _decoded(self, batch: bytes) -> list[list[Any]]:
        return decode_columns(batch, tuple(column.type for column in self.columns))

    def _report(self, rows: int) -> None:
        if self.on_progress:
            self.on_progress(rows)
