"""The Python Data Source, which exchanges Arrow batches with Spark.

It takes no pushed filters: Spark keeps one reader for every query on a DataFrame, so one query's filters would narrow
another's rows. Options narrow a scan instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import (
    DataSource,
    DataSourceArrowWriter,
    DataSourceReader,
    DataSourceStreamArrowWriter,
    DataSourceStreamReader,
    InputPartition,
    WriterCommitMessage,
)
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from tabletdb.client._encode import Encoder, split_column
from tabletdb.client.arrow.writes import encoding_steps
from tabletdb.client.mapreduce import Endpoint
from tabletdb.client.scan import ArrowOptions
from tabletdb.client.spark.changes import CHANGES_SCHEMA, ChangeStreamReader
from tabletdb.client.spark.options import Options
from tabletdb.client.spark.schemas import arrow_schema
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument


class TableDataSource(DataSource):
    # `register` sets both in a subclass.
    endpoint: Endpoint
    cores: int | None

    @classmethod
    def name(cls) -> str:
        return "tabletdb"

    def schema(self) -> StructType:
        options = Options(self.options, self.endpoint, for_writes=False)
        if options.reads_changes:
            return CHANGES_SCHEMA
        found = options.source().arrow_schema(
            layout=options.layout, text=options.text, counters=options.counters, visibility=options.shows_visibility
        )
        return from_arrow_schema(pa.schema(field.with_name(options.frame_name(field.name)) for field in found))

    def reader(self, schema: StructType) -> "TableReader":
        options = Options(self.options, self.endpoint, for_writes=False)
        if options.reads_changes:
            raise InvalidArgument('the layout "changes" is a stream: read it with readStream')
        return TableReader(options, schema, self.cores)

    def streamReader(self, schema: StructType) -> ChangeStreamReader:
        """Spark asks for the schema without saying whether it is a stream's, so an option must."""
        options = Options(self.options, self.endpoint, for_writes=False)
        if not options.reads_changes:
            raise InvalidArgument('readStream reads a table\'s changes: add .option("layout", "changes")')
        # With read limits, Spark began to tell a reader which offset a micro-batch starts from.
        if not hasattr(DataSourceStreamReader, "getDefaultReadLimit"):
            raise FailedPrecondition("readStream needs Spark 4.2 or later")
        return ChangeStreamReader(options, schema)

    def writer(self, schema: StructType, overwrite: bool) -> "BatchWriter":
        return BatchWriter(Options(self.options, self.endpoint, for_writes=True), schema, overwrite)

    def streamWriter(self, schema: StructType, overwrite: bool) -> "StreamWriter":
        """Spark asks for one for each micro-batch, which so gets a timestamp of its own."""
        return StreamWriter(Options(self.options, self.endpoint, for_writes=True), schema, overwrite)


class TableReader(DataSourceReader):
    def __init__(self, options: Options, schema: StructType, cores: int | None) -> None:
        self._source = options.source()
        self._splits = cores if options.splits is None else options.splits
        self._frame_schema = arrow_schema(schema)
        stored = _stored_schema(self._frame_schema, options)
        _check_flat(stored)
        self._arrow: ArrowOptions = {"layout": options.layout, "schema": stored, "counters": options.counters}
        self._source.arrow_schema(**self._arrow)

    def partitions(self) -> list[InputPartition]:
        # Given no partitions, Spark would make one up, differently in each version.
        return [InputPartition(split) for split in self._source.splits(self._splits)] or [InputPartition(None)]

    def read(self, partition: InputPartition) -> Iterator[Any]:
        if partition.value is None:
            return
        for batch in partition.value.read_batches(**self._arrow):
            for field, column in zip(self._frame_schema, batch.columns, strict=True):
                if column.null_count and not field.nullable:
                    raise InvalidArgument(
                        f"table {self._source.table} has rows without {field.name}, which is NOT NULL"
                    )
            yield pa.RecordBatch.from_arrays(batch.columns, schema=self._frame_schema)


@dataclass
class _Written(WriterCommitMessage):
    load_id: str | None
    files: list[str]


class _Writer:
    """Spark makes it in one process, and pickles it for the tasks and for the commit. It keeps one message a task."""

    def __init__(self, options: Options, schema: StructType, overwrite: bool) -> None:
        self._layout = options.layout
        self._counters = options.counters
        # Times are stored in UTC, whatever the session's time zone.
        self._schema = _stored_schema(arrow_schema(schema), options)
        _check_flat(self._schema)
        empty = pa.RecordBatch.from_pylist([], schema=self._schema)
        list(encoding_steps(Encoder(0), empty, self._layout, self._counters, 0))
        columns = [name for name in self._schema.names if name != "key"] if self._layout == "wide" else []
        self._sink = options.sink(sorted({split_column(name)[0] for name in columns}), overwrite).prepare()

    def write(self, iterator: Iterator[Any]) -> WriterCommitMessage:
        with self._sink.writer() as writer:
            for batch in iterator:
                stored = batch.rename_columns(self._schema.names).cast(self._schema)
                writer.put_arrow(stored, layout=self._layout, counters=self._counters)
        return _Written(self._sink.load_id, writer.files)


class BatchWriter(_Writer, DataSourceArrowWriter):
    def commit(self, messages: list[WriterCommitMessage | None]) -> None:
        self._sink.commit(_files(messages))

    def abort(self, messages: list[WriterCommitMessage | None]) -> None:
        self._sink.abort()


class StreamWriter(_Writer, DataSourceStreamArrowWriter):
    def commit(self, messages: list[WriterCommitMessage | None], batchId: int) -> None:
        self._take_over(messages)
        self._sink.commit(_files(messages))

    def abort(self, messages: list[WriterCommitMessage | None], batchId: int) -> None:
        self._take_over(messages)
        self._sink.abort()

    def _take_over(self, messages: list[WriterCommitMessage | None]) -> None:
        """Spark makes a new writer to end a micro-batch, so this one's load is not the one that the tasks filled."""
        filled = next((each.load_id for each in messages if isinstance(each, _Written)), self._sink.load_id)
        if filled != self._sink.load_id:
            self._sink.abort()
            self._sink.load_id = filled


def _files(messages: list[WriterCommitMessage | None]) -> list[str]:
    return [name for each in messages if isinstance(each, _Written) for name in each.files]


def _stored_schema(schema: Any, options: Options) -> Any:
    return pa.schema((options.stored_name(field.name), field.type) for field in schema)


def _check_flat(schema: Any) -> None:
    for field in schema:
        if pa.types.is_nested(field.type):
            raise InvalidArgument(f"column {field.name!r} is a {field.type}; a cell holds one value, such as JSON text")
