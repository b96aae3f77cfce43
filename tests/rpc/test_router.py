"""The router against a scripted cluster, which splits, merges and loses replies at moments a real one seldom does."""

import asyncio
import copy
import gc
import itertools
import sys
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabletdb.client._encode import Encoder
from tabletdb.client.batch import Batch
from tabletdb.client.session import Session
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.clock import SystemClock
from tabletdb.protocol.errors import (
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    NotServed,
    OutcomeUnknown,
    Refused,
    ResourceExhausted,
    TabletDBError,
    Unavailable,
    error_from,
)
from tabletdb.protocol.ranges import RowRange
from tabletdb.rpc._divide import row_keys
from tabletdb.rpc.batch_write import write_rows
from tabletdb.rpc.keyspace import asked_for
from tabletdb.rpc.locator import Locator
from tabletdb.rpc.methods import Page
from tabletdb.rpc.retry import WriteIds
from tabletdb.rpc.router import Router
from tabletdb.rpc.scan import RowScan
from tabletdb.tabletserver.write.outcomes import wire_error
from tests.simulation.loop import VirtualLoop

TABLE = "projects/p/instances/i/tables/t"
ALL_KEYS = sorted(bytes(key) for size in (1, 2) for key in itertools.product(b"\x00a\xff", repeat=size))
keys = st.sampled_from(ALL_KEYS)
# After each call: the new tablet boundaries if they change, and whether the reply is lost.
faults = st.lists(st.tuples(st.none() | st.sets(keys, max_size=4), st.booleans()), max_size=4)
quick = settings(derandomize=True, deadline=None, max_examples=60)


class Scripted:
    """A Network. A page holds two rows, and its `responses` are just their keys."""

    def __init__(self, script=(), errors=()):
        self.rows = set(ALL_KEYS)
        self.applied = []
        self.table_id = 1
        self.closed_because = None
        self._script = list(script)
        self._errors = iter(errors)
        self._ids = itertools.count(1)
        self._outcomes = {}
        self.arrange([b"a"])

    def arrange(self, splits):
        self.tablets = {next(self._ids): RowRange(*ends) for ends in itertools.pairwise([b"", *sorted(splits), b""])}

    async def request(self, address, method, request, timeout):
        tablets = [pb.Location(tablet=n, start=r.start, end=r.end, address="s:1") for n, r in self.tablets.items()]
        # Two at a time, so that the router's map has gaps and parts of different ages.
        request = pb.LocateRequest(key=request.key, reverse=request.reverse, limit=2)
        return pb.Locations(table=pb.Table(id=self.table_id), tablets=asked_for(tablets, request))

    async def sleep(self, seconds):
        await asyncio.sleep(seconds)

    async def send(self, address, calls, timeout, is_lost):
        replies = []
        for call in calls:
            try:
                replies.append(await self.call(address, call, timeout))
            except (Unavailable, DeadlineExceeded):
                raise
            except TabletDBError as error:
                replies.append(pb.Reply(error=wire_error(error)))
        return replies

    def read(self, address, call):
        call, request = copy.copy(call), v2.ReadRowsRequest.FromString(call.request)
        after = b""

        async def next_page(timeout, is_lost):
            nonlocal after
            call.request, call.write.client = request.SerializeToString(), after
            page = (await self.call(address, call, timeout)).page
            after, request.rows_limit = page.resume_after, max(request.rows_limit - page.rows, 0)
            return Page(page, list(page.chunks))

        return SimpleNamespace(next=next_page, close=lambda: None)

    async def call(self, address, call, timeout):
        if error := next(self._errors, None):
            raise error
        if call.tablet not in self.tablets:
            raise NotServed("not here")
        act = {pb.Call.READ_ROWS: self._read, pb.Call.MUTATE_ROWS: self._mutate, pb.Call.DELETE_RANGE: self._delete}
        reply = act[call.method](self.tablets[call.tablet], call)
        splits, is_lost = self._script.pop(0) if self._script else (None, False)
        if splits is not None:
            self.arrange(splits)
        if is_lost:
            raise Unavailable("the reply was lost")
        return reply

    def _read(self, bounds, call):
        request = v2.ReadRowsRequest.FromString(call.request)
        found = sorted((k for k in self.rows if bounds.holds(k) and selects(request.rows, k)), reverse=request.reversed)
        if after := call.write.client:  # Where `read` has got to.
            found = found[found.index(after) + 1 :]
        return self._page(found, min(2, request.rows_limit or 2))

    def _page(self, found, size):
        sent, after = found[:size], found[size - 1] if found[size:] else b""
        return pb.Reply(page=pb.Page(chunks=sent, rows=len(sent), resume_after=after, has_more=bool(after)))

    def _mutate(self, bounds, call):
        bits = int.from_bytes(call.write.entries, "little") or -1
        places = (place for place in range(1000) if bits >> place & 1)
        done = self._outcomes.setdefault(call.write.number, set())
        assert call.write.finished_below <= call.write.number
        reply = pb.Reply()
        for index, (entry, place) in enumerate(zip(v2.MutateRowsRequest.FromString(call.request).entries, places)):  # noqa: B905
            assert bounds.holds(entry.row_key)
            cell = entry.mutations[0].set_cell
            if cell.family_name != "f":
                reply.failures.add(index=index, error=pb.Error(code=NotFound.code, message="no such family"))
            elif place not in done:
                done.add(place)
                self.applied.append((entry.row_key, cell.value))
        return reply

    def _delete(self, bounds, call):
        if call.write.number not in self._outcomes:
            asked = pb.KeyRange.FromString(call.request)
            found = sorted(k for k in self.rows if bounds.holds(k) and RowRange(asked.start, asked.end).holds(k))
            self._outcomes[call.write.number] = self._page(found, 2)
            self.rows -= set(found[:2])
        return self._outcomes[call.write.number]


def selects(row_set, key):
    def within(rows):
        return (
            key >= rows.start_key_closed
            and key > rows.start_key_open
            and (not rows.end_key_open or key < rows.end_key_open)
            and (not rows.end_key_closed or key <= rows.end_key_closed)
        )

    return not row_set.ListFields() or key in row_set.row_keys or any(map(within, row_set.row_ranges))


def router_on(network, clock=None):
    return Router(network, Locator(["s:1"]), WriteIds(), clock or SystemClock())


def write(network, entries, timeout=10):
    router = router_on(network)
    try:
        return asyncio.run(write_rows(router, TABLE, puts(entries), timeout))
    finally:
        assert not router.write_ids._unfinished


def write_one(network, entries, timeout):
    return asyncio.run(router_on(network).write_row(TABLE, entries[0][0], pb.Call.MUTATE_ROWS, puts(entries), timeout))


def read(network, request):
    async def all_pages():
        scan, found = RowScan(router_on(network), TABLE, request, 10), []
        while page := await scan.next():
            found += page.responses
        return found

    return asyncio.run(all_pages())


def puts(entries):
    encoder = Encoder(1 << 20)
    for index, (key, family) in enumerate(entries):
        encoder.put(key, {f"{family}:q": str(index)}, -1)
    encoder.seal()
    return encoder.full[0]


@st.composite
def row_ranges(draw):
    start, end = sorted(draw(st.sets(keys, min_size=2, max_size=2)))
    kinds = st.sampled_from(["open", "closed", None])
    ends = {f"{side}_key_{kind}": key for side, key in (("start", start), ("end", end)) if (kind := draw(kinds))}
    return v2.RowRange(**ends)


@quick
@given(st.lists(keys, max_size=4), st.lists(row_ranges(), max_size=3), st.booleans(), st.integers(0, 7), faults)
def test_a_read_has_no_gap_or_repeat(row_keys, ranges, reverse, limit, script):
    request = v2.ReadRowsRequest(rows={"row_keys": row_keys, "row_ranges": ranges}, reversed=reverse, rows_limit=limit)
    expected = sorted((key for key in ALL_KEYS if selects(request.rows, key)), reverse=reverse)
    assert read(Scripted(script), request) == expected[: limit or None]


@quick
@given(st.lists(st.tuples(keys, st.sampled_from("fffx")), min_size=1, max_size=20), faults)
def test_each_entry_is_applied_once_and_in_its_rows_order(entries, script):
    network = Scripted(script)
    failures = write(network, entries)
    good = [(key, b"%d" % index) for index, (key, family) in enumerate(entries) if family == "f"]
    assert sorted(network.applied, key=lambda write: write[0]) == sorted(good, key=lambda write: write[0])
    assert [failure.entry for failure in failures] == [i for i, (_, family) in enumerate(entries) if family == "x"]


@quick
@given(st.sets(keys | st.just(b""), min_size=2, max_size=2), st.booleans(), faults)
def test_a_range_delete_takes_exactly_its_rows(ends, is_open, script):
    rows = RowRange(min(ends), b"" if is_open else max(ends))
    network = Scripted(script)
    deleted = asyncio.run(router_on(network).delete_range(TABLE, rows, 10))
    assert network.rows == {key for key in ALL_KEYS if not rows.holds(key)}
    assert deleted == len(ALL_KEYS) - len(network.rows)


@pytest.mark.parametrize(
    ("errors", "raised"),
    [
        ([NotServed("moving")], DeadlineExceeded),
        ([Refused("nothing listens")], DeadlineExceeded),
        ([Unavailable("reset"), NotServed("moving")], OutcomeUnknown),
        ([DeadlineExceeded("silence")], OutcomeUnknown),
        ([ResourceExhausted("disk full")], ResourceExhausted),
        ([Unavailable("reset"), ResourceExhausted("disk full")], OutcomeUnknown),
        ([Unavailable("reset"), FailedPrecondition("no room")], OutcomeUnknown),
        ([Unavailable("reset"), NotFound("no such table")], OutcomeUnknown),
        ([Unavailable("reset"), error_from(FailedPrecondition.code, "no counter", settled=True)], FailedPrecondition),
    ],
)
@pytest.mark.parametrize("write", [write, write_one])
def test_a_failed_write_says_whether_it_may_have_been_applied(errors, raised, write):
    with pytest.raises(raised) as caught:
        write(Scripted(errors=itertools.chain(errors, itertools.repeat(errors[-1]))), [(b"a", "f")], 0.2)
    assert type(caught.value) is raised


def test_a_write_in_doubt_goes_on_past_a_refusal_until_it_reaches_the_ledger():
    network = Scripted([(None, True)], [None, FailedPrecondition("its server is at its limit of tablets")])
    assert write(network, [(b"a", "f")]) == []
    assert len(network.applied) == 1


def test_a_write_that_was_tried_again_is_freed_without_the_garbage_collector():
    class Refusing(Scripted):
        async def call(self, address, call, timeout):
            tries.append(call)
            if len(tries) == 1:
                raise NotServed("moving")
            return await super().call(address, call, timeout)

    tries = []
    gc.disable()
    try:
        write_one(Refusing(), [(b"a", "f")], 10)
        call = tries.pop()
        tries.clear()
        assert sys.getrefcount(call) == 2
    finally:
        gc.enable()


def test_a_write_follows_its_tablet_away_from_a_server_that_stays_overloaded():
    class Moved(Scripted):
        async def request(self, address, method, request, timeout):
            lookups.append(address)
            if len(lookups) == 2:
                raise NotServed("too many requests")
            owner = "s:1" if len(lookups) == 1 else "s:2"
            return pb.Locations(tablets=[pb.Location(tablet=2, address=owner)])

        async def call(self, address, call, timeout):
            if address == "s:1":
                raise NotServed("busy")
            return await super().call(address, call, timeout)

    lookups, network = [], Moved()
    assert write(network, [(b"a", "f")], 60) == []
    assert len(network.applied) == 1


@pytest.mark.parametrize(("answer_seconds", "may_be_unknown"), [(0.02, False), (0.15, True)])
def test_giving_up_on_an_overloaded_server_says_so_wherever_the_deadline_falls(answer_seconds, may_be_unknown):
    class Busy(Scripted):
        async def call(self, address, call, timeout):
            await asyncio.sleep(min(answer_seconds, timeout))
            raise NotServed("busy") if answer_seconds < timeout else DeadlineExceeded("no answer in time")

    async def give_up(loop, seconds):
        router = router_on(Busy(), SimpleNamespace(monotonic=loop.time))
        with pytest.raises(DeadlineExceeded, match="busy"):
            await RowScan(router, TABLE, v2.ReadRowsRequest(), seconds).next()
        with pytest.raises(DeadlineExceeded, match="busy") as caught:
            await write_rows(router, TABLE, puts([(b"a", "f")]), seconds)
        assert may_be_unknown or not isinstance(caught.value, OutcomeUnknown)

    for step in range(1, 100):
        (loop := VirtualLoop(Random(0))).run(give_up(loop, 0.2 + 0.0137 * step))


@pytest.mark.parametrize(
    "rows",
    [
        {"row_keys": [b""]},
        {"row_ranges": [{"start_key_closed": b"b", "end_key_open": b"a"}]},
        {"row_ranges": [{"start_key_closed": b"a", "end_key_open": b"a"}]},
        {"row_ranges": [{"start_key_open": b"a", "end_key_closed": b"a"}]},
    ],
)
def test_an_empty_key_or_range_is_refused(rows):
    with pytest.raises(InvalidArgument):
        read(Scripted(), v2.ReadRowsRequest(rows=rows))


def test_a_batch_holds_back_a_rows_later_write_while_an_earlier_one_is_retried():
    class Slow(Scripted):
        async def call(self, address, call, timeout):
            if call.request.endswith(b"1") and not order:
                raise NotServed("moving")
            order.extend(row_keys(call.request))
            return await super().call(address, call, timeout)

    async def write():
        session = Session(["s:1"], 10, network)
        async with Batch(session, TABLE, None) as batch:
            for key, value in (("same", b"1"), ("same", b"2"), ("other", b"3")):
                await batch.put(key, {"f:q": value * (1 << 20)})

    order, network = [], Slow()
    asyncio.run(write())
    assert order == [b"other", b"same", b"same"]
    assert [value[:1] for _, value in network.applied] == [b"3", b"1", b"2"]
