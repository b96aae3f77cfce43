"""What a token sees of a table's changes."""

import base64
import zlib
from datetime import UTC, datetime, timedelta

import pytest

from tabletdb import PermissionDenied, Unauthenticated
from tests.support.serve import wait_until


@pytest.fixture
def table(secured, table_id):
    yield secured.root.create_table(table_id, ["open", "closed"], splits=["m"], history=timedelta(days=1))
    secured.root.drop_table(table_id, purge=True)


def test_a_token_sees_only_its_families_and_labels(secured, table):
    # In both tablets, so that one is read through another server.
    for prefix in "az":
        with table.batch() as batch:
            batch.put(f"{prefix}-both", {"open:": "1", "closed:": "2"})
            batch.put(f"{prefix}-hidden-family", {"closed:": "3"})
            batch.put(f"{prefix}-hidden-label", {"open:": "4"}, visibility="audit")
            batch.put(f"{prefix}-staff", {"open:": "5"}, visibility="staff")
        table.delete(f"{prefix}-hidden-family")
        table.delete(f"{prefix}-hidden-label", "open")
        table.delete_rows(prefix=prefix)

    with secured.connect(secured.token(read=f"{table.name}:open", labels="staff")) as db:
        changes = list(stream := db.table(table.name).changes(until=datetime.now(UTC)))
    steps = [(change.key[2:], step) for change in changes for step in change.mutations]
    assert {step.family for _, step in steps} == {"open"}
    assert sorted((key, step.value or b"deleted") for key, step in steps) == sorted(
        2 * [(b"both", b"1"), (b"staff", b"5"), (b"both", b"deleted"), (b"staff", b"deleted")]
    )
    for token in [stream.token, *(change.token for change in changes)]:
        assert b"hidden" not in zlib.decompress(base64.urlsafe_b64decode(token[1:] + "=="))


def test_a_reader_needs_its_right_for_as_long_as_it_reads(secured, table):
    with secured.connect(secured.token(write=table.name)) as db, pytest.raises(PermissionDenied):
        db.table(table.name).changes()

    with secured.connect(secured.root.create_token(table.name, read=table.name)) as db:
        stream = db.table(table.name).changes()
        secured.root.revoke_token(table.name)
        table.put("a", {"open:": "after"})
        with pytest.raises(Unauthenticated):
            wait_until(stream.poll, 10)
