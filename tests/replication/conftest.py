from datetime import UTC, datetime

import pytest

from tabletdb import Family
from tests.support.serve import wait_until


class Replica:
    """One site's copy of a test's table."""

    def __init__(self, db, address, name):
        self.db, self.address, self.name, self.table = db, address, name, db.table(name)

    def replicate_to(self, peer, **options):
        self.db.replicate(self.name, peer.address, **options)

    def cells(self):
        rows = self.table.scan(versions="all")
        return {row.key: [(*cell[:4], cell.visibility) for cell in row.cells()] for row in rows}

    def values(self, column="f:"):
        return {row.key.decode(): row[column].decode() for row in self.table.scan(columns=column)}

    def wait_to_equal(self, *peers):
        wait_until(lambda: all(peer.cells() == self.cells() for peer in peers), 30)

    def wait_to_settle(self, *peers):
        """Until each has heard all that was written, which takes a heartbeat. They must then be equal."""
        now = datetime.now(UTC)

        def has_heard(site):
            links = [link for link in site.db.replication(self.name) if link.direction != "to"]
            return all(link.complete_through and link.complete_through >= now for link in links)

        wait_until(lambda: all(map(has_heard, (self, *peers))), 30)
        for peer in peers:
            assert peer.cells() == self.cells()

    def wait_for(self, values):
        wait_until(lambda: self.values() == values, 30)


def _replica(site, name):
    db = site.db
    yield Replica(db, site.address, name)
    if name in db.tables():
        for link in db.replication(name):
            db.stop_replicating(name, link.address)
        db.drop_table(name, purge=True)


@pytest.fixture
def home(site_a, table_id):
    families = {"f": Family(), "last": Family(max_versions=1), "sum": Family(aggregate="sum")}
    site_a.db.create_table(table_id, families, ["m"])
    yield from _replica(site_a, table_id)


@pytest.fixture
def far(site_b, table_id):
    yield from _replica(site_b, table_id)


@pytest.fixture
def third(site_c, table_id):
    yield from _replica(site_c, table_id)
