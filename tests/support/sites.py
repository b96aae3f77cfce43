"""Small real clusters that replicate to each other, shared by the whole session. Give each table a name of its own."""

from typing import NamedTuple

import grpc
import pytest

import tabletdb
from tabletdb.protocol.errors import error_from
from tabletdb.rpc.methods import METHODS
from tests.support.serve import Serve


class Site(NamedTuple):
    serve: Serve
    db: tabletdb.Client

    @property
    def address(self):
        return self.serve.address

    def run(self, *arguments, **options):
        return self.serve.run(*arguments, **options)


def full_name(table, kind="tables"):
    return f"projects/local/instances/local/{kind}/{table}"


def raw_call(channel, name, /, **fields):
    """One of our own unary methods, with nothing of the client's in between."""
    method = METHODS[name]
    request = method.request(**fields).SerializeToString()
    try:
        return method.response.FromString(channel.unary_unary(method.path)(request, 60))
    except grpc.RpcError as error:
        raise error_from(error.code().value[0], error.details()) from None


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
