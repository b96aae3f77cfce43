"""A worker's two tasks. Each does a few seconds' worth of a range, and returns where it stopped."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from tabletdb import Batch, Mutation
from tabletdb.client.values import from_micros, to_micros
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import MAX_QUALIFIER_BYTES, MAX_ROW_KEY_BYTES, MAX_VALUE_BYTES, MIB, check_size
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import Expiry, Schema
from tabletdb.protocol.text import brief
from tabletdb.tools.commands.session import Session
from tabletdb.tools.copying.checking import Findings, side_by_side
from tabletdb.tools.copying.source import Cell, Source
from tabletdb.tools.copying.target import Target

# What an interruption can cost each worker.
PIECE_SECONDS = 5.0
PIECE_BYTES = 32 * MIB
_BATCH_BYTES = MIB
# About what a cell takes beside its bytes.
_CELL_BYTES = 32
# How far ahead of ours a server's clock may be when it finds that a cell has aged out.
_CLOCK_SLACK_US = 5_000_000
# `add` takes a datetime, and those end with this day.
_LAST_DAY_US = to_micros(datetime(9999, 12, 31, tzinfo=UTC))
_SCHEMA = pa.schema(
    {
        "key": pa.large_binary(),
        "family": pa.large_string(),
        "qualifier": pa.large_binary(),
        "timestamp": pa.timestamp("us", "UTC"),
        "value": pa.large_binary(),
    }
)


@dataclass(frozen=True)
class Job:
    session: Session
    source: Source
    table: str
    # The source's, by family.
    rules: dict[str, tuple[Expiry, ...]]
    mend: bool

    @property
    def target(self) -> Target:
        return Target(self.session.db, self.table, self.source.name)


def copy_piece(job: Job, rows: RowRange) -> tuple[RowRange, int]:
    """The rows that are now committed, which start where `rows` does, and how many there were."""
    table, schema = job.session.db.table(job.table), Schema(job.target.own_record())
    deadline, count = time.monotonic() + PIECE_SECONDS, 0
    with table.begin_load() as load, table.batch() as batch, closing(job.source.read(rows)) as found:
        writer = _Writer(load.put_arrow, batch, schema)
        for key, cells in found:
            if count and (writer.bytes >= PIECE_BYTES or time.monotonic() > deadline):
                rows = RowRange(rows.start, key)
                break
            writer.write(key, cells)
            count += 1
        writer.flush()
    return rows, count


def check_piece(job: Job, rows: RowRange) -> tuple[RowRange, Findings]:
    checked, findings = _check(job, rows, job.mend)
    if mended := findings.mended:
        checked, findings = _check(job, checked, False)
        findings.mended = mended
    return checked, findings


def _check(job: Job, rows: RowRange, mend: bool) -> tuple[RowRange, Findings]:
    table, schema = job.session.db.table(job.table), Schema(job.target.own_record())
    scan = table.scan(start=rows.start or None, stop=rows.end or None, versions="all")
    ours = ((row.key, [cell[:4] for cell in row.cells()]) for row in scan)
    deadline, findings = time.monotonic() + PIECE_SECONDS, Findings()
    with table.batch() as batch, closing(job.source.read(rows)) as theirs:
        writer = _Writer(batch.put_arrow, batch, schema)
        for count, (key, there, here) in enumerate(side_by_side(theirs, ours)):
            if count and time.monotonic() > deadline:
                rows = RowRange(rows.start, key)
                break
            if not findings.compare(key, there, here, job.rules, time.time_ns() // 1000 + _CLOCK_SLACK_US) and mend:
                if here:
                    batch.delete(key)
                writer.write(key, there)
                findings.mended += 1
        writer.flush()
    return rows, findings


class _Writer:
    """Plain cells go to `put_arrow`. Those of aggregate families, which only `add` fills, go to the batch."""

    def __init__(self, put_arrow: Callable[..., None], batch: Batch, schema: Schema) -> None:
        self._put_arrow = put_arrow
        self._batch = batch
        self._aggregates = {name for name, family in schema.by_name.items() if family.aggregate}
        self._tick = timedelta(microseconds=schema.granularity_us)
        self._keys: list[bytes] = []
        self._cells: list[Cell] = []
        self._flushed_bytes = 0
        self.bytes = 0

    def write(self, key: bytes, cells: list[Cell]) -> None:
        for cell in cells:
            family, qualifier, _, value = cell
            size = len(key) + len(qualifier) + len(value)
            # The smallest of the limits.
            if size > MAX_ROW_KEY_BYTES:
                _check_sizes(key, qualifier, value)
            self.bytes += _CELL_BYTES + size
            if family in self._aggregates:
                self._set_state(key, *cell)
            else:
                self._keys.append(key)
                self._cells.append(cell)
        if self.bytes - self._flushed_bytes >= _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._cells:
            columns = [self._keys, *zip(*self._cells, strict=True)]
            self._put_arrow(pa.record_batch(columns, schema=_SCHEMA), layout="cells")
        self._keys, self._cells, self._flushed_bytes = [], [], self.bytes

    def _set_state(self, key: bytes, family: str, qualifier: bytes, timestamp_us: int, state: bytes) -> None:
        column = family.encode() + b":" + qualifier
        if len(state) != 8 or timestamp_us >= _LAST_DAY_US:
            raise InvalidArgument(
                f"row {brief(key)}, column {brief(column)}: an aggregate must be 8 bytes and from before "
                f"9999-12-31, and this is {brief(state)} at {timestamp_us:,} µs"
            )
        at = from_micros(timestamp_us)
        # Without the delete, a piece that is copied again would double its sums.
        replaced = Mutation().delete(column, since=at, until=at + self._tick)
        self._batch.mutate(key, replaced.add(column, int.from_bytes(state, signed=True), timestamp=at))


def _check_sizes(key: bytes, qualifier: bytes, value: bytes) -> None:
    """The client would refuse them too, but without naming the row."""
    row = f"row {brief(key)}"
    check_size(f"the key of {row}", len(key), MAX_ROW_KEY_BYTES)
    check_size(f"a qualifier of {row}", len(qualifier), MAX_QUALIFIER_BYTES)
    check_size(f"a value of {row}", len(value), MAX_VALUE_BYTES)
