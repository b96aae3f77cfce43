"""A table's schema in the form that reads and writes use."""

from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from typing import Literal, NamedTuple

from google.protobuf.message import DecodeError

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol._rule import Rule
from tabletdb.protocol.bigtable import Message, admin
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotFound, Unimplemented
from tabletdb.protocol.limits import MAX_GC_RULE_BYTES, check_size
from tabletdb.protocol.names import TableName
from tabletdb.protocol.replication import Role
from tabletdb.protocol.subset import Subset, view_of

Aggregate = Literal["sum", "min", "max"]

# The annotation that holds a table's serialized google.bigtable.admin.v2.Type.Struct.
ROW_KEY_SCHEMA = "bigtable.row_key_schema"
TOKEN_LIFETIME_US = 15 * 60 * 1_000_000
_MAX_INT64 = (1 << 63) - 1


class Expiry(NamedTuple):
    """Hides a version that has at least `versions` newer ones and, unless `age_us` is 0, is older than `age_us`."""

    versions: int
    age_us: int


@dataclass(frozen=True, slots=True)
class Family:
    id: int
    name: str
    expiries: tuple[Expiry, ...] = ()
    aggregate: Aggregate | None = None
    group: str = ""
    rule: Rule = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "rule", Rule(self.expiries))


# Idempotency tokens are cells of the row that they guard, so they follow it through splits and age out by rule.
TOKEN_FAMILY = Family(0, "", (Expiry(0, TOKEN_LIFETIME_US),))


class Schema:
    """Immutable: a changed table gets a new Schema, so it can key a cache."""

    def __init__(self, table: pb.Table, subset: Subset | None = None) -> None:
        """With a subset, readers find only what lies in that."""
        self.subset = subset
        # A copy, so as not to keep alive the large message that it came in.
        self.table = pb.Table()
        self.table.CopyFrom(table)
        self.name = TableName.parse(table.name)
        self.role = Role(self.table)
        # A little longer than the window, for readers that began at its edge.
        self.history_kept_us = table.history_us * 11 // 10
        self.granularity_us = 1000 if table.millisecond_timestamps else 1
        families = [
            Family(f.id, f.name, expiries_of(f.gc_rule), aggregate_of(f.value_type), f.group) for f in table.families
        ]
        self.by_name = {family.name: family for family in families}
        self.by_id = {family.id: family for family in families}
        self._subsets: dict[str, Subset] = {}

    def subset_of(self, view_id: str) -> Subset:
        """The same object each time, so it too can key a cache."""
        if view_id not in self._subsets:
            self._subsets[view_id] = Subset(view_of(self.table, view_id))
        return self._subsets[view_id]

    def family(self, name: str) -> Family:
        try:
            return self.by_name[name]
        except KeyError:
            raise NotFound(f"table {self.name.id} has no column family {name[:80]!r}") from None


def could_reveal(old: Schema, new: Schema) -> bool:
    """Whether a version that the old rules hide might be visible under the new ones."""
    return any(
        not any(kept.versions <= expiry.versions and kept.age_us <= expiry.age_us for kept in successor.expiries)
        for family in old.by_id.values()
        if (successor := new.by_id.get(family.id))
        for expiry in family.expiries
    )


def metadata_table(name: str) -> pb.Table:
    """How METADATA appears to readers: one column, `record:`, for each row."""
    return pb.Table(name=name, version=1, families=[pb.Family(id=1, name="record")], next_family_id=2)


def check_unprotected(table: pb.Table) -> None:
    name = TableName.parse(table.name)
    if table.deletion_protection:
        raise FailedPrecondition(f"table {name.id} is protected against deletion")
    for view in table.views:
        if view.deletion_protection:
            raise FailedPrecondition(f"authorized view {view.id} of table {name.id} is protected against deletion")


def expiries_of(gc_rule: bytes) -> tuple[Expiry, ...]:
    """Validate a serialized GcRule and flatten it."""
    check_size("gc_rule", len(gc_rule), MAX_GC_RULE_BYTES)
    return _flatten(parse(admin.GcRule, gc_rule, "gc_rule")) if gc_rule else ()


def aggregate_of(value_type: bytes) -> Aggregate | None:
    """Validate a serialized Type and name its aggregator, if it has one."""
    if not value_type or not (parsed := parse(admin.Type, value_type, "value_type")).HasField("aggregate_type"):
        return None
    if (name := parsed.aggregate_type.WhichOneof("aggregator")) is None:
        raise InvalidArgument("value_type.aggregate_type names no aggregator")
    # Google's package renames the fields that are Python built-ins, such as `min_`.
    aggregator: Aggregate = name.rstrip("_")
    if aggregator not in ("sum", "min", "max"):
        raise Unimplemented(f"value_type.aggregate_type.{aggregator} is not supported: use sum, min or max")
    if not parsed.aggregate_type.input_type.HasField("int64_type"):
        raise InvalidArgument("value_type.aggregate_type.input_type must be int64_type")
    return aggregator


def check_new_value_type(value_type: bytes) -> None:
    """Stricter than `aggregate_of`, which must also read what earlier releases accepted."""
    parsed = parse(admin.Type, value_type, "value_type")
    if aggregate_of(value_type):
        if parsed.aggregate_type.input_type.int64_type.encoding.HasField("ordered_code_bytes"):
            raise Unimplemented("an aggregate's ordered_code_bytes encoding is not supported: use big_endian_bytes")
        return
    members = [parsed]
    while members:
        kind = (member := members.pop()).WhichOneof("kind")
        if kind in ("proto_type", "enum_type"):
            raise Unimplemented(f"value_type: {kind} is not supported, as tabletdb has no schema bundles")
        if kind == "aggregate_type":
            raise Unimplemented("value_type: an aggregate_type inside another type is not supported")
        parts = [member.array_type.element_type, member.map_type.key_type, member.map_type.value_type]
        members += [part for part in (*parts, *(each.type_ for each in member.struct_type.fields)) if part.ByteSize()]


def parse(message_class: Message, data: bytes, what: str) -> Message:
    try:
        return message_class.FromString(data)
    except DecodeError:
        raise InvalidArgument(f"{what} is malformed or nested too deeply") from None


def _flatten(rule: Message) -> tuple[Expiry, ...]:
    match rule.WhichOneof("rule"):
        case "max_num_versions":
            if rule.max_num_versions < 1:
                raise InvalidArgument("gc_rule.max_num_versions must be at least 1")
            return (Expiry(rule.max_num_versions, 0),)
        case "max_age":
            age_us = rule.max_age.seconds * 1_000_000 + rule.max_age.nanos // 1000
            if age_us < 1000:
                raise InvalidArgument("gc_rule.max_age must be at least 1 millisecond")
            return (Expiry(0, min(age_us, _MAX_INT64)),)
        case "union":
            return _loosest([expiry for member in rule.union.rules for expiry in _flatten(member)])
        case "intersection" if rule.intersection.rules:
            return reduce(_both, [_flatten(member) for member in rule.intersection.rules])
    return ()


def _both(left: tuple[Expiry, ...], right: tuple[Expiry, ...]) -> tuple[Expiry, ...]:
    return _loosest([Expiry(max(a.versions, b.versions), max(a.age_us, b.age_us)) for a, b in product(left, right)])


def _loosest(expiries: list[Expiry]) -> tuple[Expiry, ...]:
    """Drop each expiry that hides only what another one does."""
    kept: list[Expiry] = []
    for expiry in sorted(expiries):
        if not kept or expiry.age_us < kept[-1].age_us:
            kept.append(expiry)
    return tuple(kept)
