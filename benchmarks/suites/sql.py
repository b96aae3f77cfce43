"""Queries on the flights table, beside the scans and gets that read the same cells."""

from itertools import cycle, islice

import grpc
import pyarrow as pa
import pyarrow.csv

import tabletdb
from benchmarks import flights as loaded
from benchmarks.comparison import Figures, expect, in_turns, time_with_server
from benchmarks.options import progress
from benchmarks.processes import Usage, repeating
from benchmarks.report import Report, Table, Target
from tabletdb import filters
from tabletdb.protocol.bigtable import v2
from tests.support import flights
from tests.support.serve import Serve

COPIES = 10
LOOKUPS = 3000
INSTANCE = "projects/local/instances/local"
GROUP_BY = """
    SELECT CAST(f['dest'] AS STRING) AS dest, COUNT(*), SUM(CAST(CAST(f['arr_delay'] AS STRING) AS INT64))
    FROM {} GROUP BY dest
"""
SCAN_ONE, SQL_COUNT, FILTER_COUNT = "Arrow scan of `dest`", "Count by SQL", "Count by `filters.where`"
SCAN_TWO, SQL_GROUPS = "Arrow scan of `dest` and `arr_delay`", "Group-by in SQL"
GET, LOOKUP = "ReadRows of one row", "Prepared `WHERE _key = @k`"

# What a process's allocator keeps varies by a few percent from one run of the same work to the next.
_MEMORY_NOISE = 1.1


def run(options):
    once = pyarrow.csv.read_csv(flights.flights_csv()).slice(0, options.scaled(flights.ROWS))
    figures, small, large = Figures(), f"{len(once):,} rows", f"{len(once) * COPIES:,} rows"
    with (
        Serve(options.directory / "data") as server,
        tabletdb.connect(server.address, timeout=300) as db,
        grpc.insecure_channel(server.address) as channel,
    ):
        for size, copies in ((small, 1), (large, COPIES)):
            progress(f"loading {size}")
            table = loaded.load(db, once, copies)
            Usage(server.process.pid).settle(60)
            ways = _group_bys(db, table, loaded.totals(once, copies))
            if copies == 1:
                ways |= _counts(db, table, once["dest"].to_pylist().count("HNL")) | _lookups(channel, table)
                for way in ways.values():
                    way()
            progress(f"querying {size}")
            for number in range(options.rounds if copies == 1 else 1):
                for name in in_turns(ways, number):
                    _measure(figures, size, name, ways[name], server)

    def ratio(way, peer, measure, size=small):
        return figures.median(size, way, measure) / figures.median(size, peer, measure)

    memory = [max(figures.rounds[f"{size}/{SQL_GROUPS}/worker_mb"]) for size in (small, large)]
    targets = [
        Target("Server CPU: a count by SQL against an Arrow scan", ratio(SQL_COUNT, SCAN_ONE, "cpu"), "≤", 1),
        Target("Server CPU: a count by `filters.where` against that", ratio(FILTER_COUNT, SCAN_ONE, "cpu"), "≤", 1),
        Target(f"Time: the group-by against an Arrow scan, {small}", ratio(SQL_GROUPS, SCAN_TWO, "seconds"), "≤", 1.2),
        Target(f"The same, {large}", ratio(SQL_GROUPS, SCAN_TWO, "seconds", large), "≤", 1.2),
        Target(f"The group-by's peak memory, from {small} to {large}", memory[1] / memory[0], "≤", _MEMORY_NOISE),
        Target("Server CPU: a prepared lookup against a get", ratio(LOOKUP, GET, "cpu"), "≤", 2),
    ]
    ran = [
        (size, way)
        for size in (small, large)
        for way in dict.fromkeys(key.split("/")[1] for key in figures.rounds if key.startswith(size))
    ]
    lines = [[way, size, *(figures.median(size, way, m) for m in ("seconds", "cpu", "worker_mb"))] for size, way in ran]
    columns = ["Work", "Table", "s", "Server and worker CPU, s", "Worker's private memory, MB"]
    return Report(
        [Table(f"Whole scans, and {LOOKUPS:,} lookups", columns, lines)], targets, rounds=dict(figures.rounds)
    )


def _measure(figures, size, name, way, server):
    usage = Usage(*server.pids("tabletserver"))
    workers = Usage(*usage.pids[1:])
    with repeating(workers.private_bytes, 0.05) as memory:
        measures = time_with_server(usage, way)
    figures.add(size, name, **measures, worker_mb=max(memory) / 1e6)


def _group_bys(db, table, totals):
    schema = pa.schema({"f:dest": pa.string(), "f:arr_delay": pa.int64()})
    rows, query = sum(count for count, _ in totals.values()), GROUP_BY.format(table.name)
    return {
        SCAN_TWO: lambda: expect(len(table.scan(columns=schema.names).to_arrow(schema=schema)), rows),
        SQL_GROUPS: lambda: expect({dest: (count, delay or 0) for dest, count, delay in db.sql(query)}, totals),
    }


def _counts(db, table, expected):
    to_hawaii = filters.where(filters.columns("f:dest") & filters.value_equals("HNL"))
    query = f"SELECT COUNT(*) FROM {table.name} WHERE f['dest'] = 'HNL'"
    return {
        SCAN_ONE: lambda: expect(
            table.scan(columns=["f:dest"]).to_arrow()["f:dest"].to_pylist().count(b"HNL"), expected
        ),
        SQL_COUNT: lambda: expect(list(db.sql(query)), [(expected,)]),
        FILTER_COUNT: lambda: expect(table.count(filter=to_hawaii), expected),
    }


def _lookups(channel, table):
    """Both as Google's clients send them, and for the whole row."""
    keys = [row.key for row in table.scan(columns=["f:dest"])][::97]
    of_bytes = {"bytes_type": {}}

    def call(method, request):
        responses = channel.unary_stream(f"/google.bigtable.v2.Bigtable/{method}")(request.SerializeToString())
        return b"".join(responses)

    query = f"SELECT * FROM {table.name} WHERE _key = @k"
    preparing = v2.PrepareQueryRequest(instance_name=INSTANCE, query=query, param_types={"k": of_bytes})
    prepared = v2.PrepareQueryResponse.FromString(call("PrepareQuery", preparing)).prepared_query

    def get(key):
        rows, newest = {"row_keys": [key]}, {"cells_per_column_limit_filter": 1}
        return call(
            "ReadRows", v2.ReadRowsRequest(table_name=f"{INSTANCE}/tables/{table.name}", rows=rows, filter=newest)
        )

    def lookup(key):
        params = {"k": {"type_": of_bytes, "bytes_value": key}}
        return call(
            "ExecuteQuery", v2.ExecuteQueryRequest(instance_name=INSTANCE, prepared_query=prepared, params=params)
        )

    def all_of(read):
        return lambda: expect(sum(key in read(key) for key in islice(cycle(keys), LOOKUPS)), LOOKUPS)

    return {GET: all_of(get), LOOKUP: all_of(lookup)}
