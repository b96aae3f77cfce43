"""The chaos run: faults strike a cluster of real processes while clients work and tablets split, merge and move."""

import itertools
import random
import shutil
import time
from collections import Counter

from tests.chaos.workload import RESHAPES, Workload
from tests.support.cluster import Cluster

SESSION_SECONDS = 2
# From too short to be noticed to well past a session and a lease.
_PAUSE_SECONDS = (0.5, 5.0)


class Faults:
    """Each public method causes one fault, and ends it without waiting for the cluster to recover."""

    def __init__(self, cluster, store_service, seed):
        self._cluster = cluster
        self._store_service = store_service
        self._random = random.Random(seed)

    def kill_server(self):
        self._crash([self._any_server()])

    def kill_server_and_delete_its_disk(self):
        self._crash([self._any_server()], lose_disk=True)

    def kill_master(self):
        self._crash([self._cluster.active_master()], lose_disk=True)

    def kill_everything_and_delete_all_disks(self):
        self._crash(self._cluster.daemons, lose_disk=True)

    def pause_server(self):
        self._pause(self._any_server())

    def pause_master(self):
        self._pause(self._cluster.active_master())

    def delete_live_working_copies(self):
        [directory] = self._any_server().wait_ready().cache.iterdir()
        shutil.rmtree(directory / "work", ignore_errors=True)

    def restart_zookeeper(self):
        self._cluster.zookeeper.restart()

    def wipe_zookeeper(self):
        self._cluster.zookeeper.wipe()

    def pause_store(self):
        self._pause(self._store_service)

    def _any_server(self):
        return self._random.choice(self._cluster.servers)

    def _crash(self, daemons, lose_disk=False):
        for daemon in daemons:
            assert not daemon.crashed(), f"{daemon} crashed: see {daemon.log}"
            daemon.kill()
        time.sleep(self._random.uniform(0, 1))
        for daemon in daemons:
            if lose_disk:
                shutil.rmtree(daemon.cache, ignore_errors=True)
            daemon.start()

    def _pause(self, process):
        process.pause()
        try:
            time.sleep(self._random.uniform(*_PAUSE_SECONDS))
        finally:
            process.resume()


def fault_names(store_service):
    names = [name for name in vars(Faults) if not name.startswith("_")]
    return [name for name in names if store_service or name != "pause_store"]


def run_chaos(directory, zookeeper, store_service, count, seed):
    """Return a summary if the cluster kept its promises. Each kind of fault takes its turn.

    Past `count`, faults go on for up to one more round, until every kind of reshaping has succeeded among them.
    """
    choices = random.Random(seed)
    names = fault_names(store_service)
    rounds = (choices.sample(names, len(names)) for _ in itertools.count())
    schedule = list(itertools.islice(itertools.chain.from_iterable(rounds), count + len(names)))
    struck = Counter()
    cluster = Cluster.on(
        store_service,
        directory,
        zookeeper=zookeeper,
        masters=2,
        servers=3,
        session_timeout=SESSION_SECONDS,
        master_arguments=["--split-size", "4MB"],
    )
    with cluster, (directory / "faults.log").open("w", buffering=1) as log:
        faults = Faults(cluster, store_service, seed)
        with Workload(cluster, seed=seed, reshape=True, history=True) as workload:
            for name in schedule:
                if struck.total() >= count and len(workload.reshapes) == len(RESHAPES):
                    break
                struck[name] += 1
                print(time.strftime("%H:%M:%S"), name, file=log)
                getattr(faults, name)()
                # One fault in three strikes during the recovery from the last.
                if choices.random() < 2 / 3:
                    workload.wait_for_every_row()
                time.sleep(choices.uniform(0, 1))
            cluster.wait_ready()
            workload.wait_for_every_row()
        workload.check()
    return {
        "faults": dict(struck),
        "operations": dict(Counter(operation.kind for operation in workload.operations)),
        "answers to contending clients": dict(workload.answers),
        "of unknown outcome": sum(operation.result is None for operation in workload.operations),
        "ballast rows": workload.ballast_rows,
        "additions to sums": workload.added.total(),
        "reshapes": dict(workload.reshapes),
        "history": dict(workload.past.counts),
        "process starts": sum(daemon.starts for daemon in cluster.daemons),
    }
