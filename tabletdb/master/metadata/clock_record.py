"""Keeps in METADATA a time that the cluster has reached, for a later master to hold its clock against."""

import asyncio
import copy

from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.protocol.steady_clock import LASTING_US, SteadyClock


async def record_clock(metadata: Metadata, clock: SteadyClock) -> None:
    def decide(catalog: Catalog) -> Change:
        cluster = copy.copy(catalog.cluster)
        cluster.lasted_us = clock.lasted_us()
        return Change([cluster])

    if not metadata.catalog.cluster.lasted_us:
        await metadata.update(decide)
    while True:
        await asyncio.sleep(LASTING_US / 1e6)
        await metadata.update(decide)
