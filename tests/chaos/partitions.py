"""Cuts a tablet server off in each way that matters, while clients that still reach it keep calling it."""

import sys
import time
from pathlib import Path

from tests.chaos.network import STORE, ZOOKEEPER, Host, make_bridge
from tests.chaos.workload import ROWS, TABLE, Workload
from tests.support.cluster import Cluster
from tests.support.s3 import MinIO
from tests.support.serve import wait_until
from tests.support.zookeeper import ZooKeeper

# Past a session, a lease and the master's patience.
CUT_SECONDS = 6


def main(directory):
    make_bridge()
    master, victim, *others = hosts = [Host(number) for number in range(10, 14)]
    cuts = {
        "ZooKeeper": [ZOOKEEPER],
        "the master": [master.address],
        "the store": [STORE],
        "all but clients": [ZOOKEEPER, STORE, master.address, *(host.address for host in others)],
    }
    with (
        ZooKeeper(directory / "zookeeper", ZOOKEEPER) as zookeeper,
        MinIO(directory / "minio", STORE) as minio,
        Cluster.on(minio, directory, zookeeper=zookeeper, masters=0, servers=0, session_timeout=2) as cluster,
    ):
        for host in hosts:
            role = "master" if host is master else "tabletserver"
            listen = ["--host", "0.0.0.0", "--advertise", host.address, "--insecure"]
            cluster.add(role, *listen, host=host.address, launcher=host.launcher)
        cluster.wait_ready()
        server = cluster.servers[0]
        with Workload(cluster) as workload, cluster.connect() as db:
            for name, addresses in cuts.items():
                print(time.strftime("%H:%M:%S"), "cutting a server off from", name, flush=True)
                db.move(TABLE, ROWS[0], server.address)
                answers = workload.stubborn_answers[server.address]
                wait_until(lambda answers=answers: workload.stubborn_answers[server.address] > answers + 10)
                starts = server.starts
                victim.cut_off_from(addresses)
                time.sleep(CUT_SECONDS)
                workload.wait_for_every_row()
                # The first server that it is given must not keep an admin call that another could pass on.
                with cluster.connect(timeout=3600) as patient:
                    assert patient.tables() == [TABLE]
                replaced = server.address not in cluster.owners(TABLE)
                assert replaced or STORE not in addresses
                victim.heal()
                if replaced:
                    wait_until(lambda starts=starts: server.starts > starts)
                server.wait_ready()
                wait_until(lambda: len(db.servers()) == 3)
        workload.check()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
