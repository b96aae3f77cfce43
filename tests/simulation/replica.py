"""A copy of a table, rebuilt from its changes alone. The power-loss sweep and the chaos run use it too."""

import itertools
import math
from collections import defaultdict, deque

from tests.simulation.loop import Violation


class Replica:
    """A row is {(family, qualifier, timestamp): value}, with the versions that a rule hides and has yet to collect."""

    def __init__(self, changes=()):
        self.rows = defaultdict(dict)
        # By key, in the order in which they came.
        self.changes = defaultdict(list)
        for change in changes:
            self.add(change)

    def add(self, change):
        earlier, row = self.changes[change.key], self.rows[change.key]
        if earlier and change.committed_us < earlier[-1].committed_us:
            raise Violation(f"changes come once and in order: {change} came after {earlier[-1]}")
        before = dict(row)
        apply(change, row)
        # No workload puts the same cell twice.
        if row == before and any(step.kind == "put" for step in change.mutations):
            raise Violation(f"changes come once and in order: {change} came twice")
        earlier.append(change)

    def as_of_each(self, clones):
        """Each clone, whose first item is its moment, with the rows as they were then. They hold until the next."""
        rows = defaultdict(dict)
        changes = deque(sorted(itertools.chain(*self.changes.values()), key=lambda change: change.committed_us))
        for clone in sorted(clones, key=lambda clone: clone[0]):
            while changes and changes[0].committed_us <= clone[0]:
                apply(changes[0], rows[changes.popleft().key])
            yield clone, rows

    def states(self, key):
        """The row before any change, and after each."""
        yield (row := {})
        for change in self.changes[key]:
            apply(change, row := dict(row))
            yield row


def apply(change, row):
    for step in change.mutations:
        cell = step.family, step.qualifier, step.timestamp_us
        if step.kind == "put":
            row[cell] = step.value
        elif step.kind == "add":
            row[cell] = (int.from_bytes(row.get(cell, b"")) + step.value).to_bytes(8)
        else:
            for doomed in [each for each in row if _deletes(step, *each)]:
                del row[doomed]


def _deletes(step, family, qualifier, timestamp_us):
    is_in_time = (step.since_us or 0) <= timestamp_us < (step.until_us or math.inf)
    return step.family in (None, family) and step.qualifier in (None, qualifier) and is_in_time


def newest(rows, versions):
    """What a scan shows of a replica's rows. `versions` has the limit of each family that has one."""
    shown = defaultdict(dict)
    for key, row in rows.items():
        for (family, _), column in itertools.groupby(sorted(row, reverse=True), lambda cell: cell[:2]):
            for cell in itertools.islice(column, versions.get(family)):
                shown[key][cell] = row[cell]
    return dict(shown)


def cells_of(rows):
    """Of rows that were read, in a replica's form."""
    return {row.key: {cell[:3]: cell.value for cell in row.cells()} for row in rows}


def difference(found, expected):
    """Of the first row in which they differ, for a message."""
    key = min(key for key in found | expected if found.get(key) != expected.get(key))
    ours, theirs = ({(*cell, value[:8]) for cell, value in rows.get(key, {}).items()} for rows in (found, expected))
    return f"row {key} has {sorted(ours - theirs)} and lacks {sorted(theirs - ours)}"
