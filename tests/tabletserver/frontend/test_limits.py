"""A server under more load than it takes, in a process whose memory is capped."""

import asyncio
import os
import resource
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import grpc
import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigtable

import tabletdb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.limits import MAX_REQUEST_BYTES, MIB
from tabletdb.rpc import _http2 as http2
from tabletdb.tabletserver.settings import Settings
from tests.interop.raw import DATA, put
from tests.monitoring.web import Web
from tests.rpc.peer import PREFIX, SocketPeer, framed
from tests.support.cluster import Cluster
from tests.support.serve import wait_until

TABLE = "projects/local/instances/local/tables/t"
HEADROOM = 1024 * MIB


def status_bytes(pid, field):
    (line,) = [line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field)]
    return int(line.split()[1]) * 1024


def reset_peak(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return status_bytes(pid, "VmHWM")


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with (
        Cluster(tmp_path_factory.mktemp("capped"), servers=1, server_arguments=["--memory", "64MB"]) as cluster,
        cluster.connect() as db,
    ):
        table, server = db.create_table("t", ["f"], max_versions=1), cluster.servers[0]
        with table.batch() as batch:
            for number in range(400):
                batch.put(b"%04d" % number, {"f:": os.urandom(100_000)})
        cap = status_bytes(server.pid, "VmData") + HEADROOM
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (cap, cap))
        yield server, db
        assert server.starts == 1, "it was neither fenced nor out of memory"
        assert not db.verify().problems


def test_readers_that_stall_are_turned_away_while_others_go_on(capped):
    server, db = capped
    request = framed(v2.ReadRowsRequest(table_name=TABLE).SerializeToString())
    before = reset_peak(server.pid)
    with SocketPeer(server.address) as peer:
        scans = [peer.call(f"/{DATA}/ReadRows", request) for _ in range(20)]
        peer.until(lambda: len(peer.data) >= 8)
        assert db.table("t").get("0007")
        db.create_table("made-meanwhile", ["f"])
        assert db.table("t").count() == 400
        peer.until(lambda: all(peer.data[scan] for scan in scans))
        assert set(peer.closed.values()) == {http2.REFUSED_STREAM}
    assert status_bytes(server.pid, "VmHWM") - before < 150 * MIB


def test_scans_that_are_left_half_read_keep_no_other_from_finishing(capped):
    _, db = capped
    table = db.table("t")
    keys = [b"%04d" % number for number in range(400)]
    scans = [iter(table.scan(start=key, limit=30)) for key in keys[:40]]
    assert [next(scan).key for scan in scans] == keys[:40]
    assert [row.key for row in table.scan()] == keys
    assert [[row.key for row in scan] for scan in scans] == [keys[at + 1 : at + 30] for at in range(40)]


def test_paused_scans_that_gave_up_their_room_go_on_with_no_gap(capped):
    server, db = capped
    keys, web = [b"%04d" % number for number in range(400)], Web.of(server)
    refusals = web.metric("refusals_total")
    scans = [iter(db.table("t").scan(stop="0150")) for _ in range(12)]
    assert [next(scan).key for scan in scans] == [keys[0]] * 12
    wait_until(lambda: web.metric("refusals_total") > refusals)
    assert [[row.key for row in scan] for scan in scans] == [keys[1:150]] * 12


def test_more_writes_at_once_than_the_server_takes_each_count_once(capped):
    async def append_all():
        async with tabletdb.aio.connect(server.address, timeout=120) as client:
            await asyncio.gather(*(client.table("many").append(b"%d" % n, "f:", bytes(40_000)) for n in range(800)))

    server, db = capped
    table, refusals = db.create_table("many", ["f"]), Web.of(server).metric("refusals_total")
    asyncio.run(append_all())
    assert Web.of(server).metric("refusals_total") > refusals
    assert [len(row["f:"]) for row in table.scan()] == [40_000] * 800
    db.drop_table("many")


def test_batches_that_together_pass_the_limit_are_slowed_and_none_fails(capped):
    _, db = capped
    table, value = db.create_table("bulk", ["f"]), os.urandom(2 * MIB)

    def load(task):
        with table.batch() as batch:
            for number in range(6):
                batch.put(b"%d-%d" % (task, number), {"f:": value})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(load, range(8)))
    assert table.count() == 48
    db.drop_table("bulk")


def test_a_flood_of_large_writes_is_slowed_and_all_are_kept(capped):
    server, db = capped
    value = os.urandom(8 * MIB)

    def write(number):
        cell = {"set_cell": {"family_name": "f", "timestamp_micros": -1, "value": value}}
        request = v2.MutateRowRequest(table_name=TABLE, row_key=b"flood%03d" % number, mutations=[cell])
        try:
            channel.unary_unary("/google.bigtable.v2.Bigtable/MutateRow")(request.SerializeToString(), timeout=120)
        except grpc.RpcError as error:
            return error.code()
        return grpc.StatusCode.OK

    with grpc.insecure_channel(server.address) as channel, ThreadPoolExecutor(24) as pool:
        codes = list(pool.map(write, range(32)))
    assert set(codes) == {grpc.StatusCode.OK}
    kept = [row.key for row in db.table("t").scan(prefix="flood", filter=tabletdb.filters.strip_values())]
    assert kept == [b"flood%03d" % number for number in range(32)]
    db.table("t").delete_rows(prefix="flood")


def test_a_request_past_the_size_limit_is_refused_from_its_prefix(capped):
    server, _ = capped
    with SocketPeer(server.address) as peer:
        call = peer.call(f"/{DATA}/MutateRows", PREFIX.pack(0, MAX_REQUEST_BYTES + 1), ends=False)
        peer.until(lambda: call in peer.closed)
    assert peer.status(call) == b"3" and b"(256 MiB)" in peer.headers[call][b"grpc-message"]


def test_calls_that_end_in_every_way_leave_nothing_held(capped):
    server, db = capped
    write = framed(v2.MutateRowRequest(table_name=TABLE, row_key=b"x", mutations=[put(bytes(MIB))]).SerializeToString())
    scan = framed(v2.ReadRowsRequest(table_name=TABLE).SerializeToString())
    with SocketPeer(server.address) as peer:
        for ending in ("reset", "deadline", "hang up"):
            headers = [(b"grpc-timeout", b"200m")] if ending == "deadline" else []
            halves = [peer.call(f"/{DATA}/MutateRow", write[:-1], headers, ends=False) for _ in range(2)]
            paused = peer.call(f"/{DATA}/ReadRows", scan, headers)
            failed = [peer.call(f"/{DATA}/MutateRow", body) for body in (write[:-1], framed(bytes(MIB)))]
            peer.until(lambda: peer.data[paused] or peer.status(paused))  # noqa: B023
            peer.until(lambda: set(failed) <= set(peer.closed))  # noqa: B023
            assert [peer.status(call) for call in failed] == [b"3", b"3"]
            if ending == "deadline":
                peer.until(lambda: all(peer.status(call) == b"4" for call in halves))  # noqa: B023
            elif ending == "reset":
                for call in (*halves, paused):
                    peer.engine.reset_stream(call)
    wait_until(lambda: Web.of(server).metric("requests_in_progress") == 0)
    assert db.table("t").get("x") is None
    # One that is larger than its budget is let in only when nothing else is held.
    alone = v2.MutateRowRequest(table_name=TABLE, row_key=b"x", mutations=[put(bytes(9 * MIB))])
    with grpc.insecure_channel(server.address) as channel:
        channel.unary_unary(f"/{DATA}/MutateRow")(alone.SerializeToString(), timeout=60)
    db.table("t").delete("x")


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.parametrize("client", ["ours", "MutateRow", "MutateRows"])
def test_four_writers_of_the_largest_values_stay_within_the_memory(tmp_path, client):
    def write(writer):
        for key in (b"%d-0" % writer, b"%d-1" % writer):
            if client == "ours":
                table.put(key, {"f:": value})
            else:
                entry = {"row_key": key, "mutations": [put(value)]}
                fields = entry if client == "MutateRow" else {"entries": [entry]}
                request = getattr(v2, f"{client}Request")(table_name=TABLE, **fields)
                channel.unary_unary(f"/{DATA}/{client}")(request.SerializeToString(), timeout=240)

    with Cluster(tmp_path, servers=1, session_timeout=30) as cluster, cluster.connect(timeout=240) as db:
        table, [server], value = db.create_table("t", ["f"]), cluster.servers, os.urandom(100 * MIB)
        with grpc.insecure_channel(server.address) as channel, ThreadPoolExecutor(4) as pool:
            writers, peak = [pool.submit(write, writer) for writer in range(4)], 0
            # Sampled, since the kernel's own peak counts the table files that LevelDB maps.
            while wait(writers, timeout=0.005).not_done:
                peak = max(peak, status_bytes(server.pid, "RssAnon"))
        assert [writer.result() for writer in writers] == [None] * 4
        print(f"peak: {peak / MIB:.0f} MiB")
        assert (table.count(), server.starts) == (8, 1)
        assert peak < Settings().memory_bytes


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two small servers, and a table on the first."""
    with (
        Cluster(tmp_path_factory.mktemp("pair"), server_arguments=["--memory", "256MB"]) as cluster,
        cluster.connect() as db,
    ):
        wait_until(lambda: len(db.servers()) == 2)
        yield cluster, db


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Connecting to Bigtable emulator")
@pytest.mark.parametrize("through", [0, 1], ids=["owner", "forwarded"])
def test_googles_batcher_with_its_defaults_loses_nothing(pair, table_id, monkeypatch, through):
    (cluster, db), value = pair, os.urandom(100_000)
    db.create_table(table_id, ["f"])
    db.move(table_id, "", cluster.servers[0].address)
    monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", cluster.servers[through].address)
    table = bigtable.Client("local", AnonymousCredentials()).instance("local").table(table_id)
    with table.mutations_batcher() as batcher:
        for number in range(2000):
            (row := table.direct_row(b"%04d" % number)).set_cell("f", b"", value)
            batcher.mutate(row)
    assert db.table(table_id).count() == 2000
    db.drop_table(table_id)


@pytest.mark.slow
def test_slow_scans_through_a_server_that_forwards_them_stay_within_its_memory(pair, table_id):
    cluster, db = pair
    with db.create_table(table_id, ["f"]).batch() as batch:
        for number in range(150):
            batch.put(b"%04d" % number, {"f:": os.urandom(100_000)})
    db.move(table_id, "", cluster.servers[0].address)
    forwarder, request = cluster.servers[1], v2.ReadRowsRequest(table_name=TABLE[:-1] + table_id)
    before = reset_peak(forwarder.pid)
    with SocketPeer(forwarder.address) as peer:
        scans = [peer.call(f"/{DATA}/ReadRows", framed(request.SerializeToString())) for _ in range(60)]
        received = dict.fromkeys(scans, 0)

        def read_on():
            for scan in list(peer.data):
                received[scan] += (size := len(peer.data.pop(scan)))
                peer.engine.acknowledge_received_data(size, scan)
            peer.socket.sendall(peer.engine.data_to_send())
            return len(peer.closed) == len(scans)

        peer.until(read_on)
    assert {peer.status(scan) for scan in scans} == {b"0"} and min(received.values()) > 15_000_000
    assert status_bytes(forwarder.pid, "VmHWM") - before < 100 * MIB
