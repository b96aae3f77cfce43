"""Google's ListHotTablets."""

import time

import pytest
from google.cloud.bigtable_admin_v2 import BigtableInstanceAdminClient
from google.cloud.bigtable_admin_v2.services.bigtable_instance_admin import transports

from tabletdb.protocol.bigtable import admin
from tests.interop.raw import INSTANCES, Code, refused
from tests.support.serve import wait_until

INSTANCE = "projects/local/instances/local"
CLUSTER = f"{INSTANCE}/clusters/local-c1"
# Rows written in each round, by the key that they start with. The tablet at "z" stays idle.
LOAD = {b"a": 30, b"m\xff": 1000, b"s": 200}


def ask(secured, token, **fields):
    with secured.api(token, "") as api:
        return api.admin("ListHotTablets", admin.ListHotTabletsResponse, INSTANCES, **{"parent": CLUSTER, **fields})


@pytest.fixture
def hot(secured, table_id):
    """The token of the admin of a table that has three busy tablets."""
    table = secured.root.create_table(table_id, ["f"], [b"m\xff", b"s", b"z"])
    token = secured.token(admin=[table_id])

    def all_are_listed():
        with table.batch() as batch:
            for prefix, rows in LOAD.items():
                for number in range(rows):
                    batch.put(prefix + b"%d" % number, {"f:": "v"})
        return [tablet.start_key for tablet in ask(secured, token).hot_tablets] == [r"m\xff", "s", ""]

    wait_until(all_are_listed)
    yield token
    secured.root.drop_table(table_id, purge=True)


def test_googles_client_pages_through_the_hottest_first(secured, hot, table_id):
    now = int(time.time())
    request = {"parent": CLUSTER, "page_size": 1, "start_time": {"seconds": now - 86400}, "end_time": {"seconds": now}}
    with secured.channel(token=hot) as channel:
        client = BigtableInstanceAdminClient(transport=transports.BigtableInstanceAdminGrpcTransport(channel=channel))
        pages = [list(page.hot_tablets) for page in client.list_hot_tablets(request).pages]
    tablets = [tablet for [tablet] in pages]
    assert [(tablet.start_key, tablet.end_key) for tablet in tablets] == [(r"m\xff", "s"), ("s", "z"), ("", r"m\xff")]
    assert {tablet.table_name for tablet in tablets} == {f"{INSTANCE}/tables/{table_id}"}
    assert tablets[0].name == f"{CLUSTER}/hotTablets/{secured.root.tablets(table_id)[1].id}"
    assert 100 >= tablets[0].node_cpu_usage_percent > tablets[2].node_cpu_usage_percent > 0
    assert now - 60 < tablets[0].start_time.timestamp() < tablets[0].end_time.timestamp() <= time.time()


def test_only_a_tables_admin_learns_of_its_tablets_even_with_anothers_page_token(secured, hot, table_id):
    page_token = ask(secured, hot, page_size=1).next_page_token
    assert len(ask(secured, hot, page_token=page_token).hot_tablets) == 1
    assert any(tablet.table_name.endswith(table_id) for tablet in ask(secured, secured.cluster_token).hot_tablets)
    for grants in ({"read": [table_id], "write": [table_id]}, {"admin": ["elsewhere"]}, {"admin": [f"{table_id}:f"]}):
        token = secured.token(**grants)
        assert ask(secured, token) == ask(secured, token, page_token=page_token) == admin.ListHotTabletsResponse()
    assert not ask(secured, secured.cluster_token, parent="projects/local/instances/other/clusters/c").hot_tablets


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"parent": INSTANCE}, "parent"),
        ({"page_size": -1}, "page_size"),
        ({"page_token": "next"}, "page_token"),
        ({"start_time": {"seconds": 1000}, "end_time": {"seconds": 2000}}, "keeps no past"),
        ({"start_time": {"seconds": 2**35}}, "include the present"),
        ({"start_time": {"seconds": 2000}, "end_time": {"seconds": 1000}}, "after end_time"),
    ],
)
def test_what_cannot_be_answered_is_refused(secured, fields, cause):
    with refused(Code.INVALID_ARGUMENT, cause):
        ask(secured, secured.cluster_token, **fields)
