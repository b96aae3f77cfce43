"""Small real clusters that replicate to each other, shared by the whole session. Give each table a name of its own."""

from typing import NamedTuple

import pytest

import tabletdb
from tests.support.serve import Serve


class Site(NamedTuple):
    serve: Serve
    db: tabletdb.Client

    @property
    def address(self):
        return self.serve.address

    def run(self, *arguments, **options):
        return self.serve.run(*arguments, **options)


def _site():
    with Serve(None, "--servers", "1") as serve, tabletdb.connect(serve.address) as db:
        yield Site(serve, db)


@pytest.fixture(scope="session")
def site_a(server, db):
    """The session's usual cluster, which has two tablet servers."""
    return Site(server, db)


@pytest.fixture(scope="session")
def site_b():
    yield from _site()


@pytest.fixture(scope="session")
def site_c():
    yield from _site()
