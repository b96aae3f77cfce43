"""A query goes on, with no gap or repeat, while its tablets split and the server that runs it is killed."""

import os
import signal
import warnings
from itertools import islice

import pytest
from google.cloud.bigtable.data import BigtableDataClient

import tabletdb
from tests.support.serve import Serve, is_running, wait_until

ROWS = 6000
# Far more than flow control lets a server send ahead.
VALUE = bytes(range(256)) * 32
KEYS = [b"%05d" % number for number in range(ROWS)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Serve(tmp_path_factory.mktemp("resume") / "data", "--servers", "2") as serve:
        with tabletdb.connect(serve.address) as db, db.create_table("t", ["f"], splits=["03000"]).batch() as batch:
            for key in KEYS:
                batch.put(key, {"f:": VALUE})
        yield serve


def ours(server, query):
    return tabletdb.connect(server.address).sql(query)


def googles(server, query):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        patch.setenv("BIGTABLE_EMULATOR_HOST", server.address)
        with BigtableDataClient(project="local") as client:
            yield from client.execute_query(query, "local")


@pytest.mark.parametrize(
    ("client", "query", "expected", "split"),
    [
        (ours, "SELECT _key, f[''] FROM t", KEYS, "04000"),
        (ours, "SELECT _key, f[''] || '' FROM t ORDER BY _key DESC LIMIT 5000 OFFSET 9", KEYS[::-1][9:5009], "02000"),
        (googles, "SELECT _key, f[''] FROM t ORDER BY _key", KEYS, "05000"),
    ],
)
def test_a_key_ordered_query_resumes_across_a_split_and_a_killed_server(server, client, query, expected, split):
    rows = iter(client(server, query))
    found = list(islice(rows, 100))
    with tabletdb.connect(server.address) as db:
        db.split("t", split)
        found += islice(rows, 100)
        [victim] = [each.pid for each in db.servers() if each.address == server.address]
        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: not is_running(victim))
        found += rows
        wait_until(lambda: len(pids := {each.pid for each in db.servers()}) == 2 and victim not in pids)
    assert [row[0] for row in found] == expected
    assert {row[1] for row in found} == {VALUE}
