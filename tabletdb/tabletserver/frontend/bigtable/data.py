"""The service google.bigtable.v2.Bigtable."""

from contextlib import aclosing, suppress
from functools import lru_cache

from google.protobuf.duration_pb2 import Duration

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument, NotServed, TabletDBError, Unimplemented, error_from
from tabletdb.protocol.limits import check_mutation_count, check_row_key
from tabletdb.protocol.names import TableName
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.text import brief
from tabletdb.rpc.keyspace import ranges_of
from tabletdb.rpc.retry import Attempts
from tabletdb.rpc.router import Router
from tabletdb.tabletserver.frontend.bigtable import rules
from tabletdb.tabletserver.frontend.bigtable.fields import INSTANCE, parts_of
from tabletdb.tabletserver.frontend.bigtable.rpc import Exchange, rpc, status_of
from tabletdb.tabletserver.server import TabletServer

# With every entry failed, a response still fits the 4 MiB that clients accept.
_ENTRIES_PER_RESPONSE = 1000
_UNKNOWN = 2


class Data:
    def __init__(self, router: Router, server: TabletServer) -> None:
        self._router = router
        self._server = server

    @rpc(v2.ReadRowsRequest, v2.ReadRowsResponse, rules.reader, streams=True)
    async def read_rows(self, request: Message, exchange: Exchange) -> Message | bytes:
        wants_stats = request.request_stats_view == request.REQUEST_STATS_FULL
        stats = _ReadStats(self._router) if wants_stats else None
        rows = request.rows
        is_get = len(rows.row_keys) == 1 and not rows.row_ranges
        # Google's Python data client needs the key repeated inside a value, and the other clients refuse that.
        repeat_key = "-data" in exchange.header("x-goog-api-client")
        if is_get and not stats:
            call = pb.Call(request=exchange.raw_request, repeat_key_inside_values=repeat_key)
            page = (await self._get(_table_of(request), rows.row_keys[0], call, exchange)).page
            *responses, last = _responses_of(page, exchange) or [b""]
            await _send_all(responses, exchange)
            return last
        pages = self._router.read_pages(
            _table_of(request), request, exchange.timeout, repeat_key_inside_values=repeat_key
        )
        rows_sent, last = 0, b""
        async with aclosing(pages):
            async for page in pages:
                responses = _responses_of(page, exchange)
                rows_sent += page.rows
                if stats:
                    stats.count(page)
                elif responses and rows_sent == request.rows_limit:
                    last = responses.pop()
                # In a response of its own, since clients apply it before a response's chunks.
                if page.resume_after and page.resume_after != page.last_row:
                    responses.append(v2.ReadRowsResponse(last_scanned_row_key=page.resume_after).SerializeToString())
                await _send_all(responses, exchange)
        return stats.response() if stats else last

    @rpc(v2.SampleRowKeysRequest, v2.SampleRowKeysResponse, rules.reader, streams=True)
    async def sample_row_keys(self, request: Message, exchange: Exchange) -> Message:
        table, bounds = _table_of(request), request.row_range
        # At most one range.
        wanted = ranges_of(v2.RowSet(row_ranges=[bounds]))
        last_key = bounds.end_key_closed or bounds.end_key_open
        offset = 0
        for tablet in (await self._router.locate(table, exchange.timeout, fresh=True)).tablets:
            held = RowRange(tablet.start, tablet.end)
            if wanted and (rows := held.intersect(wanted[0])):
                part = tablet if rows == held else await self._router.sample(table, rows, 1, exchange.timeout)
                offset += part.bytes
                if rows.end not in (wanted[0].end, last_key):
                    sample = v2.SampleRowKeysResponse(row_key=rows.end, offset_bytes=offset)
                    await exchange.send(sample.SerializeToString())
        return v2.SampleRowKeysResponse(row_key=last_key, offset_bytes=offset)

    @rpc(v2.MutateRowRequest, v2.MutateRowResponse, rules.writer)
    async def mutate_row(self, request: Message, exchange: Exchange) -> bytes:
        batch = v2.MutateRowsRequest()
        entry = batch.entries.add(row_key=request.row_key, mutations=request.mutations)
        if request.HasField("idempotency"):
            entry.idempotency.CopyFrom(request.idempotency)
        table, write = _table_of(request), batch.SerializeToString()
        reply = await self._router.write_row(table, request.row_key, pb.Call.MUTATE_ROWS, write, exchange.timeout)
        if reply.failures:
            raise error_from(reply.failures[0].error.code, reply.failures[0].error.message)
        return b""

    @rpc(v2.MutateRowsRequest, v2.MutateRowsResponse, rules.writer, streams=True)
    async def mutate_rows(self, request: Message, exchange: Exchange) -> bytes:
        table, count, mutations = _table_of(request), len(request.entries), 0
        # No one tablet sees the whole request.
        check_mutation_count(count, "entries")
        for entry in request.entries:
            check_row_key(entry.row_key)
            if not (entry_mutations := len(entry.mutations)):
                raise InvalidArgument(f"No mutations provided for row {brief(entry.row_key)}")
            mutations += entry_mutations
        check_mutation_count(mutations)
        errors = dict(await self._router.mutate(table, exchange.raw_request, exchange.timeout))
        response = b""
        for start in range(0, count, _ENTRIES_PER_RESPONSE):
            if response:
                await exchange.send(response)
            entries = range(start, min(start + _ENTRIES_PER_RESPONSE, count))
            response = _outcomes(entries, errors) if errors else _successes(entries)
        return response

    @rpc(v2.CheckAndMutateRowRequest, v2.CheckAndMutateRowResponse, rules.writer)
    async def check_and_mutate_row(self, request: Message, exchange: Exchange) -> bytes:
        return await self._write_row(pb.Call.CHECK_AND_MUTATE_ROW, request, exchange)

    @rpc(v2.ReadModifyWriteRowRequest, v2.ReadModifyWriteRowResponse, rules.writer)
    async def read_modify_write_row(self, request: Message, exchange: Exchange) -> bytes:
        return await self._write_row(pb.Call.READ_MODIFY_WRITE_ROW, request, exchange)

    @rpc(v2.PingAndWarmRequest, v2.PingAndWarmResponse, rules.any_token)
    async def ping_and_warm(self, request: Message, exchange: Exchange) -> bytes:
        parts_of(request.name, INSTANCE, "name")
        return b""

    async def _get(self, table: str, row: bytes, call: pb.Call, exchange: Exchange) -> pb.Reply:
        """It goes around the router where it can: watching for a server's successor costs as much as the read."""
        tablets = self._router.locator.cached.get(table)
        if tablets and self._server.can_read_at_once(tablet := tablets.holding(row).id):
            call.tablet = tablet
            with suppress(NotServed):
                return await self._server.call(call)
        return await self._router.call_row(table, row, call, Attempts(self._router.clock, exchange.timeout))

    async def _write_row(self, method: "pb.Call.Method", request: Message, exchange: Exchange) -> bytes:
        table, row = _table_of(request), request.row_key
        return (await self._router.write_row(table, row, method, exchange.raw_request, exchange.timeout)).response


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


def _responses_of(page: pb.Page, exchange: Exchange) -> list[bytes]:
    responses = list(page.responses)
    if len(responses) > 1 and "grpc-go" in exchange.header("user-agent"):
        # Google's Go client fails if a response ends inside a row. Only a page's last row can span several.
        start = 1 if page.rows > 1 else 0
        responses[start:] = [b"".join(responses[start:])]
    return responses


async def _send_all(responses: list[bytes], exchange: Exchange) -> None:
    for response in responses:
        exchange.count_as_scan()
        await exchange.send(response)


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
        code, message = status_of(errors[index]) if index in errors else (0, "")
        # Google's classic Python client retries an INTERNAL entry until its deadline.
        response.entries.add(
            index=index, status={"code": _UNKNOWN if code == TabletDBError.code else code, "message": message}
        )
    serialized: bytes = response.SerializeToString()
    return serialized
