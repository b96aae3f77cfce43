"""Random operations by several tokens on real processes, with regrouping, splits, moves and restarts between them."""

import contextlib
import itertools
import os
import signal
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import tabletdb
from tabletdb import filters
from tests.support.serve import Serve, run_tabletdb
from tests.tabletserver.model import SERVER_TIME, VISIBILITIES, Cell, Model, sees

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
KEYS = [b"\x00", b"\x00\x00", b"\x00\x01", b"\x00\xff", b"a", b"a\x00", b"a\x00\x01", b"a\xff", b"ab", b"\xff"]
KEYS += [b"\xff\x00", b"\xff\xff", b"\xff" * 4096]
QUALIFIERS = [b"", b"\x00", b"\x00\x01", b"q", b"q\x00", b"\xff"]
FAMILIES = ["all", "few"]
# Its cells have the server's time.
COUNTER = ("n", b"")
# Each token's labels. The first is the cluster's own.
TOKENS = {"root": None, "nobody": set(), "a": {"a"}, "b": {"b"}, "both": {"a", "b"}}


def of(family, cells):
    return [cell for cell in cells if cell.family == family]


def any_cell(cells):
    return [cells[0]._replace(value=b"")]


ANY_CELL = filters.chain(filters.first_cells(1), filters.strip_values())
# For a family, a filter and what it leaves of a row's cells.
FILTERS = {
    "none": lambda family: (None, lambda cells: cells),
    "family": lambda family: (filters.columns(family), lambda cells: of(family, cells)),
    "or any cell": lambda family: (
        filters.condition(filters.columns(family), filters.columns(family), ANY_CELL),
        lambda cells: of(family, cells) or any_cell(cells),
    ),
    "chooses another": lambda family: (
        filters.condition(filters.columns(family), filters.columns("few"), filters.columns("all")),
        lambda cells: of("few" if of(family, cells) else "all", cells),
    ),
    "newest": lambda family: (
        filters.newest(),
        lambda cells: [next(column) for _, column in itertools.groupby(cells, lambda cell: cell[:2])],
    ),
    "old": lambda family: (
        filters.timestamp_range(at(1), at(3)),
        lambda cells: [cell for cell in cells if 1 <= cell.time < 3],
    ),
}

# Half of all writes meet in a few columns, so that versions and visibilities pile up there.
keys = st.sampled_from(KEYS) | st.sampled_from([b"a", b"\xff"])
columns = st.tuples(st.sampled_from(FAMILIES), st.sampled_from(QUALIFIERS)) | st.just(("few", b"q"))
values = st.sampled_from([b"", b"\x00", b"v", b"\xff" * 300])
times = st.integers(0, 5)
families = st.sampled_from([*FAMILIES, "n"])
visibilities = st.sampled_from([*VISIBILITIES])
puts = st.tuples(keys, st.dictionaries(columns, values, min_size=1, max_size=4), times, visibilities)
counters = st.tuples(keys, st.just({COUNTER: (100).to_bytes(8)}), st.none(), visibilities)
bounds, limits = st.none() | keys, st.none() | st.integers(1, 4)
calls = st.one_of(
    st.tuples(st.just("put"), puts | counters),
    st.tuples(st.just("batch"), st.lists(st.one_of(puts, keys), min_size=1, max_size=25)),
    st.tuples(
        st.just("load"),
        st.lists(st.lists(puts, min_size=1, max_size=15), min_size=1, max_size=2),
        st.lists(counters, max_size=3, unique_by=lambda put: put[0]),
        st.sampled_from(["commit", "commit", "commit", "replace", "abort"]),
    ),
    st.tuples(st.just("delete_versions"), keys, columns, times, st.integers(1, 4)),
    st.tuples(st.just("delete_family"), keys, st.sampled_from(FAMILIES)),
    st.tuples(st.just("delete_prefix"), keys),
    st.tuples(st.just("check_and_put"), columns, st.none() | values, puts),
    st.tuples(st.just("increment"), keys, st.integers(-3, 3)),
    st.tuples(st.just("scan"), bounds, bounds, st.booleans(), limits, st.sampled_from([*FILTERS]), families),
)
groups = st.fixed_dictionaries({family: st.sampled_from(["", "g", "gg"]) for family in [*FAMILIES, "n"]})
upheavals = st.one_of(
    st.tuples(st.just("split"), keys),
    st.tuples(st.just("merge"), st.integers(0, 9)),
    st.tuples(st.just("move"), keys, st.integers(0, 1)),
    st.tuples(st.just("keep_versions"), st.sampled_from([1, 2, 3, None])),
    st.tuples(st.just("regroup"), groups),
    st.tuples(st.just("regroup"), groups | st.just(dict.fromkeys([*FAMILIES, "n"], ""))),
    st.tuples(st.sampled_from(["checkpoint", "compact", "remake_family"])),
)
steps = st.lists(st.tuples(st.sampled_from([*TOKENS]), calls), min_size=2, max_size=8)
rounds = st.lists(st.tuples(steps, upheavals), min_size=4, max_size=10)


def name(column):
    return column[0].encode() + b":" + column[1]


def named(written):
    return {name(column): value for column, value in written.items()}


def at(time):
    return None if time is None else EPOCH + timedelta(microseconds=time)


def send(writer, key, written, time, visibility):
    writer.put(key, named(written), timestamp=at(time), visibility=visibility)


class User:
    """One token's calls."""

    def __init__(self, table, labels, model):
        self.table, self.labels, self.model = table, labels, model

    def _allowed(self, put):
        """It loses its visibility if the token may not write that."""
        return put if sees(self.labels, put[3]) else (*put[:3], "")

    def put(self, put):
        if sees(self.labels, put[3]):
            send(self.table, *put)
            self.model.put(*put)
        else:
            with pytest.raises(tabletdb.PermissionDenied):
                send(self.table, *put)

    def batch(self, entries):
        with self.table.batch() as batch:
            for entry in entries:
                if isinstance(entry, bytes):
                    batch.delete(entry)
                    self.model.delete(self.labels, lambda place, entry=entry: place.row == entry)
                else:
                    send(batch, *self._allowed(entry))
                    self.model.put(*self._allowed(entry))

    def load(self, parts, counters, ending):
        parts = [[*map(self._allowed, puts)] for puts in (*parts, counters)]
        load = self.table.begin_load(replace=ending == "replace")
        for puts in parts:
            with self.table.load_part(load.id) as part:
                for put in puts:
                    send(part, *put)
            load.add(part.files)
        if ending == "abort":
            load.abort()
            return
        load.commit()
        self.model.delete(self.labels, lambda place: ending == "replace")
        for put in itertools.chain(*parts):
            self.model.put(*put)

    def delete_versions(self, key, column, since, span):
        self.table.delete(key, [name(column)], since=at(since), until=at(since + span))
        self.model.delete(self.labels, lambda place: place[:3] == (key, *column), range(since, since + span))

    def delete_family(self, key, family):
        self.table.delete(key, [family])
        self.model.delete(self.labels, lambda place: place[:2] == (key, family))

    def delete_prefix(self, prefix):
        doomed = [key for key in self.model.rows(self.labels) if key.startswith(prefix)]
        assert self.table.delete_rows(prefix=prefix) == len(doomed)
        self.model.delete(self.labels, lambda place: place.row in doomed)

    def check_and_put(self, column, expected, put):
        key, written, time, visibility = put = self._allowed(put)
        newest = self.model.newest(self.labels, key, column)
        matches = (newest and newest.value) == expected
        options = {"timestamp": at(time), "visibility": visibility}
        assert self.table.check_and_put(key, name(column), expected, named(written), **options) == matches
        if matches:
            self.model.put(*put)

    def increment(self, key, amount):
        old = self.model.newest(self.labels, key, COUNTER) or Cell(*COUNTER, 0, b"", "")
        total = int.from_bytes(old.value, signed=True) + amount
        assert self.table.increment(key, name(COUNTER), amount) == total
        self.model.put(key, {COUNTER: total.to_bytes(8, signed=True)}, None, old.visibility)

    def scan(self, start=None, stop=None, reverse=False, limit=None, kind="none", family=None):
        if start and stop and start >= stop:
            start, stop = stop, None
        row_filter, leaves = FILTERS[kind](family)
        wanted = [
            (key, leaves(cells))
            for key, cells in self.model.rows(self.labels).items()
            if key >= (start or b"") and (not stop or key < stop) and leaves(cells)
        ]
        rows = self.table.scan(start=start, stop=stop, reverse=reverse, limit=limit, versions="all", filter=row_filter)
        found = [
            (row.key, [Cell(*c[:2], min(c.timestamp_us, SERVER_TIME), c.value, c.visibility) for c in row.cells()])
            for row in rows
        ]
        assert found == (wanted[::-1] if reverse else wanted)[:limit]


class Run:
    """The operator's calls."""

    def __init__(self, serve, clients, groups):
        self.serve, self.db, self.model = serve, clients["root"], Model()
        self.name = uuid.uuid4().hex
        rules = {"all": None, "few": self.model.max_versions, "n": None}
        self.db.create_table(self.name, {f: tabletdb.Family(rule, group=groups.get(f)) for f, rule in rules.items()})
        self.users = {token: User(db.table(self.name), TOKENS[token], self.model) for token, db in clients.items()}
        self._viewpoints = zip(
            *map(itertools.cycle, (TOKENS, FILTERS, (False, True, True, False), self.model.families[:])), strict=True
        )

    def check(self):
        """The whole table, and what the next of the tokens sees through the next of the filters."""
        self.users["root"].scan()
        token, kind, reverse, family = next(self._viewpoints)
        self.users[token].scan(reverse=reverse, kind=kind, family=family)
        self.users[token].scan(reverse=not reverse, kind="or any cell", family=family)

    def regroup(self, groups):
        self.db.alter_table(self.name, groups=groups)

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
        self.model.delete(None, lambda place: place.family == "all")
        self.model.families.sort(key=lambda family: family == "all")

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
    folder = tmp_path_factory.mktemp("model")
    certs = folder / "certs"
    assert run_tabletdb("certs", certs).returncode == 0
    with Serve(folder / "data", "--servers", "2", "--tls", certs) as serve, contextlib.ExitStack() as stack:

        def connect(secret):
            return stack.enter_context(tabletdb.connect(serve.address, timeout=120, token=secret, ca=certs / "ca.pem"))

        clients = {"root": connect((certs / "cluster.token").read_text().strip())}
        for token, labels in TOKENS.items():
            if labels is not None:
                clients[token] = connect(clients["root"].create_token(token, read=["*"], write=["*"], labels=labels))
        yield serve, clients


def play(cluster, groups, rounds, restart=None):
    run = Run(*cluster, groups)
    for number, (steps, upheaval) in enumerate(rounds):
        for token, (method, *arguments) in steps:
            getattr(run.users[token], method)(*arguments)
        if restart and number == len(rounds) // 2:
            getattr(run, restart)()
            run.check()
        getattr(run, upheaval[0])(*upheaval[1:])
        run.check()
    run.db.drop_table(run.name)


def seeded(examples):
    phases = [Phase.explicit, Phase.generate]
    health = list(HealthCheck)
    return settings(max_examples=examples, derandomize=True, deadline=None, phases=phases, suppress_health_check=health)


def versions(visibility, *times):
    return [("root", ("put", (b"a", {("few", b"q"): b"v"}, time, visibility))) for time in times]


def delete_newest(token):
    return token, ("delete_versions", b"a", ("few", b"q"), 3, 1)


HIDDEN_VERSION = versions("", 1, 2, 3)
HIDDEN_IN_EACH = [*versions("a", 0, 1, 3), *versions("b", 1, 2, 3), *versions("", 0)]
OTHER_HALF = [("root", ("put", (key, {("all", b""): b"v"}, 1, ""))) for key in (b"a", b"\xff")]
LOAD_OVER_LABELS = ("a", ("load", [[(b"a", {("few", b"q"): b"loaded"}, 3, "a|b")]], [], "replace"))


@seeded(30)
@given(groups, rounds)
@example({}, [([*HIDDEN_VERSION, delete_newest("root")], ("checkpoint",))])
@example({}, [(HIDDEN_VERSION, ("keep_versions", None))])
@example({}, [(OTHER_HALF, ("split", b"ab")), ([("root", ("batch", [b"a", b"\xff"]))], ("merge", 0))])
@example({"few": "g"}, [([*HIDDEN_IN_EACH, delete_newest("a")], ("compact",)), ([], ("keep_versions", None))])
@example({"few": "g"}, [(HIDDEN_IN_EACH, ("regroup", {"few": ""})), ([LOAD_OVER_LABELS], ("keep_versions", None))])
def test_the_table_agrees_with_a_dict(cluster, groups, rounds):
    play(cluster, groups, rounds)


@pytest.mark.slow
@seeded(50)
@given(groups, rounds)
def test_it_does_in_more_runs(cluster, groups, rounds):
    play(cluster, groups, rounds)


@pytest.mark.parametrize("restart", ["kill_owner", "kill_all", "stop_and_start"])
@seeded(3)
@given(groups, rounds)
def test_it_still_does_across_a_restart(cluster, restart, groups, rounds):
    play(cluster, groups, rounds, restart)
