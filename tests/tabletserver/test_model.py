"""Random operations on real processes, with splits, merges, moves, checkpoints and restarts between them."""

import os
import signal
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import tabletdb
from tests.support.serve import Serve

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
KEYS = [b"\x00", b"\x00\x00", b"\x00\x01", b"\x00\xff", b"a", b"a\x00", b"a\x00\x01", b"a\xff", b"ab", b"\xff"]
KEYS += [b"\xff\x00", b"\xff\xff", b"\xff" * 4096]
QUALIFIERS = [b"", b"\x00", b"\x00\x01", b"q", b"q\x00", b"\xff"]
FAMILIES = ["all", "few"]

keys = st.sampled_from(KEYS)
columns = st.tuples(st.sampled_from(FAMILIES), st.sampled_from(QUALIFIERS))
values = st.sampled_from([b"", b"\x00", b"v", b"\xff" * 300])
times = st.integers(0, 5)
puts = st.tuples(keys, st.dictionaries(columns, values, min_size=1, max_size=4), times)
writes = st.one_of(
    st.tuples(st.just("put"), puts),
    st.tuples(st.just("batch"), st.lists(st.one_of(puts, keys), min_size=1, max_size=25)),
    st.tuples(st.just("delete_versions"), keys, columns, times, st.integers(1, 4)),
    st.tuples(st.just("delete_family"), keys, st.sampled_from(FAMILIES)),
    st.tuples(st.just("delete_prefix"), keys),
    st.tuples(st.just("check_and_put"), columns, st.none() | values, puts),
    st.tuples(st.just("increment"), keys, st.integers(-3, 3)),
    st.tuples(st.just("scan"), st.none() | keys, st.none() | keys, st.booleans(), st.none() | st.integers(1, 4)),
)
upheavals = st.one_of(
    st.tuples(st.just("split"), keys),
    st.tuples(st.just("merge"), st.integers(0, 9)),
    st.tuples(st.just("move"), keys, st.integers(0, 1)),
    st.tuples(st.just("keep_versions"), st.sampled_from([1, 2, 3, None])),
    st.tuples(st.sampled_from(["checkpoint", "compact", "remake_family"])),
)
rounds = st.lists(st.tuples(st.lists(writes, min_size=2, max_size=8), upheavals), min_size=4, max_size=10)


class Model:
    """What the table should hold: {(row, family, qualifier): {timestamp: value}}, and a counter for each row."""

    def __init__(self):
        self.cells = {}
        self.counters = {}
        self.max_versions = 2

    def put(self, key, written, time):
        for column, value in written.items():
            self.cells.setdefault((key, *column), {})[time] = value
        self.trim()

    def trim(self):
        for (_, family, _), versions in self.cells.items():
            if family == "few" and self.max_versions:
                for time in sorted(versions)[: -self.max_versions]:
                    del versions[time]

    def delete(self, doomed):
        self.cells = {place: versions for place, versions in self.cells.items() if not doomed(*place)}
        self.counters = {key: count for key, count in self.counters.items() if not doomed(key, "n", b"")}

    def newest(self, key, column):
        versions = self.cells.get((key, *column))
        return versions[max(versions)] if versions else None

    def rows(self):
        rows = {key: (set(), count) for key, count in self.counters.items()}
        for (key, *column), versions in self.cells.items():
            for version in versions.items():
                rows.setdefault(key, (set(), 0))[0].add((*column, *version))
        return sorted(rows.items())


def name(column):
    return column[0].encode() + b":" + column[1]


def named(written):
    return {name(column): value for column, value in written.items()}


def at(time):
    return EPOCH + timedelta(microseconds=time)


class Run:
    def __init__(self, serve, db):
        self.serve, self.db, self.model = serve, db, Model()
        self.name = uuid.uuid4().hex
        families = {"all": tabletdb.Family(), "few": tabletdb.Family(max_versions=2), "n": tabletdb.Family()}
        self.table = db.create_table(self.name, families)

    def put(self, put):
        key, written, time = put
        self.table.put(key, named(written), timestamp=at(time))
        self.model.put(*put)

    def batch(self, entries):
        with self.table.batch() as batch:
            for entry in entries:
                if isinstance(entry, bytes):
                    batch.delete(entry)
                    self.model.delete(lambda row, *_, entry=entry: row == entry)
                else:
                    batch.put(entry[0], named(entry[1]), timestamp=at(entry[2]))
                    self.model.put(*entry)

    def delete_versions(self, key, column, since, span):
        self.table.delete(key, [name(column)], since=at(since), until=at(since + span))
        for time in range(since, since + span):
            self.model.cells.get((key, *column), {}).pop(time, None)

    def delete_family(self, key, family):
        self.table.delete(key, [family])
        self.model.delete(lambda *place: place[:2] == (key, family))

    def delete_prefix(self, prefix):
        assert self.table.delete_rows(prefix=prefix) == sum(key.startswith(prefix) for key, _ in self.model.rows())
        self.model.delete(lambda row, *_: row.startswith(prefix))

    def check_and_put(self, column, expected, put):
        key, written, time = put
        matches = self.model.newest(key, column) == expected
        assert self.table.check_and_put(key, name(column), expected, named(written), timestamp=at(time)) == matches
        if matches:
            self.model.put(*put)

    def increment(self, key, amount):
        self.model.counters[key] = self.model.counters.get(key, 0) + amount
        assert self.table.increment(key, "n:", amount) == self.model.counters[key]

    def scan(self, start=None, stop=None, reverse=False, limit=None):
        if start and stop and start >= stop:
            start, stop = stop, None
        wanted = [row for row in self.model.rows() if row[0] >= (start or b"") and (not stop or row[0] < stop)]
        found = [
            (row.key, ({cell[:4] for cell in row.cells() if cell.family != "n"}, row.counter("n:")))
            for row in self.table.scan(start=start, stop=stop, reverse=reverse, limit=limit, versions="all")
        ]
        assert found == (wanted[::-1] if reverse else wanted)[:limit]

    def split(self, key):
        self.db.split(self.name, key)

    def merge(self, choice):
        if boundaries := [tablet.start for tablet in self.db.tablets(self.name)[1:]]:
            self.db.merge(self.name, boundaries[choice % len(boundaries)])

    def move(self, key, choice):
        servers = self.db.servers()
        self.db.move(self.name, key, servers[choice % len(servers)].address)

    def keep_versions(self, count):
        self.db.alter_table(self.name, rules={"few": tabletdb.Family(max_versions=count)})
        self.model.max_versions = count
        self.model.trim()

    def remake_family(self):
        self.db.alter_table(self.name, drop="all", add=["all"])
        self.model.delete(lambda _, family, __: family == "all")

    def checkpoint(self):
        self.db.create_snapshot(self.name, self.name)
        self.db.delete_snapshot(self.name)

    def compact(self):
        self.db.compact(self.name)

    def kill_owner(self):
        owner = self.db.tablets(self.name)[0].server
        os.kill(next(server.pid for server in self.db.servers() if server.address == owner), signal.SIGKILL)

    def kill_all(self):
        self.serve.kill_all()
        self.serve.start()

    def stop_and_start(self):
        self.serve.stop()
        self.serve.start()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        Serve(tmp_path_factory.mktemp("model") / "data", "--servers", "2") as serve,
        tabletdb.connect(serve.address, timeout=120) as db,
    ):
        yield serve, db


def play(cluster, rounds, restart=None):
    run = Run(*cluster)
    for number, (steps, upheaval) in enumerate(rounds):
        for method, *arguments in steps:
            getattr(run, method)(*arguments)
        if restart and number == len(rounds) // 2:
            getattr(run, restart)()
            run.scan()
        getattr(run, upheaval[0])(*upheaval[1:])
        run.scan()
    run.db.drop_table(run.name)


def seeded(examples):
    phases = [Phase.explicit, Phase.generate]
    health = list(HealthCheck)
    return settings(max_examples=examples, derandomize=True, deadline=None, phases=phases, suppress_health_check=health)


HIDDEN_VERSION = [("put", (b"a", {("few", b"q"): b"v"}, time)) for time in (1, 2, 3)]
OTHER_HALF = [("put", (key, {("all", b""): b"v"}, 1)) for key in (b"a", b"\xff")]


@seeded(30)
@given(rounds)
@example([([*HIDDEN_VERSION, ("delete_versions", b"a", ("few", b"q"), 3, 1)], ("checkpoint",))])
@example([(HIDDEN_VERSION, ("keep_versions", None))])
@example([(OTHER_HALF, ("split", b"ab")), ([("batch", [b"a", b"\xff"])], ("merge", 0))])
def test_the_table_agrees_with_a_dict(cluster, rounds):
    play(cluster, rounds)


@pytest.mark.parametrize("restart", ["kill_owner", "kill_all", "stop_and_start"])
@seeded(3)
@given(rounds)
def test_it_still_does_across_a_restart(cluster, restart, rounds):
    play(cluster, rounds, restart)
