"""The client as its users meet it, against real servers."""

import asyncio
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import tabletdb
from tabletdb import FailedPrecondition, Family, InvalidArgument, Mutation, NotFound, filters
from tests.support.process import free_port

T1, T2, T3 = (datetime(2030, 1, day, microsecond=7, tzinfo=UTC) for day in (1, 2, 3))


@pytest.fixture
def table(db, table_id):
    return db.create_table(table_id, ["f", "g"], splits=["m"])


def keys(rows):
    return [row.key.decode() for row in rows]


def fill(table, names):
    with table.batch() as batch:
        for name in names:
            batch.put(name, {"f:a": name})


def test_a_row_reads_back_as_it_was_put(table):
    table.put("é", {"f:a": "é", b"f:\xff": b"\x00", "g:": ""})
    row = table.get("é")
    assert row.key == row["f:a"] == "é".encode()
    assert row[b"f:\xff"] == b"\x00"
    assert row.family("f") == {b"a": "é".encode(), b"\xff": b"\x00"}
    assert "g:" in row and "g:x" not in row
    assert pickle.loads(pickle.dumps(row)) == row
    assert table.get("absent") is None

    table.put("copy", row)
    assert dict(table.get("copy")) == dict(row)
    assert table.get("copy") != row


def test_versions_and_times(table):
    for time in (T1, T2, T3):
        table.put("k", {"f:a": str(time.day)}, timestamp=time)
    assert table.get("k").versions("f:a") == [(T3, b"3")]
    assert table.get("k", versions=2).versions("f:a") == [(T3, b"3"), (T2, b"2")]
    assert table.get("k", versions="all") == {"f:a": b"3"}
    assert table.get("k", since=T1, until=T3) == {"f:a": b"2"}
    assert table.get("k", filter=filters.value_equals("1")) is None
    table.delete("k", "f:a", since=T2, until=T3)
    assert [version.timestamp for version in table.get("k", versions="all").versions("f:a")] == [T3, T1]


def test_scans_cross_tablets(table):
    fill(table, ["a", "ab", "b", "m", "ma", "z"])
    assert keys(table.scan()) == ["a", "ab", "b", "m", "ma", "z"]
    assert keys(table.scan(start="ab", stop="ma")) == ["ab", "b", "m"]
    assert keys(table.scan(start="ab", stop="ma", reverse=True)) == ["m", "b", "ab"]
    assert keys(table.scan(reverse=True, limit=4)) == ["z", "ma", "m", "b"]
    assert keys(table.scan(prefix="m", start="m0")) == ["ma"]
    assert keys(table.scan(prefix="m", stop="c")) == keys(table.scan(limit=0)) == []
    assert (table.count(), table.count(prefix="a"), table.count(columns="g")) == (6, 2, 0)
    assert keys(table.get_many(["z", "nope", "a", "z"])) == ["z", "a"]
    assert table.get_many([]) == []
    assert table.delete_rows(start="ab", stop="ma") == 3
    assert keys(table.scan()) == ["a", "ma", "z"]
    assert (table.truncate(), table.count()) == (3, 0)


def test_many_keys_and_the_longest_key(table):
    names = [f"{chr(97 + n % 26)}{n}" for n in range(2500)] + ["z" * 4096]
    fill(table, names)
    assert keys(table.get_many(names)) == names
    assert keys(table.scan(prefix=names[-1])) == keys([table.get(names[-1])]) == names[-1:]


def test_deletes_and_mutations(table):
    table.put("k", {"f:a": "1", "f:b": "2", "g:a": "3"})
    assert table.get("k", columns=["f", "f:a"]).cells() == table.get("k", columns="f").cells()
    table.delete("k", ["f:a", "g"])
    assert table.get("k") == {"f:b": b"2"}
    table.mutate("k", Mutation().delete().put({"g:new": "4"}))
    assert table.get("k") == {"g:new": b"4"}
    table.delete("k")
    assert table.get("k") is None


def test_read_modify_write(table):
    assert (table.increment("k", "f:n"), table.increment("k", "f:n", -5)) == (1, -4)
    assert table.get("k")["f:n"] == tabletdb.counter(-4)
    assert (table.get("k").counter("f:n"), table.get("k").counter("f:absent")) == (-4, 0)
    assert (table.append("k", "f:s", "a"), table.append("k", "f:s", "b")) == (b"a", b"ab")
    with pytest.raises(FailedPrecondition):
        table.increment("k", "f:s")
    with pytest.raises(InvalidArgument, match="row 'k', column 'f:s'"):
        table.get("k").counter("f:s")


def test_check_and_put_looks_only_at_the_newest_version(table):
    steps = [(None, "1"), (None, "x"), ("1", ""), ("1", "x"), (None, "x"), ("", "2"), ("", "x")]
    outcomes = [table.check_and_put("k", "f:a", expected, {"f:a": new}) for expected, new in steps]
    assert outcomes == [new != "x" for _, new in steps]
    assert table.get("k") == {"f:a": b"2"}


def test_aggregate_families(db, table_id):
    table = db.create_table(table_id, {kind: Family(aggregate=kind) for kind in ("sum", "min", "max")})
    with table.batch() as batch:
        for kind in ("sum", "min", "max"):
            table.add("k", f"{kind}:n", -2, timestamp=T1)
            batch.add("k", f"{kind}:n", 7, timestamp=T1)
    assert [table.get("k").counter(f"{kind}:n") for kind in ("sum", "min", "max")] == [5, -2, 7]
    assert db.describe(table_id).families["min"].aggregate == "min"


def test_every_filter(table):
    table.put("k", {"f:a": "old"}, timestamp=T1)
    table.put("k", {"f:a": "1", "f:b": "2", "g:a": "3"}, timestamp=T2)
    everything = ["1", "old", "2", "3"]
    for row_filter, expected in [
        (filters.pass_all(), everything),
        (filters.block_all(), []),
        (filters.key_regex("k.*"), everything),
        (filters.key_regex("x"), []),
        (filters.sample(1 - 1e-12), everything),
        (filters.family_regex("g|h"), ["3"]),
        (filters.qualifier_regex("[b-z]"), ["2"]),
        (filters.columns(["g", "f:b"]), ["2", "3"]),
        (filters.column_range("f", "a", "b"), ["1", "old"]),
        (filters.column_range("f", "a", "b", include_start=False, include_stop=True), ["2"]),
        (filters.timestamp_range(until=T2), ["old"]),
        (filters.value_regex("o.*"), ["old"]),
        (filters.value_range("2", "4"), ["2", "3"]),
        (filters.value_bitmask(b"\x01"), ["1", "3"]),
        (filters.skip_cells(1) & filters.first_cells(2), ["old", "2"]),
        (filters.newest() & filters.strip_values(), ["", "", ""]),
        (filters.columns("g") | filters.value_equals("3"), ["3", "3"]),
        (filters.where(filters.value_equals("old")), everything),
        (filters.condition(filters.value_equals("new"), filters.pass_all(), filters.columns("g")), ["3"]),
        ((filters.columns("g") & filters.sink() | filters.pass_all()) & filters.block_all(), ["3"]),
    ]:
        row = table.get("k", versions="all", filter=pickle.loads(pickle.dumps(row_filter)))
        assert [cell.value.decode() for cell in (row.cells() if row else [])] == expected, row_filter
    assert table.get("k", columns="g", filter=filters.label("mark")).cells()[0].labels == ("mark",)


def test_mistakes_are_named_and_change_nothing(db, table):
    def nested(depth):
        return filters.where(nested(depth - 1)) if depth > 1 else filters.pass_all()

    table.put("k", {"f:a": "1"})
    for mistake, error, complaint in [
        (lambda: table.put("k", {"f:a": "2", "nope:a": "2"}), NotFound, "no column family 'nope'"),
        (lambda: table.get("k", columns=["f", "nope:a"]), NotFound, "no column family 'nope'"),
        (lambda: list(table.scan(columns="nope")), NotFound, "no column family 'nope'"),
        (lambda: db.table("absent").get("k"), NotFound, "absent"),
        (lambda: db.table("absent").count(limit=0), NotFound, "absent"),
        (lambda: db.table("a/b"), InvalidArgument, "not valid"),
        (lambda: table.put("k", {"f:a": "2"}, timestamp=1700000000), InvalidArgument, "datetime with a time zone"),
        (lambda: table.put("k", {"f:a": "2"}, timestamp=datetime(2030, 1, 1)), InvalidArgument, "time zone"),
        (lambda: table.scan(start="b", stop="a", reverse=True), InvalidArgument, "must be below"),
        (lambda: table.scan(limit=-1), InvalidArgument, "limit"),
        (lambda: table.scan(versions=0), InvalidArgument, "versions"),
        (lambda: table.scan(since=T2, until=T1), InvalidArgument, "must be after"),
        (lambda: table.scan(filter="f:a"), InvalidArgument, "tabletdb.filters"),
        (lambda: table.scan(colums=["f"]), TypeError, "colums"),
        (lambda: table.delete("k", []), InvalidArgument, "columns is empty"),
        (lambda: table.delete("k", since=T1), InvalidArgument, "family:qualifier"),
        (lambda: table.delete("k", "f:a", until=datetime.fromtimestamp(0, UTC)), InvalidArgument, "must be after"),
        (lambda: table.delete_rows(prefix=""), InvalidArgument, "truncate"),
        (lambda: table.increment("k", "f:n", 1.5), InvalidArgument, "whole number"),
        (lambda: table.increment("k", "f:n", 1 << 63), InvalidArgument, "64 bits"),
        (lambda: table.check_and_put("k", "f:a", bytes(8193), {"f:a": "2"}), InvalidArgument, "limit is 8,192"),
        (lambda: table.get(""), InvalidArgument, "non-empty"),
        (lambda: filters.value_regex("x" * 20_481), InvalidArgument, "limit is 20,480"),
        (lambda: nested(21), InvalidArgument, "limit is 20"),
        (lambda: filters.newest() and filters.sink(), TypeError, "&"),
        (lambda: tabletdb.connect("localhost"), InvalidArgument, "HOST:PORT"),
    ]:
        with pytest.raises(error, match=complaint):
            mistake()
    assert [row.versions("f:a")[0].value for row in table.scan(versions="all")] == [b"1"]
    assert len(table.get("k", versions="all").cells()) == 1


def test_a_cell_larger_than_a_message(table):
    value = bytes(range(256)) * 40_000
    table.put("k", {"f:a": value, "f:b": "after"})
    assert table.get("k") == {"f:a": value, "f:b": b"after"}


def test_a_batch_keeps_each_rows_order(table):
    with table.batch() as batch:
        for turn in range(40):
            for key in "az":
                batch.delete(key)
                batch.put(key, {f"f:{turn}": bytes(100_000)})
    assert batch.written == 160
    assert [list(row) for row in table.scan()] == [["f:39"], ["f:39"]]


def test_a_batch_raises_what_failed(table):
    with (
        pytest.raises(tabletdb.BatchError, match=r"'nope'.*row 'x' failed; 2 written") as caught,
        table.batch() as batch,
    ):
        for key, column in (("a", "f:a"), ("x", "nope:a"), ("z", "f:a")):
            batch.put(key, {column: "v"})
    assert [(key, type(error)) for key, error in caught.value.failures] == [(b"x", NotFound)]
    assert keys(table.scan()) == ["a", "z"]
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_block_that_raises_sends_nothing_more(table):
    with pytest.raises(ZeroDivisionError), table.batch() as batch:
        batch.put("sent", {"f:a": "v"})
        batch.flush()
        batch.put("unsent", {"f:a": "v"})
        raise ZeroDivisionError
    with pytest.raises(FailedPrecondition, match="closed"):
        batch.put("late", {"f:a": "v"})
    assert (keys(table.scan()), batch.written) == (["sent"], 1)


def test_threads_share_a_client(table):
    with ThreadPoolExecutor(8) as pool:
        counts = pool.map(lambda _: table.increment("k", "f:n"), range(400))
    assert sorted(counts) == list(range(1, 401))


def test_asyncio_has_the_same_api(server, table):
    async def use():
        async with tabletdb.aio.connect(server.address) as db:
            same = db.table(table.name)
            counts = await asyncio.gather(*(same.increment("k", "f:n") for _ in range(300)))
            assert sorted(counts) == list(range(1, 301))
            async with same.batch() as batch:
                await batch.put("z", {"f:a": "v"})
            assert [row.key async for row in same.scan()] == [b"k", b"z"]
            assert [batch.num_rows async for batch in same.scan().to_batches()] == [1, 1]
        with pytest.raises(FailedPrecondition, match="closed"):
            await same.get("k")

    asyncio.run(use())
    for name, for_asyncio_only in (("Client", {"open"}), ("Table", set()), ("Batch", set())):
        methods = [{m for m in dir(getattr(api, name)) if m[0] != "_"} for api in (tabletdb, tabletdb.aio)]
        assert methods[0] == methods[1] - for_asyncio_only


def test_tables_are_described_altered_and_dropped(db, table_id):
    table = db.create_table(table_id, ["f", "old"], max_versions=2, max_age=timedelta(days=7))
    assert table_id in db.tables()
    assert db.describe(table_id).families["f"].rule == "delete if older than 7 days, or beyond the newest 2"
    with pytest.raises(tabletdb.AlreadyExists):
        db.create_table(table_id, ["f"])
    assert db.create_table(table_id, ["f", "old"], exist_ok=True).name == table_id

    info = db.alter_table(table_id, add="new", drop="old", rules={"f": Family(max_versions=1)})
    assert {name: (f.max_versions, f.max_age) for name, f in info.families.items()} == {
        "f": (1, None),
        "new": (None,) * 2,
    }
    table.put("k", {"new:a": "v"})
    assert table.get("k", columns="new") == {"new:a": b"v"}

    db.drop_table(table_id)
    db.drop_table(table_id, missing_ok=True)
    with pytest.raises(NotFound):
        table.get("k")


def test_snapshots_and_backups(db, table, tmp_path):
    fill(table, "az")
    assert db.create_snapshot(table.name, table.name).source_table == table.name
    assert db.backup(table.name, str(tmp_path / "backup")).files > 0
    table.delete("a")
    assert table.name in [snapshot.name for snapshot in db.snapshots()]
    assert keys(db.snapshot(table.name).scan()) == ["a", "z"]
    assert keys(db.restore_snapshot(table.name, table.name + "-1").scan()) == ["a", "z"]
    assert keys(db.restore_backup(str(tmp_path / "backup"), table.name + "-2").scan()) == ["a", "z"]
    db.delete_snapshot(table.name)
    assert table.name not in [snapshot.name for snapshot in db.snapshots()]


def test_a_scan_goes_on_across_a_split_a_move_and_a_merge(db, table):
    names = [f"{letter}{n:03}" for letter in "az" for n in range(400)]
    with table.batch() as batch:
        for name in names:
            batch.put(name, {"f:a": bytes(10_000)})
    forward, backward = iter(table.scan()), iter(table.scan(reverse=True))
    seen = [next(forward)], [next(backward)]

    db.split(table.name, "a300")
    db.merge(table.name, "m")
    elsewhere = next(s.address for s in db.servers() if s.address != db.tablets(table.name)[1].server)
    db.move(table.name, "z", elsewhere)

    assert [(t.start, t.end) for t in db.tablets(table.name)] == [(b"", b"a300"), (b"a300", b"")]
    assert table.locations()[1].server == elsewhere
    assert keys([*seen[0], *forward]) == keys([*seen[1], *backward])[::-1] == names


def test_a_scan_never_mixes_a_table_with_its_successor(db, table):
    with table.batch() as batch:
        for n in range(400):
            batch.put(f"a{n:03}", {"f:a": bytes(10_000)})
    rows = iter(table.scan())
    next(rows)
    db.drop_table(table.name)
    db.create_table(table.name, ["f"]).put("z", {"f:a": "new"})
    with pytest.raises(NotFound):
        list(rows)
    assert keys(table.scan()) == ["z"]


def test_no_server_is_said_in_one_line():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(tabletdb.Unavailable, match=rf"^no tabletdb server: cannot connect to {address} [^\n]*$"):
        tabletdb.connect(address, timeout=3600)


def test_importing_the_package_loads_nothing_heavy():
    check = "import sys, tabletdb; assert not {'grpc', 'google.protobuf', 'pyarrow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
    assert all(getattr(tabletdb, name) for name in tabletdb.__all__)
