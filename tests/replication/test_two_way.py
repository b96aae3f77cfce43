"""Sites that all take writes, as their users see them."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from tabletdb import FailedPrecondition, Family
from tests.support.serve import wait_until

NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)


def test_a_write_wins_over_those_that_its_site_had_seen(home, far):
    for key in ("deleted", "overwritten", "range1", "range2", "revived"):
        home.table.put(key, {"f:": "before"}, timestamp=NOON)
    home.replicate_to(far, two_way=True)

    far.table.put("overwritten", {"f:": "far"}, timestamp=NOON)
    far.table.delete("deleted")
    far.table.delete("revived")
    far.table.delete_rows(prefix="range")
    far.table.load(pa.table({"key": ["loaded"], "f:": ["far"]}), visibility="staff")
    home.wait_for({"overwritten": "far", "loaded": "far"})
    # A delete hides what was written before it, whatever the cells' timestamps.
    home.table.put("revived", {"f:": "home"}, timestamp=NOON - HOUR)
    home.table.put("overwritten", {"f:": "home"}, timestamp=NOON)
    home.wait_to_equal(far)

    assert far.values() == {"overwritten": "home", "revived": "home", "loaded": "far"}
    for site in (home, far):
        site.db.compact(site.name)
    assert far.cells() == home.cells() and len(far.cells()) == far.table.count() == 3


def test_a_change_does_not_come_back(home, far):
    home.replicate_to(far, two_way=True)
    since = datetime.now(UTC)
    home.table.put("a", {"f:": "home"})
    far.table.put("z", {"f:": "far"})
    home.wait_to_equal(far)
    home.wait_to_settle(far)

    for site in (home, far):
        assert sorted(change.key for change in site.table.changes(since=since, until=datetime.now(UTC))) == [b"a", b"z"]


def test_what_reads_its_row_runs_only_at_home(home, far):
    home.replicate_to(far, two_way=True)
    for write in (
        lambda table: table.increment("r", "f:n", 2),
        lambda table: table.append("r", "f:text", "x"),
        lambda table: table.check_and_put("r", "f:", None, {"f:": "checked"}),
        lambda table: table.add("r", "sum:", 3, timestamp=NOON),
    ):
        with pytest.raises(FailedPrecondition, match=home.address):
            write(far.table)
        write(home.table)
    home.table.add("r", "sum:", 4, timestamp=NOON)
    home.wait_to_equal(far)

    row = far.table.get("r")
    assert (row.counter("f:n"), row["f:text"], row["f:"], row.counter("sum:")) == (2, b"x", b"checked", 7)


def test_what_cannot_converge_is_refused(home, far):
    home.table.put("r", {"f:": "kept", "last:": "kept"}, timestamp=NOON)
    home.replicate_to(far, two_way=True)
    before = home.cells()
    for refused in (
        lambda: home.table.delete("r", "last:", since=NOON),
        lambda: far.table.delete("r", "last:", since=NOON),
        lambda: home.db.alter_table(home.name, rules={"last": Family(max_versions=5)}),
        lambda: home.db.alter_table(home.name, rules={"f": Family(max_versions=1)}),
        lambda: far.db.alter_table(far.name, add="new"),
    ):
        with pytest.raises(FailedPrecondition):
            refused()
    assert home.cells() == far.cells() == before


@pytest.mark.parametrize("shape", [pytest.param("star", marks=pytest.mark.slow), "chain"])
def test_three_sites_that_collide_converge(home, far, third, shape):
    home.replicate_to(far, two_way=True)
    (home if shape == "star" else far).replicate_to(third, two_way=True)
    home.db.alter_table(home.name, add="new")
    wait_until(lambda: "new" in third.db.describe(third.name).families, 30)

    def write(site, seed):
        draw = random.Random(seed)
        for number in range(100):
            key, column = draw.choice("abyz"), draw.choice(["f:", "f:q", "last:"])
            if draw.random() < 0.75:
                site.table.put(key, {column: f"{seed}-{number}"}, timestamp=NOON + draw.randrange(3) * HOUR)
            else:
                site.table.delete(key, draw.choice([None, "f", column]))
        site.table.put(f"site{seed}", {"f:": "done"})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, (home, far, third), range(3)))
    home.wait_to_settle(far, third)

    assert {"site0", "site1", "site2"} <= third.values().keys()
    assert far.db.compare(far.name, third.address).is_equal
    with pytest.raises(FailedPrecondition, match=home.address):
        third.table.increment("r", "f:n")
