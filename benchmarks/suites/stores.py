"""Writes and failover on each kind of store."""

from contextlib import ExitStack

from benchmarks.comparison import Contender, compare
from benchmarks.delayed import delayed
from benchmarks.options import progress
from benchmarks.processes import Usage
from benchmarks.report import Report, Table, Target
from benchmarks.stalls import LoadedServer
from tabletdb.tools.bench.client import ClientDriver, scratch_table
from tabletdb.tools.bench.dataset import ROW_BYTES
from tabletdb.tools.bench.runner import Runner
from tabletdb.tools.bench.workloads import WORKLOADS
from tests.support.cluster import Cluster
from tests.support.hdfs import Hdfs
from tests.support.s3 import MinIO

BATCH_ROWS = 50_000
FAILOVER_ROWS = [10_000, 100_000, 300_000]
REQUEST_DELAY_MS = 20
STORES = {"directory": "Directory", "delayed": f"Directory, {REQUEST_DELAY_MS} ms added", "s3": "S3", "hdfs": "HDFS"}

_PUT, _BATCH = WORKLOADS["random-write"], WORKLOADS["batched-write"]
_TABLETS = 2


def run(options):
    sizes = [max(options.scaled(rows), _TABLETS) for rows in FAILOVER_ROWS]
    batch_rows = options.scaled(BATCH_ROWS)
    with ExitStack() as stack:
        clusters = {name: _start(name, options.directory / name, stack) for name in options.chosen(STORES)}
        clients = {name: stack.enter_context(cluster.connect(timeout=120)) for name, cluster in clusters.items()}
        with ExitStack() as tables:
            contenders = {}
            for name, cluster in clusters.items():
                runner = Runner(
                    ClientDriver(tables.enter_context(scratch_table(clients[name]))), batch_rows, batch_rows
                )
                runner.sample(_PUT, options.seconds)
                contenders[name] = Contender(runner, Usage(*(daemon.pid for daemon in cluster.daemons)))
            figures = compare(contenders, [_PUT, _BATCH], options)
        failovers = {
            name: [_fail_over(name, clusters[name], clients[name], rows) for rows in sizes] for name in clusters
        }

    writes = [
        [
            STORES[name],
            *(figures.median(_PUT.name, name, measure) for measure in ("p50_ms", "p99_ms")),
            figures.median(_BATCH.name, name),
        ]
        for name in clusters
    ]
    stalls = [[STORES[name], *(stall for stall, _ in outcomes)] for name, outcomes in failovers.items()]
    failures = sum(failures for outcomes in failovers.values() for _, failures in outcomes)
    targets = [Target("Failed requests", failures, "≤", 0, "")]
    if {"directory", "delayed"} <= set(clusters):
        ratio = figures.median(_BATCH.name, "delayed") / figures.median(_BATCH.name, "directory")
        targets.insert(0, Target(f"Batched write with {REQUEST_DELAY_MS} ms added, against without", ratio, "≥", 0.5))
    tables = [
        Table("Writes of 1,000-byte rows", ["Store", "Put p50, ms", "Put p99, ms", "Batched rows/s"], writes),
        Table(
            "Stall after a server is killed, in s",
            ["Store", *(f"{rows * ROW_BYTES / 1e6:g} MB" for rows in sizes)],
            stalls,
        ),
    ]
    return Report(tables, targets, rounds=dict(figures.rounds))


def _start(name, directory, stack):
    progress(f"starting: {STORES[name]}")
    settings = {}
    if name == "delayed":
        settings = delayed(request_ms=REQUEST_DELAY_MS)
    elif service_type := {"s3": MinIO, "hdfs": Hdfs}.get(name):
        service = stack.enter_context(service_type(directory / "service"))
        settings = {"store": service.new_url(), "environment": service.client_environment}
    return stack.enter_context(Cluster(directory, servers=1, **settings))


def _fail_over(name, cluster, db, rows):
    progress(f"failover of {rows:,} rows: {STORES[name]}")
    loaded = LoadedServer(cluster, db, rows, _TABLETS)
    stall, _ = loaded.lose()
    db.drop_table(loaded.table.name, purge=True)
    return stall, len(loaded.probes.failures)
