"""The router against a scripted cluster, which splits, merges and loses replies at moments a real one seldom does."""

import asyncio
import itertools
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabletdb.client._encode import Encoder, row_keys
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
    Overloaded,
    Refused,
    ResourceExhausted,
    TabletDBError,
    Unavailable,
    error_from,
)
from tabletdb.protocol.ranges import RowRange
from tabletdb.rpc.credentials import Credentials
from tabletdb.rpc.reading import Reading
from tabletdb.rpc.retry import Attempts
from tabletdb.rpc.router import Router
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
        self._script = list(script)
        self._errors = iter(errors)
        self._ids = itertools.count(1)
        self._outcomes = {}
        self.arrange([b"a"])

    def arrange(self, splits):
        self.tablets = {next(self._ids): RowRange(*ends) for ends in itertools.pairwise([b"", *sorted(splits), b""])}

    async def request(self, address, method, request, timeout):
        tablets = [pb.Location(tablet=n, start=r.start, end=r.end, address="s:1") for n, r in self.tablets.items()]
        return pb.Locations(table=pb.Table(id=self.table_id), tablets=tablets)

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
        return self._page(found, min(2, request.rows_limit or 2))

    def _page(self, found, size):
        sent = found[:size]
        return pb.Reply(page=pb.Page(responses=sent, rows=len(sent), resume_after=sent[-1] if found[size:] else b""))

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


def router_on(network):
    return Router(network, ["s:1"], SystemClock())


def read(network, request):
    async def all_pages():
        return [key async for page in router_on(network).read_pages(TABLE, request, 10) for key in page.responses]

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
    failures = asyncio.run(router_on(network).mutate(TABLE, puts(entries), 10))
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
        (itertools.repeat(NotServed("moving")), DeadlineExceeded),
        (itertools.repeat(Refused("nothing listens")), DeadlineExceeded),
        (itertools.chain([Unavailable("reset")], itertools.repeat(NotServed("moving"))), OutcomeUnknown),
        (itertools.repeat(DeadlineExceeded("silence")), OutcomeUnknown),
        ([ResourceExhausted("disk full")], ResourceExhausted),
        ([Unavailable("reset"), ResourceExhausted("disk full")], OutcomeUnknown),
        (itertools.chain([Unavailable("reset")], itertools.repeat(FailedPrecondition("no room"))), OutcomeUnknown),
        ([Unavailable("reset"), NotFound("no such table")], OutcomeUnknown),
        ([Unavailable("reset"), error_from(FailedPrecondition.code, "no counter", settled=True)], FailedPrecondition),
    ],
)
def test_a_failed_write_says_whether_it_may_have_been_applied(errors, raised):
    with pytest.raises(raised) as caught:
        asyncio.run(router_on(Scripted(errors=errors)).mutate(TABLE, puts([(b"a", "f")]), 0.2))
    assert type(caught.value) is raised


def test_a_write_in_doubt_goes_on_past_a_refusal_until_it_reaches_the_ledger():
    network = Scripted([(None, True)], [None, FailedPrecondition("its server is at its limit of tablets")])
    assert asyncio.run(router_on(network).mutate(TABLE, puts([(b"a", "f")]), 10)) == []
    assert len(network.applied) == 1


def test_a_patient_write_follows_its_tablet_away_from_a_server_that_stays_overloaded():
    class Moved(Scripted):
        async def request(self, address, method, request, timeout):
            lookups.append(address)
            if len(lookups) == 2:
                raise ResourceExhausted("too many requests")
            owner = "s:1" if len(lookups) == 1 else "s:2"
            return pb.Locations(tablets=[pb.Location(tablet=2, address=owner)])

        async def call(self, address, call, timeout):
            if address == "s:1":
                raise Overloaded("busy")
            return await super().call(address, call, timeout)

    lookups, network = [], Moved()
    assert asyncio.run(router_on(network).mutate(TABLE, puts([(b"a", "f")]), 60, patient=True)) == []
    assert len(network.applied) == 1


def test_only_a_patient_write_waits_for_an_overloaded_server():
    def write(errors, **options):
        network = Scripted(errors=errors)
        assert asyncio.run(router_on(network).mutate(TABLE, puts([(b"a", "f")]), **options)) == []
        return len(network.applied)

    assert write([Overloaded("busy")] * 3, timeout=60, patient=True) == 1
    with pytest.raises(ResourceExhausted, match=r"^busy$"):
        write([Overloaded("busy")], timeout=60)
    with pytest.raises(ResourceExhausted, match=r"gave up after 0\.2 s: busy"):
        write(itertools.repeat(Overloaded("busy")), timeout=0.2, patient=True)
    with pytest.raises(OutcomeUnknown):
        write(itertools.chain([Unavailable("reset")], itertools.repeat(Overloaded("busy"))), timeout=0.2, patient=True)


@pytest.mark.parametrize(("answer_seconds", "write_error"), [(0.02, Overloaded), (0.15, Overloaded | OutcomeUnknown)])
def test_giving_up_on_an_overloaded_server_says_so_wherever_the_deadline_falls(answer_seconds, write_error):
    class Busy(Scripted):
        async def call(self, address, call, timeout):
            await asyncio.sleep(min(answer_seconds, timeout))
            raise Overloaded("busy") if answer_seconds < timeout else DeadlineExceeded("no answer in time")

    async def give_up(loop, seconds):
        router = Router(Busy(), ["s:1"], SimpleNamespace(monotonic=loop.time))
        with pytest.raises(Overloaded, match="busy"):
            await router.read_page(Reading(TABLE, v2.ReadRowsRequest()), Attempts(router.clock, seconds, patient=True))
        with pytest.raises(TabletDBError, match="busy") as caught:
            await router.mutate(TABLE, puts([(b"a", "f")]), seconds, patient=True)
        assert isinstance(caught.value, write_error)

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
        session = Session(["s:1"], 10, Credentials())
        session.router = router_on(network)
        async with Batch(session, TABLE, None) as batch:
            for key, value in (("same", b"1"), ("same", b"2"), ("other", b"3")):
                await batch.put(key, {"f:q": value * (1 << 20)})

    order, network = [], Slow()
    asyncio.run(write())
    assert order == [b"other", b"same", b"same"]
    assert [value[:1] for _, value in network.applied] == [b"3", b"1", b"2"]
