"""Which of a sheet's or a delimited file's first rows names the columns, and what it names them."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.tools.transfer.readers import Chunk, Findings, ReadOptions, missing_key, refuse_repeated

ROWS_SEARCHED = 50
MAX_COLUMNS = 100_000

_DEFAULT_KEY = "key"
# What pandas calls a nameless index when it makes a column of it.
_INDEX = "index"


class Row(NamedTuple):
    first_line: int
    last_line: int
    fields: Sequence[str]


class Header(NamedTuple):
    # One that is empty marks a column that must have no values.
    names: Sequence[str]
    # The data starts below it.
    last_line: int
    # The lines above it that are not blank.
    titles: Sequence[Row] = ()
    has_family_row: bool = False
    # What a nameless first column is called.
    first_name: str | None = None

    @property
    def doubtful_title(self) -> Row | None:
        """One that is wide enough to be the real header, or data."""
        width = filled(self.names) + bool(self.first_name)
        return next((row for row in self.titles if filled(row.fields) >= width), None)


def filled(fields: Iterable[str]) -> int:
    return sum(1 for each in fields if each.strip())


def find_header(rows: Sequence[Row], options: ReadOptions) -> Header | None:
    """The first row that has the key's columns. None of `rows` is blank."""
    if options.names:
        return Header(options.names, options.skip or 0)
    places = range(len(rows) if options.skip is None else min(len(rows), 1))
    named = next(filter(None, (_with_named_key(rows, place, options.key) for place in places)), None)
    if named and not named.doubtful_title:
        return named
    nameless = next(filter(None, (_with_nameless_key(rows, place, options.key) for place in places)), None)
    return nameless if nameless and not nameless.doubtful_title else named


def _with_named_key(rows: Sequence[Row], place: int, key: Sequence[str]) -> Header | None:
    names = [name.strip() for name in rows[place].fields]
    if missing_key(names, key):
        return None
    has_index = not names[0] and _INDEX not in names and any(row.fields[0].strip() for row in rows[place:])
    return Header(names, rows[place].last_line, rows[:place], first_name=_INDEX if has_index else None)


def _with_nameless_key(rows: Sequence[Row], place: int, key: Sequence[str]) -> Header | None:
    row, *below = rows[place : place + 2]
    names = [name.strip() for name in row.fields]
    name = _DEFAULT_KEY if _DEFAULT_KEY in key else _INDEX
    if names[0] or name not in key or missing_key([name, *names], key):
        return None
    if not below or below[0].fields[0].strip() or name != _DEFAULT_KEY or not names[1]:
        return Header(names, row.last_line, rows[:place], first_name=name)
    # No row of data lacks its key, so this is cbt's pair: families, each lasting until the next, then qualifiers.
    family, qualified = "", []
    for named, qualifier in zip_longest(names, map(str.strip, below[0].fields), fillvalue=""):
        family = named or family
        qualified.append(qualifier and f"{family}:{qualifier}")
    return Header(qualified, below[0].last_line, rows[:place], has_family_row=True, first_name=name)


def no_header(rows: Sequence[Row], options: ReadOptions) -> InvalidArgument:
    if not rows:
        return InvalidArgument("it is empty: the first line must name the columns")
    widest = max(rows if options.skip is None else rows[:1], key=lambda row: filled(row.fields))
    likely = next(row for row in rows if 2 * filled(row.fields) > filled(widest.fields))
    complaint = missing_key([name.strip() for name in likely.fields], options.key)
    return InvalidArgument(f"{complaint}, or --names if no line names the columns")


def accept(header: Header, findings: Findings, unit: str) -> list[str]:
    """The columns' names, unless the header leaves a doubt."""
    if len(header.names) > MAX_COLUMNS:
        raise InvalidArgument(f"it has {len(header.names):,} columns; the limit is {MAX_COLUMNS:,}")
    names = [header.first_name or header.names[0], *header.names[1:]]
    refuse_repeated([name for name in names if name], f"the header on {unit} {header.last_line:,}")
    if header.titles:
        skip = header.titles[-1].last_line
        if full := header.doubtful_title:
            raise InvalidArgument(
                f"the key's columns are named on {unit} {header.last_line:,}, but {unit} {full.first_line:,} is as "
                f"wide and may be the header or data: to pass over it, give --skip {skip}"
            )
        title = " ".join(" ".join(header.titles[0].fields).split())
        findings.assumed.append(f"the header is on {unit} {header.last_line:,}, below the title {title[:40]!r}")
    if header.has_family_row:
        findings.assumed.append(f"the {unit} above the columns' names gives their families")
    if header.first_name == _DEFAULT_KEY:
        findings.is_key_nameless = True
        findings.assumed.append("the nameless first column is the key")
    elif header.first_name:
        findings.assumed.append(f"the nameless first column is called {header.first_name!r}")
    return names


def named_chunk(lines: Sequence[int], columns: Sequence[pa.Array], names: Sequence[str], unit: str) -> Chunk:
    named = {}
    for place, (name, values) in enumerate(zip(names, columns, strict=True), 1):
        if name:
            named[name] = values
        elif (row := pc.index(pc.match_substring_regex(values, r"\S"), True).as_py()) >= 0:
            raise InvalidArgument(f"{unit} {lines[row]:,} has a value in column {place}, which has no name")
    return Chunk(lines, pa.RecordBatch.from_pydict(named))
