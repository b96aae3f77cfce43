import json
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from tabletdb import FailedPrecondition, InvalidArgument
from tabletdb.tools.daemons.authority import issue
from tests.support.serve import Serve, run_tabletdb


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def verify(folder, name):
    ca, server = (x509.load_pem_x509_certificate((folder / file).read_bytes()) for file in ("ca.pem", "server.pem"))
    PolicyBuilder().store(Store([ca])).build_server_verifier(name).verify(server, [])


def test_renewal_keeps_the_authority_and_the_hosts(tmp_path):
    folder = tmp_path / "certs"
    issue(folder, ["DB1.example.org"])
    first = contents(folder)
    issue(folder, ["192.0.2.7"])
    assert {name for name, data in contents(folder).items() if data != first[name]} == {"server.pem", "server.key"}
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o600} and len(first) == 5
    assert folder.stat().st_mode & 0o777 == 0o700
    for name in (x509.DNSName("db1.example.org"), x509.DNSName("localhost"), x509.IPAddress(ip_address("192.0.2.7"))):
        verify(folder, name)
    with pytest.raises(VerificationError):
        verify(folder, x509.DNSName("db2.example.org"))


def test_refusals_change_nothing(tmp_path):
    issue(tmp_path, [])
    (tmp_path / "ca.key").unlink()
    before = contents(tmp_path)
    with pytest.raises(FailedPrecondition, match=r"no ca\.key"):
        issue(tmp_path, [])
    for host in ("db1:8086", "a,b", "", "é.example"):
        with pytest.raises(InvalidArgument, match="without a port"):
            issue(tmp_path, [host])
    assert contents(tmp_path) == before


def test_tokens_on_a_secured_serve(tmp_path):
    certs = tmp_path / "certs"
    assert f"serve --tls {certs}" in run_tabletdb("certs", certs).stdout
    with Serve(None, "--tls", certs) as server:
        root = ["--ca", certs / "ca.pem", "--token-file", certs / "cluster.token"]
        labels = ["--label", "eu", "--label", "night shift"]
        created = server.run("token", "create", "reader", "--read", "t:f", "--read", "u/v", *labels, *root)
        assert created.stdout.startswith("tdb_") and created.stderr == ""
        (tmp_path / "reader").write_text(created.stdout)
        reader = f"--token-file {tmp_path / 'reader'}"
        script = f"create t f\ntoken list --json\ncount t {reader}\ntoken revoke reader\ncount t {reader}\n"
        assert "  eu, night shift  " in server.run("token", "list", *root).stdout
        finished = server.run("shell", *root, input=script)
    _, listed, count, revoked = finished.stdout.splitlines()
    [token] = json.loads(listed)
    assert (token["name"], token["read"], token["labels"]) == ("reader", ["t:f", "u/v"], ["eu", "night shift"])
    assert (count, revoked) == ("0", "revoked token reader")
    assert "line 5" in finished.stderr and "revoked" in finished.stderr
