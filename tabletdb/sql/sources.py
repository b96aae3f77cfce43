"""What FROM can name, as a query of all its columns: a table, or the UNPACK of a query."""

from collections.abc import Sequence

from sqlglot import exp

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.schema import ROW_KEY_SCHEMA, Schema
from tabletdb.protocol.sql_types import BOOL, BYTES, INT64, TIMESTAMP, Kind, SqlType, array_of, map_of
from tabletdb.sql.expressions import Checker
from tabletdb.sql.functions.catalog import resolve
from tabletdb.sql.functions.keys import key_columns
from tabletdb.sql.parse import Node
from tabletdb.sql.plan import Input
from tabletdb.sql.scope import Scope
from tabletdb.sql.tree import KEY, Expr, Form, Named, Query, Scan, Unnest, call, literal, placeholders, variable

_WITH_HISTORY_ONLY = ("after", "after_or_equal", "before", "before_or_equal", "latest_n")
_ARGUMENTS = ("with_history", "as_of", *_WITH_HISTORY_ONLY)
_TIMES_OF_COLUMN = "list_transform({}, lambda u: u.f0)"
_TIMES_OF_FAMILY = f"flatten(list_transform(map_values({{}}), lambda w: {_TIMES_OF_COLUMN.format('w')}))"
_VALUE_AT = "struct_extract(list_filter({}, lambda u: u.f0 = {{1}})[1], 'f1')"
_FAMILY_AT = (
    "map_from_entries(list_filter(list_transform(map_entries({0}), "
    f"lambda w: struct_pack(f0 := w.key, f1 := {_VALUE_AT.format('w.value')})), lambda u: u.f1 IS NOT NULL))"
)


def table_query(checker: Checker, table: bytes, nodes: Sequence[Node]) -> Query:
    """`nodes` are its arguments."""
    schema, given = Schema(pb.Table.FromString(table)), _arguments(checker, nodes)
    has_history = "with_history" in given and given.pop("with_history").value
    for name in given:
        if (name in _WITH_HISTORY_ONLY) != has_history:
            raise InvalidArgument(f"{name} {'cannot be given with' if has_history else 'needs'} with_history => TRUE")
    columns = [Named("_key", KEY)]
    key_schema = schema.table.annotations.get(ROW_KEY_SCHEMA, b"")
    for place, (name, of) in enumerate(key_columns(key_schema)):
        columns.append(
            Named(name, resolve(f"key field of {of}", [KEY, literal(BYTES, key_schema), literal(INT64, place)]))
        )
    for name in sorted(schema.by_name):
        family = Input(name, None, has_history, schema.by_name[name].aggregate is not None)
        columns.append(Named(name, Expr(Form.FAMILY, family.type, family)))
    return Query(Scan(schema.table.name, has_history, tuple(given.items())), (), (), tuple(columns))


def _arguments(checker: Checker, nodes: Sequence[Node]) -> dict[str, Expr]:
    given: dict[str, Expr] = {}
    for node in nodes:
        with checker.text.at(node):
            name = node.this.name.lower() if isinstance(node, exp.Kwarg) else ""
            if name not in _ARGUMENTS or name in given:
                raise InvalidArgument(f"a table takes each of these once, as name => value: {', '.join(_ARGUMENTS)}")
            if name == "with_history" and not isinstance(node.expression, exp.Boolean):
                raise InvalidArgument("with_history takes TRUE or FALSE")
            of = BOOL if name == "with_history" else INT64 if name == "latest_n" else TIMESTAMP
            given[name] = checker.typed(node.expression, Scope(without_aggregates="in a table's argument"), of, name)
    return given


def unpacked(query: Query, element: str, offset: str) -> Query:
    """A row for each timestamp in a row's histories, newest first. Each history gives its value with that timestamp."""
    histories = [column.expr for column in query.columns if _cell_type(column.expr.type)]
    if not histories:
        raise InvalidArgument("UNPACK needs a query that selects a family or a column with_history")
    times = [
        (_TIMES_OF_FAMILY if history.type.kind is Kind.MAP else _TIMES_OF_COLUMN).format(text)
        for history, text in zip(histories, placeholders(len(histories)), strict=True)
    ]
    template = f"list_sort(list_distinct(flatten([{', '.join(times)}])), 'DESC')"
    stage = Unnest(call("UNPACK", array_of(TIMESTAMP), template, *histories), element, offset, False)
    timestamp, columns = variable(TIMESTAMP, element), []
    for column in query.columns:
        if cell := _cell_type(column.expr.type):
            is_family = column.expr.type.kind is Kind.MAP
            of, template = (map_of(BYTES, cell), _FAMILY_AT) if is_family else (cell, _VALUE_AT.format("{0}"))
            column = column._replace(expr=call("UNPACK", of, template, column.expr, timestamp))
        columns.append(column)
    return query._replace(stages=(*query.stages, stage), columns=(*columns, Named("_timestamp", timestamp)))


def _cell_type(of: SqlType) -> SqlType | None:
    """Of a column's history, or a family's."""
    column = of.members[1] if of.kind is Kind.MAP else of
    version = column.members[0] if column.kind is Kind.ARRAY else column
    is_history = version is not column and version.names == ("timestamp", "value") and version.members[0] == TIMESTAMP
    return version.members[1] if is_history else None
