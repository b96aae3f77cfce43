"""Two sites with TLS and tokens: who may make and use a link, and where its secrets may appear."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import grpc
import pytest

import tabletdb
from tabletdb import FailedPrecondition, InvalidArgument, PermissionDenied
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.replication import token_name
from tests.support.cluster import Cluster
from tests.support.serve import run_tabletdb, wait_until
from tests.support.sites import full_name, raw_call

pytestmark = pytest.mark.slow


class Secured(NamedTuple):
    cluster: Cluster
    ca: Path
    db: tabletdb.Client
    admin: str

    def connect(self, token):
        return self.cluster.connect(token=token, ca=self.ca)

    def call(self, bearer, method, **fields):
        tls = grpc.ssl_channel_credentials(self.ca.read_bytes())
        credentials = grpc.composite_channel_credentials(tls, grpc.access_token_call_credentials(bearer))
        with grpc.secure_channel(self.cluster.address, credentials) as channel:
            return raw_call(channel, method, **fields)

    def link(self, table):
        return self.call(self.admin, "GetTable", table=full_name(table)).replication.links[0].id

    def files(self):
        return (path.read_bytes() for path in Path(self.cluster.store).rglob("*") if path.is_file())

    def secret_of(self, table):
        """As METADATA's log in our own store has it."""
        head = re.escape(pb.LinkSecret(link=self.link(table)).SerializeToString())
        return re.search(head + rb"..(tdb_[0-9a-f]{64})", b"".join(self.files()), re.DOTALL)[1].decode()


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with ExitStack() as stack:
        found = []
        for folder in map(tmp_path_factory.mktemp, "ab"):
            certs = folder / "certs"
            assert run_tabletdb("certs", certs).returncode == 0
            tls = ["--tls", certs]
            cluster = stack.enter_context(Cluster(folder, servers=1, master_arguments=tls, server_arguments=tls))
            root = (certs / "cluster.token").read_text().strip()
            db = stack.enter_context(cluster.connect(token=root, ca=certs / "ca.pem"))
            found.append(Secured(cluster, certs / "ca.pem", db, db.create_token("operator", admin="*")))
        yield found


@pytest.fixture(scope="module")
def linked(sites):
    """The table `t`, both ways, linked with a token that the peer has since revoked."""
    a, b = sites
    a.db.create_table("t", ["f"]).put("row", {"f:": "labelled"}, visibility="staff")
    once = b.db.create_token("once", admin="*")
    with a.connect(a.admin) as db:
        db.replicate("t", b.cluster.address, two_way=True, token=once, ca=b.ca)
    b.db.revoke_token("once")
    return once


def test_a_link_needs_admin_on_everything_at_both_sites(sites):
    a, b = sites
    a.db.create_table("refused", ["f"])
    narrow_here, narrow_there = (site.db.create_token("narrow", admin="refused") for site in sites)
    with a.connect(narrow_here) as db, pytest.raises(PermissionDenied, match=r"^token narrow .* admin on '\*'"):
        db.replicate("refused", b.cluster.address, token=b.admin, ca=b.ca)
    for token, ca, kind, reason in [
        (narrow_there, b.ca, PermissionDenied, r"the site at .* admin on '\*'"),
        (a.admin, b.ca, PermissionDenied, "the site at .* unknown or has been revoked"),
        (None, b.ca, PermissionDenied, "needs a token: set TABLETDB_PEER_TOKEN$"),
        (b.admin, a.ca, FailedPrecondition, "not from this CA"),
        (b.admin, None, FailedPrecondition, "TABLETDB_PEER_CA"),
    ]:
        with pytest.raises(kind, match=reason) as refusal:
            a.db.replicate("refused", b.cluster.address, token=token, ca=ca)
        assert "tdb_" not in str(refusal.value)
    assert "refused" not in b.db.tables()


def test_a_link_s_token_does_not_go_to_another_host_in_plain_text(sites, site_b):
    a, _ = sites
    a.db.create_table("plain", ["f"])
    # This name of our own peer does not count as loopback.
    with pytest.raises(PermissionDenied, match="in plain text"):
        a.db.replicate("plain", site_b.address.replace("127.0.0.1", "127.1"), two_way=True)
    assert "plain" not in site_b.db.tables()


def test_rows_pass_both_ways_and_no_secret_is_shown_logged_or_backed_up(sites, linked, tmp_path):
    a, b = sites
    assert b.db.table("t").get("row")["f:"] == b"labelled"
    b.db.table("t").put("back", {"f:": "from b"})
    wait_until(lambda: a.db.table("t").get("back"))
    for number, site in enumerate(sites):
        assert site.secret_of("t")
        assert not any(linked.encode() in data for data in site.files())
        site.db.backup("t", str(backup := tmp_path / str(number)))
        shown = [site.db.describe("t"), site.db.replication(), site.db.tokens(), site.db.tablets("t")]
        shown += [row["record:"] for row in site.db.table("METADATA").scan()]
        shown += [site.call(site.admin, "DescribeSite", table=full_name("t"))]
        shown += [daemon.log.read_text() for daemon in site.cluster.daemons]
        shown += [path.read_bytes() for path in backup.rglob("*") if path.is_file()]
        assert not re.search(r"tdb_[-\w]{20}", repr(shown))


def test_a_link_s_token_may_only_ship_over_its_link_and_no_other_token_may(sites, linked):
    a, b = sites
    peer, link, table = a.secret_of("t"), a.link("t"), full_name("t")
    b.db.create_table("other", ["f"])
    located = b.call(peer, "Locate", table=table)

    def code(token, method, request=b"", tablet=located.tablets[0].tablet):
        return (
            b.call(token, "Send", calls=[pb.Call(method=method, tablet=tablet, request=request)]).replies[0].error.code
        )

    ours, another = (pb.Shipment(link=each).SerializeToString() for each in (link, link ^ 1))
    assert code(peer, "SHIP", ours) == 0
    assert {
        code(peer, "SHIP", another),
        code(peer, "SHIP", ours + another),
        code(peer, "SHIP", ours, b.db.tablets("other")[0].id),
        code(b.admin, "SHIP", ours),
        *(code(peer, method) for method in ("MUTATE_ROWS", "DELETE_RANGE", "SAMPLE", "READ_CHANGES", "PROGRESS")),
    } == {PermissionDenied.code}
    b.call(peer, "FollowSchema", table=table, link=link)
    for token, method, fields in [
        *((b.admin, method, {"table": table, "link": link}) for method in ("FollowSchema", "EndLink")),
        *((peer, method, {"table": table, "link": link ^ 1}) for method in ("FollowSchema", "EndLink")),
        *((peer, method, {"table": table}) for method in ("GetTable", "Promote", "ListLinks", "DescribeSite")),
        (peer, "Locate", {"table": full_name("other")}),
    ]:
        with pytest.raises(PermissionDenied):
            b.call(token, method, **fields)
    with b.connect(peer) as db, pytest.raises(PermissionDenied):
        db.table("t").get("row")
    for name, right in ((token_name(1), "READ"), ("mine", "REPLICATE")):
        with pytest.raises(InvalidArgument, match="only `replicate` makes"):
            b.call(b.admin, "CreateToken", name=name, sha256=bytes(32), grants=[{"right": right, "table": table}])

    writer = b.db.create_token("writer", write="t:f")
    assert code(writer, "PROGRESS") == 0
    [seen] = b.call(writer, "GetTable", table=table).replication.links
    assert (seen.address, seen.cluster, list(seen.servers)) == (a.cluster.address, "", [])
    for token, known in ((writer, ["t"]), (b.db.create_token("stranger", admin="other"), [])):
        with b.connect(token) as db:
            assert [each.table for each in db.replication()] == known


def test_a_token_lasts_as_long_as_its_link_and_revoking_it_breaks_the_link(sites):
    a, b = sites
    a.db.create_table("brief", ["f"])
    a.db.replicate("brief", b.cluster.address, token=b.admin, ca=b.ca)
    b.db.revoke_token(token_name(b.link("brief")))
    assert b.db.replication("brief")[0].state == "needs_copy"
    a.db.replicate("brief", b.cluster.address, token=b.admin, ca=b.ca)
    name = token_name(b.link("brief"))
    assert a.db.stop_replicating("brief", b.cluster.address) is None
    assert name in [token.name for token in b.db.tokens()]
    b.db.promote("brief")
    b.db.stop_replicating("brief", a.cluster.address)
    assert name not in [token.name for token in b.db.tokens()]
