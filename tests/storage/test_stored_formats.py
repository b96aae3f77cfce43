"""A store written by each released format opens whole.

`python -m tests.storage.test_stored_formats` writes the current format's store. Never rewrite a released one.
"""

import asyncio
import shutil
import tarfile
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import tabletdb
from tabletdb.client.database import Client
from tabletdb.storage.formats import FORMAT_VERSION
from tabletdb.storage.identity import read_cluster_id
from tests.power_loss.sweep import cluster_on, run
from tests.simulation.loop import EPOCH_US
from tests.support.serve import Serve, wait_until

STORES = Path(__file__).parent / "formats"
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
FAMILIES = {
    "plain": tabletdb.Family(),
    "two": tabletdb.Family(max_versions=2, max_age=timedelta(days=36500)),
    "sum": tabletdb.Family(aggregate="sum"),
}


def write_store(archive):
    """It ends with SIGKILL, so beside table files it has log records that were never checkpointed."""
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        serve = Serve(data, "--servers", "2")
        serve.start()
        with tabletdb.connect(serve.address) as db:
            table = db.create_table("pages", FAMILIES | {"dropped": tabletdb.Family()})
            for key in (b"\x00", b"a", b"deleted", b"\xff\x00"):
                table.put(key, {"plain:": key, b"plain:\x00\xff": b"", "dropped:": "gone"}, timestamp=NOON)
            db.create_snapshot("pages", "early")
            db.backup("pages", str(Path(scratch, "backup")))
            db.alter_table("pages", drop="dropped")
            db.split("pages", "m")
            for second in range(3):
                table.put("z", {"two:": str(second)}, timestamp=NOON + timedelta(seconds=second))
                table.add("a", "sum:", 5, timestamp=NOON)
            table.delete("deleted")
        with_client(serve, use_what_format_2_added)
        share_with_another_site(serve)
        serve.kill_all()
        shutil.rmtree(data / "working")
        with tarfile.open(archive, "w:gz") as tar:
            for name in ("data", "backup"):
                tar.add(Path(scratch, name), name)


def share_with_another_site(serve):
    """It leaves stamped cells and a marker from each site. The link is stopped, so that no later test dials it."""
    with Serve(None) as other, tabletdb.connect(serve.address) as db, tabletdb.connect(other.address) as peer:
        here, there = db.create_table("shared", "plain"), peer.table("shared")
        db.replicate("shared", other.address, two_way=True)
        for name, table in ("here", here), ("there", there):
            table.put(f"deleted {name}", {"plain:": name}, timestamp=NOON)
            table.delete(f"deleted {name}")
            table.put(name, {"plain:": name}, timestamp=NOON)
        wait_until(lambda: here.get("there"))
        db.stop_replicating("shared", other.address)


async def use_what_format_2_added(db):
    """It leaves a dropped table, and one change in a table file and another only in the log."""
    await (await db.clone_table("pages", "dropped")).put("kept", {"plain:": "kept"}, timestamp=NOON)
    await db.drop_table("dropped")
    table = await db.clone_table("pages", "later")
    await db.alter_table("later", groups={"plain": "apart"}, history=timedelta(days=7))
    await table.put("labelled", {"plain:": "first"}, timestamp=NOON, visibility="staff")
    await db.compact("later")
    await table.put("labelled", {"plain:": "second"}, timestamp=NOON, visibility="staff")


async def check_what_format_2_added(db):
    table = db.table("later")
    assert (await db.describe("later")).families["plain"].group == "apart"
    assert [row.key async for row in table.scan(columns="plain")] == [b"\x00", b"a", b"labelled", b"\xff\x00"]
    assert [(cell.value, cell.visibility) for cell in (await table.get("labelled")).cells()] == [(b"second", "staff")]
    async with table.changes(start="labelled", stop="m") as stream:
        changes = [await anext(stream), await anext(stream)]
    steps = [(step.value, step.visibility) for change in changes for step in change.mutations]
    assert steps == [(b"first", "staff"), (b"second", "staff")]
    clone = await db.clone_table("later", "then", at=changes[0].committed)
    assert (await clone.get("labelled"))["plain:"] == b"first"
    assert (await (await db.undrop_table("dropped")).get("kept"))["plain:"] == b"kept"


def with_client(serve, use):
    async def main():
        async with tabletdb.aio.connect(serve.address) as db:
            await use(db)

    asyncio.run(main())


def extract(version, directory):
    """It gives the time when the store was written, in seconds."""
    with tarfile.open(STORES / f"format-{version}.tar.gz") as tar:
        tar.extractall(directory, filter="data")
        return max(member.mtime for member in tar)


def contents(table):
    return {
        (row.key, cell.family, cell.qualifier, (cell.timestamp - NOON).seconds): cell.value
        for row in table.scan(versions="all")
        for cell in row.cells()
    }


def plain_cells(*keys):
    return {(key, "plain", qualifier, 0): b"" if qualifier else key for key in keys for qualifier in (b"", b"\x00\xff")}


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_released_store_and_its_backup_open_whole(version, tmp_path):
    extract(version, tmp_path)
    with Serve(tmp_path / "data") as serve, tabletdb.connect(serve.address) as db:
        assert contents(db.table("pages")) == plain_cells(b"\x00", b"a", b"\xff\x00") | {
            (b"a", "sum", b"", 0): (15).to_bytes(8),
            (b"z", "two", b"", 2): b"2",
            (b"z", "two", b"", 1): b"1",
        }
        assert [tablet.start for tablet in db.tablets("pages")] == [b"", b"m"]
        assert db.describe("pages").families["two"].max_versions == 2
        keys = b"\x00", b"a", b"deleted", b"\xff\x00"
        early = plain_cells(*keys) | {(key, "dropped", b"", 0): b"gone" for key in keys}
        assert contents(db.snapshot("early")) == early
        assert contents(db.restore_backup(str(tmp_path / "backup"), "restored")) == early
        if version == 1:
            with_client(serve, use_what_format_2_added)
            with_client(serve, check_what_format_2_added)
        else:
            assert contents(db.table("shared")) == {(key, "plain", b"", 0): key for key in (b"here", b"there")}
        assert not db.verify().problems


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_so_do_its_groups_labels_history_and_dropped_table(version, tmp_path):
    """On virtual time, a minute after it was written, since the last two expire."""
    written_us, stored = int(extract(version, tmp_path) * 1e6), tmp_path / "data"
    files = {"store" / path.relative_to(stored): path.read_bytes() for path in stored.rglob("*") if path.is_file()}
    with cluster_on(files, seed=0) as (cluster, store, _):
        cluster.id = read_cluster_id(store)
        for name in "master-0", "server-0":
            cluster.machines[name].leap_us = written_us + 60_000_000 - EPOCH_US
        run(cluster, store, lambda db: check_what_format_2_added(Client(db._session, "local", "local")))


if __name__ == "__main__":
    write_store(STORES / f"format-{FORMAT_VERSION}.tar.gz")
