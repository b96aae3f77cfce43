"""Dropping, bringing back and renaming tables, on real processes."""

import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import tabletdb
from tabletdb.protocol.bigtable import admin
from tests.interop.raw import Api, Code, refused
from tests.storage.test_damage import SmallDisk, flip, only_file_holding
from tests.support.cluster import Cluster
from tests.support.serve import Serve, wait_until


@pytest.fixture
def db(server, table_id):
    """In an instance of its own, so that its lists hold nothing else."""
    with tabletdb.connect(server.address, instance=table_id) as db:
        yield db
        for name in db.tables():
            db.drop_table(name, purge=True)


@pytest.fixture
def other(server, table_id):
    """A client that hears of nothing that `db` does."""
    with tabletdb.connect(server.address, instance=table_id) as other:
        yield other


@pytest.fixture
def api(server, table_id):
    api = Api(server.address, f"projects/local/instances/{table_id}")
    with api.channel:
        yield api


def marked(db, name, mark, **options):
    table = db.create_table(name, ["f"], ["m"], **options)
    for key in ("a", "z"):
        table.put(key, {"f:": mark})
    return table


def values(table):
    return {row.key: row["f:"] for row in table.scan()}


def marks(table):
    return {table.get(key)["f:"] for key in ("a", "z")}


def dropped_names(db):
    return [each.name for each in db.dropped_tables()]


def test_drops_of_one_name_come_back_latest_first(db, other):
    for mark in ("first", "second"):
        marked(db, "t", mark)
        assert marks(other.table("t")) == {mark.encode()}
        db.drop_table("t")
    with pytest.raises(tabletdb.NotFound):
        other.table("t").get("a")
    assert (db.tables(), dropped_names(db)) == ([], ["t", "t"])
    db.undrop_table("t").put("b", {"f:": "later"})
    assert values(other.table("t")) == {b"a": b"second", b"b": b"later", b"z": b"second"}
    with pytest.raises(tabletdb.AlreadyExists, match="another name"):
        db.undrop_table("t")
    assert marks(db.undrop_table("t", "older")) == {b"first"}
    with pytest.raises(tabletdb.NotFound, match="no dropped table t"):
        db.undrop_table("t", "third")


def test_a_purge_is_for_good(db):
    marked(db, "t", "dropped")
    db.drop_table("t")
    table = marked(db, "t", "live")
    db.purge_dropped("t")
    assert (dropped_names(db), marks(table)) == ([], {b"live"})
    db.drop_table("t")
    marked(db, "t", "live")
    db.drop_table("t", purge=True)
    assert db.tables() == db.dropped_tables() == []
    with pytest.raises(tabletdb.NotFound):
        db.drop_table("t", purge=True)


def test_the_old_name_does_not_reach_a_renamed_table(db, other, api):
    marked(db, "t", "kept")
    stale = other.table("t")
    assert marks(stale) == {b"kept"} and api.keys() == [b"a", b"z"]
    renamed = db.rename_table("t", "new")
    with pytest.raises(tabletdb.NotFound):
        stale.put("a", {"f:": "by the old name"})
    with refused(Code.NOT_FOUND):
        api.keys()
    marked(db, "t", "successor")
    assert (marks(stale), marks(renamed)) == ({b"successor"}, {b"kept"})
    assert not db.dropped_tables()


def test_clients_go_on_through_a_replace(db, other, api):
    marked(db, "t", "old")
    marked(db, "staged", "new")
    table, seen_new, stop = other.table("t"), threading.Event(), threading.Event()
    # For each writer, its keys, and whether the new table had been seen before each was sent.
    written = {"ours": [], "google": []}

    def write(who, put):
        for number in itertools.count():
            key, is_late = f"{'by'[number % 2]}-{who}-{number}".encode(), seen_new.is_set()
            put(key)
            written[who].append((key, is_late))
            if stop.is_set():
                return

    def read():
        for key in itertools.cycle("az"):
            if table.get(key)["f:"] == b"new":
                seen_new.set()
            else:
                assert not seen_new.is_set()
            if stop.is_set():
                return

    def until(condition):
        wait_until(lambda: any(each.done() for each in running) or all(map(condition, written.values())))

    cell = {"set_cell": {"family_name": "f", "timestamp_micros": -1}}
    with ThreadPoolExecutor() as pool:
        running = [
            pool.submit(write, "ours", lambda key: table.put(key, {"f:": ""})),
            pool.submit(write, "google", lambda key: api.mutate(key, cell)),
            pool.submit(read),
        ]
        try:
            until(lambda keys: len(keys) > 4)
            db.rename_table("staged", "t", replace=True)
            until(lambda keys: sum(is_late for _, is_late in keys) > 4)
        finally:
            stop.set()
        for each in running:
            each.result()
    old, new = values(db.undrop_table("t", "old")), values(table)
    assert old.keys() & new.keys() == {b"a", b"z"}
    for keys in written.values():
        in_new = [key in new for key, _ in keys]
        assert in_new == sorted(in_new) and not in_new[0]
        assert all(key in new if is_late else key in new or key in old for key, is_late in keys)


def test_a_refused_rename_changes_nothing(db):
    tables = marked(db, "t", "t"), marked(db, "guarded", "guarded", deletion_protection=True)
    for old, new, replace, error in [
        ("t", "guarded", False, tabletdb.AlreadyExists),
        ("t", "guarded", True, tabletdb.FailedPrecondition),
        ("guarded", "free", False, tabletdb.FailedPrecondition),
        ("t", "t", True, tabletdb.InvalidArgument),
        ("t", "METADATA", True, tabletdb.AlreadyExists),
        ("METADATA", "t", True, tabletdb.FailedPrecondition),
        ("absent", "t", True, tabletdb.NotFound),
    ]:
        with pytest.raises(error):
            db.rename_table(old, new, replace=replace)
    assert list(map(marks, tables)) == [{b"t"}, {b"guarded"}]
    db.alter_table("guarded", deletion_protection=False)


def test_a_rename_keeps_the_history_and_an_undrop_starts_it_anew(db):
    with marked(db, "t", "x", history=timedelta(hours=1)).changes() as changes:
        first = next(changes)
    with db.rename_table("t", "u").changes(resume=first.token) as changes:
        assert {first.key, next(changes).key} == {b"a", b"z"}
    db.drop_table("u")
    table = db.undrop_table("u")
    with pytest.raises(tabletdb.TabletDBError, match=r"history|earliest"):
        table.changes(resume=first.token)
    table.put("b", {"f:": "x"})
    with table.changes() as changes:
        assert next(changes).key == b"b"


def test_googles_undelete_and_change_stream_config(db, api):
    def update(**table):
        request = {"table": {"name": api.table, **table}, "update_mask": {"paths": ["change_stream_config"]}}
        return api.operation("UpdateTable", admin.Table, **request)

    api.create(change_stream_config={"retention_period": timedelta(days=2)})
    assert db.describe("t").history == timedelta(days=2)
    db.table("t").put("a", {"f:": "kept"})
    api.admin("DeleteTable", name=api.table)
    table = api.operation("UndeleteTable", admin.Table, name=api.table)
    assert table.change_stream_config.retention_period.ToTimedelta() == timedelta(days=2)
    assert api.keys() == [b"a"]
    with refused(Code.NOT_FOUND):
        api.admin("UndeleteTable", name=api.table)
    with refused(Code.INVALID_ARGUMENT, "1 to 7 days"):
        update(change_stream_config={"retention_period": timedelta(days=8)})
    assert not update().HasField("change_stream_config")


def test_an_undrop_has_every_write_after_damage_and_a_restart_of_everything(tmp_path):
    """The damaged tablet cannot be released, so its last write is only in the log of a server that is then killed."""
    secret = os.urandom(40)
    with Serve(tmp_path / "data") as serve, tabletdb.connect(serve.address) as db:
        table = db.create_table("t", ["f"], ["m"])
        table.put("a", {"f:": secret})
        db.compact("t")
        path, offset = wait_until(lambda: only_file_holding(serve.data / "tablets", secret))
        for key in ("b", "z"):
            table.put(key, {"f:": "only in the log"})
        flip(path, offset)
        with pytest.raises(tabletdb.Damaged):
            table.get("a")
        db.drop_table("t")
        serve.kill_all()
        flip(path, offset)
        serve.start()
        assert not db.verify().problems
        assert values(db.undrop_table("t")) == {b"a": secret, b"b": b"only in the log", b"z": b"only in the log"}
        db.drop_table("t")
        db.drop_table("t", purge=True)
        wait_until(lambda: not path.exists())


@pytest.mark.slow
def test_dropped_tables_give_way_to_writes_oldest_first(tmp_path):
    disk = SmallDisk(tmp_path)
    disk.resize(200 << 20)
    with disk.cluster as cluster, cluster.connect() as db:
        for name in ("older", "newer"):
            db.create_table(name, ["f"]).put("a", {"f:": os.urandom(4 << 20)})
            db.drop_table(name)
        table, store = db.create_table("t", ["f"]), tmp_path / "store"
        wait_until(lambda: not any(server.log_bytes > 1 << 20 for server in db.servers()))
        wait_until(lambda: size_of(store) < 10 << 20)
        # A megabyte short of twice the reserve.
        disk.resize(size_of(store) + 2 * SmallDisk.RESERVE - (1 << 20))
        wait_until(lambda: table.put("a", {"f:": ""}) or dropped_names(db) != ["newer", "older"])
        assert dropped_names(db) == ["newer"]
        wait_until(lambda: "tables/older: the store nears its reserve" in cluster.masters[0].log.read_text())


def size_of(directory):
    return sum(os.stat(path).st_size for path in directory.rglob("*") if os.path.isfile(path))


@pytest.mark.slow
def test_a_replace_whose_master_dies_midway_takes_effect_once(tmp_path):
    with Cluster(tmp_path, masters=2, session_timeout=30) as cluster, ThreadPoolExecutor() as pool:
        master, (first, second) = cluster.active_master(), cluster.servers
        with tabletdb.connect(first.address) as db:
            table = marked(db, "t", "old")
            marked(db, "staged", "new")
            db.move("t", "a", first.address)
            db.move("t", "z", second.address)
            second.pause()
            renaming = pool.submit(db.rename_table, "staged", "t", replace=True)
            wait_until(lambda: [tablet.state for tablet in db.tablets("t")] == ["unassigned", "releasing"])
            master.kill()
            second.resume()
            renaming.result()
            assert (marks(table), dropped_names(db)) == ({b"new"}, ["t"])
            assert marks(db.undrop_table("t", "old")) == {b"old"}
            assert not db.verify().problems
