"""Puts a tablet server on gRPC."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Any

import grpc

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import NotServed, TabletDBError, Unavailable
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.schema import parse
from tabletdb.protocol.tasks import run_together
from tabletdb.rpc.listener import STATUS_CODES, Routes, unary_handlers
from tabletdb.rpc.methods import METHODS
from tabletdb.rpc.reading import is_scan
from tabletdb.rpc.router import Router
from tabletdb.tabletserver.frontend.line_port import LinePort
from tabletdb.tabletserver.server import TabletServer
from tabletdb.tabletserver.write.outcomes import wire_error

# Past either of these, a stream's further calls wait in its client.
_CALLS_PER_STREAM = 1024
_UNSENT_BYTES_PER_STREAM = 8 * MIB
_MOST_UNSENT_BYTES = 32 * MIB
_MASTER_SILENCE_SECONDS = 5.0
_logger = logging.getLogger(__name__)


class Service:
    def __init__(self, server: TabletServer, lines: LinePort, clock: Clock) -> None:
        self.router = Router(server.local_network, [server.address], clock)
        self._server = server
        self._lines = lines
        self._streams: set[_Stream] = set()
        self._ending = asyncio.Event()

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        unary = [name for name, method in METHODS.items() if method.service != "Master" and not method.streams]
        ours = unary_handlers(unary, self._handle)
        ours[METHODS["Stream"].path] = grpc.stream_stream_rpc_method_handler(self._stream)
        ours[METHODS["Assign"].path] = grpc.stream_stream_rpc_method_handler(self._follow_master)
        return [Routes(ours)]

    def end_streams(self) -> None:
        """Each ends once it has answered what it was sent, and its client goes elsewhere."""
        self._ending.set()
        for stream in self._streams:
            stream.end()

    async def _handle(self, method: str, request: Any, timeout: float) -> Any:
        if method == "Send":
            return await admit_and_answer(self._server, request)
        if method == "OfferLine":
            return self._lines.offer()
        if METHODS[method].service != "Admin":
            return await self._server.handle_for_caller(method, request, timeout)
        # Our clients know other servers, which may hear from a master while this one is cut off.
        master = self._server.master
        if master.silent_seconds > _MASTER_SILENCE_SECONDS:
            raise NotServed(f"no master has spoken to {self._server.address} lately")

        async def until_cut_off() -> None:
            while master.silent_seconds <= _MASTER_SILENCE_SECONDS:
                await asyncio.sleep(0.5)
            raise Unavailable(f"{self._server.address} has lost touch with the master")

        return await run_together(self._server.handle_for_caller(method, request, timeout), until_cut_off())

    async def _follow_master(self, _: AsyncIterator[bytes], context: Any) -> None:
        async def answer_assignments() -> None:
            while (data := await context.read()) is not grpc.aio.EOF:
                report = await self._server.handle("Assign", parse(pb.Assignment, data, "the assignment"), 0)
                await context.write(report.SerializeToString())

        try:
            await run_together(answer_assignments(), self._ending.wait())
        except TabletDBError as error:
            await context.abort(STATUS_CODES[error.code], str(error))

    async def _stream(self, _: AsyncIterator[bytes], context: Any) -> None:
        stream = _Stream(self._server, context)
        self._streams.add(stream)
        try:
            await stream.run()
        except TabletDBError as error:
            await context.abort(STATUS_CODES[error.code], str(error))
        finally:
            self._streams.remove(stream)


class _Stream:
    """Carries out calls side by side. Replies that are ready together share a message."""

    def __init__(self, server: TabletServer, context: Any) -> None:
        self._server = server
        self._context = context
        self._running: set[asyncio.Task[None]] = set()
        self._unsent = pb.Replies()
        self._unsent_bytes = 0
        self._ending = False
        self._wake_writer = asyncio.Event()
        self._has_room = asyncio.Event()

    def end(self) -> None:
        self._ending = True
        self._wake_writer.set()

    async def run(self) -> None:
        try:
            await run_together(self._read(), self._write())
        finally:
            for task in self._running:
                task.cancel()

    async def _read(self) -> None:
        while (data := await self._context.read()) is not grpc.aio.EOF and not self._ending:
            for call in parse(pb.Calls, data, "a message of the stream").calls:
                while len(self._running) >= _CALLS_PER_STREAM or self._unsent_bytes > _UNSENT_BYTES_PER_STREAM:
                    self._has_room.clear()
                    await self._has_room.wait()
                task = asyncio.create_task(self._answer(call))
                self._running.add(task)
        self.end()
        await asyncio.Future()  # The writer finishes.

    async def _answer(self, call: pb.Call) -> None:
        try:
            reply = await admit_and_answer(self._server, call)
            if self._unsent_bytes > _MOST_UNSENT_BYTES and reply.page.responses:
                # Calls that began together can each bring a large row. The client asks again for this one.
                reply = pb.Reply(id=call.id, error=wire_error(NotServed("the stream has too much left to send")))
            self._unsent.replies.append(reply)
            self._unsent_bytes += reply.ByteSize()
        finally:
            self._running.discard(asyncio.current_task())
            self._wake_writer.set()

    async def _write(self) -> None:
        while self._running or self._unsent.replies or not self._ending:
            await self._wake_writer.wait()
            self._wake_writer.clear()
            replies, self._unsent, self._unsent_bytes = self._unsent, pb.Replies(), 0
            self._has_room.set()
            if replies.replies:
                await self._context.write(replies.SerializeToString())


async def admit_and_answer(server: TabletServer, call: pb.Call) -> pb.Reply:
    """For a call of ours, whether it came alone, on a stream or on a line."""
    try:
        size, scans = len(call.request), int(is_scan(call))
        server.admission.enter(size, scans)
        try:
            reply = await server.call(call)
        finally:
            server.admission.leave(size, scans)
    except TabletDBError as error:
        reply = pb.Reply(error=wire_error(error))
    except Exception as error:
        _logger.exception("a call to tablet %d failed", call.tablet)
        reply = pb.Reply(error=wire_error(TabletDBError(f"internal error: {error!r}")))
    reply.id = call.id
    return reply
