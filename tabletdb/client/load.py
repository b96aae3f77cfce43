"""Bulk loads: cells are sorted here, uploaded as files, and become visible on a commit.

Invariant: once a put that was accepted can no longer be uploaded, the writer has failed, and its load is not committed.
"""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Callable, Generator, Iterable
from datetime import datetime, timedelta
from types import TracebackType
from typing import Any, Literal, Self, TypedDict

from tabletdb.client._encode import Encoder
from tabletdb.client.load_cells import CellMaker
from tabletdb.client.load_link import LoadLink
from tabletdb.client.session import Session
from tabletdb.client.sorter import Sorter
from tabletdb.client.values import Columns, Text, Values, whole_number, write_time, write_visibility
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotFound, OutcomeUnknown, TabletDBError
from tabletdb.protocol.limits import GIB, KIB, MIB
from tabletdb.protocol.names import TableName
from tabletdb.rpc.load import commit, upload_request

DEFAULT_MEMORY = 128 * MIB
# Small enough to stay in the processor's cache on its way to the sorter.
_REQUEST_BYTES = 64 * KIB
# The lease ends a load that could not be aborted, so the error that caused the abort need not wait for long.
_ABORT_SECONDS = 5.0


class WriterOptions(TypedDict, total=False):
    # Stands in for the server's time in each put.
    timestamp: datetime | None
    # How many bytes to sort at a time. The rest waits in the temporary directory.
    memory: int


class Writer:
    """Gathers a load's cells. Await it, or enter its `async with` block, before any other use."""

    def __init__(
        self,
        session: Session,
        table: str,
        load_id: str,
        timestamp: datetime | None = None,
        memory: int = DEFAULT_MEMORY,
    ) -> None:
        if not isinstance(load_id, str):
            raise InvalidArgument(f"a load's id must be a str, not a {type(load_id).__name__}")
        self._session = session
        self._request = pb.LoadRequest(table=table, load=load_id)
        self._timestamp = write_time(timestamp)
        self._memory = whole_number(memory, "memory", 64 * KIB, 2 * GIB)
        self._encoder = Encoder(min(_REQUEST_BYTES, self._memory // 16))
        self._sorter = Sorter(self._memory)
        self._link = LoadLink(session, self._request)
        self._turn = asyncio.Lock()
        self._is_begun = False
        self._unsent_bytes = 0
        # Why it takes no more puts.
        self._closed_because: str | None = "the load has not begun: await it, or use `async with`"
        self._has_failed = False
        # The names of what has been uploaded, in the order in which it takes effect.
        self.files: list[str] = []
        # In this writer's own uploads. A row that is written again after a flush counts again.
        self.rows = 0
        # Called now and then during a flush with the bytes uploaded, and about how many there are in all.
        self.on_upload: Callable[[int, int], None] | None = None
        weakref.finalize(self, self._link.let_lapse)

    @property
    def id(self) -> str:
        return self._request.load

    async def open(self) -> Self:
        if not self._is_begun:
            self._cells = CellMaker((await self._locate(1)).table)
            await self._session.on_loop(self._link.keep_alive(await self._begin()))
            self._is_begun, self._closed_because = True, None
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self.open().__await__()

    async def __aenter__(self) -> Self:
        return await self.open()

    async def put(
        self, key: Text, columns: Values, *, timestamp: datetime | None = None, visibility: str | None = None
    ) -> None:
        if self._gather(key, columns, timestamp, visibility):
            await self._sort_full()

    def _gather(self, key: Text, columns: Values, timestamp: datetime | None, visibility: str | None) -> bool:
        """The part of `put` that never waits. If True, `_sort_full` must follow."""
        if self._closed_because:
            raise FailedPrecondition(self._closed_because)
        time = self._timestamp if timestamp is None else write_time(timestamp)
        self._encoder.put(key, columns, time, b"" if visibility is None else write_visibility(visibility))
        return bool(self._encoder.full)

    async def put_arrow(
        self,
        data: Any,
        *,
        layout: Literal["wide", "cells"] = "wide",
        counters: Columns = (),
        timestamp: datetime | None = None,
        visibility: str | None = None,
    ) -> None:
        """As `Batch.put_arrow`."""
        from tabletdb.client.arrow.writes import encoding_steps

        self._check_open()
        time = write_time(timestamp, self._timestamp)
        for _ in encoding_steps(self._encoder, data, layout, counters, time, write_visibility(visibility)):
            await self._sort_full()

    async def flush(self) -> None:
        """Upload everything so far. None of it is visible before the commit."""
        async with self._step():
            await self._upload()

    async def _begin(self) -> float:
        """The lease's length."""
        renewed: pb.Load = await self._session.router.admin("RenewLoad", self._request, self._session.timeout)
        return renewed.lease_seconds

    async def _sort_full(self) -> None:
        async with self._step():
            await self._take_full()

    @contextlib.asynccontextmanager
    async def _step(self) -> AsyncIterator[None]:
        async with self._turn:
            self._check_open()
            try:
                yield
            except BaseException as error:
                self._has_failed = True
                await self._close(f"the load has failed: {str(error) or type(error).__name__}")
                raise

    async def _take_full(self) -> None:
        while self._encoder.full:
            if self._link.lost:
                raise self._link.lost
            request = self._encoder.full.pop(0)
            if not (edits := self._cells.edits(request)):
                # The family may be newer than the load.
                self._cells = CellMaker((await self._locate_again(1)).table)
                if not (edits := self._cells.edits(request)):
                    raise self._cells.refusal(request)
            if self._sorter.is_full:
                await self._session.off_loop(self._sorter.spill)
            self._sorter.add(edits)
            self._unsent_bytes += len(edits)

    async def _upload(self) -> None:
        self._encoder.seal()
        await self._take_full()
        if not self._unsent_bytes:
            return
        total = self._link.uploaded_bytes + self._unsent_bytes
        files = self._sorter.files(tablet.start for tablet in (await self._locate_again(0)).tablets)
        while file := await self._session.off_loop(lambda: next(files, None)):
            request = upload_request(self._request, self._cells.table_id, file.data)
            await self._session.on_loop(self._link.submit(request, file.first_row, len(file.data)))
            self.rows += file.rows
            self._report(total)
        self.files += await self._session.on_loop(self._link.names())
        self._sorter.close()
        self._sorter, self._unsent_bytes = Sorter(self._memory), 0
        self._report(0)

    async def _upload_last(self) -> None:
        async with self._step():
            self._closed_because = "the load is closed"
            await self._upload()

    def _report(self, total: int) -> None:
        if self.on_upload:
            self.on_upload(self._link.uploaded_bytes, max(total, self._link.uploaded_bytes))

    async def _locate(self, limit: int) -> pb.Locations:
        return await self._session.router.locate(self._request.table, self._session.timeout, limit)

    async def _locate_again(self, limit: int) -> pb.Locations:
        if (found := await self._locate(limit)).table.id != self._cells.table_id:
            name = TableName.parse(self._request.table).id
            raise NotFound(f"table {name} was dropped, and another made in its name, during this load")
        return found

    async def _close(self, because: str) -> None:
        """Give up whatever has not been uploaded, and the lease."""
        self._closed_because = because
        self._encoder = Encoder(0)
        self._sorter.close()
        if not self._session.closed and not self._is_inherited:
            await self._session.on_loop(self._link.stop())

    async def _close_in_turn(self, because: str) -> None:
        async with self._turn:
            await self._close(self._closed_because if self._has_failed and self._closed_because else because)

    @property
    def _is_inherited(self) -> bool:
        return self._link.router is not self._session.loop_router

    def _check_open(self) -> None:
        if self._closed_because:
            raise FailedPrecondition(self._closed_because)
        self._check_usable()

    def _check_usable(self) -> None:
        if self._session.closed:
            raise FailedPrecondition("the client is closed")
        if self._is_inherited:
            raise FailedPrecondition("this load was begun before a fork: in the child, use load_part(load.id)")


class LoadPart(Writer):
    """Some of the cells of a load that another process began. Leaving its `with` block uploads them, unless the block
    raises. They count only if that process adds `files` to its load."""

    async def close(self) -> None:
        if self._has_failed or not self._closed_because:
            await self._upload_last()
            await self._close_in_turn("the part is closed")

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            await self.close()
        else:
            await self._close_in_turn("the part is closed")


class Load(Writer):
    """Leaving its `with` block commits it. If the block raises, it is aborted, and the table gets none of it."""

    _outcome: Literal["open", "committing", "in doubt", "committed", "aborted", "detached"] = "open"

    def __init__(
        self,
        session: Session,
        table: str,
        load_id: str | None,
        replace: bool,
        lease: timedelta | None,
        timestamp: datetime | None = None,
        memory: int = DEFAULT_MEMORY,
    ) -> None:
        """Without an id it is a new one."""
        if lease is not None and (not isinstance(lease, timedelta) or lease <= timedelta(0)):
            raise InvalidArgument(f"lease must be a positive timedelta, not {lease!r}")
        super().__init__(session, table, "" if load_id is None else load_id, timestamp, memory)
        self._is_new = load_id is None
        self._replace = bool(replace)
        self._lease_seconds = lease.total_seconds() if lease else 0.0

    async def add(self, files: Iterable[str]) -> None:
        """Count a part's files. They overwrite what was put or added before."""
        names = [files] if isinstance(files, str) else list(files)
        if not all(isinstance(name, str) for name in names):
            raise InvalidArgument("add takes the `files` of a part, which are a list of str")
        async with self._step():
            await self._upload()
            self.files += names

    async def commit(self) -> None:
        """Return once the whole load can be read. After OutcomeUnknown it may be called again."""
        if self._outcome == "committed":
            return
        if self._outcome not in ("committing", "in doubt"):
            await self._upload_last()
            self._outcome = "committing"
        self._check_usable()
        request = pb.LoadRequest(table=self._request.table, load=self.id, files=self.files, replace=self._replace)
        try:
            await commit(self._session.router, request, self._session.timeout)
            self._outcome = "committed"
        except OutcomeUnknown:
            self._outcome = "in doubt"
            raise
        finally:
            await self._close_in_turn("the load is closed")

    async def abort(self) -> None:
        """The table gets none of it, and its files are collected."""
        await self._abort(self._session.timeout)

    async def detach(self) -> None:
        """Upload what was put, and stop renewing the lease. `Table.resume_load` can go on with `id` and `files`."""
        await self._upload_last()
        self._outcome = "detached"
        await self._close_in_turn("the load is detached")

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None and self._outcome == "open":
                await self.commit()
        finally:
            if self._outcome in ("open", "committing"):
                with contextlib.suppress(TabletDBError):
                    await self._abort(min(self._session.timeout, _ABORT_SECONDS))

    async def _begin(self) -> float:
        # One that is resumed may have lapsed, which need not stop an abort.
        if not self._is_new:
            return 0.0
        request = pb.LoadRequest(table=self._request.table, replace=self._replace, lease_seconds=self._lease_seconds)
        begun: pb.Load = await self._session.router.admin("BeginLoad", request, self._session.timeout)
        self._request.load = begun.id
        return begun.lease_seconds

    async def _abort(self, timeout: float) -> None:
        if self._outcome == "committed":
            raise FailedPrecondition("the load has been committed, and cannot be aborted")
        if self._outcome == "open":
            self._outcome = "aborted"
        await self._close_in_turn("the load is aborted")
        self._check_usable()
        await self._session.router.admin("AbortLoad", self._request, timeout)
        self._outcome = "aborted"
