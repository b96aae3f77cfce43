"""A follower, as its users see it."""

import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from tabletdb import FailedPrecondition, Family, Mutation
from tests.support.serve import wait_until

NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)


def test_the_first_copy_has_every_version_label_and_sum_and_a_row_of_many_megabytes(home, far):
    draw = random.Random(1)
    with home.table.batch() as batch:
        for number in range(600):
            key = f"{draw.choice('az')}{number % 200}"
            batch.put(key, {"f:": draw.randbytes(50), "last:": "x"}, timestamp=NOON + number * HOUR)
            batch.put(key, {"f:": "secret"}, timestamp=NOON, visibility="staff&eu")
            batch.add(key, "sum:", number, timestamp=NOON)
    for number in range(12):
        home.table.put("long", {f"f:{number}": draw.randbytes(1 << 20)})

    home.replicate_to(far)

    assert far.cells() == home.cells()
    assert len(far.table.get("long").cells()) == 12
    assert far.db.describe(far.name).families == home.db.describe(home.name).families


def test_each_kind_of_write_follows(home, far):
    home.replicate_to(far)
    table = home.table
    for key in ("a", "b", "c", "d", "l1", "l2", "m1", "n"):
        for hours in range(3):
            table.put(key, {"f:": f"{hours}", "f:q": "q", "last:": f"{hours}"}, timestamp=NOON + hours * HOUR)
    table.delete("a")
    table.delete("b", "f")
    table.delete("c", "f:", since=NOON + HOUR)
    table.mutate("d", Mutation().delete().put({"f:": "again"}))
    table.delete_rows(start="l2", stop="n")
    for amount in (3, 4):
        table.add("counted", "sum:", amount, timestamp=NOON)
        table.increment("counted", "f:n", amount)
        table.append("counted", "f:text", str(amount))
    assert table.check_and_put("checked", "f:", None, {"f:": "new"}, visibility="a|b")
    table.put("big", {"f:big": random.randbytes(6 << 20)})
    table.load(pa.table({"key": ["load", "n", "z"], "f:": ["1", "2", "3"]}), visibility="loaded")

    home.wait_to_equal(far)

    counted = far.table.get("counted")
    assert (counted.counter("sum:"), counted.counter("f:n"), counted["f:text"]) == (7, 7, b"34")
    assert far.values() == {"c": "0", "checked": "new", "d": "again", "l1": "2", "load": "1", "n": "2", "z": "3"}
    assert far.table.get("z").cells()[0].visibility == "loaded"
    assert home.db.compare(home.name, far.address).is_equal

    table.load(pa.table({"key": ["only"], "f:": ["1"]}), replace=True)
    far.wait_for({"only": "1"})
    table.truncate()
    wait_until(lambda: not far.cells(), 30)


def test_schema_changes_follow(home, far):
    home.replicate_to(far)
    for hours in range(3):
        home.table.put("r", {"f:": f"{hours}", "last:": "dropped"}, timestamp=NOON + hours * HOUR)

    home.db.alter_table(home.name, add={"new": Family(group="apart")}, rules={"f": Family(max_versions=2)}, drop="last")
    home.db.alter_table(home.name, add="last")
    home.table.put("r", {"new:": "value"})
    home.wait_to_equal(far)

    assert [cell.value for cell in far.table.get("r", versions="all").cells()] == [b"2", b"1", b"value"]
    assert far.db.describe(far.name).families == home.db.describe(home.name).families
    # With no write to carry it.
    home.db.alter_table(home.name, drop="new")
    wait_until(lambda: "new" not in far.db.describe(far.name).families, 30)


def test_the_sites_split_and_merge_apart_and_each_add_counts_once(home, far):
    home.replicate_to(far)
    keys = "acegmqtx"
    steps = [(home, "split", "d"), (far, "split", "f"), (far, "split", "s"), (home, "merge", "d"), (far, "merge", "f")]
    for site, action, key in steps:
        for row in keys:
            home.table.add(row, "sum:", 1, timestamp=NOON)
            home.table.append(row, "f:", key)
        getattr(site.db, action)(site.name, key)

    home.wait_to_equal(far)

    assert [(row.counter("sum:"), row["f:"]) for row in far.table.scan()] == [(5, b"dfsdf")] * len(keys)
    starts = [[tablet.start for tablet in site.db.tablets(site.name)] for site in (home, far)]
    assert starts[0] != starts[1]


def test_a_follower_refuses_every_write_and_names_its_source_until_it_is_promoted(home, far):
    home.table.put("r", {"f:": "home"})
    home.replicate_to(far)
    table = far.table
    for write in (
        lambda: table.put("r", {"f:": "far"}),
        lambda: table.delete("r"),
        lambda: table.add("r", "sum:", 1, timestamp=NOON),
        lambda: table.increment("r", "f:n"),
        lambda: table.append("r", "f:", "far"),
        lambda: table.check_and_put("r", "f:", "home", {"f:": "far"}),
        lambda: table.delete_rows(prefix="r"),
        table.truncate,
        lambda: table.load(pa.table({"key": ["r"], "f:": ["far"]})),
        lambda: far.db.alter_table(far.name, drop="f"),
    ):
        with pytest.raises(FailedPrecondition, match=home.address):
            write()
    assert far.cells() == home.cells()

    assert far.db.promote(far.name) <= datetime.now(UTC)

    table.append("r", "f:", " and far")
    home.table.put("late", {"f:": "home"})
    wait_until(lambda: home.db.replication(home.name)[0].state != "live", 30)
    assert far.values() == {"r": "home and far"}


def test_a_follower_has_a_change_stream_of_its_own_and_may_be_followed(home, far, third):
    home.table.put("old", {"f:": "copied"})
    home.replicate_to(far)
    far.replicate_to(third)
    with far.table.changes(since=datetime.now(UTC)) as stream:
        home.table.put("r", {"f:": "1"})
        home.table.add("r", "sum:", 5, timestamp=NOON)
        home.table.delete("r", "f")
        steps = []
        while len(steps) < 3:
            change = next(stream)
            steps += [(change.key, step.kind, step.family) for step in change.mutations]

    assert steps == [(b"r", "put", "f"), (b"r", "add", "sum"), (b"r", "delete_family", "f")]
    home.wait_to_equal(far, third)
    assert third.table.get("r").counter("sum:") == 5
