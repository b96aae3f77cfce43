"""A store in a POSIX directory, local or shared."""

import contextlib
import errno
import fcntl
import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from tabletdb.protocol.errors import FailedPrecondition
from tabletdb.protocol.limits import KIB
from tabletdb.storage.stores.store import PADDING

_STAGING = "staging"
# The folder may be one that its owner uses too.
_STAGED_SUFFIX = ".tabletdb-staged"
_STAGING_LIFETIME_SECONDS = 24 * 3600
_SMALL_APPEND_BYTES = 16 * KIB
_RUN_OF_APPENDS = 8
_PADDING_BYTES = 256 * KIB


class DirectoryStore:
    appendable = True

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self.url = str(self._root)

    def create(self, path: str, data: bytes) -> None:
        with self._staged() as staged:
            staged.write_bytes(data)
            try:
                self._publish(staged, path, os.link)
            except FileExistsError:
                # It may be our own from a try that failed to sync, and the caller may take it as durable.
                self._sync_directories(path)
                # NFS answers so to a resent link that had succeeded.
                if staged.stat().st_nlink != 2:
                    raise

    def read(self, path: str) -> bytes:
        return (self._root / path).read_bytes()

    def read_start(self, path: str, size: int) -> bytes:
        with (self._root / path).open("rb", buffering=0) as file:
            return file.read(size)

    def upload(self, source: Path, path: str) -> None:
        with self._staged() as staged:
            _link_or_copy(source, staged)
            self._publish(staged, path, os.replace)

    def download(self, path: str, destination: Path) -> None:
        _link_or_copy(self._root / path, destination)

    def list(self, directory: str) -> list[str]:
        try:
            with os.scandir(self._root / directory) as scan:
                entries = [(f"{directory}/{entry.name}".lstrip("/"), entry.is_dir()) for entry in scan]
        except FileNotFoundError:
            self._root.stat()  # A store that has gone is an error, not an empty listing.
            return []
        return sorted(found for path, is_dir in entries for found in (self.list(path) if is_dir else [path]))

    def delete(self, *paths: str) -> None:
        for path in paths:
            (self._root / path).unlink(missing_ok=True)
        for directory in sorted({(self._root / path).parent for path in paths}):
            try:
                _sync(directory)
            except FileNotFoundError:
                continue
            if self._root not in (directory, directory.parent):
                with contextlib.suppress(OSError):  # It is not empty.
                    directory.rmdir()

    def confirm(self, path: str) -> None:
        # NFS may answer a stat or an open from its cache, but never a change.
        os.utime(f"{self.url}/{path}")

    def open_appender(self, path: str) -> "_FileAppender":
        return _FileAppender(self._root / path)

    def read_appended(self, path: str) -> bytes:
        return self.read(path)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._root).free

    def probe(self) -> None:
        try:
            if not self._root.exists():
                self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
                _sync(self._root.parent)
            with self._staged() as first, self._staged() as second:
                first.touch()
                _sync(first)
                os.link(first, second)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise FailedPrecondition(
                f"{self.url} cannot be a store, which must be a writable directory with hard links and syncs: "
                f"{error.strerror}"
            ) from None
        for leftover in (self._root / _STAGING).glob(f"*{_STAGED_SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):
                if leftover.stat().st_ctime < time.time() - _STAGING_LIFETIME_SECONDS:
                    leftover.unlink()

    @contextlib.contextmanager
    def _staged(self) -> Iterator[Path]:
        """A scratch name to build a file under."""
        (self._root / _STAGING).mkdir(mode=0o700, exist_ok=True)
        staged = self._root / _STAGING / f"{uuid.uuid4().hex}{_STAGED_SUFFIX}"
        try:
            yield staged
        finally:
            staged.unlink(missing_ok=True)

    def _publish(self, staged: Path, path: str, name: Callable[[Path, Path], None]) -> None:
        _sync(staged)
        while True:
            try:
                for directory in reversed(Path(path).parents[:-1]):
                    with contextlib.suppress(FileExistsError):
                        (self._root / directory).mkdir(mode=0o700)
                name(staged, self._root / path)
                return self._sync_directories(path)
            except FileNotFoundError:
                # `delete` removes a directory that it finds empty, as ours was a moment ago.
                if not staged.exists():
                    raise

    def _sync_directories(self, path: str) -> None:
        # All of them, since whoever made one may have died before syncing it.
        for directory in Path(path).parents:
            with contextlib.suppress(FileNotFoundError):  # Deleted already.
                _sync(self._root / directory)


class _FileAppender:
    """Syncing a file that has grown also commits the file system's journal, which takes as long again.

    So a run of small appends overwrites padding. That is synced before it is used, so a crash tears only one write.
    """

    def __init__(self, path: Path) -> None:
        # No directory is made here: that could undo the removal of a fenced log.
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        _sync(path.parent)
        self._appended_bytes = self._file_bytes = self._small_appends = 0

    def append(self, data: bytes) -> None:
        self._small_appends = self._small_appends + 1 if len(data) <= _SMALL_APPEND_BYTES else 0
        if self._small_appends > _RUN_OF_APPENDS and self._appended_bytes + len(data) > self._file_bytes:
            self._write(PADDING * _PADDING_BYTES, self._file_bytes)
        self._write(data, self._appended_bytes)
        self._appended_bytes += len(data)

    def close(self) -> None:
        if self._file_bytes > self._appended_bytes:
            os.ftruncate(self._descriptor, self._appended_bytes)
            sync_descriptor(self._descriptor, data_only=True)
        # Only a recovery reads a log, so its pages had better go to the next segment than push out table files.
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(self._descriptor)

    def _write(self, data: bytes, offset: int) -> None:
        rest, end = memoryview(data), offset + len(data)
        while rest:
            rest = rest[os.pwrite(self._descriptor, rest, end - len(rest)) :]
        sync_descriptor(self._descriptor, data_only=True)
        self._file_bytes = max(self._file_bytes, end)


def sync_descriptor(descriptor: int, *, data_only: bool = False) -> None:
    """Make a file or directory outlast a power failure."""
    if sys.platform == "darwin":
        # macOS has no fdatasync, and its fsync leaves the bytes in the drive's cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    elif data_only:
        os.fdatasync(descriptor)
    else:
        os.fsync(descriptor)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def _link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK):
            raise
        shutil.copyfile(source, destination)
