"""The directory store on systems that the tests do not run on."""

import asyncio
import contextlib
import fcntl
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tabletdb.lock.local import LocalLocks
from tabletdb.storage.stores.directory import DirectoryStore
from tests.power_loss.disk import Disk

NFS = "rw,relatime,vers=4.1,rsize=1048576,hard,proto=tcp,timeo=600,sec=sys,local_lock=none"
NO_ATTRIBUTE_CACHE = "acregmin=0,acregmax=0,acdirmin=0,acdirmax=0"
WITH_MOUNTS_FROM = """
import sys, psutil
from tabletdb.tools.cli import main
real = psutil.disk_partitions()[0]
mounts = [line.split() for line in sys.argv.pop(1).splitlines()]
psutil.disk_partitions = lambda all: [real._replace(mountpoint=at, fstype=kind, opts=opts) for at, kind, opts in mounts]
main()
"""


def start_master(tmp_path, mounts):
    """None once it is ready, or else its last words. Its store is reached through a link into `tmp_path/mount`."""
    (tmp_path / "mount").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "mount")
    command = [sys.executable, "-c", WITH_MOUNTS_FROM, "\n".join(["/ ext4 rw", *mounts]), "master", "--exit-with-stdin"]
    command += ["--store", tmp_path / "link" / "store", "--locks", tmp_path / "locks", "--cache", tmp_path / "cache"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as master:
        if any(line.startswith("ready on") for line in master.stdout):
            return None
        assert master.wait() == 1
        return master.stderr.read().strip()


@pytest.mark.parametrize(
    ("mount", "lacking"),
    [
        (f"nfs4 {NFS}", "noac,lookupcache=none"),
        (f"nfs rw,soft,nocto,{NO_ATTRIBUTE_CACHE},lookupcache=none", "hard,cto"),
        ("cifs rw,cache=strict,actimeo=1", "cache=none,actimeo=0"),
    ],
)
def test_a_mount_that_caches_is_refused_with_the_options_that_it_lacks(tmp_path, mount, lacking):
    refusal = start_master(tmp_path, [f"{tmp_path}/mount autofs rw", f"{tmp_path}/mount {mount}"])
    assert refusal.endswith(f"must be mounted with {lacking}")
    assert not any((tmp_path / "mount").iterdir())


def test_only_the_stores_own_mount_counts(tmp_path):
    others = [f"{place} nfs4 {NFS}" for place in (tmp_path, tmp_path / "mount" / "sto")]
    assert start_master(tmp_path, [*others, f"{tmp_path}/mount nfs4 {NFS},noac,lookupcache=none"]) is None


def test_on_macos_everything_acknowledged_had_a_full_sync(tmp_path, monkeypatch):
    with contextlib.closing(Disk(tmp_path)) as disk, disk.traced(), monkeypatch.context() as macos:
        full_sync, control = os.fsync, fcntl.fcntl
        macos.setattr("tabletdb.storage.stores.directory.sys", SimpleNamespace(platform="darwin"))
        macos.delattr(os, "fdatasync")
        macos.setattr(os, "fsync", lambda _: None)
        macos.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        macos.setattr(fcntl, "fcntl", lambda file, *how: full_sync(file) if how == (51,) else control(file, *how))

        store = DirectoryStore(tmp_path / "store")
        store.probe()
        store.create("logs/a/permit", b"permit")
        appender = store.open_appender("logs/a/1")
        for _ in range(20):
            appender.append(b"x")
        appender.close()
        kept = disk.after_power_loss()
        assert (kept["store/logs/a/permit"], kept["store/logs/a/1"]) == (b"permit", b"x" * 20)

        async def claim():
            locks = LocalLocks(tmp_path / "locks")
            await locks.claim("cluster")
            await locks.close()

        asyncio.run(claim())
        for directory in (tmp_path, tmp_path / "locks"):
            full_sync(descriptor := os.open(directory, os.O_RDONLY))
            os.close(descriptor)
        assert [data for path, data in disk.after_power_loss().items() if path.startswith("locks/")] == [b"cluster"]
