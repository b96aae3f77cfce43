"""Where scans have got to, for callers who may not know the keys of the rows that they passed over."""

import uuid

_MOST_CURSORS = 1000


class Cursors:
    """One that is lost, here or with its server, only costs its scan the way from the last row that it returned."""

    def __init__(self) -> None:
        self._rows: dict[bytes, bytes] = {}

    def issue(self, row: bytes) -> bytes:
        if len(self._rows) >= _MOST_CURSORS:
            del self._rows[next(iter(self._rows))]
        cursor = uuid.uuid4().bytes
        self._rows[cursor] = row
        return cursor

    def redeem(self, cursor: bytes) -> bytes:
        """Once only, or its holder could find the row by comparing it with others. b"" if it is unknown."""
        return self._rows.pop(cursor, b"")
