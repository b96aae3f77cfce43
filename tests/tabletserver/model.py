"""What a table should hold, and what a token should see of it."""

import itertools
from typing import NamedTuple

# Each with the labels that satisfy it, worked out without the product's parser.
VISIBILITIES = {
    "": lambda labels: True,
    "a": lambda labels: "a" in labels,
    "b": lambda labels: "b" in labels,
    "a&b": lambda labels: {"a", "b"} <= labels,
    "a|b": lambda labels: bool({"a", "b"} & labels),
}
# Stands for any timestamp that a server gave. Those are above all others.
SERVER_TIME = 1000


class Place(NamedTuple):
    """It has versions of its own."""

    row: bytes
    family: str
    qualifier: bytes
    visibility: str


class Cell(NamedTuple):
    family: str
    qualifier: bytes
    time: int
    value: bytes
    visibility: str


def sees(labels, visibility):
    """None for labels is the cluster's own token."""
    return labels is None or VISIBILITIES[visibility](labels)


class Model:
    def __init__(self):
        # In the order in which a row gives them.
        self.families = ["all", "few", "n"]
        self.max_versions = 2
        self._versions = {}
        self._clock = itertools.count(SERVER_TIME)

    def put(self, row, written, time, visibility):
        for column, value in written.items():
            versions = self._versions.setdefault(Place(row, *column, visibility), {})
            versions[next(self._clock) if time is None else time] = value
        self.trim()

    def trim(self):
        for place, versions in self._versions.items():
            if place.family == "few" and self.max_versions:
                for time in sorted(versions)[: -self.max_versions]:
                    del versions[time]

    def delete(self, labels, is_doomed, times=None):
        for place, versions in self._versions.items():
            if is_doomed(place) and sees(labels, place.visibility):
                for time in times or list(versions):
                    versions.pop(time, None)

    def newest(self, labels, row, column):
        return next((cell for cell in self.rows(labels).get(row, ()) if cell[:2] == column), None)

    def rows(self, labels):
        """Keys and cells are in the order of a scan."""
        cells = sorted(
            (place.row, self.families.index(place.family), place.qualifier, -time, place.visibility, value)
            for place, versions in self._versions.items()
            for time, value in versions.items()
            if sees(labels, place.visibility)
        )
        rows = {}
        for row, family, qualifier, age, visibility, value in cells:
            cell = Cell(self.families[family], qualifier, min(-age, SERVER_TIME), value, visibility)
            rows.setdefault(row, []).append(cell)
        return rows
