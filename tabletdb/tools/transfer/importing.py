"""Load files in two steps: read and check all of them into a spool, then write. So a bad file writes nothing."""

import sqlite3
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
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
from tabletdb.tools.transfer.formats import Format
from tabletdb.tools.transfer.layouts import Layout, Shape, shape_of
from tabletdb.tools.transfer.readers import ReadOptions, spelling
from tabletdb.tools.transfer.sending import Shipment
from tabletdb.tools.transfer.sources import Source, find_sources
from tabletdb.tools.transfer.spool import Spool
from tabletdb.tools.transfer.target import Target

# Of checked rows in memory. Less is written in a few seconds, and is not worth a flush of every tablet.
_BULK_BYTES = 32 * MIB
# A spooled row's "line" also tells its file.
_LINES_PER_FILE = 1 << 40


class Result(NamedTuple):
    written: int
    unit: Literal["row", "cell"]
    duplicates: int
    empty: int
    created: bool
    had_rows: bool
    bulk: bool
    too_old: TooOld
    # What was assumed of the files, or left out of a folder.
    notes: Sequence[str]


@dataclass
class Import:
    target: Target
    paths: Sequence[Path]
    # None leaves it to each file's name.
    format: Format | None
    options: ReadOptions
    choices: Choices
    duplicates: Literal["refuse", "first", "last"]
    visibility: str
    # None leaves it to the size.
    bulk: bool | None

    def __post_init__(self) -> None:
        self._sources: list[Source] = []
        self._unit: Literal["row", "cell"] = "row"
        self._empty = 0
        self._notes: list[str] = []

    def run(self) -> Result:
        with tempfile.TemporaryFile() as scratch, closing(Keys()) as keys:
            spool = Spool(scratch)
            try:
                self._check(spool, keys)
                surplus = self._settle(spool, keys)
                bulk = self.target.is_bulk(self.bulk, spool.bytes >= _BULK_BYTES)
            except (InvalidArgument, NotFound) as error:
                raise type(error)(f"{error}; nothing was written") from None
            except sqlite3.OperationalError as error:
                raise ResourceExhausted(f"sorting keys under $TMPDIR failed ({error}); nothing was written") from None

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
            return Result(
                written, self._unit, surplus, self._empty, self.target.is_new, had_rows, bulk, too_old, self._notes
            )

    def _check(self, spool: Spool, keys: Keys) -> None:
        columns: set[str] = set()
        with ExitStack() as stack:
            self._sources = find_sources(self.paths, self.format, stack, self._notes)
            advance = stack.enter_context(progress("checking", sum(each.size or 0 for each in self._sources) or None))
            done = 0
            for number, source in enumerate(self._sources):
                with _naming(source):
                    for batch in self._batches(number, source, columns):
                        keys.add(self._identities(batch))
                        spool.append(batch)
                        advance(done + source.position, spool.rows)
                done += source.size or 0
        self.target.check_named_columns(columns)
        self.target.check_grouped_families()
        self._notes += _assumptions(self._sources)

    def _batches(self, number: int, source: Source, columns: set[str]) -> Iterator[pa.RecordBatch]:
        """Adds to `columns` those that the options name."""
        layout = None
        for chunk in source.chunks(self.options):
            layout = layout or self._layout_for(number, source, chunk.rows.schema.names)
            columns.update(self.target.named_among(chunk.rows.schema.names))
            places = pa.array(np.asarray(chunk.lines, np.int64) + number * _LINES_PER_FILE)
            batch = layout.convert(chunk).append_column("line", places)
            if source.findings.is_key_nameless and (cell := f"{layout.family}:key") in batch.schema.names:
                batch = batch.drop_columns(cell) if layout.shape is Shape.PLAIN else batch
            if (batch := self._without_empty_rows(self.target.fit(batch))).num_rows:
                yield batch

    def _layout_for(self, number: int, source: Source, names: list[str]) -> Layout:
        target = self.target
        # Only in JSON, or in another file, can a column first appear later.
        if source.format is not Format.JSONL and len(self._sources) == 1:
            target.check_named_columns(names)
        spelt = {name: spelling(name, names) or name for name in self.options.key}
        source.findings.assumed += [
            f"{typed!r} means the column {name!r}" for typed, name in spelt.items() if typed != name
        ]
        key = [spelt[name] for name in self.options.key]
        shape = shape_of(names, key, target.are_families_given)
        unit: Literal["row", "cell"] = "cell" if shape is Shape.CELLS else "row"
        if number and unit != self._unit:
            raise InvalidArgument(f"it has {unit}s, and {self._sources[0].name} has {self._unit}s: import them apart")
        self._unit = unit
        return Layout(
            shape,
            source.format,
            source.unit,
            key,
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

    def _settle(self, spool: Spool, keys: Keys) -> int:
        clash = keys.settle(keep_last=self.duplicates == "last")
        if clash is None:
            return 0
        if self.duplicates != "refuse":
            return clash.surplus
        (one, line), (other, other_line) = (_place_of(each, spool) for each in (clash.first_row, clash.second_row))
        first, second = self._sources[one], self._sources[other]
        places = f"{first.name}: {first.unit} {line:,} and {second.unit} {other_line:,}"
        places += "" if one == other else f" of {second.name}"
        if self.target.rounded:
            places += ", in this table of whole milliseconds,"
        if self._unit == "cell":
            raise InvalidArgument(f"{places} are the same version of one cell: give --duplicates first or last")
        raise InvalidArgument(
            f"{places} share the key {brief(clash.key)}, and {counted(clash.surplus, 'row')} in all would be "
            "overwritten: add a column to --key, or give --duplicates first or last"
        )


@contextmanager
def _naming(source: Source) -> Iterator[None]:
    try:
        yield
    except (InvalidArgument, NotFound) as error:
        assumed = f" (assuming that {' and '.join(source.findings.assumed)})" if source.findings.assumed else ""
        raise type(error)(f"{source.name}: {error}{assumed}") from None
    except OSError as error:
        raise InvalidArgument(f"{source.name}: {error.strerror or error}") from None


def _assumptions(sources: Sequence[Source]) -> Iterator[str]:
    names = defaultdict(list)
    for source in sources:
        for assumed in source.findings.assumed:
            names[assumed].append(source.name)
    for assumed, (first, *others) in names.items():
        yield f"{first}{f' and {len(others):,} more' if others else ''}: assumed that {assumed}"


def _place_of(number: int, spool: Spool) -> tuple[int, int]:
    """The file and the line of the spool's row of that number."""
    batches = iter(spool)
    while number > (batch := next(batches)).num_rows:
        number -= batch.num_rows
    return divmod(int(batch["line"][number - 1].as_py()), _LINES_PER_FILE)


def _without_surplus(spool: Spool, keys: Keys) -> Iterator[pa.RecordBatch]:
    first = 1
    for batch in spool:
        surplus = keys.surplus_among(first, batch.num_rows)
        first += batch.num_rows
        yield (batch.take(np.delete(np.arange(batch.num_rows), surplus)) if surplus else batch).drop_columns("line")
