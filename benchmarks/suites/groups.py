"""The flights table with and without locality groups."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import tabletdb
from benchmarks import flights as loaded
from benchmarks.comparison import Figures, expect, in_turns, time_with_server
from benchmarks.options import progress
from benchmarks.processes import Usage
from benchmarks.report import Report, Table, Target
from tabletdb import Family
from tests.support import flights
from tests.support.serve import Serve

GETS = 3000
FAMILIES = {
    "small": ["dest", "arr_delay"],
    "times": ["year", "month", "day", "hour", "minute", "time_hour", "sched_dep_time", "sched_arr_time"],
}
GROUP_BY = """
    SELECT CAST(small['dest'] AS STRING) AS dest, COUNT(*), SUM(CAST(CAST(small['arr_delay'] AS STRING) AS INT64))
    FROM {} GROUP BY dest
"""
SCAN, QUERY, GET, WHOLE = "Scan of 2 columns", "Group-by in SQL", f"{GETS:,} gets of whole rows", "Scan of whole rows"
GROUPED, PLAIN, NARROW = "grouped", "plain", "narrow"


def run(options):
    data = pyarrow.csv.read_csv(flights.flights_csv()).slice(0, options.scaled(flights.ROWS))
    family_of = {column: family for family, columns in FAMILIES.items() for column in columns}
    keys = pc.binary_join_element_wise(*(data[name].cast(pa.string()) for name in flights.KEY.split(",")), "#")
    cells = data.rename_columns([f"{family_of.get(name, 'f')}:{name}" for name in data.column_names])
    figures, ways = Figures(), {}
    with Serve(options.directory / "data") as server, tabletdb.connect(server.address, timeout=300) as db:
        for name in (GROUPED, PLAIN):
            progress(f"loading the {name} table")
            families = {family: Family(group=family if name == GROUPED else "") for family in FAMILIES}
            table = db.create_table(name, {**families, "f": Family()})
            table.load(cells.append_column("key", keys))
            db.compact(name)
            ways[name] = _ways(db, table, keys.to_pylist(), loaded.totals(data, 1))
            ways[name][QUERY]()
        narrow = db.create_table("narrow", "small")
        narrow.load(cells.select([f"small:{name}" for name in FAMILIES["small"]]).append_column("key", keys))
        db.compact(narrow.name)
        scan_narrow = _ways(db, narrow, keys.to_pylist(), {})[SCAN]
        for number in range(options.rounds):
            figures.add(SCAN, NARROW, **time_with_server(Usage(*server.pids("tabletserver")), scan_narrow))
            for work in (SCAN, QUERY, GET, WHOLE):
                for name in in_turns(ways, number):
                    figures.add(work, name, **time_with_server(Usage(*server.pids("tabletserver")), ways[name][work]))

    targets = [
        Target("Scan of a group with 2 of 19 columns, against no groups", figures.ratio(SCAN, GROUPED, PLAIN), "≥", 5),
        Target("SQL on that group, against no groups", figures.ratio(QUERY, GROUPED, PLAIN), "≥", 5),
        Target("Time of a get over three groups, against no groups", figures.ratio(GET, PLAIN, GROUPED), "≤", 1.5),
    ]
    lines = [
        [work, *(figures.median(work, name, measure) for measure in ("seconds", "cpu") for name in (PLAIN, GROUPED))]
        for work in (SCAN, QUERY, GET, WHOLE)
    ]
    columns = ["Work", "No groups, s", "Three groups, s", "No groups: server CPU, s", "Three groups: server CPU, s"]
    bound = [
        [
            "A table of those 2 columns alone",
            figures.median(SCAN, NARROW, "seconds"),
            figures.ratio(SCAN, NARROW, PLAIN),
        ]
    ]
    tables = [
        Table(f"{len(data):,} rows", columns, lines),
        Table("The most that a group could gain", ["Scan of", "s", "Times as fast as no groups"], bound),
    ]
    return Report(tables, targets, rounds=dict(figures.rounds))


def _ways(db, table, keys, totals):
    schema, query = pa.schema({"small:dest": pa.string(), "small:arr_delay": pa.int64()}), GROUP_BY.format(table.name)
    some = [keys[number * 7919 % len(keys)] for number in range(GETS)]
    return {
        SCAN: lambda: expect(len(table.scan(columns=schema.names).to_arrow(schema=schema)), len(keys)),
        QUERY: lambda: expect({dest: (count, delay or 0) for dest, count, delay in db.sql(query)}, totals),
        GET: lambda: expect(
            sum({"small:dest", "times:day", "f:origin"} <= table.get(key).keys() for key in some), GETS
        ),
        WHOLE: lambda: expect(sum(1 for _ in table.scan()), len(keys)),
    }
