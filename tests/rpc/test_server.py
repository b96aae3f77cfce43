"""The serving end against peers that stall, lie and vanish. Transport and time are virtual, to inject those faults."""

import asyncio
import gc
import gzip
import tracemalloc
from random import Random

import ngh2
import pytest

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import DeadlineExceeded, InvalidArgument, NotServed, TabletDBError
from tabletdb.protocol.limits import KIB, MAX_REQUEST_BYTES, MIB
from tabletdb.rpc import _http2 as http2
from tabletdb.rpc.aio_network import AioNetwork
from tabletdb.rpc.budget import Budget
from tabletdb.rpc.server import Connection, Server, ServerCall
from tests.rpc.peer import PREFIX, Peer, framed
from tests.simulation.loop import VirtualLoop
from tests.support.fuzz import ROUNDS, mutants

GZIP = [(b"grpc-encoding", b"gzip")]
LARGE = Random(0).randbytes(200 * KIB)
LARGE_GZIP, SMALL_GZIP = (framed(gzip.compress(data), 1) for data in (LARGE, bytes(300 * KIB)))


class Site:
    """A server whose methods are the last words of their paths."""

    def __init__(self, small_bytes=MIB):
        self.requests, self.responses, self.small = Budget(500 * KIB), Budget(500 * KIB), Budget(small_bytes)
        self.server = Server(self.answer, self.small, frozenset([b"/urgent/echo"]))
        self.received, self.go_on = [], asyncio.Event()
        self.sweep = asyncio.create_task(self.server.run())

    @property
    def used_bytes(self):
        return self.requests.used_bytes, self.responses.used_bytes, self.small.used_bytes

    async def answer(self, call):
        method = call.headers.get(b":path", b"").rpartition(b"/")[2]
        try:
            call.begin()
            if (request := await call.receive(self.requests)) is None:
                raise InvalidArgument("no request")
            self.received.append(request)
            if method in (b"wait", b"Send"):
                await self.go_on.wait()
            for page in range(3 if method in (b"pages", b"fail") else 0):
                call.release(self.responses)
                await call.hold(self.responses, len(LARGE))
                call.is_repeatable = True
                await call.send([LARGE])
                if page and method == b"fail":
                    raise InvalidArgument("halfway")
        except TabletDBError as error:
            call.finish(error=error)
        else:
            call.finish([request])


class Link(asyncio.Transport):
    """A peer's connection to the site. While it is blocked, what the server writes stays in `unread`."""

    def __init__(self, site, **options):
        super().__init__()
        self.peer, self.unread = Peer(**options), b""
        self.is_blocked = self.is_closed = False
        self.connection = Connection(site.server)
        self.connection.connection_made(self)

    def write(self, data):
        self.unread += data
        if self.is_blocked:
            self.connection.pause_writing()

    def is_closing(self):
        return self.is_closed

    def close(self):
        if not self.is_closed:
            self.is_closed = True
            asyncio.get_running_loop().call_soon(self.connection.connection_lost, None)

    abort = close

    async def settle(self, seconds=0.01):
        for _ in range(8):
            if not self.is_closed and (data := self.peer.engine.data_to_send()):
                self.connection.data_received(data)
            await asyncio.sleep(seconds / 8)
            if not self.is_blocked and not self.is_closed:
                unread, self.unread = self.unread, b""
                self.peer.receive(unread)
                self.close() if self.peer.has_hung_up else self.connection.resume_writing()


class Loop(VirtualLoop):
    def __init__(self):
        super().__init__(Random(0))
        self.all_tasks = []

    def create_task(self, coro, **options):
        self.all_tasks.append(super().create_task(coro, **options))
        return self.all_tasks[-1]


def simulate(scenario, **options):
    """Then every call must have ended, with no error of its own, and have given back all that it held."""

    async def main():
        site = Site(**options)
        await scenario(site)
        for connection in list(site.server.connections):
            connection.abort()
        await asyncio.sleep(1)
        assert site.used_bytes == (0, 0, 0)
        assert {task for task in loop.all_tasks if not task.done()} == {site.sweep, asyncio.current_task()}
        errors = [task.exception() for task in loop.all_tasks if task.done() and not task.cancelled()]
        assert [error for error in errors if error and not isinstance(error, TabletDBError)] == []
        site.sweep.cancel()

    (loop := Loop()).run(main())


@pytest.mark.parametrize("seed", range(60))
def test_every_budget_returns_to_zero_however_calls_end(seed):
    rng = Random(seed)
    bodies = [b"", b"\0\0", framed(b"small"), framed(LARGE), framed(LARGE)[:-1], 2 * framed(LARGE), LARGE_GZIP]
    bodies += [SMALL_GZIP, framed(b"not gzip", 1), framed(LARGE, 1), PREFIX.pack(0, MAX_REQUEST_BYTES + 1)]
    timeouts = [[], [], [(b"grpc-timeout", b"50m")], [(b"grpc-timeout", b"soon")]]

    async def scenario(site):
        links = []
        for _ in range(60):
            links = [link for link in links if not link.is_closed and link.peer.engine.can_send_request]
            if len(links) < 2:
                links.append(Link(site, window=rng.choice([0, 65_535, 8 * MIB])))
            link, chance = rng.choice(links), rng.random()
            if chance < 0.7:
                path, headers = "/" + rng.choice(["echo", "wait", "pages", "fail"]), rng.choice(timeouts)
                link.peer.call(path, rng.choice(bodies), headers + rng.choice([GZIP, GZIP, []]), ends=chance < 0.6)
            elif chance < 0.8 and (calls := list(link.connection.endpoint.streams.values())):
                if (stream := rng.choice(calls).id) not in link.peer.closed:
                    link.peer.engine.reset_stream(stream)
            elif chance < 0.9:
                link.is_blocked = not link.is_blocked
            else:
                rng.choice([link.close, link.connection.go_away, site.go_on.set])()
            await link.settle(rng.choice([0, 0.01, 0.01, 3]))
            assert min(site.used_bytes) >= 0

    simulate(scenario)


def test_malformed_http2_ends_at_most_its_own_connection():
    def recording(*bodies):
        peer = Peer()
        for path, body, headers in bodies:
            peer.call(path, body, headers)
        sent = peer.engine.data_to_send()
        peer.engine.ping(b"12345678")
        peer.engine.reset_stream(1)
        peer.engine.send_goaway()
        return sent, sent + peer.engine.data_to_send()

    seeds = recording(
        ("/wait", framed(b"a"), [(b"grpc-timeout", b"1m")]),
        ("/echo", framed(gzip.compress(b"b", mtime=0), 1), GZIP),
        ("/echo", PREFIX.pack(0, MIB), []),
    )

    async def scenario(site):
        bystander, rng, closed = Link(site), Random(0), 0
        waiting = bystander.peer.call("/wait", framed(b"patient"))
        await bystander.settle()
        for data in mutants(*seeds, rounds=ROUNDS // 2):
            link, cut = Link(site), rng.randrange(len(data) + 1)
            link.is_blocked = rng.random() < 0.3
            for piece in (data[:cut], data[cut:]):
                if not link.is_closed:
                    link.connection.data_received(piece)
                await asyncio.sleep(0.06)
            closed += link.is_closed
            link.close()
        assert ROUNDS // 20 < closed < ROUNDS // 2
        site.go_on.set()
        await bystander.settle()
        assert (bystander.peer.status(waiting), bystander.peer.data[waiting]) == (b"0", framed(b"patient"))

    simulate(scenario)


@pytest.mark.parametrize("body", [framed(LARGE), LARGE_GZIP], ids=["plain", "gzip"])
def test_large_requests_are_not_read_until_there_is_room(body):
    async def scenario(site):
        link = Link(site)
        streams = [link.peer.call("/wait", body, GZIP) for _ in range(8)]
        await link.settle(1)
        read = [stream for stream in streams if not link.peer.engine.queued_body_size(stream)]
        assert 1 <= len(read) == len(site.received) <= 2
        site.go_on.set()
        for _ in streams:
            await link.settle(3)
        assert site.received == [LARGE] * 8

    simulate(scenario)


def test_a_sender_that_stalls_is_refused_only_once_another_needs_its_room():
    async def scenario(site):
        link = Link(site, window=MIB)
        stalled = link.peer.call("/echo", PREFIX.pack(0, 400 * KIB), ends=False)
        await link.settle(60)
        assert not link.peer.closed
        other = link.peer.call("/echo", framed(LARGE))
        await link.settle(1)
        assert link.peer.closed == {stalled: http2.REFUSED_STREAM, other: 0}
        assert site.received == [LARGE]

    simulate(scenario)


def test_what_a_peer_with_a_huge_window_has_not_read_stays_within_the_budget():
    async def scenario(site):
        link = Link(site, window=64 * MIB)
        link.peer.call("/wait", framed(bytes(3 * MIB)))
        await link.settle()
        link.is_blocked = True
        site.go_on.set()
        await link.settle()
        assert 0 < len(link.unread) < MIB and site.requests.used_bytes == 3 * MIB

    simulate(scenario)


def test_little_is_kept_of_what_follows_a_request():
    async def scenario(site):
        link = Link(site)
        empties = link.peer.call("/wait", framed(b"") * 10_000)
        trailing = link.peer.call("/wait", framed(LARGE) + framed(bytes(8 * MIB)))
        await link.settle()
        assert link.peer.closed == {empties: http2.REFUSED_STREAM}
        assert site.received == [LARGE] and link.peer.engine.queued_body_size(trailing) > 8 * MIB - 2 * len(LARGE)

    simulate(scenario)


def test_what_follows_a_request_takes_no_memory_by_claiming_a_length():
    async def scenario(site):
        link = Link(site)
        stream = link.peer.call("/wait", framed(LARGE)[:-1], ends=False)
        await link.settle()
        link.peer.engine.send_data(stream, LARGE[-1:] + PREFIX.pack(0, 1 << 30) + bytes(140 * KIB))
        tracemalloc.start()
        try:
            await link.settle()
            assert [call.announced for call in link.connection.endpoint.streams.values()] == [1 << 30]
            assert tracemalloc.get_traced_memory()[1] < 8 * MIB
        finally:
            tracemalloc.stop()

    simulate(scenario)


def test_nothing_is_kept_of_calls_that_were_cancelled_while_their_client_did_not_read():
    async def scenario(site):
        link = Link(site)
        await link.settle()
        link.is_blocked = True
        for _ in range(20):
            stream = link.peer.call("/pages", framed(b""))
            await link.settle()
            link.peer.engine.reset_stream(stream)
            await link.settle()
        assert len(site.received) == 20
        asyncio.get_running_loop().all_tasks[2:] = []
        gc.collect()
        assert not [
            each for each in gc.get_objects() if type(each) is ServerCall and each._connection is link.connection
        ]

    simulate(scenario)


def test_a_large_request_that_has_its_room_is_not_refused_for_the_small_ones():
    async def scenario(site):
        link = Link(site)
        stream = link.peer.call("/wait", framed(LARGE)[: 100 * KIB], ends=False)
        await link.settle()
        site.small.used_bytes += 2 * MIB
        link.peer.engine.send_data(stream, framed(LARGE)[100 * KIB :], end_stream=True)
        await link.settle()
        site.small.used_bytes -= 2 * MIB
        assert site.received == [LARGE]

    simulate(scenario)


def test_calls_that_fill_the_server_leave_room_for_ours_which_they_wait_for():
    async def scenario(site):
        link = Link(site)
        waiting = []
        while not link.peer.closed:
            waiting.append(link.peer.call("/google/wait", framed(bytes(30 * KIB))))
            await link.settle()
        assert link.peer.closed == {waiting[-1]: http2.REFUSED_STREAM}
        assert len(site.received) == len(waiting) - 1
        others = [link.peer.call(path, framed(bytes(60 * KIB))) for path in ("/tabletdb.v2/echo", "/urgent/echo")]
        await link.settle()
        assert [link.peer.status(stream) for stream in others] == [b"0", b"0"]

    simulate(scenario)


def test_a_deadline_ends_a_call_whose_client_does_not():
    async def scenario(site):
        link = Link(site)
        stream = link.peer.call("/wait", framed(b""), [(b"grpc-timeout", b"5S")])
        await link.settle(4)
        assert link.peer.status(stream) is None
        await link.settle(2)
        assert link.peer.status(stream) == b"4"
        assert site.used_bytes == (0, 0, 0)

    simulate(scenario)


def test_a_server_that_stops_finishes_the_calls_begun_and_runs_no_later_one():
    async def scenario(site):
        link = Link(site)
        begun = link.peer.call("/wait", framed(b"begun"))
        await link.settle()
        stopping = asyncio.create_task(site.server.shut_down(5))
        await asyncio.sleep(1)
        late = link.peer.call("/echo", framed(b"late"))
        await link.settle()
        assert link.peer.goodbyes == [0, 0] and link.peer.closed == {late: ngh2.ErrorCode.REFUSED_STREAM}
        assert not stopping.done()
        site.go_on.set()
        await stopping
        link.peer.receive(link.unread)
        assert (link.peer.status(begun), site.received) == (b"0", [b"begun"])

    simulate(scenario)


class Pipe(asyncio.Transport):
    def __init__(self, receiver):
        super().__init__()
        self.write = lambda data: asyncio.get_running_loop().call_soon(receiver.data_received, data)
        self.is_closing = lambda: False
        self.close = self.abort = lambda: None


@pytest.mark.parametrize(("size", "count"), [(200 * KIB, 6), (10, http2.MAX_CALLS_PER_CONNECTION + 20)])
def test_a_write_that_our_client_calls_not_served_never_arrives(size, count):
    """It is held back by flow control, or by the limit of streams, until its time is up."""

    async def scenario(site):
        async def dial(protocol, address, tls):
            (connection := Connection(site.server)).connection_made(Pipe(protocol))
            protocol.connection_made(Pipe(connection))

        network = AioNetwork(dial=dial)
        calls = [pb.Call(tablet=number, request=bytes(size)) for number in range(count)]
        sends = [network.send("s:1", [call], 1 if call.tablet > count - 4 else 3) for call in calls]
        asyncio.get_running_loop().call_later(2, site.go_on.set)
        outcomes = await asyncio.gather(*sends, return_exceptions=True)
        await asyncio.sleep(5)
        arrived = {pb.Calls.FromString(request).calls[0].tablet for request in site.received}
        assert arrived == set(range(count - 3))
        assert [type(outcome) for outcome in outcomes[-3:]] == [NotServed] * 3
        assert not any(isinstance(outcome, NotServed | DeadlineExceeded) for outcome in outcomes[:-3])
        await network.close()

    simulate(scenario, small_bytes=64 * MIB)
