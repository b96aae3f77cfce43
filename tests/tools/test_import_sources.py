"""Several files, folders, archives and workbooks."""

import gzip
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabletdb.tools.transfer import sources


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_several_files_are_all_checked_first(run, tmp_path):
    paths = [tmp_path / name for name in ("a.csv", "b.jsonl", "c.tsv")]
    for path, text in zip(paths, ["id,a\n1,x\n", '{"id": 2, "b": "y"}', "a\tid\n\nz\t1\n"], strict=True):
        path.write_text(text)
    assert f"a.csv: line 2 and line 3 of {paths[2]} share the key '1'" in run.fails(
        "import", "t", *paths, "--key", "id"
    )
    assert "absent.csv: No such file" in run.fails("import", "t", paths[0], "absent.csv", "--key", "id")
    assert run.db.tables() == []
    run("import", "t", *paths, "--key", "id", "--duplicates", "last", "--family", "g=b")
    assert run.contents("t") == {b"1": {"f:id": b"1", "f:a": b"z"}, b"2": {"f:id": b"2", "g:b": b"y"}}


def test_rows_and_cells_do_not_mix(run, tmp_path):
    (tmp_path / "a.csv").write_text("key,a\n1,x\n")
    (tmp_path / "b.csv").write_text("key,family,qualifier,timestamp,value\n1,f,a,2026-03-01T12:00:00Z,x\n")
    assert "b.csv: it has cells, and" in run.fails("import", "t", tmp_path)


def test_a_zip(run, tmp_path):
    members = {"d/a.csv": "id,a\n1,x\n", "d/b.csv": "id,a\n2,y\n", "__MACOSX/d/._a.csv": "\0", "README.txt": "Hello"}
    assert "left out README.txt" in run.noting("import", "t", zipped(tmp_path / "in.zip", members), "--key", "id")[1]
    assert run.contents("t") == {b"1": {"f:id": b"1", "f:a": b"x"}, b"2": {"f:id": b"2", "f:a": b"y"}}
    ragged = zipped(tmp_path / "in.zip", {"a.txt": "id,a\n1\n"})
    assert "in.zip: a.txt: line 2 has 1 field," in run.fails("import", "t", ragged, "--key", "id")
    assert "no file whose name" in run.fails("import", "t", zipped(tmp_path / "in.zip", {}), "--key", "id")


def test_a_bomb(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_HARMLESS_BYTES", 1000)
    text = b"id\n" + b"1" * 1_000_000
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(text))
    for path in (zipped(tmp_path / "in.zip", {"a.csv": text}), zipped(tmp_path / "in.xlsx", {"a": text}), "in.csv.gz"):
        assert "200 times its size" in run.fails("import", "t", tmp_path / path, "--key", "id")


def test_a_partitioned_folder(run, tmp_path):
    rows = pa.table({"id": [1, 1, 2], "shop": ["007", "a/b é", "007"], "year": [2013, None, 2014]})
    pq.write_to_dataset(rows, tmp_path, partition_cols=["shop", "year"])
    (tmp_path / "_SUCCESS").touch()
    run("import", "t", tmp_path, "--key", "shop,id")
    assert run.contents("t") == {
        b"007#1": {"f:id": b"1", "f:shop": b"007", "f:year": b"2013"},
        b"007#2": {"f:id": b"2", "f:shop": b"007", "f:year": b"2014"},
        "a/b é#1".encode(): {"f:id": b"1", "f:shop": "a/b é".encode()},
    }
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / "0.json").touch()
    assert "deleted rows" in run.fails("import", "t", tmp_path, "--key", "shop,id")


TYPED = [
    ("007", "General", "007"),
    (7, "000", "007"),
    (1.5, "0.00", "1.50"),
    (-1.2345, "#,##0.00", "-1.2345"),
    (1357020000123, "General", "1357020000123"),
    (1e-7, "General", "0.0000001"),
    (True, "General", "TRUE"),
    (date(2026, 3, 1), "DD/MM/YYYY", "2026-03-01"),
    (datetime(2026, 3, 1), "yyyy-mm-dd hh:mm", "2026-03-01T00:00:00.000000000Z"),
    (time(9, 30), "h:mm", "09:30:00"),
    (timedelta(hours=30), "[h]:mm", "30:00:00"),
    ("a_x000D_\nb", "General", "a\nb"),
]


@pytest.fixture
def workbook():
    book = openpyxl.Workbook()
    for row in (["Stock"], [], ["id", "value"]):
        book.active.append(row)
    for number, (value, number_format, _) in enumerate(TYPED, 10):
        book.active.append([number, value])
        book.active.cell(book.active.max_row, 2).number_format = number_format
    book.create_sheet("Other")
    return book


def test_a_workbook_keeps_what_was_typed(run, tmp_path, workbook):
    workbook.save(tmp_path / "in.xlsx")
    assert "the header is on row 3" in run.noting("import", "t", tmp_path / "in.xlsx", "--key", "id")[1]
    assert [row["f:value"].decode() for row in run.contents("t").values()] == [typed for *_, typed in TYPED]


def test_a_formula_without_its_result(run, tmp_path, workbook):
    workbook.active["C4"].number_format = "0.00"
    workbook.active["B6"] = "=A6*2"
    workbook.save(tmp_path / "in.xlsx")
    assert "cell B6 has a formula but not its result" in run.fails("import", "t", tmp_path / "in.xlsx", "--key", "id")


def test_a_workbook_of_several_sheets(run, tmp_path, workbook):
    for row in (["id", "a"], [1, "x"], [1, "y"]):
        workbook["Other"].append(row)
    workbook.save(path := tmp_path / "in.xlsx")
    assert "give --sheet one of 'Sheet', 'Other'" in run.fails("import", "t", path, "--key", "id")
    assert "row 2 and row 3 share" in run.fails("import", "t", path, "--key", "id", "--sheet", "other")
