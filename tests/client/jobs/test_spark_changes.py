"""readStream. The quick tests call the data source as Spark does, but without Java."""

import pickle
from datetime import UTC, datetime, timedelta

import pytest
from pyspark.sql.types import StringType, StructType

from tabletdb import FailedPrecondition, Family, InvalidArgument, Mutation
from tabletdb.client.mapreduce import Endpoint
from tabletdb.client.spark.datasource import TableDataSource
from tests.support.serve import wait_until

DAY = timedelta(days=1)
MARCH = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.fixture
def source(server, table_id):
    kind = type("Source", (TableDataSource,), {"endpoint": Endpoint(server.address), "cores": 2})
    return lambda **options: kind({"path": table_id, "layout": "changes", **{n: str(v) for n, v in options.items()}})


@pytest.fixture
def reader_of(source):
    readers = []

    def make(**options):
        readers.append(source(**options).streamReader(source().schema()))
        return readers[-1]

    yield make
    for reader in readers:
        reader.stop()


def rows(reader, start, end):
    parts = pickle.loads(pickle.dumps(reader.partitions(start, end)))
    return [row for part in parts for batch in reader.read(part) for row in batch.to_pylist()]


def test_a_micro_batch_is_the_same_after_a_split(db, table_id, reader_of):
    table = db.create_table(table_id, {"f": Family(), "n": Family(aggregate="sum")}, history=DAY)
    table.mutate("a", Mutation().delete("f:q", since=MARCH).put({"f:q": b"\xff"}, timestamp=MARCH, visibility="eu"))
    between = datetime.now(UTC)
    table.add("z", "n:hits", 3, timestamp=MARCH)
    reader = reader_of()
    start = reader.initialOffset()
    end = reader.latestOffset(start, None)
    first = rows(reader, start, end)
    assert [(row["key"], row["ordinal"], row["is_collected"]) for row in first] == [(b"a", 0, False), (b"z", 0, False)]
    assert first[0]["committed"] < between < first[1]["committed"]
    steps = [
        {name: fact for name, fact in step.items() if fact is not None} for row in first for step in row["mutations"]
    ]
    assert steps == [
        {"kind": "delete_cells", "family": "f", "qualifier": b"q", "since": MARCH},
        {"kind": "put", "family": "f", "qualifier": b"q", "timestamp": MARCH, "value": b"\xff", "visibility": "eu"},
        {"kind": "add", "family": "n", "qualifier": b"hits", "timestamp": MARCH, "amount": 3},
    ]
    assert reader.latestOffset(end, None) == end and reader.partitions(end, end) == []

    table.put("a", {"f:q": "later"})
    db.split(table_id, "m")
    assert len(reader.partitions(start, end)) == 2 and rows(reader, start, end) == first
    later = wait_until(lambda: (offset := reader.latestOffset(end, None)) != end and offset)
    assert [step["value"] for row in rows(reader, end, later) for step in row["mutations"]] == [b"later"]
    for narrowed in (reader_of(since=first[1]["committed"].isoformat()), reader_of(prefix="z")):
        assert rows(narrowed, narrowed.initialOffset(), end) == first[1:]


def test_a_query_does_not_go_on_with_another_table_of_its_name(db, table_id, reader_of):
    db.create_table(table_id, "f", history=DAY)
    db.create_table(f"{table_id}-next", "f", history=DAY)
    reader = reader_of()
    start = reader.latestOffset(reader.initialOffset(), None)
    db.rename_table(f"{table_id}-next", table_id, replace=True)
    restarted = reader_of()
    with pytest.raises(FailedPrecondition, match="not the one that this query began with"):
        rows(restarted, start, restarted.latestOffset(start, None))


def test_mistakes(db, table_id, source, reader_of):
    db.create_table(table_id, "f")
    keys = StructType().add("key", StringType())
    with pytest.raises(FailedPrecondition, match="keeps no history"):
        reader_of().initialOffset()
    for attempt, message in [
        (lambda: reader_of(layout="wide"), r'add .option\("layout", "changes"\)'),
        (lambda: reader_of(columns="f"), "'columns' is not an option for reading changes"),
        (lambda: reader_of(prefix="a", start="b"), "no row key"),
        (lambda: source().streamReader(keys), "fixed schema"),
        (lambda: source().reader(keys), "read it with readStream"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            attempt()
    db.alter_table(table_id, history=DAY)
    early = reader_of(since=datetime.now(UTC) - 2 * DAY)
    with pytest.raises(InvalidArgument, match="the earliest time kept"):
        rows(early, start := early.initialOffset(), early.latestOffset(start, None))


@pytest.mark.slow
def test_a_query_restarts_from_its_checkpoint_across_a_split(spark, db, table_id, tmp_path):
    table, output = db.create_table(table_id, "f", history=DAY), str(tmp_path / "output")

    def put(value):
        for key in "az":
            table.put(key, {"f:q": value})

    def start():
        stream = spark.readStream.format("tabletdb").option("layout", "changes").load(table_id)
        return stream.writeStream.option("checkpointLocation", str(tmp_path / "checkpoint")).start(output)

    put("1")
    query = start()
    try:
        query.processAllAvailable()
        query.stop()
        put("2")
        db.split(table_id, "m")
        query = start()
        query.processAllAvailable()
        put("3")
        wait_until(lambda: query.processAllAvailable() or spark.read.parquet(output).count() >= 6)
    finally:
        query.stop()
    found = spark.read.parquet(output).orderBy("key", "committed", "ordinal").collect()
    assert [bytes(row.key + row.mutations[0].value) for row in found] == [b"a1", b"a2", b"a3", b"z1", b"z2", b"z3"]
