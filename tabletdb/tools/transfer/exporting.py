"""Write a scan to a file, which appears under its name only once it is whole."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal

import pyarrow as pa

from tabletdb import Scan
from tabletdb.protocol.errors import AlreadyExists, InvalidArgument, NotFound
from tabletdb.protocol.text import show
from tabletdb.storage.stores.directory import sync_descriptor
from tabletdb.tools.output import progress
from tabletdb.tools.transfer.formats import STANDARD_STREAM, Format, codec_of
from tabletdb.tools.transfer.spool import Spool
from tabletdb.tools.transfer.writers import Survey, write_file

_MAX_COLUMNS = 10_000


def export(scan: Scan, layout: Literal["wide", "cells"], path: Path, format: Format, overwrite: bool) -> int:
    """Returns the number of rows in the file."""
    to_stdout = path == STANDARD_STREAM
    with (
        _destination(path, overwrite) as file,
        tempfile.TemporaryFile(dir=None if to_stdout else path.parent) as scratch,
    ):
        spool = Spool(scratch)
        with progress("reading", None) as advance:
            stream = scan.to_stream(layout=layout)
            try:
                names = [show(name.encode()) for name in stream.schema.names]
            except InvalidArgument as error:
                raise InvalidArgument(str(error).replace('layout="cells"', "--layout cells")) from None
            if len(names) > _MAX_COLUMNS:
                raise InvalidArgument(f"the rows have over {_MAX_COLUMNS:,} different columns: give --layout cells")
            survey = Survey(format, names)
            for batch in stream:
                batch = batch.rename_columns(names)
                survey.add(batch)
                spool.append(batch)
                advance(0, spool.rows)

        with progress("writing", spool.rows, hidden=to_stdout and sys.stdout.isatty()) as advance:

            def batches() -> Iterator[pa.RecordBatch]:
                done = 0
                for batch in spool:
                    yield batch
                    done += batch.num_rows
                    advance(done, done)

            write_file(batches(), survey, file)
    return spool.rows


@contextmanager
def _destination(path: Path, overwrite: bool) -> Iterator[IO[bytes]]:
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
