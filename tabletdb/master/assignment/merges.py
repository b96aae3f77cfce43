"""Which neighbours the master merges unasked. Every function here is pure.

The limits lie far below those for a split, so that neither undoes the other.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tabletdb.master.assignment.balance import HOT_RATE
from tabletdb.master.settings import Settings
from tabletdb.protocol import tabletdb_pb2 as pb

_SHARE_OF_SPLIT_SIZE = 1 / 32
# A range pauses while its halves are copied.
_MOST_BYTES = 8 << 20
_COLD_RATE = HOT_RATE / 20
# Load comes back sooner than data does.
_PATIENCE = {pb.Tablet.SIZE: 1, pb.Tablet.LOAD: 20}


class Tiny(NamedTuple):
    tablet: pb.Tablet
    # How long it has been so.
    seconds: float


def is_tiny(size: int, rate: float, settings: Settings) -> bool:
    return size <= min(settings.split_bytes * _SHARE_OF_SPLIT_SIZE, _MOST_BYTES) and rate <= _COLD_RATE


def next_merges(tiny: Sequence[Tiny], settings: Settings) -> Iterator[tuple[pb.Tablet, pb.Tablet]]:
    """Disjoint pairs of neighbours, never across a boundary that a user asked for."""
    by_end = {(tablet.table, tablet.end): Tiny(tablet, seconds) for tablet, seconds in tiny}
    paired: set[int] = set()
    for upper, seconds in tiny:
        if upper.start_cause not in _PATIENCE or not (lower := by_end.get((upper.table, upper.start))):
            continue
        has_lasted = min(seconds, lower.seconds) >= _PATIENCE[upper.start_cause] * settings.merge_after_seconds
        if has_lasted and paired.isdisjoint((lower.tablet.id, upper.id)):
            paired.update((lower.tablet.id, upper.id))
            yield lower.tablet, upper
