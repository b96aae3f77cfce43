"""Runs a query in this process, on tables that are each one tablet."""

from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import InvalidArgument, NotFound
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.sql_types import Column
from tabletdb.rpc.keyspace import row_set_of
from tabletdb.sql import planner, reads
from tabletdb.sql.engine import Engine
from tabletdb.sql.plan import NOW, Request, View

# 2026-03-01 12:00:00 UTC.
NOW_US = 1_772_366_400_000_000


class Local:
    def __init__(self, tablets=None, views=None):
        self._tablets = tablets or {}
        self._sources = {name: tablet.schema.table.SerializeToString() for name, tablet in self._tablets.items()}
        self._sources |= {name: View(query) for name, query in (views or {}).items()}
        self._engine = Engine(512 * MIB)

    def plan(self, text, parameters=None):
        """Each parameter is a type and a value."""
        declared = tuple(Column(name, of) for name, (of, _) in (parameters or {}).items())
        if isinstance(plan := planner.plan(Request(text, declared, self._sources)), str):
            raise NotFound(f"no such table: {plan}")
        return plan

    def values(self, plan, parameters=None):
        values = {name: value for name, (_, value) in (parameters or {}).items()} | {NOW: NOW_US}
        if plan.constants:
            [constants] = self._run(plan.constants, values, [])
            values |= {f"${place}": value for place, value in enumerate(constants)}
        return values

    def rows(self, text, parameters=None, *, is_pushed_down=True):
        plan = self.plan(text, parameters)
        values = self.values(plan, parameters)
        pages = self._pages(plan.read, values, is_pushed_down) if plan.read else []
        offset, limit = (each.among(values) if each else 0 for each in (plan.offset, plan.limit))
        if None in (offset, limit) or min(offset, limit) < 0:
            raise InvalidArgument("LIMIT must not be negative or NULL")
        return self._run(plan.statement, values, pages)[offset : offset + limit if plan.limit else None]

    def _pages(self, read, values, is_pushed_down):
        if not is_pushed_down:
            # Only the choice of versions is left, which DuckDB's statement does not repeat.
            families = [each._replace(qualifier=None) for each in read.inputs]
            read = read._replace(predicate=None, inputs=families)
        bound = reads.bind(read, values)
        if not bound.ranges:
            return []
        page = self._tablets[read.table.rpartition("/")[2]].page(
            rows=row_set_of(bound.ranges), filter=v2.RowFilter.FromString(bound.filter), reversed=read.reverse
        )
        assert not page.summary.resume_after
        return [list(page.responses)] if page.responses else []

    def _run(self, statement, values, pages):
        batches = self._engine.rows(statement, values, pages)
        return [[*map(_plain, row, statement.types)] for rows in batches for row in rows]


def _plain(value, of):
    """DuckDB gives a struct as a dict."""
    if value is None or of.is_scalar:
        return value
    if of.names:
        return tuple(map(_plain, value.values(), of.members))
    if isinstance(value, dict):
        return {key: _plain(each, of.members[1]) for key, each in value.items()}
    return [_plain(each, of.members[0]) for each in value]
