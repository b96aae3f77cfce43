"""The calls of google.bigtable.admin.v2.BigtableTableAdmin that concern tables."""

from collections.abc import Collection, Iterable, Iterator

from google.longrunning.operations_pb2 import Operation
from google.protobuf.empty_pb2 import Empty

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import ADMIN, WRITE
from tabletdb.protocol.bigtable import Message, admin
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import InvalidArgument, Unimplemented
from tabletdb.protocol.limits import check_size
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import check_new_value_type
from tabletdb.rpc.router import Router
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.frontend import rights
from tabletdb.tabletserver.frontend.bigtable import consistency, refusals
from tabletdb.tabletserver.frontend.bigtable.fields import (
    INSTANCE,
    apply_mask,
    id_of,
    instance_of,
    masked_fields,
    page_of,
    parts_of,
    table_name,
    timestamp,
)
from tabletdb.tabletserver.frontend.bigtable.instances import Instances
from tabletdb.tabletserver.frontend.bigtable.operations import Operations
from tabletdb.tabletserver.frontend.bigtable.records import MAX_RECORD_BYTES, AskMaster
from tabletdb.tabletserver.frontend.dispatcher import rpc

_Table = admin.Table
_DAY_US = 24 * 3600 * 1_000_000
# These change no ReadRows or write. Each is kept in the annotation of its name, and shown again.
_RECORDED_FIELDS = ("tiered_storage_config", "row_key_schema", "automated_backup_policy")


class Tables:
    def __init__(
        self, router: Router, ask_master: AskMaster, instances: Instances, operations: Operations, clock: Clock
    ) -> None:
        self._router = router
        self._ask_master = ask_master
        self._instances = instances
        self._operations = operations
        self._clock = clock

    @rpc(admin.CreateTableRequest, _Table, rights.admin_of_new_table)
    async def create_table(self, request: Message, call: ServerCall) -> Message:
        given = request.table
        check_settings(given, _RECORDED_FIELDS)
        splits = {split.key for split in request.initial_splits}
        if b"" in splits:
            raise InvalidArgument("initial_splits must not hold an empty key")
        table = pb.Table(
            name=new_table_name(request),
            families=[_family(name, given.column_families[name]) for name in sorted(given.column_families)],
            millisecond_timestamps=given.granularity != _Table.MICROS,
            deletion_protection=given.deletion_protection,
            history_us=_history_us(given),
            annotations={name: value for name, value in annotations_of(given, _RECORDED_FIELDS).items() if value},
        )
        create = pb.CreateTableRequest(table=table, splits=sorted(splits))
        return schema_view(await self._ask_master("CreateTable", create, call.timeout))

    @rpc(admin.GetTableRequest, _Table, rights.on_table("name"))
    async def get_table(self, request: Message, call: ServerCall) -> Message:
        [table] = await self._views([await self._find(request, call)], request.view or _Table.SCHEMA_VIEW, call)
        return table

    @rpc(admin.ListTablesRequest, admin.ListTablesResponse, rights.any_token)
    async def list_tables(self, request: Message, call: ServerCall) -> Message:
        parts_of(request.parent, INSTANCE, "parent")
        found = await self._ask_master("ListTables", pb.ListRequest(prefix=f"{request.parent}/tables/"), call.timeout)
        page, token = page_of(found.tables, request)
        tables = await self._views(list(page), request.view or _Table.NAME_ONLY, call)
        return admin.ListTablesResponse(tables=tables, next_page_token=token)

    @rpc(admin.UpdateTableRequest, Operation, rights.on_table("table.name", ADMIN))
    async def update_table(self, request: Message, call: ServerCall) -> Message:
        started = timestamp(self._clock.now_us())
        alter = pb.AlterTableRequest(table=table_name(request.table.name, "table.name"))
        if any(path.partition(".")[0] == "column_families" for path in request.update_mask.paths):
            raise Unimplemented("UpdateTable does not change column_families: use ModifyColumnFamilies")
        allowed = ("deletion_protection", "change_stream_config", *_RECORDED_FIELDS)
        fields = masked_fields(request.update_mask, allowed)
        wanted = schema_view(await self._find(request.table, call))
        # A request for backups must not pass because the policy was disabled before.
        wanted.ClearField("automated_backup_policy")
        apply_mask(request.update_mask, request.table, wanted, allowed)
        check_settings(wanted, fields)
        alter.annotations.update(annotations_of(wanted, fields.intersection(_RECORDED_FIELDS)))
        if "deletion_protection" in fields:
            alter.deletion_protection = wanted.deletion_protection
        if "change_stream_config" in fields:
            alter.history_us = _history_us(request.table)
        table = schema_view(await self._ask_master("AlterTable", alter, call.timeout))
        metadata = admin.UpdateTableMetadata(
            name=table.name, start_time=started, end_time=timestamp(self._clock.now_us())
        )
        return await self._operations.finished(table, metadata, call.timeout)

    @rpc(admin.DeleteTableRequest, Empty, rights.on_table("name", ADMIN))
    async def delete_table(self, request: Message, call: ServerCall) -> Message:
        await self._ask_master("DropTable", pb.DropTableRequest(table=table_name(request.name, "name")), call.timeout)
        return Empty()

    @rpc(admin.UndeleteTableRequest, Operation, rights.on_table("name", ADMIN))
    async def undelete_table(self, request: Message, call: ServerCall) -> Message:
        started = timestamp(self._clock.now_us())
        undrop = pb.UndropTableRequest(table=table_name(request.name, "name"))
        table = schema_view(await self._ask_master("UndropTable", undrop, call.timeout))
        metadata = admin.UndeleteTableMetadata(
            name=table.name, start_time=started, end_time=timestamp(self._clock.now_us())
        )
        return await self._operations.finished(table, metadata, call.timeout)

    @rpc(admin.ModifyColumnFamiliesRequest, _Table, rights.on_table("name", ADMIN))
    async def modify_column_families(self, request: Message, call: ServerCall) -> Message:
        if not request.modifications:
            raise InvalidArgument("modifications must hold at least one modification")
        changes = [change for modification in request.modifications for change in _changes(modification)]
        alter = pb.AlterTableRequest(table=table_name(request.name, "name"), changes=changes)
        return schema_view(await self._ask_master("AlterTable", alter, call.timeout))

    @rpc(admin.DropRowRangeRequest, Empty, rights.on_table("name", WRITE))
    async def drop_row_range(self, request: Message, call: ServerCall) -> Message:
        name = table_name(request.name, "name")
        if request.row_key_prefix or request.delete_all_data_from_table:
            await self._router.delete_range(name, RowRange.of_prefix(request.row_key_prefix), call.timeout)
        elif request.HasField("delete_all_data_from_table"):
            await self._find(request, call)
        else:
            raise InvalidArgument("give a row_key_prefix that is not empty, or delete_all_data_from_table")
        return Empty()

    @rpc(admin.GenerateConsistencyTokenRequest, admin.GenerateConsistencyTokenResponse, rights.on_table("name"))
    async def generate_consistency_token(self, request: Message, call: ServerCall) -> Message:
        table = await self._find(request, call)
        token = await consistency.new_token(self._router, table, self._clock.now_us(), call.timeout)
        return admin.GenerateConsistencyTokenResponse(consistency_token=token)

    @rpc(admin.CheckConsistencyRequest, admin.CheckConsistencyResponse, rights.on_table("name"))
    async def check_consistency(self, request: Message, call: ServerCall) -> Message:
        table = await self._find(request, call)
        passes = await consistency.is_consistent(self._router, table, request.consistency_token, call.timeout)
        return admin.CheckConsistencyResponse(consistent=passes)

    async def _find(self, request: Message, call: ServerCall) -> pb.Table:
        lookup = pb.TableRequest(table=table_name(request.name, "name"))
        table: pb.Table = await self._ask_master("GetTable", lookup, call.timeout)
        return table

    async def _views(self, tables: list[pb.Table], view: int, call: ServerCall) -> list[Message]:
        has_schema = view in (_Table.SCHEMA_VIEW, _Table.FULL)
        views = [schema_view(table) if has_schema else _Table(name=table.name) for table in tables]
        if tables and view in (_Table.REPLICATION_VIEW, _Table.ENCRYPTION_VIEW, _Table.FULL):
            for cluster in await self._instances.clusters_of(instance_of(tables[0].name), call.timeout):
                for table in views:
                    state = table.cluster_states[id_of(cluster.name)]
                    state.replication_state = state.READY
                    state.encryption_info.add()
        return views


def new_table_name(request: Message) -> str:
    parts_of(request.parent, INSTANCE, "parent")
    return table_name(f"{request.parent}/tables/{request.table_id}", "table_id")


def check_settings(table: Message, fields: Collection[str]) -> None:
    if "row_key_schema" in fields:
        refusals.check_row_key_schema(table.row_key_schema)
    if "automated_backup_policy" in fields:
        refusals.check_backup_policy(table.automated_backup_policy)


def annotations_of(table: Message, fields: Iterable[str]) -> dict[str, bytes]:
    annotations = {f"bigtable.{field}": getattr(table, field).SerializeToString() for field in fields}
    for name, value in annotations.items():
        check_size(name.replace("bigtable", "table"), len(value), MAX_RECORD_BYTES)
    return annotations


def schema_view(table: pb.Table) -> Message:
    granularity = _Table.MILLIS if table.millisecond_timestamps else _Table.MICROS
    view = _Table(name=table.name, granularity=granularity, deletion_protection=table.deletion_protection)
    if table.history_us:
        view.change_stream_config.retention_period.FromMicroseconds(table.history_us)
    for field in ("restore_info", *_RECORDED_FIELDS):
        if value := table.annotations.get(f"bigtable.{field}"):
            getattr(view, field).MergeFromString(value)
    for family in table.families:
        shown = view.column_families[family.name]
        if family.gc_rule:
            shown.gc_rule.MergeFromString(family.gc_rule)
        if family.value_type:
            shown.value_type.MergeFromString(family.value_type)
        if shown.value_type.HasField("aggregate_type"):
            aggregate = shown.value_type.aggregate_type
            # An earlier release accepted this encoding, and wrote big-endian cells all the same.
            if (encoding := aggregate.input_type.int64_type.encoding).HasField("ordered_code_bytes"):
                encoding.big_endian_bytes.SetInParent()
            aggregate.state_type.CopyFrom(aggregate.input_type)
    return view


def _history_us(table: Message) -> int:
    """No retention period, or one of zero, turns the history off."""
    period = table.change_stream_config.retention_period
    history_us: int = period.seconds * 1_000_000 + period.nanos // 1000
    if history_us and not _DAY_US <= history_us <= 7 * _DAY_US:
        raise InvalidArgument("table.change_stream_config.retention_period must be from 1 to 7 days")
    return history_us


def _family(name: str, given: Message) -> pb.Family:
    if given.value_type.HasField("aggregate_type"):
        given.value_type.aggregate_type.ClearField("state_type")
    check_new_value_type(given.value_type.SerializeToString())
    return pb.Family(
        name=name, gc_rule=given.gc_rule.SerializeToString(), value_type=given.value_type.SerializeToString()
    )


def _changes(modification: Message) -> Iterator[pb.FamilyChange]:
    if modification.HasField("create"):
        yield pb.FamilyChange(kind=pb.FamilyChange.CREATE, family=_family(modification.id, modification.create))
    elif modification.HasField("update"):
        kinds = {"gc_rule": pb.FamilyChange.SET_GC_RULE, "value_type": pb.FamilyChange.SET_VALUE_TYPE}
        mask = modification.update_mask
        if any("." in path for path in mask.paths):
            raise InvalidArgument("update_mask must name gc_rule or value_type as a whole, not a part of one")
        for field in sorted(masked_fields(mask, kinds)) if mask.paths else ["gc_rule"]:
            masked = admin.ColumnFamily(**{field: getattr(modification.update, field)})
            yield pb.FamilyChange(kind=kinds[field], family=_family(modification.id, masked))
    elif modification.drop:
        yield pb.FamilyChange(kind=pb.FamilyChange.DROP, family=pb.Family(name=modification.id))
    else:
        raise InvalidArgument("each of modifications must create, update or drop")
