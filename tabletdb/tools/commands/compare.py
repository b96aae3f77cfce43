"""The command that compares a table with one in another cluster."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from tabletdb.protocol.text import show
from tabletdb.tools.commands import options as o
from tabletdb.tools.commands.peer_options import PeerCa, PeerTokenFile, read_peer_token
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import counted, plain, print_json, print_table
from tabletdb.tools.units import parse_duration

if TYPE_CHECKING:
    from tabletdb import Comparison


@with_session
def compare(
    session: Session,
    table: o.TableName,
    peer: Annotated[str, Argument(metavar="PEER", help="The other cluster's address: HOST:PORT[,…].")],
    prefix: o.Prefix = None,
    start: o.Start = None,
    stop: o.Stop = None,
    limit: Annotated[int, Option(metavar="N", help="List at most this many rows.")] = 1000,
    wait: Annotated[str, Option(metavar="TIME", help="How long a row that differs has to become equal.")] = "2s",
    peer_table: Annotated[str | None, Option(metavar="NAME", help="The table's name there, if it is another.")] = None,
    peer_token_file: PeerTokenFile = None,
    peer_ca: PeerCa = None,
) -> None:
    """List the rows in which a table differs from the one at ADDRESS. Exits with 1 if the tables differ."""
    found = session.db.compare(
        table,
        peer,
        read_peer_token(peer_token_file),
        peer_ca and peer_ca.expanduser(),
        peer_table=peer_table,
        prefix=o.optional_key(prefix),
        start=o.optional_key(start),
        stop=o.optional_key(stop),
        limit=limit,
        wait=parse_duration(wait),
    )
    if session.json:
        print_json(_facts(found))
    else:
        _print(found, peer)
    if not found.is_equal:
        raise Exit(1)


def _facts(found: "Comparison") -> dict[str, object]:
    differences = [{**each._asdict(), "key": show(each.key)} for each in found.differences]
    return {"is_equal": found.is_equal, **vars(found), "differences": differences}


def _print(found: "Comparison", peer: str) -> None:
    for difference in found.schema_differences:
        print(plain(difference))
    if found.differences:
        lines = (
            (show(key), kind.replace("_", " ") + (", still changing" if is_changing else ""))
            for key, kind, is_changing in found.differences
        )
        print_table(("row", "difference"), lines)
    listed = counted(len(found.differences), "row")
    if found.is_cut:
        print(f"different in more than {listed}: stopped there; raise --limit to see more")
    else:
        verdict = "equal" if found.is_equal else f"different in {listed if found.differences else 'schema only'}"
        print(plain(f"{verdict}: {counted(found.rows_here, 'row')} here, {found.rows_there:,} at {peer}"))
    if found.settled:
        print(f"{counted(found.settled, 'row')} differed at first, and matched when looked at again")
