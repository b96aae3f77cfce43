"""CSV and its kin. DuckDB sniffs the separator, and pyarrow parses the rows.

pyarrow counts rows rather than lines, and takes an unclosed quote for a value that runs to the end of the file. So it
is given only blocks of rows whose quotes are in order, and the lines are counted here.
"""

import csv
import io
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import re2

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import MIB
from tabletdb.tools.output import counted
from tabletdb.tools.transfer.headers import (
    ROWS_SEARCHED,
    Header,
    Row,
    accept,
    filled,
    find_header,
    named_chunk,
    no_header,
)
from tabletdb.tools.transfer.readers import Chunk, Findings, ReadOptions
from tabletdb.tools.transfer.text import NOT_TEXT, Text

_SEARCHED_CHARACTERS = 16 * MIB
_SNIFFED_CHARACTERS = MIB
_QUOTED = '"[^"]*(?:""[^"]*)*"'
_BLANK_FIELD = re.compile(r'\s*|"\s*"')
# Stands in for a separator that pyarrow cannot take, which is any but one ASCII character.
_UNIT_SEPARATOR = "\x1f"
_NO_QUOTES = "if quotes are ordinary characters here, give --no-quotes"


def read_delimited(text: Text, usual: str, options: ReadOptions, findings: Findings) -> Iterator[Chunk]:
    """`usual` is the separator that the file's name suggests."""
    line = (options.skip or 0) + 1
    unused = text.from_line("", 1, line)
    while not text.has_ended and unused.count("\n") < ROWS_SEARCHED and len(unused) < _SEARCHED_CHARACTERS:
        unused = text.extended(unused, line)
    top = list(islice(io.StringIO(unused[:_SEARCHED_CHARACTERS]), ROWS_SEARCHED))
    delimiter, header = _separator_and_header(top, line, usual, options)
    if delimiter != (options.delimiter or usual):
        findings.assumed.append(f"the separator is {'a tab' if delimiter == chr(9) else repr(delimiter)}")
    names = accept(header, findings, "line")
    typed = "" if options.names else top[min(header.last_line - line, len(top) - 1)]
    parser = _Parser(names, delimiter, typed, options)
    unused, line = text.from_line(unused, line, header.last_line + 1), header.last_line + 1

    while True:
        if text.has_ended and not unused.endswith("\n"):
            unused += "\n"
        whole, unused, is_sound = parser.divide(unused)
        if whole or text.has_ended:
            yield parser.parse(whole, line)
            line += whole.count(b"\n")
        if not is_sound or (text.has_ended and unused):
            raise InvalidArgument(f"line {line:,} has a quote that is not closed where its field ends: {_NO_QUOTES}")
        if text.has_ended:
            return
        unused = text.extended(unused, line, ": perhaps a quote is not closed" if "\n" in unused else "")


def _separator_and_header(top: Sequence[str], line: int, usual: str, options: ReadOptions) -> tuple[str, Header]:
    delimiter = options.delimiter or usual
    rows = _rows(top, line, delimiter, options)
    header = find_header(rows, options)
    fits = header and not header.titles and not (options.names and rows and len(rows[0].fields) != len(options.names))
    if rows and not fits and not options.delimiter and (sniffed := _sniff(top)) not in (None, delimiter):
        other_rows = _rows(top, line, sniffed, options)
        other = find_header(other_rows, options)
        if not header or (other and len(other.names) >= len(header.names)):
            delimiter, rows, header = sniffed, other_rows, other
    if header is None:
        raise InvalidArgument(NOT_TEXT) if top and "\0" in top[0] else no_header(rows, options)
    return delimiter, header


def _sniff(top: Sequence[str]) -> Any:
    import duckdb

    # Lenient, since a title or a fault among these lines is for the later steps to name.
    query = "SELECT Delimiter FROM sniff_csv(?, all_varchar = true, null_padding = true, strict_mode = false)"
    with tempfile.NamedTemporaryFile(suffix=".csv") as sample, duckdb.connect(config={"threads": 1}) as db:
        sample.write("".join(top)[:_SNIFFED_CHARACTERS].encode())
        sample.flush()
        try:
            return db.execute(query, [sample.name]).fetchall()[0][0]
        except duckdb.Error:
            return None


def _rows(top: Sequence[str], line: int, delimiter: str, options: ReadOptions) -> list[Row]:
    """The row that would start on each line, so that a stray quote in a title hides nothing."""
    csv.field_size_limit(_SEARCHED_CHARACTERS)
    quote = None if options.quotes is False else '"'
    rows = []
    for index in range(len(top)):
        reader = csv.reader(top[index:], delimiter=delimiter, quotechar=quote, skipinitialspace=delimiter != " ")
        if filled(fields := next(reader, [])):
            rows.append(Row(line + index, line + index + reader.line_num - 1, fields))
    return rows


class _Parser:
    def __init__(self, names: Sequence[str], delimiter: str, typed_header: str, options: ReadOptions) -> None:
        self._names, self._delimiter, self._options = names, delimiter, options
        # A header typed as "a, b, c" shows that the space belongs to the separator.
        later = typed_header.split(delimiter)[1:]
        is_spaced = bool(later) and all(name.startswith(" ") for name in later)
        # And one that is quoted shows that quotes are no ordinary characters.
        self._doubts_quotes = options.quotes is None and not re.fullmatch(
            _QUOTED, typed_header.split(delimiter)[0].strip()
        )

        separator, lead = re.escape(delimiter), " *" if is_spaced else ""
        if options.quotes is False:
            field, unclosed = f"[^{separator}\n]*", ""
        else:
            field = f'{_QUOTED}|[^"{" " if is_spaced else ""}{separator}\n][^{separator}\n]*|'
            unclosed = "|" + _QUOTED[:-1]
        leading = f"(?:{lead}(?:{field}){separator})*{lead}"
        longest = re2.Options()
        longest.longest_match = True
        self._whole_rows = re2.compile(f"(?:{leading}(?:{field})\n)*".encode(), longest)
        self._begun_row = re2.compile(f"{leading}(?:{field}{unclosed})".encode(), longest)
        self._row = re2.compile(f"\n*{leading}(?:{field})\n".encode(), longest)
        is_native = delimiter.isascii() and not is_spaced
        self._native_delimiter = delimiter if is_native else _UNIT_SEPARATOR
        self._foreign_field = None if is_native else re.compile(f"{lead}({field})(?:{separator}|(\n))")

    def divide(self, text: str) -> tuple[bytes, str, bool]:
        """The whole rows at its start, the rest, and whether more text could make a row of that."""
        last = text.rfind("\n") + 1
        data = text[:last].encode()
        end = self._whole_rows.match(data).end()
        rest = data[end:]
        return data[:end], rest.decode() + text[last:], bool(self._begun_row.fullmatch(rest))

    def parse(self, block: bytes, first_line: int) -> Chunk:
        # The number of fields in each row that has too few or too many, by its text.
        misfits: dict[str, int] = {}

        def on_misfit(row: Any) -> str:
            misfits[row.text] = row.actual_columns
            return "skip"

        places = [str(place) for place in range(len(self._names))]
        # The blank line keeps pyarrow from taking a first value's U+FEFF for a byte-order mark.
        native = b"\n" + (self._native(block.decode()).encode() if self._foreign_field else block)
        table = pyarrow.csv.read_csv(
            pa.BufferReader(native),
            pyarrow.csv.ReadOptions(column_names=places, use_threads=False, block_size=len(native) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=self._native_delimiter,
                quote_char=False if self._options.quotes is False else '"',
                newlines_in_values=True,
                invalid_row_handler=on_misfit,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.large_binary())),
        )
        lines: Sequence[int] = range(first_line, first_line + block.count(b"\n"))
        if len(lines) != table.num_rows:
            lines = list(self._first_lines(block, first_line, misfits))
        columns = [each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in table.columns]
        return named_chunk(*_without_blank_rows(lines, columns), self._names, "line")

    def _native(self, rows: str) -> str:
        if not self._foreign_field:
            return rows
        return self._foreign_field.sub(lambda field: field[1] + (field[2] or _UNIT_SEPARATOR), rows)

    def _first_lines(self, rows: bytes, line: int, misfits: Mapping[str, int]) -> Iterator[int]:
        """Of the rows that pyarrow has kept."""
        for match in self._row.finditer(rows):
            found = match[0].decode()
            typed = found.lstrip("\n")
            line += len(found) - len(typed)
            row = self._native(typed)[:-1]
            breaks = row.count("\n")
            if breaks and self._doubts_quotes:
                self._refuse_swallowed_rows(typed, line, line + breaks)
            if row not in misfits:
                if row:
                    yield line
            elif not self._is_blank(row):
                expected = f"{'--names' if self._options.names else 'the header'} has {len(self._names):,}"
                raise InvalidArgument(f"line {line:,} has {counted(misfits[row], 'field')}, but {expected}")
            line += typed.count("\n")

    def _is_blank(self, row: str) -> bool:
        return all(_BLANK_FIELD.fullmatch(each) for each in row.split(self._native_delimiter))

    def _refuse_swallowed_rows(self, row: str, first_line: int, last_line: int) -> None:
        first, *later = (
            line.count(self._delimiter) == len(self._names) - 1 for line in row.split("\n") if line.strip()
        )
        # A last line alone shows nothing, since it ends with the row's other fields.
        if all(later) and (first or len(later) > 1):
            raise InvalidArgument(
                f"lines {first_line:,} to {last_line:,} are ambiguous: they look like whole rows, but a quote on line "
                f"{first_line:,} makes them one. If they are one row, give --quotes; {_NO_QUOTES}"
            )


def _without_blank_rows(lines: Sequence[int], columns: list[pa.Array]) -> tuple[Sequence[int], list[pa.Array]]:
    blank = pa.repeat(True, len(lines))
    for values in columns:
        blank = pc.and_(blank, pc.equal(pc.binary_length(pc.utf8_ltrim_whitespace(values.view(pa.large_string()))), 0))
        if not blank.true_count:
            return lines, columns
    kept = pc.invert(blank)
    return pa.array(lines, pa.int64()).filter(kept).to_pylist(), [values.filter(kept) for values in columns]
