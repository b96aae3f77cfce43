"""Checks a function's call. Most go straight to the catalog; here are those whose arguments are not just values."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

from sqlglot import exp

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.sql_types import BOOL, INT64, STRING, TIMESTAMP, Kind, array_of
from tabletdb.sql.functions import aggregates
from tabletdb.sql.functions.catalog import SIGNATURES, coerced, resolve, supertype
from tabletdb.sql.functions.json import json_text
from tabletdb.sql.functions.times import DATE_PARTS
from tabletdb.sql.parse import Node, only, unsupported
from tabletdb.sql.plan import NOW
from tabletdb.sql.scope import Scope
from tabletdb.sql.tree import Expr, Form, Named, call, fixed, literal, ordering, placeholders, variable

if TYPE_CHECKING:
    from tabletdb.sql.expressions import Checker

# These take any number of arguments, two at a time.
_FOLDED = ("CONCAT", "ARRAY_CONCAT", "GREATEST", "LEAST")
_WITH_LAMBDAS = {"ARRAY_FILTER": "list_filter", "ARRAY_TRANSFORM": "list_transform"}
# Those that the catalog does not list.
OTHER_NAMES = ("COALESCE", "CURRENT_DATE", "CURRENT_TIMESTAMP", *_WITH_LAMBDAS)


def check_call(checker: "Checker", node: exp.Anonymous, scope: Scope, *, is_safe: bool = False) -> Expr:
    name, nodes = node.name.upper(), node.expressions
    if not name.isidentifier() or name in ("NOT", "IN", "LIKE") or (name not in SIGNATURES and name not in OTHER_NAMES):
        raise InvalidArgument(f"the function {name[:80]} is not supported")
    if is_safe and (name in aggregates.NAMES or name in _WITH_LAMBDAS):
        raise InvalidArgument(f"SAFE.{name} is not supported")
    if name in aggregates.NAMES:
        return _aggregate(checker, name, nodes, scope)
    if name in _WITH_LAMBDAS:
        return _with_lambda(checker, name, nodes, scope)
    if name in DATE_PARTS:
        return resolve(name, _with_date_part(checker, name, nodes, scope), is_safe=is_safe)
    arguments = [checker.check(each, scope) for each in nodes]
    if name.startswith("CURRENT_"):
        return current_time(name, arguments)
    if name == "TO_JSON_STRING" and len(arguments) == 1:
        return json_text(arguments[0])
    if arguments and (name in _FOLDED or name == "COALESCE"):
        common = supertype(arguments, f"the arguments of {name}")
        if name != "COALESCE" and all(argument.is_null for argument in arguments):
            common = resolve(name, arguments[:1] * 2).type
        arguments = [coerced(argument, common) for argument in arguments]
        if name == "COALESCE":
            return call(name, common, f"coalesce({', '.join(placeholders(len(arguments)))})", *arguments)
        resolve(name, arguments[:1] * 2)
        return fixed(reduce(lambda left, right: resolve(name, [left, right]), arguments))
    if name == "COALESCE":
        raise InvalidArgument("COALESCE needs an argument")
    return resolve(name, arguments, is_safe=is_safe)


def current_time(name: str, zone: Sequence[Expr]) -> Expr:
    now = call("NOW", TIMESTAMP, "{0}", Expr(Form.PARAMETER, TIMESTAMP, NOW))
    if name == "CURRENT_TIMESTAMP" and zone:
        raise InvalidArgument("CURRENT_TIMESTAMP takes no argument")
    return now if name == "CURRENT_TIMESTAMP" else resolve("DATE", [now, *zone])


def check_extract(checker: "Checker", node: exp.Extract, scope: Scope) -> Expr:
    time = node.expression
    nodes = [time.this, time.args["zone"]] if isinstance(time, exp.AtTimeZone) else [time]
    moment, *zone = (checker.check(each, scope) for each in nodes)
    if node.this.name.upper() == "DATE":
        return resolve("DATE", [coerced(moment, TIMESTAMP), *zone])
    return resolve("EXTRACT", [moment, _date_part("EXTRACT", node.this), *zone])


def _with_date_part(checker: "Checker", name: str, nodes: Sequence[Node], scope: Scope) -> list[Expr]:
    if not name.endswith(("_ADD", "_SUB")):
        place, _ = DATE_PARTS[name]
        return [_date_part(name, each) if at == place else checker.check(each, scope) for at, each in enumerate(nodes)]
    if len(nodes) != 2 or not isinstance(interval := nodes[1], exp.Interval) or not interval.unit:
        raise InvalidArgument(f"{name} takes a value and an interval, such as INTERVAL 1 DAY")
    count = interval.this
    # sqlglot makes a string of the number.
    if count.is_string and re.fullmatch(r"-?[0-9]{1,19}", count.this):
        count = exp.Literal.number(int(count.this))
    return [
        checker.check(nodes[0], scope),
        checker.typed(count, scope, INT64, "an interval"),
        _date_part(name, interval.unit),
    ]


def _date_part(function: str, node: Node) -> Expr:
    part, (_, parts) = node.name.upper(), DATE_PARTS[function]
    if isinstance(node, exp.Anonymous):
        part += f"({', '.join(each.name.upper() for each in node.expressions)})"
    if part not in parts or not isinstance(node, exp.Anonymous | exp.Var | exp.Column):
        named = ", ".join(sorted(each for each in parts if "(" not in each))
        raise InvalidArgument(f"{function} does not take the date part {part[:40]!r}: it takes {named}")
    return literal(STRING, part)


def _with_lambda(checker: "Checker", name: str, nodes: Sequence[Node], scope: Scope) -> Expr:
    if len(nodes) != 2 or not isinstance(function := nodes[1], exp.Lambda) or len(function.expressions) > 2:
        raise InvalidArgument(f"{name} takes an array and a lambda, such as e -> e > 0 or (e, i) -> i > 0")
    if (array := checker.check(nodes[0], scope)).type.kind is not Kind.ARRAY:
        raise InvalidArgument(f"{name} takes an array, not {array.type}")
    if len({each.name.lower() for each in function.expressions}) < len(function.expressions):
        raise InvalidArgument("a lambda's variable is named twice")
    names = (f"e{scope.lambdas}", f"i{scope.lambdas}")[: len(function.expressions)]
    # DuckDB counts from 1.
    meanings = variable(array.type.members[0], names[0]), resolve("-", [variable(INT64, names[-1]), literal(INT64, 1)])
    given = [Named(each.name, meaning) for each, meaning in zip(function.expressions, meanings, strict=False)]
    inner = Scope(given, scope, "in a lambda", scope.lambdas + 1)
    if name == "ARRAY_FILTER":
        body, result = checker.typed(function.this, inner, BOOL, "the lambda's result"), array.type
    elif (body := checker.check(function.this, inner)).type.kind is Kind.ARRAY:
        raise InvalidArgument("an array cannot hold arrays")
    else:
        result = array_of(body.type)
    return call(name, result, _WITH_LAMBDAS[name] + "({0}, {1})", array, Expr(Form.LAMBDA, body.type, names, (body,)))


def _aggregate(checker: "Checker", name: str, nodes: Sequence[Node], scope: Scope) -> Expr:
    if scope.without_aggregates:
        raise InvalidArgument(f"the aggregate function {name} cannot stand {scope.without_aggregates}")
    modifiers: dict[type, Node] = {}
    plain = [each for node in nodes for each in _unwrapped(node, modifiers)]
    if name == "COUNT" and [*map(type, plain)] == [exp.Star] and not modifiers:
        only(plain.pop())
    elif not plain:
        raise InvalidArgument(f"{name} needs an argument")
    for kind, node in modifiers.items():
        if kind is not exp.Distinct and name != "ARRAY_AGG" and (name, kind) != ("STRING_AGG", exp.Order):
            raise InvalidArgument(f"in {name}, {unsupported(node)}")
    resolved = resolve(name, [checker.check(each, scope) for each in plain])
    order = modifiers[exp.Order].expressions if exp.Order in modifiers else []
    keys = [checker.sort_key(each, checker.check(each.this, scope)) for each in order]
    arguments = (*resolved.arguments, *(key.expr for key in keys))
    _check_aggregated(resolved, arguments, exp.Distinct in modifiers)
    texts = placeholders(len(arguments))[len(resolved.arguments) :]
    template = resolved.value.template
    if keys and exp.Distinct in modifiers:
        # DuckDB orders distinct values only by the very expression that it gathers.
        texts = ["hex({0})" if "hex({0})" in template else "{0}"] * len(keys)
    template = (
        template.replace("DISTINCT_", "DISTINCT " if exp.Distinct in modifiers else "")
        .replace("ORDER_", f" ORDER BY {ordering(keys, texts)}" if keys else "")
        .replace("FILTER_", " FILTER (WHERE {0} IS NOT NULL)" if exp.IgnoreNulls in modifiers else "")
    )
    result = replace(
        resolved, form=Form.AGGREGATE, value=resolved.value._replace(template=template), arguments=arguments
    )
    if exp.Limit not in modifiers:
        return result
    count = check_count(checker, modifiers[exp.Limit].expression, "LIMIT")
    template = "CASE WHEN {1} > 0 THEN {0}[1:{1}] WHEN {1} = 0 THEN NULL ELSE error('LIMIT is negative or NULL') END"
    return call("LIMIT", result.type, template, result, count)


def _check_aggregated(call: Expr, arguments: Sequence[Expr], is_distinct: bool) -> None:
    if any(argument.has_aggregate for argument in arguments):
        raise InvalidArgument("an aggregate function cannot stand in another")
    if call.type.kind is Kind.ARRAY and call.type.members[0].kind is Kind.ARRAY:
        raise InvalidArgument("an array cannot hold arrays")
    if call.function == "STRING_AGG" and any(
        each.form not in (Form.LITERAL, Form.PARAMETER) for each in call.arguments[1:]
    ):
        raise InvalidArgument("the delimiter of STRING_AGG must be a literal or a parameter")
    if call.function == "STRING_AGG" and any(each.is_null for each in call.arguments[1:]):
        raise InvalidArgument("the delimiter of STRING_AGG must not be NULL")
    if is_distinct and not arguments[0].type.is_scalar:
        raise InvalidArgument(f"DISTINCT is not supported for values of type {arguments[0].type}")
    if is_distinct and any(key != arguments[0] for key in arguments[len(call.arguments) :]):
        raise InvalidArgument("with DISTINCT, an aggregate function can be ordered only by its argument")


def _unwrapped(node: Node, modifiers: dict[type, Node]) -> list[Node]:
    """sqlglot wraps an aggregate's argument in each of its modifiers."""
    if not isinstance(node, exp.Distinct | exp.Order | exp.Limit | exp.IgnoreNulls | exp.RespectNulls):
        return [node]
    only(node, "this", "expression", "expressions")
    modifiers[type(node)] = node
    inner = node.expressions if isinstance(node, exp.Distinct) else [node.this]
    return [each for member in inner if member for each in _unwrapped(member, modifiers)]


def check_count(checker: "Checker", node: Node, what: str) -> Expr:
    count = checker.typed(node, Scope(without_aggregates=f"in {what}"), INT64, what)
    if count.form is not Form.PARAMETER and (count.form is not Form.LITERAL or count.is_null or count.value < 0):
        with checker.text.at(node):
            raise InvalidArgument(f"{what} takes a whole number from 0, or a parameter")
    return count
