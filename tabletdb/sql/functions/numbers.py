"""Arithmetic. An overflow or a division by zero is an error, where DuckDB would give an infinity or NULL."""

import math
from collections.abc import Callable
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal
from functools import partial

from tabletdb.sql.functions.catalog import native, python

_ALL_BITS = (1 << 64) - 1
_WIDE = Context(prec=1000)


def _floats(operator: str, failure: str) -> str:
    result = f"{{0}} {operator} {{1}}"
    zero = f"WHEN {{1}} = 0 AND {{0}} IS NOT NULL THEN {failure.format('division by zero')} " if operator == "/" else ""
    overflows = f"isinf({result}) AND isfinite({{0}}) AND isfinite({{1}})"
    return f"CASE {zero}WHEN {overflows} THEN {failure.format('FLOAT64 overflow')} ELSE {result} END"


for _operator, _name in (("+", "ADD"), ("-", "SUBTRACT"), ("*", "MULTIPLY"), ("/", "DIVIDE")):
    if _operator != "/":
        native(_operator, "INT64, INT64 -> INT64", f"{{0}} {_operator} {{1}}", raises=True)
        native(f"SAFE_{_name}", "INT64, INT64 -> INT64", f"try_cast({{0}}::HUGEINT {_operator} {{1}} AS BIGINT)")
    native(_operator, "FLOAT64, FLOAT64 -> FLOAT64", _floats(_operator, "FAIL('{}')"))
    native(f"SAFE_{_name}", "FLOAT64, FLOAT64 -> FLOAT64", _floats(_operator, "NULL"))

native("-", "INT64 -> INT64", "-{0}", raises=True)
native("+", "INT64 -> INT64", "{0}")
native("+", "FLOAT -> FLOAT", "{0}")
native("SAFE_NEGATE", "INT64 -> INT64", "try_cast(-({0}::HUGEINT) AS BIGINT)")
native("-, SAFE_NEGATE", "FLOAT -> FLOAT", "-{0}")
native("IEEE_DIVIDE", "FLOAT64, FLOAT64 -> FLOAT64", "{0} / {1}")

_BY_ZERO = "CASE WHEN {1} = 0 AND {0} IS NOT NULL THEN FAIL('division by zero')"
_LOWEST = "-9223372036854775808"
native(
    "DIV",
    "INT64, INT64 -> INT64",
    f"{_BY_ZERO} WHEN {{0}} = {_LOWEST} AND {{1}} = -1 THEN FAIL('INT64 overflow') ELSE {{0}} // {{1}} END",
)
native("MOD", "INT64, INT64 -> INT64", _BY_ZERO + " WHEN {1} = -1 THEN {0} * 0 ELSE {0} % {1} END")
native("ABS", "INT64 -> INT64", f"CASE WHEN {{0}} = {_LOWEST} THEN FAIL('INT64 overflow') ELSE abs({{0}}) END")
native("ABS", "FLOAT -> FLOAT", "abs({0})")
native("SIGN", "INT64 -> INT64", "sign({0})")
native("SIGN", "FLOAT -> FLOAT", "CASE WHEN isnan({0}) THEN {0} ELSE sign({0}) END")
native("IS_NAN", "FLOAT64 -> BOOL", "isnan({0})")
native("IS_INF", "FLOAT64 -> BOOL", "isinf({0})")
for _names, _function in (("CEIL, CEILING", "ceil"), ("FLOOR", "floor"), ("ROUND", "round"), ("TRUNC", "trunc")):
    native(_names, "FLOAT -> FLOAT", _function + "({0})")

native("&", "INT64, INT64 -> INT64", "{0} & {1}")
native("|", "INT64, INT64 -> INT64", "{0} | {1}")
native("^", "INT64, INT64 -> INT64", "xor({0}, {1})")
native("~", "INT64 -> INT64", "~{0}")


def _shifted(is_left: bool, number: int, places: int) -> int:
    if places < 0:
        raise ValueError("a shift cannot be negative")
    bits = number << min(places, 64) & _ALL_BITS if is_left else (number & _ALL_BITS) >> places
    return bits - (bits >> 63 << 64)


def _rounded(rounding: str, number: float, digits: int) -> float:
    if not math.isfinite(number):
        return number
    unit = Decimal(1).scaleb(-max(-400, min(digits, 400)))
    if math.isinf(rounded := float(Decimal(number).quantize(unit, rounding, _WIDE))):
        raise OverflowError("FLOAT64 overflow")
    return rounded


def _real(function: Callable[..., float], *numbers: float) -> float:
    """Only finite arguments can be out of a function's domain."""
    try:
        return function(*numbers)
    except (ValueError, ArithmeticError):
        if all(map(math.isfinite, numbers)):
            raise ValueError(f"it has no FLOAT64 value for {', '.join(map(str, numbers))}") from None
        return math.nan


python("<<", "INT64, INT64 -> INT64")(partial(_shifted, True))
python(">>", "INT64, INT64 -> INT64")(partial(_shifted, False))
python("ROUND", "FLOAT64, INT64 -> FLOAT64")(partial(_rounded, ROUND_HALF_UP))
python("TRUNC", "FLOAT64, INT64 -> FLOAT64")(partial(_rounded, ROUND_DOWN))
python("POW, POWER", "FLOAT64, FLOAT64 -> FLOAT64")(partial(_real, math.pow))
python("ATAN2", "FLOAT64, FLOAT64 -> FLOAT64")(math.atan2)
python("LN, LOG", "FLOAT64 -> FLOAT64")(partial(_real, math.log))
python("SQRT", "FLOAT64 -> FLOAT64")(math.sqrt)
for _name in ("EXP", "LOG10", "SIN", "COS", "TAN", "ASIN", "ACOS", "ATAN"):
    python(_name, "FLOAT64 -> FLOAT64")(partial(_real, getattr(math, _name.lower())))


@python("LOG", "FLOAT64, FLOAT64 -> FLOAT64")
def _logarithm(number: float, base: float) -> float:
    return math.nan if math.isinf(base) else _real(math.log, number, base)
