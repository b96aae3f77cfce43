"""Sorts a load's cells in bounded memory, and cuts them into files."""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tabletdb.client._sort import Merge, Unsorted
from tabletdb.protocol.errors import ResourceExhausted
from tabletdb.protocol.limits import KIB, MAX_REQUEST_BYTES, MIB
from tabletdb.storage.keys import row_prefix

_LARGEST_FILE_BYTES = 12 * MIB
# A file holds whole rows, and goes in one request with its table's name.
_LARGEST_ROW_BYTES = MAX_REQUEST_BYTES - MIB
_LENGTH_BYTES = 4


class SortedFile(NamedTuple):
    data: bytes
    first_row: bytes
    rows: int


class _Run(NamedTuple):
    start: int
    end: int
    # What a merge must have room for.
    largest_block: int


class Sorter:
    """Of cells with equal keys, the last that was added is kept. It is used once, by one thread at a time."""

    def __init__(self, memory: int) -> None:
        self._memory = memory
        self._block_bytes = max(memory // 512, 4 * KIB)
        self._unsorted = Unsorted()
        self._spilled: _RunFile | None = None

    @property
    def is_full(self) -> bool:
        """If so, `spill` must come before the next `add`."""
        return self._unsorted.size >= self._memory

    def add(self, edits: bytes) -> None:
        self._unsorted.add(edits)

    def spill(self) -> None:
        self._spilled = self._spilled or _RunFile()
        self._spilled.add(self._unsorted.drain(self._block_bytes))

    def files(self, tablet_starts: Iterable[bytes]) -> Iterator[SortedFile]:
        most = min(self._memory // 8, _LARGEST_FILE_BYTES)
        edges = [row_prefix(start) for start in tablet_starts if start]
        yield from map(SortedFile._make, Merge(self._runs()).files(edges, most // 12, most, _LARGEST_ROW_BYTES))

    def close(self) -> None:
        self._unsorted = Unsorted()
        if self._spilled:
            self._spilled.close()

    def _runs(self) -> list[Iterator[bytes]]:
        """Few enough to merge at once."""
        if not self._spilled:
            return [self._unsorted.drain(self._block_bytes)]
        self.spill()
        self._unsorted = Unsorted()
        while len(groups := _neighbours_that_fit(self._spilled.runs, self._memory)) > 1:
            with contextlib.closing(self._spilled) as earlier:
                self._spilled = _RunFile()
                for group in groups:
                    self._spilled.add(Merge(map(earlier.blocks, group)).blocks(self._block_bytes))
        return [self._spilled.blocks(run) for run in self._spilled.runs]


def _neighbours_that_fit(runs: list[_Run], memory: int) -> list[list[_Run]]:
    """Any two fit, so that each pass makes progress."""
    groups: list[list[_Run]] = [[]]
    needed = 0
    for run in runs:
        if len(groups[-1]) >= 2 and needed + run.largest_block > memory:
            groups.append([])
            needed = 0
        groups[-1].append(run)
        needed += run.largest_block
    return groups


class _RunFile:
    """Blocks, each after its length. The file has no name, so it is gone however the process ends."""

    def __init__(self) -> None:
        self.runs: list[_Run] = []
        with _naming_the_directory():
            self._file = tempfile.TemporaryFile(prefix="tabletdb-load-", buffering=0)  # noqa: SIM115
        self._close = weakref.finalize(self, self._file.close)

    def add(self, blocks: Iterable[bytes]) -> None:
        start, largest = self._file.tell(), 0
        with _naming_the_directory():
            for block in blocks:
                largest = max(largest, len(block))
                for unwritten in (memoryview(len(block).to_bytes(_LENGTH_BYTES)), memoryview(block)):
                    while unwritten:
                        unwritten = unwritten[self._file.write(unwritten) :]
        self.runs.append(_Run(start, self._file.tell(), largest))

    def blocks(self, run: _Run) -> Iterator[bytes]:
        at = run.start
        with _naming_the_directory():
            while at < run.end:
                size = int.from_bytes(os.pread(self._file.fileno(), _LENGTH_BYTES, at))
                yield os.pread(self._file.fileno(), size, at + _LENGTH_BYTES)
                at += _LENGTH_BYTES + size

    def close(self) -> None:
        self._close()


@contextlib.contextmanager
def _naming_the_directory() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ResourceExhausted(
            f"cannot sort the load in {tempfile.tempdir or 'a temporary directory'} ({error.strerror}): "
            "set TMPDIR to a directory with room for all of it"
        ) from error
