"""Deletes too large to list in a log record, and purges of columns too long for one slice."""

from datetime import UTC, datetime, timedelta

import pytest

import tabletdb
from tests.support.serve import Serve

START = datetime(2026, 1, 1, tzinfo=UTC)
# Their keys are more than a record lists for one delete.
COLUMNS = [f"f:{number:05d}{'.' * 200}" for number in range(4000)]


def put_versions(table, count, column="f:"):
    with table.batch() as batch:
        for number in range(count):
            batch.put("row", {column: str(number)}, timestamp=START + timedelta(seconds=number))


def numbers(table, column="f:"):
    return [int(version.value) for version in table.get("row", versions="all").versions(column)]


@pytest.mark.parametrize("what", [None, "f"])
def test_steps_after_a_large_delete_see_it_and_outlive_it(db, table_id, what):
    table = db.create_table(table_id, {"f": tabletdb.Family(), "sum": tabletdb.Family(aggregate="sum")})
    for row in ("before", "row", "z"):
        table.put(row, dict.fromkeys(COLUMNS, "old"), timestamp=START)
        table.add(row, "sum:", 5, timestamp=START)
    mutation = tabletdb.Mutation().put({COLUMNS[-2]: "gone"}).delete(what).put({COLUMNS[-1]: "new"}, timestamp=START)
    table.mutate("row", mutation.add("sum:", 2, timestamp=START))
    assert dict(table.get("row")) == {COLUMNS[-1]: b"new", "sum:": tabletdb.counter(7 if what else 2)}
    assert [len(row) for row in table.scan()] == [len(COLUMNS) + 1, 2, len(COLUMNS) + 1]


def test_a_large_delete_is_replayed_from_the_log_before_the_writes_that_follow_it(tmp_path):
    serve = Serve(tmp_path / "data")
    serve.start()
    with tabletdb.connect(serve.address) as db:
        table = db.create_table("t", ["f"])
        table.put("row", dict.fromkeys(COLUMNS, "old"))
        db.compact("t")
        table.delete("row")
        table.put("row", {COLUMNS[-1]: "new"})
    serve.kill_all()
    with serve, tabletdb.connect(serve.address) as db:
        assert [cell.value for cell in db.table("t").get("row", versions="all").cells()] == [b"new"]


def test_deleting_a_range_counts_and_takes_a_row_larger_than_a_page(db, table_id):
    table = db.create_table(table_id, ["f"])
    for row in ("a", "z"):
        table.put(row, {"f:": "v"})
    put_versions(table, 45_000)
    assert table.delete_rows(stop="z") == 2
    assert [row.key for row in table.scan()] == [b"z"]


def test_deleting_the_newest_of_many_versions_brings_back_no_hidden_one(db, table_id):
    table = db.create_table(table_id, ["f"], max_versions=3)
    put_versions(table, 30_000)
    table.delete("row", "f:", since=START + timedelta(seconds=29_998))
    assert numbers(table) == [29_997]


def test_a_purge_keeps_its_count_through_a_column_of_many_slices(db, table_id):
    table = db.create_table(table_id, ["f"], max_versions=9000)
    for column in ("f:", "f:next"):
        put_versions(table, 20_000, column)
    db.alter_table(table_id, rules={"f": tabletdb.Family()})
    assert numbers(table) == numbers(table, "f:next") == [*range(19_999, 10_999, -1)]
