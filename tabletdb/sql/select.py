"""Checks a SELECT, clause by clause, with the views that it names."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from sqlglot import exp

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.sql_types import BOOL, INT64, Kind, SqlType
from tabletdb.sql.calls import check_count
from tabletdb.sql.expressions import Checker, literal_of, name_of
from tabletdb.sql.parse import LocatedError, Node, Text, only, unsupported
from tabletdb.sql.plan import Request, Source, View
from tabletdb.sql.scope import Scope, fields_of
from tabletdb.sql.sources import table_query, unpacked
from tabletdb.sql.tree import KEY, Expr, Filter, Form, Group, Limit, Named, Query, Stage, Unnest, fixed, variable

_MOST_COLUMNS, _MOST_STAGES, _DEEPEST_VIEWS = 2000, 60, 8
_NO_TABLE = Query(None, (), (), ())


class SourceNeeded(Exception):
    """The query names a table or a view that the request did not bring."""

    def __init__(self, name: str) -> None:
        self.name = name


def check(request: Request) -> Query:
    checker = Checker(Text(request.text), dict(request.parameters))
    node = checker.text.parse(is_condition=request.is_condition)
    if not request.is_condition:
        return _Selects(checker, request.sources, itertools.count(), ()).query(node)
    [table] = request.sources.values()
    assert isinstance(table, bytes)
    rows = table_query(checker, table, [])
    condition = checker.typed(node, Scope(rows.columns, without_aggregates="in a condition"), BOOL, "the condition")
    return Query(rows.scan, (Filter(condition),), (), (Named("_key", KEY),))


class _Selects:
    """Those of one text."""

    def __init__(
        self, checker: Checker, sources: Mapping[str, Source], numbers: Iterator[int], views: tuple[str, ...]
    ) -> None:
        self._checker = checker
        self._at = checker.text.at
        self._sources = sources
        self._numbers = numbers
        # Those that this text lies in.
        self._views = views

    def query(self, node: Node) -> Query:
        with self._at(node):
            if isinstance(node, exp.Subquery):
                only(node, "this")
                return self.query(node.this)
            if not isinstance(node, exp.Select):
                raise unsupported(node)
            only(
                node,
                "expressions",
                "distinct",
                "from_",
                "joins",
                "where",
                "group",
                "having",
                "order",
                "limit",
                "offset",
            )
            rows = self._source(node.args["from_"].this) if node.args.get("from_") else _NO_TABLE
            for join in node.args.get("joins") or ():
                rows = self._joined(rows, join)
            query = self._selected(node, rows)
            if len(query.columns) > _MOST_COLUMNS or len(query.stages) > _MOST_STAGES:
                raise InvalidArgument(f"the query passes a limit: {_MOST_COLUMNS:,} columns, or {_MOST_STAGES} clauses")
            return query

    def _name(self) -> str:
        return f"v{next(self._numbers)}"

    def _source(self, node: Node) -> Query:
        with self._at(node):
            if isinstance(node, exp.Unnest):
                return self._unnested(_NO_TABLE, node, is_outer=False)
            if not isinstance(node, exp.Table | exp.Subquery):
                raise unsupported(node)
            only(node, "this", "alias", "db", "catalog")
            if node.args.get("alias"):
                only(node.args["alias"], "this")
            name = ""
            if isinstance(node, exp.Subquery):
                query = self.query(node.this)
            elif not isinstance(node.this, exp.Identifier | exp.Anonymous) or node.db:
                raise InvalidArgument("a table is named by its id alone; one that holds a dot needs `backquotes`")
            else:
                query = self._named(name := node.this.name, node.this.expressions)
            source = node.alias or name
            return query._replace(columns=tuple(Named(each.name, fixed(each.expr), source) for each in query.columns))

    def _named(self, name: str, arguments: Sequence[Node]) -> Query:
        if name.upper() == "UNPACK" and len(arguments) == 1 and isinstance(arguments[0], exp.Query):
            return unpacked(self.query(arguments[0]), self._name(), self._name())
        if (source := self._sources.get(name)) is None:
            raise SourceNeeded(name)
        if not isinstance(source, View):
            return table_query(self._checker, source, arguments)
        if arguments:
            raise InvalidArgument(f"the view {name} takes no arguments")
        if name in self._views or len(self._views) == _DEEPEST_VIEWS:
            raise InvalidArgument(f"the view {name} names itself, or lies in more than {_DEEPEST_VIEWS} others")
        checker = Checker(Text(source.query), {})
        try:
            return _Selects(checker, self._sources, self._numbers, (*self._views, name)).query(checker.text.parse())
        except LocatedError as error:
            raise InvalidArgument(f"in the view {name}, {error}") from None

    def _joined(self, rows: Query, join: exp.Join) -> Query:
        with self._at(join):
            is_outer, on = join.side == "LEFT", join.args.get("on")
            if not isinstance(join.this, exp.Unnest) or join.side not in ("", "LEFT") or (on and on != exp.true()):
                raise InvalidArgument("JOIN is not supported, except CROSS JOIN UNNEST(…) and LEFT JOIN UNNEST(…)")
            only(join, "this", "side", "on", *["kind"] * (join.kind in ("CROSS", "INNER", "OUTER")))
            return self._unnested(rows, join.this, is_outer=is_outer)

    def _unnested(self, rows: Query, node: exp.Unnest, *, is_outer: bool) -> Query:
        only(node, "expressions", "alias", "offset", "offset_base")
        arrays = [
            self._checker.check(each, Scope(rows.columns, without_aggregates="in UNNEST")) for each in node.expressions
        ]
        if [array.type.kind for array in arrays] != [Kind.ARRAY]:
            raise InvalidArgument("UNNEST takes one array; MAP_ENTRIES makes one of a family")
        stage = Unnest(arrays[0], self._name(), self._name(), is_outer)
        element, alias = variable(arrays[0].type.members[0], stage.element), "".join(node.alias_column_names)
        aliases = {(column.source or column.name).lower() for column in rows.columns}
        if alias and alias.lower() in aliases:
            raise InvalidArgument(f"the name {alias[:80]} is given twice in FROM")
        is_struct = element.type.kind is Kind.STRUCT
        columns = [Named(alias, element, is_listed=not is_struct), *(fields_of(element, alias) if is_struct else ())]
        if offset := node.args.get("offset"):
            columns.append(Named(offset.name, variable(INT64, stage.offset)))
        return rows._replace(stages=(*rows.stages, stage), columns=(*rows.columns, *columns))

    def _selected(self, node: exp.Select, rows: Query) -> Query:
        checker, stages, scope = self._checker, list(rows.stages), Scope(rows.columns)
        if where := node.args.get("where"):
            stages.append(
                Filter(checker.typed(where.this, scope._replace(without_aggregates="in WHERE"), BOOL, "WHERE"))
            )
        if not node.expressions:
            raise InvalidArgument("syntax error: SELECT needs a column")
        listed = [(each, column) for each in node.expressions for column in self._columns(each, scope)]
        columns = [column for _, column in listed]
        aliased = Scope([column._replace(source="") for column in columns], scope)
        # What is computed after the grouping, each with its place in the text.
        results = [(each, column.expr) for each, column in listed]
        sorts = node.args["order"].expressions if node.args.get("order") else []
        results += [(each, self._listed(each.this, columns) or checker.check(each.this, aliased)) for each in sorts]
        if having := node.args.get("having"):
            results.append((having, checker.typed(having.this, aliased, BOOL, "HAVING")))
        is_grouped = bool(node.args.get("group")) or any(expr.has_aggregate for _, expr in results)
        if is_grouped and not node.args.get("from_"):
            raise InvalidArgument("an aggregate function needs FROM")
        if is_grouped:
            keys = self._group_keys(node, listed, scope)
            results = self._grouped(keys, results, stages, "neither grouped nor aggregated")
        if having and not is_grouped:
            with self._at(having):
                raise InvalidArgument("HAVING needs GROUP BY or an aggregate function")
        if having:
            stages.append(Filter(results.pop()[1]))
        if distinct := node.args.get("distinct"):
            only(distinct)
            results = self._grouped(
                results[: len(columns)], results, stages, "not among the columns of SELECT DISTINCT"
            )
        columns = [Named(column.name, expr) for column, (_, expr) in zip(columns, results, strict=False)]
        order = [checker.sort_key(each, expr) for each, (_, expr) in zip(sorts, results[len(columns) :], strict=True)]
        kept_order = () if is_grouped or distinct else rows.order
        return self._limited(node, Query(rows.scan, tuple(stages), tuple(order) or kept_order, tuple(columns)))

    def _limited(self, node: exp.Select, query: Query) -> Query:
        limit, offset = node.args.get("limit"), node.args.get("offset")
        if offset and not limit:
            raise InvalidArgument("OFFSET needs LIMIT")
        if not limit:
            return query
        for clause in filter(None, (limit, offset)):
            only(clause, "expression")
        count = check_count(self._checker, limit.expression, "LIMIT")
        stage = Limit(query.order, count, offset and check_count(self._checker, offset.expression, "OFFSET"))
        return query._replace(stages=(*query.stages, stage))

    def _columns(self, node: Node, scope: Scope) -> list[Named]:
        with self._at(node):
            star = node.this if isinstance(node, exp.Column) else node.expression if isinstance(node, exp.Dot) else node
            if not isinstance(star, exp.Star):
                return [Named(name_of(node), self._checker.check(node.unalias(), scope))]
            only(star, "except_")
            columns = [column for column in scope.columns if column.is_listed]
            if isinstance(node, exp.Dot):
                columns = fields_of(self._checker.check(node.this, scope))
            elif isinstance(node, exp.Column):
                only(node, "this", "table")
                columns = [column for column in columns if column.source.lower() == node.table.lower()]
                columns = columns or fields_of(self._checker.check(node.args["table"], scope))
            for excepted in star.args.get("except_") or ():
                if len(kept := [column for column in columns if column.name.lower() != excepted.name.lower()]) == len(
                    columns
                ):
                    raise Scope(columns).missing(excepted.name)
                columns = kept
            if not columns:
                raise InvalidArgument("* stands for no column here")
            return columns

    def _listed(self, node: Node, columns: Sequence[Named]) -> Expr | None:
        """The selected column that a number or a bare name stands for."""
        with self._at(node):
            if isinstance(node := node.unnest(), exp.Column) and not node.table:
                return Scope(columns).column(node.name)
            if (number := literal_of(node)) is None:
                return None
            if number.type != INT64 or number.is_null:
                raise InvalidArgument("a literal here must be a column's number")
            if not 0 < number.value <= len(columns):
                raise InvalidArgument(f"there is no column number {number.value}")
            return columns[int(number.value) - 1].expr

    def _group_keys(
        self, node: exp.Select, listed: Sequence[tuple[Node, Named]], scope: Scope
    ) -> list[tuple[Node, Expr]]:
        if not (group := node.args.get("group")):
            return []
        only(group, "expressions", "all")
        columns = [column for _, column in listed]
        if group.args.get("all"):
            return [
                (each, column.expr) for each, column in listed if column.expr.free and not column.expr.has_aggregate
            ]
        scope = scope._replace(without_aggregates="in GROUP BY")
        return [(each, self._listed(each, columns) or self._checker.check(each, scope)) for each in group.expressions]

    def _grouped(
        self, keys: Sequence[tuple[Node, Expr]], results: Sequence[tuple[Node, Expr]], stages: list[Stage], fault: str
    ) -> list[tuple[Node, Expr]]:
        """Adds the stage, and gives the results in terms of its variables."""
        names: dict[Expr, str] = {}
        aggregates: dict[Expr, str] = {}
        for node, key in keys:
            if key.has_aggregate or _holds_map(key.type):
                with self._at(node):
                    raise InvalidArgument(
                        f"rows cannot be grouped by {'an aggregate' if key.has_aggregate else key.type}"
                    )
            # The row key keeps its name, by which the planner knows that no group spans two rows.
            names.setdefault(key, key.value if key == KEY else self._name())

        def substitute(expr: Expr) -> Expr | None:
            if expr.form is Form.AGGREGATE:
                return variable(expr.type, aggregates.get(expr) or aggregates.setdefault(expr, self._name()))
            return expr if expr.is_constant else variable(expr.type, names[expr]) if expr in names else None

        rewritten = [(node, expr.rewritten(substitute)) for node, expr in results]
        for node, expr in rewritten:
            if not expr.free <= {*names.values(), *aggregates.values()}:
                with self._at(node):
                    raise InvalidArgument(f"this expression uses a column that is {fault}")
        stages.append(Group(*(tuple((name, expr) for expr, name in each.items()) for each in (names, aggregates))))
        return rewritten


def _holds_map(of: SqlType) -> bool:
    return of.kind is Kind.MAP or any(map(_holds_map, of.members))
