"""The HTTP port of a real master, on loopback and without tokens."""

import contextlib
import socket

import pytest

from tabletdb.monitoring.port import MAX_CONNECTIONS
from tests.monitoring.web import Web
from tests.support.serve import run_tabletdb


@pytest.fixture
def web(server):
    return Web(server.status_page)


def exchange(web, request):
    with socket.create_connection(web.address, timeout=30) as connection:
        connection.sendall(request)
        return connection.recv(1 << 16)


def test_it_is_on_loopback_and_healthy(web):
    assert web.address[0] == "127.0.0.1"
    assert (web.get("/healthz").status, web.get("/readyz").text) == (200, "leading\n")


def test_the_page_may_load_nothing_from_outside(web):
    page = web.get("/")
    policy = dict(part.strip().split(" ", 1) for part in page.headers["Content-Security-Policy"].split(";"))
    assert page.status == 200 and policy["default-src"] == "'none'"
    assert {value for name, value in policy.items() if name.endswith("-src")} == {"'none'", "'self'"}


@pytest.mark.parametrize("path", ["/", "/status.json", "/metrics"])
def test_only_names_of_loopback_are_answered(web, path):
    for host in ("localhost:9", "LOCALHOST", "127.0.0.1", "[::1]:9", "[::1]"):
        assert web.get(path, Host=host).status == 200
    for host in ("rebound.example", "localhost.example:9", "127.0.0.1.example", ""):
        assert web.get(path, Host=host).status == 403


def test_it_is_read_only_and_serves_no_other_file(web):
    assert web.get("/", "POST").status == 405
    assert [web.get(path).status for path in ("/site.py", "/../__init__.py", "/%ff?%ff")] == [404] * 3
    assert exchange(web, b"HEAD / HTTP/1.0\r\n\r\n").endswith(b"\r\n\r\n")


def test_a_request_that_is_not_http_or_has_no_end_is_refused(web):
    assert exchange(web, b"hello there\r\n\r\n").startswith(b"HTTP/1.1 400")
    with contextlib.suppress(ConnectionResetError):
        assert exchange(web, b"GET / HTTP/1.1\r\nX: " + b"x" * 66_000) == b""


def test_idle_clients_shut_out_neither_a_health_check_nor_the_master(web, db, table_id):
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(web.address, 15)) for _ in range(MAX_CONNECTIONS + 5)]
        assert web.get("/healthz").status == 200
        with contextlib.suppress(ConnectionResetError):
            assert idle[0].recv(1) == b""
        db.create_table(table_id, ["f"])


def test_a_port_in_use_is_one_line(web):
    finished = run_tabletdb("serve", "--ephemeral", "--port", 0, "--http-port", web.address[1])
    assert finished.returncode == 1
    assert finished.stderr.count("\n") == 1 and "(--http-port): Address already in use" in finished.stderr
