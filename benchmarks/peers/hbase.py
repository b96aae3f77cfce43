"""HBase in standalone mode, through happybase and its Thrift server, and through its Java client."""

import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.peers.piped import COMPACT, PipedDriver
from tabletdb.tools.bench.dataset import FAMILY
from tabletdb.tools.bench.driver import PythonDriver
from tests.support import hbase

_HAPPYBASE_BATCH_ROWS = 1000


class HBase(hbase.HBase):
    @contextmanager
    def happybase_driver(self, table):
        with closing(self.connect()) as connection:
            _create(connection, table)
            yield HappyBaseDriver(connection.table(table))

    @contextmanager
    def java_driver(self, table):
        with closing(self.connect()) as connection:
            _create(connection, table)
        source = Path(__file__).with_name("HBaseDriver.java")
        with self.java(source, table, FAMILY, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            yield JavaDriver(process)


def _create(connection, table):
    # The Thrift interface turns off both by default, though HBase's own defaults have them on.
    connection.create_table(
        table, {FAMILY: {"max_versions": 1, "block_cache_enabled": True, "bloom_filter_type": "ROW"}}
    )


class HappyBaseDriver(PythonDriver):
    def __init__(self, table):
        self._table = table

    def get(self, key):
        cells = self._table.row(key)
        return (key, cells) if cells else None

    def put(self, key, cells):
        self._table.put(key, cells)

    def scan(self, start, stop):
        return self._table.scan(start, stop)

    def batch(self, rows):
        # happybase's batch size counts cells.
        with self._table.batch(batch_size=_HAPPYBASE_BATCH_ROWS * len(rows[0][1])) as batch:
            for key, cells in rows:
                batch.put(key, cells)

    def plain(self, row):
        key, cells = row
        return key, {column.decode(): value for column, value in cells.items()}


class JavaDriver(PipedDriver):
    def compact(self):
        """Flush the table, and rewrite each of its regions as one file."""
        self.exchange([(COMPACT, [(b"", {})])], 1)
