r"""The commands for Hadoop Streaming, which passes lines between programs.

A cell is one line of UTF-8: ROW, FAMILY:QUALIFIER, VALUE and perhaps TIME, with tabs between them. A tab, a line end or
a byte that is not text is written \xNN.
"""

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.text import brief, parse, show
from tabletdb.tools.commands import options
from tabletdb.tools.commands.job import endpoint_of
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import counted
from tabletdb.tools.units import parse_size, show_time

if TYPE_CHECKING:
    from tabletdb.client.mapreduce import TableSplit

streaming = Typer(help="Read and write tables as lines, for Hadoop Streaming.", rich_markup_mode=None)

_ROWS_PER_REPORT = 10_000


@streaming.command("splits")
@with_session
def list_splits(
    session: Session,
    table: options.TableName,
    prefix: options.Prefix = None,
    start: options.Start = None,
    stop: options.Stop = None,
    columns: options.Columns = None,
    versions: options.Versions = "1",
    since: options.Since = None,
    until: options.Until = None,
    snapshot: options.FromSnapshot = False,
    count: Annotated[int | None, Option(metavar="N", help="About this many, or more. [default: the cores]")] = None,
    size: Annotated[str, Option("--size", metavar="SIZE", help="At most about this much in each.")] = "64MB",
) -> None:
    """Print one line of JSON for each split of a scan."""
    from tabletdb.client.mapreduce import TableInputFormat

    cells = options.cell_options(columns, versions, since, until)
    scan = options.row_options(prefix, start, stop, cells)
    source = TableInputFormat(endpoint_of(session), table, snapshot=snapshot, **scan)
    # A time such as "2h" must mean the same to every task.
    since, until = (None if time is None else show_time(time) for time in (cells["since"], cells["until"]))
    for split in source.splits(count, max_bytes=parse_size(size)):
        where = {name: getattr(split.endpoint, name) for name in ("address", "project", "instance")}
        what = {"table": table, "snapshot": snapshot, "start": show(split.rows.start), "end": show(split.rows.end)}
        which = {"columns": columns, "versions": versions, "since": since, "until": until}
        print(json.dumps({**what, "bytes": split.bytes, "host": split.host, **where, "cells": which}))


@streaming.command("read")
@with_session
def read_splits(
    session: Session,
    timestamps: Annotated[bool, Option("--timestamps", help="End each line with the cell's time.")] = False,
) -> None:
    """Print the cells of the splits on standard input, one on each line."""
    write = sys.stdout.buffer.write
    for number, line in _input_lines():
        rows = 0
        for rows, row in enumerate(_split_of(number, line, session).read(), 1):
            key = show(row.key)
            for cell in row.cells():
                time = f"\t{show_time(cell.timestamp)}" if timestamps else ""
                write(f"{key}\t{cell.family}:{show(cell.qualifier)}\t{show(cell.value)}{time}\n".encode())
            if rows % _ROWS_PER_REPORT == 0:
                _report("rows read", _ROWS_PER_REPORT)
        _report("rows read", rows % _ROWS_PER_REPORT)


@streaming.command("write")
@with_session
def write_lines(
    session: Session,
    table: options.TableName,
    timestamp: Annotated[str | None, Option(metavar="TIME", help="For lines that have none. [default: now]")] = None,
    visibility: options.Visibility = None,
) -> None:
    """Write the cells on standard input, one on each line, to a table."""
    from tabletdb.client.mapreduce import TableOutputFormat

    endpoint = replace(endpoint_of(session), was_reached=_is_hadoop_task())
    if timestamp is None and _is_hadoop_task():
        raise InvalidArgument("give --timestamp, the same for the whole job, so that a repeated task adds no versions")
    cells = 0
    default_time, visibility = options.optional_time(timestamp), options.checked_visibility(visibility)
    with TableOutputFormat(endpoint, table, timestamp=default_time, visibility=visibility).writer() as writer:
        for number, line in _input_lines():
            try:
                key, column, value, *time = _cell_fields(line)
                cell = {parse(column): parse(value)}
                writer.put(parse(key), cell, timestamp=options.optional_cell_time(time[0]) if time else None)
            except InvalidArgument as error:
                raise InvalidArgument(f"line {number:,}: {error}") from None
            cells += 1
    _report("cells written", cells)
    # In a task, whatever is printed becomes the job's output.
    if not _is_hadoop_task():
        session.done(f"wrote {counted(cells, 'cell')} to {table}", table=table, cells=cells)


def _input_lines() -> Iterator[tuple[int, str]]:
    for number, raw in enumerate(sys.stdin.buffer, 1):
        line = raw.decode("utf-8-sig" if number == 1 else "utf-8", "surrogateescape")
        if line := line.removesuffix("\n").removesuffix("\r"):
            yield number, line


def _cell_fields(line: str) -> list[str]:
    fields = line.split("\t")
    if len(fields) not in (3, 4):
        raise InvalidArgument(
            f"it has {counted(len(fields), 'field')}, not ROW, FAMILY:QUALIFIER and VALUE with tabs between them; "
            r"a tab inside one is written \x09"
        )
    return fields


def _split_of(number: int, line: str, session: Session) -> "TableSplit":
    from tabletdb.client.mapreduce import TableInputFormat, TableSplit

    try:
        # NLineInputFormat puts the line's offset and a tab in front.
        split = json.loads(line.rpartition("\t")[2])
        where = {"address": session.address or split["address"], "project": split["project"]}
        endpoint = replace(endpoint_of(session), **where, instance=split["instance"], was_reached=True)
        cells = options.cell_options(**split["cells"])
        source = TableInputFormat(endpoint, split["table"], snapshot=split["snapshot"], **cells)
        return TableSplit(source, endpoint, RowRange(parse(split["start"]), parse(split["end"])), split["bytes"], "")
    except (ValueError, KeyError, TypeError):
        text = brief(line.encode("utf-8", "surrogateescape"))
        raise InvalidArgument(f"line {number:,}: {text} is not a line from `tabletdb streaming splits`") from None


def _is_hadoop_task() -> bool:
    return "mapreduce_task_id" in os.environ


def _report(counter: str, amount: int) -> None:
    """Hadoop shows this as a counter, and takes it as a sign of life."""
    if _is_hadoop_task():
        print(f"reporter:counter:tabletdb,{counter},{amount}", file=sys.stderr, flush=True)
