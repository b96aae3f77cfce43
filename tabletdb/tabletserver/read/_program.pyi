from collections.abc import Callable, Iterable

from tabletdb.protocol.schema import Family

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
