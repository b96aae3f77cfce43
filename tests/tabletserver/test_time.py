"""Which of two writes is the later, and what a wrong clock may do to cells."""

import shutil
import tarfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from google.cloud.bigtable import data as google

import tabletdb
from tests.support.cluster import Cluster
from tests.support.serve import Serve, wait_until

YEAR = 365 * 86_400
MONTH = timedelta(days=30)


@pytest.fixture
def both(server, db, table_id, monkeypatch):
    """One table of ours, through our client and through Google's."""
    monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", server.address)
    ours = db.create_table(table_id, ["f"])
    with google.BigtableDataClient(project="local") as client:
        yield ours, client.get_table("local", table_id)


def test_the_later_write_is_read_whichever_client_made_it(both):
    ours, theirs = both
    for number in range(300):
        ours.put("row", {"f:": f"ours {number}"})
        assert ours.get("row")["f:"] == b"ours %d" % number
        ours.put("row", {"f:": f"again {number}"})
        theirs.mutate_row("row", google.SetCell("f", b"", f"theirs {number}"))
        assert ours.get("row")["f:"] == b"theirs %d" % number
        theirs.mutate_row("row", google.SetCell("f", b"", "theirs again"))
    values = [version.value for version in ours.get("row", versions="all").versions("f:")]
    kept = [value for value in values if not value.startswith(b"theirs")]
    assert kept == [b"%s %d" % (name, number) for number in range(299, -1, -1) for name in (b"again", b"ours")]


def test_only_a_clock_that_may_have_been_rounded_is_put_after_a_write_of_its_millisecond(both):
    ours, theirs = both
    for row in ("exact", "rounded"):
        ours.put(row, {"f:": "ours"})
        stamp = ours.get(row).cells()[0].timestamp
        rounded = stamp.replace(microsecond=stamp.microsecond // 1000 * 1000)
        if row == "exact":
            ours.put(row, {"f:": "dated"}, timestamp=rounded)
            assert [(cell.timestamp, cell.value) for cell in ours.get(row, versions=2).cells()] == [
                (stamp, b"ours"),
                (rounded, b"dated"),
            ]
        else:
            micros = (rounded - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
            theirs.mutate_row(row, google.SetCell("f", b"", "theirs", micros))
            assert [cell.value for cell in ours.get(row, versions=2).cells()] == [b"theirs", b"ours"]


class Shifted:
    """A master and a tablet server, each with a wall clock that can be set."""

    def __init__(self, directory):
        self.cluster = Cluster(directory, masters=0, servers=0, module="tests.support.shifted_clock")
        self._files = {role: directory / f"{role}-shift" for role in ("master", "tabletserver")}

    def shift(self, seconds, *roles):
        for role in roles or self._files:
            self._files[role].with_suffix(".new").write_text(str(seconds))
            self._files[role].with_suffix(".new").replace(self._files[role])

    def __enter__(self):
        self.shift(0)
        self.cluster.__enter__()
        for role, file in self._files.items():
            self.cluster.add(role, launcher=["env", f"CLOCK_SHIFT_FILE={file}"])
        self.cluster.wait_ready()
        return self

    def __exit__(self, *failure):
        self.cluster.__exit__(*failure)

    def restart(self, *daemons):
        for daemon in daemons:
            daemon.kill()
        for daemon in daemons:
            daemon.start()
        self.cluster.wait_ready()


def is_about_now(row):
    return abs(row.cells()[0].timestamp.timestamp() - time.time()) < 120


@pytest.mark.parametrize("seconds", [YEAR, -YEAR])
@pytest.mark.parametrize("when", ["running", "starting"])
def test_a_servers_clock_that_leaps_expires_purges_and_stamps_nothing(tmp_path, seconds, when):
    with Shifted(tmp_path) as shifted, shifted.cluster.connect() as db:
        table, [server] = db.create_table("t", ["f"], max_age=MONTH), shifted.cluster.servers
        table.put("before", {"f:": "v"})
        table.put("aged", {"f:": "v"}, timestamp=datetime.now(UTC) - 2 * MONTH)
        shifted.shift(seconds, "tabletserver")
        if when == "starting":
            shifted.restart(server)
        assert table.get("before") and not table.get("aged")
        table.put("during", {"f:": "v"})
        db.compact("t")
        shifted.shift(0)
        table.put("after", {"f:": "v"}, timestamp=datetime.now(UTC))
        assert [row.key for row in table.scan() if is_about_now(row)] == [b"after", b"before", b"during"]
        assert ("has leapt" if when == "running" else "the master's clock") in server.log.read_text()


def test_a_cluster_that_starts_a_year_ahead_loses_nothing_and_heals_with_its_clock(tmp_path):
    with Shifted(tmp_path) as shifted, shifted.cluster.connect() as db:
        table = db.create_table("t", ["f"], max_age=MONTH)
        table.put("before", {"f:": "v"})
        db.create_snapshot("t", "s", expires=datetime.now(UTC) + MONTH)
        shifted.shift(YEAR)
        shifted.restart(*shifted.cluster.daemons)
        table.put("during", {"f:": "first"})
        db.compact("t")
        shifted.shift(0)
        wait_until(lambda: table.get("before"))
        for row in ("during", "after"):
            table.put(row, {"f:": "second"})
        assert table.get("during")["f:"] == b"second" and is_about_now(table.get("after"))
        assert [snapshot.name for snapshot in db.snapshots()] == ["s"]


def test_a_tablet_that_the_first_release_left_far_ahead_heals(tmp_path):
    """That release wrote this store while its clock was set to the year 2200 for one put, and then corrected.

    Its family keeps cells for 100 years. Row "true" has the time 2026, and row "ahead" the server's time.
    """
    with tarfile.open(Path(__file__).parents[1] / "storage" / "formats" / "format-1-clock-ahead.tar.gz") as tar:
        tar.extractall(tmp_path, filter="data")
    for _ in range(2):
        with Serve(tmp_path / "data") as serve, tabletdb.connect(serve.address) as db:
            table, value = db.table("t"), str(time.time())
            assert table.get("true")["f:"] == b"v"
            with table.batch() as batch:
                for row in ("ahead", "new"):
                    batch.put(row, {"f:": value})
            assert table.get("ahead")["f:"] == value.encode() and is_about_now(table.get("new"))
        shutil.rmtree(tmp_path / "data" / "working")
