r"""Bytes as people read and type them: UTF-8 where it is printable, `\xNN` elsewhere."""

import re
from datetime import UTC, datetime, timedelta

from tabletdb.protocol.errors import InvalidArgument

_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|\\)?")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_US = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // timedelta(microseconds=1)


def show(data: bytes) -> str:
    """Text that holds no control character, and that `parse` turns back into `data`."""
    text = data.decode("utf-8", "surrogateescape").replace("\\", "\\\\")
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else _escape(character) for character in text)


def parse(text: str) -> bytes:
    def unescape(match: re.Match[bytes]) -> bytes:
        if match[1] is None:
            raise InvalidArgument(f"{text!r} has a lone backslash: type \\\\ for a backslash and \\xNN for a byte")
        return b"\\" if match[1] == b"\\" else bytes([int(match[1][1:], 16)])

    return _ESCAPE.sub(unescape, text.encode("utf-8", "surrogateescape"))


def brief(data: bytes, limit: int = 80) -> str:
    """Quoted and short enough for an error message, which gRPC carries in a header."""
    return f"'{show(data[:limit])}{'…' if len(data) > limit else ''}'"


def iso_time(time_us: int) -> str:
    """For an error message, so a time that no date can say is shown as the nearest that one can."""
    return (_EPOCH + timedelta(microseconds=min(max(time_us, 0), _LAST_US))).isoformat().replace("+00:00", "Z")


def _escape(character: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in character.encode("utf-8", "surrogateescape"))
