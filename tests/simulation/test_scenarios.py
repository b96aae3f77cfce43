"""What takes minutes to play out, on virtual time and with no faults."""

import asyncio
import contextlib
from functools import partial
from random import Random

from tabletdb.master.settings import Settings as MasterSettings
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import admin, v2
from tabletdb.tabletserver.settings import Settings as ServerSettings
from tests.simulation.cluster import SWEEP_SECONDS, Cluster, laboratory
from tests.simulation.loop import VirtualLoop
from tests.simulation.store import Disks, SimulatedStore
from tests.simulation.trace import Trace
from tests.simulation.workload import TABLE, read_cells, set_cell


def play(scenario):
    loop = VirtualLoop(random := Random(0))
    disks = Disks(loop, random, trace := Trace(loop), appendable=True)
    with laboratory(0, trace) as directory, contextlib.ExitStack() as stack:
        settings = MasterSettings(split_bytes=40_000), ServerSettings(idle_seconds=1)
        cluster = Cluster(loop, random, trace, directory, partial(SimulatedStore, disks), *settings)
        stack.callback(cluster.kill_all)

        async def main():
            loop.create_task(cluster.locks.run())
            cluster.start("master-0")
            cluster.start("server-0")
            await asyncio.sleep(0.1)
            client, router = cluster.client("client")
            await client.spawn(scenario(cluster, disks, router))

        loop.run(main())


async def starts(router):
    return [tablet.start for tablet in (await router.locate(TABLE, 10, fresh=True)).tablets]


def test_tablets_whose_cells_have_expired_are_merged_but_for_the_boundaries_that_a_user_asked_for():
    async def scenario(cluster, disks, router):
        rule = admin.GcRule(max_age={"seconds": 60}).SerializeToString()
        table = pb.Table(name=TABLE, families=[pb.Family(name="f", gc_rule=rule), pb.Family(name="kept")])
        await router.admin("CreateTable", pb.CreateTableRequest(table=table, splits=[b"z"]), 10)
        for number in range(60):
            cells = [set_cell("f", b"", cluster.random.randbytes(4000)), set_cell("kept", b"", b"")]
            entry = {"row_key": b"%03d" % number, "mutations": cells[: 1 + (number % 10 == 0)]}
            assert not await router.mutate(TABLE, v2.MutateRowsRequest(entries=[entry]).SerializeToString(), 10)
            await asyncio.sleep(0.1)
        await asyncio.sleep(5)
        grown = await starts(router)
        assert len(grown) > 6
        for key in grown[2], b"y":
            await router.admin("Split", pb.TabletRequest(table=TABLE, key=key), 10)
        await asyncio.sleep(40)
        assert await starts(router) == sorted([*grown, b"y"]), "they still hold their cells"
        while await starts(router) != [b"", grown[2], b"y", b"z"]:
            assert cluster.loop.now < 300, await starts(router)
            await asyncio.sleep(5)
        assert list(await read_cells(router, TABLE, v2.ReadRowsRequest(), 10)) == [b"0%d0" % n for n in range(6)]

    play(scenario)


def test_a_file_that_metadata_did_not_issue_is_kept_even_once_its_tablets_id_has_been_used():
    async def scenario(cluster, disks, router):
        await router.admin("ListTables", pb.ListRequest(), 10)
        await asyncio.sleep(1)
        disks.put(path := "tablets/2/1-0123456789abcdef-1-state", b"from elsewhere")
        await asyncio.sleep(2 * SWEEP_SECONDS)
        await router.admin("CreateTable", pb.CreateTableRequest(table=pb.Table(name=TABLE)), 10)
        cluster.processes["master-0"].kill()
        cluster.start("master-0")
        await router.admin("DropTable", pb.DropTableRequest(table=TABLE), 30)
        await asyncio.sleep(2 * SWEEP_SECONDS)
        assert [name for name in disks.objects if name.startswith("tablets/2/")] == [path]
        [problem] = (await router.admin("Verify", pb.Empty(), 30)).problems
        assert path in problem

    play(scenario)
