"""One seed's run: load under faults, then calm, in which the cluster must settle, then a spell with no master."""

import asyncio
import contextlib
from collections import Counter
from functools import partial
from random import Random
from typing import NamedTuple
from unittest import mock

from tabletdb.master.assignment import merges
from tabletdb.master.settings import Settings as MasterSettings
from tabletdb.protocol.errors import ResourceExhausted
from tabletdb.tabletserver.settings import Settings as ServerSettings
from tests.simulation.callers import TABLE, AsyncioCaller, BlockingCaller, GoogleCaller
from tests.simulation.cluster import Cluster, laboratory
from tests.simulation.faults import BULK_LOADS, CHANGES, LARGE_DELETES, REGROUPING, THEMES, UNDO, Faults
from tests.simulation.following import WINDOW, Following
from tests.simulation.invariants import Invariants
from tests.simulation.loads import Loads
from tests.simulation.loop import Violation, VirtualLoop, as_violation
from tests.simulation.small_limits import large_deletes, large_records, short_pages, slow_attaching, slow_regrouping
from tests.simulation.sockets import simulated_sockets
from tests.simulation.store import Disks, SimulatedStore
from tests.simulation.streams import LINGER_SECONDS
from tests.simulation.trace import Trace
from tests.simulation.undo import Undo
from tests.simulation.workload import KEYS, Workload

_FAULT_SECONDS = 12
_SETTLE_SECONDS = 60
_HEARTBEAT_SECONDS = 0.3
_OURS = [AsyncioCaller, BlockingCaller]
# What each client may be, how many callers share it, and what they do. One that only reads or only writes a single
# row has no reason to look for a new owner, and so stays with a server that has been replaced.
_CLIENTS = [
    ([AsyncioCaller], 2, {"reads": True, "writes": True, "rows": len(KEYS)}),
    ([BlockingCaller], 1, {"reads": True, "writes": True, "rows": 3}),
    ([GoogleCaller], 1, {"reads": True, "writes": True, "rows": len(KEYS)}),
    *[(_OURS, 1, {"reads": True, "writes": False, "rows": 1}), (_OURS, 1, {"reads": False, "writes": True, "rows": 1})]
    * 2,
]


class Outcome(NamedTuple):
    seed: int
    violation: Violation | None
    story: list[str]
    digest: str
    # Answered calls and the network's mishaps, by kind.
    counts: Counter
    module: str = "tests.simulation"

    def __str__(self):
        replay = f"python -m {self.module} {self.seed} --story"
        return f"seed {self.seed} fails: {self.violation}\nReplay it with: {replay}"


def simulate(seed, *, tell_steps=False):
    random = Random(seed)
    loop = VirtualLoop(random)
    trace = Trace(loop, tell_steps=tell_steps)
    disks = Disks(loop, random, trace, appendable=random.random() < 0.6)
    master_settings = MasterSettings(
        split_bytes=random.choice([1000, 3000, 8000, 1 << 20]),
        session_timeout_seconds=random.choice([1, 2]),
        segment_bytes=random.choice([1000, 10_000]),
        merge_after_seconds=random.choice([0.5, 30]),
    )
    server_settings = ServerSettings(
        log_cap_bytes=random.choice([16_000, 100_000]),
        segment_bytes=random.choice([500, 3000]),
        idle_seconds=random.choice([1, 2]),
    )
    violation = None
    # So that tablets with rows in them count as tiny.
    with laboratory(seed, trace) as directory, mock.patch.object(merges, "_SHARE_OF_SPLIT_SIZE", 0.45):
        open_store = partial(SimulatedStore, disks)
        cluster = Cluster(loop, random, trace, directory, open_store, master_settings, server_settings)
        cluster.max_skew_us = random.choice([0, 5_000_000])
        cluster.tablet_limit = random.choice([4, 1000, 1000])
        cluster.observer = invariants = Invariants(cluster, disks)
        theme = seed % THEMES
        workload = Workload(cluster, invariants.check_damage, theme)
        loads = Loads(cluster, workload, invariants)
        faults = Faults(cluster, disks, theme)
        following = Following(cluster, workload, invariants) if theme == CHANGES or random.random() < 0.3 else None
        if undo := Undo(cluster, workload) if theme == UNDO or random.random() < 0.1 else None:
            cluster.tablet_limit, faults.may_fill_store = 1000, False
        has_large_rows = theme == LARGE_DELETES or random.random() < 0.25
        has_large_records = theme == REGROUPING or random.random() < 0.25
        try:
            with (
                slow_regrouping(workload.counts, trace.own_step),
                slow_attaching(workload.counts, trace.own_step),
                large_records(workload.counts, loop) if has_large_records else contextlib.nullcontext(),
                simulated_sockets(cluster.wires),
                large_deletes(workload.counts) if has_large_rows else contextlib.nullcontext(),
                short_pages(workload.counts) if random.random() < 0.5 else contextlib.nullcontext(),
            ):
                loop.run(_scenario(cluster, workload, loads, following, undo, faults, invariants))
            loads.add_to_history()
            workload.check()
            if following:
                following.check()
        except Exception as error:
            violation = as_violation(error)
        finally:
            cluster.kill_all()
    return Outcome(seed, violation, trace.story, trace.digest, workload.counts + cluster.wires.counts)


async def _scenario(cluster, workload, loads, following, undo, faults, invariants):
    random = cluster.random
    cluster.loop.create_task(cluster.locks.run())
    for role, count in ("master", random.randint(1, 3)), ("server", random.randint(2, 4)):
        for number in range(count):
            cluster.start(f"{role}-{number}")
    await asyncio.sleep(0.1)
    operator = AsyncioCaller(cluster, "operator")
    await operator.process.spawn(workload.create_table(operator.db, WINDOW if following else None))
    if undo:
        await operator.process.spawn(undo.create_table(operator.db))
    users = [operator.process.spawn(workload.operate(operator, random.choice([0.05, 0.2, 1])))]
    for number, (kinds, callers, habits) in enumerate(_CLIENTS):
        client = random.choice(kinds)(cluster, f"client-{number}")
        for _ in range(callers):
            pause = random.choice([0.05, 0.15, 0.6] if habits["rows"] > 1 else [0.3])
            users.append(client.process.spawn(workload.use(client, **habits, pause=pause)))
    if faults.theme == BULK_LOADS or random.random() < 0.5:
        loader = AsyncioCaller(cluster, "loader")
        users.append(loader.process.spawn(loads.use(loader, 0.3 if faults.theme == BULK_LOADS else 2)))
    if following:
        follower, cloner = AsyncioCaller(cluster, "follower"), AsyncioCaller(cluster, "cloner")
        follower.process.spawn(following.follow(follower))
        users.append(cloner.process.spawn(following.clone(cloner, 0.5 if faults.theme == CHANGES else 2)))
    if undo:
        undoer, *appenders = (AsyncioCaller(cluster, name) for name in ("undoer", "appender-0", "appender-1"))
        users.append(undoer.process.spawn(undo.operate(undoer, 0.2)))
        users += [each.process.spawn(undo.write(each, random.choice([0.05, 0.5]))) for each in appenders]

    async def disturb():
        await faults.inflict(_FAULT_SECONDS)
        cluster.trace.tell("the faults are over")
        workload.stopping = True
        await asyncio.sleep(LINGER_SECONDS)

    try:
        async with asyncio.timeout(_FAULT_SECONDS + _SETTLE_SECONDS):
            await asyncio.gather(disturb(), *users)
    except TimeoutError:
        raise Violation("progress: a call has long outlived its timeout") from None
    operator.allow(30)
    if undo:
        await operator.process.spawn(undo.check(operator.db))
    await operator.process.spawn(_settle(cluster, operator.db, invariants))
    rule = (await operator.process.spawn(operator.db.describe(TABLE))).families["v"]
    rows = await _use_without_master(cluster, workload)
    if following:
        await following.catch_up(rows, rule)


async def _settle(cluster, db, invariants):
    deadline = cluster.loop.now + _SETTLE_SECONDS
    while True:
        for snapshot in await db.snapshots():
            await db.delete_snapshot(snapshot.name)
        for name in await db.tables():
            if name != TABLE:
                await db.drop_table(name, purge=True)
        for name in sorted({table.name for table in await db.dropped_tables()}):
            await db.purge_dropped(name)
        if not (unrest := invariants.unrest()):
            if problems := (await asyncio.wait_for(db.verify(), 30)).problems:
                raise Violation(f"the cluster settles: `verify` finds {problems}")
            await asyncio.sleep(_HEARTBEAT_SECONDS)  # So that every server knows of its peers.
            if not (unrest := invariants.unrest()):
                return
        if cluster.loop.now > deadline:
            raise Violation(f"the cluster settles: {_SETTLE_SECONDS} s after the faults, {unrest}")
        await asyncio.sleep(0.5)


async def _use_without_master(cluster, workload):
    cluster.trace.tell("the masters and the lock service stop")
    cluster.locks.outages += 1
    for name in cluster.names("master"):
        cluster.processes[name].kill()

    async def use(caller):
        caller.allow(2)
        await workload.scan(caller, KEYS)
        for key in KEYS:
            await workload.increment(caller, [key])
        # No checkpoint can be committed, so the log must reach its cap.
        with contextlib.suppress(ResourceExhausted):
            while True:
                await workload.fill(caller, KEYS[0])
        await workload.scan(caller, KEYS)
        return await caller.scan(reverse=False)

    newcomer = cluster.random.choice(_OURS)(cluster, "newcomer")
    return await newcomer.process.spawn(use(newcomer))
