"""A query worker: the child process in which a tablet server plans queries and runs them, one job at a time."""

import contextlib
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabletdb.protocol._sql_values import encode_rows
from tabletdb.protocol.errors import TabletDBError, copy_of
from tabletdb.protocol.limits import MIB
from tabletdb.sql.jobs import LENGTH, EndOfBatch, Run, Signal, framed
from tabletdb.sql.planner import plan

if TYPE_CHECKING:
    from tabletdb.sql.engine import Engine

_NICENESS = 10
_BATCH_BYTES = 4 * MIB


class _Worker:
    def __init__(self, connection: socket.socket, memory_bytes: int) -> None:
        self._connection = connection
        self._incoming = connection.makefile("rb")
        self._memory_bytes = memory_bytes

    @cached_property
    def _engine(self) -> "Engine":
        from tabletdb.sql.engine import Engine

        # The rest is for Python, its libraries and what DuckDB does not count.
        return Engine(self._memory_bytes // 2)

    def serve(self) -> None:
        while True:
            job = self._receive()
            try:
                self._run(job) if isinstance(job, Run) else self._send(plan(job))
            except TabletDBError as error:
                self._send(copy_of(error))

    def _run(self, run: Run) -> None:
        count, batch, end = 0, bytearray(), None if run.limit is None else run.offset + run.limit
        with contextlib.closing(self._engine.rows(run.statement, run.values, self._pages())) as results:
            for rows in results:
                if len(batch) >= _BATCH_BYTES:
                    self._send_batch(batch, EndOfBatch(count, False))
                kept = rows[max(run.offset - count, 0) : None if end is None else end - count]
                batch += encode_rows(kept, run.statement.types)
                if (count := count + len(rows)) >= (end or count + 1):
                    break
        self._send_batch(batch, EndOfBatch(count, True))

    def _send_batch(self, batch: bytearray, end: EndOfBatch) -> None:
        for start in range(0, len(batch), MIB):
            self._send(bytes(batch[start : start + MIB]))
        batch.clear()
        self._send(end)

    def _pages(self) -> Iterator[list[bytes]]:
        while True:
            self._send(Signal.NEXT_PAGE)
            page = []
            while isinstance(message := self._receive(), bytes):
                page.append(message)
            if message is Signal.END_OF_PAGES:
                return
            yield page

    def _send(self, message: object) -> None:
        try:
            self._connection.sendall(framed(message))
        except OSError:
            os._exit(0)

    def _receive(self) -> Any:
        try:
            return pickle.loads(self._incoming.read(*LENGTH.unpack(self._incoming.read(LENGTH.size))))
        except Exception:
            os._exit(0)  # The server has gone.


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def main(descriptor: int, memory_bytes: int, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(_NICENESS)
    # If the machine runs out of memory, Linux is to end this process rather than the server.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    _Worker(socket.socket(fileno=descriptor), memory_bytes).serve()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
