"""Write a scan to a file. The scan is surveyed first, since a header must say which columns are escaped."""

import json
from collections.abc import Iterable
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pcsv
import pyarrow.parquet as pq

from tabletdb.client.arrow.text import YEAR_10000_SECONDS, as_text
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import MIB
from tabletdb.tools.output import visible
from tabletdb.tools.transfer import escapes
from tabletdb.tools.transfer.formats import Format

_ROW_GROUP_BYTES = 64 * MIB
_TEXT_TYPES = (pa.binary(), pa.string())


class Survey:
    """What each column needs in order to be written."""

    def __init__(self, format: Format, schema: pa.Schema) -> None:
        self.format = format
        self.schema = schema
        self.binary: set[str] = set()
        self.needs_quotes = False

    def add(self, batch: pa.RecordBatch) -> None:
        for name, values in zip(batch.schema.names, batch.columns, strict=True):
            is_spelt_out = pa.types.is_timestamp(values.type) and self.format is not Format.PARQUET
            if is_spelt_out and (pc.max(values.cast(pa.int64())).as_py() or 0) >= YEAR_10000_SECONDS * 10**6:
                raise InvalidArgument("a timestamp is past the year 9999, which only Parquet can hold")
            if values.type not in _TEXT_TYPES:
                continue
            text = escapes.as_text(values)
            if text is None or (self.format.is_delimited and not escapes.fits_csv(text)):
                self.binary.add(name)
                self.needs_quotes = True
            elif self.format.is_delimited and not self.needs_quotes:
                special = f'["\n{self.format.delimiter}]'
                self.needs_quotes = bool(pc.any(pc.match_substring_regex(text, special)).as_py())


def write_file(batches: Iterable[pa.RecordBatch], survey: Survey, file: IO[bytes]) -> None:
    if survey.format is Format.PARQUET:
        _write_parquet(batches, survey, file)
    elif survey.format is Format.JSONL:
        _write_json_lines(batches, survey, file)
    else:
        _write_delimited(batches, survey, file)


def _write_parquet(batches: Iterable[pa.RecordBatch], survey: Survey, file: IO[bytes]) -> None:
    schema = pa.schema(
        field.with_type(pa.string()) if field.type in _TEXT_TYPES and field.name not in survey.binary else field
        for field in survey.schema
    )
    with pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer:
        group: list[pa.RecordBatch] = []
        size = 0
        for batch in batches:
            group.append(batch.cast(schema))
            size += batch.nbytes
            if size > _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _write_json_lines(batches: Iterable[pa.RecordBatch], survey: Survey, file: IO[bytes]) -> None:
    for batch in batches:
        titles = [escapes.MARK + name if name in survey.binary else name for name in batch.schema.names]
        for row in zip(*(values.to_pylist() for values in _as_text(batch, survey)), strict=True):
            fields = {title: value for title, value in zip(titles, row, strict=True) if value is not None}
            file.write(json.dumps(fields).encode() + b"\n")


def _write_delimited(batches: Iterable[pa.RecordBatch], survey: Survey, file: IO[bytes]) -> None:
    names = survey.schema.names
    titles = [visible(escapes.MARK + name if name in survey.binary else name) for name in names]
    titles = escapes.guard_formulas(pa.array(titles)).to_pylist()
    # pyarrow quotes either all text or none.
    quoted = survey.needs_quotes or any('"' in title or survey.format.delimiter in title for title in titles)
    options = pcsv.WriteOptions(
        delimiter=survey.format.delimiter, quoting_style="needed" if quoted else "none", include_header=False
    )
    pcsv.write_csv(pa.table({name: [title] for name, title in zip(names, titles, strict=True)}), file, options)
    for batch in batches:
        pcsv.write_csv(pa.table(list(map(escapes.guard_formulas, _as_text(batch, survey))), names), file, options)


def _as_text(batch: pa.RecordBatch, survey: Survey) -> list[pa.Array]:
    def convert(name: str, values: pa.Array) -> pa.Array:
        if name in survey.binary:
            return escapes.escape(values.cast(pa.large_binary()))
        if pa.types.is_timestamp(values.type):
            # A cell's or a query's, which count microseconds and are written as the commands show them.
            return pc.replace_substring(values.cast(pa.large_string()), " ", "T")
        return as_text(values)

    return list(map(convert, batch.schema.names, batch.columns))
