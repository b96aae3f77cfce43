"""A tablet server as a process: it listens, announces itself, serves, and hands its tablets over when told to stop."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from tabletdb.lock.service import LockService, Member
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.tasks import run_together
from tabletdb.rpc.budget import Budget
from tabletdb.rpc.locator import Locator
from tabletdb.rpc.retry import WriteIds
from tabletdb.rpc.router import Router
from tabletdb.rpc.server import Server
from tabletdb.tabletserver.frontend.bigtable import google_services
from tabletdb.tabletserver.frontend.dispatcher import CONTROL_PATHS, Dispatcher
from tabletdb.tabletserver.frontend.native import native_services
from tabletdb.tabletserver.query.queries import Queries
from tabletdb.tabletserver.server import TabletServer

# For the requests that this server is forwarding when it has handed its tablets over.
_GRACE_SECONDS = 5.0


def frontend_of(server: TabletServer, clock: Clock) -> Server:
    limit_bytes = server.settings.call_budget_bytes
    router = Router(server.network, Locator([server.address]), WriteIds(), clock)
    queries = Queries(server, router, limit_bytes)
    services = native_services(server, queries, limit_bytes) + google_services(server, router, queries, limit_bytes)
    return Server(Dispatcher(services, server.keyring).answer, Budget(2 * limit_bytes), CONTROL_PATHS)


async def run_tablet_server(
    server: TabletServer,
    frontend: Server,
    accept_connections: Callable[[Server], Coroutine[Any, Any, None]],
    locks: LockService,
    stop: asyncio.Event,
    on_ready: Callable[[], None],
) -> None:
    """Returns after `stop`. Raises Fenced if it must be started again."""

    async def announce() -> None:
        await locks.announce(Member(server.id, server.address))
        on_ready()
        await asyncio.Future()

    async def leave_when_told() -> None:
        await stop.wait()
        await server.leave()

    async def serve() -> None:
        await run_together(accept_connections(frontend), leave_when_told())
        await frontend.shut_down(_GRACE_SECONDS)

    await run_together(server.run(), frontend.run(), announce(), serve())
