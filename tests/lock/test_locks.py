"""What both lock services promise, then what ZooKeeper's outages add."""

import asyncio
import functools
import shutil
import signal
import sys
import uuid
from contextlib import asynccontextmanager, contextmanager

import pytest
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError

from tabletdb.lock.local import LocalLocks
from tabletdb.lock.service import Member
from tabletdb.lock.zookeeper import ZooKeeperLocks
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, PermissionDenied

A, B = Member("a", "127.0.0.1:1"), Member("b", "[::1]:2")
SESSION_SECONDS = 2

HOLDER = """
import asyncio, pathlib, sys
from tabletdb.lock.local import LocalLocks
from tabletdb.lock.service import Member
from tabletdb.lock.zookeeper import ZooKeeperLocks

async def hold(place):
    locks = LocalLocks(pathlib.Path(place)) if place.startswith("/") else ZooKeeperLocks(place, 1)
    await locks.announce(Member("a", "127.0.0.1:1"))
    await locks.acquire_master(Member("a", "127.0.0.1:1"))
    print("held", flush=True)
    while locks.holds_master() is not False:
        await asyncio.sleep(0.02)
    print("lost", flush=True)
    await asyncio.to_thread(sys.stdin.read)

asyncio.run(hold(sys.argv[1]))
"""


class Place:
    """Where a test keeps its locks."""

    def __init__(self, zookeeper, directory):
        self.zookeeper, self.directory, self.opened = zookeeper, directory, []
        self.root = f"/tests/{uuid.uuid4().hex}"
        self.name = zookeeper.address + self.root if zookeeper else str(directory)

    def open(self, **options):
        locks = ZooKeeperLocks(self.name, SESSION_SECONDS, **options) if self.zookeeper else LocalLocks(self.directory)
        self.opened.append(locks)
        return locks

    async def wipe(self):
        if self.zookeeper:
            await asyncio.to_thread(self.zookeeper.wipe)
        else:
            shutil.rmtree(self.directory)

    @contextmanager
    def plain_client(self):
        client = KazooClient(self.zookeeper.address)
        client.start()
        try:
            yield client
        finally:
            client.stop()
            client.close()

    @asynccontextmanager
    async def holder(self):
        """Another process, which has announced A and holds the master lock."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(sys.executable, "-c", HOLDER, self.name, stdin=pipe, stdout=pipe)
        try:
            assert await process.stdout.readline() == b"held\n"
            yield process
        finally:
            process.kill()
            await process.wait()


@pytest.fixture(params=["local", "zookeeper"])
def place(request, tmp_path):
    return Place(request.getfixturevalue("zookeeper") if request.param == "zookeeper" else None, tmp_path / "locks")


zookeeper_only = pytest.mark.parametrize("place", ["zookeeper"], indirect=True)


def on_a_loop(test):
    @functools.wraps(test)
    def run(place):
        async def main():
            try:
                await asyncio.wait_for(test(place), 60)
            finally:
                await asyncio.gather(*(locks.close() for locks in place.opened))

        asyncio.run(main())

    return run


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


@on_a_loop
async def test_the_first_claim_stands(place):
    first, second = place.open(), place.open()
    assert await first.cluster_id() is None
    await first.claim("one")
    await first.close()
    with pytest.raises(FailedPrecondition, match="belongs to cluster one, but the store holds cluster two"):
        await second.claim("two")
    assert await second.cluster_id() == "one"
    await second.claim("one")


@on_a_loop
async def test_servers_are_listed_until_they_close(place):
    a, b, watcher = place.open(), place.open(), place.open()
    await until(lambda: watcher.servers() == [])
    await a.announce(A)
    await b.announce(B)
    await until(lambda: watcher.servers() == a.servers() == [A, B])
    await a.close()
    await until(lambda: watcher.servers() == [B])


@on_a_loop
async def test_one_master_at_a_time(place):
    candidates = [place.open() for _ in range(3)]
    waiting = {asyncio.create_task(c.acquire_master(Member(str(n), "x:1"))): c for n, c in enumerate(candidates)}
    while waiting:
        [won], _ = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        master = waiting.pop(won)
        await until(lambda: all(standby.holds_master() is False for standby in waiting.values()))
        assert master.holds_master()
        await master.close()


@on_a_loop
async def test_a_killed_process_gives_up_everything(place):
    standby = place.open()
    async with place.holder():
        takeover = asyncio.create_task(standby.acquire_master(B))
        await until(lambda: standby.servers() == [A] and standby.holds_master() is False)
    await takeover
    await until(lambda: standby.servers() == [])


@on_a_loop
async def test_everything_returns_after_a_wipe(place):
    master, server = place.open(), place.open()
    await master.claim("one")
    await master.acquire_master(A)
    await server.announce(B)
    await place.wipe()
    newcomer = place.open()
    await until(lambda: newcomer.servers() == [B])
    while await newcomer.cluster_id() != "one":
        await asyncio.sleep(0.02)
    await until(master.holds_master)
    takeover = asyncio.create_task(newcomer.acquire_master(B))
    await until(lambda: newcomer.holds_master() is False)
    takeover.cancel()


@zookeeper_only
@on_a_loop
async def test_an_expired_session_is_listed_again_and_learns_of_the_new_master(place):
    standby = place.open()
    async with place.holder() as process:
        process.send_signal(signal.SIGSTOP)
        await standby.acquire_master(B)
        await until(lambda: standby.servers() == [])
        process.send_signal(signal.SIGCONT)
        assert await process.stdout.readline() == b"lost\n"
        await until(lambda: standby.servers() == [A])


@zookeeper_only
@on_a_loop
async def test_an_outage_is_unknown_not_empty_and_calls_wait_it_out(place):
    master, leaver = place.open(), place.open()
    await master.announce(A)
    await master.acquire_master(A)
    place.zookeeper.kill()
    try:
        await until(lambda: master.servers() is None and master.holds_master() is None)
        await asyncio.wait_for(leaver.close(), 10)
        announcing = asyncio.create_task(place.open().announce(B))
    finally:
        await asyncio.to_thread(place.zookeeper.start)
    await announcing
    await until(lambda: master.servers() == [A, B] and master.holds_master())


@zookeeper_only
@on_a_loop
async def test_after_a_wipe_the_missing_get_a_session_to_return(place):
    standby = place.open()
    async with place.holder() as process:
        takeover = asyncio.create_task(standby.acquire_master(B))
        await until(lambda: standby.servers() == [A])
        place.zookeeper.kill()
        process.send_signal(signal.SIGSTOP)
        await until(lambda: standby.servers() is None)
        wipe = asyncio.create_task(place.wipe())
        await until(lambda: standby.servers() is not None)
        assert (standby.servers(), standby.holds_master()) == ([A], False)
        await asyncio.gather(wipe, takeover)
        assert standby.servers() == []


@zookeeper_only
@on_a_loop
async def test_credentials_close_old_and_new_nodes_to_others(place):
    await place.open().claim("one")
    owner = place.open(auth="tabletdb:se:cret")
    await owner.announce(A)
    await owner.acquire_master(A)
    assert await place.open(auth="tabletdb:se:cret").cluster_id() == "one"
    for auth in (None, "tabletdb:wrong"):
        with pytest.raises(PermissionDenied, match="credentials"):
            await place.open(auth=auth).announce(B)
    with place.plain_client() as plain:
        for node in ("", "/cluster", "/master", "/servers", "/servers/a"):
            with pytest.raises(NoAuthError):
                plain.get(place.root + node)


@zookeeper_only
@on_a_loop
async def test_credentials_leave_the_nodes_above_the_root_open_to_neighbours(place):
    parent = place.name
    for name, auth in (("ours", "tabletdb:secret"), ("ours-too", "other:secret"), ("theirs", None)):
        place.name = f"{parent}/shared/{name}"
        await place.open(auth=auth).announce(A)
    with place.plain_client() as plain:
        plain.create(f"{place.root}/neighbour")
        for node in ("ours", "ours/servers", "ours-too"):
            with pytest.raises(NoAuthError):
                plain.get(f"{place.root}/shared/{node}")


@zookeeper_only
@on_a_loop
async def test_another_programs_path_is_refused(place):
    with place.plain_client() as plain:
        plain.create(f"{place.root}/master", b"\xff not ours", makepath=True)
    with pytest.raises(FailedPrecondition, match="another program"):
        await place.open().cluster_id()


@pytest.mark.parametrize(("hosts", "auth"), [("127.0.0.1:port", None), ("/root", None), ("127.0.0.1:1", "no-password")])
def test_bad_settings_are_refused(hosts, auth):
    with pytest.raises(InvalidArgument):
        ZooKeeperLocks(hosts, 4, auth)
