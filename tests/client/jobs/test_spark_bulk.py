import json

import pytest

from tabletdb.client.mapreduce import Job, TableOutputFormat
from tests.client.jobs.test_spark import SCHEMA, read, write

pytestmark = pytest.mark.slow


@pytest.fixture
def table(db, table_id):
    table = db.create_table(table_id, "f", ["2"])
    for n in range(4):
        table.put(str(n), {"f:n": str(n), "f:other": "x"})
    return table


def contents(table):
    return {row.key: dict(row) for row in table.scan()}


def test_overwrite_may_read_its_own_table_and_a_failure_keeps_the_old_rows(spark, table):
    before, frame = contents(table), read(spark, table.name, SCHEMA)
    failing = frame.selectExpr("key", "IF(key = '3', raise_error('the last row fails'), 9) AS `f:n`")
    for mode, options in [("overwrite", {}), ("append", {"bulk": True})]:
        with pytest.raises(Exception, match="the last row fails"):
            write(failing, table.name, mode, **options)
        assert contents(table) == before
    write(frame.where("key > '1'").selectExpr("key", "`f:n` * 10 AS `f:n`"), table.name, "overwrite")
    assert contents(table) == {b"2": {"f:n": b"20"}, b"3": {"f:n": b"30"}}
    write(frame.limit(0), table.name, "overwrite")
    assert contents(table) == {}


def test_visibilities_are_written_and_copied(spark, db, table):
    write(spark.createDataFrame([("1", 7)], SCHEMA), table.name, bulk=True, visibility="staff&eu")
    assert [cell.visibility for cell in table.get("1").cells() if cell.value == b"7"] == ["staff&eu"]
    copy = db.create_table(f"{table.name}-copy", "f")
    write(
        read(spark, table.name, layout="cells", versions="all", visibility=True), copy.name, layout="cells", bulk=True
    )
    assert list(copy.scan(versions="all")) == list(table.scan(versions="all"))


def test_a_stream_in_complete_mode_replaces_the_table(spark, table, tmp_path):
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox" / "1.json").write_text("\n".join(json.dumps({"key": key}) for key in "aab"))
    counts = spark.readStream.schema("key string").json(str(tmp_path / "inbox")).groupBy("key").count()
    stream = counts.writeStream.format("tabletdb").outputMode("complete").trigger(availableNow=True)
    query = stream.options(family="f", checkpointLocation=str(tmp_path / "checkpoint")).start(table.name)
    assert query.awaitTermination(300)
    assert contents(table) == {b"a": {"f:count": b"2"}, b"b": {"f:count": b"1"}}


class Retried(Job):
    input = ("a", "b")

    def map(self, key):
        yield key, {f"f:attempt{self.task.attempt}": "x"}

    def cleanup(self):
        if self.task == ("map", 0, 0):
            raise RuntimeError("this attempt is lost")


def test_a_retried_task_counts_once(spark, server, table):
    job = Retried()
    job.output = TableOutputFormat(server.address, table.name, replace=True)
    job.run(spark)
    assert contents(table) == {b"a": {"f:attempt1": b"x"}, b"b": {"f:attempt0": b"x"}}
