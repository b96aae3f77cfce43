"""Google's in-memory emulator, and Google's Python client for it and for tabletdb."""

import os
import warnings
from contextlib import contextmanager

import grpc
from google.cloud import bigtable_admin_v2 as admin
from google.cloud.bigtable import data
from google.cloud.bigtable.data.row_filters import CellsColumnLimitFilter
from google.cloud.bigtable_admin_v2.services.bigtable_table_admin.transports import BigtableTableAdminGrpcTransport

from tabletdb.tools.bench.dataset import FAMILY
from tabletdb.tools.bench.driver import PythonDriver

_FAMILY_PREFIX = f"{FAMILY}:"


def local_environment(address):
    """With this, Google's clients look for no credentials or metadata server, and export no metrics."""
    return {"BIGTABLE_EMULATOR_HOST": address, "NO_GCE_CHECK": "true", "METADATA_SERVER_DETECTION": "none"}


@contextmanager
def google_table(address, table_id):
    with grpc.insecure_channel(address) as channel:
        tables = admin.BigtableTableAdminClient(transport=BigtableTableAdminGrpcTransport(channel=channel))
        family = admin.ColumnFamily(gc_rule=admin.GcRule(max_num_versions=1))
        table = tables.create_table(
            parent="projects/local/instances/local",
            table_id=table_id,
            table=admin.Table(column_families={FAMILY: family}),
        )
        try:
            yield
        finally:
            tables.delete_table(name=table.name)


@contextmanager
def google_driver(address, table_id):
    os.environ.update(local_environment(address))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        client = data.BigtableDataClient(project="local")
    with google_table(address, table_id), client, client.get_table("local", table_id) as table:
        yield GoogleDriver(table)


class GoogleDriver(PythonDriver):
    def __init__(self, table):
        self._table = table
        # The other clients return only the newest version unless asked for more.
        self._newest = CellsColumnLimitFilter(1)

    def get(self, key):
        return self._table.read_row(key, row_filter=self._newest)

    def put(self, key, cells):
        self._table.mutate_row(key, _mutations(cells))

    def scan(self, start, stop):
        query = data.ReadRowsQuery(row_ranges=data.RowRange(start, stop), row_filter=self._newest)
        return self._table.read_rows_stream(query)

    def batch(self, rows):
        with self._table.mutations_batcher(flush_interval=None) as batcher:
            for key, cells in rows:
                batcher.append(data.RowMutationEntry(key, _mutations(cells)))

    def plain(self, row):
        return row.row_key, {f"{cell.family}:{cell.qualifier.decode()}": cell.value for cell in row.cells}


def _mutations(cells):
    return [data.SetCell(FAMILY, column[len(_FAMILY_PREFIX) :], value) for column, value in cells.items()]
