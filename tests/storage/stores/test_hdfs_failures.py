"""A cluster on HDFS loses HDFS's parts while clients work. No request may fail, and no server may exit."""

import time
import uuid
from collections import defaultdict
from contextlib import contextmanager, suppress

import pytest

from tabletdb.storage.stores.urls import open_store
from tests.chaos.workload import TABLE, Workload
from tests.support.cluster import Cluster
from tests.support.hdfs import HdfsCluster

pytestmark = pytest.mark.slow

LONGEST_PAUSE_SECONDS = 15


@pytest.fixture(scope="module", params=[3, 4], ids="{} datanodes".format)
def service(request, tmp_path_factory):
    with HdfsCluster(tmp_path_factory.mktemp("hdfs"), request.param) as hdfs:
        yield hdfs


@contextmanager
def busy_cluster(directory, hdfs):
    # Segments of 64 KiB, so that new files are needed all the time.
    with Cluster.on(hdfs, directory, servers=2, server_arguments=["--log-cap", "1MB"]) as cluster:
        with Workload(cluster) as workload:
            yield cluster, workload
        workload.check()


def assert_writes_go_on(cluster, workload):
    """Every row takes writes, and tablets can be moved, which writes and reads new files."""
    began = time.monotonic()
    workload.wait_for_every_row()
    assert time.monotonic() - began < LONGEST_PAUSE_SECONDS
    with cluster.connect() as db:
        for tablet in db.tablets(TABLE)[:2]:
            db.move(TABLE, tablet.start, next(s.address for s in cluster.servers if s.address != tablet.server))
    workload.wait_for_every_row()
    assert [daemon.starts for daemon in cluster.daemons] == [1, 1, 1]


def assert_new_files_are_on_every_node_that_they_can_be(hdfs, survivors):
    store, contents = open_store(hdfs.new_url()), [uuid.uuid4().bytes for _ in range(11)]
    store.create("logs/a/permit", b"")
    appender = store.open_appender("logs/a/1")
    appender.append(contents[0])
    for number, data in enumerate(contents[1:]):
        store.create(f"files/{number}", data)
    appender.close()
    blocks = defaultdict(list)
    for file in (file for node in survivors for file in node.directory.rglob("finalized/**/blk_*[0-9]")):
        with suppress(FileNotFoundError):
            blocks[file.read_bytes()].append(file.name)
    # An earlier attempt's block may not have been deleted yet.
    assert [blocks[data].count(max(blocks[data])) for data in contents] == [len(survivors)] * len(contents)


@pytest.mark.parametrize("fault", ["pause", "kill"])
def test_writes_go_on_without_a_datanode(tmp_path, service, fault, monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", service.client_environment["HADOOP_CONF_DIR"])
    with busy_cluster(tmp_path, service) as (cluster, workload):
        lost = max(service.datanodes, key=lambda node: len([*node.directory.rglob("rbw/blk_*")]))
        getattr(lost, fault)()
        try:
            began = time.monotonic_ns()
            assert_writes_go_on(cluster, workload)
            longest = max(op.return_ns - op.call_ns for op in workload.operations if op.return_ns > began) / 1e9
            print(f"the longest call took {longest:.1f} s")
            assert longest < LONGEST_PAUSE_SECONDS
            assert_new_files_are_on_every_node_that_they_can_be(service, set(service.datanodes) - {lost})
            # Its log is still open when the other server recovers from it.
            cluster.servers[0].kill()
            workload.wait_for_every_row()
        finally:
            lost.resume() if fault == "pause" else lost.start()
    service.wait_for_datanodes(service.namenodes[0])


@pytest.mark.parametrize("service", [3], indirect=True)
def test_writes_go_on_when_the_active_namenode_is_killed_or_falls_silent(tmp_path, service):
    first, second = service.namenodes
    with busy_cluster(tmp_path, service) as (cluster, workload):
        first.kill()
        service.activate(second)
        assert_writes_go_on(cluster, workload)

        first.start()
        service.wait_for_datanodes(first)
        second.pause()
        service.activate(first)
        assert_writes_go_on(cluster, workload)
        # It wakes believing that it is still active.
        second.resume()
        assert_writes_go_on(cluster, workload)
        assert cluster.servers[0].terminate() == 0
