"""A table as a job's output.

Invariant: a bulk output holds exactly the files that the driver commits. A task's files reach the driver only as its
result, so those of a failed or surplus attempt count for nothing.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Self

from tabletdb.client.catalog import Families
from tabletdb.client.mapreduce.endpoint import Address, Endpoint
from tabletdb.client.mapreduce.writer import NOT_REPEATABLE, TableWriter
from tabletdb.client.values import to_micros
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotFound
from tabletdb.protocol.visibility import check_visibility

# After `prepare` only the tasks renew a load, and an engine may run other stages for hours before the first of them.
_UNATTENDED_LEASE = timedelta(days=1)


class TableOutputFormat:
    """`families` are checked before the job starts. With `create=True` a missing table is made with them.

    Cells get `timestamp`, which by default is when the job was prepared, and `visibility` unless they have their own.
    With `bulk=True` the table gets the whole output at the job's end, or nothing. `replace=True` is a bulk output that
    takes the place of the table's cells.
    """

    def __init__(
        self,
        address: Address,
        table: str,
        *,
        families: Families = (),
        create: bool = False,
        timestamp: datetime | None = None,
        visibility: str | None = None,
        bulk: bool = False,
        replace: bool = False,
    ) -> None:
        self.endpoint = Endpoint.of(address)
        self.table = table
        self.families = [families] if isinstance(families, str) else list(families)
        if create and not self.families:
            raise InvalidArgument(f"creating table {table} needs its families")
        if timestamp is not None:
            to_micros(timestamp)
        if not isinstance(visibility, str | None):
            raise InvalidArgument(f"a visibility must be a str, not {visibility!r:.80}")
        self.timestamp = timestamp or datetime.now(UTC)
        self.visibility = visibility or ""
        check_visibility(self.visibility.encode("utf-8", "surrogatepass"))
        self.bulk = bulk or replace
        # Set in the prepared copy of a bulk output.
        self.load_id: str | None = None
        self._replace = replace
        self._new_families = dict(families) if isinstance(families, Mapping) else self.families
        self._create = create
        self._is_time_given = timestamp is not None
        self._is_prepared = False

    def __repr__(self) -> str:
        return f"TableOutputFormat({self.endpoint!r}, {self.table!r})"

    def prepare(self) -> Self:
        """Check the table on the driver, and give the copy for one job's tasks, with that job's timestamp.

        For a bulk output, end with that copy's `commit` or `abort`. It is given up after a day with no writer.
        """
        job = self._for_new_job()
        if job.bulk:
            with job.endpoint.connect() as db:
                load = db.table(job.table).begin_load(replace=job._replace, lease=_UNATTENDED_LEASE)
                job.load_id = load.id
                load.detach()
        return job

    def commit(self, files: Iterable[str]) -> None:
        """`files` are those of one writer for each task. A later file overwrites an earlier one."""
        if load_id := self._begun_load():
            with self.endpoint.connect() as db:
                load = db.table(self.table).resume_load(load_id, replace=self._replace)
                load.add(files)
                load.commit()

    def abort(self) -> None:
        if load_id := self._begun_load():
            with self.endpoint.connect() as db:
                db.table(self.table).resume_load(load_id).abort()

    @contextmanager
    def running(self) -> Iterator[tuple[Self, list[str]]]:
        """For a driver that stays: gives the prepared copy, and a list to extend with the tasks' files.

        A clean exit commits them, and an exception aborts. If the driver dies, its load is given up within minutes.
        """
        job = self._for_new_job()
        files: list[str] = []
        if not job.bulk:
            yield job, files
            return
        with job.endpoint.connect() as db, db.table(job.table).begin_load(replace=job._replace) as load:
            job.load_id = load.id
            yield job, files
            load.add(files)

    @contextmanager
    def writer(self) -> Iterator[TableWriter]:
        """Writes are durable, or uploaded, once the block has ended. If it raises, nothing more is sent."""
        load_id = self._begun_load()
        job = self if self._is_prepared else self._prepared(self.timestamp)
        with job.endpoint.connect() as db:
            table, time = db.table(job.table), job.timestamp
            target = table.load_part(load_id, timestamp=time) if load_id else table.batch(timestamp=time)
            with target:
                yield TableWriter(target, time, job.visibility)

    def _begun_load(self) -> str | None:
        if self.bulk and self.load_id is None:
            raise FailedPrecondition("a bulk output begins on the driver: use the copy that its prepare() gives")
        return self.load_id

    def _for_new_job(self) -> Self:
        return self._prepared(self.timestamp if self._is_time_given else datetime.now(UTC))

    def _prepared(self, timestamp: datetime) -> Self:
        with self.endpoint.connect() as db:
            if self._create:
                db.create_table(self.table, self._new_families, exist_ok=True)
            info = db.describe(self.table)
            servers = [location.server for location in db.table(self.table).locations()]
        for name in self.families:
            if name not in info.families:
                raise NotFound(f"table {self.table} has no column family {name!r} (it has: {', '.join(info.families)})")
            if info.families[name].aggregate:
                raise InvalidArgument(f"family {name} is a {info.families[name].aggregate}, and {NOT_REPEATABLE}")
        job = copy.copy(self)
        job.endpoint = self.endpoint.for_tasks(servers)
        job.timestamp = timestamp
        if info.millisecond_timestamps:
            job.timestamp = timestamp.replace(microsecond=timestamp.microsecond // 1000 * 1000)
        job._is_prepared = True
        return job
