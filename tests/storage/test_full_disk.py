"""An error for lack of space says which disk has none."""

import asyncio
import errno
import os
from pathlib import Path

import pytest

import tabletdb
from tabletdb.storage.files import FileCache
from tabletdb.storage.full_disk import cache_disk, naming_full_disk
from tabletdb.storage.stores.directory import DirectoryStore
from tests.monitoring.web import Web
from tests.storage.test_damage import fill
from tests.support.cluster import Cluster
from tests.support.serve import wait_until

CACHE = cache_disk(Path("/cache"), "db1:8086")


def test_leveldbs_full_disk_is_the_caches_and_other_errors_are_left_alone():
    error = f"IO error: /cache/work/7/000005.ldb: {os.strerror(errno.ENOSPC)}"
    expected = f"the disk for the working copies of db1:8086, /cache (--cache), is full: {error}"
    assert naming_full_disk(error, CACHE) == expected
    assert naming_full_disk(OSError(errno.EIO, "Input/output error"), CACHE) == "[Errno 5] Input/output error"


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_store_is_not_blamed_on_the_cache(tmp_path, number):
    class FullStore(DirectoryStore):
        def upload(self, source, path):
            raise OSError(number, os.strerror(number))

    (source := tmp_path / "file").write_bytes(b"x")
    with pytest.raises(OSError, match="is full") as failure:
        asyncio.run(FileCache(FullStore(tmp_path / "store"), tmp_path / "cache").store(source, "tablets/1/a"))
    assert naming_full_disk(failure.value, CACHE).startswith(f"the store {tmp_path}/store is full: ")


@pytest.mark.slow
def test_a_caller_hears_whose_cache_is_full_and_loses_nothing(tmp_path):
    with Cluster(tmp_path, servers=1, module="tests.support.full_disks") as cluster, cluster.connect() as db:
        table, server = db.create_table("t", ["f"]), cluster.servers[0]
        table.put("a", {"f:": "kept"})
        (server.cache / "full").touch()
        server.kill()
        server.start()
        named = f"the disk for the working copies of {server.address}, {server.cache}/"
        wait_until(lambda: named in db.tablets("t")[0].error)
        with cluster.connect(timeout=2) as hasty, pytest.raises(tabletdb.DeadlineExceeded) as failure:
            hasty.table("t").get("a")
        assert named in str(failure.value) and named in server.log.read_text()
        (server.cache / "full").unlink()
        assert table.get("a")["f:"] == b"kept"


@pytest.mark.slow
def test_the_status_page_tells_of_the_log_cap_until_checkpoints_are_stored_again(tmp_path):
    options = {"server_arguments": ["--log-cap", "2MB"], "module": "tests.support.full_disks"}
    with Cluster(tmp_path, servers=1, **options) as cluster, cluster.connect() as db:
        table, page = db.create_table("t", ["f"]), Web.of(cluster.masters[0])
        (tmp_path / "full").touch()
        refusal = fill(table, {})
        wait_until(lambda: page.status()["health"] == {"tone": "bad", "text": "Writes refused"}, timeout=5)
        assert "--log-cap" in refusal and refusal[1:] in page.status()["problems"][0]["text"]
        assert f"the store {cluster.store} is full" in cluster.servers[0].log.read_text()
        (tmp_path / "full").unlink()
        wait_until(lambda: page.status()["health"]["tone"] == "good")
