"""A write to one row. A group makes its first attempt: the writes to its tablet that began in one turn of the loop.

A group is one call and one log record. Nothing else is shared: after a failure each write goes on alone, under its own
deadline, as its entry of the group's WriteId. So it takes effect once, and is not sent again once its caller has gone.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import caller
from tabletdb.protocol.errors import (
    FailedPrecondition,
    InvalidArgument,
    NotServed,
    PermissionDenied,
    TabletDBError,
    Unavailable,
    copy_of,
)
from tabletdb.protocol.limits import KIB
from tabletdb.rpc.keyspace import Tablet
from tabletdb.rpc.methods import IsLost
from tabletdb.rpc.retry import Attempts, WriteIds

Send = Callable[[pb.Call, Tablet, float, IsLost], Awaitable[pb.Reply]]

# Less than a server takes for bulk work.
_GROUP_BYTES = 32 * KIB


class _Group:
    __slots__ = ("__weakref__", "answered", "call", "outcome", "present", "requests", "room", "seconds")

    answered: asyncio.Event
    outcome: pb.Reply | TabletDBError

    def __init__(self, method: "pb.Call.Method", view: str, seconds: float) -> None:
        self.call = pb.Call(method=method, view=view)
        self.requests: list[bytes] = []
        self.room, self.seconds, self.present = _GROUP_BYTES, seconds, 0


class RowWrite:
    """`finish` must follow. `gathering` is None where a write cannot wait for others."""

    __slots__ = ("_gathering", "_group", "_ids", "_method", "_place", "_request", "_send", "_view", "attempts")

    def __init__(
        self,
        method: "pb.Call.Method",
        view: str,
        request: bytes,
        attempts: Attempts,
        ids: WriteIds,
        send: Send,
        gathering: dict[Hashable, _Group] | None,
    ) -> None:
        self._method, self._request, self._ids, self._send = method, request, ids, send
        self._gathering = gathering if method == pb.Call.MUTATE_ROWS else None
        self._group: _Group | None = None
        self._view, self._place = view, 0
        self.attempts = attempts

    async def attempt(self, tablet: Tablet, seconds: float, is_lost: IsLost) -> pb.Reply:
        if (group := self._group) is None:
            # A group has one set of rights, one view, and much the same deadline.
            key = tablet, caller.get(), self._view, round(seconds)
            group = self._join(key, seconds)
            try:
                reply = await (self._follow(group) if self._place else self._lead(group, key, tablet, is_lost))
            except (InvalidArgument, PermissionDenied, FailedPrecondition):
                if not group.requests:
                    raise
                # Nothing was applied, and the cause may be another's.
                seconds = self.attempts.remaining()
            else:
                if group.requests and reply.failures:
                    return pb.Reply(failures=[failure for failure in reply.failures if failure.index == self._place])
                return reply
        call = group.call
        if group.requests:
            call = pb.Call(method=self._method, view=self._view, request=group.requests[self._place], write=call.write)
            call.write.entries = (1 << self._place).to_bytes(self._place // 8 + 1, "little")
        return await self._send(call, tablet, seconds, is_lost)

    def finish(self) -> None:
        if group := self._group:
            group.present -= 1
            if not group.present:
                self._ids.finish(group.call.write)

    def _join(self, key: Hashable, seconds: float) -> _Group:
        group = self._gathering.get(key) if self._gathering else None
        if group is None or group.room < len(self._request):
            group = _Group(self._method, self._view, seconds)
        self._group, self._place, group.present = group, len(group.requests), group.present + 1
        group.room, group.seconds = group.room - len(self._request), min(group.seconds, seconds)
        group.requests.append(self._request)
        self._request = b""
        return group

    async def _lead(self, group: _Group, key: Hashable, tablet: Tablet, is_lost: IsLost) -> pb.Reply:
        self._ids.begin(group.call.write, group)
        if self._gathering is None or group.room <= 0:
            return await self._send(_sealed(group), tablet, group.seconds, is_lost)
        self._gathering[key], group.answered = group, asyncio.Event()
        try:
            try:
                group.outcome = NotServed("the write was not sent")
                await asyncio.sleep(0)
            finally:
                if self._gathering.get(key) is group:
                    del self._gathering[key]
            group.outcome = Unavailable("the call was cut short")
            group.outcome = reply = await self._send(_sealed(group), tablet, group.seconds, is_lost)
        except TabletDBError as error:
            group.outcome = copy_of(error)
            raise
        finally:
            group.answered.set()
        return reply

    async def _follow(self, group: _Group) -> pb.Reply:
        await group.answered.wait()
        if isinstance(group.outcome, TabletDBError):
            raise copy_of(group.outcome)
        return group.outcome


def _sealed(group: _Group) -> pb.Call:
    group.call.request = b"".join(group.requests)
    if len(group.requests) > 1:
        group.call.is_grouped = True
    else:
        group.requests.clear()  # It may be large, and the call has it.
    return group.call
