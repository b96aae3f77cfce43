"""What users and operators do to a table at each of its sites, and what every site must show of that."""

import asyncio
import contextlib
import itertools
from collections import Counter
from datetime import timedelta

from tabletdb.client.catalog import Family
from tabletdb.client.mutation import Mutation
from tabletdb.client.values import from_micros
from tabletdb.protocol.errors import Damaged, TabletDBError
from tests.simulation.callers import TABLE
from tests.simulation.loop import EPOCH_US, Violation
from tests.simulation.workload import MARK

KEYS = [b"%d" % number for number in range(8)]
_HOUR = timedelta(hours=1)
# Nothing deletes from "kept". The other families are fought over.
_FAMILIES = {"kept": Family(1), "all": Family(), "few": Family(3), "young": Family(max_age=_HOUR)}
_CONTESTED = ["all:a", "all:b", "few:a", "young:a"]


async def contents(db, name=TABLE):
    """By row, {(family, qualifier, timestamp, visibility): value}."""
    rows = [row async for row in db.table(name).scan(versions="all")]
    return {row.key: {(*cell[:3], cell.visibility): cell.value for cell in row.cells()} for row in rows}


def kept_in(rows):
    return {(key, cell[1]) for key, row in rows.items() for cell in row if cell[0] == "kept"}


class Workload:
    def __init__(self, random, trace):
        self.stopping = False
        self.counts = Counter()
        # The row and qualifier of each cell of "kept" that was acknowledged.
        self.kept = set()
        self._random = random
        self._trace = trace
        self._numbers = itertools.count(1)
        self._increments_begun, self._increments_acknowledged = Counter(), Counter()

    async def create_table(self, db):
        await db.create_table(TABLE, _FAMILIES, self._random.sample(KEYS, self._random.randint(0, 2)))

    async def write(self, site, caller):
        actions = [self._put] * 4 + [self._delete, self._delete, self._keep, self._keep]
        actions += [self._increment] * 2 * site.is_home
        await self._repeat(actions, caller, 0.15)

    async def load(self, site, caller):
        await self._repeat([self._load], caller, 2)

    async def operate(self, site, caller):
        actions = [self._split, self._split, self._merge, self._merge, self._compact]
        actions += [self._alter] * 2 * site.is_home

        async def move(db, key):
            await db.move(TABLE, key, self._random.choice(site.cluster.names("server")))
            return "move"

        await self._repeat([*actions, move], caller, 0.7)

    async def watch(self, site, caller):
        """A row's cells of "kept" come in pairs, and never go, and its counter never falls."""
        seen = {}

        async def get(db, key):
            copies = site.copies
            row = await db.table(TABLE).get(key, columns="kept")
            names, count = ({*row.family("kept")} - {b"count"}, row.counter("kept:count")) if row else (set(), 0)
            if {name[:-1] + end for name in names for end in (b"a", b"b")} != names:
                raise Violation(f"rows arrive whole: {site.name} shows {sorted(names)} in {key}")
            old_names, old_count = seen.get((copies, key), (set(), 0))
            if copies == site.copies and copies % 2 == 0 and (old_names - names or count < old_count):
                raise Violation(f"a row never goes back: {key} at {site.name} had {seen[copies, key]}, and has {row}")
            seen[copies, key] = names, count
            return "get"

        await self._repeat([get], caller, 0.1)

    def check(self, site, rows):
        if lost := sorted(self.kept - kept_in(rows)):
            raise Violation(f"no write is lost: {site.name} lacks {lost}")
        for key in KEYS:
            counts = [value for cell, value in rows.get(key, {}).items() if cell[:2] == ("kept", b"count")]
            count = int.from_bytes(counts[0]) if counts else 0
            if not self._increments_acknowledged[key] <= count <= self._increments_begun[key]:
                raise Violation(f"no write is lost: {key} at {site.name} has counted {count}")

    async def _repeat(self, actions, caller, pause):
        while not self.stopping:
            caller.allow(self._random.choice([1, 4]))
            try:
                self.counts[await self._random.choice(actions)(caller.db, self._random.choice(KEYS))] += 1
            except TabletDBError as error:
                self.counts["damage" if isinstance(error, Damaged) else "failure"] += 1
                self._trace.step(f"{caller.process.name} fails: {error}")
            await asyncio.sleep(self._random.expovariate(1 / pause))

    def _value(self):
        return MARK + b"%d" % next(self._numbers)

    def _time(self):
        """Few, so that writes collide. Those in the past are too old for "young"."""
        return from_micros(EPOCH_US) + self._random.choice([-3, -2, 1, 2, 3]) * _HOUR

    async def _put(self, db, key):
        columns = {column: self._value() for column in self._random.sample(_CONTESTED, self._random.randint(1, 2))}
        timestamp, visibility = self._random.choice([None, self._time()]), self._random.choice([None] * 5 + ["x"])
        if self._random.random() < 0.1:
            columns["passing:"] = self._value()
        await db.table(TABLE).put(key, columns, timestamp=timestamp, visibility=visibility)
        return "put"

    async def _delete(self, db, key):
        deletes = [
            Mutation().delete(["all", "few", "young"]),
            Mutation().delete(self._random.choice(_CONTESTED)),
            Mutation().delete(self._random.choice(_CONTESTED), until=self._time()),
            Mutation().delete("all:a", since=self._time()),
            Mutation().delete("few").put({"few:a": self._value()}),
        ]
        await db.table(TABLE).mutate(key, self._random.choice(deletes))
        # Beside each key is a row that has nothing to keep.
        await db.table(TABLE).put(key + b"-", {"all:a": self._value()}, timestamp=self._time())
        await (
            db.table(TABLE).delete(key + b"-") if len(self.kept) % 2 else db.table(TABLE).delete_rows(prefix=key + b"-")
        )
        return "delete"

    def _pair(self):
        number = next(self._numbers)
        return {f"kept:{number}{end}": MARK for end in "ab"}

    def _note_kept(self, key, pair):
        self.kept |= {(key, column.partition(":")[2].encode()) for column in pair}

    async def _keep(self, db, key):
        await db.table(TABLE).put(key, pair := self._pair())
        self._note_kept(key, pair)
        return "put"

    async def _increment(self, db, key):
        self._increments_begun[key] += 1
        await db.table(TABLE).increment(key, "kept:count")
        self._increments_acknowledged[key] += 1
        return "increment"

    async def _load(self, db, key):
        pairs = {key: self._pair() for key in self._random.sample(KEYS, 3)}
        async with await db.table(TABLE).begin_load(lease=timedelta(seconds=3)) as load:
            for key, pair in pairs.items():
                await load.put(key, pair)
                await load.put(key, {"all:a": self._value()}, timestamp=self._time())
        for key, pair in pairs.items():
            self._note_kept(key, pair)
        return "load"

    async def _split(self, db, key):
        await db.split(TABLE, key)
        return "split"

    async def _merge(self, db, key):
        with contextlib.suppress(IndexError):
            key = self._random.choice((await db.table(TABLE).locations())[1:]).rows.start
        await db.merge(TABLE, key)
        return "merge"

    async def _compact(self, db, key):
        await db.compact(TABLE)
        return "compact"

    async def _alter(self, db, key):
        changes = [
            {"rules": {"few": Family(self._random.randint(1, 3), group=self._random.choice(["", "apart"]))}},
            {"add": {"passing": Family()}},
            {"drop": "passing"},
            {"drop": "passing", "add": {"passing": Family()}},
        ]
        self._trace.tell(f"operator: {(change := self._random.choice(changes))}")
        await db.alter_table(TABLE, **change)
        return "alter"
