"""Walks the service descriptors, so that a new RPC is covered without anyone remembering it."""

import grpc
import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from tabletdb.master.metadata.roots import newest_number, read_root
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import PermissionDenied
from tabletdb.storage.stores.directory import DirectoryStore

INSTANCE = "projects/local/instances/local"
TABLE, SNAPSHOT = f"{INSTANCE}/tables/guarded", f"{INSTANCE}/snapshots/guarded"
BACKUP = f"{INSTANCE}/clusters/local-c1/backups/guarded"

# What any valid token may call. The lists among them show only what the token has a grant on.
OPEN_TO_EVERY_TOKEN = {
    *("Check", "List", "Watch", "ServerReflectionInfo", "PingAndWarm", "ListTables", "ListBackups", "ListOperations"),
    *("ListDroppedTables", "ListHotTablets", "ListBusyTablets"),
    *("GetInstance", "ListInstances", "GetCluster", "ListClusters", "GetAppProfile", "ListAppProfiles"),
}


@pytest.fixture(scope="module")
def guarded(secured):
    secured.root.create_table("guarded", ["f"])
    secured.root.drop_table("guarded")
    secured.root.create_table("guarded", ["f"]).put("row", {"f:": "secret"})
    secured.root.create_snapshot("guarded", "guarded")
    return secured.root.tablets("guarded")[0]


@pytest.fixture(scope="module")
def master_address(secured):
    store = DirectoryStore(secured.serve.data)
    return read_root(store, newest_number(store)).address


def is_open(method):
    """Our ListBackups reads any URL, and shares only its name with Google's."""
    return method.name in OPEN_TO_EVERY_TOKEN and method.full_name != "tabletdb.v2.Admin.ListBackups"


def our_methods(*services):
    return [method for name in services for method in pb.DESCRIPTOR.services_by_name[name].methods]


@pytest.fixture(scope="module")
def served_methods(secured):
    """Ours from the .proto, and all that the server says it offers."""
    with secured.channel(token=secured.cluster_token) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        pool = descriptor_pool.DescriptorPool(database)
        theirs = [name for name in database.get_services() if not name.startswith("tabletdb.")]
        methods = [method for name in theirs for method in pool.FindServiceByName(name).methods]
    assert {"ReadRows", "DropRowRange", "CreateInstance", "GetOperation"} <= {method.name for method in methods}
    return methods + our_methods(*(set(pb.DESCRIPTOR.services_by_name) - {"Master"}))


def aimed_at_the_table(method, tablet):
    """A request whose every name points at the guarded table, its backup or its instance."""
    if method.name == "Send":
        return pb.Calls(calls=[pb.Call(method=pb.Call.DELETE_RANGE, tablet=tablet.id)])
    if method.name == "Read":
        return pb.Call(tablet=tablet.id)
    if method.name == "Follow":
        request = pb.FollowRequest(table=TABLE, cursor={"parts": [{}]}, until_us=0)
        return pb.Call(method=pb.Call.FOLLOW, request=request.SerializeToString())
    query = {"instance_name": INSTANCE, "query": "SELECT * FROM guarded"}
    if method.name == "Query":
        return pb.Call(method=pb.Call.QUERY, request=v2.ExecuteQueryRequest(**query).SerializeToString())
    if method.name in ("PrepareQuery", "ExecuteQuery"):
        return getattr(v2, f"{method.name}Request")(**query)
    request = message_factory.GetMessageClass(method.input_type)()
    about_tables = method.containing_service.name in ("Admin", "Data", "Bigtable", "BigtableTableAdmin")
    name = BACKUP if "Backup" in method.name else TABLE if about_tables else INSTANCE
    parent = BACKUP.partition("/backups")[0] if "Backup" in method.name else INSTANCE
    values = {"table": TABLE, "table_name": TABLE, "source_table": TABLE, "name": name, "parent": parent}
    values |= {"table_id": "guarded", "backup_id": "other", "backup": BACKUP, "source_backup": BACKUP}

    def fill(message, depth):
        for field in message.DESCRIPTOR.fields:
            if field.type == field.TYPE_STRING and field.name in values:
                setattr(message, field.name, values[field.name])
            elif field.name in values and field.message_type and depth:
                fill(getattr(message, field.name), depth - 1)

    fill(request, 1)
    return request


def status_of(channel, method, request):
    path = f"/{method.containing_service.full_name}/{method.name}"
    try:
        responses = channel.stream_stream(path)(iter([request.SerializeToString()]), timeout=60)
        # A query's first pages may only say that it is at work.
        response = list(responses) if method.name == "Query" else next(responses)
    except grpc.RpcError as error:
        return error.code().name
    # It carries each call's status in its reply.
    if method.name == "Send":
        [reply] = pb.Replies.FromString(response).replies
        return "PERMISSION_DENIED" if reply.error.code == PermissionDenied.code else str(reply.error.code)
    return "OK"


def statuses(secured, address, token, methods, tablet):
    with secured.channel(address, token) as channel:
        return {method.full_name: status_of(channel, method, aimed_at_the_table(method, tablet)) for method in methods}


@pytest.mark.parametrize("token", [None, "tdb_not-a-token"])
def test_every_rpc_refuses_a_missing_or_unknown_token(secured, guarded, served_methods, master_address, token):
    for address, methods in ((guarded.server, served_methods), (master_address, our_methods("Admin", "Master"))):
        found = statuses(secured, address, token, methods, guarded)
        assert found == dict.fromkeys(found, "UNAUTHENTICATED")


def test_every_rpc_refuses_a_token_for_another_table(secured, guarded, served_methods):
    methods = [method for method in served_methods if not is_open(method)]
    token = secured.token(admin=["elsewhere"])
    for server in secured.root.servers():
        owns = server.address == guarded.server
        found = statuses(
            secured, server.address, token, [m for m in methods if owns or m.name not in ("Send", "Read")], guarded
        )
        assert found == dict.fromkeys(found, "PERMISSION_DENIED")


def test_the_lists_that_every_token_may_call_leave_out_other_tables(secured, guarded, served_methods):
    with secured.channel(token=secured.token(admin=["elsewhere"])) as channel:
        for method in served_methods:
            if is_open(method) and method.name in ("ListTables", "ListDroppedTables", "ListBackups"):
                request = aimed_at_the_table(method, guarded).SerializeToString()
                path = f"/{method.containing_service.full_name}/{method.name}"
                assert b"guarded" not in channel.unary_unary(path)(request)


def test_calls_between_servers_refuse_even_an_admin(secured, guarded, master_address):
    token = secured.token(admin=["*"])
    for address, services in ((guarded.server, ["Control"]), (master_address, ["Admin", "Master"])):
        found = statuses(secured, address, token, our_methods(*services), guarded)
        assert found == dict.fromkeys(found, "PERMISSION_DENIED")
