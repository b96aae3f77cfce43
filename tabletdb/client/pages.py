"""One pass of a read of many rows."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from tabletdb.client.session import ReceivePage, Session
from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import TabletDBError, Unavailable
from tabletdb.rpc.reading import Reading
from tabletdb.rpc.retry import Attempts
from tabletdb.rpc.router import Router


class Page(NamedTuple):
    rows: int
    # Serialized ReadRowsResponses.
    responses: Sequence[bytes]


class Pages:
    """The next page is on its way while the caller works on this one."""

    def __init__(self, session: Session, table: str, request: Message | None) -> None:
        self._session = session
        self._reading = None if request is None else Reading(table, request)
        # At most one of these is set.
        self._on_line: ReceivePage | None = None
        self._in_router: Callable[[], Awaitable[Page]] | None = None
        # A line gives up on a slow answer, which is then asked for again. That should happen once at most.
        self._uses_lines = True

    async def next(self) -> Page | None:
        if (reading := self._reading) is None:
            return None
        await self._ask(reading)
        on_line, in_router = self._on_line, self._in_router
        self._on_line = self._in_router = None
        page = await self._receive(reading, on_line) if on_line else await in_router() if in_router else None
        await self._ask(reading)
        return page

    async def _ask(self, reading: Reading) -> None:
        if self._on_line or self._in_router or reading.finished:
            return
        session = self._session
        if self._uses_lines and (tablets := session.router.locator.cached.get(reading.table)):
            # Whatever is wrong, the router finds it out again, and either gets past it or raises it in its turn.
            with contextlib.suppress(TabletDBError):
                self._on_line = await session.send_on_line(*reading.next_call(tablets))
        if not self._on_line:
            self._in_router = await session.start(_through_router(session.router, reading, self._attempts()))

    async def _receive(self, reading: Reading, receive: ReceivePage) -> Page:
        attempts = self._attempts()
        try:
            page, responses, has_more = receive(reading.call_after)
        except TabletDBError as error:
            self._uses_lines = not isinstance(error, Unavailable)
            return await self._session.run(_through_router(self._session.router, reading, attempts))
        reading.advance(page)
        self._on_line = receive if has_more else None
        return Page(page.rows, responses)

    def _attempts(self) -> Attempts:
        return Attempts(self._session.router.clock, self._session.timeout, patient=True)


async def _through_router(router: Router, reading: Reading, attempts: Attempts) -> Page:
    page = await router.read_page(reading, attempts)
    return Page(page.rows, page.responses)
