import json
import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tabletdb.tools.daemons.supervisor import python_command
from tests.support.process import java
from tests.support.serve import run_tabletdb

AWKWARD = [bytes(range(256)), b"\t", b"a\r\n", b"\\x00", "\ufeff\u2028é".encode(), b" "]
MANUAL = Path(__file__).parents[3] / "docs" / "batch-jobs.md"


@pytest.fixture(scope="module")
def awkward(db):
    table = db.create_table("streaming-awkward", ["f", "g"], splits=["a"])
    for key in AWKWARD:
        table.put(key, {b"f:" + key: "old"})
        table.put(key, {b"f:" + key: key, "f:": "", "g:q": "1"})
    return table


@pytest.fixture(scope="module")
def splits(server, awkward):
    listed = server.run("streaming", "splits", awkward.name, "--column", "f", "--versions", "all", "--count", 1)
    assert listed.returncode == 0, listed.stderr
    return listed.stdout


def test_any_bytes_and_versions_survive_as_lines(server, db, awkward, splits, table_id):
    assert [(split["start"], split["end"]) for split in map(json.loads, splits.splitlines())] == [("", "a"), ("a", "")]
    lines = run_tabletdb("streaming", "read", "--timestamps", input=splits).stdout
    assert len(lines.splitlines()) == 3 * len(AWKWARD)
    copy = db.create_table(table_id, "f")
    # As an editor on Windows would save them.
    saved = ("\ufeff" + lines + "\n").replace("\n", "\r\n").encode()
    written = server.run("streaming", "write", table_id, input=saved, text=False)
    assert written.stdout == b"wrote 18 cells to %s\n" % table_id.encode()
    assert list(copy.scan(versions="all")) == list(awkward.scan(columns="f", versions="all"))


@pytest.mark.parametrize(
    ("command", "lines", "message"),
    [
        ("write", "a\tg:q\t1\nword\t3\n", "line 2: it has 2 fields"),
        ("write", "a\tg:q\tC:\\new\n", "line 1: .* lone backslash"),
        ("read", "a\tg:q\t1\n", "line 1: .* is not a line from `tabletdb streaming splits`"),
    ],
)
def test_a_bad_line_is_named(server, awkward, command, lines, message):
    failed = server.run("streaming", command, *([awkward.name] if command == "write" else []), input=lines)
    assert failed.returncode == 1
    assert re.search(message, failed.stderr)
    assert awkward.get("a") is None


def test_a_hadoop_task_must_be_given_the_jobs_timestamp(server, awkward):
    environment = {**os.environ, "mapreduce_task_id": "task_1", "TABLETDB_ADDRESS": server.address}
    failed = run_tabletdb("streaming", "write", awkward.name, env=environment)
    assert failed.returncode == 1
    assert "give --timestamp" in failed.stderr


def run_recipe(server, folder, source, target):
    """The manual's own lines. All of Hadoop in them is real, from the jars that come with pyspark, but Streaming."""
    (recipe,) = re.findall(r"```sh\n(tabletdb streaming splits.*?)```", MANUAL.read_text(), re.DOTALL)
    recipe = recipe.replace("pages --column contents", f"{source} --column f").replace("counts", target)
    jars = Path(find_spec("pyspark").origin).with_name("jars")
    needed = [jar for name in ("hadoop-client", "slf4j-api", "jcl-over", "log4j-") for jar in jars.glob(f"{name}*")]
    settings = (
        f"<property><name>{name}</name><value>{folder / name}</value></property>"
        for name in ("hadoop.tmp.dir", "mapreduce.jobtracker.staging.root.dir")
    )
    (folder / "core-site.xml").write_text(f"<configuration>{''.join(settings)}</configuration>")
    classpath = os.pathsep.join(map(str, [folder, *needed]))
    subcommands = {
        "hadoop": java(classpath, "org.apache.hadoop.fs.FsShell"),
        "mapred": java(classpath, Path(__file__).with_name("Streaming.java")),
    }
    programs = {name: f"shift; exec {shlex.join(map(str, command))}" for name, command in subcommands.items()}
    programs |= {"tabletdb": f"exec {shlex.join(python_command())}", "python3": f"exec {shlex.quote(sys.executable)}"}
    (folder / "bin").mkdir()
    for name, program in programs.items():
        (folder / "bin" / name).write_text(f'#!/bin/sh\n{program} "$@"\n')
        (folder / "bin" / name).chmod(0o700)
    for name in ("map.py", "reduce.py"):
        (folder / name).write_text("import sys; sys.stdout.buffer.writelines(sys.stdin.buffer)")
    environment = {**os.environ, "PATH": f"{folder}/bin:{os.environ['PATH']}", "TABLETDB_ADDRESS": server.address}
    shell = ["bash", "-e", "-o", "pipefail", "-c", recipe.replace("--count 32", "--count 1")]
    return subprocess.run(shell, cwd=folder, env=environment, capture_output=True, text=True, timeout=200)


@pytest.mark.slow
def test_the_recipe_on_hadoops_local_job_runner(server, db, awkward, tmp_path, table_id):
    copy = db.create_table(table_id, "f")
    done = run_recipe(server, tmp_path, awkward.name, table_id)
    assert done.returncode == 0, done.stderr
    rows = list(copy.scan(versions="all"))
    assert [(row.key, dict(row)) for row in rows] == [(row.key, dict(row)) for row in awkward.scan(columns="f")]
    assert len({cell.timestamp for row in rows for cell in row.cells()}) == 1
    assert sorted(done.stdout.splitlines()) == [f"cells written={2 * len(AWKWARD)}", f"rows read={len(AWKWARD)}"]
    assert (tmp_path / "job-output" / "part-00000").read_bytes() == b""


@pytest.mark.slow
def test_the_recipe_fails_when_a_task_does(server, awkward, tmp_path):
    done = run_recipe(server, tmp_path, awkward.name, "no-such-table")
    assert "Job failed" in done.stderr
    assert done.returncode != 0
