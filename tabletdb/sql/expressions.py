"""Checks the types of an expression, and refuses whatever is not listed here or in the catalog of functions."""

import math
from collections.abc import Mapping, Sequence

from sqlglot import exp

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.sql_types import (
    BOOL,
    BYTES,
    DATE,
    FLOAT32,
    FLOAT64,
    INT64,
    INT64S,
    STRING,
    TIMESTAMP,
    Kind,
    SqlType,
    array_of,
)
from tabletdb.sql.calls import check_call, check_extract, current_time
from tabletdb.sql.functions.catalog import coerced, resolve, supertype
from tabletdb.sql.parse import Node, Plus, Text, only, unsupported
from tabletdb.sql.scope import Scope, field_of
from tabletdb.sql.tree import Expr, Form, SortKey, call, fixed, literal, placeholders, shared

_COMPARISONS: dict[type, str] = {exp.EQ: "=", exp.NEQ: "!=", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_BITWISE: dict[type, str] = {
    exp.BitwiseAnd: "&",
    exp.BitwiseOr: "|",
    exp.BitwiseXor: "^",
    exp.BitwiseLeftShift: "<<",
    exp.BitwiseRightShift: ">>",
}
_OPERATORS: dict[type, str] = {
    **_COMPARISONS,
    **_BITWISE,
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.DPipe: "||",
    exp.Like: "LIKE",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
    exp.NullSafeEQ: "IS DISTINCT FROM",
}
_TESTS = (*_COMPARISONS, exp.Is, exp.In, exp.Like, exp.Between, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Not)
_TYPES = {
    exp.DType.BINARY: BYTES,
    exp.DType.TEXT: STRING,
    exp.DType.BIGINT: INT64,
    exp.DType.FLOAT: FLOAT32,
    exp.DType.DOUBLE: FLOAT64,
    exp.DType.BOOLEAN: BOOL,
    exp.DType.TIMESTAMPTZ: TIMESTAMP,
    exp.DType.DATE: DATE,
}


class Checker:
    """For the expressions of one text."""

    def __init__(self, text: Text, parameters: Mapping[str, SqlType]) -> None:
        self.text = text
        self._parameters = parameters

    def check(self, node: Node, scope: Scope) -> Expr:
        with self.text.at(node):
            return self._check(node, scope)

    def typed(self, node: Node, scope: Scope, to: SqlType, what: str) -> Expr:
        with self.text.at(node):
            return coerced(self._check(node, scope), to, what)

    def sort_key(self, node: exp.Ordered, expr: Expr) -> SortKey:
        with self.text.at(node):
            only(node, "this", "desc", "nulls_first")
            if not expr.type.is_scalar:
                raise InvalidArgument(f"values of type {expr.type} have no order")
        return SortKey(expr, bool(node.args.get("desc")), bool(node.args.get("nulls_first")))

    def _check(self, node: Node, scope: Scope) -> Expr:
        if type(node) in _OPERATORS:
            return self._operation(node, scope)
        if (constant := literal_of(node)) is not None:
            return constant
        match node:
            case exp.Paren():
                return self.check(node.this, scope)
            case exp.Parameter():
                if (of := self._parameters.get(name := node.name.lower())) is None:
                    raise InvalidArgument(f"the parameter @{node.name[:80]} is not given")
                return Expr(Form.PARAMETER, of, name)
            case exp.Column() | exp.Identifier() | exp.Dot():
                return self._path(node, scope)
            case exp.Bracket():
                return self._subscript(node, scope)
            case exp.And() | exp.Or():
                word = type(node).__name__.upper()
                members = [self.typed(each, scope, BOOL, f"each side of {word}") for each in node.flatten(unnest=False)]
                return _logical(word, members)
            case exp.Not() | exp.Neg() | Plus() | exp.BitwiseNot():
                name = {exp.Not: "NOT", exp.Neg: "-", Plus: "+", exp.BitwiseNot: "~"}[type(node)]
                return resolve(name, [self.check(node.this, scope)])
            case exp.Is() | exp.In() | exp.Between():
                test = self._test(node, self._operand(node, node.this, scope), scope)
                return resolve("NOT", [test]) if node.args.get("negate") else test
            case exp.Case() if node.this:
                return shared(self.check(node.this, scope), lambda subject: self._case(node, subject, scope))
            case exp.Case():
                return self._case(node, None, scope)
            case exp.Cast():
                return self._cast(node, scope)
            case exp.Array():
                only(node, "expressions", "struct_name_inheritance", "value_constructor")
                return _array([self.check(each, scope) for each in node.expressions])
            case exp.Tuple() | exp.Struct():
                return self._struct(node.expressions, scope, are_named=isinstance(node, exp.Struct))
            case exp.Anonymous() if node.name.upper() == "STRUCT":
                return self._struct(node.expressions, scope)
            case exp.Anonymous():
                return check_call(self, node, scope)
            case exp.SafeFunc(this=exp.Anonymous()):
                return check_call(self, node.this, scope, is_safe=True)
            case exp.Extract():
                return check_extract(self, node, scope)
            case exp.CurrentTimestamp() | exp.CurrentDate():
                return current_time("CURRENT_DATE" if isinstance(node, exp.CurrentDate) else "CURRENT_TIMESTAMP", [])
            case exp.Concat() if all(part.is_string for part in node.expressions):
                return literal(STRING, "".join(part.this for part in node.expressions))
        raise unsupported(node)

    def _operation(self, node: Node, scope: Scope) -> Expr:
        only(node, "this", "expression", "safe", "negate")
        operands = [self._operand(node, each, scope) for each in (node.this, node.expression)]
        result = resolve(_OPERATORS[type(node)], operands)
        return resolve("NOT", [result]) if node.args.get("negate") or isinstance(node, exp.NullSafeEQ) else result

    def _operand(self, parent: Node, node: Node, scope: Scope) -> Expr:
        """sqlglot groups these otherwise than GoogleSQL, or where GoogleSQL refuses them."""
        is_mixed = type(parent) in _BITWISE and type(node) in _BITWISE and type(node) is not type(parent)
        if is_mixed or isinstance(node, _TESTS):
            raise InvalidArgument("these operators need parentheses, to say which comes first")
        return self.check(node, scope)

    def _path(self, node: Node, scope: Scope) -> Expr:
        if isinstance(node, exp.Dot) and not isinstance(node.this, exp.Identifier):
            if not isinstance(node.expression, exp.Identifier):
                raise unsupported(node.expression)
            return field_of(self.check(node.this, scope), node.expression.name)
        parts: Sequence[Node] = node.parts if isinstance(node, exp.Column) else [*node.iter_expressions()] or [node]
        if odd := next((part for part in parts if not isinstance(part, exp.Identifier)), None):
            raise unsupported(odd)
        first, *rest = (part.name for part in parts)
        found = scope.column(rest[0], first) if rest and scope.has_source(first) else None
        if found:
            rest = rest[1:]
        elif (found := scope.column(first)) is None:
            raise scope.missing(rest[0] if rest and scope.has_source(first) else first)
        for name in rest:
            found = field_of(found, name)
        return found

    def _subscript(self, node: exp.Bracket, scope: Scope) -> Expr:
        only(node, "this", "expressions", "offset", "safe")
        if len(node.expressions) != 1:
            raise InvalidArgument("a subscript holds one value")
        whole, [index], base = self.check(node.this, scope), node.expressions, node.args.get("offset")
        if whole.type.kind is Kind.MAP and base is None:
            return resolve("[]", [whole, self.typed(index, scope, BYTES, "a map's key")])
        if whole.type.kind is not Kind.ARRAY:
            raise InvalidArgument(f"a value of type {whole.type} takes no such subscript")
        arguments = [whole, self.typed(index, scope, INT64, "an array's subscript")]
        return resolve("[ORDINAL]" if base else "[OFFSET]", arguments, is_safe=bool(node.args.get("safe")))

    def _test(self, node: Node, tested: Expr, scope: Scope) -> Expr:
        only(node, "this", "expression", "expressions", "unnest", "low", "high", "negate")
        if isinstance(node, exp.Between):
            low, high = (self._operand(node, node.args[end], scope) for end in ("low", "high"))
            return shared(tested, lambda it: _logical("AND", [resolve(">=", [it, low]), resolve("<=", [it, high])]))
        if isinstance(node, exp.Is):
            if isinstance(node.expression, exp.Null):
                return resolve("IS NULL", [tested])
            if not isinstance(node.expression, exp.Boolean):
                raise InvalidArgument("IS must come before NULL, TRUE, FALSE or DISTINCT FROM")
            differs = resolve("IS DISTINCT FROM", [coerced(tested, BOOL), literal(BOOL, node.expression.this)])
            return resolve("NOT", [differs])
        if unnest := node.args.get("unnest"):
            only(unnest, "expressions")
            return resolve("IN", [tested, *(self.check(each, scope) for each in unnest.expressions)])
        if not (listed := [self.check(each, scope) for each in node.expressions]):
            raise InvalidArgument("IN needs a list of values")
        common = supertype([tested, *listed], "the values of IN")
        return resolve("IN", [coerced(tested, common), _array(listed, common)])

    def _case(self, node: exp.Case, subject: Expr | None, scope: Scope) -> Expr:
        only(node, "this", "ifs", "default")
        conditions = [
            resolve("=", [subject, self.check(branch.this, scope)])
            if subject
            else self.typed(branch.this, scope, BOOL, "WHEN")
            for branch in node.args["ifs"]
        ]
        results = [self.check(branch.args["true"], scope) for branch in node.args["ifs"]]
        results.append(self.check(node.args["default"], scope) if node.args.get("default") else literal(INT64, None))
        common, count = supertype(results, "the results of CASE"), len(conditions)
        branches = " ".join(f"WHEN {{{place}}} THEN {{{count + place}}}" for place in range(count))
        template = f"CASE {branches} ELSE {{{2 * count}}} END"
        return call("CASE", common, template, *conditions, *(coerced(result, common) for result in results))

    def _cast(self, node: exp.Cast, scope: Scope) -> Expr:
        """Also a literal with its type, such as DATE '2026-03-01' or ARRAY<FLOAT32>[1, 2]."""
        only(node, "this", "to", "safe")
        to = _type_named(node.to)
        if isinstance(node.this, exp.Array) and to.kind is Kind.ARRAY:
            return _array([self.check(each, scope) for each in node.this.expressions], to.members[0])
        value = self.check(node.this, scope)
        if value.is_null or value.type == to:
            return fixed(coerced(value, to))
        return resolve(f"CAST AS {to}", [value], is_safe=isinstance(node, exp.TryCast), is_exact=True)

    def _struct(self, nodes: Sequence[Node], scope: Scope, *, are_named: bool = True) -> Expr:
        if not nodes:
            raise InvalidArgument("a STRUCT without fields is not supported")
        fields = [self.check(node.this if isinstance(node, exp.Alias) else node, scope) for node in nodes]
        names = tuple(name_of(node) if are_named else "" for node in nodes)
        of = SqlType(Kind.STRUCT, tuple(field.type for field in fields), names)
        members = ", ".join(f"f{place} := {{{place}}}" for place in range(len(fields)))
        return call("STRUCT", of, f"struct_pack({members})", *fields)


def name_of(node: Node) -> str:
    """The name that an expression gives its column."""
    if isinstance(node, exp.Alias | exp.Paren):
        return node.alias or name_of(node.this)
    return node.name if isinstance(node, exp.Column | exp.Identifier | exp.Dot) else ""


def literal_of(node: Node) -> Expr | None:
    is_negative = isinstance(node, exp.Neg)
    number = node.this if is_negative else node
    if isinstance(number, exp.HexString) or (isinstance(number, exp.Literal) and not number.is_string):
        return _number(number.this, isinstance(number, exp.HexString), -1 if is_negative else 1)
    match node:
        case exp.Literal():
            return literal(STRING, node.this)
        case exp.ByteString():
            return literal(BYTES, node.this.encode("latin-1"))
        case exp.Boolean():
            return literal(BOOL, node.this)
        case exp.Null():
            return literal(INT64, None)
    return None


def _number(digits: str, is_hexadecimal: bool, sign: int) -> Expr:
    try:
        if is_hexadecimal or digits.isdigit():
            if (whole := sign * int(digits, 16 if is_hexadecimal else 10)) in INT64S:
                return literal(INT64, whole)
        elif math.isfinite(real := sign * float(digits)):
            return literal(FLOAT64, real)
    except ValueError:
        pass
    raise InvalidArgument(f"the number {digits[:40]} is malformed or too large")


def _logical(word: str, members: Sequence[Expr]) -> Expr:
    return call(word, BOOL, f" {word} ".join(placeholders(len(members))), *members)


def _array(elements: Sequence[Expr], of: SqlType | None = None) -> Expr:
    is_typed = of is not None
    of = of or (supertype(elements, "an array's elements") if elements else INT64)
    if of.kind is Kind.ARRAY:
        raise InvalidArgument("an array cannot hold arrays")
    elements = [coerced(element, of, "an array's element") for element in elements]
    if of.is_scalar and all(element.form is Form.LITERAL for element in elements):
        whole = literal(array_of(of), tuple(element.value for element in elements))
        return fixed(whole) if is_typed and not elements else whole
    return call("ARRAY", array_of(of), f"[{', '.join(placeholders(len(elements)))}]", *elements)


def _type_named(node: exp.DataType) -> SqlType:
    if node.this is exp.DType.ARRAY and len(node.expressions) == 1:
        return array_of(_type_named(node.expressions[0]))
    if node.this not in _TYPES or node.expressions:
        raise InvalidArgument(f"the type {node.sql('bigquery')[:80]} is not supported here")
    return _TYPES[node.this]
