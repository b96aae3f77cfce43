"""Finds where two tables differ, from hashes that their servers make. `pb.Digest` defines those.

A part ends at a row that its key alone selects, so both tables are cut at the same rows, whatever their tablets. A row
that only one has merely joins two parts, since hashes add up.
"""

from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import NotFound, TabletDBError, error_from
from tabletdb.protocol.names import TableName
from tabletdb.protocol.ranges import RowRange, intersection, merged, successor
from tabletdb.protocol.tasks import gather_all
from tabletdb.rpc.keyspace import row_set_of
from tabletdb.rpc.router import Router
from tabletdb.rpc.scan import RowScan

HASH_BYTES = 32
HASH_MODULUS = 1 << 8 * HASH_BYTES

_ROWS_PER_PART = 256
# Age rules are judged this far ahead of the latest clock, since no server will judge them at a moment that has passed.
_LEAD_US = 2_000_000


class Sum(NamedTuple):
    """Of some rows."""

    hash: int = 0
    rows: int = 0

    def plus(self, other: "Sum") -> "Sum":
        return Sum((self.hash + other.hash) % HASH_MODULUS, self.rows + other.rows)


class Step(NamedTuple):
    """Each table's rows since the step before, through `last_row`, or to the end if that is empty."""

    last_row: bytes
    here: Sum
    there: Sum


class Survey(NamedTuple):
    differing: list[RowRange]
    rows_here: int
    rows_there: int


class Side:
    """One of the two tables."""

    def __init__(self, router: Router, table: str, timeout: float, peer: str = "") -> None:
        """`peer` is the address to name in its errors."""
        self.router, self.table, self.timeout, self._peer = router, table, timeout, peer
        self._table_id: int | None = None

    async def locate(self) -> pb.Locations:
        """Refuses a table that has taken the name since the first call."""
        with self.named_in_errors():
            found = await self.router.locate(self.table, self.timeout)
            if self._table_id not in (None, found.table.id):
                raise NotFound(f"table {TableName.parse(self.table).id} was replaced during the comparison")
        self._table_id = found.table.id
        return found

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except TabletDBError as error:
            if not self._peer:
                raise
            # Its advice is about the variables of our own cluster.
            message = str(error).replace("TABLETDB_", "TABLETDB_PEER_")
            raise error_from(error.code, f"peer {self._peer}: {message}") from None


class _MomentPassed(Exception):
    pass


class Pair:
    def __init__(self, here: Side, there: Side, has_age_rules: bool) -> None:
        self._sides = here, there
        self._has_age_rules = has_age_rules
        self._clock = here.router.clock
        # The latest of the servers' clocks, less our monotonic one. Our own time of day may be far out.
        self._offset_us: int | None = None

    async def begin(self) -> None:
        """Learn the servers' time, and be refused at once if either table cannot be read."""
        async with aclosing(self._steps([RowRange.of_row(b"\x00")], 1)) as steps:
            await anext(steps)

    async def survey(self, rows: RowRange) -> Survey:
        differing, start, rows_here, rows_there = [], rows.start, 0, 0
        async with aclosing(self._steps([rows], _ROWS_PER_PART)) as steps:
            async for last_row, here, there in steps:
                end = successor(last_row) if last_row else rows.end
                if here != there:
                    differing.append(RowRange(start, end))
                start, rows_here, rows_there = end, rows_here + here.rows, rows_there + there.rows
        return Survey(merged(differing), rows_here, rows_there)

    async def differing_rows(self, ranges: list[RowRange]) -> AsyncGenerator[Step]:
        """A step for each, in key order."""
        async with aclosing(self._steps(ranges, 1)) as steps:
            async for step in steps:
                if step.here != step.there:
                    yield step

    async def _steps(self, ranges: list[RowRange], spacing: int) -> AsyncGenerator[Step]:
        """Both halves of a step are judged at one moment. When that passes, it goes on with a later one."""
        lead_us = _LEAD_US
        while ranges:
            at_us = 0 if self._offset_us is None else self._monotonic_us() + self._offset_us + lead_us
            asked, passed = pb.DigestRequest(at_us=at_us, spacing=spacing), b""
            here, there = (_Parts(self, side, ranges, asked) for side in self._sides)
            try:
                with closing(here), closing(there):
                    while (step := await _next_step(here, there, spacing)).last_row:
                        passed = step.last_row
                        yield step
                yield step
                return
            except _MomentPassed:
                if passed:
                    ranges = intersection([RowRange(successor(passed))], ranges)
                lead_us = _LEAD_US if passed else 2 * lead_us

    def note_time(self, now_us: int, at_us: int) -> None:
        offset_us = now_us - self._monotonic_us()
        self._offset_us = offset_us if self._offset_us is None else max(self._offset_us, offset_us)
        if self._has_age_rules and 0 < at_us < now_us:
            raise _MomentPassed

    def _monotonic_us(self) -> int:
        return int(self._clock.monotonic() * 1e6)


class _Parts:
    """One table's, whole even where a page or a tablet ended within them. The last has no key."""

    def __init__(self, pair: Pair, side: Side, ranges: list[RowRange], asked: pb.DigestRequest) -> None:
        self._pair, self._side, self._at_us = pair, side, asked.at_us
        request, call = v2.ReadRowsRequest(rows=row_set_of(ranges)), pb.Call(method=pb.Call.DIGEST, digest=asked)
        self._scan = RowScan(side.router, side.table, request, side.timeout, call)
        self._unended = Sum()
        self.ready: deque[tuple[bytes, Sum]] = deque()

    async def fill(self) -> None:
        while not self.ready:
            with self._side.named_in_errors():
                page = await self._scan.next()
            if page is None:
                self.ready.append((b"", self._unended))
                return
            self._pair.note_time(page.summary.digest.now_us, self._at_us)
            for part in page.summary.digest.parts:
                self._unended = self._unended.plus(Sum(int.from_bytes(part.sum), part.rows))
                if part.last_row:
                    self.ready.append((part.last_row, self._unended))
                    self._unended = Sum()

    def close(self) -> None:
        self._scan.close()


async def _next_step(here: _Parts, there: _Parts, spacing: int) -> Step:
    """To the next row that ends a part in both tables; or if each row is a part, in either."""
    sum_here = sum_there = Sum()
    while True:
        if empty := [parts.fill() for parts in (here, there) if not parts.ready]:
            await gather_all(*empty)
        key_here, key_there = here.ready[0][0], there.ready[0][0]
        key = min(key_here, key_there) or key_here or key_there
        if key == key_here:
            sum_here = sum_here.plus(here.ready.popleft()[1])
        if key == key_there:
            sum_there = sum_there.plus(there.ready.popleft()[1])
        if key_here == key_there or spacing == 1:
            return Step(key, sum_here, sum_there)
