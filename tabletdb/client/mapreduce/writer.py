"""What a task writes a table with.

Invariant: every write is one that can be repeated. All of a job's cells carry one timestamp, so a task that runs twice
replaces its own cells, and nothing that adds to a stored value is let through.
"""

from datetime import datetime
from typing import Any, Literal, NoReturn

from tabletdb.client.blocking import Batch
from tabletdb.client.blocking_load import LoadPart
from tabletdb.client.mutation import Mutation
from tabletdb.client.values import SERVER_TIME, Columns, Text, Values, from_micros
from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.visibility import visibility_of

NOT_REPEATABLE = (
    "a job cannot increment, add or append, since a task may run twice: total the values in the job and put the result"
)
_ONLY_PUTS = "a bulk output cannot delete: write without bulk, or give replace=True to drop all of the old rows"


class TableWriter:
    """Sends in the background. It holds a few requests at most: a call waits while the servers are behind.

    For a bulk output it sorts instead, on disk, and uploads as its block ends.
    """

    def __init__(self, target: Batch | LoadPart, timestamp: datetime, visibility: str) -> None:
        self._target = target
        self._timestamp = timestamp
        self._visibility = visibility

    @property
    def written(self) -> int:
        """How many row writes have been acknowledged, or rows uploaded for a bulk output."""
        return self._target.written if isinstance(self._target, Batch) else self._target.rows

    @property
    def files(self) -> list[str]:
        """Once the block has ended: what the driver must commit. Empty unless the output is bulk."""
        return [] if isinstance(self._target, Batch) else self._target.files

    def put(
        self, key: Text, columns: Values, *, timestamp: datetime | None = None, visibility: str | None = None
    ) -> None:
        self._target.put(key, columns, timestamp=timestamp, visibility=visibility or self._visibility)

    def put_arrow(
        self,
        data: Any,
        *,
        layout: Literal["wide", "cells"] = "wide",
        counters: Columns = (),
        visibility: str | None = None,
    ) -> None:
        self._target.put_arrow(data, layout=layout, counters=counters, visibility=visibility or self._visibility)

    def delete(self, key: Text, columns: Columns | None = None) -> None:
        self.mutate(key, Mutation().delete(columns))

    def mutate(self, key: Text, mutation: Mutation) -> None:
        if any(step.HasField("add_to_cell") or step.HasField("merge_to_cell") for step in mutation.steps):
            raise InvalidArgument(NOT_REPEATABLE)
        if isinstance(self._target, Batch):
            stamped = Mutation()
            for step in mutation.steps:
                if step.HasField("set_cell"):
                    cell, timestamp, visibility = self._as_put(step)
                    stamped.put(cell, timestamp=timestamp, visibility=visibility)
                else:
                    stamped.steps.append(step)
            self._target.mutate(key, stamped)
            return
        if not all(step.HasField("set_cell") for step in mutation.steps):
            raise InvalidArgument(_ONLY_PUTS)
        for cell, timestamp, visibility in map(self._as_put, mutation.steps):
            self._target.put(key, cell, timestamp=timestamp, visibility=visibility)

    def flush(self) -> None:
        self._target.flush()

    def increment(self, *arguments: object, **options: object) -> NoReturn:
        raise InvalidArgument(NOT_REPEATABLE)

    add = append = increment

    def _as_put(self, step: Message) -> tuple[Values, datetime, str]:
        """With the job's timestamp and visibility for those that the step lacks."""
        cell = step.set_cell
        timestamp = self._timestamp if cell.timestamp_micros == SERVER_TIME else from_micros(cell.timestamp_micros)
        column = cell.family_name.encode() + b":" + cell.column_qualifier
        return {column: cell.value}, timestamp, visibility_of(step).decode() or self._visibility
