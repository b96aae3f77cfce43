"""Admin calls to another site, whose failures say that they are that site's."""

import re
import ssl
from collections.abc import Sequence
from typing import Any

from tabletdb.protocol.errors import (
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    NotServed,
    PermissionDenied,
    Refused,
    TabletDBError,
    Unauthenticated,
    Unavailable,
    Unimplemented,
)
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.methods import Network

_ANSWER_SECONDS = 5.0

_ADDRESS = re.compile(r"(?:\[[0-9a-fA-F:.]{2,45}\]|(?:[-\w]{1,63}\.){0,20}[-\w]{1,63}\.?):([0-9]{1,5})", re.ASCII)
_MOST_TRIED = 4
_ROUNDS = 3
_PAUSE_SECONDS = 0.5


class Unreachable(FailedPrecondition):
    """Not Unavailable, which our caller would take for this site's and try again."""


class PeerSite:
    def __init__(self, network: Network, name: str, servers: Sequence[str]) -> None:
        self.name = name
        self._network = network
        self._servers = list(servers)

    def at(self, servers: Sequence[str]) -> "PeerSite":
        return PeerSite(self._network, self.name, servers)

    async def ask(self, method: str, request: Any, timeout: float = _ANSWER_SECONDS) -> Any:
        """A call that is safe to repeat."""
        failure: TabletDBError = Refused("it has no tablet server")
        hopeful = self._servers[:_MOST_TRIED]
        for _ in range(_ROUNDS):
            for address in list(hopeful):
                try:
                    response = await self._network.request(address, method, request, timeout)
                except (NotServed, Unavailable, DeadlineExceeded) as error:
                    failure = error
                    self._servers.sort(key=address.__eq__)
                    if isinstance(error, Refused | DeadlineExceeded) or str(error).endswith("in time"):
                        hopeful.remove(address)
                except TabletDBError as error:
                    raise self._refusal(error) from None
                else:
                    return response
            if hopeful:
                await self._network.sleep(_PAUSE_SECONDS)
        raise Unreachable(f"the site at {self.name} cannot be reached: {_for_peer(failure)}")

    def _refusal(self, error: TabletDBError) -> TabletDBError:
        if isinstance(error, Unimplemented):
            return FailedPrecondition(f"{self.name} is no tablet server, or runs a version without replication")
        kind = PermissionDenied if isinstance(error, Unauthenticated) else type(error)
        return kind(f"the site at {self.name}: {_for_peer(error)}")


def addresses_in(text: str) -> list[str]:
    addresses = [part.strip() for part in text.split(",")]
    if not all((match := _ADDRESS.fullmatch(address)) and 0 < int(match[1]) < 65536 for address in addresses):
        raise InvalidArgument(f"the address {text[:200]!r} is not HOST:PORT, or several such with commas between")
    return addresses


def credentials_from(token: str, ca: bytes) -> Credentials:
    if ca:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=ca.decode("ascii"))
        except (ssl.SSLError, ValueError):
            raise InvalidArgument("the peer's CA holds no PEM certificate") from None
    return Credentials(token or None, ca or None)


def _for_peer(error: TabletDBError) -> str:
    """Its advice is for a client of that site. Sending a token in plain text cannot be allowed here."""
    return str(error).partition(", or allow it")[0].partition(", or send `")[0].replace("TABLETDB_", "TABLETDB_PEER_")
