"""A sheet of an Excel workbook, with each value as it would have been typed. openpyxl reads it row by row."""

import re
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import IO, Any

import openpyxl
import pyarrow as pa
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.styles.numbers import is_datetime

from tabletdb.client.arrow.text import as_text
from tabletdb.protocol.errors import InvalidArgument, TabletDBError
from tabletdb.tools.transfer import readers
from tabletdb.tools.transfer.headers import ROWS_SEARCHED, Row, accept, filled, find_header, named_chunk, no_header
from tabletdb.tools.transfer.readers import Chunk, Findings, ReadOptions

_MAX_ROWS = 1_048_576
_ZEROS = re.compile(r"(?:#,##)?(0+)(?:\.(0+))?")


def read_workbook(file: IO[bytes], options: ReadOptions, findings: Findings) -> Iterator[Chunk]:
    rows = (row for row in _rows(file, options.sheet) if row.first_line > (options.skip or 0))
    top = list(islice(rows, ROWS_SEARCHED))
    header = find_header(top, options)
    if header is None:
        raise no_header(top, options)
    names = accept(header, findings, "row")
    some: list[Row] = []
    characters = 0
    for row in chain(top, rows):
        if row.first_line <= header.last_line:
            continue
        if len(row.fields) > len(names):
            raise InvalidArgument(f"row {row.first_line:,} has a value in column {len(row.fields)}, which has no name")
        some.append(row)
        characters += sum(map(len, row.fields))
        if len(some) * len(names) > readers.CHUNK_FIELDS or characters > readers.CHUNK_BYTES:
            yield _transposed(some, names)
            some, characters = [], 0
    yield _transposed(some, names)


def _transposed(rows: Sequence[Row], names: Sequence[str]) -> Chunk:
    columns = [
        pa.array([row.fields[place] if place < len(row.fields) else "" for row in rows], pa.large_binary())
        for place in range(len(names))
    ]
    return named_chunk([row.first_line for row in rows], columns, names, "row")


def _rows(file: IO[bytes], sheet_name: str | None) -> Iterator[Row]:
    """Those that are not blank, each up to its last value."""
    # They are about styles and extensions, which hold no values.
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        with _opened(file, data_only=True) as workbook:
            sheet = _chosen_sheet(workbook, sheet_name)
            with closing(_formula_rows(file, sheet.title)) as formulas:
                yield from _sheet_rows(sheet, formulas)
    except TabletDBError:
        raise
    except Exception as error:
        # openpyxl has no error of its own for a damaged file.
        raise InvalidArgument(
            f"it is not a whole .xlsx workbook, or it has a password ({str(error)[:200] or type(error).__name__})"
        ) from None


def _opened(file: IO[bytes], *, data_only: bool) -> Any:
    return closing(openpyxl.load_workbook(file, read_only=True, data_only=data_only, keep_links=False))


def _formula_rows(file: IO[bytes], title: str) -> Generator[tuple[int, Any], None, None]:
    """openpyxl gives either formulas or their results. This second reading goes only as far as it is asked to."""
    with _opened(file, data_only=False) as workbook:
        yield from _numbered_rows(workbook[title])


def _chosen_sheet(workbook: Any, name: str | None) -> Any:
    sheets = workbook.worksheets
    if name is None:
        sheets = [each for each in sheets if each.sheet_state == "visible" and _has_values(each)] or sheets[:1]
        chosen, complaint = sheets, "it has several sheets"
    else:
        chosen = [each for each in sheets if each.title.casefold() == name.casefold()]
        complaint = f"it has no sheet {name[:40]!r}"
    if len(chosen) != 1:
        raise InvalidArgument(f"{complaint}: give --sheet one of {', '.join(repr(each.title) for each in sheets[:30])}")
    return chosen[0]


def _has_values(sheet: Any) -> bool:
    return any(cell.value is not None for _, cells in _numbered_rows(sheet) for cell in cells)


def _numbered_rows(sheet: Any) -> Iterator[tuple[int, Any]]:
    # Many programs state a sheet's size wrongly.
    sheet.reset_dimensions()
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > _MAX_ROWS:
            raise InvalidArgument(f"it goes past Excel's limit of {_MAX_ROWS:,} rows")
        yield number, cells


def _sheet_rows(sheet: Any, formulas: Iterator[tuple[int, Any]]) -> Iterator[Row]:
    for number, cells in _numbered_rows(sheet):
        # Such a cell has only a style, or is a formula that was never calculated.
        if bare := [cell for cell in cells if cell is not EMPTY_CELL and cell.value is None and cell.data_type == "n"]:
            typed = next(row for its_number, row in formulas if its_number == number)
            if lost := next((cell for cell in bare if typed[cell.column - 1].data_type == "f"), None):
                raise InvalidArgument(
                    f"cell {lost.coordinate} has a formula but not its result: save the file from a spreadsheet"
                )
        fields = ["" if cell.value is None else as_typed(cell.value, cell.number_format) for cell in cells]
        if filled(fields):
            while not fields[-1].strip():
                fields.pop()
            yield Row(number, number, fields)


def as_typed(value: Any, number_format: str) -> str:
    match value:
        case bool():
            return "TRUE" if value else "FALSE"
        case int() | float():
            return _number(value, number_format)
        case datetime() if value.time() == time() and is_datetime(number_format.lower()) == "date":
            return value.date().isoformat()
        case datetime():
            return str(as_text(pa.array([value]))[0])
        case date() | time():
            return value.isoformat()
        case timedelta():
            minutes, rest = divmod(abs(value), timedelta(minutes=1))
            fraction = f".{rest.microseconds:06}" if rest.microseconds else ""
            return f"{'-' * (value < timedelta())}{minutes // 60}:{minutes % 60:02}:{rest.seconds:02}{fraction}"
    # Excel writes a control character as _xNNNN_, which openpyxl leaves.
    return re.sub("_x00([01][0-9A-F])_", lambda code: chr(int(code[1], 16)), str(value)).replace("\r\n", "\n")


def _number(value: float, number_format: str) -> str:
    """With the zeros that its format adds, as in 007 and 1.50, but never rounded."""
    whole, _, fraction = format(Decimal(repr(abs(value))), "f").partition(".")
    fraction = fraction.rstrip("0")
    if zeros := _ZEROS.fullmatch(number_format):
        whole, fraction = whole.zfill(len(zeros[1])), fraction.ljust(len(zeros[2] or ""), "0")
    return "-" * (value < 0) + whole + (fraction and f".{fraction}")
