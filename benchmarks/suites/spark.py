"""A group-by over the flights table, at one time and ten times its size, through Spark and through DuckDB."""

import time
from contextlib import suppress

import duckdb
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import tabletdb
import tabletdb.client.spark
from benchmarks import flights as loaded
from benchmarks.comparison import Figures
from benchmarks.options import progress
from benchmarks.processes import Usage, repeating
from benchmarks.report import Report, Table, Target
from tabletdb.client.mapreduce.on_spark import spark_session
from tests.support import flights
from tests.support.serve import Serve

COPIES = 10
QUERY = "SELECT dest, count(*), sum(arr_delay) FROM flights GROUP BY dest"
SCHEMA = pa.schema({"f:dest": pa.string(), "f:arr_delay": pa.int64()})
SCAN, SPARK = "Our Arrow scan alone", "Spark on the table"

_NAMES = ["dest", "arr_delay"]
# What a process's allocator keeps varies by a few percent from one run of the same work to the next.
_MEMORY_NOISE = 1.05


def run(options):
    once = pyarrow.csv.read_csv(flights.flights_csv()).slice(0, options.scaled(flights.ROWS))
    sizes = {f"{len(once) * copies:,} rows": copies for copies in (1, COPIES)}
    figures = Figures()
    with Serve(options.directory / "data", "--servers", "2") as server, tabletdb.connect(server.address) as db:
        for size, copies in sizes.items():
            progress(f"loading {size}")
            loaded.load(db, once, copies)
            pyarrow.parquet.write_table(pa.concat_tables([once] * copies), options.directory / f"x{copies}.parquet")
        Usage(server.process.pid).settle(20)
        settings = {"spark.log.level": "ERROR", "spark.sql.warehouse.dir": str(options.directory / "warehouse")}
        with spark_session("local[*]", "benchmark", settings) as spark:
            tabletdb.client.spark.register(spark, server.address)
            for size, copies in sizes.items():
                progress(f"querying {size}")
                ways = _ways(spark, db.table(f"x{copies}"), options.directory / f"x{copies}.parquet")
                # One query at the large size already takes many seconds.
                rounds = options.rounds if copies == 1 else 1
                _measure(figures, size, ways, loaded.totals(once, copies), rounds, warm_up=copies == 1)

    small, large = sizes
    ratio = figures.median(large, SPARK, "seconds") / figures.median(large, SCAN, "seconds")
    memory = [max(figures.rounds[f"{size}/{SPARK}/worker_mb"]) for size in sizes]
    targets = [
        Target(f"Warm Spark against our Arrow scan, {large}", ratio, "≤", 2),
        Target(f"A Spark worker's peak memory, from {small} to {large}", memory[1] / memory[0], "≤", _MEMORY_NOISE),
    ]
    rows = [[way, *(figures.median(size, way, m) for m in ("seconds", "cpu") for size in sizes)] for way in ways]
    tables = [
        Table("The group-by", ["Way", *(f"{what}, {size}" for what in ("s", "CPU s") for size in sizes)], rows),
        Table("Peak private memory, MB", ["Process", *sizes], [["The largest Python worker", *memory]]),
    ]
    return Report(tables, targets, rounds=dict(figures.rounds))


def _ways(spark, table, parquet):
    """Each plans and runs the query from nothing. It returns a function for the answer, which is not timed."""

    def scan():
        found = table.scan(columns=SCHEMA.names).to_arrow(schema=SCHEMA)
        return lambda: in_duckdb(duckdb.from_arrow(found.rename_columns(_NAMES)))()

    def in_duckdb(relation):
        answer = relation.query("flights", QUERY).fetchall()
        return lambda: answer

    def in_spark(frame):
        frame.createOrReplaceTempView("flights")
        answer = spark.sql(QUERY).collect()
        return lambda: answer

    def stream():
        relation = duckdb.from_arrow(table.scan(columns=SCHEMA.names).to_stream(schema=SCHEMA))
        return relation.project('"f:dest" AS dest, "f:arr_delay" AS arr_delay')

    reader = spark.read.format("tabletdb").option("family", "f").schema("dest string, arr_delay long")
    return {
        SCAN: scan,
        SPARK: lambda: in_spark(reader.load(table.name)),
        "DuckDB on the table": lambda: in_duckdb(stream()),
        "Spark on Parquet": lambda: in_spark(spark.read.parquet(str(parquet))),
        "DuckDB on Parquet": lambda: in_duckdb(duckdb.read_parquet(str(parquet))),
    }


def _measure(figures, size, ways, expected, rounds, warm_up):
    for way in ways.values() if warm_up else ():
        way()
        way()
    for _ in range(rounds):
        for name, way in ways.items():
            processes = psutil.Process().children(recursive=True)
            workers = [process for process in processes if _is_task_worker(process)]
            with repeating(lambda workers=workers: _largest_mb(workers), 0.05) as memory:
                cpu_before, started = _cpu_seconds(), time.perf_counter()
                answer = way()
                seconds, cpu = time.perf_counter() - started, _cpu_seconds() - cpu_before
            if {dest: (count, delay or 0) for dest, count, delay in answer()} != expected:
                raise RuntimeError(f"{name} gave a wrong answer for {size}")
            figures.add(size, name, seconds=seconds, cpu=cpu, **({"worker_mb": max(memory)} if name == SPARK else {}))


def _is_task_worker(process):
    """Spark keeps its workers from one query to the next. Those that plan queries run other modules."""
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()[-2:] == ["pyspark.daemon", "pyspark.worker"]
    return False


def _largest_mb(workers):
    sizes = []
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            memory = worker.memory_info()
            sizes.append((memory.rss - memory.shared) / 1e6)
    return max(sizes)


def _cpu_seconds():
    """Of the servers, Spark and this process together, with their children that have ended."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total
