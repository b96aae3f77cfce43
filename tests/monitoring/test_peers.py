"""Links to other sites, in the metrics and in status.json."""

import uuid

from tabletdb.monitoring import peers
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import READ, Rights
from tests.monitoring.web import Web
from tests.support.serve import wait_until

TABLES = "projects/p/instances/i/tables/"


def link(table, state=pb.LinkInfo.LIVE, **fields):
    return pb.LinkInfo(table=TABLES + table, address="b:1", state=state, **fields)


def test_metrics_name_only_the_tables_that_the_token_knows():
    links = [
        link("mine", lag_seconds=1),
        link("secret", lag_seconds=7, error="refused"),
        link("other", lag_seconds=3),
        link("lost", pb.LinkInfo.NEEDS_COPY, error="trimmed"),
        link("mine", pb.LinkInfo.PROMOTED),
    ]
    rights = Rights(pb.Token(grants=[pb.Grant(right=READ, table=TABLES + "mine")]))
    found = {
        metric.name.removeprefix("tabletdb_replication_"): {each.labels["table"]: each.value for each in metric.samples}
        for metric in peers.peer_metrics(links, rights)
    }
    assert found == {"lag_seconds": {"mine": 1, "": 7}, "needs_copy": {"mine": 0, "": 1}, "failing": {"mine": 0, "": 1}}


def test_of_many_links_those_in_trouble_are_shown():
    links = [link(f"t{number}", lag_seconds=0) for number in range(500)]
    links += [link("u", error="no\nanswer"), link("v", pb.LinkInfo.NEEDS_COPY, error="trimmed")]
    labels = {each.table: each.table.removeprefix(TABLES) for each in links}
    described = peers.describe_peers(links, labels)
    assert (described["count"], len(described["links"])) == (502, peers.MAX_PEERS)
    assert [each["table"] for each in described["links"][:2]] == ["v", "u"]
    broken, failing = peers.peer_problems(links, labels)
    assert broken.endswith("needs a new copy: trimmed") and "is failing" in failing and failing.isprintable()


def test_a_master_shows_a_broken_link(site_a, site_b):
    name, master = f"watched-{uuid.uuid4().hex}", Web(site_a.serve.status_page)
    site_a.db.create_table(name, ["f"])
    site_a.db.replicate(name, site_b.address)
    site_b.db.promote(name)
    wait_until(lambda: master.metric("replication_needs_copy", table=name, peer=site_b.address))
    assert any(
        name in problem["text"] and "needs a new copy" in problem["text"] for problem in master.status()["problems"]
    )
    for site in (site_a, site_b):
        site.db.drop_table(name, purge=True)
