"""The command that prints a table's changes."""

import json
import sys
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tabletdb.protocol.errors import InvalidArgument, TabletDBError
from tabletdb.protocol.text import show
from tabletdb.tools.commands.options import TableName, optional_time
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import note, plain, show_column, visible
from tabletdb.tools.units import show_micros

if TYPE_CHECKING:
    from tabletdb import Change, Changes, ChangeStep


@with_session
def changes(
    session: Session,
    table: TableName,
    since: Annotated[
        str | None, Option(metavar="TIME", help="From this commit time on; 2h means ago. [default: the earliest kept]")
    ] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Up to and including this one. [default: now]")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on printing new changes.")] = False,
    resume: Annotated[str | None, Option(metavar="TOKEN", help="Go on from a token that this printed.")] = None,
) -> None:
    """Print the changes to a table that keeps a history, in order for each row.

    With --json each is a line of JSON. The token to resume from comes last, on standard error.
    """
    first, last, handle = optional_time(since), optional_time(until), session.db.table(table)
    if first and resume is not None:
        raise InvalidArgument("give --since or --resume, not both: the token says where to go on")
    if not (last or follow):
        last = datetime.now(UTC)
        if first and first > last:
            raise InvalidArgument(f"--since {since} lies in the future")
    with handle.changes(since=first, until=last, resume=resume) as stream:
        _print_stream(stream, session.json)


def _print_stream(stream: "Changes", as_json: bool) -> None:
    """The token never passes a change that was not written out, so a reader that has gone away gets none."""
    token, printed = stream.token, None
    try:
        while not stream.is_finished:
            for change in stream.poll():
                sys.stdout.write(json.dumps(_change_facts(change)) + "\n" if as_json else _lines(change))
                printed = change
            sys.stdout.flush()
            token, printed = stream.token, None
    except (KeyboardInterrupt, TabletDBError):
        sys.stdout.flush()
        note(f"to go on: --resume {printed.token if printed else token}")
        raise
    note(f"to go on: --resume {token}")


def _change_facts(change: "Change") -> dict[str, Any]:
    return {
        "key": show(change.key),
        "committed": show_micros(change.committed_us),
        "collected": change.is_collected,
        "mutations": [_step_facts(step) for step in change.mutations],
        "token": change.token,
    }


def _step_facts(step: "ChangeStep") -> dict[str, str | int]:
    """Only those that its kind has, in the order in which a line shows them."""
    facts: dict[str, str | int] = {"kind": step.kind}
    if step.family is not None and step.qualifier is not None:
        facts["column"] = show_column(step.family, step.qualifier)
    elif step.family is not None:
        facts["family"] = step.family
    times = {"timestamp": step.timestamp_us, "since": step.since_us, "until": step.until_us}
    facts |= {name: show_micros(time_us) for name, time_us in times.items() if time_us is not None}
    if step.visibility:
        facts["visibility"] = step.visibility
    if step.value is not None:
        facts["value"] = show(step.value) if isinstance(step.value, bytes) else step.value
    return facts


def _lines(change: "Change") -> str:
    """One for each mutation."""
    lines = []
    for step in change.mutations:
        words = [show_micros(change.committed_us), show(change.key)]
        for name, fact in _step_facts(step).items():
            words.append(f"{name} {fact}" if name in ("since", "until", "visibility") else str(fact))
        if change.is_collected:
            words.append("(collected)")
        lines.append("  ".join(visible(plain(word)) for word in words) + "\n")
    return "".join(lines)
