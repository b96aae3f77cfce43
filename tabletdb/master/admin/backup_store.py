"""What lies at a backup URL. Several masters may use one at the same time, and any of them may stop at any step.

files/DIGEST[-SUFFIX]   checkpoint files, shared by every backup at the URL
backups/NUMBER          a BackupRecord, written last and deleted first, so that it never lacks a file
claims/EXPIRY-ID        the files that a backup or a restore under way needs
doomed/EXPIRY-ID        the files that a prune under way may delete

A backup writes its claim and then reads what is doomed. A prune writes what it dooms and then reads the claims. So at
least one sees the other: the prune spares the file, or the backup stores it under another name. Neither waits.
"""

import errno
import hashlib
import re
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tabletdb.master.admin.backup_choice import backup_to_restore, surplus_backups
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import Damaged, FailedPrecondition
from tabletdb.storage.files import files_named_by
from tabletdb.storage.formats import seal, unseal
from tabletdb.storage.stores.store import Store

_FILES, _RECORDS, _CLAIMS, _DOOMED = "files", "backups", "claims", "doomed"
# The folder may be one that its owner uses too, so nothing else in it is ours to read or delete.
_FILE = re.compile(rf"{_FILES}/[0-9a-f]{{32}}(-[0-9a-f]{{12}})?")
_RECORD = re.compile(rf"{_RECORDS}/[0-9]{{12}}")
_NOTICE = re.compile(rf"({_CLAIMS}|{_DOOMED})/[0-9]{{1,19}}-[0-9a-f]{{32}}")
_DAY_US = 24 * 3600 * 1_000_000
NOTICE_US = 3 * _DAY_US
# A writer stops relying on its notice this long before others may delete it, for clocks that differ.
_MARGIN_US = _DAY_US


class Entry(NamedTuple):
    info: pb.BackupInfo
    # Empty if `info` has a problem.
    record: pb.BackupRecord


class Pruned(NamedTuple):
    backups: int
    files: int


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def usual_path(cluster: str, path: str) -> str:
    """Where a backup keeps a cluster's file, unless a prune has doomed that name."""
    return f"{_FILES}/{digest(f'{cluster}/{path}')}"


def files_in(record: pb.BackupRecord) -> dict[str, int]:
    """The size of each, by its path."""
    return {file.path: file.size for tablet in record.tablets for file in files_named_by(tablet)}


class BackupStore:
    """Every call blocks."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self.store = store
        self._clock = clock

    def entries(self) -> Iterator[Entry]:
        """The last to finish comes first."""
        for path in reversed(self._record_paths()):
            with suppress(FileNotFoundError):  # Pruned meanwhile.
                yield self._entry(path)

    def infos(self) -> list[pb.BackupInfo]:
        return [entry.info for entry in self.entries()]

    def hold(self, at_us: int | None) -> tuple[pb.BackupRecord, str | None]:
        """The backup to restore, and a claim on its files unless the store takes no writes from us."""
        while True:
            chosen = backup_to_restore(self.infos(), at_us, self.store.url)
            try:
                info, record = self._entry(chosen.path)
            except FileNotFoundError:
                continue
            if info.problem:
                raise Damaged(info.problem)
            try:
                claim = self.claim(files_in(record))
            except OSError:
                # A full or read-only store must still restore. A prune can then only make that fail.
                return record, None
            # A prune deletes the record before it reads the claims.
            if chosen.path in self._record_paths():
                return record, claim
            self.release(claim)

    def claim(self, paths: Iterable[str]) -> str:
        """Keep prunes that doom them later from these files, under any suffix. Returns what to `release`."""
        return self._post(_CLAIMS, paths)

    def release(self, claim: str) -> None:
        with suppress(OSError):  # It expires.
            self.store.delete(claim)

    def safe_paths(self, claimed: Collection[str]) -> dict[str, str]:
        """For each usual path, one that no prune will delete: if possible, one that holds the file already."""
        try:
            doomed = self._noticed(_DOOMED)
        except Damaged:
            return {path: _suffixed(path) for path in claimed}
        present = {_usual(path): path for path in self._file_paths() if path not in doomed}
        return {path: present.get(path) or (_suffixed(path) if path in doomed else path) for path in claimed}

    def publish(self, record: pb.BackupRecord, claim: str) -> pb.BackupInfo:
        """Make the backup exist. The claim stays if the outcome is unknown, since the record may yet appear."""
        if files_in(record).keys() - set(self._file_paths()):
            raise FailedPrecondition(f"{self.store.url} is not one place that the master and every tablet server share")
        self._check_in_force(claim)
        while not (made := self._made_by(record.request_id)):
            last = max((int(path.rpartition("/")[2]) for path in self._record_paths()), default=0)
            with suppress(FileExistsError):  # Another backup took the number.
                self.store.create(path := f"{_RECORDS}/{last + 1:012d}", seal(record))
                made = _info_of(path, record)
                break
        self.release(claim)
        return made

    def prune(self, made: pb.BackupInfo, keep: int) -> Pruned:
        """Delete the backups before `made` that are not among `keep`, and then every file that nothing needs."""
        surplus = surplus_backups([entry.info for entry in self._readable_entries()], made, keep)
        self.store.delete(*surplus)
        notices = [path for directory in (_CLAIMS, _DOOMED) for path in self._notice_paths(directory)]
        self.store.delete(*(path for path in notices if _expiry_us(path) < self._clock.now_us()))
        if not (doomed := self._unneeded(self._file_paths())):
            return Pruned(len(surplus), 0)
        # After a failure it stays, since a delete that failed may yet take effect.
        notice = self._post(_DOOMED, doomed)
        doomed = self._unneeded(doomed)
        self._check_in_force(notice)
        self.store.delete(*doomed)
        self.store.delete(notice)
        return Pruned(len(surplus), len(doomed))

    def _unneeded(self, paths: list[str]) -> list[str]:
        # Claims first: a backup writes its record before it releases its claim.
        claimed = {_usual(path) for path in self._noticed(_CLAIMS)}
        named = {path for entry in self._readable_entries() for path in files_in(entry.record)}
        return [path for path in paths if path not in named and _usual(path) not in claimed]

    def _entry(self, path: str) -> Entry:
        try:
            record = unseal(pb.BackupRecord, self._read(path), f"{self.store.url}/{path}")
        except (Damaged, FailedPrecondition) as error:
            return Entry(pb.BackupInfo(path=path, problem=str(error)), pb.BackupRecord())
        return Entry(_info_of(path, record), record)

    def _readable_entries(self) -> Iterator[Entry]:
        for entry in self.entries():
            if entry.info.problem:
                raise Damaged(entry.info.problem)
            yield entry

    def _made_by(self, request_id: bytes) -> pb.BackupInfo | None:
        """A resent request must not count twice, and so push out an older backup."""
        return next((info for info, record in self.entries() if request_id and record.request_id == request_id), None)

    def _post(self, directory: str, paths: Iterable[str]) -> str:
        notice = f"{directory}/{self._clock.now_us() + NOTICE_US}-{uuid.uuid4().hex}"
        self.store.create(notice, seal(pb.BackupNotice(paths=paths)))
        return notice

    def _noticed(self, directory: str) -> set[str]:
        paths: set[str] = set()
        for notice in self._notice_paths(directory):
            with suppress(FileNotFoundError):  # Its writer has finished.
                paths.update(unseal(pb.BackupNotice, self._read(notice), f"{self.store.url}/{notice}").paths)
        return paths

    def _check_in_force(self, notice: str) -> None:
        with suppress(FileNotFoundError):
            self.store.confirm(notice)
            if self._clock.now_us() < _expiry_us(notice) - _MARGIN_US:
                return
        raise FailedPrecondition(f"{self.store.url}/{notice} has expired or been deleted: run the backup again")

    def _read(self, path: str) -> bytes:
        try:
            return self.store.read(path)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            raise Damaged(f"{self.store.url}/{path} cannot be read: {error.strerror}") from None

    def _file_paths(self) -> list[str]:
        return list(filter(_FILE.fullmatch, self.store.list(_FILES)))

    def _record_paths(self) -> list[str]:
        return list(filter(_RECORD.fullmatch, self.store.list(_RECORDS)))

    def _notice_paths(self, directory: str) -> list[str]:
        return list(filter(_NOTICE.fullmatch, self.store.list(directory)))


def _info_of(path: str, record: pb.BackupRecord) -> pb.BackupInfo:
    table, sizes = record.table, files_in(record).values()
    return pb.BackupInfo(path=path, made_us=table.created_us, origin=table.origin, files=len(sizes), bytes=sum(sizes))


def _usual(path: str) -> str:
    return path.partition("-")[0]


def _suffixed(path: str) -> str:
    return f"{path}-{uuid.uuid4().hex[:12]}"


def _expiry_us(notice: str) -> int:
    return int(notice.rpartition("/")[2].partition("-")[0])
