"""A read of the rows that meet a condition in SQL. The condition and the read see the same state of each row."""

from collections import OrderedDict
from collections.abc import Sequence

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.limits import MAX_FILTER_BYTES, MAX_QUERY_BYTES, check_size
from tabletdb.protocol.ranges import RowRange, intersection
from tabletdb.protocol.schema import Schema, parse
from tabletdb.protocol.sql_types import declared_parameters, parameter_values
from tabletdb.rpc.keyspace import row_set_of
from tabletdb.sql.plan import NOW, Plan, Request, Values
from tabletdb.sql.reads import BoundRead, bind
from tabletdb.sql.workers import Workers
from tabletdb.storage.view import View
from tabletdb.tabletserver.read.pages import Chosen, Pause, TabletRead

_REMEMBERED = 16
# How many rows a worker judges at a time. Those that the page then has no room for are judged again.
_FEWEST_CANDIDATES, _MOST_CANDIDATES = 16, 4096


class Conditions:
    """A server's, with the plans of the latest."""

    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        self._plans: OrderedDict[tuple[object, ...], Plan] = OrderedDict()

    async def bound(self, where: bytes, schema: Schema, now_us: int) -> tuple[Plan, Values, BoundRead]:
        request = parse(v2.ExecuteQueryRequest, where, "the condition")
        check_size("the condition", len(request.query.encode()), MAX_QUERY_BYTES)
        parameters = declared_parameters({name: request.params[name].type_ for name in request.params})
        if (plan := self._plans.get(key := (request.query, parameters, schema))) is None:
            table = {"": schema.table.SerializeToString()}
            planned = await self.workers.plan(Request(request.query, parameters, table, is_condition=True))
            assert isinstance(planned, Plan)
            self._plans[key] = plan = planned
            if len(self._plans) > _REMEMBERED:
                self._plans.popitem(last=False)
        values = {**parameter_values(request.params, dict(parameters)), NOW: now_us}
        if plan.constants:
            values |= await self.workers.constants(plan.constants, values)
        assert plan.read
        return plan, values, bind(plan.read, values)


class ConditionalRead(TabletRead):
    __slots__ = ("_bound", "_candidates", "_conditions", "_edge", "_schema")

    def __init__(self, call: pb.Call, conditions: Conditions) -> None:
        super().__init__(call)
        self._conditions = conditions
        self._schema: Schema | None = None
        self._bound: tuple[Plan, Values, BoundRead]
        self._candidates, self._edge = _MOST_CANDIDATES // 4, b""

    async def _choose(self, view: View, pause: Pause) -> Chosen:
        if view.schema is not self._schema:
            self._bound = await self._conditions.bound(self.call.where, view.schema, view.now_us)
            self._schema = view.schema
        plan, values, bound = self._bound
        ranges = intersection(self._ranges, bound.ranges)
        if bound.is_exact:
            row_filter = _chained(bound.conditions, self._filter) if bound.conditions else self._filter
            if len(row_filter) <= MAX_FILTER_BYTES:
                return row_filter, ranges, b""
        if not ranges:
            return self._filter, [], b""
        if self.passed:
            candidates = self._candidates * 2 if self.passed == self._edge else self._candidates // 2
            self._candidates = min(max(candidates, _FEWEST_CANDIDATES), _MOST_CANDIDATES)
        request = v2.ReadRowsRequest(rows=row_set_of(ranges), rows_limit=self._candidates, reversed=self._reverse)
        request.filter.MergeFromString(bound.filter)
        inputs = TabletRead(pb.Call(request=request.SerializeToString()))
        summary, responses = await inputs.next_page(view, pause)
        [keys] = await self._conditions.workers.columns(plan.statement, values, responses) if responses else [[]]
        self._edge = summary.last_row if summary.rows == self._candidates else inputs.passed
        return self._filter, [RowRange.of_row(key) for key in sorted(keys)], self._edge


def _chained(conditions: Sequence[bytes], row_filter: bytes) -> bytes:
    own = parse(v2.RowFilter, row_filter, "the filter")
    links = [*map(v2.RowFilter.FromString, conditions), *(own.chain.filters or [own])]
    return bytes(v2.RowFilter(chain={"filters": links}).SerializeToString())
