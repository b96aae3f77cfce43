"""The options of the commands that reach a second cluster."""

from pathlib import Path
from typing import Annotated

import typer

PeerTokenFile = Annotated[
    Path | None,
    typer.Option(
        "--peer-token-file", metavar="FILE", help="Holds a token of the peer. [default: use $TABLETDB_PEER_TOKEN]"
    ),
]
PeerCa = Annotated[
    Path | None,
    typer.Option("--peer-ca", metavar="FILE", help="Use TLS to the peer, trusting this. [default: $TABLETDB_PEER_CA]"),
]


def read_peer_token(file: Path | None) -> str | None:
    return file.expanduser().read_text("utf-8-sig", "replace") if file else None
