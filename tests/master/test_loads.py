"""Bulk loads as the servers see them: what is taken, what counts, and what is collected."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from tabletdb import Family
from tabletdb.protocol.errors import (
    Damaged,
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    NotServed,
    Unavailable,
)
from tabletdb.storage.layout import load_origin
from tabletdb.storage.load_files import HEADER
from tests.support.cluster import Cluster
from tests.support.raw_loads import RawLoad, file_of
from tests.support.serve import wait_until

ROWS = [b"a", b"g", b"m", b"t", b"z"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # A paused server holds a load up, and must not be replaced meanwhile.
    with Cluster(tmp_path_factory.mktemp("loads"), masters=2, session_timeout=60) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def db(cluster):
    with cluster.connect() as db:
        wait_until(lambda: len(db.servers()) == 2)
        yield db


@pytest.fixture
def channel(cluster):
    with grpc.insecure_channel(cluster.servers[0].address) as channel:
        yield channel


@pytest.fixture
def table(db, table_id):
    yield db.create_table(table_id, {"f": Family(), "n": Family(aggregate="sum"), "other": Family()}, [b"m"])
    db.drop_table(table_id, missing_ok=True, purge=True)


@pytest.fixture
def load(channel, table, table_id):
    return RawLoad(channel, table_id)


def values(table):
    return {row.key: row["f:"] for row in table.scan()}


def files_of(cluster, load):
    return sorted(Path(cluster.store).glob(load_origin(load.id).prefix + "*"))


def records(db, kind):
    return [json.loads(row["record:"]) for row in db.table("METADATA").scan(prefix=f"{kind}/")]


def test_the_named_files_count_in_their_order_and_nothing_does_before_the_commit(cluster, db, table, load):
    table.put(b"a", {"f:": b"put"})
    first, second = load.upload(file_of(ROWS, b"first")), load.upload(file_of([b"g", b"m"], b"second"))
    load.upload(file_of([b"retried"]))
    assert values(table) == {b"a": b"put"}
    assert len(files_of(cluster, load)) == 3
    load.commit(second, first, second)
    assert values(table) == dict.fromkeys(ROWS, b"first") | {b"g": b"second", b"m": b"second"}
    assert not any("load_files" in tablet or "attached" in tablet["checkpoint"] for tablet in records(db, "tablet"))
    wait_until(lambda: not files_of(cluster, load))
    assert not db.verify().problems


def test_a_commit_that_names_an_unknown_file_or_a_dropped_family_adds_nothing(db, table_id, table, load):
    good, doomed = load.upload(file_of(ROWS)), load.upload(file_of(ROWS, family=3))
    with pytest.raises(InvalidArgument, match="no file 'made-up' was uploaded"):
        load.commit(good, "made-up")
    db.alter_table(table_id, drop=["other"])
    with pytest.raises(FailedPrecondition, match="family that has since been dropped"):
        load.commit(good, doomed)
    assert not values(table)
    load.commit(good)
    assert list(values(table)) == ROWS


def test_bad_files_are_refused_with_the_cause_and_are_not_stored(cluster, load):
    good = file_of(ROWS)
    for data, fields, error, cause in [
        (good, {"crc32c": 1}, InvalidArgument, "checksum"),
        (good, {"table_id": load.table_id + 1}, FailedPrecondition, "another table"),
        (good, {"load": "999999-0123456789abcdef"}, NotFound, "has no load"),
        (good, {"load": "../.."}, NotFound, "has no load"),
        (HEADER, {}, InvalidArgument, "empty"),
        (good[:-1], {}, InvalidArgument, "malformed at byte"),
        (file_of([b"b", b"a"]), {}, InvalidArgument, "out of order"),
        (file_of([b"k" * 4097]), {}, InvalidArgument, "row key"),
        (file_of(ROWS, family=0), {}, NotFound, "no column family with the id 0"),
        (file_of(ROWS, family=9), {}, NotFound, "no column family with the id 9"),
        (file_of(ROWS, family=2), {}, InvalidArgument, "'n' is an aggregate"),
        (file_of(ROWS, visibility=b"a&"), {}, InvalidArgument, "malformed at its end"),
    ]:
        with pytest.raises(error, match=cause):
            load.upload(data, **fields)
    assert not list(Path(cluster.store).glob("tablets/999999/*")) + files_of(cluster, load)


def test_a_load_needs_a_table_that_takes_writes_and_a_sensible_lease(db, channel, table, table_id):
    db.create_snapshot(table_id, table_id)
    with pytest.raises(FailedPrecondition, match="snapshot is read-only"):
        RawLoad(channel, table_id, kind="snapshots")
    with pytest.raises(FailedPrecondition, match="METADATA is read-only"):
        RawLoad(channel, "METADATA")
    for seconds in (-1, float("nan"), 8 * 24 * 3600):
        with pytest.raises(InvalidArgument, match="lease"):
            RawLoad(channel, table_id, lease_seconds=seconds)


def test_loads_that_expire_are_aborted_or_lose_their_table_are_collected(cluster, db, channel, table, table_id):
    expiring, renewed = (RawLoad(channel, table_id, lease_seconds=1) for _ in range(2))
    aborted = RawLoad(channel, table_id)
    names = {load: load.upload(file_of(ROWS)) for load in (expiring, renewed, aborted)}
    aborted.abort()
    aborted.abort()
    wait_until(lambda: renewed.renew() and not files_of(cluster, expiring) + files_of(cluster, aborted))
    for load in (expiring, aborted):
        with pytest.raises(NotFound, match="aborted, its lease ran out"):
            load.commit(names[load])
    assert files_of(cluster, renewed)
    assert not values(table)
    db.drop_table(table_id)
    assert renewed.id not in [record["id"] for record in records(db, "load")]
    wait_until(lambda: not files_of(cluster, renewed))


def test_a_commit_takes_effect_once_and_cannot_be_undone(table, load):
    name = load.upload(file_of(ROWS))
    load.commit(name, replace=True)
    table.put(b"a", {"f:": b"later"})
    load.commit(name, replace=True)
    with pytest.raises(FailedPrecondition, match="already been committed, with other files"):
        load.commit(name)
    with pytest.raises(FailedPrecondition, match="cannot be aborted"):
        load.abort()
    with pytest.raises(FailedPrecondition, match="takes no more files"):
        load.upload(file_of(ROWS))
    assert values(table) == dict.fromkeys(ROWS, b"loaded") | {b"a": b"later"}


def test_replacing_clears_every_tablet_even_with_no_files(channel, table, table_id, load):
    for row in ROWS:
        table.put(row, {"f:": b"old", "other:": b"old"})
    load.commit(load.upload(file_of([b"b", b"g"])), replace=True)
    assert {row.key: len(row.cells()) for row in table.scan()} == {b"b": 1, b"g": 1}
    RawLoad(channel, table_id).commit(replace=True)
    assert not values(table)


def test_a_load_outlives_its_master_and_is_not_applied_again_by_the_next(cluster, table, load):
    def replace_master():
        (master := cluster.active_master()).kill()
        cluster.active_master()
        master.start().wait_ready()

    def commit():
        try:
            load.commit(name)
        except (NotServed, Unavailable):
            return False
        return True

    name = load.upload(file_of(ROWS))
    replace_master()
    wait_until(commit)
    table.put(b"a", {"f:": b"later"})
    replace_master()
    wait_until(commit)
    assert values(table) == dict.fromkeys(ROWS, b"loaded") | {b"a": b"later"}


def test_a_snapshot_waits_until_a_committed_load_is_whole(cluster, db, table, table_id, load):
    awake, sleeper = cluster.servers
    db.move(table_id, b"", awake.address)
    db.move(table_id, b"m", sleeper.address)
    # Enough that the checkpoint for the snapshot comes before the last is attached.
    rows = [b"a", *(b"t%03d" % number for number in range(100))]
    names = [load.upload(file_of([row], bytes(100_000))) for row in rows]
    with ThreadPoolExecutor() as threads:
        sleeper.pause()
        try:
            with pytest.raises(DeadlineExceeded):
                load.commit(*names, timeout=0.5)
            wait_until(lambda: table.get(b"a"))
            snapshot = load.table.replace("/tables/", "/snapshots/")
            cloning = threads.submit(load.call, "CloneTable", table=load.table, name=snapshot)
        finally:
            sleeper.resume()
        cloning.result()
    assert list(values(db.snapshot(table_id))) == rows


def test_tablets_split_move_and_merge_while_loads_are_attached(cluster, db, channel, table, table_id):
    rows = [b"%c%04d" % (letter, number) for letter in b"agmtz" for number in range(500)]

    def reshape():
        for server in cluster.servers:
            db.split(table_id, b"g0250")
            db.move(table_id, b"g0250", server.address)
            db.merge(table_id, b"g0250")

    with ThreadPoolExecutor() as threads:
        reshaping, round_number = threads.submit(reshape), 0
        while not reshaping.done():
            value, load = b"%0200d" % (round_number := round_number + 1), RawLoad(channel, table_id)
            load.commit(load.upload(file_of(rows[::2], value)), load.upload(file_of(rows[1::2], value)), replace=True)
            assert {row.key: [cell.value for cell in row.cells()] for row in table.scan()} == {r: [value] for r in rows}
        reshaping.result()
    assert not db.verify().problems


def test_a_committed_load_finishes_after_an_undrop(cluster, db, table, table_id, load):
    names = [load.upload(file_of(rows)) for rows in ([b"a"], [b"t"])]
    [held_up] = (path for path in files_of(cluster, load) if path.name.endswith(names[1]))
    intact = held_up.read_bytes()
    held_up.write_bytes(intact.replace(b"loaded", b"LOADED"))
    with pytest.raises(Damaged):
        load.commit(*names)
    wait_until(lambda: files_of(cluster, load) == [held_up])
    db.drop_table(table_id)
    held_up.write_bytes(intact)
    db.undrop_table(table_id)
    wait_until(lambda: list(values(table)) == [b"a", b"t"])


def test_a_damaged_file_stops_only_the_tablets_that_need_it_until_they_are_repaired(cluster, db, table, table_id, load):
    names = [load.upload(file_of(rows)) for rows in ([b"a"], [b"t"], [b"z"])]
    [damaged] = (path for path in files_of(cluster, load) if path.name.endswith(names[1]))
    damaged.write_bytes(damaged.read_bytes().replace(b"loaded", b"LOADED"))
    with pytest.raises(Damaged, match=f"is committed, but cannot finish while tablet .*{damaged.name} is damaged"):
        load.commit(*names)
    assert table.get(b"a")
    db.repair(table_id, b"t")
    load.commit(*names)
    assert list(values(table)) == [b"a", b"z"]
    assert not db.verify().problems
