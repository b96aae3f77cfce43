import uuid
from contextlib import contextmanager

import grpc
import pytest

import tabletdb
from tests.interop.raw import Api
from tests.support.serve import Serve, run_tabletdb


class Secured:
    """`serve --tls` with two tablet servers, and ways to call it with any token."""

    def __init__(self, serve, certs):
        self.serve = serve
        self.certs = certs
        self.cluster_token = (certs / "cluster.token").read_text().strip()
        self.root = self.connect(self.cluster_token)

    def connect(self, token, **options):
        return tabletdb.connect(self.serve.address, token=token, ca=self.certs / "ca.pem", **options)

    def token(self, **grants):
        return self.root.create_token(uuid.uuid4().hex, **grants)

    def channel(self, address=None, token=None):
        credentials = grpc.ssl_channel_credentials((self.certs / "ca.pem").read_bytes())
        if token:
            credentials = grpc.composite_channel_credentials(credentials, grpc.access_token_call_credentials(token))
        # With a fixed window, a stream that is not read stays near its start.
        return grpc.secure_channel(address or self.serve.address, credentials, [("grpc.http2.bdp_probe", 0)])

    @contextmanager
    def api(self, token, table_id, address=None):
        """Google's services, aimed at one table."""
        with self.channel(address, token) as channel:
            api = Api(address or self.serve.address, "projects/local/instances/local", channel)
            api.table = f"{api.instance}/tables/{table_id}"
            yield api


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    assert run_tabletdb("certs", folder / "certs").returncode == 0
    with Serve(folder / "data", "--servers", "2", "--tls", folder / "certs") as serve:
        secured = Secured(serve, folder / "certs")
        with secured.root:
            yield secured
