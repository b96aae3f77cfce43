"""What gRPC's own client expects of a server."""

import os
import threading

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2

from tabletdb.protocol.bigtable import v2
from tests.interop.raw import DATA, INSTANCES, TABLES, Api, Code, put, refused
from tests.monitoring.web import Web
from tests.rpc.peer import SocketPeer, framed
from tests.support.cluster import Cluster
from tests.support.serve import wait_until

EVERYTHING = health_pb2.HealthCheckRequest()


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compressed_requests_of_any_size_arrive_whole(api, compression):
    api.create()
    values = [bytes(1000), bytes(5_000_000), os.urandom(500_000).hex().encode()]
    for number, value in enumerate(values):
        request = v2.MutateRowRequest(table_name=api.table, row_key=b"%d" % number, mutations=[put(value)])
        api.channel.unary_unary(f"/{DATA}/MutateRow")(request.SerializeToString(), compression=compression)
    assert [cells[0].value for _, cells in api.rows()] == values


def test_a_read_ends_with_no_empty_message(api):
    api.create(splits=[b"g", b"n"])
    api.mutate(b"a", put())
    for rows, count in (({}, 1), ({"row_keys": [b"a"]}, 1), ({"row_keys": [b"z"]}, 0), ({"row_keys": [b"h", b"z"]}, 0)):
        assert [len(response.chunks) for response in api.data("ReadRows", rows=rows)] == [1] * count


@pytest.mark.parametrize(
    ("service", "method", "feature"),
    [
        (INSTANCES, "CreateMaterializedView", "materialized views"),
        (TABLES, "GetIamPolicy", "IAM"),
        ("other.Service", "Method", "'Method' of 'other.Service'"),
    ],
)
def test_an_unsupported_call_names_its_feature(api, service, method, feature):
    with refused(Code.UNIMPLEMENTED, feature):
        api.send(service, method, b"")


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_answers_many_questions_on_one_stream(api, version):
    questions = [{"list_services": ""}, {"file_containing_symbol": DATA}, *[{"file_by_filename": "x" * 1000}] * 200]
    requests = (reflection_pb2.ServerReflectionRequest(**question).SerializeToString() for question in questions)
    ask = api.channel.stream_stream(f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo")
    services, file, *others = map(reflection_pb2.ServerReflectionResponse.FromString, ask(requests, timeout=60))
    assert DATA in [service.name for service in services.list_services_response.service]
    assert b"ReadRows" in file.file_descriptor_response.file_descriptor_proto[0]
    assert [other.WhichOneof("message_response") for other in others] == ["error_response"] * 200


def test_any_number_of_keepalive_pings_is_answered(server):
    with SocketPeer(server.address) as peer:
        for count in range(1, 50):
            peer.engine.ping(count.to_bytes(8))
            assert peer.until(lambda: peer.pongs[count - 1 :]) == [count.to_bytes(8)]  # noqa: B023
        call = peer.call("/grpc.health.v1.Health/Check", framed(b""))
        assert (peer.until(lambda: peer.status(call)), peer.goodbyes) == (b"0", [])


def test_deadlines_and_cancellation_end_calls_and_a_stopping_server_finishes_the_rest(tmp_path):
    with Cluster(tmp_path, servers=2) as cluster, cluster.connect() as db:
        (leaving, owner), web = cluster.servers, Web.of(cluster.servers[0])
        wait_until(lambda: len(db.servers()) == 2)
        with db.create_table("t", ["f"]).batch() as batch:
            for number in range(100):
                batch.put(b"%03d" % number, {"f:": bytes(100_000)})
        db.move("t", "", owner.address)
        api = Api(leaving.address, "projects/local/instances/local")
        with api.channel, api.unbuffered_channel() as channel:
            health = health_pb2_grpc.HealthStub(channel)
            for timeout, code in ((0.3, Code.DEADLINE_EXCEEDED), (None, Code.CANCELLED)):
                watch = health.Watch(EVERYTHING, timeout=timeout)
                if not timeout:
                    assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
                    watch.cancel()
                assert watch.code() == code
                wait_until(lambda: web.metric("requests_in_progress") == 0)

            states = []
            channel.subscribe(states.append)
            scan = channel.unary_stream(f"/{DATA}/ReadRows", v2.ReadRowsRequest.SerializeToString)
            responses = scan(v2.ReadRowsRequest(table_name=api.table))
            first = next(responses)
            (stopping := threading.Thread(target=leaving.terminate)).start()
            wait_until(lambda: states[-1:] == [grpc.ChannelConnectivity.IDLE])  # It has had GOAWAY.
            assert sum(len(v2.ReadRowsResponse.FromString(part).chunks) for part in (first, *responses)) == 100
            channel.unsubscribe(states.append)
            stopping.join()
        assert leaving.process.returncode == 0
