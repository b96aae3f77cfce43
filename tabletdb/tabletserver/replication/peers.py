"""A server's ways to other clusters. To a peer it is a client, whose router finds the peer's tablets."""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple
from weakref import WeakValueDictionary

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.tasks import gather_all
from tabletdb.rpc.aio_network import AioNetwork
from tabletdb.rpc.budget import Budget
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.keyspace import Tablet
from tabletdb.rpc.locator import Locator
from tabletdb.rpc.methods import IsLost
from tabletdb.rpc.retry import Attempts, WriteIds
from tabletdb.rpc.router import Router
from tabletdb.tabletserver.replication.shipments import part_for, rows_of

# Each with the rows that it speaks for.
Receipts = list[tuple[RowRange, pb.Receipt]]


class Route(NamedTuple):
    """How a link's peer is reached."""

    link: int
    cluster: str
    table: str
    servers: tuple[str, ...]
    credentials: Credentials


class Peer:
    """The far end of one link, which all of the table's tablets on this server share."""

    def __init__(self, route: Route, router: Router, budget: Budget) -> None:
        self.budget = budget
        self.route = route
        self._router = router

    async def deliver(self, shipment: pb.Shipment, timeout: float) -> Receipts:
        """To all the peer's tablets that hold its rows, at once."""
        router, rows = self._router, rows_of(shipment)
        attempts = Attempts(router.clock, timeout)
        tablets = await router.locator.find(router.network, self.route.table, rows.start, False, attempts, None)
        parts = [inside for tablet in tablets.tablets if (inside := rows.intersect(tablet.rows))]
        delivered = await gather_all(*(self._deliver_part(shipment, part, timeout) for part in parts))
        return [each for receipts in delivered for each in receipts]

    async def send_schema(self, table: pb.Table, timeout: float) -> None:
        request = pb.FollowSchemaRequest(table=self.route.table, link=self.route.link, schema=table)
        await self._router.admin("FollowSchema", request, timeout)

    async def _deliver_part(self, shipment: pb.Shipment, rows: RowRange, timeout: float) -> Receipts:
        """The rows lay in one tablet, which may since have been split."""

        async def attempt(tablet: Tablet, seconds: float, is_lost: IsLost) -> tuple[RowRange, pb.Receipt]:
            inside = rest and rest.intersect(tablet.rows)
            assert inside
            call = pb.Call(method=pb.Call.SHIP, request=part_for(shipment, inside).SerializeToString())
            reply = await self._router.send(call, tablet, seconds, is_lost)
            return inside, pb.Receipt.FromString(reply.response)

        receipts: Receipts = []
        rest: RowRange | None = rows
        while rest:
            attempts = Attempts(self._router.clock, timeout)
            receipts.append(await self._router.route(self.route.table, rest.start, attempts, attempt))
            rest = rest.intersect(RowRange(end)) if (end := receipts[-1][0].end) else None
        return receipts


class Peers:
    def __init__(self, open_network: Callable[[Credentials], AioNetwork], clock: Clock, budget_bytes: int) -> None:
        # By link, as the master last gave them.
        self.secrets: dict[int, pb.LinkSecret] = {}
        self._open_network = open_network
        self._clock = clock
        self._budget_bytes = budget_bytes
        self._open: dict[Route, tuple[Peer, AioNetwork]] = {}
        # For the shipments on their way to each cluster, however many tables go there. A slow one holds up no other.
        self._budgets: WeakValueDictionary[str, Budget] = WeakValueDictionary()
        self._users = Counter[Route]()

    @property
    def user_count(self) -> int:
        return self._users.total()

    def route_of(self, link: pb.Link) -> Route:
        secret, servers = self.secrets.get(link.id, pb.LinkSecret()), (*link.address.split(","), *link.servers)
        return Route(link.id, link.cluster, link.table, servers, Credentials(secret.token or None, secret.ca or None))

    @asynccontextmanager
    async def open(self, route: Route) -> AsyncIterator[Peer]:
        if route not in self._open:
            network = self._open_network(route.credentials)
            router = Router(network, Locator(route.servers), WriteIds(), self._clock)
            budget = self._budgets.setdefault(route.cluster, Budget(self._budget_bytes))
            self._open[route] = Peer(route, router, budget), network
        self._users[route] += 1
        try:
            yield self._open[route][0]
        finally:
            self._users -= Counter([route])
            if route not in self._users:
                await self._open.pop(route)[1].close()
