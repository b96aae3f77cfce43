"""The commands for snapshots and backups."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from tabletdb.protocol.errors import NotFound
from tabletdb.tools.commands.options import FromSnapshot, TableName, Yes
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import counted, print_json, print_table
from tabletdb.tools.units import parse_duration, show_size, show_time

if TYPE_CHECKING:
    from tabletdb import TableInfo

snapshot = Typer(help="Create, list and delete read-only copies of tables.", rich_markup_mode=None)


@snapshot.command("create")
@with_session
def create_snapshot(
    session: Session,
    table: TableName,
    name: Annotated[str | None, Argument(metavar="[NAME]", help="[default: the table's name and the time]")] = None,
    keep: Annotated[str | None, Option(metavar="AGE", help="Delete it after this long, such as 30d.")] = None,
) -> None:
    """Take a snapshot. It shares the table's files."""
    now = datetime.now(UTC)
    name = name or f"{table[:34]}-{now:%Y%m%d-%H%M%S}"
    created = session.db.create_snapshot(table, name, expires=now + parse_duration(keep) if keep else None)
    session.done(f"created snapshot {name}", **_facts(created))


@snapshot.command("list")
@with_session
def list_snapshots(session: Session) -> None:
    """List the snapshots."""
    found = session.db.snapshots()
    if session.json:
        print_json([_facts(each) for each in found])
        return
    rows = (
        [
            each.name,
            each.source_table,
            show_size(each.source_bytes),
            show_time(each.created, "seconds"),
            show_time(each.expires, "seconds") if each.expires else "never",
        ]
        for each in found
    )
    print_table(["snapshot", "table", "size", "created", "expires"], rows)


@snapshot.command("delete")
@with_session
def delete_snapshot(session: Session, name: Annotated[str, Argument(metavar="SNAPSHOT")], yes: Yes = False) -> None:
    """Delete a snapshot."""
    session.confirm(f"Delete snapshot {name}?", yes)
    session.db.delete_snapshot(name)
    session.done(f"deleted snapshot {name}", name=name)


@with_session
def backup(
    session: Session,
    table: TableName,
    url: Annotated[str, Argument(metavar="URL", help="s3://…, hdfs://…, or a folder that the servers can write.")],
    snapshot: FromSnapshot = False,
) -> None:
    """Copy a table to another store. A repeat copies only what is new."""
    url = _as_servers_see(url)
    report = session.db.backup(table, url, snapshot=snapshot)
    sizes = f"{counted(report.files, 'file')}, {show_size(report.bytes)}, of which {show_size(report.copied_bytes)} new"
    counts = {name: getattr(report, name) for name in ("files", "bytes", "copied_files", "copied_bytes")}
    session.done(f"backed up {table} to {url}: {sizes}", url=url, **counts)


@with_session
def restore(
    session: Session,
    source: Annotated[str, Argument(metavar="SNAPSHOT|URL", help="Anything with a / is a backup's URL.")],
    table: Annotated[str, Option("--as", metavar="NAME", help="The new table.")],
    without_age_rules: Annotated[bool, Option("--without-age-rules", help="Keep cells that are now too old.")] = False,
) -> None:
    """Make a new table from a snapshot or a backup."""
    if "/" in source:
        session.db.restore_backup(_as_servers_see(source), table, without_age_rules=without_age_rules)
    else:
        try:
            session.db.restore_snapshot(source, table, without_age_rules=without_age_rules)
        except NotFound as error:
            raise NotFound(f"{error}; for a backup in a folder of that name, write ./{source}") from None
    session.done(f"restored {source} as table {table}", table=table)


def _as_servers_see(url: str) -> str:
    """The servers have a current directory of their own."""
    return url if "://" in url or not url else str(Path(url).expanduser().absolute())


def _facts(info: "TableInfo") -> dict[str, Any]:
    return {
        "name": info.name,
        "table": info.source_table,
        "bytes": info.source_bytes,
        "created": show_time(info.created),
        "expires": info.expires and show_time(info.expires),
    }
