"""Where a tablet's cells are stored, as its families change groups."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from tabletdb.protocol.ranges import RowRange
from tabletdb.storage import keys
from tabletdb.storage._edits import encode_edits, index_key
from tabletdb.storage.leveldb.groups import FLAT, INDEX, Layout, may_matter
from tabletdb.storage.leveldb.working_copy import MemoryMeter, WorkingCopy
from tabletdb.storage.tablet import regroup
from tabletdb.storage.tablet.data import TabletData
from tabletdb.storage.tablet.purge import shed
from tests.tabletserver.read.tablet import schema_of
from tests.tabletserver.read.test_groups_and_labels import grouped, key_of

SCHEMA = schema_of(a=1, b=2, c=3)
ROWS = [b"\x00", b"\x00\x02", *(b"%02d" % number for number in range(20)), b"\xff"]


def contents(copy, layout=None):
    found = {}
    with copy.iterator(layout) as iterator:
        iterator.seek_to_first()
        while iterator.valid():
            found[iterator.key()] = iterator.value()
            iterator.next()
    return found


@pytest.mark.parametrize("seed", range(3))
def test_writes_that_race_with_regrouping_are_kept_and_each_cell_ends_in_its_group(tmp_path, monkeypatch, seed):
    rng, expected = random.Random(seed), {}
    monkeypatch.setattr(regroup, "_SLICE_KEYS", 3)
    monkeypatch.setattr(regroup, "_SLICE_ROWS", 2)

    async def write(copy):
        row = rng.choice(ROWS)
        edits = {key_of(row, rng.randint(1, 3), b"q", rng.randrange(2)): b"\0" + rng.randbytes(4) for _ in range(3)}
        if rng.random() < 0.3:
            edits = dict.fromkeys(key for key in expected if keys.row_of(key) == row)
        expected.update(edits)
        data = encode_edits(edits.items())
        await copy.apply_gently(data, 0) if rng.random() < 0.5 else copy.apply(data)
        await asyncio.sleep(0)

    async def main():
        copy = WorkingCopy(tmp_path / "copy", MemoryMeter(), 1 << 20)
        tablet = SimpleNamespace(bounds=RowRange(), data=TabletData(copy, SCHEMA, None))
        for _ in range(50):
            await write(copy)
        for groups in [*({name: rng.choice(["", "g", "gg"]) for name in "abc"} for _ in range(8)), {}]:
            tablet.data.schema = grouped(SCHEMA, **groups)
            regrouping = asyncio.create_task(regroup.regroup(tablet, lambda: 0))
            while not regrouping.done():
                await write(copy)
                live = {key: value for key, value in expected.items() if value}
                assert {key: value for key, value in contents(copy).items() if key >= b"\x00\xff"} == live
            await regrouping
            assert not regroup.needs_regrouping(tablet)
            index = {INDEX + index_key(keys.row_prefix(keys.row_of(key))): b"\0" for key in live}
            if copy.layout.keeps_index:
                assert index.keys() <= contents(copy, FLAT).keys()
            await regroup.update_index(tablet, lambda: 0)
            await shed(tablet)
            layout, stored = Layout.of(tablet.data.schema), contents(copy, FLAT)
            if not layout.keeps_index:
                # Shedding leaves the one key nearest to the tablet's own.
                index = dict([item for item in stored.items() if item[0].startswith(INDEX)][-1:])
            assert stored == {layout.home(keys.family_of(key)) + key: value for key, value in live.items()} | index
        await copy.destroy()

    asyncio.run(main())


def test_a_repair_finds_cells_in_groups_that_nothing_names(tmp_path):
    async def main():
        copy = WorkingCopy(tmp_path / "copy", MemoryMeter(), 1 << 20)
        cells = {key_of(b"row", family, b"", 0): b"\0" for family in (1, 2, 3)}
        copy.apply(encode_edits(cells.items()), layout=Layout.of(grouped(SCHEMA, a="g", b="gg")))
        with copy.iterator() as stored:
            copy.layout = Layout.found(stored, grouped(SCHEMA, c="other"))
        assert contents(copy) == cells
        assert not copy.layout.is_indexed
        await copy.destroy()

    asyncio.run(main())


def test_a_split_leaves_behind_only_files_that_lie_in_one_group_and_outside_the_child():
    span, home = keys.key_span(RowRange(b"m")), Layout.of(grouped(SCHEMA, a="g")).home(1)
    low, lower, high = (key_of(row, 1, b"", 0) for row in (b"b", b"a", b"z"))
    for group in (b"", home, INDEX):
        assert not may_matter(group + lower, group + low, *span)
        assert may_matter(group + low, group + high, *span)
    assert may_matter(home + lower, low, *span)
    assert may_matter(b"\x00\x00", low, *span)
