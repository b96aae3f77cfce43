"""Lowers limits, so that a few small rows take the paths that are meant for many, or for large ones."""

import asyncio
import contextlib
from functools import partial
from types import SimpleNamespace
from unittest import mock

from tabletdb.storage.leveldb import erase, working_copy
from tabletdb.storage.recovery import load
from tabletdb.storage.tablet import data, regroup, tablet
from tabletdb.tabletserver.read import pages
from tabletdb.tabletserver.replication import merge, shipments
from tabletdb.tabletserver.tablets import bulk_loads
from tabletdb.tabletserver.write import doomed_rows, editor

# So that reads, checkpoints and faults fall between the slices, as they do when a row takes seconds to erase.
SLICE_SECONDS = 0.03


@contextlib.contextmanager
def large_deletes(counts):
    """A few cells are too many for a log record to list. `counts["erased"]` counts those deleted in slices."""

    async def erase_slowly(copy, spans, labels):
        erased = await erase.erase(copy, spans, lambda: SLICE_SECONDS, labels=labels)
        counts["erased"] += erased
        return erased

    with (
        mock.patch.multiple(editor, _LISTED_SPAN_BYTES=1, _LISTED_BYTES=40),
        mock.patch.object(doomed_rows, "_DELETE_PAGE_KEYS", 1),
        mock.patch.object(erase, "_SLICE_KEYS", 1),
        mock.patch.object(data, "erase", erase_slowly),
    ):
        yield


@contextlib.contextmanager
def slow_regrouping(counts, step=lambda text: None):
    """A slice is a few keys. `counts` has the cells "regrouped", and the rows "indexed" and "unindexed"."""
    rest = regroup._rest

    async def rest_long(copy, run, edits, *arguments):
        for key, value in edits:
            if key.startswith(regroup.INDEX):
                counts["indexed" if value else "unindexed"] += 1
            elif value:
                counts["regrouped"] += 1
        await rest(copy, run, edits, *arguments)
        if edits:
            step("regroups a slice")
            await asyncio.sleep(SLICE_SECONDS)

    with mock.patch.multiple(regroup, _SLICE_KEYS=3, _SLICE_ROWS=2, _rest=rest_long):
        yield


@contextlib.contextmanager
def slow_attaching(counts, step=lambda text: None):
    """A slice of a load is one row. `counts` has the slices "attached" and "replayed", and the files "resumed"."""
    attach, construct, stamp = bulk_loads.BulkLoads._attach, bulk_loads.BulkLoads.__init__, load.stamp

    async def attach_counted(loads, lifecycle, tablet, load_file):
        counts["resumed"] += load_file.file.path in tablet.data.attached
        await attach(loads, lifecycle, tablet, load_file)

    @contextlib.asynccontextmanager
    async def long_turn(backpressure, *arguments):
        async with backpressure.turn(*arguments):
            yield
        counts["attached"] += 1
        await asyncio.sleep(SLICE_SECONDS)
        step("attaches a slice")
        await asyncio.sleep(SLICE_SECONDS)

    def with_long_turns(loads, host, backpressure):
        construct(loads, host, SimpleNamespace(turn=partial(long_turn, backpressure)))

    def stamp_counted(*arguments):
        counts["replayed"] += 1
        return stamp(*arguments)

    with (
        mock.patch.object(bulk_loads, "_SLICE_BYTES", 1),
        mock.patch.multiple(bulk_loads.BulkLoads, _attach=attach_counted, __init__=with_long_turns),
        mock.patch.object(load, "stamp", stamp_counted),
    ):
        yield


@contextlib.contextmanager
def large_records(counts, loop):
    """A padded put is written by a thread, which is slow to begin. `counts["threaded"]` counts those."""
    run_in_executor = loop.run_in_executor

    def run_late(executor, work, *arguments):
        if executor is not working_copy._WRITER:
            return run_in_executor(executor, work, *arguments)
        counts["threaded"] += 1
        return run_in_executor(executor, lambda: (loop.block(SLICE_SECONDS), work()))

    with mock.patch.object(tablet, "LARGE_RECORD_BYTES", 600), mock.patch.object(loop, "run_in_executor", run_late):
        yield


@contextlib.contextmanager
def short_pages(counts):
    """Two rows fill a page. `counts["page"]` counts the pages that a scan had to go on from."""
    new_writer, next_page = pages.PageWriter, pages.TabletRead.next_page

    async def next_page_counted(*arguments):
        page = await next_page(*arguments)
        counts["page"] += page.summary.has_more
        return page

    with (
        mock.patch.object(pages, "PageWriter", lambda limit, repeat_key: new_writer(min(limit or 2, 2), repeat_key)),
        mock.patch.object(pages.TabletRead, "next_page", next_page_counted),
    ):
        yield


@contextlib.contextmanager
def small_shipments(page_bytes):
    """A few cells fill a page, so rows are copied in parts; and a marker's delete of a few is a long one."""
    with (
        mock.patch.object(shipments, "PAGE_BYTES", page_bytes),
        mock.patch.object(merge, "_MOST_LISTED_BYTES", page_bytes // 3),
    ):
        yield
