"""A checked query to DuckDB's text. Every word of it comes from this package, and every value is a parameter."""

import itertools
from collections.abc import Sequence

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.sql_types import Kind, SqlType
from tabletdb.sql.plan import Input, Operand, Statement
from tabletdb.sql.tree import Expr, Filter, Form, Group, Limit, Query, SortKey, Stage, Unnest, ordering

_SCALARS = {
    Kind.BYTES: "BLOB",
    Kind.STRING: "VARCHAR",
    Kind.INT64: "BIGINT",
    Kind.FLOAT32: "FLOAT",
    Kind.FLOAT64: "DOUBLE",
    Kind.BOOL: "BOOLEAN",
    Kind.TIMESTAMP: "BIGINT",
    Kind.DATE: "BIGINT",
}
# A longer argument that a template repeats is computed once, or the text would grow exponentially with nesting.
_LONGEST_REPEATED = 100
_LONGEST_TEXT = 2 * MIB


def duckdb_type(of: SqlType) -> str:
    members = [duckdb_type(member) for member in of.members]
    if of.kind is Kind.STRUCT:
        return f"STRUCT({', '.join(f'f{place} {member}' for place, member in enumerate(members))})"
    return _SCALARS.get(of.kind) or (f"{members[0]}[]" if of.kind is Kind.ARRAY else f"MAP({', '.join(members)})")


def operand_of(expr: Expr) -> Operand | None:
    if expr.form is Form.LITERAL:
        return Operand(expr.type, literal=expr.value)
    return Operand(expr.type, expr.value) if expr.form is Form.PARAMETER else None


def input_of(expr: Expr) -> Input | None:
    """For a family, or a column of one that is the same for every row."""
    if expr.function == "[]" and expr.arguments[0].form is Form.FAMILY and (qualifier := operand_of(expr.arguments[1])):
        column: Input = expr.arguments[0].value._replace(qualifier=qualifier)
        return column
    return expr.value if expr.form is Form.FAMILY else None


def statement_of(query: Query) -> Statement:
    return _Writer().statement(query)


class _Writer:
    def __init__(self) -> None:
        self._operands: dict[str, tuple[int, Operand]] = {}
        self._inputs: dict[Input, int] = {}
        self._functions: set[str] = set()
        self._numbers = itertools.count()
        self._room = _LONGEST_TEXT

    def statement(self, query: Query) -> Statement:
        rows = "input" if query.scan else "(SELECT 1)"
        for stage in query.stages:
            rows = f"({self._stage(stage, rows)})"
        columns = ", ".join(f"{self._text(column.expr)} AS r{place}" for place, column in enumerate(query.columns))
        text = f"SELECT {columns} FROM {rows}{self._order(query.order)}"
        operands = tuple(operand for _, operand in self._operands.values())
        types = tuple(column.expr.type for column in query.columns)
        return Statement(text, operands, frozenset(self._functions), tuple(self._inputs), types)

    def _stage(self, stage: Stage, rows: str) -> str:
        match stage:
            case Filter(condition):
                return f"SELECT * FROM {rows} WHERE {self._text(condition)}"
            case Unnest(array, element, offset, is_outer):
                elements, offsets = "a", "range(len(a))"
                if is_outer:
                    elements, offsets = (
                        f"CASE WHEN len(a) > 0 THEN {each} ELSE [NULL] END" for each in (elements, offsets)
                    )
                unnested = f"unnest({elements}) AS {element}, unnest({offsets}) AS {offset}"
                return f"SELECT * EXCLUDE (a), {unnested} FROM (SELECT *, {self._text(array)} AS a FROM {rows})"
            case Group(keys, aggregates):
                columns = (
                    ", ".join(f"{self._text(expr)} AS {name}" for name, expr in (*keys, *aggregates)) or "count(*)"
                )
                places = ", ".join(str(place + 1) for place in range(len(keys)))
                return f"SELECT {columns} FROM {rows}" + f" GROUP BY {places}" * bool(keys)
            case Limit(order, count, offset):
                skipped = f" OFFSET {self._count(offset)}" if offset else ""
                return f"SELECT * FROM {rows}{self._order(order)} LIMIT {self._count(count)}{skipped}"

    def _count(self, count: Expr) -> str:
        text = self._text(count)
        # DuckDB takes NULL for no limit, and refuses the largest numbers.
        return f"(CASE WHEN {text} >= 0 THEN least({text}, {1 << 61}) ELSE -1 END)"

    def _order(self, keys: Sequence[SortKey]) -> str:
        keys = [key for key in keys if not key.expr.is_constant]
        return f" ORDER BY {ordering(keys, [self._text(key.expr) for key in keys])}" if keys else ""

    def _text(self, expr: Expr) -> str:
        if expr.form is Form.VARIABLE:
            return str(expr.value)
        if read := input_of(expr):
            return f"c{self._inputs.setdefault(read, len(self._inputs))}"
        if expr.form is Form.LAMBDA:
            return f"lambda {', '.join(expr.value)}: {self._text(expr.arguments[0])}"
        if operand := operand_of(expr):
            # By its repr, since 0.0 equals -0.0.
            number, _ = self._operands.setdefault(repr(operand), (len(self._operands) + 1, operand))
            return f"CAST(${number} AS {duckdb_type(expr.type)})"
        return self._call(expr)

    def _call(self, expr: Expr) -> str:
        _, template, python = expr.value
        self._functions |= {python} - {""}
        texts, start, end = [self._text(argument) for argument in expr.arguments], "", ""
        costly = [at for at, text in enumerate(texts) if len(text) > _LONGEST_REPEATED or "py" in text]
        if expr.form is Form.CALL and any(template.count(f"{{{at}}}") > 1 for at in costly):
            name, costly = f"b{next(self._numbers)}", [at for at in costly if not texts[at].startswith("lambda")]
            members = ", ".join(f"f{at} := {texts[at]}" for at in costly)
            start, end = f"list_transform([struct_pack({members})], lambda {name}: ", ")[1]"
            for at in costly:
                texts[at] = f"struct_extract({name}, 'f{at}')"
        self._room -= len(template) + 20
        if self._room < 0:
            raise InvalidArgument("line 1, column 1: the query is too large once its views and aliases are written out")
        body = template.format(*(text if text.startswith("lambda") else f"({text})" for text in texts))
        return f"CAST({start}{body}{end} AS {duckdb_type(expr.type)})"
