"""A ZooKeeper cluster loses its parts, one way at a time, while clients work. No request may fail."""

from contextlib import contextmanager

import pytest

import tabletdb
from tests.chaos.workload import ROWS, TABLE, Workload
from tests.support.cluster import Cluster
from tests.support.serve import wait_until

pytestmark = pytest.mark.slow


@contextmanager
def busy_cluster(directory, zookeeper, store_service=None, allow_timeouts=False, **options):
    options.setdefault("session_timeout", 2)
    with Cluster.on(store_service, directory, zookeeper=zookeeper, **options) as cluster:
        with Workload(cluster) as workload:
            yield cluster, workload
            workload.wait_for_every_row()
        workload.check(allow_timeouts=allow_timeouts)


def test_others_take_over_from_killed_and_paused_processes(tmp_path, zookeeper, store_service):
    with busy_cluster(tmp_path, zookeeper, store_service, masters=2, servers=3) as (cluster, workload):
        killed = cluster.server_at(cluster.owners(TABLE)[0])
        killed.kill()
        workload.wait_for_every_row()

        first_master = cluster.active_master()
        first_master.kill()
        assert cluster.active_master() is not first_master

        paused = cluster.server_at(cluster.owners(TABLE)[0])
        paused.pause()
        workload.wait_for_every_row()
        assert not {killed.address, paused.address} & set(cluster.owners(TABLE))
        paused.resume()
        wait_until(lambda: paused.starts == 2)


def test_a_paused_master_is_replaced_and_returns_as_a_standby(tmp_path, zookeeper):
    with busy_cluster(tmp_path, zookeeper, masters=2) as (cluster, _), cluster.connect() as db:
        paused = cluster.active_master()
        paused.pause()
        db.create_table("made-meanwhile", ["f"])
        paused.resume()
        wait_until(lambda: "term has ended" in paused.log.read_text())
        successor = cluster.active_master()
        assert successor is not paused
        successor.kill()
        assert db.tables() == [TABLE, "made-meanwhile"]


def test_servers_join_and_leave_and_everything_restarts_in_turn(tmp_path, zookeeper):
    # No session is meant to expire here, not even while a starting process takes the cores.
    busy = busy_cluster(tmp_path, zookeeper, masters=2, session_timeout=6)
    with busy as (cluster, workload), cluster.connect() as db:
        newcomer = cluster.add("tabletserver")
        wait_until(lambda: newcomer.address in cluster.owners(TABLE))
        for daemon in cluster.daemons:
            assert daemon.terminate() == 0
            daemon.start().wait_ready()
            workload.wait_for_every_row()
        assert newcomer.terminate() == 0
        wait_until(lambda: {server.address for server in db.servers()} == {s.address for s in cluster.servers[:2]})
        events = {event.kind for tablet in db.tablets(TABLE) for event in tablet.events}
        assert "moved" in events
        assert "recovered" not in events


def test_a_new_client_is_served_with_zookeeper_and_every_master_down(tmp_path, zookeeper):
    def use_each_server_afresh(value):
        for server in cluster.servers:
            with tabletdb.connect(server.address) as db:
                for key in ("a", "z"):
                    db.table("other").put(key, {"f:q": value})
                assert [row["f:q"] for row in db.table("other").scan()] == [value, value]

    with busy_cluster(tmp_path, zookeeper, masters=2) as (cluster, workload):
        with cluster.connect() as db:
            db.create_table("other", ["f"], splits=["m"])
            for key, server in zip("az", cluster.servers, strict=True):
                db.move("other", key, server.address)
        zookeeper.kill()
        try:
            use_each_server_afresh(b"no ZooKeeper")
            cluster.owners(TABLE)
            for master in cluster.masters:
                master.kill()
            use_each_server_afresh(b"no master either")
            workload.wait_for_every_row()
        finally:
            zookeeper.wipe()
        cluster.masters[0].start()
        cluster.active_master()
    assert [server.starts for server in cluster.servers] == [1, 1]


def test_a_drained_server_stays_empty_under_the_next_master(tmp_path, zookeeper):
    with busy_cluster(tmp_path, zookeeper, masters=2) as (cluster, _), cluster.connect() as db:
        drained = cluster.servers[0].address
        db.drain(drained)
        cluster.active_master().kill()
        db.create_table("later", ["f"], splits=ROWS)
        db.balance()
        assert drained not in cluster.owners(TABLE) + cluster.owners("later")
        assert [server.address for server in db.servers() if server.drained] == [drained]
        db.undrain(drained)
        db.balance()
        assert drained in cluster.owners(TABLE) + cluster.owners("later")


@pytest.mark.parametrize("store_service", ["minio", "hdfs"], indirect=True)
def test_writes_wait_for_a_store_that_is_down_and_then_fail_clearly(tmp_path, zookeeper, store_service):
    # The store may take longer to start again than even a patient client waits.
    outage = busy_cluster(tmp_path, zookeeper, store_service, allow_timeouts=True)
    with outage as (cluster, _), cluster.connect(timeout=3) as impatient:
        table = impatient.table(TABLE)
        table.get(ROWS[0])
        store_service.kill()
        try:
            with pytest.raises(tabletdb.DeadlineExceeded, match="after 3 s"):
                table.delete("absent")
        finally:
            store_service.start()


def test_an_idle_cluster_writes_nothing_to_s3(tmp_path, zookeeper, moto):
    with Cluster.on(moto, tmp_path, zookeeper=zookeeper) as cluster, cluster.connect() as db:
        db.create_table("t", ["f"]).put("row", {"f:q": "value"})
        db.compact("t")

        def no_write_in_the_last_40_confirms():
            lines = moto.log.read_text().splitlines()
            return len(lines) > 40 and not any("PUT " in line for line in lines[-40:])

        wait_until(no_write_in_the_last_40_confirms)
