"""Many callers against one, and small reads beside bulk work."""

import asyncio
import multiprocessing
import time
from contextlib import ExitStack, contextmanager

import tabletdb
import tabletdb.aio
from benchmarks.comparison import Figures
from benchmarks.delayed import delayed
from benchmarks.options import progress
from benchmarks.processes import Usage
from benchmarks.report import Report, Table, Target
from tabletdb.tools.bench.dataset import FAMILY, Rows
from tabletdb.tools.bench.runner import Sample, check_row
from tabletdb.tools.bench.workloads import BULK_ROWS, Context
from tests.support.cluster import Cluster
from tests.support.serve import wait_until

ROWS = 100_000
CALLERS = 64
SYNC_DELAY_MS = 2

# Gets go out on a timer, whether or not earlier ones have returned, so that a stall counts for as long as it lasts.
_GET_INTERVAL_SECONDS = 0.002
# A 99th percentile needs more calls than a rate does.
_LATENCY_SAMPLES = 4
_SLOW_PUT = f"put, {SYNC_DELAY_MS} ms added to each sync"
_TABLE = "rows"
_WANTED = {"get": 5, "put": 5, _SLOW_PUT: 30}


class Subject:
    """A server with one table."""

    def __init__(self, stack, loop, directory, rows, **settings):
        cluster = stack.enter_context(Cluster(directory, servers=1, **settings))
        self.address, self.usage = cluster.address, Usage(*(daemon.pid for daemon in cluster.daemons))
        self._loop, self._context = loop, Context(rows, BULK_ROWS)
        db = loop.run(self._load())
        stack.callback(lambda: loop.run(db.close()))

    async def _load(self):
        db = await tabletdb.aio.connect(self.address, timeout=120)
        self._table = await db.create_table(_TABLE, families=[FAMILY], max_versions=1)
        async with self._table.batch() as batch:
            for key, cells in self._context.data.kilobyte.add(self._context.loaded):
                await batch.put(key, cells)
        await _get(self._table, self._context)
        return db

    def call(self, work, *arguments):
        return self._loop.run(work(self._table, self._context, *arguments))


def run(options):
    figures = Figures()
    with asyncio.Runner() as loop, ExitStack() as stack:
        fast = Subject(stack, loop, options.directory / "fast", options.scaled(ROWS))
        slow = Subject(stack, loop, options.directory / "slow", 1, **delayed(sync_ms=SYNC_DELAY_MS))
        calls = {"get": (fast, _get), "put": (fast, _put), _SLOW_PUT: (slow, _put)}
        neighbours = {"nothing": None, "a full scan": _scan_for_ever, "a bulk load": _load_for_ever}
        for number in range(options.rounds):
            progress(f"round {number + 1} of {options.rounds}")
            for name, (subject, call) in calls.items():
                for callers in (1, CALLERS):
                    figures.add(name, callers, **_measure_callers(subject, call, callers, options.seconds))
            for name, work in neighbours.items():
                fast.usage.settle()
                with _beside(work, fast, number) as rows_done:
                    seconds, before = options.seconds * _LATENCY_SAMPLES, rows_done.value
                    sample, lateness = fast.call(_paced_gets, seconds)
                    rate = (rows_done.value - before) / seconds
                percentiles = {"p50_ms": sample.percentile_ms(50), "p99_ms": sample.percentile_ms(99)}
                figures.add(name, "get", **percentiles, per_second=rate, late_ms=lateness.percentile_ms(99))
    return _report(figures, neighbours)


def _report(figures, neighbours):
    measures = ("per_second", "p99_ms", "server_cpu_us", "client_cpu_us")
    rates = [
        [name, callers, *(figures.median(name, callers, measure) for measure in measures)]
        for name in _WANTED
        for callers in (1, CALLERS)
    ]
    latencies = [
        [name, *(figures.median(name, "get", measure) for measure in ("p50_ms", "p99_ms", "per_second", "late_ms"))]
        for name in neighbours
    ]
    idle, *busy = latencies
    targets = [
        Target(
            f"{name}: {CALLERS} callers against one",
            figures.median(name, CALLERS) / figures.median(name, 1),
            "≥",
            wanted,
        )
        for name, wanted in _WANTED.items()
    ]
    targets += [
        Target(f"p99 of get beside {name}, above idle", p99 - idle[2], "≤", 10, "ms") for name, _, p99, *_ in busy
    ]
    tables = [
        Table("asyncio callers", ["Call", "Callers", "Calls/s", "p99, ms", "Server CPU, µs", "Client CPU, µs"], rates),
        Table(
            "Gets beside other work",
            ["Beside", "p50, ms", "p99, ms", "Its rows/s", "p99 of the timer's lateness, ms"],
            latencies,
        ),
    ]
    return Report(tables, targets, rounds=dict(figures.rounds))


async def _get(table, context):
    await _get_checked(table, context.data.kilobyte.row(context.random.randrange(context.loaded)))


async def _get_checked(table, expected):
    check_row(await table.get(expected[0]), expected)


async def _put(table, context):
    await table.put(*context.data.random.add(1)[0])


def _measure_callers(subject, call, callers, seconds):
    async def measure(table, context):
        sample, first_written = Sample(), context.data.random.count

        async def caller():
            while (begun := time.perf_counter()) < started + seconds:
                await call(table, context)
                sample.latencies.append(time.perf_counter() - begun)

        server_before, client_before = subject.usage.cpu_seconds(), time.process_time()
        started = time.perf_counter()
        await asyncio.gather(*(caller() for _ in range(callers)))
        measures = {
            "per_second": len(sample.latencies) / (time.perf_counter() - started),
            "p99_ms": sample.percentile_ms(99),
            "server_cpu_us": (subject.usage.cpu_seconds() - server_before) / len(sample.latencies) * 1e6,
            "client_cpu_us": (time.process_time() - client_before) / len(sample.latencies) * 1e6,
        }
        written = context.data.random.rows(range(first_written, context.data.random.count))
        await asyncio.gather(*(_get_checked(table, row) for row in written))
        return measures

    subject.usage.settle()
    return subject.call(measure)


async def _paced_gets(table, context, seconds):
    """Also gives how late the timer was, which no server has a part in."""
    sample, lateness, started = Sample(), Sample(), time.perf_counter()

    async def timed_get():
        begun = time.perf_counter()
        await _get(table, context)
        sample.latencies.append(time.perf_counter() - begun)

    async with asyncio.TaskGroup() as group:
        for number in range(1 + int(seconds / _GET_INTERVAL_SECONDS)):
            due = started + number * _GET_INTERVAL_SECONDS
            await asyncio.sleep(due - time.perf_counter())
            lateness.latencies.append(time.perf_counter() - due)
            group.create_task(timed_get())
    return sample, lateness


@contextmanager
def _beside(work, subject, round_number):
    """Run `work` on the subject's table in another process, from its first rows on. Yields its count of rows."""
    processes = multiprocessing.get_context("spawn")
    rows_done = processes.Value("q", 0, lock=False)
    if not work:
        yield rows_done
        return
    process = processes.Process(target=work, args=(subject.address, round_number, rows_done), daemon=True)
    process.start()
    try:
        wait_until(lambda: rows_done.value or not process.is_alive())
        yield rows_done
        if not process.is_alive():
            raise RuntimeError("the bulk work beside the gets failed")
    finally:
        process.kill()
        process.join()


def _scan_for_ever(address, _, rows_done):
    with tabletdb.connect(address) as db:
        while True:
            for _ in db.table(_TABLE).scan():
                rows_done.value += 1


def _load_for_ever(address, round_number, rows_done):
    rows = Rows(f"load-{round_number}", 1, scattered=True)
    with tabletdb.connect(address) as db, db.table(_TABLE).batch() as batch:
        while True:
            for key, cells in rows.add(BULK_ROWS):
                batch.put(key, cells)
            rows_done.value = rows.count
