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
from tabletdb.protocol.tasks import Signal
from tabletdb.rpc.keyspace import Tablet
from tabletdb.rpc.methods import IsLost
from tabletdb.rpc.retry import Attempts, WriteIds

Send = Callable[[pb.Call, Tablet, float, IsLost], Awaitable[pb.Reply]]

# Less than a server takes for bulk work.
_GROUP_BYTES = 32 * KIB


class _Group:
    __slots__ = ("__weakref__", "answered", "call", "outcome", "present", "requests", "room", "seconds")

    def __init__(self, call: pb.Call, seconds: float) -> None:
        self.call, self.seconds, self.room, self.present = call, seconds, _GROUP_BYTES, 0
        self.requests: list[bytes] = []
        self.answered = Signal()
        self.outcome: pb.Reply | TabletDBError = NotServed("the write was not sent")


class RowWrite:
    """`finish` must follow. `gathering` has the groups that may still be joined; with None it goes alone."""

    __slots__ = ("__weakref__", "_attempts", "_call", "_gathering", "_group", "_ids", "_parts", "_send")

    def __init__(
        self,
        parts: tuple["pb.Call.Method", str, bytes],
        attempts: Attempts,
        ids: WriteIds,
        send: Send,
        gathering: dict[Hashable, _Group] | None,
    ) -> None:
        """`parts` are its call's method, view and request."""
        self._parts, self._attempts, self._ids, self._send, self._gathering = parts, attempts, ids, send, gathering
        self._call: pb.Call | None = None
        self._group: _Group | None = None

    def attempt(self, tablet: Tablet, seconds: float, is_lost: IsLost) -> Awaitable[pb.Reply]:
        if (call := self._call) is None:
            if self._gathering is not None and len(self._parts[2]) < _GROUP_BYTES:
                return self._attempt_together(self._gathering, tablet, seconds, is_lost)
            self._ids.begin((call := self._own_call()).write, self)
        return self._send(call, tablet, seconds, is_lost)

    def finish(self) -> None:
        if group := self._group:
            group.present -= 1
            if not group.present:
                self._ids.finish(group.call.write)
        elif self._call is not None:
            self._ids.finish(self._call.write)

    def _own_call(self) -> pb.Call:
        self._call = call = pb.Call()
        call.method, call.view, call.request = self._parts
        del self._parts  # It may be large, and the call has it.
        return call

    async def _attempt_together(
        self, gathering: dict[Hashable, _Group], tablet: Tablet, seconds: float, is_lost: IsLost
    ) -> pb.Reply:
        method, view, request = self._parts
        # A group has one set of rights, one view, and much the same deadline.
        group = gathering.get(key := (tablet, caller.get(), view, round(seconds)))
        if group is None or group.room < len(request):
            group = gathering[key] = _Group(pb.Call(method=method, view=view), seconds)
        self._group, place, group.present = group, len(group.requests), group.present + 1
        group.room, group.seconds = group.room - len(request), min(group.seconds, seconds)
        group.requests.append(request)
        await (group.answered.next() if place else self._lead(gathering, key, group, tablet, is_lost))
        if isinstance(outcome := group.outcome, pb.Reply):
            failures = outcome.failures
            return pb.Reply(failures=[each for each in failures if each.index == place]) if failures else outcome
        (call := self._own_call()).write.CopyFrom(group.call.write)
        call.write.entries = (1 << place).to_bytes(place // 8 + 1, "little")
        if len(group.requests) == 1 or not isinstance(outcome, InvalidArgument | PermissionDenied | FailedPrecondition):
            raise copy_of(outcome)
        # Nothing was applied, and the cause may be another's.
        return await self._send(call, tablet, self._attempts.remaining(), is_lost)

    async def _lead(
        self, gathering: dict[Hashable, _Group], key: Hashable, group: _Group, tablet: Tablet, is_lost: IsLost
    ) -> None:
        try:
            try:
                self._ids.begin(group.call.write, group)
                await asyncio.sleep(0)
            finally:
                if gathering.get(key) is group:
                    del gathering[key]
            group.call.request, group.call.is_grouped = b"".join(group.requests), len(group.requests) > 1
            group.outcome = Unavailable("the call was cut short")
            group.outcome = await self._send(group.call, tablet, group.seconds, is_lost)
        except TabletDBError as error:
            group.outcome = copy_of(error)
        finally:
            group.answered.notify()
