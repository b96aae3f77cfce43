"""Finds what a power failure would leave at each step of some work, and starts a cluster on it."""

import asyncio
import contextlib
from dataclasses import replace
from random import Random

import pytest

from tabletdb.master.settings import Settings as MasterSettings
from tabletdb.protocol.errors import TabletDBError
from tabletdb.storage.stores.directory import DirectoryStore
from tabletdb.tabletserver.settings import Settings as ServerSettings
from tests.power_loss.disk import DELETIONS, NAMES, NOTHING, Disk
from tests.simulation.cluster import Cluster, laboratory
from tests.simulation.loop import Violation, VirtualLoop
from tests.simulation.trace import Trace

EACH_DISK = [NOTHING, *(pytest.param(kept, marks=pytest.mark.slow) for kept in (DELETIONS, NAMES))]


@contextlib.contextmanager
def cluster_on(files, seed, **master_settings):
    """A cluster that has yet to start, on a disk that holds `files`."""
    loop = VirtualLoop(random := Random(seed))
    with laboratory(seed, trace := Trace(loop)) as directory:
        (disk := directory / "disk").mkdir()
        for path, data in files.items():
            (disk / path).parent.mkdir(parents=True, exist_ok=True)
            (disk / path).write_bytes(data)
        store = DirectoryStore(disk / "store")
        settings = (
            MasterSettings(segment_bytes=500, **master_settings),
            ServerSettings(reserve_bytes=0, segment_bytes=300, idle_seconds=1),
        )
        cluster = Cluster(loop, random, trace, directory, lambda _: store, *settings)
        try:
            yield cluster, store, disk
        finally:
            cluster.kill_all()


def run(cluster, store, use, suffix=""):
    async def main():
        store.probe()
        cluster.loop.create_task(cluster.locks.run())
        cluster.start(f"master-0{suffix}")
        cluster.start(f"server-0{suffix}")
        await asyncio.sleep(0.1)
        client, db = cluster.client("client", timeout=10)
        await client.spawn(use(db))

    cluster.loop.run(main())


def states_left(kept, work, promises, **master_settings):
    """Each distinct state that a power failure could leave, with the most that had been promised while it could."""
    states = {}
    with cluster_on({}, seed=0, **master_settings) as (cluster, store, root), contextlib.closing(Disk(root)) as disk:

        def note():
            files = {path: data for path, data in disk.after_power_loss(kept).items() if "/staging/" not in path}
            states[tuple(files.items())] = replace(promises)

        with disk.traced(note):
            run(cluster, store, lambda db: work(db, store, promises))
        note()
    return [(dict(files), promised) for files, promised in states.items()]


def start_again(files, promises, check):
    with cluster_on(files, seed=1) as (cluster, store, _):
        try:
            run(cluster, store, lambda db: check(db, promises))
        except (Violation, TabletDBError) as error:
            sizes = {path: len(data) for path, data in files.items()}
            raise Violation(f"after a power failure: {error}\n{promises}\nThe disk held {sizes}") from error
