"""Sorts a previous owner's log by tablet, in one pass for all the tablets that need it.

Invariant: a tablet gets a gap-free run of its records, to the last one acknowledged, or an error that names the
damaged file. The one exception is the log's end past where METADATA knows it to reach: damage there cannot be told
from a torn write, nor a lost segment from one that was never begun.
"""

import asyncio
import errno
import logging
import math
import struct
import uuid
from collections.abc import Iterator
from pathlib import Path

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged
from tabletdb.storage.layout import log_directory, numbers_in, segment_path
from tabletdb.storage.log.format import FoundRecord, Group, decode_groups
from tabletdb.storage.stores.store import Store

_SPOOLED = struct.Struct("<QI")
_logger = logging.getLogger(__name__)


class Replay:
    """One tablet's records past its checkpoint, spooled to a local file."""

    def __init__(self, tablet: pb.Tablet, spool: Path) -> None:
        self.tablet = tablet
        self.last_segment = tablet.log.last_segment if tablet.log.HasField("last_segment") else math.inf
        self._spool = spool
        self._sequence = tablet.checkpoint.sequence
        self._unspooled: list[bytes | memoryview] = []
        # Damage that held a record of ours, and damage that did unless a later record shows no gap.
        self._damage: str | None = None
        self._suspicion: str | None = None

    def records(self) -> Iterator[tuple[int, bytes]]:
        """Sequence numbers and bodies."""
        if problem := self._damage or self._suspicion:
            if not self.tablet.salvage:
                raise Damaged(problem)
            _logger.warning("tablet %d is repaired without what was lost: %s", self.tablet.id, problem)
        if self._sequence > self.tablet.checkpoint.sequence:
            with self._spool.open("rb") as spool:
                while header := spool.read(_SPOOLED.size):
                    sequence, length = _SPOOLED.unpack(header)
                    yield sequence, spool.read(length)

    def discard(self) -> None:
        self._spool.unlink(missing_ok=True)

    def suspect(self, segment: int, problem: str) -> None:
        if self.tablet.log.segment <= segment <= self.last_segment:
            self._suspicion = self._suspicion or problem

    def check_reach(self, url: str, newest: int) -> None:
        """After the last record. `newest` is the last segment that the log has now."""
        log = self.tablet.log
        lacks_segments = max(newest + 1, log.segment) < max(log.known_segments, log.last_segment)
        if lacks_segments or self._sequence < log.known_sequence:
            self._suspicion = self._suspicion or describe_lost_end(url, log, newest)

    def take(self, record: FoundRecord, file: str) -> None:
        if record.epoch != self.tablet.log.epoch:
            return
        if record.sequence > self._sequence + 1:
            self._damage = self._damage or self._suspicion or f"log records are missing before one in {file}"
        self._suspicion = None
        if record.sequence <= self._sequence:
            return
        if record.intact:
            self._unspooled += _SPOOLED.pack(record.sequence, len(record.body)), record.body
            self._sequence = record.sequence
        else:
            self._damage = self._damage or f"{file} is damaged: a record fails its checksum"

    def spool(self) -> None:
        if self._unspooled:
            with self._spool.open("ab") as spool:
                spool.writelines(self._unspooled)
            self._unspooled.clear()


class LogSorter:
    def __init__(self, store: Store, directory: Path) -> None:
        self._store = store
        self._directory = directory
        self._gathering: dict[str, tuple[list[Replay], asyncio.Task[None]]] = {}

    async def sort(self, tablet: pb.Tablet) -> Replay:
        """Tablets that ask in one turn of the event loop share a pass. The caller discards the result."""
        replay = Replay(tablet, self._directory / f"replay-{uuid.uuid4().hex}")
        server = tablet.log.server
        if server not in self._gathering:
            self._gathering[server] = [], asyncio.create_task(self._pass_over(server))
        replays, sorting = self._gathering[server]
        replays.append(replay)
        try:
            await asyncio.shield(sorting)
        except BaseException:
            sorting.add_done_callback(lambda _: replay.discard())
            raise
        return replay

    async def _pass_over(self, server: str) -> None:
        replays, _ = self._gathering.pop(server)
        self._directory.mkdir(parents=True, exist_ok=True)
        first = min(replay.tablet.log.segment for replay in replays)
        paths = await asyncio.to_thread(self._store.list, log_directory(server))
        for replay in () if paths else replays:
            replay.suspect(replay.tablet.log.segment, f"{self._store.url}/{log_directory(server)} is missing")
        newest = max(numbers_in(paths), default=-1)
        segments = range(first, int(min(newest, max(replay.last_segment for replay in replays))) + 1)
        sorter = _Pass(self._store.url, server, replays, newest)
        salvaging = any(replay.tablet.salvage for replay in replays)
        window = 4 if self._store.appendable else 32
        for start in range(0, len(segments), window):
            batch = segments[start : start + window]
            contents = await asyncio.gather(
                *(asyncio.to_thread(self._read, server, segment, newest, salvaging) for segment in batch)
            )
            for segment, data in zip(batch, contents, strict=True):
                await asyncio.to_thread(sorter.feed, segment, data)
        for replay in replays:
            replay.check_reach(self._store.url, newest)

    def _read(self, server: str, segment: int, newest: int, salvaging: bool) -> bytes | None:
        path = segment_path(server, segment)
        try:
            data = self._store.read_appended(path)
            groups = list(decode_groups(data, path)) if segment == newest else []
            if all(group.records is not None for group in groups[:-1]):
                return data
            # A live writer may have overtaken the reading, within padding. It has finished all but the last of these.
            return self._store.read_appended(path)[: groups[-1].offset] + data[groups[-1].offset :]
        except FileNotFoundError:
            return b""  # If it was the newest, its writer crashed before syncing it.
        except OSError as error:
            if salvaging and error.errno == errno.EIO:
                return None
            raise OSError(f"cannot read {self._store.url}/{path}: {error}") from error


class _Pass:
    def __init__(self, url: str, server: str, replays: list[Replay], newest: int) -> None:
        self._url = url
        self._server = server
        self._replays = replays
        self._newest = newest
        self._by_tablet: dict[int, list[Replay]] = {}
        for replay in replays:
            self._by_tablet.setdefault(replay.tablet.id, []).append(replay)

    def feed(self, segment: int, data: bytes | None) -> None:
        path = segment_path(self._server, segment)
        file = f"{self._url}/{path}"
        groups = list(decode_groups(data or b"", path, is_newest=segment == self._newest))
        if data is None:
            self._suspect(segment, f"{file} cannot be read")
        elif segment == self._newest:
            if groups and not _is_whole(groups[-1]):
                _logger.warning("dropped the torn or damaged last group of %s, at byte %d", file, groups.pop().offset)
        elif not groups:
            self._suspect(segment, f"{file} is missing or empty")
        for group in groups:
            if group.records is None:
                self._suspect(segment, f"{file} is damaged at byte {group.offset}")
            for record in group.records or ():
                for replay in self._by_tablet.get(record.tablet, ()):
                    replay.take(record, file)
        for replay in self._replays:
            replay.spool()

    def _suspect(self, segment: int, problem: str) -> None:
        for replay in self._replays:
            replay.suspect(segment, problem)


def describe_lost_end(url: str, log: pb.LogPointer, newest: int) -> str:
    """Names the file at fault in a log that ends too soon, with segment `newest`."""
    last = min(newest, log.last_segment) if log.HasField("last_segment") else newest
    following = f"{url}/{segment_path(log.server, max(last + 1, log.segment))}"
    if last < log.segment or last + 1 < max(log.known_segments, log.last_segment):
        return f"{following} is missing"
    cut = f"{url}/{segment_path(log.server, last)} has lost its end"
    return cut if last < newest or log.known_segments else f"{cut}, or {following} is missing"


def _is_whole(group: Group) -> bool:
    return group.records is not None and all(record.intact for record in group.records)
