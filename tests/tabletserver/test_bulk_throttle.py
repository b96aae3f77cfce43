"""Bulk work gives way to single-row calls."""

import asyncio
from types import SimpleNamespace

import pytest

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.tabletserver.flow_control import bulk_throttle
from tabletdb.tabletserver.flow_control.bulk_throttle import BulkThrottle, CallRate


def paused_seconds(monkeypatch, calls_per_slice, slices=1):
    """In all, over a thousand turns that each follow a millisecond of work."""
    now = SimpleNamespace(seconds=0.0)

    async def sleep(seconds):
        now.seconds += seconds

    async def work():
        rate, waited = CallRate(0), 0
        turns = BulkThrottle(SimpleNamespace(monotonic=lambda: now.seconds), rate)
        for _ in range(1000):
            now.seconds += 0.001
            rate.count += calls_per_slice
            waited += await turns.give_way(slices)
        return waited

    monkeypatch.setattr(bulk_throttle, "asyncio", SimpleNamespace(Lock=asyncio.Lock, sleep=sleep))
    return asyncio.run(work())


def test_the_pause_grows_with_the_small_calls_up_to_a_limit(monkeypatch):
    assert paused_seconds(monkeypatch, 0) == 0
    assert paused_seconds(monkeypatch, 0.01) == pytest.approx(0.043, rel=0.1), "ten calls a second cost 5% at most"
    assert [paused_seconds(monkeypatch, calls) for calls in (2, 200)] == pytest.approx([2, 2], rel=0.01)
    assert paused_seconds(monkeypatch, 200, slices=5000) < 1000 * 0.13


def test_the_rate_rises_within_a_few_calls_and_falls_only_after_a_whole_window():
    rate, seen = CallRate(0), []
    for now, calls in ((0.01, 7), (0.02, 1), (0.06, 8), (0.145, 2), (0.2, 0), (0.25, 0)):
        rate.count += calls
        seen.append(rate.per_second(now))
    assert seen == pytest.approx([0, 400, 400, 80, 80, 0])


def test_a_turn_of_the_event_loop_runs_one_slice_however_many_scans_there_are():
    async def slices_by_turn():
        turns, done, counts = BulkThrottle(SimpleNamespace(monotonic=lambda: 0), CallRate(0)), [], []

        async def scan():
            for _ in range(5):
                await turns.give_way()
                done.append(None)

        scans = asyncio.gather(*(scan() for _ in range(20)))
        while not scans.done():
            before = len(done)
            await asyncio.sleep(0)
            counts.append(len(done) - before)
        return counts

    counts = asyncio.run(slices_by_turn())
    assert (sum(counts), max(counts)) == (100, 1)


@pytest.mark.parametrize(
    ("rows", "size", "is_bulk"), [(20, 1000, False), (1, 300_000, False), (2, 50_000, True), (1, 2**20, True)]
)
def test_which_writes_are_bulk_work(rows, size, is_bulk):
    entry = {"row_key": b"k", "mutations": [{"set_cell": {"value": bytes(size)}}]}
    request = v2.MutateRowsRequest(entries=[entry] * rows).SerializeToString()
    assert bool(bulk_throttle.bulk_slices(pb.Call.MUTATE_ROWS, request)) == is_bulk
