"""A write request to the cells of a load's files."""

from tabletdb.client.values import SERVER_TIME
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import InvalidArgument, NotFound, TabletDBError
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.text import brief
from tabletdb.storage._sets import encode_sets


class CellMaker:
    """Its requests come from an Encoder, which has checked all that does not depend on the table."""

    def __init__(self, table: pb.Table) -> None:
        self.table_id = table.id
        self._schema = Schema(table)
        self._family_ids = {f.name.encode(): f.id for f in self._schema.by_name.values() if not f.aggregate}

    def edits(self, request: bytes) -> bytes | None:
        """None if the table does not take them."""
        encoded = encode_sets(request, self._family_ids, self._schema.granularity_us, SERVER_TIME, range(0))
        return encoded[0] if encoded else None

    def refusal(self, request: bytes) -> TabletDBError:
        """Why it does not."""
        table = f"table {self._schema.name.id}"
        for entry in v2.MutateRowsRequest.FromString(request).entries:
            row = f"row {brief(entry.row_key)}"
            for cell in (mutation.set_cell for mutation in entry.mutations):
                if not (family := self._schema.by_name.get(cell.family_name)):
                    return NotFound(f"{row}: {table} has no column family {cell.family_name!r}")
                if family.aggregate:
                    return InvalidArgument(
                        f"{row}: {family.name!r} is a {family.aggregate} family, which a load cannot fill: use add"
                    )
                if cell.timestamp_micros != SERVER_TIME and cell.timestamp_micros % self._schema.granularity_us:
                    return InvalidArgument(
                        f"{row}: {table} counts whole milliseconds, and the timestamp is {cell.timestamp_micros} µs"
                    )
        return InvalidArgument(f"{table} does not take a cell of the load")
