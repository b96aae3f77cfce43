"""What a bulk load asks of its token."""

import contextlib

import pytest

from tabletdb.protocol.errors import InvalidArgument, NotFound, PermissionDenied, Unauthenticated
from tests.support.raw_loads import RawLoad, file_of


@pytest.fixture
def table(secured, table_id):
    yield secured.root.create_table(table_id, ["f", "g"])
    secured.root.drop_table(table_id)


@pytest.fixture
def begin(secured, table, table_id):
    with contextlib.ExitStack() as channels:
        yield lambda token: RawLoad(channels.enter_context(secured.channel(token=token)), table_id)


def rows(table):
    return [row.key for row in table.scan()]


def test_a_load_needs_write_on_its_families_and_labels_for_its_visibilities(secured, begin, table, table_id):
    with pytest.raises(PermissionDenied, match="needs write on table"):
        begin(secured.token(read=[table_id]))
    load = begin(secured.token(write=[f"{table_id}:f"], labels=["staff"]))
    with pytest.raises(PermissionDenied, match="write on family 'g'"):
        load.upload(file_of([b"a"], family=2))
    with pytest.raises(PermissionDenied, match="do not satisfy the visibility 'staff&eu'"):
        load.upload(file_of([b"a"], visibility=b"staff&eu"))
    load.commit(load.upload(file_of([b"a"], visibility=b"staff|eu")))
    assert rows(table) == [b"a"]
    with secured.connect(secured.token(read=[table_id])) as db:
        assert not rows(db.table(table_id))


def test_a_load_belongs_to_the_token_that_began_it(secured, begin, table, table_id):
    load, other = begin(secured.token(write=[table_id])), begin(secured.token(admin=["*"]))
    name = load.upload(file_of([b"a"]))
    with pytest.raises(InvalidArgument, match="was uploaded to load"):
        other.commit(name)
    other.id = load.id
    for attempt in (other.renew, other.abort, lambda: other.commit(name), lambda: other.upload(file_of([b"b"]))):
        with pytest.raises(PermissionDenied, match="another token"):
            attempt()
    load.commit(name)
    assert rows(table) == [b"a"]


def test_a_revoked_token_cannot_commit(secured, begin, table, table_id):
    load = begin(secured.root.create_token(table_id, write=[table_id]))
    name = load.upload(file_of([b"a"]))
    secured.root.revoke_token(table_id)
    with pytest.raises(Unauthenticated):
        load.commit(name)
    assert not rows(table)


def test_replacing_needs_the_whole_table_and_leaves_what_the_token_cannot_see(secured, begin, table, table_id):
    for row, visibility in ((b"open", ""), (b"seen", "staff"), (b"unseen", "audit")):
        table.put(row, {"g:": b""}, visibility=visibility)
    for grants in ({"write": [table_id]}, {"read": [table_id], "write": [f"{table_id}:f"]}):
        with pytest.raises(PermissionDenied, match="on all of table"):
            begin(secured.token(**grants)).commit(replace=True)
    whole = {"read": [table_id], "write": [table_id]}
    for token, left in (
        (secured.token(**whole), [b"seen", b"unseen"]),
        (secured.token(**whole, labels=["staff"]), [b"unseen"]),
        (secured.cluster_token, []),
    ):
        begin(token).commit(replace=True)
        assert rows(table) == left


def test_a_missing_table_tells_nothing_of_others(secured, table, table_id):
    with secured.channel(token=secured.token(write=["*"])) as channel, pytest.raises(NotFound) as refusal:
        RawLoad(channel, table_id).call("BeginLoad", table=f"projects/other/instances/local/tables/{table_id}")
    assert "there is one" not in str(refusal.value)
