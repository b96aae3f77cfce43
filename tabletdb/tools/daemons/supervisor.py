"""Keep a master and some tablet servers running as child processes.

Each child exits when its standard input closes, so none outlives the supervisor, however that ends.
"""

import asyncio
import logging
import os
import signal
import sys
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from tabletdb.monitoring.logs import LineFormatter
from tabletdb.protocol.errors import DeadlineExceeded, FailedPrecondition, NotServed, Unavailable
from tabletdb.tools.output import FAILURE_PREFIX

READY = "ready on "
STATUS_PAGE = "status page on "

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10.0
# A child that lasted this long was not failing to start.
_HEALTHY_SECONDS = 10
_STOP_SECONDS = 30
_HOLD_LOG_SECONDS = 10
_EXIT_START_AGAIN = os.EX_TEMPFAIL


class Log:
    """The children's standard error. It is held back at first, so that a failure to start is a single line."""

    def __init__(self, as_json: bool) -> None:
        self._held: list[bytes] | None = []
        self._formatter = LineFormatter("serve", as_json)

    def warn(self, message: str) -> None:
        record = logging.makeLogRecord({"name": __name__, "levelname": "WARNING", "msg": message})
        self.write(f"{self._formatter.format(record)}\n".encode())

    def write(self, data: bytes) -> None:
        if self._held is not None:
            self._held.append(data)
            return
        # Losing whoever reads the log is no reason to stop serving.
        with suppress(OSError):
            sys.stderr.buffer.write(data)
            sys.stderr.buffer.flush()

    def release(self) -> None:
        held, self._held = self._held, None
        self.write(b"".join(held or []))


class Child:
    def __init__(self, name: str, arguments: Sequence[str], port: int, http_port: int, inherit: int) -> None:
        self.name = name
        self.address = ""
        self.status_page = ""
        self.ready = asyncio.Event()
        self._arguments = arguments
        self._port = port
        self._http_port = http_port
        self._inherit = inherit
        self._process: Process | None = None
        self._stopping = False

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    async def keep_running(self, log: Log) -> None:
        """Start the process again whenever it ends. Raises if it fails before it was ever ready."""
        pause = _FIRST_PAUSE_SECONDS
        while not self._stopping:
            started = time.monotonic()
            status, last_words = await self._run(log)
            if self._stopping:
                return
            ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            if not self.ready.is_set() and status != _EXIT_START_AGAIN:
                if last_words.startswith(FAILURE_PREFIX):
                    raise FailedPrecondition(last_words.removeprefix(FAILURE_PREFIX))
                log.release()
                raise FailedPrecondition(f"{self.name} {ending} before it was ready")
            if time.monotonic() - started > _HEALTHY_SECONDS:
                pause = _FIRST_PAUSE_SECONDS
            log.warn(f"{self.name} {ending}; starting it again in {pause:g} s")
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)

    async def stop(self, how: signal.Signals) -> None:
        self._stopping = True
        if self._process:
            with suppress(ProcessLookupError):
                self._process.send_signal(how)
            await self._process.wait()

    async def _run(self, log: Log) -> tuple[int, str]:
        # Its own process group keeps Ctrl-C from it, since we choose the order of stopping.
        self._process = process = await asyncio.create_subprocess_exec(
            *python_command(
                *self._arguments, "--port", str(self._port), f"--http-port={self._http_port}", "--exit-with-stdin"
            ),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            pass_fds=[self._inherit],
            process_group=0,
        )
        assert process.stdin and process.stdout and process.stderr
        try:
            _, last_words = await asyncio.gather(self._watch(process.stdout), _relay(process.stderr, log))
            return await process.wait(), last_words
        finally:
            process.stdin.close()

    async def _watch(self, stdout: asyncio.StreamReader) -> None:
        async for data in stdout:
            line = data.decode().rstrip()
            if line.startswith(READY):
                self.address = line.removeprefix(READY)
                self._port = self._port or int(self.address.rpartition(":")[2])
                self.ready.set()
            elif line.startswith(STATUS_PAGE):
                self.status_page = line.removeprefix(STATUS_PAGE)
                self._http_port = urlsplit(self.status_page).port or 0
            else:
                print(line, flush=True)


def python_command(*arguments: str) -> list[str]:
    # -P keeps files in the current directory from standing in for modules.
    return [sys.executable, "-P", "-m", "tabletdb", *arguments]


async def supervise(
    master: Child, servers: Sequence[Child], log: Log, tls: Path | None, *, keep_data: bool, exit_with_stdin: bool
) -> None:
    """Run until told to stop. A second signal ends the children at once, which loses no acknowledged write."""
    loop = asyncio.get_running_loop()
    stop_requests: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # nohup asks for SIGHUP to be ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            loop.add_signal_handler(number, stop_requests.put_nowait, None)
    if exit_with_stdin:
        loop.add_reader(0, lambda: os.read(0, 4096) or os._exit(0))

    loop.call_later(_HOLD_LOG_SECONDS, log.release)
    children = [master, *servers]
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(child.keep_running(log)) for child in children]
            announcing = group.create_task(_announce(master, servers, tls, log))
            await stop_requests.get()
            announcing.cancel()
            if keep_data:
                endings = [group.create_task(_stop_in_order(master, servers)), group.create_task(stop_requests.get())]
                await asyncio.wait(endings, timeout=_STOP_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                tasks += endings
            for task in tasks:
                task.cancel()
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    finally:
        await asyncio.gather(*(child.stop(signal.SIGKILL) for child in children))


async def _stop_in_order(master: Child, servers: Sequence[Child]) -> None:
    # The servers need the master to commit their last checkpoints.
    await asyncio.gather(*(server.stop(signal.SIGTERM) for server in servers))
    await master.stop(signal.SIGTERM)


async def _announce(master: Child, servers: Sequence[Child], tls: Path | None, log: Log) -> None:
    """Print the ready line once the master is in office and knows every server."""
    # These are slow to import, so that waits until the children are on their way.
    await asyncio.sleep(0.01)
    from tabletdb.protocol import tabletdb_pb2 as pb
    from tabletdb.rpc.aio_network import AioNetwork

    for child in (master, *servers):
        await child.ready.wait()
    credentials = None
    if tls:
        from tabletdb.tools.daemons.tls_folder import TlsFolder

        credentials = TlsFolder.read(tls).cluster_credentials()
    network = AioNetwork(credentials)
    try:
        while True:
            with suppress(NotServed, Unavailable, DeadlineExceeded):
                listed = await network.request(master.address, "ListServers", pb.Empty(), 5)
                if {server.pid for server in servers} <= {server.pid for server in listed.servers}:
                    break
            await asyncio.sleep(0.02)
    finally:
        await network.close()
    log.release()
    print(STATUS_PAGE + master.status_page)
    print(READY + servers[0].address, flush=True)


async def _relay(stream: asyncio.StreamReader, log: Log) -> str:
    """Copy a child's standard error to the log, and return its last line."""
    tail = b""
    while data := await stream.read(1 << 16):
        log.write(data)
        tail = (tail + data)[-(1 << 16) :]
    return tail.decode(errors="replace").rstrip().rpartition("\n")[2]
