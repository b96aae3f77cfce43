"""Bigtable's table, backup and instance administration, and the services beside them."""

import time

import pytest
from google.longrunning import operations_pb2
from google.protobuf import descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from tabletdb.protocol.bigtable import admin, v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.tabletserver.frontend.bigtable.backup_query import select_backups
from tests.interop.raw import DATA, INSTANCES, TABLES, Code, put, refused
from tests.support.fuzz import mutants

SUM = {"aggregate_type": {"input_type": {"int64_type": {}}, "sum": {}}}


def in_hours(hours):
    return {"seconds": int(time.time()) + hours * 3600}


def test_a_table_is_described_as_it_was_created(api):
    rule = {"intersection": {"rules": [{"union": {"rules": [{"max_age": {"nanos": 1_001_000}}]}}]}}
    created = api.create({"f": {"gc_rule": rule}, "n": {"value_type": SUM}})
    assert created == api.admin("GetTable", admin.Table, name=api.table)
    assert (created.name, created.granularity) == (api.table, admin.Table.MILLIS)
    assert created.column_families["f"].gc_rule == admin.GcRule(**rule)
    assert created.column_families["n"].value_type.aggregate_type.state_type.HasField("int64_type")
    replication = api.admin("GetTable", admin.Table, name=api.table, view="REPLICATION_VIEW")
    assert replication.cluster_states and not replication.column_families


def test_bad_tables_are_refused(api):
    api.create()
    for fields, code, text in [
        ({}, Code.ALREADY_EXISTS, ""),
        ({"table_id": "-x"}, Code.INVALID_ARGUMENT, "table id"),
        ({"table_id": "x", "families": {"a b": {}}}, Code.INVALID_ARGUMENT, "family name"),
        ({"table_id": "x", "splits": [b""]}, Code.INVALID_ARGUMENT, "initial_splits"),
        ({"table_id": "x", "families": {"f": {"gc_rule": {"max_age": {}}}}}, Code.INVALID_ARGUMENT, "max_age"),
        (
            {"table_id": "x", "change_stream_config": {"retention_period": {"seconds": 1}}},
            Code.INVALID_ARGUMENT,
            "days",
        ),
    ]:
        with refused(code, text):
            api.create(**fields)
    assert len(api.admin("ListTables", admin.ListTablesResponse, parent=api.instance).tables) == 1


def test_listing_in_pages_while_deleting_misses_nothing(api):
    for table_id in "abcde":
        api.create(table_id=table_id)
    seen, token = [], ""
    while token or not seen:
        page = api.admin("ListTables", admin.ListTablesResponse, parent=api.instance, page_size=2, page_token=token)
        assert 0 < len(page.tables) <= 2
        for table in page.tables:
            assert not table.column_families
            api.admin("DeleteTable", name=table.name)
            seen.append(table.name[-1])
        token = page.next_page_token
    assert seen == list("abcde")


def test_family_changes_are_ordered_and_atomic(api):
    api.create({"f": {}, "n": {"value_type": SUM}})
    api.mutate(b"r", put())
    with refused(Code.NOT_FOUND):
        api.modify({"id": "f", "drop": True}, {"id": "absent", "drop": True})
    with refused(Code.ALREADY_EXISTS):
        api.modify({"id": "f", "create": {}})
    with refused(Code.INVALID_ARGUMENT, "Immutable fields 'value_type.aggregate_type' cannot be updated"):
        api.modify({"id": "n", "update": {"value_type": {"string_type": {}}}, "update_mask": {"paths": ["value_type"]}})
    assert api.keys() == [b"r"]
    changes = [
        {"id": "g", "create": {}},
        {"id": "g", "drop": True},
        {"id": "f", "drop": True},
        {"id": "f", "create": {}},
    ]
    assert set(api.modify(*changes).column_families) == {"f", "n"}
    assert api.keys() == []


def test_deletion_protection(api):
    api.create(deletion_protection=True)
    with refused(Code.FAILED_PRECONDITION):
        api.admin("DeleteTable", name=api.table)
    with refused(Code.FAILED_PRECONDITION):
        api.modify({"id": "f", "drop": True})
    with refused(Code.FAILED_PRECONDITION):
        api.admin("DeleteInstance", service=INSTANCES, name=api.instance)
    for paths, code in (
        ([], Code.INVALID_ARGUMENT),
        (["*"], Code.INVALID_ARGUMENT),
        (["column_families"], Code.UNIMPLEMENTED),
    ):
        with refused(code):
            api.admin("UpdateTable", table={"name": api.table}, update_mask={"paths": paths})
    update = {"table": {"name": api.table}, "update_mask": {"paths": ["deletion_protection"]}}
    assert not api.operation("UpdateTable", admin.Table, **update).deletion_protection
    api.admin("DeleteTable", name=api.table)
    with refused(Code.NOT_FOUND):
        api.rows()


def test_drop_row_range(api):
    api.create(splits=[b"b1", b"c"])
    api.bulk([(key, [put()]) for key in (b"a", b"b", b"b0", b"b\xff", b"c")])
    with refused(Code.INVALID_ARGUMENT, "row_key_prefix"):
        api.admin("DropRowRange", name=api.table, row_key_prefix=b"")
    api.admin("DropRowRange", name=api.table, delete_all_data_from_table=False)
    api.admin("DropRowRange", name=api.table, row_key_prefix=b"b")
    assert api.keys() == [b"a", b"c"]
    api.admin("DropRowRange", name=api.table, delete_all_data_from_table=True)
    assert api.keys() == []


def test_consistency_tokens_belong_to_their_table(api):
    other = api.create(table_id="other").name
    token = api.admin("GenerateConsistencyToken", admin.GenerateConsistencyTokenResponse, name=api.create().name)
    fields = {"consistency_token": token.consistency_token}
    assert api.admin("CheckConsistency", admin.CheckConsistencyResponse, name=api.table, **fields).consistent
    with refused(Code.INVALID_ARGUMENT, "consistency_token"):
        api.admin("CheckConsistency", name=other, **fields)


def test_backups(api):
    def listed(parent, **fields):
        return [b.name for b in api.admin("ListBackups", admin.ListBackupsResponse, parent=parent, **fields).backups]

    api.create(splits=[b"m"])
    api.bulk([(b"a", [put()]), (b"z", [put()])])
    here, there = f"{api.instance}/clusters/here", f"{api.instance}/clusters/there"
    with refused(Code.INVALID_ARGUMENT, "expire_time"):
        api.admin("CreateBackup", parent=here, backup_id="b", backup={"source_table": api.table})
    wanted = {"source_table": api.table, "expire_time": in_hours(24)}
    backup = api.operation("CreateBackup", admin.Backup, parent=here, backup_id="b", backup=wanted)
    assert (backup.name, backup.source_table, backup.state) == (f"{here}/backups/b", api.table, backup.READY)
    api.mutate(b"later", put())

    copying = {"parent": there, "expire_time": in_hours(7)}
    copy = api.operation("CopyBackup", admin.Backup, backup_id="c", source_backup=backup.name, **copying)
    assert (copy.source_backup, copy.source_table) == (backup.name, api.table)
    with refused(Code.FAILED_PRECONDITION):
        api.admin("CopyBackup", backup_id="d", source_backup=copy.name, **copying)
    assert listed(here) == [backup.name]
    assert listed(f"{api.instance}/clusters/-", order_by="expire_time") == [copy.name, backup.name]

    update = {"backup": {"name": backup.name, "expire_time": in_hours(48)}, "update_mask": {"paths": ["expire_time"]}}
    api.admin("UpdateBackup", **update)
    expires = api.admin("GetBackup", admin.Backup, name=backup.name).expire_time
    assert expires.seconds == update["backup"]["expire_time"]["seconds"]
    with refused(Code.NOT_FOUND):
        api.admin("DeleteBackup", name=f"{there}/backups/b")
    api.admin("DeleteBackup", name=backup.name)
    assert listed(here) == []

    with refused(Code.ALREADY_EXISTS):
        api.admin("RestoreTable", parent=api.instance, table_id="t", backup=copy.name)
    api.admin("DeleteTable", name=api.table)
    restored = api.operation("RestoreTable", admin.Table, parent=api.instance, table_id="t", backup=copy.name)
    assert restored.restore_info.backup_info.backup == copy.name
    assert api.keys() == [b"a", b"z"]


BACKUPS = [
    admin.Backup(name="a", source_table="tables/Prod", size_bytes=5, state="READY", start_time={"seconds": 0}),
    admin.Backup(name="b", source_table="tables/test", size_bytes=50, state="READY", start_time={"seconds": 100}),
    admin.Backup(name="c", source_table="tables/test", size_bytes=500, start_time={"seconds": 200}),
]


@pytest.mark.parametrize(
    ("filter_text", "order_by", "names"),
    [
        ("", "", "cba"),
        ("", "source_table desc, size_bytes", "bca"),
        ("source_table:prod", "", "a"),
        ('(name = "a" OR size_bytes>=50) AND NOT state:READY', "", "c"),
        ("name:a OR name:b AND size_bytes > 5", "", "b"),
        ('start_time < "1970-01-01T00:02:00Z"', "name", "ab"),
    ],
)
def test_backup_queries(filter_text, order_by, names):
    assert "".join(backup.name for backup in select_backups(BACKUPS, filter_text, order_by)) == names


@pytest.mark.parametrize(
    "filter_text", ["colour:red", "(name:a", "name:a)", "size_bytes > big", "end_time<1", "(" * 999]
)
def test_bad_backup_filters(filter_text):
    with pytest.raises(InvalidArgument, match="filter"):
        select_backups(BACKUPS, filter_text, "")


def test_an_instance_is_there_without_being_created_until_it_is_deleted(api):
    def call(method, response=admin.Instance, **fields):
        return api.admin(method, response, INSTANCES, **fields)

    project = api.instance.rpartition("/instances/")[0]
    assert call("GetInstance", name=api.instance).state == admin.Instance.READY
    assert call("GetCluster", admin.Cluster, name=f"{api.instance}/clusters/any").state == admin.Cluster.READY
    api.create()
    assert [i.name for i in call("ListInstances", admin.ListInstancesResponse, parent=project).instances] == [
        api.instance
    ]
    call("DeleteInstance", name=api.instance)
    with refused(Code.NOT_FOUND):
        call("GetInstance", name=api.instance)
    with refused(Code.NOT_FOUND):
        api.rows()

    creation = {"parent": project, "instance_id": "i", "instance": {"labels": {"a": "b"}}, "clusters": {"c": {}}}
    operation = call("CreateInstance", operations_pb2.Operation, **creation)
    stub = operations_pb2.OperationsStub(api.channel)
    assert stub.GetOperation(operations_pb2.GetOperationRequest(name=operation.name)) == operation
    assert list(stub.ListOperations(operations_pb2.ListOperationsRequest(name=project)).operations) == [operation]
    assert call("GetInstance", name=api.instance).labels == {"a": "b"}
    with refused(Code.ALREADY_EXISTS):
        call("CreateInstance", **creation)
    with refused(Code.NOT_FOUND):
        call("GetCluster", name=f"{api.instance}/clusters/any")
    with refused(Code.FAILED_PRECONDITION):
        call("DeleteCluster", name=f"{api.instance}/clusters/c")


def test_no_admin_request_bytes_get_an_internal_error(api):
    api.create()
    cluster = f"{api.instance}/clusters/c"
    profile = {"name": f"{api.instance}/appProfiles/default", "multi_cluster_routing_use_any": {}}
    family = {
        "gc_rule": {"union": {"rules": [{"max_num_versions": 1}, {"max_age": {"seconds": 5}}]}},
        "value_type": SUM,
    }
    for service, method, fields in [
        (TABLES, "ModifyColumnFamilies", {"name": api.table, "modifications": [{"id": "f", "update": family}]}),
        (TABLES, "ListTables", {"parent": api.instance, "page_size": 1, "page_token": "x", "view": "FULL"}),
        (TABLES, "ListBackups", {"parent": cluster, "filter": "(end_time>2030-01-01)", "page_token": "1"}),
        (
            TABLES,
            "CreateBackup",
            {"parent": cluster, "backup": {"source_table": api.table, "expire_time": in_hours(1)}},
        ),
        (
            INSTANCES,
            "UpdateAppProfile",
            {"app_profile": profile, "update_mask": {"paths": ["standard_isolation.priority"]}},
        ),
    ]:
        codes = api.codes(service, method, mutants(getattr(admin, f"{method}Request")(**fields), rounds=100))
        assert codes <= {Code.OK, Code.INVALID_ARGUMENT, Code.NOT_FOUND, Code.UNIMPLEMENTED}


def test_health_reflection_and_ping(api):
    health = health_pb2_grpc.HealthStub(api.channel)
    assert health.Check(health_pb2.HealthCheckRequest()).status == health_pb2.HealthCheckResponse.SERVING
    watch = health.Watch(health_pb2.HealthCheckRequest(service=DATA))
    assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
    watch.cancel()
    with refused(Code.NOT_FOUND):
        health.Check(health_pb2.HealthCheckRequest(service="absent"))

    database = ProtoReflectionDescriptorDatabase(api.channel)
    pool = descriptor_pool.DescriptorPool(database)
    services = {name: pool.FindServiceByName(name) for name in database.get_services()}
    assert {DATA, TABLES, INSTANCES} < services.keys()
    read_rows = services[DATA].methods_by_name["ReadRows"]
    assert read_rows.server_streaming and "rows_limit" in read_rows.input_type.fields_by_name

    assert api.send(DATA, "PingAndWarm", v2.PingAndWarmRequest(name=api.instance).SerializeToString()) == [b""]
    with refused(Code.UNIMPLEMENTED):
        api.send(TABLES, "GetIamPolicy", b"")
