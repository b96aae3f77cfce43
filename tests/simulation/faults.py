"""Things that go wrong. Each lasts a while, may overlap the others, and ends by itself."""

import asyncio
import contextlib
from functools import partial

from tests.simulation.locks import LOCKS
from tests.simulation.store import OPERATIONS

# Steps of checkpoints, loads, releases, fences, takeovers and collection: too brief to be hit by chance.
_DELICATE = [" Commit ", " Maintain ", " upload ", " download ", " append ", " confirm ", " read logs/", " list "]
_DELICATE += [" create root/", " read root/", " list root", " delete logs/", " delete tablets/", " delete root/"]
_LOADING = [" attaches a slice", " attaches a slice", " commits a load", " registers a load's file"]
_UNDOING = [" drops a table", " undrops a table", " renames a table", " Commit "]

# A seed's last digit can set its run on one kind of trouble, which a wide mix would seldom let play out.
MAROONINGS = 0
LATE_MESSAGES = 1
CLOCK_LEAPS = 2
LARGE_DELETES = 3
REGROUPING = 4
BULK_LOADS = 5
CHANGES = 6
UNDO = 7
THEMES = 10

_YEAR_US = 365 * 86_400 * 1_000_000


class Faults:
    def __init__(self, cluster, disks, theme):
        self.theme = theme
        # A store that is full purges dropped tables.
        self.may_fill_store = True
        self._cluster = cluster
        self._disks = disks
        self._random = cluster.random

    async def inflict(self, seconds):
        """Each run draws its own mix, since some faults hide what others would show."""
        kinds = [
            self._crash,
            self._pause,
            self._cut_off,
            self._maroon,
            self._ambush,
            self._ambush,
            self._fail_loads,
        ] * 2
        kinds += [self._terminate, self._delete_cache, self._lose_power, self._upset_locks, self._upset_store]
        kinds += [self._step_clock, self._leap_clock, self._leap_clocks, self._fail_loads]
        kinds += [self._fill_store] * self.may_fill_store
        kinds = self._random.sample(kinds, self._random.randint(2, len(kinds)))
        interval, loop = self._random.choice([0.8, 2, 4]), self._cluster.loop
        if self.theme == MAROONINGS:
            kinds, interval = [self._maroon], 3
        elif self.theme in (LATE_MESSAGES, LARGE_DELETES):
            interval = 8
        elif self.theme == CLOCK_LEAPS:
            kinds = [self._leap_clock, self._leap_clocks, self._crash, self._terminate]
        elif self.theme == REGROUPING:
            kinds, interval = [*kinds[:2], *[partial(self._ambush, [" regroups a slice"])] * 3], 2.5
        elif self.theme == BULK_LOADS:
            kinds, interval = [*kinds[:2], *[partial(self._ambush, _LOADING)] * 4], 2.5
        elif self.theme == CHANGES:
            kinds, interval = [*kinds[:3], self._crash, self._ambush], 2.5
        elif self.theme == UNDO:
            kinds, interval = [*kinds[:2], *[partial(self._ambush, _UNDOING)] * 3], 2.5
        end = loop.now + seconds
        with self._noise():
            async with asyncio.TaskGroup() as faults:
                while loop.now < end:
                    faults.create_task(self._random.choice(kinds)())
                    await asyncio.sleep(min(self._random.expovariate(1 / interval), end - loop.now))

    @contextlib.contextmanager
    def _noise(self):
        wires, disks, choose = self._cluster.wires, self._disks, self._random.choice
        # A call takes several writes, and one that is slow or lost holds up every call on its connection.
        wires.loss, wires.slowness = choose([0, 0.003, 0.015]), choose([0, 0.003, 0.015])
        wires.cutting, wires.duplication = choose([0.05, 0.2, 0.5]), choose([0, 0.005, 0.03])
        disks.failure, disks.slowness, disks.garbling = choose([0, 0, 0.002]), choose([0, 0.003]), choose([0, 0, 0.03])
        if self.theme == MAROONINGS:
            wires.loss = wires.slowness = disks.failure = disks.slowness = 0
        elif self.theme == LATE_MESSAGES:
            wires.duplication = 0.2
        elif self.theme == UNDO:
            # A drop waits for every owner, and would seldom get through.
            wires.slowness = disks.slowness = 0
        yield
        wires.cutting = 0.05
        wires.loss = wires.slowness = wires.duplication = disks.failure = disks.slowness = disks.garbling = 0

    def _victim(self):
        return self._random.choice(self._cluster.names(self._random.choice(["server", "server", "master"])))

    def _some(self, choices):
        return self._random.sample(choices, self._random.randint(1, len(choices)))

    async def _last(self, text, shortest=0.05):
        seconds = shortest + (6 - shortest) * self._random.random() ** 2
        self._cluster.trace.tell(f"fault: {text} for {seconds:.2f} s")
        await asyncio.sleep(seconds)

    async def _ambush(self, steps=_DELICATE):
        with contextlib.suppress(TimeoutError):
            process = await asyncio.wait_for(self._cluster.trace.next_step(self._random.choice(steps)), 3)
            if process.name in self._cluster.processes:  # It may be another cluster's.
                await self._random.choice([self._crash, self._pause])(process.name)

    async def _crash(self, name=None):
        name = name or self._victim()
        self._cluster.processes[name].kill()
        if self._random.random() < 0.5:
            self._cluster.delete_cache(name)
        await self._last(f"{name} is dead")
        self._cluster.start(name)

    async def _pause(self, name=None):
        process = self._cluster.processes[name or self._victim()]
        process.pause()
        await self._last(f"{process.name} is paused")
        process.resume()

    async def _cut_off(self):
        name, others = self._victim(), self._some([*self._cluster.names(), LOCKS])
        outward, inward = [(name, other) for other in others], [(other, name) for other in others]
        with _counted(self._cluster.wires.cuts, self._random.choice([outward, inward, outward + inward])):
            await self._last(f"{name} is cut off from {others}")

    async def _maroon(self):
        """It is replaced, and is slow to find out, while clients still reach it."""
        running = [name for name, server in self._cluster.servers.items() if server.lifecycles]
        name = self._random.choice(running) if running and self._random.random() < 0.85 else self._victim()
        cuts = [(name, other) for other in (*self._cluster.names("master"), LOCKS)]
        operations = self._random.choice([["confirm"]] * 3 + [OPERATIONS])
        trouble = self._random.choice([self._disks.failing, self._disks.hanging])
        with _counted(self._cluster.wires.cuts, cuts), _counted(trouble, [(name, op) for op in operations]):
            await self._last(f"{name} is cut off from masters and locks, and cannot {operations}", shortest=5)

    async def _terminate(self):
        name = self._random.choice(self._cluster.names("server"))
        self._cluster.trace.tell(f"fault: {name} is told to stop")
        self._cluster.terminate(name)

    async def _delete_cache(self):
        name = self._victim()
        self._cluster.trace.tell(f"fault: {name} loses its working copies")
        self._cluster.delete_cache(name)

    async def _lose_power(self):
        names = self._cluster.names("master") + self._cluster.names("server")
        for name in names:
            self._cluster.processes[name].kill()
            self._cluster.delete_cache(name)
        self._disks.lose_power()
        self._cluster.locks.wipe()
        self._cluster.trace.tell("fault: the power fails")
        await asyncio.sleep(self._random.random())
        for name in names:
            self._cluster.start(name)

    async def _upset_locks(self):
        locks = self._cluster.locks
        if self._random.random() < 0.5:
            locks.outages += 1
            await self._last("the lock service is down")
            locks.outages -= 1
        if self._random.random() < 0.7:
            self._cluster.trace.tell("fault: the lock service is wiped")
            locks.wipe()

    async def _upset_store(self):
        names, operations = (
            self._some(self._cluster.names("master") + self._cluster.names("server")),
            self._some(OPERATIONS),
        )
        trouble = self._random.choice([self._disks.failing, self._disks.hanging])
        with _counted(trouble, [(name, operation) for name in names for operation in operations]):
            await self._last(f"{names} {'fail' if trouble is self._disks.failing else 'hang'} at {operations}")

    async def _fill_store(self):
        self._disks.full += 1
        await self._last("the store is past its reserve")
        self._disks.full -= 1

    async def _step_clock(self):
        process = self._cluster.processes[self._victim()]
        process.skew_us += (step := self._random.randint(-60, 60)) * 1_000_000
        self._cluster.trace.tell(f"fault: the wall clock of {process.name} jumps by {step} s")

    async def _leap_clock(self):
        """Whatever starts on that machine meanwhile knows no other time. Two such would look like a long stop."""
        if not any(machine.leap_us for machine in self._cluster.machines.values()):
            machine = self._cluster.machines[name := self._victim()]
            machine.leap_us = self._random.randint(-_YEAR_US, _YEAR_US)
            await self._last(f"the wall clock of {name}'s machine is off by {machine.leap_us // 10**6} s", shortest=1)
            machine.leap_us = 0

    async def _leap_clocks(self):
        """As after a wrong answer from a time server."""
        if not any(machine.leap_us for machine in self._cluster.machines.values()):
            names = self._some(self._cluster.names("master") + self._cluster.names("server"))
            processes = [self._cluster.processes[name] for name in names]
            leap_us = self._random.randint(-_YEAR_US, _YEAR_US)
            for process in processes:
                process.skew_us += leap_us
            await self._last(f"the wall clocks of {names} are off by {leap_us // 10**6} s", shortest=1)
            for process in processes:
                process.skew_us -= leap_us

    async def _fail_loads(self):
        machine = self._cluster.machines[name := self._random.choice(self._cluster.names("server"))]
        machine.disk_faults += 1
        await self._last(f"{name} can open no working copy", shortest=2)
        machine.disk_faults -= 1


@contextlib.contextmanager
def _counted(counter, keys):
    counter.update(keys)
    yield
    counter.subtract(keys)
