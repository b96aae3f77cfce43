"""What every format's reader takes and gives: batches of values exactly as they were typed, each row with its line."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import pyarrow as pa

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import MIB
from tabletdb.tools.transfer.escapes import MARK

CHUNK_BYTES = 2 * MIB
CHUNK_FIELDS = 250_000


class Chunk(NamedTuple):
    # Where each row starts, or in Parquet and Excel its number.
    lines: Sequence[int]
    rows: pa.RecordBatch


@dataclass(frozen=True)
class ReadOptions:
    """None leaves the matter to the file."""

    key: Sequence[str]
    names: Sequence[str] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    skip: int | None = None
    quotes: bool | None = None
    sheet: str | None = None

    def without(self, columns: Collection[str]) -> Self:
        """For a file that need not have these of the key's columns."""
        return replace(self, key=[name for name in self.key if spelling(name, [*columns]) is None])


@dataclass
class Findings:
    """What a reader has learnt of one file beside its rows."""

    # For the user to check.
    assumed: list[str] = field(default_factory=list)
    # Whether the key's column had no name, and is therefore no cell.
    is_key_nameless: bool = False


def spelling(name: str, names: Sequence[str]) -> str | None:
    """The column that a typed name means: itself, or else the only one that differs from it just in case."""
    if name in names or MARK + name in names:
        return name
    alike = [each for each in names if each.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def missing_key(names: Sequence[str], key: Sequence[str]) -> str | None:
    """A complaint, unless all of the key's columns are there."""
    missing = [name for name in key if spelling(name, names) is None]
    if not missing:
        return None
    listed = ", ".join(repr(name[:40]) for name in names[:30]) + (", …" if len(names) > 30 else "")
    return f"there is no column {missing[0]!r}: give --key some of {listed}"


def refuse_repeated(names: Sequence[str], where: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidArgument(f"{where} has the name {name[:80]!r} more than once")
