"""The commands for queries and views."""

import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.tools.commands import options as o
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import counted, note, print_json_array, print_table, progress
from tabletdb.tools.transfer.commands import ChosenFormat
from tabletdb.tools.transfer.formats import STANDARD_STREAM, format_of

Query = Annotated[str, Argument(metavar="QUERY", help="A SELECT in GoogleSQL; - reads it from standard input.")]
ViewName = Annotated[str, Argument(metavar="VIEW")]

# More than a scan shows, since a query often has a LIMIT of its own.
_ROWS_ON_A_TERMINAL = 1000

view = Typer(help="Create, list and drop views, which are queries with a name.", rich_markup_mode=None)


@with_session
def sql(
    session: Session,
    query: Query,
    parameters: o.Parameters = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write CSV, TSV, JSON Lines or Parquet; - is standard output.")
    ] = None,
    format: ChosenFormat = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace FILE if it exists.")] = False,
    unlimited: o.Unlimited = False,
) -> None:
    """Run a query, such as "SELECT _key, f['dest'] FROM flights LIMIT 5".

    On a terminal it stops after 1,000 rows, unless it is given --all, --json, --format or --output.
    """
    from tabletdb.tools.transfer.results import as_json, as_text, started, write_result

    result = session.db.sql(_text(session, query), **o.parse_parameters(parameters))
    if output or format:
        path = (output or STANDARD_STREAM).expanduser()
        written = write_result(result, path, format_of(path, format), overwrite)
        if path != STANDARD_STREAM:
            session.done(f"wrote {counted(written, 'row')} to {output}", file=str(output), rows=written)
        return
    with progress("reading", None) as advance:
        rows = started(result.with_progress(lambda read: advance(0, read)))
    if session.json:
        print_json_array(map(as_json, rows))
        return
    shown = islice(rows, _ROWS_ON_A_TERMINAL if session.is_watched and not unlimited else None)
    print_table([column.name for column in result.columns], ([*map(as_text, row)] for row in shown))
    if next(rows, None) is not None:
        note(f'stopped after {_ROWS_ON_A_TERMINAL:,} rows: for the rest, run sql --all "QUERY" or give --output FILE')


@view.command("create")
@with_session
def create_view(
    session: Session,
    name: ViewName,
    query: Query,
    replace: Annotated[bool, Option("--replace", help="Replace the view if it exists.")] = False,
) -> None:
    """Give a query a name."""
    session.db.create_view(name, _text(session, query), replace=replace)
    session.done(f"created view {name}", view=name)


@view.command("list")
@with_session
def list_views(session: Session) -> None:
    """List the views."""
    views = session.db.views().items()
    if session.json:
        print_json_array({"view": name, "query": query} for name, query in views)
    else:
        print_table(["view", "query"], ((name, " ".join(query.split())) for name, query in views))


@view.command("drop")
@with_session
def drop_view(session: Session, name: ViewName, yes: o.Yes = False) -> None:
    """Drop a view. Its table stays."""
    session.confirm(f"Drop view {name}?", yes)
    session.db.drop_view(name)
    session.done(f"dropped view {name}", view=name)


def _text(session: Session, query: str) -> str:
    if query == "-" and session.in_shell:
        raise InvalidArgument("the shell reads commands from standard input: give the query itself")
    return sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape") if query == "-" else query
