import json
import os
import socket
import subprocess

from tabletdb.tools.daemons.supervisor import python_command
from tests.support.serve import run_tabletdb


def keys(rows):
    return [row["key"] for row in rows]


def values(row):
    return [(cell["column"], cell["value"]) for cell in row["cells"]]


def test_real_processes_write_and_read(server, table_id):
    assert server.run("create", table_id, "f").stdout == f"created table {table_id}\n"
    assert server.run("put", table_id, r"k\xff", "f:q=é").returncode == 0
    found = run_tabletdb("--address", server.address, "get", table_id, r"k\xff", "--json")
    assert values(json.loads(found.stdout)) == [("f:q", "é")]
    failed = server.run("get", table_id, "absent")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert failed.stderr == f"tabletdb: table {table_id} has no row 'absent'\n"


def test_no_server_is_one_line():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        failed = run_tabletdb("tables", "--address", address)
    assert failed.returncode == 1
    assert address in failed.stderr and failed.stderr.count("\n") == 1


def test_closed_pipe_is_quiet(server, db, table_id):
    db.create_table(table_id, ["f"]).put("k", {"f:q": "x" * 200_000})
    reader, writer = os.pipe()
    os.close(reader)
    command = python_command("scan", table_id, "--address", server.address)
    finished = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (finished.returncode, finished.stderr) == (141, b"")


def test_help_needs_no_client():
    finished = run_tabletdb("--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert "tabletserver" in finished.stdout and "typer" in finished.stderr
    assert not {"grpc", "pyarrow"} & {line.rpartition(" ")[2] for line in finished.stderr.splitlines()}


def test_schema(run):
    run("create", "t", "a", "b", "--split", "m", "--max-versions", "3", "--max-age", "7d", "--protect")
    assert [table["name"] for table in run.json("tables")] == ["t"]
    assert "2 tablets" in run("describe", "t")
    assert "protect" in run.fails("drop", "t")

    run("alter", "t", "a", "--max-versions", "1", "--unprotect")
    run("alter", "t", "--drop", "b", "--add", "c")
    rules = {n: (f["max_versions"], f["max_age_seconds"]) for n, f in run.json("describe", "t")["families"].items()}
    assert rules == {"a": (1, 7 * 86400), "c": (None, None)}
    run("alter", "t", "a", "--max-age", "forever")
    assert run.json("describe", "t")["families"]["a"]["rule"] == "delete if beyond the newest 1"
    assert "name the families" in run.fails("alter", "t", "--max-versions", "1")

    assert run.json("tables", "--project", "other") == []
    run("drop", "t")
    assert run.json("tables") == []


def test_scan_options(run):
    run("create", "t", "f", "g", "--split", "b")
    for key in ("a1", "a2", "b1", "c1"):
        run("put", "t", key, "f:x=old", "--timestamp", "2020-01-01")
        run("put", "t", key, "f:x=new", "g:y=a=b", "--timestamp", "2021-01-01T01:00+01:00")
    assert keys(run.json("scan", "t", "--prefix", "a")) == ["a1", "a2"]
    assert keys(run.json("scan", "t", "--start", "a2", "--stop", "c1", "--reverse")) == ["b1", "a2"]
    assert run.json("scan", "t", "--prefix", "z") == []
    assert values(run.json("get", "t", "a1", "--column", "f", "--versions", "all")) == [("f:x", "new"), ("f:x", "old")]
    assert values(run.json("get", "t", "a1", "--until", "2020-06-01")) == [("f:x", "old")]
    assert run("scan", "t", "--limit", "1", "--since", "2020-06-01").splitlines() == [
        "ROW  COLUMN  TIMESTAMP                    VALUE",
        "a1   f:x     2021-01-01T00:00:00.000000Z  new",
        "a1   g:y     2021-01-01T00:00:00.000000Z  a=b",
    ]
    assert (run("count", "t"), run("count", "t", "--prefix", "a")) == ("4\n", "2\n")


def test_delete_and_increment(run):
    run("create", "t", "f")
    for key in ("a1", "a2", "b", "c"):
        run("put", "t", key, "f:x=1", "f:y=2")
    for unclear in ([], ["--prefix", ""], ["--start", "", "--stop", "c"], ["b", "--prefix", "a"]):
        run.fails("delete", "t", *unclear)
    assert run("delete", "t", "--prefix", "a") == "deleted 2 rows\n"
    run("delete", "t", "b", "f:x")
    run("delete", "t", "c")
    assert run.contents("t") == {b"b": {"f:y": b"2"}}
    assert run("increment", "t", "b", "f:n", "--by", "-3") == "-3\n"
    assert values(run.json("get", "t", "b", "--counter", "f:n")) == [("f:n", -3), ("f:y", "2")]
    assert "row 'b', column 'f:y'" in run.fails("scan", "t", "--counter", "f")
    assert run.json("delete", "t", "--all") == {"rows": 1}


def test_what_is_shown_is_text_and_can_be_typed_back(run):
    key, column, value = b" k\x00\xff\\", b"f:a=b\n", "\x1b[2J[bold]:smile:\u202e\x9b日本 ".encode()
    run.db.create_table("t", ["f"]).put(key, {column: value})
    run("create", "copy", "f")
    line = run("scan", "t").split("\n")[1]
    assert line.isprintable() and "[bold]:smile:" in line and "日本" in line
    shown_key, shown_column, _, shown_value = line.split()
    run("put", "copy", shown_key, f"{shown_column}={shown_value}")
    assert run.contents("copy") == run.contents("t")


def test_mistakes_name_their_cause(run):
    run("create", "t", "f")
    assert "nope" in run.fails("scan", "nope")
    assert "no column family 'g'" in run.fails("put", "t", "k", "f:q=1", "g:q=1")
    assert "FAMILY:QUALIFIER=VALUE" in run.fails("put", "t", "k", "q=1")
    assert "twice" in run.fails("put", "t", "k", "f:q=1", "f:q=2")
    assert "lone backslash" in run.fails("put", "t", "k", r"f:q=C:\temp")
    assert "4,096" in run.fails("put", "t", "k" * 4097, "f:q=1")
    assert "below stop" in run.fails("scan", "t", "--start", "b", "--stop", "a")
    assert "'scan'" in run.fails("scna", "t")
    assert r"\x1b" in run.fails("scan", "t", "--\x1b[2J")
    assert run("count", "t") == "0\n"


def test_steering_tablets(run):
    def bounds():
        return [(tablet["start"], tablet["end"]) for tablet in run.json("tablets", "t")]

    run("create", "t", "f")
    run("put", "t", "z", "f:q=1")
    run("split", "t", r"m\x00")
    assert bounds() == [("", r"m\x00"), (r"m\x00", "")]
    servers = run.json("servers")
    assert len(servers) == 2 and all(server["pid"] and server["address"] in run("servers") for server in servers)
    owner = run.json("tablets", "t")[1]["server"]
    [other] = {server["address"] for server in servers} - {owner}
    run("move", "t", "z", other)
    assert other in run("tablets", "t").splitlines()[2]
    assert {"split", "moved"} <= {event["kind"] for event in run.json("events", "t", "z")}
    run("merge", "t", r"m\x00")
    run("compact", "t")
    assert bounds() == [("", "")]
    assert run("count", "t") == "1\n"
    assert run.json("scan", "METADATA", "--limit", "1")


def test_snapshot_backup_and_restore(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("create", "t", "f")
    run("put", "t", "k", "f:q=then")
    run("snapshot", "create", "t", "s")
    run("put", "t", "k", "f:q=now")
    assert [(each["name"], each["table"]) for each in run.json("snapshot", "list")] == [("s", "t")]
    assert values(run.json("get", "s", "k", "--snapshot")) == [("f:q", "then")]
    run("restore", "s", "--as", "then")
    run("snapshot", "delete", "s")
    assert run.json("snapshot", "list") == []

    assert run.json("backup", "t", "kept")["url"] == str(tmp_path / "kept")
    assert "./kept" in run.fails("restore", "kept", "--as", "now")
    run("restore", "./kept", "--as", "now")
    assert (run.contents("then"), run.contents("now")) == ({b"k": {"f:q": b"then"}}, {b"k": {"f:q": b"now"}})


def test_ingest_finds_a_lost_and_a_changed_row(run):
    report = run.json("verify", "--ingest", "--duration", "100ms")
    assert report["acknowledged"] == report["checked"] > 0 and run.db.tables() == []

    while not any(row["ingest:previous"] for row in run.db.tables() and run.db.table("kept").scan(limit=50)):
        run("verify", "--ingest", "--duration", "300ms", "--table", "kept")
    table = run.db.table("kept")
    pointing = next(row for row in table.scan() if row["ingest:previous"])
    table.delete(pointing["ingest:previous"])
    assert "1 row lost" in run.fails("verify", "--ingest", "--duration", "0s", "--table", "kept")
    table.put("0", {"ingest:previous": "", "ingest:digest": "wrong"})
    assert "2 rows lost or changed" in run.fails("verify", "--ingest", "--duration", "0s", "--table", "kept")

    run("create", "mine", "f")
    assert "not made by" in run.fails("verify", "--ingest", "--table", "mine")
