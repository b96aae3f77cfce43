"""The compiled readers of requests must see what protobuf sees, since rights are checked on that."""

import contextlib

from google.protobuf.message import DecodeError

from tabletdb.client._encode import encode_get
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.rpc._divide import as_batch
from tabletdb.tabletserver.read._request import read_fields
from tests.support.fuzz import ROUNDS, mutants

NEWEST = v2.RowFilter(cells_per_column_limit_filter=1)
READS = [
    v2.ReadRowsRequest(table_name="t", rows={"row_keys": [b"a", b"b"]}, filter=NEWEST, rows_limit=-5),
    v2.ReadRowsRequest(rows={"row_ranges": [{"start_key_open": b"c"}]}, filter={"sink": True}, reversed=True),
]
WRITES = [
    v2.MutateRowRequest(table_name="t", row_key=b"a", mutations=[{"set_cell": {"family_name": "f", "value": b"v"}}]),
    v2.MutateRowRequest(row_key=b"b", mutations=[{"delete_from_row": {}}], idempotency={"token": b"12345678"}),
]


def variants(requests):
    """With two that are joined, in which every field is given twice."""
    first, second = (request.SerializeToString() for request in requests)
    return [first, second, first + second, *mutants(first, second, first + second)]


def test_a_read_has_the_fields_that_protobuf_finds():
    compared = 0
    for data in variants(READS):
        with contextlib.suppress(DecodeError, ValueError):
            (keys, ranges, row_filter, *rest), parsed = read_fields(data), v2.ReadRowsRequest.FromString(data)
            assert (keys, rest) == (parsed.rows.row_keys, [parsed.rows_limit, parsed.reversed])
            assert [*map(v2.RowRange.FromString, ranges)] == list(parsed.rows.row_ranges)
            assert v2.RowFilter.FromString(row_filter) == parsed.filter
            compared += 1
    assert compared > ROUNDS // 20


def test_a_write_becomes_the_entry_that_protobuf_would_make():
    compared = 0
    for data in variants(WRITES):
        with contextlib.suppress(DecodeError, InvalidArgument):
            batch, parsed = as_batch(data), v2.MutateRowRequest.FromString(data)
            [entry] = v2.MutateRowsRequest.FromString(batch).entries
            assert (entry.row_key, entry.mutations) == (parsed.row_key, parsed.mutations)
            assert entry.idempotency == parsed.idempotency
            compared += 1
    assert compared > ROUNDS // 20


def test_a_get_is_encoded_as_protobuf_would():
    for key in (b"a", bytes(126), bytes(4096)):
        expected = v2.ReadRowsRequest(rows={"row_keys": [key]}, filter=NEWEST)
        assert encode_get(key, NEWEST.SerializeToString()) == expected.SerializeToString()
