"""A read that answers with hashes of its rows in place of their cells. `pb.Digest` defines them."""

import copy
import struct
from collections.abc import Iterator
from hashlib import sha256
from zlib import crc32

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.ranges import RowRange, intersection, successor
from tabletdb.rpc.digest import HASH_BYTES, HASH_MODULUS
from tabletdb.rpc.methods import Page
from tabletdb.storage.view import View
from tabletdb.tabletserver.read._scan import Scanner
from tabletdb.tabletserver.read.filters.plan import plan_of
from tabletdb.tabletserver.read.pages import PAGE_MILLISECONDS, Pause, TabletRead, scanner_of

_PAGE_BYTES = 512 * 1024
# Hashing costs more than the scanner's own steps, so a slice of about a millisecond is counted here too, in cells.
_SLICE_CELLS, _CELLS_IN_A_ROWS_COST = 1000, 4
_cell_head, _length = struct.Struct(">qIII").pack, struct.Struct(">I").pack


class DigestRead(TabletRead):
    __slots__ = ()

    def __init__(self, call: pb.Call) -> None:
        # It needs a scan's rights, and is refused wherever a scan is.
        as_scan = copy.copy(call)
        as_scan.method = pb.Call.READ_ROWS
        super().__init__(as_scan)
        if self._filter or self._limit or self._reverse or call.where:
            raise InvalidArgument("a digest takes only rows: no filter, condition, limit or reversal")
        if not call.digest.spacing:
            raise InvalidArgument("digest.spacing must be at least 1")

    async def next_page(self, view: View, pause: Pause) -> Page:
        asked, parts = self.call.digest, _Parts(self.call.digest.spacing)
        # An earlier moment would bring back versions that are hidden now.
        judged = view._replace(now_us=max(view.now_us, asked.at_us))
        scanner = scanner_of(judged, plan_of(self._filter, view.schema), self._ranges, False)
        milliseconds = 0.0
        for is_between_rows in _hash_rows(scanner, parts):
            if is_between_rows and scanner.row and (milliseconds >= PAGE_MILLISECONDS or parts.size >= _PAGE_BYTES):
                break
            milliseconds += 1 + 1000 * await pause()
        summary = pb.Page(rows=parts.rows, last_row=parts.last_row, digest=parts.finish(view.now_us))
        self.passed = b"" if scanner.finished else scanner.row
        if self.passed:
            summary.has_more, summary.resume_after = True, parts.last_row if view.partial else self.passed
            self._ranges = intersection([RowRange(successor(self.passed))], self._ranges)
        return Page(summary, [])


class _Parts:
    def __init__(self, spacing: int) -> None:
        self._spacing = spacing
        self._digest = pb.Digest()
        self._sum = self._rows_in_sum = 0
        self.rows = self.size = 0
        self.last_row = b""

    def add(self, row: bytes, row_hash: bytes) -> None:
        self._sum += int.from_bytes(row_hash)
        self._rows_in_sum += 1
        self.rows += 1
        self.last_row = row
        if crc32(row) % self._spacing == 0:
            self._end_part(row)

    def finish(self, now_us: int) -> pb.Digest:
        if self._rows_in_sum:
            self._end_part(b"")
        self._digest.now_us = now_us
        return self._digest

    def _end_part(self, row: bytes) -> None:
        total = (self._sum % HASH_MODULUS).to_bytes(HASH_BYTES)
        self._digest.parts.add(last_row=row, sum=total, rows=self._rows_in_sum)
        self.size += len(row) + HASH_BYTES
        self._sum = self._rows_in_sum = 0


def _hash_rows(scanner: Scanner, parts: _Parts) -> Iterator[bool]:
    """Yields after each slice whether it is between rows. A row of any size is hashed as it streams past."""
    work = 0
    while not scanner.finished:
        if work >= _SLICE_CELLS or not scanner.next_row():
            if not scanner.finished:
                yield True
                scanner.refresh()
                work = 0
            continue
        # Each family apart, because two tables may store their families in different orders.
        families = {}
        while True:
            cells = scanner.take(_SLICE_CELLS)
            for _, family, qualifier, timestamp, value, visibility in cells:
                if family not in families:
                    families[family] = sha256()
                head = _cell_head(timestamp, len(qualifier), len(visibility), len(value))
                families[family].update(head + qualifier + visibility + value)
            if not scanner.in_row:
                break
            yield False
            scanner.refresh()
            # The page may have to end, and this row's end is the next chance.
            work = _SLICE_CELLS
        work += len(cells) + _CELLS_IN_A_ROWS_COST
        if families:
            row = scanner.row
            hashed = [_length(len(name)) + name + families[name].digest() for name in sorted(families)]
            parts.add(row, sha256(_length(len(row)) + row + b"".join(hashed)).digest())
