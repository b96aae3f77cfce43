"""Merges another site's writes into a row. Sites that have had the same writes, in any order, hold the same cells.

Of two values for one key the larger stamp wins, and a marker deletes what it covers that has a smaller stamp.
"""

from collections.abc import Iterator

from tabletdb.protocol.limits import MIB
from tabletdb.storage import keys
from tabletdb.storage.markers import Marker, marker_prefixes
from tabletdb.storage.view import RawIterator
from tabletdb.tabletserver.replication.slices import Slices

_MOST_LISTED_BYTES = 8 * MIB


class LongDelete(Exception):
    """One marker deletes more keys than a record should list. These must go first, in a record of their own."""

    def __init__(self, row: bytes, doomed: list[bytes]) -> None:
        self.row, self.doomed = row, doomed


class RowMerge:
    """`stored` must hold all earlier writes to the row."""

    def __init__(self, stored: RawIterator, row: bytes) -> None:
        self.edits: dict[bytes, bytes | None] = {}
        self._stored = stored
        self._row = row
        self._markers_start = keys.family_prefix(row, keys.MARKER_FAMILY_ID)
        self._end = keys.past(keys.row_prefix(row))
        # None until it is known.
        self._has_markers: bool | None = None
        # Those that have been looked up, by their prefixes and keys.
        self._markers: dict[bytes, dict[bytes, Marker]] = {}

    def put(self, key: bytes, value: bytes) -> Marker | None:
        """Gives the marker, if it is a new one. `sweep` must then follow."""
        old = self.edits[key] if key in self.edits else self._stored_value(key)
        if old is not None and (old_stamp := keys.stamp_of(old)) >= (stamp := keys.stamp_of(value)):
            # One write may put a key twice. Both values have its stamp, and the later stands.
            is_same_write = old_stamp == stamp and key in self.edits
            if not is_same_write:
                return None
        if key < self._markers_start:
            if not self._is_deleted(key, value):
                self.edits[key] = value
            return None
        self.edits[key], self._has_markers = value, True
        marker = Marker.stored(self._row, value)
        for prefix, markers in self._markers.items():
            if key.startswith(prefix):
                markers[key] = marker
        return marker

    async def sweep(self, marker: Marker, slices: Slices) -> None:
        doomed, size = list[bytes](), 0
        for key in self._stored_keys(marker.start, min(marker.end, self._markers_start)):
            if marker.deletes(key, value := self._stored.value()) and key not in self.edits:
                doomed.append(key)
                if (size := size + len(key)) > _MOST_LISTED_BYTES:
                    raise LongDelete(self._row, doomed)
            if slices.is_over(len(value)):
                await slices.pause()
        doomed += [key for key, value in self.edits.items() if value is not None and marker.deletes(key, value)]
        self.edits.update(dict.fromkeys(doomed))
        if slices.is_over(20 * len(self.edits)):
            await slices.pause()

    def _is_deleted(self, key: bytes, value: bytes) -> bool:
        if self._has_markers is None:
            self._has_markers = any(self._stored_keys(self._markers_start, self._end))
        return self._has_markers and any(
            marker.deletes(key, value)
            for prefix in marker_prefixes(self._row, key)
            for marker in self._markers_under(prefix).values()
        )

    def _markers_under(self, prefix: bytes) -> dict[bytes, Marker]:
        if prefix not in self._markers:
            values = {key: self._stored.value() for key in self._stored_keys(prefix, prefix + b"\xff" * 40)}
            values |= {key: value for key, value in self.edits.items() if value and key.startswith(prefix)}
            self._markers[prefix] = {key: Marker.stored(self._row, value) for key, value in values.items()}
        return self._markers[prefix]

    def _stored_value(self, key: bytes) -> bytes | None:
        stored = self._stored
        stored.seek(key)
        found = stored.key() if stored.valid() else self._end
        # Markers come last in a row, so a seek that passes all its cells tells of them too.
        if self._has_markers is None and key < self._markers_start <= found:
            self._has_markers = found < self._end
        return stored.value() if found == key else None

    def _stored_keys(self, start: bytes, end: bytes) -> Iterator[bytes]:
        self._stored.seek(start)
        while self._stored.valid() and (key := self._stored.key()) < end:
            yield key
            self._stored.next()
