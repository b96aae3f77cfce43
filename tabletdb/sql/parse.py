"""A query's text to sqlglot's syntax tree, and errors that say where in the text they lie."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from sqlglot import ParseError, TokenError, TokenType, exp
from sqlglot.dialects.bigquery import BigQuery
from sqlglot.parsers.bigquery import BigQueryParser
from sqlglot.tokenizer_core import Token

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import MAX_QUERY_NESTING
from tabletdb.sql.grammar import Grammar, is_keyword

Node = exp.Expr

_OPENING = {TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE}
_CLOSING = {TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END}
_TEXTS = {TokenType.STRING, TokenType.BYTE_STRING, TokenType.RAW_STRING}
# sqlglot takes these from other dialects, or turns them into something else.
_REFUSED = {
    TokenType.PIPE_GT: "pipe syntax is not supported",
    TokenType.DCOLON: "`::` is not supported: use CAST",
    TokenType.COLON: "`:` is not valid here: a column is written family['qualifier']",
    TokenType.MOD: "`%` is not supported: use MOD",
}
_QUOTED = re.compile(r"""([bBrR]*)('''|\"\"\"|'|")(.*)\2""", re.DOTALL)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_SIMPLE_ESCAPES = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))

# It warns of what we refuse anyway.
logging.getLogger("sqlglot").disabled = True


class LocatedError(InvalidArgument):
    """Its message begins with a line and a column."""


class Plus(exp.Unary):
    """sqlglot would drop it, whatever its operand's type."""


class _GoogleSql(BigQuery):
    class Tokenizer(BigQuery.Tokenizer):
        KEYWORDS: ClassVar = {
            **{word: kind for word, kind in BigQuery.Tokenizer.KEYWORDS.items() if is_keyword(word)},
            "FLOAT32": TokenType.FLOAT,
        }
        RAW_STRINGS: ClassVar = [
            (prefix + quote, quote)
            for prefix in ("r", "R", "rb", "rB", "Rb", "RB", "br", "bR", "Br", "BR")
            for quote in ("'", '"', "'''", '"""')
        ]

    class Parser(BigQueryParser):
        """Leaves every function as its name and arguments, since sqlglot's own nodes rename and reorder them."""

        FUNCTIONS: ClassVar = {}
        FUNCTION_PARSERS: ClassVar = {
            **{name: BigQueryParser.FUNCTION_PARSERS[name] for name in ("CAST", "SAFE_CAST")},
            "EXTRACT": lambda self: self._parse_date_field(),
        }
        UNARY_PARSERS: ClassVar = {
            **BigQueryParser.UNARY_PARSERS,
            TokenType.PLUS: lambda self: Plus(this=self._parse_unary()),
        }
        NO_PAREN_FUNCTION_PARSERS: ClassVar = {"CASE": BigQueryParser.NO_PAREN_FUNCTION_PARSERS["CASE"]}

        def _parse_types(self, check_func: bool = False, *arguments: Any, **options: Any) -> Node | None:
            # Trying DATE(…) as a type first would parse its arguments twice, and so take time exponential in nesting.
            if check_func and self._next and self._next.token_type in (TokenType.L_PAREN, TokenType.L_BRACKET):
                return None
            return super()._parse_types(check_func, *arguments, **options)

        def _parse_date_field(self) -> exp.Extract:
            part = ""
            while self._curr and not self._match(TokenType.FROM):
                part += self._curr.text
                self._advance()
            return exp.Extract(this=exp.var(part), expression=self._parse_disjunction())

        def _parse_unary(self) -> Node | None:
            start, node = self._curr, super()._parse_unary()
            return node and node.update_positions(start)

        def _parse_parameter(self) -> exp.Parameter:
            start = self._prev
            return super()._parse_parameter().update_positions(start)

        def _parse_table_parts(self, *arguments: Any, **options: Any) -> Any:
            # A table's id may hold dots, at which sqlglot would divide it.
            if self._next.token_type != TokenType.L_PAREN and self._match(TokenType.IDENTIFIER):
                return exp.Table(this=exp.to_identifier(self._prev.text, True).update_positions(self._prev))
            return super()._parse_table_parts(*arguments, **options)


class Text:
    """A query's, or a view's."""

    def __init__(self, text: str) -> None:
        self._text = text

    def parse(self, *, is_condition: bool = False) -> Node:
        dialect = _GoogleSql()
        tokens = self._tokens(dialect)
        while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
            tokens.pop()
        self._check(tokens)
        if not is_condition and tokens[0].token_type not in (TokenType.SELECT, TokenType.L_PAREN):
            word = tokens[0].text[:40].upper()
            raise self._error_at(tokens[0].start, f"{word} is not supported: a query begins with SELECT")
        parser = dialect.parser()
        try:
            if misfit := Grammar(self._text).misfit("expression" if is_condition else "query"):
                raise self._error_at(*misfit)
            [node] = (
                parser.parse_into(exp.Condition, tokens, self._text)
                if is_condition
                else parser.parse(tokens, self._text)
            )
        except (ParseError, RecursionError) as error:
            if isinstance(error, ParseError) and not isinstance(error.__cause__, RecursionError):
                raise self._syntax_error(error, tokens) from None
            raise self._error_at(0, "the query is nested too deeply") from None
        if node is None:
            raise self._error_at(0, "syntax error: an expression is missing")
        return node

    @contextmanager
    def at(self, node: Node) -> Iterator[None]:
        """Gives an InvalidArgument this place, unless it has one."""
        try:
            yield
        except LocatedError:
            raise
        except InvalidArgument as error:
            raise self._error_at(_start_of(node), str(error)) from None

    def _tokens(self, dialect: _GoogleSql) -> list[Token]:
        tokenizer = dialect.tokenizer()
        try:
            return tokenizer.tokenize(self._text)
        except TokenError:
            rest = self._text[tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0 :].lstrip()
            cause = "syntax error: a quote or a comment is not closed, or holds a bad escape"
            raise self._error_at(len(self._text) - len(rest), cause) from None

    def _check(self, tokens: list[Token]) -> None:
        if not tokens:
            raise self._error_at(0, "the query is empty")
        depth = 0
        for token in tokens:
            kind = token.token_type
            depth += (kind in _OPENING) - (kind in _CLOSING)
            try:
                if depth > MAX_QUERY_NESTING:
                    raise InvalidArgument(f"the query is nested too deeply; the limit is {MAX_QUERY_NESTING} levels")
                if kind in _REFUSED or kind is TokenType.SEMICOLON:
                    raise InvalidArgument(_REFUSED.get(kind, "only one statement may be given"))
                if kind in _TEXTS:
                    token.token_type, token.text = _unquoted(self._text[token.start : token.end + 1])
            except InvalidArgument as error:
                raise self._error_at(token.start, str(error)) from None

    def _syntax_error(self, error: ParseError, tokens: list[Token]) -> InvalidArgument:
        facts = error.errors[0] if error.errors else {}
        token = next((t for t in tokens if (t.line, t.col) == (facts.get("line"), facts.get("col"))), tokens[-1])
        # Its other descriptions speak of its own classes.
        expected = re.match(r"Expect(?:ing|ed) ([^<]*?)(?: but got.*)?$", facts.get("description") or "", re.DOTALL)
        near = self._text[token.start : token.end + 1][:40]
        return self._error_at(
            token.start, f"syntax error at {near!r}" + (f": expected {expected[1]}" if expected else "")
        )

    def _error_at(self, offset: int, cause: str) -> LocatedError:
        line, column = self._text.count("\n", 0, offset) + 1, offset - self._text.rfind("\n", 0, offset)
        return LocatedError(f"line {line}, column {column}: {cause}")


def only(node: Node, *understood: str) -> None:
    """Refuse whatever else sqlglot found in a node."""
    for name, value in node.args.items():
        if name not in understood and value is not None and value is not False and value != []:
            raise unsupported(value[0] if isinstance(value, list) else value, name)


def unsupported(node: object, name: str = "") -> InvalidArgument:
    kind = type(node).__name__ if isinstance(node, Node) and not isinstance(node, exp.Identifier | exp.Var) else name
    if isinstance(node, exp.Query) and not isinstance(node, exp.SetOperation):
        return InvalidArgument("a subquery is not supported here: it may only stand in FROM")
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", kind or type(node).__name__).upper().strip()
    return InvalidArgument(f"{'a window function (OVER)' if words == 'WINDOW' else words} is not supported")


def _start_of(node: Node | None) -> int:
    while node:
        if starts := [start for part in node.walk() if (start := part.meta_get("start")) is not None]:
            return int(min(starts))
        node = node.parent
    return 0


def _unquoted(source: str) -> tuple[TokenType, str]:
    """Bytes are given as Latin-1. sqlglot's own reading cannot tell b'é' from b'\\xe9', and drops bad escapes."""
    if not (quoted := _QUOTED.fullmatch(source)):
        raise InvalidArgument("this kind of string is not supported")
    prefix, body = quoted[1].lower(), quoted[3]
    is_bytes = "b" in prefix

    def unescaped(escape: re.Match[str]) -> str:
        code = escape[1]
        if code in _SIMPLE_ESCAPES:
            return _SIMPLE_ESCAPES[code]
        if len(code) > 1 and not (is_bytes and code[0] in "uU"):
            number = int(code, 8) if code[0].isdigit() else int(code[1:], 16)
            if number < 0xD800 or 0xE000 <= number < 0x110000:
                return chr(number)
        raise InvalidArgument(
            f"syntax error: \\{code} is no escape; write \\\\ for a backslash, or r'…' for a raw string"
        )

    if is_bytes:
        body = body.encode().decode("latin-1")
    return TokenType.BYTE_STRING if is_bytes else TokenType.STRING, body if "r" in prefix else _ESCAPE.sub(
        unescaped, body
    )
