"""Writes a DataFrame and reads it back, on a Spark that is too old for readStream."""

from datetime import UTC, datetime

from pyspark.errors import PySparkException

import tabletdb.client.spark
from tabletdb.client.mapreduce.on_spark import spark_session
from tabletdb.tools.daemons.launch import ServeProcess

SCHEMA = "key string, `f:n` long, `f:at` timestamp"
AT = datetime(2024, 1, 1, 12, tzinfo=UTC)
SETTINGS = {"spark.sql.session.timeZone": "America/New_York"}

with ServeProcess("--ephemeral") as server, tabletdb.connect(server.address) as db:
    table = db.create_table("t", families=["f"])
    with spark_session("local[1]", "oldest", SETTINGS) as spark:
        tabletdb.client.spark.register(spark, server.address)
        frame = spark.createDataFrame([("a", 7, AT)], SCHEMA)
        frame.write.format("tabletdb").option("table", "t").mode("append").save()
        assert table.get("a")["f:at"] == b"2024-01-01T12:00:00.000000000Z"
        reader = spark.read.format("tabletdb").schema(SCHEMA).option("table", "t")
        assert reader.load().collect() == frame.collect()
        assert reader.options(prefix="a", start="b").load().collect() == []

        changes = spark.readStream.format("tabletdb").options(table="t", layout="changes")
        try:
            changes.load().writeStream.format("noop").start().awaitTermination(60)
        except PySparkException as error:
            assert "readStream needs Spark 4.2 or later" in str(error), error
        else:
            raise AssertionError("readStream was not refused")
