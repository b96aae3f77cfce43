import json
from datetime import UTC, datetime

import pytest

from tabletdb.tools.commands import rows
from tabletdb.tools.transfer import readers

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
EXPRESSIONS = ["", "staff&(eu|audit)", '"a, \\"b\\""', "-x", '"é\u0085"']


def cells(run, table):
    found = run.db.table(table).scan(versions="all")
    return [(row.key, cell, cell.visibility) for row in found for cell in row.cells()]


def test_put_get_and_scan(run, monkeypatch):
    run("create", "t", "f")
    run("put", "t", "a", "f:q=open")
    run("put", "t", "b", "f:q=secret", "--visibility", "staff&eu")
    run("put", "t", "c", "f:q=open")
    assert "VISIBILITY" not in run("get", "t", "a")
    assert run("get", "t", "b").split()[2::4] == ["VISIBILITY", "staff&eu"]
    assert [row["cells"][0].get("visibility") for row in run.json("scan", "t")] == [None, "staff&eu", None]

    def widths():
        return [len(line.split()) for line in run("scan", "t").splitlines()]

    assert widths() == [5, 4, 5, 4]
    monkeypatch.setattr(rows, "_LINES_LOOKED_AHEAD", 1)
    assert widths() == [4, 4, 5, 5, 4]


def test_a_wrong_expression_writes_nothing(run):
    run("create", "t", "f")
    for typed, message in [("a&b|c", "malformed at character 4"), ("", "is empty"), ("\udcff", "not UTF-8")]:
        assert message in run.fails("put", "t", "k", "f:q=v", "--visibility", typed)
    assert run.contents("t") == {}


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.jsonl", "out.parquet"])
def test_the_cells_layout_keeps_visibilities(run, tmp_path, monkeypatch, name):
    monkeypatch.setattr(readers, "CHUNK_FIELDS", 0)
    table = run.db.create_table("t", "f")
    for number, expression in enumerate(EXPRESSIONS):
        table.put("k", {"f:q": str(number)}, timestamp=NOON, visibility=expression)
    table.put("z", {"f:q": ""})
    run("export", "t", tmp_path / name, "--layout", "cells")
    assert run.json("import", "copy", tmp_path / name)["cells"] == len(EXPRESSIONS) + 1
    assert cells(run, "copy") == cells(run, "t")
    assert {visibility for *_, visibility in cells(run, "copy")} == set(EXPRESSIONS)


def test_an_export_without_labelled_cells_has_no_such_column(run):
    table = run.db.create_table("t", "f")
    export = ["export", "t", "-", "--layout", "cells", "--prefix", "a"]
    assert run(*export) == "key,family,qualifier,timestamp,value\n"
    table.put("a", {"f:q": "v"}, timestamp=NOON)
    table.put("b", {"f:q": "v"}, visibility="staff")
    assert run(*export) == "key,family,qualifier,timestamp,value\na,f,q,2026-03-01T12:00:00.000000Z,v\n"
    assert "visibility" not in json.loads(run(*export, "--format", "jsonl"))


def test_import_labels_every_cell(run, tmp_path):
    path = tmp_path / "in.csv"
    path.write_text("key,a\n1,2\n")
    run("import", "t", path, "--visibility", "staff")
    assert [visibility for *_, visibility in cells(run, "t")] == ["staff", "staff"]

    lines = "key,family,qualifier,timestamp,value,visibility\n1,f,a,2026-03-01T12:00Z,v,\n"
    path.write_text(lines)
    run("import", "u", path, "--visibility", "eu")
    assert [visibility for *_, visibility in cells(run, "u")] == ["eu"]

    path.write_text(lines + "2,f,a,2026-03-01T12:00Z,v,a&\n")
    assert "line 3 has a visibility of its own" in run.fails("import", "v", path, "--visibility", "eu")
    assert "line 3: the visibility 'a&' is malformed" in run.fails("import", "v", path)
    assert run.db.tables() == ["t", "u"]
