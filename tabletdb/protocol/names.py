"""Names of tables, snapshots, authorized views and families."""

import re
from typing import NamedTuple

from tabletdb.protocol.errors import InvalidArgument

# Every instance shows the master's records under this table id, read-only.
METADATA = "METADATA"
# The one tablet that Locate gives for it; whichever tablet server was asked answers for it.
METADATA_TABLET = 0

_FULL_NAME = re.compile(r"projects/([^/]{1,256})/instances/([^/]{1,256})/(tables|snapshots)/(.*)", re.DOTALL)
_VIEW_NAME = re.compile(r"(projects/[^/]+/instances/[^/]+/tables/[^/]*)/authorizedViews/(.*)", re.DOTALL)
_TABLE_ID = re.compile(r"[_a-zA-Z0-9][-_.a-zA-Z0-9]{0,49}")
_FAMILY_NAME = re.compile(r"[-_.a-zA-Z0-9]{1,64}")


class TableName(NamedTuple):
    project: str
    instance: str
    id: str
    is_snapshot: bool = False

    @classmethod
    def parse(cls, name: str) -> "TableName":
        match = _FULL_NAME.fullmatch(name)
        if not match:
            raise InvalidArgument(f"table_name {name[:200]!r} is not of the form projects/P/instances/I/tables/T")
        parsed = cls(match[1], match[2], match[4], match[3] == "snapshots")
        _check_id(parsed.id, parsed.kind)
        return parsed

    @property
    def kind(self) -> str:
        return "snapshot" if self.is_snapshot else "table"

    @property
    def is_metadata(self) -> bool:
        return self.id == METADATA and not self.is_snapshot

    @property
    def prefix(self) -> str:
        return f"projects/{self.project}/instances/{self.instance}/{self.kind}s/"

    def __str__(self) -> str:
        return self.prefix + self.id


class ViewName(NamedTuple):
    """Of an authorized view. With an empty id it stands for the table itself."""

    # A full name.
    table: str
    id: str = ""

    @classmethod
    def parse(cls, name: str, field: str = "authorized_view_name") -> "ViewName":
        if not (match := _VIEW_NAME.fullmatch(name)):
            raise InvalidArgument(
                f"{field} {name[:200]!r} is not of the form projects/P/instances/I/tables/T/authorizedViews/V"
            )
        check_view_id(match[2])
        return cls(str(TableName.parse(match[1])), match[2])

    def __str__(self) -> str:
        return f"{self.table}/authorizedViews/{self.id}"


def check_view_id(view_id: str) -> None:
    _check_id(view_id, "authorized view")


def _check_id(text: str, kind: str) -> None:
    if not _TABLE_ID.fullmatch(text):
        raise InvalidArgument(
            f"{kind} id {text[:80]!r} is not valid: the limit is 50 letters, digits, '_', '-' and '.', "
            "not starting with '-' or '.'"
        )


def check_family_name(name: str, what: str = "family") -> None:
    if not _FAMILY_NAME.fullmatch(name):
        raise InvalidArgument(
            f"{what} name {name[:80]!r} is not valid: the limit is 64 letters, digits, '_', '-' and '.'"
        )
