"""Snapshots, restores and clones: new tables whose tablets name the files that a source has, or had."""

import copy

from tabletdb.master.admin.loads import Loads
from tabletdb.master.assignment.operations import Operations, Task
from tabletdb.master.metadata import bases, history, tables
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.metadata.loads import attaching
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotServed
from tabletdb.protocol.names import TableName
from tabletdb.protocol.replication import Role
from tabletdb.protocol.schema import ROW_KEY_SCHEMA
from tabletdb.protocol.steady_clock import LEAP_US, SteadyClock
from tabletdb.protocol.text import iso_time


class Clones:
    def __init__(self, catalog: Catalog, operations: Operations, loads: Loads, clock: SteadyClock) -> None:
        self._catalog = catalog
        self._operations = operations
        self._loads = loads
        self._clock = clock

    async def make(self, request: pb.CloneTableRequest) -> None:
        """The new table appears in one write."""
        if not tables.is_done(self._catalog, request.name, request.request_id):
            source = tables.writable_table(self._catalog, request.table)
            Role(source).check_readable()
            tables.check_name_is_free(self._catalog, request.name)
            await (self._of_past if request.HasField("at_us") else self._of_present)(source, request)

    async def _of_present(self, source: pb.Table, request: pb.CloneTableRequest) -> None:
        started_us = self._clock.now_us()
        if not TableName.parse(request.table).is_snapshot:
            # A tablet born from here on begins with everything that its parents had acknowledged.
            await self._operations.on_every_tablet(request.table, Task.CHECKPOINT, successors=False)

        def decide(catalog: Catalog) -> Change:
            contents = tables.contents_of(catalog, _current(catalog, source).name, started_us, self._clock.now_us())
            if any(attaching(catalog, source.id)):
                raise NotServed("the checkpoints hold only a part of a bulk load")
            return self._introduce(contents, request)

        with self._loads.commits_held(source.id):
            await self._loads.until_attached(source.id)
            await self._operations.add_table(decide)

    async def _of_past(self, source: pb.Table, request: pb.CloneTableRequest) -> None:
        at_us = request.at_us
        if TableName.parse(request.name).is_snapshot:
            raise InvalidArgument("only a table can be made of a past moment: clone one, and take a snapshot of that")
        _check_moment(source, at_us, self._clock.now_us())

        def current() -> pb.Table:
            table = _current(self._catalog, source)
            if table.history_since_us != source.history_since_us:
                raise FailedPrecondition(f"the history of {TableName.parse(source.name).id} was turned off meanwhile")
            return table

        def incomplete() -> list[pb.Tablet]:
            return [t for t in self._catalog.tablets_of(source.id) if not bases.is_complete(t, source, at_us)]

        def decide(catalog: Catalog) -> Change:
            table = current()
            if incomplete():
                return Change()
            _check_commit_times(catalog.tablets_of(table.id), self._clock.now_us())
            tablets = bases.tablets_at(catalog, table, at_us)
            if not tablets or at_us < history.horizon_us(table, self._clock.lasted_us()):
                raise _too_early(table, at_us, self._clock.now_us())
            contents = pb.BackupRecord(table=history.schema_at(catalog, table, at_us), tablets=tablets)
            size = sum(tablet.checkpoint.bytes for tablet in tablets)
            contents.table.origin.CopyFrom(pb.Origin(table=table.name, started_us=at_us, finished_us=at_us, bytes=size))
            return self._introduce(contents, request)

        # A tablet may be merged between its checkpoint and the write, which then decides nothing.
        while not await self._operations.add_table(decide):
            if tables.is_done(self._catalog, request.name, request.request_id):
                return
            await self._operations.persist(lambda: self._operations.checkpoint(current(), incomplete(), at_us))

    def _introduce(self, contents: pb.BackupRecord, request: pb.CloneTableRequest) -> Change:
        is_to_table = not TableName.parse(request.name).is_snapshot
        if is_to_table and (key_schema := contents.table.annotations.get(ROW_KEY_SCHEMA)):
            request = copy.copy(request)
            request.annotations[ROW_KEY_SCHEMA] = key_schema
        return tables.clone(self._catalog, contents, request, self._clock.now_us())


def _current(catalog: Catalog, source: pb.Table) -> pb.Table:
    if table := catalog.tables.get(source.id):
        return table
    raise FailedPrecondition(f"{TableName.parse(source.name).id} was dropped meanwhile")


def _check_moment(table: pb.Table, at_us: int, now_us: int) -> None:
    name = TableName.parse(table.name)
    if not table.history_us:
        remedy = "" if name.is_snapshot else ": turn it on with `alter --history`"
        raise FailedPrecondition(f"{name.kind} {name.id} keeps no history, so it cannot be cloned at a time{remedy}")
    if not table.history_kept_from_us:
        raise FailedPrecondition(f"the history of table {name.id} begins only once all its tablets are served")
    if at_us > now_us:
        raise InvalidArgument(f"{iso_time(at_us)} is in the future: the master's time is {iso_time(now_us)}")
    if at_us < history.earliest_us(table, now_us):
        raise _too_early(table, at_us, now_us)


def _check_commit_times(tablets: list[pb.Tablet], now_us: int) -> None:
    """Such a checkpoint looks complete for any moment, while changes made by then have later times."""
    for tablet in tablets:
        if (ahead_us := tablet.checkpoint.history.complete_us - now_us) > 2 * LEAP_US:
            raise FailedPrecondition(
                f"the commit times of tablet {tablet.id} are {ahead_us / 1e6:,.0f} s ahead, since a clock once was: "
                "until that has passed, its table can be cloned only as it is now"
            )


def _too_early(table: pb.Table, at_us: int, now_us: int) -> InvalidArgument:
    return InvalidArgument(
        f"the history of table {TableName.parse(table.name).id} does not reach back to {iso_time(at_us)}: "
        f"the earliest time kept is {iso_time(history.earliest_us(table, now_us))}"
    )
