from collections.abc import Iterable, Iterator

class Unsorted:
    @property
    def size(self) -> int:
        """The memory that it takes to hold and sort its cells."""

    def add(self, edits: bytes) -> None: ...
    def drain(self, block_bytes: int) -> Iterator[bytes]:
        """Its cells in order, as blocks. Nothing may be added before the last."""

class Merge:
    def __init__(self, runs: Iterable[Iterable[bytes]]) -> None:
        """Each run is sorted blocks, and later runs win. It can be read once, in either form."""

    def blocks(self, block_bytes: int) -> Iterator[bytes]: ...
    def files(self, edges: list[bytes], least: int, most: int, limit: int) -> Iterator[tuple[bytes, bytes, int]]:
        """Each is a load's file, its first row and its count of rows.

        One of `least` bytes ends at the next of `edges`, which are rows' prefixes. Only a lone row takes more than
        `most`, and one that takes more than `limit` is refused.
        """
