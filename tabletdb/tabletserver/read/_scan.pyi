from collections.abc import Callable

from tabletdb.storage.view import View
from tabletdb.tabletserver.read._page import PageWriter
from tabletdb.tabletserver.read._program import Program

_Tests = tuple[Callable[[bytes], object], ...]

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
        view: View,
        program: Program,
        row_tests: _Tests,
        spans: list[tuple[bytes, bytes]],
        reverse: bool,
    ) -> None:
        """`spans` are half-open spans of keys that hold whole rows, ascending and apart."""

    def close(self) -> None:
        """Give the view's iterator all its locality groups back, for a caller that goes on to use it."""

    def refresh(self) -> None:
        """Begin a new slice."""

    def fill(self, writer: PageWriter) -> bool:
        """Write rows for a new slice. True once the scan is finished or the page full."""

    def next_row(self) -> bool:
        """False if finished, or out of the slice."""

    def take(self, limit: int = ...) -> list[tuple[int, bytes, bytes, int, bytes, bytes]]:
        """Some more cells of the row: family id and name, qualifier, timestamp, value and visibility."""

    def is_on_last_row(self) -> bool:
        """Whether the spans leave no room for a row after this one."""

    def restart_row(self) -> None: ...
