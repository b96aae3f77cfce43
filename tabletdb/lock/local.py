"""Locks for processes on one machine: files held with flock, which the kernel frees when their holder dies."""

import asyncio
import fcntl
import logging
import os
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

from tabletdb.lock.service import Member, check_claim
from tabletdb.protocol.errors import FailedPrecondition

_STANDBY_POLL_SECONDS = 0.025
_RESTORE_SECONDS = 0.5

log = logging.getLogger(__name__)


class LocalLocks:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._claim_file = directory / "cluster"
        self._master_file = directory / "master"
        self._entries = directory / "servers"
        self._claimed: str | None = None
        self._announced: dict[Member, Path] = {}
        self._held: dict[Path, int] = {}
        self._is_master: bool | None = None
        self._make_directories()
        self._restorer = asyncio.create_task(self._restore_forever())

    async def cluster_id(self) -> str | None:
        try:
            return self._claim_file.read_text()
        except FileNotFoundError:
            return None

    async def claim(self, cluster_id: str) -> None:
        if not self._claim_file.exists():
            await asyncio.to_thread(self._write_claim, cluster_id)
        check_claim(f"the lock directory {self._directory}", await self.cluster_id(), cluster_id)
        self._claimed = cluster_id

    async def announce(self, server: Member) -> None:
        entry = self._announced.setdefault(server, self._entries / uuid.uuid4().hex)
        if self._holds(entry):
            return
        self._make_directories()
        # An entry is locked before it has its name, so one that is found unlocked is dead for good.
        descriptor, draft = tempfile.mkstemp(dir=self._directory)
        self._keep(entry, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.write(descriptor, server.encode())
        os.rename(draft, entry)

    def servers(self) -> list[Member] | None:
        try:
            return sorted(filter(None, map(_read_if_held, self._entries.iterdir())))
        except FileNotFoundError:
            return None

    async def acquire_master(self, master: Member) -> None:
        while not self._take_master():
            await asyncio.sleep(_STANDBY_POLL_SECONDS)

    def holds_master(self) -> bool | None:
        return self._is_master

    async def close(self) -> None:
        self._restorer.cancel()
        self._is_master = None
        while self._held:
            os.close(self._held.popitem()[1])

    async def _restore_forever(self) -> None:
        """Put back what we held if the directory is deleted."""
        while True:
            await asyncio.sleep(_RESTORE_SECONDS)
            try:
                if self._claimed:
                    await self.claim(self._claimed)
                for server in self._announced:
                    await self.announce(server)
                if self._is_master:
                    self._take_master()
            except (OSError, FailedPrecondition) as error:
                log.warning("cannot restore locks: %s", error)

    def _make_directories(self) -> None:
        self._directory.mkdir(0o700, parents=True, exist_ok=True)
        self._entries.mkdir(exist_ok=True)

    def _write_claim(self, cluster_id: str) -> None:
        self._make_directories()
        with tempfile.NamedTemporaryFile(dir=self._directory, buffering=0) as draft, suppress(FileExistsError):
            draft.write(cluster_id.encode())
            if hasattr(fcntl, "F_FULLFSYNC"):  # macOS's fsync leaves the bytes in the drive's cache.
                fcntl.fcntl(draft.fileno(), fcntl.F_FULLFSYNC)
            else:
                os.fsync(draft.fileno())
            os.link(draft.name, self._claim_file)

    def _take_master(self) -> bool:
        if not self._holds(self._master_file):
            self._make_directories()
            descriptor = os.open(self._master_file, os.O_RDWR | os.O_CREAT, 0o600)
            self._keep(self._master_file, descriptor)
        self._is_master = _try_lock(self._held[self._master_file], fcntl.LOCK_EX)
        return self._is_master

    def _keep(self, path: Path, descriptor: int) -> None:
        if path in self._held:
            os.close(self._held[path])
        self._held[path] = descriptor

    def _holds(self, path: Path) -> bool:
        """Whether the file that we have open still goes by this name."""
        try:
            return path in self._held and os.path.samestat(os.fstat(self._held[path]), path.stat())
        except FileNotFoundError:
            return False


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read_if_held(entry: Path) -> Member | None:
    with suppress(FileNotFoundError), entry.open("rb", buffering=0) as file:
        if not _try_lock(file.fileno(), fcntl.LOCK_SH):
            return Member.decode(file.read())
        entry.unlink()
    return None
