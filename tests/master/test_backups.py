import os
import shutil
import tarfile
from datetime import UTC, datetime, timedelta

import pytest

import tabletdb
from tests.storage.test_damage import file_holding, flip
from tests.storage.test_stored_formats import STORES
from tests.support.serve import Serve, wait_until


def cells(table):
    return [(row.key, row.cells()) for row in table.scan(versions="all")]


def filled(db, name):
    table = db.create_table(name, ["f"], ["m"])
    with table.batch() as batch:
        for number in range(400):
            batch.put(f"{'az'[number % 2]}{number:04}", {"f:": os.urandom(500)})
    return table


def test_a_backup_is_incremental_and_outlives_its_cluster(db, table_id, tmp_path):
    url = str(tmp_path / "backup")
    with Serve(tmp_path / "data") as serve, tabletdb.connect(serve.address) as source:
        table = filled(source, "t")
        first = source.backup("t", url)
        assert first.copied_bytes == first.bytes > 200_000
        table.put("a0000", {"f:": "changed"})
        source.split("t", "z0200")
        second = source.backup("t", url)
        assert 0 < second.copied_bytes < 10_000 < first.bytes <= second.bytes
        assert source.snapshots() == []
        expected = cells(table)
    shutil.rmtree(tmp_path / "data")

    restored = db.restore_backup(url, table_id)
    shutil.rmtree(url)
    assert cells(restored) == expected
    assert [tablet.start for tablet in db.tablets(table_id)] == [b"", b"m", b"z0200"]
    restored.put("b", {"f:": "writable"})


def test_a_damaged_backup_is_never_restored_and_the_next_backup_mends_it(db, table_id, tmp_path):
    secret, table = os.urandom(40), db.create_table(table_id, ["f"])
    table.put("a", {"f:": secret})
    db.backup(table_id, str(tmp_path))
    path, offset = file_holding(tmp_path / "files", secret)
    flip(path, offset)
    assert table.get("a")["f:"] == secret, "a backup shares no bytes with the store"
    with pytest.raises(tabletdb.Damaged, match=path.name):
        db.restore_backup(str(tmp_path), table_id + "-copy")
    assert table_id + "-copy" not in db.tables()
    db.backup(table_id, str(tmp_path))
    assert db.restore_backup(str(tmp_path), table_id + "-copy").get("a")["f:"] == secret


def test_a_backup_cut_short_does_not_exist(db, table_id, tmp_path):
    filled(db, table_id)
    (tmp_path / "files").write_text("in the way")
    with pytest.raises(tabletdb.FailedPrecondition):
        db.backup(table_id, str(tmp_path))
    with pytest.raises(tabletdb.NotFound, match="no finished backup"):
        db.restore_backup(str(tmp_path), table_id + "-copy")


def test_old_cells_expire_on_arrival_unless_age_rules_are_left_out(db, table_id, tmp_path):
    age = timedelta(hours=1)
    table = db.create_table(table_id, ["f"], max_versions=1, max_age=age)
    now = datetime.now(UTC)
    table.put("expired before", {"f:": ""}, timestamp=now - 2 * age)
    table.put("expires after", {"f:": "hidden"}, timestamp=now - age + timedelta(seconds=3))
    table.put("expires after", {"f:": "newest"}, timestamp=now - age + timedelta(seconds=4))
    db.backup(table_id, str(tmp_path))
    assert datetime.now(UTC) < now + timedelta(seconds=4)
    wait_until(lambda: not table.count())

    with pytest.warns(tabletdb.AgeRuleWarning, match="without_age_rules=True") as caught:
        assert not db.restore_backup(str(tmp_path), table_id + "-aged").count()
    assert caught[0].filename == __file__
    kept = db.restore_backup(str(tmp_path), table_id + "-kept", without_age_rules=True)
    assert [(key, [cell.value for cell in found]) for key, found in cells(kept)] == [(b"expires after", [b"newest"])]


def test_keep_prunes_older_backups_and_only_the_files_that_they_alone_name(db, table_id, tmp_path):
    table, url = db.create_table(table_id, ["f"]), str(tmp_path)
    (tmp_path / "files").mkdir()
    (foreign := tmp_path / "files/notes.txt").write_text("not ours")
    for value in "abc":
        table.put("k", {"f:": value})
        report = db.backup(table_id, url, keep=2)
    assert report.pruned_backups == 1 and report.pruned_files > 0
    older, newer = db.backups(url)
    assert (newer.table, newer.files, newer.bytes) == (table_id, report.files, report.bytes)
    assert db.restore_backup(url, table_id + "-b", at=newer.time - timedelta(microseconds=1)).get("k")["f:"] == b"b"
    with pytest.raises(tabletdb.NotFound, match="the earliest"):
        db.restore_backup(url, table_id + "-a", at=older.time - timedelta(microseconds=1))

    report = db.backup(table_id, url, keep=1)
    assert len([path for path in tmp_path.rglob("*") if path.is_file() and path != foreign]) == report.files + 1
    assert foreign.exists() and cells(db.restore_backup(url, table_id + "-c")) == cells(table)
    with pytest.raises(tabletdb.InvalidArgument, match="keep"):
        db.backup(table_id, url, keep=0)


def test_a_backup_of_the_first_release_is_listed_and_restored_by_its_time(db, table_id, tmp_path):
    with tarfile.open(STORES / "format-1.tar.gz") as tar:
        tar.extractall(tmp_path, filter="data")
    [old] = db.backups(url := str(tmp_path / "backup"))
    assert (old.table, old.files) == ("pages", len(list(tmp_path.glob("backup/files/*"))))
    assert old.time == old.as_of and old.time.year > 2020
    assert db.restore_backup(url, table_id, at=old.time).count() == 4


def test_places_that_would_mix_data_are_refused(db, table_id, tmp_path):
    for name in (table_id, table_id + "-other"):
        db.create_table(name, ["f"])
    db.backup(table_id, str(tmp_path / "one"))
    with pytest.raises(
        tabletdb.FailedPrecondition, match=f"holds backups of projects/local/instances/local/tables/{table_id}:"
    ):
        db.backup(table_id + "-other", str(tmp_path / "one"))
    with pytest.raises(tabletdb.InvalidArgument, match="absolute path"):
        db.backup(table_id, "relative")
