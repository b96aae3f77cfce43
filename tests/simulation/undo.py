"""A second table, which is dropped and brought back, renamed, and replaced, while clients append to it."""

import contextlib
import itertools
from collections import defaultdict
from dataclasses import dataclass

from tabletdb.client.catalog import Family
from tabletdb.protocol.errors import AlreadyExists, NotFound, OutcomeUnknown, TabletDBError
from tests.simulation.following import WINDOW
from tests.simulation.loop import Violation

_NAME = "u"
_KEYS = [b"a", b"z"]


@dataclass
class _Append:
    # The table that had last been swapped in, for certain, when it was sent.
    generation: int
    is_acknowledged: bool = False
    may_apply: bool = True


class Undo:
    """Each table that takes the name is a generation, and has an empty family that says which."""

    def __init__(self, cluster, workload):
        self._random = cluster.random
        self._workload = workload
        self._admin = workload.admin
        self._numbers = itertools.count()
        self._appends = {}
        self._generation = 0
        self._successor_exists = False

    async def create_table(self, db, name=_NAME, generation=0):
        families = {"f": Family(max_versions=1), f"g{generation}": Family()}
        history = self._random.choice([None, WINDOW])
        await db.create_table(name, families, self._random.choice([[], [b"k"]]), history=history, exist_ok=True)

    async def write(self, caller, pause):
        async def act():
            caller.allow(self._random.choice([1, 6, 6, 6]))
            number, copies = b"%d" % next(self._numbers), caller.copies
            append = self._appends[number] = _Append(self._generation)
            try:
                await caller.db.table(_NAME).append(self._random.choice(_KEYS), "f:", number + b" ")
                append.is_acknowledged = True
            except TabletDBError as error:
                append.may_apply = isinstance(error, OutcomeUnknown) or caller.copies != copies
                if not isinstance(error, NotFound):
                    raise
                self._workload.counts["table away"] += 1

        await self._workload.repeat(act, pause)

    async def operate(self, caller, pause):
        async def act():
            caller.allow(6)
            # A call that it gave up on may take effect late.
            with contextlib.suppress(NotFound, AlreadyExists):
                await self._take_next_step(caller.db)

        await self._workload.repeat(act, pause, patience=None)

    async def _take_next_step(self, db):
        names = dict(await _generations(db))
        if self._successor_exists and (name := names.get(self._generation + 1)):
            if name != _NAME:
                await self._admin(db.rename_table, name, _NAME, replace=True)
                self._workload.counts["swapped"] += 1
            self._generation, self._successor_exists = self._generation + 1, False
        elif self._successor_exists or self._generation not in names:
            await self._admin(db.undrop_table, _NAME)
        elif names[self._generation] != _NAME:
            await self._admin(db.rename_table, names[self._generation], _NAME)
        elif (choice := self._random.random()) < 0.4:
            await self._admin(db.drop_table, _NAME)
        elif choice < 0.6:
            await self._admin(db.rename_table, _NAME, self._workload.new_name("away"))
        else:
            await self.create_table(db, f"next{self._generation + 1}", self._generation + 1)
            self._successor_exists = True

    async def check(self, db):
        """Once the faults are over. It brings back every generation."""
        while _NAME in [table.name for table in await db.dropped_tables()]:
            await db.undrop_table(_NAME, self._workload.new_name("back"))
        found = defaultdict(list)
        for generation, name in await _generations(db):
            for row in await db.table(name).get_many(_KEYS):
                for number in row["f:"].split():
                    found[number].append(generation)
        for number, append in self._appends.items():
            places = found[number]
            is_lost, is_doubled = append.is_acknowledged and not places, len(places) > 1
            if is_lost or is_doubled or (places and (not append.may_apply or min(places) < append.generation)):
                raise Violation(f"undo loses nothing: append {number}, {append}, is in the generations {places}")


async def _generations(db):
    """A CreateTable that was given up and made anew may yet take effect, and make a second table of a generation."""
    tables = await db.describe_tables()
    return [(int(family[1:]), table.name) for table in tables for family in table.families if family.startswith("g")]
