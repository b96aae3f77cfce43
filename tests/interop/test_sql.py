"""PrepareQuery, ExecuteQuery and logical views, with bare messages."""

import grpc
import pytest
from crc32c import crc32c
from google.rpc import error_details_pb2, status_pb2

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import admin, v2
from tabletdb.protocol.limits import MIB
from tests.interop.raw import DATA, INSTANCES, Code, put, refused
from tests.support.fuzz import mutants

BYTES = {"bytes_type": {}}


def prepare(api, query, **types):
    request = v2.PrepareQueryRequest(instance_name=api.instance, query=query, param_types=types)
    [response] = api.send(DATA, "PrepareQuery", request.SerializeToString())
    return v2.PrepareQueryResponse.FromString(response)


def execute(api, **fields):
    request = v2.ExecuteQueryRequest(instance_name=api.instance, **fields)
    return [*map(v2.ExecuteQueryResponse.FromString, api.send(DATA, "ExecuteQuery", request.SerializeToString()))]


def by_token(responses):
    """The values that each token releases, by the protocol's rules."""
    released, values, batch = [], [], b""
    assert responses[0].results.reset
    for response in responses:
        assert response.WhichOneof("response") == "results"
        batch += (results := response.results).proto_rows_batch.batch_data
        if results.HasField("batch_checksum"):
            assert results.proto_rows_batch.batch_data and results.batch_checksum == crc32c(batch)
            values, batch = [*values, *v2.ProtoRows.FromString(batch).values], b""
        if results.resume_token:
            assert not batch
            released.append((results.resume_token, [getattr(v, v.WhichOneof("kind") or "type_") for v in values]))
            values = []
    assert not values and not batch
    return released


def values_of(responses):
    return [value for _, values in by_token(responses) for value in values]


def test_only_the_text_form_opens_with_metadata(api):
    metadata, *rest = execute(api, query="SELECT 1 AS a, 'x'")
    prepared = prepare(api, "SELECT 1 AS a, 'x'")
    assert metadata.metadata == prepared.metadata
    assert [(c.name, c.type_.WhichOneof("kind")) for c in prepared.metadata.proto_schema.columns] == [
        ("a", "int64_type"),
        ("", "string_type"),
    ]
    assert values_of(rest) == values_of(execute(api, prepared_query=prepared.prepared_query)) == [1, "x"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT _key FROM t", range(12)),
        ("SELECT _key FROM t WHERE LENGTH(f['q']) > 0 ORDER BY _key DESC LIMIT 7 OFFSET 2", range(9, 2, -1)),
        ("SELECT _key FROM t LIMIT 5 OFFSET 4", range(4, 9)),
    ],
)
def test_a_query_goes_on_from_each_of_its_tokens(api, query, expected):
    api.create(splits=[b"03", b"06", b"09"])
    api.bulk([(b"%02d" % number, [put()]) for number in range(12)])
    prepared = prepare(api, query).prepared_query
    released = by_token(execute(api, prepared_query=prepared))
    assert len(released) >= 3
    seen = []
    for token, values in released:
        seen += values
        rest = execute(api, prepared_query=prepared, resume_token=token)
        assert seen + values_of(rest) == [b"%02d" % number for number in expected]
    assert by_token(rest) == [(token, [])]


def test_a_row_larger_than_a_message_comes_in_pieces_with_one_checksum(api):
    api.create()
    api.mutate(b"large", put(value := bytes(range(256)) * (3 * MIB // 256)))
    _, *responses = execute(api, query="SELECT f['q'], f['q'] FROM t")
    assert values_of(responses) == [value, value]
    assert len(responses) > 5 and max(response.ByteSize() for response in responses) < 1.01 * MIB


def test_a_prepared_query_runs_on_a_server_that_never_saw_it_until_its_columns_change(api, db):
    api.create()
    api.mutate(b"row", put())
    keys, everything = (prepare(api, f"SELECT {columns} FROM t").prepared_query for columns in ("_key", "*"))
    api.modify({"id": "g", "create": {}})
    other = type(api)(next(server.address for server in db.servers() if server.address != api.address), api.instance)
    with other.channel:
        assert values_of(execute(other, prepared_query=keys)) == [b"row"]
        with refused(Code.FAILED_PRECONDITION) as caught:
            execute(other, prepared_query=everything)
    status = status_pb2.Status.FromString(dict(caught.value.trailing_metadata())["grpc-status-details-bin"])
    assert status.details[0].Unpack(failure := error_details_pb2.PreconditionFailure())
    assert [violation.type for violation in failure.violations] == ["PREPARED_QUERY_EXPIRED"]
    assert len(prepare(api, "SELECT * FROM t").metadata.proto_schema.columns) == 3


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({}, "@p has no value"),
        ({"p": {"type_": {"string_type": {}}, "string_value": "x"}}, "declared as BYTES, and is sent as STRING"),
        ({"p": {"type_": BYTES, "int_value": 1}}, "not of its type"),
        ({"p": {"bytes_value": b"x"}}, "a type is missing"),
        ({"p": {"type_": BYTES}, "q": {"type_": BYTES}}, "@q was not declared"),
    ],
)
def test_a_parameter_must_be_as_declared(api, params, cause):
    with refused(Code.INVALID_ARGUMENT, cause):
        execute(api, prepared_query=prepare(api, "SELECT @p", p=BYTES).prepared_query, params=params)


def test_malformed_requests_are_refused(api):
    api.create()
    api.mutate(b"row", put())
    types = {"k": BYTES, "t": {"timestamp_type": {}}, "a": {"array_type": {"element_type": {"date_type": {}}}}}
    prepared = prepare(api, "SELECT @t, @a, f FROM t WHERE _key >= @k LIMIT 2", **types).prepared_query
    values = {
        "k": {"bytes_value": b"r"},
        "t": {"timestamp_value": {"seconds": 5}},
        "a": {"array_value": {"values": [{"date_value": {"year": 2020, "month": 2, "day": 29}}]}},
    }
    params = {name: {"type_": types[name], **value} for name, value in values.items()}
    token = pb.QueryPosition(after=b"a", rows=1, now_us=7).SerializeToString()
    seed = v2.ExecuteQueryRequest(prepared_query=prepared, params=params, resume_token=token)
    codes = api.codes(DATA, "ExecuteQuery", mutants(seed, rounds=400))
    assert (
        {Code.OK, Code.INVALID_ARGUMENT}
        <= codes
        <= {Code.OK, Code.INVALID_ARGUMENT, Code.NOT_FOUND, Code.FAILED_PRECONDITION, Code.UNIMPLEMENTED}
    )
    with refused(Code.INVALID_ARGUMENT, "either query or prepared_query"):
        execute(api, query="SELECT 1", prepared_query=prepared)


def test_the_fields_of_a_row_key_schema_are_columns(api):
    fields = [{"field_name": "user", "type_": {"string_type": {}}}, {"field_name": "n", "type_": {"int64_type": {}}}]
    api.create(row_key_schema={"fields": fields, "encoding": {"delimited_bytes": {"delimiter": b"#"}}})
    api.bulk([(key, [put()]) for key in (b"ada#" + (35).to_bytes(8), b"adam#" + (2).to_bytes(8), b"broken")])
    assert values_of(execute(api, query="SELECT user, n FROM t WHERE user = 'ada'")[1:]) == ["ada", 35]
    with refused(Code.INVALID_ARGUMENT, "row 'broken' does not fit the row key schema"):
        execute(api, query="SELECT n FROM t")


def test_a_view_is_changed_only_with_its_present_etag(api):
    def view(method, **fields):
        return api.operation(method, admin.LogicalView, INSTANCES, **fields)

    api.create()
    api.mutate(b"row", put(b"value"))
    first = view(
        "CreateLogicalView", parent=api.instance, logical_view_id="v", logical_view={"query": "SELECT _key FROM t"}
    )
    assert values_of(execute(api, query="SELECT * FROM v")[1:]) == [b"row"]
    change = {"name": first.name, "etag": first.etag, "query": "SELECT f['q'] AS q FROM t", "deletion_protection": True}
    second = view("UpdateLogicalView", logical_view=change)
    assert values_of(execute(api, query="SELECT * FROM v")[1:]) == [b"value"]
    with refused(Code.ABORTED, "etag"):
        view("UpdateLogicalView", logical_view=change)
    with refused(Code.FAILED_PRECONDITION, "protected"):
        api.admin("DeleteLogicalView", service=INSTANCES, name=second.name, etag=second.etag)
    with refused(Code.FAILED_PRECONDITION, "view v is protected"):
        api.admin("DeleteInstance", service=INSTANCES, name=api.instance)
    view("UpdateLogicalView", logical_view={"name": first.name}, update_mask={"paths": ["deletion_protection"]})
    api.admin("DeleteLogicalView", service=INSTANCES, name=second.name)
    with pytest.raises(grpc.RpcError, check=lambda error: error.code() == Code.NOT_FOUND):
        execute(api, query="SELECT * FROM v")
