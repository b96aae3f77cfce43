"""Tokens and authorized views."""

import grpc
import pytest

import tabletdb
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import admin, v2
from tests.interop.raw import DATA, Code, put, refused
from tests.interop.test_authorized_views import EVERY_QUALIFIER, create, update

ROWS = [b"a-unseen", b"b1", b"c-unseen", b"y1", b"z-unseen"]
SUBSET = {"row_prefixes": [b"b", b"y"], "family_subsets": {"f": {"qualifiers": [b"q"]}, "g": EVERY_QUALIFIER}}
APPEND = [{"family_name": "f", "column_qualifier": b"q", "append_value": b"+"}]


@pytest.fixture
def shop(secured, table_id):
    """The view "v" has rows on both servers. Whatever lies outside it has "unseen" in its name or value."""
    table = secured.root.create_table(table_id, ["f", "g", "unseen"], ["m-unseen"])
    for row in ROWS:
        table.put(row, {"f:q": "v", "f:unseen": "unseen", "g:": "v", "unseen:": "unseen"})
    table.put("b2-unseen", {"unseen:": ""})
    table.put("b3-unseen", {"g:": ""}, visibility="unseen")
    assert len({tablet.server for tablet in secured.root.tablets(table_id)}) == 2
    with secured.api(secured.token(admin=[table_id]), table_id) as api:
        create(api, "v", SUBSET)
        create(api, "unseen", {"row_prefixes": [b"a-unseen"], "family_subsets": {"unseen": EVERY_QUALIFIER}})
    return table_id


def through(api, view="v"):
    return {"table_name": "", "authorized_view_name": f"{api.table}/authorizedViews/{view}"}


def denied():
    return refused(Code.PERMISSION_DENIED)


def test_a_views_holder_reads_and_writes_it_through_either_server(secured, shop):
    token = secured.token(read=[f"{shop}/v"], write=[f"{shop}/v"])
    for server in secured.root.servers():
        with secured.api(token, shop, server.address) as api:
            view = through(api)
            for row in (b"b1", b"y1"):
                api.mutate(row, put(b"new", timestamp=-1), **view)
                [checked] = api.data("CheckAndMutateRow", row_key=row, true_mutations=[put(family="g")], **view)
                [appended] = api.data("ReadModifyWriteRow", row_key=row, rules=APPEND, **view)
                assert checked.predicate_matched and appended.row.families[0].columns[0].cells[0].value == b"new+"
            [bulk] = api.data("MutateRows", entries=[{"row_key": row, "mutations": [put()]} for row in ROWS], **view)
            assert [entry.status.code for entry in bulk.entries] == [7, 0, 7, 0, 7]
            assert api.keys(**view) == [b"b1", b"y1"]
            assert [sample.row_key for sample in api.data("SampleRowKeys", **view)] == [b"c", b"z"]


def test_no_answer_to_a_views_holder_names_what_is_outside(secured, shop):
    with secured.api(secured.token(read=[f"{shop}/v"], write=[f"{shop}/v"]), shop) as api:
        for fields in ({}, {"reversed": True}, {"filter": {"block_all_filter": True}}, {"rows": {"row_keys": ROWS}}):
            responses = api.data("ReadRows", request_stats_view="REQUEST_STATS_FULL", **fields, **through(api))
            assert not any(b"unseen" in response.SerializeToString() for response in responses)
            counts = responses[-1].request_stats.full_read_stats_view.read_iteration_stats
            assert counts.rows_seen_count == counts.rows_returned_count
            assert counts.cells_seen_count == counts.cells_returned_count

        def refusal(family, call):
            with pytest.raises(grpc.RpcError) as caught:
                call(family)
            return caught.value.code(), caught.value.details().replace(family, "")

        for call in (
            lambda family: api.keys(filter={"family_name_regex_filter": family}, **through(api)),
            lambda family: api.mutate(b"b1", put(family=family), **through(api)),
            lambda family: api.mutate(b"b1", {"delete_from_family": {"family_name": family}}, **through(api)),
            lambda view: api.keys(**through(api, view)),
        ):
            assert refusal("unseen", call) == refusal("absent", call)


def test_a_missing_table_tells_a_views_holder_of_no_namesake(secured, table_id):
    with secured.connect(secured.cluster_token, instance="unseen") as elsewhere:
        elsewhere.create_table(table_id, ["f"])
    with secured.api(secured.token(read=[f"{table_id}/v"]), table_id) as api, refused(Code.NOT_FOUND) as refusal:
        api.keys(**through(api))
    assert "unseen" not in refusal.value.details()


def test_a_grant_on_a_view_gives_nothing_else(secured, shop):
    token = secured.token(read=[f"{shop}/v"], write=[f"{shop}/v"])
    with secured.api(token, shop) as api:
        name = through(api)["authorized_view_name"]
        for call in (
            api.keys,
            lambda: api.keys(authorized_view_name=name),
            lambda: api.keys(table_name="", authorized_view_name=name.replace(shop, "another")),
            lambda: api.data("SampleRowKeys"),
            lambda: api.mutate(b"b1", put()),
            lambda: api.admin("GetTable", name=api.table),
            lambda: api.admin("DropRowRange", name=api.table, row_key_prefix=b"b"),
            lambda: api.admin("GetAuthorizedView", name=name),
            lambda: update(api, name, subset_view={"row_prefixes": [b""]}),
        ):
            with denied():
                call()
        tablet = secured.root.tablets(shop)[0]
    with secured.channel(tablet.server, token) as channel:
        call = pb.Call(tablet=tablet.id, view="v")
        with denied():
            list(channel.unary_stream("/tabletdb.v2.Data/Read")(call.SerializeToString()))
        call.method = pb.Call.SAMPLE
        with denied():
            channel.unary_unary("/tabletdb.v2.Data/Send")(pb.Calls(calls=[call]).SerializeToString())
    with secured.connect(token) as db:
        assert db.tables() == []
        for call in (db.table(shop).locations, db.table(shop).count, lambda: db.sql(f"SELECT * FROM {shop}")):
            with pytest.raises(tabletdb.PermissionDenied):
                call()


def test_read_and_write_on_a_view_do_not_include_each_other(secured, shop):
    with secured.api(secured.token(read=[f"{shop}/v"], write=[f"{shop}/unseen"]), shop) as api, denied():
        api.mutate(b"b1", put(), **through(api))
    with secured.api(secured.token(write=[f"{shop}/v"]), shop) as api:
        api.mutate(b"b1", put(), **through(api))
        for call in (
            lambda: api.keys(**through(api)),
            lambda: api.data("SampleRowKeys", **through(api)),
            lambda: api.data("ReadModifyWriteRow", row_key=b"y1", rules=APPEND, **through(api)),
            lambda: api.data("CheckAndMutateRow", row_key=b"y1", true_mutations=[put()], **through(api)),
        ):
            with denied():
                call()


def test_grants_on_the_table_or_a_family_and_labels_hold_within_a_view(secured, shop):
    def found(**grants):
        with secured.api(secured.token(**grants), shop) as api:
            return {key: [cell.family for cell in cells] for key, cells in api.rows(**through(api))}

    assert found(read=[shop]) == found(admin=["*"]) == {b"b1": ["f", "g"], b"y1": ["f", "g"]}
    assert found(read=[f"{shop}:f", f"{shop}:unseen"]) == {b"b1": ["f"], b"y1": ["f"]}
    assert found(read=[f"{shop}/v:g"], labels=["unseen"]) == {b"b1": ["g"], b"b3-unseen": ["g"], b"y1": ["g"]}
    with secured.api(secured.token(write=[f"{shop}:f"]), shop) as api:
        api.mutate(b"b1", put(), **through(api))
        with denied():
            api.mutate(b"b1", put(family="g"), **through(api))


def test_only_the_tables_admin_sees_or_changes_its_views(secured, shop):
    with secured.api(secured.token(read=[shop], write=[shop], admin=[f"{shop}:f"]), shop) as api:
        name = through(api)["authorized_view_name"]
        for call in (
            lambda: create(api, "mine"),
            lambda: update(api, name, deletion_protection=True),
            lambda: api.admin("GetAuthorizedView", name=name),
            lambda: api.admin("ListAuthorizedViews", parent=api.table),
            lambda: api.admin("DeleteAuthorizedView", name=name),
        ):
            with denied():
                call()
        rule = pb.FamilyChange(kind=pb.FamilyChange.SET_GC_RULE, family=pb.Family(name="f"))
        alter = pb.AlterTableRequest(table=api.table, changes=[rule])
        for service, method, request in [
            ("Data", "Locate", pb.LocateRequest(table=api.table, key=b"n")),
            ("Admin", "GetTable", pb.TableRequest(table=api.table)),
            ("Admin", "ListTables", pb.ListRequest(prefix=api.table)),
            ("Admin", "AlterTable", alter),
        ]:
            [answer] = api.send(f"tabletdb.v2.{service}", method, request.SerializeToString())
            assert shop.encode() in answer and b"a-unseen" not in answer
        alter.view_change.view.id = "mine"
        with denied():
            api.send("tabletdb.v2.Admin", "AlterTable", alter.SerializeToString())
    with secured.api(secured.token(admin=[shop]), shop) as api:
        assert api.admin("GetAuthorizedView", admin.AuthorizedView, name=name).etag


def test_a_scan_under_way_obeys_a_narrowed_view(secured, shop):
    with secured.root.table(shop).batch() as batch:
        for number in range(30):
            batch.put(b"b9-%02d" % number, {"g:": bytes(1_000_000)})
    with secured.api(secured.token(read=[f"{shop}/v"]), shop) as api, secured.api(secured.cluster_token, shop) as root:
        request = v2.ReadRowsRequest(**through(api))
        responses = api.channel.unary_stream(f"/{DATA}/ReadRows")(request.SerializeToString(), timeout=60)
        next(responses)
        update(root, request.authorized_view_name, ["*"])
        assert b"b9-29" not in [
            chunk.row_key for rest in responses for chunk in v2.ReadRowsResponse.FromString(rest).chunks
        ]


@pytest.mark.parametrize("grants", [{"admin": ["t/v"]}, {"read": ["*/v"]}, {"read": ["t/-v"]}])
def test_a_grant_that_no_view_could_have_is_refused(secured, grants):
    with pytest.raises(tabletdb.InvalidArgument, match="authorized view"):
        secured.token(**grants)
