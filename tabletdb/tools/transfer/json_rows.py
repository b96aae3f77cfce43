"""JSON objects, one on each line or in an array. The standard library parses them: pyarrow rewrites numbers."""

import json
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.tools.transfer import readers
from tabletdb.tools.transfer.readers import Chunk, ReadOptions, refuse_repeated, spelling
from tabletdb.tools.transfer.text import NOT_TEXT, Text

_NOT_SPACE = re.compile(r"\S")
# An error this near to the end of the text may be a word such as -Infinity that goes on after it.
_LONGEST_WORD = 16
_EXPECTED = "each row must be an object with the key in it, on a line of its own or in one array"


class _Number(str):
    """A JSON number, as it was typed."""


class _Cursor:
    def __init__(self, text: Text) -> None:
        self._text = text
        self._decoder = json.JSONDecoder(
            parse_int=_Number, parse_float=_Number, parse_constant=_Number, object_pairs_hook=_object
        )
        self._buffer, self._at = "", 0
        self.line = 1
        self.characters = 0

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._buffer, self._at)):
            self._move_to(len(self._buffer))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found[0]

    def take(self, mark: str) -> bool:
        if is_next := self.peek() == mark:
            self._at += 1
        return is_next

    def skip_lines(self, count: int) -> None:
        self._buffer, self.line = self._text.from_line("", 1, count + 1), count + 1

    def row(self) -> tuple[int, dict[str, bytes | None]]:
        if self.peek() != "{":
            raise self.refusal(_EXPECTED)
        while True:
            try:
                fields, end = self._decoder.raw_decode(self._buffer, self._at)
                "".join(fields).encode()
                row = {name: _value(value) for name, value in fields.items()}
                break
            except json.JSONDecodeError as error:
                is_cut = error.pos > len(self._buffer) - _LONGEST_WORD or error.msg.startswith("Unterminated")
                where = self.line + self._buffer.count("\n", self._at, error.pos)
                place = f"character {error.pos - self._at + 1:,}" if where == self.line else f"line {where:,}"
                cause = f"it is not one whole JSON object ({error.msg.removesuffix(' at')}, at {place})"
            except UnicodeEncodeError:
                is_cut, cause = False, "it has half of a surrogate pair, which is no character"
            except RecursionError:
                is_cut, cause = False, "it is nested too deeply"
            except InvalidArgument as error:
                is_cut, cause = False, str(error)
            if not (is_cut and self._read_more()):
                raise self.refusal(cause)
        if not row:
            raise self.refusal(_EXPECTED)
        line = self.line
        self._move_to(end)
        return line, row

    def refusal(self, cause: str) -> InvalidArgument:
        is_binary = "\0" in self._buffer[self._at : self._at + _LONGEST_WORD]
        return InvalidArgument(f"line {self.line:,}: {NOT_TEXT if is_binary else cause}")

    def _move_to(self, end: int) -> None:
        self.line += self._buffer.count("\n", self._at, end)
        self.characters += end - self._at
        self._at = end

    def _read_more(self) -> bool:
        if self._text.has_ended:
            return False
        self._buffer, self._at = self._text.extended(self._buffer[self._at :], self.line), 0
        return True


def read_json(text: Text, options: ReadOptions) -> Iterator[Chunk]:
    cursor = _Cursor(text)
    cursor.skip_lines(options.skip or 0)
    lines: list[int] = []
    rows: list[dict[str, bytes | None]] = []
    names: dict[str, Any] = {}
    chunk_start = 0

    def chunk() -> Chunk:
        columns = {name: pa.array([row.get(name) for row in rows], pa.large_binary()) for name in names}
        return Chunk(lines, pa.RecordBatch.from_pydict(columns))

    for line, row in _rows(cursor):
        lines.append(line)
        rows.append(row)
        names |= row
        if len(rows) * len(names) > readers.CHUNK_FIELDS or cursor.characters - chunk_start > readers.CHUNK_BYTES:
            yield chunk()
            # The key's columns stay, so that a row without them is named by its line.
            names = {name: None for name in names if any(spelling(part, [name]) for part in options.key)}
            lines, rows, chunk_start = [], [], cursor.characters
    if rows:
        yield chunk()
    elif not chunk_start:
        raise InvalidArgument("it is empty")


def _rows(cursor: _Cursor) -> Iterator[tuple[int, dict[str, bytes | None]]]:
    if not cursor.take("["):
        while cursor.peek():
            yield cursor.row()
        return
    if not cursor.take("]"):
        yield cursor.row()
        while cursor.take(","):
            if cursor.peek() in ("]", ""):
                raise cursor.refusal("the array has a comma with no object after it")
            yield cursor.row()
        if not cursor.take("]"):
            raise cursor.refusal("a comma or the array's closing bracket is missing")
    if cursor.peek():
        raise cursor.refusal("there is more after the array's end")


def _value(value: Any) -> bytes | None:
    return None if value is None else (value if isinstance(value, str) else _json_text(value)).encode()


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        refuse_repeated([name for name, _ in pairs], "an object")
    return fields


def _json_text(value: Any) -> str:
    match value:
        case _Number():
            return value
        case list():
            return f"[{','.join(map(_json_text, value))}]"
        case dict():
            return "{" + ",".join(f"{_json_text(name)}:{_json_text(each)}" for name, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
