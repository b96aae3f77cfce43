"""The calls of google.bigtable.admin.v2.BigtableTableAdmin that concern backups.

The backup with id B, in whichever cluster, is the instance's snapshot B.
"""

from google.longrunning.operations_pb2 import Operation
from google.protobuf.empty_pb2 import Empty
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.unknown_fields import UnknownFieldSet

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import ADMIN
from tabletdb.protocol.bigtable import Message, admin
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotFound
from tabletdb.protocol.names import TableName
from tabletdb.protocol.schema import parse
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.frontend import rights
from tabletdb.tabletserver.frontend.bigtable.backup_query import select_backups
from tabletdb.tabletserver.frontend.bigtable.fields import (
    ALL,
    BACKUP,
    CLUSTER,
    apply_mask,
    id_of,
    instance_of,
    microseconds,
    page_of,
    parts_of,
    table_name,
    timestamp,
)
from tabletdb.tabletserver.frontend.bigtable.instances import Instances
from tabletdb.tabletserver.frontend.bigtable.operations import Operations
from tabletdb.tabletserver.frontend.bigtable.records import AskMaster
from tabletdb.tabletserver.frontend.bigtable.tables import annotations_of, check_settings, new_table_name, schema_view
from tabletdb.tabletserver.frontend.dispatcher import rpc

# The annotation of a snapshot made through these calls: a Backup with the fields that a snapshot lacks.
_DETAILS = "bigtable.backup"
_HOUR_US = 3600 * 1_000_000
# So that "six hours from now" is still accepted when it arrives.
_GRACE_US = 60 * 1_000_000


class Backups:
    def __init__(self, ask_master: AskMaster, instances: Instances, operations: Operations, clock: Clock) -> None:
        self._ask_master = ask_master
        self._instances = instances
        self._operations = operations
        self._clock = clock

    @rpc(admin.CreateBackupRequest, Operation, rights.on_table("backup.source_table", ADMIN))
    async def create_backup(self, request: Message, call: ServerCall) -> Message:
        given = request.backup
        source = table_name(given.source_table, "backup.source_table")
        details = admin.Backup(name=_new_name(request), backup_type=given.backup_type)
        if instance_of(source) != instance_of(details.name):
            raise InvalidArgument("backup.source_table must be in the same instance as the backup")
        if given.HasField("hot_to_standard_time"):
            details.hot_to_standard_time.CopyFrom(given.hot_to_standard_time)
        backup = await self._take(source, details, _expiry(given, self._clock.now_us(), 90), call)
        metadata = admin.CreateBackupMetadata(
            name=backup.name, source_table=source, start_time=backup.start_time, end_time=backup.end_time
        )
        return await self._operations.finished(backup, metadata, call.timeout)

    @rpc(admin.CopyBackupRequest, Operation, rights.admin_of_some)
    async def copy_backup(self, request: Message, call: ServerCall) -> Message:
        source = await self._find(request.source_backup, "source_backup", call)
        if source.source_backup:
            raise FailedPrecondition("source_backup is itself a copy, and cannot be copied")
        details = admin.Backup(name=_new_name(request), source_backup=source.name)
        expires_us = _expiry(request, self._clock.now_us(), 30)
        backup = await self._take(_snapshot_name(source.name), details, expires_us, call)
        metadata = admin.CopyBackupMetadata(
            name=backup.name, source_backup_info=_info(source), progress={"progress_percent": 100}
        )
        return await self._operations.finished(backup, metadata, call.timeout)

    @rpc(admin.GetBackupRequest, admin.Backup, rights.any_token)
    async def get_backup(self, request: Message, call: ServerCall) -> Message:
        return await self._find(request.name, "name", call)

    @rpc(admin.ListBackupsRequest, admin.ListBackupsResponse, rights.any_token)
    async def list_backups(self, request: Message, call: ServerCall) -> Message:
        *_, cluster_id = parts_of(request.parent, CLUSTER, "parent")
        instance, cluster = instance_of(request.parent), request.parent
        if cluster_id == ALL:
            cluster = (await self._instances.clusters_of(instance, call.timeout))[0].name
        found = await self._ask_master("ListTables", pb.ListRequest(prefix=f"{instance}/snapshots/"), call.timeout)
        backups = [_backup(table, f"{cluster}/backups/{id_of(table.name)}") for table in found.tables]
        backups = [backup for backup in backups if cluster_id == ALL or backup.name.startswith(f"{cluster}/")]
        page, token = page_of(select_backups(backups, request.filter, request.order_by), request, by_name=False)
        return admin.ListBackupsResponse(backups=page, next_page_token=token)

    @rpc(admin.UpdateBackupRequest, admin.Backup, rights.admin_of_some)
    async def update_backup(self, request: Message, call: ServerCall) -> Message:
        backup = await self._find(request.backup.name, "backup.name", call)
        apply_mask(request.update_mask, request.backup, backup, ("expire_time", "hot_to_standard_time"))
        alter = pb.AlterTableRequest(
            table=_snapshot_name(backup.name), annotations={_DETAILS: backup.SerializeToString()}
        )
        if any(path.startswith("expire_time") for path in request.update_mask.paths):
            alter.expires_us = _expiry(backup, microseconds(backup.start_time), 90)
        return _backup(await self._ask_master("AlterTable", alter, call.timeout), backup.name)

    @rpc(admin.DeleteBackupRequest, Empty, rights.admin_of_some)
    async def delete_backup(self, request: Message, call: ServerCall) -> Message:
        backup = await self.get_backup(request, call)
        await self._ask_master("DropTable", pb.DropTableRequest(table=_snapshot_name(backup.name)), call.timeout)
        return Empty()

    @rpc(admin.RestoreTableRequest, Operation, rights.admin_of_new_table)
    async def restore_table(self, request: Message, call: ServerCall) -> Message:
        wanted = _restored_settings(request)
        policy = ["automated_backup_policy"] if wanted.automated_backup_policy.ByteSize() else []
        check_settings(wanted, policy)
        backup = await self._find(request.backup, "backup", call)
        source = {"source_type": "BACKUP", "backup_info": _info(backup)}
        clone = pb.CloneTableRequest(
            table=_snapshot_name(backup.name),
            name=new_table_name(request),
            # The request has no say in this, and an age rule could empty the table as it is restored.
            without_age_rules=True,
            annotations=annotations_of(admin.Table(restore_info=source), ["restore_info"])
            | annotations_of(wanted, policy),
        )
        table = schema_view(await self._ask_master("CloneTable", clone, call.timeout))
        if wanted.deletion_protection:
            protect = pb.AlterTableRequest(table=table.name, deletion_protection=True)
            table = schema_view(await self._ask_master("AlterTable", protect, call.timeout))
        metadata = admin.RestoreTableMetadata(name=table.name, progress={"progress_percent": 100}, **source)
        return await self._operations.finished(table, metadata, call.timeout)

    async def _take(self, source: str, details: Message, expires_us: int, call: ServerCall) -> Message:
        clone = pb.CloneTableRequest(
            table=source,
            name=_snapshot_name(details.name),
            expires_us=expires_us,
            annotations={_DETAILS: details.SerializeToString()},
        )
        return _backup(await self._ask_master("CloneTable", clone, call.timeout), details.name)

    async def _find(self, name: str, field: str, call: ServerCall) -> Message:
        parts_of(name, BACKUP, field)
        snapshot = await self._ask_master("GetTable", pb.TableRequest(table=_snapshot_name(name)), call.timeout)
        backup = _backup(snapshot, name)
        if backup.name != name:
            raise NotFound(f"no backup {name}; there is {backup.name}")
        return backup


def _restored_settings(request: Message) -> Message:
    """Its `table` and `update_mask` are read by number, as the older of Google's packages lack them."""
    given, mask, wanted = admin.Table(), FieldMask(), admin.Table()
    parts: dict[int, Message] = {5: given, 6: mask}
    fields: Message = UnknownFieldSet(Empty.FromString(request.SerializeToString()))
    for field in fields:
        if (part := parts.get(field.field_number)) is not None and isinstance(field.data, bytes):
            part.MergeFrom(parse(type(part), field.data, "the RestoreTableRequest"))
    if mask.paths:
        apply_mask(mask, given, wanted, ("deletion_protection", "automated_backup_policy"))
    return wanted


def _new_name(request: Message) -> str:
    parts_of(request.parent, CLUSTER, "parent")
    name = f"{request.parent}/backups/{request.backup_id}"
    parts_of(name, BACKUP, "backup_id")
    return name


def _snapshot_name(backup_name: str) -> str:
    return str(TableName.parse(f"{instance_of(backup_name)}/snapshots/{id_of(backup_name)}"))


def _backup(snapshot: pb.Table, default_name: str) -> Message:
    """A snapshot that was not made as a backup shows in every cluster."""
    backup = admin.Backup.FromString(snapshot.annotations.get(_DETAILS, b""))
    if not backup.name or _snapshot_name(backup.name) != snapshot.name:
        backup = admin.Backup(name=default_name)
    origin = snapshot.origin
    backup.source_table, backup.size_bytes, backup.state = origin.table, origin.bytes, backup.READY
    backup.backup_type = backup.backup_type or backup.STANDARD
    # Google's Go client crashes without it.
    backup.encryption_info.SetInParent()
    backup.start_time.CopyFrom(timestamp(origin.started_us))
    backup.end_time.CopyFrom(timestamp(origin.finished_us))
    if snapshot.expires_us:
        backup.expire_time.CopyFrom(timestamp(snapshot.expires_us))
    return backup


def _info(backup: Message) -> Message:
    return admin.BackupInfo(
        backup=backup.name,
        start_time=backup.start_time,
        end_time=backup.end_time,
        source_table=backup.source_table,
        source_backup=backup.source_backup,
    )


def _expiry(holder: Message, created_us: int, most_days: int) -> int:
    expires_us = microseconds(holder.expire_time)
    if not 6 * _HOUR_US - _GRACE_US <= expires_us - created_us <= most_days * 24 * _HOUR_US + _GRACE_US:
        raise InvalidArgument(f"expire_time must be from 6 hours to {most_days} days after the backup is made")
    return expires_us
