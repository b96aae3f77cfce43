"""Arguments and options that several commands take."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.names import check_family_name
from tabletdb.protocol.text import parse
from tabletdb.tools.commands.session import Session
from tabletdb.tools.units import parse_cell_time, parse_time, parse_timestamp

if TYPE_CHECKING:
    from tabletdb import Table
    from tabletdb.client.scan import CellOptions
    from tabletdb.client.table import ScanOptions

TableName = Annotated[str, Argument(metavar="TABLE")]
RowKey = Annotated[str, Argument(metavar="ROW")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]

FromSnapshot = Annotated[bool, Option("--snapshot", help="TABLE is the name of a snapshot.")]
Prefix = Annotated[str | None, Option(metavar="KEY", help="Rows whose key starts with this.")]
Start = Annotated[str | None, Option(metavar="KEY", help="Rows from this key on.")]
Stop = Annotated[str | None, Option(metavar="KEY", help="Rows below this key.")]
Limit = Annotated[int | None, Option(metavar="N", help="At most this many rows.")]
Unlimited = Annotated[bool, Option("--all", help="Print every row on a terminal too.")]
Columns = Annotated[
    list[str] | None, Option("--column", metavar="COLUMN", help="Only this FAMILY or FAMILY:QUALIFIER. Repeatable.")
]
Versions = Annotated[str, Option(metavar="N|all", help="How many versions of each column.")]
Since = Annotated[str | None, Option(metavar="TIME", help="Cells from this time on: 2026-03-01T12:00Z, or 2h for ago.")]
Until = Annotated[str | None, Option(metavar="TIME", help="Cells before this time.")]
Where = Annotated[str | None, Option(metavar="SQL", help="Rows that meet this, such as \"f['dest'] = 'HNL'\".")]
Parameters = Annotated[
    list[str] | None, Option("--param", metavar="NAME=TEXT", help="The text that @NAME stands for. Repeatable.")
]
Groups = Annotated[
    list[str] | None,
    Option("--group", metavar="GROUP=FAMILY,…", help="Store these families together, apart from others. Repeatable."),
]
Visibility = Annotated[
    str | None, Option(metavar="EXPRESSION", help="The labels that a reader needs, such as 'staff&(eu|audit)'.")
]


def source(session: Session, name: str, is_snapshot: bool) -> "Table":
    return session.db.snapshot(name) if is_snapshot else session.db.table(name)


def optional_key(text: str | None) -> bytes | None:
    return None if text is None else parse(text)


def optional_time(text: str | None) -> datetime | None:
    return None if text is None else parse_time(text, datetime.now(UTC))


def optional_cell_time(text: str | None) -> datetime | None:
    return None if text is None else parse_cell_time(text, datetime.now(UTC))


def optional_timestamp(text: str | None) -> datetime | int | None:
    return None if text is None else parse_timestamp(text, datetime.now(UTC))


def parse_versions(text: str, option: str) -> int | Literal["all"]:
    if text == "all":
        return "all"
    if not text.isdecimal() or len(text) > 10 or not int(text):
        raise InvalidArgument(f"{option} takes a number from 1 up, or all, not {text!r}")
    return int(text)


def cell_options(columns: list[str] | None, versions: str, since: str | None, until: str | None) -> "CellOptions":
    return {
        "columns": [parse(column) for column in columns] if columns else None,
        "versions": parse_versions(versions, "--versions"),
        "since": optional_time(since),
        "until": optional_time(until),
    }


def parse_parameters(typed: list[str] | None) -> dict[str, str | bytes]:
    """Each is text, unless its escapes make bytes that are not."""
    parameters: dict[str, str | bytes] = {}
    for each in typed or ():
        name, equals, text = each.removeprefix("@").partition("=")
        if not equals or name in parameters:
            raise InvalidArgument(f"--param takes NAME=TEXT, with each name once, not {each[:80]!r}")
        parameters[name] = value = parse(text)
        with suppress(UnicodeDecodeError):
            parameters[name] = value.decode()
    return parameters


def parse_members(typed: Iterable[str], option: str, owner: str, member: str) -> dict[str, str]:
    """From words such as small=anchor,language: each member's owner."""
    owners: dict[str, str] = {}
    for word in typed:
        name, _, listed = (part.strip() for part in word.partition("="))
        members = [each.strip() for each in listed.split(",")]
        if not name or not all(members):
            form = f"{owner}={member}[,{member}…]".upper()
            raise InvalidArgument(f"{option} takes {form}, not {word[:80]!r}")
        check_family_name(name, owner)
        for each in members:
            if owners.setdefault(each, name) != name:
                raise InvalidArgument(f"{option} puts the {member} {each[:80]!r} in both {owners[each]} and {name}")
    return owners


def parse_groups(typed: list[str] | None) -> dict[str, str]:
    """Each named family's group."""
    return parse_members(typed or (), "--group", "group", "family")


def checked_visibility(typed: str | None) -> str:
    from tabletdb.protocol.visibility import check_visibility

    # An unset variable in a script must not publish the cells.
    if typed == "":
        raise InvalidArgument("--visibility is empty: leave it out to write cells that every reader sees")
    check_visibility((typed or "").encode("utf-8", "surrogateescape"))
    return typed or ""


def row_options(
    prefix: str | None,
    start: str | None,
    stop: str | None,
    cells: "CellOptions",
    where: str | None = None,
    parameters: list[str] | None = None,
    limit: int | None = None,
    reverse: bool = False,
) -> "ScanOptions":
    return {
        "prefix": optional_key(prefix),
        "start": optional_key(start),
        "stop": optional_key(stop),
        "where": where,
        "parameters": parse_parameters(parameters),
        "limit": limit,
        "reverse": reverse,
        **cells,
    }
