import json
import os
import shlex
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from tabletdb import FamilyInfo
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import admin
from tabletdb.tools.transfer.ages import count_too_old
from tests.storage.test_damage import flip
from tests.support.serve import wait_until


def warned(run, *words):
    """The warning of a command that succeeds, and the command in it."""
    status, _, err = run._run(words)
    assert status == 0 and err.startswith("warning: ") and err.count("\n") == 1
    return err, shlex.split(err.split("`")[1])


def test_a_time_from_the_listing_restores_that_backup(run, tmp_path):
    run("create", "t", "f")
    assert run.json("backups", tmp_path) == []
    for value in "ab":
        run("put", "t", "k", f"f:={value}")
        made = run.json("backup", "t", tmp_path)
    header, *lines = (line.split() for line in run("backups", tmp_path).splitlines())
    assert header[:4] == ["TIME", "TABLE", "SIZE", "FILES"] and [line[1] for line in lines] == ["t", "t"]
    listed = run.json("backups", tmp_path)[-1]
    assert [listed[name] for name in ("time", "files", "bytes")] == [lines[-1][0], made["files"], made["bytes"]]
    assert made["time"] == listed["time"]
    for value, line in zip("ab", lines, strict=True):
        run("restore", tmp_path, "--at", line[0], "--as", value)
        assert run.contents(value) == {b"k": {"f:": value.encode()}}
    assert f"the earliest was made at {lines[0][0]}" in run.fails("restore", tmp_path, "--at", "1h", "--as", "c")
    assert "is not a time" in run.fails("restore", tmp_path, "--at", "", "--as", "c")
    assert "would be a snapshot" in run.fails("restore", "monday", "--at", "1h", "--as", "c")
    assert "cannot use" in run.fails("backups", tmp_path / "mistyped")


def test_a_damaged_record_is_listed_and_stops_pruning_but_not_backups(run, tmp_path):
    run("create", "t", "f")
    for _ in range(2):
        run("put", "t", "k", f"f:={os.urandom(8).hex()}")
        run("backup", "t", tmp_path)
    good, _ = run.json("backups", tmp_path)
    flip(damaged := tmp_path / "backups/000000000002", 20)
    assert f"{damaged} is damaged" in run("backups", tmp_path)
    assert f"--at {good['time']}" in run.fails("restore", tmp_path, "--as", "copy")

    before = set(tmp_path.glob("*/*"))
    assert "the backup was made" in run.fails("backup", "t", tmp_path, "--keep", "1")
    assert before < set(tmp_path.glob("*/*"))
    damaged.unlink()
    assert "pruned 2 older backups" in run("backup", "t", tmp_path, "--keep", "1")
    assert "--keep" in run.fails("backup", "t", tmp_path, "--keep", "0")


def test_a_restore_says_what_age_rules_hide_and_its_advice_works(run, tmp_path):
    run("create", "t", "f", "--max-age", "1h")
    table = run.db.table("t")
    table.put("k", {"f:": "v"}, timestamp=datetime.now(UTC) - timedelta(hours=1, seconds=-2))
    run("snapshot", "create", "t", "s")
    run("backup", "s", tmp_path, "--snapshot")
    assert "of a snapshot taken at" in run("backups", tmp_path)
    wait_until(lambda: not table.count())
    for number, source in enumerate([["s"], [tmp_path, "--at", "0s"]]):
        warning, advice = warned(run, "restore", *source, "--as", f"aged{number}")
        assert "family f from " in warning and run.contents(f"aged{number}") == {}
        run("compact", f"aged{number}")
        run(*(f"kept{number}" if word == "NEW" else word for word in advice))
        assert run.contents(f"kept{number}") == {b"k": {"f:": b"v"}}
    run("snapshot", "delete", "s")


def test_an_import_counts_the_cells_that_age_rules_hide_and_its_advice_works(run, tmp_path):
    run("create", "t", "aged", "--max-age", "1d")
    run("alter", "t", "--add", "plain")
    now = datetime.now(UTC)

    def write(*cells):
        lines = (f"{key},{family},q,{(now - timedelta(hours=age)).isoformat()},v\n" for key, family, age in cells)
        (path := tmp_path / "cells.csv").write_text("key,family,qualifier,timestamp,value\n" + "".join(lines))
        return "import", "t", path, "--duplicates", "first"

    run(*write(("a", "aged", 23), ("a", "plain", 25)))
    words = write(("b", "aged", 25), ("b", "aged", 25), ("c", "aged", 48), ("d", "aged", 1))
    assert json.loads(run._run([*words, "--json", "--bulk"])[1])["hidden"] == 2
    warning, advice = warned(run, *words)
    assert "hide 2 imported cells" in warning and list(run.contents("t")) == [b"a", b"d"]
    run(*advice)
    run(*words)
    assert list(run.contents("t")) == [b"a", b"b", b"c", b"d"]


def test_an_age_that_needs_newer_versions_too_only_may_hide():
    versions, age = admin.GcRule(max_num_versions=1), admin.GcRule(max_age={"seconds": 1})
    rule = admin.GcRule(intersection={"rules": [versions, age]}).SerializeToString()
    cells = pa.record_batch({"family": ["f", "f"], "timestamp": [0, 9_500_000]})
    found = count_too_old([cells], {"f": FamilyInfo.of(pb.Family(gc_rule=rule))}, 10_000_000)
    assert not found.hidden and "may hide 1 old cell " in found.warning("t")
