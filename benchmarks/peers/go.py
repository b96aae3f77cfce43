"""python -m benchmarks.peers.go ADDRESS {get,put}

Keep a running server busy through Google's Go client, for profiling, in a table that is then dropped.
"""

import argparse
import hashlib
import os
import secrets
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.crowd import CALLS, Crowd
from benchmarks.peers.google import google_table, local_environment
from benchmarks.peers.piped import PipedDriver
from tabletdb.tools.bench.dataset import FAMILY
from tests.support.emulator import EMULATOR_VERSION
from tests.support.maven import cached, run_tool
from tests.support.process import running

_SOURCE = Path(__file__).with_name("driver.go")


@contextmanager
def go_driver(address, table_id):
    command = [_program(), table_id, FAMILY]
    environment = os.environ | local_environment(address)
    with (
        google_table(address, table_id),
        running(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
    ):
        yield PipedDriver(process)


def _program():
    def build(directory):
        directory.mkdir(exist_ok=True)
        shutil.copy(_SOURCE, directory)
        (directory / "go.mod").write_text("module driver\n")
        # The client and the emulator are one module.
        run_tool("go", "get", f"cloud.google.com/go/bigtable@v{EMULATOR_VERSION}", cwd=directory)
        run_tool("go", "build", cwd=directory)

    digest = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:8]
    return cached(f"go-driver-{EMULATOR_VERSION}-{digest}", build) / "driver"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.peers.go", description=__doc__.split("\n\n")[1])
    parser.add_argument("address", help="HOST:PORT of tabletdb or an emulator, with no TLS or tokens")
    parser.add_argument("call", choices=["get", "put"])
    parser.add_argument("--callers", type=int, default=32, help="(32)")
    parser.add_argument("--seconds", type=float, default=30, help="how long to go on after loading (30)")
    parser.add_argument("--rows", type=int, default=30_000, help="the rows that gets choose from (30,000)")
    arguments = parser.parse_args()
    if min(arguments.callers, arguments.seconds, arguments.rows) <= 0:
        parser.error("--callers, --seconds and --rows must be above zero")
    with go_driver(arguments.address, f"bench-{secrets.token_hex(8)}") as driver:
        crowd, workload = Crowd(driver, arguments.rows), CALLS[arguments.call]
        crowd.load([workload])
        deadline = time.monotonic() + arguments.seconds
        while (left := deadline - time.monotonic()) > 0:
            sample = crowd.sample_together(workload, arguments.callers, min(2, left))
            crowd.read_back()
            p50, p99 = sample.percentile_ms(50), sample.percentile_ms(99)
            print(f"{sample.per_second:,.0f} calls/s, p50 {p50:.3f} ms, p99 {p99:.3f} ms", flush=True)


if __name__ == "__main__":
    main()
