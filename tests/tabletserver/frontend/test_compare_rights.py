"""`compare` sees of each table what its token for that cluster could read."""

from datetime import UTC, datetime, timedelta

import pytest

import tabletdb

THEN, AT_ONCE = datetime(2026, 1, 1, tzinfo=UTC), timedelta(0)


@pytest.fixture
def differing(db, secured, table_id):
    """Makes the secured cluster's table differ only in what is labelled or in the family g."""
    here, there = db.create_table(table_id, ["f"]), secured.root.create_table(table_id, ["f", "g"])
    for table in (here, there):
        table.put(b"both", {"f:q": b"v"}, timestamp=THEN)
    there.put(b"both", {"f:q": b"w"}, timestamp=THEN, visibility="secret")
    there.put(b"labelled", {"f:q": b"v"}, visibility="secret")
    there.put(b"other family", {"g:q": b"v"})
    yield lambda token: db.compare(table_id, secured.serve.address, token, secured.certs / "ca.pem", wait=AT_ONCE)
    db.drop_table(table_id, purge=True)
    secured.root.drop_table(table_id, purge=True)


def test_hidden_cells_and_families_are_not_compared(secured, differing, table_id):
    assert differing(secured.token(read=f"{table_id}:f")) == tabletdb.Comparison([], False, [], 1, 1, 0)
    assert differing(secured.token(read=f"{table_id}:f", labels="secret")).rows == [b"both", b"labelled"]
    assert differing(secured.token(read=table_id)).rows == [b"other family"]


def test_it_needs_the_right_to_read(secured, differing, table_id):
    for grants in ({"write": table_id}, {"read": "another"}):
        with pytest.raises(tabletdb.PermissionDenied, match=f"^peer {secured.serve.address}: "):
            differing(secured.token(**grants))


def test_the_peer_is_sent_its_own_token_and_never_ours(secured, differing, monkeypatch):
    monkeypatch.setenv("TABLETDB_TOKEN", secured.cluster_token)
    with pytest.raises(tabletdb.Unauthenticated, match="set TABLETDB_PEER_TOKEN"):
        differing(None)
    monkeypatch.setenv("TABLETDB_PEER_TOKEN", secured.cluster_token)
    assert differing(None).rows == [b"both", b"labelled", b"other family"]
