"""A store written by each released format opens whole.

`python -m tests.storage.test_stored_formats` writes the current format's store. Never rewrite a released one.
"""

import shutil
import tarfile
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import tabletdb
from tabletdb.storage.formats import FORMAT_VERSION
from tests.support.serve import Serve

STORES = Path(__file__).parent / "formats"
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
WINDOW = timedelta(days=30)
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
            use_what_format_2_added(db, db.create_table("later", {"plain": tabletdb.Family()}))
        serve.kill_all()
        shutil.rmtree(data / "working")
        with tarfile.open(archive, "w:gz") as tar:
            for name in ("data", "backup"):
                tar.add(Path(scratch, name), name)


def use_what_format_2_added(db, table):
    """On a table with the family plain:. It leaves a dropped table, and changes that are only in the log."""
    db.clone_table(table.name, "dropped").put("kept", {"plain:": "kept"}, timestamp=NOON)
    db.drop_table("dropped")
    db.alter_table(table.name, groups={"plain": "apart"}, history=WINDOW)
    table.put("labelled", {"plain:": "first"}, timestamp=NOON, visibility="staff")
    db.compact(table.name)
    table.put("labelled", {"plain:": "second"}, timestamp=NOON, visibility="staff")


def check_what_format_2_added(db, table):
    assert db.describe(table.name).families["plain"].group == "apart"
    assert [(cell.value, cell.visibility) for cell in table.get("labelled").cells()] == [(b"second", "staff")]
    changes = [each for each in table.changes(until=datetime.now(UTC)) if each.key == b"labelled"]
    steps = [(step.value, step.visibility) for change in changes for step in change.mutations]
    assert steps == [(b"first", "staff"), (b"second", "staff")]
    assert db.clone_table(table.name, "then", at=changes[0].committed).get("labelled")["plain:"] == b"first"
    assert db.undrop_table("dropped").get("kept")["plain:"] == b"kept"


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
    with tarfile.open(STORES / f"format-{version}.tar.gz") as tar:
        tar.extractall(tmp_path, filter="data")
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
        assert not db.verify().problems


if __name__ == "__main__":
    write_store(STORES / f"format-{FORMAT_VERSION}.tar.gz")
