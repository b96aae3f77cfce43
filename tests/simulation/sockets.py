"""The blocking client's sockets, sleeps and background loop, for the simulation's threads."""

import asyncio
from types import SimpleNamespace
from unittest import mock

from tabletdb.client import session
from tabletdb.rpc import blocking_network
from tabletdb.rpc.credentials import Credentials
from tests.simulation.loop import current_process
from tests.simulation.network import SimulatedNetwork


def simulated_sockets(wires):
    """A context manager, within which BlockingNetwork runs on `wires` and on virtual time."""

    def dial_blocking(address, tls, timeout):
        connected = _Socket(wires.loop)
        dialing = wires.loop.create_task(wires.dial(current_process(), connected, address))
        if not wires.loop.block_until(dialing, timeout):
            dialing.cancel()
            raise TimeoutError
        dialing.result()
        return connected

    return mock.patch.multiple(
        blocking_network,
        dial_blocking=dial_blocking,
        time=SimpleNamespace(monotonic=wires.loop.time, sleep=wires.loop.block),
    )


class SimulatedBlockingSession(session.BlockingSession):
    def __init__(self, addresses, timeout, wires, process):
        network = SimulatedNetwork(wires, process)
        with mock.patch.multiple(session, SystemClock=lambda: process, AioNetwork=lambda _: network):
            super().__init__(addresses, timeout, Credentials())
        self._loop = wires.loop

    async def on_loop(self, work):
        self._loop.block_until(task := self._loop.create_task(work))
        return task.result()


class _Socket(asyncio.Protocol):
    def __init__(self, loop):
        self._loop = loop
        self._transport = self._timeout = self._changed = None
        self._received = bytearray()
        self._is_full = False

    def settimeout(self, seconds):
        self._timeout = seconds

    def send(self, data):
        self._wait_until(lambda: not self._is_full)
        if self._transport.is_closing():
            raise BrokenPipeError
        # As a kernel does, it may take only a part.
        self._transport.write(taken := data[:1000])
        return len(taken)

    def recv_into(self, buffer):
        self._wait_until(lambda: self._received)
        size = min(len(buffer), len(self._received))
        buffer[:size] = self._received[:size]
        del self._received[:size]
        return size

    def close(self):
        self._transport.close()

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._received += data
        self._wake()

    def connection_lost(self, exc):
        self._wake()

    def pause_writing(self):
        self._is_full = True

    def resume_writing(self):
        self._is_full = False
        self._wake()

    def _wake(self):
        if self._changed and not self._changed.done():
            self._changed.set_result(None)

    def _wait_until(self, condition):
        deadline = self._loop.now + self._timeout
        while not (condition() or self._transport.is_closing()):
            self._changed = self._loop.create_future()
            if not self._loop.block_until(self._changed, deadline - self._loop.now):
                raise TimeoutError
