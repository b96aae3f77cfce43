"""Tells the readers of changes when a tablet has more. One call to each owner waits for all of a table's tablets.

It is only a hint: a reader that is woken for nothing reads an empty page, and one that is missed reads later.
"""

import asyncio
import contextlib
import zlib
from array import array
from collections.abc import Mapping
from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import TabletDBError
from tabletdb.protocol.tasks import wait_for_event
from tabletdb.rpc.keyspace import Tablet
from tabletdb.rpc.methods import Network
from tabletdb.tabletserver.tablets.lifecycle import TabletLifecycle

# An owner looks at intervals, so that a write pays nothing for being followed, and those of one interval share a page.
# The interval grows with its tablets, which keeps looking to a few percent of its time.
_LOOK_SECONDS, _LOOK_SECONDS_PER_TABLET = 0.005, 10e-6
_HOLD_SECONDS = 0.5
_SILENCE_SECONDS = 1.5
_AFTER_FAILURE_SECONDS = 0.05


async def await_commits(
    lifecycles: Mapping[int, TabletLifecycle], request: pb.CommitTimesRequest, clock: Clock
) -> pb.CommitTimes:
    """The owner's end. It returns once the answer would differ from the one that the caller has, or after a while."""
    table, deadline = request.table_id, clock.monotonic() + _HOLD_SECONDS
    while True:
        await asyncio.sleep(_LOOK_SECONDS + _LOOK_SECONDS_PER_TABLET * len(lifecycles))
        times = {
            id: tablet.last_commit_us
            for id, lifecycle in lifecycles.items()
            if lifecycle.record.table == table and lifecycle.serving and (tablet := lifecycle.tablet)
        }
        digest = zlib.crc32(array("q", [*times, *times.values()]), 1)  # Not 0 for no tablets, which is no answer yet.
        if digest != request.digest or clock.monotonic() > deadline:
            return pb.CommitTimes(tablets=list(times), commit_us=list(times.values()), digest=digest)


class _Owner(NamedTuple):
    # Each waiter's tablet, and the commit time that it waits for.
    waiters: dict[asyncio.Event, tuple[int, int]]
    # The latest commit time of each tablet that it serves, as last heard.
    times: dict[int, int]


class CommitWatch:
    """The readers' end, which all at one server share."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._owners: dict[tuple[str, int], _Owner] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def wait(self, table_id: int, tablet: Tablet, commit_us: int, timeout: float) -> None:
        """Until the tablet may have a change at that time or later, or may have left its owner."""
        if (owner := self._owners.get((tablet.address, table_id))) is None:
            owner = self._owners[tablet.address, table_id] = _Owner({}, {})
            self._tasks.add(task := asyncio.create_task(self._listen(tablet.address, table_id, owner)))
            task.add_done_callback(self._tasks.discard)
        if owner.times.get(tablet.id, 0) < commit_us:
            owner.waiters[woken := asyncio.Event()] = tablet.id, commit_us
            try:
                await wait_for_event(woken, timeout)
            finally:
                del owner.waiters[woken]

    async def _listen(self, address: str, table_id: int, owner: _Owner) -> None:
        request = pb.CommitTimesRequest(table_id=table_id)
        try:
            with contextlib.suppress(TabletDBError, TimeoutError):
                while True:
                    # The network sets no limit for a call to this server itself.
                    async with asyncio.timeout(_SILENCE_SECONDS):
                        answer = await self._network.request(address, "AwaitCommits", request, _SILENCE_SECONDS)
                    request.digest = answer.digest
                    owner.times.clear()
                    owner.times.update(zip(answer.tablets, answer.commit_us, strict=True))
                    for woken, (tablet, commit_us) in owner.waiters.items():
                        if owner.times.get(tablet, commit_us) >= commit_us:
                            woken.set()
                    if not owner.waiters:
                        return
            await asyncio.sleep(_AFTER_FAILURE_SECONDS)
        finally:
            del self._owners[address, table_id]
            for woken in owner.waiters:
                woken.set()
