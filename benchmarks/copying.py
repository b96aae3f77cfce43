"""python -m benchmarks.copying [--rows N]

Time `tabletdb copy`, with its verification, from Google's emulator and from HBase.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from benchmarks.peers.google import google_driver
from benchmarks.processes import repeating
from tabletdb.tools.bench.dataset import FAMILY
from tabletdb.tools.daemons.supervisor import python_command
from tests.support.emulator import emulator
from tests.support.hbase import HBase
from tests.support.process import running
from tests.support.serve import Serve


def batches(rows):
    for first in range(0, rows, 1000):
        numbers = range(first, min(first + 1000, rows))
        yield [(b"%010d" % n, {f"{FAMILY}:{q}": os.urandom(100) for q in range(10)}) for n in numbers]


def measure(server, label, url, workers):
    def largest_process():
        with suppress(psutil.Error):
            root = psutil.Process(process.pid)
            return max(each.memory_info().rss for each in [root, *root.children()])
        return 0

    words = ["copy", url, "--as", f"t{time.time_ns()}", "--workers", str(workers), "--address", server.address]
    begun = time.monotonic()
    with (
        running(python_command(*words, "--json"), stdout=subprocess.PIPE) as process,
        repeating(largest_process, 0.1) as sizes,
    ):
        facts = json.loads(process.communicate()[0])
    rate = facts["copied_rows"] / (time.monotonic() - begun)
    assert facts["is_equal"], facts
    print(f"{label}, --workers {workers}: {rate:,.0f} rows/s, largest process {max(sizes) >> 20} MB", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.copying", description=__doc__.split("\n\n")[1])
    parser.add_argument("--rows", type=int, default=50_000, help="each has ten values of 100 bytes (50,000)")
    rows = parser.parse_args().rows
    with Serve() as server, tempfile.TemporaryDirectory() as directory:
        with emulator() as (_, address), google_driver(address, "t") as driver:
            for batch in batches(rows):
                driver.batch(batch)
            for workers in (1, 2):
                measure(server, "emulator", "bigtable://local/local/t", workers)
        with HBase(Path(directory, "hbase")) as hbase, closing(hbase.connect()) as connection:
            for versions in (1, 3):
                name = f"versions{versions}"
                connection.create_table(name, {FAMILY: {"max_versions": versions, "block_cache_enabled": True}})
                for batch in batches(rows):
                    with connection.table(name).batch() as writer:
                        for key, cells in batch:
                            writer.put(key, cells)
                measure(server, f"HBase, VERSIONS {versions}", f"hbase://127.0.0.1:{hbase.thrift_port}/{name}", 1)


if __name__ == "__main__":
    main()
