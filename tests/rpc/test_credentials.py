"""TLS and tokens as the client sends them, against a small gRPC server that records what arrives."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import tabletdb
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import digest_of
from tabletdb.rpc.credentials import Credentials, is_loopback


def self_signed(name):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    certificate = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private, certificate.sign(key, hashes.SHA256()).public_bytes(pem)


@pytest.fixture
def recorder(tmp_path):
    seen = SimpleNamespace(headers=[], tokens=[], ca=tmp_path / "ca.pem", other_ca=tmp_path / "other.pem")

    def answer(method, request):
        if method == "CreateToken":
            seen.tokens.append(pb.Token.FromString(request))
        replies = {
            "Locate": pb.Locations(tablets=[pb.Location(tablet=1, address=seen.owner)]),
            "Send": pb.Replies(replies=[{}]),
            "ListTokens": pb.Tokens(tokens=seen.tokens),
        }
        return replies.get(method, pb.Empty()).SerializeToString()

    class Handler(grpc.GenericRpcHandler):
        def service(self, details):
            method = details.method.rpartition("/")[2]
            seen.headers.append((method, dict(details.invocation_metadata).get("authorization")))
            return grpc.unary_unary_rpc_method_handler(lambda request, _: answer(method, request))

    pair = self_signed("localhost")
    seen.ca.write_bytes(pair[1])
    seen.other_ca.write_bytes(self_signed("other")[1])
    with ThreadPoolExecutor(8) as pool:
        server = grpc.server(pool, [Handler()])
        seen.plain = f"localhost:{server.add_insecure_port('127.0.0.1:0')}"
        seen.tls = seen.owner = (
            f"localhost:{server.add_secure_port('127.0.0.1:0', grpc.ssl_server_credentials([pair]))}"
        )
        server.start()
        yield seen
        server.stop(None).wait()


def test_the_token_goes_with_every_call(recorder, monkeypatch):
    monkeypatch.setenv("TABLETDB_TOKEN", "secret\n")
    monkeypatch.setenv("TABLETDB_CA", str(recorder.ca))
    with tabletdb.connect(recorder.tls) as db:
        table = db.table("t")
        assert [table.get("k"), table.put("k", {"f:": ""}), table.count()] == [None, None, 0]
        with table.batch() as batch:
            batch.put("k", {"f:": ""})
    assert {header for _, header in recorder.headers} == {"Bearer secret"}
    assert [method for method, _ in recorder.headers] == ["Locate", "Locate", "Read", "Send", "Read", "Send"]


def test_a_token_stays_off_plain_connections_to_other_hosts():
    with pytest.raises(tabletdb.PermissionDenied, match=r"TABLETDB_CA.*TABLETDB_INSECURE"):
        Credentials("secret").check_safe_for("db.example:8086")
    for credentials in (Credentials(), Credentials("secret", insecure=True), Credentials("secret", b"pem")):
        credentials.check_safe_for("db.example:8086")
    hosts = ["localhost", "127.0.0.2", "[::1]", "::1", "localhost.example", "127.0.0.1.example", "0.0.0.0", ""]
    assert [is_loopback(host) for host in hosts] == [True] * 4 + [False] * 4


def test_a_learned_address_gets_the_same_check(recorder, monkeypatch):
    monkeypatch.setattr("tabletdb.rpc.credentials.is_loopback", lambda host: host == "localhost")
    recorder.owner = recorder.plain.replace("localhost", "127.0.0.1")
    with tabletdb.connect(recorder.plain, token="secret") as db:
        for _ in range(2):
            with pytest.raises(tabletdb.PermissionDenied, match=recorder.owner):
                db.table("t").get("k")
    assert {method for method, _ in recorder.headers} == {"Locate"}


def test_a_tls_mismatch_is_named_in_one_line(recorder):
    cases = [
        (recorder.tls, None, "give its CA"),
        (recorder.plain, str(recorder.ca), "give no CA"),
        (recorder.tls, str(recorder.other_ca), "not from this CA"),
        (recorder.tls.replace("localhost", "127.0.0.1"), str(recorder.ca), "not for this host name"),
    ]
    program = f"""
import os, tabletdb
os.environ.pop("GRPC_VERBOSITY", None)
for address, ca, _ in {cases!r}:
    try:
        tabletdb.connect(address, ca=ca, timeout=3600)
    except tabletdb.Unavailable as error:
        print(error)
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=100)
    lines = run.stdout.splitlines()
    assert [cause in line for (*_, cause), line in zip(cases, lines, strict=True)] == [True] * 4, run.stdout
    assert run.stderr == ""


def test_a_secret_is_never_shown(tmp_path):
    credentials = Credentials("secret", b"pem")
    assert pickle.loads(pickle.dumps(credentials)) == credentials
    assert "secret" not in repr(credentials)
    (tmp_path / "empty").write_text("no certificate")
    for options, complaint in [
        ({"token": "secret\r\nx: y"}, "printable ASCII"),
        ({"token": ""}, "printable ASCII"),
        ({"ca": tmp_path / "absent"}, "cannot read the CA file"),
        ({"ca": tmp_path / "empty"}, "no PEM certificate"),
    ]:
        with pytest.raises(tabletdb.InvalidArgument, match=complaint) as caught:
            Credentials.resolve(**options)
        assert "secret\r" not in str(caught.value)


def test_only_a_new_tokens_digest_is_sent(recorder):
    with tabletdb.connect(recorder.plain) as db:
        secret = db.create_token("app", read=["t", "u:f"], admin="*")
        with pytest.raises(tabletdb.InvalidArgument, match="family name"):
            db.create_token("slip", read="t:")
        [listed] = db.tokens()
    assert (listed.name, listed.read, listed.write, listed.admin) == ("app", ("t", "u:f"), (), ("*",))
    assert recorder.tokens[0].sha256 == digest_of(secret)
    assert secret.encode() not in recorder.tokens[0].SerializeToString()
