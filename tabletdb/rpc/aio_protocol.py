"""Moves an HTTP/2 endpoint's bytes on an event loop, for clients and servers alike."""

import asyncio
from typing import cast

from tabletdb.protocol.limits import KIB
from tabletdb.rpc._http2 import Endpoint

# The calls of one turn of the loop share a write, but no more than this: the peer works on them while we make the rest.
_CALLS_PER_WRITE = 8
# A little at a time, since what the transport holds counts against no budget.
_WRITE_BYTES = 256 * KIB


class Http2Protocol(asyncio.Protocol):
    def __init__(self, endpoint: Endpoint) -> None:
        self.loop = asyncio.get_running_loop()
        self.endpoint = endpoint
        self.is_paused = False
        self.reads = 0
        self._transport: asyncio.Transport | None = None
        self._unflushed = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.flush()

    def data_received(self, data: bytes) -> None:
        self.reads += 1
        self.endpoint.receive(data)
        self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self.endpoint.lose()

    def pause_writing(self) -> None:
        self.is_paused = True

    def resume_writing(self) -> None:
        self.is_paused = False
        self.flush_soon()

    def abort(self) -> None:
        if self._transport:
            self._transport.abort()
        self.connection_lost(None)

    def flush_soon(self) -> None:
        self._unflushed += 1
        if self._unflushed == 1:
            self.loop.call_soon(self.flush)

    def flush_call(self) -> None:
        """After queuing a request or an answer."""
        self.flush() if len(self.endpoint.streams) == 1 or self._unflushed >= _CALLS_PER_WRITE else self.flush_soon()

    def flush(self) -> None:
        self._unflushed = 0
        while (transport := self._transport) and not self.is_paused and (data := self.endpoint.output(_WRITE_BYTES)):
            if transport.is_closing():
                return
            transport.write(data)
            if len(data) < _WRITE_BYTES:
                break
        if transport and self.endpoint.is_closed:
            transport.close()
