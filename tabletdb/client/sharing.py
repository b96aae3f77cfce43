"""Single-row writes that an asyncio program makes at once share their first attempt: one call and one log record.

Nothing else is shared. After a failure each goes on alone, with its own deadline, as its entry of the shared WriteId;
so it still takes effect once, and a write whose caller has gone is not sent again.
"""

import asyncio
from collections.abc import Awaitable, Callable

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import InvalidArgument, PermissionDenied, TabletDBError, Unavailable
from tabletdb.protocol.limits import KIB
from tabletdb.rpc.retry import WriteIds

# Within what a stream carries, and what a server takes for no bulk work.
MOST_SHARED_BYTES = 32 * KIB


class SharedWrite:
    def __init__(self, write_ids: WriteIds) -> None:
        self.room = MOST_SHARED_BYTES
        self._write_ids = write_ids
        self._write = write_ids.begin()
        self._requests: list[bytes] = []
        # The callers, and the sender until `end`.
        self._present = 1
        self._answered = asyncio.Event()
        self._outcome: dict[int, pb.EntryFailure] | TabletDBError | None = None

    def join(self, request: bytes) -> int:
        """`request` is a MutateRowsRequest of one entry. Gives that entry's place. `leave` must follow."""
        self._requests.append(request)
        self.room -= len(request)
        self._present += 1
        return len(self._requests) - 1

    def leave(self) -> None:
        self._present -= 1
        if not self._present:
            self._write_ids.finish(self._write)

    async def send(self, deliver: Callable[[pb.Call], Awaitable[pb.Reply]]) -> None:
        """Nobody may join once `deliver` has been called."""
        await asyncio.sleep(0)  # The callers that are ready have their turn.
        request = b"".join(self._requests)
        call = pb.Call(method=pb.Call.MUTATE_ROWS, request=request, write=self._write, shared=True)
        try:
            self._outcome = {failure.index: failure for failure in (await deliver(call)).failures}
        except TabletDBError as error:
            self._outcome = error

    def end(self) -> None:
        """After `send`, however that ended."""
        self._answered.set()
        self.leave()

    async def reply(self, place: int) -> pb.Reply | None:
        """As if the entry had gone alone. None if the call was refused for what may be another entry's fault."""
        await self._answered.wait()
        outcome = self._outcome
        if isinstance(outcome, dict):
            return pb.Reply(failures=[outcome[place]] if place in outcome else None)
        if isinstance(outcome, InvalidArgument | PermissionDenied):
            return None
        raise type(outcome)(*outcome.args) if outcome else Unavailable("the call was cut short")

    def call_for(self, place: int) -> pb.Call:
        call = pb.Call(method=pb.Call.MUTATE_ROWS, request=self._requests[place], write=self._write)
        call.write.entries = (1 << place).to_bytes(place // 8 + 1, "little")
        return call
