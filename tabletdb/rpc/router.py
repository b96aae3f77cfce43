"""Gets each request to the tablets that it concerns, through splits, merges, moves and failures.

A write keeps one WriteId for all its attempts, so it takes effect once.
"""

import asyncio
import copy
import hashlib
import itertools
import os
from collections.abc import AsyncGenerator, Sequence
from typing import Any, NamedTuple

from tabletdb.client._encode import divide
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import (
    DeadlineExceeded,
    InvalidArgument,
    NotFound,
    NotServed,
    OutcomeUnknown,
    Overloaded,
    Refused,
    TabletDBError,
    error_from,
)
from tabletdb.protocol.names import TableName
from tabletdb.protocol.ranges import RowRange, successor
from tabletdb.rpc.keyspace import Tablet, TabletMap, check_same_table
from tabletdb.rpc.locator import Locator
from tabletdb.rpc.methods import Network
from tabletdb.rpc.reading import Reading
from tabletdb.rpc.retry import PATIENCE_SECONDS, Attempts, WriteIds, unless_abandoned

_NO_SUCH_TABLET = (1 << 63) - 1
_PROBE_SECONDS = 2.0
_READ_ONLY_ADMIN = ("Get", "List", "Verify", "Read", "Status", "Find")


class Failure(NamedTuple):
    entry: int
    error: TabletDBError


class Router:
    """`table` is always a full name."""

    def __init__(self, network: Network, seeds: Sequence[str], clock: Clock, client_id: bytes | None = None) -> None:
        self._network = network
        self._client_id = client_id or os.urandom(16)
        self._admin_numbers = itertools.count(1)
        self.clock = clock
        self.locator = Locator(network, seeds)
        self.write_ids = WriteIds(self._client_id)

    async def close(self) -> None:
        await self.locator.close()

    async def locate(self, table: str, timeout: float, *, fresh: bool = False) -> pb.Locations:
        find = self.locator.fresh if fresh else self.locator.tablets
        return (await find(table, Attempts(self.clock, timeout))).locations

    async def read_pages(
        self, table: str, request: Message, timeout: float, *, repeat_key_inside_values: bool = False
    ) -> AsyncGenerator[pb.Page, None]:
        """Serve a ReadRowsRequest. `timeout` is for each page, and a page may be empty."""
        reading = Reading(table, request, repeat_key_inside_values=repeat_key_inside_values)
        while not reading.finished:
            yield await self.read_page(reading, Attempts(self.clock, timeout))

    async def read_page(self, reading: Reading, attempts: Attempts) -> pb.Page:
        table = reading.table
        tablets = await self.locator.tablets(table, attempts)
        while (reply := await self._attempt(table, *reading.next_call(tablets), attempts)) is None:
            tablets = await self._relocate(table, tablets, attempts)
        return reading.advance(reply.page)

    async def call_row(
        self, table: str, row: bytes, call: pb.Call, attempts: Attempts, table_id: int | None = None
    ) -> pb.Reply:
        """Deliver a call to whichever tablet holds `row`, in the table with that id if one is given."""
        return (await self._call_row(table, row, call, attempts, table_id))[1]

    async def write_row(
        self, table: str, row: bytes, method: "pb.Call.Method", request: bytes, timeout: float
    ) -> pb.Reply:
        write = self.write_ids.begin()
        try:
            call = pb.Call(method=method, request=request, write=write)
            return await self.call_row(table, row, call, Attempts.at_write(self.clock, timeout))
        finally:
            self.write_ids.finish(write)

    async def mutate(self, table: str, request: bytes, timeout: float, *, patient: bool = False) -> list[Failure]:
        """Apply a serialized MutateRowsRequest. An error is raised only if it befell every entry's call."""
        attempts = Attempts.at_write(self.clock, timeout, patient=patient)
        tablets = await self.locator.tablets(table, attempts)
        return await self._mutate_divided(table, tablets, request, attempts, None, ())

    async def delete_range(self, table: str, rows: RowRange, timeout: float) -> int:
        """Delete whole rows, a page at a time, and count them. `timeout` is for each page."""
        deleted, table_id = 0, None
        rest: RowRange | None = rows
        while rest is not None:
            attempts = Attempts.at_write(self.clock, timeout)
            tablets = await self.locator.tablets(table, attempts)
            # A resend gets the first attempt's answer, so all must name the same range, even after a merge.
            asked = rest.intersect(tablets.holding(rest.start).rows)
            if asked is None:
                break
            write = self.write_ids.begin()
            try:
                request = pb.KeyRange(start=asked.start, end=asked.end).SerializeToString()
                call = pb.Call(method=pb.Call.DELETE_RANGE, request=request, write=write)
                tablets, reply = await self._call_row(table, asked.start, call, attempts, table_id)
            finally:
                self.write_ids.finish(write)
            table_id = tablets.table_id
            deleted += reply.page.rows
            covered = asked.intersect(tablets.holding(asked.start).rows) or asked
            edge = successor(reply.page.resume_after) if reply.page.resume_after else covered.end
            rest = rest.intersect(RowRange(edge)) if edge else None
        return deleted

    async def sample(self, table: str, rows: RowRange, pieces: int, timeout: float) -> pb.Samples:
        request = pb.SampleRequest(range=pb.KeyRange(start=rows.start, end=rows.end), pieces=pieces)
        call = pb.Call(method=pb.Call.SAMPLE, request=request.SerializeToString())
        reply = await self.call_row(table, rows.start, call, Attempts(self.clock, timeout))
        return pb.Samples.FromString(reply.response)

    async def admin(self, method: str, request: Any, timeout: float, work_seconds: float = 0.0) -> Any:
        """Make an Admin call through any tablet server. One that stays alive may take `work_seconds` longer."""
        request, fields = copy.copy(request), request.DESCRIPTOR.fields_by_name
        if "request_id" in fields and not request.request_id:
            # Others can read it, and must not learn the id that our writes are remembered under.
            request.request_id = hashlib.sha256(self._client_id + next(self._admin_numbers).to_bytes(8)).digest()[:16]
        attempts = Attempts.at_admin(self.clock, timeout, writes=not method.startswith(_READ_ONLY_ADMIN))
        refusals = 0
        while True:
            address = self.locator.servers[0]
            remaining = attempts.remaining()
            try:
                response = await self._ask_admin(address, method, request, remaining + work_seconds)
            except TabletDBError as error:
                attempts.failed(error)
                if "resent" in fields and attempts.in_doubt:
                    request.resent = True
                self.locator.suspect(address)
                refusals = refusals + 1 if isinstance(error, Refused) else 0
                if not self.locator.has_connected and refusals >= len(self.locator.servers):
                    raise self.locator.no_server(error) from None
                await attempts.pause()
            else:
                self.locator.has_connected = True
                return response

    async def _ask_admin(self, address: str, method: str, request: Any, timeout: float) -> Any:
        async def is_silent() -> bool:
            if len(self.locator.servers) == 1:
                return False
            try:
                await self._network.call(
                    address, pb.Call(method=pb.Call.SAMPLE, tablet=_NO_SUCH_TABLET), _PROBE_SECONDS
                )
            except TabletDBError as error:
                return isinstance(error, DeadlineExceeded)
            return False

        return await unless_abandoned(self._network.request(address, method, request, timeout), address, is_silent)

    async def _call_row(
        self, table: str, row: bytes, call: pb.Call, attempts: Attempts, table_id: int | None = None
    ) -> tuple[TabletMap, pb.Reply]:
        tablets = await self.locator.tablets(table, attempts)
        while True:
            _check_same_table(table, table_id, tablets, attempts)
            if (reply := await self._attempt(table, tablets.holding(row), call, attempts)) is not None:
                return tablets, reply
            tablets = await self._relocate(table, tablets, attempts)

    async def _mutate_divided(
        self,
        table: str,
        tablets: TabletMap,
        request: bytes,
        attempts: Attempts,
        write: pb.WriteId | None,
        positions: Sequence[int],
    ) -> list[Failure]:
        """Send each tablet its part. For a resend, `positions` are the entries' places in the first attempt."""
        try:
            parts = divide(request, tablets.starts)
        except ValueError as error:
            raise InvalidArgument(f"the MutateRowsRequest is malformed: {error}") from None
        if not parts:
            raise InvalidArgument("No mutations provided (entries)")

        async def send(index: int, part: bytes, entries: list[int]) -> list[Failure] | TabletDBError:
            own = write or self.write_ids.begin()
            places = [positions[entry] for entry in entries] if write else range(len(entries))
            call = pb.Call(method=pb.Call.MUTATE_ROWS, request=part, write=own)
            if write and len(parts) > 1:
                call.write.entries = _bit_set(places)
            try:
                failures = await self._mutate_part(table, tablets, index, call, copy.copy(attempts), places)
            except TabletDBError as error:
                return error
            finally:
                if not write:
                    self.write_ids.finish(own)
            return [Failure(entries[entry], error) for entry, error in failures]

        outcomes = [await send(*parts[0])] if len(parts) == 1 else await asyncio.gather(*(send(*p) for p in parts))
        errors = [outcome for outcome in outcomes if isinstance(outcome, TabletDBError)]
        if len(errors) == len(parts):
            raise max(errors, key=lambda error: isinstance(error, OutcomeUnknown))
        failures: list[Failure] = []
        for (_, _, entries), outcome in zip(parts, outcomes, strict=True):
            failures += outcome if isinstance(outcome, list) else [Failure(entry, outcome) for entry in entries]
        return sorted(failures, key=lambda failure: failure.entry)

    async def _mutate_part(
        self, table: str, tablets: TabletMap, index: int, call: pb.Call, attempts: Attempts, positions: Sequence[int]
    ) -> list[Failure]:
        tablet = tablets.tablets[index]
        while (reply := await self._attempt(table, tablet, call, attempts)) is None:
            tablets = await self._relocate(table, tablets, attempts)
            parts = divide(call.request, tablets.starts)
            if len(parts) > 1:
                return await self._mutate_divided(table, tablets, call.request, attempts, call.write, positions)
            tablet = tablets.tablets[parts[0][0]]
        return [Failure(f.index, error_from(f.error.code, f.error.message)) for f in reply.failures]

    async def _attempt(self, table: str, tablet: Tablet, call: pb.Call, attempts: Attempts) -> pb.Reply | None:
        """None means locate the tablet and try again."""
        remaining = attempts.remaining()
        if not tablet.address:
            attempts.failed(NotServed(f"a tablet of {TableName.parse(table).id} has no server"))
            return None

        async def has_new_owner() -> bool:
            self.locator.suspect(tablet.address)
            try:
                stale = self.locator.cached.get(table)
                tablets = await self.locator.tablets(table, Attempts(self.clock, 4 * PATIENCE_SECONDS), stale)
            except TabletDBError as error:
                return isinstance(error, NotFound)
            now = tablets.holding(tablet.rows.start)
            return bool(now.address) and now != tablet

        call.tablet = tablet.id
        # A server refuses for overload before it looks for the tablet, which may have gone elsewhere.
        look_again_at = self.clock.monotonic() + PATIENCE_SECONDS
        while self.clock.monotonic() < look_again_at:
            call.timeout_ms = int(min(remaining, 3600) * 900) + 1
            answer = self._network.call(tablet.address, call, remaining)
            try:
                return await unless_abandoned(answer, tablet.address, has_new_owner)
            except Overloaded as error:
                attempts.failed(error)
            except TabletDBError as error:
                attempts.failed(error)
                if not isinstance(error, NotServed):
                    self.locator.suspect(tablet.address)
                return None
            await attempts.pause()
            remaining = attempts.remaining()
        return None

    async def _relocate(self, table: str, stale: TabletMap, attempts: Attempts) -> TabletMap:
        await attempts.pause()
        tablets = await self.locator.tablets(table, attempts, stale)
        if attempts.in_doubt:
            _check_same_table(table, stale.table_id, tablets, attempts)
        return tablets


def _check_same_table(table: str, table_id: int | None, tablets: TabletMap, attempts: Attempts) -> None:
    try:
        check_same_table(table, table_id, tablets)
    except NotFound as error:
        attempts.give_up(error)


def _bit_set(positions: Sequence[int]) -> bytes:
    bits = bytearray(positions[-1] // 8 + 1)
    for position in positions:
        bits[position >> 3] |= 1 << (position & 7)
    return bytes(bits)
