"""What a copy needs of the system that it reads."""

from collections.abc import Generator, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.ranges import RowRange

# Family, qualifier, timestamp in microseconds, value.
Cell: TypeAlias = tuple[str, bytes, int, bytes]
# A key and at least one cell, in any order.
Row: TypeAlias = tuple[bytes, list[Cell]]


class Description(NamedTuple):
    # As it would be here, without a name.
    table: pb.Table
    # Both ascend. Samples are keys that cut the rows into parts of about equal size.
    splits: list[bytes]
    samples: list[bytes]


class Source(Protocol):
    """Holds no connection, so it can be sent to another process. Every failure is a TabletDBError."""

    @property
    def name(self) -> str:
        """The same for every way of writing one table's URL."""

    def describe(self) -> Description: ...

    def read(self, rows: RowRange) -> Generator[Row, None, None]:
        """Every version, in key order."""


def thinned(keys: Sequence[bytes], most: int) -> list[bytes]:
    """At most this many of the keys, evenly spaced."""
    if len(keys) <= most:
        return list(keys)
    return [keys[(place + 1) * len(keys) // (most + 1)] for place in range(most)]
