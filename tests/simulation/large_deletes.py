"""Makes a row of a few cells count as too large for a log record to list its keys."""

import contextlib
from unittest import mock

from tabletdb.storage.leveldb import erase
from tabletdb.storage.tablet import data
from tabletdb.tabletserver.write import editor, resolvers

# So that reads, checkpoints and faults fall between the slices, as they do when a row takes seconds to erase.
SLICE_SECONDS = 0.03


@contextlib.contextmanager
def large_deletes(counts):
    """`counts["erased"]` counts the keys that were deleted in slices."""

    async def erase_slowly(copy, spans):
        erased = await erase.erase(copy, spans, lambda: SLICE_SECONDS)
        counts["erased"] += erased
        return erased

    with (
        mock.patch.multiple(editor, _LISTED_SPAN_BYTES=1, _LISTED_BYTES=40),
        mock.patch.object(resolvers, "_DELETE_PAGE_KEYS", 1),
        mock.patch.object(erase, "_SLICE_KEYS", 1),
        mock.patch.object(data, "erase", erase_slowly),
    ):
        yield
