"""Real daemons' ports, under more connections than they have files for, and under bytes that are not HTTP/2."""

import contextlib
import resource
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import tabletdb
from tabletdb.protocol import tabletdb_pb2 as pb
from tests.interop.raw import refused
from tests.rpc.peer import Peer, SocketPeer, connect_to, framed
from tests.support.cluster import Cluster
from tests.support.fuzz import mutants
from tests.support.serve import run_tabletdb

FEW_FILES = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh"]
CHECK = "/grpc.health.v1.Health/Check"


def await_hang_up(connection):
    with contextlib.suppress(ConnectionError):
        while connection.recv(4096):
            pass


@contextlib.contextmanager
def crowded(directory, uses_tls):
    """A master and a tablet server that each have 1,100 silent connections."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    arguments, options = [], {}
    if uses_tls:
        certs = directory / "certs"
        assert run_tabletdb("certs", certs).returncode == 0
        arguments, options = ["--tls", certs], {"ca": certs / "ca.pem", "token": (certs / "cluster.token").read_text()}
    with Cluster(directory, masters=0, servers=0) as cluster, contextlib.ExitStack() as stack:
        daemons = [cluster.add(role, *arguments, launcher=FEW_FILES) for role in ("master", "tabletserver")]
        cluster.wait_ready()
        table = stack.enter_context(cluster.connect(**options)).create_table("t", ["f"])
        assert table.increment("k", "f:") == 1
        silent = [stack.enter_context(connect_to(daemon.address)) for daemon in daemons for _ in range(1100)]
        yield cluster, options, silent
        assert table.increment("k", "f:") == 2
        assert [daemon.starts for daemon in daemons] == [1, 1]
        assert not any("Too many open files" in daemon.log.read_text() for daemon in daemons)


@pytest.mark.parametrize("uses_tls", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_more_silent_connections_than_files_leave_the_daemons_serving(tmp_path, uses_tls):
    with crowded(tmp_path, uses_tls) as (cluster, options, _), cluster.connect(**options) as db:
        db.create_table("another", ["f"], ["m"]).put("k", {"f:": "v"})
        assert db.table("another").get("k") == {"f:": b"v"}


@pytest.mark.slow
@pytest.mark.parametrize("uses_tls", [False, True])
def test_silent_connections_are_dropped_and_a_new_server_can_then_join(tmp_path, uses_tls):
    with crowded(tmp_path, uses_tls) as (cluster, options, silent):
        for connection in silent:
            await_hang_up(connection)
        joined = cluster.add("tabletserver", *(["--tls", tmp_path / "certs"] if uses_tls else [])).wait_ready()
        with tabletdb.connect(joined.address, **options) as db:
            assert db.tables() == ["t"]


def test_malformed_input_closes_that_connection_alone(server):
    valid = Peer()
    valid.call(CHECK, framed(b""))
    opening = valid.engine.data_to_send()
    with SocketPeer(server.address) as bystander:
        watch = bystander.call("/grpc.health.v1.Health/Watch", framed(b""))
        bystander.until(lambda: bystander.data[watch])
        daemons = server.pids()
        for garbage in (b"GET / HTTP/1.1\r\nHost: x\r\n\r\n", opening + b"\xff" * 64, opening + bytes(9)):
            with connect_to(server.address) as connection:
                connection.sendall(garbage)
                await_hang_up(connection)
        for data in mutants(opening, rounds=300):
            with connect_to(server.address) as connection, contextlib.suppress(OSError):
                connection.sendall(data)
                connection.shutdown(socket.SHUT_WR)
                await_hang_up(connection)
        check = bystander.call(CHECK, framed(b""))
        assert bystander.until(lambda: bystander.status(check)) == b"0"
        assert watch not in bystander.closed and server.pids() == daemons


def test_a_client_of_the_last_version_is_told_to_upgrade(server):
    with grpc.insecure_channel(server.address) as channel, refused(grpc.StatusCode.FAILED_PRECONDITION, "Upgrade"):
        channel.unary_unary("/tabletdb.v1.Data/Locate")(pb.LocateRequest().SerializeToString())


def test_a_server_of_the_last_version_is_named_as_such():
    """To our calls it is a grpcio server with no such methods."""
    with ThreadPoolExecutor(1) as pool:
        port = (older := grpc.server(pool)).add_insecure_port("127.0.0.1:0")
        older.start()
        with pytest.raises(tabletdb.FailedPrecondition, match=r"another version of tabletdb.*Upgrade"):
            tabletdb.connect(f"127.0.0.1:{port}")
        older.stop(None).wait()
