"""Scans of small cells with and without visibilities, by a token that satisfies them all."""

from functools import partial

import pyarrow as pa

import tabletdb
from benchmarks.comparison import Figures, expect, in_turns, time_with_server
from benchmarks.processes import Usage
from benchmarks.report import Report, Table, Target
from tests.support.serve import Serve, run_tabletdb

ROWS, COLUMNS = 200_000, 10
LABELS = ["staff", "eu", "audit"]
EXPRESSIONS = ["staff", "staff&eu", "staff&(eu|audit)", "audit|legal", "eu&audit"]
NONE, ONE, MIXED = "No visibility", "One for all cells", "Another for each column"
TABLES = {NONE: [""], ONE: EXPRESSIONS[2:3], MIXED: EXPRESSIONS}


def run(options):
    count, certs, figures = options.scaled(ROWS), options.directory / "certs", Figures()
    run_tabletdb("certs", certs, check=True)
    keys = pa.array([b"%010d" % number for number in range(count)])
    with Serve(options.directory / "data", "--tls", certs) as server:
        connect = partial(tabletdb.connect, server.address, ca=certs / "ca.pem", timeout=300)
        with connect(token=(certs / "cluster.token").read_text().strip()) as db:
            for number, expressions in enumerate(TABLES.values()):
                with db.create_table(f"t{number}", "f", max_versions=1).begin_load() as load:
                    for column in range(COLUMNS):
                        cells = pa.table({"key": keys, f"f:{column}": keys})
                        load.put_arrow(cells, visibility=expressions[column % len(expressions)])
                db.compact(f"t{number}")
            token = db.create_token("reader", read=["*"], labels=LABELS)
        with connect(token=token) as db:
            scans = {name: partial(_scan, db.table(f"t{number}"), count) for number, name in enumerate(TABLES)}
            for number in range(options.rounds):
                for name in in_turns(scans, number):
                    figures.add("scan", name, **time_with_server(Usage(*server.pids("tabletserver")), scans[name]))

    targets = [
        Target(f"Time of a scan against no visibility: {name.lower()}", figures.ratio("scan", NONE, name), "≤", 1.3)
        for name in (ONE, MIXED)
    ]
    lines = [[name, *(figures.median("scan", name, measure) for measure in ("seconds", "cpu"))] for name in TABLES]
    table = Table(f"{count:,} rows of {COLUMNS} cells of 10 bytes", ["Cells", "s", "Server CPU, s"], lines)
    return Report([table], targets, rounds=dict(figures.rounds))


def _scan(table, count):
    found = table.scan().to_arrow()
    expect((found.num_rows, found.num_columns, found["f:9"].null_count), (count, 1 + COLUMNS, 0))
