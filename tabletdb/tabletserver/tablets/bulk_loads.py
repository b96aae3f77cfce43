"""A tablet's part in a committed bulk load: it copies its rows from the load's files into its working copy.

The log gets a small record for each slice, which names the bytes in the file. So a slice is ordered among the other
writes, and recovered like them. METADATA names each file until a checkpoint holds all of it.
"""

import asyncio
import logging
import mmap
from functools import partial

from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged, NotServed, ResourceExhausted, TabletDBError, Unavailable
from tabletdb.protocol.limits import KIB, MIB
from tabletdb.protocol.ranges import RowRange, successor
from tabletdb.protocol.visibility import Labels
from tabletdb.storage.full_disk import naming_full_disk
from tabletdb.storage.keys import key_span
from tabletdb.storage.load_files import next_slice, stamp
from tabletdb.storage.tablet.data import ATTACHED
from tabletdb.storage.tablet.tablet import Tablet
from tabletdb.tabletserver.flow_control.backpressure import Backpressure
from tabletdb.tabletserver.flow_control.bulk_throttle import BulkThrottle
from tabletdb.tabletserver.tablets.lifecycle import Host, TabletLifecycle
from tabletdb.tabletserver.tablets.scope import Scope
from tabletdb.tabletserver.write.resolvers import Write, delete_range

# A few at a time and each to its end, so that every tablet flushes few large files.
_TABLETS_AT_ONCE = 3
_SLICE_BYTES = 512 * KIB
_AHEAD_BYTES = 4 * MIB
_PATIENCE_SECONDS = 60.0
_FIRST_ROW = successor(b"")
_logger = logging.getLogger(__name__)


class BulkLoads:
    def __init__(self, host: Host, backpressure: Backpressure) -> None:
        self._host = host
        self._backpressure = backpressure
        self._throttle = BulkThrottle(host.clock, host.small_calls)
        self._slots = asyncio.Semaphore(_TABLETS_AT_ONCE)

    async def follow(self, lifecycle: TabletLifecycle, tablet: Tablet) -> None:
        """Attach the files that the master names for the tablet, for as long as it serves."""
        attached, checkpointed = tablet.data.attached, list[str]()

        def named() -> list[str]:
            return [each.file.path for each in lifecycle.record.load_files]

        def differ_from(paths: list[str]) -> bool:
            return named() != paths

        while True:
            paths = named()
            for path in attached.keys() - paths:
                del attached[path]
            if set(paths) <= set(checkpointed):
                await lifecycle.changed.until(partial(differ_from, paths))
                continue
            try:
                await self._attach_all(lifecycle, tablet, list(lifecycle.record.load_files))
                checkpointed = paths
            except Damaged as damage:
                tablet.mark_broken(damage)
                raise Unavailable(str(damage)) from None
            except (NotServed, ResourceExhausted) as error:
                _logger.warning("tablet %d: a bulk load waits: %s", tablet.id, error)
                await asyncio.sleep(1)

    async def _attach_all(self, lifecycle: TabletLifecycle, tablet: Tablet, files: list[pb.LoadFile]) -> None:
        # Until their families are in force here, a purge would take the cells for those of dropped ones.
        await lifecycle.await_serving(_PATIENCE_SECONDS, lifecycle.schema.table.version)
        async with self._slots:
            await tablet.settle()
            for each in files:
                if tablet.data.attached.get(each.file.path) != ATTACHED:
                    await (self._clear if each.clears else self._attach)(lifecycle, tablet, each)
            await tablet.settle()
            await tablet.flush()
        await lifecycle.checkpoint_now(keep_tail=False)

    async def _clear(self, lifecycle: TabletLifecycle, tablet: Tablet, order: pb.LoadFile) -> None:
        """Each page's record also says where the next begins, so no row is cleared twice."""
        scope = Scope(labels=Labels(order.cleared_by.labels) if order.HasField("cleared_by") else None)
        row = tablet.data.attached.get(order.file.path, _FIRST_ROW)
        while row != ATTACHED:
            async with self._backpressure.turn(lifecycle, tablet, 0):
                rows = pb.KeyRange(start=row).SerializeToString()
                resolved = await delete_range(Write(tablet, pb.Call(), rows, None, scope, False))
                row = successor(passed) if (passed := resolved.reply.page.resume_after) else ATTACHED
                head = pb.RecordHead(load=pb.LoadSlice(file=order.file, resume_at=row))
                resolved.describe_in(head, scope)
                tablet.submit(head, resolved.edits, resolved.rows)
            await self._throttle.give_way()

    async def _attach(self, lifecycle: TabletLifecycle, tablet: Tablet, load_file: pb.LoadFile) -> None:
        file = load_file.file
        row = max(tablet.data.attached.get(file.path, _FIRST_ROW), tablet.bounds.start)
        span, end, is_last = key_span(RowRange(row, tablet.bounds.end)), 0, False
        with await self._mapped(file) as data:
            while not is_last:
                start, end, is_last = next_slice(data, end, *span, _SLICE_BYTES)
                if start < end or is_last:
                    if tablet.pending_bytes > _AHEAD_BYTES:
                        await tablet.settle()
                    async with self._backpressure.turn(lifecycle, tablet, end - start):
                        part = pb.LoadSlice(file=file, start=start, end=end)
                        part.timestamp_us = tablet.timestamps.above_all(tablet.data.schema.granularity_us)
                        edits, rows = stamp(data[start:end], part.timestamp_us)
                        part.resume_at = ATTACHED if is_last else successor(max(rows))
                        tablet.submit(
                            pb.RecordHead(load=part, has_labels=load_file.has_labels), edits, rows, blind=True
                        )
                    measures.totals.written_rows += len(rows)
                    measures.totals.written_bytes += len(edits)
                await self._throttle.give_way(1 + 4 * (end - start) / _SLICE_BYTES)

    async def _mapped(self, file: pb.StoredFile) -> mmap.mmap:
        try:
            with (await self._host.loader.files.fetch(file)).open("rb") as local:
                return mmap.mmap(local.fileno(), 0, access=mmap.ACCESS_READ)
        except TabletDBError:
            raise
        except OSError as error:
            raise NotServed(f"could not fetch {file.path}: {naming_full_disk(error, self._host.cache_disk)}") from None
