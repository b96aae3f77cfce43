"""What a MapReduce job's author writes, and what a run gives back."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from tabletdb.client.mapreduce.sink import TableOutputFormat
from tabletdb.client.mapreduce.source import TableInputFormat
from tabletdb.protocol.errors import InvalidArgument, TabletDBError

Pair: TypeAlias = tuple[Any, Any]
# None stands for no pairs, so that a method that only counts needs no `yield`.
Pairs: TypeAlias = Iterable[Pair] | None


class JobFailed(TabletDBError):
    """A task failed for good. What the job had written stays, unless its output is bulk."""


class Task(NamedTuple):
    phase: Literal["map", "reduce"]
    number: int
    # 0 for the first try.
    attempt: int


class BadRecord(NamedTuple):
    # The row's key, or else the record itself.
    record: Any
    error: str


class Progress(NamedTuple):
    finished_tasks: int
    tasks: int
    # Those of finished map tasks.
    records_read: int


@dataclass(frozen=True)
class Result:
    # For a job without an output table: its pairs, in the order of its last tasks.
    pairs: list[Pair]
    counters: dict[str, int]
    skipped: list[BadRecord]


class JobDefinition:
    """The part of a `Job` that its runners see."""

    # A table's rows, or a list of any records.
    input: TableInputFormat | Sequence[Any]
    # Pairs for a table are (row key, {column: value} or a Mutation). Without one they come back in the Result.
    output: TableOutputFormat | None = None
    # How many tasks to run in each phase; by default as many as there are cores. Tablets may add map tasks.
    mappers: int | None = None
    reducers: int | None = None
    # `map` may raise for this many records in all. They yield nothing, and are listed in the Result.
    max_bad_records: int = 0

    # These three are set in each task.
    task: Task
    counters: Counter[str]
    side: Any

    def side_data(self) -> Any:
        """Runs once, before any task. Every task finds the result in `self.side`, and must not change it."""
        return None

    def setup(self) -> None:
        """Runs as each map or reduce task starts."""

    def map(self, record: Any) -> Pairs:
        raise NotImplementedError

    def combine(self, key: Any, values: list[Any]) -> Any:
        """Optional: one value that stands for these, before they leave a map task. It may run any number of times."""
        raise NotImplementedError

    def partition(self, key: Any, reducers: int) -> int:
        """Which reduce task gets this key."""
        return _stable_hash(key) % reducers

    def reduce(self, key: Any, values: Iterator[Any]) -> Pairs:
        """Optional: a task gets its keys in ascending order, and a key's values in no fixed order."""
        raise NotImplementedError

    def cleanup(self) -> Pairs:
        """Runs as each task ends well. What it yields joins the task's output."""
        return None


def _stable_hash(key: Any) -> int:
    """The same in every process, unlike Python's hash of text, and for keys that are equal, such as 1 and 1.0."""
    if isinstance(key, str):
        return zlib.crc32(key.encode("utf-8", "surrogatepass"))
    if isinstance(key, bytes):
        return zlib.crc32(key)
    if isinstance(key, tuple):
        return hash(tuple(map(_stable_hash, key)))
    if isinstance(key, int | float) and key == key:
        return hash((key,))
    raise InvalidArgument(f"a key must be str, bytes, a number or a tuple of them, not {key!r:.80}")
