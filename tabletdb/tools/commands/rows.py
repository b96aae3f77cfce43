"""The commands that read and write rows."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tabletdb.protocol.errors import InvalidArgument, NotFound
from tabletdb.protocol.text import brief, parse, show
from tabletdb.tools.commands import options as o
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import (
    counted,
    note,
    plain,
    print_json,
    print_json_array,
    print_table,
    quoted,
    show_column,
    visible,
)
from tabletdb.tools.units import show_micros

if TYPE_CHECKING:
    from tabletdb import Row

Counters = Annotated[
    list[str] | None, Option("--counter", metavar="COLUMN", help="Show this column or family as counters. Repeatable.")
]

_CELL_FACTS = ("column", "timestamp", "visibility", "value")
_LINES_LOOKED_AHEAD = 500
_ROWS_ON_A_TERMINAL = 100


@with_session
def put(
    session: Session,
    table: o.TableName,
    row: o.RowKey,
    cells: Annotated[list[str], Argument(metavar="FAMILY:QUALIFIER=VALUE...")],
    timestamp: Annotated[str | None, Option(metavar="TIME", help="In place of the server's time.")] = None,
    visibility: o.Visibility = None,
) -> None:
    r"""Write cells to one row, all or none. Type any byte as \xNN."""
    values = {}
    for cell in cells:
        typed, equals, value = cell.partition("=")
        if not equals or ":" not in typed:
            raise InvalidArgument(f"{cell[:80]!r} is not FAMILY:QUALIFIER=VALUE; put quotes around a value with spaces")
        if (column := parse(typed)) in values:
            raise InvalidArgument(f"column {brief(column)} is given twice")
        values[column] = parse(value)
    key, time = parse(row), o.optional_cell_time(timestamp)
    session.db.table(table).put(key, values, timestamp=time, visibility=o.checked_visibility(visibility))
    if session.json:
        print_json({"key": show(key), "cells": len(values)})


@with_session
def get(
    session: Session,
    table: o.TableName,
    row: o.RowKey,
    columns: o.Columns = None,
    versions: o.Versions = "1",
    since: o.Since = None,
    until: o.Until = None,
    counters: Counters = None,
    snapshot: o.FromSnapshot = False,
) -> None:
    """Show one row."""
    key = parse(row)
    found = o.source(session, table, snapshot).get(key, **o.cell_options(columns, versions, since, until))
    if found is None:
        narrowed = " with such cells" if columns or since or until else ""
        raise NotFound(f"table {table} has no row {brief(key)}{narrowed}")
    named = {parse(counter) for counter in counters or []}
    if session.json:
        print_json(_row_facts(found, named))
    else:
        _print_cells(_CELL_FACTS, _cells(found, named))


@with_session
def scan(
    session: Session,
    table: o.TableName,
    prefix: o.Prefix = None,
    start: o.Start = None,
    stop: o.Stop = None,
    where: o.Where = None,
    parameters: o.Parameters = None,
    columns: o.Columns = None,
    versions: o.Versions = "1",
    since: o.Since = None,
    until: o.Until = None,
    limit: o.Limit = None,
    unlimited: o.Unlimited = False,
    reverse: Annotated[bool, Option("--reverse", help="From the last key down, within the same bounds.")] = False,
    keys: Annotated[bool, Option("--keys", help="Only the keys.")] = False,
    oneline: Annotated[bool, Option("--oneline", help="A line for each row, rather than for each cell.")] = False,
    counters: Counters = None,
    snapshot: o.FromSnapshot = False,
) -> None:
    """Show rows in key order.

    On a terminal it stops after 100 rows, unless it is given --limit, --all or --json.
    """
    from tabletdb import filters

    if unlimited and limit is not None:
        raise InvalidArgument("give --limit or --all, not both")
    stops_short = session.is_watched and limit is None and not unlimited
    cells = o.cell_options(columns, versions, since, until)
    if keys:
        cells["filter"] = filters.first_cells(1) & filters.strip_values()
    # One row more tells whether there is anything to go on to.
    limit = _ROWS_ON_A_TERMINAL + 1 if stops_short else limit
    options = o.row_options(prefix, start, stop, cells, where, parameters, limit, reverse)
    found = iter(o.source(session, table, snapshot).scan(**options))
    rows = islice(found, _ROWS_ON_A_TERMINAL if stops_short else None)
    named = {parse(counter) for counter in counters or []}
    if session.json:
        print_json_array(show(row.key) if keys else _row_facts(row, named) for row in rows)
    elif keys:
        for row in rows:
            print(visible(show(row.key)))
    elif oneline:
        for row in rows:
            print(_row_line(row, named, with_times=cells["versions"] != 1))
    else:
        _print_cells(("row", *_CELL_FACTS), ((show(row.key), *cell) for row in rows for cell in _cells(row, named)))
    for unshown in list(found):
        onward = f"--stop {_typed(unshown.key + bytes(1))}" if reverse else f"--start {_typed(unshown.key)}"
        note(f"stopped after {_ROWS_ON_A_TERMINAL} rows: go on with {onward}, or give --limit N or --all")


@with_session
def count(
    session: Session,
    table: o.TableName,
    prefix: o.Prefix = None,
    start: o.Start = None,
    stop: o.Stop = None,
    where: o.Where = None,
    parameters: o.Parameters = None,
    columns: o.Columns = None,
    since: o.Since = None,
    until: o.Until = None,
    snapshot: o.FromSnapshot = False,
) -> None:
    """Print the number of rows."""
    options = o.row_options(prefix, start, stop, o.cell_options(columns, "1", since, until), where, parameters)
    print(o.source(session, table, snapshot).count(**options))


@with_session
def delete(
    session: Session,
    table: o.TableName,
    row: Annotated[str | None, Argument(metavar="[ROW]")] = None,
    columns: Annotated[list[str] | None, Argument(metavar="[COLUMN]...")] = None,
    prefix: o.Prefix = None,
    start: o.Start = None,
    stop: o.Stop = None,
    every_row: Annotated[bool, Option("--all", help="Every row.")] = False,
    timestamp: Annotated[str | None, Option(metavar="TIME", help="Only this version, as `get` shows it.")] = None,
    since: o.Since = None,
    until: o.Until = None,
    yes: o.Yes = False,
) -> None:
    """Delete a row, some of its columns or versions, or many rows."""
    typed = {"prefix": prefix, "start": start, "stop": stop}
    bounds = {name: parse(key) for name, key in typed.items() if key is not None}
    if (row is not None) + bool(bounds) + every_row != 1:
        raise InvalidArgument("say what to delete in one way: a ROW, or --prefix, --start and --stop, or --all")
    # An unset variable in a script must not widen the range.
    if empty := [name for name, key in bounds.items() if not key]:
        raise InvalidArgument(f"--{empty[0]} is empty: leave it out, or give --all to delete every row")

    if (timestamp, since, until) != (None, None, None):
        if row is None:
            raise InvalidArgument("--timestamp, --since and --until choose versions in one ROW, not in a range of rows")
        _delete_versions(session, table, row, columns or [], yes, timestamp=timestamp, since=since, until=until)
        return
    handle = session.db.table(table)
    if row is not None:
        key, names = parse(row), [parse(column) for column in columns or []]
        if session.in_shell:
            part = f"{', '.join(map(brief, names))} from " if names else ""
            session.confirm(f"Delete {part}row {brief(key)} of table {table}?", yes)
        handle.delete(key, names or None)
        if session.json:
            print_json({"key": show(key)})
        return
    which = " and ".join(f"{name} {brief(key)}" for name, key in bounds.items())
    session.confirm(f"Delete every row of table {table}{which and ' with '}{which}?", yes)
    deleted = handle.truncate() if every_row else handle.delete_rows(**bounds)
    session.done(f"deleted {counted(deleted, 'row')}", rows=deleted)


@with_session
def increment(
    session: Session,
    table: o.TableName,
    row: o.RowKey,
    column: Annotated[str, Argument(metavar="COLUMN")],
    by: Annotated[int, Option(metavar="N", help="The amount, which may be negative.")] = 1,
) -> None:
    """Add to a counter, and print its new value."""
    print(session.db.table(table).increment(parse(row), parse(column), by))


def _delete_versions(
    session: Session, table: str, row: str, columns: list[str], yes: bool, **typed: str | None
) -> None:
    key, names = parse(row), [parse(column) for column in columns]
    times = {name: o.optional_timestamp(text) for name, text in typed.items()}
    when = " and ".join(f"{name} {text}" for name, text in typed.items() if text).replace("timestamp", "at")
    where = f"in {', '.join(map(brief, names)) or 'any column'} of row {brief(key)} of table {table}"
    if session.in_shell:
        session.confirm(f"Delete the versions {when} {where}?", yes)
    deleted = session.db.table(table).delete_versions(key, names or None, **times)
    if not deleted and typed["timestamp"]:
        raise NotFound(f"there is no version {when} {where}: `get --versions all` shows the timestamps")
    session.done(f"deleted {counted(deleted, 'version')}", key=show(key), versions=deleted)


def _typed(key: bytes) -> str:
    """As both sh and the shell take it back."""
    return shlex.quote(show(key).replace("'", r"\x27"))


def _row_line(row: "Row", counters: set[bytes], *, with_times: bool) -> str:
    """The key and cells as `put` takes them. A cell's time and visibility, where they matter, follow in brackets."""
    words = [quoted(show(row.key))]
    for column, time, visibility, value in _cells(row, counters):
        facts = " ".join(filter(None, [time if with_times else "", plain(visibility)]))
        words.append(quoted(f"{column}={value}") + (facts and f" [{facts}]"))
    return "  ".join(words)


def _print_cells(header: Sequence[str], lines: Iterator[Sequence[object]]) -> None:
    """The visibility, last but one in a line, gets a column once a cell has one: far down, under a new header."""
    waiting = list(islice(lines, _LINES_LOOKED_AHEAD))

    def until_labelled(first: list[Sequence[object]]) -> Iterator[Sequence[object]]:
        for line in chain(first, lines):
            if line[-2]:
                waiting.append(line)
                return
            yield [*line[:-2], line[-1]]

    if not any(line[-2] for line in waiting):
        first, waiting = waiting, []
        print_table([*header[:-2], header[-1]], until_labelled(first))
    if waiting:
        print_table(header, chain(waiting, lines))


def _row_facts(row: "Row", counters: set[bytes]) -> dict[str, Any]:
    cells = [dict(zip(_CELL_FACTS, cell, strict=True)) for cell in _cells(row, counters)]
    for cell in cells:
        if not cell["visibility"]:
            del cell["visibility"]
    return {"key": show(row.key), "cells": cells}


def _cells(row: "Row", counters: set[bytes]) -> Iterator[tuple[str, str, str, str | int]]:
    for cell in row.cells():
        family = cell.family.encode()
        column = family + b":" + cell.qualifier
        value: str | int = show(cell.value)
        if family in counters or column in counters:
            if len(cell.value) != 8:
                where = f"row {brief(row.key)}, column {brief(column)}"
                raise InvalidArgument(f"{where}: {brief(cell.value)} is not a counter, which is 8 bytes")
            value = int.from_bytes(cell.value, signed=True)
        yield show_column(cell.family, cell.qualifier), show_micros(cell.timestamp_us), cell.visibility, value
