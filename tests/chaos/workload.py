"""Clients that keep working on one table, on a thread of their own, and record all that they see."""

import asyncio
import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from functools import partial

import tabletdb
from tabletdb.client.mutation import encode_put
from tabletdb.client.row import rows_of
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import NotServed, Refused, TabletDBError
from tabletdb.rpc.aio_network import AioNetwork
from tabletdb.rpc.router import error_of
from tests.chaos.history import Operation, rows_not_linearizable
from tests.chaos.past import WINDOW, Past
from tests.support.serve import wait_until

TABLE = "chaos"
COLUMN = "f:n"
ROWS = [f"{number:02}" for number in range(12)]
TIMEOUT = 60
RESHAPES = ("split", "move", "merge")
_SUMS = [f"{row}-sum" for row in ROWS]
_SUM_TIME = datetime(2026, 1, 1, tzinfo=UTC)
_KINDS = {"get": 8, "increment": 6, "put": 2, "swap": 3, "delete": 1}


class Workload:
    """`with Workload(cluster) as workload:` runs the clients; `check` afterwards judges what they saw.

    Asyncio and blocking clients contend for a few rows, while batches of ballast make tablets flush and split.
    A crowd adds to sums all at once, so that its writes share a connection.
    Stubborn clients keep calling a server that once had a row, as a client cut off from the rest of the cluster would.
    """

    def __init__(self, cluster, *, seed=0, reshape=False, stubborn=True, history=False):
        self.operations = []
        self.failures = []
        self.reshapes = Counter()
        self.stubborn_answers = Counter()
        # Of the contending clients, by "asyncio" or "blocking".
        self.answers = Counter()
        self.ballast_rows = self._ballast_sent = 0
        self.added, self._perhaps_added = Counter(), Counter()
        self._cluster = cluster
        self._random = random.Random(seed)
        self.past = Past(TABLE, self._random, self.failures) if history else None
        self._reshape, self._stubborn = reshape, stubborn
        # Far enough apart that increments never lead from one value to the next.
        self._values = itertools.count(10**6, 10**6)
        self._written_since = {}
        self._blocking_since = 0
        self._stopping = False
        self._crash = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        with self._cluster.connect(timeout=TIMEOUT) as db:
            families = {"f": tabletdb.Family(max_versions=1), "sum": tabletdb.Family(aggregate="sum")}
            db.create_table(TABLE, families, splits=ROWS[2::2], history=WINDOW if self.past else None)
        self._thread.start()
        self.wait_for_every_row()
        return self

    def __exit__(self, kind, *_):
        self._stopping = True
        self._thread.join(0 if kind else None)
        if self._crash:
            raise self._crash

    def wait_for_every_row(self):
        """Return once each row has taken a write that began after this call, and the blocking client an answer."""
        now = time.monotonic_ns()

        def every_row_is_written():
            assert not self._crash, self._crash
            return self._blocking_since > now and all(self._written_since.get(row, 0) > now for row in ROWS)

        wait_until(every_row_is_written, 2 * TIMEOUT)

    def check(self, *, allow_timeouts=False):
        with self._cluster.connect(timeout=TIMEOUT) as db:
            began = time.monotonic_ns()
            found = {row.key.decode(): row for row in db.table(TABLE).scan()}
            for row in ROWS:
                self._record(row, "get", began, _number(found.pop(row, None)))
            problems = list(db.verify().problems)
        where = f"see {self._cluster.directory}"
        assert rows_not_linearizable(self.operations, self._cluster.directory) == {}, where
        allowed = tabletdb.DeadlineExceeded if allow_timeouts else ()
        failures = [error for error in self.failures if not isinstance(error, allowed)]
        assert not failures, f"{len(failures)} requests failed, such as {failures[:3]}: {where}"
        sums = {key: found.pop(key).counter("sum:") if key in found else 0 for key in _SUMS}
        assert [key for key in _SUMS if not 0 <= sums[key] - self.added[key] <= self._perhaps_added[key]] == [], where
        for key, _ in map(_ballast, range(self.ballast_rows, self._ballast_sent)):
            found.pop(key, None)  # Never acknowledged, so it may be there or not.
        expected = dict(map(_ballast, range(self.ballast_rows)))
        assert [key for key in expected | found if found.get(key, {}).get(COLUMN) != expected.get(key)] == [], where
        assert problems == [], where
        if self.past:
            with self._cluster.connect(timeout=TIMEOUT) as db:
                self.past.check(db, self.operations, where)

    def _record(self, row, kind, began, result, value=0, expected=0, client=0):
        self.operations.append(Operation(row, kind, began, time.monotonic_ns(), result, value, expected, client))

    def _run(self):
        try:
            asyncio.run(self._work())
        except BaseException as error:
            self._crash = error

    async def _work(self):
        async with AsyncExitStack() as stack:
            connections = (tabletdb.aio.connect(self._cluster.address, timeout=TIMEOUT) for _ in range(2))
            clients = [await stack.enter_async_context(connection) for connection in connections]
            blocking = stack.enter_context(self._cluster.connect(timeout=TIMEOUT)).table(TABLE)
            # One for each row, and one for ballast.
            threads = stack.enter_context(ThreadPoolExecutor(len(ROWS) + 1))
            on_thread = partial(asyncio.get_running_loop().run_in_executor, threads)
            performers = [("asyncio", partial(_perform, db.table(TABLE))) for db in clients]
            performers.append(("blocking", partial(on_thread, _perform_blocking, blocking)))
            ballast_writers = [
                partial(_write_batch, clients[0].table(TABLE)),
                partial(on_thread, _write_batch_blocking, blocking),
            ]
            network = AioNetwork()
            stack.push_async_callback(network.close)
            async with asyncio.TaskGroup() as tasks:
                for number, ((style, perform), row) in enumerate(itertools.product(performers, ROWS), 1):
                    tasks.create_task(self._contend(style, perform, row, number))
                tasks.create_task(self._add_ballast(itertools.cycle(ballast_writers)))
                tasks.create_task(self._add_in_a_crowd(clients[1].table(TABLE)))
                if self._reshape:
                    tasks.create_task(self._keep_reshaping(clients[1]))
                if self.past:
                    tasks.create_task(self.past.follow(clients[0], self._carry_on))
                    tasks.create_task(self.past.keep_cloning(clients[1], self._carry_on))
                for server in self._cluster.servers if self._stubborn else ():
                    tablets = {}
                    tasks.create_task(self._remember_tablets(network, server.address, tablets))
                    tasks.create_task(self._insist_on_writing(network, server.address, tablets))
                    tasks.create_task(self._insist_on_reading(network, server.address, tablets, tasks))

    async def _carry_on(self, mean_pause):
        await asyncio.sleep(self._random.uniform(0, 2 * mean_pause))
        return not self._stopping

    async def _contend(self, style, perform, row, client):
        seen = 0
        while await self._carry_on(0.08):
            [kind] = self._random.choices(list(_KINDS), list(_KINDS.values()))
            value = self._random.randint(1, 9) if kind == "increment" else next(self._values)
            expected, began = seen, time.monotonic_ns()
            try:
                result = await perform(row, kind, value, expected)
            except TabletDBError as error:
                self.failures.append(error)
                if isinstance(error, tabletdb.OutcomeUnknown):
                    self._record(row, kind, began, None, value, expected, client)
                continue
            self._record(row, kind, began, result, value, expected, client)
            self.answers[style] += 1
            if style == "blocking":
                self._blocking_since = max(self._blocking_since, began)
            if kind in ("get", "increment"):
                seen = result
            if kind != "get":
                self._written_since[row] = began

    async def _add_ballast(self, writers):
        while await self._carry_on(0.25):
            self._ballast_sent = self.ballast_rows + 24
            try:
                await next(writers)(map(_ballast, range(self.ballast_rows, self._ballast_sent)))
                self.ballast_rows = self._ballast_sent
            except tabletdb.BatchError as error:
                self.failures += [cause for _, cause in error.failures]

    async def _add_in_a_crowd(self, table):
        async def add(key):
            try:
                await table.add(key, "sum:", 1, timestamp=_SUM_TIME)
                self.added[key] += 1
            except TabletDBError as error:
                self.failures.append(error)
                self._perhaps_added[key] += isinstance(error, tabletdb.OutcomeUnknown)

        while await self._carry_on(0.1):
            await asyncio.gather(*map(add, 2 * _SUMS))

    async def _keep_reshaping(self, db):
        """The kind that has succeeded least goes next: faults leave time for only a few in a short run."""
        with (self._cluster.directory / "reshapes.log").open("w", buffering=1) as log:
            while await self._carry_on(0.2):
                try:
                    async with asyncio.timeout(10):
                        possible = _possible_reshapes(await db.tablets(TABLE), self._cluster.servers)
                        kind = min(filter(possible.get, RESHAPES), key=self.reshapes.__getitem__)
                        arguments = self._random.choice(possible[kind])
                        print(time.strftime("%H:%M:%S"), kind, *arguments, file=log)
                        await getattr(db, kind)(TABLE, *arguments)
                    self.reshapes[kind] += 1
                except (TabletDBError, TimeoutError) as error:
                    # Its server, master or tablet may have gone meanwhile.
                    print(time.strftime("%H:%M:%S"), "failed:", repr(error), file=log)

    async def _remember_tablets(self, network, address, tablets):
        request = pb.LocateRequest(table=f"projects/local/instances/local/tables/{TABLE}")
        while await self._carry_on(0.25):
            with suppress(TabletDBError):
                for tablet in (await network.request(address, "Locate", request, 1)).tablets:
                    if tablet.address == address:
                        start, end = tablet.start.decode(), tablet.end.decode() or "~"
                        tablets.update({row: tablet.tablet for row in ROWS if start <= row < end})

    async def _insist_on_writing(self, network, address, tablets):
        while await self._carry_on(0.1):
            await self._insist(network, address, tablets, "put")

    async def _insist_on_reading(self, network, address, tablets, tasks):
        # Without waiting for answers, so that a paused server wakes to reads begun after its successor's writes.
        while await self._carry_on(0.1):
            tasks.create_task(self._insist(network, address, tablets, "get"))

    async def _insist(self, network, address, tablets, kind):
        if not tablets:
            return
        row, tablet = self._random.choice(list(tablets.items()))
        value, began = next(self._values), time.monotonic_ns()
        try:
            result = await _perform_at(network, address, tablet, row, kind, value)
        except (NotServed, Refused):
            tablets.pop(row, None)
        except TabletDBError:
            if kind == "put":
                self._record(row, kind, began, None, value)
        else:
            self._record(row, kind, began, result, value)
            self.stubborn_answers[address] += 1


def _possible_reshapes(tablets, servers):
    boundaries = [tablet.start for tablet in tablets[1:]]
    return {
        "split": [(row,) for row in ROWS[1:] if row.encode() not in boundaries],
        "move": [(t.start, server.address) for t in tablets for server in servers if server.address != t.server],
        "merge": [(key,) for key in boundaries],
    }


def _call(table, row, kind, value, expected):
    """The blocking client's answer, or the asyncio client's promise of one."""
    match kind:
        case "get":
            return table.get(row)
        case "increment":
            return table.increment(row, COLUMN, value)
        case "swap":
            old = tabletdb.counter(expected) if expected else None
            return table.check_and_put(row, COLUMN, old, {COLUMN: tabletdb.counter(value)})
        case "put":
            return table.put(row, {COLUMN: tabletdb.counter(value)})
        case "delete":
            return table.delete(row)


def _result(kind, answer):
    return _number(answer) if kind == "get" else int(answer or 0)


async def _perform(table, row, kind, value, expected):
    return _result(kind, await _call(table, row, kind, value, expected))


def _perform_blocking(table, row, kind, value, expected):
    return _result(kind, _call(table, row, kind, value, expected))


async def _perform_at(network, address, tablet, row, kind, value):
    """A get or a put, with no router to look for the row's owner."""
    if kind == "get":
        request = v2.ReadRowsRequest(rows={"row_keys": [row.encode()]}).SerializeToString()
        page = await network.read(address, pb.Call(tablet=tablet, request=request)).next(10)
        return _number(next(iter(rows_of(page.responses)), None))
    request = encode_put(row.encode(), {COLUMN: tabletdb.counter(value)}, None)
    [reply] = await network.send(address, [pb.Call(method=pb.Call.MUTATE_ROWS, tablet=tablet, request=request)], 10)
    if reply.HasField("error"):
        raise error_of(reply.error)
    assert not reply.failures, reply
    return 0


async def _write_batch(table, rows):
    async with table.batch() as batch:
        for key, value in rows:
            await batch.put(key, {COLUMN: value})


def _write_batch_blocking(table, rows):
    with table.batch() as batch:
        for key, value in rows:
            batch.put(key, {COLUMN: value})


def _number(row):
    return 0 if row is None else row.counter(COLUMN)


def _ballast(number):
    return f"{ROWS[number % len(ROWS)]}-{number:08}", random.Random(number).randbytes(1000)
