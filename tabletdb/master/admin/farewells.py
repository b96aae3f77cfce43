"""Has a tablet server tell the other end of each broken link, which would otherwise only see its lag grow."""

import asyncio
import logging

from tabletdb.master.metadata.catalog import Catalog
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import TabletDBError
from tabletdb.rpc.methods import Network

_TICK_SECONDS = 2.0
_CALL_SECONDS = 15.0
_logger = logging.getLogger(__name__)


async def tell_of_broken_links(catalog: Catalog, registry: ServerRegistry, network: Network) -> None:
    """Until each peer has heard. A new master tells them again, which changes nothing."""
    told, tries = set[int](), 0
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        told &= catalog.link_secrets.keys()
        owed = [
            pb.LinkRequest(table=table.name, link=link.id)
            for table in catalog.tables.values()
            for link in table.replication.links
            if link.broken and link.id in catalog.link_secrets and link.id not in told
        ]
        for request in owed:
            if servers := registry.answering():
                tries += 1
                try:
                    await network.request(servers[tries % len(servers)].address, "TellPeer", request, _CALL_SECONDS)
                    told.add(request.link)
                except TabletDBError as error:
                    _logger.debug("the peer of link %016x has not been told that it is broken: %s", request.link, error)
