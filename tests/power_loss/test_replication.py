"""Cuts the power of two sites at every step of making a link, of the copy, of shipping, and of promotion."""

import asyncio
import contextlib
from dataclasses import dataclass, replace
from unittest import mock

import pytest

from tabletdb.protocol.errors import TabletDBError
from tabletdb.storage.stores.directory import DirectoryStore
from tabletdb.storage.tablet import data
from tests.power_loss.disk import NAMES, NOTHING, Disk
from tests.power_loss.sweep import cluster_on, run
from tests.simulation.cluster import Cluster
from tests.simulation.loop import Violation
from tests.simulation.replica import cells_of
from tests.simulation.small_limits import small_shipments

TABLE, PEER = "t", "server-0.far:1"
_PATIENCE_SECONDS = 30


@dataclass
class Promises:
    two_way: bool
    doing: str = "start"
    acknowledged: int = 0
    begun: int = 0


# Whether it is made at the far site, if that takes writes; a row; and what is put there, or None to delete it.
_WRITES = [
    (False, b"a", {"f:1": b"1", "f:2": b"2", "f:3": b"3"}),
    (False, b"b", {"f:1": b"4"}),
    (False, b"c", {"f:1": b"5"}),
    (True, b"b", None),
    (True, b"c", {"f:1": b"6", "f:2": b"7"}),
]
_BEFORE_THE_LINK = 2


def rows_after(count):
    rows = {}
    for _, key, columns in _WRITES[:count]:
        rows[key] = rows.get(key, {}) | columns if columns else {}
    return {key: columns for key, columns in rows.items() if columns}


@contextlib.contextmanager
def two_sites(files, seed):
    """On one disk, so that they fail together. A function that runs `use(near, far)`, and the disk."""
    with cluster_on(files, seed) as (near, store, disk), small_shipments(100):
        far_store = DirectoryStore(disk / "far")
        parts = near.loop, near.random, near.trace, disk.parent, lambda _: far_store
        far = Cluster(*parts, near.master_settings, near.server_settings, beside=near)

        async def with_far(use, db):
            far_store.probe()
            far.loop.create_task(far.locks.run())
            for name in "master-0.far:1", PEER:
                far.start(name)
            await asyncio.sleep(0.1)
            _, far_db = far.client("far-client", timeout=10)
            await far_db.tables()  # `replicate` refuses a peer that has no master yet.
            await use(db, far_db)

        try:
            yield lambda use: run(near, store, lambda db: with_far(use, db), ".near:1"), disk
        finally:
            far.kill_all()


async def scan(db):
    return [row async for row in db.table(TABLE).scan(versions="all")]


async def until_equal(near, far):
    for _ in range(10 * _PATIENCE_SECONDS):
        here, there = await scan(near), await scan(far)
        if cells_of(here) == cells_of(there):
            return {row.key: dict(row) for row in here}
        await asyncio.sleep(0.1)
    raise Violation(f"the sites converge: one has {here}, and the other {there}")


async def replicate(near, far, promises):
    async def write():
        is_far, key, columns = _WRITES[promises.begun]
        table = (far if is_far and promises.two_way else near).table(TABLE)
        promises.begun += 1
        await (table.put(key, columns) if columns else table.delete(key))
        promises.acknowledged += 1

    await near.create_table(TABLE, "f")
    while promises.begun < _BEFORE_THE_LINK:
        await write()
    promises.doing = "link"
    await near.replicate(TABLE, PEER, promises.two_way)
    promises.doing = "ship"
    while promises.begun < len(_WRITES):
        await write()
        await until_equal(near, far)
    promises.doing = "promote"
    await far.promote(TABLE)
    promises.doing = "done"


async def check(near, far, promises):
    """The clocks start again from the same time, so at first they are behind the stamps."""
    if promises.doing == "link":
        await near.replicate(TABLE, PEER, promises.two_way)
    [link] = await far.replication(TABLE)
    allowed = {"promote": ["live", "promoted"], "done": ["promoted"]}.get(promises.doing, ["live"])
    if link.state not in allowed:
        raise Violation(f"the replica's link is {link}")
    if promises.doing in ("promote", "done") and (found := await scan(far)) != await scan(near):
        raise Violation(f"the replica had shown every write, and has {found}")
    await near.table(TABLE).put(b"late", late := {"f:": b""})
    if link.state == "promoted":
        await far.table(TABLE).put(b"own", late)
        await asyncio.sleep(1)
        if await far.table(TABLE).get(b"late"):
            raise Violation("the promoted replica still takes its source's changes")
        return
    if promises.two_way:
        await far.table(TABLE).put(b"late", late)
    found = await until_equal(near, far)
    if found not in [rows_after(count) | {b"late": late} for count in (promises.acknowledged, promises.begun)]:
        raise Violation(f"both sites have {found}")


def states_left(kept, two_way):
    states, promises = {}, Promises(two_way)
    with two_sites({}, seed=0) as (play, root), contextlib.closing(Disk(root)) as disk:

        def note():
            if promises.doing != "start":
                files = {path: data for path, data in disk.after_power_loss(kept).items() if "/staging/" not in path}
                states[tuple(files.items())] = replace(promises)

        with disk.traced(note):
            play(lambda near, far: replicate(near, far, promises))
        note()
    return [(dict(files), promised) for files, promised in states.items()]


def start_again(files, promises):
    with two_sites(files, seed=1) as (play, _):
        try:
            play(lambda near, far: check(near, far, promises))
        except (Violation, TabletDBError) as error:
            raise Violation(f"after a power failure: {error}\n{promises}") from error


@pytest.mark.slow
@pytest.mark.parametrize(("kept", "two_way"), [(NOTHING, False), (NOTHING, True), (NAMES, True)])
def test_a_link_carries_on_and_the_sites_end_equal_with_every_acknowledged_write(kept, two_way):
    states = states_left(kept, two_way)
    assert {promises.doing for _, promises in states} == {"link", "ship", "promote", "done"}
    for files, promises in states:
        start_again(files, promises)


@pytest.mark.slow
def test_a_recovery_that_forgets_what_had_come_fails_that_test():
    replay = data.TabletData.replay

    async def without_shipped_edits(tablet, sequence, body):
        head = data.head_of(body)
        await replay(tablet, sequence, data.record_body(head, b"") if head.link else body)

    states = [state for state in states_left(NOTHING, two_way=False) if state[1].doing == "promote"]
    with (
        mock.patch.object(data.TabletData, "replay", without_shipped_edits),
        pytest.raises(Violation, match="had shown every write"),
    ):
        start_again(*states[0])
