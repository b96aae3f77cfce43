"""Pages of a scan to Arrow record batches. A column's type comes from the caller, never from its data."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tabletdb.client._decode import decode_cells, decode_wide
from tabletdb.client._encode import split_column
from tabletdb.client.arrow.text import from_text, is_bytes
from tabletdb.client.values import Columns, listed, parse_columns
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.text import brief

CELL_FIELDS = ("key", "family", "qualifier", "timestamp", "value")
# One more, for those who ask for it.
VISIBILITY = "visibility"
_TIMESTAMP = pa.timestamp("us", "UTC")
_CELL_BATCH_BYTES = 16 * MIB


def check_layout(layout: str) -> None:
    if layout not in ("wide", "cells"):
        raise InvalidArgument(f'layout must be "wide" or "cells", not {layout!r}')


class Counters:
    """The columns, and whole families, that the caller has named as counters."""

    def __init__(self, columns: Columns) -> None:
        given = listed(columns)
        self.columns = parse_columns(given) if given else []

    def __bool__(self) -> bool:
        return bool(self.columns)

    def __contains__(self, name: str) -> bool:
        family, _, qualifier = name.partition(":")
        return name != "key" and ((family, None) in self.columns or (family, qualifier.encode()) in self.columns)

    def check_among(self, names: Iterable[str]) -> None:
        present = {name.encode() for name in names}
        for family, qualifier in self.columns:
            if qualifier is not None and (name := family.encode() + b":" + qualifier) not in present:
                raise InvalidArgument(f"counter column {brief(name)} is not among the columns")


class Layout:
    """Turns pages into record batches. `schema` is None while the wide layout's columns are left to the data."""

    def __init__(
        self, table: str, layout: str, schema: Any, text: bool, counters: Columns, visibility: bool = False
    ) -> None:
        check_layout(layout)
        if visibility and layout == "wide":
            raise InvalidArgument('the wide layout has no place for a visibility: use layout="cells"')
        self._table = table
        self._plain = pa.string() if text else pa.binary()
        self._counters = Counters(counters)
        self._is_wide = layout == "wide"
        self._wanted: set[bytes] | None = None
        self.families = {family for family, _ in self._counters.columns}
        self.schema: Any = None if schema is None else pa.schema(schema)
        if not self._is_wide:
            types = (self._plain, pa.string(), self._plain, _TIMESTAMP, self._plain)
            self.schema = self.schema or pa.schema(zip(CELL_FIELDS, types, strict=True))
            if visibility and VISIBILITY not in self.schema.names:
                self.schema = self.schema.append(pa.field(VISIBILITY, pa.string()))
            known = (*CELL_FIELDS, VISIBILITY)
            if unknown := [name for name in self.schema.names if name not in known]:
                raise InvalidArgument(f"the cells layout has no column {unknown[0]!r}: it has {', '.join(known)}")
        elif self.schema is not None:
            self._wanted = {name.encode() for name in self.schema.names if name != "key"}
            self.families |= {split_column(name)[0] for name in self._wanted}
            self._counters.check_among(self.schema.names)

    def fix_columns(self, names: Iterable[bytes]) -> None:
        """Settle the wide layout's columns. Meeting any other is then an error."""
        self.schema = self._wide_schema(names)

    def batches(self, responses: Sequence[bytes]) -> Iterator[Any]:
        return self._wide(responses) if self._is_wide else self._cells(responses)

    def table(self, batches: list[Any]) -> Any:
        if self.schema is not None:
            return pa.Table.from_batches(batches, self.schema)
        schema = self._wide_schema(sorted({name.encode() for b in batches for name in b.schema.names} - {b"key"}))
        tables = [pa.Table.from_batches([], schema), *(pa.Table.from_batches([batch]) for batch in batches)]
        return pa.concat_tables(tables, promote_options="default")

    def _wide_schema(self, names: Iterable[bytes]) -> Any:
        fields: list[tuple[str, Any]] = [("key", self._plain)]
        for raw in names:
            try:
                name = raw.decode()
            except UnicodeDecodeError:
                name = "\0"
            # Arrow's C interface would cut a name short at a NUL.
            if "\0" in name:
                raise InvalidArgument(
                    f'table {self._table}: {brief(raw)} is not text, so it cannot name a column; use layout="cells"'
                )
            fields.append((name, pa.int64() if name in self._counters else self._plain))
        return pa.schema(fields)

    def _wide(self, responses: Sequence[bytes]) -> Iterator[Any]:
        rows, key_buffers, columns = decode_wide(responses, self._wanted)
        if not rows:
            return
        keys = _binary(rows, key_buffers)
        schema = self._wide_schema(columns) if self.schema is None else self.schema
        arrays = []
        for field in schema:
            name = field.name.encode()
            buffers = key_buffers if name == b"key" else columns.get(name)
            if buffers is None:
                arrays.append(pa.nulls(rows, field.type))
            else:
                convert = partial(_from_counters if field.name in self._counters else _from_text, kind=field.type)
                arrays.append(self._decode(_binary(rows, buffers), convert, keys, [name] * rows))
        if unforeseen := columns.keys() - {name.encode() for name in schema.names}:
            raise FailedPrecondition(
                f"table {self._table} gained the column {brief(min(unforeseen))} after this stream's schema was "
                'fixed: read it again, or pass a schema or layout="cells"'
            )
        yield pa.RecordBatch.from_arrays(arrays, schema=schema)

    def _cells(self, responses: Sequence[bytes]) -> Iterator[Any]:
        for count, *buffers, visibilities, packed in decode_cells(responses, _CELL_BATCH_BYTES):
            keys, families, qualifiers, values = (_binary(count, each) for each in buffers)
            timestamps = pa.Array.from_buffers(_TIMESTAMP, count, [None, pa.py_buffer(packed)])
            names = _CellNames(families, qualifiers)
            if self._counters:
                is_counter = self._counter_mask(families, qualifiers)
                as_text = partial(_from_counters, kind=pa.string())
                numbers = self._decode(pc.if_else(is_counter, values, None), as_text, keys, names)
                values = pc.if_else(is_counter, numbers.cast(pa.binary()), values)
            stored = {"key": keys, "family": families, "qualifier": qualifiers, "value": values}
            if VISIBILITY in self.schema.names:
                given = _binary(count, visibilities) if visibilities else pa.nulls(count, pa.binary())
                stored[VISIBILITY] = given.fill_null(b"")
            arrays = [
                timestamps.cast(field.type)
                if field.name == "timestamp"
                else self._decode(stored[field.name], partial(_from_text, kind=field.type), keys, names)
                for field in self.schema
            ]
            yield pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def _counter_mask(self, families: Any, qualifiers: Any) -> Any:
        mask = None
        for family, qualifier in self._counters.columns:
            match = pc.equal(families, pa.scalar(family.encode()))
            if qualifier is not None:
                match = pc.and_(match, pc.equal(qualifiers, pa.scalar(qualifier)))
            mask = match if mask is None else pc.or_(mask, match)
        return mask

    def _decode(self, stored: Any, convert: Callable[[Any], Any], keys: Any, names: "list[bytes] | _CellNames") -> Any:
        try:
            return convert(stored)
        except _Undecodable as error:
            expected = str(error)
        low, high = 0, len(stored)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                convert(stored[low:middle])
                low = middle
            except _Undecodable:
                high = middle
        raise InvalidArgument(
            f"table {self._table}, row {brief(keys[low].as_py())}, column {brief(names[low])}: "
            f"{brief(stored[low].as_py())} is not {expected}"
        )


class _CellNames:
    def __init__(self, families: Any, qualifiers: Any) -> None:
        self._parts = (families, qualifiers)

    def __getitem__(self, index: int) -> bytes:
        return b":".join(part[index].as_py() for part in self._parts)


class _Undecodable(Exception):
    """Says what the values should have been."""


def _binary(size: int, buffers: Iterable[bytes]) -> Any:
    return pa.Array.from_buffers(pa.binary(), size, [pa.py_buffer(buffer) for buffer in buffers])


def _from_text(stored: Any, kind: Any) -> Any:
    try:
        return stored.cast(kind) if is_bytes(kind) else from_text(stored.cast(pa.string()), kind)
    except pa.ArrowInvalid:
        raise _Undecodable("UTF-8 text" if kind in (pa.string(), pa.large_string()) else f"a valid {kind}") from None
    except pa.ArrowNotImplementedError:
        raise InvalidArgument(f"stored text cannot be read as {kind}: read it as a string") from None


def _from_counters(stored: Any, kind: Any) -> Any:
    try:
        # Arrow's integers are little-endian on every platform that we run on.
        return pc.binary_reverse(stored).cast(pa.binary(8)).view(pa.int64()).cast(kind)
    except pa.ArrowInvalid:
        raise _Undecodable(f"an 8-byte counter that fits {kind}") from None
    except pa.ArrowNotImplementedError:
        raise InvalidArgument(f"a counter cannot be read as {kind}") from None
