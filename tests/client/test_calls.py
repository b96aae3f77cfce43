"""Which calls a client makes of real servers, and what becomes of them when they are lost, cancelled or closed."""

import asyncio
import gc
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partialmethod
from types import SimpleNamespace

import psutil
import pytest

import tabletdb
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Unavailable
from tabletdb.protocol.limits import MIB
from tabletdb.rpc import _http2 as http2
from tabletdb.rpc._divide import row_keys
from tabletdb.rpc.aio_network import AioNetwork
from tabletdb.rpc.blocking_network import BlockingNetwork
from tabletdb.rpc.budget import Budget
from tabletdb.rpc.network import GrpcNetwork
from tests.support.serve import wait_until

KEYS = [b"%02d" % number for number in range(40)]
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
FAMILIES = {"f": tabletdb.Family(), "sum": tabletdb.Family(aggregate="sum")}


def pinned(db, name, splits=()):
    """A table whose tablets lie on the servers in turn, and stay there."""
    table, servers = db.create_table(name, FAMILIES, splits), db.servers()
    for number, tablet in enumerate(db.tablets(name)):
        db.move(name, tablet.start, servers[number % len(servers)].address)
    return table


@pytest.fixture(scope="module")
def large_rows(db):
    with pinned(db, "large-rows").batch() as batch:
        for key in KEYS:
            batch.put(key, {"f:": bytes(500_000)})
    yield "large-rows"
    db.drop_table("large-rows")


@pytest.fixture
def sent(monkeypatch):
    """Each request's method, address and message."""

    def note(start, network, address, headers, message, timeout):
        requests.append((dict(headers)[b":path"].decode().rpartition("/")[2], address, message))
        return start(network, address, headers, message, timeout)

    requests = []
    for kind in (AioNetwork, BlockingNetwork):
        monkeypatch.setattr(kind, "start", partialmethod(lambda *given, start: note(start, *given), start=kind.start))
    return requests


def run(server, work):
    async def main():
        async with tabletdb.aio.connect(server.address) as db:
            return await work(db)

    return asyncio.run(main())


def test_locations_are_asked_for_by_range(server, db, table_id, sent, monkeypatch):
    monkeypatch.setattr("tabletdb.rpc.locator._TABLETS_PER_LOOKUP", 3)
    with db.create_table(table_id, ["f"], KEYS[4::4]).batch() as batch:
        for key in KEYS[::-1]:
            batch.put(key, {"f:": key})
    for reverse in (False, True):
        with tabletdb.connect(server.address) as fresh:
            table = fresh.table(table_id)
            sent.clear()
            assert table.get("21")["f:"] == b"21"
            [asked] = [pb.LocateRequest.FromString(message) for method, _, message in sent if method == "Locate"]
            known = fresh._inner._session.router.locator.cached[asked.table].tablets
            assert [tablet.rows.start for tablet in known if tablet.address] == [b"20", b"24", b"28"]
            assert [row.key for row in table.scan(reverse=reverse)] == sorted(KEYS, reverse=reverse)


def test_a_batch_makes_one_call_of_each_server(db, table_id, sent):
    table = pinned(db, table_id, KEYS[10::10])
    table.locations()
    sent.clear()
    with table.batch() as batch:
        for key in KEYS:
            batch.put(key, {"f:": key})
    calls = [(address, len(pb.Calls.FromString(body).calls)) for method, address, body in sent if method == "Send"]
    assert sorted(calls) == sorted((server.address, 2) for server in db.servers())
    assert table.count() == len(KEYS)


def test_a_scan_reads_the_next_tablets_ahead_unless_it_has_a_limit(db, table_id, sent):
    table = pinned(db, table_id, KEYS[1:6])
    for key in KEYS[:6]:
        table.put(key, {"f:": key})
    table.locations()
    for options, at_first in (({}, 4), ({"limit": 6}, 1)):
        sent.clear()
        rows = iter(table.scan(**options))
        assert next(rows).key == KEYS[0]
        assert [method for method, *_ in sent].count("Read") == at_first
        assert [row.key for row in rows] == KEYS[1:6]
        assert [method for method, *_ in sent].count("Read") == 6


def test_an_asyncio_reader_that_has_taken_all_it_had_asks_for_more():
    """The server's window may end between two messages, and nothing else may use the connection."""

    async def dial(protocol, address, tls):
        protocol.connection_made(SimpleNamespace(write=written.append, is_closing=lambda: False, abort=lambda: None))
        protocol.data_received(server.output())

    def accept():
        streams.append(http2.Stream())
        return streams[0]

    async def read():
        pages = AioNetwork(dial=dial).read("s:1", pb.Call())
        await asyncio.sleep(0)
        server.receive(b"".join(written))
        page = [pb.Page(has_more=True, following=3).SerializeToString(), *[bytes(MIB)] * 3]
        streams[0].respond([(b":status", b"200")], page)
        pages._exchange.channel.data_received(server.output())
        pages._exchange.messages.clear()
        written.clear()
        waiting = asyncio.create_task(pages.next(60))
        await asyncio.sleep(0)
        assert written
        waiting.cancel()

    written, streams, server = [], [], http2.Endpoint(accept, Budget(MIB))
    asyncio.run(read())


def test_a_slow_reader_holds_only_a_few_pages(server, large_rows):
    async def work(db):
        scan, most = await db.table(large_rows).scan().pages(), 0
        while await scan.next() and not scan.finished:
            for _ in range(10):  # Each round trip lets more arrive.
                await db.table(large_rows).get("absent")
            most = max(most, sum(map(len, scan._reads[0].pages._exchange.messages)))
        return most

    assert MIB < run(server, work) < 2 * http2.WINDOW_BYTES


@pytest.mark.parametrize(
    "options", [{}, {"reverse": True}, {"limit": 25}, {"limit": 20, "reverse": True, "start": "07"}]
)
@pytest.mark.parametrize("lost_after", [1, 3_000_000])
def test_a_scan_is_whole_though_its_connection_is_lost(db, large_rows, monkeypatch, options, lost_after):
    def losing(connected, buffer):
        nonlocal lost_after
        if lost_after <= 0:
            return receive(connected, buffer)
        size = receive(connected, buffer, min(lost_after, len(buffer)))
        lost_after -= size
        return size if lost_after else 0

    table, receive = db.table(large_rows), socket.socket.recv_into
    table.locations()
    monkeypatch.setattr(socket.socket, "recv_into", losing)
    keys = [key for key in KEYS if key >= options.get("start", "").encode()]
    expected = (keys[::-1] if "reverse" in options else keys)[: options.get("limit")]
    assert [row.key for row in table.scan(**options)] == expected
    assert lost_after <= 0


def test_dropped_scans_hold_no_connection_and_answer_no_other_call(db, large_rows):
    table, descriptors = db.table(large_rows), psutil.Process().num_fds()
    for key in KEYS[:20]:
        assert next(iter(table.scan(start=key))).key == key
        assert table.get(key).key == key
    assert psutil.Process().num_fds() < descriptors + 5


def test_closing_a_client_ends_its_paused_scans_and_their_connections(server, large_rows):
    def connected():
        return {at.laddr for at in psutil.Process().net_connections() if at.status == psutil.CONN_ESTABLISHED}

    gc.collect()
    before = connected()
    with tabletdb.connect(server.address) as db:
        scan = iter(db.table(large_rows).scan())
        assert next(scan).key == b"00"
        assert connected() - before
    assert not connected() - before
    with pytest.raises(tabletdb.FailedPrecondition, match="the client is closed"):
        list(scan)


def test_threads_share_a_client_until_one_closes_it(server, db, table_id):
    def count():
        start.wait()
        with pytest.raises((tabletdb.FailedPrecondition, tabletdb.OutcomeUnknown), match="is closed") as ending:
            while True:
                counts.append(shared.table(table_id).increment("k", "f:n"))
        return ending.type is tabletdb.OutcomeUnknown

    db.create_table(table_id, ["f"])
    counts, start = [], threading.Barrier(32)
    with ThreadPoolExecutor(32) as pool, tabletdb.connect(server.address) as shared:
        threads = [pool.submit(count) for _ in range(32)]
        wait_until(lambda: len(counts) > 300)
    in_doubt = sum(thread.result() for thread in threads)
    assert len(set(counts)) == len(counts) <= db.table(table_id).get("k").counter("f:n") <= len(counts) + in_doubt


def test_writes_made_at_once_each_end_as_they_would_alone(server, db, table_id):
    async def work(client):
        table = client.table(table_id)
        writes = [table.put(key, {"none:" if key == b"07" else "f:": value}) for value in "abc" for key in KEYS]
        return await asyncio.gather(*writes, return_exceptions=True)

    table = db.create_table(table_id, FAMILIES, ["20"])
    outcomes = [type(outcome) for outcome in run(server, work)]
    assert outcomes == 3 * [tabletdb.NotFound if key == b"07" else type(None) for key in KEYS]
    versions = {row.key: sorted(cell.value for cell in row.cells()) for row in table.scan(versions="all")}
    assert versions == {key: [b"a", b"b", b"c"] for key in KEYS if key != b"07"}


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("splits", [False, True])
def test_each_write_takes_effect_once_though_its_reply_is_lost(server, db, table_id, monkeypatch, splits, batched):
    async def losing(network, address, calls, *limits):
        replies = await send(network, address, calls, *limits)
        if (number := calls[0].write.number) not in lost:
            lost[number] = sum(len(row_keys(call.request)) for call in calls)
            if splits and len(lost) == 1:
                await asyncio.to_thread(db.split, table_id, "20")
            raise Unavailable("the reply was lost")
        return replies

    async def work(client):
        async with client.table(table_id).batch() as batch:
            writer = batch if batched else client.table(table_id)
            await asyncio.gather(*(writer.add(key, "sum:n", 5, timestamp=NOON) for key in KEYS))
            await asyncio.gather(*(writer.put(key, {"f:": "x"}) for key in KEYS))

    table, lost, send = pinned(db, table_id), {}, GrpcNetwork.send
    monkeypatch.setattr(GrpcNetwork, "send", losing)
    run(server, work)
    assert sum(lost.values()) == 2 * len(KEYS)
    assert [(row.counter("sum:n"), len(row.cells())) for row in table.scan(versions="all")] == [(5, 2)] * len(KEYS)


def test_a_cancelled_write_is_not_sent_again_and_takes_no_other_with_it(server, db, table_id, monkeypatch):
    async def dropping(network, address, calls, *limits):
        if asyncio.current_task() is writes[1]:
            writes[1].cancel()
            raise Unavailable("the call was lost")
        return await send(network, address, calls, *limits)

    async def work(client):
        writes.extend(asyncio.create_task(client.table(table_id).put(key, {"f:": "x"})) for key in KEYS[:10])
        await asyncio.wait(writes)
        assert not client._session.router.write_ids._unfinished

    table, writes, send = db.create_table(table_id, ["f"]), [], GrpcNetwork.send
    monkeypatch.setattr(GrpcNetwork, "send", dropping)
    run(server, work)
    assert [row.key for row in table.scan()] == KEYS[:1] + KEYS[2:10]


def test_closing_an_asyncio_client_ends_its_writes(server, db, table_id):
    async def work(client):
        await client.table(table_id).put("first", {"f:": "x"})
        writes = [asyncio.create_task(client.table(table_id).put(key, {"f:": "x"})) for key in KEYS]
        await asyncio.sleep(0)
        await client.close()
        return await asyncio.gather(*writes, return_exceptions=True)

    db.create_table(table_id, ["f"])
    first, *others = run(server, work)
    assert isinstance(first, tabletdb.OutcomeUnknown)
    assert str(first) == "the write may or may not have been applied: the client is closed"
    assert {(type(error), str(error)) for error in others} == {(tabletdb.FailedPrecondition, "the client is closed")}
    assert {row.key for row in db.table(table_id).scan()} <= {b"first", KEYS[0]}
