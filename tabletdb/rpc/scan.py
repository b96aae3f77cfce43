"""A read of many rows. It keeps its place as a row key, which means the same under any arrangement of tablets."""

import copy
from collections import deque
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.ranges import RowRange
from tabletdb.rpc.keyspace import Cursor, Tablet, row_set_of
from tabletdb.rpc.methods import IsLost, Page, Pages
from tabletdb.rpc.retry import Attempts
from tabletdb.rpc.router import Router, aimed

_TABLETS_AHEAD = 2


class _Read(NamedTuple):
    tablet: Tablet
    stretch: list[RowRange]
    pages: Pages


class RowScan:
    """The next pages, of this tablet and of the next ones, are on their way while the caller works on one."""

    def __init__(
        self, router: Router, table: str, request: Message, timeout: float, options: pb.Call | None = None
    ) -> None:
        """`request` is a ReadRowsRequest, and `timeout` is for each page. Each call has what `options` has."""
        if request.rows_limit < 0:
            raise InvalidArgument("rows_limit must not be negative")
        self._router = router
        self._table = table
        self._table_id: int | None = None
        self._timeout = timeout
        self._options = options or pb.Call()
        self._part = v2.ReadRowsRequest(rows_limit=request.rows_limit, reversed=request.reversed)
        if request.HasField("filter"):
            self._part.filter.CopyFrom(request.filter)
        self._unread = self._unasked = Cursor(request.rows, request.reversed)
        self._reads: deque[_Read] = deque()
        self.finished = self._unread.finished

    async def next(self) -> Page | None:
        """A page may be empty, to show progress. None after the last."""
        if self.finished:
            return None
        attempts = Attempts(self._router.clock, self._timeout)
        attempts.table_id = self._table_id
        page = await self._router.route(self._table, self._unread.key, attempts, self._attempt, self._part.reversed)
        self._table_id, summary, limit = attempts.table_id, page.summary, self._part.rows_limit
        if not summary.has_more:
            self._unread.advance(self._reads.popleft().stretch, b"")
        elif summary.resume_after:
            self._unread.advance(self._reads[0].stretch, summary.resume_after)
        self.finished = self._unread.finished or 0 < limit <= summary.rows
        self._part.rows_limit = max(limit - summary.rows, 0)
        if self.finished:
            self.close()
        elif not limit:
            self._read_ahead()
        return page

    def close(self) -> None:
        while self._reads:
            self._reads.pop().pages.close()

    async def _attempt(self, tablet: Tablet, seconds: float, is_lost: IsLost) -> Page:
        try:
            if not self._reads or self._reads[0].tablet != tablet:
                self.close()
                self._unasked = copy.copy(self._unread)
                self._ask(tablet, seconds)
            return await self._reads[0].pages.next(seconds, is_lost)
        except BaseException:
            self.close()
            raise

    def _read_ahead(self) -> None:
        tablets = self._router.locator.cached.get(self._table)
        while tablets and tablets.table_id == self._table_id and len(self._reads) <= _TABLETS_AHEAD:
            if self._unasked.finished or not (tablet := tablets.at(self._unasked.key, self._part.reversed)).address:
                return
            self._ask(tablet, self._timeout)

    def _ask(self, tablet: Tablet, seconds: float) -> None:
        stretch = self._unasked.stretch_in(tablet)
        self._part.rows.CopyFrom(row_set_of(stretch[::-1] if self._part.reversed else stretch))
        call = copy.copy(self._options)
        call.request = self._part.SerializeToString()
        self._reads.append(
            _Read(tablet, stretch, self._router.network.read(tablet.address, aimed(call, tablet, seconds)))
        )
        self._unasked.advance(stretch, b"")
