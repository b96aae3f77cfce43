"""The commands for snapshots and backups."""

import shlex
import warnings
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from tabletdb.protocol.errors import InvalidArgument, NotFound
from tabletdb.tools.commands.options import FromSnapshot, TableName, Yes
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import counted, note, print_json, print_table
from tabletdb.tools.units import parse_duration, parse_time, show_size, show_time

if TYPE_CHECKING:
    from tabletdb import BackupInfo, TableInfo

Url = Annotated[str, Argument(metavar="URL", help="s3://…, hdfs://…, or a folder that the servers can write.")]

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
    url: Url,
    snapshot: FromSnapshot = False,
    keep: Annotated[
        int | None, Option(min=1, max=1_000_000, metavar="N", help="Then delete all but the newest N backups there.")
    ] = None,
) -> None:
    """Copy a table to another store. A repeat copies only what is new."""
    from tabletdb.client.values import from_micros

    url = _as_servers_see(url)
    report = session.db.backup(table, url, snapshot=snapshot, keep=keep)
    sizes = f"{counted(report.files, 'file')}, {show_size(report.bytes)}, of which {show_size(report.copied_bytes)} new"
    if report.pruned_backups or report.pruned_files:
        sizes += f"; pruned {counted(report.pruned_backups, 'older backup')} and {counted(report.pruned_files, 'file')}"
    names = "files", "bytes", "copied_files", "copied_bytes", "pruned_backups", "pruned_files"
    counts = {name: getattr(report, name) for name in names}
    session.done(f"backed up {table} to {url}: {sizes}", url=url, time=show_time(from_micros(report.made_us)), **counts)


@with_session
def backups(session: Session, url: Url) -> None:
    """List the backups at a URL, oldest first. Give a time to `restore --at`."""
    found = session.db.backups(_as_servers_see(url))
    if session.json:
        print_json([_backup_facts(each) for each in found])
    else:
        print_table(["time", "table", "size", "files", "note"], map(_backup_line, found))


@with_session
def restore(
    session: Session,
    source: Annotated[str, Argument(metavar="SNAPSHOT|URL", help="Anything with a / is a backup's URL.")],
    table: Annotated[str, Option("--as", metavar="NAME", help="The new table.")],
    at: Annotated[
        str | None, Option(metavar="TIME", help="Take the newest backup made by then: see `backups`. 2h means ago.")
    ] = None,
    without_age_rules: Annotated[bool, Option("--without-age-rules", help="Keep cells that are now too old.")] = False,
) -> None:
    """Make a new table from a snapshot or a backup."""
    from tabletdb.client.backups import AgeRuleWarning

    time = None if at is None else parse_time(at, datetime.now(UTC))
    as_folder = f"for a backup in a folder of that name, write ./{source}"
    if time and "/" not in source:
        raise InvalidArgument(f"--at picks one of a URL's backups, and {source} would be a snapshot; {as_folder}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AgeRuleWarning)
        if "/" in source:
            session.db.restore_backup(_as_servers_see(source), table, at=time, without_age_rules=without_age_rules)
        else:
            try:
                session.db.restore_snapshot(source, table, without_age_rules=without_age_rules)
            except NotFound as error:
                raise NotFound(f"{error}; {as_folder}") from None
    warning = None
    for each in caught:
        if isinstance(each.message, AgeRuleWarning):
            again = f"restore {shlex.quote(source)}{f' --at {show_time(time)}' if time else ''} --as NEW"
            warning = f"{each.message.hidden}. The source is untouched: to keep them, run `{again} --without-age-rules`"
            note(f"warning: {warning}")
    session.done(f"restored {source} as table {table}", table=table, **({"warning": warning} if warning else {}))


def _backup_line(info: "BackupInfo") -> list[object]:
    if not info.time or not info.as_of:
        return ["?", "?", "?", "?", info.problem]
    remark = "" if info.as_of == info.time else f"of a snapshot taken at {show_time(info.as_of, 'seconds')}"
    return [show_time(info.time), info.table, show_size(info.bytes or 0), f"{info.files:,}", remark]


def _backup_facts(info: "BackupInfo") -> dict[str, Any]:
    return {name: show_time(fact) if isinstance(fact, datetime) else fact for name, fact in asdict(info).items()}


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
