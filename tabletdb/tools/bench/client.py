"""The workloads' requests, made through our own client."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import tabletdb
from tabletdb.tools.bench.dataset import FAMILY, Cells, Row
from tabletdb.tools.bench.driver import PythonDriver


@contextmanager
def scratch_table(db: tabletdb.Client, splits: Sequence[bytes] = ()) -> Iterator[tabletdb.Table]:
    """A table under a new name, dropped however the block ends."""
    name = f"bench-{secrets.token_hex(8)}"
    try:
        yield db.create_table(name, families=[FAMILY], splits=splits, max_versions=1)
    finally:
        db.drop_table(name, missing_ok=True, purge=True)


class ClientDriver(PythonDriver[tabletdb.Row]):
    """A row indexes its columns when first used. Testing its truth makes it do so while the clock runs."""

    def __init__(self, table: tabletdb.Table) -> None:
        self._table = table

    def get(self, key: bytes) -> tabletdb.Row | None:
        return self._table.get(key) or None

    def put(self, key: bytes, cells: Cells) -> None:
        self._table.put(key, cells)

    def scan(self, start: bytes, stop: bytes) -> Iterator[tabletdb.Row]:
        return filter(None, self._table.scan(start=start, stop=stop))

    def batch(self, rows: list[Row]) -> None:
        with self._table.batch() as batch:
            for key, cells in rows:
                batch.put(key, cells)

    def plain(self, row: tabletdb.Row) -> Row:
        return row.key, dict(row)
