import pickle
import random
import socket
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pyarrow as pa
import pytest

import tabletdb
from tabletdb import Family, InvalidArgument, Mutation, NotFound, Unavailable, filters
from tabletdb.client.mapreduce import Endpoint, TableInputFormat, TableOutputFormat
from tabletdb.client.mapreduce.source import piece_counts
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.ranges import RowRange

KEYS = [b"%05d" % number for number in range(4000)]
EARLY = datetime(2020, 1, 1, tzinfo=UTC)


def fill(db, name, splits):
    table, noise = db.create_table(name, ["f", "g"], splits), random.Random(1)
    with table.batch() as batch:
        for number, key in enumerate(KEYS):
            batch.put(key, {"f:n": "old"}, timestamp=EARLY)
            batch.put(key, {"f:n": str(number), "g:noise": noise.randbytes(200)})
    return table


def rows_of(splits):
    return [row for split in splits for row in pickle.loads(pickle.dumps(split)).read()]


@pytest.fixture(scope="module")
def numbers(db):
    table = fill(db, "format-numbers", ["01000"])
    # A tablet that was moved by hand is left alone by the balancer.
    for start, owner in zip(["", "01000"], db.servers(), strict=True):
        db.move(table.name, start, owner.address)
    return table


def test_splits_follow_tablets_and_subdivide_them(server, db, numbers):
    splits = TableInputFormat(server.address, numbers.name).splits(8)
    assert 8 <= len(splits) <= 10
    assert (splits[0].rows.start, splits[-1].rows.end) == (b"", b"")
    assert all(a.rows.end == b.rows.start for a, b in pairwise(splits))
    tablets = db.tablets(numbers.name)
    for split in splits:
        [tablet] = [t for t in tablets if split.rows.intersect(RowRange(t.start, t.end))]
        assert (split.server, split.host) == (tablet.server, tablet.server.rpartition(":")[0])
        count = len(list(split.read()))
        assert 250 < count < 750
        assert 100 * count < split.bytes < 500 * count


def test_a_size_bound_makes_more_splits(server, numbers):
    source = TableInputFormat(server.address, numbers.name)
    assert len(source.splits(1)) == 2
    assert len(source.splits(1, max_bytes=100_000)) >= 8


def test_piece_counts():
    assert piece_counts([100 << 20], 16, 64 << 20) == [16]
    assert piece_counts([300, 100, 0], 4, 1000) == [3, 1, 1]
    assert piece_counts([0, 0], 4, 1000) == [2, 2]
    assert piece_counts([2500], 1, 1000) == [3]


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, 4000),
        ({"prefix": "01"}, 1000),
        ({"start": "00990", "stop": "03001", "columns": "f:n"}, 2011),
        ({"prefix": "00", "start": "02"}, 0),
        ({"versions": "all", "columns": ["f"]}, 4000),
        ({"until": EARLY + timedelta(days=1)}, 4000),
        ({"filter": filters.key_regex(".*7")}, 400),
        ({"reverse": True, "stop": "02000"}, 2000),
        ({"limit": 1500}, 1500),
        ({"limit": 5, "reverse": True}, 5),
        ({"limit": 0}, 0),
    ],
)
def test_splits_together_equal_the_scan(server, numbers, options, count):
    rows = rows_of(TableInputFormat(server.address, numbers.name, **options).splits(4))
    assert len(rows) == count
    assert rows == list(numbers.scan(**options))


def test_each_row_is_read_once_while_tablets_change(server, db, table_id):
    fill(db, table_id, ["01000", "02000"])
    splits = TableInputFormat(server.address, table_id).splits(4)
    readers = [split.read() for split in splits[::2]]
    keys = [next(reader).key for reader in readers]
    db.merge(table_id, "01000")
    db.split(table_id, "00500")
    db.split(table_id, "03333")
    for tablet in db.tablets(table_id):
        db.move(table_id, tablet.start, next(s.address for s in db.servers() if s.address != tablet.server))
    keys += [row.key for reader in readers for row in reader] + [row.key for row in rows_of(splits[1::2])]
    assert sorted(keys) == KEYS


def test_an_empty_table(server, db, table_id):
    db.create_table(table_id, "f")
    [split] = TableInputFormat(server.address, table_id).splits(4)
    assert list(split.read()) == list(split.read_batches(schema={"key": pa.string()})) == []


def test_batches_keep_rows_that_lack_the_schemas_columns(server, db, table_id):
    table = db.create_table(table_id, ["f", "g"])
    table.put("a", {"f:n": "1", "g:other": "x"})
    table.put("b", {"g:other": "y"})
    table.put("c", {"f:a": "z", "f:n": "3"})

    def read(schema, **options):
        splits = TableInputFormat(server.address, table_id, **options).splits()
        return [tuple(r.values()) for s in splits for b in s.read_batches(schema=schema) for r in b.to_pylist()]

    schema = {"key": pa.string(), "f:n": pa.int64()}
    assert read(schema) == [("a", 1), ("b", None), ("c", 3)]
    assert read({"key": pa.string()}) == [("a",), ("b",), ("c",)]
    assert read(schema, filter=filters.where(filters.columns("g:other"))) == [("a", 1), ("b", None)]
    with pytest.raises(InvalidArgument, match=f"table {table_id}, row 'a', column 'g:other'"):
        read({"g:other": pa.int64()})


def test_mistakes_fail_on_the_driver(server, numbers):
    with pytest.raises(NotFound, match="absent"):
        TableInputFormat(server.address, "absent").splits()
    with pytest.raises(NotFound, match="typo"):
        TableInputFormat(server.address, numbers.name, columns="typo").splits()
    with pytest.raises(InvalidArgument):
        TableInputFormat(server.address, numbers.name, filter=filters.key_regex("(")).splits()
    with pytest.raises(InvalidArgument, match="'prefx' is not a scan option"):
        TableInputFormat(server.address, numbers.name, prefx="a")
    with pytest.raises(NotFound, match="absent"):
        TableOutputFormat(server.address, "absent").prepare()
    with pytest.raises(NotFound, match="no column family 'typo'"):
        TableOutputFormat(server.address, numbers.name, families="typo").prepare()


def test_a_task_says_that_it_cannot_reach_the_address(server, numbers):
    [split, *_] = TableInputFormat(server.address, numbers.name).splits()
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        elsewhere = replace(split, endpoint=replace(split.endpoint, address=address, timeout=0.3))
        with pytest.raises(Unavailable, match=f"a task on .* cannot reach {address}, which the driver did reach"):
            list(elsewhere.read())


def test_the_drivers_environment_travels_with_the_format(server, numbers, monkeypatch):
    monkeypatch.setenv("TABLETDB_ADDRESS", server.address)
    source = TableInputFormat(None, numbers.name, limit=1)
    monkeypatch.delenv("TABLETDB_ADDRESS")
    assert [row.key for row in rows_of(source.splits())] == KEYS[:1]


def test_another_instance(server, table_id):
    endpoint = Endpoint(server.address, instance="other")
    with TableOutputFormat(endpoint, table_id, families="f", create=True).writer() as out:
        out.put("a", {"f:q": "1"})
    assert [row.key for row in rows_of(TableInputFormat(endpoint, table_id).splits())] == [b"a"]
    with pytest.raises(NotFound):
        TableInputFormat(server.address, table_id).splits()


def test_a_repeated_task_adds_no_versions_but_another_job_does(server, db, table_id):
    table = db.create_table(table_id, "f")
    output = TableOutputFormat(server.address, table_id)

    def task(job):
        with pickle.loads(pickle.dumps(job)).writer() as out:
            out.put("a", {"f:put": "1"})
            out.mutate("a", Mutation().delete("f:gone").put({"f:mutate": "2"}))
            out.put_arrow(pa.table({"key": ["a"], "f:arrow": [3]}))
        return [(cell.qualifier, cell.timestamp) for cell in table.get("a", versions="all").cells()]

    assert task(output) == task(output) == [(name, output.timestamp) for name in (b"arrow", b"mutate", b"put")]
    assert len(task(output.prepare())) == 6


def test_a_table_that_counts_milliseconds(server, db, table_id):
    name = f"projects/local/instances/local/tables/{table_id}"
    wanted = pb.Table(name=name, families=[pb.Family(name="f")], millisecond_timestamps=True)
    tabletdb.client.blocking.finish(db._inner._admin, "CreateTable", pb.CreateTableRequest(table=wanted))
    with TableOutputFormat(server.address, table_id, timestamp=EARLY + timedelta(microseconds=1999)).writer() as out:
        out.put("a", {"f:q": "1"})
    assert db.table(table_id).get("a").versions("f:q") == [(EARLY + timedelta(milliseconds=1), b"1")]


def test_a_sink_refuses_what_cannot_be_repeated(server, db, table_id):
    table = db.create_table(table_id, {"f": Family(), "total": Family(aggregate="sum")})
    with TableOutputFormat(server.address, table_id).writer() as out:
        for attempt in (
            lambda: out.increment("a", "f:n", 1),
            lambda: out.append("a", "f:n", "x"),
            lambda: out.add("a", "total:n", 1, timestamp=EARLY),
            lambda: out.mutate("a", Mutation().put({"f:q": "1"}).add("total:n", 1, timestamp=EARLY)),
            TableOutputFormat(server.address, table_id, families="total").prepare,
        ):
            with pytest.raises(InvalidArgument, match="a task may run twice"):
                attempt()
    assert table.count() == 0


def test_a_writer_pushes_back(server, db, table_id):
    db.create_table(table_id, "f")
    value, most_unacknowledged = bytes(100_000), 0
    with TableOutputFormat(server.address, table_id).writer() as out:
        for number in range(1, 301):
            out.put(str(number), {"f:q": value})
            most_unacknowledged = max(most_unacknowledged, number - out.written)
    assert out.written == 300
    assert most_unacknowledged * len(value) < 8 << 20
