"""Load a file in two steps: read and check all of it into a spool, then write. So a bad file writes nothing."""

import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import IO, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tabletdb.client.arrow.reads import VISIBILITY
from tabletdb.client.arrow.text import as_binary
from tabletdb.protocol.errors import InvalidArgument, NotFound, ResourceExhausted
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.text import brief
from tabletdb.tools.output import counted, progress
from tabletdb.tools.transfer.ages import TooOld, count_too_old
from tabletdb.tools.transfer.choices import Choices
from tabletdb.tools.transfer.duplicates import Keys
from tabletdb.tools.transfer.formats import STANDARD_STREAM, Format, codec_of
from tabletdb.tools.transfer.layouts import Layout, Shape, shape_of
from tabletdb.tools.transfer.readers import ReadOptions, read_chunks
from tabletdb.tools.transfer.sending import Shipment
from tabletdb.tools.transfer.spool import Spool
from tabletdb.tools.transfer.target import Target

# Of checked rows in memory. Less is written in a few seconds, and is not worth a flush of every tablet.
_BULK_BYTES = 32 * MIB


class Result(NamedTuple):
    written: int
    unit: Literal["row", "cell"]
    duplicates: int
    empty: int
    created: bool
    had_rows: bool
    bulk: bool
    too_old: TooOld


@dataclass
class Import:
    target: Target
    path: Path
    options: ReadOptions
    choices: Choices
    duplicates: Literal["refuse", "first", "last"]
    visibility: str
    # None leaves it to the size.
    bulk: bool | None

    def __post_init__(self) -> None:
        self._layout: Layout | None = None
        self._empty = 0

    def run(self) -> Result:
        with tempfile.TemporaryFile() as scratch, closing(Keys()) as keys:
            spool = Spool(scratch)
            name = "standard input" if self.path == STANDARD_STREAM else self.path
            try:
                self._check(spool, keys)
                surplus = self._settle(keys)
                bulk = self.target.is_bulk(self.bulk, spool.bytes >= _BULK_BYTES)
            except (InvalidArgument, NotFound) as error:
                raise type(error)(f"{name}: {error}; nothing was written") from None
            except sqlite3.OperationalError as error:
                raise ResourceExhausted(f"sorting keys under $TMPDIR failed ({error}); nothing was written") from None
            except OSError as error:
                raise InvalidArgument(f"{name}: {error.strerror or error}; nothing was written") from None

            if self.target.is_new:
                self.target.create()
            table, written = self.target.table, spool.rows - surplus
            had_rows = table.count(limit=1) > 0
            layout: Literal["wide", "cells"] = "cells" if self._unit == "cell" else "wide"
            shipment = Shipment(_without_surplus(spool, keys), written, layout, self.visibility, self.target.aggregates)
            (shipment.load if bulk else shipment.write)(table)
            # Afterwards, since cells go on ageing while they are written. The rest get the server's time.
            cells = _without_surplus(spool, keys) if layout == "cells" or self.choices.timestamp else ()
            too_old = count_too_old(cells, self.target.known_families, time.time_ns() // 1000)
            return Result(written, self._unit, surplus, self._empty, self.target.is_new, had_rows, bulk, too_old)

    @property
    def _unit(self) -> Literal["row", "cell"]:
        return "cell" if self._layout and self._layout.shape is Shape.CELLS else "row"

    def _check(self, spool: Spool, keys: Keys) -> None:
        columns: set[str] = set()
        with ExitStack() as stack:
            raw: IO[bytes] = sys.stdin.buffer
            if self.path != STANDARD_STREAM:
                raw = stack.enter_context(self.path.open("rb"))
            size = os.fstat(raw.fileno()).st_size if raw.seekable() else None
            advance = stack.enter_context(progress("checking", size))
            codec = codec_of(self.path)
            for chunk in read_chunks(pa.CompressedInputStream(raw, codec) if codec else raw, self.options):
                if self._layout is None:
                    self._layout = self._layout_for(chunk.rows.schema.names)
                columns.update(self.target.named_among(chunk.rows.schema.names))
                batch = self._layout.convert(chunk).append_column("line", pa.array(chunk.lines, pa.int64()))
                batch = self._without_empty_rows(self.target.fit(batch))
                if batch.num_rows:
                    keys.add(batch["line"].to_pylist(), self._identities(batch))
                    spool.append(batch)
                advance(raw.tell() if size else 0, spool.rows)
        self.target.check_named_columns(columns)
        self.target.check_grouped_families()

    def _layout_for(self, names: list[str]) -> Layout:
        target, format = self.target, self.options.format
        # Only in JSON Lines can a column first appear further down.
        if format is not Format.JSONL:
            target.check_named_columns(names)
        shape = shape_of(names, self.options.key, target.are_families_given)
        return Layout(
            shape,
            format,
            self.options.key,
            target.family,
            target.by_column,
            self.choices,
            self.visibility,
            target.aggregates,
        )

    def _without_empty_rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        values = [batch[name] for name in batch.schema.names if name not in ("key", "timestamp", "line")]
        if any(not each.null_count for each in values):
            return batch
        kept = batch.filter(reduce(pc.or_, (each.is_valid() for each in values), pa.repeat(False, batch.num_rows)))
        self._empty += batch.num_rows - kept.num_rows
        return kept

    def _identities(self, batch: pa.RecordBatch) -> list[bytes]:
        """What two lines must not share."""
        identities = batch["key"]
        if self.choices.timestamp:
            times = as_binary(batch["timestamp"], "timestamp")
            identities = pc.binary_join_element_wise(identities, times, pa.scalar(b" at ", pa.large_binary()))
        keys: list[bytes] = identities.to_pylist()
        if self._unit == "row":
            return keys
        rest = [
            batch["family"].to_pylist(),
            batch["qualifier"].to_pylist(),
            batch["timestamp"].cast("int64").to_pylist(),
            batch[VISIBILITY].to_pylist() if VISIBILITY in batch.schema.names else [None] * len(keys),
        ]
        return [repr(cell).encode() for cell in zip(keys, *rest, strict=True)]

    def _settle(self, keys: Keys) -> int:
        clash = keys.settle(keep_last=self.duplicates == "last")
        if clash is None or self._layout is None:
            return 0
        if self.duplicates != "refuse":
            return clash.surplus
        places = f"{self._layout.place(clash.first_line)} and {self._layout.place(clash.second_line)}"
        if self.target.rounded:
            places += ", in this table of whole milliseconds,"
        if self._unit == "cell":
            raise InvalidArgument(f"{places} are the same version of one cell: give --duplicates first or last")
        raise InvalidArgument(
            f"{places} share the key {brief(clash.key)}, and {counted(clash.surplus, 'row')} in all would be "
            "overwritten: add a column to --key, or give --duplicates first or last"
        )


def _without_surplus(spool: Spool, keys: Keys) -> Iterator[pa.RecordBatch]:
    for batch in spool:
        lines = batch["line"]
        if surplus := keys.surplus_lines(lines[0].as_py(), lines[-1].as_py()):
            batch = batch.filter(pc.invert(pc.is_in(lines, pa.array(surplus, pa.int64()))))
        yield batch.drop_columns("line")
