"""The commands that replicate a table to another cluster, watch it, and promote a replica."""

import re
import sys
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.tools.commands.options import TableName, Yes
from tabletdb.tools.commands.peer_options import PeerCa, PeerTokenFile, read_peer_token
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import note, print_json, print_table, progress
from tabletdb.tools.units import parse_duration, show_duration, show_time

if TYPE_CHECKING:
    from tabletdb import PeerInfo

# The name that a new copy gives to the two-way replica that it replaces.
_SET_ASIDE = re.compile(r".+-old-[0-9a-f]{8}")


@with_session
def replicate(
    session: Session,
    table: TableName,
    peer: Annotated[str, Argument(metavar="PEER", help="The other cluster's address: HOST:PORT[,…].")],
    two_way: Annotated[bool, Option("--two-way", help="Both sites take writes.")] = False,
    backlog: Annotated[
        str | None, Option(metavar="AGE", help="How far the peer may fall behind before it needs a copy. [default: 1d]")
    ] = None,
    stop: Annotated[bool, Option("--stop", help="End the link. Both sites keep their tables.")] = False,
    peer_token_file: PeerTokenFile = None,
    peer_ca: PeerCa = None,
    yes: Yes = False,
) -> None:
    """Copy a table to another cluster, and keep it up to date there."""
    if stop:
        if two_way or backlog is not None:
            raise InvalidArgument("--stop takes neither --two-way nor --backlog")
        _stop(session, table, peer, yes)
        return
    window = None if backlog is None else parse_duration(backlog)
    if window is not None and not window:
        raise InvalidArgument("--backlog takes a duration above zero, such as 12h or 7d")
    token, ca = read_peer_token(peer_token_file), peer_ca and peer_ca.expanduser()
    before = session.db.describe(table).history
    with progress("copying", 100, hidden=session.json, unit="of its tablets") as show:

        def show_copied(link: "PeerInfo") -> None:
            show(100 * link.copied_tablets // max(link.tablets, 1), link.copied_tablets)

        try:
            made = session.db.replicate(table, peer, two_way, window, token, ca, progress=show_copied)
        except KeyboardInterrupt:
            note(f"a copy that has begun goes on: see `replication {table}`")
            raise
    history = session.db.describe(table).history
    if history and history != before:
        change = "lengthened" if before else "turned on"
        note(f"{change} the history of table {table}, which holds the peer's backlog: {show_duration(history)}")
    if made.old_replica:
        note(f"the earlier table {table} at {peer} is now called {made.old_replica} there")
    elif made.dropped_old_replica:
        note(f"the earlier table {table} at {peer} was dropped: `undrop {table} --as NAME` there brings it back")
    session.done(
        f"table {table} is replicated {'both ways with' if two_way else 'to'} {peer}",
        table=table,
        address=peer,
        two_way=two_way,
        backlog_seconds=history and history.total_seconds(),
        old_replica=made.old_replica,
        dropped_old_replica=made.dropped_old_replica,
    )


@with_session
def replication(session: Session, table: Annotated[str | None, Argument(metavar="[TABLE]")] = None) -> None:
    """Show each table's peers, with their lag and last error."""
    peers = session.db.replication(table)
    if session.json:
        print_json([_facts(peer) for peer in peers])
    else:
        print_table(["table", "direction", "peer", "state", "lag", "complete through", "last error"], map(_row, peers))
    sys.stdout.flush()
    for advice in dict.fromkeys(_mending(peer) for peer in peers if peer.state == "needs_copy"):
        note(f"WARNING: {advice}")


@with_session
def promote(session: Session, table: TableName, yes: Yes = False) -> None:
    """Make a replica its own home: it takes every kind of write, and no more of its source's changes."""
    if source := session.db.describe(table).replica_of:
        session.confirm(f"Table {table} will take no more changes from {source}, short of a new copy. Go on?", yes)
    complete = session.db.promote(table)
    shown = complete and show_time(complete)
    extent = f"has every write of its old source up to {shown}" if shown else "never heard how far its source had got"
    session.done(f"promoted table {table}, which {extent}", table=table, complete_through=shown)


def _stop(session: Session, table: str, peer: str, yes: bool) -> None:
    session.db.describe(table)
    session.confirm(f"Stop replicating table {table} with {peer}? To start again takes a new copy.", yes)
    if untold := session.db.stop_replicating(table, peer):
        note(f"{peer} could not be told, so its end of the link is still there: {untold}")
    session.done(f"stopped replicating table {table} with {peer}", table=table, address=peer, untold=untold)


def _mending(peer: "PeerInfo") -> str:
    if _SET_ASIDE.fullmatch(peer.table):
        return f"table {peer.table} gave way to a new copy: take any writes that only it has, and then drop it"
    flag = " --two-way" if peer.direction == "both" else ""
    if peer.is_source:
        return (
            f"table {peer.table} gets no more changes from {peer.address}, and NEEDS A NEW COPY: run "
            f"`tabletdb replicate {peer.table} THIS_SITE{flag}` there, or `tabletdb promote {peer.table}` here"
        )
    return (
        f"{peer.address} gets no more changes of table {peer.table}, and NEEDS A NEW COPY: run "
        f"`tabletdb replicate {peer.table} {peer.address}{flag}`, or end the link with --stop"
    )


def _row(peer: "PeerInfo") -> list[str]:
    state = {"copying": f"copying {peer.copied_tablets}/{peer.tablets}", "needs_copy": "NEEDS COPY"}
    return [
        peer.table,
        peer.direction,
        peer.address,
        state.get(peer.state, peer.state),
        "-" if peer.lag is None else _show_lag(peer.lag),
        show_time(peer.complete_through, "seconds") if peer.complete_through else "-",
        peer.last_error or "",
    ]


def _show_lag(lag: timedelta) -> str:
    seconds = lag.total_seconds()
    return f"{seconds:.1f}s" if seconds < 60 else show_duration(timedelta(seconds=round(seconds)))


def _facts(peer: "PeerInfo") -> dict[str, Any]:
    return {
        "table": peer.table,
        "address": peer.address,
        "direction": peer.direction,
        "state": peer.state,
        "lag_seconds": None if peer.lag is None else peer.lag.total_seconds(),
        "last_error": peer.last_error,
        "complete_through": peer.complete_through and show_time(peer.complete_through),
        "is_source": peer.is_source,
        "tablets": peer.tablets,
        "copied_tablets": peer.copied_tablets,
    }
