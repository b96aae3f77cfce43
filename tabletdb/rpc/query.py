"""A query's stream, from any tablet server. After a failure it goes on at another, from its last resume token."""

from collections import deque
from collections.abc import Callable

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import FailedPrecondition, TabletDBError
from tabletdb.protocol.sql_types import Column, columns_from
from tabletdb.rpc.methods import Pages
from tabletdb.rpc.retry import Attempts
from tabletdb.rpc.router import Router

# A server that is at work sends a page several times a second.
_SILENCE_SECONDS = 5.0


class QueryStream:
    def __init__(self, router: Router, request: Message, timeout: float, on_progress: Callable[[int], None]) -> None:
        """`request` is an ExecuteQueryRequest. `timeout` is for how long it may go on failing."""
        self._router = router
        self._request = request.SerializeToString()
        self._timeout = timeout
        self._on_progress = on_progress
        self._pages: Pages | None = None
        self._address = ""
        self._token = self._metadata = b""
        self._has_metadata = self._is_finished = False
        # Batches that no token has followed yet, and those that one has.
        self._held: list[bytes] = []
        self._ready: deque[bytes] = deque()
        self._failures: Attempts | None = None

    async def open(self) -> tuple[Column, ...]:
        while not self._metadata:
            await self._receive()
        return columns_from(v2.ResultSetMetadata.FromString(self._metadata))

    async def next(self) -> bytes | None:
        """A serialized ProtoRows. None after the last."""
        while not self._ready and not self._is_finished:
            await self._receive()
        return self._ready.popleft() if self._ready else None

    def close(self) -> None:
        if self._pages:
            self._pages.close()
        self._pages, self._has_metadata = None, False
        self._held.clear()

    async def _receive(self) -> None:
        router = self._router
        try:
            if self._pages is None:
                request = self._request + v2.ExecuteQueryRequest(resume_token=self._token).SerializeToString()
                self._address = router.locator.servers[0]
                call = pb.Call(method=pb.Call.QUERY, request=request, timeout_ms=int(self._timeout * 1000) + 1)
                self._pages = router.network.read(self._address, call)
            is_alone = len(router.locator.servers) == 1
            summary, pieces = await self._pages.next(
                self._timeout if is_alone else min(self._timeout, _SILENCE_SECONDS)
            )
        except TabletDBError as error:
            self.close()
            self._failures = self._failures or Attempts(router.clock, self._timeout)
            self._failures.failed(error)
            router.locator.suspect(self._address)
            await self._failures.pause(router.network)
            self._failures.remaining()
            return
        self._on_progress(summary.rows_seen)
        if pieces and not self._has_metadata:
            if self._metadata not in (b"", pieces[0]):
                self.close()
                raise FailedPrecondition("the query's columns changed while it ran: run it again")
            self._metadata, self._has_metadata = pieces[0], True
        elif pieces:
            self._held.append(b"".join(pieces))
        if summary.resume_after:
            self._token, self._is_finished, self._failures = summary.resume_after, not summary.has_more, None
            self._ready += self._held
            self._held.clear()
