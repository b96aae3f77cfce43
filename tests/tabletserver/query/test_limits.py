"""A query is stopped by its memory, its deadline or its caller's going, and the server goes on."""

import os
import signal

import grpc
import psutil
import pytest

import tabletdb
from tabletdb.protocol.bigtable import v2
from tabletdb.sql.engine import Engine
from tests.interop.raw import DATA
from tests.support.serve import Serve, is_running, wait_until

MILLION = "UNNEST(GENERATE_ARRAY(1, 999999))"


@pytest.fixture(scope="module")
def server():
    os.environ["A_SECRET"] = "of the server's"
    try:
        with Serve(None, "--query-memory", "400MB") as serve:
            yield serve
    finally:
        del os.environ["A_SECRET"]


@pytest.fixture(scope="module")
def db(server):
    with tabletdb.connect(server.address) as client:
        client.create_table("t", ["f"]).put("row", {"f:": "value"})
        yield client


def workers(server):
    [pid] = server.pids("tabletserver")
    return [child for child in psutil.Process(pid).children() if is_running(child.pid)]


def busy_worker(server):
    """One that has worked for longer than it takes to start."""
    before = {worker.pid: sum(worker.cpu_times()[:2]) for worker in workers(server)}
    return wait_until(
        lambda: next((w for w in workers(server) if sum(w.cpu_times()[:2]) > before.get(w.pid, 1) + 0.5), None)
    )


def execute(channel, query, **options):
    request = v2.ExecuteQueryRequest(instance_name="projects/local/instances/local", query=query)
    return channel.unary_stream(f"/{DATA}/ExecuteQuery")(request.SerializeToString(), **options)


def still_serves(server, db, pids):
    assert list(db.sql("SELECT LENGTH(f['']) FROM t")) == [(5,)]
    assert server.pids() == pids


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT ARRAY_AGG(CAST(a AS STRING) || '{'x' * 1000}') FROM {MILLION} a",
        # This memory is Python's, which DuckDB does not count.
        "SELECT LENGTH(REPEAT('x', 1000000 - a)) FROM UNNEST(GENERATE_ARRAY(1, 2048)) a",
    ],
)
def test_a_query_that_passes_its_memory_is_stopped(server, db, query):
    pids = server.pids()
    with pytest.raises(tabletdb.ResourceExhausted, match="--query-memory"):
        list(db.sql(query))
    still_serves(server, db, pids)


SPINNING = f"SELECT COUNTIF(REGEXP_CONTAINS(CAST(a + b AS STRING), 'x')) FROM {MILLION} a, UNNEST([{'0, ' * 199}0]) b"


def test_a_query_stops_when_its_caller_goes_while_others_are_served(server, db):
    pids = server.pids()
    with grpc.insecure_channel(server.address) as channel:
        running = execute(channel, SPINNING)
        worker = busy_worker(server)
        assert worker.nice() > psutil.Process(pids[-1]).nice() and "A_SECRET" not in worker.environ()
        still_serves(server, db, pids)
        assert is_running(worker.pid) and running.cancel()
    wait_until(lambda: not is_running(worker.pid))
    still_serves(server, db, pids)


def test_a_query_stops_at_its_deadline(server, db):
    pids = server.pids()
    assert list(db.sql("SELECT 1")) == [(1,)]
    before = workers(server)
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as caught:
        list(execute(channel, SPINNING, timeout=2))
    assert caught.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    wait_until(lambda: not all(is_running(worker.pid) for worker in before))
    still_serves(server, db, pids)


def test_a_worker_that_has_died_is_replaced(server, db):
    assert list(db.sql("SELECT 1")) == [(1,)]
    for worker in workers(server):
        worker.kill()
    wait_until(lambda: not workers(server))
    still_serves(server, db, server.pids())


def test_a_server_has_no_worker_until_it_needs_one_and_leaves_none_behind():
    with Serve() as server, tabletdb.connect(server.address) as db, grpc.insecure_channel(server.address) as channel:
        assert db.create_table("t", ["f"]).count() == 0 and workers(server) == []
        running = execute(channel, SPINNING)
        worker = busy_worker(server)
        os.kill(worker.ppid(), signal.SIGKILL)
        wait_until(lambda: not is_running(worker.pid))
        running.cancel()


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT * FROM read_text('{file}')",
        "COPY (SELECT 1) TO '{file}'",
        "ATTACH '{file}.db'",
        "SELECT * FROM 'http://127.0.0.1:1/a.csv'",
        "SET memory_limit = '9GB'",
        "SET enable_external_access = true",
    ],
)
def test_even_duckdbs_own_text_could_reach_no_file_network_or_setting(tmp_path, statement):
    (file := tmp_path / "file").write_text("secret")
    with pytest.raises(Exception, match=r"disabled|locked|requires the extension"):
        Engine(1 << 27).connection.execute(statement.format(file=file))
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(file, "secret")]
