"""At the log cap, writers wait while checkpoints keep coming, and are refused once they stop."""

import asyncio
from types import SimpleNamespace

import pytest

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import ResourceExhausted
from tabletdb.tabletserver.flow_control.backpressure import Backpressure
from tabletdb.tabletserver.master_client import MasterClient
from tabletdb.tabletserver.settings import Settings


def test_a_long_round_of_checkpoints_is_waited_for():
    async def commit_all(address, method, request, timeout):
        return SimpleNamespace(committed=[True] * len(request.tablet_commits))

    async def main():
        now = SimpleNamespace(seconds=0)
        clock = SimpleNamespace(monotonic=lambda: now.seconds)
        master = MasterClient("s", SimpleNamespace(request=commit_all), clock)
        log = SimpleNamespace(bytes_from=lambda _: 2 * Settings().log_cap_bytes, unsettled_bytes=0)
        copy = SimpleNamespace(unflushed_bytes=0)
        host = SimpleNamespace(
            settings=Settings(), clock=clock, master=master, log=log, loader=SimpleNamespace(meter=copy)
        )
        backpressure, tablet = (
            Backpressure(None, host, {}),
            SimpleNamespace(unflushed_bytes=0, pending_bytes=0),
        )
        sending, waits = asyncio.create_task(master.send_commits()), []
        for now.seconds in range(0, 100, 5):
            master.heard("m:1", 1)
            if now.seconds <= 60:
                await master.commit(pb.TabletCommit())
            waits.append(backpressure.must_wait(None, tablet))
        sending.cancel()
        assert waits == [seconds < 70 for seconds in range(0, 100, 5)]
        with pytest.raises(ResourceExhausted, match="--log-cap"):
            backpressure.admit(1)

    asyncio.run(main())
