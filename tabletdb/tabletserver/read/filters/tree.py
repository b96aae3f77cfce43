"""A RowFilter, validated and reduced to a few kinds of node."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import re2

from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import KIB, MAX_FILTER_BYTES, MAX_FILTER_DEPTH, check_size
from tabletdb.protocol.ranges import RowRange, successor
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.text import brief

Test = Callable[[bytes], object]

# Above every timestamp and every count of cells.
UNBOUNDED = 1 << 63

_LABEL = re.compile(r"[a-z0-9-]{1,15}")
_BOUND_BYTES = 256
# A short pattern such as .{0,1000} makes a long RE2 program, and compiling it holds up the event loop.
_MOST_INSTRUCTIONS = 50_000

_BYTE_MODE = re2.Options()
_BYTE_MODE.encoding = re2.Options.Encoding.LATIN1
_BYTE_MODE.log_errors = False
_BYTE_MODE.never_capture = True
_BYTE_MODE.max_mem = 512 * KIB


@dataclass(frozen=True, slots=True)
class Chain:
    """With no members it passes everything."""

    members: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Interleave:
    """With no members it passes nothing."""

    members: tuple["Node", ...]


@dataclass(frozen=True, slots=True, eq=False)
class Condition:
    predicate: "Node"
    if_true: "Node"
    if_false: "Node"


@dataclass(frozen=True, slots=True)
class Rows:
    """Whole rows whose key passes `test`; all of those lie `within` the range."""

    test: Test
    within: RowRange


@dataclass(frozen=True, slots=True)
class Columns:
    """Qualifiers from `start` up to but not including `end` that also pass `test`."""

    families: frozenset[int]
    start: bytes = b""
    end: bytes | None = None
    test: Test | None = None


@dataclass(frozen=True, slots=True)
class Times:
    since: int
    before: int


@dataclass(frozen=True, slots=True)
class Values:
    """Those that lie in one of the ranges, which ascend and lie apart, and pass `test` too."""

    ranges: tuple[RowRange, ...] = (RowRange(),)
    test: Test | None = None

    def passes(self, value: bytes) -> bool:
        return any(each.holds(value) for each in self.ranges) and (self.test is None or bool(self.test(value)))


@dataclass(frozen=True, slots=True)
class Versions:
    count: int


@dataclass(frozen=True, slots=True)
class Window:
    """A row's cells from position `start` up to but not including `end`."""

    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Label:
    text: bytes


@dataclass(frozen=True, slots=True)
class Strip:
    pass


@dataclass(frozen=True, slots=True)
class Sink:
    pass


Node = Chain | Interleave | Condition | Rows | Columns | Times | Values | Versions | Window | Label | Strip | Sink

PASS = Chain(())
BLOCK = Interleave(())


def tree_of(row_filter: Message, schema: Schema) -> Node:
    check_size("filter", row_filter.ByteSize(), MAX_FILTER_BYTES)
    return _node(row_filter, schema, _Patterns(), 0)


def contains(node: Node, kind: type) -> bool:
    match node:
        case Chain(members) | Interleave(members):
            return any(contains(member, kind) for member in members)
        case Condition(predicate, if_true, if_false):
            return kind is Condition or any(contains(part, kind) for part in (predicate, if_true, if_false))
    return isinstance(node, kind)


def _node(row_filter: Message, schema: Schema, patterns: "_Patterns", depth: int) -> Node:
    kind = row_filter.WhichOneof("filter")
    if kind is None:
        return PASS
    value = getattr(row_filter, kind)
    if kind not in ("chain", "interleave", "condition"):
        return _leaf(kind, value, schema, patterns)
    if depth == MAX_FILTER_DEPTH:
        raise InvalidArgument(f"filter is nested too deeply; the limit is {MAX_FILTER_DEPTH} levels")
    if kind == "condition":
        condition = Condition(
            _node(value.predicate_filter, schema, patterns, depth + 1),
            _node(value.true_filter, schema, patterns, depth + 1) if value.HasField("true_filter") else BLOCK,
            _node(value.false_filter, schema, patterns, depth + 1) if value.HasField("false_filter") else BLOCK,
        )
        _require(not contains(condition, Sink), "sink", "cannot be used inside a condition")
        return condition
    _require(len(value.filters) >= 2, kind, "must contain at least two filters")
    members = [_node(member, schema, patterns, depth + 1) for member in value.filters]
    if kind == "interleave":
        return _as_values(members) or Interleave(tuple(members))
    _require(sum(contains(member, Label) for member in members) <= 1, kind, "may hold one apply_label_transformer")
    return Chain(tuple(link for member in members for link in links_of(member)))


def _as_values(members: list[Node]) -> Values | None:
    """An interleave of ranges of values is one test, if no cell can pass two."""
    tests = [member for member in members if isinstance(member, Values) and member.test is None]
    ranges = sorted(each for member in tests for each in member.ranges)
    is_apart = all(b"" < lower.end <= upper.start for lower, upper in pairwise(ranges))
    return Values(tuple(ranges)) if len(tests) == len(members) and is_apart else None


def links_of(node: Node) -> tuple[Node, ...]:
    return node.members if isinstance(node, Chain) else (node,)


def _leaf(kind: str, value: Message, schema: Schema, patterns: "_Patterns") -> Node:
    match kind:
        case "pass_all_filter" | "block_all_filter":
            _require(value, kind, "must be true if set")
            return PASS if kind == "pass_all_filter" else BLOCK
        case "sink":
            return Sink() if value else PASS
        case "strip_value_transformer":
            return Strip() if value else PASS
        case "apply_label_transformer":
            _require(_LABEL.fullmatch(value), kind, "must be 1 to 15 characters of a-z, 0-9 and '-'")
            return Label(value.encode())
        case "row_key_regex_filter":
            _require(value, kind, "must not be empty")
            regex = patterns.compile(kind, value)
            start, end = regex.bounds()
            return Rows(regex.matches, RowRange(start, end or b""))
        case "row_sample_filter":
            _require(0 < value < 1, kind, "must be above 0 and below 1")
            return Rows(lambda _: random.random() < value, RowRange())
        case "family_name_regex_filter":
            _require(":" not in value, kind, "must not contain ':'")
            regex = patterns.compile(kind, value.encode())
            if name := regex.sole_match(*regex.bounds()):
                return Columns(frozenset([schema.family(name.decode("latin-1")).id]))
            return Columns(frozenset(f.id for f in schema.by_id.values() if regex.matches(f.name.encode())))
        case "column_qualifier_regex_filter":
            regex = patterns.compile(kind, value)
            start, end = regex.bounds()
            is_literal = regex.sole_match(start, end) is not None
            return Columns(frozenset(schema.by_id), start, end, None if is_literal else regex.matches)
        case "column_range_filter":
            _require(value.family_name, kind, "needs a family_name")
            return Columns(frozenset([schema.family(value.family_name).id]), *_half_open(value, "qualifier"))
        case "timestamp_range_filter":
            since, before = value.start_timestamp_micros, value.end_timestamp_micros or UNBOUNDED
            _require(since <= before, kind, "has start_timestamp_micros above end_timestamp_micros")
            return Times(since, before)
        case "value_regex_filter":
            regex = patterns.compile(kind, value)
            start, end = regex.bounds()
            return Values(_between(start, end), None if regex.sole_match(start, end) is not None else regex.matches)
        case "value_range_filter":
            return Values(_between(*_half_open(value, "value")))
        case "value_bitmask_filter":
            size, mask = len(value.mask), int.from_bytes(value.mask)
            return Values(test=lambda cell: len(cell) == size and int.from_bytes(cell) & mask == mask)
        case "cells_per_row_offset_filter":
            _require(value >= 0, kind, "must not be negative")
            return Window(value, UNBOUNDED)
        case "cells_per_row_limit_filter":
            _require(value > 0, kind, "must be positive")
            return Window(0, value)
        case "cells_per_column_limit_filter":
            _require(value > 0, kind, "must be positive")
            return Versions(value)
    raise InvalidArgument(f"filter.{kind} is not supported")


def _require(holds: object, field: str, problem: str) -> None:
    if not holds:
        raise InvalidArgument(f"filter.{field} {problem}")


def _between(start: bytes, end: bytes | None) -> tuple[RowRange, ...]:
    return (RowRange(start, end or b""),) if end is None or start < end else ()


def _half_open(bounds: Message, noun: str) -> tuple[bytes, bytes | None]:
    start: bytes = getattr(bounds, f"start_{noun}_closed")
    if bounds.HasField(f"start_{noun}_open"):
        start = successor(getattr(bounds, f"start_{noun}_open"))
    if bounds.HasField(f"end_{noun}_closed"):
        return start, successor(getattr(bounds, f"end_{noun}_closed"))
    return start, getattr(bounds, f"end_{noun}_open") if bounds.HasField(f"end_{noun}_open") else None


class _Regex:
    def __init__(self, field: str, pattern: bytes) -> None:
        try:
            self._compiled = re2.compile(pattern, _BYTE_MODE)
        except re2.error as error:
            raise InvalidArgument(f"filter.{field} is not a valid RE2 pattern: {brief(error.args[0], 160)}") from None
        self.instructions: int = self._compiled.programsize
        self.matches: Test = self._compiled.fullmatch

    def bounds(self) -> tuple[bytes, bytes | None]:
        """A half-open range that holds every match."""
        try:
            lowest, highest = self._compiled.possiblematchrange(_BOUND_BYTES)
        except re2.error:
            return b"", None
        return lowest, successor(highest)

    def sole_match(self, start: bytes, end: bytes | None) -> bytes | None:
        return start if end == successor(start) and self.matches(start) else None


class _Patterns:
    """Those of one filter."""

    def __init__(self) -> None:
        self._instructions = 0

    def compile(self, field: str, pattern: bytes) -> _Regex:
        regex = _Regex(field, pattern)
        self._instructions += regex.instructions
        problem = f"takes the filter's patterns past the limit of {_MOST_INSTRUCTIONS:,} RE2 instructions"
        _require(self._instructions <= _MOST_INSTRUCTIONS, field, problem)
        return regex
