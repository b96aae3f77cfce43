"""A checked query, ready to run: what to read, and what DuckDB makes of that."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from tabletdb.protocol.sql_types import BYTES, INT64, TIMESTAMP, Column, SqlType, array_of, map_of, struct_of

# By name: a query's parameters, `NOW`, and its constants once they have been computed.
Values = dict[str, Any]
NOW = "$now"


class Operand(NamedTuple):
    """A value that is the same for every row: one of the query's `Values` if it has a name, or else a literal."""

    type: SqlType
    name: str = ""
    literal: Any = None

    def among(self, values: Values) -> Any:
        return values[self.name] if self.name else self.literal


class Input(NamedTuple):
    """One column of a family, or with no qualifier the whole family as a map."""

    family: str
    qualifier: Operand | None
    has_history: bool
    is_numeric: bool

    @property
    def type(self) -> SqlType:
        cell = INT64 if self.is_numeric else BYTES
        column = array_of(struct_of(timestamp=TIMESTAMP, value=cell)) if self.has_history else cell
        return column if self.qualifier else map_of(BYTES, column)


class Relation(Enum):
    EQUAL = auto()
    BELOW = auto()
    ABOVE = auto()
    IN = auto()
    STARTS_WITH = auto()
    LIKE = auto()
    # The operand is the first field of the row key's schema.
    FIRST_FIELD = auto()
    IS_NULL = auto()


class Test(NamedTuple):
    """Of a column's newest value, or with no column of the row key."""

    column: Input | None
    relation: Relation
    operand: Operand | None
    is_negated: bool


class AllOf(NamedTuple):
    members: tuple["Predicate", ...]


class AnyOf(NamedTuple):
    members: tuple["Predicate", ...]


# None stands for a part that only DuckDB can decide.
Predicate = Test | AllOf | AnyOf | None


class Read(NamedTuple):
    table: str
    inputs: tuple[Input, ...]
    # Every row that the query keeps passes it.
    predicate: Predicate
    has_history: bool
    # The table's arguments about time, and `latest_n`.
    arguments: tuple[tuple[str, Operand], ...]
    reverse: bool


class Statement(NamedTuple):
    """For DuckDB. Its text holds nothing that a user wrote. It reads `input`: the key `k`, then `c0`, `c1`…"""

    text: str
    # Its $1, $2 and so on.
    operands: tuple[Operand, ...]
    # The functions in Python that it calls.
    functions: frozenset[str]
    inputs: tuple[Input, ...]
    types: tuple[SqlType, ...]


class Plan(NamedTuple):
    columns: tuple[Column, ...]
    statement: Statement
    read: Read | None
    # Its one row gives the values "$0", "$1" and so on.
    constants: Statement | None
    # Each page can be answered on its own, and in key order. So the query can be resumed at a row key.
    is_by_page: bool
    # They come after the statement.
    limit: Operand | None
    offset: Operand | None
    # Each row that passes the predicate gives one row of the result.
    keeps_rows: bool
    # If those are only the key, 0, and inputs, from 1: which.
    projection: tuple[int, ...] | None


class View(NamedTuple):
    query: str


# What a name in FROM stands for: a serialized Table with the families that the caller may read, or a view.
Source = bytes | View


class Request(NamedTuple):
    """For a plan. The answer is a Plan, or else the name of a source that is needed first."""

    text: str
    parameters: tuple[Column, ...]
    sources: Mapping[str, Source]
    # The text is a condition on rows of the only source, and the plan selects their keys.
    is_condition: bool = False


def bound_inputs(inputs: tuple[Input, ...], values: Values) -> list[tuple[bytes, bytes | None, bool, bool]]:
    """As `columns_of` takes them. A NULL qualifier names no column, and no family has an empty name."""
    bound: list[tuple[bytes, bytes | None, bool, bool]] = []
    for family, operand, has_history, is_numeric in inputs:
        qualifier = operand.among(values) if operand else None
        is_null = operand is not None and qualifier is None
        bound.append((b"", b"", False, False) if is_null else (family.encode(), qualifier, has_history, is_numeric))
    return bound
