"""The credentials for another cluster. They are kept apart from our own, which a peer must never be sent."""

import os

from tabletdb.rpc.credentials import Credentials


def peer_credentials(
    token: str | None = None, ca: str | os.PathLike[str] | None = None, insecure: bool = False
) -> Credentials:
    """What is not given comes from TABLETDB_PEER_TOKEN, TABLETDB_PEER_CA and TABLETDB_PEER_INSECURE=1."""
    return Credentials.resolve(token, ca, insecure, variables="TABLETDB_PEER")
