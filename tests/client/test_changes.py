import asyncio
import itertools
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest

import tabletdb
from tabletdb import ChangeStep, FailedPrecondition, Family, InvalidArgument, Mutation, NotFound
from tests.support.cluster import Cluster
from tests.support.serve import Serve, wait_until

DAY, MICROSECOND = timedelta(days=1), timedelta(microseconds=1)
NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)
NOON_US = int(NOON.timestamp()) * 1_000_000
FAMILIES = {"f": Family(), "g": Family(), "one": Family(max_versions=1), "sum": Family(aggregate="sum")}


@pytest.fixture
def table(db, table_id):
    yield db.create_table(table_id, FAMILIES, splits=["m"], history=DAY)
    db.drop_table(table_id, purge=True)


def now():
    return datetime.now(UTC)


def so_far(table, **options):
    return list(table.changes(until=now(), **options))


def take(stream, count):
    """At least that many."""
    taken = []

    def has_all():
        # A poll gives one tablet's page, and `wait_until` rests between its tries.
        while len(taken) < count and (changes := stream.poll()):
            taken.extend(changes)
        return len(taken) >= count

    wait_until(has_all, 30)
    return taken


def values_by_row(changes):
    rows = defaultdict(list)
    for change in changes:
        rows[change.key] += [step.value for step in change.mutations]
    return rows


def cells(table):
    return sorted((row.key, cell, cell.visibility) for row in table.scan(versions="all") for cell in row.cells())


def test_each_write_is_one_change_with_what_it_did(table):
    before = now()
    table.put("a", {"f:q": "v"}, timestamp=NOON, visibility="staff")
    table.add("a", "sum:n", 5, timestamp=NOON)
    table.increment("a", "f:n", 2)
    table.append("a", "f:n", "!")
    table.check_and_put("a", "f:q", "other", {"f:q": "not put"})
    table.put("z", {"f:q": "1", "g:q": "2"}, timestamp=NOON)
    table.mutate("z", Mutation().delete("f:q", since=NOON, until=NOON + DAY).put({"f:r": "3"}, timestamp=NOON))
    table.delete("z", "g")
    table.delete("z")

    put, added, counted, appended = of_a = so_far(table, stop="m")
    assert put.mutations == (ChangeStep("put", "f", b"q", NOON_US, b"v", visibility="staff"),)
    assert put.mutations[0].timestamp == NOON
    assert added.mutations == (ChangeStep("add", "sum", b"n", NOON_US, 5),)
    assert values_by_row([counted, appended]) == {b"a": [tabletdb.counter(2), tabletdb.counter(2) + b"!"]}
    assert before < put.committed < added.committed < now()
    assert not any(change.is_collected for change in of_a)
    assert [change.mutations for change in so_far(table, start="m")][1:] == [
        (
            ChangeStep("delete_cells", "f", b"q", since_us=NOON_US, until_us=NOON_US + DAY // MICROSECOND),
            ChangeStep("put", "f", b"r", NOON_US, b"3"),
        ),
        (ChangeStep("delete_family", "g"),),
        (ChangeStep("delete_row"),),
    ]


def test_a_copy_made_from_the_stream_equals_the_table(db, table):
    table.load(pa.table({"key": [f"{letter}{n}" for letter in "dx" for n in range(20)], "f:l": ["loaded"] * 40}))
    with table.batch() as batch:
        for number in range(60):
            batch.put(f"{'bdx'[number % 3]}{number % 7}", {"g:q": str(number), "one:q": str(number)})
            batch.add("total", "sum:", number, timestamp=NOON)
    table.put("b1", {"one:q": "last"})
    table.put("large", {"f:": bytes(3 << 20)})
    table.delete_rows(prefix="d1")
    db.alter_table(table.name, drop="g")
    db.alter_table(table.name, add="g")
    table.put("x1", {"g:q": "new"})
    table.put("x2", {"f:q": "secret"}, visibility="a")
    table.delete("x2", "f:q")
    db.compact(table.name)

    # Without the rule, so that only the stream can take the old versions away.
    copy, changes = db.create_table(f"{table.name}-copy", {**FAMILIES, "one": Family()}), so_far(table)
    with copy.batch() as batch:
        for change in changes:
            batch.mutate(change.key, change.as_mutation(any_visibility=True))
    assert cells(copy) == cells(table)
    db.drop_table(copy.name, purge=True)

    def keys_with(step):
        return {change.key for change in changes if step in change.mutations}

    assert keys_with(ChangeStep("delete_row")) == {b"d1", *(b"d1%d" % n for n in range(10))}
    assert len(keys_with(ChangeStep("delete_family", "g"))) == 20
    collected = {(step.kind, step.family) for change in changes if change.is_collected for step in change.mutations}
    assert collected == {("delete_cells", "one")}


def test_every_token_resumes_just_after_its_change(table):
    for turn in range(2):
        with table.batch() as batch:
            for number, key in enumerate("azazb"):
                batch.put(key, {f"f:{number}": f"{turn}{number}"})
    end = now()
    changes = list(stream := table.changes(until=end))
    assert sum(map(len, values_by_row(changes).values())) == 10
    for taken, change in enumerate(changes, 1):
        assert values_by_row(table.changes(resume=change.token, until=end)) == values_by_row(changes[taken:])

    table.put("a", {"f:": "later"})
    assert values_by_row(so_far(table, resume=stream.token)) == {b"a": [b"later"]}


def test_a_streams_own_token_passes_nothing_that_was_not_taken(table):
    with table.changes() as stream:
        first = stream.token
        assert (stream.poll(), stream.is_finished) == ([], False)
        with table.batch() as batch:
            for key in "abc":
                batch.put(key, {"f:": key})
        assert next(stream).key == b"a"
        assert [change.key for change in so_far(table, resume=stream.token)] == [b"b", b"c"]
        stream.close()
        table.put("d", {"f:": "d"})
        assert [change.key for change in take(stream, 3)] == [b"b", b"c", b"d"]
    assert len(so_far(table, resume=first)) == 4


def test_since_and_until_are_inclusive_and_until_is_waited_for(table):
    for value in "123":
        table.put("a", {"f:": value})
    moment = so_far(table)[1].committed
    assert values_by_row(table.changes(since=moment, until=moment)) == {b"a": [b"2"]}
    assert values_by_row(so_far(table, since=moment + MICROSECOND)) == {b"a": [b"3"]}

    stream = table.changes(since=moment, until=(end := now() + timedelta(seconds=0.4)))
    table.put("z", {"f:": "4"})
    assert values_by_row(stream) == {b"a": [b"2", b"3"], b"z": [b"4"]}
    assert stream.is_finished and now() >= end


def test_a_follower_goes_through_a_split_a_move_and_a_merge(db, table):
    other = next(server.address for server in db.servers() if server.address != table.locations()[0].server)
    steps = [
        lambda: db.split(table.name, "f"),
        lambda: db.move(table.name, "a", other),
        lambda: db.merge(table.name, "m"),
        lambda: db.merge(table.name, "f"),
        lambda: None,
    ]
    stream, changes = table.changes(), []
    first = stream.token
    for number, step in enumerate(steps):
        for key in "agz":
            table.put(key, {"f:": str(number)})
        step()
        changes += take(stream, 3)

    expected = {key: [b"0", b"1", b"2", b"3", b"4"] for key in (b"a", b"g", b"z")}
    assert values_by_row(changes) == values_by_row(so_far(table, resume=first)) == expected
    assert values_by_row(changes[:4] + so_far(table, resume=changes[3].token)) == expected


def test_a_reader_that_has_stopped_holds_up_no_write_and_misses_nothing(table):
    stream = table.changes()
    with table.batch() as batch:
        for number in range(300):
            batch.put(f"{'az'[number % 2]}{number}", {"f:": bytes(50_000)})
    keys = [change.key for change in itertools.islice(stream, 300)]
    assert sorted(keys) == [row.key for row in table.scan(filter=tabletdb.filters.strip_values())]


def test_asyncio_follows_too(server, table):
    async def follow():
        async with tabletdb.aio.connect(server.address) as db:
            mine = db.table(table.name)
            with pytest.raises(FailedPrecondition, match="await it first"):
                _ = mine.changes().token
            async with mine.changes(since=now()) as stream:
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(stream), 0.05)
                await mine.put("a", {"f:": "1"})
                first = await anext(stream)
            await mine.put("z", {"f:": "2"})
            return [first, *[change async for change in mine.changes(resume=first.token, until=now())]]

    assert [change.key for change in asyncio.run(follow())] == [b"a", b"z"]


def test_a_time_or_token_outside_the_window_names_the_earliest_time(db, table):
    table.put("a", {"f:": "1"})
    [change] = so_far(table)
    db.alter_table(table.name, history=False)
    with pytest.raises(FailedPrecondition, match="keeps no history"):
        table.changes()
    db.alter_table(table.name, history=DAY)
    table.put("a", {"f:": "2"})

    for options in ({"since": change.committed}, {"until": change.committed}, {"resume": change.token}):
        with pytest.raises(InvalidArgument, match="the earliest time kept is") as refusal:
            table.changes(**options)
        earliest = datetime.fromisoformat(str(refusal.value).rpartition(" ")[2])
        assert values_by_row(so_far(table, since=earliest)) == {b"a": [b"2"]}


def test_bad_requests_are_refused(db, table):
    other = db.create_table(f"{table.name}-other", "f", history=DAY)
    stream = other.changes()
    for options, cause in [
        ({"resume": stream.token}, "another table"),
        ({"resume": stream.token[:-1]}, "no token"),
        ({"resume": stream.token, "since": now()}, "resume takes no since"),
        ({"since": now(), "until": NOON}, "must not be before"),
        ({"since": now() + DAY}, "future"),
        ({"since": datetime(2020, 1, 1)}, "time zone"),
    ]:
        with pytest.raises(InvalidArgument, match=cause):
            table.changes(**options)
    db.drop_table(other.name, purge=True)
    with pytest.raises(NotFound):
        take(stream, 1)


def test_the_manuals_examples_run(server, table_id):
    manual = (Path(__file__).parents[2] / "docs" / "history.md").read_text().partition("## Follow")[2]
    blocks = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    program = "\n".join(blocks[:2]).replace('"notes', f'"{table_id}')
    environment = os.environ | {"TABLETDB_ADDRESS": server.address}
    run = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, timeout=60)
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout == "b'org.example/' ['put']\nb'org.example/' ['delete_row']\n"


@pytest.mark.slow
def test_a_follower_goes_through_a_killed_server_and_a_paused_one(tmp_path):
    with Cluster(tmp_path, servers=3, session_timeout=2) as cluster, cluster.connect() as db:
        table = db.create_table("t", "f", splits=["h", "p"], history=DAY)
        # A reader asks the first address that it is given, so each fault hits the one that it reads through.
        for fault, victim in zip(("kill", "pause"), cluster.servers, strict=False):
            db.move("t", "a", victim.address)
            with tabletdb.connect(victim.address) as reader:
                stream, changes = reader.table("t").changes(since=now()), []
                for number in range(4):
                    if number == 2:
                        getattr(victim, fault)()
                    for key in "akz":
                        table.put(key, {"f:": str(number)})
                    changes += take(stream, 3)
            assert values_by_row(changes) == {key: [b"0", b"1", b"2", b"3"] for key in (b"a", b"k", b"z")}


@pytest.mark.slow
def test_a_thousand_tablets_are_followed_by_several_readers():
    keys = [b"%04d" % number for number in range(1100)]
    with Serve(None, "--servers", "2") as server, tabletdb.connect(server.address, timeout=300) as db:
        table = db.create_table("t", "f", splits=keys[1:], history=DAY)
        streams = [table.changes() for _ in range(3)]
        with table.batch() as batch:
            for key in keys:
                batch.put(key, {"f:": key})
        for stream in streams:
            assert values_by_row(take(stream, len(keys))) == {key: [key] for key in keys}
        for key in keys[::100]:
            begun = time.monotonic()
            table.delete(key)
            assert [next(stream).key for stream in streams] == [key] * 3
            # A tablet that nobody watched would be read after 30 s.
            assert time.monotonic() - begun < 5


def test_the_delete_of_a_labelled_cell_is_not_widened_unasked(db, table_id):
    table, time = db.create_table(table_id, "f", history=timedelta(days=1)), datetime(2026, 3, 1, tzinfo=UTC)
    table.put("k", {"f:q": "secret"}, timestamp=time, visibility="a")
    table.delete("k", "f:q")
    put, delete = so_far(table)
    table.mutate("k", put.as_mutation())
    table.put("k", {"f:q": "other"}, timestamp=time, visibility="b")
    with pytest.raises(tabletdb.FailedPrecondition, match="visibility 'a' in column 'f:q' of row 'k'"):
        delete.as_mutation()
    assert {cell.visibility for cell in table.get("k", versions="all").cells()} == {"a", "b"}
    table.mutate("k", delete.as_mutation(any_visibility=True))
    assert table.get("k") is None
