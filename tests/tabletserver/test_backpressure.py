"""What the cluster does by itself, on real processes."""

import os
import random
import shutil
import threading
from datetime import UTC, datetime, timedelta

import pytest

import tabletdb
from tests.support.serve import Serve, wait_until

MB = 1 << 20


def stored_bytes(directory):
    total = 0
    for folder, _, names in os.walk(directory):
        for name in names:
            try:
                total += os.stat(os.path.join(folder, name)).st_size
            except FileNotFoundError:
                continue
    return total


def write(table, keys, size=1000, **options):
    with table.batch(**options) as batch:
        for key in keys:
            batch.put(key, {"f:": os.urandom(size)})


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upkeep") / "data"
    arguments = "--servers", "2", "--split-size", "1MB", "--log-cap", "16MB"
    with Serve(folder, *arguments) as serve, tabletdb.connect(serve.address) as db:
        yield serve, db


def test_a_growing_table_splits_spreads_and_leaves_nothing_behind_when_dropped(small):
    serve, db = small
    # A long shared prefix and an outlier, which halving the key space would not get past.
    keys = [b"\x00", *(b"p" * 300 + b"%06d" % number for number in range(6000))]
    table = db.create_table("growing", ["f"])
    write(table, keys)
    wait_until(lambda: all(0 < tablet.bytes < 1.5 * MB for tablet in db.tablets("growing")))
    tablets = db.tablets("growing")
    assert min(tablet.bytes for tablet in tablets) > MB // 5, "each was cut near its middle"
    assert len({tablet.server for tablet in tablets}) == 2
    assert [row.key for row in table.scan()] == keys
    db.drop_table("growing", purge=True)
    wait_until(lambda: stored_bytes(serve.data / "tablets") < MB // 10)


def test_hidden_and_deleted_cells_and_the_log_give_their_space_back_unasked(small):
    serve, db = small
    keys = [b"%03d" % number for number in range(200)]
    tables = {
        "versions": db.create_table("versions", ["f"], max_versions=1),
        "aged": db.create_table("aged", ["f"], max_age=timedelta(hours=1)),
        "deleted": db.create_table("deleted", ["f"]),
        "dropped": db.create_table("dropped", ["f", "g"]),
    }
    for _ in range(4):
        for name, table in tables.items():
            write(table, keys, timestamp=datetime.now(UTC) - timedelta(hours=2) if name == "aged" else None)
    tables["deleted"].truncate()
    db.alter_table("dropped", drop="f")
    wait_until(lambda: all(db.tablets(name)[0].bytes < 1000 for name in ("aged", "deleted", "dropped")), 120)
    wait_until(lambda: db.tablets("versions")[0].bytes < 250_000, 120)
    wait_until(lambda: stored_bytes(serve.data / "tablets") < 300_000, 120)
    wait_until(lambda: stored_bytes(serve.data / "logs") < 3 * MB)
    assert [len(row.versions("f:")) for row in tables["versions"].scan(versions="all")] == [1] * len(keys)


def test_compact_leaves_no_trace_of_a_deleted_value_in_the_table_files(small, table_id):
    serve, db = small
    table, secret = db.create_table(table_id, ["f"]), os.urandom(40)
    table.put("a", {"f:": secret})
    table.put("b", {"f:": "kept"})
    table.delete("a")
    db.compact(table_id)
    files = [path.read_bytes() for path in (serve.data / "tablets" / str(db.tablets(table_id)[0].id)).glob("*.ldb")]
    assert any(b"kept" in data for data in files)
    assert not any(secret in data for data in files)


def test_working_copies_deleted_under_a_running_server_cost_nothing(small, table_id):
    serve, db = small
    table = db.create_table(table_id, ["f"])
    write(table, [b"a", b"b"])
    for folder in (serve.data / "working").glob("tabletserver-*"):
        shutil.rmtree(folder, ignore_errors=True)
    write(table, [b"c"])
    db.compact(table_id)
    assert [row.key for row in table.scan()] == [b"a", b"b", b"c"]
    assert "reloaded" in [event.kind for event in db.tablets(table_id)[0].events]


def test_a_hot_tablet_is_split_where_its_requests_divide(db, table_id):
    table = db.create_table(table_id, ["f"])
    write(table, [b"%04d" % number for number in range(4000)], size=10)
    done = threading.Event()

    def read_the_top_tenth():
        rng = random.Random(1)
        while not done.is_set():
            list(table.scan(start=b"%04d" % rng.randrange(3600, 3950), limit=50))

    reader = threading.Thread(target=read_the_top_tenth)
    reader.start()
    try:
        lower, upper = wait_until(lambda: (tablets := db.tablets(table_id))[1:] and tablets[:2], 120)
    finally:
        done.set()
        reader.join()
    assert b"3750" < upper.start < b"3900"
    assert any("hot" in event.detail for event in lower.events)
