"""What data of extreme shapes costs a small server in memory, and costs the callers of another table in time."""

import time

from benchmarks.options import progress
from benchmarks.processes import Usage, repeating
from benchmarks.report import Report, Table, Target
from tests.support.cluster import Cluster
from tests.support.shapes import MOST_BYTES, SERVER_ARGUMENTS, SHAPES


def run(options):
    lines = []
    for name in options.chosen(SHAPES):
        progress(name)
        lines.append([name, *_measure(options.directory / name, SHAPES[name], options.scale)])
    _, _, peaks, longest, restarts = zip(*lines, strict=True)
    targets = [
        Target("Peak memory", max(peaks), "≤", MOST_BYTES / 1e6, "MB"),
        Target("Longest call to another table", max(longest), "≤", 0.3, "s"),
        Target("Servers fenced", sum(restarts), "≤", 0, ""),
    ]
    columns = ["Shape", "Took, s", "Peak memory, MB", "Longest other call, s", "Fenced"]
    return Report([Table("With --memory 256MB", columns, lines)], targets)


def _measure(directory, shape, share):
    with (
        Cluster(directory, servers=1, server_arguments=SERVER_ARGUMENTS) as cluster,
        cluster.connect(timeout=120) as db,
        cluster.connect() as bystander,
    ):
        other, [server] = bystander.create_table("other", ["f"]), cluster.servers

        def longest_call():
            times = [time.perf_counter()]
            for call in (lambda: other.put("row", {"f:": "v"}), lambda: other.get("row")):
                call()
                times.append(time.perf_counter())
            return max(times[1] - times[0], times[2] - times[1])

        started = time.perf_counter()
        with repeating(Usage(server.pid).private_bytes, 0.01) as memory, repeating(longest_call, 0.02) as calls:
            shape(cluster, db, share)
        return time.perf_counter() - started, max(memory) / 1e6, max(calls), server.starts - 1
