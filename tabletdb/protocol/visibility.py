"""A cell's visibility is an expression over labels, in Accumulo's grammar: `staff&(eu|"audit team")`."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple, NoReturn

from google.protobuf.unknown_fields import UnknownFieldSet

from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import InvalidArgument, PermissionDenied
from tabletdb.protocol.limits import MAX_LABELS, MAX_VISIBILITY_BYTES, MAX_VISIBILITY_NESTING, check_size

# Bigtable's Mutation and CellChunk have no field for a visibility, so it travels under a number that they leave free.
VISIBILITY_FIELD = 1000

_BARE = re.compile(r"[-_.:/a-zA-Z0-9]+")
_QUOTED = re.compile(r'"((?:[^"\\\x00-\x1f\x7f]|\\["\\])*)')
_LABEL = re.compile(r"[^\x00-\x1f\x7f]+")
_REMEMBERED = 1024


class _Junction(NamedTuple):
    needs_all: bool
    terms: tuple["_Junction | str", ...]


class Labels:
    """Those that a token holds."""

    def __init__(self, labels: Iterable[str]) -> None:
        self.held = frozenset(labels)
        self._verdicts: dict[bytes, bool] = {}

    def satisfy(self, visibility: bytes) -> bool:
        if (verdict := self._verdicts.get(visibility)) is None:
            if len(self._verdicts) >= _REMEMBERED:
                self._verdicts.clear()
            verdict = self._verdicts[visibility] = self._holds(_parsed(visibility))
        return verdict

    def _holds(self, term: _Junction | str) -> bool:
        if isinstance(term, str):
            return term in self.held
        return (all if term.needs_all else any)(map(self._holds, term.terms))


def check_visibility(visibility: bytes, writer: Labels | None = None) -> None:
    """It must be well formed, and a writer that has labels must satisfy it."""
    _parsed(visibility)
    if writer and not writer.satisfy(visibility):
        raise PermissionDenied(
            f"the token's labels do not satisfy the visibility {visibility.decode()!r}: "
            "it may not write a cell that it could not read"
        )


def check_labels(labels: Collection[str]) -> None:
    if len(labels) > MAX_LABELS:
        raise InvalidArgument(f"the token has {len(labels):,} labels; the limit is {MAX_LABELS:,}")
    for label in labels:
        check_size("a label", len(label.encode()), MAX_VISIBILITY_BYTES)
        if not _LABEL.fullmatch(label):
            raise InvalidArgument(f"label {label[:80]!r} is not valid: it is empty or has a control character")


def visibility_of(message: Message) -> bytes:
    """Of a Mutation or a CellChunk."""
    visibility = b""
    fields: Message = UnknownFieldSet(message)
    for field in fields:
        if field.field_number == VISIBILITY_FIELD and not isinstance(visibility := field.data, bytes):
            raise InvalidArgument(f"field {VISIBILITY_FIELD}, the visibility, must hold bytes")
    return visibility


@lru_cache(maxsize=_REMEMBERED)
def _parsed(visibility: bytes) -> _Junction:
    check_size("the visibility", len(visibility), MAX_VISIBILITY_BYTES)
    try:
        text = visibility.decode()
    except UnicodeDecodeError as error:
        raise InvalidArgument(f"the visibility is not UTF-8, at byte {error.start + 1}") from None
    return _Parser(text).whole() if text else _Junction(True, ())


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def whole(self) -> _Junction:
        junction = self._junction(0)
        if self._next():
            self._fail("it has no '(' to close" if self._next() == ")" else "expected '&' or '|'")
        return junction

    def _junction(self, depth: int) -> _Junction:
        terms, operator = [self._term(depth)], self._next()
        while self._next() in ("&", "|"):
            if self._next() != operator:
                self._fail("'&' and '|' need parentheses to be mixed")
            self._at += 1
            terms.append(self._term(depth))
        return _Junction(operator == "&", tuple(terms))

    def _term(self, depth: int) -> _Junction | str:
        if bare := _BARE.match(self._text, self._at):
            self._at = bare.end()
            return bare[0]
        if quoted := _QUOTED.match(self._text, self._at):
            self._at = quoted.end()
            if not quoted[1] and self._next() == '"':
                self._fail("a label cannot be empty")
            self._take('"', 'expected the closing quote; only \\" and \\\\ are escapes')
            return re.sub(r"\\(.)", r"\1", quoted[1])
        if depth == MAX_VISIBILITY_NESTING and self._next() == "(":
            self._fail(f"the limit is {MAX_VISIBILITY_NESTING} nested parentheses")
        self._take("(", "expected a label or '('; quote a label that has more than letters, digits and _-.:/")
        junction = self._junction(depth + 1)
        self._take(")", "expected '&', '|' or ')'")
        return junction

    def _next(self) -> str:
        return self._text[self._at : self._at + 1]

    def _take(self, character: str, otherwise: str) -> None:
        if self._next() != character:
            self._fail(otherwise)
        self._at += 1

    def _fail(self, cause: str) -> NoReturn:
        place = f"character {self._at + 1}" if self._next() else "its end"
        raise InvalidArgument(f"the visibility {self._text!r} is malformed at {place}: {cause}")
