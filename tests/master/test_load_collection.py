"""What the master's sweep does with the files of loads, on virtual time."""

import asyncio

import pytest
from crc32c import crc32c

from tabletdb.master.admin import loads
from tabletdb.protocol.errors import NotFound
from tabletdb.rpc.methods import METHODS
from tabletdb.storage.layout import load_origin
from tests.simulation.cluster import INSTANCE, PROJECT, SWEEP_SECONDS
from tests.simulation.network import SimulatedNetwork
from tests.simulation.test_scenarios import play
from tests.support.raw_loads import file_of

TABLE = f"projects/{PROJECT}/instances/{INSTANCE}/tables/t"


def test_a_sweep_spares_an_open_load_and_leaves_nothing_of_a_finished_one(monkeypatch):
    monkeypatch.setattr(loads, "_REMEMBER_SECONDS", 3 * SWEEP_SECONDS)

    async def scenario(cluster, disks, db):
        network = SimulatedNetwork(cluster.wires, cluster.processes["client"])

        async def call(method, **fields):
            return await network.request("server-0", method, METHODS[method].request(table=TABLE, **fields), 30)

        def stored():
            return {path for path in disks.objects if "-load" in path}

        table = await db.create_table("t", ["f"])
        load, table_id, data = (await call("BeginLoad")).id, (await call("GetTable")).id, file_of([b"row"])
        name = (await call("UploadLoadFile", load=load, table_id=table_id, data=data, crc32c=crc32c(data))).name
        disks.put(unregistered := load_origin(load).path("unregistered"), data)
        disks.put(unissued := load_origin("999-0123456789abcdef").path("unissued"), data)
        await asyncio.sleep(2 * SWEEP_SECONDS)
        cluster.processes["master-0"].kill()
        cluster.start("master-0")
        await asyncio.sleep(2 * SWEEP_SECONDS)
        assert stored() == {load_origin(load).path(name), unregistered, unissued}

        await call("CommitLoad", load=load, files=[name])
        await asyncio.sleep(SWEEP_SECONDS)
        disks.put(load_origin(load).path("late"), data)
        await asyncio.sleep(1.5 * SWEEP_SECONDS)
        assert stored() == {unissued}
        await asyncio.sleep(SWEEP_SECONDS)
        assert not cluster.masters["master-0"].master.catalog.loads
        with pytest.raises(NotFound, match="finished long ago"):
            await call("CommitLoad", load=load, files=[name])
        assert len((await table.get(b"row")).cells()) == 1

    play(scenario)
