"""What links do to METADATA, at moments that real sites cannot be made to meet."""

import copy

import pytest

from tabletdb.master.admin.views import metadata_rows
from tabletdb.master.metadata import dropped, history, link_reports, links, loads, renames, replicas, tables
from tabletdb.master.metadata.catalog import Catalog, Change, record_from, row_key
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import AlreadyExists, FailedPrecondition, InvalidArgument
from tabletdb.protocol.replication import Role, token_name
from tabletdb.protocol.schema import ROW_KEY_SCHEMA
from tabletdb.tabletserver.frontend.link_plan import LinkPlan, plan_link

NAME = "projects/p/instances/i/tables/t"
HOUR_US = 3600 * 1_000_000
Info = pb.LinkInfo


def alter(catalog, now_us=0, **fields):
    catalog.apply(tables.alter(catalog, pb.AlterTableRequest(table=NAME, **fields), now_us))


def new_family(name):
    return [{"kind": "CREATE", "family": {"name": name}}]


@pytest.fixture
def home():
    catalog = Catalog()
    table = {"name": NAME, "families": [{"name": "gone"}, {"name": "f"}], "millisecond_timestamps": True}
    catalog.apply(tables.create(catalog, pb.CreateTableRequest(table=table, splits=[b"m"]), 0))
    alter(catalog, changes=[{"kind": "DROP", "family": {"name": "gone"}}], annotations={ROW_KEY_SCHEMA: b"k"})
    return catalog


def creating(source, link_id, two_way=False, **fields):
    table = copy.copy(source.table(NAME))
    table.history_us, table.replication.origin = HOUR_US, f"a/{table.id}"
    link = pb.Link(id=link_id, cluster="a", address="a:1", home="a:1", is_source=True)
    link.two_way = two_way
    return pb.CreateReplicaRequest(
        table=table, splits=[b"m"], link=link, token_sha256=b"%d" % link_id, secret={"token": "back"}, **fields
    )


def adding(source, link_id, two_way=False, **fields):
    link = pb.Link(id=link_id, cluster="b", address="b:1", two_way=two_way)
    fields |= {"secret": {"token": "hush"}, "token_sha256": b"%d" % link_id if two_way else b""}
    return pb.AddLinkRequest(table=source.table(NAME), link=link, backlog_us=HOUR_US, **fields)


def linked(source, two_way=False, *, is_copied=True):
    far = Catalog()
    far.apply(replicas.create_replica(far, creating(source, 7, two_way), 2, 0))
    source.apply(replicas.add_link(source, adding(source, 7, two_way), 1, 0))
    for catalog in (source, far) if is_copied else ():
        catalog.apply(link_reports.upkeep(catalog.table(NAME), [report(), report()], 0))
    return far


def report(**fields):
    return pb.TabletReport(links=[pb.LinkReport(link=7, **fields)])


def plan(source, far, two_way=False):
    sites = pb.Site(cluster="a", table=source.table(NAME)), pb.Site(cluster="b", table=far.table(NAME))
    return plan_link(*sites, pb.ReplicateRequest(table=NAME, address="b:1", two_way=two_way))


def test_a_replica_has_its_source_s_family_ids_granularity_and_key_schema_and_a_resend_changes_nothing(home):
    far = linked(home, is_copied=False)
    replica = far.table(NAME)
    assert ([(f.id, f.name) for f in replica.families], replica.next_family_id) == ([(2, "f")], 3)
    assert replica.millisecond_timestamps
    assert replica.annotations == {ROW_KEY_SCHEMA: b"k"}
    assert (replica.history_us, home.table(NAME).history_us) == (0, HOUR_US)
    assert (list(far.tokens), far.link_secrets, home.tokens) == ([token_name(7)], {}, {})
    assert not replicas.create_replica(far, creating(home, 7), 3, 1)
    assert not replicas.add_link(home, adding(home, 7), 3, 1)


def test_a_secret_outlasts_a_master_and_is_no_row_of_metadata(home):
    linked(home)
    secret = home.link_secrets[7]
    assert record_from(row_key(secret), secret.SerializeToString()) == pb.LinkSecret(link=7, token="hush")
    assert b"hush" not in metadata_rows(home).SerializeToString()


def test_a_link_is_not_added_once_the_schema_has_changed_or_another_call_has_linked_the_sites(home):
    stale = adding(home, 8)
    alter(home, changes=new_family("g"))
    with pytest.raises(AlreadyExists):
        replicas.add_link(home, stale, 1, 0)
    linked(home)
    with pytest.raises(AlreadyExists):
        replicas.add_link(home, adding(home, 8), 1, 0)
    home.apply(replicas.add_link(home, adding(home, 8, replaces=[7]), 1, 0))
    assert list(Role(home.table(NAME)).links) == list(home.link_secrets) == [8]


def test_lengthening_a_backlog_does_not_bring_back_a_link_that_was_stopped_meanwhile(home):
    linked(home)
    again = adding(home, 7, is_known=True)
    home.apply(replicas.remove_link(home, pb.LinkRequest(table=NAME, link=7)))
    with pytest.raises(AlreadyExists):
        replicas.add_link(home, again, 1, 0)


def test_an_interrupted_replacement_leaves_the_whole_old_follower_for_undrop(home):
    far = linked(home)
    whole = far.table(NAME).id
    home.apply(links.with_link_broken(home.table(NAME), 7, "too far behind"))
    assert plan(home, far) == LinkPlan(ours=7, theirs=7, drops_old_replica=True)
    far.apply(replicas.create_replica(far, creating(home, 8, replaces=7), 2, 0))
    assert plan(home, far) == LinkPlan(ours=7, theirs=8)
    far.apply(replicas.create_replica(far, creating(home, 9, replaces=8), 2, 0))
    assert (list(far.dropped), list(far.tokens)) == ([whole], [token_name(9)])
    with pytest.raises(AlreadyExists):
        replicas.create_replica(far, creating(home, 8, replaces=7), 2, 0)


def test_a_replica_that_has_begun_to_take_writes_or_been_promoted_is_never_dropped_for_a_new_copy(home):
    far = linked(home, two_way=True)
    with pytest.raises(AlreadyExists):
        replicas.create_replica(far, creating(home, 8, replaces=7), 2, 0)
    far.apply(replicas.promote(far, NAME))
    with pytest.raises(AlreadyExists):
        replicas.create_replica(far, creating(home, 8, replaces=7, old_replica=NAME + "2"), 2, 0)


def test_a_replica_of_an_earlier_table_of_that_name_is_a_different_table(home):
    far = linked(home)
    home.apply(dropped.drop(home, pb.DropTableRequest(table=NAME), 0))
    home.apply(tables.create(home, pb.CreateTableRequest(table={"name": NAME}), 0))
    with pytest.raises(FailedPrecondition, match="a different table named t"):
        plan(home, far)


def replace_by_another(catalog):
    catalog.apply(tables.create(catalog, pb.CreateTableRequest(table={"name": NAME + "2"}), 0))
    return renames.rename(catalog, pb.RenameTableRequest(table=NAME + "2", name=NAME, replace=True), 0)


def rename_once_broken(catalog):
    catalog.apply(replicas.end_link(catalog, pb.LinkRequest(table=NAME, link=7)))
    return renames.rename(catalog, pb.RenameTableRequest(table=NAME, name=NAME + "2"), 0)


ENDINGS = {
    "drop": lambda catalog: dropped.drop(catalog, pb.DropTableRequest(table=NAME), 0),
    "purge": lambda catalog: dropped.purge(catalog, pb.DropTableRequest(table=NAME, purge=True)),
    "stop": lambda catalog: replicas.remove_link(catalog, pb.LinkRequest(table=NAME, link=7)),
    "replace": replace_by_another,
    "rename": rename_once_broken,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_link_s_token_and_secret_go_with_it(home, ending):
    linked(home, two_way=True)
    assert (list(home.tokens), list(home.link_secrets)) == ([token_name(7)], [7])
    home.apply(ENDINGS[ending](home))
    assert home.tokens == home.link_secrets == {}
    assert not any(map(links.working, [*home.tables.values(), *(each.table for each in home.dropped.values())]))


def test_a_repair_breaks_the_links_even_of_a_table_with_no_history(home):
    far = linked(home)
    before = far.table(NAME)
    far.apply(Change(history.after_repairs(far, far.tablets_of(before.id))))
    assert "was repaired" in far.table(NAME).replication.links[0].broken
    assert far.table(NAME).version == before.version + 1


def test_a_copy_ends_on_the_word_of_every_tablet_and_a_link_breaks_on_that_of_any(home):
    table = linked(home, is_copied=False).table(NAME)
    for other in (None, pb.TabletReport(), report(awaits_copy=True)):
        assert not link_reports.upkeep(table, [report(), other], 0)
    [done] = link_reports.upkeep(table, [report(), report()], 0).put
    assert (done.replication.is_copying, done.version) == (False, table.version + 1)
    [broken] = link_reports.upkeep(table, [report(), report(broken="trimmed")], 0).put
    assert (broken.replication.is_copying, broken.replication.links[0].broken) == (True, "trimmed")


def test_no_moment_of_the_first_copy_can_be_cloned(home):
    table = copy.copy(linked(home, two_way=True, is_copied=False).table(NAME))
    table.history_kept_from_us = 1
    [done] = link_reports.upkeep(table, [report(), report()], 500).put
    assert history.earliest_us(done, 600) == 500


def test_a_link_s_state_is_that_of_its_worst_tablet_and_a_silent_one_leaves_it_unknown(home):
    def info(catalog, *reports):
        table = catalog.table(NAME)
        return link_reports.info(table, table.replication.links[0], reports, 9_000_000)

    far = linked(home)
    sent = info(home, report(lag_seconds=1), report(lag_seconds=3, error="refused"))
    assert (sent.direction, sent.state, sent.lag_seconds, sent.error) == (Info.TO, Info.LIVE, 3, "refused")
    got = info(far, report(complete_us=7_000_000), report(complete_us=8_000_000))
    assert (got.direction, got.lag_seconds, got.complete_us) == (Info.FROM, 2, 7_000_000)
    for catalog in (home, far):
        silent = info(catalog, report(complete_us=8_000_000), None)
        assert (silent.HasField("lag_seconds"), silent.complete_us) == (False, 0)
        assert silent.error == "no report from 1 of its 2 tablets"


def test_a_table_that_is_being_copied_is_no_source_and_cannot_be_promoted_or_loaded(home):
    far = linked(home, two_way=True, is_copied=False)
    with pytest.raises(FailedPrecondition, match="still being copied"):
        replicas.add_link(far, adding(far, 8), 1, 0)
    with pytest.raises(FailedPrecondition, match="still being copied"):
        loads.begin(far, pb.LoadCall(request={"table": NAME}, nonce="n"))
    with pytest.raises(FailedPrecondition, match="first copy has not finished"):
        replicas.promote(far, NAME)


def test_a_replica_takes_only_a_newer_schema_from_its_source_and_keeps_its_past_one(home):
    def following(catalog, schema):
        return replicas.follow_schema(catalog, pb.FollowSchemaRequest(table=NAME, link=7, schema=schema), 50)

    far, older = linked(home, two_way=True), home.table(NAME)
    alter(home, deletion_protection=True, annotations={"other": b"x"})
    assert not following(far, home.table(NAME))
    alter(home, changes=new_family("g"), annotations={ROW_KEY_SCHEMA: b""})
    far.apply(following(far, home.table(NAME)))
    assert not following(far, older)
    assert links.shared_schema(far.table(NAME)) == links.shared_schema(home.table(NAME))
    assert history.schema_at(far, far.table(NAME), 49).families == older.families
    with pytest.raises(FailedPrecondition, match="takes no schema"):
        following(home, far.table(NAME))
    with pytest.raises(FailedPrecondition, match="only on its home site, a:1"):
        alter(far, annotations={ROW_KEY_SCHEMA: b"own"})


def test_a_link_s_id_cannot_be_used_twice(home):
    far, other = linked(home), creating(home, 7)
    other.table.name += "2"
    with pytest.raises(InvalidArgument, match="a new id"):
        replicas.create_replica(far, other, 2, 0)
