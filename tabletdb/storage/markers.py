"""Markers: what deletes leave in a table that several sites write, so that an older write from elsewhere stays deleted.

A marker is a cell of its row, in a family of its own, and is stamped like any other.

    qualifier:  what follows the row in its column's keys, or four zero bytes if it covers more; a digest of the value
    value:      a Marker
"""

import hashlib
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.schema import parse
from tabletdb.protocol.visibility import Labels
from tabletdb.storage import keys

_WIDER_THAN_A_COLUMN = keys.family_part(0)
_DIGEST_BYTES = 16
_NAME_END_BYTES = 2


class Marker(NamedTuple):
    start: bytes
    end: bytes
    labels: Labels | None
    stamp: bytes

    @classmethod
    def stored(cls, row: bytes, value: bytes) -> "Marker":
        marker, prefix = parse(pb.Marker, keys.cell_bytes(value), "a delete's marker"), keys.row_prefix(row)
        labels = Labels(marker.labels.labels) if marker.HasField("labels") else None
        return cls(prefix + marker.start, prefix + marker.end, labels, keys.stamp_of(value))

    def deletes(self, key: bytes, value: bytes) -> bool:
        return (
            self.start <= key < self.end
            and keys.stamp_of(value) < self.stamp
            and (self.labels is None or self.labels.satisfy(keys.visibility_of(key)))
        )


def marker_edit(
    row: bytes, start: bytes, end: bytes, labels: Labels | None, column: bytes = b""
) -> tuple[bytes, bytes]:
    """For the deletion of a span of a row's keys. `column` is the prefix of the one that it lies in, if it does."""
    skipped = len(keys.row_prefix(row))
    marker = pb.Marker(start=start[skipped:], end=end[skipped:])
    if labels:
        marker.labels.CopyFrom(pb.LabelSet(labels=sorted(labels.held)))
    value = marker.SerializeToString()
    qualifier = (column[skipped:] or _WIDER_THAN_A_COLUMN) + hashlib.sha256(value).digest()[:_DIGEST_BYTES]
    return keys.cell_key(keys.column_prefix(row, keys.MARKER_FAMILY_ID, qualifier), 0), keys.PLAIN_VALUE + value


def marker_prefixes(row: bytes, key: bytes) -> list[bytes]:
    """How the keys begin of the markers that may cover a cell."""
    parts = _WIDER_THAN_A_COLUMN, keys.column_of(key)[len(keys.row_prefix(row)) :]
    return [keys.column_prefix(row, keys.MARKER_FAMILY_ID, part)[:-_NAME_END_BYTES] for part in parts]
