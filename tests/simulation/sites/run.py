"""One seed's history: sites are linked, written, cut off and shaken; then all must agree with the model."""

import asyncio
import contextlib
import hashlib
import logging
from collections import Counter
from random import Random

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.names import TableName
from tabletdb.storage import keys
from tabletdb.storage._edits import decode_edits
from tabletdb.storage.tablet._entries import split_value
from tests.simulation.loop import EPOCH_US, Violation, VirtualLoop, as_violation
from tests.simulation.run import Outcome
from tests.simulation.sites import model
from tests.simulation.sites.site import ROWS, SPLIT_KEYS, Site
from tests.simulation.sites.writes import FAMILIES, Writes
from tests.simulation.small_limits import large_deletes, small_shipments

_NAME = str(TableName("p", "i", "t"))
_FAMILY_NAMES = {family.id: family.name for family in FAMILIES}
_STEPS_PER_ROW = 10
_SETTLE_SECONDS = 30
_MOST_SKEW_US = 1_000_000


def simulate(seed):
    world, violation = World(random := Random(seed)), None
    logging.disable(logging.WARNING)
    try:
        with (
            small_shipments(random.choice([1, 200, 1 << 20, 1 << 20])),
            large_deletes(world.counts) if random.random() < 0.15 else contextlib.nullcontext(),
        ):
            world.loop.run(world.play())
    except Exception as error:
        violation = as_violation(error)
    finally:
        logging.disable(logging.NOTSET)
        world.close()
    digest = hashlib.sha256(repr((world.story, world.loop.now)).encode()).hexdigest()
    story = [f"{time:7.3f} {' '.join(map(str, words))}" for time, *words in world.story]
    return Outcome(seed, violation, story, digest, world.counts, "tests.simulation.sites")


class World:
    BACKLOG_US = 86_400_000_000

    def __init__(self, random):
        self.random = random
        self.loop = VirtualLoop(random)
        self.counts = Counter()
        self.story = []
        self.cuts = Counter()
        self.loss, self.duplication = random.choice([0, 0.05]), random.choice([0, 0.1, 0.3])
        self.coroutines = []
        self._most_skew_us = random.choice([0, _MOST_SKEW_US // 10, _MOST_SKEW_US])
        # For each site but the home: the place of its source, and whether their link is two-way.
        self._plan = [(0, random.random() < 0.85)]
        if random.random() < 0.5:
            source = random.randrange(2)
            self._plan.append((source, (not source or self._plan[0][1]) and random.random() < 0.75))
        self.has_follower = not all(two_way for _, two_way in self._plan)
        self._sites = []
        self._writes = Writes(random)
        self._kept_writes = []
        self._row = ROWS[0]

    def close(self):
        for coroutine in self.coroutines:
            coroutine.close()

    def skew_us(self):
        return self.random.randint(-self._most_skew_us, self._most_skew_us)

    def latency(self):
        return 0.005 + 0.25 * self.random.random() ** 6

    def note_write(self, time_us, site, steps):
        """Those without a stamp come first, in the order of their log."""
        stamp = time_us, site.table.replication.site, len(self._kept_writes)
        self._kept_writes.append((stamp, steps))
        self._tell(site.name, "keeps", stamp, steps)

    def on_shipment(self, sender, receiver, shipment):
        self.counts["copy in parts"] += shipment.has_more_parts
        far = (
            {site.table.replication.site.to_bytes(4) for site in _beyond(sender, receiver)} if shipment.entries else ()
        )
        for entry in shipment.entries:
            for key, value in decode_edits(entry[split_value(entry)[3] :]):
                if value and keys.stamp_of(value)[8:] in far:
                    self.loop.fail(Violation(f"nothing is shipped back: {sender.name} sends {receiver.name} {key}"))

    async def play(self):
        table = pb.Table(name=_NAME, version=1, families=FAMILIES, next_family_id=len(FAMILIES) + 1)
        table.replication.site = self.random.getrandbits(31) + 1
        self._sites.append(Site(self, "A", table))
        await self._act(self.random.randrange(6), 0.005)
        linking = asyncio.create_task(self._link_all())
        async with self._in_time("the links are made"):
            while not linking.done():
                await self._act(1, 0.08)
        await linking
        # Row by row, or the last writes would wipe out what went wrong with the first.
        for row in self.random.sample(ROWS, 3):
            self._row = row
            self._writes.move_on()
            await self._act(_STEPS_PER_ROW, 0.008)
        self.cuts.clear()
        self.loss = self.duplication = 0
        self._tell("the faults are over")
        async with self._in_time("every site has every write"):
            await self._settle()
        self._check()

    @contextlib.asynccontextmanager
    async def _in_time(self, what):
        try:
            async with asyncio.timeout(_SETTLE_SECONDS):
                yield
        except TimeoutError:
            reports = [site.reports() for site in self._sites]
            raise Violation(f"progress: it is not so that {what} within {_SETTLE_SECONDS} s: {reports}") from None

    async def _link_all(self):
        for number, (place, two_way) in enumerate(self._plan, 1):
            source, now_us = self._sites[place], EPOCH_US + int(self.loop.now * 1e6)
            link = pb.Link(id=number, table=_NAME, two_way=two_way, created_us=now_us, is_source=True)
            table = pb.Table(name=_NAME, version=1, families=FAMILIES, next_family_id=len(FAMILIES) + 1)
            table.replication.CopyFrom(pb.Replication(links=[link], site=self.random.getrandbits(31), is_copying=True))
            if two_way:
                table.history_us, table.history_since_us = self.BACKLOG_US, now_us
            self._sites.append(site := Site(self, "ABC"[number], table, source))
            site.peers[number], source.peers[number], link.is_source = source, site, False
            source.add_link(link, now_us)
            self._tell(source.name, "is linked to", site.name, "both ways" if two_way else "one way")
            self.counts["two-way" if two_way else "one-way"] += 1
            while site.table.replication.is_copying:
                await asyncio.sleep(0.05)
                site.keep_up()
        self.counts[{1: "pair", 2: "chain" if place else "star"}[number]] += 1

    async def _act(self, count, pause):
        actions = [self._write] * 24 + [self._purge] * 3
        actions += [self._cut, self._fail_over, self._reshape, self._maintain]
        for _ in range(count):
            site = self.random.choice(self._sites)
            await self.random.choice(actions)(site, self.random.choice(site.owners))
            await asyncio.sleep(self.random.expovariate(1 / pause))

    async def _write(self, site, owner):
        owner = site.owner_of(row := self._row if self.random.random() < 0.9 else self.random.choice(ROWS))
        role, rows = owner.tablet.schema.role, [*[row] * 10, *filter(owner.bounds.holds, ROWS)]
        if not (role.is_follower or role.is_copying):
            owner.spawn(owner.write(*self._writes.make(owner, rows)))
            if self.random.random() < 0.15:
                await self._purge(site, owner)

    async def _purge(self, site, owner):
        self._tell(site.name, "purges", owner.bounds)
        owner.spawn(owner.purge())

    async def _maintain(self, site, owner):
        owner.spawn(self.random.choice([owner.shed, owner.make_checkpoint])())

    async def _cut(self, site, owner):
        if site.peers:
            peer, seconds = self.random.choice(list(site.peers.values())), self.random.random()
            pairs = [(site, peer), (peer, site)][: self.random.randint(1, 2)]
            self._count("partition", *(f"{near.name} to {far.name}" for near, far in pairs), "for", seconds)
            self.cuts.update(pairs)
            self.loop.call_later(seconds, self.cuts.__isub__, Counter(pairs))

    async def _fail_over(self, site, owner):
        lingers_seconds = self.random.choice([0, 1])
        self._count("deposed" if lingers_seconds else "kill", site.name, owner.bounds)
        await site.fail_over(owner, lingers_seconds)

    async def _reshape(self, site, owner):
        key = self.random.choice(SPLIT_KEYS)
        if (owner := site.owner_of(key)).bounds.start == key:
            self._count("merge", site.name, key)
            await site.merge(site.owners[site.owners.index(owner) - 1], owner)
        else:
            self._count("split", site.name, key)
            await site.split(owner, key)

    async def _settle(self):
        """Until each site says that it has every write, and has then purged; and its followers have that too."""
        await asyncio.sleep(0.2)
        while not all(site.has_adopted() for site in self._sites):
            await asyncio.sleep(0.1)
        writable = [owner for site in self._sites for owner in site.owners if not owner.tablet.schema.role.is_follower]
        for owner in writable:
            async with owner.tablet.write_lock:
                await owner.tablet.settle()
        last_us = max([0, *(stamp[0] for stamp, _ in self._kept_writes)])
        while any(owner.tablet.horizon_us < last_us for owner in writable):
            await asyncio.sleep(0.1)
        self._check_equal([site for site in self._sites if not site.role.is_follower])
        for site in self._sites:
            if site.role.is_follower:
                await self._catch_up(site)
            for owner in site.owners:
                await owner.spawn(owner.purge())

    async def _catch_up(self, site):
        for row in ROWS:
            sender, receiver = site.source.owner_of(row).tablet, site.owner_of(row)
            while site.received_us(receiver.tablet.data, row) < sender.last_edit_us:
                await asyncio.sleep(0.1)

    def _check(self):
        self._check_equal(self._sites)
        for site in self._sites:
            if markers := [key for key, _ in _stored(site) if keys.family_of(key) == keys.MARKER_FAMILY_ID]:
                raise Violation(f"markers go: {site.name} still has {markers}")
            if (cells := _cells(site)) != model.shown(cells, 0):
                raise Violation(f"hidden versions go: {site.name} still has {cells}")
            for row in ROWS if site.role.is_follower else ():
                past = iter(site.source.states[row])
                for state in site.states[row]:
                    if state not in past:
                        raise Violation(f"a follower shows its source's past, in order: {site.name} had {state}")
                    self.counts["follower's state"] += 1

    def _check_equal(self, sites):
        # No site's clock has got further.
        now_us = EPOCH_US + int(self.loop.now * 1e6) + 2 * _MOST_SKEW_US
        first, *others = (model.shown(_cells(site), now_us) for site in sites)
        for site, cells in zip(sites[1:], others, strict=True):
            if cells != first:
                raise Violation(f"the sites converge: {site.name} {_difference(cells, first)}, unlike the home")
        if first != (expected := model.shown(model.after(self._kept_writes), now_us)):
            raise Violation(f"the sites equal the model: each {_difference(first, expected)}")

    def _count(self, kind, *words):
        self.counts[kind] += 1
        self._tell(kind, *words)

    def _tell(self, *words):
        self.story.append((self.loop.now, *words))


def _beyond(near, far):
    return [far, *(site for peer in far.peers.values() if peer is not near for site in _beyond(far, peer))]


def _stored(site):
    edges = [(owner, keys.key_span(owner.bounds)) for owner in site.owners]
    return [cell for owner, span in edges for cell in owner.tablet.data.copy.within(*span)]


def _cells(site):
    found = {}
    for key, value in _stored(site):
        if family := _FAMILY_NAMES.get(keys.family_of(key)):
            qualifier = keys.column_of(key)[len(keys.family_prefix(keys.row_of(key), 1)) : -2]
            cell = keys.row_of(key), family, qualifier, keys.visibility_of(key), keys.timestamp_of(key)
            found[cell] = keys.cell_bytes(value)
    return found


def _difference(found, expected):
    return f"has {sorted(found.items() - expected.items())} and lacks {sorted(expected.items() - found.items())}"
