import asyncio

import pytest

import tabletdb
from benchmarks.crowd import CALLS, AsyncioDriver, Crowd, asyncio_driver
from tabletdb.tools.bench.client import scratch_table
from tabletdb.tools.bench.driver import Get, Put
from tabletdb.tools.bench.runner import WrongResult


@pytest.fixture
def crowd(server):
    with (
        tabletdb.connect(server.address) as db,
        scratch_table(db) as table,
        asyncio_driver(server.address, table.name) as driver,
    ):
        crowd = Crowd(driver, 50)
        crowd.load(CALLS.values())
        yield crowd


def test_callers_overlap_and_their_rate_goes_by_the_clock(crowd, monkeypatch):
    async def slowly(driver, request, perform=AsyncioDriver._perform):
        await asyncio.sleep(0.01)
        return await perform(driver, request)

    monkeypatch.setattr(AsyncioDriver, "_perform", slowly)
    sample = crowd.sample_together(CALLS["get"], 8, 0.01)

    assert sample.per_second > 4 * sample.units / sum(sample.latencies)
    assert sample.per_second < 8 / 0.009


@pytest.mark.parametrize(("call", "lost"), [("get", Get), ("put", Put)])
def test_a_lost_call_fails_the_run(crowd, monkeypatch, call, lost):
    async def lose(driver, request, perform=AsyncioDriver._perform):
        return None if isinstance(request, lost) else await perform(driver, request)

    monkeypatch.setattr(AsyncioDriver, "_perform", lose)
    with pytest.raises(WrongResult, match="is missing"):
        crowd.sample_together(CALLS[call], 8, 0.001)
        crowd.read_back()
