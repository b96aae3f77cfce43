import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

EVERY_TYPE = (
    "SELECT _key, f['n'] AS n, f, 1.5 AS x, IEEE_DIVIDE(1, 0) AS x, TIMESTAMP_MILLIS(1) AS time, "
    "DATE '2026-03-01' AS day, STRUCT(TRUE AS yes, [1] AS list) AS s FROM t"
)


@pytest.fixture
def filled(run):
    run("create", "t", "f")
    run("put", "t", "a", "f:n==1+1", "f:dest=HNL")
    run("put", "t", r"b\xff", r"f:dest=\x1b[2J")
    return run


def test_output_is_aligned_and_holds_no_control_character(filled):
    assert filled("sql", "SELECT _key AS key, f['dest'], f['n'] AS n FROM t").splitlines() == [
        "KEY    $COL2    N",
        "a      HNL      =1+1",
        r"b\xff  \x1b[2J  NULL",
    ]


def test_json(filled, tmp_path):
    rows = filled.json("sql", EVERY_TYPE)
    assert rows[1] == {
        "_key": r"b\xff",
        "n": None,
        "f": {"dest": r"\x1b[2J"},
        "x": 1.5,
        "x$5": "Infinity",
        "time": "1970-01-01T00:00:00.001000Z",
        "day": "2026-03-01",
        "s": {"yes": True, "list": [1]},
    }
    assert filled("sql", EVERY_TYPE, "--output", tmp_path / "a.jsonl") == f"wrote 2 rows to {tmp_path}/a.jsonl\n"
    assert [*map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())] == rows


def test_csv_keeps_a_formula_as_text(filled):
    header, first, _ = filled("sql", EVERY_TYPE, "--output", "-").splitlines()
    assert header == '"escaped _key","n","f","x","x$5","time","day","s"'
    assert first.startswith('"a","\'=1+1","{""dest"": ""HNL"", ""n"": ""=1+1""}","1.5","inf","1970-01-01T00:00:00.001')


def test_parquet_keeps_the_types_and_a_failure_leaves_no_file(filled, tmp_path):
    filled("sql", EVERY_TYPE, "--output", path := tmp_path / "a.parquet")
    table = pq.read_table(path)
    assert table.schema.types[:4] == [pa.binary(), pa.string(), pa.map_(pa.binary(), pa.binary()), pa.float64()]
    assert table["time"][0].as_py() == datetime(1970, 1, 1, 0, 0, 0, 1000, UTC)
    assert "--overwrite" in filled.fails("sql", "SELECT 1", "--output", path)
    assert "is not UTF-8" in filled.fails("sql", "SELECT CAST(_key AS STRING) FROM t", "--output", tmp_path / "b.csv")
    assert [*tmp_path.iterdir()] == [path]


def test_where_and_parameters(filled):
    hawaii = ["--where", "f['dest'] = @dest", "--param", "dest=HNL"]
    assert filled("count", "t", *hawaii) == "1\n"
    assert [row["key"] for row in filled.json("scan", "t", "--column", "f:n", *hawaii)] == ["a"]
    assert filled("export", "t", "-", "--column", "f:n", *hawaii) == "key,f:n\na,'=1+1\n"
    assert filled("count", "t", "--where", "f['dest'] = @dest", "--param", "dest=' OR TRUE --") == "0\n"
    assert filled.json("sql", "SELECT COUNT(*) AS n FROM t WHERE _key = @k", "--param", r"k=b\xff") == [{"n": 1}]
    assert "line 1, column 1: there is no column dest" in filled.fails("count", "t", "--where", "dest = 'HNL'")
    assert "NAME=TEXT" in filled.fails("sql", "SELECT @a", "--param", "a")


def test_views(filled):
    assert filled("view", "create", "v", "SELECT f['n'] AS n\nFROM t") == "created view v\n"
    assert filled("view", "list") == "VIEW  QUERY\nv     SELECT f['n'] AS n FROM t\n"
    assert filled.json("sql", "SELECT COUNT(n) AS n FROM v") == [{"n": 1}]
    filled("view", "drop", "v")
    assert filled.json("view", "list") == []
