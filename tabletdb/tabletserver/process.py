"""A tablet server as a process: it listens, announces itself, serves, and hands its tablets over when told to stop."""

import asyncio
from collections.abc import Callable
from functools import partial

import grpc

from tabletdb.lock.service import LockService, Member
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.tasks import run_together
from tabletdb.tabletserver.frontend.bigtable import google_handlers
from tabletdb.tabletserver.frontend.dispatcher import RightsCheck
from tabletdb.tabletserver.frontend.line_port import LinePort
from tabletdb.tabletserver.frontend.native import Service, admit_and_answer
from tabletdb.tabletserver.server import TabletServer

# For the requests that this server is forwarding when it has handed its tablets over.
_GRACE_SECONDS = 5.0


async def run_tablet_server(
    server: TabletServer,
    listener: grpc.aio.Server,
    lines: LinePort,
    locks: LockService,
    clock: Clock,
    stop: asyncio.Event,
    on_ready: Callable[[], None],
) -> None:
    """Returns after `stop`. Raises Fenced if it must be started again."""
    service = Service(server, lines, clock)
    google = google_handlers(service.router, server, clock)
    listener.add_generic_rpc_handlers([RightsCheck([*service.handlers(), *google], server)])
    await lines.serve(partial(admit_and_answer, server), server.admission.scans)
    await listener.start()

    async def announce() -> None:
        await locks.announce(Member(server.id, server.address))
        on_ready()
        await asyncio.Future()

    async def leave_when_told() -> None:
        await stop.wait()
        await server.leave()
        stopping = asyncio.create_task(listener.stop(_GRACE_SECONDS))
        await asyncio.sleep(0)
        service.end_streams()
        await stopping

    await run_together(server.run(), announce(), leave_when_told())
