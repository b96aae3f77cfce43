"""Runs the README's first program, an import and a query. It takes the README, then modules to import first."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import grpc
from google.cloud.bigtable_admin_v2 import RestoreTableRequest

readme, *neighbours = sys.argv[1:]
for name in neighbours:
    importlib.import_module(name)

import tabletdb  # noqa: E402
from tabletdb.tools.daemons.launch import ServeProcess  # noqa: E402

assert tabletdb.__file__.startswith(sys.prefix), tabletdb.__file__


def command(*arguments):
    program = Path(sys.executable).with_name("tabletdb")
    return subprocess.check_output([program, *arguments, "--address", server.address], text=True)


with ServeProcess("--ephemeral") as server:
    example = re.search(r"```python\n(.*?)```", Path(readme).read_text(), re.DOTALL)[1]
    exec(example.replace("localhost:8086", server.address), {})

    Path("in.csv").write_text("id,name\n007,Bond\n009,Bond\n")
    command("import", "agents", "in.csv", "--key", "id")
    assert command("export", "agents", "-") == "key,f:id,f:name\n007,007,Bond\n009,009,Bond\n"
    with tabletdb.connect(server.address) as db:
        counted = db.sql("SELECT f['name'] AS name, COUNT(*) AS n FROM agents GROUP BY name").to_arrow()
    assert counted.to_pylist() == [{"name": b"Bond", "n": 2}]

    # A newer client's update_mask, field 6, which the installed Google package may not know.
    restore = RestoreTableRequest.serialize({"parent": "projects/p/instances/i", "table_id": "t"})
    with grpc.insecure_channel(server.address) as channel:
        call = channel.unary_unary("/google.bigtable.admin.v2.BigtableTableAdmin/RestoreTable")
        refusal = call.future(restore + b"\x32\x06\x0a\x04name", timeout=30).exception()
    assert refusal.code() == grpc.StatusCode.INVALID_ARGUMENT and "update_mask" in refusal.details(), refusal
