"""Cuts the power at every step of attaching a bulk load, and of moving families between locality groups."""

import asyncio
from collections import Counter
from dataclasses import dataclass

import pytest

from tabletdb.client import filters
from tabletdb.client.catalog import Family
from tests.power_loss.disk import NOTHING
from tests.power_loss.sweep import EACH_DISK, start_again, states_left
from tests.simulation.loop import Violation
from tests.simulation.mutants import WITHOUT
from tests.simulation.small_limits import SLICE_SECONDS, slow_attaching, slow_regrouping

TABLE = "t"
OLD = {b"a": [b"old"], b"b": [b"old"], b"y": [b"old"]}
LOADED = {b"a": [b"loaded"], b"c": [b"loaded"], b"d": [b"loaded"], b"x": [b"loaded"], b"z": [b"loaded"]}
# It is written once it shows what was loaded, while its tablet has more to attach.
OVERWRITTEN = b"a"
# Long enough for a restarted cluster to finish what was under way.
CATCH_UP_SECONDS = 2
SPREAD = {b"%d" % row: {"f:": b"f%d" % row} | ({"g:": b"g%d" % row} if row % 2 else {}) for row in range(6)}


@dataclass
class Promises:
    doing: str = "start"
    replace: bool = False
    commit_sent: bool = False
    commit_acknowledged: bool = False
    # One write is made in the middle of the work.
    write_sent: bool = False
    write_acknowledged: bool = False


async def attach_a_load(db, store, promises):
    async def overwrite():
        while not (row := await table.get(OVERWRITTEN)) or row["f:"] != b"loaded":
            await asyncio.sleep(SLICE_SECONDS / 3)
        promises.write_sent = True
        await table.put(OVERWRITTEN, {"f:": b"later"})
        promises.write_acknowledged = True
        assert not promises.commit_acknowledged

    async def commit():
        promises.doing, promises.commit_sent = "attach", True
        await load.commit()
        promises.doing, promises.commit_acknowledged = "collect", True

    table = await db.create_table(TABLE, {"f": Family(group="g")}, [b"k"])
    async with table.batch() as batch:
        for key, [value] in OLD.items():
            await batch.put(key, {"f:": value})
    promises.doing = "upload"
    load = await table.begin_load(replace=promises.replace)
    for key, [value] in LOADED.items():
        await load.put(key, {"f:": value})
    await load.flush()
    await asyncio.gather(commit(), overwrite())
    await asyncio.sleep(1.5)
    assert not [path for path in store.list("tablets") if "-load" in path]


async def check_load(db, promises):
    """The family keeps every version, so a cell that was attached twice would show."""
    if not promises.commit_acknowledged:
        await asyncio.sleep(CATCH_UP_SECONDS)
    found = {row.key: [cell.value for cell in row.cells()] async for row in db.table(TABLE).scan(versions="all")}
    before = {} if promises.replace else OLD
    loaded = before | {key: versions + before.get(key, []) for key, versions in LOADED.items()}
    allowed = [OLD] * (not promises.commit_acknowledged and not promises.write_sent)
    allowed += [loaded] * (promises.commit_sent and not promises.write_acknowledged)
    allowed += [loaded | {OVERWRITTEN: [b"later", *loaded[OVERWRITTEN]]}] * promises.write_sent
    if found not in allowed:
        raise Violation(f"the load is not whole, or not there once: {found}")


@pytest.mark.parametrize("replace", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.parametrize("kept", EACH_DISK)
def test_a_load_is_whole_or_absent(kept, replace):
    with slow_attaching(counts := Counter()):
        states = states_left(kept, attach_a_load, Promises(replace=replace))
        assert {promises.doing for _, promises in states} == {"start", "upload", "attach", "collect"}
        for files, promises in states:
            if promises.doing != "start":
                start_again(files, promises, check_load)
    assert counts["replayed"] and counts["resumed"], "no recovery found a load half attached"


def test_a_log_replayed_without_the_loads_files_fails_that_test():
    with slow_attaching(Counter()), WITHOUT["load-replay"](), pytest.raises(Violation, match="the load is not whole"):
        for files, promises in states_left(NOTHING, attach_a_load, Promises()):
            if promises.write_sent:
                start_again(files, promises, check_load)


async def regroup_and_back(db, store, promises):
    """A snapshot's checkpoint falls between the slices."""

    async def move(groups, write):
        await db.alter_table(TABLE, groups=groups)
        await asyncio.sleep(SLICE_SECONDS / 2)
        await asyncio.gather(db.create_snapshot(TABLE, promises.doing), write)
        await db.compact(TABLE)

    async def delete():
        promises.write_sent = True
        await table.delete(b"1")
        promises.write_acknowledged = True

    table = await db.create_table(TABLE, ["f", "g"])
    async with table.batch() as batch:
        for key, columns in SPREAD.items():
            await batch.put(key, columns)
    promises.doing = "group"
    await move({"f": "large", "g": "small"}, delete())
    promises.doing = "ungroup"
    await move({"f": None, "g": None}, asyncio.sleep(0))


async def check_groups(db, promises):
    without = {key: columns for key, columns in SPREAD.items() if key != b"1"}
    allowed = [SPREAD] * (not promises.write_acknowledged) + [without] * promises.write_sent
    snapshots = [db.snapshot(snapshot.name) for snapshot in await db.snapshots()]
    for table in snapshots:
        await check_rows(table, [SPREAD, without])
    await check_rows(db.table(TABLE), allowed)
    await db.compact(TABLE)
    await check_rows(db.table(TABLE), allowed)


async def check_rows(table, allowed):
    rows = [row async for row in table.scan(versions="all")]
    found = {row.key: dict(row) for row in rows}
    if found not in allowed or any(len(row.cells()) != len(found[row.key]) for row in rows):
        raise Violation(f"{table.name} has the rows {rows}")
    small_or_any = filters.condition(filters.columns("g"), filters.columns("g"), filters.first_cells(1))
    surveyed = {row.key: row.get("g:") async for row in table.scan(filter=small_or_any)}
    if surveyed != {key: columns.get("g:") for key, columns in found.items()}:
        raise Violation(f"a scan of one group of {table.name} finds {surveyed}")


@pytest.mark.parametrize("kept", EACH_DISK)
def test_regrouping_loses_and_revives_nothing(kept):
    with slow_regrouping(counts := Counter()):
        states = states_left(kept, regroup_and_back, Promises())
        assert {promises.doing for _, promises in states} == {"start", "group", "ungroup"}
        moved_by_recovery = set()
        for files, promises in states:
            if promises.doing != "start":
                counts.clear()
                start_again(files, promises, check_groups)
                moved_by_recovery.add(counts["regrouped"])
    assert len(moved_by_recovery - {0}) > 2, "no recovery began from a checkpoint that was half regrouped"
