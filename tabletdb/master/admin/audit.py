"""The part of `verify` that looks for what a running cluster's store has lost, or holds unknown to METADATA."""

import asyncio

from tabletdb.master.metadata.losses import missing_segments, segments_by_server, unissued_files
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.storage import layout
from tabletdb.storage.stores.store import Store

_MOST_NAMED = 20
_FOR_METADATA = "put back a copy, or back up every table before this master stops"
_FOR_A_LIVE_SERVER = "put back a copy, or stop the server at {} with SIGTERM, so that it stores what it holds"
_FOR_A_LOST_SERVER = "put back a copy, or `repair` the tablets that need it"


async def audit(store: Store, metadata: Metadata, registry: ServerRegistry) -> list[str]:
    catalog, root_number = metadata.catalog, metadata.root_number
    # What was written is taken before the listing and what is needed after it, since both move on.
    written = {
        heartbeat.id: heartbeat.report.log_segments for heartbeat in registry.heartbeats.values() if heartbeat.report
    }
    for log in (tablet.log for tablet in catalog.tablets_with_dropped().values()):
        written[log.server] = max(written.get(log.server, 0), log.known_segments, log.last_segment)
    written[metadata.root.metadata.owner] = metadata.log_segments
    present = segments_by_server(await asyncio.to_thread(store.list, layout.LOGS))
    problems = []
    tablets = (metadata.root.metadata, *catalog.tablets_with_dropped().values())
    for server, segment in missing_segments(tablets, written, present):
        if server == metadata.root.metadata.owner:
            remedy = _FOR_METADATA
        else:
            heartbeat = registry.heartbeats.get(server)
            remedy = _FOR_A_LIVE_SERVER.format(heartbeat.address) if heartbeat else _FOR_A_LOST_SERVER
        problems.append(f"{store.url}/{layout.segment_path(server, segment)} is missing: {remedy}")
    del problems[_MOST_NAMED:]

    roots = layout.numbers_in(await asyncio.to_thread(store.list, layout.ROOTS))
    if root_number == metadata.root_number and root_number not in roots:
        problems.append(f"{store.url}/{layout.root_path(root_number)} is missing: {_FOR_METADATA}")
    unissued = await unissued_files(catalog, await asyncio.to_thread(store.list, layout.TABLETS))
    return problems + [
        f"{store.url}/{path} was not issued by METADATA, and is kept: move it out of the store"
        for path in unissued[:_MOST_NAMED]
    ]
