"""What a server's links share."""

import asyncio

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.rpc.aio_network import AioNetwork
from tabletdb.tabletserver.replication.peers import Peers


def test_the_tables_that_go_to_one_cluster_share_its_memory_and_no_other():
    async def main():
        peers = Peers(AioNetwork, None, 1000)
        links = [pb.Link(id=id, cluster=cluster) for id, cluster in enumerate(["west", "west", "north"], 1)]
        one, two, three = (peers.open(peers.route_of(link)) for link in links)
        async with one as west, two as also_west, three as north:
            await west.budget.acquire(1000)
            assert (also_west.budget.is_scarce, north.budget.is_scarce) == (True, False)

    asyncio.run(main())
