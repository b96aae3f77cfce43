"""LevelDB's MANIFEST: read to learn which table files are live, written to open a checkpoint's."""

import io
import struct
from collections.abc import Iterable
from pathlib import Path

from crc32c import crc32c

from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb

_BLOCK_BYTES = 32768
_FRAGMENT = struct.Struct("<IHB")
_FULL, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_COMPARATOR, _LOG_NUMBER, _NEXT_FILE, _LAST_SEQUENCE, _COMPACT_POINTER, _DELETED_FILE, _NEW_FILE = range(1, 8)


class Manifest:
    """Follows the MANIFEST of an open database, which only ever grows."""

    def __init__(self, directory: Path) -> None:
        self.files: dict[int, pb.LevelFile] = {}
        # Writes logged under a lower number are all in table files.
        self.log_number = 0
        self.next_file_number = 0
        self.last_sequence = 0
        self.length = 0
        self._path = directory / (directory / "CURRENT").read_text().strip()
        self.refresh()

    def refresh(self) -> None:
        """Take in the edits that have been written whole since the last call."""
        with self._path.open("rb") as file:
            file.seek(self.length)
            edit = b""
            while True:
                if (room := _BLOCK_BYTES - file.tell() % _BLOCK_BYTES) < _FRAGMENT.size:
                    file.seek(room, io.SEEK_CUR)
                if len(header := file.read(_FRAGMENT.size)) < _FRAGMENT.size:
                    return
                checksum, length, kind = _FRAGMENT.unpack(header)
                piece = file.read(length)
                if checksum != _masked_checksum(kind, piece):
                    return
                edit += piece
                if kind in (_FULL, _LAST):
                    self._apply(io.BytesIO(edit))
                    self.length, edit = file.tell(), b""

    def _apply(self, edit: io.BytesIO) -> None:
        # An edit lists its deleted files before its new ones, so a file that changes level stays.
        while tag := _read_varint(edit):
            first = _read_varint(edit)
            if tag == _COMPARATOR:
                edit.read(first)
            elif tag == _LOG_NUMBER:
                self.log_number = first
            elif tag == _NEXT_FILE:
                self.next_file_number = first
            elif tag == _LAST_SEQUENCE:
                self.last_sequence = first
            elif tag == _COMPACT_POINTER:
                edit.read(_read_varint(edit))
                # Each compaction leaves one, and a working copy starts with none.
                measures.totals.compactions += 1
            elif tag == _DELETED_FILE:
                del self.files[_read_varint(edit)]
            elif tag == _NEW_FILE:
                number, size = _read_varint(edit), _read_varint(edit)
                smallest, largest = edit.read(_read_varint(edit)), edit.read(_read_varint(edit))
                self.files[number] = pb.LevelFile(
                    level=first, number=number, size=size, smallest=smallest, largest=largest
                )


def write_manifest(directory: Path, files: Iterable[pb.LevelFile], last_sequence: int) -> None:
    edit = bytearray(_varints(_LOG_NUMBER, 0, _LAST_SEQUENCE, last_sequence))
    highest = 1
    for file in files:
        edit += _varints(_NEW_FILE, file.level, file.number, file.size, len(file.smallest)) + file.smallest
        edit += _varints(len(file.largest)) + file.largest
        highest = max(highest, file.number)
    edit += _varints(_NEXT_FILE, highest + 1)
    room = _BLOCK_BYTES - _FRAGMENT.size
    pieces = [bytes(edit[at : at + room]) for at in range(0, len(edit), room)]
    kinds = [_FULL] if len(pieces) == 1 else [_FIRST, *[_MIDDLE] * (len(pieces) - 2), _LAST]
    fragments = zip(kinds, pieces, strict=True)
    (directory / "MANIFEST-000001").write_bytes(
        b"".join(_FRAGMENT.pack(_masked_checksum(kind, piece), len(piece), kind) + piece for kind, piece in fragments)
    )
    (directory / "CURRENT").write_text("MANIFEST-000001\n")


def table_name(number: int) -> str:
    return f"{number:06d}.ldb"


def user_key(internal_key: bytes) -> bytes:
    return internal_key[:-8]


def _masked_checksum(kind: int, piece: bytes) -> int:
    checksum = crc32c(bytes([kind]) + piece)
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _read_varint(stream: io.BytesIO) -> int:
    """0 at the end of the stream."""
    value = shift = 0
    while byte := stream.read(1):
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
        shift += 7
    return value


def _varints(*values: int) -> bytes:
    encoded = bytearray()
    for value in values:
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)
