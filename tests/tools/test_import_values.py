"""What import makes of a file's values, and what export makes of a table's."""

import zlib
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabletdb import Family, counter
from tabletdb.client.blocking import finish
from tabletdb.protocol import tabletdb_pb2 as pb

INSTANT = datetime(2013, 1, 1, 10, tzinfo=UTC)
TEXT = b"2013-01-01T10:00:00.000000000Z"
MICROSECOND = timedelta(microseconds=1)


@pytest.fixture
def save(tmp_path):
    def save(content, name="in.csv", **options):
        if isinstance(content, str):
            (tmp_path / name).write_text(content)
            return tmp_path / name
        pq.write_table(pa.table(content), tmp_path / "in.parquet", **options)
        return tmp_path / "in.parquet"

    return save


def cells(run, table):
    rows = run.db.table(table).scan(versions="all")
    return [(row.key, cell, cell.visibility) for row in rows for cell in row.cells()]


def create_counting_milliseconds(run, name):
    families = [Family().to_message("f"), Family(aggregate="sum").to_message("n")]
    name = f"projects/local/instances/{run.instance}/tables/{name}"
    table = pb.Table(name=name, families=families, millisecond_timestamps=True)
    finish(run.db._inner._admin, "CreateTable", pb.CreateTableRequest(table=table))


def test_an_instant_is_one_key(run, save):
    for kind in pa.timestamp("us", "UTC"), pa.timestamp("ms", "UTC"), pa.timestamp("ns", "America/New_York"):
        run("import", "t", save({"at": pa.array([INSTANT], kind)}), "--key", "at")
    # As Spark writes it, without a zone.
    run("import", "t", save({"at": [INSTANT]}, use_deprecated_int96_timestamps=True, store_schema=False), "--key", "at")
    assert run.contents("t") == {TEXT: {"f:at": TEXT}}


def test_nested_values_are_written_like_columns(run, save):
    point = pa.struct({"at": pa.timestamp("ms", "America/New_York"), "n": pa.float64(), "raw": pa.binary()})
    columns = {
        "id": [1, 2],
        "list": pa.array([[{"at": INSTANT, "n": 1357020000123, "raw": b"\xff"}, None, {}], None], pa.list_(point)),
        "map": pa.array([None, [("é", date(2013, 1, 2)), ("b", None)]], pa.map_(pa.string(), pa.date32())),
        "pair": pa.array([[1, 2], [3, None]], pa.list_(pa.int8(), 2)),
    }
    run("import", "t", save(columns), "--key", "id", "--only", "list,map,pair")
    points = rb'[{"at":"%b","n":1357020000123,"raw":"\\xff"},null,{"at":null,"n":null,"raw":null}]' % TEXT
    assert run.contents("t") == {
        b"1": {"f:list": points, "f:pair": b"[1,2]"},
        b"2": {"f:map": '[["é","2013-01-02"],["b",null]]'.encode(), "f:pair": b"[3,null]"},
    }


def test_whole_floats(run, save):
    run("import", "t", save(pd.DataFrame({"id": [1e12, 2], "n": [1357020000123, None]})), "--key", "id", "--only", "n")
    assert run.contents("t") == {b"1000000000000": {"f:n": b"1357020000123"}}
    assert "last digits may be lost" in run.fails("import", "t", save({"id": [2.0**60]}), "--key", "id")


def test_a_colon_in_a_name_is_a_family_only_in_an_export(run, save):
    run("import", "t", save("id,time:start\n1,2\n"), "--key", "id")
    assert run.contents("t") == {b"1": {"f:id": b"1", "f:time:start": b"2"}}
    assert "'b' is not: rename it" in run.fails("import", "t", save("key,f:a,b\n1,2,3\n"))


def test_a_key_part_and_its_padding_may_differ_in_case(run, save):
    _, note = run.noting("import", "t", save("id\n7\n"), "--key", "desc(ID),ID", "--pad", "id=2")
    assert "'ID' means the column 'id'" in note
    assert run.contents("t") == {b"92#07": {"f:id": b"7"}}


def test_empty_strings_are_kept_where_the_format_has_null(run, save):
    files = save({"id": ["1"], "a": [""], "b": [None]}), save('{"id": 1, "a": "", "b": null}', "in.jsonl")
    for file in files:
        run("import", file.name, file, "--key", "id")
        assert run.contents(file.name) == {b"1": {"f:id": b"1", "f:a": b""}}
    run("import", "t", files[0], "--key", "id", "--null", "")
    assert run.contents("t") == {b"1": {"f:id": b"1"}}


def test_nulls_and_a_choice_of_columns(run, save):
    file = save("id,a,b,c\n1,NA,x,y\n2,-999,\\N,y\n3,na,,y\n")
    said = run("import", "t", file, "--key", "id", "--only", "a,b", "--null", "NA", "--null", "-999", "--null", r"\N")
    assert "left out 1 with no values" in said
    assert run.contents("t") == {b"1": {"f:b": b"x"}, b"3": {"f:a": b"na"}}


def test_key_functions(run, save):
    file = save("id,at,n\né1,2013-01-01T05:00-05:00,9\né1,2013-01-01 10:00:00.000000001,10\né1,1600-01-01,0\n")
    run("import", "times", file, "--key", "salt(id, 16), reverse(id), desc(at)")
    prefix = b"%02d#" % (zlib.crc32("é1".encode()) % 16) + "1é#".encode()
    assert [*run.contents("times")] == [
        prefix + b"7986-98-98T89:99:99.999999998Z",
        prefix + b"7986-98-98T89:99:99.999999999Z",
        prefix + b"8399-98-98T99:99:99.999999999Z",
    ]
    run("import", "numbers", file, "--key", "desc(n)", "--pad", "n=3", "--only", "n")
    assert [*run.contents("numbers").items()] == [(b"%d" % (999 - n), {"f:n": b"%d" % n}) for n in (10, 9, 0)]


@pytest.mark.parametrize("way", ["--bulk", "--no-bulk"])
def test_a_column_of_timestamps_makes_versions(run, save, way):
    file = save("id,at,v\na,2013-01-01T11:00+01:00,1\na,2013-01-01 10:00:00.0000019,2\nb,2013-01-01,\n")
    for _ in range(2):
        run("import", "t", file, "--key", "id", "--timestamp-column", "at", "--only", "v", way)
    [row] = run.db.table("t").scan(versions="all")
    assert row.versions("f:v") == [(INSTANT + MICROSECOND, b"2"), (INSTANT, b"1")]


def test_timestamps_from_numbers(run, save):
    counts = {"seconds": "1357034400.000001", "millis": "1357034400000.001", "nanos": "1357034400000001999"}
    for unit, count in counts.items():
        run("import", unit, save(f"key,n\na,{count}\n"), "--timestamp-column", f"{unit}(n)")
        assert run.db.table(unit).get("a").versions("f:n") == [(INSTANT + MICROSECOND, count.encode())]


def test_timestamps_that_an_age_rule_hides_are_told_of(run, save):
    run("create", "t", "f", "--max-age", "1d")
    _, warning = run.noting("import", "t", save("key,at,v\na,2013-01-01,\n"), "--timestamp-column", "at")
    assert "hide 2 imported cells" in warning


def test_what_does_not_fit_the_options_is_named(run, save):
    file = save("key,at,n,old,gap\na,2013-01-01,1357034400000,1969-12-31,2013-01-01\na,2013-01-01,NA,1970-01-01,\n")
    for options, complaint in {
        "--timestamp-column at": "line 2 and line 3 share the key 'a at 2013-01-01T",
        "--timestamp-column n": "line 2 has a 'n' that is not a time like",
        "--timestamp-column millis(n)": "line 3 has a 'n' that is not a number of millis",
        "--timestamp-column old": "line 2 has a timestamp before 1970",
        "--timestamp-column gap": "line 3 has no timestamp in 'gap'",
        "--timestamp-column absent": "--timestamp-column names the column 'absent'",
        "--only at,absent": "--only names the column 'absent'",
        "--key n --null NA": "line 3 has nothing in the key column 'n'",
        "--key desc(n)": "add --pad n=WIDTH",
        "--key salt(n)": "salt takes a column and",
        "--key salt(n,1)": "from 2 to 10,000 buckets",
    }.items():
        assert complaint in run.fails("import", "t", file, *options.split())
    late = save("key,n\na,1357034400000\n")
    assert "does not count seconds" in run.fails("import", "t", late, "--timestamp-column", "seconds(n)")
    assert run.db.tables() == []


def test_a_cells_export_fills_aggregate_families_however_often_it_is_imported(run, tmp_path):
    families = {"f": Family(), **{kind: Family(aggregate=kind) for kind in ("sum", "min", "max")}}
    source, copy = (run.db.create_table(name, families) for name in ("t", "copy"))
    source.put("a", {"f:q": "plain"})
    for kind in ("sum", "min", "max"):
        source.add("a", f"{kind}:q", -(2**63), timestamp=INSTANT)
        source.add("a", f"{kind}:q", 7, timestamp=INSTANT, visibility="staff")
        source.add("a", f"{kind}:q", 0, timestamp=INSTANT + MICROSECOND)
    copy.add("a", "sum:q", 5, timestamp=INSTANT)
    run("export", "t", tmp_path / "out.csv", "--layout", "cells")
    assert "leave out --bulk; nothing was written" in run.fails("import", "copy", tmp_path / "out.csv", "--bulk")
    for _ in range(2):
        run("import", "copy", tmp_path / "out.csv")
        assert cells(run, "copy") == cells(run, "t")


def test_an_aggregate_takes_only_counters(run, save):
    run.db.create_table("t", {"n": Family(aggregate="sum")})
    file = save("key,family,qualifier,timestamp,value\na,n,q,2013-01-01T10:00:00Z,5\n")
    assert "line 2 has a value that is not an 8-byte counter" in run.fails("import", "t", file)
    assert "in the cells layout" in run.fails("import", "t", file, "--null", "5")


def test_a_table_of_milliseconds(run, tmp_path):
    source, file = run.db.create_table("t", {"f": Family(), "n": Family(aggregate="sum")}), tmp_path / "out.jsonl"
    create_counting_milliseconds(run, "ms")
    source.put("a", {"f:q": "old"}, timestamp=INSTANT + MICROSECOND)
    source.add("a", "n:q", 5, timestamp=INSTANT + MICROSECOND)
    run("export", "t", file, "--layout", "cells")
    assert "rounded 2 timestamps down" in run("import", "ms", file)
    assert run.db.table("ms").get("a").versions("n:q") == [(INSTANT, counter(5))]

    source.put("a", {"f:q": "new"}, timestamp=INSTANT + 999 * MICROSECOND)
    run("export", "t", file, "--layout", "cells", "--overwrite")
    assert "of whole milliseconds, are the same version" in run.fails("import", "ms", file)
    run("import", "ms", file, "--duplicates", "first")
    assert run.db.table("ms").get("a", versions="all").versions("f:q") == [(INSTANT, b"new")]

    run("put", "ms", "b", "f:q=1", "--timestamp", "60d")
    [(time, _)] = run.db.table("ms").get("b").versions("f:q")
    assert (datetime.now(UTC) - time).days == 60


def test_export_to_parquet_with_types(run, tmp_path):
    table, file = run.db.create_table("t", ["f", "n"]), tmp_path / "out.parquet"
    table.put("1", {"f:at": TEXT, "f:price": "1.50", "f:code": "007", "n:a": "-2", "n:hits": counter(3)})
    table.put("2", {"f:at": "2013-01-01T10:00:00Z"})
    for types, complaint in {
        "f:price=int64": "row '1', column 'f:price': '1.50' is not a valid int64",
        "f:absent=int64": "--type names 'f:absent'",
        "f:price=money": "the types are int32",
        "n=bool,n=date": "two types",
    }.items():
        assert complaint in run.fails("export", "t", file, "--type", types)
    assert "for a Parquet file" in run.fails("export", "t", "-", "--type", "key=int64")
    types = "key=int32,f:price=decimal(5,2),f:at=timestamp"
    run("export", "t", file, "--type", types, "--type", "n=int64,n:hits=counter")
    first, second = pq.read_table(file).to_pylist()
    assert first == {"key": 1, "f:at": INSTANT, "f:code": "007", "f:price": Decimal("1.50"), "n:a": -2, "n:hits": 3}
    assert second["f:at"] == INSTANT
