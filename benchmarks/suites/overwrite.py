"""Overwrite the same rows for ten minutes, and watch the disk."""

import time
from itertools import pairwise
from random import Random

import tabletdb
from benchmarks.processes import Usage, disk_bytes, repeating
from benchmarks.report import Report, Table, Target
from tabletdb.storage import layout
from tabletdb.tools.bench.client import ClientDriver, scratch_table
from tabletdb.tools.bench.dataset import ROW_BYTES, Rows
from tabletdb.tools.bench.runner import check
from tabletdb.tools.bench.workloads import BULK_ROWS
from tabletdb.tools.daemons.folder import Folder
from tests.support.serve import Serve

SECONDS = 600
ROWS = 100_000

_PERIODS = 10
_SAMPLES = 300
# Growth in step with the writes would give 2.
_BOUNDED_RATIO = 1.25


def run(options):
    seconds, folder = options.scaled(SECONDS), options.directory / "data"
    rows, random, written_bytes = Rows("overwrite", 1), Random(0), 0

    def sizes():
        store = disk_bytes(folder / layout.LOGS, folder / layout.TABLETS)
        return time.monotonic() - started, written_bytes, store, disk_bytes(Folder(folder, -1).work)

    with Serve(folder) as server, tabletdb.connect(server.address) as db, scratch_table(db) as table:
        driver, usage = ClientDriver(table), Usage(server.process.pid)
        driver.batch(rows.add(ROWS))
        usage.settle()
        disk_before, started = usage.written_bytes(), time.monotonic()
        with repeating(sizes, seconds / _SAMPLES) as history:
            while time.monotonic() - started < seconds:
                driver.batch([rows.update(number, rows.columns[0]) for number in random.sample(range(ROWS), BULK_ROWS)])
                written_bytes += BULK_ROWS * ROW_BYTES
        usage.settle()
        amplification = (usage.written_bytes() - disk_before) / written_bytes
        check(list(map(driver.plain, table.scan())), rows.rows(range(ROWS)))

    periods = [[round(elapsed), *(size / 1e6 for size in peaks)] for elapsed, *peaks in _peaks(history, _PERIODS)]
    first, second = _peaks(history, 2)
    targets = [
        Target(f"{name}: peak in the second half of {seconds} s, against the first", ratio, "≤", _BOUNDED_RATIO)
        for name, ratio in [("Store", second[2] / first[2]), ("Working copies", second[3] / first[3])]
    ]
    tables = [
        Table(
            f"Overwriting {ROWS * ROW_BYTES // 10**6} MB of live values",
            ["Up to second", "Written so far, MB", "Peak store, MB", "Peak working copies, MB"],
            periods,
        ),
        Table(
            "Write amplification",
            ["Measure", "Ratio"],
            [["Bytes written to files, for each byte of values", amplification]],
        ),
    ]
    return Report(tables, targets)


def _peaks(history, parts):
    """The highest value of each column, in each of so many equal parts."""
    cuts = sorted({len(history) * part // parts for part in range(parts + 1)})
    return [list(map(max, zip(*history[start:stop], strict=True))) for start, stop in pairwise(cuts)]
