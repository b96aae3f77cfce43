"""The rows and columns of an authorized view."""

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import PermissionDenied
from tabletdb.protocol.ranges import RowRange, merged
from tabletdb.protocol.text import brief


class Subset:
    """Immutable, and compared by identity."""

    def __init__(self, view: pb.AuthorizedView) -> None:
        self.id = view.id
        self.rows = merged([RowRange.of_prefix(prefix) for prefix in view.row_prefixes])
        # By the family's name. Qualifiers sort as row keys do, so the same ranges serve.
        self.qualifiers = {
            family: merged([*map(RowRange.of_row, each.whole), *map(RowRange.of_prefix, each.prefixes)])
            for family, each in view.families.items()
        }

    def require_row(self, row: bytes) -> None:
        if not any(rows.holds(row) for rows in self.rows):
            raise self._denial(f"row {brief(row)}")

    def require_column(self, family: str, qualifier: bytes) -> None:
        if not any(qualifiers.holds(qualifier) for qualifiers in self.qualifiers.get(family, ())):
            raise self._denial(f"column {family[:80]}:{brief(qualifier)}")

    def require_family(self, family: str) -> None:
        if self.qualifiers.get(family) != [RowRange()]:
            raise self._denial("some of what the delete would remove")

    def _denial(self, what: str) -> PermissionDenied:
        return PermissionDenied(f"{what} is outside the authorized view {self.id}")
