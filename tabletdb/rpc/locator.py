"""What a client knows of the cluster: its tablet servers, and the tablets that it has needed so far."""

from collections.abc import Sequence

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition, NotFound, NotServed, Refused, TabletDBError, Unimplemented
from tabletdb.protocol.names import TableName
from tabletdb.rpc.keyspace import Tablet, TabletMap
from tabletdb.rpc.methods import PATIENCE_SECONDS, Network
from tabletdb.rpc.retry import PASSING, Attempts

_TABLETS_PER_LOOKUP = 128
_LONGEST_LOOKUP_SECONDS = 5.0


class Locator:
    """Safe to share between threads."""

    def __init__(self, seeds: Sequence[str]) -> None:
        self._seeds = list(dict.fromkeys(seeds))
        # The tables that someone is looking up. Others wait for that answer.
        self.asked_for: set[str] = set()
        # Until a server has answered, a refused connection is a wrong address rather than a restart.
        self.has_connected = False
        # Those most likely to answer come first.
        self.servers = list(self._seeds)
        self.cached: dict[str, TabletMap] = {}

    async def find(
        self, network: Network, table: str, key: bytes, reverse: bool, attempts: Attempts, stale: Tablet | None
    ) -> TabletMap:
        """A map that has an owner for `key`, or in reverse for the keys just below it, and is newer than `stale`."""
        request = pb.LocateRequest(table=table, key=key, reverse=reverse, limit=_TABLETS_PER_LOOKUP)
        has_asked = False
        while True:
            tablets = self.cached.get(table)
            if tablets and (tablet := tablets.at(key, reverse)).address and tablet is not stale:
                return tablets
            if has_asked:
                attempts.failed(NotServed(f"a tablet of {TableName.parse(table).id} has no server"), sent=False)
            if has_asked or table in self.asked_for:
                await attempts.pause(network)
                attempts.remaining()
            if has_asked := table not in self.asked_for:
                try:
                    self.asked_for.add(table)
                    await self.look_up(network, request, attempts)
                finally:
                    self.asked_for.discard(table)

    async def look_up(self, network: Network, request: pb.LocateRequest, attempts: Attempts) -> pb.Locations:
        """Ask the servers in turn, allowing them longer each time round."""
        seconds = PATIENCE_SECONDS
        while True:
            servers, refusals = self.servers, 0
            for address in servers:
                timeout = min(attempts.remaining(), seconds if len(servers) > 1 else _LONGEST_LOOKUP_SECONDS)
                try:
                    return self._note(
                        request.table, address, await network.request(address, "Locate", request, timeout)
                    )
                except TabletDBError as error:
                    refusals += isinstance(error, Refused)
                    self.failed_at(address, error, refusals)
                    if isinstance(error, NotFound):
                        self.cached.pop(request.table, None)
                    attempts.failed(error, sent=False)
            seconds = min(2 * seconds, _LONGEST_LOOKUP_SECONDS)
            await attempts.pause(network)

    def failed_at(self, address: str, error: TabletDBError, refusals: int) -> None:
        """Raises if the client has been given no address of a cluster that it can use."""
        if isinstance(error, PASSING):
            self.suspect(address)
        if self.has_connected:
            return
        if isinstance(error, Unimplemented):
            raise FailedPrecondition(
                f"{address} does not speak this client's protocol: it runs another version of tabletdb, "
                "or is no tablet server. Upgrade servers and clients together"
            ) from None
        if refusals >= len(self.servers):
            others = f", nor to the other {len(self._seeds) - 1} given" if len(self._seeds) > 1 else ""
            if isinstance(error.__cause__, ConnectionRefusedError):
                raise Refused(f"no tabletdb server: {error}{others}; is `tabletdb serve` running?") from None
            raise Refused(f"{error}{others}") from None

    def suspect(self, address: str) -> None:
        self.servers = sorted(self.servers, key=address.__eq__)

    def _note(self, table: str, address: str, found: pb.Locations) -> pb.Locations:
        self.has_connected = True
        self.servers = list(dict.fromkeys([address, *(found.servers or self.servers), *self._seeds]))
        self.cached[table] = TabletMap(found, self.cached.get(table))
        return found
