"""Lowers limits, so that a few small rows take the paths that are meant for many, or for large ones."""

import contextlib
from unittest import mock

from tabletdb.storage.leveldb import erase
from tabletdb.storage.tablet import data
from tabletdb.tabletserver.read import pages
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
