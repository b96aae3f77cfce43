"""Aggregate functions. In a template, DISTINCT_, ORDER_ and FILTER_ mark the places of a call's modifiers."""

from tabletdb.sql.functions.catalog import SIGNATURES, native

_before = {*SIGNATURES}


def _of(function: str, arguments: str = "{0}") -> str:
    return f"{function}(DISTINCT_{arguments}ORDER_)FILTER_"


def _finite(result: str) -> str:
    """DuckDB would overflow to an infinity."""
    return f"CASE WHEN isinf({result}) AND bool_and(isfinite({{0}})) THEN FAIL('FLOAT64 overflow') ELSE {result} END"


native("COUNT", "-> INT64", "count(*)")
native("COUNT", "T -> INT64", _of("count"))
native("COUNTIF", "BOOL -> INT64", _of("count", "nullif({0}, false)"))
native("SUM", "INT64 -> INT64", _of("sum"))
native("SUM", "FLOAT64 -> FLOAT64", _finite(_of("sum")))
native("AVG", "INT64 -> FLOAT64", _of("avg"))
native("AVG", "FLOAT64 -> FLOAT64", _finite(_of("avg")))
native("MIN", "S -> S", _of("min"))
native("MAX", "S -> S", _of("max"))
native("MIN", "FLOAT -> FLOAT", f"CASE WHEN isnan(max({{0}})) THEN max({{0}}) ELSE {_of('min')} END")
native("MAX", "FLOAT -> FLOAT", _of("max"))
native("ANY_VALUE", "T -> T", _of("any_value"))
native("LOGICAL_AND", "BOOL -> BOOL", _of("bool_and"))
native("LOGICAL_OR", "BOOL -> BOOL", _of("bool_or"))
native("ARRAY_AGG", "T -> ARRAY<T>", _of("list"))
native("STRING_AGG", "STRING -> STRING", _of("string_agg", "{0}, ','"))
native("STRING_AGG", "STRING, STRING -> STRING", _of("string_agg", "{0}, {1}"))
native("STRING_AGG", "BYTES -> BYTES", f"unhex({_of('string_agg', '''hex({0}), '2C' ''')})")
native("STRING_AGG", "BYTES, BYTES -> BYTES", f"unhex({_of('string_agg', 'hex({0}), hex({1})')})")
for _name in ("BIT_AND", "BIT_OR", "BIT_XOR"):
    native(_name, "INT64 -> INT64", _of(_name.lower()))
for _names in ("STDDEV_SAMP, STDDEV", "STDDEV_POP", "VAR_SAMP, VARIANCE", "VAR_POP"):
    _spread = _of(_names.partition(",")[0].lower())
    _unless_odd = f"CASE WHEN {_spread} IS NULL OR bool_and(isfinite({{0}})) THEN {_finite(_spread)} ELSE 'nan' END"
    native(_names, "FLOAT64 -> FLOAT64", _unless_odd)

NAMES = frozenset(SIGNATURES.keys() - _before)
