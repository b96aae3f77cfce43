"""The commands that watch and steer a cluster."""

import secrets
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tabletdb.protocol.errors import Damaged, FailedPrecondition, InvalidArgument
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.text import brief, parse, show
from tabletdb.tools.commands.options import TableName, Yes
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import counted, plain, print_json, print_table
from tabletdb.tools.units import parse_duration, show_size, show_time

if TYPE_CHECKING:
    from tabletdb import TabletInfo

Key = Annotated[str, Argument(metavar="KEY")]
Address = Annotated[str, Argument(metavar="ADDRESS")]

_SERVER_FACTS = ("address", "pid", "tablets", "bytes", "reads_per_second", "writes_per_second", "log_bytes", "drained")


@with_session
def servers(session: Session) -> None:
    """List the live tablet servers."""
    found = sorted(session.db.servers(), key=lambda server: server.address)
    if session.json:
        print_json([{name: getattr(server, name) for name in (*_SERVER_FACTS, "id")} for server in found])
        return
    rows = (
        [s.address, s.pid, s.tablets, *_load(s), show_size(s.log_bytes), "drained" if s.drained else "serving"]
        for s in found
    )
    print_table(["address", "pid", "tablets", "size", "reads/s", "writes/s", "log", "state"], rows)


@with_session
def tablets(session: Session, table: TableName) -> None:
    """List a table's tablets in key order."""
    found = session.db.tablets(table)
    if session.json:
        print_json([_tablet_facts(tablet) for tablet in found])
        return
    rows = ([t.id, show(t.start), show(t.end), t.server, *_load(t), _state(t)] for t in found)
    print_table(["id", "start", "end", "server", "size", "reads/s", "writes/s", "state"], rows)


@with_session
def events(
    session: Session,
    table: Annotated[str | None, Argument(metavar="[TABLE]")] = None,
    key: Annotated[str | None, Argument(metavar="[KEY]")] = None,
) -> None:
    """Show why tablets moved, split or were recovered.

    With KEY, only the history of the tablet that holds it. With no TABLE, the servers that were lost.
    """
    if table is None:
        _show_lost_servers(session)
        return
    found = session.db.tablets(table)
    if key is not None:
        found = [tablet for tablet in found if RowRange(tablet.start, tablet.end).holds(parse(key))]
    # The children of a split share their parent's events.
    heirs: dict[Any, list[int]] = {}
    for tablet in found:
        for event in tablet.events:
            heirs.setdefault(event, []).append(tablet.id)
    history = sorted(heirs.items(), key=lambda item: item[0].time)
    if session.json:
        print_json(
            [{"time": show_time(e.time), "tablets": ids, "kind": e.kind, "detail": e.detail} for e, ids in history]
        )
    else:
        rows = ([show_time(e.time, "seconds"), ",".join(map(str, ids)), e.kind, e.detail] for e, ids in history)
        print_table(["time", "tablets", "event", "detail"], rows)


def _show_lost_servers(session: Session) -> None:
    from tabletdb.client.values import from_micros

    losses = [(from_micros(loss.time_us), loss) for loss in session.db.lost_servers()]
    if session.json:
        print_json(
            [
                {"time": show_time(at), "server": s.address, "kind": "lost", "tablets": s.tablets, "detail": s.reason}
                for at, s in losses
            ]
        )
    else:
        rows = ([show_time(at, "seconds"), s.address, "lost", s.tablets, s.reason] for at, s in losses)
        print_table(["time", "server", "event", "tablets", "detail"], rows)


@with_session
def split(session: Session, table: TableName, key: Annotated[str | None, Argument(metavar="[KEY]")] = None) -> None:
    """Make KEY the start of a tablet, or halve the largest one."""
    start = session.db.split(table, None if key is None else parse(key))
    session.done(f"split table {table} at {brief(start)}", table=table, key=show(start))


@with_session
def merge(session: Session, table: TableName, key: Key) -> None:
    """Remove the tablet boundary at KEY."""
    session.db.merge(table, parse(key))
    session.done(f"merged table {table} at {brief(parse(key))}", table=table, key=show(parse(key)))


@with_session
def move(session: Session, table: TableName, key: Key, server: Address) -> None:
    """Move the tablet that holds KEY to a server."""
    session.db.move(table, parse(key), server)
    session.done(f"moved the tablet that holds {brief(parse(key))} to {server}", table=table, server=server)


@with_session
def balance(session: Session) -> None:
    """Spread the tablets evenly now."""
    moves = session.db.balance()
    session.done(f"moved {counted(moves, 'tablet')}", moves=moves)


@with_session
def drain(session: Session, server: Address) -> None:
    """Move every tablet off a server, and give it no more."""
    session.db.drain(server)
    session.done(f"drained {server}", server=server, drained=True)


@with_session
def undrain(session: Session, server: Address) -> None:
    """Let a drained server have tablets again."""
    session.db.undrain(server)
    session.done(f"{server} may have tablets again", server=server, drained=False)


@with_session
def compact(session: Session, table: TableName) -> None:
    """Rewrite a table without its deleted and expired cells."""
    session.db.compact(table)
    session.done(f"compacted table {table}", table=table)


@with_session
def repair(session: Session, table: TableName, key: Key, yes: Yes = False) -> None:
    """Reopen KEY's damaged tablet without what is damaged."""
    question = f"Give up for good whatever is damaged in the tablet that holds {brief(parse(key))}?"
    session.confirm(f"{question} Rows may be lost, and older values may come back.", yes)
    session.db.repair(table, parse(key))
    session.done(f"repaired the tablet that holds {brief(parse(key))}", table=table, key=show(parse(key)))


@with_session
def verify(
    session: Session,
    ingest: Annotated[bool, Option("--ingest", help="Write rows, then check that none was lost.")] = False,
    duration: Annotated[str | None, Option(metavar="TIME", help="How long --ingest writes. [default: 10s]")] = None,
    table: Annotated[str | None, Option(metavar="TABLE", help="Keep --ingest's rows here, to check again.")] = None,
) -> None:
    """Check coverage, ownership and every file's checksum."""
    if ingest:
        _verify_by_ingest(session, parse_duration(duration or "10s").total_seconds(), table)
        return
    if duration or table:
        raise InvalidArgument("--duration and --table go with --ingest")
    report = session.db.verify()
    counts = {name: getattr(report, name) for name in ("tables", "tablets", "files")}
    summary = ", ".join(counted(count, name.removesuffix("s")) for name, count in counts.items())
    _report(
        session, f"checked {summary}, {show_size(report.bytes)}", list(report.problems), **counts, bytes=report.bytes
    )
    if report.problems:
        raise Damaged(f"verify found {counted(len(report.problems), 'problem')}")


def _verify_by_ingest(session: Session, seconds: float, kept_table: str | None) -> None:
    from tabletdb.tools.commands.ingest import FAMILY, SPLITS, ingest_and_check

    name = kept_table or f"verify-ingest-{secrets.token_hex(4)}"
    table = session.db.create_table(name, [FAMILY], SPLITS, exist_ok=True) if seconds else session.db.table(name)
    if list(session.db.describe(name).families) != [FAMILY]:
        raise FailedPrecondition(f"table {name} was not made by verify --ingest: give --table a new name")
    outcome = None
    try:
        outcome = ingest_and_check(table, seconds)
    finally:
        if not kept_table and not (outcome and outcome.faults):
            session.db.drop_table(name, purge=True)
    summary = f"wrote {counted(outcome.acknowledged, 'row')}, checked {outcome.checked:,}"
    counts = {name: getattr(outcome, name) for name in ("acknowledged", "checked", "failed_batches", "faults")}
    _report(session, summary, outcome.problems, table=name, **counts)
    if outcome.faults:
        raise Damaged(f"{counted(outcome.faults, 'row')} lost or changed; table {name} is kept as evidence")
    if seconds and not outcome.acknowledged:
        raise FailedPrecondition("no write was acknowledged, so nothing was shown")


def _report(session: Session, summary: str, problems: list[str], **facts: object) -> None:
    if not session.json:
        for problem in problems:
            print(plain(problem))
    session.done(summary if problems else f"{summary}: no problems", **facts, problems=problems)


def _load(part: Any) -> list[str]:
    return [show_size(part.bytes), f"{part.reads_per_second:,.0f}", f"{part.writes_per_second:,.0f}"]


def _state(tablet: "TabletInfo") -> str:
    if tablet.error:
        return f"{tablet.state}: {tablet.error}"
    if tablet.pinned_until:
        return f"{tablet.state}, pinned until {show_time(tablet.pinned_until, 'seconds')}"
    return tablet.state


def _tablet_facts(tablet: "TabletInfo") -> dict[str, Any]:
    as_they_are = ("server", "bytes", "reads_per_second", "writes_per_second", "state", "error")
    return {
        "id": tablet.id,
        "start": show(tablet.start),
        "end": show(tablet.end),
        **{name: getattr(tablet, name) for name in as_they_are},
        "pinned_until": tablet.pinned_until and show_time(tablet.pinned_until),
    }
