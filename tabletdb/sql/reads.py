"""A plan's read, with the query's values, as row ranges and a row filter for the tablets' owners. No I/O."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import KIB
from tabletdb.protocol.ranges import RowRange, complement, intersection, merged, successor
from tabletdb.sql.plan import AllOf, AnyOf, Predicate, Read, Relation, Test, Values, bound_inputs

# For the conditions, and again for the columns, which a filter names twice. Together they fit in a filter.
_MOST_FILTER_BYTES = 6 * KIB
_DEEPEST_CONDITION = 6
_MOST_VERSIONS = (1 << 31) - 1
_EVERYTHING = [RowRange()]
_LITERAL_START = re.compile(rb"[^%_\\]*")

_Fields = dict[str, Any]
_PASS: _Fields = {"pass_all_filter": True}
_BLOCK: _Fields = {"block_all_filter": True}
_NEWEST: _Fields = {"cells_per_column_limit_filter": 1}
_FIRST_CELL: list[_Fields] = [{"cells_per_row_limit_filter": 1}, {"strip_value_transformer": True}]


class BoundRead(NamedTuple):
    # Ascending and apart. With none, there is nothing to read.
    ranges: list[RowRange]
    # Serialized RowFilters, each of which passes a row whole or not at all.
    conditions: tuple[bytes, ...]
    # No row passes those that the query's predicate would not keep.
    is_exact: bool
    inputs: list[tuple[bytes, bytes | None, bool, bool]]
    # A serialized RowFilter: the conditions, and then the inputs. Of a row that has none, it gives some other cell.
    filter: bytes


def bind(read: Read, values: Values) -> BoundRead:
    ranges, conditions, is_exact = _EVERYTHING, [], True
    room = _MOST_FILTER_BYTES
    for member in read.predicate.members if isinstance(read.predicate, AllOf) else [read.predicate]:
        keys, is_decided = _keys(member, values)
        ranges = intersection(ranges, keys)
        if not is_decided:
            probe, is_decided = _probe(member, values, 0)
            condition = _serialized(_where(probe)) if probe else b""
            if 0 < len(condition) <= room:
                conditions.append(condition)
                room -= len(condition)
            else:
                is_decided = False
        is_exact &= is_decided
    since, before, versions = _versions(read, values)
    inputs = bound_inputs(read.inputs, values)
    columns = frozenset((family, qualifier) for family, qualifier, _, _ in inputs if family)
    if before is not None and since >= before:
        ranges, since, before = [], 0, None
    return BoundRead(
        ranges, (*conditions,), is_exact, inputs, _filter(since, before, versions, (*conditions,), columns)
    )


def _versions(read: Read, values: Values) -> tuple[int, int | None, int | None]:
    """The span of timestamps, and how many of each column's newest cells in it."""
    since, ends, versions = 0, [], None if read.has_history else 1
    for name, operand in read.arguments:
        if (value := operand.among(values)) is None or (name == "latest_n" and value < 1):
            raise InvalidArgument(f"the table's argument {name} must not be {'NULL' if value is None else 'below 1'}")
        if name == "latest_n":
            versions = min(value, _MOST_VERSIONS)
        elif name in ("after", "after_or_equal"):
            since = max(since, value + (name == "after"))
        else:
            ends.append(value + (name != "before"))
    return since, min(ends, default=None), versions


@lru_cache(maxsize=256)
def _filter(
    since: int,
    before: int | None,
    versions: int | None,
    conditions: tuple[bytes, ...],
    columns: frozenset[tuple[bytes, bytes | None]],
) -> bytes:
    links: list[Message] = [*map(v2.RowFilter.FromString, conditions)]
    if since or before:
        links.insert(0, {"timestamp_range_filter": {"start_timestamp_micros": since, "end_timestamp_micros": before}})
    if versions:
        links.append({"cells_per_column_limit_filter": versions})
    # A column of a family that is read whole would come twice.
    apart = sorted((family, name) for family, name in columns if name is None or (family, None) not in columns)
    wanted = _group("interleave", [_column(family.decode(), qualifier) for family, qualifier in apart])
    if not apart:
        links += _FIRST_CELL
    elif len(_serialized(wanted)) <= _MOST_FILTER_BYTES:
        branches = {"predicate_filter": wanted, "true_filter": wanted, "false_filter": _group("chain", _FIRST_CELL)}
        links.append({"condition": branches})
    return _serialized(_group("chain", [*links, _PASS]))


def _keys(predicate: Predicate, values: Values) -> tuple[list[RowRange], bool]:
    """Ranges that hold every key of a row that passes, and whether all their rows do."""
    if isinstance(predicate, Test) and predicate.column is None:
        return _passing(predicate, values)
    if not isinstance(predicate, AllOf | AnyOf):
        return _EVERYTHING, False
    parts = [_keys(member, values) for member in predicate.members]
    ranges = _EVERYTHING if isinstance(predicate, AllOf) else merged([each for keys, _ in parts for each in keys])
    for keys, _ in parts if isinstance(predicate, AllOf) else ():
        ranges = intersection(ranges, keys)
    return ranges, all(is_exact for _, is_exact in parts)


def _probe(predicate: Predicate, values: Values, depth: int) -> tuple[_Fields | None, bool]:
    """A filter that yields a cell of every row that passes, if one helps; and whether it does of no other."""
    if isinstance(predicate, Test) and predicate.column and predicate.column.qualifier:
        qualifier = predicate.column.qualifier.among(values)
        column = _BLOCK if qualifier is None else _column(predicate.column.family, qualifier)
        if predicate.relation is Relation.IS_NULL:
            absent = {"condition": {"predicate_filter": column, "false_filter": _PASS}}
            return column if predicate.is_negated else absent, True
        passing, is_exact = _passing(predicate, values)
        if passing == _EVERYTHING and not is_exact:
            return None, False
        tests = [{"start_value_closed": start, "end_value_open": end or None} for start, end in passing]
        among = _group("interleave", [{"value_range_filter": test} for test in tests])
        return _group("chain", [column, _NEWEST, among]), is_exact
    if not isinstance(predicate, AllOf | AnyOf) or depth == _DEEPEST_CONDITION:
        return None, False
    parts = [_probe(member, values, depth + 1) for member in predicate.members]
    probes, is_exact = [probe for probe, _ in parts if probe], all(is_exact for _, is_exact in parts)
    if isinstance(predicate, AnyOf):
        return _group("interleave", probes) if len(probes) == len(parts) else None, is_exact
    return _group("chain", [*map(_where, probes[:-1]), probes[-1]]) if probes else None, is_exact


def _passing(test: Test, values: Values) -> tuple[list[RowRange], bool]:
    """As `_keys`, of the bytes that are tested. If it is exact, NULL does not pass."""
    if test.operand is None:
        return _EVERYTHING if test.is_negated else [], True
    operand, is_exact = test.operand.among(values), True
    if test.relation is Relation.IN and test.is_negated and not operand:
        return _EVERYTHING, False  # Even NULL is not in an empty array.
    if operand is None or (test.relation is Relation.IN and test.is_negated and None in operand):
        return [], True
    match test.relation:
        case Relation.EQUAL:
            ranges = [RowRange.of_row(operand)]
        case Relation.BELOW:
            ranges = [RowRange(b"", operand)] if operand else []
        case Relation.ABOVE:
            ranges = [RowRange(successor(operand))]
        case Relation.IN:
            ranges = merged([RowRange.of_row(each) for each in operand if each is not None])
        case Relation.STARTS_WITH:
            ranges = [RowRange.of_prefix(operand)]
        case Relation.FIRST_FIELD:
            # Every encoding keeps a field's bytes as they are, up to the first zero.
            ranges, is_exact = [RowRange.of_prefix(operand.partition(b"\0")[0])], False
        case _:
            rest = _LITERAL_START.sub(b"", operand, 1)
            start = operand[: len(operand) - len(rest)]
            ranges, is_exact = [RowRange.of_prefix(start) if rest else RowRange.of_row(start)], rest in (b"", b"%")
    if test.is_negated:
        return complement(ranges) if is_exact else _EVERYTHING, is_exact
    return ranges, is_exact


def _column(family: str, qualifier: bytes | None) -> _Fields:
    bounds = {"family_name": family, "start_qualifier_closed": qualifier, "end_qualifier_closed": qualifier}
    return {"column_range_filter": bounds}


def _where(probe: _Fields) -> _Fields:
    return {"condition": {"predicate_filter": probe, "true_filter": _PASS}}


def _group(kind: str, members: Iterable[_Fields]) -> _Fields:
    members = list(members)
    return {kind: {"filters": members}} if len(members) > 1 else members[0] if members else _BLOCK


def _serialized(fields: _Fields) -> bytes:
    return bytes(v2.RowFilter(**fields).SerializeToString())
