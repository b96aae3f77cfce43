"""What every site must end with: all writes, applied to a dictionary in the order of their stamps.

It shares no code with the product. A cell is (row, family, qualifier, visibility, timestamp).
"""

import itertools
import math
from typing import NamedTuple

AGE_US = 4_000_000
# Whether each family's rule hides a version that has so many newer ones, and is or is not older than AGE_US.
HIDES = {
    "all": lambda newer, is_old: False,
    "one": lambda newer, is_old: newer >= 1,
    "two": lambda newer, is_old: newer >= 2,
    "young": lambda newer, is_old: is_old,
    "either": lambda newer, is_old: newer >= 2 or is_old,
    "both": lambda newer, is_old: newer >= 1 and is_old,
}


class Put(NamedTuple):
    cell: tuple
    value: bytes


class Delete(NamedTuple):
    """None is any."""

    row: bytes
    family: str | None = None
    qualifier: bytes | None = None
    since_us: int = 0
    until_us: float = math.inf
    # Its writer's. A visibility here is one label or none.
    labels: frozenset | None = None

    def covers(self, row, family, qualifier, visibility, timestamp_us):
        return (
            row == self.row
            and self.family in (None, family)
            and self.qualifier in (None, qualifier)
            and self.since_us <= timestamp_us < self.until_us
            and (not visibility or self.labels is None or visibility in self.labels)
        )


def after(writes):
    """`writes` are pairs of a stamp and steps."""
    cells = {}
    for _, steps in sorted(writes, key=lambda write: write[0]):
        for step in steps:
            if isinstance(step, Put):
                cells[step.cell] = step.value
                continue
            if step.since_us:
                cells = shown(cells, -math.inf)  # A hidden version never comes back.
            cells = {cell: value for cell, value in cells.items() if not step.covers(*cell)}
    return cells


def shown(cells, now_us):
    found = {}
    for (_, family, *_), versions in itertools.groupby(sorted(cells, reverse=True), lambda cell: cell[:-1]):
        for newer, cell in enumerate(versions):
            if not HIDES[family](newer, cell[-1] < now_us - AGE_US):
                found[cell] = cells[cell]
    return found
