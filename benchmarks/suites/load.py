"""Scattered rows into many tablets on one server, by a bulk load and by the batcher."""

import os
import shutil

import pyarrow as pa

import tabletdb
from benchmarks.comparison import Figures, expect, in_turns, time_with_server
from benchmarks.options import progress
from benchmarks.processes import Usage, repeating
from benchmarks.report import Report, Table, Target
from tabletdb.tools.bench.client import scratch_table
from tabletdb.tools.bench.dataset import ROW_BYTES, Rows
from tabletdb.tools.units import parse_size
from tests.support.serve import Serve

ROWS, TABLETS = 10_000_000, 1000
MEMORY = "1GB"
LOAD, BATCH = "Bulk load", "Batched write"

_CHUNK_ROWS = 100_000
_CHECKED_ROWS = 1000


def run(options):
    count, figures = options.scaled(ROWS), Figures()
    for number in range(options.rounds):
        for way in in_turns((LOAD, BATCH), number):
            progress(f"round {number + 1} of {options.rounds}: {way.lower()}")
            figures.add("write", way, **_measure(options.directory / "data", way, count))

    def median(way, measure):
        return figures.median("write", way, measure)

    targets = [
        Target("A bulk load's rate against the batched write's", figures.ratio("write", LOAD, BATCH), "≥", 3),
        Target("Its server CPU against that", median(LOAD, "cpu") / median(BATCH, "cpu"), "≤", 0.2),
        Target(
            f"Its server's memory, with `--memory {MEMORY}`", median(LOAD, "mb"), "≤", parse_size(MEMORY) // 10**6, "MB"
        ),
    ]
    columns = ["Way", "Rows/s", "Server CPU, µs/row", "Server's peak memory, MB", "Client's peak memory, MB"]
    lines = [
        [
            way,
            count / median(way, "seconds"),
            median(way, "cpu") / count * 1e6,
            median(way, "mb"),
            median(way, "client"),
        ]
        for way in (LOAD, BATCH)
    ]
    table = Table(f"{count * ROW_BYTES / 1e6:,g} MB into {TABLETS:,} tablets", columns, lines)
    return Report([table], targets, rounds=dict(figures.rounds))


def _measure(directory, way, count):
    rows, client = Rows("load", 1, scattered=True), Usage(os.getpid())
    splits = [rows.key_at((number << 32) // TABLETS) for number in range(1, TABLETS)]
    # Every chunk has the same values, so that making the input costs little beside writing it.
    values = pa.array([cells["f:0"] for _, cells in rows.rows(range(_CHUNK_ROWS))])

    def write():
        with table.begin_load() if way == LOAD else table.batch() as writer:
            for start in range(0, count, _CHUNK_ROWS):
                keys = pa.array(map(rows.key, range(start, min(start + _CHUNK_ROWS, count))), pa.binary())
                writer.put_arrow(pa.table({"key": keys, "f:0": values[: len(keys)]}))

    with (
        Serve(directory, "--memory", MEMORY) as server,
        tabletdb.connect(server.address, timeout=600) as db,
        scratch_table(db, splits) as table,
    ):
        usage = Usage(*server.pids("tabletserver"))
        with repeating(lambda: (usage.private_bytes(), client.private_bytes()), 0.1) as memory:
            measures = time_with_server(usage, write, settle_seconds=60)
        for number in range(0, count, max(count // _CHECKED_ROWS, 1) | 1):
            expect(table.get(rows.key(number))["f:0"], values[number % _CHUNK_ROWS].as_py())
    shutil.rmtree(directory)
    server_peak, client_peak = map(max, zip(*memory, strict=True))
    return {**measures, "mb": server_peak / 1e6, "client": client_peak / 1e6}
