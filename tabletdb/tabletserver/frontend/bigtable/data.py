"""The service google.bigtable.v2.Bigtable."""

from contextlib import closing
from functools import lru_cache

from google.protobuf.duration_pb2 import Duration

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument, TabletDBError, Unimplemented
from tabletdb.protocol.limits import check_mutation_count, check_row_key
from tabletdb.protocol.names import TableName
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.text import brief
from tabletdb.rpc.batch_write import write_rows
from tabletdb.rpc.framing import status_message
from tabletdb.rpc.keyspace import ranges_of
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
        table, keys = _table_of(request), request.rows.row_keys
        # Google's Python data client needs the key repeated inside a value, and the other clients refuse that.
        repeat_key = b"-data" in call.headers.get(b"x-goog-api-client", b"")
        if len(keys) == 1 and not request.rows.row_ranges:
            read = pb.Call(request=call.request, repeat_key_inside_values=repeat_key)
            page = await self._router.read_row(table, keys[0], read, call.timeout)
            responses = self._responses_of(page, call, stats, had_room=False)
        else:
            scan = RowScan(self._router, table, request, call.timeout, pb.Call(repeat_key_inside_values=repeat_key))
            with closing(scan):
                responses = await self._send_all_but_last(scan, call, stats)
        return [*responses, stats.response().SerializeToString()] if stats else responses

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
        table, bounds = _table_of(request), request.row_range
        # At most one range.
        wanted = ranges_of(v2.RowSet(row_ranges=[bounds]))
        last_key = bounds.end_key_closed or bounds.end_key_open
        offset = 0
        for tablet in (await self._router.locate(table, call.timeout)).tablets:
            held = RowRange(tablet.start, tablet.end)
            if wanted and (rows := held.intersect(wanted[0])):
                part = tablet if rows == held else await self._router.sample(table, rows, 1, call.timeout)
                offset += part.bytes
                if rows.end not in (wanted[0].end, last_key):
                    sample = v2.SampleRowKeysResponse(row_key=rows.end, offset_bytes=offset)
                    await call.send([sample.SerializeToString()])
        return v2.SampleRowKeysResponse(row_key=last_key, offset_bytes=offset)

    @rpc(v2.MutateRowRequest, v2.MutateRowResponse, rights.writer)
    async def mutate_row(self, request: Message, call: ServerCall) -> bytes:
        batch = v2.MutateRowsRequest()
        entry = batch.entries.add(row_key=request.row_key, mutations=request.mutations)
        if request.HasField("idempotency"):
            entry.idempotency.CopyFrom(request.idempotency)
        table, row, call.request = _table_of(request), request.row_key, b""
        del request, entry  # Each copy of a large value counts.
        writing = self._router.write_row(table, row, pb.Call.MUTATE_ROWS, batch.SerializeToString(), call.timeout)
        del batch
        await writing
        return b""

    @rpc(v2.MutateRowsRequest, v2.MutateRowsResponse, rights.writer, streams=True)
    async def mutate_rows(self, request: Message, call: ServerCall) -> bytes:
        table, count, mutations = _table_of(request), len(request.entries), 0
        # No one tablet sees the whole request.
        check_mutation_count(count, "entries")
        for entry in request.entries:
            check_row_key(entry.row_key)
            if not (entry_mutations := len(entry.mutations)):
                raise InvalidArgument(f"No mutations provided for row {brief(entry.row_key)}")
            mutations += entry_mutations
        check_mutation_count(mutations)
        writing, call.request = write_rows(self._router, table, call.request, call.timeout), b""
        request = entry = None  # Each copy of a large value counts.
        errors = dict(await writing)
        response = b""
        for start in range(0, count, _ENTRIES_PER_RESPONSE):
            if response:
                await call.send([response])
            entries = range(start, min(start + _ENTRIES_PER_RESPONSE, count))
            response = _outcomes(entries, errors) if errors else _successes(entries)
        return response

    @rpc(v2.CheckAndMutateRowRequest, v2.CheckAndMutateRowResponse, rights.writer)
    async def check_and_mutate_row(self, request: Message, call: ServerCall) -> bytes:
        return await self._write_row(pb.Call.CHECK_AND_MUTATE_ROW, request, call)

    @rpc(v2.ReadModifyWriteRowRequest, v2.ReadModifyWriteRowResponse, rights.writer)
    async def read_modify_write_row(self, request: Message, call: ServerCall) -> bytes:
        return await self._write_row(pb.Call.READ_MODIFY_WRITE_ROW, request, call)

    @rpc(v2.PingAndWarmRequest, v2.PingAndWarmResponse, rights.any_token)
    async def ping_and_warm(self, request: Message, call: ServerCall) -> bytes:
        parts_of(request.name, INSTANCE, "name")
        return b""

    async def _write_row(self, method: "pb.Call.Method", request: Message, call: ServerCall) -> bytes:
        table, row = _table_of(request), request.row_key
        return (await self._router.write_row(table, row, method, call.request, call.timeout)).response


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
        latency = Duration()
        latency.FromNanoseconds(int((self._clock.monotonic() - self._started) * 1e9))
        view = {"read_iteration_stats": self._counts, "request_latency_stats": {"frontend_server_latency": latency}}
        return v2.ReadRowsResponse(request_stats={"full_read_stats_view": view})


def _table_of(request: Message) -> str:
    if request.table_name:
        return _checked(request.table_name)
    if request.authorized_view_name or getattr(request, "materialized_view_name", ""):
        raise Unimplemented("authorized and materialized views are not supported: give a table_name")
    raise InvalidArgument("table_name is missing")


@lru_cache(maxsize=1024)
def _checked(table_name: str) -> str:
    return str(TableName.parse(table_name))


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
