"""Brings a working copy's locality groups and row index in line with its schema, while reads and writes go on.

No reader sees a change, so the log need not know. Each slice is atomic, and after a crash the pass begins again.
"""

import asyncio

from tabletdb.protocol.limits import MIB
from tabletdb.storage._edits import encode_edits, index_key
from tabletdb.storage.keys import PLAIN_VALUE, family_of, key_span, past, row_of, row_prefix
from tabletdb.storage.leveldb.erase import DeletedRun, Pause
from tabletdb.storage.leveldb.groups import FLAT, INDEX, Layout
from tabletdb.storage.leveldb.working_copy import WorkingCopy
from tabletdb.storage.tablet.tablet import Tablet
from tabletdb.storage.view import RawIterator

_SLICE_KEYS = 500
_SLICE_ROWS = 100

_Edits = list[tuple[bytes, bytes | None]]


def needs_regrouping(tablet: Tablet) -> bool:
    layout = tablet.data.copy.layout.towards(tablet.data.schema)
    return bool(layout.left_groups) or layout.keeps_index != layout.is_indexed


async def regroup(tablet: Tablet, pause_seconds: Pause) -> None:
    """Not beside `shed`, which must know every group that is in use."""
    copy = tablet.data.copy
    await _change_layout(tablet, copy.layout.towards(tablet.data.schema))
    for group in copy.layout.left_groups:
        await _move_out(tablet, group, pause_seconds)
    await update_index(tablet, pause_seconds)
    await _change_layout(tablet, copy.layout.settled())


async def update_index(tablet: Tablet, pause_seconds: Pause) -> None:
    """Add the rows that it lacks, and remove those that are gone."""
    copy, (start, end), run = tablet.data.copy, key_span(tablet.bounds), DeletedRun(FLAT)
    position: bytes | None = start
    while position and copy.layout.keeps_index:
        async with copy.applying:
            with copy.iterator() as cells, copy.iterator(FLAT) as index:
                edits, position = _index_slice(cells, index, position, end)
            copy.apply(encode_edits(edits), layout=FLAT)
        await _rest(copy, run, edits, 0, pause_seconds)


async def _change_layout(tablet: Tablet, layout: Layout) -> None:
    # A checkpoint's layout must be that of its files, and a batch must be written under the one that it was built by.
    async with tablet.data.whole, tablet.data.copy.applying:
        tablet.data.copy.layout = layout


async def _move_out(tablet: Tablet, group: bytes, pause_seconds: Pause) -> None:
    copy, (start, end), run = tablet.data.copy, key_span(tablet.bounds), DeletedRun(FLAT)
    position: bytes | None = group + start
    while position:
        async with copy.applying:
            with copy.iterator(FLAT) as stored:
                edits, size, position = _moves(stored, copy.layout, group, position, group + end)
            copy.apply(encode_edits(edits), layout=FLAT)
        await _rest(copy, run, edits, size, pause_seconds)


async def _rest(copy: WorkingCopy, run: DeletedRun, edits: _Edits, size: int, pause_seconds: Pause) -> None:
    if deleted := [key for key, value in edits if value is None]:
        run.extend(deleted, size)
    await (run.compact(copy) if run.is_long else copy.flush_if_large())
    await asyncio.sleep(pause_seconds())


def _moves(
    stored: RawIterator, layout: Layout, group: bytes, start: bytes, end: bytes
) -> tuple[_Edits, int, bytes | None]:
    """One slice's edits, the size of the values that it met, and where the next begins."""
    edits: _Edits = []
    seen = size = 0
    stored.seek(start)
    while stored.valid() and (stored_key := stored.key()) < end:
        if seen >= _SLICE_KEYS or size >= MIB:
            return edits, size, stored_key
        key, value = stored_key[len(group) :], stored.value()
        if (home := layout.home(family_of(key))) != group:
            edits += (home + key, value), (stored_key, None)
        seen, size = seen + 1, size + len(value)
        stored.next()
    return edits, size, None


def _index_slice(cells: RawIterator, index: RawIterator, start: bytes, end: bytes) -> tuple[_Edits, bytes | None]:
    edits: _Edits = []
    size = 0
    cells.seek(start)
    index.seek(INDEX + start)
    for _ in range(_SLICE_ROWS):
        real = row_prefix(row_of(cells.key())) if cells.valid() and cells.key() < end else end
        named = row_prefix(row_of(index.key()[len(INDEX) :])) if index.valid() and index.key() < INDEX + end else end
        if (row := min(real, named)) == end:
            return edits, None
        if real != named:
            edits.append((INDEX + index_key(row), PLAIN_VALUE if row == real else None))
        if row == named:
            index.next()
        if row == real:
            # Finding a cell costs as much as reading it.
            if (size := size + len(cells.value())) >= MIB:
                break
            cells.seek(past(row))
    return edits, past(row)
