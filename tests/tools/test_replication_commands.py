import json
from datetime import UTC, datetime, timedelta

import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

import tabletdb
from tabletdb.tools.cli import COMMANDS, command_group
from tabletdb.tools.commands.session import Session
from tabletdb.tools.shell.completion import CommandCompleter
from tabletdb.tools.shell.history import PrivateHistory
from tests.support.pausing import pausing
from tests.support.serve import wait_until


def test_replicate_watch_stop_mend_and_promote(run, site_a, site_b):
    here, peer = site_a.address, site_b.address
    there = ("--address", peer)
    run("create", "t", "f", "--split", "m")
    run("put", "t", "a", "f:q=1")
    assert run.json("replication") == []

    out, err = run.noting("replicate", "t", peer)
    assert out == f"table t is replicated to {peer}\n"
    assert err == "turned on the history of table t, which holds the peer's backlog: 1d\n"
    assert run("count", "t", *there) == "1\n"
    assert run.json("replicate", "t", peer)["backlog_seconds"] == 86400
    assert "lengthened the history" in run.noting("replicate", "t", peer, "--backlog", "2d")[1]
    assert f"replicas: {peer}\n" in run("describe", "t")
    assert f"read-only follower of {here}\n" in run("describe", "t", *there)
    [link] = run.json("replication", "t")
    assert [link[fact] for fact in ("table", "address", "direction", "state")] == ["t", peer, "to", "live"]
    assert run("replication", *there).splitlines()[1].split()[:4] == ["t", "from", here, "live"]

    session = Session(address=here, instance=run.instance)
    completer = CommandCompleter(command_group(list(COMMANDS)), session)
    for line, word in (("replicate t --stop ", peer), ("replication t", "t"), ("promote t", "t")):
        assert [each.text for each in completer.get_completions(Document(line), CompleteEvent())] == [word]
    session.close()

    assert run("replicate", "t", peer, "--stop") == f"stopped replicating table t with {peer}\n"
    out, err = run.noting("replication", *there)
    assert "NEEDS COPY" in out and "NEEDS A NEW COPY" in err and "`tabletdb promote t`" in err
    assert "`undrop t --as NAME`" in run.noting("replicate", "t", peer)[1]

    written = datetime.now(UTC)
    wait_until(lambda: (run.json("replication", *there)[0]["complete_through"] or "") > f"{written:%FT%T.%fZ}")
    assert datetime.fromisoformat(run.json("promote", "t", *there)["complete_through"]) >= written
    run("put", "t", "b", "f:q=2", *there)
    assert run.json("describe", "t", *there)["replica_of"] is None
    wait_until(lambda: f"`tabletdb replicate t {peer}`" in run.noting("replication")[1])
    run("drop", "t", "--purge", *there)


def test_a_new_copy_keeps_a_two_way_replica_under_another_name(run, site_b):
    there = ("--address", site_b.address)
    run("create", "t", "f", "--history", "1d")
    assert "both ways" in run("replicate", "t", site_b.address, "--two-way")
    assert "two-way replica of" in run("describe", "t", *there)
    run("replicate", "t", site_b.address, "--stop")
    run("put", "t", "unshipped", "f:q=1", *there)
    old = json.loads(run.noting("replicate", "t", site_b.address, "--two-way", "--json")[0])["old_replica"]
    assert run("count", old, *there) == "1\n"
    assert f"table {old} gave way to a new copy" in run.noting("replication", *there)[1]
    for table in ("t", old):
        run("drop", table, "--purge", *there)


def test_a_peers_token_is_not_sent_to_our_own_server_in_plain_text(run, site_b, monkeypatch):
    run("create", "t", "f")
    monkeypatch.setattr("tabletdb.rpc.credentials.is_loopback", lambda _: False)
    with pytest.raises(tabletdb.PermissionDenied, match="plain text"):
        run.db.replicate("t", site_b.address, token="secret")


def test_bad_input_is_refused_and_changes_nothing(run, site_a, site_b):
    run("create", "t", "f")
    assert "HOST:PORT" in run.fails("replicate", "t", "nowhere")
    assert "HOST:PORT" in run.fails("replicate", "t", "")
    assert "own address" in run.fails("replicate", "t", site_a.address)
    assert "above zero" in run.fails("replicate", "t", site_b.address, "--backlog", "0s")
    assert "--stop takes neither" in run.fails("replicate", "t", site_b.address, "--stop", "--two-way")
    assert "no link" in run.fails("replicate", "t", site_b.address, "--stop")
    assert "no replica" in run.fails("promote", "t")
    with pytest.raises(tabletdb.InvalidArgument, match="timedelta"):
        run.db.replicate("t", site_b.address, backlog=60)
    assert run.db.replication() == [] and run.db.describe("t").history is None


@pytest.mark.slow
def test_a_copy_that_keeps_failing_ends_the_wait_but_not_the_copy(run, site_a, site_b):
    with run.db.create_table("t", ["f"]).batch() as batch:
        for number in range(300):
            batch.put(str(number), {"f:q": bytes(100_000)})
    with (
        pausing(site_b.serve) as pause,
        tabletdb.connect(site_a.address, instance=run.instance, timeout=1) as db,
        pytest.raises(tabletdb.DeadlineExceeded, match=r"failing for 1 s: .*The servers go on trying"),
    ):
        db.replicate("t", site_b.address, backlog=timedelta(hours=1), progress=lambda _: pause())
    run.db.replicate("t", site_b.address)
    assert run("count", "t", "--address", site_b.address) == "300\n"
    run("drop", "t", "--purge", "--address", site_b.address)


def test_the_shells_history_keeps_no_secret_of_a_peer(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    history, kept = PrivateHistory(), "replicate t b:1 --peer-token-file b.token"
    for line in (
        f"replicate t b:1 --peer-token-file tdb_{'s' * 43}",
        "replicate t b:1 --peer-token home-made",
        "TABLETDB_PEER_TOKEN=home-made tabletdb replicate t b:1",
        kept,
    ):
        history.store_string(line)
    assert list(history.load_history_strings()) == [kept]
