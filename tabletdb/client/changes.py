"""A table's changes, for asyncio. `changes_blocking` offers the same without it."""

from collections.abc import Generator, Iterator
from datetime import datetime
from types import TracebackType
from typing import Any, Self, TypedDict

from tabletdb.client.changes_values import Change, PageStart
from tabletdb.client.session import Session
from tabletdb.client.values import Text, row_range, to_micros
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument
from tabletdb.protocol.ranges import RowRange
from tabletdb.rpc.changes import ChangePages
from tabletdb.rpc.changes_cursor import ChangeCursor, rows_of


class ChangeOptions(TypedDict, total=False):
    since: datetime | None
    until: datetime | None
    resume: str | None
    start: Text | None
    stop: Text | None


class Changes:
    """An iterator of Changes, for one reader at a time. After an error or `close`, it can be read on."""

    def __init__(
        self,
        session: Session,
        table: str,
        since: datetime | None,
        until: datetime | None,
        resume: str | None,
        start: Text | None,
        stop: Text | None,
    ) -> None:
        until_us = None if until is None else to_micros(until, "until")
        if resume is None:
            since_us = 0 if since is None else max(to_micros(since, "since"), 1)
            if since and until and until < since:
                raise InvalidArgument(f"until ({until.isoformat()}) must not be before since ({since.isoformat()})")
            cursor = ChangeCursor.at(row_range(None, start, stop) or RowRange(), since_us)
        elif (since, start, stop) == (None, None, None):
            cursor = ChangeCursor.from_token(resume)
        else:
            raise InvalidArgument("resume takes no since, start or stop: the token says where to go on")
        self._pages = ChangePages(session.router, table, cursor, until_us, session.timeout)
        # Past the page in hand. It moves only once that is in place, so that Ctrl-C cannot make a token skip one.
        self._cursor = cursor
        # Of the page in hand: where it began, the changes that are left, and the last that was taken.
        self._start: PageStart | None = None
        self._unread: Iterator[pb.Change] = iter(())
        self._left = 0
        self._taken: Change | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        return self.open().__await__()

    async def open(self) -> Self:
        """Have a server check where it starts, and begin. To await the stream does the same."""
        await self._pages.open()
        self._cursor = self._pages.cursor
        return self

    @property
    def token(self) -> str:
        """Resumes just after what has been taken. Unlike the last change's, it moves on while the table is quiet."""
        if self._left and self._start:
            return self._taken.token if self._taken else self._start.cursor.token
        if not self._cursor.table_id:
            raise FailedPrecondition("the stream has no token before it has begun: await it first")
        return self._cursor.token

    @property
    def is_finished(self) -> bool:
        """Every change up to `until` has been taken."""
        return not self._left and self._pages.is_finished

    async def poll(self) -> list[Change]:
        """The next changes, or none if it has waited for a moment or is finished."""
        if not self._left:
            await self.receive()
        start, self._left = self._start, 0
        return [Change(change, start) for change in self._unread] if start else []

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        while (change := self.take()) is None:
            if self.is_finished:
                raise StopAsyncIteration
            await self.receive()
        return change

    def take(self) -> Change | None:
        """From the page in hand."""
        if not self._left or not self._start:
            return None
        self._left -= 1
        self._taken = change = Change(next(self._unread), self._start)
        return change

    async def receive(self) -> None:
        """Once the page in hand is used up."""
        await self.open()
        while (page := await self._pages.next()) is not None:
            self._start, self._unread, self._taken = PageStart(self._cursor, rows_of(page)), iter(page.changes), None
            self._left, self._cursor = len(page.changes), self._pages.cursor
            if self._left or not self._pages.has_pages:
                return

    def close(self) -> None:
        """End its call to the server, as dropping the stream does too."""
        self._pages.close()

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()
