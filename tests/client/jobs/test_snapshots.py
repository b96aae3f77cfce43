import json
import threading
from concurrent.futures import ThreadPoolExecutor
from glob import glob

import pytest

import tabletdb
from tabletdb import FailedPrecondition, NotFound
from tabletdb.client.mapreduce import TableInputFormat
from tests.support.serve import Serve, wait_until


def contents(table):
    return [(row.key, row.cells()) for row in table.scan(versions="all")]


def fill(db, name, rows=300):
    table = db.create_table(name, "f", splits=["100", "200"])
    with table.batch() as batch:
        for version in ("old", "new"):
            for number in range(rows):
                batch.put(f"{number:03}", {"f:q": f"{version} {number}"})
    return table


def test_each_tablet_is_as_of_one_moment_and_holds_what_was_acknowledged(db, table_id):
    """A writer puts its step into each row in turn, so a tablet's moment shows as one step down along its rows."""
    table = db.create_table(table_id, "f", splits=["b", "c"])
    keys = [f"{tablet}{row}" for row in range(3) for tablet in "abc"]
    acknowledged, stop = [-1], threading.Event()

    def write():
        while not stop.is_set():
            step = acknowledged[0] + 1
            table.put(keys[step % len(keys)], {"f:step": str(step), "f:again": str(step)})
            acknowledged[0] = step

    windows = {}
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            for number in range(3):
                wait_until(lambda number=number: acknowledged[0] > 20 * (number + 1) or writer.done())
                before = acknowledged[0]
                db.create_snapshot(table_id, f"{table_id}-{number}")
                windows[f"{table_id}-{number}"] = (before, acknowledged[0] + 1)
        finally:
            stop.set()
        writer.result()

    for name, (first, last) in windows.items():
        for tablet in "abc":
            rows = list(db.snapshot(name).scan(prefix=tablet, versions="all"))
            assert all(row["f:step"] == row["f:again"] for row in rows)
            steps = sorted(int(version.value) for row in rows for version in row.versions("f:step"))
            its_writes = [step for step in range(last + 1) if keys[step % len(keys)].startswith(tablet)]
            assert steps == its_writes[: len(steps)]
            assert len(steps) >= sum(step <= first for step in its_writes)


def test_a_jobs_input_holds_still_while_the_table_changes(server, db, table_id):
    table = fill(db, table_id)
    before = list(table.scan())
    db.create_snapshot(table_id, table_id)
    splits = TableInputFormat(server.address, table_id, snapshot=True).splits(3)
    assert all(split.server for split in splits)
    rows = list(splits[0].read())
    table.delete_rows(prefix="1")
    table.put("250", {"f:q": "changed"})
    db.merge(table_id, "200")
    db.compact(table_id)
    db.alter_table(table_id, add="g", drop="f")
    assert rows + [row for split in splits[1:] for row in split.read()] == before
    assert len(before) == 300


def test_a_snapshot_is_read_only_and_a_restored_table_is_its_own(db, table_id):
    table = fill(db, table_id)
    before = contents(table)
    db.create_snapshot(table_id, table_id)
    with pytest.raises(FailedPrecondition, match="read-only"):
        db.snapshot(table_id).put("000", {"f:q": "x"})
    restored = db.restore_snapshot(table_id, f"{table_id}-copy")
    assert contents(restored) == before
    restored.delete_rows(prefix="0")
    restored.put("299", {"f:q": "changed"})
    assert (restored.count(), restored.get("299")["f:q"]) == (200, b"changed")
    assert contents(table) == contents(db.snapshot(table_id)) == before


def test_the_commands(server, db, table_id):
    before = contents(fill(db, table_id))
    assert server.run("snapshot", "create", table_id, table_id).returncode == 0
    listed = json.loads(server.run("snapshot", "list", "--json").stdout)
    assert [each["table"] for each in listed if each["name"] == table_id] == [table_id]
    db.drop_table(table_id)
    assert server.run("restore", table_id, "--as", table_id).returncode == 0
    assert server.run("snapshot", "delete", table_id).returncode == 0
    assert contents(db.table(table_id)) == before
    with pytest.raises(NotFound):
        db.snapshot(table_id).count()


@pytest.mark.slow
def test_files_are_shared_outlive_the_table_and_go_with_the_snapshot(tmp_path):
    def files():
        """LevelDB's data files in the store, but for those of METADATA."""
        # Unlike Path.glob, this passes over a folder that the collector removes meanwhile.
        return {path for path in glob("tablets/*/*.ldb", root_dir=tmp_path) if not path.startswith("tablets/0/")}

    with Serve(tmp_path) as server, tabletdb.connect(server.address) as db:
        before = contents(fill(db, "kept"))
        db.create_snapshot("kept", "first")
        shared = files()
        db.create_snapshot("kept", "second")
        assert shared
        assert files() == shared

        # Another table's files going shows that the collector has run since the drop.
        fill(db, "witness")
        db.create_snapshot("witness", "witness")
        db.delete_snapshot("witness")
        witnesses = files() - shared
        assert witnesses
        db.delete_snapshot("second")
        db.drop_table("kept", purge=True)
        db.drop_table("witness", purge=True)
        wait_until(lambda: not witnesses & files())
        server.kill_all()
        server.start()
        assert contents(db.snapshot("first")) == before
        assert not db.verify().problems

        db.delete_snapshot("first")
        wait_until(lambda: not shared & files())
