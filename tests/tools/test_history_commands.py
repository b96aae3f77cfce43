import json
import os
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

import tabletdb
from tabletdb.tools.commands.session import Session
from tabletdb.tools.daemons.supervisor import python_command

MARCH = "2026-03-01T00:00:00.000000Z"


@pytest.fixture
def questions(monkeypatch):
    """What a person would have been asked."""
    asked = []
    monkeypatch.setattr(Session, "confirm", lambda self, question, yes: asked.append(question))
    return asked


def changes(run, *words):
    """The lines, and the token at their end."""
    out, err = run.noting("changes", *words)
    assert err.startswith("to go on: --resume ") and err.count("\n") == 1
    return [json.loads(line) if "--json" in words else line for line in out.splitlines()], err.split()[-1]


def test_the_window_is_set_alone_and_shown(run, questions):
    run("create", "t", "a", "b", "--max-versions", "2", "--group", "g=b", "--protect")
    plain = run.json("describe", "t")
    assert plain["history_seconds"] is None and "history" not in run("describe", "t")
    assert "keeps no history" in run.fails("changes", "t")

    run("alter", "t", "--history", "36h")
    run("alter", "t", "--history", "48.5h")
    kept = run.json("describe", "t")
    assert (kept["families"], kept["protected"], kept["history_seconds"]) == (plain["families"], True, 48.5 * 3600)
    assert f"history: 2d30m, {kept['history_bytes']} B, earliest time {kept['history_since']}" in run("describe", "t")
    assert changes(run, "t", "--since", kept["history_since"])[0] == questions == []
    assert run.json("alter", "t", "--unprotect")["history_since"] == kept["history_since"]

    for wrong in ("7", "0s", "", "none"):
        assert "--history takes a duration" in run.fails("alter", "t", "--history", wrong)
    assert "30 days" in run.fails("alter", "t", "--history", "5w")
    run("alter", "t", "--history", "1h")
    assert run.json("alter", "t", "--history", "off")["history_since"] is None
    assert [question.partition(" will be gone")[0] for question in questions] == [
        "Changes older than 1h",
        "All changes",
    ]


def test_changes_are_text_and_their_times_can_be_pasted(run):
    run("create", "t", "f", "--history", "1d")
    key = r"a\x1b[2J\xff"
    run("put", "t", key, r"f:q\x3d=two\x0alines ", "--timestamp", MARCH)
    run("put", "t", "c", "f:q=", "f:r=1", "--timestamp", "2026-01-01")
    run.db.table("t").delete("c", "f:r", until=datetime.fromisoformat(MARCH))
    run("delete", "t", "c", "f")
    run("delete", "t", key)

    found, _ = changes(run, "t", "--json")
    times = [change["committed"] for change in found]
    put = {"kind": "put", "column": r"f:q\x3d", "timestamp": MARCH, "value": r"two\x0alines "}
    assert (found[0]["key"], found[0]["collected"], found[0]["mutations"]) == (key, False, [put])
    lines, token = changes(run, "t")
    assert lines[0] == rf"{times[0]}  {key}  put  f:q\x3d  {MARCH}  two\x0alines\x20"
    assert lines[3] == f"{times[2]}  c  delete_cells  f:r  until {MARCH}"
    assert lines[4:] == [f"{times[3]}  c  delete_family  f", f"{times[4]}  {key}  delete_row"]

    assert changes(run, "t", "--since", times[2], "--until", times[3])[0] == lines[3:5]
    assert changes(run, "t", "--resume", found[2]["token"])[0] == lines[4:]
    assert run.json("clone", "t", "then", "--at", times[2]) == {"table": "then", "at": times[2]}
    assert run.contents("then") == {b"a\x1b[2J\xff": {"f:q=": b"two\nlines "}, b"c": {"f:q": b""}}

    nothing, token = changes(run, "t", "--resume", token)
    run("put", "t", "d", "f:q=1", "--visibility", "a&b")
    [line], _ = changes(run, "t", "--resume", token)
    assert nothing == [] and line.endswith("  visibility a&b  1")

    assert "earliest time kept" in run.fails("changes", "t", "--since", "2d")
    assert "earliest time kept" in run.fails("clone", "t", "old", "--at", "2d")
    assert "in the future" in run.fails("changes", "t", "--since", "2999-01-01")
    assert "not both" in run.fails("changes", "t", "--since", "1s", "--resume", token)
    assert "no token" in run.fails("changes", "t", "--resume", token[:-2])


def test_a_follower_prints_at_once_and_leaves_a_token_at_ctrl_c(server, run):
    table = run.db.create_table("t", "f", history=timedelta(hours=1))
    table.put("a", {"f:q": "1"})
    command = python_command(
        "changes", "t", "--follow", "--json", "--address", server.address, "--instance", run.instance
    )
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
    ) as reader:
        try:
            assert json.loads(reader.stdout.readline())["key"] == "a"
            table.put("b", {"f:q": "2"})
            assert json.loads(reader.stdout.readline())["key"] == "b"
            reader.send_signal(signal.SIGINT)
            out, err = reader.communicate(timeout=60)
        finally:
            reader.kill()
    assert (reader.returncode, out) == (130, "")
    table.put("c", {"f:q": "3"})
    assert [change.key for change in table.changes(resume=err.split()[-1], until=datetime.now(UTC))] == [b"c"]


def test_drop_and_undrop(run, questions):
    run("create", "t", "f")
    run("put", "t", "k", "f:q=old")
    assert "`undrop t` brings it back until" in run("drop", "t")
    assert "can bring it back for a day" in questions.pop()
    [dropped] = run.json("tables", "--dropped")
    lasts = datetime.fromisoformat(dropped["expires"]) - datetime.fromisoformat(dropped["dropped"])
    assert (dropped["name"], lasts, run.json("tables")) == ("t", timedelta(days=1), [])
    assert run("tables", "--dropped").splitlines()[1].startswith("t  ")
    assert run("undrop", "t") == "brought back table t\n"
    assert run.contents("t") == {b"k": {"f:q": b"old"}}

    run("drop", "t")
    run("create", "t", "f")
    assert run("drop", "t", "--purge") == "purged table t and 1 dropped table called t\n"
    assert questions[-1].endswith("cannot be undone.")
    assert "no dropped table" in run.fails("undrop", "t")
    assert "no table, live or dropped," in run.fails("drop", "t", "--purge")


def test_swapping_in_a_clone(run, questions):
    run("create", "t", "f")
    run("put", "t", "k", "f:q=old")
    run("clone", "t", "next")
    run("put", "next", "k", "f:q=new")
    assert "already exists" in run.fails("rename", "next", "t")
    assert "`undrop t --as NAME`" in run("rename", "next", "t", "--replace")
    assert questions.pop().startswith("Drop table t and all its rows, and give next its name?")
    assert "--as NAME" in run.fails("undrop", "t")
    run("undrop", "t", "--as", "before")
    assert [run.contents(name)[b"k"]["f:q"] for name in run.db.tables()] == [b"old", b"new"]

    assert not run.json("rename", "before", "free", "--replace")["replaced"] and not questions
    run("rename", "free", "t", "--replace")
    assert run("drop", "t", "--dropped") == "purged 1 dropped table called t\n"
    assert (run.db.dropped_tables(), run.contents("t")) == ([], {b"k": {"f:q": b"old"}})
    with pytest.raises(tabletdb.NotFound):
        run.db.table("free").get("k")
