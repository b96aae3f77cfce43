"""The commands for certificates and tokens."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.tools.commands.options import Yes
from tabletdb.tools.commands.session import Session, with_session
from tabletdb.tools.output import note, plain, print_json, print_table
from tabletdb.tools.units import show_time

token = Typer(help="Create, list and revoke access tokens.", rich_markup_mode=None)

_GRANT = "TABLE[:FAMILY|/VIEW]"


def certs(
    folder: Annotated[Path, Argument(metavar="DIR")],
    hosts: Annotated[
        list[str] | None, Option("--host", metavar="NAME|IP", help="Where clients reach a server. Repeatable.")
    ] = None,
) -> None:
    """Make the certificates and the secret that --tls needs.

    Run again, it renews the server's certificate and adds hosts to it. The CA and the secret stay as they are.
    """
    from tabletdb.tools.daemons.authority import issue

    folder = folder.expanduser()
    issued = issue(folder, hosts or [])
    place = plain(shlex.quote(str(folder)))
    print(f"{place}/server.pem is valid for {plain(', '.join(issued.hosts))} until {issued.expires:%Y-%m-%d}.")
    if not issued.new_authority:
        print("Copy server.pem and server.key to every host, and restart the servers one by one.")
        return
    print(
        f"Servers need every file but ca.key, and clients only ca.pem. Next:\n"
        f"  tabletdb serve --tls {place}\n"
        f"  export TABLETDB_CA={place}/ca.pem\n"
        f"  export TABLETDB_TOKEN=$(tabletdb token create me --admin '*' --token-file {place}/cluster.token)"
    )


@token.command("create")
@with_session
def create_token(
    session: Session,
    name: Annotated[str, Argument(metavar="NAME")],
    read: Annotated[list[str] | None, Option(metavar=_GRANT, help="Repeatable; '*' is every table.")] = None,
    write: Annotated[list[str] | None, Option(metavar=_GRANT, help="Does not include read.")] = None,
    admin: Annotated[list[str] | None, Option(metavar="TABLE[:FAMILY]", help="Includes read and write.")] = None,
    label: Annotated[list[str] | None, Option(metavar="NAME", help="For cells with a visibility. Repeatable.")] = None,
) -> None:
    """Create a token, and print its secret this once."""
    if not (read or write or admin):
        raise InvalidArgument("a token needs a right: give --read, --write or --admin")
    secret = session.db.create_token(name, read=read or [], write=write or [], admin=admin or [], labels=label or [])
    session.done(secret, name=name, secret=secret)
    if session.in_shell and not session.json:
        note("Keep this secret now: it cannot be shown again.")


@token.command("list")
@with_session
def list_tokens(session: Session) -> None:
    """List the tokens, with their rights and labels."""
    found = session.db.tokens()
    if session.json:
        print_json([{**asdict(each), "created": show_time(each.created)} for each in found])
        return
    lists = ["read", "write", "admin", *(["labels"] if any(each.labels for each in found) else [])]
    rows = ([t.name, *(", ".join(getattr(t, name)) for name in lists), show_time(t.created, "seconds")] for t in found)
    print_table(["token", *lists, "created"], rows)


@token.command("revoke")
@with_session
def revoke_token(session: Session, name: Annotated[str, Argument(metavar="TOKEN")], yes: Yes = False) -> None:
    """Revoke a token, by its name."""
    session.confirm(f"Revoke token {name}, and cut off whoever uses it?", yes)
    session.db.revoke_token(name)
    session.done(f"revoked token {name}", name=name)
