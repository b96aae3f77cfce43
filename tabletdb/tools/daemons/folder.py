"""The folder that `serve` runs in. It is a store, with one more subfolder for locks and working copies."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tabletdb.protocol.errors import FailedPrecondition

_WORK = "working"
_LOCK = "serve.lock"
# What operating systems put in a folder that its owner thinks is empty.
_LITTER = {"lost+found", ".DS_Store"}
# The processes of a `serve` that was killed a moment ago need this long to notice.
_LOCK_WAIT_SECONDS = 2


class Folder(NamedTuple):
    store: Path
    # Every process inherits this descriptor, so the folder counts as in use until the last of them has ended.
    hold: int

    @property
    def work(self) -> Path:
        return self.store / _WORK


@contextmanager
def lasting_folder(path: Path) -> Iterator[Folder]:
    path = path.expanduser().absolute()
    _adopt(path)
    with open(path / _LOCK, "a") as lock:
        _lock(lock.fileno(), path)
        folder = Folder(path, lock.fileno())
        # A server that was added by hand may be putting its lock back meanwhile.
        shutil.rmtree(folder.work, ignore_errors=True)
        folder.work.mkdir(mode=0o700, exist_ok=True)
        yield folder


@contextmanager
def ephemeral_folder() -> Iterator[Folder]:
    """A temporary folder that is removed even if we are killed, by a process that waits for its input to end."""
    path = tempfile.mkdtemp(prefix="tabletdb-")
    script = 'read -r nothing; exec rm -rf -- "$1"'
    with subprocess.Popen(
        ["/bin/sh", "-c", script, "sh", path], stdin=subprocess.PIPE, start_new_session=True
    ) as sweeper:
        assert sweeper.stdin
        folder = Folder(Path(path), sweeper.stdin.fileno())
        folder.work.mkdir()
        yield folder


def _adopt(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise FailedPrecondition(f"{path} is not a folder")
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    names = set(os.listdir(path)) - _LITTER
    if not names:
        path.chmod(0o700)
    elif _LOCK not in names and not {"cluster", "root"} <= names:
        raise FailedPrecondition(f"{path} holds other files and no tabletdb data: give --data a new or empty folder")
    elif _LOCK not in names and _WORK in names:
        raise FailedPrecondition(f"serve keeps its working copies in {path / _WORK}: move what is there elsewhere")


def _lock(descriptor: int, path: Path) -> None:
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise FailedPrecondition(f"another tabletdb serve is using {path}") from None
            time.sleep(0.05)
