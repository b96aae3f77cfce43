"""How far a distant replica lags, what it costs its source's writers, and how fast it catches up."""

import asyncio
import itertools
import random
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import quantiles

import tabletdb
from benchmarks.comparison import Figures, expect, in_turns, time_with_server
from benchmarks.distant import RELAY_HOST, distant, relay
from benchmarks.options import progress
from benchmarks.processes import Usage
from benchmarks.report import Report, Table, Target
from tabletdb.tools.daemons.authority import issue
from tests.support.cluster import Cluster

ROUND_TRIP_MS, VALUE_BYTES, ROWS, PUTS, PUTS_A_SECOND, LAG_SECONDS = 50, 1000, 120_000, 1000, 1000, 10
# One put in so many is watched for at the peer, which is asked this often.
WATCHED, POLL_SECONDS = 10, 0.005
# Seldom, since shipments give way to gets.
DRAIN_POLL_SECONDS = 0.05
PLAIN, ONE_WAY, TWO_WAY = "plain", "one-way", "two-way"
WAYS = ONE_WAY, TWO_WAY
PUT, PUT_ALONE, BATCH, DRAIN, COPY = "Puts", "Puts with the peer down", "A batch", "A backlog", "The first copy"


@dataclass
class _Site:
    address: str
    credentials: dict
    db: tabletdb.Client
    usage: Usage


def run(options):
    figures, rows, puts = Figures(), options.scaled(ROWS), options.scaled(PUTS)
    with _site(options, "127.0.0.1") as source, _site(options, "127.0.0.2") as peer:
        bench = _Bench(source, peer, figures)
        for number in range(options.rounds):
            progress(f"round {number + 1} of {options.rounds}")
            bench.run_round(number, rows, puts)
        progress("lag")
        lags = {way: bench.lags(way, max(options.scaled(LAG_SECONDS * PUTS_A_SECOND), 200)) for way in WAYS}

    targets = []
    for way in WAYS:
        name = way.capitalize()
        targets += [
            Target(f"{name}: p99 of the lag beside {PUTS_A_SECOND:,} puts a second", lags[way][1], "<", 500, "ms"),
            Target(f"{name}: puts, against a plain table", figures.ratio(PUT, way, PLAIN), "≥", 0.8),
            Target(f"{name}: the same with the peer down", figures.ratio(PUT_ALONE, way, PLAIN), "≥", 0.8),
            Target(f"{name}: a backlog, against a plain table's batch", figures.ratio(DRAIN, way, PLAIN), "≥", 0.5),
        ]
    counts = {PUT: puts, PUT_ALONE: puts, BATCH: rows, DRAIN: rows, COPY: rows // 2}
    rates = [
        [
            f"{work}, {name}",
            figures.median(work, name) * count,
            *(figures.median(work, name, cpu) / count * 1e6 for cpu in ("cpu", "peer_cpu")),
        ]
        for work, count in counts.items()
        for name in (WAYS if work in (DRAIN, COPY) else (PLAIN, *WAYS))
    ]
    tables = [
        Table(
            f"Rows of {VALUE_BYTES:,} bytes, with a round trip of {ROUND_TRIP_MS} ms between the sites",
            ["Work", "Rows a second", "Source's CPU for each, µs", "Peer's CPU for each, µs"],
            rates,
        ),
        Table(
            "From a put's acknowledgement until the peer returns it",
            ["Table", "p50, ms", "p99, ms", "Puts a second"],
            [[way, *each] for way, each in lags.items()],
        ),
    ]
    return Report(tables, targets, rounds=dict(figures.rounds))


@contextmanager
def _site(options, host):
    directory = options.directory / host
    directory.mkdir()
    issue(certs := directory / "certs", [host, RELAY_HOST])
    credentials = {"token": (certs / "cluster.token").read_text().strip(), "ca": certs / "ca.pem"}
    with Cluster(directory, masters=0, servers=0, **distant(host)) as cluster:
        for role in ("master", "tabletserver"):
            cluster.add(role, "--host", host, "--advertise", host, "--tls", certs, host=host)
        cluster.wait_ready()
        with cluster.connect(timeout=300, **credentials) as db:
            yield _Site(cluster.address, credentials, db, Usage(cluster.servers[0].pid))


class _Bench:
    def __init__(self, source, peer, figures):
        self._source, self._peer, self._figures = source, peer, figures
        self._connected = partial(relay, [peer.address, source.address], ROUND_TRIP_MS)

    def run_round(self, number, rows, puts):
        names = in_turns((PLAIN, *WAYS), number)
        with self._tables(*names) as tables:
            with self._connected():
                for way in WAYS:
                    self._replicate(way)
                for name in names:
                    self._time(PUT, name, partial(_put, tables[name], puts, b"p"))
            for name in names:
                self._time(PUT_ALONE, name, partial(_put, tables[name], puts, b"q"))
        # One table at a time, so that no other's backlog drains beside it.
        for name in names:
            with self._tables(name) as tables:
                if name == PLAIN:
                    self._figures.add(DRAIN, PLAIN, **self._time(BATCH, name, partial(_batch, tables[name], rows)))
                else:
                    self._drain(tables[name], rows)
        for way in WAYS:
            with self._tables(way) as tables, self._connected():
                _batch(tables[way], rows // 2)
                self._source.usage.settle()
                self._time(COPY, way, partial(self._replicate, way))
                expect(self._peer.db.table(way).count(), rows // 2)

    def _drain(self, table, rows):
        replica = self._peer.db.table(table.name)
        with self._connected():
            self._replicate(table.name)
        self._time(BATCH, table.name, partial(_batch, table, rows))
        table.put(b"z", {"f:": b"last"})
        with self._connected() as dialled:
            # The wait for the source's next try is left out.
            if not dialled.wait(120):
                raise RuntimeError("the source never tried its peer again")
            self._time(DRAIN, table.name, partial(_wait_for, replica, b"z"))
        expect(replica.count(prefix="b"), rows)

    def lags(self, way, puts):
        """The p50 and p99 in ms, and the rate of puts that was reached."""
        with self._tables(way), self._connected():
            self._replicate(way)
            lags, rate = asyncio.run(_lags(self._source, self._peer, way, puts))
        percentiles = quantiles(lags, n=100, method="inclusive")
        return percentiles[49] * 1000, percentiles[98] * 1000, rate

    @contextmanager
    def _tables(self, *names):
        yield {name: self._source.db.create_table(name, "f") for name in names}
        with ExitStack() as stack:
            if linked := set(names) & set(WAYS):
                stack.enter_context(self._connected())
            for name in linked:
                self._source.db.stop_replicating(name, self._peer.address)
        for site, name in itertools.product((self._source, self._peer), names):
            site.db.drop_table(name, missing_ok=True, purge=True)

    def _replicate(self, way):
        self._source.db.replicate(way, self._peer.address, two_way=way == TWO_WAY, **self._peer.credentials)

    def _time(self, work, name, action):
        self._figures.add(work, name, **(measured := self._measure(action)))
        return measured

    def _measure(self, action):
        before = self._peer.usage.cpu_seconds()
        measured = time_with_server(self._source.usage, action)
        self._peer.usage.settle()
        return measured | {"peer_cpu": self._peer.usage.cpu_seconds() - before}


async def _lags(source, peer, name, puts):
    """Puts begin on a schedule, whether or not the earlier ones have ended."""
    lags, awaited = [], {}
    async with (
        tabletdb.aio.connect(source.address, **source.credentials) as near,
        tabletdb.aio.connect(peer.address, **peer.credentials) as far,
    ):
        table, replica = near.table(name), far.table(name)

        async def put(number, value):
            await table.put(key := b"%010d" % number, {"f:": value})
            if number % WATCHED == 0:
                awaited[key] = time.perf_counter()

        async def watch():
            while len(lags) < len(range(0, puts, WATCHED)):
                await asyncio.sleep(POLL_SECONDS)
                # One tablet's changes arrive in order, so only the oldest is asked for.
                while awaited and await replica.get(key := next(iter(awaited))):
                    lags.append(time.perf_counter() - awaited.pop(key))

        watching, started = asyncio.create_task(watch()), time.perf_counter()
        async with asyncio.TaskGroup() as group:
            for number, value in enumerate(_values(puts)):
                await asyncio.sleep(max(0, started + number / PUTS_A_SECOND - time.perf_counter()))
                group.create_task(put(number, value))
        rate = puts / (time.perf_counter() - started)
        await asyncio.wait_for(watching, 120)
    return lags, rate


def _wait_for(table, key):
    deadline = time.monotonic() + 120
    while not table.get(key):
        if time.monotonic() > deadline:
            raise RuntimeError("the backlog did not drain")
        time.sleep(DRAIN_POLL_SECONDS)


def _put(table, count, prefix):
    for number, value in enumerate(_values(count)):
        table.put(b"%s%010d" % (prefix, number), {"f:": value})


def _batch(table, count):
    with table.batch() as batch:
        for number, value in enumerate(_values(count)):
            batch.put(b"b%010d" % number, {"f:": value})


def _values(count):
    """They do not compress, since a block never holds the same one twice."""
    return itertools.islice(itertools.cycle([random.randbytes(VALUE_BYTES) for _ in range(200)]), count)
