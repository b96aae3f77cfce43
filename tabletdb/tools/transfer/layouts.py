"""Turn a file's columns into a table's keys and cells, refusing whatever the table could not hold."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tabletdb.client.arrow.reads import CELL_FIELDS, VISIBILITY
from tabletdb.client.arrow.text import YEAR_10000_SECONDS, check_key_type
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import MAX_QUALIFIER_BYTES, MAX_ROW_KEY_BYTES, MAX_VALUE_BYTES, check_size
from tabletdb.protocol.names import check_family_name
from tabletdb.protocol.text import parse, show
from tabletdb.protocol.visibility import check_visibility
from tabletdb.tools.transfer import parts
from tabletdb.tools.transfer.choices import Choices, KeyPart, TimeColumn
from tabletdb.tools.transfer.escapes import MARK, unescape_one, unguard_formulas
from tabletdb.tools.transfer.formats import Format
from tabletdb.tools.transfer.nested import as_bytes
from tabletdb.tools.transfer.readers import Chunk, missing_key

_A_TIME = "a time like 2026-03-01T12:00:00Z"
_QUALIFIED = re.compile(rf"(?:{MARK}|'(?=-))?[-_.a-zA-Z0-9]+:.*", re.DOTALL)
_NO_VALUE = pa.scalar(None, pa.large_binary())


class Shape(Enum):
    # Anyone's file: each column, the key's too, is a qualifier.
    PLAIN = auto()
    # The two that export writes: a column for each "family:qualifier", or a row for each cell.
    QUALIFIED = auto()
    CELLS = auto()


def shape_of(names: Sequence[str], key: Sequence[str], are_families_given: bool) -> Shape:
    # A colon in a name means a family only in what export writes, whose key is always the column "key".
    if are_families_given or set(key) != {"key"}:
        return Shape.PLAIN
    if _are_cell_fields(name.removeprefix(MARK) for name in names):
        return Shape.CELLS
    return Shape.QUALIFIED if any(_QUALIFIED.fullmatch(name) for name in names) else Shape.PLAIN


def _are_cell_fields(names: Iterable[str]) -> bool:
    return sorted(name for name in names if name != VISIBILITY) == sorted(CELL_FIELDS)


@dataclass(frozen=True)
class Layout:
    shape: Shape
    format: Format
    # What the file calls a place: "line" or "row".
    unit: str
    # The column of each of the key's parts, as the file spells it.
    key: Sequence[str]
    # For PLAIN: the family of the columns that `by_column` does not name.
    family: str
    by_column: Mapping[str, str]
    choices: Choices
    # What every cell is to get, if anything.
    visibility: str
    # The families whose values must be counters.
    aggregates: Collection[str]

    def __post_init__(self) -> None:
        if self.shape is Shape.CELLS and (self.choices.named_columns or self.choices.nulls):
            raise InvalidArgument(
                "it is in the cells layout, which takes no --timestamp-column, --null or --only: "
                "leave them out, or give --family to store its columns like any other file's"
            )

    def convert(self, chunk: Chunk) -> pa.RecordBatch:
        """A batch in one of the client's two layouts."""
        if complaint := missing_key(chunk.rows.schema.names, self.key):
            raise InvalidArgument(complaint)
        if self.shape is Shape.PLAIN and self.format.is_delimited and chunk.rows.num_columns > 1:
            self._refuse_header(chunk)
        columns = self._decode(chunk)
        keys = self._keys(chunk, columns)
        if self.shape is Shape.CELLS:
            return self._cells(chunk, keys, columns)
        cells = {}
        for name, values in columns.items():
            if (not self.choices.only or name in self.choices.only) and (column := self._column(name)):
                self._refuse_longer(chunk, values, MAX_VALUE_BYTES, f"column {name[:80]!r}")
                cells[column] = values
        if time := self.choices.timestamp:
            values = columns.get(time.column, pa.nulls(len(keys)))
            cells["timestamp"] = self._timestamps(chunk, values, time)
        return pa.RecordBatch.from_pydict({"key": keys, **cells})

    def _refuse_header(self, chunk: Chunk) -> None:
        same = pa.repeat(True, chunk.rows.num_rows)
        for name, values in zip(chunk.rows.schema.names, chunk.rows.columns, strict=True):
            same = pc.and_(same, pc.equal(values, pa.scalar(name.encode(), values.type)))
            if not same.true_count:
                return
        self._refuse(chunk, same, "repeats the header, as if two files had been joined")

    def _decode(self, chunk: Chunk) -> dict[str, pa.Array]:
        """The bytes of each column that is needed, with null where there is no cell."""
        columns = {}
        needed = {*self.key, *self.choices.named_columns}
        nulls = pa.array([os.fsencode(text) for text in self.choices.nulls], pa.large_binary())
        is_export = self.shape is not Shape.PLAIN
        for title, values in zip(chunk.rows.schema.names, chunk.rows.columns, strict=True):
            title = re.sub("^'(?=-)", "", title) if is_export and self.format.is_delimited else title
            name = title.removeprefix(MARK) if is_export else title
            if self.choices.only and name not in needed:
                continue
            if name in columns:
                raise InvalidArgument(f"the column {name[:80]!r} is there twice, once escaped")
            if name in self.key:
                check_key_type(values, name)
            if self.shape is Shape.CELLS and name == "timestamp" and pa.types.is_timestamp(values.type):
                columns[name] = values
                continue
            values = as_bytes(values, name)
            # JSON and Parquet have null for no cell, which leaves them a way to hold empty values.
            if self.format.is_delimited:
                values = _without_empty(values)
                values = unguard_formulas(values) if is_export else values
            if name != title:
                values = self._unescape(chunk, values, name)
            columns[name] = _without(values, pc.is_in(values, nulls)) if len(nulls) else values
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
        pieces = []
        for name, part in zip(self.key, self.choices.key, strict=True):
            if name not in columns:
                raise InvalidArgument(f"there is no column {name!r}")
            pieces.append(self._key_part(chunk, columns[name].fill_null(b""), name, part))
        keys = pc.binary_join_element_wise(*pieces, pa.scalar(b"#", pa.large_binary()))
        self._refuse_longer(chunk, keys, MAX_ROW_KEY_BYTES, "the row key")
        return keys

    def _key_part(self, chunk: Chunk, values: pa.Array, name: str, part: KeyPart) -> pa.Array:
        # Trimming ASCII reads no more than the ends, so the bytes need not be text.
        solid = pc.ascii_trim_whitespace(values.view(pa.large_string())) if self.shape is Shape.PLAIN else values
        self._refuse(chunk, pc.equal(pc.binary_length(solid), 0), f"has nothing in the key column {name!r}")
        if part.width:
            complaint = f"has a {name!r} that is not a whole number of up to {part.width} digits"
            values = self._converted(chunk, values, partial(parts.padded, width=part.width), complaint)
        expected = f"{_A_TIME}: for whole numbers add --pad {name}=WIDTH" if part.function == "desc" else "text"
        complaint = f"has a {name!r} that is not {expected}"
        return self._converted(chunk, values, partial(parts.key_part, part=part), complaint)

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
        self._refuse(chunk, columns["family"].is_null(), "has no family")
        for family in columns["family"].unique().to_pylist():
            check_family_name(show(family))
        qualifiers, values = columns["qualifier"].fill_null(b""), columns["value"].fill_null(b"")
        self._refuse_longer(chunk, qualifiers, MAX_QUALIFIER_BYTES, "the qualifier")
        self._refuse_longer(chunk, values, MAX_VALUE_BYTES, "the value")
        timestamps = self._timestamps(chunk, columns["timestamp"], TimeColumn("timestamp", None))
        families = columns["family"].cast(pa.string())
        for family in self.aggregates:
            is_in = pc.equal(families, family)
            misfit = pc.and_(is_in, pc.not_equal(pc.binary_length(values), 8))
            self._refuse(chunk, misfit, f"has a value that is not an 8-byte counter, as family {family} needs")
            is_late = pc.greater_equal(timestamps.cast(pa.int64()), (YEAR_10000_SECONDS - 1) * 10**6)
            self._refuse(chunk, pc.and_(is_in, is_late), f"has a timestamp too late to add to family {family}")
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

    def _timestamps(self, chunk: Chunk, values: pa.Array, time: TimeColumn) -> pa.Array:
        name = time.column
        self._refuse(chunk, values.is_null(), f"has no timestamp in {name!r}")
        expected = f"a number of {time.unit} since 1970" if time.unit else _A_TIME
        if self.shape is not Shape.CELLS and not time.unit:
            expected += f": for numbers give their unit, as in --timestamp-column 'seconds({name})' or 'millis({name})'"
        convert = partial(parts.timestamps, unit=time.unit)
        timestamps = self._converted(chunk, values, convert, f"has a {name!r} that is not {expected}")
        micros = timestamps.cast(pa.int64())
        self._refuse(chunk, pc.less(micros, 0), "has a timestamp before 1970")
        if time.unit:
            complaint = f"has a {name!r} past the year 9999, so it does not count {time.unit}"
            self._refuse(chunk, pc.greater_equal(micros, YEAR_10000_SECONDS * 10**6), complaint)
        return timestamps

    def _converted(
        self, chunk: Chunk, values: pa.Array, convert: Callable[[pa.Array], pa.Array], complaint: str
    ) -> pa.Array:
        """Arrow does not say which value it refused, so halving finds the first."""
        with suppress(pa.ArrowInvalid):
            return convert(values)
        low, high = 0, len(values)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                convert(values[low:middle])
                low = middle
            except pa.ArrowInvalid:
                high = middle
        raise InvalidArgument(f"{self.place(chunk.lines[low])} {complaint}")

    def _refuse_longer(self, chunk: Chunk, values: pa.Array, limit: int, what: str) -> None:
        if values.nbytes <= limit:
            return
        lengths = pc.binary_length(values)
        if (row := pc.index(pc.greater(lengths, limit), True).as_py()) >= 0:
            check_size(f"{self.place(chunk.lines[row])}: {what}", lengths[row].as_py(), limit)

    def _refuse(self, chunk: Chunk, faulty: pa.Array, complaint: str) -> None:
        if faulty.true_count:
            raise InvalidArgument(f"{self.place(chunk.lines[pc.index(faulty, True).as_py()])} {complaint}")

    def place(self, line: int) -> str:
        return f"{self.unit} {line:,}"


def _without_empty(values: pa.Array) -> pa.Array:
    return _without(values, pc.invert(pc.binary_length(values).cast(pa.bool_())))


def _without(values: pa.Array, unwanted: pa.Array) -> pa.Array:
    return pc.if_else(unwanted, _NO_VALUE, values) if unwanted.true_count else values
