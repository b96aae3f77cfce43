"""Which of a sheet's or a delimited file's first rows names the columns, and what it names them."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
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


def filled(fields: Iterable[str]) -> int:
    return sum(1 for each in fields if each.strip())


def find_header(rows: Sequence[Row], options: ReadOptions) -> Header | None:
    """The first row that has the key's columns. None of `rows` is blank."""
    if options.names:
        return Header(options.names, options.skip or 0)
    for index, row in enumerate(rows if options.skip is None else rows[:1]):
        names = [name.strip() for name in row.fields]
        if not missing_key(names, options.key):
            is_free = not names[0] and _INDEX not in names
            return Header(names, row.last_line, rows[:index], first_name=_INDEX if is_free else None)
        if names[0] or not (_DEFAULT_KEY in options.key or _INDEX in options.key):
            continue
        name = _DEFAULT_KEY if _DEFAULT_KEY in options.key else _INDEX
        below = rows[index + 1] if index + 1 < len(rows) else None
        # No row of data lacks its key, so this is cbt's pair: families, then qualifiers.
        if below and name == _DEFAULT_KEY and not below.fields[0].strip() and names[1]:
            names += [""] * (len(below.fields) - len(names))
            families: Iterable[str] = accumulate(names, lambda earlier, family: family or earlier)
            pairs = zip(families, map(str.strip, below.fields), strict=False)
            qualified = [qualifier and f"{family}:{qualifier}" for family, qualifier in pairs]
            return Header(qualified, below.last_line, rows[:index], True, name)
        if not missing_key([name, *names], options.key):
            return Header(names, row.last_line, rows[:index], first_name=name)
    return None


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
        if full := next((row for row in header.titles if filled(row.fields) >= filled(names)), None):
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
