"""A write to many rows: one part for each tablet, and one call for each server. It needs an event loop."""

import asyncio
import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import InvalidArgument, OutcomeUnknown, TabletDBError
from tabletdb.rpc._divide import divide, first_row_key
from tabletdb.rpc.keyspace import Tablet, TabletMap
from tabletdb.rpc.retry import Attempts
from tabletdb.rpc.router import Router, aimed, error_of


class Failure(NamedTuple):
    entry: int
    error: TabletDBError


@dataclass(slots=True)
class _Part:
    request: bytes
    attempts: Attempts
    # Its entries' indexes in the whole write.
    entries: Sequence[int]
    tablet: Tablet | None = None
    # Once it has been sent: its id, and its entries' places in the first attempt that had that id.
    write: pb.WriteId | None = None
    places: Sequence[int] = ()


async def write_rows(router: Router, table: str, request: bytes, timeout: float, view: str = "") -> list[Failure]:
    """Apply a serialized MutateRowsRequest. An error is raised only if it befell every entry's call."""
    write = _BatchWrite(router, table, view)
    try:
        async with write.tasks:
            await write.deliver(_Part(request, Attempts.at_write(router.clock, timeout), range(len(request))))
            del request  # Its parts are copies.
    finally:
        for write_id in write.ids:
            router.write_ids.finish(write_id)
    if not write.was_answered:
        raise max((error for _, error in write.failed), key=lambda error: isinstance(error, OutcomeUnknown))
    failures = write.failures + [Failure(entry, error) for part, error in write.failed for entry in part.entries]
    return sorted(failures, key=lambda failure: failure.entry)


class _BatchWrite:
    def __init__(self, router: Router, table: str, view: str) -> None:
        self.tasks = asyncio.TaskGroup()
        self.ids: list[pb.WriteId] = []
        self.was_answered = False
        self.failures: list[Failure] = []
        self.failed: list[tuple[_Part, TabletDBError]] = []
        self._router = router
        self._table = table
        self._view = view

    async def deliver(self, part: _Part, *, has_failed: bool = False) -> None:
        router, attempts = self._router, part.attempts
        try:
            if has_failed:
                await attempts.pause(router.network)
            if (key := first_row_key(part.request)) is None:
                raise InvalidArgument("No mutations provided (entries)")
            tablets = await router.locator.find(router.network, self._table, key, False, attempts, part.tablet)
            seconds, pieces = attempts.before_trying(self._table, tablets), _divided(part, tablets)
        except (TabletDBError, ValueError) as error:
            malformed = InvalidArgument(f"the MutateRowsRequest is malformed: {error}")
            self.failed.append((part, error if isinstance(error, TabletDBError) else malformed))
            return
        by_server = defaultdict(list)
        for piece in pieces:
            assert piece.tablet
            by_server[piece.tablet.address].append(piece)
        for piece in by_server.pop("", ()):
            self.tasks.create_task(self.deliver(piece))
        for address, group in by_server.items():
            self.tasks.create_task(self._send(address, group, tablets, seconds))

    async def _send(self, address: str, parts: list[_Part], tablets: TabletMap, seconds: float) -> None:
        router = self._router
        assert parts[0].tablet
        is_lost = partial(router.has_new_owner, self._table, parts[0].tablet)
        calls = [self._call(part, seconds) for part in parts]
        try:
            replies = await router.network.send(address, calls, seconds, is_lost)
        except TabletDBError as error:
            for part, call in zip(parts, calls, strict=True):
                self._retry(part, call, tablets, error)
            return
        for part, call, reply in zip(parts, calls, replies, strict=True):
            if reply.HasField("error"):
                self._retry(part, call, tablets, error_of(reply.error))
            else:
                self.was_answered = True
                self.failures += [Failure(part.entries[f.index], error_of(f.error)) for f in reply.failures]

    def _call(self, part: _Part, seconds: float) -> pb.Call:
        assert part.tablet
        if part.write is None:
            part.write, part.places = self._router.write_ids.begin(pb.WriteId(), self), range(len(part.entries))
            self.ids.append(part.write)
        call = pb.Call(method=pb.Call.MUTATE_ROWS, request=part.request, write=part.write, view=self._view)
        part.request = b""  # It may be large, and the call has it.
        return aimed(call, part.tablet, seconds)

    def _retry(self, part: _Part, call: pb.Call, tablets: TabletMap, error: TabletDBError) -> None:
        assert part.tablet
        part.request = call.request
        try:
            self._router.note_failure(tablets, part.tablet, part.attempts, error)
        except TabletDBError as final:
            self.failed.append((part, final))
        else:
            self.tasks.create_task(self.deliver(part, has_failed=True))


def _divided(part: _Part, tablets: TabletMap) -> list[_Part]:
    pieces, divided = [], divide(part.request, tablets.starts)
    for index, request, held in divided:
        entries = held if isinstance(part.entries, range) else [part.entries[at] for at in held]
        piece = _Part(request, copy.copy(part.attempts), entries, tablets.tablets[index])
        if part.write is not None:
            piece.write, piece.places = copy.copy(part.write), [part.places[at] for at in held]
            if len(divided) > 1:
                piece.write.entries = _bit_set(piece.places)
        pieces.append(piece)
    return pieces


def _bit_set(positions: Sequence[int]) -> bytes:
    bits = bytearray(positions[-1] // 8 + 1)
    for position in positions:
        bits[position >> 3] |= 1 << (position & 7)
    return bytes(bits)
