"""Opening TCP connections, and saying why that failed."""

import asyncio
import contextlib
import socket
import ssl

from tabletdb.protocol.errors import NotServed, Refused, TabletDBError

_KEEPALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}
# OpenSSL's codes for a certificate that names another host, or another IP address.
_WRONG_HOST = (62, 64)


async def dial(protocol: asyncio.Protocol, address: str, tls: ssl.SSLContext | None) -> None:
    loop, (host, port) = asyncio.get_running_loop(), host_and_port(address)
    # One at a time, since asyncio would merge the failures of several into one that has no type.
    *others, last = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for candidate in (*others, last):
        try:
            transport, _ = await loop.create_connection(
                lambda: protocol, str(candidate[4][0]), port, ssl=tls, server_hostname=host if tls else None
            )
        except OSError as error:
            if candidate is last or isinstance(error, ssl.SSLError | ConnectionResetError):
                raise
        else:
            with contextlib.suppress(OSError, AttributeError):  # It has closed already.
                tune_socket(transport.get_extra_info("socket"))
            return


def dial_blocking(address: str, tls: ssl.SSLContext | None, timeout: float) -> socket.socket:
    host, port = host_and_port(address)
    tune_socket(connected := socket.create_connection((host, port), timeout))
    return tls.wrap_socket(connected, server_hostname=host) if tls else connected


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def tune_socket(connected: socket.socket) -> None:
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # So that a connection to a host that has vanished is closed.
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def connect_error(address: str, error: OSError | None, uses_tls: bool) -> TabletDBError:
    """`error` is None if the peer hung up, or answered in another protocol."""
    if isinstance(error, TimeoutError):
        return NotServed(f"{address} did not answer in time")
    if isinstance(error, ssl.SSLCertVerificationError):
        is_misnamed = error.verify_code in _WRONG_HOST
        cause = f"its certificate is {'not for this host name' if is_misnamed else 'expired or not from this CA'}"
    elif error is None or isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError):
        cause = (
            "the TLS handshake failed: if the server does not use TLS, give no CA"
            if uses_tls
            else "it hung up: if the server uses TLS, give its CA with ca= or TABLETDB_CA"
        )
    elif isinstance(error, socket.gaierror):
        cause = "the name does not resolve"
    else:
        cause = "Connection refused" if isinstance(error, ConnectionRefusedError) else error.strerror or str(error)
    refused = Refused(f"cannot connect to {address} ({cause})")
    refused.__cause__ = error
    return refused
