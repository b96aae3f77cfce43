"""Locks in ZooKeeper.

    ROOT/cluster        the id of the cluster that has claimed ROOT
    ROOT/master         ephemeral: the active master
    ROOT/servers/ID     ephemeral: a tablet server

Callers state what they want, and one task makes ZooKeeper agree. It reads everything again after each event, so a
lost reply, an expired session and a wiped ensemble all take the same path.
"""

import asyncio
import logging
import posixpath
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from kazoo.client import KazooClient, KazooState
from kazoo.exceptions import (
    AuthFailedError,
    ConnectionClosedError,
    KazooException,
    NoAuthError,
    NodeExistsError,
    NoNodeError,
)
from kazoo.security import OPEN_ACL_UNSAFE, make_digest_acl

from tabletdb.lock.service import Member, check_claim
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, PermissionDenied, TabletDBError

_RETRY_SECONDS = 0.25
_CLOSE_SECONDS = 1.0

log = logging.getLogger(__name__)
# kazoo warns at every attempt to reconnect; we report an outage once.
_kazoo_log = log.getChild("kazoo")
_kazoo_log.setLevel(logging.ERROR)


class ZooKeeperLocks:
    def __init__(self, hosts: str, session_timeout: float, auth: str | None = None) -> None:
        """`hosts` is HOST:PORT[,...][/ROOT]. With `auth`, as user:password, only that user may touch the nodes."""
        ensemble, _, root = hosts.partition("/")
        self._root = "/" + (root.strip("/") or "tabletdb")
        self._name = f"ZooKeeper at {ensemble}{self._root}"
        self._session_timeout = session_timeout
        self._client = _make_client(ensemble, session_timeout, auth)
        self._loop = asyncio.get_running_loop()

        self._claimed: str | None = None
        self._announced: set[Member] = set()
        self._candidate: Member | None = None

        self._known = False
        self._owner: str | None = None
        self._master: Member | None = None
        self._listed: dict[str, Member] = {}
        self._session: int | None = None
        self._grace_ends = 0.0
        self._reported: str | None = None

        self._changed = asyncio.Event()
        self._waiters: list[asyncio.Future[None]] = []
        self._client.add_listener(self._on_state)
        self._client.start_async()
        self._reconciler = asyncio.create_task(self._reconcile_forever())

    async def cluster_id(self) -> str | None:
        await self._reconciled()
        return self._owner

    async def claim(self, cluster_id: str) -> None:
        earlier, self._claimed = self._claimed, cluster_id
        try:
            await self._reconciled()
        except FailedPrecondition:
            self._claimed = earlier
            raise

    async def announce(self, server: Member) -> None:
        self._announced.add(server)
        await self._reconciled()

    def servers(self) -> list[Member] | None:
        return sorted(self._listed.values()) if self._known else None

    async def acquire_master(self, master: Member) -> None:
        self._candidate = master
        await self._reconciled()
        while not self.holds_master():
            await self._next_pass()

    def holds_master(self) -> bool | None:
        return self._master == self._candidate if self._known and self._master else None

    async def close(self) -> None:
        if self._reconciler.done():
            return
        self._client.remove_listener(self._on_state)
        self._reconciler.cancel()
        await asyncio.wait([self._reconciler])
        self._known = False
        for waiter in self._waiters:
            waiter.cancel()
        # Stopping waits for a server that may not answer, and must not hold up the process's exit.
        stopper = threading.Thread(target=self._stop_client, daemon=True)
        stopper.start()
        await asyncio.to_thread(stopper.join, _CLOSE_SECONDS)

    def _stop_client(self) -> None:
        self._client.stop()
        self._client.close()

    def _next_pass(self) -> asyncio.Future[None]:
        """Ends with the first whole pass that begins after this call."""
        self._waiters.append(self._loop.create_future())
        return self._waiters[-1]

    def _reconciled(self) -> asyncio.Future[None]:
        self._changed.set()
        return self._next_pass()

    async def _reconcile_forever(self) -> None:
        while True:
            self._changed.clear()
            waiters = list(self._waiters)
            failure: Exception | None = None
            try:
                await self._reconcile()
            except (NoAuthError, AuthFailedError):
                failure = PermissionDenied(f"{self._name} refused access: give the credentials that it was set up with")
            except (ValueError, KeyError, TypeError):
                failure = FailedPrecondition(f"{self._name} holds another program's nodes: choose a path of its own")
            except (FailedPrecondition, KazooException, TimeoutError) as error:
                failure = error
            self._known = failure is None and self._client.connected
            if failure is None or isinstance(failure, TabletDBError):
                self._waiters = self._waiters[len(waiters) :]
                for waiter in waiters:
                    _settle(waiter, None, failure)
            # kazoo counts as closed until its thread has begun to connect.
            if not isinstance(failure, ConnectionClosedError):
                self._report(failure)
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS if failure or self._grace_ends else None):
                    await self._changed.wait()
            if self._loop.time() > self._grace_ends:
                self._grace_ends = 0.0

    def _report(self, failure: Exception | None) -> None:
        problem = None
        if failure:
            problem = str(failure) if isinstance(failure, TabletDBError) else f"waiting for {self._name}"
        if problem != self._reported:
            log.warning("%s", problem or f"reached {self._name}")
            self._reported = problem

    async def _reconcile(self) -> None:
        await self._call(self._client.sync_async("/"))
        await self._note_session()
        await self._reconcile_claim()
        for server in list(self._announced):
            await self._read_or_create(f"{self._root}/servers/{quote(server.id, safe='')}", server.encode(), True)
        await self._read_servers()
        await self._reconcile_master()

    async def _note_session(self) -> None:
        session = (self._client.client_id or [None])[0]
        if session == self._session:
            return
        if self._session is not None:
            # Every session may have ended with ours. Until the others can be back, a missing node is no news.
            self._grace_ends = self._loop.time() + self._session_timeout
        if self._client.default_acl:
            for node in ("", "/cluster", "/servers"):
                with suppress(NoNodeError):
                    await self._call(self._client.set_acls_async(self._root + node, self._client.default_acl))
        self._session = session

    async def _reconcile_claim(self) -> None:
        claimed = self._claimed
        owner = await self._read_or_create(f"{self._root}/cluster", claimed.encode() if claimed else None, False)
        self._owner = owner.decode() if owner else None
        if claimed:
            check_claim(self._name, self._owner, claimed)

    async def _read_servers(self) -> None:
        directory = f"{self._root}/servers"
        listed = dict(self._listed) if self._grace_ends else {}
        if await self._call(self._client.exists_async(directory, self._on_event)):
            for name in await self._call(self._client.get_children_async(directory, self._on_event)):
                if name in self._listed:
                    listed[name] = self._listed[name]
                elif data := await self._read_or_create(f"{directory}/{name}", None, True):
                    listed[name] = Member.decode(data)
        self._listed = listed

    async def _reconcile_master(self) -> None:
        defer = self._grace_ends and self._master not in (None, self._candidate)
        candidate = self._candidate.encode() if self._candidate and not defer else None
        if holder := await self._read_or_create(f"{self._root}/master", candidate, True):
            self._master = Member.decode(holder)
        elif not defer:
            self._master = None

    async def _read_or_create(self, path: str, data: bytes | None, ephemeral: bool) -> bytes | None:
        """Watch a node and return its contents. If it is absent, first try to create it with `data`, if given."""
        while True:
            with suppress(NoNodeError, NodeExistsError):
                if await self._call(self._client.exists_async(path, self._on_event)):
                    contents: bytes = (await self._call(self._client.get_async(path)))[0]
                    return contents
                if data is None:
                    return None
                await self._create(path, data, ephemeral)

    async def _create(self, path: str, data: bytes = b"", ephemeral: bool = False) -> None:
        # The nodes above our root are the neighbours' too.
        acl = None if f"{path}/".startswith(f"{self._root}/") else OPEN_ACL_UNSAFE
        try:
            await self._call(self._client.create_async(path, data, acl, ephemeral))
        except NoNodeError:
            with suppress(NodeExistsError):
                await self._create(posixpath.dirname(path))
            await self._call(self._client.create_async(path, data, acl, ephemeral))

    async def _call(self, result: Any) -> Any:
        future = self._loop.create_future()
        result.rawlink(lambda _: self._soon(_settle, future, result.value, result.exception))
        async with asyncio.timeout(self._session_timeout):
            return await future

    # The rest runs on kazoo's threads.

    def _on_state(self, state: str) -> None:
        if state != KazooState.CONNECTED:
            # A wiped ensemble hangs up on a client that has seen a later transaction than its own last one.
            # Forgetting ours could take us to a lagging server instead, which is why each pass begins with a sync.
            self._client.last_zxid = 0
            self._known = False
        self._on_event(state)

    def _on_event(self, _event: object) -> None:
        self._soon(self._changed.set)

    def _soon(self, callback: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback, *arguments)


def _settle(future: asyncio.Future[Any], value: object, error: Exception | None) -> None:
    if future.done():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(value)


def _make_client(ensemble: str, session_timeout: float, auth: str | None) -> Any:
    user, _, password = (auth or "").partition(":")
    if auth is not None and not (user and password):
        raise InvalidArgument("ZooKeeper credentials must have the form user:password")
    try:
        return KazooClient(
            ensemble,
            timeout=session_timeout,
            auth_data={("digest", auth)} if auth else None,
            default_acl=[make_digest_acl(user, password, all=True)] if auth else None,
            connection_retry={"max_tries": -1, "delay": 0.05, "max_delay": _RETRY_SECONDS},
            logger=_kazoo_log,
        )
    except ValueError as error:
        raise InvalidArgument(f"{ensemble!r} is not a list of ZooKeeper servers, HOST:PORT[,...]: {error}") from None
