"""Each client with one caller and with many, beside its peer."""

from contextlib import ExitStack
from functools import cached_property, partial

import tabletdb
from benchmarks.comparison import Figures, in_turns, measure
from benchmarks.crowd import CALLS, Crowd, SharedSample, asyncio_driver
from benchmarks.options import progress
from benchmarks.peers.go import go_driver
from benchmarks.peers.google import google_driver
from benchmarks.peers.hbase import HBase
from benchmarks.processes import Usage
from benchmarks.report import Report, Table, Target
from tabletdb.tools.bench.client import ClientDriver, scratch_table
from tests.support.emulator import emulator
from tests.support.serve import Serve

ROWS = 30_000
MANY = 32
SYSTEMS = {
    "go": "Google's Go client on tabletdb",
    "go-emulator": "Google's Go client on the emulator",
    "python": "Google's Python client on tabletdb",
    "python-emulator": "Google's Python client on the emulator",
    "blocking": "Our blocking client",
    "asyncio": "Our asyncio client",
    "java": "HBase's Java client",
}

# Each call and number of callers, and the systems that make it.
_CASES = {
    ("get", 1): list(SYSTEMS),
    ("put", 1): list(SYSTEMS),
    ("scan", 1): ["blocking", "java"],
    ("get", MANY): ["go", "go-emulator", "asyncio", "java"],
    ("put", MANY): ["go", "go-emulator", "asyncio", "java"],
}
# The system, the one that it is held against, the callers, and the ratio wanted for each call.
_TARGETS = [
    ("go", "go-emulator", MANY, {"get": 0.8, "put": 0.6}),
    ("go", "go-emulator", 1, {"get": 1}),
    ("python", "python-emulator", 1, {"get": 1, "put": 0.65}),
    ("asyncio", "java", MANY, {"get": 1.2, "put": 1.5}),
    ("blocking", "java", 1, {"get": 1.3, "put": 0.9, "scan": 1}),
    ("asyncio", "blocking", 1, {"get": 0.7}),
]
_PEERS = {"java": SYSTEMS["java"], "blocking": "our blocking client"}
_WARM_UP_SECONDS = 0.1
# A JVM compiles a path fully only after tens of thousands of calls, and anew when another workload takes it.
_JVM_WARM_UP_PASSES = 2
_JVM_WARM_UP_CALLS = {1: 5000, MANY: 30_000}
_JVM_WARM_UP_SCANS = 10


class Systems:
    """Starts each server when a client first needs it. Each client has a table of its own."""

    def __init__(self, directory, stack):
        self._directory, self._enter = directory, stack.enter_context

    def start(self, name):
        """A driver on an empty table, and its server's process."""
        if name == "java":
            hbase = self._enter(HBase(self._directory / "hbase"))
            return self._enter(hbase.java_driver(name)), hbase.server
        client, _, on_emulator = name.partition("-")
        process, address = self._emulator if on_emulator else self._ours
        if google := {"go": go_driver, "python": google_driver}.get(client):
            return self._enter(google(address, client)), process
        table = self._enter(scratch_table(self._enter(tabletdb.connect(address))))
        return ClientDriver(table) if name == "blocking" else self._enter(asyncio_driver(address, table.name)), process

    @cached_property
    def _emulator(self):
        return self._enter(emulator())

    @cached_property
    def _ours(self):
        server = self._enter(Serve(self._directory / "tabletdb"))
        return server.process, server.address


def run(options):
    systems, calls, counts = options.chosen(SYSTEMS), options.chosen(CALLS), options.chosen(["1", str(MANY)])
    cases = {
        (call, callers): chosen
        for (call, callers), names in _CASES.items()
        if call in calls and str(callers) in counts and (chosen := [name for name in names if name in systems])
    }
    crowds, servers, figures = {}, {}, Figures()
    with ExitStack() as stack:
        starter = Systems(options.directory, stack)
        for name in systems:
            if own := [case for case, names in cases.items() if name in names]:
                progress(f"loading and warming up: {SYSTEMS[name]}")
                driver, process = starter.start(name)
                crowds[name], servers[name] = Crowd(driver, options.scaled(ROWS)), Usage(process.pid)
                _prepare(name, crowds[name], own, options)
                servers[name].settle()
        for number in range(options.rounds):
            progress(f"round {number + 1} of {options.rounds}")
            for (call, callers), names in cases.items():
                for name in in_turns(names, number):
                    take = partial(crowds[name].sample_together, CALLS[call], callers, options.seconds)
                    figures.add(_label(call, callers), name, **measure(servers[name], take))
                    crowds[name].read_back()
    return _report(figures, cases)


def _prepare(name, crowd, cases, options):
    crowd.load(CALLS[call] for call, _ in cases)
    if name == "java":
        for call, callers in cases * _JVM_WARM_UP_PASSES:
            count = _JVM_WARM_UP_SCANS if CALLS[call].bulk else _JVM_WARM_UP_CALLS[callers]
            crowd.burst(CALLS[call], callers, options.scaled(count), SharedSample())
    for call, callers in cases:
        crowd.sample_together(CALLS[call], callers, _WARM_UP_SECONDS)
    crowd.read_back()


def _label(call, callers):
    return f"{call}, {'one caller' if callers == 1 else f'{callers} callers'}"


def _report(figures, cases):
    targets = [
        Target(
            f"{SYSTEMS[ours]} against {_PEERS.get(peer, 'itself on the emulator')}: {_label(call, callers)}",
            figures.ratio(_label(call, callers), ours, peer),
            "≥",
            bound,
        )
        for ours, peer, callers, bounds in _TARGETS
        for call, bound in bounds.items()
        if {ours, peer} <= set(cases.get((call, callers), ()))
    ]
    measures = ("per_second", "p50_ms", "p99_ms", "server_cpu_us")
    rows = [
        [f"{_label(*case)}: {SYSTEMS[name]}", *(figures.median(_label(*case), name, each) for each in measures)]
        for case, names in cases.items()
        for name in names
    ]
    columns = ["Call and client", "Per second", "p50, ms", "p99, ms", "Server CPU, µs"]
    table = Table("Rates and server CPU count calls, or rows for a scan", columns, rows)
    return Report([table], targets, rounds=dict(figures.rounds))
