"""What a reader gets of a tablet."""

from typing import NamedTuple, Protocol

from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.visibility import Labels
from tabletdb.storage.keys import visibility_of


class RawIterator(Protocol):
    """plyvel's raw iterator, with checksums on. It raises after any move that met damage."""

    def valid(self) -> bool: ...
    def seek(self, key: bytes, /) -> None: ...
    def seek_to_first(self) -> None: ...
    def seek_to_last(self) -> None: ...
    def next(self) -> None: ...
    def prev(self) -> None: ...
    def key(self) -> bytes:
        """Raises unless `valid`."""

    def value(self) -> bytes: ...
    def close(self) -> None: ...


class View(NamedTuple):
    """A tablet as it was at one moment, however long the reader takes.

    The iterator also meets what a reader must pass over: rows outside `bounds`, families that the schema lacks, and
    versions that their family hides at `now_us`.
    """

    iterator: RawIterator
    bounds: RowRange
    schema: Schema
    now_us: int
    # Cells are hidden from the reader, so nothing may be told of a row that is not returned.
    partial: bool = False
    # Some cell may have a visibility.
    has_labels: bool = False
    # The reader's. None sees every cell.
    labels: Labels | None = None

    def shows(self, key: bytes) -> bool:
        """Whether the reader's labels let it see the cell."""
        return self.labels is None or self.labels.satisfy(visibility_of(key))
