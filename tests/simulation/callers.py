"""The three ways to reach a table, behind one set of methods: our two clients, and Google's API at any server.

`write` takes a Change for each row, and gives the errors of the rows that failed.
"""

import asyncio
from functools import partial
from typing import NamedTuple

from tabletdb.client import blocking, database, filters
from tabletdb.client.batch import BatchError
from tabletdb.client.mutation import Mutation
from tabletdb.client.row import rows_of
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import (
    DeadlineExceeded,
    NotServed,
    OutcomeUnknown,
    Refused,
    TabletDBError,
    Unavailable,
    error_from,
)
from tabletdb.rpc.aio_network import AioNetwork
from tabletdb.rpc.framing import CONTENT_TYPE, timeout_header
from tests.simulation.cluster import INSTANCE, PROJECT
from tests.simulation.sockets import SimulatedBlockingSession

TABLE = "t"


class Change(NamedTuple):
    """A call of "put", "add" or "delete", which a table, a batch and a Mutation all have."""

    method: str
    arguments: tuple = ()
    options: dict = {}  # noqa: RUF012 - never changed

    def make(self, writer, *key):
        return getattr(writer, self.method)(*key, *self.arguments, **self.options)


class AsyncioCaller:
    style = "asyncio"

    def __init__(self, cluster, name):
        self.process, self.db = cluster.client(name)
        self._cluster = cluster
        self._session = self.db._session
        self._table = self.db.table(TABLE)

    @property
    def copies(self):
        """Of its writes, by the network."""
        return self._cluster.wires.duplicated[self.process.name]

    def allow(self, seconds):
        """For the calls that follow."""
        self._session.timeout = seconds

    async def get(self, key):
        row = await self._call(self._table.get, key, versions="all")
        return [] if row is None else [row]

    async def scan(self, reverse, row_filter=None):
        return [row async for row in self._table.scan(reverse=reverse, versions="all", filter=row_filter)]

    async def write(self, changes):
        try:
            if len(changes) == 1 and self._cluster.random.random() < 0.7:
                [(key, change)] = changes.items()
                await self._call(change.make, self._table, key)
            else:
                await self._write_batch(changes)
        except BatchError as error:
            return dict(error.failures)
        except TabletDBError as error:
            return dict.fromkeys(changes, error)
        return {}

    async def increment(self, key, column, amount):
        return await self._call(self._table.increment, key, column, amount)

    async def check_and_put(self, key, column, expected, columns):
        return await self._call(self._table.check_and_put, key, column, expected, columns)

    async def delete_rows(self, start, stop):
        await self._call(self._table.delete_rows, start=start, stop=stop)

    def _call(self, method, *arguments, **options):
        return method(*arguments, **options)

    async def _write_batch(self, changes):
        async with self._table.batch() as batch:
            for key, change in changes.items():
                await change.make(batch, key)


class BlockingCaller(AsyncioCaller):
    """Each call runs on a thread of its own."""

    style = "blocking"

    def __init__(self, cluster, name):
        self.process = cluster.add_process(name)
        self._cluster = cluster
        self._session = SimulatedBlockingSession(cluster.seeds(), 30, cluster.wires, self.process)
        self._table = blocking.Client(database.Client(self._session, PROJECT, INSTANCE), None).table(TABLE)

    async def scan(self, reverse, row_filter=None):
        return await self._call(lambda: list(self._table.scan(reverse=reverse, versions="all", filter=row_filter)))

    def _call(self, method, *arguments, **options):
        return asyncio.to_thread(method, *arguments, **options)

    async def _write_batch(self, changes):
        def write():
            with self._table.batch() as batch:
                for key, change in changes.items():
                    change.make(batch, key)

        await self._call(write)


class GoogleCaller:
    """It sends each call once, to any server, since Google's requests have no id that would make a resend safe."""

    style = "google"

    def __init__(self, cluster, name):
        self.process = cluster.add_process(name)
        self._cluster = cluster
        self._network = AioNetwork(dial=partial(cluster.wires.dial, self.process))
        self._timeout = 30

    @property
    def copies(self):
        return sum(self._cluster.wires.duplicated[name] for name in self._cluster.names("server"))

    def allow(self, seconds):
        self._timeout = seconds

    async def get(self, key):
        return rows_of(await self._call("ReadRows", rows={"row_keys": [key]}))

    async def scan(self, reverse, row_filter=None):
        message = None if row_filter is None else row_filter.message
        return rows_of(await self._call("ReadRows", reversed=reverse, filter=message))

    async def write(self, changes):
        entries = [{"row_key": key, "mutations": change.make(Mutation()).steps} for key, change in changes.items()]
        try:
            if len(entries) == 1 and self._cluster.random.random() < 0.7:
                await self._call("MutateRow", **entries[0])
                return {}
            responses = await self._call("MutateRows", entries=entries)
        except TabletDBError as error:
            return dict.fromkeys(changes, error)
        outcomes = [entry for response in responses for entry in v2.MutateRowsResponse.FromString(response).entries]
        assert [entry.index for entry in outcomes] == [*range(len(changes))], outcomes
        return {
            key: _as_ours(error_from(entry.status.code, entry.status.message), is_write=True)
            for key, entry in zip(changes, outcomes, strict=True)
            if entry.status.code
        }

    async def increment(self, key, column, amount):
        family, qualifier = column.split(":")
        rule = {"family_name": family, "column_qualifier": qualifier.encode(), "increment_amount": amount}
        [response] = await self._call("ReadModifyWriteRow", row_key=key, rules=[rule])
        [cell] = v2.ReadModifyWriteRowResponse.FromString(response).row.families[0].columns[0].cells
        return int.from_bytes(cell.value)

    async def check_and_put(self, key, column, expected, columns):
        predicate, put = filters.columns(column) & filters.value_equals(expected), Mutation().put(columns)
        [response] = await self._call(
            "CheckAndMutateRow", row_key=key, predicate_filter=predicate.message, true_mutations=put.steps
        )
        return v2.CheckAndMutateRowResponse.FromString(response).predicate_matched

    async def _call(self, method, **fields):
        request = getattr(v2, f"{method}Request")(
            table_name=f"projects/{PROJECT}/instances/{INSTANCE}/tables/{TABLE}", **fields
        )
        address, timeout = self._cluster.random.choice(self._cluster.names("server")), self._timeout
        headers = [
            (b":method", b"POST"),
            (b":scheme", b"http"),
            (b":path", f"/google.bigtable.v2.Bigtable/{method}".encode()),
            (b":authority", address.encode()),
            (b"te", b"trailers"),
            CONTENT_TYPE,
            timeout_header(timeout),
        ]
        exchange = self._network.start(address, headers, request.SerializeToString(), timeout)
        try:
            await self._network.wait(exchange, 1 << 30, timeout, None)
            if exchange.error:
                raise exchange.error
        except TabletDBError as error:
            raise _as_ours(error, is_write=method != "ReadRows") from None
        finally:
            exchange.channel.end(exchange)
        return exchange.messages


def _as_ours(error, *, is_write):
    """What our own client would raise on giving up."""
    if isinstance(error, NotServed | Refused):
        return Refused(str(error))
    if isinstance(error, Unavailable | DeadlineExceeded):
        return (OutcomeUnknown if is_write else DeadlineExceeded)(str(error))
    return error
