"""Write cells of which some belong to sum, min or max families, so that writing them twice changes nothing.

Such a cell can only be added to. A min or max takes the same number twice unharmed, and a sum gets what it lacks.
Deleting the cell first would also delete those of its timestamp that have other visibilities.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from tabletdb import Batch, Table
from tabletdb.client.arrow.reads import VISIBILITY
from tabletdb.client.values import from_micros

_Cell = tuple[bytes, str, bytes, int, str]


@dataclass(frozen=True)
class AggregateWriter:
    table: Table
    writer: Batch
    # Each such family's kind.
    aggregates: Mapping[str, str]

    def put_arrow(self, cells: pa.RecordBatch, *, layout: Literal["cells"], visibility: str) -> None:
        """No cell may come twice, in this call or another."""
        is_aggregate = pc.is_in(cells["family"], pa.array(self.aggregates.keys(), pa.string()))
        self.writer.put_arrow(cells.filter(pc.invert(is_aggregate)), layout=layout, visibility=visibility)
        cells = cells.filter(is_aggregate)
        sums = self._sums(cells)
        times = cells["timestamp"].cast(pa.int64()).to_pylist()
        for cell, time_us in zip(cells.drop_columns("timestamp").to_pylist(), times, strict=True):
            key, family, qualifier = cell["key"], cell["family"], cell["qualifier"]
            labels = cell.get(VISIBILITY) or visibility
            amount = int.from_bytes(cell["value"], signed=True) - sums.get((key, family, qualifier, time_us, labels), 0)
            # Sums wrap around.
            amount = (amount + (1 << 63)) % (1 << 64) - (1 << 63)
            column = family.encode() + b":" + qualifier
            self.writer.add(key, column, amount, timestamp=from_micros(time_us), visibility=labels)

    def _sums(self, cells: pa.RecordBatch) -> dict[_Cell, int]:
        families = [name for name in cells["family"].unique().to_pylist() if self.aggregates[name] == "sum"]
        if not families:
            return {}
        first_us, last_us = pc.min_max(cells["timestamp"].cast(pa.int64())).as_py().values()
        since, until = from_micros(first_us), from_micros(last_us + 1000)
        keys = cells["key"].unique().to_pylist()
        rows = self.table.get_many(keys, columns=families, versions="all", since=since, until=until)
        return {
            (row.key, cell.family, cell.qualifier, cell.timestamp_us, cell.visibility): int.from_bytes(
                cell.value, signed=True
            )
            for row in rows
            for cell in row.cells()
        }
