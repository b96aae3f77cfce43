"""What we assume of LevelDB's flushes and its log, held against the real one."""

import asyncio
import os
from pathlib import Path

import pytest

from tabletdb.storage._edits import encode_edits
from tabletdb.storage.leveldb import MemoryMeter, WorkingCopy
from tabletdb.storage.manifest import table_name, write_manifest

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
