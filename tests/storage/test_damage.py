"""Flipped bytes and full disks, on real processes."""

import os
import shutil

import pytest

import tabletdb
from tests.support.cluster import Cluster
from tests.support.serve import Serve, run_tabletdb, wait_until


def flip(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0x10]))


def file_holding(directory, needle):
    (path,) = [path for path in directory.rglob("*") if path.is_file() and needle in path.read_bytes()]
    return path, path.read_bytes().index(needle)


def assert_only_the_lower_tablet_stops(serve, table, path):
    with pytest.raises(tabletdb.Damaged, match=path.name):
        table.get("a")
    with pytest.raises(tabletdb.Damaged, match=path.name):
        table.put("b", {"f:": "refused"})
    table.put("y", {"f:": "taken"})
    assert [row.key for row in table.scan(start="m")] == [b"y", b"z"]
    verdict = serve.run("verify")
    assert verdict.returncode
    assert path.name in verdict.stdout + verdict.stderr


@pytest.mark.parametrize("when", ["serving", "down"])
def test_a_damaged_table_file_stops_one_tablet_until_it_is_put_back(tmp_path, when):
    secret = os.urandom(40)
    with Serve(tmp_path / "data") as serve, tabletdb.connect(serve.address) as db:
        table = db.create_table("t", ["f"], ["m"])
        table.put("a", {"f:": secret})
        table.put("z", {"f:": "safe"})
        db.compact("t")
        path, offset = wait_until(lambda: only_file_holding(serve.data / "tablets", secret))
        shutil.copy(path, tmp_path / "saved")
        if when == "down":
            serve.kill_all()
        flip(path, offset)
        if when == "down":
            serve.start()
        daemons = serve.pids()
        assert_only_the_lower_tablet_stops(serve, table, path)

        (tmp_path / "saved").replace(path)
        wait_until(lambda: db.tablets("t")[0].state == "serving")
        assert table.get("a")["f:"] == secret
        assert not db.verify().problems
        assert serve.pids() == daemons


def test_a_stopped_tablet_keeps_its_part_of_the_log_and_no_more(tmp_path):
    secret = os.urandom(40)
    with Serve(tmp_path / "data", "--log-cap", "4MB") as serve, tabletdb.connect(serve.address) as db:
        table = db.create_table("t", ["f"], ["m"])
        table.put("a", {"f:": secret})
        db.compact("t")
        path, offset = wait_until(lambda: only_file_holding(serve.data / "tablets", secret))
        table.put("b", {"f:": "only in the log"})
        flip(path, offset)
        with pytest.raises(tabletdb.Damaged):
            table.get("a")
        for number in range(100):
            table.put(f"z{number}", {"f:": os.urandom(100_000)})
        wait_until(lambda: len(list((serve.data / "logs").glob("*/0*"))) < 12)
        flip(path, offset)
        wait_until(lambda: db.tablets("t")[0].state == "serving")
        assert [row["f:"] for row in table.scan(stop="m")] == [secret, b"only in the log"]


def only_file_holding(directory, needle):
    """None until the files of earlier checkpoints have been collected."""
    try:
        return file_holding(directory, needle)
    except (ValueError, FileNotFoundError):
        return None


def test_damage_in_mid_log_stops_one_tablet_until_it_is_repaired(tmp_path):
    with Serve(tmp_path / "data") as serve, tabletdb.connect(serve.address) as db:
        table = db.create_table("t", ["f"], ["m"])
        with pytest.raises(tabletdb.FailedPrecondition, match="nothing to repair"):
            db.repair("t", "a")
        for key, value in (("a", "before"), ("c", "to be damaged"), ("z", "safe"), ("d", "after")):
            table.put(key, {"f:": value})
        serve.kill_all()
        path, offset = file_holding(serve.data / "logs", b"to be damaged")
        flip(path, offset)
        serve.start()
        daemons = serve.pids()
        assert_only_the_lower_tablet_stops(serve, table, path)

        db.repair("t", "a")
        assert [row.key for row in table.scan()] == [b"a", b"d", b"y", b"z"]
        assert "repaired" in [event.kind for event in db.tablets("t")[0].events]
        assert serve.pids() == daemons


def test_a_tablet_whose_state_file_is_lost_is_repaired_from_its_table_files(tmp_path):
    with Serve(tmp_path / "data") as serve, tabletdb.connect(serve.address) as db:
        table = db.create_table("t", ["f"])
        table.put("a", {"f:": "kept"})
        table.put("b", {"f:": "deleted"})
        db.create_snapshot("t", "first")
        table.delete("b")
        db.create_snapshot("t", "second")
        tablet = db.tablets("t")[0].id
        serve.kill_all()
        for path in (serve.data / "tablets" / str(tablet)).glob("*-state"):
            path.unlink()
        shutil.rmtree(serve.data / "working")
        serve.start()
        with pytest.raises(tabletdb.Damaged, match="-state is missing"):
            table.get("a")
        db.repair("t", "a")
        assert [(row.key, row["f:"]) for row in table.scan()] == [(b"a", b"kept")]


def test_a_root_record_survives_one_flipped_byte_and_names_its_file(tmp_path, capfd):
    with Serve(tmp_path / "data") as serve, tabletdb.connect(serve.address) as db:
        db.create_table("t", ["f"]).put("a", {"f:": "kept"})
        serve.kill_all()
        root = max((serve.data / "root").iterdir())
        flip(root, 20)
        serve.start()
        assert db.table("t").get("a")["f:"] == b"kept"
        assert str(root) in capfd.readouterr().err

    root = max((serve.data / "root").iterdir())
    flip(root, 20)
    flip(root, root.stat().st_size - 3)
    before = sorted((serve.data / "tablets").rglob("*"))
    refusal = run_tabletdb("serve", "--data", serve.data, "--port", "0")
    assert refusal.returncode == 1
    assert str(root) in refusal.stderr.splitlines()[-1]
    assert "Traceback" not in refusal.stderr
    assert sorted((serve.data / "tablets").rglob("*")) == before


def fill(table, rows):
    """Write until refused, adding each acknowledged row to `rows`."""
    for _ in range(2000):
        key, value = b"%06d" % len(rows), os.urandom(100_000)
        try:
            table.put(key, {"f:": value})
        except tabletdb.ResourceExhausted as refusal:
            return str(refusal)
        rows[key] = value
    pytest.fail("no write was refused")


def accepts_writes(table):
    try:
        table.put("probe", {"f:": ""})
    except tabletdb.ResourceExhausted:
        return False
    table.delete("probe")
    return True


def test_past_the_log_cap_writes_are_refused_and_reads_go_on(tmp_path):
    with Cluster(tmp_path, servers=1, server_arguments=["--log-cap", "2MB"]) as cluster, cluster.connect() as db:
        table, rows = db.create_table("t", ["f"]), {}
        for number in range(100):
            table.put(f"with a master {number}", {"f:": os.urandom(100_000)})
        table.truncate()
        cluster.masters[0].kill()
        assert "--log-cap" in fill(table, rows)
        assert {row.key: row["f:"] for row in table.scan()} == rows
        cluster.masters[0].start()
        wait_until(lambda: accepts_writes(table))
        assert cluster.servers[0].starts == 1


class SmallDisk:
    """A cluster whose store is on `tests.support.small_disk`."""

    RESERVE = 20 << 20

    def __init__(self, directory):
        self._capacity = directory / "capacity"
        self.resize(40 << 20)
        environment = {"SMALL_DISK_CAPACITY_FILE": str(self._capacity)}
        arguments = ["--reserve", self.RESERVE]
        self.cluster = Cluster(
            directory, servers=1, environment=environment, server_arguments=arguments, module="tests.support.small_disk"
        )

    def resize(self, size):
        self._capacity.with_suffix(".new").write_text(str(size))
        self._capacity.with_suffix(".new").replace(self._capacity)


def test_at_the_reserve_writes_are_refused_while_reads_recovery_and_drop_go_on(tmp_path):
    disk = SmallDisk(tmp_path)
    with disk.cluster as cluster, cluster.connect() as db:
        table, other, rows = db.create_table("t", ["f"]), db.create_table("other", ["f"]), {}
        disk.resize(60 << 20)
        refusal = fill(table, rows)
        assert "--reserve" in refusal and f"by {cluster.address}: the store {cluster.store} " in refusal
        cluster.servers[0].kill()
        cluster.servers[0].start()
        assert {row.key: row["f:"] for row in table.scan()} == rows
        db.drop_table("t")
        wait_until(lambda: accepts_writes(other))
        assert [daemon.starts for daemon in cluster.daemons] == [1, 2]


def test_a_disk_filled_by_others_loses_nothing_and_causes_no_crash_loop(tmp_path):
    disk = SmallDisk(tmp_path)
    with disk.cluster as cluster, cluster.connect(timeout=2) as hasty, cluster.connect() as db:
        table, server = db.create_table("t", ["f"]), cluster.servers[0]
        table.put("a", {"f:": "kept"})
        disk.resize(-1)  # Every write fails, while the free space still looks fine.
        with pytest.raises(tabletdb.OutcomeUnknown):
            hasty.table("t").put("b", {"f:": "lost"})
        wait_until(lambda: server.log.read_text().count("waiting for the store") >= 2)
        assert f"the store {cluster.store} is full: [Errno 28] No space left on device" in server.log.read_text()
        assert [daemon.starts for daemon in cluster.daemons] == [1, 2]
        disk.resize(40 << 20)
        assert [row.key for row in table.scan()] == [b"a"]
        table.put("c", {"f:": "taken"})
