"""tabletdb beside Google's emulator and HBase, one caller each."""

from contextlib import ExitStack

import tabletdb
from benchmarks.comparison import Contender, compare
from benchmarks.options import progress
from benchmarks.peers.google import google_driver
from benchmarks.peers.hbase import HBase
from benchmarks.processes import Usage, disk_bytes
from benchmarks.report import Report, Table, Target
from tabletdb.tools.bench.client import ClientDriver, scratch_table
from tabletdb.tools.bench.dataset import ROW_BYTES
from tabletdb.tools.bench.runner import Runner
from tabletdb.tools.bench.workloads import PAPER, WORKLOADS
from tests.support.emulator import EMULATOR_VERSION, emulator
from tests.support.hbase import HBASE_VERSION
from tests.support.serve import Serve

ROWS = 30_000
SYSTEMS = {
    "tabletdb": "tabletdb",
    "google": "Google's client on tabletdb",
    "emulator": "Google's client on the emulator",
    "happybase": "happybase on HBase",
    "java": "Java client on HBase",
}
# Operations of each workload. A JVM compiles a path fully only after some 10,000 calls, and workloads share paths.
_JVM_WARM_UP_OPERATIONS = 6000
_JVM_WARM_UP_BULK_OPERATIONS = 4
# Each of HBase's clients takes other paths through its server, which then compiles anew, so they take turns.
_JVM_WARM_UP_PASSES = 2
_WARM_UP_SECONDS = 0.05
# The system, the one that it is held against, the workloads, and the ratio wanted. `callers` has the others.
_TARGETS = [
    ("tabletdb", "emulator", ["scan"], "≥", 8),
    ("tabletdb", "emulator", ["batched-write"], "≥", 3),
    ("tabletdb", "emulator", ["random-read"], "≥", 1.5),
    ("tabletdb", "emulator", ["random-write"], "≥", 1),
    ("tabletdb", "happybase", [workload.name for workload in PAPER if not workload.bulk], ">", 1),
    ("tabletdb", "happybase", ["scan", "batched-write"], "≥", 3),
    ("tabletdb", "java", ["batched-write"], "≥", 1),
    ("google", "emulator", ["scan", "batched-write"], "≥", 1),
]


class Systems:
    """Starts each server when a driver first needs it."""

    def __init__(self, directory, stack):
        self._directory, self._enter = directory, stack.enter_context
        self._hbase = None
        # Each server's name, with its processes and its data directory.
        self.servers = {}

    def start(self, name):
        """A driver on an empty table, and the name of its server."""
        match name:
            case "tabletdb":
                db = self._enter(tabletdb.connect(self._serve(name)))
                return ClientDriver(self._enter(scratch_table(db))), name
            case "google":
                server = "tabletdb, for Google's client"
                return self._enter(google_driver(self._serve(server), name)), server
            case "emulator":
                process, address = self._enter(emulator())
                server = f"emulator {EMULATOR_VERSION}"
                self.servers[server] = Usage(process.pid), None
                return self._enter(google_driver(address, name)), server
        server = f"HBase {HBASE_VERSION} and its Thrift server"
        if not self._hbase:
            self._hbase = hbase = self._enter(HBase(self._directory / "hbase"))
            self.servers[server] = Usage(hbase.server.pid, hbase.thrift.pid), hbase.data
        return self._enter((self._hbase.java_driver if name == "java" else self._hbase.happybase_driver)(name)), server

    def _serve(self, name):
        server = self._enter(Serve(self._directory / f"tabletdb-{len(self.servers)}"))
        self.servers[name] = Usage(server.process.pid), server.data
        return server.address


def run(options):
    workloads = [WORKLOADS[name] for name in options.chosen(WORKLOADS)]
    contenders, written = {}, {}
    with ExitStack() as stack:
        systems = Systems(options.directory, stack)
        for name in options.chosen(SYSTEMS):
            progress(f"loading: {SYSTEMS[name]}")
            driver, server = systems.start(name)
            contenders[name] = Contender(Runner(driver, options.scaled(ROWS)), systems.servers[server][0])
            written.setdefault(server, []).append(contenders[name].runner.context.data)
            contenders[name].runner.load(workloads)
        _warm_up(contenders, workloads, options)
        figures = compare(contenders, workloads, options)
        footprints = [_footprint(name, *server, written[name]) for name, server in systems.servers.items()]

    def table(title, measure, shown=workloads, chart=False):
        rows = [[each.name, *(figures.median(each.name, name, measure) for name in contenders)] for each in shown]
        return Table(title, ["Workload", *(SYSTEMS[name] for name in contenders)], rows, chart)

    single = [workload for workload in workloads if not workload.bulk]
    tables = [
        table("Operations per second, or rows for scans and batches", "per_second", chart=True),
        table("Median latency, in ms", "p50_ms", single),
        table("99th percentile of latency, in ms", "p99_ms", single),
        table("Server CPU for each operation or row, in µs", "server_cpu_us"),
        Table("At the end of the run, in MB", ["Server", "Live values", "Private memory", "On disk"], footprints),
    ]
    targets = [
        Target(
            f"{workload}: {SYSTEMS[ours]} against {SYSTEMS[peer]}",
            figures.median(workload, ours) / figures.median(workload, peer),
            comparison,
            bound,
        )
        for ours, peer, names, comparison, bound in _TARGETS
        for workload in names
        if {ours, peer} <= set(contenders) and WORKLOADS[workload] in workloads
    ]
    return Report([table for table in tables if table.rows], targets, rounds=dict(figures.rounds))


def _warm_up(contenders, workloads, options):
    on_jvm = [name for name in contenders if name in ("happybase", "java")]
    for name in on_jvm * (_JVM_WARM_UP_PASSES - 1) + list(contenders):
        progress(f"warming up: {SYSTEMS[name]}")
        runner = contenders[name].runner
        for workload in workloads:
            wanted = _JVM_WARM_UP_BULK_OPERATIONS if workload.bulk else options.scaled(_JVM_WARM_UP_OPERATIONS)
            missing = wanted / _JVM_WARM_UP_PASSES if name in on_jvm else 1
            while missing > 0:
                missing -= len(runner.sample(workload, _WARM_UP_SECONDS).latencies)
            runner.read_back()
        contenders[name].server.settle()


def _footprint(name, usage, directory, datasets):
    live_bytes = ROW_BYTES * sum(rows.count for dataset in datasets for rows in vars(dataset).values())
    return [name, live_bytes / 1e6, usage.private_bytes() / 1e6, disk_bytes(directory) / 1e6 if directory else None]
