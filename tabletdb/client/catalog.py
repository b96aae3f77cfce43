"""Families as callers declare them, and what the admin calls report."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal, Self, TypeAlias, TypedDict, Unpack

from tabletdb.client.values import from_micros, whole_number
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, admin
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument
from tabletdb.protocol.names import TableName, check_family_name
from tabletdb.protocol.replication import Role
from tabletdb.protocol.schema import Aggregate, Expiry, aggregate_of, expiries_of

# Google's generated classes rename the two that are Python builtins.
_AGGREGATORS = {"sum": "sum", "min": "min_", "max": "max_"}
# The field of a GcRule for each limit.
_RULE_FIELDS = {"max_versions": "max_num_versions", "max_age": "max_age"}


class Limits(TypedDict, total=False):
    max_versions: int | None
    max_age: timedelta | None


@dataclass(frozen=True)
class Family:
    """With no rule a family keeps every version. With both, either one deletes."""

    max_versions: int | None = None
    max_age: timedelta | None = None
    # Makes it a family of counters that `add` combines.
    aggregate: Aggregate | None = None
    # Its locality group, where "" is the table's default one. None leaves an existing family where it is.
    group: str | None = field(default=None, kw_only=True)

    def to_message(self, name: str) -> pb.Family:
        check_family_name(name)
        if not isinstance(self.group, str | None):
            raise InvalidArgument(f"the group of family {name!r} must be a str, not a {type(self.group).__name__}")
        return pb.Family(name=name, gc_rule=self._gc_rule(), value_type=self._value_type(), group=self.group)

    def _gc_rule(self) -> bytes:
        rules = []
        if self.max_versions is not None:
            rules.append(admin.GcRule(max_num_versions=whole_number(self.max_versions, "max_versions", 1)))
        if self.max_age is not None:
            if not isinstance(self.max_age, timedelta) or self.max_age < timedelta(milliseconds=1):
                raise InvalidArgument(f"max_age must be a timedelta of at least 1 millisecond, not {self.max_age!r}")
            rules.append(admin.GcRule(max_age=self.max_age))
        if len(rules) > 1:
            rules = [admin.GcRule(union={"rules": rules})]
        return bytes(rules[0].SerializeToString()) if rules else b""

    def _value_type(self) -> bytes:
        if self.aggregate is None:
            return b""
        if self.aggregate not in _AGGREGATORS:
            raise InvalidArgument(f'aggregate must be "sum", "min" or "max", not {self.aggregate!r}')
        aggregate = admin.Type.Aggregate(**{_AGGREGATORS[self.aggregate]: {}})
        aggregate.input_type.int64_type.encoding.big_endian_bytes.SetInParent()
        return bytes(admin.Type(aggregate_type=aggregate).SerializeToString())


Families: TypeAlias = str | Iterable[str] | Mapping[str, Family]


def family_messages(families: Families, default: Family) -> list[pb.Family]:
    if not isinstance(families, Mapping):
        return [default.to_message(name) for name in ([families] if isinstance(families, str) else families)]
    if default != Family():
        raise InvalidArgument("give max_versions and max_age either to each Family or to a list of names")
    for name, family in families.items():
        if not isinstance(family, Family):
            raise InvalidArgument(f"family {name!r} needs a tabletdb.Family, not a {type(family).__name__}")
    return [family.to_message(name) for name, family in families.items()]


@dataclass(frozen=True)
class FamilyInfo(Family):
    group: str = field(default="", kw_only=True)
    # In words, including the nested rules of Google's clients that the two numbers cannot express.
    rule: str = ""
    # The rule as stored, so that passing this back to the cluster loses no part of it.
    _stored: bytes = field(default=b"", repr=False, compare=False)

    @classmethod
    def of(cls, family: pb.Family) -> Self:
        expiries = expiries_of(family.gc_rule)
        return cls(
            max_versions=next((versions for versions, age_us in expiries if not age_us), None),
            max_age=next((timedelta(microseconds=age_us) for versions, age_us in expiries if not versions), None),
            aggregate=aggregate_of(family.value_type),
            group=family.group,
            rule="delete if " + ", or ".join(map(_in_words, expiries)) if expiries else "keep all",
            _stored=family.gc_rule,
        )

    def with_limits(self, **limits: Unpack[Limits]) -> Self:
        """With `max_versions` or `max_age` changed, or lifted by None, wherever in the rule it is. The rest stays."""
        gc_rule = _with_limits(self._gc_rule(), limits)
        return self.of(pb.Family(gc_rule=gc_rule, value_type=self._value_type(), group=self.group))

    def _gc_rule(self) -> bytes:
        """The stored rule, with whatever limit `dataclasses.replace` has changed since."""
        stored, changed = self.of(pb.Family(gc_rule=self._stored)), Limits()
        if self.max_versions != stored.max_versions:
            changed["max_versions"] = self.max_versions
        if self.max_age != stored.max_age:
            changed["max_age"] = self.max_age
        return _with_limits(self._stored, changed)


def rule_changes(rules: Mapping[str, Family]) -> list[pb.FamilyChange]:
    """A Family that names a group and no limit keeps its rule, and one that names no group keeps its group."""
    changes = []
    for message in family_messages(rules, Family()):
        family = rules[message.name] if isinstance(rules, Mapping) else Family()
        is_whole = isinstance(family, FamilyInfo)
        if is_whole or family.group is None or message.gc_rule:
            kind = pb.FamilyChange.SET_GC_RULE
            changes.append(pb.FamilyChange(kind=kind, family=message, keep_intersection=not is_whole))
        if family.group is not None:
            changes.append(pb.FamilyChange(kind=pb.FamilyChange.SET_GROUP, family=message))
    return changes


def group_changes(groups: Mapping[str, str | None]) -> list[pb.FamilyChange]:
    if not isinstance(groups, Mapping):
        raise InvalidArgument(f"groups must map each family to its group, not be a {type(groups).__name__}")
    return rule_changes({name: Family(group="" if group is None else group) for name, group in groups.items()})


# A window, or False for none.
History: TypeAlias = timedelta | Literal[False]


def history_micros(history: History) -> int:
    if history is False:
        return 0
    # Zero would turn the history off, and so discard it.
    if not isinstance(history, timedelta) or history <= timedelta(0):
        raise InvalidArgument(f"history must be a timedelta above zero, or False to keep none, not {history!r}")
    return whole_number(history // timedelta(microseconds=1), "history, in microseconds,", 1, (1 << 63) - 1)


@dataclass(frozen=True)
class TableInfo:
    """Of a table or a snapshot."""

    name: str
    families: dict[str, FamilyInfo]
    created: datetime
    deletion_protection: bool
    millisecond_timestamps: bool
    # These four are set for a snapshot, and for a table restored from one.
    source_table: str | None
    source_snapshot: str | None
    source_bytes: int
    expires: datetime | None
    # The window, the earliest time in it just now, and its stored size, which only the table's admins learn.
    history: timedelta | None = None
    history_since: datetime | None = None
    history_bytes: int | None = None
    # For a replica: the address of the site that it was copied from, and whether it is read-only here.
    replica_of: str | None = None
    is_follower: bool = False
    # The addresses of the sites that were copied from this one.
    replicas: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: pb.Table, history_bytes: int | None = None) -> Self:
        history = timedelta(microseconds=table.history_us) or None
        kept_from_us = table.history_since_us
        if table.history_kept_from_us > kept_from_us:
            # A clone can be of that very moment, but a stream begins just after it.
            kept_from_us = table.history_kept_from_us + 1
        role = Role(table)
        return cls(
            name=TableName.parse(table.name).id,
            families={family.name: FamilyInfo.of(family) for family in table.families},
            created=from_micros(table.created_us),
            deletion_protection=table.deletion_protection,
            millisecond_timestamps=table.millisecond_timestamps,
            source_table=table.origin.table.rpartition("/")[2] or None,
            source_snapshot=table.origin.snapshot.rpartition("/")[2] or None,
            source_bytes=table.origin.bytes,
            expires=from_micros(table.expires_us) if table.expires_us else None,
            history=history,
            history_since=max(from_micros(kept_from_us), datetime.now(UTC) - history) if history else None,
            history_bytes=history_bytes,
            replica_of=role.source.address if role.source else None,
            is_follower=role.is_follower,
            replicas=tuple(link.address for link in role.links.values() if not link.is_source),
        )


@dataclass(frozen=True)
class DroppedTableInfo:
    name: str
    families: dict[str, FamilyInfo]
    created: datetime
    dropped: datetime
    # It is purged then, or sooner if the store runs short.
    expires: datetime
    bytes: int

    @classmethod
    def of(cls, dropped: pb.DroppedTableInfo) -> Self:
        table = TableInfo.of(dropped.table)
        times = from_micros(dropped.dropped_us), from_micros(dropped.expires_us)
        return cls(table.name, table.families, table.created, *times, dropped.bytes)


@dataclass(frozen=True)
class TabletEvent:
    time: datetime
    kind: str
    detail: str


@dataclass(frozen=True)
class TabletInfo:
    id: int
    # b"" is an open end.
    start: bytes
    end: bytes
    server: str
    bytes: int
    state: str
    error: str
    reads_per_second: float
    writes_per_second: float
    pinned_until: datetime | None
    events: tuple[TabletEvent, ...]
    # Beside `bytes`.
    history_bytes: int = 0

    @classmethod
    def of(cls, tablet: pb.TabletInfo) -> Self:
        return cls(
            id=tablet.location.tablet,
            start=tablet.location.start,
            end=tablet.location.end,
            server=tablet.location.address,
            bytes=tablet.location.bytes,
            state=tablet.state,
            error=tablet.error,
            reads_per_second=tablet.reads_per_second,
            writes_per_second=tablet.writes_per_second,
            pinned_until=from_micros(tablet.pinned_until_us) if tablet.pinned_until_us else None,
            events=tuple(TabletEvent(from_micros(e.time_us), e.kind, e.detail) for e in tablet.events),
            history_bytes=tablet.history_bytes,
        )


def _with_limits(gc_rule: bytes, limits: Limits) -> bytes:
    if unknown := limits.keys() - _RULE_FIELDS.keys():
        raise InvalidArgument(f"{min(unknown)} is not a limit: give max_versions or max_age")
    rule = admin.GcRule.FromString(gc_rule)
    given = [name for name, value in limits.items() if value is not None]
    wanted = admin.GcRule.FromString(Family(**limits)._gc_rule())
    for name in given:
        [new] = _parts(wanted, _RULE_FIELDS[name])
        match list(_parts(rule, _RULE_FIELDS[name])):
            case []:
                rule = admin.GcRule(union={"rules": [rule, new]}) if rule.WhichOneof("rule") else new
            case [old]:
                old.CopyFrom(new)
            case _:
                raise FailedPrecondition(f"the rule has several limits that {name} could mean: lift them all first")
    for name in limits.keys() - given:
        rule = _without(rule, _RULE_FIELDS[name])
    if not all(any(True for _ in _parts(rule, _RULE_FIELDS[name])) for name in given):
        raise FailedPrecondition("the rule deletes only what is past both limits, so lifting one lifts the other too")
    return bytes(rule.SerializeToString())


def _parts(rule: Message, kind: str) -> Iterator[Message]:
    """The limits of one kind, at any depth."""
    if (own := rule.WhichOneof("rule")) == kind:
        yield rule
    elif own in ("union", "intersection"):
        for member in getattr(rule, own).rules:
            yield from _parts(member, kind)


def _without(rule: Message, kind: str) -> Message:
    """The rule with the limits of one kind taken as never reached."""
    if (own := rule.WhichOneof("rule")) not in ("union", "intersection"):
        return admin.GcRule() if own == kind else rule
    members = [_without(member, kind) for member in getattr(rule, own).rules]
    kept = [member for member in members if member.WhichOneof("rule")]
    if not kept or (own == "intersection" and len(kept) < len(members)):
        return admin.GcRule()
    return admin.GcRule(**{own: {"rules": kept}}) if len(kept) > 1 else kept[0]


def _in_words(expiry: Expiry) -> str:
    parts = [f"beyond the newest {expiry.versions}"] if expiry.versions else []
    if expiry.age_us:
        parts.append(f"older than {timedelta(microseconds=expiry.age_us)}".removesuffix(", 0:00:00"))
    return " and ".join(parts)
