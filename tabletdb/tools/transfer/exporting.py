"""Write a scan or a query's result to a file, which appears under its name only once it is whole."""

import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal

import pyarrow as pa
import pyarrow.compute as pc

from tabletdb import Scan
from tabletdb.client.arrow.reads import VISIBILITY
from tabletdb.protocol.errors import AlreadyExists, InvalidArgument, NotFound
from tabletdb.protocol.text import show
from tabletdb.storage.stores.directory import sync_descriptor
from tabletdb.tools.output import progress
from tabletdb.tools.transfer.column_types import parse_types, with_types
from tabletdb.tools.transfer.formats import STANDARD_STREAM, Format, codec_of
from tabletdb.tools.transfer.spool import Spool
from tabletdb.tools.transfer.writers import Survey, write_file

_MAX_COLUMNS = 10_000


def export(
    scan: Scan, layout: Literal["wide", "cells"], path: Path, format: Format, overwrite: bool, types: Sequence[str]
) -> int:
    """Returns the number of rows in the file. Each of `types` is COLUMN=TYPE."""
    chosen = parse_types(types)
    if chosen and (format is not Format.PARQUET or layout != "wide"):
        raise InvalidArgument("--type is for a Parquet file in the wide layout")

    def read(report: Callable[[int], None]) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        stream = scan.to_stream(layout=layout, visibility=layout == "cells")
        try:
            if chosen:
                typed, counters = with_types(stream.schema, chosen)
                stream = scan.to_stream(schema=typed, counters=counters)
            schema = pa.schema((show(field.name.encode()), field.type) for field in stream.schema)
        except InvalidArgument as error:
            raise InvalidArgument(str(error).replace('layout="cells"', "--layout cells")) from None
        if len(schema) > _MAX_COLUMNS:
            raise InvalidArgument(f"the rows have over {_MAX_COLUMNS:,} different columns: give --layout cells")
        return schema, _counting(map(_null_if_unlabelled, stream) if layout == "cells" else stream, report)

    return write_batches(read, path, format, overwrite, optional=[VISIBILITY] if layout == "cells" else [])


def _null_if_unlabelled(cells: pa.RecordBatch) -> pa.RecordBatch:
    visibilities = pc.if_else(pc.equal(cells[VISIBILITY], ""), None, cells[VISIBILITY])
    return cells.set_column(cells.schema.get_field_index(VISIBILITY), VISIBILITY, visibilities)


def write_batches(
    read: Callable[[Callable[[int], None]], tuple[pa.Schema, Iterator[pa.RecordBatch]]],
    path: Path,
    format: Format,
    overwrite: bool,
    optional: Iterable[str] = (),
) -> int:
    """`read` is called once the file can be written, with a function to tell how many rows it has read.

    An `optional` column is left out if it is null throughout.
    """
    unused = list(optional)
    to_stdout = path == STANDARD_STREAM
    with (
        destination(path, overwrite) as file,
        tempfile.TemporaryFile(dir=None if to_stdout else path.parent) as scratch,
    ):
        spool = Spool(scratch)
        with progress("reading", None) as advance:
            schema, batches = read(lambda rows: advance(0, rows))
            survey = Survey(format, schema)
            for batch in batches:
                batch = batch.rename_columns(schema.names)
                survey.add(batch)
                spool.append(batch)
                unused = [name for name in unused if batch[name].null_count == batch.num_rows]

        survey.schema = pa.schema(field for field in schema if field.name not in unused)
        kept = (batch.drop_columns(unused) for batch in spool)
        with progress("writing", spool.rows, hidden=to_stdout and sys.stdout.isatty()) as advance:
            write_file(_counting(kept, lambda rows: advance(rows, rows)), survey, file)
    return spool.rows


def _counting(batches: Iterable[pa.RecordBatch], report: Callable[[int], None]) -> Iterator[pa.RecordBatch]:
    rows = 0
    for batch in batches:
        yield batch
        report(rows := rows + batch.num_rows)


@contextmanager
def destination(path: Path, overwrite: bool) -> Iterator[IO[bytes]]:
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
        return
    if not path.parent.is_dir():
        raise NotFound(f"there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise InvalidArgument(f"{path} is not a plain file: give a file's name, or - for standard output")
    if path.exists() and not overwrite:
        raise AlreadyExists(f"{path} exists: give --overwrite to replace it")
    codec, target = codec_of(path), path.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".tabletdb-export-") as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as raw, pa.CompressedOutputStream(raw, codec) if codec else raw as file:
            yield file
        with draft.open("rb") as whole:
            sync_descriptor(whole.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
