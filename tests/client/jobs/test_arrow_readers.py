import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

SCHEMA = {"key": pa.string(), "f:group": pa.string(), "f:n": pa.int64()}
ROWS = 30_000
TOTALS = [(str(group), sum(n for n in range(group, ROWS, 3) if n % 10)) for group in range(3)]


@pytest.fixture(scope="module")
def table(db):
    table = db.create_table("arrow-readers", "f", splits=["10000"])
    numbers = range(ROWS)
    columns = {"f:group": [n % 3 for n in numbers], "f:n": [n if n % 10 else None for n in numbers]}
    table.put_arrow(pa.table({"key": [f"{n:05}" for n in numbers], **columns}))
    return table


def test_duckdb_queries_a_stream_twice_and_joins_it_to_itself(table):
    connection = duckdb.connect()
    connection.register("t", table.scan().to_stream(schema=SCHEMA))
    assert connection.sql('SELECT "f:group", sum("f:n") FROM t GROUP BY 1 ORDER BY 1').fetchall() == TOTALS
    assert connection.sql('SELECT count(*) FROM t WHERE "f:n" IS NULL').fetchall() == [(ROWS // 10,)]
    assert connection.sql("SELECT count(*) FROM t a JOIN t b USING (key)").fetchall() == [(ROWS,)]


def test_duckdb_reads_a_bare_scan(table):
    found = duckdb.from_arrow(table.scan(prefix="00007")).fetchall()
    assert found == [(b"00007", b"1", b"7")]


def test_duckdb_is_told_of_a_value_that_does_not_fit(table):
    with pytest.raises(duckdb.Error, match="table arrow-readers, row '00128', column 'f:n'"):
        duckdb.from_arrow(table.scan().to_stream(schema={"f:n": pa.int8()})).fetchall()


def test_polars(table):
    frame = pl.DataFrame(table.scan().to_stream(schema=SCHEMA))
    assert frame.group_by("f:group").agg(pl.sum("f:n")).sort("f:group").rows() == TOTALS


def test_pandas(table):
    frame = table.scan().to_pandas(schema=SCHEMA)
    assert frame["f:n"].dtype == pd.Int64Dtype()
    assert list(frame.groupby("f:group")["f:n"].sum().items()) == TOTALS
