"""A table's changes as a Spark stream, with a row for each change.

An offset is a commit time, and a micro-batch holds the changes after one offset through the next. Once a tablet has
been read through a time it commits nothing more at that time, and partitions name only rows. So a micro-batch that is
run again has the same changes, however tablets have split, merged or moved.
"""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
from pyspark.sql.datasource import DataSourceStreamReader, InputPartition
from pyspark.sql.types import (
    ArrayType,
    BinaryType,
    BooleanType,
    DataType,
    LongType,
    StringType,
    StructField,
    StructType,
    TimestampType,
)

from tabletdb.client.blocking import Client
from tabletdb.client.changes_blocking import Changes
from tabletdb.client.changes_values import Change, ChangeStep
from tabletdb.client.mapreduce import Endpoint
from tabletdb.client.spark.options import Options
from tabletdb.client.spark.schemas import arrow_schema
from tabletdb.client.values import from_micros, to_micros
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument
from tabletdb.protocol.ranges import RowRange
from tabletdb.rpc.changes_cursor import ChangeCursor

# "committed_us", and "table_id", since another table may come to have the name.
Offset: TypeAlias = dict[str, int]

# Before the earliest change that is kept.
_EARLIEST = 0
# A quiet table's offset moves on this often, so that a checkpoint does not fall out of the window.
_QUIET, _QUIET_SHARE_OF_WINDOW = timedelta(minutes=1), 16
_LOOK_SECONDS = 0.15


def _struct(**fields: DataType) -> StructType:
    return StructType([StructField(name, kind) for name, kind in fields.items()])


CHANGES_SCHEMA = _struct(
    key=BinaryType(),
    committed=TimestampType(),
    ordinal=LongType(),
    is_collected=BooleanType(),
    mutations=ArrayType(
        _struct(
            kind=StringType(),
            family=StringType(),
            qualifier=BinaryType(),
            timestamp=TimestampType(),
            value=BinaryType(),
            amount=LongType(),
            since=TimestampType(),
            until=TimestampType(),
            visibility=StringType(),
        )
    ),
)


class _Part(NamedTuple):
    endpoint: Endpoint
    rows: RowRange
    start: Offset
    through_us: int


class ChangeStreamReader(DataSourceStreamReader):
    """Spark plans with one on the driver, and pickles another, which holds no connection, for the tasks."""

    def __init__(self, options: Options, schema: StructType) -> None:
        if schema.simpleString() != CHANGES_SCHEMA.simpleString():
            raise InvalidArgument("a stream of changes has a fixed schema: give it none, and select from it")
        self._table = options.table
        self._endpoint = options.endpoint
        self._since, self._rows = options.changes()
        self._db: Client | None = None
        # Unknown before the first offset, which is never held back.
        self._quiet_us: int | None = None
        # A stream from an offset, which tells whether anything has happened since.
        self._lookout: tuple[Offset, Changes] | None = None

    def initialOffset(self) -> Offset:
        after_us = _EARLIEST if self._since is None else max(to_micros(self._since, "since") - 1, 1)
        # Spark asks again after a restart, when `since` may have left the window: only the tasks check that.
        with self._connected().table(self._table).changes() as stream:
            return {"table_id": _table_id(stream), "committed_us": after_us}

    def latestOffset(self, start: Offset, limit: object) -> Offset:
        """It stands still while the table does, or else Spark would run empty micro-batches without pause."""
        if self._quiet_us is None:
            window = self._connected().describe(self._table).history or timedelta(0)
            self._quiet_us = min(_QUIET, window / _QUIET_SHARE_OF_WINDOW) // timedelta(microseconds=1)
        elif _now_us() - start["committed_us"] < self._quiet_us and not self._has_changes_after(start):
            return start
        self._stop_looking()
        return start | {"committed_us": max(start["committed_us"], _now_us())}

    def partitions(self, start: Offset, end: Offset) -> list[InputPartition]:
        if (through_us := end["committed_us"]) <= start["committed_us"]:
            return []
        locations = self._connected().table(self._table).locations()
        endpoint = self._endpoint.for_tasks(location.server for location in locations)
        ranges = (location.rows.intersect(self._rows) for location in locations)
        return [InputPartition(_Part(endpoint, rows, start, through_us)) for rows in ranges if rows is not None]

    def read(self, partition: InputPartition) -> Iterator[Any]:
        # Given no partitions, Spark makes up one.
        if partition.value is None:
            return
        endpoint, rows, start, through_us = partition.value
        schema = arrow_schema(CHANGES_SCHEMA)
        with endpoint.connect() as db, self._open(db, rows, start, from_micros(through_us)) as stream:
            while not stream.is_finished:
                if changes := stream.poll():
                    records = pa.array([_change_record(change) for change in changes], pa.struct(schema))
                    yield pa.RecordBatch.from_struct_array(records)

    def stop(self) -> None:
        self._stop_looking()
        if self._db:
            self._db.close()
        self._db = None

    def _has_changes_after(self, start: Offset) -> bool:
        deadline = time.monotonic() + _LOOK_SECONDS
        if start["committed_us"] >= _now_us():
            return False
        if not self._lookout or self._lookout[0] != start:
            self._stop_looking()
            self._lookout = start, self._open(self._connected(), self._rows, start, None)
        while not self._lookout[1].poll():
            if time.monotonic() > deadline:
                return False
        return True

    def _stop_looking(self) -> None:
        if self._lookout:
            self._lookout[1].close()
        self._lookout = None

    def _open(self, db: Client, rows: RowRange, start: Offset, until: datetime | None) -> Changes:
        since = None if start["committed_us"] == _EARLIEST else from_micros(start["committed_us"] + 1)
        stream = db.table(self._table).changes(since=since, until=until, start=rows.start, stop=rows.end)
        if _table_id(stream) != start["table_id"]:
            stream.close()
            raise FailedPrecondition(
                f"table {self._table} is not the one that this query began with: start it with a new checkpoint"
            )
        return stream

    def _connected(self) -> Client:
        self._db = self._db or self._endpoint.connect()
        return self._db


def _now_us() -> int:
    return time.time_ns() // 1000


def _table_id(stream: Changes) -> int:
    return ChangeCursor.from_token(stream.token).table_id


def _change_record(change: Change) -> tuple[Any, ...]:
    steps = [_step_record(step) for step in change.mutations]
    return change.key, change.committed_us, change._change.ordinal, change.is_collected, steps


def _step_record(step: ChangeStep) -> tuple[Any, ...]:
    value, amount = (None, step.value) if step.kind == "add" else (step.value, None)
    cell = step.family, step.qualifier, step.timestamp_us, value, amount
    return step.kind, *cell, step.since_us, step.until_us, step.visibility or None
