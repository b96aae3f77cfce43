"""Cuts the power at every step of keeping a history, of cloning the past, of undoing, and of pruning backups."""

import asyncio
import contextlib
from dataclasses import dataclass
from datetime import datetime, timedelta

import pytest

from tabletdb.client.values import from_micros
from tabletdb.master.admin.backup_store import BackupStore, files_in, usual_path
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.storage.stores.directory import DirectoryStore
from tests.power_loss.disk import DELETIONS, NAMES, NOTHING, Disk
from tests.power_loss.sweep import EACH_DISK, start_again, states_left
from tests.power_loss.test_power_loss import SPLIT_KEY, TABLE, append, rows_after
from tests.simulation.loop import Process, Violation, VirtualLoop, current_process
from tests.simulation.mutants import WITHOUT
from tests.simulation.replica import Replica, cells_of, newest

WINDOW = timedelta(hours=1)
WRITES_BY_THE_MOMENT = 4


@dataclass
class Promises:
    doing: str = "start"
    writes_begun: int = 0
    writes_acknowledged: int = 0
    moment: datetime | None = None
    # The reader's, and how many changes it had taken.
    token: str | None = None
    taken: int = 0
    is_cloned: bool = False


def now():
    return from_micros(current_process().now_us())


async def write(db, promises, count):
    for _ in range(count):
        promises.writes_begun += 1
        await append(db, promises.writes_acknowledged)
        promises.writes_acknowledged += 1


async def values(table):
    return {row.key: row["f:"] async for row in table.scan()}


async def keep_a_history(db, store, promises):
    table = await db.create_table(TABLE, "f", [SPLIT_KEY], max_versions=1, history=WINDOW)
    promises.doing = "write"
    await write(db, promises, WRITES_BY_THE_MOMENT)
    promises.moment = now()
    async with table.changes(until=promises.moment) as changes:
        taken = [change async for change in changes if not change.is_collected]
        promises.token, promises.taken = changes.token, len(taken)
    promises.doing = "merge"
    await asyncio.gather(db.merge(TABLE, SPLIT_KEY), write(db, promises, 3))
    promises.doing = "clone"
    await db.clone_table(TABLE, "clone", at=promises.moment)
    promises.is_cloned = True


async def check_history(db, promises):
    """The clock starts again from the same time, so at first it is behind the commit times."""
    table = db.table(TABLE)
    await table.put(b"late", {"f:": b""})
    await asyncio.sleep(1)
    rows, until = [row async for row in table.scan()], now()
    changes = [change async for change in table.changes(until=until)]
    if newest(Replica(changes).rows, {"f": 1}) != cells_of(rows):
        raise Violation(f"the rows are {rows}, and the changes {changes}")
    if (writes := sum(not each.is_collected for each in changes) - 1) not in (
        promises.writes_acknowledged,
        promises.writes_begun,
    ):
        raise Violation(f"the changes are {changes}")
    if promises.moment:
        rest = [each async for each in table.changes(resume=promises.token, until=until) if not each.is_collected]
        if promises.taken + len(rest) != writes + 1:
            raise Violation(f"after the reader's token come {rest}")
        if not promises.is_cloned and "clone" not in await db.tables():
            await db.clone_table(TABLE, "clone", at=promises.moment)
        if (cloned := await values(db.table("clone"))) != rows_after(WRITES_BY_THE_MOMENT):
            raise Violation(f"the clone has {cloned}")


@pytest.mark.parametrize("kept", EACH_DISK)
def test_the_changes_are_those_of_the_table_and_a_token_and_a_moment_stay_good(kept):
    states = states_left(kept, keep_a_history, Promises())
    assert {promises.doing for _, promises in states} == {"start", "write", "merge", "clone"}
    for files, promises in states:
        if promises.doing != "start":
            start_again(files, promises, check_history)


def test_a_merge_that_leaves_the_history_behind_fails_that_test():
    with WITHOUT["merged-history"](), pytest.raises(Violation, match="and the changes"):
        start_again(*states_left(NOTHING, keep_a_history, Promises())[-1], check_history)


# By each step, the tables and the dropped tables before it. The last is what the one before it leaves.
_STEPS = {
    "drop": (["next", TABLE], []),
    "undrop": (["next"], [TABLE]),
    "write": (["next", TABLE], []),
    "replace": (["next", TABLE], []),
    "done": ([TABLE], [TABLE]),
}
_NEXT = {b"next": b"next"}


async def drop_and_replace(db, store, promises):
    await db.create_table(TABLE, "f", [SPLIT_KEY], max_versions=1)
    await write(db, promises, 3)
    await (await db.create_table("next", "f")).put(b"next", {"f:": b"next"})
    promises.doing = "drop"
    await db.drop_table(TABLE)
    promises.doing = "undrop"
    await db.undrop_table(TABLE)
    promises.doing = "write"
    await write(db, promises, 2)
    promises.doing = "replace"
    await db.rename_table("next", TABLE, replace=True)
    promises.doing = "done"
    await asyncio.sleep(1)


async def check_undo(db, promises):
    tables, dropped = await db.tables(), [table.name for table in await db.dropped_tables()]
    step = list(_STEPS).index(promises.doing)
    if (tables, dropped) not in list(_STEPS.values())[step : step + 2]:
        raise Violation(f"the tables are {tables}, and the dropped ones {dropped}")
    old = await db.undrop_table(TABLE, "back") if dropped else db.table(TABLE)
    if (found := await values(old)) not in map(rows_after, {promises.writes_acknowledged, promises.writes_begun}):
        raise Violation(f"the rows are {found}")
    if (found := await values(db.table("next" if "next" in tables else TABLE))) != _NEXT:
        raise Violation(f"the new table's rows are {found}")


@pytest.mark.slow
@pytest.mark.parametrize("kept", [NOTHING, DELETIONS, NAMES])
def test_a_drop_an_undrop_and_a_swap_are_whole_or_absent_and_lose_no_row(kept):
    states = states_left(kept, drop_and_replace, Promises())
    assert {promises.doing for _, promises in states} >= {"drop", "undrop", "write", "replace", "done"}
    for files, promises in states:
        if promises.doing != "start":
            start_again(files, promises, check_undo)


def back_up(place, number):
    """It shares a file with the backup before it."""
    paths = [usual_path("cluster", str(each)) for each in (number, number + 1)]
    claim = place.claim(paths)
    for path in {*paths} - {*place.store.list("files")}:
        place.store.create(path, path.encode())
    tablet = pb.Tablet(checkpoint=pb.Checkpoint(tables=[pb.StoredFile(path=path) for path in paths]))
    return place.publish(pb.BackupRecord(table=pb.Table(created_us=number), tablets=[tablet]), claim)


@pytest.mark.parametrize("kept", EACH_DISK)
def test_no_backup_lacks_a_file_while_others_are_made_and_pruned(kept, tmp_path):
    clock = Process(VirtualLoop(None), "master")
    place, finished, listed = BackupStore(DirectoryStore(tmp_path / "url"), clock), [], set()

    def check():
        files = {path.removeprefix("url/"): data for path, data in disk.after_power_loss(kept).items()}
        entries = list(BackupStore(_Files(files), clock).entries())
        assert not [entry.info.problem for entry in entries if entry.info.problem]
        assert all(files.get(path) == path.encode() for entry in entries for path in files_in(entry.record))
        listed.add(numbers := tuple(entry.info.made_us for entry in entries))
        assert {*finished[-2:]} <= {*numbers}

    with contextlib.closing(Disk(tmp_path)) as disk, disk.traced(check):
        place.store.probe()
        for number in range(1, 5):
            made = back_up(place, number)
            finished.append(number)
            place.prune(made, keep=2)
    assert {(3, 2, 1), (3, 2), (4, 3)} <= listed and len(place.store.list("files")) == 3


class _Files:
    """As much of a Store as it takes to list backups."""

    url = "url"

    def __init__(self, files):
        self._files = files
        self.read = files.__getitem__

    def list(self, directory):
        return sorted(path for path in self._files if path.startswith(f"{directory}/"))
