"""The envelope of every small object in the store: magic, format version, CRC32C, then a protobuf message."""

import struct
from typing import TypeVar

from crc32c import crc32c
from google.protobuf.message import Message

from tabletdb.protocol.errors import Damaged, FailedPrecondition

FORMAT_VERSION = 2

_MAGIC = b"TBDB"
_HEADER = struct.Struct("<4sII")
_M = TypeVar("_M", bound=Message)


def seal(message: Message, version: int = FORMAT_VERSION) -> bytes:
    body = message.SerializeToString(deterministic=True)
    return _HEADER.pack(_MAGIC, version, crc32c(body, version)) + body


def unseal(message_class: type[_M], data: bytes, name: str) -> _M:
    if len(data) >= _HEADER.size:
        magic, version, checksum = _HEADER.unpack_from(data)
        body = data[_HEADER.size :]
        if magic == _MAGIC and checksum == crc32c(body, version):
            check_version(version, name)
            return message_class.FromString(body)
    raise Damaged(f"{name} is damaged: it fails its checksum")


def check_version(version: int, name: str) -> None:
    if version > FORMAT_VERSION:
        raise FailedPrecondition(
            f"{name} has store format {version}, newer than the {FORMAT_VERSION} that this tabletdb reads: upgrade it"
        )
