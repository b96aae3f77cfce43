"""Arrow data to write requests."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tabletdb.client._encode import Column, Encoder, check_columns
from tabletdb.client.arrow.reads import CELL_FIELDS, VISIBILITY, Counters, check_layout
from tabletdb.client.arrow.text import as_binary, check_key_type
from tabletdb.client.values import Columns
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.visibility import check_visibility


def encoding_steps(
    encoder: Encoder, data: Any, layout: str, counters: Columns, timestamp: int, visibility: bytes = b""
) -> Iterator[None]:
    """Encode `data`, pausing whenever the encoder may hold a full request."""
    check_layout(layout)
    named = Counters(counters)
    if named and layout == "cells":
        raise InvalidArgument('counters are for layout="wide": in the cells layout give their 8 bytes as the value')
    for batch in _record_batches(data):
        names = batch.schema.names
        if len(set(names)) < len(names):
            raise InvalidArgument(f"column {next(name for name in names if names.count(name) > 1)!r} is given twice")
        if "key" not in names:
            raise InvalidArgument(f"the data has no column named 'key' (it has: {', '.join(names[:20])})")
        check_key_type(batch["key"], "key")
        keys = Column(as_binary(batch["key"], "key"))
        if layout == "wide":
            encode = partial(encoder.put_wide, keys, _wide_columns(batch, keys, named), _timestamps(batch))
        else:
            encode = partial(encoder.put_cells, keys, *_cell_columns(batch, keys))
        row = 0
        while row < batch.num_rows:
            row = encode(timestamp, visibility, row)
            yield


def _record_batches(data: Any) -> Any:
    if isinstance(data, pa.RecordBatch):
        return [data]
    if hasattr(data, "iloc"):
        # pandas would send its index along as a column.
        return pa.Table.from_pandas(data, preserve_index="key" in data.index.names).to_batches()
    if not hasattr(data, "__arrow_c_stream__"):
        raise InvalidArgument(f"put_arrow takes Arrow data or a data frame, not a {type(data).__name__}")
    return data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)


def _wide_columns(batch: Any, keys: Column, counters: Counters) -> list[Column]:
    names = [name for name in batch.schema.names if name not in ("key", "timestamp")]
    if not names:
        raise InvalidArgument("the data has no 'family:qualifier' column beside 'key'")
    counters.check_among(names)
    columns = [
        Column((_as_counters if name in counters else as_binary)(batch[name], name), name.encode()) for name in names
    ]
    check_columns(keys, columns)
    return columns


def _cell_columns(batch: Any, keys: Column) -> tuple[Column, Column, Column, Column, Column | None]:
    names = batch.schema.names
    if {*names, "timestamp", VISIBILITY} != {*CELL_FIELDS, VISIBILITY}:
        raise InvalidArgument(
            f"the cells layout has the columns key, family, qualifier, value and perhaps timestamp and visibility, "
            f"not {names[:20]}"
        )
    if batch["qualifier"].null_count:
        raise InvalidArgument("a qualifier is null: the empty one is ''")
    families, qualifiers, values = (Column(as_binary(batch[name], name)) for name in ("family", "qualifier", "value"))
    check_columns(keys, [values], families, qualifiers)
    visibilities = _visibilities(batch[VISIBILITY]) if VISIBILITY in names else None
    return families, qualifiers, _timestamps(batch), values, visibilities


def _timestamps(batch: Any) -> Column:
    return Column(_as_micros(batch["timestamp"] if "timestamp" in batch.schema.names else pa.nulls(batch.num_rows)))


def _visibilities(array: Any) -> Column:
    expressions = as_binary(array, VISIBILITY)
    for expression in expressions.unique().drop_null().to_pylist():
        check_visibility(expression)
    return Column(expressions)


def _as_counters(array: Any, name: str) -> Any:
    try:
        numbers = array.cast(pa.int64())
    except pa.ArrowException as error:
        raise InvalidArgument(f"counter column {name!r} must hold whole numbers of 64 bits: {error}") from None
    # Arrow's integers are little-endian on every platform that we run on.
    return pc.binary_reverse(numbers.view(pa.binary(8)).cast(pa.large_binary()))


def _as_micros(array: Any) -> Any:
    if not pa.types.is_null(array.type) and not (pa.types.is_timestamp(array.type) and array.type.tz):
        raise InvalidArgument(f"the timestamp column must hold timestamps with a time zone, not {array.type}")
    try:
        micros = array.cast(pa.timestamp("us", "UTC")).view(pa.int64())
    except pa.ArrowException as error:
        raise InvalidArgument(f"timestamps count whole microseconds: {error}") from None
    if (pc.min(micros).as_py() or 0) < 0:
        raise InvalidArgument("a timestamp is before 1970")
    return micros
