"""Making, refusing, ending and remaking links between real clusters."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import grpc
import pytest

from tabletdb import FailedPrecondition, Family, InvalidArgument, NotFound, PermissionDenied
from tabletdb.protocol import tabletdb_pb2 as pb
from tests.support.cluster import Cluster
from tests.support.process import free_port
from tests.support.serve import wait_until
from tests.support.sites import full_name, raw_call


@pytest.fixture
def name(site_a, site_b, site_c, table_id):
    site_a.db.create_table(table_id, {"f": Family(), "two": Family(max_versions=2)}, ["m"]).put("row", {"f:": "first"})
    yield table_id
    for site in (site_a, site_b, site_c):
        for table in site.db.tables():
            if table.startswith(table_id):
                site.db.drop_table(table, purge=True)


def call(site, method, **fields):
    with grpc.insecure_channel(site.address) as channel:
        return raw_call(channel, method, **fields)


def record(site, name):
    return call(site, "GetTable", table=full_name(name))


def states(site, name):
    return [(link.direction, link.state) for link in site.db.replication(name)]


def values(site, name):
    return [row["f:"] for row in site.db.table(name).scan()]


def test_what_is_refused_leaves_both_sites_as_they_were(site_a, site_b, name):
    a, before = site_a.db, record(site_a, name)
    with pytest.raises(FailedPrecondition, match=r"cannot be reached: .*Connection refused"):
        a.replicate(name, f"127.0.0.1:{free_port()}")
    for server in a.servers():
        with pytest.raises(InvalidArgument, match="this cluster's own address"):
            a.replicate(name, server.address)
    with pytest.raises(InvalidArgument, match="from 1 second to 30 days"):
        a.replicate(name, site_b.address, backlog=timedelta(days=31))
    with pytest.raises(NotFound, match="no such table"):
        a.replicate(f"{name}-missing", site_b.address)
    with pytest.raises(FailedPrecondition, match="METADATA"):
        a.replicate("METADATA", site_b.address)
    a.create_snapshot(name, name)
    with pytest.raises(FailedPrecondition, match="a snapshot cannot be replicated"):
        call(site_a, "Replicate", table=full_name(name, "snapshots"), address=site_b.address)
    a.delete_snapshot(name)
    for address in ("", "host", "127.0.0.1:0", f"{site_b.address},"):
        with pytest.raises(InvalidArgument, match="is not HOST:PORT"):
            call(site_a, "Replicate", table=full_name(name), address=address)
    with pytest.raises(InvalidArgument, match="no PEM certificate"):
        call(site_a, "Replicate", table=full_name(name), address=site_b.address, ca=b"\xff")
    # This name of our own peer does not count as loopback.
    with pytest.raises(PermissionDenied, match="in plain text") as refusal:
        a.replicate(name, site_b.address.replace("127.0.0.1", "127.1"), token="hush")
    assert "hush" not in str(refusal.value)
    assert name not in site_b.db.tables()
    site_b.db.create_table(name, ["f", "two"])
    with pytest.raises(FailedPrecondition, match="has a different table named"):
        a.replicate(name, site_b.address)
    with pytest.raises(FailedPrecondition, match="nothing to promote"):
        a.promote(name)
    with pytest.raises(NotFound, match="has no link with"):
        a.stop_replicating(name, site_b.address)
    assert record(site_a, name) == before


def test_a_site_says_whether_it_reaches_the_source_of_a_two_way_link(site_a, site_b, site_c):
    source = call(site_a, "DescribeSite")
    call(site_b, "ProbeSite", servers=source.servers, cluster=source.cluster)
    with pytest.raises(FailedPrecondition, match="cannot be reached"):
        call(site_b, "ProbeSite", servers=[f"127.0.0.1:{free_port()}"], cluster=source.cluster)
    with pytest.raises(FailedPrecondition, match="leads to another cluster"):
        call(site_b, "ProbeSite", servers=[site_c.address], cluster=source.cluster)


def test_a_working_link_is_made_once_and_guards_its_tables(site_a, site_b, site_c, name):
    a, b = site_a.db, site_b.db
    a.replicate(name, site_b.address, backlog=timedelta(hours=1))
    assert (states(site_a, name), states(site_b, name)) == ([("to", "live")], [("from", "live")])
    assert [tablet.start for tablet in b.tablets(name)] == [tablet.start for tablet in a.tablets(name)]
    replica = record(site_b, name)
    for hours in (2, 1):
        a.replicate(name, site_b.address, backlog=timedelta(hours=hours))
    assert (record(site_b, name), record(site_a, name).history_us) == (replica, 2 * 3600 * 10**6)
    for refused, reason in [
        (lambda: a.replicate(name, site_b.address, two_way=True), "already replicated one way"),
        (lambda: b.replicate(name, site_a.address), "is itself a replica"),
        (lambda: b.replicate(name, site_c.address, two_way=True), "only one way"),
        (lambda: a.alter_table(name, history=False), "is the backlog of its link"),
        (lambda: a.rename_table(name, f"{name}-new"), "replicate --stop"),
        (lambda: b.rename_table(name, f"{name}-new"), "replicate --stop"),
        (lambda: b.alter_table(name, add=["g"]), f"only on its home site, {site_a.address}"),
        (lambda: b.table(name).begin_load(), "read-only here"),
    ]:
        with pytest.raises(FailedPrecondition, match=reason):
            refused()
    assert name not in site_c.db.tables()
    b.clone_table(name, f"{name}-clone").put("row", {"f:": "own"})
    assert [link.table for link in b.replication() if link.table.startswith(name)] == [name]


def test_a_stopped_follower_stays_read_only_and_gives_way_to_a_new_copy(site_a, site_b, name):
    a, b = site_a.db, site_b.db
    a.replicate(name, site_b.address)
    assert a.stop_replicating(name, site_b.address) is None
    assert (states(site_a, name), states(site_b, name)) == ([], [("from", "needs_copy")])
    with pytest.raises(FailedPrecondition, match="read-only here"):
        b.table(name).put("row", {"f:": "own"})
    a.table(name).put("row", {"f:": "second"})
    assert a.replicate(name, site_b.address).dropped_old_replica
    b.undrop_table(name, f"{name}-old")
    assert (values(site_b, name), values(site_b, f"{name}-old")) == ([b"second"], [b"first"])
    assert states(site_b, f"{name}-old") == [("from", "needs_copy")]
    assert b.promote(f"{name}-old") < datetime.now(UTC)


def test_a_two_way_replica_keeps_its_rules_and_is_renamed_aside_with_its_writes(site_a, site_b, name):
    a, b = site_a.db, site_b.db
    a.replicate(name, site_b.address, two_way=True)
    with pytest.raises(FailedPrecondition, match="cannot be relaxed"):
        a.alter_table(name, rules={"two": Family(max_versions=3)})
    with pytest.raises(FailedPrecondition, match="first limit on versions"):
        a.alter_table(name, rules={"f": Family(max_versions=3)})
    a.alter_table(name, rules={"two": Family(max_versions=1)}, add={"new": Family(max_versions=1)})
    assert b.stop_replicating(name, site_a.address) is None
    assert states(site_a, name) == states(site_b, name) == [("both", "needs_copy")]
    b.table(name).put("row", {"f:": "never sent"})
    aside = a.replicate(name, site_b.address, two_way=True).old_replica
    assert (values(site_b, name), values(site_b, aside)) == ([b"first"], [b"never sent"])


@pytest.mark.slow
def test_a_promoted_follower_becomes_the_home_of_its_own_followers(site_a, site_b, site_c, name):
    a, b, written = site_a.db, site_b.db, datetime.now(UTC)
    a.replicate(name, site_b.address)
    b.replicate(name, site_c.address)
    assert record(site_c, name).replication.links[0].home == site_a.address
    assert written < b.promote(name) == b.promote(name) < datetime.now(UTC)
    assert states(site_b, name) == [("from", "promoted"), ("to", "live")]
    b.alter_table(name, add=["g"])
    wait_until(lambda: "g" in site_c.db.describe(name).families)
    assert record(site_c, name).replication.links[0].home == site_b.address
    wait_until(lambda: states(site_a, name) == [("to", "needs_copy")])
    with pytest.raises(FailedPrecondition, match="has a different table named"):
        a.replicate(name, site_b.address)


@pytest.mark.slow
def test_the_end_of_a_chain_hears_that_its_source_was_replaced_or_dropped(site_a, site_b, site_c, name):
    a, b, c = site_a.db, site_b.db, site_c.db
    a.replicate(name, site_b.address)
    b.replicate(name, site_c.address)
    a.stop_replicating(name, site_b.address)
    a.replicate(name, site_b.address)
    assert "replaced by a new copy" in c.replication(name)[0].last_error
    assert b.replicate(name, site_c.address).dropped_old_replica
    b.drop_table(name)
    assert "was dropped" in c.replication(name)[0].last_error
    assert values(site_c, name) == [b"first"]


def test_a_replica_whose_source_never_added_its_link_serves_nothing_and_is_made_again(site_a, site_b, name, tmp_path):
    b, source = site_b.db, call(site_a, "DescribeSite", table=full_name(name))
    link = pb.Link(id=7, cluster=source.cluster, address=site_a.address, is_source=True)
    source.table.replication.origin = f"{source.cluster}/{source.table.id}"
    call(site_b, "CreateReplica", table=source.table, link=link)
    assert states(site_b, name) == [("from", "copying")]
    for refused in (
        lambda: b.clone_table(name, f"{name}-clone"),
        lambda: b.create_snapshot(name, name),
        lambda: b.backup(name, str(tmp_path)),
    ):
        with pytest.raises(FailedPrecondition, match="still being copied"):
            refused()
    assert not site_a.db.replicate(name, site_b.address).dropped_old_replica
    assert values(site_b, name) == [b"first"]
    assert name not in [each.name for each in b.dropped_tables()]


def test_calls_that_race_leave_one_working_link(site_a, site_b, name):
    def begin(_):
        return call(site_a, "Replicate", table=full_name(name), address=site_b.address).link

    with ThreadPoolExecutor(2) as pool:
        made = set(pool.map(begin, range(2)))
    [ours], [theirs] = (record(site, name).replication.links for site in (site_a, site_b))
    assert ours.id == theirs.id in made
    site_a.db.replicate(name, site_b.address)
    assert values(site_b, name) == [b"first"]


@pytest.mark.slow
def test_both_ends_learn_of_a_backlog_that_ran_out_and_a_new_master_still_has_the_link(tmp_path):
    with Cluster(tmp_path / "a", servers=1) as a, Cluster(tmp_path / "b", servers=1) as b:
        with a.connect() as here, b.connect() as there:
            table = here.create_table("t", ["f"])
            here.replicate("t", b.address, backlog=timedelta(seconds=1))
            b.servers[0].kill()

            def is_broken():
                table.put("row", {"f:": "value"})
                here.compact("t")
                return here.replication("t")[0].state == "needs_copy"

            wait_until(is_broken)
            assert "needs a new copy" in a.masters[0].log.read_text()
            a.masters[0].kill()
            a.masters[0].start()
            b.servers[0].start().wait_ready()
            wait_until(lambda: there.replication("t")[0].state == "needs_copy")
            assert there.replication("t")[0].last_error.endswith(here.replication("t")[0].last_error)
            assert here.replicate("t", b.address).dropped_old_replica
            assert there.table("t").get("row")["f:"] == b"value"
        b.servers[0].kill()
        with a.connect() as here:
            assert "cannot be reached" in here.stop_replicating("t", b.address)
            assert here.replication("t") == []
