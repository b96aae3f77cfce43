"""A server under more load than it takes, in a process whose memory is capped."""

import os
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

import tabletdb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.limits import MAX_REQUEST_BYTES, MIB
from tests.support.cluster import Cluster

TABLE = "projects/local/instances/local/tables/t"
HEADROOM = 1024 * MIB
# Its own connection, with a small window, so that what it does not read stays at the server.
SLOW_READER = [("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]


def status_bytes(pid, field):
    (line,) = [line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field)]
    return int(line.split()[1]) * 1024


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


def test_scans_past_the_limit_are_refused_while_others_go_on(capped):
    server, db = capped
    request = v2.ReadRowsRequest(table_name=TABLE).SerializeToString()
    before, stalled, refusals = status_bytes(server.pid, "RssAnon"), [], []
    with grpc.insecure_channel(server.address, SLOW_READER) as channel:
        for _ in range(200):
            scan = channel.unary_stream("/google.bigtable.v2.Bigtable/ReadRows")(request)
            try:
                next(scan)
                stalled.append(scan)
            except grpc.RpcError as error:
                refusals.append((error.code(), error.details()))
        assert len(stalled) == 16
        assert set(refusals) == {
            (grpc.StatusCode.RESOURCE_EXHAUSTED, "the server is at its limit of 16 open scans: try again later")
        }
        assert status_bytes(server.pid, "RssAnon") - before < 150 * MIB
        assert db.table("t").get("0007")
        db.create_table("made-meanwhile", ["f"])
        with tabletdb.connect(server.address, timeout=3) as impatient:
            with pytest.raises(tabletdb.ResourceExhausted, match="limit of 16 open scans"):
                impatient.table("t").count()
            assert impatient.table("t").get("0007")
    assert db.table("t").count() == 400


def test_scans_that_are_left_half_read_keep_no_other_from_finishing(capped):
    _, db = capped
    table = db.table("t")
    keys = [b"%04d" % number for number in range(400)]
    scans = [iter(table.scan(start=key, limit=30)) for key in keys[:40]]
    assert [next(scan).key for scan in scans] == keys[:40]
    assert [row.key for row in table.scan()] == keys
    assert [[row.key for row in scan] for scan in scans] == [keys[at + 1 : at + 30] for at in range(40)]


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


def test_a_flood_of_large_writes_is_partly_refused_and_the_rest_is_kept(capped):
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
        codes = list(pool.map(write, range(200)))
    assert set(codes) == {grpc.StatusCode.OK, grpc.StatusCode.RESOURCE_EXHAUSTED}
    kept = [row.key for row in db.table("t").scan(prefix="flood", filter=tabletdb.filters.strip_values())]
    assert kept == [b"flood%03d" % number for number, code in enumerate(codes) if code == grpc.StatusCode.OK]
    db.table("t").delete_rows(prefix="flood")


def test_a_request_past_the_size_limit_is_refused(capped):
    server, _ = capped
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary("/google.bigtable.v2.Bigtable/MutateRows")(bytes(MAX_REQUEST_BYTES + 2 * MIB), timeout=60)
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
