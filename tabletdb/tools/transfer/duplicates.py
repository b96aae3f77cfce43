"""Find rows that share a key, in bounded memory: SQLite sorts them in a temporary file.

Rows are numbered from 1 as they are added. Their lines would not do, since a JSON array may have all on one.
"""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

# In one statement, which costs a fraction of as many statements. Old SQLite takes at most 999 parameters.
_ROWS_AT_ONCE = 500


class Clash(NamedTuple):
    key: bytes
    first_row: int
    second_row: int
    # Over all files: the rows beyond one for each key.
    surplus: int


class Keys:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE keys (number INTEGER PRIMARY KEY, key BLOB)")
        self._db.execute("CREATE TABLE surplus (number INTEGER PRIMARY KEY)")

    def add(self, keys: Sequence[bytes]) -> None:
        for start in range(0, len(keys), _ROWS_AT_ONCE):
            some = keys[start : start + _ROWS_AT_ONCE]
            self._db.execute(f"INSERT INTO keys (key) VALUES {','.join(['(?)'] * len(some))}", some)

    def settle(self, *, keep_last: bool) -> Clash | None:
        """Choose the row to keep of each key, once all are added. Returns one clash as an example."""
        self._db.execute("CREATE INDEX by_key ON keys (key)")
        surplus = self._db.execute(
            f"""INSERT INTO surplus SELECT number FROM (
                SELECT key, {"max" if keep_last else "min"}(number) AS kept FROM keys GROUP BY key HAVING count(*) > 1
            ) JOIN keys USING (key) WHERE number != kept"""
        ).rowcount
        if not surplus:
            return None
        (key, first), (_, second) = self._db.execute(
            """SELECT key, number FROM keys
            WHERE key = (SELECT key FROM keys WHERE number = (SELECT min(number) FROM surplus))
            ORDER BY number LIMIT 2"""
        )
        return Clash(key, first, second, surplus)

    def surplus_among(self, first: int, count: int) -> list[int]:
        """As offsets from row `first`."""
        query = "SELECT number FROM surplus WHERE number BETWEEN ? AND ?"
        return [number - first for (number,) in self._db.execute(query, (first, first + count - 1))]

    def close(self) -> None:
        self._db.close()
