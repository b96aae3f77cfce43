"""A table at one site: real tablets, each in a process of its own, and just enough of a master to hand them on."""

import asyncio
import contextlib
import copy
from collections import defaultdict
from itertools import pairwise
from types import SimpleNamespace

from tabletdb.master.metadata import link_reports
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import NotServed
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.protocol.tasks import Signal
from tabletdb.rpc.budget import Budget
from tabletdb.storage import keys
from tabletdb.storage.recovery.load import Loader
from tabletdb.storage.tablet import purge, received
from tabletdb.storage.tablet.data import head_of
from tabletdb.storage.tablet.tablet import Tablet
from tabletdb.tabletserver.flow_control.backpressure import Backpressure
from tabletdb.tabletserver.flow_control.bulk_throttle import CallRate
from tabletdb.tabletserver.replication.peers import Peer, Route
from tabletdb.tabletserver.replication.replicator import Replicator
from tabletdb.tabletserver.tablets.traffic import Traffic
from tabletdb.tabletserver.write.resolvers import RESOLVERS, Write
from tests.simulation.loop import Process, as_violation
from tests.simulation.sites.memory import Checkpoint, MemoryLog
from tests.simulation.sites.wan import WanRouter

ROWS = [b"a", b"b", b"c", b"d", b"e"]
SPLIT_KEYS = [b"c", b"c", b"c", b"d"]
_SPANS = {row: keys.cells_span(row) for row in ROWS}
_NO_CHECKPOINTS = SimpleNamespace(note_applied=lambda body, erases: None)


class _NoPressure(Backpressure):
    def __init__(self, host):
        self._host = host

    def must_wait(self, *_):
        return False

    def admit(self, size):
        pass


class Owner:
    """One epoch of one tablet. It stands in for its lifecycle and its server's peers."""

    user_count = 0

    def __init__(self, site, bounds):
        self.bounds = bounds
        self.process = Process(site.world.loop, site.name)
        self.process.skew_us = site.skew_us + site.world.skew_us() // 10
        self.clock = SteadyClock(self.process)
        self.serving = False
        self.changed = Signal()
        self.traffic = Traffic(0)
        self.tablet = self.checkpoint = None
        self.log = MemoryLog(site.world.random, self._on_kept)
        host = SimpleNamespace(clock=self.clock, small_calls=CallRate(0))
        self._backpressure = _NoPressure(host)
        self.replicator = Replicator(host, self._backpressure, self)
        self._site = site
        self._world = site.world
        self._maintaining = asyncio.Lock()
        # By the sequence number of their record.
        self._steps = {}

    def serve(self, data):
        self.tablet = Tablet(1, 1, self.bounds, data, _NO_CHECKPOINTS, self.log)
        self.checkpoint, self.serving = Checkpoint.of(data), True
        self._site.watch(data, self.bounds)
        self.spawn(self._follow_schema())
        self.spawn(self.replicator.ship(self, self.tablet))

    def spawn(self, coroutine):
        async def guarded():
            try:
                await coroutine
            except Exception as error:
                self._world.loop.fail(as_violation(error))

        self._world.coroutines.append(coroutine)
        return self.process.spawn(guarded())

    def route_of(self, link):
        return Route(link.id, link.cluster, link.table, (), None)

    @contextlib.asynccontextmanager
    async def open(self, route):
        yield Peer(route, WanRouter(self._world, self._site, self._site.peers[route.link], self.clock), Budget(1 << 30))

    async def write(self, method, request, scope, steps_for):
        """`steps_for(resolved)` says what it means to the model."""
        tablet = self.tablet
        with contextlib.suppress(NotServed):
            async with self._backpressure.turn(self, tablet, 0):
                resolved = await RESOLVERS[method](Write(tablet, pb.Call(), request, None, scope, True))
                if resolved.reply.failures:
                    self._world.counts["refused"] += 1
                    return
                resolved.describe_in(head := pb.RecordHead(), scope)
                pending = tablet.submit(head, resolved.edits, resolved.rows, blind=resolved.blind)
                self._steps[pending.sequence] = steps_for(resolved)

    async def purge(self):
        async with self._maintaining:
            if self.serving and purge.may_hide(self.tablet):
                await purge.purge(self.tablet, lambda: 0)

    async def shed(self):
        await purge.shed(self.tablet)

    async def make_checkpoint(self):
        """As a real one may, it has the cells of later records too."""
        async with self.tablet.data.whole:
            checkpoint = Checkpoint.of(self.tablet.data)
            await asyncio.sleep(0.05)
            self.checkpoint = checkpoint._replace(cells=self.tablet.data.copy.cells)

    async def release(self):
        self.serving = False
        async with self.tablet.write_lock:
            await self.tablet.drain()
            self.log.fence()
        self.process.kill()
        return Checkpoint.of(self.tablet.data)

    def _on_kept(self, record):
        if (steps := self._steps.pop(record.sequence, None)) is not None:
            head = head_of(record.body)
            self._world.note_write(head.commit_us if head.site else 0, self._site, steps)

    async def _follow_schema(self):
        site, tablet = self._site, self.tablet
        while True:
            await site.altered.until(lambda: tablet.schema.table.version != site.table.version)
            await asyncio.sleep(0.2 * self._world.random.random() ** 2)
            await purge.adopt(tablet, Schema(site.table))
            self.changed.notify()


class _Merger(Loader):
    def __init__(self, clock, halves):
        self._clock = clock
        self._halves = iter(halves)

    async def _open(self, *_):
        return next(self._halves).open(self._clock)


class Site:
    def __init__(self, world, name, table, source=None):
        self.world = world
        self.name = name
        self.table = table
        self.source = source
        self.skew_us = world.skew_us()
        self.altered = Signal()
        # By link.
        self.peers = {}
        self.owners = []
        # By row, all that it has been since it was copied.
        self.states = defaultdict(list)
        edges = [b"", *sorted(world.random.sample(SPLIT_KEYS, world.random.choice([0, 0, 0, 1]))), b""]
        for start, end in pairwise(edges):
            self.owners.append(owner := Owner(self, RowRange(start, end)))
            owner.serve(self._empty().open(owner.clock))

    @property
    def role(self):
        return Schema(self.table).role

    def owner_of(self, row):
        return next(owner for owner in self.owners if owner.bounds.holds(row))

    def alter(self, table):
        self.table = table
        self.altered.notify()

    def add_link(self, link, now_us):
        table = copy.copy(self.table)
        table.version += 1
        table.replication.links.append(link)
        table.history_us, table.history_since_us = self.world.BACKLOG_US, table.history_since_us or now_us
        self.alter(table)

    def has_adopted(self):
        return all(each.serving and each.tablet.schema.table.version == self.table.version for each in self.owners)

    def reports(self):
        return [
            pb.TabletReport(links=each.replicator.reports(each.tablet)) if each.serving else None
            for each in self.owners
        ]

    def keep_up(self):
        for table in link_reports.upkeep(self.table, self.reports(), 0).put:
            self.alter(table)

    def received_us(self, data, row):
        """From its source."""
        return received.through_us(data.replication, data.schema.role.source.id, RowRange(row, row + b"\x00"))

    def watch(self, data, bounds):
        """Notes each state that its rows take from now on, if a follower must be held against them."""
        note = data._note

        def note_states(sequence, head):
            note(sequence, head)
            for row in filter(bounds.holds, ROWS):
                states, state = self.states[row], data.copy.within(*_SPANS[row])
                if state != states[-1] if states else not self.source or self.received_us(data, row):
                    states.append(state)

        if self.world.has_follower:
            data._note = note_states
            note_states(data.sequence, pb.RecordHead())

    async def fail_over(self, owner, lingers_seconds):
        """The old owner may go on shipping for a while."""
        owner.serving, applied = False, owner.tablet.data.sequence
        owner.log.fence()
        vars(owner.tablet.data).pop("_note", None)
        self.world.loop.call_later(lingers_seconds, owner.process.kill)
        checkpoint, heir = owner.checkpoint, Owner(self, owner.bounds)
        data = checkpoint.open(heir.clock)
        for record in owner.log.kept:
            if record.sequence == applied + 1:
                self.watch(data, owner.bounds)
            if record.sequence > checkpoint.sequence:
                await data.replay(record.sequence, record.body)
        vars(data).pop("_note", None)
        self._replace([owner], [(heir, data)])

    async def split(self, owner, key):
        checkpoint = await owner.release()
        children = Owner(self, RowRange(owner.bounds.start, key)), Owner(self, RowRange(key, owner.bounds.end))
        self._replace([owner], [(child, checkpoint.open(child.clock)) for child in children])

    async def merge(self, left, right):
        halves = [await left.release(), await right.release()]
        if halves[0].state.table != halves[1].state.table:
            heirs = [Owner(self, left.bounds), Owner(self, right.bounds)]
            self._replace([left, right], [(o, half.open(o.clock)) for o, half in zip(heirs, halves, strict=True)])
            return
        heir = Owner(self, RowRange(left.bounds.start, right.bounds.end))
        record, data = pb.Tablet(start=left.bounds.start, end=right.bounds.end), self._empty().open(heir.clock)
        record.merge_source.start = right.bounds.start
        await _Merger(heir.clock, halves)._merge_into(data, record)
        self._replace([left, right], [(heir, data)])

    def _replace(self, old, new):
        at = self.owners.index(old[0])
        self.owners[at : at + len(old)] = [owner for owner, _ in new]
        for owner, data in new:
            owner.serve(data)

    def _empty(self):
        history = pb.HistoryState(since_us=self.table.history_since_us)
        return Checkpoint(0, pb.TabletState(table=self.table, history=history), {})
