"""Run the same workloads on several systems, taking turns."""

import time
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from statistics import median

from benchmarks.options import progress
from benchmarks.processes import Usage
from tabletdb.tools.bench.runner import Runner


@dataclass
class Contender:
    runner: Runner
    server: Usage


class Figures:
    """Each round's value of each measure, by workload and system."""

    def __init__(self):
        self.rounds = defaultdict(list)

    def add(self, workload, system, **measures):
        for measure, value in measures.items():
            self.rounds[f"{workload}/{system}/{measure}"].append(float(f"{value:.4g}"))

    def median(self, workload, system, measure="per_second"):
        return median(self.rounds[f"{workload}/{system}/{measure}"])

    def ratio(self, workload, system, peer):
        """The median of each round's ratio of rates, so that a drift in the machine's speed cancels out."""
        ours, theirs = (self.rounds[f"{workload}/{name}/per_second"] for name in (system, peer))
        return median(rate / other for rate, other in zip(ours, theirs, strict=True))


def in_turns(names, round_number):
    """Another one goes first in each round."""
    names = list(names)
    first = round_number % len(names)
    return names[first:] + names[:first]


def compare(contenders, workloads, options):
    figures = Figures()
    for number in range(options.rounds):
        progress(f"round {number + 1} of {options.rounds}")
        for workload in workloads:
            for name in in_turns(contenders, number):
                runner, server = contenders[name].runner, contenders[name].server
                figures.add(workload.name, name, **measure(server, partial(runner.sample, workload, options.seconds)))
                runner.read_back()
    return figures


def measure(server, take_sample):
    """The server's CPU time includes the background work that the sample leaves behind."""
    server_before = server.cpu_seconds()
    sample = take_sample()
    server.settle()
    server_seconds = server.cpu_seconds() - server_before
    return {
        "per_second": sample.per_second,
        "p50_ms": sample.percentile_ms(50),
        "p99_ms": sample.percentile_ms(99),
        "server_cpu_us": server_seconds / sample.units * 1e6,
    }


def time_with_server(server, work, settle_seconds=5):
    """As `measure`, for one long piece of work."""
    cpu_before, started = server.cpu_seconds(), time.perf_counter()
    work()
    seconds = time.perf_counter() - started
    server.settle(settle_seconds)
    return {"seconds": seconds, "per_second": 1 / seconds, "cpu": server.cpu_seconds() - cpu_before}


def expect(found, expected):
    if found != expected:
        raise RuntimeError(f"wrong answer: {str(found)[:200]}")
