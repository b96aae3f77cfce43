"""Locality groups within a tablet's one LevelDB, which is what keeps a row atomic across them.

    a cell of the default group:  its key
    a cell of another group:      00 02, the group's name, 00, its key
    the row index:                00 03, then for each row a key of family 0

The log and all readers have plain keys. A `Layout` says where those are stored, and changes without a log record.
The index lets a scan of one group learn of the rows that have no cell there. It may name rows that are gone.

Invariant: a key is stored in at most one of its family's groups, and in no other.
"""

from collections.abc import Iterable, Set

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import Schema
from tabletdb.storage.keys import key_span
from tabletdb.storage.view import RawIterator

INDEX = b"\x00\x03"
_GROUPS = b"\x00\x02"
_DEFAULT_START = key_span(RowRange())[0]
_REMEMBERED = 64


class Layout:
    """Immutable. A group is known by the prefix of its keys."""

    def __init__(self, places: dict[int, tuple[bytes, ...]], is_indexed: bool) -> None:
        # By family id, the group that takes new cells and then those that may have older ones.
        self.places = {family: groups for family, groups in places.items() if groups != (b"",)}
        self.groups = tuple(sorted({b"", *(group for groups in self.places.values() for group in groups)}))
        self.keeps_index = any(groups[0] for groups in self.places.values())
        # The index has every row.
        self.is_indexed = is_indexed and self.keeps_index
        self._read: dict[tuple[Set[int], Set[int] | None], tuple[bytes, ...]] = {}

    @classmethod
    def of(cls, schema: Schema) -> "Layout":
        """For a working copy that is empty."""
        return cls({family.id: (_prefix(family.group),) for family in schema.by_id.values()}, True)

    @classmethod
    def saved(cls, message: pb.GroupLayout) -> "Layout":
        places = {family: tuple(map(_prefix, groups.names)) for family, groups in message.families.items()}
        return cls(places, message.is_indexed)

    @classmethod
    def found(cls, stored: RawIterator, schema: Schema) -> "Layout":
        """For a repaired working copy, where any family may be in any group that has a key."""
        groups = []
        stored.seek(_GROUPS)
        while stored.valid() and stored.key().startswith(_GROUPS) and (group := _group_of(stored.key())):
            groups.append(group)
            stored.seek(group[:-1] + b"\x01")
        return cls(dict.fromkeys(range(1, schema.table.next_family_id), (b"", *groups)), False).towards(schema)

    def save(self) -> pb.GroupLayout:
        message = pb.GroupLayout(is_indexed=self.is_indexed)
        for family, groups in self.places.items():
            message.families[family].names.extend(group[len(_GROUPS) : -1].decode() for group in groups)
        return message

    @property
    def left_groups(self) -> list[bytes]:
        """Those that may hold cells which belong in another."""
        return sorted({group for groups in self.places.values() for group in groups[1:]})

    def home(self, family: int) -> bytes:
        return self.places.get(family, (b"",))[0]

    def towards(self, schema: Schema) -> "Layout":
        """With new cells going where the schema wants them."""
        wanted = Layout.of(schema)
        places = {
            family: tuple(dict.fromkeys([wanted.home(family), *self.places.get(family, (b"",))]))
            for family in self.places | wanted.places
        }
        return self if places == self.places else Layout(places, self.is_indexed)

    def settled(self) -> "Layout":
        """Once every cell is in its family's group, and every row in the index."""
        return Layout({family: groups[:1] for family, groups in self.places.items()}, True)

    def groups_to_read(self, families: Set[int], others: Set[int] | None) -> tuple[bytes, ...]:
        """To meet all cells of `families`, and some key of each row that has a cell of `others`."""
        if (groups := self._read.get((families, others))) is None:
            needed = self._groups_of(families)
            more = self._groups_of(others or ()) - needed
            if len(self._read) >= _REMEMBERED:
                self._read.clear()
            groups = tuple(sorted(needed | ({INDEX} if more and self.is_indexed else more)))
            self._read[families, others] = groups
        return groups

    def stored_spans(self, start: bytes, end: bytes) -> list[tuple[bytes, bytes]]:
        """Where a span of keys lies, with the index's part of it. They ascend."""
        groups = [*self.groups[1:], *([INDEX] if self.keeps_index else ()), b""]
        return [(group + start, group + end) for group in groups]

    def _groups_of(self, families: Iterable[int]) -> set[bytes]:
        return {group for family in families for group in self.places.get(family, (b"",))}


# It takes stored keys as they are.
FLAT = Layout({}, False)


def may_matter(smallest: bytes, largest: bytes, start: bytes, end: bytes) -> bool:
    """Whether a table file with these stored keys may put or delete a key of the span, under any layout."""
    if (group := _group_of(smallest)) is None or group != _group_of(largest):
        return True
    return smallest < group + end and largest >= group + start


def _prefix(name: str) -> bytes:
    return _GROUPS + name.encode() + b"\x00" if name else b""


def _group_of(stored_key: bytes) -> bytes | None:
    if stored_key >= _DEFAULT_START:
        return b""
    if stored_key.startswith(_GROUPS):
        return stored_key[: stored_key.find(0, len(_GROUPS)) + 1] or None
    return INDEX if stored_key.startswith(INDEX) else None
