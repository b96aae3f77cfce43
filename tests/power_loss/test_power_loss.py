"""Cuts the power at every step of a cluster's work on the real DirectoryStore, and starts a cluster on what is left."""

import asyncio
import contextlib
import inspect
import os
from collections import Counter
from dataclasses import dataclass
from random import Random
from unittest import mock

import pytest

from tabletdb.storage.layout import LOGS, ROOTS, numbers_in
from tabletdb.storage.stores import directory as directory_module
from tabletdb.storage.stores.directory import DirectoryStore
from tests.power_loss.disk import DELETIONS, NAMES, NOTHING, Disk
from tests.power_loss.sweep import EACH_DISK, start_again, states_left
from tests.simulation.loop import Violation
from tests.simulation.mutants import WITHOUT
from tests.simulation.small_limits import SLICE_SECONDS, large_deletes

TABLE = "t"
ROWS = [b"a", b"m", b"z"]
SPLIT_KEY = b"k"
# Large rows that come and go.
BALLAST = [b"j", SPLIT_KEY]
# Rows whose deletes are applied in slices.
WIDE = [b"w1", b"w2"]
WIDE_ROW = {f"f:{number}": b"wide" for number in range(8)}


@dataclass
class Promises:
    """What the client has been told. Write number N appends the byte N to a row."""

    doing: str = "start"
    created: bool = False
    split: bool = False
    writes_begun: int = 0
    writes_acknowledged: int = 0
    # The wide rows that must be there, and those that must not.
    kept: frozenset[bytes] = frozenset()
    deleted: frozenset[bytes] = frozenset()
    snapshots: frozenset[str] = frozenset()


async def append(db, number):
    await db.table(TABLE).append(ROWS[number % len(ROWS)], "f:", bytes([number]))


async def work(db, store, promises):
    async def write(count):
        for _ in range(count):
            promises.writes_begun += 1
            await append(db, promises.writes_acknowledged)
            promises.writes_acknowledged += 1

    await db.create_table(TABLE, "f", max_versions=1)
    promises.doing, promises.created = "write", True
    await write(5)
    promises.doing = "checkpoint"
    await asyncio.gather(db.compact(TABLE), write(3))
    promises.doing = "split"
    await asyncio.gather(db.split(TABLE, SPLIT_KEY), write(6))
    promises.doing, promises.split = "trim", True
    await write(2)
    await asyncio.sleep(4)
    assert 0 not in numbers_in(store.list(LOGS)), "the server's log and the master's should both have been trimmed"
    assert 1 not in numbers_in(store.list(ROOTS))


async def grow_and_shrink(db, store, promises):
    """The master splits the table for its size, and merges it again."""

    async def until_tablets(wanted):
        while len(await db.table(TABLE).locations()) != wanted:
            await asyncio.sleep(0.1)

    await db.create_table(TABLE, "f", max_versions=1)
    promises.doing, promises.created = "grow", True
    for number in range(len(ROWS)):
        promises.writes_begun += 1
        await append(db, number)
        promises.writes_acknowledged += 1
    async with db.table(TABLE).batch() as batch:
        for row in BALLAST:
            await batch.put(row, {"f:": Random(row).randbytes(20_000)})
    await until_tablets(2)
    promises.doing = "shrink"
    await db.table(TABLE).delete_rows(start=BALLAST[0], stop=BALLAST[-1] + b"\x00")
    await db.compact(TABLE)
    promises.doing = "merge"
    await until_tablets(1)
    await asyncio.sleep(6)


async def delete_wide_rows(db, store, promises):
    """One by its key and one by a range, each while a snapshot is taken."""

    async def delete(row, deleting):
        promises.kept -= {row}
        await deleting
        promises.deleted |= {row}

    async def take_snapshot(name):
        await asyncio.sleep(2.5 * SLICE_SECONDS)
        await db.create_snapshot(TABLE, name)
        promises.snapshots |= {name}

    table = await db.create_table(TABLE, "f", max_versions=1)
    promises.doing, promises.created = "write", True
    for row in WIDE:
        await table.put(row, WIDE_ROW)
        promises.kept |= {row}
    promises.doing = "delete a row"
    await asyncio.gather(delete(WIDE[0], table.delete(WIDE[0])), take_snapshot("first"))
    promises.doing = "delete a range"
    await asyncio.gather(delete(WIDE[1], table.delete_rows(prefix=WIDE[1])), take_snapshot("second"))


async def wide_rows_in(table):
    rows = await table.get_many(WIDE)
    if torn := [row for row in rows if dict(row) != WIDE_ROW]:
        raise Violation(f"{table.name} shows half of a delete: {torn}")
    return {row.key for row in rows}


async def check(db, promises):
    if not await db.tables():
        if promises.created:
            raise Violation("the table is gone")
        return
    table, snapshots = db.table(TABLE), [snapshot.name for snapshot in await db.snapshots()]
    if not promises.kept <= (wide := await wide_rows_in(table)) <= {*WIDE} - promises.deleted:
        raise Violation(f"the wide rows are {wide}")
    if not promises.snapshots <= {*snapshots}:
        raise Violation(f"the snapshots are {snapshots}")
    for name in snapshots:
        await wide_rows_in(db.snapshot(name))
    found = {row.key: row["f:"] async for row in table.scan() if row.key not in BALLAST + WIDE}
    if found not in map(rows_after, {promises.writes_acknowledged, promises.writes_begun}):
        raise Violation(f"the rows are {found}")
    starts = [tablet.rows.start for tablet in await table.locations()]
    if starts != [b"", SPLIT_KEY] and (promises.split or starts != [b""]):
        raise Violation(f"the tablets start at {starts}")
    await append(db, 255)


def rows_after(writes):
    return {row: bytes(range(first, writes, len(ROWS))) for first, row in enumerate(ROWS) if first < writes}


def outages(kept, work=work, **master_settings):
    return states_left(kept, work, Promises(), **master_settings)


def recover(files, promises):
    start_again(files, promises, check)


@pytest.mark.parametrize("kept", EACH_DISK)
def test_what_was_acknowledged_survives_power_loss_at_every_step(kept):
    states = outages(kept)
    assert {promises.doing for _, promises in states} == {"start", "write", "checkpoint", "split", "trim"}
    for files, promises in states:
        recover(files, promises)


@pytest.mark.slow
@pytest.mark.parametrize("kept", [NOTHING, NAMES])
def test_so_it_does_where_the_logs_are_padded(kept):
    with mock.patch.multiple(directory_module, _RUN_OF_APPENDS=0, _PADDING_BYTES=1000):
        states = outages(kept)
    padded = [promises for files, promises in states if any(data.endswith(b"~" * 100) for data in files.values())]
    assert {promises.doing for promises in padded} >= {"write", "checkpoint", "split", "trim"}
    for files, promises in states:
        recover(files, promises)


@pytest.mark.slow
@pytest.mark.parametrize("kept", [NOTHING, DELETIONS, NAMES])
def test_so_it_does_while_the_master_splits_and_merges_unasked(kept):
    states = outages(kept, grow_and_shrink, split_bytes=30_000, merge_after_seconds=1)
    assert {promises.doing for _, promises in states} == {"start", "grow", "shrink", "merge"}
    for files, promises in states:
        recover(files, promises)


@pytest.mark.parametrize("kept", EACH_DISK)
def test_a_delete_that_is_applied_in_slices_is_whole_or_absent_in_the_table_and_its_snapshots(kept):
    with large_deletes(counts := Counter()):
        states = outages(kept, delete_wide_rows)
        assert {promises.doing for _, promises in states} == {"start", "write", "delete a row", "delete a range"}
        assert counts.pop("erased") > len(WIDE_ROW)
        for files, promises in states:
            recover(files, promises)
    assert counts["erased"], "no recovery replayed such a delete"


def test_a_checkpoint_between_the_slices_fails_that_test():
    with large_deletes(Counter()), WITHOUT["whole-checkpoint"]():
        files, promises = outages(NOTHING, delete_wide_rows)[-1]
    with pytest.raises(Violation, match="first shows half of a delete"):
        recover(files, promises)


def without_sync_in(caller):
    sync = directory_module._sync

    def skipping(path):
        if inspect.currentframe().f_back.f_code.co_qualname != caller:
            sync(path)

    return mock.patch.object(directory_module, "_sync", skipping)


def without_fdatasync():
    return mock.patch.object(directory_module, "os", mock.Mock(wraps=os, **_FLAGS, fdatasync=lambda _: None))


_FLAGS = {name: getattr(os, name) for name in dir(os) if name.startswith(("O_", "POSIX_FADV_"))}


@pytest.mark.parametrize(
    "mutant",
    [
        pytest.param(without_fdatasync, id="a log's bytes"),
        pytest.param(lambda: without_sync_in("_FileAppender.__init__"), id="a log's name"),
        pytest.param(lambda: without_sync_in("DirectoryStore._publish"), id="a file's bytes"),
        pytest.param(lambda: without_sync_in("DirectoryStore._sync_directories"), id="a file's name"),
    ],
)
def test_removing_a_sync_fails_that_test(mutant):
    with mutant():
        states = outages(NOTHING)
    with pytest.raises(Violation, match="after a power failure"):
        for files, promises in states:
            recover(files, promises)


def test_a_fence_outlasts_a_power_failure_of_the_store_alone(tmp_path):
    store = DirectoryStore(tmp_path / "store")
    with contextlib.closing(Disk(tmp_path)) as disk, disk.traced():
        store.probe()
        store.create("logs/a/permit", b"")
        assert "store/logs/a/permit" in disk.after_power_loss()
        store.delete("logs/a/permit")
        assert "store/logs/a/permit" not in disk.after_power_loss()
