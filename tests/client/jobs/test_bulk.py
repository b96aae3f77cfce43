"""A job's output as a bulk load. Each job runs in this process and on Spark."""

import pickle
import subprocess
from datetime import UTC, datetime

import pytest

from tabletdb import FailedPrecondition, Family, InvalidArgument, Mutation, TabletDBError
from tabletdb.client.mapreduce import Job, JobFailed, TableOutputFormat
from tabletdb.tools.daemons.supervisor import python_command
from tests.support.serve import wait_until

OLD = {b"old": {"f:q": b"1"}}


@pytest.fixture(params=["in process", pytest.param("spark", marks=pytest.mark.slow)])
def run(request):
    if request.param == "spark":
        spark = request.getfixturevalue("spark")
        return lambda job: job.run(spark)
    return Job.run_in_process


@pytest.fixture
def table(db, table_id):
    table = db.create_table(table_id, {"f": Family(), "n": Family(aggregate="sum")}, ["5"])
    table.put("old", {"f:q": "1"})
    return table


def contents(table):
    return {row.key: dict(row) for row in table.scan()}


class Squares(Job):
    input = range(10)
    mappers = 2

    def __init__(self, address, table, **options):
        self.output = TableOutputFormat(address, table, families="f", **{"bulk": True, **options})

    def map(self, number):
        yield str(number), {"f:q": "overwritten"}
        yield str(number), Mutation().put({"f:q": str(number**2)})

    def cleanup(self):
        with self.output.endpoint.connect() as db:
            self.counters["most rows seen"] += db.table(self.output.table).count(stop="a")


SQUARES = {b"%d" % number: {"f:q": b"%d" % number**2} for number in range(10)}


def test_the_output_appears_at_the_end(run, server, table):
    result = run(Squares(server.address, table.name, visibility="staff"))
    assert (result.pairs, result.counters["most rows seen"]) == ([], 0)
    assert contents(table) == SQUARES | OLD
    cells = [cell for row in table.scan(stop="a", versions="all") for cell in row.cells()]
    assert (len(cells), {(cell.timestamp, cell.visibility) for cell in cells}) == (10, {(cells[0].timestamp, "staff")})


class FailsLast(Squares):
    def cleanup(self):
        if self.task.number == 1:
            raise RuntimeError("the last task fails")


def test_replace_keeps_the_old_rows_unless_the_job_ends_well(run, server, table):
    with pytest.raises(JobFailed, match="the last task fails"):
        run(FailsLast(server.address, table.name, replace=True))
    assert contents(table) == OLD
    run(Squares(server.address, table.name, replace=True))
    assert contents(table) == SQUARES


def test_bad_records_that_only_the_driver_can_total_leave_nothing(server, table):
    class Picky(Squares):
        max_bad_records = 1

        def map(self, number):
            yield str(number), {"f:q": str(1 / (number % 5))}

    with pytest.raises(JobFailed, match="2 records are bad"):
        Picky(server.address, table.name).run_in_process()
    assert contents(table) == OLD


def test_only_the_files_that_are_committed_count(server, table):
    sink = TableOutputFormat(server.address, table.name, bulk=True).prepare()

    def attempt(key):
        with pickle.loads(pickle.dumps(sink)).writer() as out:
            out.put(key, {"f:q": "1"})
        return out.files

    attempt("surplus")
    files = attempt("kept")
    assert contents(table) == OLD
    sink.commit(files)
    assert contents(table).keys() == {b"old", b"kept"}

    sink = sink.prepare()
    files = attempt("aborted")
    sink.abort()
    with pytest.raises(TabletDBError, match="load"):
        sink.commit(files)
    assert table.count() == 2


def test_what_a_bulk_output_refuses(server, table):
    output = TableOutputFormat(server.address, table.name, bulk=True)
    with pytest.raises(FailedPrecondition, match="prepare"), output.writer():
        pass
    for write, message in [
        (lambda out: out.delete("old"), "cannot delete"),
        (lambda out: out.mutate("old", Mutation().put({"f:q": "2"}).delete("f:r")), "cannot delete"),
        (lambda out: out.mutate("k", Mutation().add("n:q", 1, timestamp=datetime.now(UTC))), "cannot increment"),
        (lambda out: out.put("k", {"n:q": bytes(8)}), "a sum family, which a load cannot fill"),
    ]:
        with pytest.raises(InvalidArgument, match=message), output.running() as (sink, _), sink.writer() as out:
            write(out)
    assert contents(table) == OLD


HALTING = """
import pathlib, signal
from tabletdb.client.mapreduce import Job, TableOutputFormat

class Halting(Job):
    input = ["a", "b"]

    def __init__(self, table, halt=None):
        self.output, self.halt = TableOutputFormat(None, table), halt

    def map(self, key):
        if self.halt and key == "b":
            pathlib.Path(self.halt).touch()
            signal.pause()
        yield key, {"f:q": "1"}
"""


def test_a_killed_command_leaves_nothing(server, table, tmp_path):
    (tmp_path / "job.py").write_text(HALTING)
    words = ["job", str(tmp_path / "job.py"), f"table={table.name}", "--bulk", "--in-process"]
    halted = tmp_path / "halted"
    with subprocess.Popen(python_command(*words, f"halt={halted}", "--address", server.address)) as driver:
        try:
            wait_until(lambda: halted.exists() or driver.poll() is not None, 60)
        finally:
            driver.kill()
    assert halted.exists() and contents(table) == OLD
    assert server.run(*words).returncode == 0
    assert contents(table).keys() == {b"a", b"b", b"old"}
