"""Wires a master or a tablet server to the real world: store, locks, sockets, signals and the exit status."""

import asyncio
import contextlib
import fcntl
import itertools
import logging
import os
import re
import resource
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

import uvloop

from tabletdb.lock.service import LockService
from tabletdb.monitoring.logs import log_to_stderr
from tabletdb.monitoring.port import HttpPort
from tabletdb.monitoring.site import Site
from tabletdb.protocol.clock import SystemClock
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, TabletDBError
from tabletdb.protocol.tasks import run_together
from tabletdb.rpc.aio_network import AioNetwork
from tabletdb.rpc.credentials import Credentials, is_loopback
from tabletdb.rpc.listener import Listener, bind, join_address
from tabletdb.storage.fencing import Fenced, new_permit
from tabletdb.storage.identity import create_cluster_id, read_cluster_id
from tabletdb.storage.stores.directory import DirectoryStore
from tabletdb.storage.stores.mounts import check_mount
from tabletdb.storage.stores.store import AccessRefused, Store
from tabletdb.storage.stores.urls import open_store
from tabletdb.tools.daemons.tls_folder import TlsFolder
from tabletdb.tools.daemons.tuning import lower_leveldb_priority, tune_process
from tabletdb.tools.output import report_failure

if TYPE_CHECKING:
    from tabletdb.master.settings import Settings as MasterSettings
    from tabletdb.tabletserver.settings import Settings as ServerSettings

# sysexits.h's "temporary failure": whatever supervises the process should start it again.
EXIT_RESTART = 75
_T = TypeVar("_T")
_Port = TypeVar("_Port")
# Binds the daemon's port, and gives what will serve it with its number.
_Listen = Callable[[TlsFolder | None], tuple[_Port, int]]
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Placement:
    store: str
    zookeeper: str | None
    locks: Path | None
    host: str
    port: int
    http_port: int
    advertise: str | None
    cache: Path | None
    session_timeout: float
    tls: Path | None
    insecure: bool
    log_json: bool


@dataclass(frozen=True)
class _Joined(Generic[_Port]):
    cluster: str
    address: str
    store: Store
    cache: Path
    locks: LockService
    port: _Port
    credentials: Credentials
    site: Site
    stop: asyncio.Event
    on_ready: Callable[[], None]


def run_master(placement: Placement, settings: "MasterSettings", exit_with_stdin: bool) -> NoReturn:
    from tabletdb.master import listener
    from tabletdb.master.process import MasterProcess
    from tabletdb.monitoring.master_watch import MasterWatch

    def listen(tls: TlsFolder | None) -> tuple[Any, int]:
        return listener.listen(placement.host, placement.port, (tls.key, tls.certificate) if tls else None)

    async def body(joined: _Joined[Any]) -> None:
        master = MasterProcess(
            cluster=joined.cluster,
            address=joined.address,
            store=joined.store,
            cache=joined.cache,
            locks=joined.locks,
            network=AioNetwork(joined.credentials),
            clock=SystemClock(),
            settings=settings,
            cluster_secret=joined.credentials.token,
        )
        joined.port.add_generic_rpc_handlers([listener.MasterService(master.handle, master.keyring)])
        await joined.port.start()
        joined.site.subject = watch = MasterWatch(master, joined.address, SystemClock())
        await run_together(master.run(joined.on_ready), watch.run(), joined.stop.wait())

    _run("master", placement, listen, body, exit_with_stdin)


def run_tabletserver(placement: Placement, settings: "ServerSettings", exit_with_stdin: bool) -> NoReturn:
    from tabletdb.monitoring.server_watch import ServerWatch
    from tabletdb.tabletserver.process import frontend_of, run_tablet_server
    from tabletdb.tabletserver.server import TabletServer

    def listen(tls: TlsFolder | None) -> tuple[Listener, int]:
        bound = bind(placement.host, placement.port, "--port")
        most_connections = settings.most_connections(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        return Listener(bound, tls.grpc_context() if tls else None, most_connections), bound.getsockname()[1]

    async def body(joined: _Joined[Listener]) -> None:
        clock = SystemClock()
        if not (permit := await _unless_stopped(new_permit(joined.store, clock), joined.stop)):
            return
        await asyncio.to_thread(lower_leveldb_priority, joined.cache)
        server = TabletServer(
            cluster=joined.cluster,
            address=joined.address,
            permit=permit,
            store=joined.store,
            cache=joined.cache,
            network=AioNetwork(joined.credentials),
            clock=clock,
            settings=settings,
            cluster_secret=joined.credentials.token,
            ca=joined.credentials.ca,
        )
        joined.site.subject = ServerWatch(server, frontend := frontend_of(server, clock))
        await run_tablet_server(server, frontend, joined.port.run, joined.locks, joined.stop, joined.on_ready)

    _run("tabletserver", placement, listen, body, exit_with_stdin)


def _run(
    role: str,
    placement: Placement,
    listen: _Listen[_Port],
    body: Callable[[_Joined[_Port]], Awaitable[None]],
    exit_with_stdin: bool,
) -> NoReturn:
    if bool(placement.zookeeper) == bool(placement.locks):
        raise InvalidArgument("give --zookeeper HOSTS, or --locks DIR for a cluster on one machine")
    if not (placement.tls or placement.insecure or is_loopback(placement.host)):
        raise InvalidArgument(
            f"--host {placement.host} would let anyone who can reach it read and write: "
            "give --tls DIR (made by `tabletdb certs DIR`) for TLS and tokens, or --insecure"
        )
    log_to_stderr(role, placement.log_json)
    os.umask(0o077)
    tune_process()
    if exit_with_stdin:
        threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    uvloop.run(_main(role, placement, listen, body))
    raise AssertionError("_main exits the process")


async def _main(
    role: str, placement: Placement, listen: _Listen[_Port], body: Callable[[_Joined[_Port]], Awaitable[None]]
) -> NoReturn:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(48, "store"))
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    status, joined = 0, None
    async with contextlib.AsyncExitStack() as stack:
        try:
            if joined := await _unless_stopped(_join(role, placement, listen, stop, stack), stop):
                await body(joined)
        except Fenced as error:
            _logger.error("exiting, to be started again: %s", error)
            status = EXIT_RESTART
        except (TabletDBError, OSError) as error:
            report_failure(str(error))
            is_remote = joined and not isinstance(joined.store, DirectoryStore)
            may_pass = isinstance(error, AccessRefused) or (is_remote and isinstance(error, OSError))
            status = EXIT_RESTART if may_pass else 1
        except Exception:
            _logger.exception("exiting after an internal error")
            status = EXIT_RESTART
    # Nothing is left to save, and threads may be waiting on a store that does not answer.
    sys.stderr.flush()
    os._exit(status)


async def _join(
    role: str, placement: Placement, listen: _Listen[_Port], stop: asyncio.Event, stack: contextlib.AsyncExitStack
) -> _Joined[_Port]:
    tls = TlsFolder.read(placement.tls) if placement.tls else None
    listener, port = listen(tls)
    address = _advertised(placement, port)
    if tls:
        tls.check_covers(address)
    credentials = tls.cluster_credentials() if tls else Credentials()
    site = Site(placement.host)
    http = HttpPort(site.respond)
    context = tls.context if tls else None
    http_port = http.listen(placement.host, placement.http_port, context)
    stack.callback(http.close)
    url = f"{'https' if tls else 'http'}://{address.rpartition(':')[0]}:{http_port}/"
    store = open_store(placement.store)
    if isinstance(store, DirectoryStore):
        check_mount(Path(store.url))
    locks = _open_locks(placement)
    stack.push_async_callback(locks.close)
    cluster = await _agree_on_cluster(store, locks)
    directory = _claim_cache(role, placement.cache)
    stack.callback(shutil.rmtree, directory / "work", ignore_errors=True)

    @cache
    def on_ready() -> None:
        _logger.info("listening on %s, with metrics at %smetrics", address, url)
        if role == "master":
            print(f"status page on {url}")
        print(f"ready on {address}", flush=True)

    return _Joined(cluster, address, store, directory, locks, listener, credentials, site, stop, on_ready)


async def _agree_on_cluster(store: Store, locks: LockService) -> str:
    claimed = await locks.cluster_id()
    while True:
        try:
            cluster = await asyncio.to_thread(read_cluster_id, store)
            if claimed and not cluster:
                raise FailedPrecondition(
                    f"{store.url} is not the store of the cluster that uses these locks: check --store and --zookeeper"
                )
            await asyncio.to_thread(store.probe)
            cluster = cluster or await asyncio.to_thread(create_cluster_id, store)
            break
        except (PermissionError, NotADirectoryError, IsADirectoryError) as error:
            may_pass = isinstance(error, PermissionError) and not isinstance(store, DirectoryStore)
            refusal = AccessRefused if may_pass else FailedPrecondition
            raise refusal(f"cannot use the store {store.url}: {error.strerror or error}") from None
        except OSError as error:
            _logger.warning("waiting for the store %s: %s", store.url, error)
            await asyncio.sleep(2)
    await locks.claim(cluster)
    return cluster


def _open_locks(placement: Placement) -> LockService:
    if placement.locks:
        from tabletdb.lock.local import LocalLocks

        return LocalLocks(placement.locks)
    from tabletdb.lock.zookeeper import ZooKeeperLocks

    return ZooKeeperLocks(placement.zookeeper or "", placement.session_timeout, os.getenv("TABLETDB_ZOOKEEPER_AUTH"))


def _claim_cache(role: str, parent: Path | None) -> Path:
    """The first of its kind's folders that no live process holds, so that a restart finds its files again."""
    parent = parent or Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "tabletdb"
    for number in itertools.count(1):
        directory = parent.absolute() / f"tabletdb-{role}-{number}"
        directory.mkdir(parents=True, exist_ok=True)
        held_until_exit = os.open(directory / "lock", os.O_WRONLY | os.O_CREAT)
        try:
            fcntl.flock(held_until_exit, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            os.close(held_until_exit)
    return directory


def _advertised(placement: Placement, port: int) -> str:
    if placement.advertise and re.fullmatch(r"([^:]*|\[.*\]):[0-9]+", placement.advertise):
        return placement.advertise
    host = (placement.advertise or placement.host).strip("[]")
    return join_address(socket.getfqdn() if host in ("0.0.0.0", "::") else host, port)


async def _unless_stopped(work: Coroutine[Any, Any, _T], stop: asyncio.Event) -> _T | None:
    async def until_stopped() -> None:
        await stop.wait()

    result: _T | None = await run_together(work, until_stopped())
    return result


def _exit_when_stdin_closes() -> None:
    while os.read(0, 4096):
        pass
    os._exit(EXIT_RESTART)
