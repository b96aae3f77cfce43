"""A working copy on the real LevelDB: its flushes, its log, and the slices of a pass over it."""

import asyncio
import itertools
import os
from pathlib import Path

import pytest

from tabletdb.storage import keys as cell_keys
from tabletdb.storage._edits import encode_edits
from tabletdb.storage.leveldb.manifest import table_name, write_manifest
from tabletdb.storage.leveldb.working_copy import MemoryMeter, WorkingCopy
from tabletdb.storage.tablet._sweep import find_dead
from tests.tabletserver.read.tablet import schema_of

ROUNDS, KEYS = 20, 200


def keys_in_table_files(copy, directory):
    """Through a second LevelDB, opened on those files alone."""
    directory.mkdir()
    while True:
        copy.manifest.refresh()
        try:
            for name in map(table_name, copy.manifest.files):
                if not (directory / name).exists():
                    os.link(copy.directory / name, directory / name)
            break
        except FileNotFoundError:
            continue  # Compacted meanwhile.
    write_manifest(directory, copy.manifest.files.values(), copy.manifest.last_sequence)
    other, keys = WorkingCopy(directory, MemoryMeter(), 1 << 20), set()
    with other.iterator() as iterator:
        iterator.seek(b"")
        while iterator.valid():
            keys.add(iterator.key())
            iterator.next()
    return other, keys


@pytest.mark.parametrize("has_links", [True, False])
def test_each_flush_holds_all_that_came_before_and_few_logs_reach_the_disk(tmp_path, monkeypatch, has_links):
    def refuse(*_):
        raise PermissionError

    async def main():
        copy, written, on_disk = WorkingCopy(tmp_path / "copy", MemoryMeter(), 1 << 20), set(), 0
        for number in range(ROUNDS):
            written |= (keys := {b"%03d-%02d" % (key, number) for key in range(KEYS)})
            copy.apply(encode_edits((key, os.urandom(100)) for key in keys))
            on_disk += (copy.directory / f"{copy.manifest.log_number:06d}.log").stat().st_size > 0
            await copy.flush()
            other, stored = keys_in_table_files(copy, tmp_path / str(number))
            await other.destroy()
            assert stored == written
        assert len(list(copy.directory.glob("*.log"))) < 10
        await copy.destroy()
        return on_disk

    if not has_links:
        monkeypatch.setattr(Path, "symlink_to", refuse)
    assert asyncio.run(main()) == (1 if has_links else ROUNDS)
    assert Path(os.devnull).is_char_device()


def test_flushes_that_overlap_writes_and_compactions_each_hold_what_came_before(tmp_path):
    async def main():
        copy, written = WorkingCopy(tmp_path / "copy", MemoryMeter(), 1 << 20), set()

        def write():
            written.add(key := b"k%06d" % len(written))
            copy.apply(encode_edits([(key, os.urandom(100))]))

        async def flush_and_check(name):
            for number in range(ROUNDS // 2):
                write()
                before = set(written)
                await copy.flush()
                other, stored = keys_in_table_files(copy, tmp_path / f"{name}{number}")
                await other.destroy()
                assert stored >= before

        checks = asyncio.gather(flush_and_check("a"), flush_and_check("b"), copy.compact(), copy.compact())
        while not checks.done():
            write()
            await asyncio.wait([checks], timeout=0.001)
        await checks
        await copy.destroy()

    asyncio.run(main())


@pytest.mark.parametrize(
    ("sizes", "keys_per_slice"), [([10], 98), ([1000], 50), ([200_000], 1), ([1, 1, 1, 46_000], 8)]
)
def test_a_slice_of_a_purge_is_shorter_among_large_values(tmp_path, sizes, keys_per_slice):
    async def main():
        copy = WorkingCopy(tmp_path / "copy", MemoryMeter(), 1 << 20)
        keys = [cell_keys.cell_key(cell_keys.column_prefix(b"%03d" % row, 1, b""), 0) for row in range(KEYS)]
        copy.apply(encode_edits(zip(keys, map(bytes, itertools.cycle(sizes)), strict=False)))
        slices, position = [], b""
        with copy.iterator() as iterator:
            while position is not None:
                dead, _, _, position, _ = find_dead(iterator, position, {}, cell_keys.KEY_SPACE_END, {}, 0, 100)
                slices.append(dead)
        await copy.destroy()
        assert slices == [keys[at : at + keys_per_slice] for at in range(0, KEYS, keys_per_slice)]

    asyncio.run(main())


def test_a_slice_of_a_purge_ends_inside_a_column_of_live_versions(tmp_path):
    async def main():
        copy, column = WorkingCopy(tmp_path / "copy", MemoryMeter(), 1 << 20), cell_keys.column_prefix(b"row", 1, b"")
        copy.apply(encode_edits((cell_keys.cell_key(column, at), b"\0") for at in range(10_000)))
        families = schema_of(f=(1, {"max_age": {"seconds": 3600}})).by_id
        with copy.iterator() as iterator:
            dead, seen, _, position, newer = find_dead(
                iterator, b"", {}, cell_keys.KEY_SPACE_END, families, 10_000, 100
            )
        await copy.destroy()
        assert not dead
        assert 0 < seen == newer[b""] <= 200
        assert position == cell_keys.cell_key(column, 9999 - seen)

    asyncio.run(main())


def test_a_flush_returns_only_once_its_file_is_counted(tmp_path, monkeypatch):
    # So that the flush looks at the MANIFEST at every moment.
    wait = asyncio.wait
    monkeypatch.setattr(asyncio, "wait", lambda futures, timeout=None: wait(futures, timeout=timeout and 0))

    async def main():
        copy = WorkingCopy(tmp_path / "copy", MemoryMeter(), 1 << 20)
        for number in range(100):
            key = b"%04d" % number
            copy.apply(encode_edits([(key, os.urandom(2000))]))
            await copy.flush()
            assert copy.stored_bytes(key, key + b"\xff") >= 2000
        await copy.destroy()

    asyncio.run(main())
