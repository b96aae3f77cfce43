"""A cluster on HDFS loses HDFS's parts while clients work. No request may fail, and no server may exit."""

import time
from contextlib import contextmanager

import pytest

from tests.chaos.workload import TABLE, Workload
from tests.support.cluster import Cluster
from tests.support.hdfs import HdfsCluster

pytestmark = pytest.mark.slow

LONGEST_PAUSE_SECONDS = 15


@contextmanager
def busy_cluster(directory, hdfs):
    # Segments of 64 KiB, so that new files are needed all the time.
    with Cluster.on(hdfs, directory, servers=2, server_arguments=["--log-cap", "1MB"]) as cluster:
        with Workload(cluster) as workload:
            yield cluster, workload
        workload.check()


def assert_writes_go_on(cluster, workload):
    """Every row takes writes, and tablets are checkpointed and moved, which writes and reads new files."""
    began = time.monotonic()
    workload.wait_for_every_row()
    print(f"every row was written again after {time.monotonic() - began:.1f} s")
    assert time.monotonic() - began < LONGEST_PAUSE_SECONDS
    with cluster.connect() as db:
        for tablet in db.tablets(TABLE):
            db.move(TABLE, tablet.start, next(s.address for s in cluster.servers if s.address != tablet.server))
    workload.wait_for_every_row()
    assert [daemon.starts for daemon in cluster.daemons] == [1, 1, 1]


@pytest.mark.parametrize("datanodes", [4, 3])
def test_writes_go_on_when_a_datanode_is_killed(tmp_path, datanodes):
    with HdfsCluster(tmp_path / "hdfs", datanodes) as hdfs, busy_cluster(tmp_path, hdfs) as (cluster, workload):
        # The one in the most pipelines.
        max(hdfs.datanodes, key=lambda node: len([*node.directory.rglob("rbw/blk_*")])).kill()
        began = time.monotonic_ns()
        assert_writes_go_on(cluster, workload)
        # Recovery reads a log whose pipeline may have had the dead node.
        cluster.servers[0].kill()
        workload.wait_for_every_row()
        longest = max(op.return_ns - op.call_ns for op in workload.operations if op.return_ns > began) / 1e9
        print(f"the longest call took {longest:.1f} s")
        assert longest < LONGEST_PAUSE_SECONDS
        assert cluster.servers[1].terminate() == 0
        cluster.servers[1].start().wait_ready()


def test_writes_go_on_when_the_active_namenode_is_killed_or_falls_silent(tmp_path):
    with HdfsCluster(tmp_path / "hdfs", 3) as hdfs, busy_cluster(tmp_path, hdfs) as (cluster, workload):
        first, second = hdfs.namenodes
        first.kill()
        hdfs.activate(second)
        assert_writes_go_on(cluster, workload)

        first.start()
        hdfs.wait_for_datanodes(first)
        second.pause()
        hdfs.activate(first)
        assert_writes_go_on(cluster, workload)
        # It wakes believing that it is still active.
        second.resume()
        assert_writes_go_on(cluster, workload)
