"""A connection to a cluster and its admin calls, for asyncio. `blocking` offers the same without it."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Unpack

from tabletdb.client.backups import BackupInfo, warn_of_age_rules
from tabletdb.client.catalog import (
    DroppedTableInfo,
    Families,
    Family,
    History,
    TableInfo,
    TabletInfo,
    family_messages,
    group_changes,
    history_micros,
    rule_changes,
)
from tabletdb.client.compare import CompareOptions, Comparison, compare_with_peer
from tabletdb.client.connection import LONG_WORK_SECONDS, parse_addresses
from tabletdb.client.middle import middle_key
from tabletdb.client.peer import peer_credentials
from tabletdb.client.query import Result
from tabletdb.client.query_values import query_request
from tabletdb.client.replication import ReplicationCalls
from tabletdb.client.table import Table
from tabletdb.client.tokens import TokenInfo, new_token
from tabletdb.client.values import Text, listed, row_key, to_micros, whole_number
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import ADMIN, READ, WRITE
from tabletdb.protocol.errors import AlreadyExists, NotFound, PermissionDenied
from tabletdb.protocol.names import TableName

DEFAULT_TIMEOUT = 30.0

_SECONDS_PER_SPLIT = 1.0


class Client(ReplicationCalls):
    """Calls that change something return once the change is complete."""

    def table(self, name: str) -> Table:
        """A handle, made without asking the cluster. "METADATA" shows the master's records."""
        return Table(self._session, self._name(name, is_snapshot=False))

    def snapshot(self, name: str) -> Table:
        """A handle for reading a snapshot."""
        return Table(self._session, self._name(name, is_snapshot=True))

    def sql(self, query: str, /, **parameters: Any) -> Result:
        """A query in GoogleSQL, with the values of its @names. Iterate over the result, or convert it."""
        request = query_request(query, parameters, "the query")
        request.instance_name = self._instance_name
        return Result(self._session, request)

    async def create_view(self, name: str, query: str, *, replace: bool = False) -> None:
        """Give a query a name, which other queries can select from."""
        view = pb.View(name=self._view_name(name), query=query_request(query, {}, "the query").query)
        await self._admin("CreateView", pb.ViewRequest(view=view, replace=replace))

    async def views(self) -> dict[str, str]:
        """Each view's query, by name."""
        found = await self._admin("ListViews", pb.ListRequest(prefix=self._instance_name))
        return {view.name.rpartition("/")[2]: view.query for view in found.views}

    async def drop_view(self, name: str) -> None:
        await self._admin("DropView", pb.ViewRequest(view=pb.View(name=self._view_name(name))))

    async def create_table(
        self,
        name: str,
        families: Families = (),
        splits: Iterable[Text] = (),
        *,
        max_versions: int | None = None,
        max_age: timedelta | None = None,
        deletion_protection: bool = False,
        history: History | None = None,
        exist_ok: bool = False,
    ) -> Table:
        """`families` is a list of names, which share `max_versions` and `max_age`, or maps each name to a Family."""
        table = pb.Table(
            name=self._table_name(name),
            families=family_messages(families, Family(max_versions, max_age)),
            deletion_protection=deletion_protection,
            history_us=None if history is None else history_micros(history),
        )
        keys = sorted({row_key(key) for key in listed(splits)})
        try:
            await self._admin(
                "CreateTable", pb.CreateTableRequest(table=table, splits=keys), _SECONDS_PER_SPLIT * len(keys)
            )
        except AlreadyExists:
            if not exist_ok:
                raise
        return self._new_table(name)

    async def tables(self) -> list[str]:
        return [TableName.parse(table.name).id for table in await self._list(is_snapshot=False)]

    async def describe_tables(self) -> list[TableInfo]:
        return [await self._described(table) for table in await self._list(is_snapshot=False)]

    async def describe(self, table: str) -> TableInfo:
        return await self._described(await self._admin("GetTable", pb.TableRequest(table=self._table_name(table))))

    async def alter_table(
        self,
        table: str,
        *,
        add: Families = (),
        rules: Mapping[str, Family] | None = None,
        groups: Mapping[str, str | None] | None = None,
        drop: str | Iterable[str] = (),
        deletion_protection: bool | None = None,
        history: History | None = None,
    ) -> TableInfo:
        """Drop families with their cells, add families and replace families' rules: in that order, all or none.

        `groups` moves each family to a locality group, or with "" or None to the default one.
        To change one limit and keep the rest of a rule, give `describe(table).families[name].with_limits(...)`.
        `history=False` discards the table's history, and keeps no more.
        """
        kinds = (pb.FamilyChange.DROP, drop), (pb.FamilyChange.CREATE, add)
        changes = [
            pb.FamilyChange(kind=kind, family=f) for kind, given in kinds for f in family_messages(given, Family())
        ]
        changes += rule_changes(rules or {}) + group_changes(groups or {})
        name = self._table_name(table)
        request = pb.AlterTableRequest(table=name, changes=changes, deletion_protection=deletion_protection)
        if history is not None:
            request.history_us = history_micros(history)
        # A history begins with a checkpoint of each tablet.
        altered = await self._admin("AlterTable", request, LONG_WORK_SECONDS if history else 0.0)
        self._forget(name)
        return await self._described(altered)

    async def drop_table(self, name: str, *, missing_ok: bool = False, purge: bool = False) -> None:
        """`undrop_table` can bring it back for a day. `purge` is for good, and takes its dropped namesakes too."""
        await self._drop(pb.DropTableRequest(table=self._table_name(name), purge=purge), missing_ok)

    async def dropped_tables(self) -> list[DroppedTableInfo]:
        """Those that can be brought back, by name and then the latest first."""
        found = await self._admin("ListDroppedTables", pb.ListRequest(prefix=self._prefix()))
        return [DroppedTableInfo.of(table) for table in found.tables]

    async def undrop_table(self, table: str, new: str | None = None) -> Table:
        """Bring back the latest dropped table of this name, under the name `new` if that is given."""
        new = table if new is None else new
        request = pb.UndropTableRequest(table=self._table_name(table), name=self._table_name(new))
        await self._admin("UndropTable", request, LONG_WORK_SECONDS)
        return self._new_table(new)

    async def purge_dropped(self, name: str, *, missing_ok: bool = False) -> None:
        """Free the dropped tables of this name for good. A table that has the name now stays."""
        await self._drop(pb.DropTableRequest(table=self._table_name(name), purge=True, only_dropped=True), missing_ok)

    async def clone_table(
        self, table: str, new: str, at: datetime | None = None, *, without_age_rules: bool = False
    ) -> Table:
        """A copy that shares the table's files: as it is now, or as it was `at` a moment in its history."""
        at_us = None if at is None else to_micros(at, "at")
        request = pb.CloneTableRequest(
            table=self._table_name(table), name=self._table_name(new), at_us=at_us, without_age_rules=without_age_rules
        )
        await self._admin("CloneTable", request, LONG_WORK_SECONDS)
        return self._new_table(new)

    async def rename_table(self, table: str, new: str, replace: bool = False) -> Table:
        """With `replace`, a table that has the name `new` is dropped in the same step."""
        request = pb.RenameTableRequest(table=self._table_name(table), name=self._table_name(new), replace=replace)
        await self._admin("RenameTable", request, LONG_WORK_SECONDS)
        self._forget(request.table)
        return self._new_table(new)

    async def tablets(self, table: str) -> list[TabletInfo]:
        """In key order."""
        found = await self._admin("ListTablets", pb.TableRequest(table=self._table_name(table)))
        return [TabletInfo.of(tablet) for tablet in found.tablets]

    async def servers(self) -> list[pb.ServerInfo]:
        """The live tablet servers."""
        return list((await self._admin("ListServers", pb.Empty())).servers)

    async def lost_servers(self) -> list[pb.ServerLoss]:
        """The latest tablet servers that died or were replaced, oldest first."""
        return list((await self._admin("ListServers", pb.Empty())).losses)

    async def split(self, table: str, key: Text | None = None) -> bytes:
        """Make `key` the start of a tablet, and return it. By default it is the middle of the largest tablet."""
        start = await middle_key(self.table(table)) if key is None else row_key(key)
        await self._change_tablet("Split", table, start)
        return start

    async def merge(self, table: str, key: Text) -> None:
        """Remove the tablet boundary at `key`."""
        await self._change_tablet("Merge", table, row_key(key))

    async def move(self, table: str, key: Text, address: str) -> None:
        """Move the tablet that holds `key`, or the first if it is empty, to the server at `address`."""
        await self._change_tablet("Move", table, row_key(key) if key else b"", address)

    async def repair(self, table: str, key: Text) -> None:
        """Reopen the damaged tablet that holds `key`, giving up whatever fails its checksum."""
        await self._change_tablet("Repair", table, row_key(key) if key else b"")

    async def compact(self, table: str) -> None:
        await self._admin("Compact", pb.TableRequest(table=self._table_name(table)), LONG_WORK_SECONDS)

    async def balance(self) -> int:
        """Spread tablets evenly, and count the moves."""
        return int((await self._admin("Balance", pb.Empty(), LONG_WORK_SECONDS)).moves)

    async def drain(self, address: str) -> None:
        """Move every tablet off a server, and give it no more."""
        await self._admin("Drain", pb.DrainRequest(address=address, drained=True), LONG_WORK_SECONDS)

    async def undrain(self, address: str) -> None:
        await self._admin("Drain", pb.DrainRequest(address=address, drained=False))

    async def verify(self) -> pb.VerifyResponse:
        """Check coverage, ownership and every file's checksum. All is well if `problems` is empty."""
        report: pb.VerifyResponse = await self._admin("Verify", pb.Empty(), LONG_WORK_SECONDS)
        return report

    async def create_snapshot(self, table: str, name: str, *, expires: datetime | None = None) -> TableInfo:
        request = pb.CloneTableRequest(
            table=self._table_name(table),
            name=self._snapshot_name(name),
            expires_us=0 if expires is None else max(to_micros(expires, "expires"), 1),
        )
        return TableInfo.of(await self._admin("CloneTable", request, LONG_WORK_SECONDS))

    async def snapshots(self) -> list[TableInfo]:
        return [TableInfo.of(snapshot) for snapshot in await self._list(is_snapshot=True)]

    async def delete_snapshot(self, name: str, *, missing_ok: bool = False) -> None:
        await self._drop(pb.DropTableRequest(table=self._snapshot_name(name)), missing_ok)

    async def restore_snapshot(self, snapshot: str, table: str, *, without_age_rules: bool = False) -> Table:
        """Make a new table from a snapshot. `without_age_rules` keeps cells that have since grown too old."""
        request = pb.CloneTableRequest(
            table=self._snapshot_name(snapshot), name=self._table_name(table), without_age_rules=without_age_rules
        )
        return self._restored(await self._admin("CloneTable", request, LONG_WORK_SECONDS))

    async def backup(
        self, name: str, url: str, *, snapshot: bool = False, keep: int | None = None
    ) -> pb.BackupResponse:
        """Copy a table, or a snapshot, to a store URL as the servers see it. Then prune all but the newest `keep`."""
        keep = None if keep is None else whole_number(keep, "keep", 1)
        request = pb.BackupRequest(table=str(self._name(name, is_snapshot=snapshot)), url=url, keep=keep)
        report: pb.BackupResponse = await self._admin("Backup", request, LONG_WORK_SECONDS)
        return report

    async def backups(self, url: str) -> list[BackupInfo]:
        """Oldest first."""
        found = await self._admin("ListBackups", pb.ListBackupsRequest(url=url), LONG_WORK_SECONDS)
        return [BackupInfo.of(backup) for backup in found.backups]

    async def restore_backup(
        self, url: str, table: str, at: datetime | None = None, *, without_age_rules: bool = False
    ) -> Table:
        """Make a new table from the newest backup, or the newest that was made by `at`."""
        request = pb.RestoreBackupRequest(url=url, name=self._table_name(table), without_age_rules=without_age_rules)
        if at is not None:
            request.at_us = to_micros(at, "at")
        return self._restored(await self._admin("RestoreBackup", request, LONG_WORK_SECONDS))

    async def compare(
        self,
        table: str,
        address: str | Iterable[str],
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        *,
        peer_table: str | None = None,
        **options: Unpack[CompareOptions],
    ) -> Comparison:
        """Find the rows that differ in the cluster at `address`, whose `token` and `ca` these are."""
        names = self._table_name(table), self._table_name(table if peer_table is None else peer_table)
        addresses = parse_addresses(address or "")
        return await compare_with_peer(self._session, *names, addresses, peer_credentials(token, ca), options)

    async def create_token(
        self,
        name: str,
        *,
        read: str | Iterable[str] = (),
        write: str | Iterable[str] = (),
        admin: str | Iterable[str] = (),
        labels: str | Iterable[str] = (),
    ) -> str:
        """Grant rights on each "TABLE", "TABLE:FAMILY", "TABLE/AUTHORIZED_VIEW" or "*".

        It sees the cells whose visibility `labels` satisfy. The cluster never learns the secret that is returned.
        """
        secret, token = new_token(name, {READ: read, WRITE: write, ADMIN: admin}, labels, self._table_name)
        await self._admin("CreateToken", token)
        return secret

    async def tokens(self) -> list[TokenInfo]:
        return [TokenInfo.of(token, self._prefix()) for token in (await self._admin("ListTokens", pb.Empty())).tokens]

    async def revoke_token(self, name: str) -> None:
        await self._admin("RevokeToken", pb.RevokeTokenRequest(name=name))

    async def _list(self, *, is_snapshot: bool) -> list[pb.Table]:
        return list((await self._admin("ListTables", pb.ListRequest(prefix=self._prefix(is_snapshot)))).tables)

    async def _described(self, table: pb.Table) -> TableInfo:
        if table.history_us:
            with suppress(PermissionDenied, NotFound):
                found = await self._admin("ListTablets", pb.TableRequest(table=table.name))
                return TableInfo.of(table, sum(tablet.history_bytes for tablet in found.tablets))
        return TableInfo.of(table)

    async def _drop(self, request: pb.DropTableRequest, missing_ok: bool) -> None:
        try:
            await self._admin("DropTable", request, LONG_WORK_SECONDS)
        except NotFound:
            if not missing_ok:
                raise
        self._forget(request.table)

    async def _change_tablet(self, method: str, table: str, key: bytes, address: str = "") -> None:
        request = pb.TabletRequest(table=self._table_name(table), key=key, address=address)
        await self._admin(method, request, LONG_WORK_SECONDS)

    def _restored(self, table: pb.Table) -> Table:
        handle = self._new_table(TableName.parse(table.name).id)
        warn_of_age_rules(table)
        return handle

    def _new_table(self, name: str) -> Table:
        self._forget(self._table_name(name))
        return self.table(name)
