"""The rows and columns of an authorized view."""

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Aborted, NotFound, PermissionDenied
from tabletdb.protocol.names import TableName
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

    def require_some(self, family: str | None, qualifiers: RowRange) -> None:
        """One of these qualifiers, in the family or else in any."""
        held = self.qualifiers.values() if family is None else [self.qualifiers.get(family, [])]
        if not any(each.intersect(qualifiers) for ranges in held for each in ranges):
            raise self._denial("a family or column that predicate_filter names")

    def _denial(self, what: str) -> PermissionDenied:
        # Google's own tests look for these words, capitals included.
        return PermissionDenied(f"{what} is outside the Authorized View {self.id}")


def view_of(table: pb.Table, view_id: str) -> pb.AuthorizedView:
    for view in table.views:
        if view.id == view_id:
            return view
    raise NotFound(f"table {TableName.parse(table.name).id} has no authorized view {view_id[:80]!r}")


def check_etag(view: pb.AuthorizedView, etag: str) -> None:
    if etag and etag != view.etag:
        raise Aborted(f"the authorized view {view.id} has changed since it had that etag")
