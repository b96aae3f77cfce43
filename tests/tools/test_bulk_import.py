import io
import sys

import pytest

from tabletdb import Family, Load, OutcomeUnknown
from tabletdb.tools.transfer import importing, readers

ROWS = "id,a,b\n" + "".join(f"{n * 37 % 100},{n},{n % 3 or ''}\n" for n in range(120))
OPTIONS = ["--key", "id", "--duplicates", "last"]


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A file of several batches, which counts as large."""
    monkeypatch.setattr(importing, "_BULK_BYTES", 1000)
    monkeypatch.setattr(readers, "CHUNK_BYTES", 150)
    (tmp_path / "in.csv").write_text(ROWS)
    return tmp_path / "in.csv"


def cells(run, table):
    found = run.db.table(table).scan(versions="all")
    return [(row.key, c.family, c.qualifier, c.value, c.visibility) for row in found for c in row.cells()]


def test_both_ways_give_the_same_table(run, path):
    results = []
    for table, way in [("loaded", []), ("written", ["--no-bulk"])]:
        run.db.create_table(table, ["f", "g"], ["5"]).put("7", {"f:a": "old", "f:z": "stays"}, visibility="eu")
        results.append(run.json("import", table, path, *OPTIONS, "--family", "g=b", "--visibility", "eu", *way))
    assert [(each["bulk"], each["rows"], each["duplicates"]) for each in results] == [(True, 100, 20), (False, 100, 20)]
    assert cells(run, "loaded") == cells(run, "written")

    run("export", "loaded", path, "--layout", "cells", "--overwrite")
    assert run.json("import", "copy", path)["bulk"]
    assert list(run.db.table("copy").scan(versions="all")) == list(run.db.table("loaded").scan(versions="all"))


def test_the_size_decides_also_on_standard_input(run, path, monkeypatch):
    for text, is_bulk, count in [("id,a\n1,2\n", False, 1), (ROWS, True, 100)]:
        stream = io.BytesIO(text.encode())
        stream.seekable = lambda: False
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
        assert run.json("import", "t", "-", *OPTIONS)["bulk"] is is_bulk
        assert run.db.table("t").count() == count


def test_an_aggregate_family_is_left_alone(run, path):
    table = run.db.create_table("t", {"f": Family(), "n": Family(aggregate="sum")})
    table.add("7", "n:q", 5, timestamp=run.db.describe("t").created)
    for way in ("--bulk", "--no-bulk"):
        line = run.fails("import", "t", path, *OPTIONS, "--family", "n=b", way)
        assert "n is a sum family" in line and "nothing was written" in line
    assert table.count() == 1
    assert run.json("import", "t", path, *OPTIONS)["bulk"]
    assert (table.count(), table.get("7").counter("n:q")) == (100, 5)


def after_three_batches(monkeypatch, action):
    batches = importing._without_surplus

    def disturbed(spool, keys):
        for number, batch in enumerate(batches(spool, keys)):
            if number == 3:
                action()
            yield batch

    monkeypatch.setattr(importing, "_without_surplus", disturbed)


def test_a_failure_part_way_loads_nothing(run, path, monkeypatch):
    run("create", "t", "f", "g")
    after_three_batches(monkeypatch, lambda: run.db.alter_table("t", drop="g"))
    assert run.fails("import", "t", path, *OPTIONS, "--family", "g=b").endswith("; nothing was loaded\n")
    assert run.contents("t") == {}


def test_ctrl_c_loads_nothing(run, path, monkeypatch, capsys):
    def interrupt():
        raise KeyboardInterrupt

    after_three_batches(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        run("import", "t", path, *OPTIONS)
    assert capsys.readouterr().err == "tabletdb: interrupted; nothing was loaded\n"
    assert run.contents("t") == {}


def test_a_commit_without_an_answer_is_not_called_nothing(run, path, monkeypatch):
    commit = Load.commit

    def unanswered(load):
        commit(load)
        raise OutcomeUnknown("no answer")

    monkeypatch.setattr(Load, "commit", unanswered)
    assert "no answer; the load was being committed" in run.fails("import", "t", path, *OPTIONS)
    assert run.db.table("t").count() == 100
