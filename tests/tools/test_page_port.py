"""The status page's port when `serve` is given none."""

import socket

from tabletdb.tools.daemons.page_port import choose_page_port, usual_page_port


def test_it_follows_from_the_data_port_and_is_never_that_port():
    assert [usual_page_port(port) for port in (0, 8086, 8087, 9086, 18086)] == [0, 28086, 28087, 29086, 26086]
    assert all(port != usual_page_port(port) < 32768 for port in range(1, 65536))


def test_when_it_is_taken_any_free_one_will_do(monkeypatch):
    warnings = []
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        monkeypatch.setattr("tabletdb.tools.daemons.page_port.usual_page_port", lambda _: taken)
        assert choose_page_port(8086, warnings.append) == 0
    assert choose_page_port(8086, warnings.append) == taken
    assert len(warnings) == 1 and "--http-port" in warnings[0]
