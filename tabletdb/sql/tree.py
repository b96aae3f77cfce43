"""A checked query. Every expression has a type, and names are gone: a column's name stands for its expression."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.sql_types import BYTES, SqlType

# Of one expression, with the views and aliases that it names written out.
MOST_TERMS, DEEPEST_EXPRESSION = 20_000, 100
_MOST_REPEATED_TERMS = 8
# The time that DuckDB takes doubles with each lambda that lies in another.
_DEEPEST_LAMBDA = 8


class Form(Enum):
    """What an expression's `value` is."""

    # The plain value, with a tuple for an array.
    LITERAL = auto()
    # The name.
    PARAMETER = auto()
    # The name that it has in DuckDB's text.
    VARIABLE = auto()
    # The plan's Input.
    FAMILY = auto()
    # A Function of `arguments`.
    CALL = auto()
    AGGREGATE = auto()
    # The names of its variables. Its one argument is its body, whose type it has.
    LAMBDA = auto()


class Function(NamedTuple):
    name: str
    # DuckDB's text, with {0}, {1} and so on for the arguments.
    template: str
    # The function in Python that it calls, if any.
    python: str = ""


@dataclass(frozen=True)
class Expr:
    form: Form
    type: SqlType
    value: Any
    arguments: tuple["Expr", ...] = ()
    terms: int = field(init=False, compare=False)
    depth: int = field(init=False, compare=False)
    lambdas: int = field(init=False, compare=False)
    # The variables and families that it depends on. An aggregate depends on "*".
    free: frozenset[Any] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        terms = 1 + sum(argument.terms for argument in self.arguments)
        depth = 1 + max((argument.depth for argument in self.arguments), default=0)
        if terms > MOST_TERMS or depth > DEEPEST_EXPRESSION:
            limits = f"{MOST_TERMS:,} terms, {DEEPEST_EXPRESSION} deep"
            raise InvalidArgument(f"the expression is too large once it is written out: the limits are {limits}")
        lambdas = (self.form is Form.LAMBDA) + max((argument.lambdas for argument in self.arguments), default=0)
        if lambdas > _DEEPEST_LAMBDA:
            raise InvalidArgument(f"lambdas, or CASEs of long expressions, lie over {_DEEPEST_LAMBDA} deep")
        free = frozenset().union(*(argument.free for argument in self.arguments))
        if self.form in (Form.VARIABLE, Form.FAMILY, Form.AGGREGATE):
            free |= {"*" if self.form is Form.AGGREGATE else self.value}
        elif self.form is Form.LAMBDA:
            free -= {*self.value}
        self.__dict__.update(terms=terms, depth=depth, lambdas=lambdas, free=free)

    @property
    def is_constant(self) -> bool:
        return not self.free

    @property
    def has_aggregate(self) -> bool:
        return "*" in self.free

    @property
    def is_null(self) -> bool:
        return self.form is Form.LITERAL and self.value is None

    @property
    def function(self) -> str:
        return str(self.value.name) if self.form is Form.CALL else ""

    def parts(self) -> Iterator["Expr"]:
        yield self
        for argument in self.arguments:
            yield from argument.parts()

    def rewritten(self, substitute: Callable[["Expr"], "Expr | None"]) -> "Expr":
        """From the top down, wherever `substitute` gives another."""
        if other := substitute(self):
            return other
        arguments = tuple(argument.rewritten(substitute) for argument in self.arguments)
        return replace(self, arguments=arguments) if arguments else self


def literal(of: SqlType, value: Any) -> Expr:
    return Expr(Form.LITERAL, of, value)


def variable(of: SqlType, name: str) -> Expr:
    return Expr(Form.VARIABLE, of, name)


def call(name: str, of: SqlType, template: str, *arguments: Expr) -> Expr:
    return Expr(Form.CALL, of, Function(name, template), arguments)


def fixed(expr: Expr) -> Expr:
    """It keeps its type, which a literal or a parameter need not."""
    return call("CAST", expr.type, "{0}", expr) if expr.form in (Form.LITERAL, Form.PARAMETER) else expr


def shared(value: Expr, body_of: Callable[[Expr], Expr]) -> Expr:
    """For a body that uses the value several times. A large one is computed once."""
    if value.terms <= _MOST_REPEATED_TERMS:
        return body_of(value)
    body = body_of(variable(value.type, "s"))
    return call(
        "SHARED", body.type, "list_transform([{0}], {1})[1]", value, Expr(Form.LAMBDA, body.type, ("s",), (body,))
    )


def placeholders(count: int) -> list[str]:
    return [f"{{{place}}}" for place in range(count)]


KEY = variable(BYTES, "k")


class Named(NamedTuple):
    # Empty for a column that has none.
    name: str
    expr: Expr
    # The alias that may stand before it.
    source: str = ""
    # `*` gives it.
    is_listed: bool = True


class SortKey(NamedTuple):
    expr: Expr
    is_descending: bool
    has_nulls_first: bool


def ordering(keys: Sequence[SortKey], texts: Sequence[str]) -> str:
    """DuckDB's text for them, given their expressions'. It would put NaN above every number, rather than below."""
    terms = []
    for key, text in zip(keys, texts, strict=True):
        direction = f"{'DESC' if key.is_descending else 'ASC'} NULLS {'FIRST' if key.has_nulls_first else 'LAST'}"
        terms += [f"NOT isnan({text}) {direction}"] * key.expr.type.is_float + [f"{text} {direction}"]
    return ", ".join(terms)


class Scan(NamedTuple):
    table: str
    has_history: bool
    arguments: tuple[tuple[str, Expr], ...]


class Filter(NamedTuple):
    condition: Expr


class Unnest(NamedTuple):
    array: Expr
    element: str
    offset: str
    # A row whose array is empty stays, with NULLs.
    is_outer: bool


class Group(NamedTuple):
    """Only these variables are left after it."""

    keys: tuple[tuple[str, Expr], ...]
    aggregates: tuple[tuple[str, Expr], ...]


class Limit(NamedTuple):
    order: tuple[SortKey, ...]
    rows: Expr
    offset: Expr | None


Stage = Filter | Unnest | Group | Limit


class Query(NamedTuple):
    """The scan's rows, or else one empty row, pass through the stages. Then they are sorted and give the columns."""

    scan: Scan | None
    stages: tuple[Stage, ...]
    order: tuple[SortKey, ...]
    columns: tuple[Named, ...]
