"""What real daemons show of what was done to them."""

import json
import os
import signal
from contextlib import suppress
from datetime import timedelta

import pytest

import tabletdb
from tests.monitoring.web import Web
from tests.support.cluster import Cluster
from tests.support.serve import Serve, wait_until

KEY = b"m\n\x1b[2J<b>\xff"
SHOWN = r"m\x0a\x1b[2J<b>\xff"


def test_metrics_events_and_logs_follow_the_cluster(tmp_path):
    as_json = ["--log-json"]
    with Cluster(tmp_path, master_arguments=as_json, server_arguments=as_json) as cluster, cluster.connect() as db:
        master, servers = Web.of(cluster.masters[0]), [Web.of(server) for server in cluster.servers]

        def total(name, **labels):
            return sum(server.metric(name, **labels) for server in servers)

        wait_until(lambda: all(server.get("/readyz").status == 200 for server in servers))
        table = db.create_table("secretname", ["f"])
        for number in range(7):
            table.put(f"a{number}", {"f:x": "v" * 1000})
        assert len(list(table.scan())) == 7
        with pytest.raises(tabletdb.FailedPrecondition):
            table.increment("a0", "f:x")
        assert total("request_seconds_count", method="MutateRows", status="OK") == 7
        assert total("request_seconds_count", method="ReadModifyWriteRow", status="FAILED_PRECONDITION") == 1
        assert total("read_rows_total") == 7 <= total("written_rows_total")
        assert 7000 < total("read_bytes_total") < 9000 and 7000 < total("written_bytes_total") < 9000
        assert total("log_sync_seconds_count") == total("log_group_records_bucket", le="1.0") >= 8
        assert total("log_bytes") > 7000 and total("memtable_bytes") > 7000
        assert total("server_tablets", state="serving") == 1
        assert total("compactions_total") == total("recoveries_total") == 0

        for _ in range(2):
            table.put("a0", {"f:x": "again"})
            db.compact("secretname")
        assert total("flushes_total") >= 2 and total("compactions_total") >= 1 and total("checkpoints_total") >= 3
        db.split("secretname", KEY)
        assert master.metric("tablet_events_total", kind="split") == 1
        for key in ("", KEY):
            db.move("secretname", key, cluster.servers[0].address)
        assert master.metric("tablet_events_total", kind="moved") >= 1

        cluster.servers[0].kill()
        table.put("a", {"f:x": "after"})
        table.put("z", {"f:x": "after"})
        assert servers[1].metric("recoveries_total") == master.metric("tablet_events_total", kind="recovered") == 2
        assert master.metric("fenced_servers_total") == 1
        wait_until(lambda: master.metric("servers") == 1 and master.metric("tablets", state="serving") == 2)

        status = master.status()
        kinds = [event["kind"] for event in status["events"]]
        assert kinds == ["moved", "split"] and [failure["kind"] for failure in status["failures"]] == ["lost"]
        columns = status["tables"][0]["columns"]
        assert [column["start"] for column in columns] == ["", SHOWN]
        assert all(column["owners"] == {cluster.servers[1].address: 1} for column in columns)
        wait_until(lambda: any(master.status()["tables"][0]["columns"][0]["heat"]))
        assert all("secretname" not in web.get("/metrics").text for web in (master, servers[1]))
        events = [json.loads(line) for line in cluster.masters[0].log.read_text().splitlines()]
        assert len([event for event in events if SHOWN in event["message"]]) == 1


def test_readiness_of_a_server_with_no_master_and_of_a_standby(tmp_path):
    with Cluster(tmp_path, masters=0, servers=1) as cluster:
        server = Web.of(cluster.servers[0])
        assert (server.get("/healthz").status, server.get("/readyz").status) == (200, 503)
        assert server.get("/").status == 404
        leader = cluster.add("master").wait_ready()
        wait_until(lambda: server.get("/readyz").status == 200)

        standby = Web.of(cluster.add("master"))
        assert (standby.get("/readyz").text, standby.status()["leading"]) == ("standing by\n", False)
        assert (standby.metric("master_leading"), Web.of(leader).metric("master_leading")) == (0, 1)
        leader.kill()
        assert server.get("/readyz").status == 200
        wait_until(lambda: standby.status()["servers"])


@pytest.mark.slow
def test_serve_keeps_the_page_and_its_events_when_the_master_restarts():
    with Serve() as serve, tabletdb.connect(serve.address) as db:
        db.create_table("t", ["f"])
        db.split("t", "m")
        os.kill(killed := serve.pids("master")[0], signal.SIGKILL)
        wait_until(lambda: killed not in serve.pids())

        def events():
            with suppress(ConnectionError, json.JSONDecodeError):
                return Web(serve.status_page).status()["events"]

        assert [event["kind"] for event in wait_until(events)] == ["split"]


@pytest.mark.slow
def test_refused_writes_are_counted(tmp_path):
    with Cluster(tmp_path, servers=1, server_arguments=["--reserve", "1000TB"]) as cluster:
        with cluster.connect() as db:
            db.create_table("t", ["f"])
        with cluster.connect(timeout=2) as db, pytest.raises(tabletdb.ResourceExhausted):
            db.table("t").put("a", {"f:x": "1"})
        web = Web.of(cluster.servers[0])
        refused = web.metric("request_seconds_count", method="MutateRows", status="RESOURCE_EXHAUSTED")
        assert web.metric("refusals_total", reason="reserve") == web.metric("refusals_total") == refused > 0


def test_only_a_table_with_a_history_shows_its_size(server, db, table_id):
    db.create_table(f"{table_id}-plain", "f")
    table = db.create_table(table_id, "f", history=timedelta(days=1))
    with table.batch() as batch:
        for number in range(200):
            batch.put(str(number), {"f:q": os.urandom(1000)})
    db.compact(table_id)
    master = Web(server.status_page)

    def sizes():
        return [table["history_bytes"] for table in master.status(f"?find={table_id}")["tables"]]

    wait_until(lambda: (sizes() or [0])[0] > 50_000)
    assert sizes()[1] is None and master.metric("history_bytes") > 50_000
