"""Validates Bigtable mutations. A fault in the request itself is found here, before anything is read or written."""

from typing import NamedTuple

from tabletdb.protocol.bigtable import Message, v2
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument
from tabletdb.protocol.limits import MAX_QUALIFIER_BYTES, MAX_VALUE_BYTES, check_mutation_count, check_size
from tabletdb.protocol.schema import Family, Schema
from tabletdb.protocol.subset import Subset
from tabletdb.protocol.visibility import Labels, check_visibility, visibility_of
from tabletdb.storage.keys import MAX_TIMESTAMP

SERVER_TIME = -1


class SetCell(NamedTuple):
    family: str
    qualifier: bytes
    timestamp_us: int
    value: bytes
    # The timestamp may be the client's clock, rounded down to the millisecond.
    may_be_rounded: bool
    visibility: bytes


class Combine(NamedTuple):
    """Folds a number into an aggregate cell; None changes nothing."""

    family: str
    qualifier: bytes
    timestamp_us: int
    number: int | None
    visibility: bytes


class DeleteCells(NamedTuple):
    family: str
    qualifier: bytes
    start_us: int
    last_us: int


class DeleteFamily(NamedTuple):
    family: str


class DeleteRow(NamedTuple):
    pass


Step = SetCell | Combine | DeleteCells | DeleteFamily | DeleteRow


def steps_of(mutations: Message, granularity_us: int, labels: Labels | None, field: str = "mutations") -> list[Step]:
    """`labels` are the writer's."""
    check_mutation_count(len(mutations), field)
    return [_step(mutation, granularity_us, labels) for mutation in mutations]


def check_subset(row: bytes, steps: list[Step], schema: Schema, subset: Subset) -> None:
    subset.require_row(row)
    for step in steps:
        if isinstance(step, SetCell | Combine | DeleteCells):
            subset.require_column(step.family, step.qualifier)
        else:
            for family in [step.family] if isinstance(step, DeleteFamily) else schema.by_name:
                subset.require_family(family)


def check_families(steps: list[Step], schema: Schema) -> None:
    for step in steps:
        if isinstance(step, SetCell):
            plain_family(schema, step.family)
        elif not isinstance(step, DeleteRow):
            family = schema.family(step.family)
            if isinstance(step, Combine) and not family.aggregate:
                raise InvalidArgument(f"column family {family.name!r} is not an aggregate family: use set_cell")
            if schema.role.links:
                _check_converges(step, family, schema)


def _check_converges(step: Step, family: Family, schema: Schema) -> None:
    if isinstance(step, Combine):
        schema.role.check_is_home("aggregates")
    elif isinstance(step, DeleteCells) and step.start_us and family.rule.versions_that_count and schema.role.is_two_way:
        raise FailedPrecondition(
            f"column family {family.name!r} limits its versions and is written at several sites, so a delete in it "
            "cannot have a lower time bound: the sites could not agree on which older versions it uncovers"
        )


def plain_family(schema: Schema, name: str) -> Family:
    family = schema.family(name)
    if family.aggregate:
        raise InvalidArgument(f"column family {name!r} is an aggregate family: use add_to_cell or merge_to_cell")
    return family


def checked_qualifier(qualifier: bytes) -> bytes:
    check_size("the qualifier (column_qualifier)", len(qualifier), MAX_QUALIFIER_BYTES)
    return qualifier


def checked_value(value: bytes) -> bytes:
    check_size("the value", len(value), MAX_VALUE_BYTES)
    return value


def _step(mutation: Message, granularity_us: int, labels: Labels | None) -> Step:
    kind = mutation.WhichOneof("mutation")
    if kind is None:
        raise InvalidArgument("a mutation is empty: it names no set_cell, add_to_cell, merge_to_cell or delete")
    if visibility := visibility_of(mutation):
        if kind.startswith("delete"):
            raise InvalidArgument("a delete takes no visibility: it deletes the cells that its token can see")
        check_visibility(visibility, labels)
    change = getattr(mutation, kind)
    rounds = mutation.timestamp_origin == v2.Mutation.CLIENT_AUTO_GENERATED
    match kind:
        case "set_cell":
            timestamp_us = change.timestamp_micros
            if timestamp_us != SERVER_TIME:
                timestamp_us = _timestamp(timestamp_us, granularity_us, "set_cell.timestamp_micros", rounds)
            qualifier, value = checked_qualifier(change.column_qualifier), checked_value(change.value)
            may_be_rounded = timestamp_us % 1000 == 0 and mutation.timestamp_origin != v2.Mutation.USER_SPECIFIED
            return SetCell(change.family_name, qualifier, timestamp_us, value, may_be_rounded, visibility)
        case "add_to_cell" | "merge_to_cell":
            qualifier = checked_qualifier(_value(change.column_qualifier, f"{kind}.column_qualifier", "raw_value"))
            timestamp_us = _value(change.timestamp, f"{kind}.timestamp", "raw_timestamp_micros")
            timestamp_us = _timestamp(timestamp_us, granularity_us, f"{kind}.timestamp", rounds)
            return Combine(change.family_name, qualifier, timestamp_us, _input(kind, change.input), visibility)
        case "delete_from_column":
            field = "delete_from_column.time_range"
            start_us = _timestamp(change.time_range.start_timestamp_micros, granularity_us, field)
            end_us = _timestamp(change.time_range.end_timestamp_micros, granularity_us, field)
            if end_us and start_us >= end_us:
                raise InvalidArgument(f"{field} is empty or inverted: its start must be below its end")
            last_us = end_us - 1 if end_us else MAX_TIMESTAMP
            return DeleteCells(change.family_name, checked_qualifier(change.column_qualifier), start_us, last_us)
        case "delete_from_family":
            return DeleteFamily(change.family_name)
    return DeleteRow()


def _timestamp(timestamp_us: int, granularity_us: int, field: str, rounds: bool = False) -> int:
    if timestamp_us < 0:
        raise InvalidArgument(f"{field} is {timestamp_us}: a timestamp cannot be before 1970")
    if timestamp_us % granularity_us and not rounds:
        raise InvalidArgument(
            f"Timestamp granularity mismatch: {field} is {timestamp_us}, and this table counts whole milliseconds"
        )
    return timestamp_us - timestamp_us % granularity_us


def _value(value: Message, field: str, *kinds: str) -> Message:
    if (kind := value.WhichOneof("kind")) not in kinds:
        raise InvalidArgument(f"{field} must be given as {' or '.join(kinds)}")
    return getattr(value, kind)


def _input(kind: str, value: Message) -> int | None:
    if value.WhichOneof("kind") is None:
        return 0 if kind == "add_to_cell" else None
    if kind == "add_to_cell":
        return int(_value(value, "add_to_cell.input", "int_value"))
    if len(state := _value(value, "merge_to_cell.input", "bytes_value", "raw_value")) != 8:
        raise InvalidArgument(f"merge_to_cell.input is {len(state)} bytes; an aggregate's state is 8")
    return int.from_bytes(state, signed=True)
