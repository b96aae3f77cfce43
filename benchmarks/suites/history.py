"""What a history costs writers, how fast its changes are read, and how long a clone at a past moment takes."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from statistics import quantiles

import tabletdb
from benchmarks.comparison import Figures, expect, in_turns, time_with_server
from benchmarks.options import progress
from benchmarks.processes import Usage
from benchmarks.report import Report, Table, Target
from tests.support.serve import Serve

ROWS, PUTS, FOLLOWED_PUTS, TABLETS, WRITES_SINCE, VALUE_BYTES = 50_000, 1500, 500, 200, 2000, 1000
WINDOW = timedelta(days=1)
WITH, WITHOUT = "with", "without"
PUT, BATCH, READ, CLONE = "Puts, one at a time", "A batch", "read", "clone"
SCAN, CHANGES = "A scan", "Catching up"


def run(options):
    figures, rows = Figures(), options.scaled(ROWS)
    sizes, tablet_counts = (rows // 5, 4 * rows), (1, options.scaled(TABLETS))
    with Serve(options.directory / "data") as server, tabletdb.connect(server.address, timeout=300) as db:
        timed = partial(time_with_server, Usage(*server.pids("tabletserver")))
        progress("writing and catching up")
        for number in range(options.rounds):
            _write_and_read(db, figures, timed, number, options.scaled(PUTS), rows)
        progress("following")
        delays = {count: _delays_ms(db, count, max(options.scaled(FOLLOWED_PUTS), 2)) for count in tablet_counts}
        progress("cloning")
        _clone(db, figures, timed, sizes, options)

    targets = [
        Target("Puts with a history, against none", figures.ratio(PUT, WITH, WITHOUT), "≥", 0.9),
        Target("Batches with a history, against none", figures.ratio(BATCH, WITH, WITHOUT), "≥", 0.7),
        *(Target(f"p99 of a change's delay, {n:,} tablet(s)", each[98], "≤", 50, "ms") for n, each in delays.items()),
        Target("Catching up, against a scan", figures.ratio(READ, CHANGES, SCAN), "≥", 0.5),
        Target("Time of `clone --at` for 20 times the rows", figures.ratio(CLONE, *sizes), "≤", 2),
    ]
    rates = [
        [
            f"{work}, {name} a history",
            figures.median(work, name) * count,
            figures.median(work, name, "cpu") / count * 1e6,
        ]
        for work, count in ((PUT, options.scaled(PUTS)), (BATCH, rows))
        for name in (WITHOUT, WITH)
    ]
    rates += [
        [name, figures.median(READ, name) * rows, figures.median(READ, name, "cpu") / rows * 1e6]
        for name in (SCAN, CHANGES)
    ]
    tables = [
        Table(f"Rows of {VALUE_BYTES:,} bytes", ["Work", "Rows a second", "Server CPU for each, µs"], rates),
        Table(
            "From the start of a put until a follower has it",
            ["Tablets", "p50, ms", "p99, ms"],
            [[f"{count:,}", each[49], each[98]] for count, each in delays.items()],
        ),
        Table(
            f"A clone at a moment {options.scaled(WRITES_SINCE):,} writes after a checkpoint, until it is read",
            ["Rows", "s"],
            [[f"{size:,}", figures.median(CLONE, size, "seconds")] for size in sizes],
        ),
    ]
    return Report(tables, targets, rounds=dict(figures.rounds))


def _write_and_read(db, figures, timed, number, puts, rows):
    tables = {WITH: db.create_table(WITH, "f", history=WINDOW), WITHOUT: db.create_table(WITHOUT, "f")}
    for work, write in ((PUT, partial(_put, count=puts)), (BATCH, partial(_batch, count=rows))):
        for name in in_turns(tables, number):
            figures.add(work, name, **timed(partial(write, tables[name])))
    table, end = tables[WITH], datetime.now(UTC)
    since = list(itertools.islice(table.changes(until=end), puts + 1))[-1].committed
    ways = {
        SCAN: lambda: expect(sum(1 for row in table.scan(prefix="b") if row.key), rows),
        CHANGES: lambda: expect(sum(1 for change in table.changes(since=since, until=end) if change.key), rows),
    }
    for name in in_turns(ways, number):
        figures.add(READ, name, **timed(ways[name]))
    for name in tables:
        db.drop_table(name, purge=True)


def _delays_ms(db, tablets, puts):
    """The percentiles."""
    table = db.create_table("followed", "f", [b"%06d" % number for number in range(1, tablets)], history=WINDOW)
    begun = {}
    with table.changes() as stream, ThreadPoolExecutor(1) as pool:
        # The first read of each tablet is no part of following it.
        table.put(b"%06d" % tablets, {"f:": b""})
        next(stream)
        arrivals = pool.submit(lambda: {change.key: time.perf_counter() for change in itertools.islice(stream, puts)})
        for number, value in enumerate(_values(puts)):
            begun[key := b"%06d-%d" % (random.randrange(tablets), number)] = time.perf_counter()
            table.put(key, {"f:": value})
            time.sleep(random.uniform(0, 0.008))
        arrived = arrivals.result()
    db.drop_table(table.name, purge=True)
    return quantiles([(arrived[key] - begun[key]) * 1000 for key in begun], n=100, method="inclusive")


def _clone(db, figures, timed, sizes, options):
    moments, writes = {}, options.scaled(WRITES_SINCE)
    for size in sizes:
        _batch(table := db.create_table(f"t{size}", "f"), size)
        db.compact(table.name)
        db.alter_table(table.name, history=WINDOW)
        _batch(table, writes, b"since")
        moments[size] = datetime.now(UTC)
        table.delete_rows(prefix="since")

    def clone(size):
        expect(db.clone_table(f"t{size}", "clone", at=moments[size]).count(prefix="since"), writes)

    for number in range(options.rounds):
        for size in in_turns(sizes, number):
            figures.add(CLONE, size, **timed(partial(clone, size)))
            db.drop_table("clone", purge=True)


def _put(table, count):
    for number, value in enumerate(_values(count)):
        table.put(b"p%010d" % number, {"f:": value})


def _batch(table, count, prefix=b"b"):
    with table.batch() as batch:
        for number, value in enumerate(_values(count)):
            batch.put(b"%s%010d" % (prefix, number), {"f:": value})


def _values(count):
    """They do not compress, since a block never holds the same one twice."""
    return itertools.islice(itertools.cycle([random.randbytes(VALUE_BYTES) for _ in range(200)]), count)
