"""gRPC's compression, deadlines and statuses as bytes. No I/O."""

import zlib
from base64 import b64encode
from urllib.parse import quote, unquote

from tabletdb.protocol.errors import InvalidArgument, TabletDBError, Unavailable, error_from

Headers = list[tuple[bytes, bytes]]

CONTENT_TYPE = b"content-type", b"application/grpc"

_SECONDS_PER_UNIT = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
# A status's message travels in a header, percent-encoded, and clients refuse headers from 8 KB.
_MESSAGE_CHARACTERS = 600
_UNESCAPED = "".join(map(chr, range(0x20, 0x7F))).replace("%", "")


def decompress(message: bytes, most_bytes: int) -> bytes | None:
    """From gzip or deflate. None if it holds more than `most_bytes`."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        data = inflater.decompress(message, most_bytes + 1)
    except zlib.error as error:
        raise InvalidArgument(f"a compressed message is malformed: {error}") from None
    if len(data) <= most_bytes and not inflater.eof:
        raise InvalidArgument("a compressed message is cut short")
    return data if len(data) <= most_bytes else None


def timeout_header(seconds: float) -> tuple[bytes, bytes]:
    return b"grpc-timeout", b"%dm" % max(seconds * 1000, 1) if seconds < 10_000 else b"%dS" % seconds


def timeout_seconds(value: bytes) -> float:
    if not (len(value) <= 9 and value[:-1].isdigit() and value[-1:] in _SECONDS_PER_UNIT):
        raise InvalidArgument("the grpc-timeout header is malformed")
    return int(value[:-1]) * _SECONDS_PER_UNIT[value[-1:]]


def status_message(error: TabletDBError) -> str:
    return str(error)[:_MESSAGE_CHARACTERS]


def status_headers(error: TabletDBError) -> Headers:
    # HTTP/2 forbids a space at either end of a header.
    message = quote(status_message(error).strip(), _UNESCAPED, errors="replace")
    details = [(b"grpc-status-details-bin", b64encode(error.details))] if error.details else []
    return [(b"grpc-status", b"%d" % error.code), (b"grpc-message", message.encode()), *details]


def status_error(headers: dict[bytes, bytes], address: str) -> TabletDBError | None:
    if (status := headers.get(b"grpc-status", b"")) == b"0":
        return None
    message = unquote(headers.get(b"grpc-message", b""))
    # Code 1, CANCELLED, is what grpcio answers while it shuts down.
    if not status.isdigit() or status == b"1":
        return Unavailable(f"{address} is unavailable ({message or 'it gave no gRPC status'})")
    return error_from(int(status), message)
