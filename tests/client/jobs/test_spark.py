import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tabletdb import counter, filters
from tabletdb.client.mapreduce import TableInputFormat
from tests.support.serve import wait_until

pytestmark = pytest.mark.slow

SCHEMA = "key string, `f:n` int"


@pytest.fixture(scope="module")
def numbers(db):
    table = db.create_table("spark-numbers", ["f", "g"], splits=["050"])
    with table.batch() as batch:
        for n in range(100):
            batch.put(f"{n:03}", {"g:kind": "odd  one" if n % 2 else "even", **({"f:n": str(n)} if n else {})})
    return table


def read(spark, table, schema=None, **options):
    reader = spark.read.format("tabletdb").options(**options)
    return (reader.schema(schema) if schema else reader).load(table)


def write(frame, table, mode="append", **options):
    frame.write.format("tabletdb").options(**options).mode(mode).save(table)


def tuples(frame):
    return [tuple(row) for row in frame.collect()]


def test_a_reused_frame_and_a_union_give_each_query_its_own_rows(spark, numbers):
    frame = read(spark, numbers.name, SCHEMA)
    low, high = frame.where("key < '002'"), frame.where("key >= '098'")
    assert tuples(low) == [("000", None), ("001", 1)]
    assert tuples(high) == [("098", 98), ("099", 99)]
    assert [key for key, _ in tuples(low.union(high))] == ["000", "001", "098", "099"]
    assert frame.count() == 100


def test_options_narrow_the_scan(spark, numbers):
    odd = filters.where(filters.value_equals("odd  one"))
    narrowed = read(spark, numbers.name, SCHEMA, prefix="04", start="044", filter=odd)
    nothing = read(spark, numbers.name, SCHEMA, prefix="04", start="05")
    assert tuples(narrowed.union(nothing)) == [("045", 45), ("047", 47), ("049", 49)]


def test_sql_and_a_schema_found_by_a_scan(spark, server, numbers):
    options = f"table '{numbers.name}', address '{server.address}', text 'true', family 'g', key 'id'"
    spark.sql(f"CREATE OR REPLACE TEMPORARY VIEW numbers USING tabletdb OPTIONS ({options})")
    assert spark.table("numbers").dtypes == [("id", "string"), ("f:n", "string"), ("kind", "string")]
    totals = spark.sql("SELECT kind, count(id), sum(CAST(`f:n` AS int)) FROM numbers GROUP BY kind")
    assert sorted(tuples(totals)) == [("even", 50, 2450), ("odd  one", 50, 2500)]


def test_where_sees_columns_that_the_frame_leaves_out(spark, numbers):
    for condition in ("f['n'] IN ('7', '42')", "CAST(CAST(f['n'] AS STRING) AS INT64) IN (7, 42)"):
        frame = read(spark, numbers.name, "key string, `g:kind` string", where=condition)
        assert sorted(tuples(frame)) == [("007", "odd  one"), ("042", "even")]


def test_types_survive_a_round_trip_as_text(spark, db, table_id):
    schema = "id string, i long, d double, b boolean, m decimal(5,2), day date, t timestamp, raw binary, hits long"
    time = datetime(2013, 1, 1, 10, tzinfo=UTC)
    values = [("a", -7, 0.1, True, Decimal("1.50"), date(2013, 1, 2), time, b"\0\xff", 3), ("b", 1, *[None] * 7)]
    frame, options = spark.createDataFrame(values, schema), {"key": "id", "family": "f", "counters": "hits"}
    write(frame, table_id, create=True, **options)
    first, second = db.table(table_id).scan()
    assert first.family("f") == {
        b"i": b"-7",
        b"d": b"0.1",
        b"b": b"true",
        b"m": b"1.50",
        b"day": b"2013-01-02",
        b"t": b"2013-01-01T10:00:00.000000000Z",
        b"raw": b"\0\xff",
        b"hits": counter(3),
    }
    assert dict(second) == {"f:i": b"1"}
    assert len({cell.timestamp for row in (first, second) for cell in row.cells()}) == 1
    assert tuples(read(spark, table_id, schema, **options)) == tuples(frame)


def test_the_cells_layout_copies_a_snapshot_with_every_version(spark, db, table_id):
    table, copy = db.create_table(table_id, "f"), db.create_table(f"{table_id}-copy", "f")
    for value in (b"", b"\xff"):
        table.put(b"\0\xfe", {b"f:\xfd": value, "f:": value})
    before = list(table.scan(versions="all"))
    db.create_snapshot(table_id, table_id)
    table.put("later", {"f:q": "1"})
    write(read(spark, table_id, layout="cells", versions="all", snapshot=True), copy.name, layout="cells")
    assert list(copy.scan(versions="all")) == before


def test_an_rdd_of_rows(spark, server, numbers):
    from tabletdb.client.spark import rows

    rdd = rows(spark, TableInputFormat(server.address, numbers.name, start="040"))
    assert rdd.getNumPartitions() >= 2
    assert rdd.collect() == list(numbers.scan(start="040"))


def test_each_micro_batch_of_a_stream_is_newer_than_the_last(spark, db, tmp_path, table_id):
    table, inbox = db.create_table(table_id, "f"), tmp_path / "inbox"
    inbox.mkdir()
    stream = spark.readStream.schema(SCHEMA).json(str(inbox)).writeStream.format("tabletdb")
    query = stream.option("checkpointLocation", str(tmp_path / "checkpoint")).start(table_id)
    try:
        for n in (1, 2):
            (tmp_path / "next").write_text(json.dumps({"key": "a", "f:n": n}))
            (tmp_path / "next").rename(inbox / f"{n}.json")
            wait_until(lambda n=n: query.processAllAvailable() or table.get("a", filter=filters.value_equals(str(n))))
    finally:
        query.stop()
    assert [version.value for version in table.get("a", versions="all").versions("f:n")] == [b"2", b"1"]


def test_a_value_that_does_not_fit_names_its_place(spark, numbers):
    with pytest.raises(Exception, match="table spark-numbers, row '000', column 'g:kind': 'even' is not a valid int32"):
        read(spark, numbers.name, "`g:kind` int", stop="001").collect()


def test_mistakes_fail_on_the_driver_before_any_task(spark, numbers):
    frame = read(spark, numbers.name, SCHEMA)
    spark.sparkContext.setJobGroup("mistakes", "")
    for attempt, message in [
        (lambda: read(spark, "absent", SCHEMA).collect(), "NotFound: .*absent"),
        (lambda: read(spark, numbers.name, "`typo:n` int").collect(), "typo"),
        (lambda: write(frame, numbers.name, "overwrite", bulk=False), "always a bulk load"),
        (lambda: write(frame.toDF("key", "typo:n"), numbers.name), "no column family 'typo'"),
    ]:
        with pytest.raises(Exception, match=message):
            attempt()
    assert list(spark.sparkContext.statusTracker().getJobIdsForGroup("mistakes")) == []
    assert numbers.count() == 100
