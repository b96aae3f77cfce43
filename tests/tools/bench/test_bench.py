import json
from contextlib import closing

import pytest

from tabletdb.tools import cli
from tabletdb.tools.bench.client import ClientDriver
from tabletdb.tools.bench.workloads import WORKLOADS
from tabletdb.tools.commands.session import Session

TINY = ["--rows", "50", "--duration", "1ms", "--rounds", "1"]


@pytest.fixture
def session(server, table_id):
    """An instance of its own, whose tables are all the command's."""
    with closing(Session(address=server.address, instance=table_id)) as session:
        yield session


def test_bench_measures_every_workload_and_drops_its_table(server, session):
    result = server.run("bench", *TINY, "--json", "--instance", session.instance)

    assert result.returncode == 0, result.stderr
    lines = json.loads(result.stdout)
    assert [line["workload"] for line in lines] == list(WORKLOADS)
    assert all(line["per_second"] > 0 for line in lines)
    assert all(0 < line["p50_ms"] <= line["p99_ms"] for line in lines if line["unit"] == "operations")
    assert session.db.tables() == []


def flip_a_bit(driver, row):
    return row.key, {column: value[:-1] + bytes([value[-1] ^ 1]) for column, value in row.items()}


def drop_a_row(driver, start, stop, scan=ClientDriver.scan):
    return list(scan(driver, start, stop))[:-1]


def repeat_a_row(driver, start, stop, scan=ClientDriver.scan):
    rows = list(scan(driver, start, stop))
    return [*rows, rows[-1]]


def lose_the_write(driver, *arguments):
    pass


@pytest.mark.parametrize(
    ("workload", "method", "fault", "complaint"),
    [
        ("random-read", "plain", flip_a_bit, "does not hold what was written"),
        ("scan", "scan", drop_a_row, "is missing"),
        ("scan", "scan", repeat_a_row, "should not have been returned"),
        ("random-write", "put", lose_the_write, "is missing"),
        ("batched-write", "batch", lose_the_write, "is missing"),
        ("ycsb-a", "put", lose_the_write, "does not hold what was written"),
    ],
)
def test_a_wrong_result_fails_the_run(session, monkeypatch, capsys, workload, method, fault, complaint):
    monkeypatch.setattr(ClientDriver, method, fault)

    assert cli.run(["bench", workload, *TINY], session, ["bench"]) == 1

    output = capsys.readouterr()
    assert output.err.startswith("tabletdb: wrong result: row '") and complaint in output.err
    assert output.out == ""
    assert session.db.tables() == []


@pytest.mark.parametrize(
    ("words", "complaint"), [(["ycsb-g"], "no workload named 'ycsb-g'"), (["--duration", "0s"], "longer than zero")]
)
def test_bad_arguments_are_named(session, capsys, words, complaint):
    assert cli.run(["bench", *words], session, ["bench"]) == 1
    assert complaint in capsys.readouterr().err
