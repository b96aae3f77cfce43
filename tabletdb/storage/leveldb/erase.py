"""Deletes spans of keys from a working copy, in slices."""

import asyncio
from collections.abc import Callable

from tabletdb.protocol.limits import MIB
from tabletdb.protocol.visibility import Labels
from tabletdb.storage._edits import encode_edits
from tabletdb.storage.keys import visibility_of
from tabletdb.storage.leveldb.groups import Layout
from tabletdb.storage.leveldb.working_copy import WorkingCopy
from tabletdb.storage.view import RawIterator

# How long to rest after a slice.
Pause = Callable[[], float]

_SLICE_KEYS = 1000
# Stepping over a deleted key costs about as much as checksumming this much.
_KEY_BYTES = 200
_LONGEST_RUN_BYTES = 40 * MIB


class DeletedRun:
    """Neighbouring keys that were deleted. LevelDB steps over all of them in one call, which holds the event loop."""

    def __init__(self, layout: Layout | None = None) -> None:
        self._layout = layout
        self._start = self._end = b""
        self._bytes = 0

    def extend(self, keys: list[bytes], size: int) -> None:
        """`keys` ascend, and `size` is that of them and their values."""
        # Just outside the keys, since a compaction's bounds must be no cell's.
        start, end = keys[0][:-1], keys[-1] + b"\x00"
        self._start, self._end = (min(self._start, start), max(self._end, end)) if self._bytes else (start, end)
        self._bytes += len(keys) * _KEY_BYTES + size

    def end(self) -> None:
        self._bytes = 0

    @property
    def is_long(self) -> bool:
        return self._bytes > _LONGEST_RUN_BYTES

    async def compact(self, copy: WorkingCopy) -> None:
        """Once the deletions have been applied."""
        self._bytes = 0
        for span in (self._layout or copy.layout).stored_spans(self._start, self._end):
            await copy.compact(*span)


async def erase(
    copy: WorkingCopy,
    spans: list[tuple[bytes, bytes]],
    pause_seconds: Pause = lambda: 0,
    *,
    layout: Layout | None = None,
    labels: Labels | None = None,
) -> int:
    """With `labels`, only the cells that those can see. Gives the number of keys. Readers see it half done."""
    run, count = DeletedRun(layout), 0
    for start, end in spans:
        while True:
            # A new iterator for each slice, since one keeps alive the memtable and files that it began with.
            with copy.iterator(layout) as iterator:
                keys, size = _slice(iterator, start, end)
            await asyncio.sleep(pause_seconds())
            if not keys:
                break
            doomed = [key for key in keys if labels.satisfy(visibility_of(key))] if labels else keys
            copy.apply(encode_edits((key, None) for key in doomed), layout=layout)
            run.extend(keys, size)
            start, count = keys[-1] + b"\x00", count + len(doomed)
            await (run.compact(copy) if run.is_long else copy.flush_if_large())
    return count


def _slice(iterator: RawIterator, start: bytes, end: bytes) -> tuple[list[bytes], int]:
    keys: list[bytes] = []
    size = 0
    iterator.seek(start)
    while len(keys) < _SLICE_KEYS and size < MIB and iterator.valid() and (key := iterator.key()) < end:
        keys.append(key)
        size += len(key) + len(iterator.value())
        iterator.next()
    return keys, size
