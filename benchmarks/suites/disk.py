"""Random gets from a table several times larger than the page cache that it is allowed, on tabletdb and HBase."""

from contextlib import ExitStack
from functools import partial

import tabletdb
from benchmarks.comparison import Figures, in_turns
from benchmarks.crowd import CALLS, Crowd, SharedSample, asyncio_driver
from benchmarks.options import progress
from benchmarks.page_cache import evict
from benchmarks.peers.hbase import HBase
from benchmarks.processes import Usage
from benchmarks.report import Report, Table
from tabletdb.tools.bench.client import ClientDriver, scratch_table
from tabletdb.tools.bench.dataset import ROW_BYTES
from tests.support.serve import Serve

ROWS = 1_000_000
# How many times the table is larger than the page cache that it may fill.
EXCESS = 8
CALLERS = (1, 32)
SYSTEMS = {"tabletdb": "tabletdb", "java": "HBase"}

_GET = CALLS["get"]
_HEAP_MB = 1024
# The disk's speed varies more than the processor's does.
_SAMPLE_LENGTHS = 4
_PROBES_PER_BURST = 10
_LEAST_SHARE_FROM_DISK = 0.5
# A burst is sized by the last one's reads, and this leaves room for it to read more.
_FILL = 0.8
_JVM_WARM_UP_CALLS = 60_000
# These only shorten the load: the table is compacted once, at its end and at full speed.
_HBASE_LOADING = {
    "hbase.hstore.compactionThreshold": 100,
    "hbase.hstore.compaction.max": 100,
    "hbase.hstore.blockingStoreFiles": 100,
    "hbase.regionserver.throughput.controller": (
        "org.apache.hadoop.hbase.regionserver.throttle.NoLimitThroughputController"
    ),
}


class Subject:
    """A loaded table, whose files leave the page cache whenever gets have brought in about `cache_bytes` of them."""

    def __init__(self, crowds, process, directory, cache_bytes):
        self._crowds, self._cache_bytes = crowds, cache_bytes
        self._usage = Usage(process.pid)
        self._evict = partial(evict, directory, self._usage.pids)
        self._burst_calls = dict(zip(CALLERS, CALLERS, strict=True))
        self._usage.settle(60)

    def measure(self, callers, seconds):
        crowd, usage, sample = self._crowds[callers], self._usage, SharedSample()
        cpu_seconds, read_bytes, most_bytes, probes = 0, 0, 0, []
        while sample.seconds < seconds:
            self._evict()
            count, cpu_before, read_before = self._burst_calls[callers], usage.cpu_seconds(), usage.read_bytes()
            crowd.burst(_GET, callers, count, sample)
            cpu_seconds += usage.cpu_seconds() - cpu_before
            read = usage.read_bytes() - read_before
            read_bytes, most_bytes = read_bytes + read, max(most_bytes, read)
            fitting = count * min(2, _FILL * self._cache_bytes / max(read, 1))
            self._burst_calls[callers] = max(callers, round(min(fitting, sample.per_second * seconds)))
            # Now, when the cache is at its fullest.
            probes += [self._reads_disk(crowd) for _ in range(_PROBES_PER_BURST)]
        return {
            "per_second": sample.per_second,
            "p50_ms": sample.percentile_ms(50),
            "p99_ms": sample.percentile_ms(99),
            "server_cpu_us": cpu_seconds / sample.units * 1e6,
            "read_kb": read_bytes / sample.units / 1e3,
            "disk_percent": 100 * sum(probes) / len(probes),
            "cached_mb": most_bytes / 1e6,
        }

    def _reads_disk(self, crowd):
        before = self._usage.read_bytes()
        crowd.burst(_GET, 1, 1, SharedSample())
        return self._usage.read_bytes() > before


def run(options):
    rows, figures = options.scaled(ROWS), Figures()
    cache_bytes, seconds = rows * ROW_BYTES // EXCESS, options.seconds * _SAMPLE_LENGTHS
    with ExitStack() as stack:
        subjects = {}
        for name in options.chosen(SYSTEMS):
            progress(f"loading: {SYSTEMS[name]}")
            start = _start_hbase if name == "java" else _start_ours
            subjects[name] = Subject(*start(stack.enter_context, options, rows, cache_bytes), cache_bytes)
            for callers in CALLERS:
                subjects[name].measure(callers, seconds)
        for number in range(options.rounds):
            progress(f"round {number + 1} of {options.rounds}")
            for callers in CALLERS:
                for name in in_turns(subjects, number):
                    figures.add(callers, name, **subjects[name].measure(callers, seconds))

    cases = [(callers, name) for callers in CALLERS for name in subjects]
    for callers, name in cases:
        if (percent := figures.median(callers, name, "disk_percent")) < 100 * _LEAST_SHARE_FROM_DISK:
            raise RuntimeError(
                f"only {percent:.0f}% of the gets from {SYSTEMS[name]} read the disk: "
                "--scale is too small, or --scratch is in memory"
            )
    columns = {
        "per_second": "Gets/s",
        "p50_ms": "p50, ms",
        "p99_ms": "p99, ms",
        "server_cpu_us": "Server CPU, µs",
        "read_kb": "Read per get, KB",
        "disk_percent": "Gets that read the disk, %",
        "cached_mb": "Most cached, MB",
    }
    lines = [
        [SYSTEMS[name], callers, *(figures.median(callers, name, measure) for measure in columns)]
        for callers, name in cases
    ]
    title = f"Random gets from {rows * ROW_BYTES / 1e6:,g} MB, with {cache_bytes / 1e6:,g} MB of page cache"
    return Report([Table(title, ["System", "Callers", *columns.values()], lines)], [], rounds=dict(figures.rounds))


def _start_ours(enter, options, rows, _):
    server = enter(Serve(options.directory / "tabletdb", "--memory", f"{_HEAP_MB}MB"))
    db = enter(tabletdb.connect(server.address, timeout=600))
    table = enter(scratch_table(db))
    lone, many = Crowd(ClientDriver(table), rows), Crowd(enter(asyncio_driver(server.address, table.name)), rows)
    # They read one table, and must not draw the same keys.
    many.context = lone.context
    lone.load([_GET])
    progress("compacting")
    db.compact(table.name)
    return dict(zip(CALLERS, (lone, many), strict=True)), server.process, server.data


def _start_hbase(enter, options, rows, cache_bytes):
    block_cache = {"hfile.block.cache.size": f"{cache_bytes / (_HEAP_MB << 20):f}"}
    hbase = enter(HBase(options.directory / "hbase", _HEAP_MB, _HBASE_LOADING | block_cache))
    crowd = Crowd(enter(hbase.java_driver("disk")), rows)
    crowd.load([_GET])
    progress("compacting")
    crowd.driver.compact()
    progress("warming up")
    crowd.burst(_GET, max(CALLERS), options.scaled(_JVM_WARM_UP_CALLS), SharedSample())
    return dict.fromkeys(CALLERS, crowd), hbase.server, hbase.data
