"""A history over several of its windows, on virtual time, held against what scans showed at each moment."""

import asyncio
import itertools
from datetime import timedelta

import pytest

from tabletdb.client.catalog import Family
from tabletdb.client.values import from_micros
from tabletdb.protocol.errors import InvalidArgument
from tests.simulation.loop import current_process
from tests.simulation.replica import Replica, cells_of, newest
from tests.simulation.test_scenarios import play, starts

WINDOW = timedelta(seconds=8)
KEYS = [b"%d" % number for number in range(8)]


def now():
    return from_micros(current_process().now_us())


async def contents(table):
    return cells_of([row async for row in table.scan(versions="all")])


async def contents_at(db, moment):
    found = await contents(await db.clone_table("t", "clone", at=moment))
    await db.drop_table("clone", purge=True)
    return found


def table_file_bytes(disks):
    """But for METADATA's."""
    files = (path for path in disks.objects if path.endswith(".ldb") and not path.startswith("tablets/0/"))
    return sum(len(disks.objects[path]) for path in files)


async def change_something(cluster, db):
    """The lower rows are written most, so that their tablets are trimmed further than their neighbours."""
    random, table = cluster.random, db.table("t")
    key, boundaries = KEYS[min(random.randrange(8), random.randrange(8))], (await starts(db))[1:]
    match random.choice(["put"] * 8 + ["delete", "split", "merge", "merge", "rule", "family", "crash"]):
        case "put":
            await table.put(key, {f"{random.choice('fg')}:": random.randbytes(1000)})
        case "delete":
            await table.delete_rows(start=key, stop=key + b"\xff")
        case "split" if key not in boundaries:
            await db.split("t", key)
        case "merge" if boundaries:
            await db.merge("t", random.choice(boundaries))
        case "rule":
            await db.alter_table("t", rules={"f": Family(random.randint(1, 3))})
        case "family":
            await db.alter_table("t", drop="g", add={"g": Family(1)})
        case "crash":
            cluster.processes[name := random.choice(["server-0", "master-0"])].kill()
            cluster.start(name)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_every_moment_of_a_moving_window_can_be_cloned_and_followed_and_older_ones_take_no_space(seed):
    async def scenario(cluster, disks, db):
        table = await db.create_table("t", {"f": Family(2), "g": Family(1)}, [b"4"], history=WINDOW)
        replica, moments, tokens, end = Replica(), [], [None], now() + 4 * WINDOW
        for step in itertools.takewhile(lambda _: now() < end, itertools.count()):
            await change_something(cluster, db)
            found = await contents(table)
            moments.append((now(), found))
            await asyncio.sleep(0.2)
            if step % 5 == 0:
                async with table.changes(resume=tokens[-1], until=now()) as changes:
                    async for change in changes:
                        replica.add(change)
                    tokens.append(changes.token)
                versions = (await db.describe("t")).families["f"].max_versions
                assert newest(replica.rows, {"f": versions, "g": 1}) == found
                kept = [each for each in moments if each[0] > now() - 0.95 * WINDOW]
                moment, then = cluster.random.choice([kept[0], cluster.random.choice(kept)])
                assert await contents_at(db, moment) == then, moment

        for outside in table.changes(resume=tokens[1]).open(), contents_at(db, moments[0][0]):
            with pytest.raises(InvalidArgument, match="the earliest time kept is"):
                await outside
        # A child of a split keeps for good the nearest cells outside its bounds.
        for key in (await starts(db))[1:]:
            await db.merge("t", key)
        await table.delete_rows(start=KEYS[0])
        await db.compact("t")
        while (size := table_file_bytes(disks)) > 999:
            assert now() < end + 10 * WINDOW, f"{size} bytes of table files are left"
            await asyncio.sleep(2)

    play(scenario, seed)


def test_a_clone_shows_no_hidden_version_of_a_tablet_that_was_late_to_take_up_a_rule_and_has_since_been_merged():
    async def scenario(cluster, disks, db):
        cluster.start("server-1")
        await asyncio.sleep(1)
        table = await db.create_table("t", {"f": Family(1)}, [b"m"], history=WINDOW)
        for key, server in (b"a", "server-0"), (b"z", "server-1"):
            await db.move("t", key, server)
        for value in b"hidden", b"shown":
            await table.put(b"z", {"f:": value})
        before = await contents(table)
        cluster.processes["server-1"].pause()
        relaxing = asyncio.create_task(db.alter_table("t", rules={"f": Family(3)}))
        await asyncio.sleep(1.5)
        [early] = cluster.servers["server-0"].lifecycles.values()
        assert early.tablet.schema.table == early.schema.table and early.schema.table.version > 2
        moment = now()
        await asyncio.sleep(0.1)
        cluster.processes["server-1"].resume()
        await relaxing
        await db.merge("t", b"m")
        assert await contents_at(db, moment) == before

    play(scenario)
