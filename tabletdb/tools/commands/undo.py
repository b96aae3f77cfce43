"""The commands that drop a table, bring it back, clone it and rename it."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tabletdb.protocol.errors import AlreadyExists, NotFound
from tabletdb.tools.commands.options import TableName, Yes, optional_time
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import counted, print_json, print_table
from tabletdb.tools.units import show_size, show_time

if TYPE_CHECKING:
    from tabletdb import DroppedTableInfo, TableInfo

NewName = Annotated[str, Argument(metavar="NEW")]


@with_session
def drop(
    session: Session,
    table: TableName,
    purge: Annotated[bool, Option("--purge", help="For good, with any dropped tables of that name.")] = False,
    dropped: Annotated[bool, Option("--dropped", help="Purge only the dropped tables of that name.")] = False,
    yes: Yes = False,
) -> None:
    """Drop a table and all its rows. For a day, `undrop` can bring it back."""
    if purge or dropped:
        _purge(session, table, dropped, yes)
        return
    session.confirm(f"Drop table {table} and all its rows? {_way_back(session.db.describe(table))}", yes)
    session.db.drop_table(table)
    expires = _kept_until(session, table)
    advice = f"; `undrop {table}` brings it back until {expires}" if expires else ""
    session.done(f"dropped table {table}{advice}", table=table, expires=expires)


@with_session
def undrop(
    session: Session,
    table: Annotated[str, Argument(metavar="DROPPED", help="Its name, as in `tables --dropped`.")],
    new: Annotated[str | None, Option("--as", metavar="NAME", help="Give it another name.")] = None,
) -> None:
    """Bring back the latest dropped table of this name."""
    try:
        name = session.db.undrop_table(table, new).name
    except AlreadyExists as error:
        raise AlreadyExists(f"{error}, as in `undrop {table} --as NAME`") from None
    session.done(f"brought back table {table}{f' as {new}' if new else ''}", table=name)


@with_session
def clone(
    session: Session,
    table: TableName,
    new: NewName,
    at: Annotated[
        str | None, Option(metavar="TIME", help="As it was then, if it keeps a history; 2h means ago.")
    ] = None,
    without_age_rules: Annotated[bool, Option("--without-age-rules", help="Keep cells that are now too old.")] = False,
) -> None:
    """Make a copy of a table that shares its files."""
    time = optional_time(at)
    session.db.clone_table(table, new, time, without_age_rules=without_age_rules)
    shown = time and show_time(time)
    session.done(f"cloned table {table}{f' as of {shown}' if shown else ''} to {new}", table=new, at=shown)


@with_session
def rename(
    session: Session,
    table: TableName,
    new: NewName,
    replace: Annotated[bool, Option("--replace", help="Drop the table called NEW in the same step.")] = False,
    yes: Yes = False,
) -> None:
    """Give a table another name."""
    session.db.describe(table)
    replaced = _find(session, new) if replace and new != table else None
    if replaced:
        session.confirm(f"Drop table {new} and all its rows, and give {table} its name? {_way_back(replaced)}", yes)
    session.db.rename_table(table, new, replace)
    expires = _kept_until(session, new) if replaced else None
    advice = f"; `undrop {new} --as NAME` brings back the one that it replaced until {expires}" if expires else ""
    session.done(f"renamed table {table} to {new}{advice}", table=new, replaced=bool(replaced), expires=expires)


def list_dropped(session: Session) -> None:
    found = session.db.dropped_tables()
    if session.json:
        print_json([_dropped_facts(each) for each in found])
        return
    rows = (
        [each.name, show_size(each.bytes), show_time(each.dropped, "seconds"), show_time(each.expires, "seconds")]
        for each in found
    )
    print_table(["table", "size", "dropped", "expires"], rows)


def _purge(session: Session, table: str, only_dropped: bool, yes: bool) -> None:
    namesakes = len(_dropped_as(session, table))
    is_live = not only_dropped and _find(session, table) is not None
    if not (is_live or namesakes):
        raise NotFound(f"there is no {'dropped table' if only_dropped else 'table, live or dropped,'} called {table}")
    parts = [f"table {table}"] if is_live else []
    if namesakes:
        parts.append(f"{counted(namesakes, 'dropped table')} called {table}")
    what = " and ".join(parts)
    session.confirm(f"Purge {what}, with every row? This cannot be undone.", yes)
    if is_live:
        session.db.drop_table(table, purge=True)
    else:
        session.db.purge_dropped(table)
    session.done(f"purged {what}", table=table, expires=None)


def _find(session: Session, table: str) -> "TableInfo | None":
    try:
        return session.db.describe(table)
    except NotFound:
        return None


def _way_back(table: "TableInfo") -> str:
    lost = ", without its history," if table.history else ""
    return f"`undrop` can bring it back{lost} for a day, unless the store runs short of space."


def _dropped_as(session: Session, name: str) -> list["DroppedTableInfo"]:
    return [each for each in session.db.dropped_tables() if each.name == name]


def _kept_until(session: Session, name: str) -> str | None:
    """None if it has been purged already."""
    return next((show_time(each.expires, "seconds") for each in _dropped_as(session, name)), None)


def _dropped_facts(table: "DroppedTableInfo") -> dict[str, Any]:
    times = {name: show_time(getattr(table, name)) for name in ("created", "dropped", "expires")}
    return {"name": table.name, "families": list(table.families), "bytes": table.bytes, **times}
