"""One seed's run of two or three whole clusters: links are made under load and faults, and the sites must end equal."""

import asyncio
import contextlib
from collections import Counter
from datetime import timedelta
from functools import partial
from random import Random

from tabletdb.client.values import to_micros
from tabletdb.master.settings import Settings as MasterSettings
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, TabletDBError
from tabletdb.protocol.steady_clock import LEAP_US
from tabletdb.storage import keys
from tabletdb.tabletserver.settings import Settings as ServerSettings
from tests.simulation.callers import TABLE, AsyncioCaller
from tests.simulation.cluster import Cluster, laboratory
from tests.simulation.clusters.workload import Workload, contents, kept_in
from tests.simulation.faults import THEMES, Faults
from tests.simulation.invariants import Invariants
from tests.simulation.loop import Violation, VirtualLoop, as_violation
from tests.simulation.replica import difference
from tests.simulation.run import Outcome
from tests.simulation.small_limits import large_deletes, slow_attaching, small_shipments
from tests.simulation.store import Disks, SimulatedStore
from tests.simulation.trace import Trace

# A seed's remainder says how its run ends.
ENDINGS = 4
PROMOTION, OVERRUN = 2, 3

_FAULT_SECONDS = 10
_SETTLE_SECONDS = 90
_SHORT_BACKLOG = timedelta(seconds=4)


class Site:
    def __init__(self, name, loop, random, trace, directory, sites):
        """Its source is one of `sites`."""
        self.name = name
        self.source = random.choice(sites) if sites else None
        self.is_home = not sites
        self.is_writable = self.is_home or (self.source.is_writable and random.random() < 0.6)
        # It is odd while its table may be replaced by a new copy, and rises again afterwards.
        self.copies = 0
        self.disks = Disks(loop, random, trace, appendable=random.random() < 0.6)
        settings = (
            MasterSettings(split_bytes=random.choice([8000, 1 << 20]), session_timeout_seconds=1),
            ServerSettings(segment_bytes=3000, idle_seconds=random.choice([1, 2])),
        )
        open_store, beside = partial(SimulatedStore, self.disks), sites[-1].cluster if sites else None
        self.cluster = Cluster(loop, random, trace, directory, open_store, *settings, beside)
        self.cluster.max_skew_us = random.choice([0, 2_000_000])
        self.cluster.observer = self.invariants = Invariants(self.cluster, self.disks)
        self.admin = None

    def start(self):
        self.cluster.loop.create_task(self.cluster.locks.run())
        for role, count in ("master", 1), ("server", 2):
            for number in range(count):
                self.cluster.start(f"{role}-{number}.{self.name}:1")
        self.admin = self.caller("admin")
        self.admin.allow(30)

    @property
    def address(self):
        return self.cluster.names("server")[0]

    def caller(self, name):
        return AsyncioCaller(self.cluster, f"{name}.{self.name}")

    def markers(self):
        found = []
        for server in self.cluster.servers.values():
            for tablet in [each.tablet for each in server.lifecycles.values() if each.serving]:
                # One that is stamped by a clock that had leapt stays until the other sites' clocks are there too.
                if tablet.replication.stamp_us < tablet.now_us() + 2 * LEAP_US:
                    found += _markers_of(tablet)
        return found

    def ask(self, call):
        """`call(db)`, in the administrator's process."""
        return self.admin.process.spawn(call(self.admin.db))


def _markers_of(tablet):
    start, end = keys.key_span(tablet.bounds)
    with tablet.view() as view:
        view.iterator.seek(start)
        while view.iterator.valid() and (key := view.iterator.key()) < end:
            if keys.family_of(key) == keys.MARKER_FAMILY_ID:
                yield key
            view.iterator.next()


def simulate(seed, *, tell_steps=False):
    random = Random(seed)
    loop = VirtualLoop(random)
    trace = Trace(loop, tell_steps=tell_steps)
    workload, sites, violation = Workload(random, trace), [], None
    with laboratory(seed, trace) as directory:
        for name in "abc"[: random.choice([2, 2, 3])]:
            sites.append(Site(name, loop, random, trace, directory, sites))
        try:
            with (
                slow_attaching(workload.counts, trace.own_step),
                large_deletes(workload.counts) if random.random() < 0.25 else contextlib.nullcontext(),
                small_shipments(random.choice([1, 300, 3000])),
            ):
                loop.run(_Run(sites, workload, seed % ENDINGS).play())
        except Exception as error:
            violation = as_violation(error)
        finally:
            for site in sites:
                site.cluster.kill_all()
    counts = workload.counts + sites[0].cluster.wires.counts + Counter([f"{len(sites)} sites"])
    return Outcome(seed, violation, trace.story, trace.digest, counts, "tests.simulation.clusters")


class _Run:
    def __init__(self, sites, workload, ending):
        self._sites = sites
        self._workload = workload
        self._ending = ending
        cluster = sites[0].cluster
        self._loop, self._random, self._trace, self._wires = cluster.loop, cluster.random, cluster.trace, cluster.wires
        # Nothing is copied from it.
        self._leaf = sites[-1]
        if ending == PROMOTION:
            self._leaf.is_writable = False

    async def play(self):
        sites, workload = self._sites, self._workload
        for site in sites:
            site.start()
        await asyncio.sleep(0.1)
        await sites[0].ask(workload.create_table)
        users = [user for site in sites for user in self._users(site)]
        await asyncio.sleep(1)
        faults = [Faults(site.cluster, site.disks, self._random.randrange(THEMES)) for site in sites]
        trouble = [each.inflict(_FAULT_SECONDS) for each in self._random.sample(faults, self._random.randint(1, 2))]
        async with self._in_time("links are made", _FAULT_SECONDS):
            if self._random.random() < 0.6:
                await self._link(sites[1])
            await asyncio.gather(*trouble, self._link_all(), self._partition())
        self._trace.tell("the faults are over")
        if self._ending == OVERRUN:
            await self._overrun()
        elif self._ending == PROMOTION:
            await self._promote()
            sites = sites[:-1]
        workload.stopping = True
        async with self._in_time("the users finish"):
            await asyncio.gather(*users)
        await self._converge(sites)

    def _users(self, site):
        workload = self._workload
        jobs = {"operator": workload.operate, "watcher": workload.watch}
        if site.is_writable:
            jobs |= {"writer": workload.write, "loader": workload.load}
        for name, job in jobs.items():
            caller = site.caller(name)
            yield caller.process.spawn(job(site, caller))

    @contextlib.asynccontextmanager
    async def _in_time(self, what, seconds=0):
        try:
            async with asyncio.timeout(seconds + _SETTLE_SECONDS):
                yield
        except TimeoutError:
            raise Violation(f"progress: it is not so that {what} within {_SETTLE_SECONDS} s") from None

    async def _link_all(self):
        for site in self._sites[1:]:
            await self._link(site)

    async def _link(self, site, backlog=None):
        """Run again, it finds the link there."""
        while True:
            self._trace.tell(f"{site.source.name} replicates to {site.name}{', both ways' * site.is_writable}")
            try:
                await site.source.ask(lambda db: db.replicate(TABLE, site.address, site.is_writable, backlog))
            except TabletDBError as error:
                self._trace.tell(f"  which fails: {error}")
                await asyncio.sleep(0.5)
            else:
                self._workload.counts["two-way" if site.is_writable else "one-way"] += 1
                return

    @contextlib.contextmanager
    def _cut(self, pairs):
        cuts = [(a, b) for near, far in pairs for a in near.cluster.names() for b in far.cluster.names()]
        self._trace.tell(f"fault: cut from {', '.join(f'{near.name} to {far.name}' for near, far in pairs)}")
        self._wires.cuts.update(cuts)
        yield
        self._wires.cuts.subtract(cuts)
        self._trace.tell("the cut is healed")

    async def _partition(self):
        end = self._loop.now + _FAULT_SECONDS
        while self._loop.now < end:
            await asyncio.sleep(self._random.uniform(0, 3))
            site = self._random.choice(self._sites[1:])
            with self._cut(self._random.sample([(site, site.source), (site.source, site)], self._random.randint(1, 2))):
                await asyncio.sleep(self._random.uniform(0, 4))

    async def _state(self, site, peer):
        with contextlib.suppress(TabletDBError):
            peers = await site.ask(lambda db: db.replication(TABLE))
            return next((each.state for each in peers if f".{peer.name}:" in each.address), None)

    async def _overrun(self):
        leaf, source, kept = self._leaf, self._leaf.source, self._workload.kept
        await self._await_arrival(leaf, arrived := {*kept}, source)
        with self._cut([(leaf, source), (source, leaf)]):
            async with self._in_time("a peer that is cut off is marked as needing a copy", 60):
                await self._shorten_backlog(source)
                while await self._state(source, leaf) != "needs_copy":
                    await asyncio.sleep(1)
        leaf.copies += 1
        async with self._in_time("a new copy is made"):
            await self._link(leaf, timedelta(days=1))
        leaf.copies += 1
        # What the leaf took while it was cut off is left in its old table.
        if leaf.is_writable:
            [old] = {*await leaf.ask(lambda db: db.tables())} - {TABLE}
            left = kept_in(await leaf.ask(partial(contents, name=old)))
            kept -= left - arrived - kept_in(await source.ask(contents))
        self._workload.counts["new copy"] += 1

    async def _shorten_backlog(self, site):
        while True:
            with contextlib.suppress(TabletDBError):
                return await site.ask(lambda db: db.alter_table(TABLE, history=_SHORT_BACKLOG))
            await asyncio.sleep(0.5)

    async def _await_arrival(self, site, cells, *others):
        async with self._in_time("acknowledged writes reach every site"):
            for each in site, *others:
                while True:
                    with contextlib.suppress(TabletDBError):
                        if cells <= kept_in(await each.ask(contents)):
                            break
                    await asyncio.sleep(0.5)

    async def _promote(self):
        leaf, source = self._leaf, self._leaf.source
        await self._await_arrival(leaf, {*self._workload.kept})
        with self._cut([(source, leaf)] * self._random.randrange(2)):
            await asyncio.sleep(self._random.random())
            complete = await leaf.ask(lambda db: db.promote(TABLE))
            promoted = kept_in(await leaf.ask(contents))
        await asyncio.sleep(4)
        await leaf.ask(lambda db: db.table(TABLE).put(b"own", {"all:": b""}))
        if late := kept_in(await leaf.ask(contents)) - promoted:
            raise Violation(f"a promoted site takes no more: {sorted(late)} came")

        async def changes(db):
            return [each async for each in db.table(TABLE).changes(until=complete)]

        # That time may lie before one tablet began its history, or a clock that leapt may have put others far ahead.
        with contextlib.suppress(InvalidArgument, FailedPrecondition):
            for change in await source.ask(changes) if complete else ():
                cells = {(change.key, step.qualifier) for step in change.mutations if step.family == "kept"}
                if lacking := cells - promoted:
                    raise Violation(f"promotion is honest: complete at {to_micros(complete)}, yet without {lacking}")
                self._workload.counts["change before promotion"] += 1

    async def _converge(self, sites):
        deadline = self._loop.now + _SETTLE_SECONDS
        while problem := await self._problem(sites):
            if self._loop.now > deadline:
                links = [await site.ask(lambda db: db.replication(TABLE)) for site in sites]
                raise Violation(f"{problem}\nThe links are {links}")
            await asyncio.sleep(1)

    async def _problem(self, sites):
        try:
            found = [await site.ask(contents) for site in sites]
            for site, rows in zip(sites, found, strict=True):
                if rows != found[0]:
                    return f"the sites converge: at {site.name}, {difference(rows, found[0])}"
                self._workload.check(site, rows)
                if site.source and (state := await self._state(site, site.source)) != "live":
                    return f"the sites converge: the link of {site.name} is {state}"
                if markers := site.markers():
                    return f"markers go: {site.name} still has {markers}"
        except (TabletDBError, Violation) as error:
            return str(error)
        return None
