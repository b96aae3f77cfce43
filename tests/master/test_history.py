"""A clone of a past moment equals what was read then."""

import os
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest

import tabletdb
from tabletdb import FailedPrecondition, Family, InvalidArgument
from tests.support.serve import Serve, wait_until

HOUR = timedelta(hours=1)


def now():
    return datetime.now(UTC)


def cells(table):
    return [(row.key, *cell, cell.visibility) for row in table.scan(versions="all") for cell in row.cells()]


class Moments:
    def __init__(self, db, name):
        self.db, self.name, self.noted = db, name, []

    def note(self, what):
        families = self.db.describe(self.name).families
        self.noted.append((what, now(), families, cells(self.db.table(self.name))))

    def check(self):
        for number, (what, at, families, expected) in enumerate(self.noted):
            clone = self.db.clone_table(self.name, name := f"{self.name}-{number}", at=at)
            assert cells(clone) == expected, what
            assert self.db.describe(name).families == families, what
            self.db.drop_table(name, purge=True)


@pytest.fixture
def moments(db, table_id):
    yield Moments(db, table_id)
    db.drop_table(table_id, purge=True, missing_ok=True)


def fill(table, value, keys="acmqz", columns=("f:a", "f:b")):
    with table.batch() as batch:
        for key in keys:
            batch.put(key, dict.fromkeys(columns, value))


def test_across_deletes_of_every_kind(db, table_id, moments):
    table = db.create_table(table_id, ["f", "g"], ["m"], history=HOUR)
    moments.note("empty")
    fill(table, "1", columns=("f:a", "f:b", "g:a"))
    between = now()
    fill(table, "2")
    table.put("wide", {f"f:{number:040}": "x" for number in range(30_000)})
    table.increment("n", "g:count")
    moments.note("filled")
    table.delete("a")
    table.delete("wide")
    table.delete("c", ["g"])
    table.delete("m", ["f:a"])
    table.delete("q", ["f:b"], since=between)
    table.put("wide", {"f:again": "y"})
    moments.note("deleted")
    table.delete_rows(start="b", stop="r")
    moments.note("rows deleted")
    with table.begin_load(replace=True) as load:
        for key in "bn":
            load.put(key, {"f:a": "loaded"})
    moments.note("loaded")
    table.truncate()
    db.compact(table_id)
    moments.check()


def test_across_rules_families_groups_and_labels(db, table_id, moments):
    table = db.create_table(table_id, {"f": Family(max_versions=1), "g": Family()}, history=HOUR)
    for value in "123":
        fill(table, value, columns=("f:a", "g:a"))
    table.put("a", {"g:secret": "s"}, visibility="staff")
    moments.note("versions hidden")
    db.alter_table(table_id, rules={"f": Family(max_versions=3)}, groups={"g": "apart"})
    fill(table, "4", columns=("f:a", "g:a"))
    moments.note("relaxed and regrouped")
    db.alter_table(table_id, drop="g")
    moments.note("dropped")
    db.alter_table(table_id, add=["g"], rules={"f": Family(max_versions=1)})
    fill(table, "5", "a", ["g:a"])
    db.compact(table_id)
    moments.note("created again, and purged")
    moments.check()

    _, at, _, expected = moments.noted[0]
    clone = db.clone_table(table_id, name := f"{table_id}-relaxed", at=at)
    db.alter_table(name, rules={"f": Family()})
    assert cells(clone) == expected
    db.drop_table(name, purge=True)


def test_across_splits_merges_and_moves_of_a_table_that_had_rows_before_its_history(db, table_id, moments):
    table = db.create_table(table_id, ["f"], ["m"])
    fill(table, "before")
    db.alter_table(table_id, history=HOUR)
    moments.note("turned on")
    for step, key in (db.split, "c"), (db.merge, "m"), (db.split, "q"), (db.merge, "c"):
        step(table_id, key)
        fill(table, f"{step.__name__} {key}")
        table.delete(key)
        moments.note(f"{step.__name__} {key}")
    for server in db.servers():
        db.move(table_id, "a", server.address)
        fill(table, server.address)
    moments.note("moved")
    assert db.describe(table_id).history == HOUR
    moments.check()


def test_a_clone_is_a_table_of_its_own(db, table_id, tmp_path):
    table = db.create_table(table_id, {"f": Family(max_versions=2, group="apart")}, ["m"], history=HOUR)
    fill(table, "1")
    at, then = now(), cells(table)
    fill(table, "2")
    present, expected = db.clone_table(table_id, f"{table_id}-now"), cells(table)
    past = db.clone_table(table_id, name := f"{table_id}-past", at=at)
    db.drop_table(table_id, purge=True)
    assert (cells(present), db.describe(name).history) == (expected, None)

    db.create_snapshot(name, table_id)
    db.backup(name, str(tmp_path))
    copies = [db.clone_table(name, f"{name}-2"), db.restore_backup(str(tmp_path), f"{name}-3"), db.snapshot(table_id)]
    db.alter_table(name, history=HOUR)
    at = now()
    past.truncate()
    copies.append(db.clone_table(name, f"{name}-4", at=at))
    assert [cells(each) for each in copies] == [then] * 4
    db.delete_snapshot(table_id)
    for each in (f"{table_id}-now", name, f"{name}-2", f"{name}-3", f"{name}-4"):
        db.drop_table(each, purge=True)


def test_times_and_windows_that_cannot_be_are_refused(db, table_id, moments):
    for window in timedelta(milliseconds=999), timedelta(days=30, seconds=1):
        with pytest.raises(InvalidArgument, match="1 second to 30 days"):
            db.create_table(table_id, ["f"], history=window)
    fill(db.create_table(table_id, ["f"]), "1")
    before, new = now(), f"{table_id}-new"
    with pytest.raises(FailedPrecondition, match="keeps no history"):
        db.clone_table(table_id, new, at=before)
    db.alter_table(table_id, history=HOUR)
    with pytest.raises(InvalidArgument, match="is in the future"):
        db.clone_table(table_id, new, at=datetime.max.replace(tzinfo=UTC))
    with pytest.raises(InvalidArgument, match="the earliest time kept is") as refusal:
        db.clone_table(table_id, new, at=before)
    earliest = datetime.fromisoformat(str(refusal.value).split()[-1])
    assert cells(db.clone_table(table_id, new, at=earliest)) == cells(db.table(table_id))
    db.drop_table(new, purge=True)
    db.alter_table(table_id, history=False)
    db.alter_table(table_id, history=HOUR)
    with pytest.raises(InvalidArgument, match="does not reach back"):
        db.clone_table(table_id, new, at=earliest)
    assert new not in db.tables()


@pytest.mark.slow
def test_across_killed_processes_but_not_across_a_repair(tmp_path):
    with Serve(tmp_path, "--servers", "2") as serve, tabletdb.connect(serve.address) as db:
        table, moments = db.create_table("t", ["f"], ["m"], history=HOUR), Moments(db, "t")
        for role in "tabletserver", "master":
            fill(table, role)
            moments.note(f"before the {role} was killed")
            os.kill(serve.pids(role)[0], signal.SIGKILL)
        db.alter_table("t", add=["g"])
        moments.check()

        table.put("b", {"f:a": "to be damaged"})
        table.put("d", {"f:a": "after"})
        serve.kill_all()
        [log] = (path for path in tmp_path.glob("logs/*/0*") if b"to be damaged" in path.read_bytes())
        log.write_bytes(log.read_bytes().replace(b"to be damaged", b"TO BE DAMAGED"))
        serve.start()
        with pytest.raises(tabletdb.Damaged):
            table.get("a")
        db.repair("t", "a")
        with pytest.raises(InvalidArgument, match="does not reach back"):
            moments.check()
        moments.noted.clear()
        moments.note("repaired")
        db.merge("t", "m")
        fill(table, "merged")
        moments.note("merged")
        moments.check()
        assert not db.verify().problems


@pytest.mark.slow
def test_old_bases_and_entries_leave_the_store(tmp_path):
    def stored_bytes():
        try:
            return sum(path.stat().st_size for path in tmp_path.glob("tablets/[1-9]*/*"))
        except FileNotFoundError:
            return stored_bytes()

    with Serve(tmp_path) as serve, tabletdb.connect(serve.address) as db:
        table = db.create_table("t", {"f": Family(max_versions=1)}, history=timedelta(seconds=2))
        first, deadline, written = now(), time.monotonic() + 5, 0
        while time.monotonic() < deadline:
            table.put("a", {"f:a": (value := os.urandom(200_000))})
            at, written = now(), written + len(value)
            table.put("a", {"f:a": "small"})
            assert db.clone_table("t", "clone", at=at).get("a")["f:a"] == value
            db.drop_table("clone", purge=True)
        assert written > 400_000
        wait_until(lambda: stored_bytes() < 100_000, 120)
        db.alter_table("t", history=HOUR)
        with pytest.raises(InvalidArgument, match="does not reach back"):
            db.clone_table("t", "clone", at=first)
        assert db.clone_table("t", "clone", at=now()).get("a")["f:a"] == b"small"
        assert not db.verify().problems


def test_a_clone_without_age_rules_keeps_what_was_visible_then_and_no_more(db, table_id, moments):
    table = db.create_table(table_id, {"f": Family(max_age=HOUR)}, history=HOUR)
    table.put("hidden", {"f:a": "1"}, timestamp=now() - 2 * HOUR)
    table.put("aging", {"f:a": "1"}, timestamp=now() - HOUR + timedelta(seconds=0.5))
    at = now()
    wait_until(lambda: not table.get("aging"))
    db.compact(table_id)
    whole = db.clone_table(table_id, f"{table_id}-all", at=at, without_age_rules=True)
    assert [row.key for row in whole.scan()] == [b"aging"]
    assert not cells(db.clone_table(table_id, f"{table_id}-aged", at=at))
    for suffix in "all", "aged":
        db.drop_table(f"{table_id}-{suffix}", purge=True)


def test_a_table_that_is_brought_back_starts_its_history_anew(db, table_id, moments):
    fill(db.create_table(table_id, ["f"], ["m"], history=HOUR), "1")
    before = now()
    db.drop_table(table_id)
    db.undrop_table(table_id)
    moments.note("brought back")
    fill(db.table(table_id), "2")
    moments.check()
    with pytest.raises(InvalidArgument, match="does not reach back"):
        db.clone_table(table_id, f"{table_id}-new", at=before)
