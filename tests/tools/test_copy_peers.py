"""`copy` from Google's emulator and from real HBase, and the pairs of calls in the manual."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Generator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import grpc
import happybase
import psutil
import pytest
from google.cloud import bigtable_admin_v2 as admin
from google.cloud import bigtable_v2
from google.cloud.bigtable_admin_v2.services.bigtable_table_admin.transports import BigtableTableAdminGrpcTransport
from google.cloud.bigtable_v2.services.bigtable.transports import BigtableGrpcTransport

import tabletdb
from tabletdb.tools.copying import pieces
from tabletdb.tools.daemons.supervisor import python_command
from tests.support.emulator import emulator
from tests.support.hbase import HBase
from tests.support.process import running
from tests.support.serve import Serve, is_running, wait_until

pytestmark = pytest.mark.slow

PARENT = "projects/p/instances/i"
NOW_MS = int(time.time()) * 1000
DAY_MS = 24 * 3600 * 1000
INT64 = {"int64_type": {"encoding": {"big_endian_bytes": {}}}}


def cells_of(table):
    return {(row.key, *cell[:4]) for row in table.scan(versions="all") for cell in row.cells()}


class Emulated:
    def __init__(self, channel):
        self._admin = admin.BigtableTableAdminClient(transport=BigtableTableAdminGrpcTransport(channel=channel))
        self._data = bigtable_v2.BigtableClient(transport=BigtableGrpcTransport(channel=channel))

    def create(self, name, families):
        self._admin.create_table(parent=PARENT, table_id=name, table={"column_families": families})
        return f"bigtable://p/i/{name}"

    def write(self, name, entries):
        for reply in self._data.mutate_rows(table_name=f"{PARENT}/tables/{name}", entries=entries):
            assert not any(entry.status.code for entry in reply.entries)

    def put(self, name, cells):
        fields = "family_name", "column_qualifier", "timestamp_micros", "value"
        sets = ((key, {"set_cell": dict(zip(fields, cell, strict=True))}) for key, *cell in cells)
        self.write(name, [{"row_key": key, "mutations": [mutation]} for key, mutation in sets])


@pytest.fixture
def google(monkeypatch):
    with emulator() as (_, address), grpc.insecure_channel(address) as channel:
        monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", address)
        yield Emulated(channel)


def test_from_the_emulator(run, google):
    both = {"intersection": {"rules": [{"max_age": timedelta(days=1)}, {"max_num_versions": 1}]}}
    url = google.create(
        "t",
        {
            "f": {},
            "nested": {"gc_rule": {"union": {"rules": [{"max_num_versions": 3}, both]}}},
            "sum": {"value_type": {"aggregate_type": {"input_type": INT64, "sum": {}}}},
        },
    )
    kept = {(b"%04d" % n, "f", b"\xff", at, b"%d" % (n + at)) for n in range(1000) for at in (0, 1000, NOW_MS * 1000)}
    kept |= {(b"large", "f", b"", 1000, b"x" * (5 << 20)), (b"old", "nested", b"q", 2000, b"spared")}
    google.put("t", kept | {(b"old", "nested", b"q", 1000, b"expired")})
    add = {"column_qualifier": {"raw_value": b"n"}, "timestamp": {"raw_timestamp_micros": 0}, "input": {"int_value": 4}}
    google.write("t", [{"row_key": b"s", "mutations": [{"add_to_cell": {"family_name": "sum", **add}}] * 2}])

    facts = run.json("copy", url, "--as", "t", "--workers", 2)

    assert cells_of(run.db.table("t")) == kept | {(b"s", "sum", b"n", 0, tabletdb.counter(8))}
    assert (facts["source"], facts["here"]["rows"]) == (facts["here"], 1003)
    info = run.db.describe("t")
    assert info.millisecond_timestamps and info.families["sum"].aggregate == "sum"
    assert info.families["nested"].rule == "delete if beyond the newest 1 and older than 1 day, or beyond the newest 3"
    # The emulator has no tablets, but every sample of it has its last row.
    assert [tablet.start for tablet in run.db.tablets("t")] == [b"", b"s"]


def test_hyperloglog_is_refused_at_once(run, google):
    sketch = {"aggregate_type": {"input_type": {"bytes_type": {}}, "hllpp_unique_count": {}}}
    url = google.create("t", {"f": {}, "seen": {"value_type": sketch}})
    assert "family 'seen': it holds HyperLogLog" in run.fails("copy", url, "--as", "t")
    assert run.db.tables() == []


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_copy_leaves_no_worker_and_is_resumed(run, server, monkeypatch, ending):
    monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", server.address)
    old = run.db.create_table("old", ["f"], splits=[f"{n:02}" for n in range(1, 16)])
    with old.batch() as batch:
        for n in range(16_000):
            batch.put(f"{n:05}", {"f:q": str(n)})
    words = ["copy", f"bigtable://local/{run.instance}/old", "--as", "new", "--workers", "2"]
    command = python_command(*words, "--address", server.address, "--instance", run.instance)
    with running(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        # Two ranges at most are committed and not yet recorded.
        wait_until(lambda: "new" in run.db.tables() and run.db.table("new").count() >= 4000)
        workers = [child.pid for child in psutil.Process(process.pid).children()]
        # A terminal sends Ctrl-C to them all.
        (os.killpg if ending == signal.SIGINT else os.kill)(process.pid, ending)
        errors = process.communicate()[1]
    wait_until(lambda: not any(map(is_running, workers)))
    if ending == signal.SIGINT:
        assert errors.startswith("tabletdb: interrupted; table new is incomplete") and errors.count("\n") == 1

    facts = run.json(*words)

    assert facts["is_resumed"] and 0 < facts["copied_rows"] <= 14_000
    assert cells_of(run.db.table("new")) == cells_of(old)


# Google's own kinds of credentials may call Google, so these stand in for what its search finds.
WITH_CREDENTIALS = """
import os, google.auth, google.auth.credentials
from google.cloud.bigtable.data._sync_autogen import client
from tabletdb.tools.cli import main

class Found(google.auth.credentials.Credentials):
    def refresh(self, request):
        self.token = os.environ["SOURCE_TOKEN"]

google.auth.default = lambda *_, **__: (Found(), None)
assert client.BigtableMetricsExporter
client.BigtableMetricsExporter = lambda **_: os._exit(9)
main()
"""


def test_googles_credentials_go_over_tls_and_no_metrics_are_exported(run, server, tmp_path):
    run.noting("certs", tmp_path / "tls")
    ca, token = tmp_path / "tls/ca.pem", (tmp_path / "tls/cluster.token").read_text().strip()
    with Serve(None, "--tls", tmp_path / "tls") as source, tabletdb.connect(source.address, ca=ca, token=token) as db:
        db.create_table("old", ["f"]).put("a", {"f:q": "1"})
        environment = os.environ | {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(ca), "SOURCE_TOKEN": token}
        del environment["BIGTABLE_EMULATOR_HOST"]
        words = ["copy", "bigtable://local/local/old", "--as", "new", "--endpoint", source.address]
        words += ["--address", server.address, "--instance", run.instance]
        finished = subprocess.run(
            [sys.executable, "-c", WITH_CREDENTIALS, *words], env=environment, capture_output=True, text=True
        )
    assert (finished.returncode, finished.stderr) == (0, "")
    assert run.contents("new") == {b"a": {"f:q": b"1"}}


@pytest.fixture(scope="module")
def hbase(tmp_path_factory):
    with HBase(tmp_path_factory.mktemp("copy") / "hbase", heap_mb=1024) as started:
        with started.java(Path(__file__).with_name("CreateHBaseTable.java")) as process:
            assert process.wait(120) == 0
        yield started


@pytest.fixture
def connection(hbase):
    with closing(hbase.connect()) as opened:
        yield opened


def test_from_hbase(run, hbase, connection):
    kept = {(b"%c%03d" % (n % 256, n), "one", b"q", NOW_MS, b"%d" % n) for n in range(700)}
    kept |= {(b"versions", "all", name, at, name + b"%d" % at) for name in (b"", b"a:", b"\xff") for at in (0, 1, 2)}
    # An older version of one column is the newest of the next, so only a read of each tells them apart.
    kept |= {(b"alike", "all", b"a", 9, b"x"), (b"alike", "all", b"a", 5, b""), (b"alike", "all", b"b", 5, b"")}
    kept |= {(b"ttl", "spared", b"q", NOW_MS - days * DAY_MS, b"") for days in (2, 3)}
    kept |= {(b"ttl", "aging", b"q", NOW_MS, b"young")}
    hidden = {(b"ttl", family, b"q", NOW_MS - 4 * DAY_MS, b"") for family in ("spared", "aging")}
    table = connection.table("shop:orders")
    for key, family, qualifier, at, value in kept | hidden:
        table.put(key, {family.encode() + b":" + qualifier: value}, timestamp=at)

    facts = run.json("copy", f"hbase://127.0.0.1:{hbase.thrift_port}/shop:orders", "--as", "t", "--workers", 2)

    assert cells_of(run.db.table("t")) == {(*column, at * 1000, value) for *column, at, value in kept}
    assert (facts["source"], facts["expired_cells"]) == (facts["here"], 0)
    assert [tablet.start for tablet in run.db.tablets("t")] == [b"", b"b", b"\x80\x00"]
    info = run.db.describe("t")
    assert info.millisecond_timestamps
    assert {name: family.rule for name, family in info.families.items()} == {
        "aging": "delete if older than 1 day, or beyond the newest 3",
        "all": "keep all",
        "one": "delete if beyond the newest 1",
        "spared": "delete if beyond the newest 2 and older than 1 day, or beyond the newest 5",
    }


def test_what_cannot_be_held_is_refused(run, hbase, connection):
    url = f"hbase://127.0.0.1:{hbase.thrift_port}"
    assert "HBase has no such table" in run.fails("copy", f"{url}/absent", "--as", "t")
    connection.create_table("named", {"two words": {}})
    assert "family name 'two words' is not valid" in run.fails("copy", f"{url}/named", "--as", "t")
    assert run.db.tables() == []

    connection.create_table("sized", {"f": {}})
    table = connection.table("sized")
    for key, column, at, message in [
        (b"k" * 4097, b"f:q", 1, "is 4,097 bytes; the limit is 4,096"),
        (b"k", b"f:" + b"q" * 16_385, 1, "is 16,385 bytes; the limit is 16,384"),
        (b"kk", b"f:q", 1 << 62, "the timestamp is 4,611,686,018,427,387,904 ms"),
    ]:
        table.put(key, {column: b""}, timestamp=at)
        error = run.fails("copy", f"{url}/sized", "--as", "t")
        assert message in error and "row 'k" in error
        table.delete(key, timestamp=at)
    assert "verified: 0 rows" in run("copy", f"{url}/sized", "--as", "t")


def test_a_framed_and_compact_gateway(run, hbase, connection, monkeypatch):
    connection.create_table("framed", {"f": {}})
    for key in "abc":
        connection.table("framed").put(key, {"f:q": key})
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1)
    with hbase.gateway("--framed", "--compact") as port:
        words = "copy", f"hbase://127.0.0.1:{port}/framed", "--as", "t"
        assert "does not use --transport buffered and --protocol binary" in run.fails(*words, "--timeout", "2s")
        assert "verified: 3 rows" in run(*words, "--transport", "framed", "--protocol", "compact")


def test_each_pair_of_calls_in_the_manual_does_the_same(run, server, hbase):
    page = (Path(__file__).parents[2] / "docs/moving.md").read_text()
    pairs = re.findall(r"^\| `(.*?)` \| `(.*?)` \|$", page.partition("## From HappyBase")[2], re.MULTILINE)
    theirs = {"happybase": happybase, "host": "127.0.0.1", "port": hbase.thrift_port, "ms": NOW_MS + DAY_MS}
    ours = {"address": server.address, "when": datetime.fromtimestamp(theirs["ms"] / 1000, UTC)}
    ours["tabletdb"] = SimpleNamespace(
        connect=partial(tabletdb.connect, instance=run.instance), filters=tabletdb.filters
    )
    assert len(pairs) > 15
    for their_call, our_call in pairs:
        expected, found = outcome(their_call, theirs), outcome(our_call, ours)
        if their_call == "connection.tables()":
            expected = [name.decode() for name in expected if name == b"users"]
        if expected is not None:
            assert as_happybase(found) == expected and expected, our_call
        if "table" in theirs and "delete_table" not in their_call and "close" not in their_call:
            assert as_happybase(ours["table"].scan()) == list(theirs["table"].scan()), our_call


def outcome(call, names):
    try:
        expression = compile(call, "manual", "eval")
    except SyntaxError:
        return exec(call, names)
    result = eval(expression, names)
    return list(result) if isinstance(result, Generator) else result


def as_happybase(result):
    match result:
        case tabletdb.Row():
            return {column.encode(): value for column, value in result.items()}
        case int() | bytes() | str():
            return result
        case tabletdb.Version(timestamp, value):
            return value, round(timestamp.timestamp() * 1000)
    return [(each.key, as_happybase(each)) if isinstance(each, tabletdb.Row) else as_happybase(each) for each in result]
