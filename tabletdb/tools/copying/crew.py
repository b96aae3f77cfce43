"""Works through ranges a piece at a time, in several processes, since decoding a source's rows fills a core."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Self, TypeAlias, TypeVar

from tabletdb.protocol.errors import TabletDBError
from tabletdb.protocol.ranges import RowRange
from tabletdb.tools.copying.pieces import Job

T = TypeVar("T")
Task: TypeAlias = Callable[[Job, RowRange], tuple[RowRange, T]]

# In a worker process, so that all its pieces share one connection.
_job: Job


class Crew:
    """A single worker is this process. The others end at once when the crew is left, or this process is killed."""

    def __init__(self, job: Job, workers: int) -> None:
        self._job = job
        self._workers = workers
        self._pool: ProcessPoolExecutor | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self._workers > 1:
            # Not forked, which grpcio does not survive.
            context = multiprocessing.get_context("spawn")
            lifeline, held = context.Pipe(duplex=False)
            job = replace(self._job, session=replace(self._job.session, _clients={}))
            self._stack.enter_context(lifeline)
            self._pool = self._stack.enter_context(ProcessPoolExecutor(self._workers, context, _begin, (job, lifeline)))
            self._stack.enter_context(held)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, task: Task[T], ranges: Iterable[RowRange]) -> Iterator[tuple[RowRange, T, bool]]:
        """Each piece as it is done, with its result and whether it is the last of its range."""
        waiting = deque(ranges)
        running: dict[Future[tuple[RowRange, T]], RowRange] = {}
        try:
            while waiting or running:
                while waiting and len(running) < self._workers:
                    rows = waiting.popleft()
                    running[self._submit(task, rows)] = rows
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    rows, (piece, result) = running.pop(future), future.result()
                    if piece != rows:
                        waiting.appendleft(RowRange(piece.end, rows.end))
                    yield piece, result, piece == rows
        except BrokenProcessPool:
            raise TabletDBError("a worker process died") from None

    def _submit(self, task: Task[T], rows: RowRange) -> Future[tuple[RowRange, T]]:
        if self._pool:
            return self._pool.submit(_work, task, rows)
        done: Future[tuple[RowRange, T]] = Future()
        done.set_result(task(self._job, rows))
        return done


def _begin(job: Job, lifeline: Connection) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_crew() -> None:
        lifeline.poll(None)
        os._exit(0)

    threading.Thread(target=end_with_crew, daemon=True).start()


def _work(task: Task[T], rows: RowRange) -> tuple[RowRange, T]:
    try:
        return task(_job, rows)
    except TabletDBError as error:
        # Not every subclass can be unpickled.
        raise TabletDBError(str(error)) from None
