"""Fencing. A server may acknowledge only what it did before a confirm that found its permit in the store.

To fence a server: delete its permit, wait out one lease, record it as fenced, and only then reassign. A write
whose confirm came before the deletion is in the log that recovery reads; any other was never acknowledged.
"""

import asyncio
import logging
import math
import uuid
from concurrent.futures import ThreadPoolExecutor

from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import Unavailable
from tabletdb.storage.layout import marker_path, permit_path
from tabletdb.storage.stores.store import Store

LEASE_SECONDS = 1.0
# The margin is for clocks that run at different rates.
_FENCE_WAIT_SECONDS = LEASE_SECONDS * 1.05

_logger = logging.getLogger(__name__)


class Fenced(Unavailable):
    """This start of the process has been replaced, or can no longer be sure of its log. It must end."""


class Permit:
    def __init__(self, store: Store, clock: Clock, server: str) -> None:
        self.server = server
        self._store = store
        self._clock = clock
        self._path = permit_path(server)
        self._confirmed_at = -math.inf
        self._created_at = clock.monotonic()
        self._renewed = asyncio.Event()
        # Its own thread, so that no queue of transfers can hold up the lease.
        self._thread = ThreadPoolExecutor(1, "permit")

    @property
    def age_seconds(self) -> float:
        return self._clock.monotonic() - max(self._confirmed_at, self._created_at)

    def confirm_blocking(self) -> None:
        begun = self._clock.monotonic()
        try:
            self._store.confirm(self._path)
        except FileNotFoundError:
            raise Fenced(f"server {self.server} has been fenced: its permit is gone from the store") from None
        self._confirmed_at = max(self._confirmed_at, begun)

    async def confirm(self) -> None:
        """Return after a confirm begun now or later, waiting out a store that does not answer."""
        while True:
            try:
                return await asyncio.get_running_loop().run_in_executor(self._thread, self.confirm_blocking)
            except OSError as error:
                _logger.warning("the store does not answer: %s", error)
                await asyncio.sleep(LEASE_SECONDS / 2)

    async def await_lease(self) -> None:
        """Call after reading and before answering: it returns only if no successor can have served yet."""
        oldest_valid = self._clock.monotonic() - LEASE_SECONDS
        while self._confirmed_at <= oldest_valid:
            await self._renewed.wait()

    async def keep(self) -> None:
        """Renew the lease until fenced."""
        while True:
            await self.confirm()
            self._renewed.set()
            self._renewed.clear()
            await asyncio.sleep(LEASE_SECONDS / 3)


def new_server_id() -> str:
    return uuid.uuid4().hex[:16]


async def new_permit(store: Store, clock: Clock) -> Permit:
    """Begin a start of a server, waiting out a store that fails."""
    while True:
        # Never the same id twice: a second try could land after a fence and undo it.
        server = new_server_id()
        try:
            await asyncio.to_thread(store.create, permit_path(server), b"")
            await asyncio.to_thread(store.create, marker_path(server), b"")
            return Permit(store, clock, server)
        except OSError as error:
            _logger.warning("waiting for the store %s, which cannot be written: %s", store.url, error)
            await asyncio.sleep(2)


async def revoke(store: Store, server: str) -> None:
    """Stop a server from acknowledging writes. Its reads stop only with `fence`."""
    await asyncio.to_thread(store.delete, permit_path(server))


async def fence(store: Store, server: str) -> None:
    await revoke(store, server)
    await asyncio.sleep(_FENCE_WAIT_SECONDS)
