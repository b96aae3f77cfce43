"""In the simulation, where a sync takes a known time."""

import asyncio
from functools import partial
from random import Random

import pytest

from tabletdb.master.settings import Settings as MasterSettings
from tabletdb.tabletserver.settings import Settings as ServerSettings
from tests.simulation.cluster import Cluster, laboratory
from tests.simulation.loop import VirtualLoop
from tests.simulation.store import Disks, SimulatedStore
from tests.simulation.trace import Trace

INCREMENTS = 200


async def _increments_done_before_a_put(db, beside_a_write_to_the_hot_row):
    table = await db.create_table("t", "f")
    increments = [asyncio.create_task(table.increment("hot", "f:")) for _ in range(INCREMENTS)]
    while sum(task.done() for task in increments) < 20:
        await asyncio.sleep(0.001)
    if beside_a_write_to_the_hot_row:
        deleting = asyncio.create_task(table.delete("hot", "f:other"))
    await asyncio.create_task(table.put("other", {"f:": "v"}))
    done = sum(task.done() for task in increments)
    assert sorted(await asyncio.gather(*increments)) == [*range(1, INCREMENTS + 1)]
    if beside_a_write_to_the_hot_row:
        await deleting
    return done


@pytest.mark.parametrize("grouped", [False, True])
def test_a_put_does_not_queue_behind_the_increments_of_another_row(grouped):
    async def scenario():
        loop.create_task(cluster.locks.run())
        for name in ("master-0", "server-0"):
            cluster.start(name)
        await asyncio.sleep(0.1)
        client, db = cluster.client("client", timeout=60)
        assert await client.spawn(_increments_done_before_a_put(db, grouped)) < INCREMENTS // 4

    loop = VirtualLoop(random := Random(1))
    trace = Trace(loop, tell_steps=False)
    with laboratory(1, trace) as directory:
        open_store = partial(SimulatedStore, Disks(loop, random, trace, appendable=True))
        cluster = Cluster(loop, random, trace, directory, open_store, MasterSettings(), ServerSettings())
        try:
            loop.run(scenario())
        finally:
            cluster.kill_all()
