"""A write that is sent again takes effect once, whatever has become of its tablet."""

import asyncio
import os
from types import SimpleNamespace

import grpc
import pytest

import tabletdb
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import NotServed
from tabletdb.protocol.ranges import RowRange
from tabletdb.storage.tablet.data import TabletData
from tabletdb.storage.tablet.tablet import Tablet
from tests.support.serve import wait_until


def replies_to(calls, address):
    with grpc.insecure_channel(address) as channel:
        return pb.Replies.FromString(channel.unary_unary("/tabletdb.v2.Data/Send")(calls.SerializeToString())).replies


def send(db, table, row, method, request, write):
    def attempt():
        tablet = [tablet for tablet in db.tablets(table) if tablet.start <= row][-1]
        call = pb.Call(method=method, tablet=tablet.id, request=request.SerializeToString(), write=write)
        [reply] = replies_to(pb.Calls(calls=[call]), tablet.server)
        return reply.error.code != NotServed.code and [reply]

    return wait_until(attempt)[0]


def puts(*rows):
    cell = {"set_cell": {"family_name": "f", "timestamp_micros": -1}}
    return v2.MutateRowsRequest(entries=[{"row_key": row, "mutations": [cell]} for row in rows])


@pytest.fixture
def client():
    return os.urandom(16)


def test_an_increment_is_remembered_through_a_split_a_move_and_a_merge(db, table_id, client):
    table = db.create_table(table_id, ["f"])
    request = v2.ReadModifyWriteRowRequest(row_key=b"x", rules=[{"family_name": "f", "increment_amount": 5}])
    arguments = db, table_id, b"x", pb.Call.READ_MODIFY_WRITE_ROW, request, pb.WriteId(client=client, number=1)
    first = send(*arguments)
    db.split(table_id, "m")
    assert send(*arguments) == first
    for server in db.servers():
        db.move(table_id, "x", server.address)
        assert send(*arguments) == first
    db.merge(table_id, "m")
    assert send(*arguments) == first
    assert table.get("x").counter("f:") == 5


def test_parts_of_a_batch_that_meet_again_in_a_merged_tablet_each_apply_once(db, table_id, client):
    table = db.create_table(table_id, ["f"], ["m"])
    lower, upper, whole = (pb.WriteId(client=client, number=1, entries=bits) for bits in (b"\x01", b"\x02", b""))
    send(db, table_id, b"a", pb.Call.MUTATE_ROWS, puts(b"a"), lower)
    db.merge(table_id, "m")
    send(db, table_id, b"z", pb.Call.MUTATE_ROWS, puts(b"z"), upper)
    send(db, table_id, b"a", pb.Call.MUTATE_ROWS, puts(b"a", b"z"), whole)
    assert [(row.key, len(row.cells())) for row in table.scan(versions="all")] == [(b"a", 1), (b"z", 1)]


def test_entries_that_are_each_sent_twice_at_once_apply_once(db, table_id, client):
    table, rows = db.create_table(table_id, ["f"]), [b"%d" % number for number in range(8)]
    db.move(table_id, "", db.tablets(table_id)[0].server)  # Pins it.
    [tablet], message = db.tablets(table_id), pb.Calls()
    for place in 2 * [*range(len(rows))]:
        write = pb.WriteId(client=client, number=1, entries=bytes([1 << place]))
        request = puts(rows[place]).SerializeToString()
        message.calls.add(method=pb.Call.MUTATE_ROWS, tablet=tablet.id, request=request, write=write)
    assert list(replies_to(message, tablet.server)) == [pb.Reply()] * 16
    assert [(row.key, len(row.cells())) for row in table.scan(versions="all")] == [(row, 1) for row in rows]


@pytest.mark.parametrize(
    ("number", "entries", "waits"),
    [(1, b"", True), (1, b"\x01", True), (1, b"\x06", True), (1, b"\x08", False), (2, b"", False)],
)
def test_a_resend_waits_for_the_sync_of_its_own_entries_alone(number, entries, waits):
    async def main():
        log = SimpleNamespace(unsettled_segment=0, append=lambda *_: None)
        tablet = Tablet(1, 1, RowRange(), TabletData(None, None, None), None, log)
        for pending in (b"\x01", b"\x02"):
            tablet.submit(pb.RecordHead(write={"client": b"c", "number": 1}, outcome={"entries": pending}), b"", set())
        resend = asyncio.create_task(tablet.settle_write(pb.WriteId(client=b"c", number=number, entries=entries)))
        await asyncio.sleep(0)
        return not resend.done()

    assert asyncio.run(main()) == waits


def test_a_late_copy_of_a_condition_that_failed_does_not_succeed(db, table_id, client):
    table = db.create_table(table_id, ["f"])
    request = v2.CheckAndMutateRowRequest(row_key=b"x", true_mutations=[{"delete_from_row": {}}])
    arguments = db, table_id, b"x", pb.Call.CHECK_AND_MUTATE_ROW, request, pb.WriteId(client=client, number=1)
    assert not v2.CheckAndMutateRowResponse.FromString(send(*arguments).response).predicate_matched
    table.put("x", {"f:": "kept"})
    send(*arguments)
    send(db, table_id, b"y", pb.Call.MUTATE_ROWS, puts(b"y"), pb.WriteId(client=client, number=2, finished_below=2))
    assert send(*arguments).error.code == tabletdb.FailedPrecondition.code
    assert table.get("x")["f:"] == b"kept"


def test_puts_to_one_column_never_share_a_server_timestamp(db, table_id):
    table = db.create_table(table_id, ["f"])
    for round_number, server in enumerate(db.servers()):
        db.move(table_id, "", server.address)
        with table.batch() as batch:
            for number in range(500):
                batch.put("x", {"f:": str(500 * round_number + number)})
    assert [int(version.value) for version in table.get("x", versions="all").versions("f:")] == [*range(999, -1, -1)]


def test_an_entry_that_failed_fails_again_when_it_could_succeed(db, table_id, client):
    table, request = db.create_table(table_id, ["g"]), puts(b"a", b"z")
    request.entries[0].mutations[0].set_cell.family_name = "g"
    first = send(db, table_id, b"a", pb.Call.MUTATE_ROWS, request, pb.WriteId(client=client, number=1))
    assert [(failure.index, failure.error.code) for failure in first.failures] == [(1, tabletdb.NotFound.code)]
    db.alter_table(table_id, add=["f"])
    assert send(db, table_id, b"a", pb.Call.MUTATE_ROWS, request, pb.WriteId(client=client, number=1)) == first
    db.split(table_id, "m")
    alone = send(
        db, table_id, b"z", pb.Call.MUTATE_ROWS, puts(b"z"), pb.WriteId(client=client, number=1, entries=b"\2")
    )
    assert [(failure.index, failure.error) for failure in alone.failures] == [(0, first.failures[0].error)]
    assert [row.key for row in table.scan()] == [b"a"]


def test_a_long_append_is_answered_again_from_the_cell_or_said_to_be_applied(db, table_id, client):
    table = db.create_table(table_id, ["f"], max_versions=1)
    table.put("x", {"f:long": os.urandom(100_000)})
    rules = [
        {"family_name": "f", "column_qualifier": b"n", "increment_amount": 1},
        {"family_name": "f", "column_qualifier": b"long", "append_value": b"+"},
    ]
    request = v2.ReadModifyWriteRowRequest(row_key=b"x", rules=rules)
    arguments = db, table_id, b"x", pb.Call.READ_MODIFY_WRITE_ROW, request, pb.WriteId(client=client, number=1)
    first = send(*arguments)
    assert len(first.response) > 100_000 and send(*arguments) == first
    table.append("x", "f:long", "later")
    table.increment("x", "f:n")
    db.compact(table_id)
    db.split(table_id, "m")
    assert send(*arguments) == first
    table.put("x", {"f:long": "replaced"})
    error = send(*arguments).error
    assert error.settled and "was applied once" in error.message
    assert dict(table.get("x")) == {"f:long": b"replaced", "f:n": tabletdb.counter(2)}
