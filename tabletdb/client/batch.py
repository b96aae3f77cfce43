"""Many writes, sent in the background.

Invariant: a request is sent only after every earlier one that shares a row with it has been applied, so one row's
writes keep their order whatever is retried. After a failure nothing more is sent.
"""

import asyncio
from collections.abc import Coroutine
from datetime import datetime
from types import TracebackType
from typing import Any, Literal, NamedTuple, Self

from tabletdb.client._encode import Encoder
from tabletdb.client.mutation import Mutation
from tabletdb.client.session import Session
from tabletdb.client.values import Columns, Text, Values, row_key, write_time, write_visibility
from tabletdb.protocol.errors import FailedPrecondition, TabletDBError
from tabletdb.protocol.limits import KIB, MIB
from tabletdb.protocol.text import brief
from tabletdb.rpc._divide import row_keys
from tabletdb.rpc.batch_write import write_rows

# Enough to keep the log busy when each sync takes tens of milliseconds.
_REQUESTS_IN_FLIGHT = 6
_LARGEST_REQUEST_BYTES = 32 * MIB


class FailedWrite(NamedTuple):
    key: bytes
    error: TabletDBError


class BatchError(TabletDBError):
    """`failures` failed and `written` row writes were applied. The rest of the batch was not sent."""

    def __init__(self, failures: list[FailedWrite], written: int) -> None:
        super().__init__(failures, written)
        self.failures = failures
        self.written = written

    def __str__(self) -> str:
        key, error = self.failures[0]
        others = f" and {len(self.failures) - 1:,} more" if len(self.failures) > 1 else ""
        return f"{error} (row {brief(key)}{others} failed; {self.written:,} written)"


class Batch:
    """Leaving its `with` block sends the rest and raises BatchError for what failed. If the block raises, nothing
    more is sent."""

    def __init__(self, session: Session, table: str, timestamp: datetime | None) -> None:
        self._session = session
        self._table = table
        self._timestamp = write_time(timestamp)
        self._encoder = Encoder(MIB)
        self._pipeline = _Pipeline(session, table)
        self._closed = False

    @property
    def written(self) -> int:
        """How many row writes have been acknowledged."""
        return self._pipeline.written

    async def put(
        self, key: Text, columns: Values, *, timestamp: datetime | None = None, visibility: str | None = None
    ) -> None:
        if self._gather(key, columns, timestamp, visibility):
            await self._send_full()

    def _gather(self, key: Text, columns: Values, timestamp: datetime | None, visibility: str | None) -> bool:
        """The part of `put` that never waits. If True, `_send_full` must follow."""
        if self._closed:
            raise _closed()
        time = self._timestamp if timestamp is None else write_time(timestamp)
        self._encoder.put(key, columns, time, b"" if visibility is None else write_visibility(visibility))
        return bool(self._encoder.full)

    async def delete(
        self, key: Text, columns: Columns | None = None, *, since: datetime | None = None, until: datetime | None = None
    ) -> None:
        await self.mutate(key, Mutation().delete(columns, since=since, until=until))

    async def add(
        self, key: Text, column: Text, amount: int, *, timestamp: datetime, visibility: str | None = None
    ) -> None:
        await self.mutate(key, Mutation().add(column, amount, timestamp=timestamp, visibility=visibility))

    async def mutate(self, key: Text, mutation: Mutation) -> None:
        if self._closed:
            raise _closed()
        mutation.encode(self._encoder, row_key(key))
        await self._send_full()

    async def put_arrow(
        self,
        data: Any,
        *,
        layout: Literal["wide", "cells"] = "wide",
        counters: Columns = (),
        timestamp: datetime | None = None,
        visibility: str | None = None,
    ) -> None:
        """Write a record batch, an Arrow table or stream, or a data frame. A null writes nothing.

        Numbers become decimal text, but for those in `counters`. Each record batch is checked before it is sent.
        """
        from tabletdb.client.arrow.writes import encoding_steps

        if self._closed:
            raise _closed()
        time = write_time(timestamp, self._timestamp)
        for _ in encoding_steps(self._encoder, data, layout, counters, time, write_visibility(visibility)):
            await self._send_full()

    async def flush(self) -> None:
        """Return once everything so far is durable."""
        self._encoder.seal()
        await self._send_full()
        await self._on_loop(self._pipeline.make_room(0))

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await self.flush()

    async def abandon(self, *, wait: bool = True) -> None:
        """Send nothing more. Waiting for the requests already sent makes `written` final."""
        self._closed = True
        self._encoder = Encoder(0)
        self._pipeline.stopped = True
        if not self._session.closed and not self._is_inherited:
            await self._on_loop(self._pipeline.settle(cancel=not wait))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            await self.close()
        else:
            await self.abandon(wait=isinstance(error, Exception))

    @property
    def _is_inherited(self) -> bool:
        return self._pipeline.router is not self._session.loop_router

    async def _on_loop(self, work: Coroutine[Any, Any, None]) -> None:
        if self._session.closed or self._is_inherited:
            work.close()
            inherited = "this batch was begun before a fork, and the parent process sends its rows: begin another"
            raise FailedPrecondition("the client is closed" if self._session.closed else inherited)
        await self._session.on_loop(work)

    async def _send_full(self) -> None:
        while self._encoder.full:
            request = self._encoder.full.pop(0)
            await self._on_loop(self._pipeline.submit(request, row_keys(request)))
            # Each tablet gets its own part of a request, and a part should be worth its log record.
            if tablets := self._session.router.locator.cached.get(self._table):
                self._encoder.target_bytes = min(max(len(tablets.tablets) * 64 * KIB, MIB), _LARGEST_REQUEST_BYTES)


class _Pipeline:
    """Runs on its router's loop."""

    def __init__(self, session: Session, table: str) -> None:
        self._session = session
        self.router = session.loop_router
        self._table = table
        self._in_flight: dict[asyncio.Task[None], set[bytes]] = {}
        self._failures: list[FailedWrite] = []
        self.stopped = False
        self.written = 0

    async def submit(self, request: bytes, keys: list[bytes]) -> None:
        rows = set(keys)
        earlier = [task for task, their_rows in self._in_flight.items() if not rows.isdisjoint(their_rows)]
        self._in_flight[self._session.spawn(self._send(request, keys, earlier))] = rows
        await self.make_room(min(_REQUESTS_IN_FLIGHT, max(_LARGEST_REQUEST_BYTES // len(request), 1)))

    async def make_room(self, at_most: int) -> None:
        while True:
            for task in [task for task in self._in_flight if task.done()]:
                del self._in_flight[task]
                task.result()
            if len(self._in_flight) <= (0 if self._failures else at_most):
                break
            await asyncio.wait(self._in_flight, return_when=asyncio.FIRST_COMPLETED)
        if self._failures:
            raise BatchError(self._failures, self.written) from self._failures[0].error

    async def settle(self, *, cancel: bool) -> None:
        tasks, self._in_flight = list(self._in_flight), {}
        if cancel:
            for task in tasks:
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _send(self, request: bytes, keys: list[bytes], earlier: list[asyncio.Task[None]]) -> None:
        for task in earlier:
            await task
        if self.stopped:
            return
        try:
            failures = await write_rows(self.router, self._table, request, self._session.timeout)
            failed = [FailedWrite(keys[entry], error) for entry, error in failures]
        except TabletDBError as error:
            failed = [FailedWrite(key, error) for key in keys]
        self.written += len(keys) - len(failed)
        if failed:
            self._failures += failed
            self.stopped = True


def _closed() -> TabletDBError:
    return FailedPrecondition("the batch is closed")
