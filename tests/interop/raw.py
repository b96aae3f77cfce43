"""Google's services called with bare messages, so that no client library tidies a request or retries it."""

import grpc
import pytest
from google.longrunning import operations_pb2
from google.protobuf.empty_pb2 import Empty

from tabletdb.protocol.bigtable import admin, v2
from tests.tabletserver.read.tablet import rows_in

DATA = "google.bigtable.v2.Bigtable"
TABLES = "google.bigtable.admin.v2.BigtableTableAdmin"
INSTANCES = "google.bigtable.admin.v2.BigtableInstanceAdmin"
Code = grpc.StatusCode


class Api:
    """One instance, through one address."""

    def __init__(self, address, instance, channel=None):
        self.channel = channel or grpc.insecure_channel(address)
        self.address, self.instance = address, instance
        self.table = f"{instance}/tables/t"

    def send(self, service, method, request):
        return list(self.channel.unary_stream(f"/{service}/{method}")(request, timeout=60))

    def codes(self, service, method, requests):
        """The status codes that these requests end with."""
        codes = set()
        for request in requests:
            try:
                self.send(service, method, request)
                codes.add(Code.OK)
            except grpc.RpcError as error:
                codes.add(error.code() if error.code() != Code.UNKNOWN else error.details())
        return codes

    def unbuffered_channel(self):
        return grpc.insecure_channel(self.address, [("grpc.http2.bdp_probe", 0)])

    def data(self, method, **fields):
        request = getattr(v2, f"{method}Request")(**{"table_name": self.table, **fields})
        responses = self.send(DATA, method, request.SerializeToString())
        return [getattr(v2, f"{method}Response").FromString(response) for response in responses]

    def admin(self, method, response=Empty, service=TABLES, **fields):
        [answer] = self.send(service, method, getattr(admin, f"{method}Request")(**fields).SerializeToString())
        return response.FromString(answer)

    def operation(self, method, response, service=TABLES, **fields):
        operation = self.admin(method, operations_pb2.Operation, service, **fields)
        result = response()
        assert operation.done and operation.response.Unpack(result)
        return result

    def create(self, families=None, splits=(), table_id="t", **table):
        return self.admin(
            "CreateTable",
            admin.Table,
            parent=self.instance,
            table_id=table_id,
            table={"column_families": families or {"f": {}}, **table},
            initial_splits=[{"key": key} for key in splits],
        )

    def modify(self, *modifications):
        return self.admin("ModifyColumnFamilies", admin.Table, name=self.table, modifications=modifications)

    def mutate(self, row, *mutations, **fields):
        self.data("MutateRow", row_key=row, mutations=mutations, **fields)

    def bulk(self, entries):
        """Each entry's status code."""
        responses = self.data("MutateRows", entries=[{"row_key": row, "mutations": m} for row, m in entries])
        outcomes = [entry for response in responses for entry in response.entries]
        assert sorted(entry.index for entry in outcomes) == list(range(len(entries)))
        assert all(entry.HasField("status") for entry in outcomes)
        return [entry.status.code for entry in sorted(outcomes, key=lambda entry: entry.index)]

    def rows(self, **fields):
        return rows_in(self.data("ReadRows", **fields))

    def keys(self, **fields):
        return [key for key, _ in self.rows(**fields)]

    def cells(self, row, **fields):
        return [cell[:4] for _, cells in self.rows(rows={"row_keys": [row]}, **fields) for cell in cells]


def put(value=b"v", timestamp=0, qualifier=b"q", family="f"):
    cell = {"family_name": family, "column_qualifier": qualifier, "timestamp_micros": timestamp, "value": value}
    return {"set_cell": cell}


def refused(code, text=""):
    return pytest.raises(grpc.RpcError, check=lambda error: error.code() == code and text in error.details())
