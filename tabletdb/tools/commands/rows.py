"""The commands that read and write rows."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tabletdb.protocol.errors import InvalidArgument, NotFound
from tabletdb.protocol.text import brief, parse, show
from tabletdb.tools.commands import options as o
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import counted, print_json, print_json_array, print_table, show_column
from tabletdb.tools.units import show_micros

if TYPE_CHECKING:
    from tabletdb import Row

Counters = Annotated[
    list[str] | None, Option("--counter", metavar="COLUMN", help="Show this column or family as counters. Repeatable.")
]

_CELL_FACTS = ("column", "timestamp", "visibility", "value")
_LINES_LOOKED_AHEAD = 500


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
    reverse: Annotated[bool, Option("--reverse", help="From the last key down, within the same bounds.")] = False,
    counters: Counters = None,
    snapshot: o.FromSnapshot = False,
) -> None:
    """Show rows in key order."""
    cells = o.cell_options(columns, versions, since, until)
    options = o.row_options(prefix, start, stop, cells, where, parameters, limit, reverse)
    rows: Iterable[Row] = o.source(session, table, snapshot).scan(**options)
    named = {parse(counter) for counter in counters or []}
    if session.json:
        print_json_array(_row_facts(row, named) for row in rows)
    else:
        lines = ((show(row.key), *cell) for row in rows for cell in _cells(row, named))
        _print_cells(("row", *_CELL_FACTS), lines)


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
    yes: o.Yes = False,
) -> None:
    """Delete a row, some of its columns, or a range of rows."""
    typed = {"prefix": prefix, "start": start, "stop": stop}
    bounds = {name: parse(key) for name, key in typed.items() if key is not None}
    if (row is not None) + bool(bounds) + every_row != 1:
        raise InvalidArgument("say what to delete in one way: a ROW, or --prefix, --start and --stop, or --all")
    # An unset variable in a script must not widen the range.
    if empty := [name for name, key in bounds.items() if not key]:
        raise InvalidArgument(f"--{empty[0]} is empty: leave it out, or give --all to delete every row")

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
