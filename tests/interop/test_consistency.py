"""Consistency tokens of a replicated table, through Google's admin client."""

import uuid

import grpc
import pytest
from google.api_core.exceptions import InvalidArgument
from google.cloud.bigtable_admin_v2 import BigtableTableAdminClient
from google.cloud.bigtable_admin_v2.services.bigtable_table_admin.transports import BigtableTableAdminGrpcTransport

from tests.support.pausing import pausing
from tests.support.serve import wait_until


class Tokens:
    def __init__(self, site, table):
        transport = BigtableTableAdminGrpcTransport(channel=grpc.insecure_channel(site.address))
        self.client = BigtableTableAdminClient(transport=transport)
        self._name = f"projects/local/instances/local/tables/{table}"

    def new(self):
        return self.client.generate_consistency_token(name=self._name).consistency_token

    def passes(self, token):
        return self.client.check_consistency(name=self._name, consistency_token=token).consistent


@pytest.fixture
def name(site_a, site_b):
    name = f"consistent-{uuid.uuid4().hex}"
    site_a.db.create_table(name, ["f"], splits=["m"])
    yield name
    for site in (site_a, site_b):
        site.db.drop_table(name, purge=True)


@pytest.mark.parametrize("two_way", [False, True])
def test_a_token_waits_for_a_paused_peer(site_a, site_b, name, two_way):
    site_a.db.replicate(name, site_b.address, two_way=two_way)
    tokens = Tokens(site_a, name)
    with tokens.client:
        with pausing(site_b.serve) as pause:
            pause()
            site_a.db.table(name).put("z", {"f:q": "1"})
            token = tokens.new()
            assert not tokens.passes(token)
        wait_until(lambda: tokens.passes(token))
        assert site_b.db.table(name).get("z")["f:q"] == b"1"
        with pytest.raises(InvalidArgument, match="consistency_token"):
            tokens.passes(token + "x")


def test_a_follower_waits_for_its_source_and_a_broken_link_never_passes(site_a, site_b, name):
    site_a.db.replicate(name, site_b.address)
    at_source, at_follower = Tokens(site_a, name), Tokens(site_b, name)
    with at_source.client, at_follower.client:
        site_a.db.table(name).put("z", {"f:q": "1"})
        token = at_follower.new()
        wait_until(lambda: at_follower.passes(token))
        assert site_b.db.table(name).get("z")["f:q"] == b"1"

        site_b.db.promote(name)
        assert at_follower.passes(at_follower.new())
        wait_until(lambda: site_a.db.replication(name)[0].state == "needs_copy")
        token = at_source.new()
        assert not at_source.passes(token)
        site_a.db.stop_replicating(name, site_b.address)
        assert at_source.passes(token)
