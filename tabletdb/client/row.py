"""A row as it was read."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple, Self

from tabletdb.client._decode import PackedRow, decode_rows
from tabletdb.client.values import Text, from_micros
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.text import brief


class Version(NamedTuple):
    timestamp: datetime
    value: bytes


class Cell(NamedTuple):
    family: str
    qualifier: bytes
    timestamp_us: int
    value: bytes
    labels: tuple[str, ...] = ()

    @property
    def timestamp(self) -> datetime:
        return from_micros(self.timestamp_us)

    @property
    def visibility(self) -> str:
        """The expression that a token's labels must satisfy, or "". It is no item of the tuple."""
        return ""


class _CellWithVisibility(Cell):
    _visibility = ""

    @classmethod
    def of(cls, cell: Cell, visibility: str) -> Self:
        made = cls(*cell)
        made._visibility = visibility
        return made

    @property
    def visibility(self) -> str:
        return self._visibility

    def _replace(self, **changes: Any) -> Self:
        return self.of(Cell(*self)._replace(**changes), self._visibility)

    def __repr__(self) -> str:
        return f"{repr(Cell(*self))[:-1]}, visibility={self._visibility!r})"


class Row(PackedRow, Mapping[str, bytes]):
    """Maps "family:qualifier" to the newest value that was read. A name may be given as bytes too.

    A qualifier that is not UTF-8 appears in names as `os.listdir` would show it; `family` and `cells` give its bytes.
    """

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Row):
            return self.key == other.key and self.cells() == other.cells() and self._visibilities == other._visibilities
        return super().__eq__(other)

    def __repr__(self) -> str:
        return f"Row({self.key!r}, {dict(self)!r})"

    def versions(self, column: Text) -> list[Version]:
        """The versions that the read asked for, newest first."""
        name = _name(column)
        cells = zip(self._columns, memoryview(self._timestamps).cast("q"), self._values, strict=True)
        return [Version(from_micros(micros), value) for found, micros, value in cells if found == name]

    def counter(self, column: Text) -> int:
        """A column that `increment` or `add` wrote. An absent one counts 0."""
        value = self.get(_name(column), bytes(8))
        if len(value) != 8:
            where = f"row {brief(self.key)}, column {brief(_raw(_name(column)))}"
            raise InvalidArgument(f"{where}: {brief(value)} is not a counter, which is 8 bytes")
        return int.from_bytes(value, signed=True)

    def family(self, name: str) -> dict[bytes, bytes]:
        """One family's newest values, by qualifier."""
        prefix = name + ":"
        return {_raw(column[len(prefix) :]): value for column, value in self.items() if column.startswith(prefix)}

    def cells(self) -> list[Cell]:
        """Every cell that was read: by family, then qualifier, then newest first."""
        timestamps, labels = memoryview(self._timestamps).cast("q"), self._labels or {}
        cells = []
        for index, column in enumerate(self._columns):
            family, _, qualifier = column.partition(":")
            cells.append(Cell(family, _raw(qualifier), timestamps[index], self._values[index], labels.get(index, ())))
        for index, visibility in enumerate(self._visibilities or ()):
            if visibility:
                cells[index] = _CellWithVisibility.of(cells[index], visibility)
        return cells


def rows_of(responses: Iterable[bytes]) -> list[Row]:
    return decode_rows(responses, Row)


def _name(column: Text) -> str:
    return column.decode("utf-8", "surrogateescape") if isinstance(column, bytes) else column


def _raw(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")
