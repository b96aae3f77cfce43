import os
import signal
import socket
import subprocess
import sys

import tabletdb
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.storage.formats import FORMAT_VERSION, seal
from tests.support.serve import Serve, is_running, run_tabletdb, wait_until


def refusal(*arguments):
    finished = run_tabletdb("serve", *arguments)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert finished.stderr.startswith("tabletdb: ") and finished.stderr.count("\n") == 1, finished.stderr
    return finished.stderr


def test_life_of_a_data_folder(tmp_path):
    data = tmp_path / "data"
    with Serve(data) as server, tabletdb.connect(server.address) as db:
        assert data.stat().st_mode & 0o777 == 0o700
        table = db.create_table("t", ["f"])
        table.put("k", {"f:q": "kept"})
        assert "another tabletdb serve" in refusal("--data", data, "--port", "0")

        killed = server.pids()
        assert len(killed) == 2
        for pid in killed:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, killed)))
        assert table.get("k")["f:q"] == b"kept"
        assert wait_until(lambda: [each.address for each in db.servers() if each.pid not in killed]) == [server.address]
        assert server.run("verify").stdout.endswith("no problems\n")

        daemons = server.pids()
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait() == 0
        assert len(daemons) == 2 and not any(map(is_running, daemons))

        server.stop()
        server.start()
        assert table.get("k")["f:q"] == b"kept"


def test_a_killed_ephemeral_server_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with Serve(None) as server:
        daemons = server.pids()
        assert len(daemons) == 2 and list(tmp_path.iterdir())
        server.process.kill()
        wait_until(lambda: not any(map(is_running, daemons)) and not list(tmp_path.iterdir()))


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.txt").touch()
    tmp_path.chmod(0o755)
    assert "holds other files" in refusal("--data", tmp_path, "--port", "0")
    assert os.listdir(tmp_path) == ["thesis.txt"] and tmp_path.stat().st_mode & 0o777 == 0o755


def test_a_newer_store(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "cluster").write_bytes(seal(pb.ClusterIdentity(id="later"), FORMAT_VERSION + 1))
    assert "newer" in refusal("--data", tmp_path, "--port", "0")


def test_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = refusal("--ephemeral", "--port", port)
    assert str(port) in line and "in use" in line


def test_the_fixtures_serve_another_suite(tmp_path):
    (tmp_path / "test_theirs.py").write_text(
        """
import os, pytest

@pytest.mark.parametrize("again", [1, 2])
def test_it(tabletdb_client, tabletdb_emulator, again):
    table = tabletdb_client.create_table("t", ["f"])
    assert table.increment("k", "f:n") == 1
    assert os.environ["BIGTABLE_EMULATOR_HOST"] == tabletdb_client.servers()[0].address
"""
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tabletdb.testing"]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    finished = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "2 passed" in finished.stdout, finished.stdout + finished.stderr


def test_only_leveldbs_thread_runs_at_a_lower_priority(db):
    own = os.getpriority(os.PRIO_PROCESS, 0)
    for server in db.servers():
        threads = map(int, os.listdir(f"/proc/{server.pid}/task"))
        assert [nice for thread in threads if (nice := niceness(thread, own)) != own] == [min(own + 5, 19)] * (own < 19)


def niceness(thread, if_ended):
    try:
        return os.getpriority(os.PRIO_PROCESS, thread)
    except ProcessLookupError:
        return if_ended
