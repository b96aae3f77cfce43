"""One tablet server at two sizes: the second has ten times the data, in ten times the tablets."""

import shutil
from functools import partial

import tabletdb
from benchmarks.comparison import Figures, in_turns
from benchmarks.options import progress
from benchmarks.processes import Usage, repeating
from benchmarks.report import Report, Table, Target
from tabletdb.tools.bench.client import ClientDriver, scratch_table
from tabletdb.tools.bench.dataset import ROW_BYTES, Rows, scatter
from tabletdb.tools.bench.driver import Scan
from tabletdb.tools.bench.runner import check
from tabletdb.tools.bench.workloads import BULK_ROWS, insert_batch
from tabletdb.tools.units import parse_size
from tests.support.serve import Serve

# Rows and tablets. --scale changes only the rows.
SIZES = [(1_000_000, 100), (10_000_000, 1000)]
MEMORY = "1GB"

# Enough for each of a thousand tablets to get a worthwhile part of each batch.
_BATCH_ROWS = 100_000


def run(options):
    sizes = {
        f"{options.scaled(rows) * ROW_BYTES / 1e6:,g} MB in {tablets:,} tablets": (options.scaled(rows), tablets)
        for rows, tablets in SIZES
    }
    figures = Figures()
    for number in range(options.rounds):
        for size in in_turns(sizes, number):
            progress(f"round {number + 1} of {options.rounds}: {size}")
            _measure(options.directory / "data", figures, size, *sizes[size])

    small, large = sizes
    peaks = {size: max(figures.rounds[f"memory/{size}/peak_mb"]) for size in sizes}
    growth, allowed_mb = f"from {small} to {large}", parse_size(MEMORY) // 10**6
    targets = [
        Target(f"Batched write, {growth}", figures.ratio("write", large, small), "≥", 0.6),
        Target(f"Scan, {growth}", figures.ratio("scan", large, small), "≥", 0.6),
        Target(f"Peak private memory, with `--memory {MEMORY}`", max(peaks.values()), "≤", allowed_mb, "MB"),
    ]
    columns = {
        "Rows written/s": ("write", "per_second"),
        "Rows scanned/s": ("scan", "per_second"),
        "Server CPU, µs/row written": ("write", "server_cpu_us"),
        "Server CPU, µs/row scanned": ("scan", "server_cpu_us"),
    }
    lines = [
        [size, *(figures.median(work, size, measure) for work, measure in columns.values()), peaks[size]]
        for size in sizes
    ]
    table = Table("A whole load, then a whole scan", ["Size", *columns, "Peak private memory, MB"], lines)
    return Report([table], targets, rounds=dict(figures.rounds))


def _measure(directory, figures, size, count, tablets):
    rows = Rows("growth", 1, scattered=True)
    splits = [rows.key_at((number << 32) // tablets) for number in range(1, tablets)]
    with (
        Serve(directory, "--memory", MEMORY) as server,
        tabletdb.connect(server.address, timeout=600) as db,
        scratch_table(db, splits) as table,
    ):
        driver, usage = ClientDriver(table), Usage(*server.pids("tabletserver"))
        with repeating(usage.private_bytes, 0.1) as memory:
            for name, work in {"write": partial(_write_all, count=count), "scan": _scan_all}.items():
                cpu_before = usage.cpu_seconds()
                seconds = work(driver, rows)
                usage.settle(60)
                cpu_seconds = usage.cpu_seconds() - cpu_before
                figures.add(name, size, per_second=count / seconds, server_cpu_us=cpu_seconds / count * 1e6)
    shutil.rmtree(directory)
    figures.add("memory", size, peak_mb=max(memory) / 1e6)


def _write_all(driver, rows, count):
    seconds = 0
    while rows.count < count:
        [answer] = driver.run(insert_batch(rows, min(_BATCH_ROWS, count - rows.count)).requests)
        seconds += answer.seconds
    return seconds


def _scan_all(driver, rows):
    seconds, in_key_order = 0, sorted(range(rows.count), key=scatter)
    for start in range(0, rows.count, BULK_ROWS):
        expected = rows.rows(in_key_order[start : start + BULK_ROWS])
        [answer] = driver.run([Scan(expected[0][0], expected[-1][0] + b"\0")])
        check(answer.rows, expected)
        seconds += answer.seconds
    return seconds
