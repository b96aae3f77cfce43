"""How a client proves who it is, and whom it trusts."""

import ipaddress
import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tabletdb.protocol.errors import InvalidArgument, PermissionDenied

_TOKEN = re.compile(r"[!-~]{1,4096}")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("[").removesuffix("]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Credentials:
    token: str | None = field(default=None, repr=False)
    # PEM certificates to trust. With them every channel is TLS.
    ca: bytes | None = field(default=None, repr=False)
    # Lets a token travel in plain text to another host.
    insecure: bool = False

    def __post_init__(self) -> None:
        if self.token is not None and not (isinstance(self.token, str) and _TOKEN.fullmatch(self.token)):
            raise InvalidArgument("the token must be 1 to 4,096 printable ASCII characters, with no space")

    @classmethod
    def resolve(
        cls,
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        insecure: bool = False,
        *,
        variables: str = "TABLETDB",
    ) -> Self:
        """`ca` is a PEM file. What is not given comes from TABLETDB_TOKEN, TABLETDB_CA and TABLETDB_INSECURE=1."""
        if token is None:
            token = os.environ.get(f"{variables}_TOKEN") or None
        if ca is None:
            ca = os.environ.get(f"{variables}_CA") or None
        return cls(
            token.strip() if isinstance(token, str) else token,
            None if ca is None else _read_certificates(Path(ca)),
            insecure or os.environ.get(f"{variables}_INSECURE") == "1",
        )

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return () if self.token is None else (("authorization", f"Bearer {self.token}"),)

    def check_safe_for(self, address: str) -> None:
        if self.token and self.ca is None and not self.insecure and not is_loopback(address.rpartition(":")[0]):
            raise PermissionDenied(
                f"refusing to send the token to {address} in plain text: use TLS by giving the cluster's CA "
                "(ca= or TABLETDB_CA), or allow it (insecure=True or TABLETDB_INSECURE=1)"
            )


def chosen_credentials(
    credentials: Credentials | None, token: str | None, ca: str | os.PathLike[str] | None, insecure: bool
) -> Credentials:
    if credentials is None:
        return Credentials.resolve(token, ca, insecure)
    if token is not None or ca is not None or insecure:
        raise InvalidArgument("give either credentials, or token, ca and insecure")
    return credentials


def _read_certificates(path: Path) -> bytes:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
        return path.read_bytes()
    except ssl.SSLError:
        raise InvalidArgument(f"the CA file {path} holds no PEM certificate") from None
    except OSError as error:
        raise InvalidArgument(f"cannot read the CA file {path}: {error.strerror}") from None
