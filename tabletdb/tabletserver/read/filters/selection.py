"""Selections: the parts of a row that a scanner reads, seeking past the rest."""

from itertools import pairwise
from typing import NamedTuple

from tabletdb.protocol.schema import Schema
from tabletdb.tabletserver.read.filters.tree import UNBOUNDED, Columns, Test, Values

# A place in a row: family id and qualifier.
Place = tuple[int, bytes]


class Segment(NamedTuple):
    """Of each column in [start, end) whose qualifier passes `tests`, the newest `versions` in [since, before).

    Of those it takes the newest `passing` that pass all of `values`. It lies within one family.
    """

    start: Place
    end: Place
    tests: tuple[Test, ...] = ()
    since: int = 0
    before: int = UNBOUNDED
    versions: int = UNBOUNDED
    values: tuple[Values, ...] = ()
    passing: int = UNBOUNDED


# In order, and without overlap.
Selection = list[Segment]


def everything(schema: Schema) -> Selection:
    if schema.subset is None:
        return of_columns(Columns(frozenset(schema.by_id)))
    return [
        segment
        for family in schema.by_id.values()
        for start, end in schema.subset.qualifiers[family.name]
        for segment in of_columns(Columns(frozenset([family.id]), start, end or None))
    ]


def of_columns(columns: Columns) -> Selection:
    if columns.end is not None and columns.start >= columns.end:
        return []
    tests = (columns.test,) if columns.test else ()
    return [
        Segment((family, columns.start), (family + 1, b"") if columns.end is None else (family, columns.end), tests)
        for family in sorted(columns.families)
    ]


def compose(first: Selection, second: Selection) -> tuple[Selection, bool]:
    """What `second` keeps of what `first` keeps, and True; or, where no selection says that, more and False."""
    composed: Selection = []
    exact = True
    i = j = 0
    while i < len(first) and j < len(second):
        a, b = first[i], second[j]
        start, end, since = max(a.start, b.start), min(a.end, b.end), max(a.since, b.since)
        if start < end and since < min(a.before, b.before):
            narrower = _narrowed(a, b)
            exact &= narrower is not None
            composed.append((narrower or a)._replace(start=start, end=end, tests=a.tests + b.tests, since=since))
        if a.end <= b.end:
            i += 1
        else:
            j += 1
    return composed, exact


def _narrowed(a: Segment, b: Segment) -> Segment | None:
    """The cells of a column that `b` keeps of those of `a`, if a segment can say it."""
    if b.before < a.before and min(a.versions, a.passing) < UNBOUNDED:
        return None  # Versions too new for `b` still use up the count of `a`.
    before = min(a.before, b.before)
    if not a.values:
        return b._replace(before=before, versions=min(a.versions, b.versions))
    if (passing := min(a.passing, b.versions)) < UNBOUNDED and b.values:
        return None
    return a._replace(before=before, values=a.values + b.values, passing=min(passing, b.passing))


def side_by_side(selections: list[Selection]) -> Selection | None:
    """Their union, if no two can select the same cell."""
    segments = _in_order(selections)
    return segments if all(a.end <= b.start for a, b in pairwise(segments)) else None


def covering(selections: list[Selection]) -> Selection:
    """A selection from which each of these would select the same as from the whole row."""
    merged: Selection = []
    for b in _in_order(selections):
        if not merged or merged[-1].end <= b.start:
            merged.append(b)
            continue
        a = merged[-1]
        merged[-1] = Segment(
            a.start,
            max(a.end, b.end),
            a.tests if a.tests == b.tests else (),
            min(a.since, b.since),
            max(a.before, b.before),
            max(a.versions, b.versions) if a.before == b.before else UNBOUNDED,
        )
    return merged


def _in_order(selections: list[Selection]) -> Selection:
    return sorted((segment for selection in selections for segment in selection), key=lambda segment: segment.start)
