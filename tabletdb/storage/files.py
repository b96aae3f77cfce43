"""Moves checkpoint files between the store and a local cache, checking each against its recorded checksum."""

import asyncio
import errno
import hashlib
import os
import shutil
import uuid
from collections.abc import Collection
from pathlib import Path
from weakref import WeakValueDictionary

from crc32c import crc32c

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged
from tabletdb.protocol.limits import MIB
from tabletdb.storage.full_disk import writing_to_store
from tabletdb.storage.stores.store import SLOWEST_BYTES_PER_SECOND, Store

_PARALLEL_TRANSFERS = 8
_UPLOAD_SECONDS = 300


class FileCache:
    """Its files are hard links, shared with the working copies that use them. It outlives the process."""

    def __init__(self, store: Store, directory: Path) -> None:
        self._store = store
        self._directory = directory
        self._verified: set[str] = set()
        self._fetching: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._transfers = asyncio.Semaphore(_PARALLEL_TRANSFERS)
        # New files are still in memory, so threads that read several at once would only take the event loop's core.
        self._measuring = asyncio.Lock()

    async def fetch(self, file: pb.StoredFile) -> Path:
        """A verified local copy, to link to."""
        local = self._local(file)
        async with self._fetching.setdefault(local.name, asyncio.Lock()):
            if local.name not in self._verified or not local.exists():
                async with self._transfers:
                    await asyncio.to_thread(self._fetch, file, local)
                self._verified.add(local.name)
        return local

    async def store(self, source: Path, path: str) -> pb.StoredFile:
        async with self._measuring:
            file = await asyncio.to_thread(_measure, source, path)
        # A store's client may wait for ever on a connection that has died. The next try has another path.
        async with self._transfers, asyncio.timeout(_UPLOAD_SECONDS + file.size / SLOWEST_BYTES_PER_SECOND):
            await asyncio.to_thread(self._upload, source, file)
        self._verified.add(self._local(file).name)
        return file

    async def copy(self, file: pb.StoredFile, source: Store, destination: tuple[Store, str] | None) -> None:
        """Verify the file in `source`, past the cache, and put it in another store if one is given."""

        def transfer() -> None:
            scratch, separate = self._scratch(), self._scratch()
            try:
                _download(source, file, scratch)
                if destination:
                    # A directory store would link the file, and damage to one would then be damage to both.
                    shutil.copyfile(scratch, separate)
                    with writing_to_store(destination[0].url):
                        destination[0].upload(separate, destination[1])
            finally:
                scratch.unlink(missing_ok=True)
                separate.unlink(missing_ok=True)

        async with self._transfers:
            await asyncio.to_thread(transfer)

    def distrust(self) -> None:
        """Verify every file again before its next use."""
        self._verified.clear()

    def unused(self, wanted: Collection[pb.StoredFile]) -> set[Path]:
        present = set(self._directory.iterdir()) if self._directory.exists() else set()
        return present - {self._local(file) for file in wanted}

    async def evict(self, paths: Collection[Path]) -> None:
        for path in sorted(paths):
            self._verified.discard(path.name)
            await asyncio.to_thread(path.unlink, missing_ok=True)

    def _local(self, file: pb.StoredFile) -> Path:
        return self._directory / hashlib.sha256(f"{file.path} {file.size} {file.crc32c}".encode()).hexdigest()[:32]

    def _scratch(self) -> Path:
        directory = self._directory.parent / "work"
        directory.mkdir(parents=True, exist_ok=True)
        return directory / uuid.uuid4().hex

    def _fetch(self, file: pb.StoredFile, local: Path) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        if not local.exists() or not _matches(local, file):
            local.unlink(missing_ok=True)
            _download(self._store, file, local)

    def _upload(self, source: Path, file: pb.StoredFile) -> None:
        with writing_to_store(self._store.url):
            self._store.upload(source, file.path)
        self._directory.mkdir(parents=True, exist_ok=True)
        self._local(file).unlink(missing_ok=True)
        os.link(source, self._local(file))


def files_of(checkpoint: pb.Checkpoint) -> list[pb.StoredFile]:
    return [file for file in (checkpoint.state, checkpoint.tail, *checkpoint.tables) if file.path]


def files_named_by(tablet: pb.Tablet) -> list[pb.StoredFile]:
    checkpoints = tablet.checkpoint, tablet.merge_source.checkpoint, tablet.redo.checkpoint
    return [file for checkpoint in checkpoints for file in files_of(checkpoint)] + load_files_of(tablet)


def load_files_of(tablet: pb.Tablet) -> list[pb.StoredFile]:
    return [each.file for each in tablet.load_files if not each.clears]


def _download(store: Store, file: pb.StoredFile, destination: Path) -> None:
    try:
        store.download(file.path, destination)
    except FileNotFoundError:
        destination.parent.stat()  # It may be our own directory that has gone.
        raise Damaged(f"{store.url}/{file.path} is missing") from None
    if not _matches(destination, file):
        destination.unlink()
        raise Damaged(f"{store.url}/{file.path} is damaged: it fails its checksum or cannot be read")


def _matches(local: Path, file: pb.StoredFile) -> bool:
    try:
        return _measure(local, file.path) == file
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return False


def _measure(local: Path, path: str) -> pb.StoredFile:
    measured = pb.StoredFile(path=path)
    # Large, since each call has to win back the GIL from a busy event loop; and reused, since new pages cost most.
    piece = memoryview(bytearray(min(local.stat().st_size, MIB) or 1))
    with local.open("rb", buffering=0) as file:
        while size := file.readinto(piece):
            measured.size += size
            measured.crc32c = crc32c(piece[:size], measured.crc32c)
    return measured
