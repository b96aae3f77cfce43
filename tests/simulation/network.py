"""What lies between the processes: who listens, who is cut off, and the late copies of requests."""

import asyncio
import contextlib
from collections import Counter
from functools import partial

from tabletdb.protocol.errors import TabletDBError
from tabletdb.rpc.aio_network import AioNetwork
from tabletdb.rpc.server import Connection
from tests.simulation.loop import Process
from tests.simulation.streams import LINGER_SECONDS, connect

_REDIAL_SECONDS = 1.0


class Wires:
    """A process's name is its address."""

    def __init__(self, loop, random, trace):
        self.loop = loop
        self.random = random
        # The shares of writes that are cut in two, that are slow and that break their connection.
        self.cutting, self.slowness, self.loss = 0.1, 0.0, 0.0
        # The share of requests that arrive twice.
        self.duplication = 0.0
        self.cuts = Counter()
        # Writes that were sent again behind their sender's back, for each sender.
        self.duplicated = Counter()
        # Mishaps, by kind.
        self.counts = Counter()
        self._trace = trace
        self._listeners = {}
        self._echo = Process(loop, "echo")
        self._echo_network = AioNetwork(dial=partial(self.dial, self._echo))

    async def listen(self, process, server):
        """Gives `server` its connections, until cancelled."""
        answer = server.answer

        async def answer_as_a_step(call):
            await answer(call)
            self._trace.step(f"{process.name} {call.headers[b':path'].decode().rpartition('/')[2]} answered")

        server.answer = answer_as_a_step
        self._listeners[process.name] = process, server
        try:
            await asyncio.Future()
        finally:
            if self._listeners.get(process.name) == (process, server):
                del self._listeners[process.name]

    def connects(self, source, destination):
        return not self.cuts[source, destination]

    def latency(self):
        if self.slowness and self.random.random() < self.slowness:
            self.counts["stall"] += 1
            return LINGER_SECONDS * self.random.random() ** 3
        return 0.0002 + self.random.expovariate(1000)

    async def dial(self, process, protocol, address, tls=None):
        await asyncio.sleep(self.latency())
        while not (self.connects(process.name, address) and self.connects(address, process.name)):
            await asyncio.sleep(_REDIAL_SECONDS)
        listener, server = self._listeners.get(address, (None, None))
        if not (listener and listener.alive):
            raise ConnectionRefusedError
        connect(self, process, protocol, listener, Connection(server))

    def perhaps_duplicate(self, sender, address, headers, request, timeout):
        """TCP makes no copies, but a proxy that retries does."""

        async def send_copy(delay):
            await asyncio.sleep(delay)
            exchange = self._echo_network.start(address, headers, request, timeout)
            with contextlib.suppress(TabletDBError):
                await self._echo_network.wait(exchange, 2, min(timeout, LINGER_SECONDS), None)
            exchange.channel.end(exchange)

        if self.duplication and self.connects(sender, address) and self.random.random() < self.duplication:
            self.counts["duplicate"] += 1
            self.duplicated[sender] += dict(headers)[b":path"].endswith(b"/Send")
            self._echo.spawn(send_copy(LINGER_SECONDS * self.random.random() ** 2))


class SimulatedNetwork(AioNetwork):
    """One process's."""

    def __init__(self, wires, process):
        super().__init__(dial=partial(wires.dial, process))
        self._perhaps_duplicate = partial(wires.perhaps_duplicate, process.name)

    def start(self, address, headers, request, timeout):
        self._perhaps_duplicate(address, headers, request, timeout)
        return super().start(address, headers, request, timeout)
