"""Every field of every admin request is honoured, refused, output only, or harmless for a stated reason."""

import time

import pytest
from google.protobuf import descriptor_pool
from google.protobuf.field_mask_pb2 import FieldMask
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import admin
from tests.interop.raw import INSTANCES, TABLES, Code, refused

# In a request itself, these always say what to act on, or how to page.
ADDRESSING = {"name", "parent", "page_size", "page_token", "update_mask"}

# Each is "Message: fields".
HONOURED = """
    CreateInstanceRequest: instance_id instance clusters
    PartialUpdateInstanceRequest: instance
    Instance: name
    CreateClusterRequest: cluster_id cluster
    PartialUpdateClusterRequest: cluster
    Cluster: name encryption_config
    ListHotTabletsRequest: start_time end_time
    CreateAppProfileRequest: app_profile_id app_profile
    UpdateAppProfileRequest: app_profile
    AppProfile: name etag
    CreateTableRequest: table_id table initial_splits
    CreateTableRequest.Split: key
    GetTableRequest: view
    ListTablesRequest: view
    UpdateTableRequest: table
    Table: name column_families granularity change_stream_config deletion_protection
    Table: automated_backup_policy row_key_schema
    Table.AutomatedBackupPolicy: disabled
    ChangeStreamConfig: retention_period
    ModifyColumnFamiliesRequest: modifications
    ModifyColumnFamiliesRequest.Modification: id create update drop update_mask
    ColumnFamily: gc_rule value_type
    GcRule: max_num_versions max_age intersection union
    GcRule.Intersection: rules
    GcRule.Union: rules
    Type: aggregate_type bytes_type string_type int64_type timestamp_type
    Type.Aggregate: input_type sum min_ max_
    Type.Struct: fields encoding
    Type.Struct.Field: field_name type_
    Type.Struct.Encoding: singleton delimited_bytes ordered_code_bytes
    Type.Struct.Encoding.DelimitedBytes: delimiter
    Type.Bytes: encoding
    Type.Bytes.Encoding: raw
    Type.String: encoding
    Type.String.Encoding: utf8_raw utf8_bytes
    Type.Int64: encoding
    Type.Int64.Encoding: big_endian_bytes
    Type.Timestamp: encoding
    Type.Timestamp.Encoding: unix_micros_int64
    DropRowRangeRequest: row_key_prefix delete_all_data_from_table
    CheckConsistencyRequest: consistency_token standard_read_remote_writes
    CreateBackupRequest: backup_id backup
    CopyBackupRequest: backup_id source_backup expire_time
    ListBackupsRequest: filter order_by
    UpdateBackupRequest: backup
    Backup: name source_table expire_time
    RestoreTableRequest: table_id backup table
    CreateLogicalViewRequest: logical_view_id logical_view
    UpdateLogicalViewRequest: logical_view
    DeleteLogicalViewRequest: etag
    LogicalView: name query etag deletion_protection
    CreateAuthorizedViewRequest: authorized_view_id authorized_view
    GetAuthorizedViewRequest: view
    ListAuthorizedViewsRequest: view
    UpdateAuthorizedViewRequest: authorized_view
    DeleteAuthorizedViewRequest: etag
    AuthorizedView: name subset_view etag deletion_protection
    AuthorizedView.SubsetView: row_prefixes family_subsets
    AuthorizedView.FamilySubsets: qualifiers qualifier_prefixes
"""
OUTPUT_ONLY = """
    Instance: state create_time satisfies_pzs satisfies_pzi
    Cluster: state
    Table: cluster_states restore_info effective_automated_backup_policy
    Type.Aggregate: state_type
    Backup: source_backup start_time end_time size_bytes state encryption_info
"""
HARMLESS = {
    "It describes, or concerns billing and IAM, and is shown again": """
        Instance: display_name type_ edition labels tags
        AppProfile: description
    """,
    "The operator chooses the servers and the store; it is shown again": """
        Cluster: location serve_nodes node_scaling_factor cluster_config default_storage_type
        Cluster.ClusterConfig: cluster_autoscaling_config
        Cluster.ClusterAutoscalingConfig: autoscaling_limits autoscaling_targets
        AutoscalingLimits: min_serve_nodes max_serve_nodes
        AutoscalingTargets: cpu_utilization_percent storage_utilization_gib_per_node
        Table: tiered_storage_config
        TieredStorageConfig: infrequent_access
        TieredStorageRule: include_if_older_than
        Backup: backup_type hot_to_standard_time
    """,
    "A client talks to one site, so any routing is met and a transaction is safe; Google's tests set these": """
        AppProfile: multi_cluster_routing_use_any single_cluster_routing
        AppProfile.MultiClusterRoutingUseAny: cluster_ids row_affinity
        AppProfile.SingleClusterRouting: cluster_id allow_transactional_writes
    """,
    "It changes speed and cost, and is no right, since a caller picks its own profile; Google's tests set these": """
        AppProfile: priority standard_isolation data_boost_isolation_read_only
        AppProfile.StandardIsolation: priority
        AppProfile.DataBoostIsolationReadOnly: compute_billing_owner
    """,
    "It describes a family's bytes, and is shown again. A row key schema refuses it": """
        Type: float32_type float64_type bool_type date_type struct_type array_type map_type
        Type.Array: element_type
        Type.Map: key_type value_type
    """,
    "There are no warnings to ignore": """
        CreateAppProfileRequest: ignore_warnings
        UpdateAppProfileRequest: ignore_warnings
        DeleteAppProfileRequest: ignore_warnings
        UpdateTableRequest: ignore_warnings
        ModifyColumnFamiliesRequest: ignore_warnings
        UpdateAuthorizedViewRequest: ignore_warnings
    """,
    "The check that is made is the stricter one": "CheckConsistencyRequest: data_boost_read_local_writes",
    "The API says that it is ignored": "Type.Int64.Encoding.BigEndianBytes: bytes_type",
    "Every operation is done, and none is out of reach": """
        WaitOperationRequest: timeout
        ListOperationsRequest: return_partial_success
    """,
}

KEY = {"encryption_config": {"kms_key_name": "projects/p/locations/l/keyRings/r/cryptoKeys/k"}}
ORDERED_SUM = {"aggregate_type": {"input_type": {"int64_type": {"encoding": {"ordered_code_bytes": {}}}}, "sum": {}}}
ANYWHERE = {"multi_cluster_routing_use_any": {}}
DAYS = {"seconds": 3 * 86400}


def family_calls(value_type):
    family = {"value_type": value_type}
    return [
        lambda api: api.create({"n": family}, table_id="new"),
        lambda api: api.modify({"id": "n", "create": family}),
        lambda api: api.modify({"id": "f", "update": family, "update_mask": {"paths": ["value_type"]}}),
    ]


def policy_calls(**policy):
    table, [field] = {"automated_backup_policy": policy}, policy
    return [
        lambda api: api.create(table_id="new", **table),
        lambda api: update_table(api, "automated_backup_policy", **table),
        lambda api: update_table(api, f"automated_backup_policy.{field}", **table),
        lambda api: restore(api, "absent", **table),
    ]


def update_table(api, path, **table):
    return api.operation("UpdateTable", admin.Table, table={"name": api.table, **table}, update_mask={"paths": [path]})


def restore(api, backup, **table):
    source = f"{api.instance}/clusters/c/backups/{backup}"
    request = admin.RestoreTableRequest(parent=api.instance, table_id="new", backup=source).SerializeToString()
    # Fields 5 and 6, which the older of Google's packages lack.
    for tag, part in ((b"\x2a", admin.Table(**table)), (b"\x32", FieldMask(paths=list(table)))):
        request += tag + bytes([part.ByteSize()]) + part.SerializeToString()
    api.send(TABLES, "RestoreTable", request)
    return api.admin("GetTable", admin.Table, name=f"{api.instance}/tables/new")


def create_instance(api, cluster, **instance):
    creation = {"parent": api.instance.rpartition("/instances/")[0], "instance_id": "i", "clusters": {"c": cluster}}
    return api.operation("CreateInstance", admin.Instance, INSTANCES, instance=instance, **creation)


def update_profile(api, path, **profile):
    profile["name"] = f"{api.instance}/appProfiles/default"
    mask = {"paths": [path]}
    return api.operation("UpdateAppProfile", admin.AppProfile, INSTANCES, app_profile=profile, update_mask=mask)


# Each field, and calls that set it.
REFUSED = {
    "Cluster.EncryptionConfig.kms_key_name": [
        lambda api: create_instance(api, KEY),
        lambda api: api.admin("CreateCluster", service=INSTANCES, parent=api.instance, cluster_id="c", cluster=KEY),
        lambda api: api.send(
            INSTANCES, "UpdateCluster", admin.Cluster(name=f"{api.instance}/clusters/c", **KEY).SerializeToString()
        ),
    ],
    "AppProfile.StandardIsolation.memory_config": [
        lambda api: update_profile(api, "standard_isolation", standard_isolation={"memory_config": {}}),
        lambda api: api.admin(
            "CreateAppProfile",
            service=INSTANCES,
            parent=api.instance,
            app_profile_id="p",
            app_profile={"standard_isolation": {"memory_config": {}}, **ANYWHERE},
        ),
    ],
    # A row key schema honours it.
    "Type.Int64.Encoding.ordered_code_bytes": family_calls(ORDERED_SUM),
    "Type.Aggregate.hllpp_unique_count": family_calls({"aggregate_type": {"hllpp_unique_count": {}}}),
    "Type.proto_type": family_calls({"array_type": {"element_type": {"proto_type": {}}}}),
    "Type.enum_type": family_calls({"enum_type": {}}),
    "Table.AutomatedBackupPolicy.retention_period": policy_calls(retention_period=DAYS),
    "Table.AutomatedBackupPolicy.frequency": policy_calls(frequency=DAYS),
    "Table.AutomatedBackupPolicy.keep_hot_duration": policy_calls(keep_hot_duration=DAYS),
    "Table.AutomatedBackupPolicy.locations": policy_calls(locations=["here"]),
    "ListOperationsRequest.filter": [
        lambda api: api.send("google.longrunning.Operations", "ListOperations", b"\x0a\x04done")
    ],
}


def listed(text):
    lines = (line.strip().split(": ") for line in text.strip().splitlines())
    return [f"{message}.{field}" for message, fields in lines for field in fields.split()]


def test_every_field_of_every_admin_request_is_accounted_for(api):
    # Nothing inside one of these is read.
    closed = [*listed(OUTPUT_ONLY), *REFUSED, "Type.Int64.Encoding.BigEndianBytes.bytes_type"]
    known = {*closed, *listed(HONOURED), *(field for text in HARMLESS.values() for field in listed(text))}
    pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(api.channel))
    services = map(pool.FindServiceByName, [TABLES, INSTANCES, "google.longrunning.Operations"])
    messages, found = [method.input_type for service in services for method in service.methods], set()
    for message in messages:
        name = message.full_name.removeprefix(f"{message.file.package}.")
        for field in message.fields:
            if name.endswith("Request") and field.name in ADDRESSING:
                continue
            found.add(path := f"{name}.{field.name}")
            inner = field.message_type
            if inner and inner.GetOptions().map_entry:
                inner = inner.fields_by_name["value"].message_type
            if inner and inner.file.package != "google.protobuf" and path not in closed and inner not in messages:
                messages.append(inner)
    assert sorted(found - known) == []
    assert {"Cluster.EncryptionConfig.kms_key_name", "GcRule.Union.rules"} < found


@pytest.mark.parametrize("field", REFUSED)
def test_a_refused_field_changes_nothing(api, field):
    table = api.create(automated_backup_policy={"disabled": True})
    for call in REFUSED[field]:
        with refused(Code.UNIMPLEMENTED):
            call(api)
    assert list(api.admin("ListTables", admin.ListTablesResponse, parent=api.instance, view=2).tables) == [table]


def test_output_only_fields_are_not_echoed(api):
    instance = create_instance(api, {"state": "DISABLED"}, state="CREATING", satisfies_pzs=True, satisfies_pzi=True)
    assert (instance.state, instance.satisfies_pzs, instance.satisfies_pzi) == (instance.READY, False, False)
    cluster = api.admin("GetCluster", admin.Cluster, INSTANCES, name=f"{api.instance}/clusters/c")
    assert cluster.state == cluster.READY
    claims = {"restore_info": {"source_type": "BACKUP"}, "effective_automated_backup_policy": {"frequency": DAYS}}
    assert not any(map(api.create(**claims).HasField, claims))


def test_automated_backups_can_be_disabled(api):
    off = {"automated_backup_policy": {"disabled": True}}
    assert api.create(**off).automated_backup_policy.disabled
    zeros = {"retention_period": {}, "frequency": {}}
    assert not update_table(
        api, "automated_backup_policy", automated_backup_policy=zeros
    ).automated_backup_policy.disabled
    assert update_table(api, "automated_backup_policy.disabled", **off).automated_backup_policy.disabled
    assert api.admin("GetTable", admin.Table, name=api.table).automated_backup_policy.disabled

    backup = {"source_table": api.table, "expire_time": {"seconds": int(time.time()) + 86400}}
    api.admin("CreateBackup", parent=f"{api.instance}/clusters/c", backup_id="b", backup=backup)
    with refused(Code.INVALID_ARGUMENT, "granularity"):
        restore(api, "b", granularity="MICROS")
    restored = restore(api, "b", deletion_protection=True, **off)
    assert restored.automated_backup_policy.disabled
    with refused(Code.FAILED_PRECONDITION, "protected"):
        api.admin("DeleteTable", name=restored.name)


def test_a_mask_changes_only_what_it_names(api):
    fields = [{"field_name": name, "type_": {"string_type": {}}} for name in "ab"]
    api.create(row_key_schema={"fields": fields, "encoding": {"ordered_code_bytes": {}}})
    encoding = {"delimited_bytes": {"delimiter": b"#"}}
    changed = update_table(api, "row_key_schema.encoding", row_key_schema={"encoding": encoding})
    assert changed.row_key_schema == admin.Type.Struct(fields=fields, encoding=encoding)
    assert not update_table(api, "row_key_schema").HasField("row_key_schema")
    with refused(Code.INVALID_ARGUMENT, "update_mask"):
        update_table(api, "change_stream_config.colour")
    with refused(Code.INVALID_ARGUMENT, "as a whole"):
        api.modify({"id": "f", "update": {}, "update_mask": {"paths": ["gc_rule.max_age"]}})


def test_a_row_key_schema_that_queries_could_not_follow_is_refused(api):
    api.create()
    text = {"field_name": "a", "type_": {"string_type": {}}}
    for fields, cause in [([{"field_name": "a", "type_": {"bool_type": {}}}], "bool_type"), ([text] * 2, "delimiter")]:
        with refused(Code.INVALID_ARGUMENT, cause):
            api.create(table_id="new", row_key_schema={"fields": fields})
        with refused(Code.INVALID_ARGUMENT, cause):
            update_table(api, "row_key_schema", row_key_schema={"fields": fields})


def test_a_stale_etag_is_aborted_wherever_there_is_one(api):
    api.create()
    logical, authorized = f"{api.instance}/logicalViews/v", f"{api.table}/authorizedViews/v"
    query = {"query": "SELECT _key FROM t"}
    api.admin("CreateLogicalView", service=INSTANCES, parent=api.instance, logical_view_id="v", logical_view=query)
    api.admin("CreateAuthorizedView", parent=api.table, authorized_view_id="v", authorized_view={"subset_view": {}})
    stale = {"etag": "stale", "deletion_protection": True}
    calls = {
        "AppProfile": lambda: update_profile(api, "description", description="new", etag="stale"),
        "LogicalView": lambda: api.admin(
            "UpdateLogicalView", service=INSTANCES, logical_view={"name": logical, **stale}
        ),
        "AuthorizedView": lambda: api.admin("UpdateAuthorizedView", authorized_view={"name": authorized, **stale}),
        "DeleteLogicalViewRequest": lambda: api.admin("DeleteLogicalView", service=INSTANCES, name=logical, etag="old"),
        "DeleteAuthorizedViewRequest": lambda: api.admin("DeleteAuthorizedView", name=authorized, etag="old"),
    }
    assert {f"{message}.etag" for message in calls} == {field for field in listed(HONOURED) if field.endswith(".etag")}
    for call in calls.values():
        with refused(Code.ABORTED, "etag"):
            call()
    assert update_profile(api, "priority", priority="PRIORITY_LOW").description == ""


def test_an_ordered_code_sum_that_an_earlier_release_accepted_works_and_is_shown_as_big_endian(api):
    family = pb.Family(name="n", value_type=admin.Type(**ORDERED_SUM).SerializeToString())
    create = pb.CreateTableRequest(table=pb.Table(name=api.table, families=[family]))
    api.send(pb.DESCRIPTOR.services_by_name["Admin"].full_name, "CreateTable", create.SerializeToString())

    cell = {"column_qualifier": {"raw_value": b"q"}, "timestamp": {"raw_timestamp_micros": 0}}
    api.mutate(b"r", {"add_to_cell": {"family_name": "n", "input": {"int_value": 5}, **cell}})
    assert api.rows()[0][1][0].value == (5).to_bytes(8)
    changed = api.modify({"id": "n", "update": {"gc_rule": {"max_num_versions": 1}, "value_type": ORDERED_SUM}})
    shown = changed.column_families["n"].value_type.aggregate_type
    assert shown.state_type.int64_type.encoding.HasField("big_endian_bytes")
