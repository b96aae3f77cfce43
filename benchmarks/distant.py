"""Sites that are far apart, on one machine.

Each site listens on a loopback host of its own. Its daemons start through `python -m benchmarks.distant ARGUMENTS...`,
which is the `tabletdb` command line, but dials any other site through a relay. The relay has that server's port on
RELAY_HOST, and holds back what it passes on. Clients, and the daemons of one site, reach each other directly.
"""

import asyncio
import multiprocessing
import os
from collections import deque
from contextlib import contextmanager
from functools import partial

from tabletdb.rpc.aio_network import AioNetwork
from tabletdb.rpc.sockets import host_and_port
from tabletdb.tools import cli

RELAY_HOST = "127.0.0.9"


def distant(host):
    """The settings that make a Cluster on this host start its daemons through this module."""
    return {"module": __name__, "environment": {"SITE_HOST": host}}


@contextmanager
def relay(addresses, round_trip_ms):
    """Outside this block, no site can reach those addresses of another. Yields an event: the first was dialled."""
    context = multiprocessing.get_context("spawn")
    ready, dialled = context.Event(), context.Event()
    process = context.Process(target=_run_relay, args=(addresses, round_trip_ms / 2000, ready, dialled), daemon=True)
    process.start()
    try:
        if not ready.wait(30):
            raise RuntimeError("the relay did not start")
        yield dialled
    finally:
        process.kill()
        process.join()


def _run_relay(addresses, delay, ready, dialled):
    def accept(address):
        if address == addresses[0]:
            dialled.set()
        return _Near(*host_and_port(address), delay)

    async def serve():
        loop = asyncio.get_running_loop()
        for address in addresses:
            await loop.create_server(partial(accept, address), RELAY_HOST, host_and_port(address)[1])
        ready.set()
        await asyncio.Event().wait()

    asyncio.run(serve())


class _End(asyncio.Protocol):
    """One of a relayed connection's two sockets. What it receives leaves by the other, `delay` seconds later."""

    def __init__(self, delay, other=None):
        self.other = other
        self._delay = delay
        self._held = deque()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self._held.append(data)
        asyncio.get_running_loop().call_later(self._delay, self._pass_on)

    def connection_lost(self, _):
        if self.other:
            self.data_received(None)

    def _pass_on(self):
        if (data := self._held.popleft()) is None:
            self.other.transport.close()
        elif not self.other.transport.is_closing():
            self.other.transport.write(data)


class _Near(_End):
    def __init__(self, host, port, delay):
        super().__init__(delay)
        self._target = host, port

    def connection_made(self, transport):
        super().connection_made(transport)
        transport.pause_reading()
        self._dialing = asyncio.create_task(self._dial())

    async def _dial(self):
        try:
            far = partial(_End, self._delay, self)
            _, self.other = await asyncio.get_running_loop().create_connection(far, *self._target)
        except OSError:
            self.transport.abort()
        else:
            self.transport.resume_reading()


def _dial_other_sites_through_the_relay(own_host):
    construct = AioNetwork.__init__

    def with_detour(network, *arguments, **options):
        construct(network, *arguments, **options)
        dial = network.dial

        def detour(protocol, address, tls):
            host, port = host_and_port(address)
            return dial(protocol, address if host == own_host else f"{RELAY_HOST}:{port}", tls)

        network.dial = detour

    AioNetwork.__init__ = with_detour


if __name__ == "__main__":
    _dial_other_sites_through_the_relay(os.environ["SITE_HOST"])
    cli.main()
