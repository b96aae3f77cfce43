from collections.abc import Callable, Iterable

from tabletdb.protocol.schema import Family
from tabletdb.storage.view import RawIterator
from tabletdb.tabletserver.read._page import PageWriter

_Tests = tuple[Callable[[bytes], object], ...]
_ValueTest = tuple[Iterable[tuple[bytes, bytes]], Callable[[bytes], object] | None]

class Program:
    """What to select from each row. Immutable, so any number of scanners may share it."""

    def __init__(
        self,
        # Key parts from and before, family, qualifier tests, oldest and newest timestamp, versions, value tests, and
        # how many versions that pass those.
        segments: Iterable[tuple[bytes, bytes, Family, _Tests, int, int, int, Iterable[_ValueTest], int]],
        window_start: int,
        window_end: int,
        strip: bool,
        # With it this program is only a test, and a row of which it would select a cell is read by that one.
        then: Program | None,
        # For a row of which this program selects nothing.
        otherwise: Program | None,
    ) -> None: ...

class Scanner:
    """Works in slices of about a millisecond: a call that runs out of its slice returns early."""

    # The last row met, selected or not.
    row: bytes
    in_row: bool
    finished: bool
    rows_seen: int
    cells_seen: int
    def __init__(
        self,
        iterator: RawIterator,
        program: Program,
        row_tests: _Tests,
        spans: list[tuple[bytes, bytes]],
        reverse: bool,
        now_us: int,
    ) -> None:
        """`spans` are half-open spans of keys that hold whole rows, ascending and apart."""

    def refresh(self) -> None:
        """Begin a new slice."""

    def fill(self, writer: PageWriter) -> bool:
        """Write rows for a new slice. True once the scan is finished or the page full."""

    def next_row(self) -> bool:
        """False if finished, or out of the slice."""

    def take(self, limit: int = ...) -> list[tuple[int, bytes, bytes, int, bytes]]:
        """Some more cells of the row: family id and name, qualifier, timestamp and value."""

    def is_on_last_row(self) -> bool:
        """Whether the spans leave no room for a row after this one."""

    def restart_row(self) -> None: ...
