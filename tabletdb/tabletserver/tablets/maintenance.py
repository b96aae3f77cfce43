"""The one-off jobs that the master gives a tablet server."""

import asyncio

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged, FailedPrecondition
from tabletdb.protocol.tasks import gather_all
from tabletdb.storage.full_disk import naming_full_disk
from tabletdb.storage.stores.store import Store
from tabletdb.storage.stores.urls import open_store
from tabletdb.tabletserver.tablets.following import check_commit_times, seal
from tabletdb.tabletserver.tablets.lifecycle import Host, TabletLifecycle

Task = pb.MaintainRequest


async def maintain_tablet(lifecycle: TabletLifecycle, request: pb.MaintainRequest, timeout: float) -> None:
    tablet = await lifecycle.await_serving(timeout, request.schema_version)
    if request.through_us:
        check_commit_times(tablet)
        await seal(lifecycle, tablet, request.through_us)
    if request.task == Task.COMPACT:
        await lifecycle.compaction.compact_now()
    if request.task != Task.AWAIT_SERVING:
        await lifecycle.checkpoint_now()


async def maintain_files(host: Host, store: Store, request: pb.MaintainRequest) -> pb.MaintainResponse:
    response = pb.MaintainResponse()

    files = host.loader.files

    async def export(file: pb.StoredFile, path: str) -> None:
        try:
            await files.copy(pb.StoredFile(path=path, size=file.size, crc32c=file.crc32c), other, None)
        except Damaged:
            await files.copy(file, store, (other, path))
            response.copied_files += 1
            response.copied_bytes += file.size

    async def maintain(index: int, file: pb.StoredFile) -> None:
        try:
            if request.task == Task.PREFETCH:
                await files.fetch(file)
            elif request.task == Task.VERIFY:
                await files.copy(file, store, None)
            elif request.task == Task.EXPORT:
                await export(file, request.destinations[index])
            else:
                await files.copy(file, other, (store, request.destinations[index]))
        except Damaged as damage:
            response.problems[file.path] = str(damage)

    try:
        other = await asyncio.to_thread(open_store, request.url) if request.url else store
        await gather_all(*(maintain(index, file) for index, file in enumerate(request.files)))
    except OSError as error:
        raise FailedPrecondition(
            f"{host.address} could not transfer a file: {naming_full_disk(error, host.cache_disk)}"
        ) from None
    return response
