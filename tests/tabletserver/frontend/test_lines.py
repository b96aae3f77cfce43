"""The port for single-row calls and pages lets in only those whom gRPC has, and clients do without it."""

import contextlib
import socket

import psutil
import pytest

import tabletdb
from tabletdb.client import lines, session
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.rpc.credentials import Credentials

LARGE_KEYS = [b"%02d" % number for number in range(30)]


def offer_for(secured, address, token):
    with secured.channel(address, token) as channel:
        return pb.LineOffer.FromString(channel.unary_unary("/tabletdb.v1.Data/OfferLine")(b""))


def call(pool, line, request):
    pool.send(line, request)
    return pool.page(line, lambda page: None)


def test_a_line_needs_a_fresh_ticket_and_tls_and_has_its_tokens_rights(secured, table_id):
    secured.root.create_table(table_id, ["f"]).put("a", {"f:": "secret"})
    tablet = secured.root.tablets(table_id)[0]
    read = pb.Call(tablet=tablet.id)
    with contextlib.closing(lines.Lines(Credentials.resolve(ca=secured.certs / "ca.pem"))) as pool:
        offer = offer_for(secured, tablet.server, secured.root.create_token(table_id, read=[table_id]))
        assert lines.Lines(Credentials()).open(tablet.server, offer) is None
        assert pool.open(tablet.server, pb.LineOffer(port=offer.port, ticket=bytes(32), proof=offer.proof)) is None
        assert call(pool, pool.open(tablet.server, offer), read).page.rows == 1
        assert pool.open(tablet.server, offer) is None
        secured.root.revoke_token(table_id)
        with pytest.raises(tabletdb.Unauthenticated):
            call(pool, pool.borrow(tablet.server), read)
        offer = offer_for(secured, tablet.server, secured.token(read=["elsewhere"]))
        with pytest.raises(tabletdb.PermissionDenied):
            call(pool, pool.open(tablet.server, offer), read)


@pytest.mark.parametrize("garbage", [b"\xff" * 8, lines.framed(b"\xff\xff")])
def test_garbage_ends_only_its_own_line(secured, garbage):
    address = secured.serve.address
    pool = lines.Lines(Credentials.resolve(ca=secured.certs / "ca.pem"))
    with contextlib.closing(pool.open(address, offer_for(secured, address, secured.cluster_token))) as line:
        line.connection.sendall(garbage)
        with pytest.raises(ConnectionError):
            line.receive(1)
    assert secured.root.servers()


def test_a_client_that_cannot_reach_the_port_uses_grpc_and_rarely_tries_again(server, table_id, monkeypatch):
    attempts = []

    def filtered(address, timeout):
        attempts.append(address)
        raise TimeoutError

    monkeypatch.setattr(socket, "create_connection", filtered)
    with tabletdb.connect(server.address) as db:
        table = db.create_table(table_id, ["f"])
        assert [table.increment("a", "f:") for _ in range(50)] == list(range(1, 51))
        with table.batch() as batch:
            for number in range(30):
                batch.put(b"b%02d" % number, {"f:": bytes(100_000)})
        assert [row.key for row in table.scan(prefix="b")] == [b"b%02d" % number for number in range(30)]
    assert 1 <= len(attempts) <= 3


@pytest.fixture(scope="module")
def large_rows(db):
    table = db.create_table("rows-on-lines", ["f"])
    with table.batch() as batch:
        for key in LARGE_KEYS:
            batch.put(key, {"f:": bytes(100_000)})
    db.move(table.name, "", db.tablets(table.name)[0].server)  # Pins it.
    return table


@pytest.fixture
def patient_lines(monkeypatch):
    """A slow moment would otherwise send a client to gRPC."""
    for module, name in (
        (lines, "_CONNECT_SECONDS"),
        (lines, "LONGEST_WAIT_SECONDS"),
        (session, "LONGEST_WAIT_SECONDS"),
    ):
        monkeypatch.setattr(module, name, 20)


@pytest.fixture
def on_lines(server, large_rows, patient_lines):
    """That table, for a client that knows where it is and has had no trouble with lines."""
    with tabletdb.connect(server.address) as db:
        db.table(large_rows.name).locations()
        yield db.table(large_rows.name)


def test_dropped_and_paused_scans_hold_few_lines_and_answer_no_other_call(large_rows):
    table = large_rows
    descriptors = psutil.Process().num_fds()
    for key in LARGE_KEYS:
        assert next(iter(table.scan(start=key))).key == key
        assert table.get(key).key == key
    paused = [iter(table.scan()) for _ in range(40)]
    assert {next(scan).key for scan in paused} == {b"00"}
    assert psutil.Process().num_fds() < descriptors + 20
    assert {sum(1 for _ in scan) for scan in paused} == {29}


def test_closing_a_client_closes_the_lines_of_its_paused_scans(server, large_rows, patient_lines, monkeypatch):
    def note(line, *arguments):
        opened.append(line)
        initialize(line, *arguments)

    opened, initialize = [], lines.Line.__init__
    monkeypatch.setattr(lines.Line, "__init__", note)
    with tabletdb.connect(server.address) as db:
        scan = iter(db.table(large_rows.name).scan())
        assert next(scan).key == b"00"
    assert {line.connection.fileno() for line in opened} == {-1}
    with pytest.raises(tabletdb.FailedPrecondition, match="the client is closed"):
        list(scan)


@pytest.mark.parametrize(
    "options", [{}, {"reverse": True}, {"limit": 25}, {"limit": 20, "reverse": True, "start": "07"}]
)
@pytest.mark.parametrize("lost", [None, 1, 2, 3])
def test_a_scan_is_whole_though_a_page_is_lost_after_the_next_was_asked_for(on_lines, monkeypatch, options, lost):
    receive, pages = lines.Line.receive, []

    def losing(line, size):
        data = receive(line, size)
        if size > 50_000:
            pages.append(size)
            if len(pages) == lost:
                raise ConnectionResetError
        return data

    monkeypatch.setattr(lines.Line, "receive", losing)
    keys = [key for key in LARGE_KEYS if key >= options.get("start", "").encode()]
    expected = (keys[::-1] if "reverse" in options else keys)[: options.get("limit")]
    assert [row.key for row in on_lines.scan(**options)] == expected
    assert len(pages) >= min(lost or 2, 2), "the pages came on a line"
    pages.clear()
    assert [row.key for row in on_lines.get_many(expected[::2])] == expected[::2]
