"""The service google.bigtable.v2.Bigtable."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import timedelta
from functools import lru_cache

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument, NotFound, TabletDBError, Unimplemented
from tabletdb.protocol.limits import check_mutation_count, check_row_key
from tabletdb.protocol.names import TableName, ViewName
from tabletdb.protocol.ranges import RowRange, intersection
from tabletdb.protocol.subset import Subset, view_of
from tabletdb.protocol.text import brief
from tabletdb.rpc._divide import as_batch
from tabletdb.rpc.batch_write import write_rows
from tabletdb.rpc.framing import status_message
from tabletdb.rpc.keyspace import asked_for, ranges_of, row_set_of
from tabletdb.rpc.methods import Page
from tabletdb.rpc.router import Router
from tabletdb.rpc.scan import RowScan
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.frontend import rights
from tabletdb.tabletserver.frontend.admission import Admission
from tabletdb.tabletserver.frontend.bigtable.fields import INSTANCE, parts_of
from tabletdb.tabletserver.frontend.dispatcher import for_google, rpc

# With every entry failed, a response still fits the 4 MiB that clients accept.
_ENTRIES_PER_RESPONSE = 1000
_UNKNOWN = 2
_FULL_STATS = v2.ReadRowsRequest.REQUEST_STATS_FULL


class Data:
    def __init__(self, router: Router, admission: Admission) -> None:
        self._router = router
        self._admission = admission

    @rpc(v2.ReadRowsRequest, v2.ReadRowsResponse, rights.reader, streams=True)
    async def read_rows(self, request: Message, call: ServerCall) -> list[bytes]:
        stats = _ReadStats(self._router) if request.request_stats_view == _FULL_STATS else None
        (table, view), rows = _target_of(request), request.rows
        # Google's Python data client needs the key repeated inside a value, and the other clients refuse that.
        repeat_key = call.headers.get(b"x-goog-api-client", b"").find(b"-data") >= 0
        if len(keys := rows.row_keys) == 1 and not rows.row_ranges:
            read = pb.Call(request=call.request, repeat_key_inside_values=repeat_key, view=view)
            page = await self._router.read_row(table, keys[0], read, call.timeout)
            responses = self._responses_of(page, call, stats, had_room=False)
        else:
            if view:
                await self._confine(rows, ViewName(table, view), call.timeout)
            options = pb.Call(repeat_key_inside_values=repeat_key, view=view)
            with closing(scan := RowScan(self._router, table, request, call.timeout, options)):
                responses = await self._send_all_but_last(scan, call, stats)
        return [*responses, stats.response().SerializeToString()] if stats else responses

    async def _confine(self, rows: Message, view: ViewName, timeout: float) -> None:
        """Spare a scan with an open end the tablets outside its view. It is the tablets that enforce the view."""
        if (ranges := ranges_of(rows)) and not (ranges[0].start and ranges[-1].end):
            table = (await self._router.locate(view.table, timeout, limit=1)).table
            if inside := intersection(ranges, Subset(view_of(table, view.id)).rows):
                rows.CopyFrom(row_set_of(inside))

    async def _send_all_but_last(self, scan: RowScan, call: ServerCall, stats: "_ReadStats | None") -> list[bytes]:
        responses: list[bytes] = []
        while not scan.finished:
            if responses:
                if not self._admission.has_room_to_read_ahead:
                    scan.close()
                await call.send(responses)
                responses.clear()  # They are no longer counted.
            await self._admission.await_room_for_page(call)
            page = await scan.next()
            responses = self._responses_of(page, call, stats, had_room=True) if page else []
        return responses

    def _responses_of(self, page: Page, call: ServerCall, stats: "_ReadStats | None", *, had_room: bool) -> list[bytes]:
        self._admission.count_page(call, page.responses, had_room=had_room)
        summary, responses = page
        if stats:
            stats.count(summary)
        if len(responses) > 1 and b"grpc-go" in call.headers.get(b"user-agent", b""):
            # Google's Go client fails if a response ends inside a row. Only a page's last row can span several.
            start = 1 if summary.rows > 1 else 0
            responses[start:] = [b"".join(responses[start:])]
        # In a response of its own, since clients apply it before a response's chunks.
        if summary.resume_after and summary.resume_after != summary.last_row:
            responses.append(v2.ReadRowsResponse(last_scanned_row_key=summary.resume_after).SerializeToString())
        return responses

    @rpc(v2.SampleRowKeysRequest, v2.SampleRowKeysResponse, rights.reader, streams=True)
    async def sample_row_keys(self, request: Message, call: ServerCall) -> Message:
        (table, view), bounds = _target_of(request), request.row_range
        # At most one range.
        wanted = asked = ranges_of(v2.RowSet(row_ranges=[bounds]))
        last_key = bounds.end_key_closed or bounds.end_key_open
        found = await self._router.locate(table, call.timeout)
        if view:
            wanted = intersection(asked, Subset(view_of(found.table, view)).rows)
            if wanted and wanted[-1].end != asked[-1].end:
                last_key = wanted[-1].end
        offset = 0
        for tablet, rows in _parts(found.tablets, wanted):
            is_whole = rows == (tablet.start, tablet.end)
            offset += (tablet if is_whole else await self._router.sample(table, rows, 1, call.timeout, view)).bytes
            if rows.end not in (wanted[-1].end, last_key):
                await call.send([v2.SampleRowKeysResponse(row_key=rows.end, offset_bytes=offset).SerializeToString()])
        return v2.SampleRowKeysResponse(row_key=last_key, offset_bytes=offset)

    @rpc(v2.MutateRowRequest, v2.MutateRowResponse, rights.writer)
    async def mutate_row(self, request: Message, call: ServerCall) -> list[bytes]:
        (table, view), row, batch, call.request = _target_of(request), request.row_key, as_batch(call.request), b""
        writing = self._router.write_row(table, row, pb.Call.MUTATE_ROWS, batch, call.timeout, view)
        del request, batch  # Each copy of a large value counts.
        await writing
        return [b""]

    @rpc(v2.MutateRowsRequest, v2.MutateRowsResponse, rights.writer, streams=True)
    async def mutate_rows(self, request: Message, call: ServerCall) -> list[bytes]:
        (table, view), count, mutations = _target_of(request), len(request.entries), 0
        # No one tablet sees the whole request.
        check_mutation_count(count, "entries")
        for entry in request.entries:
            check_row_key(entry.row_key)
            if not (entry_mutations := len(entry.mutations)):
                raise InvalidArgument(f"No mutations provided for row {brief(entry.row_key)}")
            mutations += entry_mutations
        check_mutation_count(mutations)
        writing, call.request = write_rows(self._router, table, call.request, call.timeout, view), b""
        request = entry = None  # Each copy of a large value counts.
        errors = dict(await writing)
        response = b""
        for start in range(0, count, _ENTRIES_PER_RESPONSE):
            if response:
                await call.send([response])
            entries = range(start, min(start + _ENTRIES_PER_RESPONSE, count))
            response = _outcomes(entries, errors) if errors else _successes(entries)
        return [response]

    @rpc(v2.CheckAndMutateRowRequest, v2.CheckAndMutateRowResponse, rights.writer)
    async def check_and_mutate_row(self, request: Message, call: ServerCall) -> list[bytes]:
        return await self._write_row(pb.Call.CHECK_AND_MUTATE_ROW, request, call)

    @rpc(v2.ReadModifyWriteRowRequest, v2.ReadModifyWriteRowResponse, rights.writer)
    async def read_modify_write_row(self, request: Message, call: ServerCall) -> list[bytes]:
        return await self._write_row(pb.Call.READ_MODIFY_WRITE_ROW, request, call)

    @rpc(v2.PingAndWarmRequest, v2.PingAndWarmResponse, rights.any_token)
    async def ping_and_warm(self, request: Message, call: ServerCall) -> list[bytes]:
        parts_of(request.name, INSTANCE, "name")
        return [b""]

    async def _write_row(self, method: "pb.Call.Method", request: Message, call: ServerCall) -> list[bytes]:
        (table, view), row = _target_of(request), request.row_key
        return [(await self._router.write_row(table, row, method, call.request, call.timeout, view)).response]


class _ReadStats:
    def __init__(self, router: Router) -> None:
        self._clock = router.clock
        self._started = self._clock.monotonic()
        self._counts = v2.ReadIterationStats()

    def count(self, page: pb.Page) -> None:
        self._counts.rows_seen_count += page.rows_seen
        self._counts.rows_returned_count += page.rows
        self._counts.cells_seen_count += page.cells_seen
        self._counts.cells_returned_count += page.cells

    def response(self) -> Message:
        latency = timedelta(seconds=self._clock.monotonic() - self._started)
        view = {"read_iteration_stats": self._counts, "request_latency_stats": {"frontend_server_latency": latency}}
        return v2.ReadRowsResponse(request_stats={"full_read_stats_view": view})


def _parts(tablets: Sequence[pb.Location], ranges: list[RowRange]) -> Iterator[tuple[pb.Location, RowRange]]:
    """Each range, cut at the tablets' bounds."""
    for rows in ranges:
        for tablet in asked_for(tablets, pb.LocateRequest(key=rows.start)):
            if b"" < rows.end <= tablet.start:
                break
            if part := rows.intersect(RowRange(tablet.start, tablet.end)):
                yield tablet, part


def _target_of(request: Message) -> ViewName:
    if any(names := (request.table_name, request.authorized_view_name)):
        return _checked(*names)
    if getattr(request, "materialized_view_name", ""):
        raise Unimplemented("materialized views are not supported: give a table_name")
    raise InvalidArgument("table_name is missing")


@lru_cache(maxsize=1024)
def _checked(table_name: str, view_name: str) -> ViewName:
    if table_name and view_name:
        raise InvalidArgument("give table_name or authorized_view_name, not both")
    name = ViewName.parse(view_name) if view_name else ViewName(str(TableName.parse(table_name)))
    if view_name and TableName.parse(name.table).is_metadata:
        raise NotFound("METADATA has no authorized views")
    return name


@lru_cache(maxsize=256)
def _successes(entries: range) -> bytes:
    return _outcomes(entries, {})


def _outcomes(entries: range, errors: dict[int, TabletDBError]) -> bytes:
    response = v2.MutateRowsResponse()
    for index in entries:
        code, message = (for_google(errors[index]).code, status_message(errors[index])) if index in errors else (0, "")
        # Google's classic Python client retries an INTERNAL entry until its deadline.
        response.entries.add(
            index=index, status={"code": _UNKNOWN if code == TabletDBError.code else code, "message": message}
        )
    serialized: bytes = response.SerializeToString()
    return serialized
