"""Turn a file's columns into a table's keys and cells, refusing whatever the table could not hold."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from tabletdb.client.arrow.reads import CELL_FIELDS, VISIBILITY
from tabletdb.client.arrow.writes import as_binary
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import MAX_QUALIFIER_BYTES, MAX_ROW_KEY_BYTES, MAX_VALUE_BYTES, check_size
from tabletdb.protocol.names import check_family_name
from tabletdb.protocol.text import parse, show
from tabletdb.protocol.visibility import check_visibility
from tabletdb.tools.transfer.escapes import MARK, unescape_one, unguard_formulas
from tabletdb.tools.transfer.formats import Format
from tabletdb.tools.transfer.readers import Chunk, missing_key

_TIMESTAMP = pa.timestamp("us", "UTC")

_QUALIFIED = re.compile(rf"(?:{MARK}|'(?=-))?[-_.a-zA-Z0-9]+:.*", re.DOTALL)
_NO_VALUE = pa.scalar(None, pa.large_binary())


class Shape(Enum):
    # Anyone's file: each column, the key's too, is a qualifier.
    PLAIN = auto()
    # The two that export writes: a column for each "family:qualifier", or a row for each cell.
    QUALIFIED = auto()
    CELLS = auto()


def shape_of(names: Sequence[str], key: Sequence[str], are_families_given: bool) -> Shape:
    if are_families_given:
        return Shape.PLAIN
    if key == ["key"] and _are_cell_fields(name.removeprefix(MARK) for name in names):
        return Shape.CELLS
    return Shape.QUALIFIED if any(_QUALIFIED.fullmatch(name) for name in names) else Shape.PLAIN


def _are_cell_fields(names: Iterable[str]) -> bool:
    return sorted(name for name in names if name != VISIBILITY) == sorted(CELL_FIELDS)


@dataclass(frozen=True)
class Layout:
    shape: Shape
    format: Format
    key: Sequence[str]
    # For PLAIN: the family of the columns that `by_column` does not name.
    family: str
    by_column: Mapping[str, str]
    # The width of each key column that is padded with zeros.
    padding: Mapping[str, int]
    # What every cell is to get, if anything.
    visibility: str

    def convert(self, chunk: Chunk) -> pa.RecordBatch:
        """A batch in one of the client's two layouts."""
        if complaint := missing_key(chunk.rows.schema.names, self.key):
            raise InvalidArgument(complaint)
        columns = self._decode(chunk)
        if self.shape is Shape.PLAIN and self.format.is_delimited and len(columns) > 1:
            same = reduce(pc.and_, (pc.equal(values, name.encode()) for name, values in columns.items()))
            self._refuse(chunk, same, "repeats the header, as if two files had been joined")
        keys = self._keys(chunk, columns)
        if self.shape is Shape.CELLS:
            return self._cells(chunk, keys, columns)
        cells = {}
        for name, values in columns.items():
            if column := self._column(name):
                self._refuse_longer(chunk, values, MAX_VALUE_BYTES, f"column {name[:80]!r}")
                cells[column] = values
        return pa.RecordBatch.from_pydict({"key": keys, **cells})

    def _decode(self, chunk: Chunk) -> dict[str, pa.Array]:
        """Each column's bytes, with null where there is no cell."""
        columns = {}
        for name, values in zip(chunk.rows.schema.names, chunk.rows.columns, strict=True):
            if not (self.shape is Shape.CELLS and name == "timestamp" and pa.types.is_timestamp(values.type)):
                values = _as_bytes(values, name)
                # JSON and Parquet have null for no cell, which leaves them a way to hold a table's empty values.
                if self.shape is Shape.PLAIN or self.format.is_delimited:
                    values = _without_empty(values)
            if self.shape is not Shape.PLAIN:
                if self.format.is_delimited:
                    name, values = re.sub("^'(?=-)", "", name), unguard_formulas(values)
                if name.startswith(MARK):
                    name, values = name.removeprefix(MARK), self._unescape(chunk, values, name)
            if name in columns:
                raise InvalidArgument(f"the column {name[:80]!r} is there twice, once escaped")
            columns[name] = values
        return columns

    def _unescape(self, chunk: Chunk, values: pa.Array, name: str) -> pa.Array:
        unescaped = []
        for line, value in zip(chunk.lines, values.to_pylist(), strict=True):
            try:
                unescaped.append(None if value is None else unescape_one(value))
            except InvalidArgument:
                raise InvalidArgument(
                    rf"{self.place(line)} has a backslash in {name!r} that is not \\ or \xNN"
                ) from None
        return pa.array(unescaped, pa.large_binary())

    def _keys(self, chunk: Chunk, columns: Mapping[str, pa.Array]) -> pa.Array:
        parts = []
        for name in self.key:
            if name not in columns:
                raise InvalidArgument(f"there is no column {name!r}")
            part = columns[name].fill_null(b"")
            empty = pc.match_substring_regex(part, r"^\s*$" if self.shape is Shape.PLAIN else "^$")
            self._refuse(chunk, empty, f"has nothing in the key column {name!r}")
            if width := self.padding.get(name):
                fits = pc.match_substring_regex(part, f"^[0-9]{{1,{width}}}$")
                self._refuse(
                    chunk, pc.invert(fits), f"has a {name!r} that is not a whole number of up to {width} digits"
                )
                part = pc.ascii_lpad(part.cast(pa.large_string()), width, "0").cast(pa.large_binary())
            parts.append(part)
        keys = pc.binary_join_element_wise(*parts, pa.scalar(b"#", pa.large_binary()))
        self._refuse_longer(chunk, keys, MAX_ROW_KEY_BYTES, "the row key")
        return keys

    def _column(self, name: str) -> str | None:
        if self.shape is Shape.PLAIN:
            family, qualifier = self.by_column.get(name, self.family), name.encode()
        elif _QUALIFIED.fullmatch(name):
            family, _, typed = name.partition(":")
            qualifier = parse(typed)
        elif name in self.key:
            return None
        else:
            raise InvalidArgument(
                f"some columns are named FAMILY:QUALIFIER and {name[:80]!r} is not: "
                "rename it, or give --family to store all the names as they are in one family"
            )
        check_family_name(family)
        check_size(f"the column name {name[:20]!r}…", len(qualifier), MAX_QUALIFIER_BYTES)
        column = f"{family}:{qualifier.decode(errors='replace')}"
        if not column.encode().endswith(qualifier):
            raise InvalidArgument(f"the column name {name[:80]!r} is not text: such a qualifier needs the cells layout")
        return column

    def _cells(self, chunk: Chunk, keys: pa.Array, columns: Mapping[str, pa.Array]) -> pa.RecordBatch:
        if not _are_cell_fields(columns):
            raise InvalidArgument(f"the fields are not {', '.join(CELL_FIELDS)} throughout")
        for name in ("family", "timestamp"):
            self._refuse(chunk, columns[name].is_null(), f"has no {name}")
        for family in columns["family"].unique().to_pylist():
            check_family_name(show(family))
        qualifiers, values = columns["qualifier"].fill_null(b""), columns["value"].fill_null(b"")
        self._refuse_longer(chunk, qualifiers, MAX_QUALIFIER_BYTES, "the qualifier")
        self._refuse_longer(chunk, values, MAX_VALUE_BYTES, "the value")
        timestamps = self._timestamps(chunk, columns["timestamp"])
        self._refuse(chunk, pc.less(timestamps.cast(pa.int64()), 0), "has a timestamp before 1970")
        families = columns["family"].cast(pa.string())
        cells = pa.RecordBatch.from_arrays([keys, families, qualifiers, timestamps, values], list(CELL_FIELDS))
        if VISIBILITY not in columns:
            return cells
        visibilities = self._visibilities(chunk, columns[VISIBILITY])
        return cells if visibilities.null_count == len(keys) else cells.append_column(VISIBILITY, visibilities)

    def _visibilities(self, chunk: Chunk, values: pa.Array) -> pa.Array:
        values = _without_empty(values)
        if self.visibility:
            self._refuse(chunk, values.is_valid(), "has a visibility of its own: leave out --visibility")
        for each in values.drop_null().unique():
            try:
                check_visibility(each.as_py())
            except InvalidArgument as error:
                raise InvalidArgument(f"{self.place(chunk.lines[pc.index(values, each).as_py()])}: {error}") from None
        return values.cast(pa.large_string())

    def _timestamps(self, chunk: Chunk, values: pa.Array) -> pa.Array:
        if (timestamps := _as_timestamps(values)) is not None:
            return timestamps
        line = next(line for row, line in enumerate(chunk.lines) if _as_timestamps(values.slice(row, 1)) is None)
        raise InvalidArgument(f"{self.place(line)} has a timestamp that is not like 2026-03-01T12:00:00.000000Z")

    def _refuse_longer(self, chunk: Chunk, values: pa.Array, limit: int, what: str) -> None:
        lengths = pc.binary_length(values)
        if (row := pc.index(pc.greater(lengths, limit), True).as_py()) >= 0:
            check_size(f"{self.place(chunk.lines[row])}: {what}", lengths[row].as_py(), limit)

    def _refuse(self, chunk: Chunk, faulty: pa.Array, complaint: str) -> None:
        if (row := pc.index(faulty, True).as_py()) >= 0:
            raise InvalidArgument(f"{self.place(chunk.lines[row])} {complaint}")

    def place(self, line: int) -> str:
        return f"{'row' if self.format is Format.PARQUET else 'line'} {line:,}"


def _without_empty(values: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(pc.binary_length(values), 0), _NO_VALUE, values)


def _as_bytes(values: pa.Array, name: str) -> pa.Array:
    if pa.types.is_nested(values.type):
        texts = (
            None if value is None else json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_leaf)
            for value in values.to_pylist()
        )
        return pa.array(texts, pa.large_binary())
    return as_binary(values, name)


def _leaf(value: object) -> str:
    return show(value) if isinstance(value, bytes) else str(value)


def _as_timestamps(values: pa.Array) -> pa.Array | None:
    try:
        if pa.types.is_timestamp(values.type):
            return values.cast(_TIMESTAMP) if values.type.tz else None
        return values.cast(pa.large_string()).cast(_TIMESTAMP)
    except pa.ArrowInvalid:
        return None
