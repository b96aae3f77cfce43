import os
import re
import subprocess
import sys
from pathlib import Path

import grpc
import pyarrow as pa
import pytest
from google.api_core import exceptions
from google.cloud.bigtable_v2 import BigtableClient
from google.cloud.bigtable_v2.services.bigtable.transports import BigtableGrpcTransport

import tabletdb
from tabletdb import filters
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import digest_of
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.ranges import RowRange
from tests.interop.raw import refused
from tests.support.serve import run_tabletdb


@pytest.fixture
def people(secured, table_id):
    """On both servers. Row "m-hidden" has cells only in the private family."""
    table = secured.root.create_table(table_id, ["public", "private"], ["m"])
    for key in ("a", "z"):
        table.put(key, {"public:name": "shown", "private:pay": "secret"})
    table.put("m-hidden", {"private:pay": "secret"})
    assert len({tablet.server for tablet in secured.root.tablets(table_id)}) == 2
    return table_id


def denied():
    return pytest.raises(tabletdb.PermissionDenied)


def test_read_and_write_do_not_include_each_other(secured, people):
    with secured.connect(secured.token(read=[people])) as db:
        table = db.table(people)
        assert table.count() == 3
        for write in (lambda: table.put("a", {"public:": ""}), lambda: table.delete("a"), table.truncate):
            with denied():
                write()
        with denied():
            db.drop_table(people)
    with secured.connect(secured.token(write=[people])) as db:
        table = db.table(people)
        table.put("b", {"private:pay": "1"})
        for read in (
            lambda: table.get("a"),
            lambda: table.append("a", "private:pay", ""),
            lambda: table.check_and_put("a", "private:pay", "secret", {"public:": ""}),
        ):
            with denied():
                read()


def test_a_hidden_family_shows_through_no_read_filter_or_condition(secured, people):
    grants = [f"{people}:public"]
    with secured.connect(secured.token(read=grants, write=grants)) as db:
        table = db.table(people)
        assert [(row.key, dict(row)) for row in table.scan()] == [(k, {"public:name": b"shown"}) for k in (b"a", b"z")]
        assert table.get("m-hidden") is None
        assert list(db.describe(people).families) == ["public"]
        guess = filters.value_equals("secret")
        assert not list(table.scan(filter=guess))
        assert not table.check_and_mutate("a", guess, then=tabletdb.Mutation().put({"public:leak": ""}))
        with denied():
            table.check_and_mutate("a", filters.columns("private:pay"), then=tabletdb.Mutation().put({"public:": ""}))
        assert table.sample(RowRange(b"m"), 10).keys == []
        assert table.check_and_put("a", "public:name", "shown", {"public:name": "changed"})
        assert table.increment("a", "public:visits") == 1


def test_one_familys_writer_cannot_touch_another(secured, people):
    with secured.connect(secured.token(read=[people], write=[f"{people}:public"])) as db:
        table = db.table(people)
        for write in (
            lambda: table.put("a", {"public:name": "half", "private:pay": "0"}),
            lambda: table.delete("a"),
            lambda: table.delete("a", ["private"]),
            lambda: table.delete_rows(prefix="a"),
            lambda: table.increment("a", "private:n"),
        ):
            with denied():
                write()
        table.delete("z", ["public"])
        assert dict(table.get("a")) == {"public:name": b"shown", "private:pay": b"secret"}


def test_a_refusal_does_not_name_the_table_behind_a_snapshot(secured, people):
    name = f"s{people[::-1]}"
    secured.root.create_snapshot(people, name)
    with secured.connect(secured.token(read=["another"])) as db:
        for call in (db.snapshot(name).count, lambda: db.delete_snapshot(name), lambda: db.restore_snapshot(name, "t")):
            with denied() as refusal:
                call()
            assert name in str(refusal.value) and people not in str(refusal.value)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_that_passes_over_many_hidden_rows_shows_progress_but_not_their_keys(secured, table_id, reverse):
    table = secured.root.create_table(table_id, ["public", "private"])
    table.put_arrow(pa.table({"key": [f"hidden{n}" for n in range(400_000)], "private:": pa.repeat("", 400_000)}))
    for key in ("a", "hidden2-shown", "z"):
        table.put(key, {"public:": "v"})
    # A move pins it, and the raw call below could not follow the balancer.
    secured.root.move(table_id, "a", secured.root.tablets(table_id)[0].server)
    token, [tablet] = secured.token(read=[f"{table_id}:public"]), secured.root.tablets(table_id)
    request = v2.ReadRowsRequest(rows={"row_ranges": [{"start_key_closed": b"b"}]}, reversed=reverse)
    with secured.channel(tablet.server, token) as channel:
        call = pb.Call(tablet=tablet.id, request=request.SerializeToString())
        answers = list(channel.unary_stream("/tabletdb.v2.Data/Read")(call.SerializeToString()))
        request.table_name = f"projects/local/instances/local/tables/{table_id}"
        googles = list(channel.unary_stream("/google.bigtable.v2.Bigtable/ReadRows")(request.SerializeToString()))
    assert pb.Page.FromString(answers[0]).has_more and all(googles)
    for answer in (b"".join(answers), b"".join(googles)):
        assert b"hidden2-shown" in answer and not re.search(rb"hidden(?!2-shown)", answer)
    with secured.connect(token) as db:
        keys = [row.key for row in db.table(table_id).scan(reverse=reverse)]
    assert keys == sorted([b"a", b"hidden2-shown", b"z"], reverse=reverse)


def test_snapshots_follow_their_table_and_backups_and_metadata_need_an_admin(secured, people, tmp_path):
    secured.root.create_snapshot(people, people)
    with secured.connect(secured.token(read=[f"{people}:public"], admin=["mine"])) as db:
        assert [list(row) for row in db.snapshot(people).scan()] == [["public:name"]] * 2
        assert db.tables() == [people]
        for call in (
            lambda: db.restore_snapshot(people, "mine"),
            lambda: db.create_snapshot(people, "mine"),
            lambda: db.delete_snapshot(people),
            lambda: list(db.table("METADATA").scan()),
            lambda: db.create_token("more", admin=["*"]),
        ):
            with denied():
                call()
    with secured.connect(secured.token(admin=[people])) as db:
        for call in (lambda: db.backup(people, str(tmp_path)), lambda: db.restore_snapshot(people, "not-mine")):
            with denied():
                call()
        db.delete_snapshot(people)


def test_a_familys_admin_alters_only_that_family(secured, people):
    with secured.connect(secured.token(admin=[f"{people}:public"])) as db:
        db.alter_table(people, rules={"public": tabletdb.Family(max_versions=1)})
        for change in ({"drop": "private"}, {"add": ["new"]}, {"deletion_protection": True}):
            with denied():
                db.alter_table(people, **change)


def test_googles_client_works_with_tls_and_a_token_and_forwarding_keeps_its_rights(secured, people):
    name = f"projects/local/instances/local/tables/{people}"
    with secured.channel(token=secured.token(read=[f"{people}:public"])) as channel:
        client = BigtableClient(transport=BigtableGrpcTransport(channel=channel))
        responses = list(client.read_rows({"table_name": name, "request_stats_view": "REQUEST_STATS_FULL"}))
        assert [chunk.value for response in responses for chunk in response.chunks] == [b"shown", b"shown"]
        assert responses[-1].request_stats.full_read_stats_view.read_iteration_stats.rows_seen_count == 2
        for key in (b"a", b"z"):
            with pytest.raises(exceptions.PermissionDenied):
                client.mutate_row(table_name=name, row_key=key, mutations=[{"delete_from_row": {}}])


def test_the_manuals_recipe_for_googles_client_runs(secured):
    secured.root.create_table("pages", ["f"]).put("a", {"f:": "over TLS"})
    manual = (Path(__file__).parents[3] / "docs" / "security.md").read_text()
    (recipe,) = [block for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "google" in block]
    settings = {
        "TABLETDB_ADDRESS": secured.serve.address,
        "TABLETDB_TOKEN": secured.token(read=["pages"]),
        "TABLETDB_CA": str(secured.certs / "ca.pem"),
    }
    assert b"over TLS" in subprocess.check_output([sys.executable, "-c", recipe], env=os.environ | settings)


def test_only_the_cluster_may_act_on_behalf_of_another(secured, people):
    tablet = secured.root.tablets(people)[0]
    call = pb.Call(tablet=tablet.id, on_behalf_of=digest_of(secured.token(admin=["*"])))
    with secured.channel(tablet.server, secured.token(read=["elsewhere"])) as channel:
        with refused(grpc.StatusCode.PERMISSION_DENIED):
            list(channel.unary_stream("/tabletdb.v2.Data/Read")(call.SerializeToString()))
        call.method = pb.Call.DELETE_RANGE
        answer = channel.unary_unary("/tabletdb.v2.Data/Send")(pb.Calls(calls=[call]).SerializeToString())
    assert pb.Replies.FromString(answer).replies[0].error.code == tabletdb.PermissionDenied.code


def test_a_table_does_not_show_the_id_that_its_makers_writes_are_remembered_under(secured, people):
    client_id = secured.root._inner._session.router.write_ids._client
    request = pb.TableRequest(table=f"projects/local/instances/local/tables/{people}").SerializeToString()
    with secured.channel(token=secured.token(read=[f"{people}:public"])) as channel:
        assert client_id not in channel.unary_unary("/tabletdb.v2.Admin/GetTable")(request)


def test_a_revoked_token_stops_at_once_even_on_an_open_connection(secured, people):
    with secured.connect(secured.root.create_token(people, read=[people])) as db:
        table = db.table(people)
        assert table.get("a") and table.get("z")
        secured.root.revoke_token(people)
        for key in ("a", "z"):
            with pytest.raises(tabletdb.Unauthenticated):
                table.get(key)
    assert people not in [token.name for token in secured.root.tokens()]


def test_a_revoked_token_stops_a_scan_that_is_under_way(secured, table_id):
    with secured.root.create_table(table_id, ["f"]).batch() as batch:
        for number in range(30):
            batch.put(b"%02d" % number, {"f:": bytes(1_000_000)})
    with secured.connect(secured.root.create_token(table_id, read=[table_id])) as db:
        rows = iter(db.table(table_id).scan())
        next(rows)
        secured.root.revoke_token(table_id)
        with pytest.raises(tabletdb.Unauthenticated):
            list(rows)


def test_no_secret_reaches_the_store(secured, people):
    secrets = [secured.token(read=[people]).encode(), secured.cluster_token.encode()]
    stored = b"".join(path.read_bytes() for path in (secured.serve.data / "logs").glob("*/0*"))
    assert digest_of(secrets[0].decode()) in stored
    assert not any(secret in stored for secret in secrets)


def test_plain_text_gets_no_answer(secured):
    with grpc.insecure_channel(secured.serve.address) as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary("/tabletdb.v2.Admin/ListTables")(b"", timeout=30)
    assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE


@pytest.mark.parametrize("command", ["serve", "master", "tabletserver"])
def test_another_address_is_refused_without_tls_and_the_message_gives_both_ways(command, tmp_path):
    where = ["--data", tmp_path / "d"] if command == "serve" else ["--store", tmp_path / "s", "--locks", tmp_path / "l"]
    refusal = run_tabletdb(command, *where, "--host", "0.0.0.0", "--port", "0")
    assert refusal.returncode == 1
    assert "--tls" in refusal.stderr
    assert "--insecure" in refusal.stderr


def test_a_cluster_without_tls_makes_no_tokens(db):
    with pytest.raises(tabletdb.FailedPrecondition, match="--tls"):
        db.create_token("useless", read=["*"])
