"""Bulk loads made call by call, from files built by hand."""

import grpc
from crc32c import crc32c

from tabletdb.protocol.errors import error_from
from tabletdb.rpc.methods import METHODS
from tabletdb.storage import keys
from tabletdb.storage._edits import encode_edits
from tabletdb.storage.load_files import HEADER


def file_of(rows, value=b"loaded", *, family=1, timestamp=-1, visibility=b""):
    """One cell for each row, in the order given."""
    cells = (keys.cell_key(keys.column_prefix(row, family, b""), timestamp, visibility) for row in rows)
    return HEADER + encode_edits((key, keys.PLAIN_VALUE + value) for key in cells)


class RawLoad:
    def __init__(self, channel, table, *, kind="tables", lease_seconds=0):
        self.channel = channel
        self.table = f"projects/local/instances/local/{kind}/{table}"
        self.id = self.call("BeginLoad", table=self.table, lease_seconds=lease_seconds).id
        self.table_id = self.call("GetTable", table=self.table).id

    def call(self, name, timeout=60, /, **fields):
        method = METHODS[name]
        request = method.request(**fields).SerializeToString()
        try:
            return method.response.FromString(self.channel.unary_unary(method.path)(request, timeout))
        except grpc.RpcError as error:
            raise error_from(error.code().value[0], error.details()) from None

    def upload(self, data, **fields):
        fields = {"table": self.table, "load": self.id, "table_id": self.table_id, "crc32c": crc32c(data)} | fields
        return self.call("UploadLoadFile", data=data, **fields).name

    def renew(self):
        return self.call("RenewLoad", table=self.table, load=self.id)

    def commit(self, *files, replace=False, timeout=60):
        self.call("CommitLoad", timeout, table=self.table, load=self.id, files=files, replace=replace)

    def abort(self):
        self.call("AbortLoad", table=self.table, load=self.id)
