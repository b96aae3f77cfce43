"""`tabletdb import` of flights.csv, and of a file ten times as large."""

import os
import shutil
import subprocess
from itertools import islice

import tabletdb
from benchmarks.comparison import Figures, expect, in_turns, time_with_server
from benchmarks.options import progress
from benchmarks.processes import Usage
from benchmarks.report import Report, Table, Target
from tabletdb.tools.daemons.supervisor import python_command
from tests.support import flights
from tests.support.serve import Serve

COPIES = {"flights.csv": 1, "Ten times as large": 10}


def run(options):
    rows, figures = options.scaled(flights.ROWS), Figures()
    paths = {name: _write(options.directory / f"x{copies}.csv", rows, copies) for name, copies in COPIES.items()}
    for number in range(options.rounds):
        for name in in_turns(tuple(COPIES), number):
            progress(f"round {number + 1} of {options.rounds}: {name.lower()}")
            figures.add("import", name, **_measure(options.directory / "data", paths[name], rows * COPIES[name]))

    once, tenfold = (figures.median("import", name, "mb") for name in COPIES)
    columns = ["File", "Seconds", "Command's CPU, s", "Server's CPU, s", "Command's peak memory, MB"]
    lines = [
        [name, *(figures.median("import", name, measure) for measure in ("seconds", "client", "cpu", "mb"))]
        for name in COPIES
    ]
    target = Target("Import's peak memory at ten times the file", tenfold / once, "≤", 1.25)
    return Report([Table(f"{rows:,} flights of 19 columns", columns, lines)], [target], rounds=dict(figures.rounds))


def _write(path, rows, copies):
    """Each copy gets keys of its own from another century in the last column."""
    with open(path, "w") as file:
        for copy in range(copies):
            with open(flights.flights_csv()) as source:
                lines = islice(source, 1 if copy else 0, rows + 1)
                file.writelines(f",{20 + copy}".join(line.rsplit(",20", 1)) for line in lines)
    return path


def _measure(directory, path, rows):
    used = {}

    def run_import():
        command = python_command("import", "flights", str(path), "--key", flights.KEY, "--address", server.address)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        expect(status, 0)
        used.update(client=usage.ru_utime + usage.ru_stime, mb=usage.ru_maxrss * 1024 / 1e6)

    with Serve(directory) as server, tabletdb.connect(server.address, timeout=600) as db:
        measures = time_with_server(Usage(*server.pids("tabletserver")), run_import)
        expect(db.table("flights").count(), rows)
    shutil.rmtree(directory)
    return measures | used
