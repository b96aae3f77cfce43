"""Gets each request to the tablets that it concerns, through splits, merges, moves and failures.

Every caller's requests come through here, and it waits only through its network. A write keeps one WriteId for all
its attempts, so it takes effect once.
"""

import copy
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import DeadlineExceeded, NotFound, NotServed, Refused, TabletDBError, error_from
from tabletdb.protocol.names import METADATA, TableName
from tabletdb.protocol.ranges import RowRange, successor
from tabletdb.rpc.keyspace import Tablet, TabletMap
from tabletdb.rpc.locator import Locator
from tabletdb.rpc.methods import PATIENCE_SECONDS, IsLost, Network, Page
from tabletdb.rpc.retry import Attempts, WriteIds
from tabletdb.rpc.row_write import RowWrite

_T = TypeVar("_T")
# One try at a tablet, within so many seconds.
Attempt = Callable[[Tablet, float, IsLost], Awaitable[_T]]

_PROBE = pb.LocateRequest(table=str(TableName("-", "-", METADATA)))
_PROBE_SECONDS = 2.0
_READ_ONLY_ADMIN = ("Get", "List", "Verify", "Read", "Status", "Find")


class Router:
    """`table` is always a full name, and `view` the id of one of its authorized views.

    Routers on different networks may share a locator and write ids.
    """

    def __init__(
        self, network: Network, locator: Locator, write_ids: WriteIds, clock: Clock, *, blocks: bool = False
    ) -> None:
        """If the network `blocks`, there is no event loop, and several threads may call."""
        self.network = network
        self.locator = locator
        self.write_ids = write_ids
        self.clock = clock
        self._gathering: dict[Any, Any] | None = None if blocks else {}
        self._row_writes = 0

    async def locate(self, table: str, timeout: float, limit: int = 0) -> pb.Locations:
        """The table and its first tablets, or all of them, from a look-up that begins after this call."""
        request = pb.LocateRequest(table=table, limit=limit)
        return await self.locator.look_up(self.network, request, Attempts(self.clock, timeout))

    def read_row(self, table: str, row: bytes, call: pb.Call, timeout: float) -> Awaitable[Page]:
        def attempt(tablet: Tablet, seconds: float, is_lost: IsLost) -> Awaitable[Page]:
            return self.network.read(tablet.address, aimed(call, tablet, seconds)).next(seconds, is_lost)

        return self.route(table, row, Attempts(self.clock, timeout), attempt)

    async def write_row(
        self, table: str, row: bytes, method: "pb.Call.Method", request: bytes, timeout: float, view: str = ""
    ) -> pb.Reply:
        """Raises the failure of a MutateRowsRequest's one entry, too."""
        # A lone writer would wait for nobody.
        gathering = self._gathering if self._row_writes and method == pb.Call.MUTATE_ROWS else None
        attempts = Attempts.at_write(self.clock, timeout)
        write = RowWrite((method, view, request), attempts, self.write_ids, self.send, gathering)
        del request  # It may be large.
        try:
            self._row_writes += 1
            reply = await self.route(table, row, attempts, write.attempt)
        finally:
            self._row_writes -= 1
            write.finish()
        if reply.failures:
            raise error_of(reply.failures[0].error)
        return reply

    async def delete_range(self, table: str, rows: RowRange, timeout: float) -> int:
        """Delete whole rows, a page at a time, and count them. `timeout` is for each page."""
        asked: RowRange | None = None

        async def attempt(tablet: Tablet, seconds: float, is_lost: IsLost) -> tuple[RowRange, pb.Page]:
            # A resend gets the first attempt's answer, so all must name the same range, even after a merge.
            nonlocal asked
            asked = asked or _within(rest, tablet)
            call.request = pb.KeyRange(start=asked.start, end=asked.end).SerializeToString()
            covered = _within(asked, tablet)
            return covered, (await self.send(call, tablet, seconds, is_lost)).page

        deleted, table_id = 0, None
        rest: RowRange | None = rows
        while rest is not None:
            call, attempts = pb.Call(method=pb.Call.DELETE_RANGE), Attempts.at_write(self.clock, timeout)
            attempts.table_id, asked = table_id, None
            try:
                self.write_ids.begin(call.write, attempts)
                covered, page = await self.route(table, rest.start, attempts, attempt)
            finally:
                self.write_ids.finish(call.write)
            deleted, table_id = deleted + page.rows, attempts.table_id
            edge = successor(page.resume_after) if page.resume_after else covered.end
            rest = rest.intersect(RowRange(edge)) if edge else None
        return deleted

    async def sample(self, table: str, rows: RowRange, pieces: int, timeout: float, view: str = "") -> pb.Samples:
        request = pb.SampleRequest(range=pb.KeyRange(start=rows.start, end=rows.end), pieces=pieces)
        call = pb.Call(method=pb.Call.SAMPLE, request=request.SerializeToString(), view=view)
        reply = await self.route(table, rows.start, Attempts(self.clock, timeout), partial(self.send, call))
        return pb.Samples.FromString(reply.response)

    async def admin(self, method: str, request: Any, timeout: float, work_seconds: float = 0.0) -> Any:
        """Make an Admin call through any tablet server. One that stays alive may take `work_seconds` longer."""
        request, fields = copy.copy(request), request.DESCRIPTOR.fields_by_name
        if "request_id" in fields and not request.request_id:
            request.request_id = self.write_ids.request_id()
        attempts = Attempts(self.clock, timeout, not method.startswith(_READ_ONLY_ADMIN), asks_master=True)
        refusals = 0
        while True:
            address, seconds = self.locator.servers[0], attempts.remaining() + work_seconds
            try:
                return await self.network.request(address, method, request, seconds, partial(self._is_silent, address))
            except TabletDBError as error:
                attempts.failed(error)
                if "resent" in fields and attempts.in_doubt:
                    request.resent = True
                refusals = refusals + 1 if isinstance(error, Refused) else 0
                self.locator.failed_at(address, error, refusals)
            await attempts.pause(self.network)

    async def route(
        self, table: str, key: bytes, attempts: Attempts, attempt: Attempt[_T], reverse: bool = False
    ) -> _T:
        """Try the tablet that holds `key`, or in reverse the keys just below it, until there is an answer."""
        tablets, tablet = self.locator.cached.get(table), None
        while True:
            if tablet or not tablets or not (tablet := tablets.at(key, reverse)).address:
                tablets = await self.locator.find(self.network, table, key, reverse, attempts, tablet)
                tablet = tablets.at(key, reverse)
            seconds = attempts.before_trying(table, tablets)
            try:
                answer = await attempt(tablet, seconds, partial(self.has_new_owner, table, tablet))
            except TabletDBError as error:
                self.note_failure(tablets, tablet, attempts, error)
            else:
                attempts.table_id = tablets.table_id
                return answer
            await attempts.pause(self.network)

    def note_failure(self, tablets: TabletMap, tablet: Tablet, attempts: Attempts, error: TabletDBError) -> None:
        """Raises unless another try may get past it."""
        attempts.failed(error)
        if attempts.in_doubt:
            attempts.table_id = tablets.table_id
        if not isinstance(error, NotServed):
            self.locator.suspect(tablet.address)

    async def has_new_owner(self, table: str, tablet: Tablet) -> bool:
        self.locator.suspect(tablet.address)
        key, attempts = tablet.rows.start, Attempts(self.clock, 4 * PATIENCE_SECONDS)
        known = (tablets := self.locator.cached.get(table)) and tablets.at(key)
        try:
            found = await self.locator.find(
                self.network, table, key, False, attempts, known if known == tablet else None
            )
        except TabletDBError as error:
            return isinstance(error, NotFound)
        return found.at(key) != tablet

    async def send(self, call: pb.Call, tablet: Tablet, seconds: float, is_lost: IsLost) -> pb.Reply:
        """One attempt."""
        reply = (await self.network.send(tablet.address, [aimed(call, tablet, seconds)], seconds, is_lost))[0]
        if reply.HasField("error"):
            raise error_of(reply.error)
        return reply

    async def _is_silent(self, address: str) -> bool:
        try:
            if len(self.locator.servers) > 1:
                await self.network.request(address, "Locate", _PROBE, _PROBE_SECONDS)
        except TabletDBError as error:
            return isinstance(error, DeadlineExceeded | NotServed)
        return False


def aimed(call: pb.Call, tablet: Tablet, seconds: float) -> pb.Call:
    # A little early, so that the server's refusal arrives before we give up.
    call.timeout_ms = int(min(seconds, 3600) * 900) + 1
    call.tablet, call.name_epoch = tablet.id, tablet.name_epoch
    return call


def error_of(error: pb.Error) -> TabletDBError:
    return error_from(error.code, error.message, error.settled)


def _within(rows: RowRange | None, tablet: Tablet) -> RowRange:
    """Of rows that begin in the tablet."""
    inside = rows and rows.intersect(tablet.rows)
    assert inside is not None
    return inside
