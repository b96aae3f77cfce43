"""The serving end of `client.lines`. A line has the rights of whoever was given its ticket."""

import asyncio
import contextlib
import secrets
import socket
import ssl
from collections.abc import Awaitable, Callable

from tabletdb.client.lines import LENGTH_BYTES, LONGEST_WAIT_SECONDS
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import Rights, caller
from tabletdb.protocol.errors import InvalidArgument, Overloaded, ResourceExhausted
from tabletdb.protocol.schema import parse
from tabletdb.rpc.network import SMALL_REQUEST_BYTES
from tabletdb.rpc.reading import is_scan
from tabletdb.tabletserver.frontend.admission import Quota

MAX_LINES = 1000

_TICKET_BYTES = 32
_GREETING_SECONDS = 5.0
_UNREAD_SECONDS = 5.0
_SLOWEST_BYTES_PER_SECOND = 250_000


class LinePort:
    def __init__(self, bound: socket.socket, tls: ssl.SSLContext | None) -> None:
        self._bound = bound
        self._tls = tls
        self._offers: dict[bytes, tuple[bytes, Rights]] = {}
        self._connections: set[asyncio.StreamWriter] = set()

    async def serve(self, answer: Callable[[pb.Call], Awaitable[pb.Reply]], scans: Quota) -> None:
        async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._connections.add(writer)
            try:
                with contextlib.suppress(OSError, EOFError, InvalidArgument, Overloaded):
                    if len(self._connections) <= MAX_LINES and await self._greet(reader, writer):
                        await _answer_calls(reader, writer, answer, scans)
            finally:
                self._connections.remove(writer)
                writer.transport.abort()

        # So that the lines of a host that has vanished are closed.
        self._bound.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        handshake_seconds = _GREETING_SECONDS if self._tls else None
        await asyncio.start_server(attend, sock=self._bound, ssl=self._tls, ssl_handshake_timeout=handshake_seconds)

    def offer(self) -> pb.LineOffer:
        """For `access.caller`, good for one connection within a few seconds."""
        if len(self._connections) + len(self._offers) >= MAX_LINES:
            raise ResourceExhausted(f"the server is at its limit of {MAX_LINES:,} lines")
        ticket, proof = secrets.token_bytes(_TICKET_BYTES), secrets.token_bytes(_TICKET_BYTES)
        self._offers[ticket] = proof, caller.get()
        asyncio.get_running_loop().call_later(_GREETING_SECONDS, self._offers.pop, ticket, None)
        return pb.LineOffer(port=self._bound.getsockname()[1], ticket=ticket, proof=proof)

    async def _greet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        async with asyncio.timeout(_GREETING_SECONDS):
            offer = self._offers.pop(await reader.readexactly(_TICKET_BYTES), None)
        if offer:
            writer.write(offer[0])
            caller.set(offer[1])
        return offer is not None


async def _answer_calls(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    answer: Callable[[pb.Call], Awaitable[pb.Reply]],
    scans: Quota,
) -> None:
    while (size := int.from_bytes(await reader.readexactly(LENGTH_BYTES))) <= 2 * SMALL_REQUEST_BYTES:
        call = parse(pb.Call, await reader.readexactly(size), "a call")
        parts = await _parts_of_page(answer(call)) if is_scan(call) else [(await answer(call)).SerializeToString()]
        if writer.is_closing():
            return
        writer.writelines([len(parts[0]).to_bytes(LENGTH_BYTES), *parts])
        size = sum(map(len, parts))
        del parts
        await (_drain_as_scan(writer, size, scans) if size > SMALL_REQUEST_BYTES else writer.drain())


async def _parts_of_page(answer: Awaitable[pb.Reply]) -> list[bytes]:
    # By then the client has hung up, and asked again another way.
    async with asyncio.timeout(LONGEST_WAIT_SECONDS):
        reply = await answer
    if responses := list(reply.page.responses):
        reply.page.ClearField("responses")
        reply.page.following.extend(map(len, responses))
    return [reply.SerializeToString(), *responses]


async def _drain_as_scan(writer: asyncio.StreamWriter, size: int, scans: Quota) -> None:
    """A reply that waits here for its reader counts as an open scan, but not for long: the client can ask again."""
    scans.take()
    try:
        async with asyncio.timeout(_UNREAD_SECONDS + size / _SLOWEST_BYTES_PER_SECOND):
            await writer.drain()
    finally:
        scans.give_back()
