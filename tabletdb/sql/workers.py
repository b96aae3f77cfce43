"""A tablet server's query workers. They start when first needed, and one that is cut off in a job is killed."""

import asyncio
import contextlib
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import psutil

from tabletdb.protocol._sql_values import decode_columns
from tabletdb.protocol.errors import InvalidArgument, ResourceExhausted, TabletDBError
from tabletdb.protocol.limits import MIB
from tabletdb.sql.jobs import LENGTH, EndOfBatch, Run, Signal, framed
from tabletdb.sql.plan import Plan, Request, Statement, Values

# The pieces of a serialized ProtoRows.
Batch = list[bytes]

# Sorts and aggregates hold a worker for as long as they read. One more worker is left for all the short jobs.
_LONG_RUNS = 2
_PLANNING_SECONDS = 30.0
_IDLE_SECONDS = 300.0
_LOOK_SECONDS = 0.05
# It is given no secret of the server's.
_INHERITED = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "HOME", "LD_LIBRARY_PATH")


class Workers:
    def __init__(self, memory_bytes: int) -> None:
        """`memory_bytes` is for each."""
        self._memory_bytes = memory_bytes
        self._places = asyncio.Semaphore(_LONG_RUNS + 1)
        self._long_runs = asyncio.Semaphore(_LONG_RUNS)
        self._idle: list[_Worker] = []
        self._all: set[_Worker] = set()
        self._is_needed = asyncio.Event()

    async def plan(self, request: Request) -> Plan | str:
        async with self._borrowed() as worker:
            try:
                async with asyncio.timeout(_PLANNING_SECONDS):
                    await worker.send(request)
                    planned: Plan | str = await worker.receive()
            except TimeoutError:
                raise InvalidArgument(f"the query is too intricate to plan in {_PLANNING_SECONDS:g} s") from None
            worker.is_ready = True
            return planned

    async def run(
        self,
        run: Run,
        next_page: Callable[[], Awaitable[list[bytes] | None]],
        send: Callable[[Batch], Awaitable[None]],
        *,
        is_long: bool = False,
    ) -> tuple[Batch, int]:
        """Gives the last batch, and how many rows there were. Any earlier batches go to `send`."""
        async with self._long_runs if is_long else contextlib.nullcontext(), self._borrowed() as worker:
            await worker.send(run)
            batch: Batch = []
            while True:
                message = await worker.receive()
                if isinstance(message, bytes):
                    batch.append(message)
                elif not isinstance(message, EndOfBatch):
                    page = await next_page()
                    for part in [Signal.END_OF_PAGES] if page is None else [*page, Signal.END_OF_PAGE]:
                        await worker.send(part)
                elif message.is_last:
                    worker.is_ready = True
                    return batch, message.rows
                else:
                    await send(batch)
                    batch = []

    async def run_on(
        self, run: Run, page: list[bytes] | None, send: Callable[[Batch], Awaitable[None]] | None = None
    ) -> tuple[Batch, int]:
        """As `run`, with one page or none. Without `send`, all the batches come as one."""
        pages, earlier = [None, page], []

        async def next_page() -> list[bytes] | None:
            return pages.pop()

        async def keep(batch: Batch) -> None:
            earlier.extend(batch)

        last, rows = await self.run(run, next_page, send or keep)
        return earlier + last, rows

    async def columns(self, statement: Statement, values: Values, page: list[bytes] | None) -> list[list[Any]]:
        """Of a small result."""
        batch, _ = await self.run_on(Run(statement, values), page)
        return decode_columns(b"".join(batch), statement.types)

    async def constants(self, statement: Statement, values: Values) -> Values:
        return {f"${place}": value for place, [value] in enumerate(await self.columns(statement, values, None))}

    async def watch(self) -> None:
        """Ends the workers that pass their memory or are long idle, and all of them when it is cancelled."""
        try:
            while await self._is_needed.wait():
                await asyncio.sleep(_LOOK_SECONDS)
                for worker in list(self._all):
                    if worker.resident_bytes() > self._memory_bytes:
                        worker.end(ResourceExhausted("the query needs more memory than --query-memory allows"))
                if len(self._idle) == len(self._all):
                    self._is_needed.clear()
        finally:
            for worker in self._all:
                worker.end()

    @contextlib.asynccontextmanager
    async def _borrowed(self) -> AsyncIterator["_Worker"]:
        async with self._places:
            while self._idle and not self._idle[-1].is_running:
                self._dismiss(self._idle[-1])
            worker = self._idle.pop() if self._idle else _Worker(self._memory_bytes)
            worker.wake()
            self._all.add(worker)
            self._is_needed.set()
            try:
                await worker.connect()
                yield worker
            finally:
                # What the last job left in its memory would count against the next.
                if worker.is_ready and worker.resident_bytes() < max(self._memory_bytes // 2, 256 * MIB):
                    worker.dismissal = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._dismiss, worker)
                    self._idle.append(worker)
                else:
                    self._dismiss(worker)

    def _dismiss(self, worker: "_Worker") -> None:
        worker.end()
        self._all.discard(worker)
        if worker in self._idle:
            self._idle.remove(worker)


class _Worker:
    def __init__(self, memory_bytes: int) -> None:
        # Between jobs.
        self.is_ready = False
        self.dismissal: asyncio.TimerHandle | None = None
        self._failure: TabletDBError | None = None
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        try:
            self._socket, theirs = socket.socketpair()
            with theirs:
                arguments = map(str, (theirs.fileno(), memory_bytes, os.getpid()))
                self._process = psutil.Popen(
                    [sys.executable, "-P", "-m", "tabletdb.sql.worker", *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env={**environment, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
                )
        except OSError as error:
            raise ResourceExhausted(f"the server could not start a query worker: {error}") from None

    @property
    def is_running(self) -> bool:
        return self._failure is None and self._process.poll() is None

    def resident_bytes(self) -> int:
        with contextlib.suppress(psutil.Error):
            return int(self._process.memory_info().rss)
        return 0

    def wake(self) -> None:
        self.is_ready = False
        if self.dismissal:
            self.dismissal.cancel()

    async def connect(self) -> None:
        self._streams = self._streams or await asyncio.open_unix_connection(sock=self._socket, limit=2 * MIB)

    async def send(self, message: object) -> None:
        assert self._streams
        # If it has ended, `receive` says why.
        with contextlib.suppress(OSError):
            if not self._streams[1].is_closing():
                self._streams[1].write(framed(message))
                await self._streams[1].drain()

    async def receive(self) -> Any:
        assert self._streams
        reader, _ = self._streams
        try:
            message = pickle.loads(await reader.readexactly(*LENGTH.unpack(await reader.readexactly(LENGTH.size))))
        except (OSError, EOFError):
            raise self._failure or TabletDBError("the query's worker has ended: the server's log may say why") from None
        if isinstance(message, TabletDBError):
            self.is_ready = True
            raise message
        return message

    def end(self, failure: TabletDBError | None = None) -> None:
        if self._failure:
            return
        self.wake()
        self._failure = failure or TabletDBError("the query's worker was stopped")
        with contextlib.suppress(psutil.Error):
            self._process.kill()
        self._streams[1].transport.abort() if self._streams else self._socket.close()
        asyncio.get_running_loop().run_in_executor(None, self._process.wait)
