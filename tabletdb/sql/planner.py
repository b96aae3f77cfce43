"""Decides what the tablets' owners can do of a checked query, and whether DuckDB is needed at all.

DuckDB's statement always tests the whole condition, so what is pushed down only saves work.
"""

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.sql_types import BOOL, BYTES, STRING, Column, array_of
from tabletdb.sql.functions.catalog import resolve
from tabletdb.sql.generate import input_of, operand_of, statement_of
from tabletdb.sql.plan import AllOf, AnyOf, Input, Operand, Plan, Predicate, Read, Relation, Request, Test
from tabletdb.sql.select import SourceNeeded, check
from tabletdb.sql.tree import KEY, Expr, Filter, Group, Limit, Named, Query, Stage, Unnest

# What an operator is as a relation, and whether negated; with its operands in order, and swapped.
_RELATIONS = {
    "=": ((Relation.EQUAL, False), (Relation.EQUAL, False)),
    "!=": ((Relation.EQUAL, True), (Relation.EQUAL, True)),
    "<": ((Relation.BELOW, False), (Relation.ABOVE, False)),
    ">": ((Relation.ABOVE, False), (Relation.BELOW, False)),
    "<=": ((Relation.ABOVE, True), (Relation.BELOW, True)),
    ">=": ((Relation.BELOW, True), (Relation.ABOVE, True)),
    "IN": ((Relation.IN, False),),
    "LIKE": ((Relation.LIKE, False),),
    "STARTS_WITH": ((Relation.STARTS_WITH, False),),
}
_MOST_PROJECTED = 100


def plan(request: Request) -> Plan | str:
    """Or the name of a source that the request must bring."""
    try:
        return _Planner().plan(check(request))
    except SourceNeeded as needed:
        return needed.name
    except RecursionError:
        raise InvalidArgument("line 1, column 1: the query is nested too deeply") from None


class _Planner:
    def __init__(self) -> None:
        self._constants: list[Named] = []

    def plan(self, query: Query) -> Plan:
        last = query.stages[-1] if query.stages else None
        limit = last if isinstance(last, Limit) and last.order == query.order else None
        stages = query.stages[:-1] if limit else query.stages
        is_by_page = (
            query.scan is not None and all(map(_is_by_row, stages)) and all(key.expr == KEY for key in query.order[:1])
        )
        limit, stages = (limit, stages) if is_by_page else (None, query.stages)
        statement, read = statement_of(query._replace(stages=stages)), None
        if scan := query.scan:
            arguments = tuple((name, self._operand(value)) for name, value in scan.arguments)
            reverse = is_by_page and any(key.is_descending for key in query.order[:1])
            read = Read(scan.table, statement.inputs, self._conditions(stages), scan.has_history, arguments, reverse)
        keeps_rows = is_by_page and all(isinstance(stage, Filter) for stage in stages)
        return Plan(
            columns=tuple(Column(column.name, column.expr.type) for column in query.columns),
            statement=statement,
            read=read,
            constants=statement_of(Query(None, (), (), tuple(self._constants))) if self._constants else None,
            is_by_page=is_by_page,
            limit=limit and self._operand(limit.rows),
            offset=self._operand(limit.offset) if limit and limit.offset else None,
            keeps_rows=keeps_rows,
            projection=_projection(query, statement.inputs) if keeps_rows else None,
        )

    def _operand(self, constant: Expr) -> Operand:
        if operand := operand_of(constant):
            return operand
        self._constants.append(Named("", constant))
        return Operand(constant.type, f"${len(self._constants) - 1}")

    def _conditions(self, stages: tuple[Stage, ...]) -> Predicate:
        members: list[Predicate] = []
        for stage in stages:
            if isinstance(stage, Filter):
                members += _members(self._predicate(stage.condition, False))
            elif not isinstance(stage, Unnest) and not _is_by_row(stage):
                break
        return AllOf(tuple(members))

    def _predicate(self, expr: Expr, is_negated: bool) -> Predicate:
        """For the rows on which it is TRUE, or if it `is_negated` FALSE."""
        name = expr.function
        if name == "NOT":
            return self._predicate(expr.arguments[0], not is_negated)
        if name in ("AND", "OR"):
            members = [self._predicate(each, is_negated) for each in expr.arguments]
            is_all = (name == "AND") != is_negated
            return (
                AllOf(tuple(each for member in members for each in _members(member))) if is_all else AnyOf((*members,))
            )
        if name == "IS NULL" and _is_tested(tested := expr.arguments[0]):
            return Test(input_of(tested), Relation.IS_NULL, None, is_negated)
        if name == "MAP_CONTAINS_KEY" and not is_negated and _is_tested(tested := resolve("[]", expr.arguments)):
            return Test(input_of(tested), Relation.IS_NULL, None, True)
        sides = (expr.arguments, expr.arguments[::-1]) if expr.type == BOOL else ()
        for (relation, is_opposite), (tested, other) in zip(_RELATIONS.get(name, ()), sides, strict=False):
            if not other.is_constant:
                continue
            if _is_tested(tested) and other.type in (BYTES, array_of(BYTES)):
                return Test(input_of(tested), relation, self._operand(other), is_opposite != is_negated)
            if name in ("=", "STARTS_WITH") and not is_negated and _is_first_field(tested):
                start = resolve("CAST AS BYTES", [other]) if other.type == STRING else other
                return Test(None, Relation.FIRST_FIELD, self._operand(start), False)
        return None


def _members(predicate: Predicate) -> tuple[Predicate, ...]:
    return predicate.members if isinstance(predicate, AllOf) else (predicate,)


def _is_by_row(stage: Stage) -> bool:
    """It brings together nothing from two of the table's rows."""
    if isinstance(stage, Group):
        return any(key == KEY for _, key in stage.keys)
    return not isinstance(stage, Limit)


def _is_tested(expr: Expr) -> bool:
    """A tablet can test it."""
    return expr.type == BYTES and (expr == KEY or input_of(expr) is not None)


def _is_first_field(expr: Expr) -> bool:
    return expr.function.startswith("key field") and expr.type in (BYTES, STRING) and expr.arguments[2].value == 0


def _projection(query: Query, inputs: tuple[Input, ...]) -> tuple[int, ...] | None:
    """Only where the result can be no larger than the page that it comes from."""
    places = [
        0 if column.expr == KEY else inputs.index(read) + 1 if (read := input_of(column.expr)) else -1
        for column in query.columns
    ]
    return tuple(places) if -1 not in places and len({*places}) == len(places) <= _MOST_PROJECTED else None
