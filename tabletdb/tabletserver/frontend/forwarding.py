"""The network of a server's own router, which carries Google's calls to their tablets wherever those are."""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import caller
from tabletdb.rpc.methods import IsLost, Network, Page, Pages, silence_at
from tabletdb.rpc.watch import Watch
from tabletdb.tabletserver.read.pages import TabletRead

if TYPE_CHECKING:
    from tabletdb.tabletserver.server import TabletServer


class ForwardingNetwork:
    """A call to this server takes no trip. A call to another's tablet keeps the rights of `access.caller`."""

    def __init__(self, server: "TabletServer", network: Network) -> None:
        self.server, self._network = server, network
        # This server too may lose its tablets without knowing, while it is cut off from the store.
        self.watched = partial(Watch().over, partial(silence_at, server.address))

    async def request(
        self, address: str, method: str, request: Any, timeout: float, is_lost: IsLost | None = None
    ) -> Any:
        if address == self.server.address:
            return await self.server.handle(method, request, timeout)
        return await self._network.request(address, method, request, timeout, is_lost)

    def send(
        self, address: str, calls: Sequence[pb.Call], timeout: float, is_lost: IsLost | None = None
    ) -> Awaitable[Sequence[pb.Reply]]:
        if address == self.server.address:
            return self.watched(self.server.answer_all(calls), timeout, is_lost)
        return self._network.send(address, [self._on_behalf(call) for call in calls], timeout, is_lost)

    def read(self, address: str, call: pb.Call) -> Pages:
        if address == self.server.address:
            return _LocalPages(self, self.server.begin_read(call))
        return self._network.read(address, self._on_behalf(call))

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def _on_behalf(self, call: pb.Call) -> pb.Call:
        call.on_behalf_of = self.server.keyring.current(caller.get()).token.sha256
        return call


class _LocalPages:
    __slots__ = ("_network", "_read")

    def __init__(self, network: ForwardingNetwork, read: TabletRead) -> None:
        self._network, self._read = network, read

    def next(self, timeout: float, is_lost: IsLost | None = None) -> Awaitable[Page]:
        return self._network.watched(self._network.server.read_page(self._read), timeout, is_lost)

    def close(self) -> None:
        """It holds nothing between pages."""
