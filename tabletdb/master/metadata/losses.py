"""Finds what a store has lost: log segments that are known to have been written, and the newest part of METADATA.

A server stores nothing for a tablet before METADATA has durably issued that tablet and epoch. So a file or a log record
that METADATA cannot have issued shows that METADATA once reached further.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tabletdb.master.metadata.catalog import Catalog
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged
from tabletdb.protocol.names import METADATA_TABLET
from tabletdb.protocol.tasks import in_slices
from tabletdb.storage import layout
from tabletdb.storage.log.format import first_epochs
from tabletdb.storage.recovery.replay import describe_lost_end
from tabletdb.storage.stores.store import Store

# With more, listing every file would hold up a takeover. The collector lists them once the master leads.
_MOST_TABLETS_LISTED = 5000


def was_issued(catalog: Catalog, tablet_id: int, epoch: int) -> bool:
    """Whether METADATA has given out this epoch of a tablet, or may have before the tablet was dropped."""
    tablet = catalog.tablets.get(tablet_id)
    return epoch <= tablet.epoch if tablet else tablet_id < catalog.cluster.next_id


async def unissued_files(catalog: Catalog, paths: list[str]) -> list[str]:
    """Of a listing made before this call. It includes those that only look issued since the collector noted them."""
    noted, found = set(catalog.cluster.unissued), []
    async for some in in_slices(paths, 2000):
        for path in some:
            origin = layout.FileOrigin.of(path)
            if not origin or origin.tablet == METADATA_TABLET:
                continue
            if not was_issued(catalog, origin.tablet, origin.epoch) or (noted and origin.prefix in noted):
                found.append(path)
    return found


async def check_metadata_is_whole(store: Store, catalog: Catalog, root_number: int, log: pb.LogPointer) -> None:
    """Raise Damaged if the store shows that `catalog`, loaded through that root record and its log, is not the last."""
    segments = segments_by_server(await asyncio.to_thread(store.list, layout.LOGS))
    trusts_reach = log.known_sequence and len(catalog.tablets) > _MOST_TABLETS_LISTED
    files = [] if trusts_reach else await asyncio.to_thread(store.list, layout.TABLETS)
    noted = tuple(catalog.cluster.unissued)
    witnesses = [path for path in await unissued_files(catalog, files) if not path.startswith(noted)]
    root_is_lost = False
    # A load that finds nothing to replay stores no file, so a log may be the only trace of an epoch.
    for server in sorted(segments.keys() - catalog.servers.keys() - {log.server}):
        path = layout.segment_path(server, segments[server][0])
        for tablet, epoch in await asyncio.to_thread(_epochs_in, store, path):
            if tablet == METADATA_TABLET and epoch > log.epoch:
                root_is_lost, root_number = True, max(root_number, epoch - 1)
                witnesses.insert(0, path)
            elif tablet != METADATA_TABLET and not was_issued(catalog, tablet, epoch):
                witnesses.append(path)
    if not witnesses:
        return
    if root_is_lost or not root_number:
        loss = f"{store.url}/{layout.root_path(root_number + 1)} or a later root record is missing"
    else:
        newest = max(segments.get(log.server, ()), default=-1)
        loss = describe_lost_end(store.url, log, newest)
    raise Damaged(f"{loss}, for METADATA does not know of {store.url}/{witnesses[0]}")


def segments_by_server(paths: list[str]) -> dict[str, list[int]]:
    """From a listing of all logs. Ascending, and only for the logs that have any."""
    segments = defaultdict(list)
    for path in paths:
        if path.count("/") == 2:
            for number in layout.numbers_in([path]):
                segments[path.split("/")[1]].append(number)
    return dict(segments)


def missing_segments(
    tablets: Iterable[pb.Tablet], written: dict[str, int], present: dict[str, list[int]]
) -> Iterator[tuple[str, int]]:
    """The servers and numbers of the needed segments that are not `present`, though known to have been `written`."""
    stretches = defaultdict(set)
    for log in (tablet.log for tablet in tablets):
        end = log.last_segment + 1 if log.HasField("last_segment") else written.get(log.server, 0)
        stretches[log.server].add((log.segment, min(end, written.get(log.server, 0))))
    for server in sorted(stretches):
        needed = {segment for start, end in stretches[server] for segment in range(start, end)}
        yield from ((server, segment) for segment in sorted(needed.difference(present.get(server, ()))))


def _epochs_in(store: Store, path: str) -> list[tuple[int, int]]:
    with contextlib.suppress(FileNotFoundError):
        return first_epochs(store, path)
    return []
