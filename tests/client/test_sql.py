import asyncio
import math
import pickle
import uuid
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

import tabletdb
from tabletdb import InvalidArgument, filters

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
ROWS = 3000


@pytest.fixture(scope="module")
def db(server):
    with tabletdb.connect(server.address, instance=uuid.uuid4().hex) as client:
        table = client.create_table("flights", ["f", "g"], splits=["1000", "2500"])
        with table.batch(timestamp=NOON) as batch:
            for number in range(ROWS):
                cells = {"f:dest": "HNL" if number % 100 == 0 else "JFK", "f:n": str(number), "g:pad": bytes(1000)}
                batch.put(f"{number:04}", cells)
        yield client


def test_a_row_is_a_tuple_with_names(db):
    result = db.sql("SELECT _key, f['n'] AS n, 1 FROM flights WHERE f['dest'] = @dest LIMIT 2", dest="HNL")
    first, second = result
    assert (first, second["n"], second[-1]) == ((b"0000", b"0", 1), b"100", 1)
    assert dict(first) == {"_key": b"0000", "n": b"0", "$col3": 1}
    assert dict(pickle.loads(pickle.dumps(first))) == dict(first)
    assert [(name, str(of)) for name, of in result.columns] == [("_key", "BYTES"), ("n", "BYTES"), ("$col3", "INT64")]
    assert list(result) == [first, second]
    with pytest.raises(KeyError, match="_key, n"):
        first["dest"]


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (b"\xff\x00'", pa.binary()),
        ("'; DROP TABLE flights; --\0é", pa.string()),
        (-(1 << 63), pa.int64()),
        (0.1, pa.float64()),
        (-math.inf, pa.float64()),
        (np.float32(0.5), pa.float32()),
        (True, pa.bool_()),
        (None, pa.string()),
        (datetime(1, 1, 1, 0, 0, 0, 1, UTC), pa.timestamp("us", "UTC")),
        (date(9999, 12, 31), pa.date32()),
        ([b"", None], pa.list_(pa.binary())),
        ([1, 2.5], pa.list_(pa.float64())),
        ([NOON, None], pa.list_(pa.timestamp("us", "UTC"))),
    ],
)
def test_a_parameter_comes_back_as_it_went(db, value, kind):
    result = db.sql("SELECT @v AS v", v=value)
    assert list(result) == [(value,)]
    assert result.to_arrow().equals(pa.table({"v": pa.array([value], kind)}))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (NOON.replace(tzinfo=None), "time zone"),
        (1 << 63, "64 bits"),
        ([1, "a"], "one type"),
        ({}, "no type for a dict"),
    ],
)
def test_a_parameter_that_sql_cannot_hold_is_refused(db, value, cause):
    with pytest.raises(InvalidArgument, match=f"parameter @v: .*{cause}"):
        db.sql("SELECT @v", v=value)


def test_nested_values_in_python_arrow_and_pandas(db):
    result = db.sql("SELECT f, f['n'] AS n, NULL AS missing FROM flights(with_history => TRUE) WHERE _key = '0007'")
    [row] = result
    assert row["f"] == {b"dest": [(NOON, b"JFK")], b"n": [(NOON, b"7")]} and row["n"][0]["timestamp"] == NOON
    assert result.to_arrow()["n"].to_pylist() == [[{"timestamp": NOON, "value": b"7"}]]
    assert str(result.to_pandas()["missing"].dtype) == "Int64"
    assert db.sql("SELECT f FROM flights WHERE FALSE").to_arrow().schema.types == [pa.map_(pa.binary(), pa.binary())]


def test_a_result_of_many_batches_is_whole(db):
    for order in ("_key", "LENGTH(f['n']), f['n']"):
        found = db.sql(f"SELECT _key, g['pad'] || g['pad'] || g['pad'] FROM flights ORDER BY {order}")
        assert list(found) == [(b"%04d" % number, bytes(3000)) for number in range(ROWS)]


def test_a_fault_in_the_text_is_raised_at_once_with_its_place(db):
    with pytest.raises(InvalidArgument, match=r"line 2, column 3: there is no column dest.*f\['dest'\]"):
        db.sql("SELECT _key,\n  dest FROM flights")
    with pytest.raises(InvalidArgument, match="the limit is 262,144 bytes"):
        db.sql("SELECT 1" + " " * (1 << 18))
    with pytest.raises(tabletdb.NotFound, match="no such table: trains"):
        db.sql("SELECT 1 FROM trains")


def test_asyncio(server, db):
    async def main():
        async with tabletdb.aio.connect(server.address, instance=db.instance) as client:
            query = "SELECT f['dest'] AS dest, COUNT(*) AS n FROM flights GROUP BY dest ORDER BY n"
            tables = await asyncio.gather(*(client.sql(query).to_arrow() for _ in range(8)))
            assert [table["n"].to_pylist() for table in tables] == [[30, 2970]] * 8
            result = await client.sql(query)
            assert [column.name for column in result.columns] == ["dest", "n"]
            assert [row async for row in result] == [(b"HNL", 30), (b"JFK", 2970)]
            assert await client.table("flights").count(where="f['dest'] = 'HNL'") == 30

    asyncio.run(main())


def test_views(db):
    db.create_view("hawaii", "SELECT _key, f['n'] AS n FROM flights WHERE f['dest'] = 'HNL'")
    db.create_view("late", "SELECT * FROM hawaii WHERE _key > '2800'")
    assert list(db.sql("SELECT n FROM late")) == [(b"2900",)]
    assert list(db.views()) == ["hawaii", "late"]
    for name, query, error, cause in [
        ("late", "SELECT 1 AS a", tabletdb.AlreadyExists, "view late"),
        ("flights", "SELECT 1 AS a", tabletdb.AlreadyExists, "a table named"),
        ("other", "SELECT 1", InvalidArgument, "needs a name"),
        ("other", "SELECT x FROM flights", InvalidArgument, "line 1, column 8"),
        ("a b", "SELECT 1 AS a", InvalidArgument, "a view's id"),
    ]:
        with pytest.raises(error, match=cause):
            db.create_view(name, query)
    with pytest.raises(InvalidArgument, match="names itself"):
        db.create_view("hawaii", "SELECT * FROM late", replace=True)
    db.create_view("hawaii", "SELECT _key, f['dest'] AS n FROM flights WHERE _key = '2999'", replace=True)
    assert list(db.sql("SELECT n FROM late")) == [(b"JFK",)]
    db.drop_view("hawaii")
    with pytest.raises(tabletdb.NotFound, match="hawaii"):
        db.sql("SELECT n FROM late")
    with pytest.raises(tabletdb.NotFound, match="no such view"):
        db.drop_view("hawaii")


# The tablets' filter decides the first, and DuckDB the second.
HAWAII = ["f['dest'] = 'HNL'", "REVERSE(f['dest']) = 'LNH'"]


@pytest.mark.parametrize("where", HAWAII)
def test_where_sees_the_whole_row(db, where):
    flights = db.table("flights")
    rows = flights.scan(columns=["f:n"], where=where)
    assert [dict(row) for row in rows] == [{"f:n": b"%d" % number} for number in range(0, ROWS, 100)]
    assert [row.key for row in flights.scan(where=where, stop="2600", reverse=True, limit=3)] == [
        b"2500",
        b"2400",
        b"2300",
    ]
    assert flights.count(where=f"NOT ({where})", start="0950") == 2030
    assert flights.count(where=where, since=NOON + timedelta(1)) == 0
    assert flights.count(where=where, filter=filters.key_regex(".000")) == 3


def test_where_keeps_every_row_when_pages_fill_before_its_candidates_are_used_up(db):
    rows = db.table("flights").scan(where="MOD(CAST(CAST(f['n'] AS STRING) AS INT64), 50) != @n", parameters={"n": 7})
    assert [row.key for row in rows] == [b"%04d" % number for number in range(ROWS) if number % 50 != 7]


@pytest.mark.parametrize("where", ["f['a'] = 'x'", "UPPER(f['a']) = 'X'"])
def test_where_and_the_read_see_one_state_of_a_row(server, db, table_id, where):
    db.create_table(table_id, ["f"], max_versions=1)

    async def main():
        async with tabletdb.aio.connect(server.address, instance=db.instance) as client:
            table, seen = client.table(table_id), set()

            async def flip():
                while True:
                    for value in "xy":
                        await table.put("row", {"f:a": value, "f:b": value})

            flipping = asyncio.create_task(flip())
            reads = 0
            while (reads := reads + 1) < 100 or len(seen) < 2:
                seen.add(tuple([row["f:b"] async for row in table.scan(columns=["f:b"], where=where)]))
            flipping.cancel()
            return seen

    assert asyncio.run(main()) == {(), (b"x",)}


@pytest.mark.parametrize("where", ["f['dest']", "TRUE) OR (TRUE", "TRUE LIMIT 1", "TRUE; SELECT 1", "COUNT(*) > 0", ""])
def test_where_is_one_condition(db, where):
    with pytest.raises(InvalidArgument):
        db.table("flights").count(where=where)


@pytest.mark.parametrize(
    "row_filter",
    [
        filters.where(filters.columns("f:dest") & filters.value_equals("HNL")),
        filters.where(filters.columns(["f:n", "f:dest"]) & filters.value_equals("HNL")),
        filters.condition(filters.columns("g"), otherwise=filters.pass_all()),
        filters.qualifier_regex("d.*"),
        filters.column_range("f", "a", "n"),
    ],
)
def test_a_filter_on_a_column_that_columns_has_removed_is_refused(db, row_filter):
    for read in (db.table("flights").count, lambda **options: db.table("flights").get("0000", **options)):
        with pytest.raises(InvalidArgument, match="which `columns` has removed"):
            read(columns=["f:n"], filter=row_filter)


def test_a_filter_that_leaves_some_of_the_columns_is_not(db):
    flights = db.table("flights")
    assert flights.count(columns=["f:n"], filter=filters.columns(["f:n", "f:dest"])) == ROWS
    assert (
        flights.count(columns=["f"], filter=filters.where(filters.columns("f:dest") & filters.value_equals("HNL")))
        == 30
    )


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT f['q'], REPEAT(f['q'], 1000) FROM `{}` LIMIT 2", [b"v0000", b"v0001"]),
        ("SELECT f['q'] AS q, REPEAT(f['q'], 1000) FROM `{}` ORDER BY q DESC LIMIT 1 OFFSET 300", [b"v2699"]),
        ("SELECT q FROM UNPACK((SELECT f['q'] AS q FROM `{}`(with_history => TRUE))) LIMIT 1", [b"v0000"]),
    ],
)
def test_a_limit_may_leave_most_of_a_workers_result_unread(db, table_id, query, expected):
    with db.create_table(table_id, "f").batch() as batch:
        for number in range(3000):
            batch.put(f"{number:04}", {"f:q": f"v{number:04}"})
    for _ in range(2):
        assert [row[0] for row in db.sql(query.format(table_id))] == expected
