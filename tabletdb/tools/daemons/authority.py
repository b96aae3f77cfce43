"""A private certificate authority in a folder."""

import os
import re
import secrets
import socket
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument
from tabletdb.storage.stores.directory import sync_descriptor

_CA_LIFETIME = timedelta(days=20 * 365)
# The longest that Apple's systems accept.
_SERVER_LIFETIME = timedelta(days=825)
_CLOCK_SKEW = timedelta(days=1)
_HOST_NAME = re.compile(r"(\*\.)?([-\w]{1,63}\.)*[-\w]{1,63}", re.ASCII)
_KEY_USES = (
    "digital_signature",
    "content_commitment",
    "key_encipherment",
    "data_encipherment",
    "key_agreement",
    "key_cert_sign",
    "crl_sign",
    "encipher_only",
    "decipher_only",
)


class Issued(NamedTuple):
    hosts: list[str]
    expires: datetime
    new_authority: bool


class _Pair(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey


def issue(folder: Path, hosts: Iterable[str]) -> Issued:
    """Make what the folder lacks, and a new server certificate for its earlier hosts and these."""
    names = [_name_of(host) for host in ("localhost", "127.0.0.1", "::1", *hosts)]
    with suppress(InvalidArgument):
        names.append(_name_of(socket.gethostname()))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    is_new = not any((folder / name).exists() for name in ("ca.pem", "ca.key", "server.pem", "server.key"))
    if is_new:
        if not any(folder.iterdir()):
            folder.chmod(0o700)
        authority = _new_authority()
        _save(folder, "ca", authority, replace=False)
    else:
        authority = _read_authority(folder)
    with suppress(FileNotFoundError):
        names = [*_names_in(folder / "server.pem"), *names]
    names = list(dict.fromkeys(names))
    server = _new_server(authority, names)
    _save(folder, "server", server, replace=True)
    with suppress(FileExistsError):
        _write(folder / "cluster.token", f"tdb_{secrets.token_urlsafe(32)}\n".encode(), replace=False)
    return Issued([str(name.value) for name in names], server.certificate.not_valid_after_utc, is_new)


def _name_of(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ip_address(host.removeprefix("[").removesuffix("]")))
    if len(host) > 253 or not _HOST_NAME.fullmatch(host):
        raise InvalidArgument(f"--host takes one ASCII host name or IP address, without a port, not {host[:80]!r}")
    return x509.DNSName(host.lower())


def _names_in(path: Path) -> list[x509.GeneralName]:
    try:
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
        return list(certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
    except (ValueError, x509.ExtensionNotFound):
        raise FailedPrecondition(f"{path} is not a server's certificate: remove it, and give every --host") from None


def _read_authority(folder: Path) -> _Pair:
    try:
        certificate = x509.load_pem_x509_certificate((folder / "ca.pem").read_bytes())
        key = serialization.load_pem_private_key((folder / "ca.key").read_bytes(), None)
    except FileNotFoundError as error:
        raise FailedPrecondition(
            f"{folder} has certificates but no {Path(error.filename).name} to issue another: "
            "use the folder where they were made, or a new one"
        ) from None
    except (ValueError, TypeError):
        raise FailedPrecondition(f"ca.pem or ca.key in {folder} is not plain PEM") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
        raise FailedPrecondition(f"ca.key in {folder} is not the ECDSA key of ca.pem")
    return _Pair(certificate, key)


def _new_authority() -> _Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    # Clients that trust several clusters tell their authorities apart by name.
    name = _common_name(f"tabletdb CA {secrets.token_hex(4)}")
    draft = (
        _draft(name, key, _CA_LIFETIME, {"key_cert_sign", "crl_sign"})
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    )
    return _Pair(draft.sign(key, hashes.SHA256()), key)


def _new_server(authority: _Pair, names: list[x509.GeneralName]) -> _Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    draft = (
        _draft(_common_name("tabletdb server"), key, _SERVER_LIFETIME, {"digital_signature"})
        .issuer_name(authority.certificate.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key()), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
    )
    return _Pair(draft.sign(authority.key, hashes.SHA256()), key)


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta, uses: set[str]
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - _CLOCK_SKEW
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + lifetime)
        .add_extension(x509.KeyUsage(**{use: use in uses for use in _KEY_USES}), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _common_name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _save(folder: Path, stem: str, pair: _Pair, *, replace: bool) -> None:
    pem = serialization.Encoding.PEM
    key = pair.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    _write(folder / f"{stem}.key", key, replace=replace)
    _write(folder / f"{stem}.pem", pair.certificate.public_bytes(pem), replace=replace)


def _write(path: Path, data: bytes, *, replace: bool) -> None:
    """Whole or not at all, and never readable by others."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            sync_descriptor(descriptor)
        (os.replace if replace else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
