"""Each application's own environment, installed once. None of them has tabletdb in it."""

import hashlib
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.support.maven import CACHE, cached, classpath, run_tool

PINS = Path(__file__).parent / "pins"
PROGRAMS = Path(__file__).parent / "programs"

JANUSGRAPH_VERSION, ADAPTER_VERSION = "1.1.0", "2.15.6"
# The adapter's own. JanusGraph would bring 2.6, which calls a constructor that the adapter lacks.
HBASE_VERSION = "2.5.7-hadoop3"


def python(application, program):
    """The command that runs a program with exactly the packages in pins/APPLICATION.txt."""
    pins = PINS / f"{application}.txt"

    def install(directory):
        uv = [find_uv_bin(), "--cache-dir", CACHE / "uv"]
        run_tool(*uv, "venv", "--clear", "--python", sys.executable, directory)
        run_tool(*uv, "pip", "sync", "--python", directory, pins)

    version = hashlib.sha256(pins.read_bytes()).hexdigest()[:12]
    return [cached(f"{application}-{version}", install) / "bin/python", PROGRAMS / program]


def janusgraph(program):
    jars = classpath(
        f"janusgraph-{JANUSGRAPH_VERSION}-{ADAPTER_VERSION}-{HBASE_VERSION}",
        f"org.janusgraph:janusgraph-hbase:{JANUSGRAPH_VERSION}",
        f"com.google.cloud.bigtable:bigtable-hbase-2.x-shaded:{ADAPTER_VERSION}",
        f"org.apache.hbase:hbase-shaded-client:{HBASE_VERSION}",
        f"org.apache.hbase:hbase-shaded-mapreduce:{HBASE_VERSION}",
    )
    return ["java", "-XX:TieredStopAtLevel=1", "-cp", jars, PROGRAMS / program]
