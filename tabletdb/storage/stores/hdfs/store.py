"""A store in HDFS. The commit log is appended with hsync; other objects are written aside, then renamed into place."""

import errno
import io
import posixpath
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from tabletdb.protocol.errors import InvalidArgument
from tabletdb.storage.stores.hdfs.file import CHUNK_BYTES, HdfsAppender, HdfsFile
from tabletdb.storage.stores.hdfs.hadoop import LengthUnknown, file_system, java, os_errors, start_jvm
from tabletdb.storage.stores.hdfs.silence import Narrowed, SilentNodes
from tabletdb.storage.stores.probe import probe_store

_DRAFTS = "drafts"
_ABANDONED_AFTER_MS = 24 * 3600 * 1000
_RENAME_ATTEMPTS = 5

_silent_nodes = cache(SilentNodes)


class HdfsStore:
    appendable = True

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.url = url.rstrip("/")
        self._authority = parts.netloc
        self._root = parts.path.rstrip("/")
        if not (parts.hostname and self._root and _has_valid_port(url)):
            raise InvalidArgument(
                f"cannot open {url}: an HDFS store is hdfs://NAMENODE:PORT/PATH or hdfs://SERVICE/PATH"
            )
        start_jvm()

    @cached_property
    def _fs(self) -> Any:
        # Not before the first call, since a name that does not resolve may be an outage.
        with self._errors(""):
            return file_system(self._authority)

    def create(self, path: str, data: bytes) -> None:
        self._publish(path, io.BytesIO(data), overwrite=False)

    def upload(self, source: Path, path: str) -> None:
        with source.open("rb") as file:
            self._publish(path, file, overwrite=True)

    def _publish(self, path: str, contents: BinaryIO, overwrite: bool) -> None:
        try:
            self._draft_and_rename(path, contents, overwrite)
        except Narrowed:
            contents.seek(0)
            self._draft_and_rename(path, contents, overwrite)

    def _draft_and_rename(self, path: str, contents: BinaryIO, overwrite: bool) -> None:
        draft = f"{_DRAFTS}/{uuid.uuid4().hex}"
        self._make_parents(draft)
        try:
            self._file(draft, path).write(iter(partial(contents.read, CHUNK_BYTES), b""))
            self._rename(draft, path, overwrite)
        except OSError:
            with suppress(OSError):
                self.delete(draft)
            raise

    def _rename(self, draft: str, path: str, overwrite: bool) -> None:
        option = java("Options$Rename").valueOf("OVERWRITE" if overwrite else "NONE")
        for _ in range(_RENAME_ATTEMPTS):
            # A delete may remove the directory, being empty, between these two calls.
            with suppress(FileNotFoundError), self._errors(path):
                self._make_parents(path)
                self._fs.rename(self._path(draft), self._path(path), option)
                return
        raise OSError(f"{self.url}/{path}: its draft or its directory keeps being deleted")

    def _make_parents(self, path: str) -> None:
        with self._errors(path):
            self._fs.mkdirs(self._path(posixpath.dirname(path)), java("FsPermission")("700"))

    def read(self, path: str) -> bytes:
        return b"".join(self._file(path).chunks())

    def read_start(self, path: str, size: int) -> bytes:
        return b"".join(self._file(path).chunks(size))

    def download(self, path: str, destination: Path) -> None:
        with destination.open("xb") as file:
            try:
                file.writelines(self._file(path).chunks())
            except OSError:
                destination.unlink()
                raise

    def _files_below(self, directory: str) -> Iterator[tuple[str, Any]]:
        """Paths and statuses. Hadoop's own recursion gives up on a directory that is deleted meanwhile."""
        entries = []
        with suppress(FileNotFoundError), self._errors(directory):
            entries = self._fs.listStatus(self._path(directory))
        root = self._path("").toUri().getPath()
        for entry in entries:
            path = entry.getPath().toUri().getPath().removeprefix(f"{root}/")
            if entry.isDirectory():
                yield from self._files_below(path)
            else:
                yield path, entry

    def list(self, directory: str) -> list[str]:
        # A NameNode that was deposed unawares still answers reads, but cannot journal a change.
        with suppress(FileNotFoundError, PermissionError):
            self.confirm("")
        paths = (path for path, _ in self._files_below(directory))
        return sorted(path for path in paths if path != directory and not path.startswith(f"{_DRAFTS}/"))

    def delete(self, *paths: str) -> None:
        for path in paths:
            with self._errors(path):
                self._fs.delete(self._path(path), False)
        for directory in {posixpath.dirname(path) for path in paths}:
            # Not being recursive, this removes only an empty directory.
            with suppress(OSError), self._errors(directory):
                while "/" in directory and self._fs.delete(self._path(directory), False):
                    directory = posixpath.dirname(directory)

    def confirm(self, path: str) -> None:
        now = time.time_ns() // 1_000_000
        with self._errors(path):
            self._fs.setTimes(self._path(path), now, now)

    def open_appender(self, path: str) -> HdfsAppender:
        return HdfsAppender(self._file(path))

    def read_appended(self, path: str) -> bytes:
        """The appender keeps its lease: it may be alive, and one that is fenced acknowledges nothing more."""
        file = self._file(path)
        synced_bytes = file.recorded_length()
        try:
            data = self.read(path)
        except LengthUnknown:
            file.recover_lease()
            data = self.read(path)
        if len(data) < synced_bytes:
            raise OSError(errno.EIO, f"{file.url}: HDFS has {len(data)} of the {synced_bytes} bytes that it synced")
        return data

    def free_bytes(self) -> None:
        return None

    def probe(self) -> None:
        probe_store(self)
        cutoff = time.time() * 1000 - _ABANDONED_AFTER_MS
        self.delete(*(path for path, status in self._files_below(_DRAFTS) if status.getModificationTime() < cutoff))

    def _path(self, path: str) -> Any:
        return java("Path")(None, None, f"{self._root}/{path}")

    def _file(self, path: str, name: str | None = None) -> HdfsFile:
        return HdfsFile(self._fs, _silent_nodes(self._fs), self._path(path), f"{self.url}/{name or path}")

    def _errors(self, path: str) -> AbstractContextManager[None]:
        return os_errors(f"{self.url}/{path}")


def _has_valid_port(url: str) -> bool:
    try:
        return urlsplit(url).port != 0
    except ValueError:
        return False
