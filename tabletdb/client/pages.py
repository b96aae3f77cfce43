"""One pass of a read of many rows."""

import contextlib
from collections.abc import Awaitable, Callable

from tabletdb.client.reading import Reading
from tabletdb.client.retry import Attempts
from tabletdb.client.session import Session
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import TabletDBError, Unavailable

_Coming = Callable[[], Awaitable[pb.Page]]


class Pages:
    """The next page is on its way while the caller works on this one."""

    def __init__(self, session: Session, table: str, request: Message | None) -> None:
        self._session = session
        self._reading = None if request is None else Reading(table, request)
        self._coming: _Coming | None = None
        # A line gives up on a slow answer, which is then asked for again. That should happen once at most.
        self._uses_lines = True

    async def next(self) -> pb.Page | None:
        if (reading := self._reading) is None or (reading.finished and self._coming is None):
            return None
        coming, self._coming = self._coming or await self._ask(reading), None
        page = await coming()
        if not reading.finished:
            self._coming = await self._ask(reading)
        return page

    async def _ask(self, reading: Reading) -> _Coming:
        tablets = self._session.router.locator.cached.get(reading.table)
        # Whatever is wrong, the router finds it out again, and either gets past it or raises it in its turn.
        with contextlib.suppress(TabletDBError):
            if (
                tablets
                and self._uses_lines
                and (reply := await self._session.send_on_line(*reading.next_call(tablets)))
            ):
                return lambda: self._receive(reading, reply)
        return await self._session.start(self._session.router.read_page(reading, self._attempts()))

    async def _receive(self, reading: Reading, reply: Callable[[], pb.Reply]) -> pb.Page:
        attempts = self._attempts()
        try:
            return reading.advance(reply().page)
        except TabletDBError as error:
            self._uses_lines = not isinstance(error, Unavailable)
        return await self._session.run(self._session.router.read_page(reading, attempts))

    def _attempts(self) -> Attempts:
        return Attempts(self._session.router.clock, self._session.timeout, patient=True)
