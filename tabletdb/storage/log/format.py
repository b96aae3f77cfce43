"""The bytes of a log segment: a run of groups, one for each sync, and perhaps padding.

    group:      header, directory, bodies
    header:     magic, format version, record count, bodies' length, directory's CRC32C, header's CRC32C
    directory:  for each record: tablet, epoch, sequence number, body's length, body's CRC32C

The header's checksum also covers the segment's path and the group's offset, so that a copy of a group inside a
user's value cannot pass for one while a reader searches past damage.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from crc32c import crc32c

from tabletdb.storage.formats import FORMAT_VERSION, check_version
from tabletdb.storage.stores.store import PADDING, Store

_MAGIC = b"TBLG"
_FIELDS = struct.Struct("<4sIIQI")
_HEADER_BYTES = _FIELDS.size + 4
_ENTRY = struct.Struct("<QQQII")


class Record(NamedTuple):
    tablet: int
    epoch: int
    sequence: int
    body: bytes


class FoundRecord(NamedTuple):
    tablet: int
    epoch: int
    sequence: int
    body: memoryview
    checksum: int

    @property
    def intact(self) -> bool:
        return crc32c(self.body) == self.checksum


class Group(NamedTuple):
    offset: int
    # None for bytes so damaged that whose records they held is unknown.
    records: list[FoundRecord] | None


def encode_group(records: Sequence[Record], path: str, offset: int) -> bytes:
    bodies = [record.body for record in records]
    directory = b"".join([_ENTRY.pack(*record[:3], len(record.body), crc32c(record.body)) for record in records])
    fields = _FIELDS.pack(_MAGIC, FORMAT_VERSION, len(records), sum(map(len, bodies)), crc32c(directory))
    return b"".join([fields, _header_checksum(fields, path, offset), directory, *bodies])


def decode_groups(data: bytes, path: str, *, is_newest: bool = True) -> Iterator[Group]:
    """Only a log's newest segment may be padded: in any other, padding is where a write was lost."""
    view = memoryview(data)
    # A last group may itself end in such bytes, so they only say where no further group can begin.
    offset, unpadded = 0, len(data.rstrip(PADDING) if is_newest else data)
    while offset < unpadded:
        if not _is_header(data, path, offset):
            yield Group(offset, None)
            offset = _next_header(data, path, offset)
            continue
        _, version, count, bodies_length, directory_checksum = _FIELDS.unpack_from(data, offset)
        check_version(version, path)
        at = offset + _HEADER_BYTES + count * _ENTRY.size
        end = at + bodies_length
        directory = view[offset + _HEADER_BYTES : at]
        records = None
        if end <= len(data) and crc32c(directory) == directory_checksum:
            records = []
            for tablet, epoch, sequence, length, checksum in _ENTRY.iter_unpack(directory):
                records.append(FoundRecord(tablet, epoch, sequence, view[at : at + length], checksum))
                at += length
        yield Group(offset, records)
        offset = end


def first_epochs(store: Store, path: str) -> list[tuple[int, int]]:
    """The tablets and epochs of a segment's first group, if that is sound. No record's body is read."""
    header = store.read_start(path, _HEADER_BYTES)
    if not _is_header(header, path, 0):
        return []
    _, _, count, _, checksum = _FIELDS.unpack_from(header)
    directory = store.read_start(path, _HEADER_BYTES + count * _ENTRY.size)[_HEADER_BYTES:]
    return sorted({entry[:2] for entry in _ENTRY.iter_unpack(directory)}) if crc32c(directory) == checksum else []


def _header_checksum(fields: bytes, path: str, offset: int) -> bytes:
    return crc32c(fields + path.encode() + offset.to_bytes(8, "little")).to_bytes(4, "little")


def _is_header(data: bytes, path: str, offset: int) -> bool:
    fields = data[offset : offset + _FIELDS.size]
    return data[offset + _FIELDS.size : offset + _HEADER_BYTES] == _header_checksum(fields, path, offset)


def _next_header(data: bytes, path: str, offset: int) -> int:
    while (offset := data.find(_MAGIC, offset + 1)) >= 0:
        if _is_header(data, path, offset):
            return offset
    return len(data)
