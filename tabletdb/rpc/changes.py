"""A table's changes, from any tablet server. After a failure it goes on at another, from its cursor."""

from collections import deque

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import TabletDBError
from tabletdb.protocol.schema import parse
from tabletdb.rpc.changes_cursor import ChangeCursor, Position, rows_of
from tabletdb.rpc.methods import Pages
from tabletdb.rpc.retry import Attempts
from tabletdb.rpc.router import Router, error_of

# A server sends something several times a second, even when nothing changes.
_SILENCE_SECONDS = 3.0


class ChangePages:
    def __init__(self, router: Router, table: str, cursor: ChangeCursor, until_us: int | None, timeout: float) -> None:
        """`timeout` is for how long it may go on failing."""
        # Past the pages that `next` has returned.
        self.cursor = cursor
        self._router = router
        self._table = table
        self._until_us = until_us
        self._timeout = timeout
        self._pages: Pages | None = None
        self._address = ""
        self._received: deque[bytes] = deque()
        self._is_open = self._has_ended = False
        self._failures: Attempts | None = None

    @property
    def has_pages(self) -> bool:
        """`next` will not wait."""
        return bool(self._received)

    @property
    def is_finished(self) -> bool:
        return self._has_ended and not self._received

    async def open(self) -> None:
        """Return once a server has found that the table's history reaches back to the cursor."""
        while not self._is_open:
            await self._receive()

    async def next(self) -> pb.ChangePage | None:
        """None if nothing has come for a moment."""
        if not self._received and not self._has_ended:
            await self._receive()
        if not self._received:
            return None
        page: pb.ChangePage = parse(pb.ChangePage, self._received[0], "a page of changes")
        self.cursor = self.cursor.moved(rows_of(page), Position.of(page.next))
        self._received.popleft()
        return page

    def close(self) -> None:
        """To read on begins another call."""
        if self._pages:
            self._pages.close()
        self._pages = None

    async def _receive(self) -> None:
        """Only once all that was received has been taken, so that the cursor is where the server left off."""
        router = self._router
        seconds = self._timeout if len(router.locator.servers) == 1 else min(self._timeout, _SILENCE_SECONDS)
        try:
            self._pages = self._pages or self._begin()
            summary, pages = await self._pages.next(seconds)
        except BaseException as error:
            self.close()
            if not isinstance(error, TabletDBError):
                raise
            self._failures = self._failures or Attempts(router.clock, self._timeout)
            self._failures.failed(error)
            router.locator.suspect(self._address)
            await self._failures.pause(router.network)
            self._failures.remaining()
            return
        news = parse(pb.FollowNews, summary.resume_after, "a page of changes")
        if news.HasField("gave_up"):
            self.close()
            raise error_of(news.gave_up)
        if news.HasField("start"):
            self.cursor, self._is_open = ChangeCursor.of(news.start), True
        self._received += pages
        self._failures, self._has_ended = None, not summary.has_more

    def _begin(self) -> Pages:
        request = pb.FollowRequest(table=self._table, cursor=self.cursor.message, until_us=self._until_us)
        timeout_ms = int(min(self._timeout, 3600) * 1000) + 1
        call = pb.Call(method=pb.Call.FOLLOW, request=request.SerializeToString(), timeout_ms=timeout_ms)
        self._address = self._router.locator.servers[0]
        return self._router.network.read(self._address, call)
