"""The HTTP ports of a cluster that has TLS and tokens."""

import base64
import ssl
from http.client import HTTPException

import pytest

from tests.monitoring.web import Web
from tests.support.cluster import Cluster
from tests.support.serve import run_tabletdb, wait_until

PAGES = ["/", "/status.json", "/page/polling.js", "/status.css"]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def basic(token):
    return {"Authorization": "Basic " + base64.b64encode(f"anyone:{token}".encode()).decode()}


def test_each_path_needs_its_token_and_none_is_logged(tmp_path):
    certs = tmp_path / "certs"
    assert run_tabletdb("certs", certs).returncode == 0
    root, tls = (certs / "cluster.token").read_text().strip(), ssl.create_default_context(cafile=certs / "ca.pem")
    secured = ["--tls", certs]
    with (
        Cluster(tmp_path, servers=1, master_arguments=secured, server_arguments=secured) as cluster,
        cluster.connect(token=root, ca=certs / "ca.pem") as db,
    ):
        standby = Web.of(cluster.add("master"), tls)
        master, server = Web.of(cluster.masters[0], tls), Web.of(cluster.servers[0], tls)
        admin, reader = db.create_token("admin", admin=["*"]), db.create_token("reader", read=["*"], admin=["t"])
        assert master.url.startswith("https://")
        with pytest.raises((OSError, HTTPException)):
            Web(master.url).get("/healthz")

        def statuses(web, paths, **headers):
            return {web.get(path, **headers).status for path in paths}

        for web in (master, server):
            assert statuses(web, ["/healthz", "/readyz"]) == {200}
            for wrong in ({}, bearer("wrong"), basic("wrong"), basic(""), {"Authorization": "Basic \xff="}):
                assert statuses(web, ["/metrics", "/other", *PAGES], **wrong) == {401}
            for right in (bearer(reader), basic(reader), bearer(root)):
                assert statuses(web, ["/metrics"], **right) == {200}
        assert master.get("/").headers["WWW-Authenticate"].startswith("Basic ")
        assert statuses(master, PAGES, **bearer(reader)) == {403}
        assert statuses(master, PAGES, **basic(reader)) == {401}
        assert statuses(master, PAGES, **bearer(admin)) == statuses(master, PAGES, **basic(admin)) == {200}

        assert statuses(standby, ["/", "/metrics"]) == {401}
        assert statuses(standby, ["/", "/metrics"], **bearer(root)) == {200}
        assert standby.get("/", **basic(admin)).text.startswith("standing by")

        db.revoke_token("admin")
        assert statuses(master, PAGES, **bearer(admin)) == {401}
        wait_until(lambda: statuses(server, ["/metrics"], **bearer(admin)) == {401})
        logs = "".join(daemon.log.read_text() for daemon in cluster.daemons)
        assert not any(secret in logs for secret in (root, admin, reader, "Traceback"))
