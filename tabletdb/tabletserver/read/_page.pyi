from tabletdb.protocol.errors import FailedPrecondition

class RowTooLarge(FailedPrecondition): ...

class PageWriter:
    """Only a page's last row may span responses, and then it shares none with the rows before it."""

    rows: int
    cells: int
    last_row: bytes
    # No further row should begin.
    full: bool
    def __init__(self, rows_limit: int, repeat_key_inside_values: bool) -> None: ...
    def add(
        self,
        row: bytes,
        family_name: bytes,
        qualifier: bytes,
        timestamp: int,
        value: bytes,
        label: bytes,
        visibility: bytes,
    ) -> None: ...
    def check_room(self, row: bytes, size: int) -> int:
        """Raise RowTooLarge if `size` more bytes cannot fit in the row."""

    def end_row(self, row: bytes) -> int: ...
    def finish(self) -> list[bytes]:
        """The responses, without any row that was begun and not ended."""
