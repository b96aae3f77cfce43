"""The files that `tabletdb certs` makes, as a daemon uses them."""

import ssl
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509

from tabletdb.protocol.errors import FailedPrecondition
from tabletdb.rpc.credentials import Credentials

_SHORTEST_SECRET = 20


@dataclass(frozen=True)
class TlsFolder:
    directory: Path
    ca: bytes
    certificate: bytes
    key: bytes = field(repr=False)
    secret: str = field(repr=False)
    context: ssl.SSLContext

    @classmethod
    def read(cls, directory: Path) -> "TlsFolder":
        try:
            ca, certificate, key, secret = (
                (directory / name).read_bytes() for name in ("ca.pem", "server.pem", "server.key", "cluster.token")
            )
            context = _context(directory)
        except ssl.SSLError as error:
            raise FailedPrecondition(
                f"--tls: the certificates or the key in {directory} are not valid: {error}"
            ) from None
        except OSError as error:
            raise FailedPrecondition(f"--tls: {error.filename}: {error.strerror}; `tabletdb certs` makes it") from None
        token = secret.strip().decode("latin-1")
        if len(token) < _SHORTEST_SECRET or not (token.isascii() and token.isprintable()):
            raise FailedPrecondition(
                f"{directory}/cluster.token must hold at least {_SHORTEST_SECRET} ASCII characters"
            )
        return cls(directory, ca, certificate, key, token, context)

    def grpc_context(self) -> ssl.SSLContext:
        context = _context(self.directory)
        context.set_alpn_protocols(["h2"])
        return context

    def cluster_credentials(self) -> Credentials:
        return Credentials(token=self.secret, ca=self.ca)

    def check_covers(self, address: str) -> None:
        """Otherwise the server would start, and nobody could call it."""
        host = address.rpartition(":")[0].strip("[]").lower()
        certificate = x509.load_pem_x509_certificate(self.certificate)
        names = {
            str(name.value).lower()
            for extension in certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value
        }
        renew = f"run `tabletdb certs {self.directory} --host {host}`"
        if names.isdisjoint([host, f"*.{host.partition('.')[2]}"]):
            raise FailedPrecondition(f"{self.directory}/server.pem is not valid for {host}: {renew}")
        if certificate.not_valid_after_utc < datetime.now(UTC):
            raise FailedPrecondition(f"{self.directory}/server.pem has expired: {renew}")


def _context(directory: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=directory / "ca.pem")
    context.load_cert_chain(directory / "server.pem", directory / "server.key")
    return context
