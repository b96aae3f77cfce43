"""Deleting cells by their timestamps."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple, Self, TypeAlias

from tabletdb.client.filters import Filter
from tabletdb.client.mutation import Mutation
from tabletdb.client.row import Cell
from tabletdb.client.values import to_micros, whole_number
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import InvalidArgument

# A number is a `Cell.timestamp_us`, which may lie past the years that a datetime can hold.
CellTime: TypeAlias = datetime | int

_PAST_ALL_US = 1 << 63


class Span(NamedTuple):
    """From `start_us` up to but not including `end_us`."""

    start_us: int
    end_us: int

    @classmethod
    def of(cls, timestamp: CellTime | None, since: CellTime | None, until: CellTime | None) -> Self:
        if (timestamp is None) == (since is None and until is None):
            raise InvalidArgument("choose the versions in one way: by a timestamp, or by since and until")
        if timestamp is not None:
            return cls(start_us := _micros(timestamp, "timestamp"), start_us + 1)
        start_us = 0 if since is None else _micros(since, "since")
        end_us = _PAST_ALL_US if until is None else _micros(until, "until")
        if end_us <= start_us:
            raise InvalidArgument("until must be after since, and after the start of 1970")
        return cls(start_us, end_us)

    def filter(self) -> Filter:
        return Filter(v2.RowFilter(timestamp_range_filter=self._range(1)).SerializeToString(), 1)

    def deletion(self, cells: Iterable[Cell], granularity_us: int) -> Mutation:
        """Of this span, in the columns of `cells`."""
        mutation, times = Mutation(), self._range(granularity_us)
        for family, qualifier in dict.fromkeys((cell.family, cell.qualifier) for cell in cells):
            column = {"family_name": family, "column_qualifier": qualifier, "time_range": times}
            mutation.steps.append(v2.Mutation(delete_from_column=column))
        return mutation

    def _range(self, granularity_us: int) -> dict[str, int]:
        """Rounding both ends up keeps the same cells, as the table has none between its ticks. An end of 0 is open."""
        start_us, end_us = (time_us + -time_us % granularity_us for time_us in self)
        return {"start_timestamp_micros": start_us, "end_timestamp_micros": end_us if end_us < _PAST_ALL_US else 0}


def _micros(time: CellTime, what: str) -> int:
    return whole_number(time, what, 0, _PAST_ALL_US - 1) if isinstance(time, int) else to_micros(time, what)
