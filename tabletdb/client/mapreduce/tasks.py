"""The work of one map or reduce task, whichever engine runs it."""

import sys
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

from tabletdb.client.mapreduce.definition import (
    BadRecord,
    JobDefinition,
    JobFailed,
    Pair,
    Pairs,
    Progress,
    Result,
    Task,
)
from tabletdb.client.mapreduce.sink import TableOutputFormat
from tabletdb.client.mapreduce.source import TableInputFormat, TableSplit
from tabletdb.client.mutation import Mutation
from tabletdb.client.row import Row
from tabletdb.client.values import whole_number
from tabletdb.protocol.errors import DeadlineExceeded, InvalidArgument, ResourceExhausted, TabletDBError, Unavailable
from tabletdb.protocol.text import brief

Split: TypeAlias = TableSplit | Sequence[Any]
# ((reduce task, key), value)
Shuffled: TypeAlias = tuple[tuple[int, Any], Any]

RECORDS_READ = "map input records"

_VALUES_HELD_FOR_COMBINING = 100_000
# These say nothing about the record in hand, so they never make it a bad one.
_NOT_THE_RECORDS_FAULT = (MemoryError, DeadlineExceeded, ResourceExhausted, Unavailable)
_PACKAGE = __name__.partition(".")[0]


class TaskReport(NamedTuple):
    counters: Counter[str]
    skipped: list[BadRecord]


# By phase and task number, so that a task that ran twice counts once.
Reports: TypeAlias = dict[tuple[str, int], TaskReport]


@dataclass(frozen=True)
class Plan:
    """What the driver settles before any task starts."""

    splits: list[Split]
    # 0 for a map-only job.
    reducers: int
    output: TableOutputFormat | None
    side: Any
    max_bad_records: int
    # Those that a bulk output commits.
    files: list[str]

    @classmethod
    @contextmanager
    def of(cls, job: JobDefinition, cores: int) -> Iterator["Plan"]:
        """The job runs inside the block, whose clean end commits a bulk output."""
        name = type(job).__name__
        if not _defines(job, "map"):
            raise InvalidArgument(f"job {name} has no map method")
        if _defines(job, "combine") and not _defines(job, "reduce"):
            raise InvalidArgument(f"job {name} has a combine method but no reduce method")
        if not isinstance(job.output, TableOutputFormat | None):
            raise InvalidArgument(f"the output of job {name} must be a TableOutputFormat or None")
        mappers = whole_number(cores if job.mappers is None else job.mappers, "mappers", 1)
        reducers = whole_number(cores if job.reducers is None else job.reducers, "reducers", 1)
        max_bad_records = whole_number(job.max_bad_records, "max_bad_records", 0)
        source = getattr(job, "input", None)
        splits: list[Split]
        if isinstance(source, TableInputFormat):
            splits = list(source.splits(mappers))
        elif isinstance(source, Sequence) and not isinstance(source, str | bytes):
            edges = sorted({len(source) * number // mappers for number in range(mappers + 1)})
            splits = [source[start:end] for start, end in pairwise(edges)]
        else:
            raise InvalidArgument(f"the input of job {name} must be a TableInputFormat or a list of records")
        with _failing_as("side_data"):
            side = job.side_data()
        reducers = reducers if _defines(job, "reduce") else 0
        with ExitStack() as running:
            output, files = running.enter_context(job.output.running()) if job.output else (None, [])
            yield cls(splits or [[]], reducers, output, side, max_bad_records, files)
            with _failing_as("the commit"):
                running.close()

    def progress(self, reports: Reports) -> Progress:
        read = sum(report.counters[RECORDS_READ] for report in reports.values())
        return Progress(len(reports), len(self.splits) + self.reducers, read)

    def finish(self, pairs: list[Pair], reports: Reports) -> Result:
        """`pairs` are what the last tasks yielded."""
        if self.output:
            self.files.extend(name for _, files in pairs for name in files)
            pairs = []
        counters: Counter[str] = Counter()
        for phase_and_number in sorted(reports):
            counters.update(reports[phase_and_number].counters)
        return Result(pairs, dict(counters), self.skipped(reports))

    def skipped(self, reports: Reports) -> list[BadRecord]:
        """Fails the job if its tasks together have skipped too many."""
        skipped = [record for task in sorted(reports) for record in reports[task].skipped]
        if len(skipped) > self.max_bad_records:
            record, error = skipped[0]
            raise JobFailed(
                f"{len(skipped):,} records are bad, and max_bad_records is {self.max_bad_records:,}; "
                f"the first is {describe_record(record)}: {error}"
            )
        return skipped


class TaskRun:
    """One attempt at a task, on a copy of the job that is its own. It reports only if it succeeds."""

    def __init__(
        self,
        job: JobDefinition,
        task: Task,
        side: Any,
        reducers: int,
        output: TableOutputFormat | None,
        report: Callable[[Reports], None],
    ) -> None:
        job.task, job.counters, job.side = task, Counter(), side
        self._job = job
        self._reducers = reducers
        self._output = output
        self._report = report
        self._counters: Counter[str] = Counter()
        self._skipped: list[BadRecord] = []

    def map(self, split: Split) -> Iterator[Any]:
        """Yields Shuffled items for the reducers, or else as `reduce` does."""
        with self._running():
            pairs = self._counted(self._mapped(split), "map output records")
            if not self._reducers:
                yield from self._delivered(pairs)
            else:
                yield from self._partitioned(self._combined(pairs) if _defines(self._job, "combine") else pairs)

    def reduce(self, items: Iterable[Shuffled]) -> Iterator[Pair]:
        """`items` are sorted by key. Yields the pairs, or if they go to a table, the task's number and its files."""
        with self._running():
            yield from self._delivered(self._counted(self._reduced(items), "reduce output records"))

    @contextmanager
    def _running(self) -> Iterator[None]:
        phase, number, _ = self._job.task
        with _failing_as(f"{phase} task {number}"):
            self._job.setup()
            yield
        self._counters.update(self._job.counters)
        self._report({(phase, number): TaskReport(self._counters, self._skipped)})

    def _mapped(self, split: Split) -> Iterator[Pair]:
        job = self._job
        for record in self._counted(split.read() if isinstance(split, TableSplit) else split, RECORDS_READ):
            may_skip = len(self._skipped) < job.max_bad_records
            counters_before = job.counters.copy() if may_skip else job.counters
            try:
                pairs = _checked(job.map(record), "map")
                # A skipped record must leave nothing behind, so its pairs wait until all are made.
                yield from list(pairs) if may_skip else pairs
            except _NOT_THE_RECORDS_FAULT:
                raise
            except Exception as error:
                bad = BadRecord(record.key if isinstance(record, Row) else record, describe_error(error))
                if not may_skip:
                    limit = f", after the {job.max_bad_records:,} that max_bad_records allows" if self._skipped else ""
                    raise JobFailed(f"map failed on {describe_record(bad.record)}{limit}: {bad.error}") from error
                job.counters = counters_before
                self._skipped.append(bad)
                self._counters["skipped records"] += 1
        yield from _checked(job.cleanup(), "cleanup")

    def _combined(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        held: defaultdict[Any, list[Any]] = defaultdict(list)
        room = _VALUES_HELD_FOR_COMBINING
        for key, value in pairs:
            held[key].append(value)
            if not (room := room - 1):
                yield from self._drained(held)
                room = _VALUES_HELD_FOR_COMBINING
        yield from self._drained(held)

    def _drained(self, held: dict[Any, list[Any]]) -> Iterator[Pair]:
        for key, values in held.items():
            combined = self._job.combine(key, values) if len(values) > 1 else values[0]
            if isinstance(combined, Iterator):
                raise InvalidArgument("combine must return one value, not yield")
            yield key, combined
        held.clear()

    def _partitioned(self, pairs: Iterable[Pair]) -> Iterator[Shuffled]:
        partition, reducers = self._job.partition, self._reducers
        for key, value in self._counted(pairs, "shuffled records"):
            number = partition(key, reducers)
            if not isinstance(number, int) or not 0 <= number < reducers:
                raise InvalidArgument(f"partition gave {number!r} for key {key!r:.80}; it must be 0 to {reducers - 1}")
            yield (number, key), value

    def _reduced(self, items: Iterable[Shuffled]) -> Iterator[Pair]:
        for (_, key), group in self._counted(groupby(items, itemgetter(0)), "reduce input keys"):
            try:
                yield from _checked(self._job.reduce(key, map(itemgetter(1), group)), "reduce")
            except Exception as error:
                raise JobFailed(f"reduce failed on key {key!r:.80}: {describe_error(error)}") from error
        yield from _checked(self._job.cleanup(), "cleanup")

    def _delivered(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        if self._output is None:
            yield from pairs
            return
        with self._output.writer() as writer:
            for key, change in pairs:
                if isinstance(change, Mapping):
                    writer.put(key, change)
                elif isinstance(change, Mutation):
                    writer.mutate(key, change)
                else:
                    raise InvalidArgument(
                        f"a table takes {{column: value}} or a Mutation for row {key!r:.80}, not {change!r:.80}"
                    )
        self._counters["rows written"] = writer.written
        # As the task's result, of which an engine keeps exactly one, whereas it may lose a report.
        yield self._job.task.number, writer.files

    def _counted(self, items: Iterable[Any], counter: str) -> Iterator[Any]:
        self._counters[counter] = count = 0
        for item in items:
            count += 1
            yield item
        self._counters[counter] = count


def describe_record(record: Any) -> str:
    return brief(record) if isinstance(record, bytes) else f"{record!r:.80}"


def describe_error(error: BaseException) -> str:
    """One line, with the last place in the job's own code that the error passed through."""
    message = str(error) if isinstance(error, TabletDBError) else f"{type(error).__name__}: {error}"
    places = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in {_PACKAGE, *sys.stdlib_module_names}
        and "site-packages" not in frame.f_code.co_filename
    ]
    return " ".join(message.splitlines()) + "".join(places[-1:])


@contextmanager
def _failing_as(what: str) -> Iterator[None]:
    try:
        yield
    except JobFailed:
        raise
    except Exception as error:
        raise JobFailed(f"{what} failed: {describe_error(error)}") from error


def _checked(pairs: Pairs, method: str) -> Iterator[Pair]:
    for pair in pairs or ():
        # Unpacking alone would take a word of two letters for a pair.
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise InvalidArgument(f"{method} must yield (key, value) pairs, not {pair!r:.80}")
        yield pair


def _defines(job: JobDefinition, method: str) -> bool:
    return getattr(type(job), method) is not getattr(JobDefinition, method)
