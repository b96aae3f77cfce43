"""Narrow cells through one tablet server, beside the same cells in a bare LevelDB in this process."""

import gc
import time
from contextlib import closing
from importlib import import_module

import pyximport

import tabletdb
from benchmarks.comparison import Figures
from benchmarks.options import progress
from benchmarks.processes import Usage
from benchmarks.report import Report, Table, Target
from tabletdb.storage import keys
from tabletdb.storage.leveldb.working_copy import plyvel
from tabletdb.tools.bench.client import ClientDriver, scratch_table
from tabletdb.tools.bench.dataset import Rows
from tabletdb.tools.bench.runner import WrongResult, check
from tests.support.maven import CACHE
from tests.support.serve import Serve

ROWS = 50_000

_CELLS_PER_BARE_BATCH = 10_000
_WORK = {"write": "Batched write", "rows": "Scan into Python objects", "arrow": "Scan into Arrow, or a compiled loop"}


def run(options):
    pyximport.install(build_dir=str(CACHE / "pyximport"))
    copy_cells = import_module("benchmarks.suites._bare_scan").copy_cells
    rows = Rows("narrow", 10, scattered=True).add(options.scaled(ROWS))
    cells = [
        (keys.cell_key(keys.column_prefix(key, 1, column.partition(":")[2].encode()), 1), keys.PLAIN_VALUE + value)
        for key, values in rows
        for column, value in values.items()
    ]
    # Otherwise every full collection during a sample would walk through the benchmark's own data.
    gc.freeze()
    figures = Figures()
    with Serve(options.directory / "tabletdb") as server, tabletdb.connect(server.address) as db:
        ours = Meter(figures, "tabletdb", len(cells), options.seconds, server)
        bare = Meter(figures, "bare", len(cells), options.seconds)
        for number in range(options.rounds):
            progress(f"round {number + 1} of {options.rounds}")
            # The two take turns at each kind of work, so that a change in the machine's speed reaches both.
            steps = _measure_bare(bare, options.directory / f"bare-{number}", cells, copy_cells)
            list(zip(steps, _measure_ours(ours, db, rows), strict=True))

    def share(work):
        return 100 * figures.median(work, "tabletdb") / figures.median(work, "bare")

    lines = [
        [
            title,
            figures.median(work, "bare"),
            *(figures.median(work, "tabletdb", each) for each in ("per_second", "server_cpu_us", "client_cpu_us")),
        ]
        for work, title in _WORK.items()
    ]
    columns = ["Work", "Bare, cells/s", "tabletdb, cells/s", "Server CPU, µs/cell", "Client CPU, µs/cell"]
    targets = [
        Target("Batched write, against bare plyvel batches", share("write"), "≥", 40, "%"),
        Target("Scan into Python objects, against bare plyvel", share("rows"), "≥", 25, "%"),
        Target("Scan into Arrow, against a compiled loop over bare LevelDB", share("arrow"), "≥", 50, "%"),
    ]
    return Report([Table(f"{len(cells):,} cells of 100 bytes", columns, lines)], targets, rounds=dict(figures.rounds))


class Meter:
    def __init__(self, figures, system, cells, seconds, server=None):
        self._figures, self._system, self._cells, self._seconds = figures, system, cells, seconds
        self._server = Usage(server.process.pid) if server else Usage()

    def time(self, work, action, *, once=False):
        """Repeat `action` for the length of a sample, and return its last result."""
        self._server.settle()
        server_before, client_before, started = self._server.cpu_seconds(), time.process_time(), time.perf_counter()
        result, cells = action(), self._cells
        while not once and time.perf_counter() - started < self._seconds:
            result, cells = action(), cells + self._cells
        seconds, client_seconds = time.perf_counter() - started, time.process_time() - client_before
        self._server.settle()
        self._figures.add(
            work,
            self._system,
            per_second=cells / seconds,
            server_cpu_us=(self._server.cpu_seconds() - server_before) / cells * 1e6,
            client_cpu_us=client_seconds / cells * 1e6,
        )
        return result


def _measure_bare(meter, directory, cells, copy_cells):
    def write():
        for start in range(0, len(cells), _CELLS_PER_BARE_BATCH):
            with db.write_batch() as batch:
                put = batch.put
                for key, value in cells[start : start + _CELLS_PER_BARE_BATCH]:
                    put(key, value)

    ordered = sorted(cells)
    joined = b"".join(part for cell in ordered for part in cell)
    copied = bytearray(len(joined))
    # With the default 4 MB memtable LevelDB would wait for its compactions, and be no limit at all.
    settings = {"paranoid_checks": True, "write_buffer_size": 32 << 20, "block_size": 8 << 10}
    with closing(plyvel.DB(str(directory), create_if_missing=True, **settings)) as db:
        meter.time("write", write, once=True)
        db.compact_range(start=b"", stop=keys.KEY_SPACE_END)
        yield
        if meter.time("rows", lambda: list(db.iterator(verify_checksums=True))) != ordered:
            raise WrongResult("bare plyvel's scan did not return what was written")
        yield
        with closing(db.raw_iterator(verify_checksums=True)) as iterator:
            if meter.time("arrow", lambda: copy_cells(iterator, copied)) != len(joined) or copied != joined:
                raise WrongResult("the compiled loop did not copy what was written")


def _measure_ours(meter, db, rows):
    ordered = sorted(rows)
    with scratch_table(db) as table:
        driver = ClientDriver(table)
        meter.time("write", lambda: driver.batch(rows), once=True)
        db.compact(table.name)
        # The first conversion imports pyarrow.
        table.scan(limit=1).to_arrow()
        yield
        scanned = meter.time("rows", lambda: list(driver.scan(ordered[0][0], ordered[-1][0] + b"\0")))
        check(list(map(driver.plain, scanned)), ordered)
        del scanned
        yield
        arrow = meter.time("arrow", lambda: table.scan().to_arrow())
    check([(row.pop("key"), row) for row in arrow.to_pylist()], ordered)
