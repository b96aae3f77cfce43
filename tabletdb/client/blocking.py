"""The blocking API. Each method runs its asyncio namesake over a BlockingSession, which never suspends it."""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from datetime import datetime, timedelta
from types import TracebackType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, Unpack

from tabletdb.client import batch, database, query, scan, table
from tabletdb.client.blocking_load import Load, LoadPart
from tabletdb.client.changes import ChangeOptions
from tabletdb.client.changes_blocking import Changes
from tabletdb.client.connection import parse_addresses
from tabletdb.client.driver import Owner, blocking, finish, in_turn
from tabletdb.client.load import WriterOptions
from tabletdb.client.query_values import Record
from tabletdb.client.row import Row, rows_of
from tabletdb.client.session import BlockingSession
from tabletdb.client.values import Text, Values
from tabletdb.protocol.sql_types import Column
from tabletdb.rpc.credentials import Credentials, chosen_credentials
from tabletdb.rpc.methods import Page

if TYPE_CHECKING:
    from tabletdb.client.arrow.reads import Layout

P = ParamSpec("P")


def connect(
    address: str | Iterable[str] | None = None,
    *,
    project: str = "local",
    instance: str = "local",
    timeout: float = database.DEFAULT_TIMEOUT,
    token: str | None = None,
    ca: str | os.PathLike[str] | None = None,
    insecure: bool = False,
    credentials: Credentials | None = None,
) -> "Client":
    """Connect through any of the cluster's tablet servers: "HOST:PORT[,…]", or else $TABLETDB_ADDRESS.

    `timeout` is how many seconds one call, or one page of a scan, may take, retries included. `token`, `ca` and
    `insecure` go to `Credentials.resolve`, unless ready `credentials` are given.
    """
    session = BlockingSession(parse_addresses(address), timeout, chosen_credentials(credentials, token, ca, insecure))
    inner = finish(database.Client(session, project, instance).open)
    return Client(inner, Owner(session))


def _giving_table(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, table.Table]],
) -> Callable[Concatenate[Any, P], "Table"]:
    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> "Table":
        return Table(finish(method, self._inner, *args, **kwargs), self._owner)

    return call


class Batch:
    __doc__ = batch.Batch.__doc__

    def __init__(self, inner: batch.Batch, owner: Owner) -> None:
        self._inner = inner
        self._owner = owner
        self._lock = threading.Lock()

    @property
    def written(self) -> int:
        """How many row writes have been acknowledged."""
        return self._inner.written

    def put(
        self, key: Text, columns: Values, *, timestamp: datetime | None = None, visibility: str | None = None
    ) -> None:
        with self._lock:
            if self._inner._gather(key, columns, timestamp, visibility):
                finish(self._inner._send_full)

    delete = in_turn(batch.Batch.delete)
    add = in_turn(batch.Batch.add)
    mutate = in_turn(batch.Batch.mutate)
    put_arrow = in_turn(batch.Batch.put_arrow)
    flush = in_turn(batch.Batch.flush)
    close = in_turn(batch.Batch.close)
    abandon = in_turn(batch.Batch.abandon)
    __exit__ = in_turn(batch.Batch.__aexit__)

    def __enter__(self) -> Self:
        return self


class Scan:
    __doc__ = scan.Scan.__doc__

    def __init__(self, inner: scan.Scan, owner: Owner) -> None:
        self._inner = inner
        self._owner = owner
        self._stream = ArrowStream(inner, owner, {})

    count = blocking(scan.Scan.count)
    to_arrow = blocking(scan.Scan.to_arrow)
    to_pandas = blocking(scan.Scan.to_pandas)

    def __iter__(self) -> Iterator[Row]:
        return itertools.chain.from_iterable(rows_of(page.responses) for page in _pages(self._inner, self._owner))

    def to_batches(self, **options: Unpack[scan.ArrowOptions]) -> Iterator[Any]:
        """As `to_arrow`, a pyarrow.RecordBatch at a time. All have one schema."""
        return iter(self.to_stream(**options))

    def to_stream(self, **options: Unpack[scan.ArrowOptions]) -> "ArrowStream":
        """As `to_arrow`, for DuckDB, Polars and others to read without holding the whole table."""
        return ArrowStream(self._inner, self._owner, options)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._stream.__arrow_c_stream__(requested_schema)


class ArrowStream:
    """Record batches of one schema. It can be read many times, and scans anew for each."""

    def __init__(self, inner: scan.Scan, owner: Owner, options: scan.ArrowOptions) -> None:
        self._inner = inner
        self._owner = owner
        self._options = options
        # Kept because a reader such as DuckDB opens the stream once for its schema and again for its rows.
        self._layout: Layout | None = None

    @property
    def schema(self) -> Any:
        return self._fixed_layout().schema

    def __iter__(self) -> Iterator[Any]:
        layout = self._fixed_layout()
        try:
            for page in _pages(self._inner, self._owner):
                yield from layout.batches(page.responses)
        except Exception:
            self._layout = None
            raise

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        import pyarrow as pa

        reader: Any = pa.RecordBatchReader.from_batches(self.schema, iter(self))
        return reader.__arrow_c_stream__(requested_schema)

    def _fixed_layout(self) -> "Layout":
        if self._layout is None:
            self._layout = finish(self._inner.layout, True, **self._options)
        return self._layout


def _pages(inner: scan.Scan, _keep_open: Owner) -> Iterator[Page]:
    pages = finish(inner.pages)
    while (page := finish(pages.next)) is not None:
        yield page


class Result:
    __doc__ = query.Result.__doc__

    def __init__(self, inner: query.Result, owner: Owner) -> None:
        self._inner = inner
        self._owner = owner

    to_arrow = blocking(query.Result.to_arrow)
    to_pandas = blocking(query.Result.to_pandas)

    @property
    def columns(self) -> tuple[Column, ...]:
        """Their names and SQL types."""
        return self._inner.columns

    @property
    def schema(self) -> Any:
        """A pyarrow.Schema."""
        return self._inner.schema

    def __iter__(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(map(self._inner.records, self._batches()))

    def to_batches(self) -> Iterator[Any]:
        """As `to_arrow`, a pyarrow.RecordBatch at a time."""
        return map(self._inner.record_batch, self._batches())

    def with_progress(self, report: Callable[[int], None]) -> Self:
        """`report` is called now and then with how many of the table's rows the server has read."""
        self._inner.on_progress = report
        return self

    def _batches(self) -> Iterator[bytes]:
        with contextlib.closing(finish(self._inner.stream)) as stream:
            while (batch := finish(stream.next)) is not None:
                yield batch


class Table:
    """Safe to share between threads."""

    def __init__(self, inner: table.Table, owner: Owner) -> None:
        self._inner = inner
        self._owner = owner
        self.name = inner.name

    def __repr__(self) -> str:
        return repr(self._inner)

    get = blocking(table.Table.get)
    get_many = blocking(table.Table.get_many)
    count = blocking(table.Table.count)
    put = blocking(table.Table.put)
    put_arrow = blocking(table.Table.put_arrow)
    load = blocking(table.Table.load)
    delete = blocking(table.Table.delete)
    add = blocking(table.Table.add)
    mutate = blocking(table.Table.mutate)
    increment = blocking(table.Table.increment)
    append = blocking(table.Table.append)
    check_and_put = blocking(table.Table.check_and_put)
    check_and_mutate = blocking(table.Table.check_and_mutate)
    delete_rows = blocking(table.Table.delete_rows)
    truncate = blocking(table.Table.truncate)
    delete_versions = blocking(table.Table.delete_versions)
    locations = blocking(table.Table.locations)
    sample = blocking(table.Table.sample)

    def scan(self, **options: Unpack[table.ScanOptions]) -> Scan:
        """Rows in key order, from `start` up to but not including `stop`. Those bounds mean the same in reverse."""
        return Scan(self._inner.scan(**options), self._owner)

    def changes(self, **options: Unpack[ChangeOptions]) -> Changes:
        """Each change once, and in order for its row, from `since` through `until` or after the token `resume`."""
        return Changes(self._inner.changes(**options), self._owner)

    def batch(self, *, timestamp: datetime | None = None) -> Batch:
        """For many writes. `timestamp` stands in for the server's time in each put."""
        return Batch(self._inner.batch(timestamp=timestamp), self._owner)

    def begin_load(
        self, *, replace: bool = False, lease: timedelta | None = None, **options: Unpack[WriterOptions]
    ) -> Load:
        """With `replace` its commit first deletes the table's cells. It is given up if not renewed for `lease`."""
        return Load(self._inner.begin_load(replace=replace, lease=lease, **options), self._owner)

    def resume_load(self, load_id: str, *, replace: bool = False, **options: Unpack[WriterOptions]) -> Load:
        """A load that was begun elsewhere, to commit or abort. Only the files that are added here count."""
        return Load(self._inner.resume_load(load_id, replace=replace, **options), self._owner)

    def load_part(self, load_id: str, **options: Unpack[WriterOptions]) -> LoadPart:
        """For writing some of a load's cells in another process."""
        return LoadPart(self._inner.load_part(load_id, **options), self._owner)


class Client:
    """Safe to share between threads. Calls that change something return once the change is complete."""

    def __init__(self, inner: database.Client, owner: Owner) -> None:
        self._inner = inner
        self._owner = owner
        self.project = inner.project
        self.instance = inner.instance

    create_table = _giving_table(database.Client.create_table)
    tables = blocking(database.Client.tables)
    describe_tables = blocking(database.Client.describe_tables)
    describe = blocking(database.Client.describe)
    alter_table = blocking(database.Client.alter_table)
    drop_table = blocking(database.Client.drop_table)
    dropped_tables = blocking(database.Client.dropped_tables)
    undrop_table = _giving_table(database.Client.undrop_table)
    purge_dropped = blocking(database.Client.purge_dropped)
    clone_table = _giving_table(database.Client.clone_table)
    rename_table = _giving_table(database.Client.rename_table)
    tablets = blocking(database.Client.tablets)
    servers = blocking(database.Client.servers)
    lost_servers = blocking(database.Client.lost_servers)
    split = blocking(database.Client.split)
    merge = blocking(database.Client.merge)
    move = blocking(database.Client.move)
    repair = blocking(database.Client.repair)
    compact = blocking(database.Client.compact)
    balance = blocking(database.Client.balance)
    drain = blocking(database.Client.drain)
    undrain = blocking(database.Client.undrain)
    verify = blocking(database.Client.verify)
    create_snapshot = blocking(database.Client.create_snapshot)
    snapshots = blocking(database.Client.snapshots)
    delete_snapshot = blocking(database.Client.delete_snapshot)
    restore_snapshot = _giving_table(database.Client.restore_snapshot)
    backup = blocking(database.Client.backup)
    backups = blocking(database.Client.backups)
    restore_backup = _giving_table(database.Client.restore_backup)
    compare = blocking(database.Client.compare)
    create_token = blocking(database.Client.create_token)
    tokens = blocking(database.Client.tokens)
    revoke_token = blocking(database.Client.revoke_token)
    replicate = blocking(database.Client.replicate)
    stop_replicating = blocking(database.Client.stop_replicating)
    promote = blocking(database.Client.promote)
    replication = blocking(database.Client.replication)
    create_view = blocking(database.Client.create_view)
    views = blocking(database.Client.views)
    drop_view = blocking(database.Client.drop_view)
    close = blocking(database.Client.close)

    def sql(self, query: str, /, **parameters: Any) -> Result:
        """A query in GoogleSQL, with the values of its @names. Iterate over the result, or convert it."""
        return Result(finish(self._inner.sql(query, **parameters).open), self._owner)

    def table(self, name: str) -> Table:
        """A handle, made without asking the cluster. "METADATA" shows the master's records."""
        return Table(self._inner.table(name), self._owner)

    def snapshot(self, name: str) -> Table:
        """A handle for reading a snapshot."""
        return Table(self._inner.snapshot(name), self._owner)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()
