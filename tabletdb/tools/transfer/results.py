r"""A query's result as text, as JSON and as a file. Bytes are shown as everywhere: UTF-8, and `\xNN` for the rest."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tabletdb import Record, Result
from tabletdb.protocol.text import show
from tabletdb.tools.output import progress
from tabletdb.tools.transfer.formats import Format
from tabletdb.tools.units import show_time


def started(result: Result) -> Iterator[Record]:
    """Returns once there is a first row, or the query has ended."""
    rows = iter(result)
    return chain([*islice(rows, 1)], rows)


def as_json(value: Any) -> Any:
    match value:
        case Record():
            return dict(zip(_distinct(value.keys()), map(as_json, value), strict=True))
        case list():
            return [*map(as_json, value)]
        case dict():
            return {show(key): as_json(member) for key, member in value.items()}
        case bytes():
            return show(value)
        case date():
            return show_time(value) if isinstance(value, datetime) else value.isoformat()
        case float() if not math.isfinite(value):
            return json.dumps(value)
    return value


def as_text(value: Any) -> str:
    shown = as_json(value)
    return "NULL" if shown is None else shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)


def write_result(result: Result, path: Path, format: Format, overwrite: bool) -> int:
    """Returns the number of rows."""
    import pyarrow as pa

    from tabletdb.tools.transfer.exporting import destination, write_batches

    def read(report: Callable[[int], None]) -> tuple[Any, Iterator[Any]]:
        names, types = _distinct([column.name for column in result.columns]), result.schema.types
        if format is Format.PARQUET or not any(map(pa.types.is_nested, types)):
            return pa.schema(zip(names, types, strict=True)), result.with_progress(report).to_batches()
        schema = pa.schema(
            (name, pa.string() if pa.types.is_nested(of) else of) for name, of in zip(names, types, strict=True)
        )
        rows = iter(result.with_progress(report))
        return schema, (_flattened(some, schema) for some in iter(lambda: [*islice(rows, 4096)], []))

    if format is not Format.JSONL:
        return write_batches(read, path, format, overwrite)
    count = 0
    with destination(path, overwrite) as file, progress("reading", None, hidden=file.isatty()) as advance:
        for row in result.with_progress(lambda rows: advance(0, rows)):
            file.write(json.dumps(as_json(row)).encode() + b"\n")
            count += 1
    return count


def _flattened(rows: list[Record], schema: Any) -> Any:
    """With each array, map and struct as JSON."""
    import pyarrow as pa

    columns = zip(*rows, strict=True)
    return pa.record_batch(
        [[as_text(v) if isinstance(v, list | dict | Record) else v for v in each] for each in columns], schema
    )


def _distinct(names: Sequence[str]) -> list[str]:
    """A repeated name gets its place as a suffix."""
    return [name if name not in names[:place] else f"{name}${place + 1}" for place, name in enumerate(names)]
