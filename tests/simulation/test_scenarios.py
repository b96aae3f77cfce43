"""What takes minutes to play out, on virtual time, or needs one exact order of faults."""

import asyncio
import contextlib
from datetime import timedelta
from functools import partial
from random import Random

import pytest

from tabletdb.client.catalog import Family
from tabletdb.master.settings import Settings as MasterSettings
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged, DeadlineExceeded
from tabletdb.tabletserver.settings import Settings as ServerSettings
from tests.simulation.cluster import SWEEP_SECONDS, Cluster, laboratory
from tests.simulation.locks import LOCKS
from tests.simulation.loop import VirtualLoop
from tests.simulation.store import Disks, SimulatedStore
from tests.simulation.trace import Trace


def play(scenario, seed=0):
    loop = VirtualLoop(random := Random(seed))
    disks = Disks(loop, random, trace := Trace(loop), appendable=True)
    with laboratory(seed, trace) as directory, contextlib.ExitStack() as stack:
        settings = MasterSettings(split_bytes=40_000), ServerSettings(idle_seconds=1)
        cluster = Cluster(loop, random, trace, directory, partial(SimulatedStore, disks), *settings)
        stack.callback(cluster.kill_all)

        async def main():
            loop.create_task(cluster.locks.run())
            cluster.start("master-0")
            cluster.start("server-0")
            await asyncio.sleep(0.1)
            client, db = cluster.client("client")
            await client.spawn(scenario(cluster, disks, db))

        loop.run(main())


async def starts(db):
    return [tablet.rows.start for tablet in await db.table("t").locations()]


def test_tablets_whose_cells_have_expired_are_merged_but_for_the_boundaries_that_a_user_asked_for():
    async def scenario(cluster, disks, db):
        table = await db.create_table("t", {"f": Family(max_age=timedelta(seconds=60)), "kept": Family()}, [b"z"])
        for number in range(60):
            kept = {} if number % 10 else {"kept:": b""}
            await table.put(b"%03d" % number, {"f:": cluster.random.randbytes(4000)} | kept)
            await asyncio.sleep(0.1)
        await asyncio.sleep(5)
        grown = await starts(db)
        assert len(grown) > 6
        for key in grown[2], b"y":
            await db.split("t", key)
        await asyncio.sleep(40)
        assert await starts(db) == sorted([*grown, b"y"]), "they still hold their cells"
        while await starts(db) != [b"", grown[2], b"y", b"z"]:
            assert cluster.loop.now < 300, await starts(db)
            await asyncio.sleep(5)
        assert [row.key async for row in table.scan()] == [b"0%d0" % n for n in range(6)]

    play(scenario)


def test_a_file_that_metadata_did_not_issue_is_kept_even_once_its_tablets_id_has_been_used():
    async def scenario(cluster, disks, db):
        await db.tables()
        await asyncio.sleep(1)
        disks.put(path := "tablets/2/1-0123456789abcdef-1-state", b"from elsewhere")
        await asyncio.sleep(2 * SWEEP_SECONDS)
        await db.create_table("t")
        cluster.processes["master-0"].kill()
        cluster.start("master-0")
        await db.drop_table("t", purge=True)
        await asyncio.sleep(2 * SWEEP_SECONDS)
        assert [name for name in disks.objects if name.startswith("tablets/2/")] == [path]
        [problem] = (await db.verify()).problems
        assert path in problem

    play(scenario)


def test_a_server_that_was_fenced_and_forgotten_leaves_no_tablet_pointing_to_its_deleted_log():
    async def scenario(cluster, disks, db):
        table = await db.create_table("t", "f")
        await table.put("row", {"f:": b"value"})
        cluster.start("server-1")
        await asyncio.sleep(1)
        forgotten, cuts = cluster.servers["server-1"].id, [("server-1", "master-0"), ("server-1", LOCKS)]
        cluster.wires.cuts.update(cuts)
        disks.failing["server-1", "confirm"] += 1
        await asyncio.sleep(15)
        assert not [path for path in disks.objects if forgotten in path]
        cluster.processes["server-0"].kill()
        await asyncio.sleep(10)
        cluster.wires.cuts.subtract(cuts)
        await asyncio.sleep(15)
        disks.failing["server-1", "confirm"] -= 1
        cluster.start("server-0")
        assert (await table.get("row"))["f:"] == b"value"

    play(scenario)


def test_a_server_that_has_been_replaced_does_not_call_its_collected_files_damage():
    async def scenario(cluster, disks, db):
        table = await db.create_table("t", "f")
        await table.put("row", {"f:": b"first"})
        [tablet] = await db.tablets("t")
        cluster.start("server-1")
        await asyncio.sleep(3)
        disks.failing["server-1", "download"] += 1
        cluster.processes["server-0"].kill()
        while tablet.id not in cluster.servers["server-1"].lifecycles:
            await asyncio.sleep(0.1)
        cluster.wires.cuts.update([("server-1", "master-0"), ("master-0", "server-1"), ("server-1", LOCKS)])
        disks.failing["server-1", "confirm"] += 1
        cluster.start("server-0")
        await table.put("row", {"f:": b"second"})
        await asyncio.sleep(2 * SWEEP_SECONDS)
        disks.failing["server-1", "download"] -= 1
        while not isinstance(cluster.servers["server-1"].lifecycles[tablet.id].error, Damaged):
            assert cluster.loop.now < 300
            await asyncio.sleep(1)
        with pytest.raises(DeadlineExceeded):
            await db._session.router.network.read("server-1", pb.Call(tablet=tablet.id)).next(5)
        assert (await table.get("row"))["f:"] == b"second"

    play(scenario)
