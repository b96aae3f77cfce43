"""Servers that are at their limit of tablets, or cannot load any."""

import shutil

import pytest

import tabletdb
from tests.support.cluster import Cluster
from tests.support.serve import wait_until

LIMIT = 32
KEYS = [b"%03d" % number for number in range(100)]


def add_small_server(cluster):
    launcher = ["/bin/sh", "-c", f'ulimit -n {8 * LIMIT} && exec "$@"', "sh"]
    return cluster.add("tabletserver", launcher=launcher).wait_ready()


def filled(db, name, tablets):
    table = db.create_table(name, ["f"], KEYS[1:tablets])
    with table.batch() as batch:
        for key in KEYS[:tablets]:
            batch.put(key, {"f:": key})
    return table


def keys_in(table):
    return [row.key for row in table.scan()]


def test_what_would_pass_the_limit_is_refused_and_leaves_nothing(tmp_path):
    with Cluster(tmp_path, servers=0) as cluster:
        add_small_server(cluster)
        with cluster.connect() as db:
            table = filled(db, "t", LIMIT - 1)
            db.create_snapshot("t", "s")
            db.backup("t", backup := str(tmp_path / "backup"))
            for too_large in (
                lambda: db.create_table("more", ["f"], ["m"]),
                lambda: db.restore_snapshot("s", "more"),
                lambda: db.restore_backup(backup, "more"),
            ):
                with pytest.raises(tabletdb.TabletDBError, match="limit"):
                    too_large()
                assert db.tables() == ["t"]
            db.split("t", "x")
            with pytest.raises(tabletdb.ResourceExhausted, match="limit"):
                db.split("t", "y")
            assert len(db.tablets("t")) == LIMIT
            assert keys_in(table) == KEYS[: LIMIT - 1]


@pytest.mark.slow
def test_a_snapshot_is_read_whole_in_the_room_that_is_left_and_gives_it_up_to_a_split(tmp_path):
    with Cluster(tmp_path, servers=0) as cluster:
        add_small_server(cluster)
        with cluster.connect() as db:
            table = filled(db, "t", 20)
            db.create_snapshot("t", "s")
            assert db.snapshot("s").get(KEYS[0])
            wait_until(lambda: db.servers()[0].tablets >= LIMIT)
            db.split("t", "x")
            table.put("y", {"f:": "taken"})
            assert keys_in(table) == [*KEYS[:20], b"y"]
            assert keys_in(db.snapshot("s")) == KEYS[:20]


@pytest.mark.slow
def test_with_too_little_room_the_older_table_is_served_and_the_newer_waits_for_a_server(tmp_path):
    with Cluster(tmp_path, servers=0) as cluster:
        servers = [add_small_server(cluster) for _ in range(2)]
        with cluster.connect() as db, cluster.connect(timeout=1) as hasty:
            older, newer = filled(db, "older", 30), filled(db, "newer", 30)
            with pytest.raises(tabletdb.ResourceExhausted, match="limit"):
                db.drain(servers[0].address)
            for server in servers:
                server.kill()
            servers[0].start()
            assert keys_in(older) == KEYS[:30]
            with pytest.raises(tabletdb.DeadlineExceeded):
                hasty.table("newer").get(KEYS[29])
            wait_until(lambda: "limit of tablets" in db.tablets("newer")[-1].error)
            servers[1].start()
            assert keys_in(newer) == KEYS[:30]


def test_a_tablet_that_one_server_cannot_load_goes_to_another(tmp_path):
    with Cluster(tmp_path) as cluster, cluster.connect(timeout=15) as db:
        sound, broken = cluster.servers
        db.create_table("first", ["f"], ["m"])
        wait_until(lambda: len(db.servers()) == 2)
        db.move("first", "", broken.address)
        db.drop_table("first")
        [work] = broken.cache.rglob("work")
        wait_until(lambda: not list(work.iterdir()))
        shutil.rmtree(work)
        work.touch()
        assert keys_in(filled(db, "t", 4)) == KEYS[:4]
        assert cluster.owners("t") == [sound.address] * 4
        assert db.balance() == 0
        with pytest.raises(tabletdb.FailedPrecondition):
            db.move("t", "", broken.address)

        work.unlink()
        db.move("t", "", broken.address)
        assert cluster.owners("t")[0] == broken.address
        assert [daemon.starts for daemon in cluster.daemons] == [1, 1, 1]
