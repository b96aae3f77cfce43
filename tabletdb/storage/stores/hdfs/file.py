"""The bytes of one file in HDFS: writing, reading, and appending through failures."""

import errno
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any

from tabletdb.protocol.limits import KIB
from tabletdb.storage.stores.hdfs.hadoop import byte_array, java, os_errors
from tabletdb.storage.stores.hdfs.silence import SilentNodes

# Each is copied into Java's heap.
CHUNK_BYTES = 256 * KIB
_RECOVERY_SECONDS = 120.0
_RETRY_SECONDS = 0.5

_logger = logging.getLogger(__name__)


class HdfsFile:
    def __init__(self, file_system: Any, silent: SilentNodes, path: Any, url: str) -> None:
        self.url = url
        self._fs = file_system
        self._silent = silent
        self._path = path

    def write(self, chunks: Iterable[bytes]) -> None:
        stream = self.start()
        try:
            with self.writing(stream):
                for chunk in chunks:
                    stream.write(chunk)
                stream.close()
        finally:
            self.close(stream)

    def writing(self, stream: Any) -> AbstractContextManager[None]:
        return self._silent.writing(stream, self._path, self.url)

    def close(self, stream: Any) -> None:
        with suppress(OSError), self.writing(stream):
            stream.close()

    def chunks(self, most_bytes: int = 1 << 63) -> Iterator[bytes]:
        """Of an open file, everything that had been synced before the call."""
        with os_errors(self.url):
            stream = self._fs.open(self._path)
            try:
                self._silent.avoid_in_reading(stream)
                left = min(int(stream.getVisibleLength()), most_bytes)
                buffer = byte_array(min(left, CHUNK_BYTES))
                while size := min(left, CHUNK_BYTES):
                    stream.readFully(buffer, 0, size)
                    left -= size
                    yield bytes(memoryview(buffer)[:size])
            finally:
                stream.close()

    def recorded_length(self) -> int:
        """The NameNode's figure, which for an open file is as of its last sync."""
        with os_errors(self.url):
            return int(self._fs.getFileStatus(self._path).getLen())

    def recover_lease(self) -> None:
        """Close the file under its writer."""
        self._wait_until(lambda: self._fs.recoverLease(self._path))

    def start(self) -> Any:
        """A stream to a new file, in a directory that exists."""
        with os_errors(self.url):
            usual = self._fs.getServerDefaults()
            # An erasure-coded file's syncs do nothing, and do not say so.
            flags = _flags("CREATE", "SYNC_BLOCK", "SHOULD_REPLICATE")
            private = java("FsPermission")("600")
            return self._fs.createNonRecursive(
                self._path, private, flags, CHUNK_BYTES, usual.getReplication(), usual.getBlockSize(), None
            )

    def resume(self, length: int) -> Any:
        """A stream that goes on from `length`, on a new pipeline. What lay past it may never have been synced."""
        self.recover_lease()
        if (found := self.recorded_length()) < length:
            raise OSError(errno.EIO, f"{self.url}: HDFS has {found} of the {length} bytes that it synced")
        if found > length:
            try:
                with os_errors(self.url):
                    self._fs.truncate(self._path, length)
            except OSError as error:
                # It might yet arrive, and cut off whatever we went on to append.
                raise OSError(errno.EIO, str(error)) from None
            self._wait_until(lambda: self._fs.isFileClosed(self._path))
        with os_errors(self.url):
            return self._fs.append(self._path, _flags("APPEND", "NEW_BLOCK", "SYNC_BLOCK"), CHUNK_BYTES, None)

    def _wait_until(self, is_closed: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _RECOVERY_SECONDS
        # Recovery begins with a DataNode's next heartbeat. Old NameNodes restart it when asked again, so pauses grow.
        patience = 0.1
        with os_errors(self.url):
            while not is_closed():
                if time.monotonic() > deadline:
                    raise OSError(f"{self.url}: HDFS has not recovered its last block")
                time.sleep(patience)
                patience *= 1.3


class HdfsAppender:
    """Hadoop's stream replaces a failed DataNode, but ends with the last of them or with a call to the NameNode.

    The file is then resumed from its last acknowledged byte, so an append outlasts an outage.
    """

    def __init__(self, file: HdfsFile) -> None:
        self._file = file
        self._synced_bytes = 0
        self._stream: Any = None
        try:
            self._stream = file.start()
        except (FileNotFoundError, FileExistsError, PermissionError):
            raise
        except OSError as error:
            _logger.warning("writes are waiting for the store: %s", error)

    def append(self, data: bytes) -> None:
        while True:
            try:
                self._stream = self._stream or self._reopen()
                self._sync(data)
                self._synced_bytes += len(data)
                return
            except OSError as error:
                self.close()
                if isinstance(error, FileNotFoundError) or error.errno == errno.EIO:
                    raise
                _logger.warning("writes are waiting for the store: %s", error)
                time.sleep(_RETRY_SECONDS)

    def close(self) -> None:
        # Every append was synced, and a file that stays open can be read.
        if self._stream:
            self._file.close(self._stream)
        self._stream = None

    def _reopen(self) -> Any:
        if not self._synced_bytes:
            with suppress(FileExistsError):
                return self._file.start()
        return self._file.resume(self._synced_bytes)

    def _sync(self, data: bytes) -> None:
        with self._file.writing(self._stream):
            for start in range(0, len(data), CHUNK_BYTES):
                self._stream.write(data[start : start + CHUNK_BYTES])
            # Without its length, a block that no DataNode reports would be read as empty.
            update_length = java("HdfsDataOutputStream$SyncFlag").UPDATE_LENGTH
            self._stream.hsync(java("EnumSet").of(update_length))


def _flags(*names: str) -> Any:
    return java("EnumSet").of(*map(java("CreateFlag").valueOf, names))
