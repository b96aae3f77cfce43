"""A client that a forked child inherits. The program runs apart, since this process has grpcio's threads."""

import os
import subprocess
import sys

import pytest

from tests.support.serve import Serve, run_tabletdb

PROGRAM = """
import asyncio, gc, multiprocessing, sys, tabletdb

KEYS = [b"r%02d" % number for number in range(30)]
db = tabletdb.connect()
table = db.create_table(sys.argv[1], ["f"], ["r15"])
with table.batch() as batch:
    for key in KEYS:
        batch.put(key, {"f:": key * 150_000})
assert table.increment("count", "f:") == 1
rows = iter(table.scan(prefix="r"))
assert next(rows).key == KEYS[0]
begun = table.batch()
begun.put("begun", {"f:": "by the parent"})


async def increment_with_asyncio():
    async with tabletdb.aio.connect() as db:
        await db.table(table.name).increment("count", "f:")


def work(name):
    assert [(row.key, row["f:"]) for row in rows] == [(key, key * 150_000) for key in KEYS[1:]]
    for key in KEYS:
        table.increment("count", "f:")
        assert table.get(key)["f:"][:3] == key
    with table.batch() as batch:
        for number in range(100):
            batch.put(f"{name}-{number}", {"f:": ""})
    asyncio.run(increment_with_asyncio())


def in_child(name):
    work(name)
    try:
        begun.flush()
    except tabletdb.FailedPrecondition as error:
        assert "before a fork" in str(error)
    else:
        sys.exit("the child sent its parent's batch")
    db.close()
    gc.collect()


asyncio.run(increment_with_asyncio())
children = [multiprocessing.get_context("fork").Process(target=in_child, args=[f"child{n}"]) for n in range(3)]
for child in children:
    child.start()
work("parent")
for child in children:
    child.join()
begun.close()
print([child.exitcode for child in children], table.increment("count", "f:"), table.count())
print(len(table.get("begun", versions="all").cells()))
db.drop_table(table.name)
"""


@pytest.fixture(params=["plain", "tls"])
def environment(request, tmp_path):
    if request.param == "plain":
        yield {"TABLETDB_ADDRESS": request.getfixturevalue("server").address}
        return
    certs = tmp_path / "certs"
    assert run_tabletdb("certs", certs).returncode == 0
    with Serve(None, "--tls", certs) as serve:
        token = (certs / "cluster.token").read_text()
        yield {"TABLETDB_ADDRESS": serve.address, "TABLETDB_CA": str(certs / "ca.pem"), "TABLETDB_TOKEN": token}


def test_children_and_their_parent_all_go_on_and_each_write_counts_once(environment, table_id):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PROGRAM, table_id]
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=200)
    assert (run.stderr, run.stdout) == ("", f"[0, 0, 0] {2 + 4 * 31 + 1} {30 + 2 + 4 * 100}\n1\n")
