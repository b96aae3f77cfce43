"""A cell does not exist for a token that lacks its label.

Each attempt is made on twin tables, of which one also has hidden cells. The token must get the same answers from both
and leave them looking the same, and the hidden cells must stay as they were.
"""

import uuid
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from google.protobuf import descriptor_pool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

import tabletdb
from tabletdb import Family, Mutation, filters
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.ranges import RowRange
from tests.interop.raw import DATA, TABLES, Code, refused
from tests.tabletserver.frontend.label_attempts import (
    ATTEMPTS,
    COPIES,
    FILTERS,
    HELD,
    HIDDEN,
    MIXED,
    READS,
    ROWS,
    SHOWN,
    WRITES,
    Twin,
    at,
    contents,
    fill,
    hidden_in,
)

# These neither give nor change a cell, or else act on a whole table and need admin.
WITHOUT_CELLS = {
    *("Locate", "CreateView", "ListViews", "DropView", "PingAndWarm"),
    *("CreateTable", "GetTable", "ListTables", "AlterTable", "UpdateTable", "ModifyColumnFamilies", "DropTable"),
    *("DeleteTable", "GenerateConsistencyToken", "CheckConsistency", "ListTablets", "ListServers", "Move", "Repair"),
    *("Balance", "Drain", "Verify", "CreateToken", "ListTokens", "RevokeToken"),
    *("GetBackup", "ListBackups", "UpdateBackup", "DeleteBackup"),
    *("GetAuthorizedView", "ListAuthorizedViews", "UpdateAuthorizedView", "DeleteAuthorizedView"),
    *("RenewLoad", "AbortLoad", "ListDroppedTables", "GenerateInitialChangeStreamPartitions"),
    *("Replicate", "StopReplicating", "ProbeSite", "DescribeSite", "CreateReplica", "FollowSchema", "EndLink"),
    *("TellPeer", "ListLinks", "Promote", "PROGRESS", "ListBusyTablets"),
}
TESTED_APART = {"SHIP", "SAMPLE", "DIGEST", "READ_CHANGES", "FOLLOW", "Follow", "ReadChangeStream"}


@pytest.fixture(scope="module")
def token(secured):
    """Admin gives no labels."""
    return secured.token(admin=["*"], labels=HELD)


def make_twins(secured, token, **options):
    families = {
        "f": Family(),
        "g": Family(group="apart"),
        "one": Family(max_versions=1),
        "sum": Family(aggregate="sum"),
    }
    with ExitStack() as stack:
        db, twins = stack.enter_context(secured.connect(token)), []
        for with_hidden in (False, True):
            name = f"t{uuid.uuid4().hex[:12]}"
            fill(secured.root.create_table(name, families, ["m"], **options), with_hidden)
            stack.callback(secured.root.drop_table, name, purge=True)
            twins.append(Twin(name, db, db.table(name), stack.enter_context(secured.api(token, name))))
        yield twins


@pytest.fixture(scope="module")
def shared_twins(secured, token):
    yield from make_twins(secured, token)


@pytest.fixture
def twins(secured, token):
    yield from make_twins(secured, token)


@pytest.fixture
def twins_with_history(secured, token):
    yield from make_twins(secured, token, history=timedelta(hours=1))


def test_every_method_and_every_kind_of_filter_is_tried(secured):
    with secured.channel(token=secured.cluster_token) as channel:
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        services = [pool.FindServiceByName(name) for name in (DATA, TABLES)]
    # No token may call these two.
    services += [each for name, each in pb.DESCRIPTOR.services_by_name.items() if name not in ("Control", "Master")]
    methods = {method.name for service in services for method in service.methods} | set(pb.Call.Method.keys())
    copying = {method for each in COPIES.values() for method in each}
    assert methods - WITHOUT_CELLS == {*ATTEMPTS, *copying, *TESTED_APART}
    kinds = {field.name for field in v2.RowFilter.DESCRIPTOR.fields}
    assert {each.message.WhichOneof("filter") for each in FILTERS} == kinds


@pytest.mark.parametrize("read", READS)
def test_a_read_answers_as_if_hidden_cells_were_not_there(shared_twins, read):
    plain, mixed = shared_twins
    assert read(mixed) == read(plain)


@pytest.mark.parametrize("write", WRITES)
def test_a_write_acts_as_if_hidden_cells_were_not_there_and_leaves_them(secured, twins, write):
    plain, mixed = twins
    hidden = hidden_in(secured.root.table(mixed.name))
    assert write(mixed) == write(plain)
    assert contents(mixed.table) == contents(plain.table)
    assert hidden_in(secured.root.table(mixed.name)) == hidden != []


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_keeps_the_cells_that_its_maker_cannot_see_and_their_labels(secured, twins, copy, tmp_path):
    plain, mixed = twins
    copy(mixed, tmp_path)
    assert contents(mixed.db.table(f"copy{mixed.name}")) == contents(plain.table)
    assert contents(secured.root.table(f"copy{mixed.name}")) == contents(secured.root.table(mixed.name))


def test_changes_come_as_if_hidden_cells_were_not_there(twins_with_history):
    def changes(twin):
        until = datetime.now(UTC)
        ours = [(each.key, each.mutations) for each in twin.table.changes(until=until) if not each.is_collected]
        start = min(each.committed for each in twin.table.changes(until=until))
        responses = twin.api.data(
            "ReadChangeStream", partition={"row_range": {"end_key_open": b"m"}}, start_time=start, end_time=until
        )
        assert not any(b"hidden" in response.SerializeToString() for response in responses)
        googles = [each.data_change for each in responses if each.data_change.type_ == each.data_change.USER]
        return sorted(ours, key=lambda each: each[0]), sorted(each.row_key for each in googles)

    plain, mixed = twins_with_history
    assert changes(mixed) == changes(plain) != ([], [])


def test_each_token_sees_what_its_labels_satisfy(secured, shared_twins):
    name = shared_twins[1].name
    for labels, seen in [([], {""}), (["secret"], {"", "secret"}), (["staff", "secret"], {"", SHOWN, *HIDDEN})]:
        with secured.connect(secured.token(read=[name], labels=labels)) as db:
            assert {cell[-1] for cell in contents(db.table(name))} == seen


def test_a_token_cannot_write_what_it_could_not_read(secured, shared_twins):
    _, _, table, api = mixed = shared_twins[1]
    before = contents(secured.root.table(mixed.name))
    secret = Mutation().put({"f:new": ""}).put({"f:q": "forged"}, timestamp=at(2), visibility="staff&secret")
    data = pa.table({"key": ROWS, "f:q": ["forged"] * 4})
    for write in (
        lambda: table.put("a", {"f:q": "forged"}, visibility="secret"),
        lambda: table.mutate("x", secret),
        lambda: table.add("a", "sum:q", 1, timestamp=at(2), visibility="secret"),
        lambda: table.check_and_mutate("a", filters.pass_all(), secret),
        lambda: table.put_arrow(data, visibility="secret"),
        lambda: table.load(data, visibility="secret"),
    ):
        with pytest.raises(tabletdb.TabletDBError, match="labels do not satisfy"):
            write()
    for row in MIXED:
        with refused(Code.PERMISSION_DENIED, "labels do not satisfy"):
            api.mutate(row, *secret.steps)
    assert contents(secured.root.table(mixed.name)) == before


@pytest.mark.parametrize(
    "delete", [lambda table: table.delete("wide"), lambda table: table.truncate()], ids=["row", "range"]
)
def test_deleting_a_row_too_large_to_list_leaves_its_hidden_cells(secured, token, table_id, delete):
    table = secured.root.create_table(table_id, ["f"])
    table.put("wide", {f"f:{number:05}{'.' * 200}": "" for number in range(45_000)})
    table.put("wide", {f"f:{number:05}": "hidden" for number in range(0, 50_000, 1000)}, visibility="secret")
    with secured.connect(token) as db:
        delete(db.table(table_id))
    assert [cell.value for cell in table.get("wide").cells()] == [b"hidden"] * 50


def test_samples_and_a_scans_progress_name_no_hidden_row(secured, token, table_id):
    table = secured.root.create_table(table_id, ["f"])
    keys = [f"hidden{number}" for number in range(200_000)]
    table.put_arrow(pa.table({"key": keys, "f:": pa.repeat("", len(keys))}), visibility="secret")
    table.put("z", {"f:": "shown"})
    assert table.sample(RowRange(), 10).keys
    with secured.connect(token) as db, secured.api(token, table_id) as api:
        assert db.table(table_id).sample(RowRange(), 10).keys == []
        [tablet] = db.tablets(table_id)
        answers = [response.SerializeToString() for response in api.data("ReadRows")]
    with secured.channel(tablet.server, token) as channel:
        answers += channel.unary_stream("/tabletdb.v2.Data/Read")(pb.Call(tablet=tablet.id).SerializeToString())
    assert b"shown" in b"".join(answers) and b"hidden" not in b"".join(answers)
