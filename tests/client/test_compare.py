import asyncio
import json
import os
import random
import signal
import socket
from datetime import UTC, datetime, timedelta

import pytest

import tabletdb
from tabletdb import Family, RowDifference
from tabletdb.rpc import digest
from tabletdb.tools import cli
from tabletdb.tools.commands.session import Session
from tests.support.serve import Serve

AT_ONCE = timedelta(0)
THEN = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture(scope="module")
def peer():
    with Serve(None, "--servers", "1") as serve:
        yield serve


@pytest.fixture(scope="module")
def far(peer):
    with tabletdb.connect(peer.address) as client:
        yield client


@pytest.fixture
def twins(db, far, table_id):
    yield db.create_table(table_id, ["f", "g"], ["m"]), far.create_table(table_id, ["g", "f"])
    db.drop_table(table_id, purge=True)
    far.drop_table(table_id, purge=True)


def fill(table, keys, value=b"v"):
    with table.batch(timestamp=THEN) as batch:
        for key in keys:
            batch.put(key, {"f:q": value})


def scanned(table, **bounds):
    return {row.key: {(*cell, cell.visibility) for cell in row.cells()} for row in table.scan(versions="all", **bounds)}


def differences_by_scan(here, there):
    return [
        RowDifference(key, "only_there" if key not in here else "different" if key in there else "only_here")
        for key in sorted(here.keys() | there.keys())
        if here.get(key) != there.get(key)
    ]


def random_cell(rng):
    key = bytes(rng.choices(b"\x00ab\xff", k=rng.randint(1, 6)))
    column = rng.choice([b"f:", b"ff:", b"one:"]) + rng.choice([b"", b"f", b"\x00"])
    timestamp = THEN + timedelta(seconds=rng.randrange(3))
    return key, column, timestamp, rng.choice([None, None, "f"]), rng.choice([b"", b"f", b"\x00"])


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 30))])
def test_it_finds_what_full_scans_find_whatever_the_layouts(db, far, peer, table_id, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(digest, "_ROWS_PER_PART", rng.choice([2, 16, 256]))
    shared, tables = [random_cell(rng) for _ in range(1500)], []
    for client in (db, far):
        rules = rng.sample([("f", None), ("ff", None), ("one", 1)], 3)
        families = {name: Family(versions, group=rng.choice(["", "x", "y"])) for name, versions in rules}
        tables.append(client.create_table(table_id, families, [random_cell(rng)[0] for _ in range(rng.randrange(3))]))
        strays = [random_cell(rng) for _ in range(rng.choice([1, 5, 100]))]
        latest = {cell[:4]: cell[4] for cell in shared + strays}
        with tables[-1].batch() as batch:
            for (key, column, timestamp, visibility), value in latest.items():
                batch.put(key, {column: value}, timestamp=timestamp, visibility=visibility)
    for bounds in ({}, {"prefix": b"a"}, {"start": b"\x00b", "stop": b"ba"}, {"prefix": b"a", "start": b"b"}):
        here, there = (scanned(table, **bounds) for table in tables)
        expected = differences_by_scan(here, there)
        found = db.compare(table_id, peer.address, wait=AT_ONCE, **bounds)
        assert found == tabletdb.Comparison(expected, False, [], len(here), len(there), 0)
        assert expected or bounds
        first = db.compare(table_id, peer.address, wait=AT_ONCE, limit=2, **bounds)
        assert (first.differences, first.is_cut) == (expected[:2], len(expected) > 2)
    db.drop_table(table_id, purge=True)
    far.drop_table(table_id, purge=True)


def test_each_part_of_a_cell_counts_and_none_runs_into_the_next(db, peer, twins, table_id):
    here, there = twins
    others = {
        b"family": ("g:ab", b"cd", THEN, None),
        b"qualifier into value": ("f:a", b"bcd", THEN, None),
        b"same": ("f:ab", b"cd", THEN, None),
        b"time": ("f:ab", b"cd", THEN + timedelta(seconds=1), None),
        b"value into visibility": ("f:ab", b"d", THEN, "c"),
    }
    for key, (column, value, timestamp, visibility) in others.items():
        here.put(key, {"f:ab": b"cd"}, timestamp=THEN)
        there.put(key, {column: value}, timestamp=timestamp, visibility=visibility)
    assert db.compare(table_id, peer.address, wait=AT_ONCE).rows == [key for key in others if key != b"same"]


def test_a_long_list_is_cut_at_the_limit(db, peer, twins, table_id):
    keys = [b"%05d" % number for number in range(2500)]
    fill(twins[1], keys)
    found = db.compare(table_id, peer.address, wait=AT_ONCE)
    assert (found.rows, found.is_cut, found.is_equal) == (keys[:1000], True, False)
    found = db.compare(table_id, peer.address, wait=timedelta(milliseconds=1), limit=2500)
    assert (found.rows, found.is_cut) == (keys, False)


def after_each_listing(monkeypatch, act):
    """Calls `act` whenever some ranges' differing rows have been listed."""
    listing = digest.Pair.differing_rows

    async def differing_rows(self, ranges):
        async for step in listing(self, ranges):
            yield step
        if ranges:
            act()

    monkeypatch.setattr(digest.Pair, "differing_rows", differing_rows)


def test_a_change_on_its_way_is_waited_for_and_a_busy_row_is_marked(db, peer, twins, table_id, monkeypatch):
    here, there = twins
    fill(here, [b"busy", b"late", b"lost"])
    after_each_listing(
        monkeypatch, lambda: (there.put(b"late", {"f:q": b"v"}, timestamp=THEN), here.put(b"busy", {"f:q": b"w"}))
    )
    found = db.compare(table_id, peer.address, wait=timedelta(milliseconds=10))
    assert found.differences == [(b"busy", "only_here", True), (b"lost", "only_here", False)]
    assert found.settled == 1


def test_it_goes_on_through_splits_and_moves(db, far, peer, twins, table_id, monkeypatch):
    keys = [b"%04d" % number for number in range(3000)]
    fill(twins[0], keys)
    fill(twins[1], keys[:700] + keys[701:2900] + keys[2901:])
    located = digest.Pair.begin

    async def begin(self):
        await located(self)
        db.split(table_id, b"1000")
        far.split(table_id, b"2000")
        owner = db.tablets(table_id)[0].server
        db.move(table_id, b"", next(each.address for each in db.servers() if each.address != owner))

    monkeypatch.setattr(digest.Pair, "begin", begin)
    found = db.compare(table_id, peer.address, wait=AT_ONCE)
    assert (found.rows, found.rows_here, found.rows_there) == ([b"0700", b"2900"], 3000, 2998)


def test_cells_that_are_expiring_make_no_difference(db, far, peer, table_id, monkeypatch):
    # So short that the moment keeps passing, and later ones must be chosen.
    monkeypatch.setattr(digest, "_LEAD_US", 5000)
    fill_parts = digest._Parts.fill

    async def later_at_the_peer(self):
        await asyncio.sleep(0.02 if self._side._peer else 0)
        await fill_parts(self)

    monkeypatch.setattr(digest._Parts, "fill", later_at_the_peer)
    age = timedelta(hours=1)
    tables = [client.create_table(table_id, ["f"], max_age=age) for client in (db, far)]
    edge = datetime.now(UTC) - age
    for table in tables:
        with table.batch() as batch:
            for number in range(3000):
                batch.put(b"%d" % (number % 50), {"f:q": b"v"}, timestamp=edge + timedelta(milliseconds=number))
    tables[0].put(b"young", {"f:q": b"v"})
    assert db.compare(table_id, peer.address, wait=AT_ONCE).rows == [b"young"]


@pytest.mark.slow
def test_it_goes_on_when_the_peers_server_is_killed(db, peer, twins, table_id, monkeypatch):
    fill(twins[0], [b"a", b"b", b"z"])
    fill(twins[1], [b"a", b"y"])
    victims = peer.pids("tabletserver")
    after_each_listing(monkeypatch, lambda: victims and os.kill(victims.pop(), signal.SIGKILL))
    assert db.compare(table_id, peer.address, wait=timedelta(milliseconds=1)).rows == [b"b", b"y", b"z"]
    assert not victims


def test_asyncio_has_it_too(server, peer, twins, table_id):
    async def compare():
        async with tabletdb.aio.connect(server.address) as client:
            return await client.compare(table_id, peer.address, wait=AT_ONCE)

    fill(twins[0], [b"a"])
    assert asyncio.run(compare()).differences == [(b"a", "only_here", False)]


def test_schemas_are_compared_but_not_their_groups(db, far, peer, table_id):
    db.create_table(table_id, {"a": Family(), "b": Family(1), "c": Family(aggregate="sum"), "e": Family(group="x")})
    far.create_table(f"{table_id}-2", ["b", "c", "d", "e"])
    found = db.compare(table_id, peer.address, peer_table=f"{table_id}-2")
    assert not found.is_equal
    assert found.schema_differences == [
        "family a is only here",
        "family b has the rule 'delete if beyond the newest 1' here, and 'keep all' there",
        "family c is a sum here, and plain there",
        "family d is only there",
    ]


def test_bad_input_is_refused_with_its_cause(db, server, peer, twins, table_id):
    for own in (server.address, f"localhost:{server.address.rpartition(':')[2]}"):
        with pytest.raises(tabletdb.InvalidArgument, match="this cluster's own address"):
            db.compare(table_id, own)
    with pytest.raises(tabletdb.NotFound, match=r"^no such table"):
        db.compare("missing", peer.address)
    with pytest.raises(tabletdb.NotFound, match=f"^peer {peer.address}: no such table"):
        db.compare(table_id, peer.address, peer_table="missing")
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        with pytest.raises(tabletdb.Unavailable, match=f"^peer {address}: no tabletdb server"):
            db.compare(table_id, address)
    for address in ("nonsense", "", None):
        with pytest.raises(tabletdb.InvalidArgument, match="HOST:PORT"):
            db.compare(table_id, address)
    for options in ({"limit": 0}, {"wait": 2}, {"start": "b", "stop": "a"}):
        with pytest.raises(tabletdb.InvalidArgument, match=next(iter(options))):
            db.compare(table_id, peer.address, **options)
    with pytest.raises(TypeError, match="'end'"):
        db.compare(table_id, peer.address, end="a")


def test_the_command_lists_the_rows_and_fails_if_there_are_any(server, peer, twins, table_id, capsys):
    def run(*options):
        session = Session(address=server.address)
        status = cli.run(["compare", table_id, peer.address, "--wait", "0s", *options], session, list(cli.COMMANDS))
        session.close()
        return status, capsys.readouterr().out

    fill(twins[0], [b"a", b"b\xff\n"])
    fill(twins[1], [b"a", b"z"])
    assert run("--prefix", "a") == (0, f"equal: 1 row here, 1 at {peer.address}\n")
    listed = "ROW        DIFFERENCE\nb\\xff\\x0a  only here\n"
    assert run() == (1, f"{listed}z          only there\ndifferent in 2 rows: 2 rows here, 2 at {peer.address}\n")
    assert run("--limit", "1") == (
        1,
        f"{listed}different in more than 1 row: stopped there; raise --limit to see more\n",
    )
    status, printed = run("--start", "c", "--json")
    assert status == 1
    assert json.loads(printed) == {
        "is_equal": False,
        "differences": [{"key": "z", "kind": "only_there", "is_changing": False}],
        "is_cut": False,
        "schema_differences": [],
        "rows_here": 0,
        "rows_there": 1,
        "settled": 0,
    }
