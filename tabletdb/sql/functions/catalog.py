"""Each function's signatures, and the choice among them for given arguments.

A signature reads "BYTES, INT64? -> BYTES". A parameter with ? may be left out. TEXT stands for STRING throughout and
again for BYTES, and FLOAT likewise for both sizes. T is any one type, and S any that has an order.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.sql_types import (
    BYTES,
    DATE,
    FLOAT32,
    FLOAT64,
    INT64,
    STRING,
    TIMESTAMP,
    Kind,
    SqlType,
    array_of,
    map_of,
    struct_of,
)
from tabletdb.sql.tree import Expr, Form, Function, literal, placeholders

_Body = TypeVar("_Body", bound=Callable[..., Any])
_EXPANSIONS = {"TEXT": ("STRING", "BYTES"), "FLOAT": ("FLOAT64", "FLOAT32")}
# Where a template fails. Under SAFE it gives NULL there.
_FAILURE = re.compile(r"FAIL\(('[^']*')\)")
_GENERIC = re.compile(r"\b[TS]\b")


class Signature(NamedTuple):
    parameters: tuple[str, ...]
    result: str
    function: Function
    # DuckDB itself may raise in it, so it has no SAFE form.
    raises: bool


class PythonFunction(NamedTuple):
    name: str
    body: Callable[..., Any]
    parameters: tuple[SqlType, ...]
    result: SqlType
    # It takes and gives Arrow arrays, and is told whether it is SAFE. Any other is called for each row without NULLs.
    is_vectorized: bool


SIGNATURES: defaultdict[str, list[Signature]] = defaultdict(list)
# By the name that each has in DuckDB, where its SAFE form has the suffix.
PYTHON_FUNCTIONS: dict[str, PythonFunction] = {}
SAFE_SUFFIX = "_safe"


def native(names: str, signature: str, template: str, *, raises: bool = False) -> None:
    for name in names.split(", "):
        for parameters, result in _expanded(signature):
            SIGNATURES[name].append(Signature(parameters, result, Function(name, template), raises))


def python(names: str, signature: str, *, is_vectorized: bool = False) -> Callable[[_Body], _Body]:
    """It fails by raising ValueError or ArithmeticError, or else NotImplementedError, which SAFE does not hide."""

    def add(body: _Body) -> _Body:
        for name in names.split(", "):
            for parameters, result in _expanded(signature):
                known_as, types = f"py{len(PYTHON_FUNCTIONS)}", tuple(map(_type_named, parameters))
                PYTHON_FUNCTIONS[known_as] = PythonFunction(name, body, types, _type_named(result), is_vectorized)
                template = f"{known_as}({', '.join(placeholders(len(types)))})"
                SIGNATURES[name].append(Signature(parameters, result, Function(name, template, known_as), False))
        return body

    return add


def resolve(name: str, arguments: Sequence[Expr], *, is_safe: bool = False, is_exact: bool = False) -> Expr:
    """The call that needs the least coercion, or none if it `is_exact`."""
    fits = [fit for signature in SIGNATURES.get(name, ()) if (fit := _fit(signature, arguments))]
    if not (fits := [fit for fit in fits if not (is_exact and fit[0])]):
        raise _mismatch(name, arguments)
    _, signature, types, result = min(fits, key=lambda fit: fit[0])
    _, template, known_as = signature.function
    if is_safe and signature.raises:
        raise InvalidArgument(f"SAFE.{name} is not supported")
    if is_safe and known_as:
        template, known_as = template.replace(known_as, known_as + SAFE_SUFFIX), known_as + SAFE_SUFFIX
    template = _FAILURE.sub("NULL" if is_safe else r"error(\1)", template)
    return Expr(Form.CALL, result, Function(name, template, known_as), tuple(map(coerced, arguments, types)))


def coerced(expr: Expr, to: SqlType, what: str = "the value") -> Expr:
    if expr.type == to:
        return expr
    if _cost(expr, to) is None:
        raise InvalidArgument(f"{what} must be {to}, not {expr.type}")
    if expr.form is Form.LITERAL:
        return literal(to, _converted(expr.value, to))
    if expr.type.kind is Kind.STRUCT:
        return replace(expr, type=to)
    return resolve(f"CAST AS {to}", [expr])


def supertype(exprs: Sequence[Expr], what: str) -> SqlType:
    """The type that all can be coerced to. That of a column comes before that of a literal."""
    if found := _supertype(exprs):
        return found
    types = " and ".join(dict.fromkeys(str(expr.type) for expr in exprs if not expr.is_null))
    raise InvalidArgument(f"{what} have no type in common: they are {types}")


def _supertype(exprs: Sequence[Expr], also: Sequence[SqlType] = ()) -> SqlType | None:
    given = sorted(exprs, key=lambda expr: (expr.is_null, expr.value == (), expr.form is Form.LITERAL))
    for candidate in dict.fromkeys([*also, *(expr.type for expr in given), FLOAT64]):
        if all(_cost(expr, candidate) is not None for expr in exprs):
            return candidate
    return None


def _cost(expr: Expr, to: SqlType) -> int | None:
    """None if it cannot be coerced."""
    given, is_literal = expr.type, expr.form is Form.LITERAL
    if given == to or expr.is_null or (is_literal and expr.value == () and to.kind is Kind.ARRAY):
        return 0
    if given.kind is to.kind is Kind.STRUCT:
        return 1 if given.members == to.members else None
    if is_literal and given.kind is to.kind is Kind.ARRAY and to.members[0] not in (DATE, TIMESTAMP):
        given, to = given.members[0], to.members[0]
    if to == FLOAT64 and given in (INT64, FLOAT32):
        return 1
    if to == FLOAT32 and given in (INT64, FLOAT64) and is_literal:
        return 2
    if given == STRING and to in (BYTES, DATE, TIMESTAMP) and expr.form in (Form.LITERAL, Form.PARAMETER):
        return 1
    return 1 if (given, to) == (array_of(STRING), array_of(BYTES)) and expr.form is Form.PARAMETER else None


def _converted(value: Any, to: SqlType) -> Any:
    if value is None:
        return None
    if to.kind is Kind.ARRAY:
        return tuple(_converted(each, to.members[0]) for each in value)
    try:
        if to in (DATE, TIMESTAMP):
            return PYTHON_FUNCTIONS[resolve(f"CAST AS {to}", [literal(STRING, value)]).value.python].body(value)
        if to == FLOAT32:
            return struct.unpack("<f", struct.pack("<f", value))[0]
        return value.encode() if to == BYTES else float(value)
    except (ValueError, ArithmeticError, NotImplementedError) as error:
        raise InvalidArgument(f"the literal is no {to}: {error}") from None


def _fit(signature: Signature, arguments: Sequence[Expr]) -> tuple[int, Signature, list[SqlType], SqlType] | None:
    if len(arguments) != len(signature.parameters):
        return None
    generic = None
    if any(_GENERIC.search(parameter) for parameter in signature.parameters):
        generic = _generic_type(signature.parameters, arguments)
        is_ordered = any(re.search(r"\bS\b", parameter) for parameter in signature.parameters)
        if generic is None or (is_ordered and (generic.is_float or not generic.is_scalar)):
            return None
    types = [_type_named(parameter, generic) for parameter in signature.parameters]
    costs = [_cost(argument, to) for argument, to in zip(arguments, types, strict=True)]
    if None in costs:
        return None
    return sum(cost or 0 for cost in costs), signature, types, _type_named(signature.result, generic)


def _generic_type(parameters: Sequence[str], arguments: Sequence[Expr]) -> SqlType | None:
    plain: list[Expr] = []
    held: list[SqlType] = []
    literals: list[SqlType] = []
    for parameter, argument in zip(parameters, arguments, strict=True):
        if _GENERIC.fullmatch(parameter):
            plain.append(argument)
        elif _GENERIC.search(parameter) and argument.type.members and argument.value != ():
            # A literal or a parameter may yet be coerced.
            is_loose = argument.form in (Form.LITERAL, Form.PARAMETER)
            (literals if is_loose else held).append(argument.type.members[-1])
    fixed = [expr.type for expr in plain if expr.form is not Form.LITERAL]
    if INT64 in fixed and FLOAT64 in literals:
        fixed = []
    if BYTES in [*literals, *(expr.type for expr in plain)]:
        fixed = [BYTES]
    return _supertype(plain, [*held, *fixed, *literals]) if plain or held or literals else INT64


def _mismatch(name: str, arguments: Sequence[Expr]) -> InvalidArgument:
    given = ", ".join(str(argument.type) for argument in arguments)
    hint = "; to read a cell's text, use CAST(… AS STRING) first" if "BYTES" in given.split(", ") else ""
    if name.startswith("CAST AS "):
        return InvalidArgument(f"{given} cannot be cast to {name.removeprefix('CAST AS ')}{hint}")
    if not name[0].isalpha():
        return InvalidArgument(f"the operator {name} does not take {given.replace(', ', ' and ')}{hint}")
    takes = " or ".join(dict.fromkeys(f"({', '.join(each.parameters)})" for each in SIGNATURES[name]))
    return InvalidArgument(f"{name} does not take ({given}): it takes {_GENERIC.sub('T', takes)}{hint}")


def _expanded(signature: str) -> Iterator[tuple[tuple[str, ...], str]]:
    for word, meanings in _EXPANSIONS.items():
        if re.search(rf"\b{word}\b", signature):
            for meaning in meanings:
                yield from _expanded(re.sub(rf"\b{word}\b", meaning, signature))
            return
    listed, result = signature.split("-> ")
    parameters = [parameter.strip() for parameter in listed.split(",") if parameter.strip()]
    for count in range(sum(not parameter.endswith("?") for parameter in parameters), len(parameters) + 1):
        yield tuple(parameter.removesuffix("?") for parameter in parameters[:count]), result


def _type_named(name: str, generic: SqlType | None = None) -> SqlType:
    """MAP<T> is a map from BYTES, as all are, and ENTRY<T> is one of its entries."""
    outer, _, inner = name.removesuffix(">").partition("<")
    if inner:
        member = _type_named(inner, generic)
        return {"ARRAY": array_of(member), "MAP": map_of(BYTES, member), "ENTRY": struct_of(key=BYTES, value=member)}[
            outer
        ]
    return generic if generic and _GENERIC.fullmatch(name) else SqlType(Kind[name])
