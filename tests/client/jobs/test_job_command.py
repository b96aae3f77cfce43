import json

import pytest

from tabletdb.tools import cli
from tabletdb.tools.commands.session import Session

JOB = """
from tabletdb.client.mapreduce import Job, TableOutputFormat

class Halve(Job):
    max_bad_records = 1

    def __init__(self, numbers, table=None):
        self.input = numbers.split(",")
        self.output = table and TableOutputFormat(None, table, families="f", create=True)

    def map(self, text):
        self.counters["odd\\x1b"] += int(text) % 2
        yield text + "\\t\\x1b", {"f:half": str(int(text) // 2)} if self.output else b"\\xff"
"""


@pytest.fixture
def job(server, tmp_path, capsys):
    def run(source, *arguments):
        path = tmp_path / "job.py"
        if source is not None:
            path.write_text(source)
        words = ["job", str(path), "--in-process", "--address", server.address, *arguments]
        return cli.run(words, Session(), list(cli.COMMANDS)), *capsys.readouterr()

    return run


def test_it_prints_pairs_skipped_records_and_counters_as_plain_text(job):
    status, out, err = job(JOB, "numbers=3,x,4")
    assert (status, out) == (0, "3\\x09\\x1b\t\\xff\n4\\x09\\x1b\t\\xff\n")
    assert "skipped 'x': ValueError" in err
    assert "3  map input records" in err
    assert "1  odd\\x1b" in err


def test_json_and_the_connection_options(job, server, table_id):
    status, out, _ = job(JOB, "numbers=8,x", f"table={table_id}", "--instance", "jobs", "--json")
    result = json.loads(out)
    assert (status, result["counters"]["rows written"], result["skipped"][0]["record"]) == (0, 1, "x")
    assert server.run("count", table_id, "--instance", "jobs").stdout == "1\n"


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (None, [], "No such file"),
        ("def (", [], "did not load: SyntaxError"),
        ("\n1 / 0", [], "job.py, line 2)"),
        ("", [], "defines no subclass"),
        (JOB + "class Other(Halve): pass", [], "defines Halve, Other: choose one with --class"),
        (JOB, [], "missing a required argument: 'numbers'"),
        (JOB, ["numbers"], "not of the form NAME=VALUE"),
        (JOB, ["numbers=x,y,1,2"], "map failed on 'y', after the 1 that max_bad_records allows"),
        (JOB, ["numbers=1", "--master", "local"], "--in-process does not use"),
        (JOB, ["numbers=1", "--bulk"], "--bulk is for a job whose output is a table"),
    ],
)
def test_a_mistake_is_one_line(job, source, arguments, message):
    status, out, err = job(source, *arguments)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
