"""The master as a process: it stands by, serves a term, and stands by again if it is deposed."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tabletdb.lock.service import LockService, Member
from tabletdb.master.master import Master
from tabletdb.master.metadata.catalog import Change
from tabletdb.master.metadata.roots import newest_number, read_root
from tabletdb.master.settings import Settings
from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import Keyring
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import Damaged, FailedPrecondition, NotServed, TabletDBError, Unavailable
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.protocol.tasks import run_together
from tabletdb.rpc.methods import Network
from tabletdb.storage.fencing import Fenced, new_permit, new_server_id
from tabletdb.storage.full_disk import cache_disk, naming_full_disk
from tabletdb.storage.stores.store import Store
from tabletdb.storage.tablet.checkpoint import StoreFailed
from tabletdb.storage.tablet.tablet import BROKEN

_logger = logging.getLogger(__name__)


class MasterProcess:
    def __init__(
        self,
        *,
        cluster: str,
        address: str,
        store: Store,
        cache: Path,
        locks: LockService,
        network: Network,
        clock: Clock,
        settings: Settings,
        cluster_secret: str | None = None,
    ) -> None:
        self.keyring = Keyring(cluster_secret)
        self.keyring.replace([])
        self.master: Master | None = None
        self._member = Member(new_server_id(), address)
        self._cluster = cluster
        self._store = store
        self._cache = cache
        self._locks = locks
        self._network = network
        self._clock = SteadyClock(clock)
        self._settings = settings
        self._term_ended = asyncio.Event()

    async def run(self, on_ready: Callable[[], None]) -> None:
        """`on_ready` is called, perhaps more than once, when it leads or has found that it must stand by."""
        while True:
            acquiring = asyncio.create_task(self._locks.acquire_master(self._member))
            try:
                while not (await asyncio.wait([acquiring], timeout=0.05))[0]:
                    if self._locks.holds_master() is False:
                        on_ready()
                        break
                await acquiring
            finally:
                acquiring.cancel()
            try:
                await self._serve_term(on_ready)
            except (Fenced, StoreFailed, *BROKEN) as error:
                cause = naming_full_disk(error, cache_disk(self._cache, self._member.address))
                _logger.warning("this master's term has ended: %s", cause)
                await asyncio.sleep(1)
            except Damaged as damage:
                raise Damaged(f"{damage}: put back a good copy, or else restore backups into a new store") from None

    async def handle(self, method: str, request: Any, timeout: float) -> Any:
        if method == "Status":
            leads = self.master is not None and self._locks.holds_master() is True
            return pb.MasterStatus(cluster=self._cluster, holds_lock=leads)
        if self.master is None:
            raise NotServed(f"the master at {self._member.address} is standing by")

        async def until_term_ends(ended: asyncio.Event) -> None:
            await ended.wait()
            raise Unavailable("the master was replaced")

        answering = run_together(self.master.handle(method, request, timeout), until_term_ends(self._term_ended))
        return await measures.timed(method, answering)

    async def _serve_term(self, on_ready: Callable[[], None]) -> None:
        await self._check_no_rival()
        master = Master(
            cluster=self._cluster,
            address=self._member.address,
            permit=await new_permit(self._store, self._clock),
            store=self._store,
            cache=self._cache,
            locks=self._locks,
            network=self._network,
            clock=self._clock,
            settings=self._settings,
        )
        self._term_ended = asyncio.Event()
        try:
            await master.take_over()
            _logger.info("this master leads, with %d tablets", len(master.catalog.tablets))
            self.master = master
            self._follow_tokens(master)
            on_ready()
            try:
                await master.run()
            except asyncio.CancelledError:
                await master.metadata.record_end_of_log()
                raise
        finally:
            self.master = None
            self.keyring.replace([])
            self._term_ended.set()
            await master.metadata.close()

    def _follow_tokens(self, master: Master) -> None:
        def on_change(change: Change, _: list[pb.Tablet]) -> None:
            if any(isinstance(record, pb.Token) for record in (*change.put, *change.delete)):
                self.keyring.replace(master.catalog.tokens.values())

        master.metadata.listeners.append(on_change)
        self.keyring.replace(master.catalog.tokens.values())

    async def _check_no_rival(self) -> None:
        """Masters on one store under different locks would lose nothing, but would depose each other for ever."""
        if not (number := await asyncio.to_thread(newest_number, self._store)):
            return
        address = (await asyncio.to_thread(read_root, self._store, number)).address
        # Counted, not timed, so that a pause of our own is not taken for a rival that lasts.
        tries_left = self._settings.session_timeout_seconds / 0.1
        while address != self._member.address:
            try:
                status = await self._network.request(address, "Status", pb.Empty(), 0.5)
            except TabletDBError:
                return
            if status.cluster != self._cluster or not status.holds_lock:
                return
            if not self._locks.holds_master():
                raise Fenced("the master lock was lost before the term began")
            if (tries_left := tries_left - 1) < 0:
                raise FailedPrecondition(
                    f"{self._store.url} is in use by the master at {address}, "
                    "under other locks or another ZooKeeper path"
                )
            await asyncio.sleep(0.1)
