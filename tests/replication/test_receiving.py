"""What a site makes of shipments that no healthy peer would send, and of deletes too long for one record."""

import grpc
import pyarrow as pa
import pytest

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.rpc.methods import METHODS
from tabletdb.storage import keys
from tabletdb.storage._edits import encode_edits

INVALID_ARGUMENT, FAILED_PRECONDITION = 3, 9


def cell(row):
    return keys.cell_key(keys.column_prefix(row, 1, b""), 0)


def entry(key, value=keys.PLAIN_VALUE + b"forged", history=None):
    described = history.SerializeToString() if history else b""
    return bytes([0, 0, len(described)]) + described + encode_edits([(key, value)])


def test_a_malformed_shipment_is_refused_and_the_link_goes_on(home, far):
    home.table.put("b", {"f:": "kept"})
    home.replicate_to(far)
    erasing_another_row = pb.RowHistory(erased=[pb.KeyRange(start=cell(b"a"), end=cell(b"c"))])
    with grpc.insecure_channel(far.address) as channel:

        def ask(name, request):
            return METHODS[name].response.FromString(
                channel.unary_unary(METHODS[name].path)(request.SerializeToString())
            )

        found = ask("Locate", pb.LocateRequest(table=f"projects/local/instances/local/tables/{far.name}"))

        def refusal(row=b"a", value=None, **fields):
            usual = {"link": found.table.replication.links[0].id, "rows": {"end": b"m"}, "through_us": 1 << 62}
            entries = {"entry_rows": [row], "entry_commits_us": [1 << 62], "entries": [value or entry(cell(row))]}
            request = pb.Shipment(**usual | entries | fields).SerializeToString()
            call = pb.Call(method=pb.Call.SHIP, tablet=found.tablets[0].tablet, request=request)
            return ask("Send", pb.Calls(calls=[call])).replies[0].error.code

        assert refusal(link=1) == FAILED_PRECONDITION
        assert {
            refusal(rows={"end": b"z"}),
            refusal(b"x"),
            refusal(b"", entry(cell(b"a"))),
            refusal(entry_rows=[]),
            refusal(has_more_parts=True),
            refusal(value=entry(cell(b"b"))),
            refusal(value=entry(keys.row_prefix(b"a"))),
            refusal(value=entry(cell(b"a"), b"\x07")),
            refusal(value=entry(cell(b"a"))[:-3]),
            refusal(value=entry(cell(b"a"), history=erasing_another_row)),
        } == {INVALID_ARGUMENT}
    home.table.put("c", {"f:": "later"})
    far.wait_for({"b": "kept", "c": "later"})


@pytest.mark.parametrize("two_way", [False, True])
def test_the_delete_of_a_row_with_many_megabytes_of_keys_follows(home, far, two_way):
    wide = "w" * 4000
    home.replicate_to(far, two_way=two_way)
    home.table.put_arrow(pa.table({"key": [wide], **{f"f:{number}": ["x"] for number in range(5000)}}))
    home.wait_to_equal(far)
    home.table.delete(wide)
    home.table.put(wide, {"f:7": "again"})
    home.wait_to_equal(far)
    assert [each.value for each in far.table.get(wide).cells()] == [b"again"]
