"""`tabletdb import` and `tabletdb export`. The work is in modules that load pyarrow, which the help does not need."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.tools.commands import options as o
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import counted, note
from tabletdb.tools.transfer.choices import Choices
from tabletdb.tools.transfer.formats import STANDARD_STREAM, Format, format_of

ChosenFormat = Annotated[Format | None, Option("--format", help="[default: from the file's name]")]


@with_session
def import_file(
    session: Session,
    table: o.TableName,
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...",
            help="CSV, TSV, Excel, JSON or Parquet, or a folder or .zip of them; - is standard input.",
        ),
    ],
    key: Annotated[
        str,
        Option(
            metavar="PART[,PART…]",
            help="The row key's parts, joined by #: NAME, desc(NAME) for newest first, reverse(NAME) or salt(NAME,N).",
        ),
    ] = "key",
    timestamp_column: Annotated[
        str | None,
        Option(metavar="NAME", help="Has each row's timestamp. For numbers: seconds(NAME), millis, micros or nanos."),
    ] = None,
    null: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A value that writes no cell, such as NA. Repeatable.")
    ] = None,
    only: Annotated[list[str] | None, Option(metavar="NAME[,NAME…]", help="Store only these columns.")] = None,
    family: Annotated[
        list[str] | None,
        Option(
            metavar="FAMILY[=NAME,…]",
            help="Where these columns go, or the others. Repeatable. [default: the table's only other family, or f]",
        ),
    ] = None,
    group: o.Groups = None,
    visibility: o.Visibility = None,
    pad: Annotated[
        list[str] | None, Option(metavar="NAME=WIDTH", help="Pad a key column with zeros, so that 9 sorts before 10.")
    ] = None,
    duplicates: Annotated[
        Literal["refuse", "first", "last"], Option(help="Which to keep of rows that share a key.")
    ] = "refuse",
    format: ChosenFormat = None,
    names: Annotated[
        str | None, Option(metavar="NAME[,NAME…]", help="The columns' names, for a file that has no header.")
    ] = None,
    sheet: Annotated[str | None, Option(metavar="NAME", help="Which sheet, of a workbook with several.")] = None,
    delimiter: Annotated[
        str | None, Option(metavar="CHARACTER", help="The separator, such as ';' or tab. [default: from the file]")
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Such as cp1251. [default: UTF-8, UTF-16 or cp1252, from the file]")
    ] = None,
    skip: Annotated[
        int | None,
        Option(min=0, max=1_000_000, metavar="N", help="Lines to pass over before the header. [default: a title]"),
    ] = None,
    quotes: Annotated[
        bool | None,
        Option(
            "--quotes/--no-quotes",
            help="Quotes enclose fields, or are ordinary characters. [default: they enclose fields, unless in doubt]",
        ),
    ] = None,
    bulk: Annotated[
        bool | None, Option("--bulk/--no-bulk", help="Load all or nothing, past the log. [default: if it is large]")
    ] = None,
) -> None:
    """Load files into a table, creating the table if needed.

    Every file is checked to its end before anything is written.
    """
    from tabletdb.tools.transfer.importing import Import
    from tabletdb.tools.transfer.readers import ReadOptions
    from tabletdb.tools.transfer.target import Target

    if STANDARD_STREAM in files and session.in_shell:
        raise InvalidArgument("the shell reads commands from standard input: give import a file")
    format = format or (Format.CSV if delimiter else None)
    choices = Choices.parse(key, pad or [], timestamp_column, null or [], only or [])
    header = None if names is None else [name.strip() for name in names.split(",")]
    separator = _separator(delimiter) if delimiter else None
    options = ReadOptions(choices.key_columns, header, separator, encoding, skip, quotes, sheet)
    target = Target(session.db, table, *_families(family or []), o.parse_groups(group), choices.named_columns)
    paths, visibility = [each.expanduser() for each in files], o.checked_visibility(visibility)
    result = Import(target, paths, format, options, choices, duplicates, visibility, bulk).run()
    message = f"imported {counted(result.written, result.unit)} into {'new ' if result.created else ''}table {table}"
    if result.duplicates:
        message += f"; left out {result.duplicates:,} with a repeated key"
    if result.empty:
        message += f"; left out {result.empty:,} with no values"
    if target.rounded:
        message += f"; rounded {counted(target.rounded, 'timestamp')} down to the table's whole milliseconds"
    if result.had_rows:
        message += "; the table had rows already, and any with the same key got newer versions"
    facts: dict[str, object] = {
        f"{result.unit}s": result.written,
        "duplicates": result.duplicates,
        "empty": result.empty,
    }
    if result.notes:
        facts["notes"] = result.notes
    for each in result.notes:
        note(f"note: {each}")
    if warning := result.too_old.warning(table):
        facts |= {"hidden": result.too_old.hidden.total(), "warning": warning}
        note(f"warning: {warning}")
    session.done(message, table=table, created=result.created, bulk=result.bulk, **facts)


@with_session
def export_file(
    session: Session,
    table: o.TableName,
    file: Annotated[Path, Argument(metavar="FILE", help="CSV, TSV, JSON Lines or Parquet; - is standard output.")],
    layout: Annotated[
        Literal["wide", "cells"], Option(help="A line for each row's newest values, or for each version of each cell.")
    ] = "wide",
    prefix: o.Prefix = None,
    start: o.Start = None,
    stop: o.Stop = None,
    where: o.Where = None,
    parameters: o.Parameters = None,
    columns: o.Columns = None,
    since: o.Since = None,
    until: o.Until = None,
    limit: o.Limit = None,
    format: ChosenFormat = None,
    types: Annotated[
        list[str] | None,
        Option("--type", metavar="COLUMN=TYPE", help="For Parquet, such as f:delay=int64. Repeatable. [default: text]"),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace FILE if it exists.")] = False,
    snapshot: o.FromSnapshot = False,
) -> None:
    """Write a table to a file that import reads back.

    Only --layout cells keeps timestamps and visibilities.
    """
    from tabletdb.tools.transfer.exporting import export

    format = format_of(file, format)
    cells = o.cell_options(columns, "all" if layout == "cells" else "1", since, until)
    options = o.row_options(prefix, start, stop, cells, where, parameters, limit)
    scan = o.source(session, table, snapshot).scan(**options)
    written = export(scan, layout, file.expanduser(), format, overwrite, types or [])
    if file != STANDARD_STREAM:
        unit = "cell" if layout == "cells" else "row"
        session.done(f"exported {counted(written, unit)} to {file}", file=str(file), **{f"{unit}s": written})


def _separator(typed: str) -> str:
    separator = "\t" if typed in ("tab", r"\t") else typed
    if len(separator) != 1 or separator in '"\r\n':
        raise InvalidArgument(f"--delimiter takes one character other than a quote, or the word tab, not {typed!r}")
    return separator


def _families(typed: list[str]) -> tuple[str | None, dict[str, str]]:
    """The family of the columns that are not named, and that of each one that is."""
    others = list(dict.fromkeys(word for word in typed if "=" not in word))
    if len(others) > 1:
        raise InvalidArgument(f"only one --family can take the other columns: write {others[1][:80]}=COLUMN,COLUMN")
    named = o.parse_members((word for word in typed if "=" in word), "--family", "family", "column")
    return next(iter(others), None), named
