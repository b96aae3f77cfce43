"""Compares a source's rows with the copy's: counts, checksums, and the rows that differ."""

import hashlib
import heapq
import marshal
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from tabletdb.protocol.schema import Expiry
from tabletdb.protocol.text import brief
from tabletdb.tools.copying.source import Cell, Row
from tabletdb.tools.output import counted

LISTED_DIFFERENCES = 20
# The last format that gives equal values equal bytes, whichever objects they share.
_MARSHAL_VERSION = 2


@dataclass
class Tally:
    rows: int = 0
    cells: int = 0
    # The sum of the rows' digests, so it does not depend on how the table was cut.
    checksum: int = 0

    def count(self, key: bytes, cells: list[Cell]) -> None:
        if cells:
            digest = hashlib.blake2b(marshal.dumps((key, cells), _MARSHAL_VERSION), digest_size=8).digest()
            self.add(Tally(1, len(cells), int.from_bytes(digest)))

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.cells += other.cells
        self.checksum = (self.checksum + other.checksum) % (1 << 64)


class Difference(NamedTuple):
    key: bytes
    detail: str


@dataclass
class Findings:
    source: Tally = field(default_factory=Tally)
    here: Tally = field(default_factory=Tally)
    # Cells that the source still shows, though their family's rule has given them up. They are in neither tally.
    expired: int = 0
    mended: int = 0
    differing: int = 0
    # The first of them by key.
    differences: list[Difference] = field(default_factory=list)

    def compare(
        self, key: bytes, theirs: list[Cell], ours: list[Cell], rules: Mapping[str, Iterable[Expiry]], now_us: int
    ) -> bool:
        """Count one row, and say whether it is equal. `now_us` is after both were read."""
        theirs, ours = sorted(theirs, reverse=True), sorted(ours, reverse=True)
        if theirs != ours:
            kept = _unexpired(theirs, rules, now_us)
            self.expired += len(theirs) - len(kept)
            theirs, ours = kept, _unexpired(ours, rules, now_us)
        self.source.count(key, theirs)
        self.here.count(key, ours)
        if theirs != ours:
            self.differing += 1
            if len(self.differences) < LISTED_DIFFERENCES:
                self.differences.append(Difference(key, _in_words(theirs, ours)))
        return theirs == ours

    def add(self, other: "Findings") -> None:
        self.source.add(other.source)
        self.here.add(other.here)
        self.expired += other.expired
        self.mended += other.mended
        self.differing += other.differing
        self.differences = sorted(self.differences + other.differences)[:LISTED_DIFFERENCES]


def side_by_side(theirs: Iterable[Row], ours: Iterable[Row]) -> Iterator[tuple[bytes, list[Cell], list[Cell]]]:
    """Each key of either, with its cells in both."""
    rows = heapq.merge(((key, 0, cells) for key, cells in theirs), ((key, 1, cells) for key, cells in ours))
    for key, found in groupby(rows, itemgetter(0)):
        sides = {side: cells for _, side, cells in found}
        yield key, sides.get(0, []), sides.get(1, [])


def _unexpired(cells: list[Cell], rules: Mapping[str, Iterable[Expiry]], now_us: int) -> list[Cell]:
    """Each column's cells are together, newest first."""
    return [
        cell
        for (family, _), versions in groupby(cells, itemgetter(0, 1))
        for newer, cell in enumerate(versions)
        if not any(
            newer >= expiry.versions and (not expiry.age_us or cell[2] < now_us - expiry.age_us)
            for expiry in rules.get(family, ())
        )
    ]


def _in_words(theirs: list[Cell], ours: list[Cell]) -> str:
    if not theirs or not ours:
        return "only at the source" if theirs else "only here"
    there, here = ({cell[:3]: cell[3] for cell in cells} for cells in (theirs, ours))
    unequal = sorted(place for place in there.keys() | here.keys() if there.get(place) != here.get(place))
    kinds = Counter(
        "only at the source" if place not in here else "only here" if place not in there else "with another value"
        for place in unequal
    )
    counts = ", ".join(f"{counted(count, 'cell')} {kind}" for kind, count in sorted(kinds.items()))
    family, qualifier, _ = unequal[0]
    return f"{counts}; first in {brief(family.encode() + b':' + qualifier)}"
