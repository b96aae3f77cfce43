"""Writes that asyncio callers make at once share a call, and yet each ends as it would have alone."""

import asyncio
from datetime import UTC, datetime

import pytest

import tabletdb
from tabletdb.protocol.errors import Unavailable
from tabletdb.rpc._divide import row_keys
from tabletdb.rpc.network import GrpcNetwork

KEYS = [b"%02d" % number for number in range(40)]
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
FAMILIES = {"f": tabletdb.Family(), "sum": tabletdb.Family(aggregate="sum")}


@pytest.fixture
def shared_calls(monkeypatch):
    """The rows of each shared call. `then` is awaited once the server has answered one."""

    class Calls(list):
        async def then(self):
            pass

    async def watched(network, address, sent, *limits):
        if sent[0].is_grouped:
            calls.append(row_keys(sent[0].request))
        reply = await send(network, address, sent, *limits)
        if sent[0].is_grouped:
            await calls.then()
        return reply

    calls, send = Calls(), GrpcNetwork.send
    monkeypatch.setattr(GrpcNetwork, "send", watched)
    return calls


def run(server, table_id, work, **options):
    async def main():
        async with tabletdb.aio.connect(server.address) as db:
            table = await db.create_table(table_id, FAMILIES, **options)
            for tablet in await db.tablets(table_id):
                await db.move(table_id, tablet.start, tablet.server)  # Pins it.
            await table.locations()
            return await work(db, table)

    return asyncio.run(main())


def test_each_tablet_gets_its_own_call_and_each_put_its_own_version(server, db, table_id, shared_calls):
    async def work(_, table):
        await asyncio.gather(*(table.put(key, {"f:": value}) for value in "abc" for key in KEYS))

    run(server, table_id, work, splits=["20"])
    assert shared_calls == [KEYS[1:20] + 2 * KEYS[:20], 3 * KEYS[20:]]
    versions = {row.key: sorted(cell.value for cell in row.cells()) for row in db.table(table_id).scan(versions="all")}
    assert versions == {key: [b"a", b"b", b"c"] for key in KEYS}


def test_a_lone_or_large_write_goes_alone(server, db, table_id, shared_calls):
    async def work(_, table):
        await table.put("lone", {"f:": "x"})
        await asyncio.gather(*(table.put(key, {"f:": bytes(40_000)}) for key in KEYS))
        assert not shared_calls
        await asyncio.gather(*(table.put(key, {"f:": bytes(10_000)}) for key in KEYS))

    run(server, table_id, work)
    assert list(map(len, shared_calls)) == [3] * 13
    assert [len(row.cells()) for row in db.table(table_id).scan(stop="l", versions="all")] == [2] * len(KEYS)


def test_a_wrong_write_fails_alone(server, db, table_id, shared_calls):
    async def work(_, table):
        writes = [table.put(key, {"none:" if key == b"07" else "f:": "x"}) for key in KEYS[:10]]
        return await asyncio.gather(*writes, return_exceptions=True)

    outcomes = run(server, table_id, work)
    assert shared_calls == [KEYS[1:10]]
    assert isinstance(outcomes.pop(7), tabletdb.NotFound)
    assert outcomes == [None] * 9
    assert [row.key for row in db.table(table_id).scan()] == KEYS[:7] + KEYS[8:10]


@pytest.mark.parametrize("refusal", [tabletdb.InvalidArgument, tabletdb.PermissionDenied])
def test_a_refusal_of_the_whole_call_reaches_only_the_write_that_caused_it(server, db, table_id, monkeypatch, refusal):
    async def refusing(network, address, sent, *limits):
        if b"07" in row_keys(sent[0].request):
            raise refusal("not this row")
        return await send(network, address, sent, *limits)

    async def work(_, table):
        return await asyncio.gather(*(table.put(key, {"f:": "x"}) for key in KEYS[:10]), return_exceptions=True)

    send = GrpcNetwork.send
    monkeypatch.setattr(GrpcNetwork, "send", refusing)
    outcomes = run(server, table_id, work)
    assert isinstance(outcomes.pop(7), refusal)
    assert outcomes == [None] * 9
    assert [row.key for row in db.table(table_id).scan()] == KEYS[:7] + KEYS[8:10]


@pytest.mark.parametrize("splits", [False, True])
def test_each_takes_effect_once_though_the_reply_is_lost(server, db, table_id, shared_calls, splits):
    async def work(client, table):
        async def lose():
            if splits:
                await client.split(table_id, "20")
            raise Unavailable("the reply was lost")

        shared_calls.then = lose
        await asyncio.gather(*(table.add(key, "sum:n", 5, timestamp=NOON) for key in KEYS))
        await asyncio.gather(*(table.put(key, {"f:": "x"}) for key in KEYS))

    run(server, table_id, work)
    assert shared_calls[0] == KEYS[1:]
    rows = db.table(table_id).scan(versions="all")
    assert [(row.counter("sum:n"), len(row.cells())) for row in rows] == [(5, 2)] * len(KEYS)


@pytest.mark.parametrize("gone", [1, 5], ids=["leader", "follower"])
def test_a_cancelled_write_is_not_sent_again_and_takes_no_other_with_it(server, db, table_id, monkeypatch, gone):
    async def dropping(network, address, sent, *limits):
        if not sent[0].is_grouped:
            return await send(network, address, sent, *limits)
        writes[gone].cancel()
        await asyncio.sleep(0)
        raise Unavailable("the call was lost")

    async def work(client, table):
        writes.extend(asyncio.create_task(table.put(key, {"f:": "x"})) for key in KEYS[:10])
        await asyncio.wait(writes)
        assert not client._session.router.write_ids._unfinished

    writes, send = [], GrpcNetwork.send
    monkeypatch.setattr(GrpcNetwork, "send", dropping)
    run(server, table_id, work)
    assert [row.key for row in db.table(table_id).scan()] == KEYS[:gone] + KEYS[gone + 1 : 10]


def test_closing_the_client_ends_them(server, table_id, shared_calls):
    async def work(client, table):
        async def hang():
            answered.set()
            await closed.wait()
            raise Unavailable("the reply was lost")

        answered, closed, shared_calls.then = asyncio.Event(), asyncio.Event(), hang
        writes = [asyncio.create_task(table.put(key, {"f:": "x"})) for key in KEYS]
        await answered.wait()
        await client.close()
        closed.set()
        return await asyncio.gather(*writes, return_exceptions=True)

    assert {type(error) for error in run(server, table_id, work)[1:]} == {tabletdb.OutcomeUnknown}
