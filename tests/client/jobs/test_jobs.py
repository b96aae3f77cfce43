"""Each job runs in this process and on Spark, and must give the same on both."""

from collections import Counter
from typing import NamedTuple

import pytest

from tabletdb import InvalidArgument, Mutation, NotFound
from tabletdb.client.mapreduce import Job, JobFailed, TableInputFormat, TableOutputFormat

LINES = ["the cat sat", "on the mat", "a cat and a hat", "that is that"] * 5
WORDS = Counter(" ".join(LINES).split())


@pytest.fixture(params=["in process", pytest.param("spark", marks=pytest.mark.slow)])
def run(request):
    if request.param == "spark":
        spark = request.getfixturevalue("spark")
        return lambda job, **options: job.run(spark, **options)
    return lambda job, **options: job.run_in_process(**options)


class Count(Job):
    input = LINES

    def map(self, line):
        self.counters["lines"] += 1
        for word in line.split():
            yield word, 1

    def combine(self, word, counts):
        return sum(counts)

    def reduce(self, word, counts):
        yield word, sum(counts)


def test_a_combiner_counters_and_progress(run):
    seen = []
    result = run(Count(), on_progress=seen.append)
    assert sorted(result.pairs) == sorted(WORDS.items())
    assert result.counters == {
        "lines": 20,
        "map input records": 20,
        "map output records": WORDS.total(),
        "shuffled records": 2 * len(WORDS),
        "reduce input keys": len(WORDS),
        "reduce output records": len(WORDS),
    }
    assert seen == sorted(seen)
    assert seen[-1] == (4, 4, 20)


class Seen(NamedTuple):
    reducer: int
    values: list


class Phases(Job):
    input = range(30)
    mappers = reducers = 3

    def side_data(self):
        return {"modulus": 10}

    def setup(self):
        self.records = 0

    def map(self, number):
        self.records += 1
        yield -number % self.side["modulus"], number

    def partition(self, key, reducers):
        return min(key // 4, reducers - 1)

    def reduce(self, key, values):
        yield key, Seen(self.task.number, sorted(values))

    def cleanup(self):
        if self.task.phase == "map":
            yield 99, self.records


def test_side_data_setup_cleanup_and_sorted_partitions(run):
    expected = [(key, Seen(key // 4, [-key % 10 + tens for tens in (0, 10, 20)])) for key in range(10)]
    assert run(Phases()).pairs == [*expected, (99, Seen(2, [10, 10, 10]))]


class EqualKeys(Job):
    input = (1, 1.0, True, 2, -0.0, 0)
    mappers = reducers = 3

    def map(self, number):
        yield ("é", b"\xff", number), None

    def reduce(self, key, values):
        yield key[2], len(list(values))


def test_equal_keys_meet(run):
    assert sorted(run(EqualKeys()).pairs) == [(0, 2), (1, 3), (2, 1)]


class Invert(Job):
    def __init__(self, address, source, target, max_bad_records=0):
        self.input = TableInputFormat(address, source)
        self.output = TableOutputFormat(address, target, families="f", create=True)
        self.max_bad_records = max_bad_records

    def map(self, row):
        self.counters["rows"] += 1
        yield "all", row.key
        yield str(60 // int(row["f:n"])), row.key

    def reduce(self, key, rows):
        yield key, Mutation().put({"f:rows": b"".join(sorted(rows))})


@pytest.fixture(scope="module")
def with_two_bad_rows(db):
    table = db.create_table("job-bad-rows", "f", splits=["c"])
    for key, number in {"a": "1", "b": "0", "c": "2", "d": "x"}.items():
        table.put(key, {"f:n": number})
    return table.name


def test_bad_records_are_skipped_whole_and_reported(run, server, db, with_two_bad_rows, table_id):
    result = run(Invert(server.address, with_two_bad_rows, table_id, max_bad_records=2))
    assert {row.key: row["f:rows"] for row in db.table(table_id).scan()} == {b"all": b"ac", b"60": b"a", b"30": b"c"}
    assert [(key, error.partition(":")[0]) for key, error in result.skipped] == [
        (b"b", "ZeroDivisionError"),
        (b"d", "ValueError"),
    ]
    assert [result.counters[name] for name in ("rows", "skipped records", "rows written")] == [2, 2, 3]


def test_the_limit_on_bad_records_is_for_the_whole_job(run, server, db, with_two_bad_rows, table_id):
    with pytest.raises(JobFailed, match="2 records are bad, and max_bad_records is 1; the first is 'b'"):
        run(Invert(server.address, with_two_bad_rows, table_id, max_bad_records=1))
    assert db.table(table_id).count() == 0


def test_a_failure_names_the_row_and_the_line(run, server, with_two_bad_rows, table_id):
    with pytest.raises(JobFailed, match=r"^map failed on '[bd]': \w+Error: .* \(.*test_jobs.py, line \d+\)$"):
        run(Invert(server.address, with_two_bad_rows, table_id))


def test_a_missing_table_fails_before_any_task(run, server, db, table_id):
    with pytest.raises(NotFound, match="absent"):
        run(Invert(server.address, "absent", table_id))
    assert table_id not in db.tables()


def test_no_input(run):
    job = Count()
    job.input = []
    assert run(job).pairs == []


def test_a_combiner_holds_a_bounded_number_of_values():
    class Many(Count):
        input, mappers = ("word " * 250_000,), 1

    result = Many().run_in_process()
    assert (result.pairs, result.counters["shuffled records"]) == ([("word", 250_000)], 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"map": lambda self, line: ["ab"]}, "map must yield .key, value. pairs, not 'ab'"),
        ({"map": lambda self, line: [(None, 1)]}, "a key must be str, bytes, a number or a tuple"),
        ({"map": lambda self, line: [(1, 1), ("a", 1)], "reducers": 1}, "the keys cannot be sorted"),
        ({"partition": lambda self, key, reducers: reducers}, "partition gave 2 .* it must be 0 to 1"),
        ({"combine": lambda self, key, values: iter(values)}, "combine must return one value"),
        ({"reduce": lambda self, key, values: 1 / 0}, "reduce failed on key '.*': ZeroDivisionError"),
        ({"setup": lambda self: {}["x"]}, "map task 0 failed: KeyError"),
        ({"input": "a table's name"}, "must be a TableInputFormat or a list"),
        ({"reducers": 0}, "reducers must be a whole number"),
    ],
)
def test_a_mistake_in_a_job_is_named(changes, message):
    with pytest.raises((JobFailed, InvalidArgument), match=message):
        type("Wrong", (Count,), changes)().run_in_process()
