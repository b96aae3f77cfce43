"""The real master with one huge table, against tablet servers that are only stand-ins in its own process."""

import asyncio
import gc
import time
from itertools import pairwise
from statistics import median

import uvloop

from benchmarks.options import progress
from benchmarks.report import Report, Table, Target
from tabletdb.lock.service import Member
from tabletdb.master.metadata.catalog import Change
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.master.metadata.transitions import note
from tabletdb.master.process import MasterProcess
from tabletdb.master.settings import Settings
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import SystemClock
from tabletdb.protocol.errors import Refused
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.protocol.tasks import Signal, run_together
from tabletdb.storage.fencing import LEASE_SECONDS, new_permit
from tabletdb.storage.layout import FileOrigin, permit_path
from tabletdb.storage.stores.directory import DirectoryStore

SERVERS = 1_000
TABLETS = 100_000
FILES_PER_TABLET = 12
TABLET_BYTES = 150 * MIB
# A multiple of the periods of the master's passes over all tablets.
IDLE_SECONDS = 40

_TABLE = "projects/p/instances/i/tables/t"
_CLUSTER = "benchmark"


def run(options):
    servers, tablets = max(options.scaled(SERVERS), options.rounds + 1), options.scaled(TABLETS)
    figures = uvloop.run(_measure(options, servers, tablets))
    medians = {name: median(values) for name, values in figures.items()}
    targets = [
        Target("Takeover, until every server has its assignment", medians["takeover"], "<", 10, "s"),
        Target("A lost server's tablets are planned and sent", max(figures["planning"]), "<", 1, "s"),
    ]
    rows = [
        ["Takeover, until the master answers (s)", medians["answers"]],
        ["Takeover, until every server has its assignment (CPU s)", medians["takeover_cpu"]],
        ["From a server's death until its tablets are sent (s)", medians["recovery"]],
        ["From its fencing until then (CPU s)", medians["planning_cpu"]],
        ["Locating the whole table (s)", medians["find"]],
        ["Share of a core while idle (%)", medians["idle_percent"]],
        ["Longest stall while idle (s)", medians["stall"]],
    ]
    return Report(
        [Table(f"{servers:,} servers and {tablets:,} tablets", ["", "Median"], rows)], targets, rounds=figures
    )


class _Fleet:
    """The master's Network and LockService. Messages are serialized, but cross no socket."""

    def __init__(self, count):
        self.members = {f"server-{n}:8086": Member(f"{n:016x}", f"server-{n}:8086") for n in range(count)}
        self.held = {address: {} for address in self.members}
        self.told = Signal()
        # Tablets whose server has died, and that no other has been given.
        self.orphans = set()
        self._reports = {}

    async def request(self, address, method, request, timeout):
        data = request.SerializeToString()
        await asyncio.sleep(0.001)
        if address not in self.members:
            raise Refused(f"cannot connect to {address}")
        if method != "Assign":
            raise AssertionError(f"a balanced cluster should need no {method} call")
        if request.whole:
            self._follow(address, pb.Assignment.FromString(data))
        return pb.Report.FromString(self._reports[address])

    def has_told_all(self):
        return len(self._reports) == len(self.members)

    def servers(self):
        return list(self.members.values())

    async def acquire_master(self, master):
        pass

    def holds_master(self):
        return True

    def _follow(self, address, assignment):
        self.held[address] = held = {tablet.id: tablet.epoch for tablet in assignment.tablets}
        self.orphans.difference_update(held)
        report = pb.Report(generation=assignment.generation, version=assignment.version)
        for tablet, epoch in held.items():
            report.tablets.add(id=tablet, epoch=epoch, serving=True, bytes=TABLET_BYTES, reads_per_second=1)
        self._reports[address] = report.SerializeToString()
        self.told.notify()


class _WatchedStore(DirectoryStore):
    def __init__(self, root):
        super().__init__(root)
        self.deleted_at = {}

    def delete(self, *paths):
        super().delete(*paths)
        for path in paths:
            self.deleted_at.setdefault(path, (time.perf_counter(), time.process_time()))


async def _measure(options, servers, tablets):
    store, registry = _WatchedStore(options.directory / "store"), _Fleet(servers)
    store.probe()
    progress(f"writing METADATA for {tablets:,} tablets")
    await _populate(store, options.directory / "first", list(registry.members.values()), tablets)
    gc.collect()
    gc.freeze()
    process = MasterProcess(
        cluster=_CLUSTER,
        address="master:8085",
        store=store,
        cache=options.directory / "second",
        locks=registry,
        network=registry,
        clock=SystemClock(),
        settings=Settings(),
    )
    figures = {}
    started, cpu_started = time.perf_counter(), time.process_time()

    async def observe():
        await registry.told.until(registry.has_told_all)
        figures.update(takeover=[time.perf_counter() - started], takeover_cpu=[time.process_time() - cpu_started])
        if (held := sum(map(len, registry.held.values()))) != tablets:
            raise AssertionError(f"the servers were given {held} tablets of {tablets}")
        progress("idling")
        await asyncio.sleep(3)
        figures.update(await _idle(max(1, IDLE_SECONDS * options.scale)))
        figures.update(find=[await _time_find(process, tablets)])
        for _ in range(options.rounds):
            for name, seconds in (await _lose_a_server(registry, store)).items():
                figures.setdefault(name, []).append(seconds)

    await run_together(process.run(lambda: figures.update(answers=[time.perf_counter() - started])), observe())
    return figures


async def _populate(store, cache, members, count):
    """As an earlier master, which then dies."""
    root = pb.RootRecord(cluster=_CLUSTER, address="master:8084")
    metadata = Metadata(store, await new_permit(store, SystemClock()), cache, SteadyClock(SystemClock()), root)
    await metadata.take_over()
    table = pb.Table(id=1, name=_TABLE, version=1, families=[pb.Family(id=1, name="f")], next_family_id=2)
    bounds = list(pairwise([b"", *(b"com.example.%012d/index.html" % n for n in range(1, count)), b""]))

    async def write():
        records = [
            pb.ClusterRecord(next_id=count + 2),
            table,
            *(pb.Server(id=m.id, address=m.address) for m in members),
        ]
        for index, (start, end) in enumerate(bounds):
            records.append(_tablet(index + 2, start, end, members[index % len(members)]))
            if len(records) >= 1000 or index == count - 1:
                await metadata.update(lambda _, batch=records: Change(batch))
                records = []
        await asyncio.sleep(1)  # For the checkpoint that this has made due.

    await run_together(metadata.run(), write())
    await metadata.close()


def _tablet(number, start, end, owner):
    tablet = pb.Tablet(id=number, table=1, start=start, end=end, epoch=3, owner=owner.id)
    tablet.log.CopyFrom(pb.LogPointer(server=owner.id, epoch=3))
    origin = FileOrigin(number, 3, owner.id, 40).path("")
    state = pb.StoredFile(path=origin + "state", size=2000, crc32c=1)
    tablet.checkpoint.CopyFrom(pb.Checkpoint(number=40, sequence=100_000, bytes=TABLET_BYTES, state=state))
    for file in range(FILES_PER_TABLET):
        tablet.checkpoint.tables.add(path=f"{origin}{file:06d}.ldb", size=TABLET_BYTES // FILES_PER_TABLET, crc32c=1)
    for _ in range(4):
        note(tablet, time.time_ns() // 1000, "split", f"tablet {number} at {start!r}: it grew to 209,715,200 bytes")
    return tablet


async def _idle(seconds):
    started, cpu_started, stall = time.perf_counter(), time.process_time(), 0
    while (before := time.perf_counter()) < started + seconds:
        await asyncio.sleep(0.05)
        stall = max(stall, time.perf_counter() - before - 0.05)
    return {"idle_percent": [100 * (time.process_time() - cpu_started) / (before - started)], "stall": [stall]}


async def _time_find(process, tablets):
    started = time.perf_counter()
    locations = await process.handle("Find", pb.LocateRequest(table=_TABLE), 60)
    if sum(bool(location.address) for location in locations.tablets) != tablets:
        raise AssertionError("some tablets have no location")
    return time.perf_counter() - started


async def _lose_a_server(registry, store):
    """Seconds until its tablets have all been sent elsewhere: from the end of its lease, and from its death."""
    died_at = time.perf_counter()
    address, member = registry.members.popitem()
    registry.orphans = set(registry.held.pop(address))
    await registry.told.until(lambda: not registry.orphans)
    now, (fenced_at, cpu_when_fenced) = time.perf_counter(), store.deleted_at[permit_path(member.id)]
    return {
        "planning": now - fenced_at - LEASE_SECONDS,
        "planning_cpu": time.process_time() - cpu_when_fenced,
        "recovery": now - died_at,
    }
