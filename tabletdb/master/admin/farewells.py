"""Has a tablet server tell the other end of a link that has ended, which would otherwise only see its lag grow."""

import asyncio
import logging
from collections.abc import Iterable
from itertools import count

from tabletdb.master.metadata.catalog import Catalog
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import TabletDBError
from tabletdb.protocol.tasks import gather_all

_TICK_SECONDS = 2.0
_PATIENT_SECONDS = 15.0
_HASTY_SECONDS = 2.0
_logger = logging.getLogger(__name__)


async def tell_of_broken_links(catalog: Catalog, registry: ServerRegistry) -> None:
    """Until each peer has heard. A new master tells them again, which changes nothing."""
    told = set[int]()
    for turn in count():
        await asyncio.sleep(_TICK_SECONDS)
        told &= catalog.link_secrets.keys()
        owed = [
            pb.LinkRequest(table=table.name, link=link.id, reason=link.broken)
            for table in catalog.tables.values()
            for link in table.replication.links
            if link.broken and link.id in catalog.link_secrets and link.id not in told
        ]
        heard = await gather_all(*(_tell(registry, request, turn, _PATIENT_SECONDS) for request in owed))
        told.update(request.link for request, has_heard in zip(owed, heard, strict=True) if has_heard)


async def tell_before_end(registry: ServerRegistry, table: pb.Table, links: Iterable[pb.Link], reason: str) -> None:
    """One brief try, for a table whose secrets are about to go with it. A peer that is down must not hold that up."""
    requests = (pb.LinkRequest(table=table.name, link=link.id, reason=link.broken or reason) for link in links)
    await gather_all(*(_tell(registry, request, 0, _HASTY_SECONDS) for request in requests))


async def _tell(registry: ServerRegistry, request: pb.LinkRequest, turn: int, timeout: float) -> bool:
    if not (servers := registry.answering()):
        return False
    try:
        await servers[turn % len(servers)].tell_peer(request, timeout)
    except TabletDBError as error:
        _logger.debug("the peer of link %016x has not been told of its end: %s", request.link, error)
        return False
    return True
