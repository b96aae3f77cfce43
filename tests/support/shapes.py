"""Data of extreme shapes, and what is done to it. Each function checks its result, and takes a share of full size."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

import tabletdb
from tabletdb.protocol.limits import MIB

SERVER_ARGUMENTS = ["--memory", "256MB"]
MOST_BYTES = 400_000_000

_CHUNK = 200_000


def _load_row(table, count, columns_of):
    with table.batch() as batch:
        for start in range(0, count, _CHUNK):
            numbers = pa.array(range(start, min(start + _CHUNK, count)))
            same = {"key": "row", "family": "f", "qualifier": "", "value": "v"}
            cells = {name: pa.repeat(text, len(numbers)) for name, text in same.items()} | columns_of(numbers)
            batch.put_arrow(pa.table(cells), layout="cells")
    for neighbour in ("a", "z"):
        table.put(neighbour, {"f:": "kept"})


def many_versions(cluster, db, share):
    """One cell with 16 million versions is purged: first none of them, and then all."""
    table = db.create_table("versions", ["f"], max_age=timedelta(days=30))
    first_us = int((datetime.now(UTC) - timedelta(days=2)).timestamp() * 1e6)
    _load_row(table, int(16e6 * share), lambda n: {"timestamp": pc.add(n, first_us).cast(pa.timestamp("us", "UTC"))})
    db.compact("versions")
    assert table.get("row")["f:"] == b"v"
    db.alter_table("versions", rules={"f": tabletdb.Family(max_age=timedelta(days=1))})
    db.compact("versions")
    db.alter_table("versions", rules={"f": tabletdb.Family()})
    assert [row.key for row in table.scan(versions="all")] == [b"a", b"z"]


def wide_row(cluster, db, share):
    """A row of 3 million columns is replaced by one cell, while a reader looks at both its ends."""
    table, count = db.create_table("wide", ["f"]), int(3e6 * share)
    _load_row(table, count, lambda numbers: {"qualifier": pc.utf8_lpad(numbers.cast(pa.string()), 8, "0")})
    ends = ["f:00000000", f"f:{count - 1:08d}"]
    with ThreadPoolExecutor(1) as pool:
        replacing = pool.submit(table.mutate, "row", tabletdb.Mutation().delete().put({"f:new": "v"}))
        while not replacing.done():
            assert list(table.get("row", columns=[*ends, "f:new"])) in (ends, ["f:new"])
        replacing.result()
    assert [(row.key, list(row)) for row in table.scan()] == [(b"a", ["f:"]), (b"row", ["f:new"]), (b"z", ["f:"])]


def large_values(cluster, db, share):
    """72 compressible values of 30 MiB, in 4 tablets, are each read once."""
    keys, value = [f"{number % 4}-{number}" for number in range(int(72 * share))], b"x" * 30 * MIB
    table = db.create_table("large", ["f"], ["1", "2", "3"])
    for key in keys:
        table.put(key, {"f:": value})
    db.create_snapshot("large", "flushed")
    for key in keys:
        assert table.get(key)["f:"] == value


def many_appenders(cluster, db, share):
    """80 clients each connect, append a byte to a cell of 8 MB, and go."""
    value = os.urandom(8_000_000)
    db.create_table("appended", ["f"], max_versions=1).put("row", {"f:": value})
    for count in range(1, int(80 * share) + 1):
        with cluster.connect() as brief:
            assert brief.table("appended").append("row", "f:", b"+") == value + b"+" * count


SHAPES = {
    "versions": many_versions,
    "wide-row": wide_row,
    "large-values": large_values,
    "appenders": many_appenders,
}
