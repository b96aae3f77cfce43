"""A client that makes bulk loads, and what each must have done to its rows."""

import contextlib
import math
from dataclasses import dataclass, field
from datetime import timedelta

from tabletdb.protocol.errors import Damaged, NotFound, OutcomeUnknown, TabletDBError
from tests.simulation.callers import TABLE
from tests.simulation.history import Operation, Row
from tests.simulation.loop import Violation
from tests.simulation.workload import KEYS

_LEASE = timedelta(seconds=3)


class _JobFailed(Exception):
    pass


@dataclass
class _Job:
    id: str
    # By row, each text and effect, in the order in which they must happen.
    effects: dict = field(default_factory=dict)
    # When its commit was sent, and when that was acknowledged.
    start: float = math.inf
    end: float = math.inf
    # Its caller was told nothing that rules a commit out.
    may_commit: bool = True


class Loads:
    """METADATA says whether a load was committed. One that was must show in all its rows, and any other in none."""

    def __init__(self, cluster, workload, invariants):
        self._loop = cluster.loop
        self._random = cluster.random
        self._trace = cluster.trace
        self._workload = workload
        self._invariants = invariants
        self._jobs = []

    async def use(self, caller, pause):
        async def act():
            caller.allow(self._random.choice([1, 6, 6, 6]))
            # A lease may run out while its holder cannot reach a master.
            with contextlib.suppress(_JobFailed, NotFound):
                await self._load(caller)

        await self._workload.repeat(act, pause)

    def add_to_history(self):
        """Once the cluster has settled."""
        for job in self._jobs:
            attached_at = self._invariants.loads_attached_at.get(job.id)
            if attached_at is None and job.end < math.inf:
                raise Violation(f"whole loads: {job.id} was acknowledged, and METADATA never had it")
            if attached_at is not None and not (job.may_commit and job.start < math.inf):
                raise Violation(f"whole loads: {job.id} failed, and yet was committed")
            outcome = "dropped" if attached_at is None else "acknowledged" if job.end < math.inf else "in doubt"
            self._workload.counts[f"load {outcome}"] += 1
            for key, effects in job.effects.items() if attached_at else ():
                for place, (text, effect) in enumerate(effects):
                    end = min(job.end, attached_at)
                    self._workload.add_operation(
                        key, Operation(job.start, end, f"load {job.id}: {text}", effect, place > 0)
                    )

    async def _load(self, caller):
        random, table = self._random, caller.db.table(TABLE)
        replace, ending = random.random() < 0.15, random.choice(["commit"] * 6 + ["fail", "die"])
        load = await table.begin_load(replace=replace, lease=_LEASE)
        self._jobs.append(job := _Job(load.id, {key: [("clear", lambda _: Row())] for key in KEYS if replace}))
        self._trace.tell(f"loader: {load.id} is to {ending}{', and replaces' * replace}")
        copies = caller.copies
        try:
            async with load:
                await self._fill(load, job.effects)
                for is_counted in random.choice([[], [True], [False, True]]):
                    async with table.load_part(load.id) as part:
                        await self._fill(part, job.effects if is_counted else {})
                    await load.add(part.files if is_counted else [])
                await load.flush()
                if ending == "fail":
                    raise _JobFailed
                if ending == "die":
                    return await load.detach()
                job.start = self._loop.now
        except TabletDBError as error:
            job.may_commit = isinstance(error, OutcomeUnknown | Damaged) or caller.copies != copies
            raise
        job.end = self._loop.now
        self._workload.counts["replace"] += replace
        return None

    async def _fill(self, writer, effects):
        for key in self._random.sample(KEYS, self._random.randint(1, 8)):
            change, text, effect = self._workload.new_put(key)
            await change.make(writer, key)
            effects.setdefault(key, []).append((text, effect))
