"""A store and a ZooKeeper path belong together, but a store needs nothing else."""

from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.s3 import BUCKET
from tests.support.serve import Serve, run_tabletdb

pytestmark = pytest.mark.slow


def test_the_wrong_store_or_zookeeper_path_is_refused(tmp_path, zookeeper):
    with (
        Cluster(tmp_path / "ours", zookeeper=zookeeper, servers=1) as ours,
        Cluster(tmp_path / "theirs", zookeeper=zookeeper, servers=1) as theirs,
        ours.connect() as db,
    ):
        table = db.create_table("t", ["f"])
        table.put("row", {"f:q": "kept"})
        for store, locks in ((ours.store, theirs.locks), (tmp_path / "mistyped", ours.locks)):
            for role in ("master", "tabletserver"):
                result = run_tabletdb(role, "--store", store, *locks, "--port", 0, "--cache", tmp_path / "cache")
                assert result.returncode == 1
                assert "cluster" in result.stderr.splitlines()[-1]
                assert "Traceback" not in result.stderr
        assert not (tmp_path / "mistyped" / "cluster").exists()
        assert table.get("row")["f:q"] == b"kept"
        assert [daemon.starts for daemon in ours.daemons + theirs.daemons] == [1] * 4


def test_a_serve_folder_copied_to_s3_opens_under_a_cluster(tmp_path, zookeeper, minio):
    folder = tmp_path / "data"
    with Serve(folder) as laptop:
        assert laptop.run("create", "t", "f").returncode == 0
        assert laptop.run("put", "t", "a", "f:q=from serve").returncode == 0
    cluster = Cluster.on(minio, tmp_path, zookeeper=zookeeper, servers=1)
    prefix = cluster.store.rpartition("/")[2]
    for file in filter(Path.is_file, folder.rglob("*")):
        name = file.relative_to(folder)
        if name.parts[0] not in ("working", "staging", "serve.lock"):
            minio.client.put_object(Bucket=BUCKET, Key=f"{prefix}/{name}", Body=file.read_bytes())
    with cluster, cluster.connect() as db:
        assert db.table("t").get("a")["f:q"] == b"from serve"


def test_a_folder_goes_from_serve_to_a_cluster_and_back(tmp_path, zookeeper):
    folder = tmp_path / "data"
    with Serve(folder) as laptop:
        assert laptop.run("create", "t", "f", "--split", "m").returncode == 0
        assert laptop.run("put", "t", "a", "f:q=from serve").returncode == 0
    with Cluster(tmp_path, zookeeper=zookeeper, store=str(folder)) as cluster, cluster.connect() as db:
        assert db.table("t").get("a")["f:q"] == b"from serve"
        db.table("t").put("z", {"f:q": "from the cluster"})
    with Serve(folder) as laptop:
        assert "from the cluster" in laptop.run("get", "t", "z").stdout
