"""A reader that follows the table's changes, and a client that clones the table at moments of its past."""

import asyncio
import contextlib
import math
from datetime import timedelta

from tabletdb.client.values import from_micros
from tabletdb.protocol.errors import Damaged, DeadlineExceeded, FailedPrecondition, InvalidArgument, Refused
from tests.simulation.callers import TABLE
from tests.simulation.history import Operation, Row, first_unexplained
from tests.simulation.loop import Violation
from tests.simulation.replica import Replica, cells_of, difference, newest

WINDOW = timedelta(hours=1)
_CATCH_UP_SECONDS = 10


class Following:
    def __init__(self, cluster, workload, invariants):
        self._cluster = cluster
        self._random = cluster.random
        self._workload = workload
        self._check_damage = invariants.check_damage
        self._replica = Replica()
        self._token = None
        self._times_us = []
        # Each one's moment, rule for v:, and cells.
        self._clones = []

    async def follow(self, caller):
        """Until cancelled. It often stops, even within a page, and goes on from a token."""
        while True:
            caller.allow(self._random.choice([1, 6]))
            try:
                await self._read(caller.db.table(TABLE), self._random.choice([1, 5, 40, 200]))
            except Damaged as damage:
                self._check_damage(damage)
            except (DeadlineExceeded, Refused):
                pass
            await asyncio.sleep(self._random.choice([0, 0, 0.1, 1]))

    async def _read(self, table, count):
        async with table.changes(resume=self._token) as changes:
            self._workload.counts["resumed stream"] += bool(self._token)
            async for change in changes:
                self._replica.add(change)
                self._times_us.append(change.committed_us)
                self._token = self._random.choice([change, changes]).token
                self._workload.counts["collected change" if change.is_collected else "change"] += 1
                if not (count := count - 1):
                    return

    async def clone(self, caller, pause):
        async def act():
            caller.allow(6)
            # The master's clock may put the moment in the future, or the servers may have no room.
            with contextlib.suppress(InvalidArgument, FailedPrecondition):
                await self._clone(caller)

        await self._workload.repeat(act, pause)

    async def _clone(self, caller):
        """Mostly at the very microsecond of a change, or the one before."""
        db, name, admin = caller.db, self._workload.new_name("c"), self._workload.admin
        at_us = self._random.choice(
            [caller.process.now_us(), *self._random.choices(self._times_us or [caller.process.now_us()], k=3)]
        )
        at_us -= self._random.randint(0, 1)
        await admin(db.clone_table, TABLE, name, at=from_micros(at_us))
        rule = (await db.describe(name)).families["v"]
        self._clones.append((at_us, rule, cells_of([row async for row in db.table(name).scan(versions="all")])))
        await admin(db.drop_table, name, purge=True)

    async def catch_up(self, rows, rule):
        """With the rows of the table, which nobody writes any more."""
        found, deadline = cells_of(rows), self._cluster.loop.now + _CATCH_UP_SECONDS
        while (copied := _shown(self._replica.rows, rule)) != found:
            if self._cluster.loop.now > deadline:
                raise Violation(f"a copy equals its table: in the copy, {difference(copied, found)}")
            await asyncio.sleep(0.1)

    def check(self):
        """Once it has caught up."""
        for key, operations in self._workload.operations.items():
            self._check_row(key, operations)
        for key, written in self._workload.versions_written.items():
            steps = [step for change in self._replica.changes[key] for step in change.mutations]
            if missing := written.keys() - {step.timestamp_us for step in steps if step.family == "v"}:
                raise Violation(f"changes come once and in order: the versions {missing} of {key} never came")
        for (at_us, rule, found), rows in self._replica.as_of_each(self._clones):
            # Each tablet takes up a rule at a commit time of its own, and first purges under the one that it had.
            allowed = [_shown(_shown(rows, other), rule) for other in (rule, *self._workload.rules_tried)]
            for key in sorted(found.keys() | rows.keys()):
                if found.get(key) not in [each.get(key) for each in allowed]:
                    wrong = difference({key: found.get(key, {})}, {key: allowed[0].get(key, {})})
                    raise Violation(f"a clone equals the past: at {at_us}, {wrong}")
            self._workload.counts["clone checked"] += 1

    def _check_row(self, key, operations):
        """Some linearization of the operations must take the row through all the stream's states."""
        states = []
        for state in map(_as_row, self._replica.states(key)):
            states += [state] * (state not in states[-1:])

        def along_the_stream(operation):
            def step(at):
                after = operation.step(states[at])
                return at if after == states[at] else at + 1 if [after] == states[at + 1 : at + 2] else None

            return operation._replace(step=step)

        end = max(operation.end for operation in operations if operation.end < math.inf) + 1
        last = Operation(end, end, "the stream's last change", lambda at: at if at == len(states) - 1 else None)
        if stuck := first_unexplained([*map(along_the_stream, operations), last], 0):
            raise Violation(f"changes come once and in order: those of {key} miss {stuck.text} at {stuck.start:.4f}")


def _shown(rows, rule):
    """The versions in v: date from 1970, so any age hides them."""
    return newest(rows, {"f": 1, "z": 1, "v": 0 if rule.max_age else rule.max_versions})


def _as_row(cells):
    latest = {cell[:2]: cells[cell] for cell in sorted(cells)}
    counter, total = (int.from_bytes(latest.get(column, b"")) for column in (("f", b"n"), ("s", b"")))
    return Row(latest.get(("f", b"a")), counter, total)
