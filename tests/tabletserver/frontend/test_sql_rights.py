import grpc
import pytest

from tabletdb import InvalidArgument, PermissionDenied
from tabletdb.protocol.bigtable import v2
from tests.interop.raw import DATA

INSTANCE = "projects/local/instances/local"


@pytest.fixture(scope="module")
def root(secured):
    people = secured.root.create_table("people", ["open", "secret"], splits=["b"])
    people.put("ada", {"open:name": "Ada", "secret:pay": "100"})
    people.put("bob", {"secret:pay": "200"})
    people.put("cy", {"open:name": "Cy"})
    secured.root.create_view("names", "SELECT open['name'] AS name FROM people")
    return secured.root


def test_a_query_sees_only_the_families_that_its_token_may_read(secured, root):
    assert list(root.sql("SELECT COUNT(*) FROM people")) == [(3,)]
    with secured.connect(secured.token(read=["people:open"], write=["people:secret"])) as db:
        assert list(db.sql("SELECT * FROM people")) == [(b"ada", {b"name": b"Ada"}), (b"cy", {b"name": b"Cy"})]
        assert list(db.sql("SELECT COUNT(*) FROM people")) == [(2,)]
        assert list(db.sql("SELECT * FROM names")) == [(b"Ada",), (b"Cy",)]
        assert db.table("people").count(where="LENGTH(_key) > 0") == 2
        for hidden in (
            lambda: db.sql("SELECT secret FROM people"),
            lambda: db.table("people").count(where="secret['pay'] > ''"),
        ):
            with pytest.raises(InvalidArgument, match=r"there is no column secret: the columns are _key, open\b"):
                hidden()
        with pytest.raises(PermissionDenied, match="admin"):
            db.create_view("mine", "SELECT 1 AS a")


@pytest.mark.parametrize("grants", [{"write": ["people"]}, {"admin": ["elsewhere"]}])
@pytest.mark.parametrize("source", ["people WHERE FALSE", "names", "METADATA"])
def test_a_token_that_may_not_read_learns_nothing(secured, root, grants, source):
    with secured.connect(secured.token(**grants)) as db, pytest.raises(PermissionDenied) as caught:
        db.sql(f"SELECT * FROM {source}")
    assert source != "names" or "people" not in str(caught.value)


def test_anothers_prepared_query_gives_none_of_their_rights(secured, root):
    with secured.channel(token=secured.cluster_token) as channel:
        request = v2.PrepareQueryRequest(instance_name=INSTANCE, query="SELECT secret FROM people")
        answer = channel.unary_unary(f"/{DATA}/PrepareQuery")(request.SerializeToString())
    request = v2.ExecuteQueryRequest(prepared_query=v2.PrepareQueryResponse.FromString(answer).prepared_query)
    with (
        secured.channel(token=secured.token(read=["people:open"])) as channel,
        pytest.raises(grpc.RpcError, match="no column secret"),
    ):
        list(channel.unary_stream(f"/{DATA}/ExecuteQuery")(request.SerializeToString()))
