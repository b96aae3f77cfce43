"""Clients and an operator, who use a table at random and keep a record of what they were told."""

import asyncio
import contextlib
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import timedelta

from tabletdb.client import filters
from tabletdb.client.batch import BatchError
from tabletdb.client.catalog import Family
from tabletdb.client.values import from_micros
from tabletdb.protocol.errors import (
    Damaged,
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    OutcomeUnknown,
    Refused,
    ResourceExhausted,
    TabletDBError,
)
from tests.simulation.callers import TABLE, Change, GoogleCaller
from tests.simulation.faults import LARGE_DELETES, REGROUPING
from tests.simulation.history import Operation, Row, Sighting, first_revived, first_unexplained
from tests.simulation.loop import Violation, as_violation, current_process

KEYS = sorted([b"\x00", b"a", b"a\x00", b"a\xff", b"b", b"f", b"k", b"kk", b"p", b"t", b"\xff", b"\xff\xff"])
# In every value, so that row data can be recognised wherever it goes.
MARK = b"<row-data>"

# So that a clock that is wrongly trusted loses writes.
_NEWEST_FOR_A_MONTH = Family(max_versions=1, max_age=timedelta(days=30))
# The versions in v: date from 1970, so the last of these hides them all, whatever a server's clock says.
_RULES = [Family(), Family(1), Family(1), Family(3), Family(max_age=timedelta(days=1))]
_FAMILIES = {"f": _NEWEST_FOR_A_MONTH, "s": Family(aggregate="sum"), "v": Family(2), "z": _NEWEST_FOR_A_MONTH}
_GROUPS = ["", "g", "gg"]
_ADMIN_SECONDS = 6


class Workload:
    """A row has a value in f:a and f:b, a counter in f:n, a sum in s:, and versions in v:, whose rule changes.

    Its last cell, z:, repeats how the value begins, so that a delete which has only begun shows.
    """

    def __init__(self, cluster, check_damage, theme):
        self.stopping = False
        # Answered calls, by kind.
        self.counts = Counter()
        # By row.
        self.operations = defaultdict(list)
        self.versions_written = defaultdict(dict)
        # For v:, whether or not they took effect.
        self.rules_tried = [_FAMILIES["v"]]
        self._cluster = cluster
        self._loop = cluster.loop
        self._random = cluster.random
        self._check_damage = check_damage
        self._theme = theme
        self._numbers = itertools.count(1)
        self._sightings = defaultdict(list)
        self._last_value = dict.fromkeys(KEYS, b"")

    async def create_table(self, db, history):
        families = {name: replace(_FAMILIES[name], group=group) for name, group in self._any_groups().items()}
        await db.create_table(TABLE, families, self._random.sample(KEYS, self._random.randint(0, 3)), history=history)

    async def use(self, caller, *, reads, writes, rows, pause):
        actions = [self.get] * 5 * reads
        actions += [self.batch, self.batch, self.increment, self.increment, self.swap, self.version] * 2 * writes
        if rows > 1:
            actions += [self.scan, self.survey] * reads
            actions += [self.delete_range] * (writes and not isinstance(caller, GoogleCaller))
        keys = sorted(self._random.sample(KEYS, rows))

        async def act():
            caller.allow(self._random.choice([1, 6, 6, 6]))
            await self._random.choice(actions)(caller, keys)
            self.counts[caller.style] += 1

        await self.repeat(act, pause)

    async def operate(self, caller, pause):
        actions = [self._split, self._merge, self._move, self._alter] * 2
        actions += [self._drain, self._snapshot, self._compact, self._balance, self._pass_through, self._regroup]
        actions += [self._snapshot_during_a_delete] * (8 if self._theme == LARGE_DELETES else 0)
        actions += [self._regroup] * (8 if self._theme == REGROUPING else 0)
        caller.allow(_ADMIN_SECONDS)

        async def act():
            # These are refusals of what was asked, such as a merge at a key that is no boundary any more.
            with contextlib.suppress(InvalidArgument, FailedPrecondition, NotFound):
                await self._random.choice(actions)(caller)

        await self.repeat(act, pause)

    def check(self):
        for key, operations in self.operations.items():
            if stuck := first_unexplained(operations):
                near = [op for op in sorted(operations, key=lambda op: op.start) if op.start < stuck.end + 0.5][-25:]
                lines = "".join(f"\n  {op.start:8.4f} {op.end:8.4f} {op.text}" for op in near)
                raise Violation(f"linearizable rows: {key} cannot get past {stuck.text} at {stuck.start:.4f}{lines}")
        for key, sightings in self._sightings.items():
            if revived := first_revived(self.versions_written[key], sightings):
                raise Violation(f"hidden versions stay hidden: in {key}, version {revived[0]} is back in {revived[1]}")

    async def get(self, caller, keys):
        key, start = self._random.choice(keys), self._loop.now
        self._saw([key], await caller.get(key), start, self._loop.now, "get")

    async def scan(self, caller, keys):
        start, reverse = self._loop.now, self._random.random() < 0.5
        self._saw(KEYS, await caller.scan(reverse), start, self._loop.now, "scan", reverse)

    async def survey(self, caller, keys):
        """Of each row one family, or else any cell. A tablet that has groups finds those rows in its index."""
        start, reverse, family = self._loop.now, self._random.random() < 0.5, self._random.choice("sz")
        wanted, any_cell = filters.columns(family), filters.chain(filters.first_cells(1), filters.strip_values())
        found = _by_key(
            await caller.scan(reverse, filters.condition(wanted, wanted, any_cell)), KEYS, "survey", reverse
        )
        for key in KEYS:
            seen = found[key].get(f"{family}:", b"") if key in found else None

            def agrees(row, seen=seen):
                if seen is None:
                    return row == Row()
                return row.total == int.from_bytes(seen) if family == "s" else (row.value or b"")[:6] == seen

            self._record(key, start, f"survey {family} {seen}", lambda row, agrees=agrees: row if agrees(row) else None)

    async def batch(self, caller, keys):
        kinds = self._random.choice([[self.new_put], [self._add], [self.new_put, self._add, self._add, self._delete]])
        chosen = self._random.sample(keys, self._random.randint(1, min(4, len(keys))))
        await self._mutate(caller, {key: self._random.choice(kinds)(key) for key in chosen})

    async def fill(self, caller, key):
        await self._mutate(caller, {key: self.new_put(key, padding=2000)})

    async def version(self, caller, keys):
        key, timestamp = self._random.choice(keys), next(self._numbers)
        if (written := self.versions_written[key]) and self._random.random() < 0.3:
            newest = {"since": from_micros(max(written)), "until": from_micros(timestamp)}
            await self._mutate(caller, {key: (Change("delete", ("v:",), newest), None, None)})
        else:
            put = Change("put", ({"v:": MARK},), {"timestamp": from_micros(timestamp)})
            await self._mutate(caller, {key: (put, None, None)})
            written[timestamp] = self._loop.now

    async def increment(self, caller, keys):
        key, amount = self._random.choice(keys), self._random.getrandbits(24)

        def add(row):
            return row._replace(counter=row.counter + amount)

        with self._writing(caller, {key: (f"increment by {amount}", add)}) as start:
            result = await caller.increment(key, "f:n", amount)
        text = f"increment by {amount} to {result}"
        self._record(key, start, text, lambda row: add(row) if row.counter + amount == result else None)

    async def swap(self, caller, keys):
        key = self._random.choice(keys)
        expected = self._last_value[key] or b"never written"
        change, text, put = self.new_put(key)
        text += f" if {expected[:6]}"

        def swap(row):
            return put(row) if row.value == expected else row

        with self._writing(caller, {key: (text, swap)}) as start:
            held = await caller.check_and_put(key, "f:a", expected, *change.arguments)
        self._record(key, start, f"{text}: {held}", lambda row: swap(row) if (row.value == expected) == held else None)

    async def delete_range(self, caller, keys):
        first = KEYS.index(self._random.choice(keys))
        doomed = KEYS[first : first + 3]
        effects = dict.fromkeys(doomed, ("delete range", lambda _: Row()))
        with self._writing(caller, effects, in_parts=True) as start:
            await caller.delete_rows(doomed[0], doomed[-1] + b"\x00")
        for key, effect in effects.items():
            self._record(key, start, *effect)

    def add_operation(self, key, operation):
        self.operations[key].append(operation)

    async def _attempt(self, act):
        try:
            await act()
        except Damaged as damage:
            self._check_damage(damage)
        except (DeadlineExceeded, ResourceExhausted, Refused):
            pass
        except Exception as error:
            self._loop.fail(as_violation(error))

    async def repeat(self, act, pause, patience=1):
        """A call that is stuck on one tablet does not keep its caller from the others for long."""
        async with asyncio.TaskGroup() as calls:
            while not self.stopping:
                await asyncio.wait([calls.create_task(self._attempt(act))], timeout=patience)
                await asyncio.sleep(self._random.expovariate(1 / pause))

    def new_name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def new_put(self, key, padding=None):
        value = b"%06d" % next(self._numbers) + MARK + self._random.randbytes(padding or self._random.choice([0, 300]))
        self._last_value[key] = value
        change = Change("put", ({"f:a": value, "f:b": value, "z:": value[:6]},))
        return change, f"put {value[:6]}", lambda row: row._replace(value=value)

    def _add(self, key):
        amount = self._random.getrandbits(24)
        change = Change("add", ("s:", amount), {"timestamp": from_micros(0)})
        return change, f"add {amount}", lambda row: row._replace(total=row.total + amount)

    def _delete(self, key):
        return Change("delete"), "delete", lambda _: Row()

    async def _mutate(self, caller, changes):
        """Raises unless all were acknowledged. Each is a Change, a text, and its effect on the Row if it has one."""
        start, copies = self._loop.now, caller.copies
        failures = await caller.write({key: change for key, (change, _, _) in changes.items()})
        for key, (_, text, effect) in changes.items():
            if effect and key not in failures:
                self._record(key, start, text, effect)
            elif effect and (isinstance(failures[key], OutcomeUnknown) or caller.copies != copies):
                self._record(key, start, text, effect, end=math.inf)
        for error in failures.values():
            raise error

    @contextlib.contextmanager
    def _writing(self, caller, effects, *, in_parts=False):
        """A write that fails has no effect unless its error says that it may, or the network made a copy of it."""
        start, copies = self._loop.now, caller.copies
        try:
            yield start
        except TabletDBError as error:
            if isinstance(error, OutcomeUnknown) or in_parts or caller.copies != copies:
                for key, effect in effects.items():
                    self._record(key, start, *effect, end=math.inf)
            raise

    def _record(self, key, start, text, step, end=None):
        self.counts["unknown" if end == math.inf else text.split()[0]] += 1
        self._cluster.trace.step(f"{key} {text}")
        self.add_operation(key, Operation(start, end or self._loop.now, f"{text} ({current_process().name})", step))

    def _saw(self, keys, rows, start, end, how, reverse=False):
        found = _by_key(rows, keys, how, reverse)
        for key in keys:
            columns = defaultdict(list)
            for cell in found[key].cells() if key in found else ():
                columns[f"{cell.family}:{cell.qualifier.decode()}"].append(cell)
            a, b, z, counter, total = (
                [cell.value for cell in columns[column]] for column in ("f:a", "f:b", "z:", "f:n", "s:")
            )
            if a != b or z != [value[:6] for value in a] or len(a) > 1 or len(counter) > 1:
                raise Violation(f"linearizable rows: a {how} shows a torn row, or versions past its rule: {found[key]}")
            seen = Row(a[0] if a else None, int.from_bytes(b"".join(counter)), int.from_bytes(b"".join(total)))
            text = f"{how} {seen._replace(value=seen.value and seen.value[:6])}"
            self._record(key, start, text, lambda row, seen=seen: row if row == seen else None, end)
            if how != "snapshot":
                timestamps = frozenset(cell.timestamp_us for cell in columns["v:"])
                self._sightings[key].append(Sighting(start, end, timestamps))

    async def admin(self, method, *arguments, **options):
        """The client lets a call whose work grows with the data take a day, so the operator cancels it."""
        self._cluster.trace.tell(f"operator: {method.__name__} {arguments} {options or ''}")
        try:
            async with asyncio.timeout(_ADMIN_SECONDS + 1):
                await method(*arguments, **options)
        except TimeoutError:
            raise DeadlineExceeded("the operator gave up") from None
        self.counts[method.__name__] += 1

    def _any_server(self):
        return self._random.choice(self._cluster.names("server"))

    async def _split(self, caller):
        await self.admin(caller.db.split, TABLE, self._random.choice(KEYS))

    async def _merge(self, caller):
        rows = self._random.choice(await caller.db.table(TABLE).locations()).rows
        await self.admin(caller.db.merge, TABLE, rows.start or rows.end)

    async def _move(self, caller):
        await self.admin(caller.db.move, TABLE, self._random.choice(KEYS), self._any_server())

    async def _alter(self, caller):
        self.rules_tried.append(rule := self._random.choice(_RULES))
        await self.admin(caller.db.alter_table, TABLE, rules={"v": rule})

    def _any_groups(self):
        groups = _GROUPS if self._random.random() < 0.7 else [""]
        return {name: self._random.choice(groups) for name in _FAMILIES}

    async def _regroup(self, caller):
        await self.admin(caller.db.alter_table, TABLE, groups=(groups := self._any_groups()))
        self.counts["groups" if any(groups.values()) else "no groups"] += 1

    async def _drain(self, caller):
        await self.admin(caller.db.drain, address := self._any_server())
        await self.admin(caller.db.undrain, address)

    async def _compact(self, caller):
        await self.admin(caller.db.compact, TABLE)

    async def _balance(self, caller):
        await self.admin(caller.db.balance)

    async def _snapshot(self, caller):
        """Whenever it is read, a snapshot is a read of every row at some moment of its making."""
        db, name, start = caller.db, self.new_name("s"), self._loop.now
        await self.admin(db.create_snapshot, TABLE, name)
        end, table, drop = self._loop.now, db.snapshot(name), db.delete_snapshot
        await asyncio.sleep(self._random.random())
        if self._random.random() < 0.5:
            await self.admin(db.restore_snapshot, name, name)
            await self.admin(db.delete_snapshot, name)
            table, drop = db.table(name), db.drop_table
        self._saw(KEYS, [row async for row in table.scan(versions="all")], start, end, "snapshot")
        await self.admin(drop, name)

    async def _snapshot_during_a_delete(self, caller):
        key = self._random.choice(KEYS)
        await self._mutate(caller, {key: self.new_put(key)})
        deleting = asyncio.create_task(self._attempt(lambda: self._mutate(caller, {key: self._delete(key)})))
        try:
            await asyncio.sleep(self._random.uniform(0, 0.1))
            await self._snapshot(caller)
        finally:
            await deleting

    async def _pass_through(self, caller):
        """A table that is made, written and dropped, so that it leaves garbage."""
        await self.admin(caller.db.create_table, name := self.new_name("p"), "f", [b"k"])
        try:
            async with caller.db.table(name).batch() as batch:
                for key in KEYS:
                    await batch.put(key, {"f:": MARK})
        except BatchError as error:
            raise error.failures[0].error from None
        await self.admin(caller.db.drop_table, name, purge=self._random.random() < 0.5)


def _by_key(rows, keys, how, reverse):
    found = {row.key: row for row in rows}
    if [row.key for row in rows] != sorted(found.keys() & keys, reverse=reverse):
        raise Violation(f"linearizable rows: a {how} gave {[row.key for row in rows]}")
    return found
