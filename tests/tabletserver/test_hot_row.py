"""In the simulation, where a sync takes a known time."""

import asyncio
from functools import partial
from random import Random

from tabletdb.master.settings import Settings as MasterSettings
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.tabletserver.settings import Settings as ServerSettings
from tests.simulation.cluster import Cluster, laboratory
from tests.simulation.loop import VirtualLoop
from tests.simulation.store import Disks, SimulatedStore
from tests.simulation.trace import Trace
from tests.simulation.workload import TABLE, set_cell

INCREMENTS = 200


async def _increments_done_before_a_put(router):
    table = pb.Table(name=TABLE, families=[pb.Family(name="f")])
    await router.admin("CreateTable", pb.CreateTableRequest(table=table), 30)
    increment = v2.ReadModifyWriteRowRequest(row_key=b"hot", rules=[{"family_name": "f", "increment_amount": 1}])
    put = v2.MutateRowsRequest(entries=[{"row_key": b"other", "mutations": [set_cell("f", b"", b"v")]}])
    arguments = TABLE, b"hot", pb.Call.READ_MODIFY_WRITE_ROW, increment.SerializeToString(), 60
    increments = [asyncio.create_task(router.write_row(*arguments)) for _ in range(INCREMENTS)]
    while sum(task.done() for task in increments) < 20:
        await asyncio.sleep(0.001)
    await router.mutate(TABLE, put.SerializeToString(), 60)
    done = sum(task.done() for task in increments)
    rows = [v2.ReadModifyWriteRowResponse.FromString(reply.response).row for reply in await asyncio.gather(*increments)]
    counts = [int.from_bytes(row.families[0].columns[0].cells[0].value) for row in rows]
    assert sorted(counts) == [*range(1, INCREMENTS + 1)]
    return done


def test_a_put_does_not_queue_behind_the_increments_of_another_row():
    async def scenario():
        loop.create_task(cluster.locks.run())
        for name in ("master-0", "server-0"):
            cluster.start(name)
        await asyncio.sleep(0.1)
        client, router = cluster.client("client")
        assert await client.spawn(_increments_done_before_a_put(router)) < INCREMENTS // 4

    loop = VirtualLoop(random := Random(1))
    trace = Trace(loop, tell_steps=False)
    with laboratory(1, trace) as directory:
        open_store = partial(SimulatedStore, Disks(loop, random, trace, appendable=True))
        cluster = Cluster(loop, random, trace, directory, open_store, MasterSettings(), ServerSettings())
        try:
            loop.run(scenario())
        finally:
            cluster.kill_all()
