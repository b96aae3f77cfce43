"""Reads the changes to a range of rows from all its tablets at once, with the caller's rights.

Invariant: one task at a time reads a row's changes, and hands on each page before it asks for the next.
"""

import asyncio
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotServed
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.names import TableName
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.steady_clock import LEAP_US
from tabletdb.protocol.tasks import Signal
from tabletdb.rpc.budget import Budget
from tabletdb.rpc.changes_cursor import ChangeCursor, Position, rows_of
from tabletdb.rpc.keyspace import Tablet
from tabletdb.rpc.methods import IsLost
from tabletdb.rpc.retry import Attempts
from tabletdb.rpc.router import Router
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.changes.commits import CommitWatch
from tabletdb.tabletserver.read.changes import outside_window

if TYPE_CHECKING:
    from tabletdb.tabletserver.server import TabletServer

_READS_PER_SERVER = 3
_AHEAD_BYTES = 2 * MIB
# What a page takes beside its bytes.
_PAGE_OVERHEAD_BYTES = 1000
# A quiet tablet is read this many times in a window at least, so that its position stays well inside.
_READS_PER_WINDOW = 16


class ChangeSources(NamedTuple):
    """What the streams at one server share."""

    server: "TabletServer"
    router: Router
    commits: CommitWatch
    # For the pages that are being read, or wait to be sent. A stalled reader is turned away once it is scarce.
    budget: Budget

    @classmethod
    def of(cls, server: "TabletServer", router: Router, limit_bytes: int) -> Self:
        return cls(server, router, CommitWatch(router.network), Budget(limit_bytes))


class Following(NamedTuple):
    table: str
    until_us: int | None
    # For how long one page may go on failing.
    timeout: float
    by_family: bool = False
    # How often a quiet tablet gives an empty page, at least.
    refresh_seconds: float = 30.0


class ReadPage(NamedTuple):
    page: pb.ChangePage
    serialized: bytes
    tablet: Tablet


@dataclass(eq=False, slots=True)
class _Part:
    rows: RowRange
    position: Position


class Follower:
    """`async with` it, `start` it, and `take` its pages."""

    def __init__(self, sources: ChangeSources, following: Following, call: ServerCall) -> None:
        self._server, self._router, self._commits, self._budget = sources
        self._following = following
        self._call = call
        self._table_id = 0
        self._refresh_seconds = following.refresh_seconds
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        # By the owner's address, so that one that has failed holds up no other's tablets.
        self._slots: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_READS_PER_SERVER))
        # The parts that wait for a change, by their tablets.
        self._idle: dict[int, list[_Part]] = {}
        self._pages: list[ReadPage] = []
        self._unsent_bytes = 0
        self._changed, self._taken = Signal(), Signal()
        call.is_repeatable = True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        self._call.release(self._budget)
        await asyncio.gather(*self._tasks, return_exceptions=True)

    @property
    def is_finished(self) -> bool:
        return not self._tasks and not self._pages and not self._failure

    async def check(self, cursor: ChangeCursor) -> ChangeCursor:
        """Bind a cursor to the table. Its positions are then exact, so a later reader cannot pass over a gap."""
        table = (await self._router.locate(self._following.table, self._following.timeout)).table
        name, until_us = TableName.parse(self._following.table), self._following.until_us
        require_history(self._following.table, table)
        if cursor.table_id not in (0, table.id):
            raise InvalidArgument(f"the token is of another table than the one that is now named {name.id}")
        self._table_id = table.id
        self._refresh_seconds = min(self._refresh_seconds, table.history_us / 1e6 / _READS_PER_WINDOW)
        if cursor.table_id and cursor.history_since_us == table.history_since_us:
            # Its oldest position is the first to leave the window. The rest are checked as they are read.
            await self._starts(cursor, [min(self._parts_of(cursor), key=lambda part: part.position)])
            return cursor
        unset = ChangeCursor.at(cursor.rows, 0)
        earliest = await self._starts(unset, self._parts_of(unset))
        # Tablets began their histories at different moments, and an error must name a time that all have.
        kept_from_us, since_us = max(part.position.commit_us for part in earliest.parts), cursor.earliest_us
        if cursor.table_id or 0 < since_us < kept_from_us:
            raise outside_window(name.id, since_us, kept_from_us)
        if until_us is not None and not since_us and until_us < earliest.earliest_us:
            raise outside_window(name.id, until_us, kept_from_us)
        if since_us > self._router.clock.now_us() + LEAP_US:
            raise InvalidArgument("the time to begin at lies in the future")
        return (cursor if since_us else earliest)._replace(table_id=table.id, history_since_us=table.history_since_us)

    def start(self, cursor: ChangeCursor) -> None:
        """From a cursor that `check` gave."""
        for part in self._parts_of(cursor):
            self._spawn(self._follow(part))

    async def take(self, timeout: float) -> list[ReadPage]:
        """The pages that have come, once the last that were taken have been sent. There are none after `timeout`."""
        self._call.release(self._budget)
        self._unsent_bytes = sum(map(_size_of, self._pages))
        self._call.overdraw(self._budget, self._unsent_bytes)
        self._taken.notify()
        if self._tasks and not self._pages and not self._failure:
            await self._changed.wait(timeout)
        if self._failure:
            raise self._failure
        if self._server.leaving:
            raise NotServed(f"{self._server.address} is stopping")
        pages, self._pages = self._pages, []
        return pages

    async def _starts(self, cursor: ChangeCursor, parts: Iterable[_Part]) -> ChangeCursor:
        """With the positions at which the tablets would begin these parts."""

        async def ask(part: _Part) -> None:
            nonlocal cursor
            # No change is this early, so the page only says where the rows start.
            page = (await self._read(part, 0, ask)).page
            cursor = cursor.moved(rows_of(page), Position.of(page.next))

        for part in parts:
            self._spawn(ask(part))
        await self._changed.until(lambda: self._failure or not self._tasks)
        if self._failure:
            raise self._failure
        return cursor

    def _parts_of(self, cursor: ChangeCursor) -> Iterator[_Part]:
        """Cut at the tablets' bounds, as far as those are known."""
        tablets = self._router.locator.cached.get(self._following.table)
        starts = tablets.starts if tablets else []
        for (start, end), position in cursor.ranges():
            cuts = starts[bisect_right(starts, start) : bisect_left(starts, end) if end else None]
            for bounds in zip([start, *cuts], [*cuts, end], strict=True):
                yield _Part(RowRange(*bounds), position)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: "asyncio.Task[None]") -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._failure = self._failure or error
            if self._failure or not self._tasks:
                self._changed.notify()

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)

    async def _follow(self, part: _Part) -> None:
        while True:
            read = await self._read(part, self._following.until_us, self._follow)
            self._hand_on(read)
            page, tablet = read.page, read.tablet
            part.position, has_more, is_finished = Position.of(page.next), page.has_more, page.is_finished
            del read, page  # A thousand tasks must not keep one each.
            if is_finished or (not has_more and self._join(part, tablet)):
                return
            if not has_more:
                await self._await_change(part, tablet)

    def _hand_on(self, read: ReadPage) -> None:
        self._pages.append(read)
        self._unsent_bytes += _size_of(read)
        self._call.overdraw(self._budget, _size_of(read))
        self._changed.notify()

    def _join(self, part: _Part, tablet: Tablet) -> bool:
        """After a merge, leave its rows to a neighbour that has got just as far."""
        for other in self._idle.get(tablet.id, ()):
            lower, upper = sorted([part.rows, other.rows])
            if other.position == part.position and lower.end == upper.start:
                other.rows = RowRange(lower.start, upper.end)
                return True
        return False

    async def _await_change(self, part: _Part, tablet: Tablet) -> None:
        seconds, until_us = self._refresh_seconds, self._following.until_us
        if until_us is not None:
            # The owner's clock may be behind ours.
            seconds = min(seconds, max((until_us - self._router.clock.now_us()) / 1e6, 0.01))
        (idle := self._idle.setdefault(tablet.id, [])).append(part)
        try:
            await self._commits.wait(self._table_id, tablet, part.position.commit_us, seconds)
        finally:
            idle.remove(part)
            if not idle:
                del self._idle[tablet.id]

    async def _read(
        self,
        part: _Part,
        until_us: int | None,
        go_on: Callable[[_Part], Coroutine[Any, Any, None]],
    ) -> ReadPage:
        """The part shrinks to its first tablet, and a new task has `go_on` for the rest."""
        router, table, (start, end) = self._router, self._following.table, part.rows
        request = pb.ChangesRequest(
            rows=pb.KeyRange(start=start, end=end),
            position=part.position.message,
            until_us=until_us,
            by_family=self._following.by_family,
        )
        call = pb.Call(method=pb.Call.READ_CHANGES, request=request.SerializeToString())

        async def attempt(tablet: Tablet, seconds: float, is_lost: IsLost) -> ReadPage:
            reply = await router.send(call, tablet, seconds, is_lost)
            return ReadPage(pb.ChangePage.FromString(serialized := reply.response), serialized, tablet)

        tablets = router.locator.cached.get(table)
        async with self._slots[tablets.at(start).address if tablets else ""]:
            await self._taken.until(lambda: self._unsent_bytes < _AHEAD_BYTES)
            await self._budget.acquire(MIB)
            try:
                attempts = Attempts(router.clock, self._following.timeout)
                attempts.table_id = self._table_id
                read = await router.route(table, start, attempts, attempt)
            finally:
                self._budget.release(MIB)
        part.rows = rows_of(read.page)
        if part.rows.end != end:
            self._spawn(go_on(_Part(RowRange(part.rows.end, end), part.position)))
        return read


def require_history(full_name: str, table: pb.Table) -> None:
    if not table.history_us:
        name = TableName.parse(full_name)
        raise FailedPrecondition(f"{name.kind} {name.id} keeps no history: turn it on with `alter --history`")


def _size_of(read: ReadPage) -> int:
    return len(read.serialized) + _PAGE_OVERHEAD_BYTES
