"""A reader that rebuilds the table from its changes, and clones of the table at moments of its past."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from tabletdb.client.values import from_micros
from tabletdb.protocol.errors import TabletDBError
from tests.simulation.replica import Replica, cells_of, difference, newest

WINDOW = timedelta(hours=6)
_VERSIONS = {"f": 1}


class Past:
    def __init__(self, table, random, failures):
        self.counts = Counter()
        self._table = table
        self._random = random
        self._failures = failures
        self._replica = Replica()
        self._last = None
        self._times_us = []
        # Each clone's moment, and a digest of each of its rows.
        self._clones = []

    @property
    def _token(self):
        return self._last and self._last.token

    async def follow(self, db, carry_on):
        """It often stops, even within a page, and goes on from a token."""
        while await carry_on(0.05):
            left = self._random.choice([10, 1000, 5000])
            try:
                async with db.table(self._table).changes(resume=self._token, until=_in(seconds=3)) as changes:
                    self.counts["starts"] += 1
                    async for change in changes:
                        self._take(change)
                        if not (left := left - 1):
                            break
            except TabletDBError as error:
                self._failures.append(error)

    async def keep_cloning(self, db, carry_on):
        """At the very microsecond of a change, or the one before."""
        # Less often as the table grows, since each is scanned.
        while await carry_on(1.5 + len(self._replica.rows) / 2000):
            if self._times_us:
                at_us = self._random.choice(self._times_us[-self._random.choice([100, 10**9]) :])
                at_us -= self._random.randint(0, 1)
                try:
                    clone = await db.clone_table(self._table, "clone", at=from_micros(at_us))
                    self._clones.append((at_us, _digests(cells_of([row async for row in clone.scan(versions="all")]))))
                    await db.drop_table("clone", purge=True)
                except TabletDBError as error:
                    self._failures.append(error)
                    return

    def check(self, db, operations, where):
        """Once nobody writes."""
        table = db.table(self._table)
        found = cells_of(table.scan(versions="all"))
        for change in table.changes(resume=self._token, until=_in(seconds=0)):
            self._take(change)
        copied = newest(self._replica.rows, _VERSIONS)
        assert copied == found, f"in the copy, {difference(copied, found)}: {where}"
        values = {
            (key.decode(), int.from_bytes(step.value))
            for key in {operation.row.encode() for operation in operations}
            for change in self._replica.changes[key]
            for step in change.mutations
            if step.kind == "put"
        }
        assert not (missing := _values_written(operations) - values), f"no change put {sorted(missing)[:10]}: {where}"
        for (at_us, digests), rows in self._replica.as_of_each(self._clones):
            expected = _digests(newest(rows, _VERSIONS))
            wrong = [key for key in digests | expected if digests.get(key) != expected.get(key)]
            assert not wrong, f"the clone at {at_us} is wrong in {wrong[:10]}: {where}"
            self.counts["clones"] += 1

    def _take(self, change):
        self._replica.add(change)
        self._last = change
        self._times_us.append(change.committed_us)
        self.counts["collected changes" if change.is_collected else "changes"] += 1


def _values_written(operations):
    """By those that were acknowledged, with their rows. The copy's last state would not show one that was missed."""
    answered = [each for each in operations if each.result is not None]
    puts = {(each.row, each.value) for each in answered if each.kind == "put" or (each.kind == "swap" and each.result)}
    return puts | {(each.row, each.result) for each in answered if each.kind == "increment"}


def _in(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def _digests(rows):
    return {key: hash(frozenset(row.items())) for key, row in rows.items()}
