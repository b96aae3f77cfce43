"""What a client knows of the cluster: its tablet servers, and each table's tablets."""

import asyncio
import contextlib
from collections.abc import Sequence

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import (
    DeadlineExceeded,
    NotFound,
    Overloaded,
    Refused,
    ResourceExhausted,
    TabletDBError,
)
from tabletdb.rpc.keyspace import TabletMap
from tabletdb.rpc.methods import Network
from tabletdb.rpc.retry import PASSING, Attempts

_LOCATE_SECONDS = 5.0
# A server that has not answered by then gets company: the next one is asked as well.
_HEDGE_SECONDS = 0.2


class Locator:
    def __init__(self, network: Network, seeds: Sequence[str]) -> None:
        self._network = network
        self._seeds = list(dict.fromkeys(seeds))
        self._lookups: dict[str, asyncio.Task[TabletMap | TabletDBError]] = {}
        # Until a server has answered, a refused connection is a wrong address rather than a restart.
        self.has_connected = False
        # Those most likely to answer come first.
        self.servers = list(self._seeds)
        self.cached: dict[str, TabletMap] = {}

    async def tablets(self, table: str, attempts: Attempts, stale: TabletMap | None = None) -> TabletMap:
        """The cached map, unless it is `stale`. Callers that need a new one at the same time share a look-up."""
        tablets = self.cached.get(table)
        while tablets is None or tablets is stale:
            remaining = attempts.remaining()
            lookup = self._lookups.get(table)
            if lookup is None:
                lookup = self._lookups[table] = asyncio.create_task(self._shared_lookup(table))
            await asyncio.wait([lookup], timeout=remaining)
            if lookup.done():
                tablets = await self._accept(lookup.result(), attempts)
        return tablets

    async def fresh(self, table: str, attempts: Attempts) -> TabletMap:
        """From a look-up that begins after this call."""
        tablets = None
        while tablets is None:
            found = await self._lookup(table, min(attempts.remaining(), _LOCATE_SECONDS))
            tablets = await self._accept(found, attempts)
        return tablets

    def suspect(self, address: str) -> None:
        if address in self.servers:
            self.servers.remove(address)
            self.servers.append(address)

    def no_server(self, error: TabletDBError) -> Refused:
        others = f", nor to the other {len(self._seeds) - 1} given" if len(self._seeds) > 1 else ""
        if "refused" not in str(error):
            return Refused(f"{error}{others}")
        return Refused(f"no tabletdb server: {error}{others}; is `tabletdb serve` running?")

    async def close(self) -> None:
        for lookup in list(self._lookups.values()):
            lookup.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await lookup

    async def _accept(self, found: TabletMap | TabletDBError, attempts: Attempts) -> TabletMap | None:
        if isinstance(found, TabletMap):
            return found
        if isinstance(found, Refused) and not self.has_connected:
            raise self.no_server(found)
        attempts.failed(found, sent=False)
        await attempts.pause()
        return None

    async def _shared_lookup(self, table: str) -> TabletMap | TabletDBError:
        try:
            return await self._lookup(table, _LOCATE_SECONDS)
        finally:
            del self._lookups[table]

    async def _lookup(self, table: str, timeout: float) -> TabletMap | TabletDBError:
        """Ask the servers in turn until one gives an answer, be it a map or a refusal."""
        unasked = self.servers[::-1]
        asking: list[asyncio.Task[TabletMap | TabletDBError]] = []
        failure: TabletDBError | None = None
        try:
            async with asyncio.timeout(timeout):
                while unasked or asking:
                    if unasked:
                        asking.append(asyncio.create_task(self._ask(unasked.pop(), table, timeout)))
                    hedge = _HEDGE_SECONDS if unasked else None
                    await asyncio.wait(asking, timeout=hedge, return_when=asyncio.FIRST_COMPLETED)
                    for task in [task for task in asking if task.done()]:
                        asking.remove(task)
                        found = task.result()
                        if not isinstance(found, (*PASSING, Overloaded)):
                            return found
                        if failure is None or isinstance(failure, Refused):
                            failure = found
        except TimeoutError:
            failure = None
        finally:
            for task in asking:
                task.cancel()
        return failure or DeadlineExceeded(f"no answer came from {', '.join(self.servers[:3])}")

    async def _ask(self, address: str, table: str, timeout: float) -> TabletMap | TabletDBError:
        try:
            locations = await self._network.request(address, "Locate", pb.LocateRequest(table=table), timeout)
        except PASSING as error:
            return error
        except ResourceExhausted as error:
            self.has_connected = True
            return Overloaded(str(error))
        except TabletDBError as error:
            self.has_connected = True
            if isinstance(error, NotFound):
                self.cached.pop(table, None)
            return error
        self.has_connected = True
        self.servers = list(dict.fromkeys([address, *(locations.servers or self.servers), *self._seeds]))
        tablets = self.cached[table] = TabletMap(locations)
        return tablets
