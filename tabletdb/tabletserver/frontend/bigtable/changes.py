"""The change streams of google.bigtable.v2.Bigtable. A partition is a tablet's rows."""

import contextlib
from collections.abc import Iterator, Sequence

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import READ
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument, TabletDBError
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.names import TableName
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.tasks import in_slices
from tabletdb.rpc.changes_cursor import ChangeCursor, Position, rows_of
from tabletdb.rpc.keyspace import ranges_of
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.changes.follower import ChangeSources, Follower, Following, require_history
from tabletdb.tabletserver.frontend import rights
from tabletdb.tabletserver.frontend.bigtable.fields import id_of
from tabletdb.tabletserver.frontend.bigtable.instances import Instances
from tabletdb.tabletserver.frontend.dispatcher import rpc

_Response = v2.ReadChangeStreamResponse
_Partitions = v2.GenerateInitialChangeStreamPartitionsResponse
_MAY_READ = rights.on_table("table_name", READ)
_HEARTBEAT_SECONDS, _SHORTEST_HEARTBEAT_SECONDS = 5.0, 0.02
_LONGEST_WAIT_SECONDS = 0.5
# Clients accept responses of 4 MiB.
_CHUNK_BYTES = MIB
_CHANGES_PER_SLICE = 25
_OUT_OF_RANGE = 11
_LATEST_US = 1 << 62


class ChangeStreams:
    def __init__(self, sources: ChangeSources, instances: Instances) -> None:
        self._sources = sources
        self._router = sources.router
        self._instances = instances

    @rpc(v2.GenerateInitialChangeStreamPartitionsRequest, _Partitions, _MAY_READ, streams=True)
    async def generate_initial_change_stream_partitions(self, request: Message, call: ServerCall) -> list[bytes]:
        partitions = await self._partitions(_table_of(request), RowRange(), call)
        return [_Partitions(partition=_partition(rows)).SerializeToString() for rows in partitions]

    @rpc(v2.ReadChangeStreamRequest, _Response, _MAY_READ, streams=True)
    async def read_change_stream(self, request: Message, call: ServerCall) -> Message:
        table, clock, heartbeat_seconds = _table_of(request), self._router.clock, _heartbeat_seconds(request)
        start = _start_of(request, clock.now_us())
        until_us = _micros(request.end_time) if request.HasField("end_time") else None
        if until_us is not None and request.HasField("start_time") and until_us < _micros(request.start_time):
            raise InvalidArgument("end_time must not be before start_time")
        following = Following(table, until_us, call.timeout, True, min(heartbeat_seconds / 2, 30))
        async with Follower(self._sources, following, call) as follower:
            stream = _Stream(await follower.check(start), await self._cluster_of(table), call)
            follower.start(stream.cursor)
            due = clock.monotonic() + heartbeat_seconds
            while not follower.is_finished:
                reads = await follower.take(min(due - clock.monotonic(), _LONGEST_WAIT_SECONDS))
                for read in reads:
                    await stream.send(read.page)
                    due = clock.monotonic() + heartbeat_seconds if read.page.changes else due
                is_outdated = any(read.tablet.rows != start.rows for read in reads)
                reads.clear()
                if is_outdated and (new := await self._partitions(table, start.rows, call)) != [start.rows]:
                    return stream.handover(new)
                if clock.monotonic() >= due:
                    await call.send([stream.heartbeat().SerializeToString()])
                    due = clock.monotonic() + heartbeat_seconds
        return _Response(close_stream={"status": {}})

    async def _partitions(self, table: str, rows: RowRange, call: ServerCall) -> list[RowRange]:
        """Those that have any of the rows. They leave no gap, even where no server tells of a tablet."""
        found = await self._router.locate(table, call.timeout)
        require_history(table, found.table)
        cuts = sorted({key for tablet in found.tablets for key in (tablet.start, tablet.end) if key})
        return [each for each in map(RowRange, [b"", *cuts], [*cuts, b""]) if each.intersect(rows)]

    async def _cluster_of(self, table: str) -> str:
        instance = table.rpartition("/tables/")[0]
        with contextlib.suppress(TabletDBError):  # A stream must not need a master.
            return id_of((await self._instances.clusters_of(instance, _LONGEST_WAIT_SECONDS))[0].name)
        return f"{id_of(instance)}-c1"


class _Stream:
    """The responses for one partition."""

    def __init__(self, cursor: ChangeCursor, cluster: str, call: ServerCall) -> None:
        self.cursor = cursor
        self._cluster = cluster
        self._call = call
        self._watermark_us = cursor.earliest_us - 1

    async def send(self, page: pb.ChangePage) -> None:
        rows = rows_of(page)
        async for changes in in_slices(page.changes, _CHANGES_PER_SLICE):
            responses: list[bytes] = []
            for change in changes:
                self._move(rows, Position.after(change))
                responses += self._responses_of(change)
            await self._call.send(responses)
        self._move(rows, Position.of(page.next))
        if rows == self.cursor.rows:
            self._watermark_us = max(self._watermark_us, page.watermark_us)

    def heartbeat(self) -> Message:
        response = _Response(heartbeat={"continuation_token": _token(self.cursor)})
        response.heartbeat.estimated_low_watermark.FromMicroseconds(self._watermark_us)
        return response

    def handover(self, partitions: list[RowRange]) -> Message:
        """Each new partition has a token for the rows that it takes from this one."""
        close = _Response.CloseStream(status={"code": _OUT_OF_RANGE, "message": "the partition was split or merged"})
        for partition in partitions:
            if rows := partition.intersect(self.cursor.rows):
                close.continuation_tokens.append(_token(self.cursor.within(rows)))
                close.new_partitions.append(_partition(partition))
        return _Response(close_stream=close)

    def _move(self, rows: RowRange, position: Position) -> None:
        self.cursor = self.cursor.moved(rows, position)
        self._watermark_us = max(self._watermark_us, self.cursor.earliest_us - 1)

    def _responses_of(self, change: pb.Change) -> Iterator[bytes]:
        kinds, response, size = _Response.DataChange, _Response(), 0
        part = response.data_change
        part.row_key, part.tiebreaker = change.row, change.ordinal
        part.commit_timestamp.FromMicroseconds(change.commit_us)
        if change.is_collected:
            part.type_ = kinds.GARBAGE_COLLECTION
        else:
            part.type_, part.source_cluster_id = kinds.USER, self._cluster
        for chunk, chunk_bytes in _chunks_of(change.mutations):
            # An unfinished value ends its message, since its chunk fills one.
            if size and size + chunk_bytes > _CHUNK_BYTES:
                yield response.SerializeToString()
                response, size = _Response(data_change={"type_": kinds.CONTINUATION}), 0
                part = response.data_change
            part.chunks.append(chunk)
            size += chunk_bytes
        part.done, part.token = True, self.cursor.token
        part.estimated_low_watermark.FromMicroseconds(self._watermark_us)
        yield response.SerializeToString()


def _chunks_of(mutations: Sequence[bytes]) -> Iterator[tuple[Message, int]]:
    """Each with about its size."""
    for serialized in mutations:
        chunk = _Response.MutationChunk()
        chunk.mutation.MergeFromString(serialized)
        if len(serialized) <= _CHUNK_BYTES or len(value := chunk.mutation.set_cell.value) <= _CHUNK_BYTES:
            yield chunk, len(serialized) + 8
            continue
        for offset in range(0, len(value), _CHUNK_BYTES):
            chunk.mutation.set_cell.value = piece = value[offset : offset + _CHUNK_BYTES]
            info = chunk.chunk_info
            info.chunked_value_size, info.chunked_value_offset = len(value), offset
            info.last_chunk = offset + len(piece) == len(value)
            yield chunk, len(piece)
            chunk = _Response.MutationChunk()


def _start_of(request: Message, now_us: int) -> ChangeCursor:
    rows = _rows_of(request.partition)
    if request.HasField("continuation_tokens"):
        return _joined(request.continuation_tokens.tokens, rows)
    if not request.HasField("start_time"):
        return ChangeCursor.at(rows, now_us)
    if (since_us := _micros(request.start_time) + bool(request.start_time.nanos % 1000)) > now_us + 1_000_000:
        raise InvalidArgument("start_time must not be in the future")
    return ChangeCursor.at(rows, max(since_us, 1))


def _joined(tokens: Sequence[Message], rows: RowRange) -> ChangeCursor:
    cursors = []
    for token in tokens:
        cursors.append(cursor := ChangeCursor.from_token(token.token))
        if cursor.rows != _rows_of(token.partition):
            raise InvalidArgument("a continuation token is not of the partition that is given with it")
    cursors.sort(key=lambda cursor: cursor.rows)
    starts, ends = [cursor.rows.start for cursor in cursors], [cursor.end for cursor in cursors]
    if not cursors or [*starts, rows.end] != [rows.start, *ends] or not all(starts[1:]):
        raise InvalidArgument("the continuation tokens must cover the partition exactly, with no gap or overlap")
    if len({(cursor.table_id, cursor.history_since_us) for cursor in cursors}) > 1:
        raise InvalidArgument("the continuation tokens are of different change streams")
    return cursors[-1]._replace(parts=tuple(part for cursor in cursors for part in cursor.parts))


def _heartbeat_seconds(request: Message) -> float:
    seconds = request.heartbeat_duration.seconds + request.heartbeat_duration.nanos / 1e9
    if seconds < 0:
        raise InvalidArgument("heartbeat_duration must not be negative")
    return float(max(seconds or _HEARTBEAT_SECONDS, _SHORTEST_HEARTBEAT_SECONDS))


def _table_of(request: Message) -> str:
    return str(TableName.parse(request.table_name))


def _rows_of(partition: Message) -> RowRange:
    if not (ranges := ranges_of(v2.RowSet(row_ranges=[partition.row_range]))):
        raise InvalidArgument("the partition has no rows")
    return ranges[0]


def _partition(rows: RowRange) -> Message:
    return v2.StreamPartition(row_range={"start_key_closed": rows.start, "end_key_open": rows.end})


def _token(cursor: ChangeCursor) -> Message:
    return v2.StreamContinuationToken(partition=_partition(cursor.rows), token=cursor.token)


def _micros(time: Message) -> int:
    return int(min(max(time.seconds * 1_000_000 + time.nanos // 1000, 0), _LATEST_US))
