"""The commands on a table's schema."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import tabletdb
from tabletdb.protocol.errors import InvalidArgument, NotFound
from tabletdb.protocol.text import parse
from tabletdb.tools.commands.options import Groups, TableName, Yes, parse_groups, parse_versions
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.commands.undo import list_dropped
from tabletdb.tools.output import counted, plain, print_json, print_table
from tabletdb.tools.units import is_duration, parse_duration, show_duration, show_size, show_time

if TYPE_CHECKING:
    from tabletdb import Family, TableInfo

MaxVersions = Annotated[str | None, Option(metavar="N|all", help="Keep this many versions of a column.")]
MaxAge = Annotated[str | None, Option(metavar="AGE|forever", help="Keep cells this long, such as 12h or 7d.")]
History = Annotated[
    str | None, Option(metavar="WINDOW|off", help="Keep changes this long, such as 7d, for `changes` and `clone --at`.")
]


@with_session
def create(
    session: Session,
    table: TableName,
    families: Annotated[list[str], Argument(metavar="FAMILY...")],
    split: Annotated[list[str] | None, Option(metavar="KEY", help="Start a tablet here. Repeatable.")] = None,
    max_versions: MaxVersions = None,
    max_age: MaxAge = None,
    group: Groups = None,
    history: History = None,
    protect: Annotated[bool, Option("--protect", help="Refuse to drop it until `alter --unprotect`.")] = False,
) -> None:
    """Create a table with these column families."""
    splits, rule = [parse(key) for key in split or []], _rule(max_versions, max_age)
    groups = parse_groups(group)
    if stray := [name for name in groups if name not in families]:
        raise InvalidArgument(
            f"--group names {stray[0][:80]!r}, which is not among the families: {', '.join(families)}"
        )
    declared = _declared(families, rule, groups)
    session.db.create_table(table, declared, splits, deletion_protection=protect, history=_window(history))
    session.done(f"created table {table}", table=table)


@with_session
def tables(
    session: Session, dropped: Annotated[bool, Option("--dropped", help="Those that `undrop` can bring back.")] = False
) -> None:
    """List the tables."""
    if dropped:
        list_dropped(session)
        return
    found = session.db.describe_tables()
    if session.json:
        print_json([table_facts(table) for table in found])
    else:
        print_table(["table", "families"], ([table.name, ", ".join(table.families)] for table in found))


@with_session
def describe(session: Session, table: TableName) -> None:
    """Show a table's families, with their rules and groups, its history and its replicas."""
    info, tablets = session.db.describe(table), session.db.tablets(table)
    size = sum(tablet.bytes for tablet in tablets)
    if session.json:
        print_json({**table_facts(info), "tablets": len(tablets), "bytes": size})
        return
    facts = [counted(len(tablets), "tablet"), show_size(size), f"created {show_time(info.created, 'seconds')}"]
    if info.deletion_protection:
        facts.append("protected from drop")
    if info.millisecond_timestamps:
        facts.append("timestamps in milliseconds")
    print(f"table {info.name}: {', '.join(facts)}")
    if info.history and info.history_since:
        stored = show_size(info.history_bytes or 0)
        print(f"history: {show_duration(info.history)}, {stored}, earliest time {show_time(info.history_since)}")
    if info.replica_of:
        print(f"{'read-only follower' if info.is_follower else 'two-way replica'} of {plain(info.replica_of)}")
    if info.replicas:
        print(f"replicas: {plain(' '.join(info.replicas))}")
    header = ["family", "type", "versions"]
    if any(family.group for family in info.families.values()):
        header.append("group")
    rows = ([name, each.aggregate or "bytes", each.rule, each.group or ""] for name, each in info.families.items())
    print_table(header, (row[: len(header)] for row in rows))


@with_session
def alter(
    session: Session,
    table: TableName,
    families: Annotated[list[str] | None, Argument(metavar="[FAMILY]...")] = None,
    add: Annotated[list[str] | None, Option(metavar="NAME", help="Add a family. Repeatable.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="FAMILY", help="Drop a family and its cells.")] = None,
    max_versions: MaxVersions = None,
    max_age: MaxAge = None,
    group: Groups = None,
    ungroup: Annotated[list[str] | None, Option(metavar="FAMILY", help="Move it back to the default group.")] = None,
    history: History = None,
    protect: Annotated[bool | None, Option("--protect/--unprotect", help="Refuse or allow drop.")] = None,
    yes: Yes = False,
) -> None:
    """Add or drop families, change their rules and groups, or turn the history on or off.

    --max-versions and --max-age apply to each FAMILY and each --add. A limit that is not given stays as it is.
    """
    rule, groups, window = _rule(max_versions, max_age), parse_groups(group), _window(history)
    if both := groups.keys() & set(ungroup or ()):
        raise InvalidArgument(f"family {min(both)[:80]!r} is given to both --group and --ungroup")
    moves = {name: to for name, to in {**groups, **dict.fromkeys(ungroup or ())}.items() if name not in (add or ())}
    if rule and not (families or add):
        raise InvalidArgument(f"name the families that get the rule: alter {table} FAMILY... --max-versions N")
    if families and not rule:
        raise InvalidArgument(f"give {families[0]} --max-versions or --max-age, or put --add or --drop before it")
    if not (families or add or drop or moves or protect is not None or window is not None):
        raise InvalidArgument(
            "nothing to change: give --add, --drop, --max-versions, --max-age, --group, --history or --protect"
        )

    before = session.db.describe(table)
    known = before.families
    for name in [*(families or ()), *(drop or ()), *moves]:
        if name not in known:
            raise NotFound(f"table {table} has no column family {name!r} (it has: {', '.join(known)})")
    if drop:
        session.confirm(f"Drop {', '.join(drop)} from table {table}, with every cell?", yes)
    if families and any(rule.values()):
        session.confirm(f"Cells of {', '.join(families)} past the new rule will be gone for good. Go on?", yes)
    if before.history and window is not None and (not window or window < before.history):
        lost = f"Changes older than {show_duration(window)}" if window else "All changes"
        session.confirm(f"{lost} will be gone for good from the history of table {table}. Go on?", yes)
    # Someone else may have changed the other limit while the question was open.
    known |= session.db.describe(table).families
    altered = session.db.alter_table(
        table,
        add=_declared(list(dict.fromkeys(add or ())), rule, groups),
        rules={name: known[name].with_limits(**rule) for name in families or []},
        groups=moves,
        drop=drop or [],
        deletion_protection=protect,
        history=window,
    )
    session.done(f"altered table {table}", **table_facts(altered))


def table_facts(table: "TableInfo") -> dict[str, Any]:
    return {
        "name": table.name,
        "families": {
            name: {
                "max_versions": family.max_versions,
                "max_age_seconds": family.max_age and family.max_age.total_seconds(),
                "rule": family.rule,
                "aggregate": family.aggregate,
                "group": family.group or None,
            }
            for name, family in table.families.items()
        },
        "created": show_time(table.created),
        "protected": table.deletion_protection,
        "history_seconds": table.history and table.history.total_seconds(),
        "history_since": table.history_since and show_time(table.history_since),
        "history_bytes": table.history_bytes,
        "replica_of": table.replica_of,
        "is_follower": table.is_follower,
        "replicas": table.replicas,
    }


def _declared(names: list[str], rule: dict[str, Any], groups: dict[str, str]) -> dict[str, "Family"]:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InvalidArgument(f"family {repeated[0][:80]!r} is given twice")
    return {name: tabletdb.Family(**rule, group=groups.get(name)) for name in names}


def _window(history: str | None) -> timedelta | Literal[False] | None:
    if history is None:
        return None
    if history == "off":
        return False
    if not is_duration(history) or not (window := parse_duration(history)):
        raise InvalidArgument(f"--history takes a duration above zero, such as 12h or 7d, or off, not {history[:80]!r}")
    return window


def _rule(max_versions: str | None, max_age: str | None) -> dict[str, Any]:
    """The limits that were given, with None for one that is lifted."""
    rule: dict[str, int | timedelta | None] = {}
    if max_versions is not None:
        versions = parse_versions(max_versions, "--max-versions")
        rule["max_versions"] = None if versions == "all" else versions
    if max_age is not None:
        rule["max_age"] = None if max_age == "forever" else parse_duration(max_age)
    return rule
