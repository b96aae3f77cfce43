"""What a client sees while real servers die, pause and come back."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tabletdb
from tests.support.cluster import Cluster
from tests.support.serve import Serve


@pytest.mark.slow
def test_calls_outlive_a_paused_owner_and_take_effect_once(tmp_path):
    async def increment(address):
        async with tabletdb.aio.connect(address, timeout=120) as db:
            return await db.table("t").increment("k", "f:n")

    with Cluster(tmp_path) as cluster, ThreadPoolExecutor() as pool:
        with cluster.connect() as db:
            db.create_table("t", ["f"])
            owner = cluster.server_at(db.tablets("t")[0].server)
        # Given only the server that is about to pause, they must learn of the other.
        with tabletdb.connect(owner.address, timeout=120) as db, tabletdb.connect(owner.address, timeout=120) as admin:
            table = db.table("t")
            assert table.increment("k", "f:n") == 1
            owner.pause()
            counts = [pool.submit(table.increment, "k", "f:n"), pool.submit(asyncio.run, increment(cluster.address))]
            rows, names = pool.submit(table.count), pool.submit(admin.tables)
            assert sorted(count.result() for count in counts) == [2, 3]
            assert (rows.result(), names.result()) == (1, ["t"])
            owner.resume()
            assert table.increment("k", "f:n") == 4


@pytest.mark.slow
def test_a_write_to_a_silent_server_ends_with_its_outcome_unknown(tmp_path):
    with Cluster(tmp_path, servers=1) as cluster, cluster.connect() as db:
        db.create_table("t", ["f"])
        with cluster.connect(timeout=2) as impatient:
            table = impatient.table("t")
            table.put("k", {"f:a": "1"})
            cluster.servers[0].pause()
            with pytest.raises(tabletdb.OutcomeUnknown, match="may or may not have been applied"):
                table.put("k", {"f:a": "2"})
            with pytest.raises(tabletdb.DeadlineExceeded, match=cluster.address) as caught:
                table.get("k")
            assert not isinstance(caught.value, tabletdb.OutcomeUnknown)


def test_a_scan_and_a_write_ride_out_a_restart(tmp_path):
    with Serve(tmp_path / "data") as server, tabletdb.connect(server.address, timeout=120) as db:
        table = db.create_table("t", ["f"])
        with table.batch() as batch:
            for n in range(500):
                batch.put(f"{n:03}", {"f:a": bytes(10_000)})
        rows = iter(table.scan())
        first = next(rows)
        assert table.increment("000", "f:n") == 1

        server.kill_all()
        with ThreadPoolExecutor() as pool:
            rest, count = pool.submit(list, rows), pool.submit(table.increment, "000", "f:n")
            server.start()
        assert [int(row.key) for row in [first, *rest.result()]] == list(range(500))
        assert count.result() == 2


PROGRAM = """
import os, signal, subprocess, sys, tabletdb
from tabletdb.protocol.tabletdb_pb2 import WriteId
address, name = sys.argv[1:]
table = tabletdb.connect(address).create_table(name, ["f"])
table.put("k", {"f:a": "v"})

signal.signal(signal.SIGALRM, signal.default_int_handler)
for use in 30 * [lambda: table.get("k"), lambda: table.put("z", {"f:a": "v"}), table.count]:
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.003)
        while True:
            use()
    except KeyboardInterrupt:
        assert table.get("k") == {"f:a": b"v"}
later = table._inner._session.router.write_ids.begin(WriteId(), table)
assert later.finished_below == later.number

for _ in range(30):
    table.get("k")
    subprocess.run(["sleep", "0.01"], preexec_fn=lambda: None, check=True)

if not (child := os.fork()):
    print(table.get("k")["f:a"].decode(), name in tabletdb.connect(address).tables(), flush=True)
    os._exit(0)
os.waitpid(child, 0)
rows = iter(table.scan())
print(next(rows).key.decode())
"""


def test_a_program_survives_interrupts_and_a_fork_and_exits_quietly_without_closing(server, table_id):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PROGRAM, server.address, table_id]
    run = subprocess.run(command, capture_output=True, timeout=120)
    assert (run.returncode, run.stdout, run.stderr.decode()) == (0, b"v True\nk\n", "")
