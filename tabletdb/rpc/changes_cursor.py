"""How far a reader has got in a table's changes, and that as a token. No I/O."""

import base64
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple, Self

from google.protobuf.message import DecodeError

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.limits import MAX_REQUEST_BYTES
from tabletdb.protocol.ranges import RowRange

# The version of the format. It also keeps a token from beginning with "-", which a command would take for an option.
_PREFIX = "c"
_START = attrgetter("start")


class Position(NamedTuple):
    """As ChangePosition."""

    commit_us: int
    row: bytes = b""
    ordinal: int = 0

    @classmethod
    def of(cls, position: pb.ChangePosition) -> Self:
        return cls(position.commit_us, position.row, position.ordinal)

    @classmethod
    def after(cls, change: pb.Change) -> Self:
        return cls(change.commit_us, change.row, change.ordinal + 1)

    @property
    def message(self) -> pb.ChangePosition:
        return pb.ChangePosition(commit_us=self.commit_us, row=self.row, ordinal=self.ordinal)


class Part(NamedTuple):
    """It reaches to the next one's start."""

    start: bytes
    position: Position


class ChangeCursor(NamedTuple):
    """A range of rows, cut into parts with a position each. It is immutable, so that a change can keep one."""

    # Both are 0 until a server has checked the positions, which are then still times that a user gave.
    table_id: int
    history_since_us: int
    parts: tuple[Part, ...]
    end: bytes

    @classmethod
    def at(cls, rows: RowRange, since_us: int) -> Self:
        """`since_us` is 0 for the earliest that is kept."""
        return cls(0, 0, (Part(rows.start, Position(since_us)),), rows.end)

    @classmethod
    def of(cls, message: pb.ChangeCursor) -> Self:
        parts = tuple(Part(part.start, Position.of(part.position)) for part in message.parts)
        cursor = cls(message.table_id, message.history_since_us, parts, message.end)
        if not parts or any(rows.start >= rows.end for rows, _ in list(cursor.ranges())[: None if cursor.end else -1]):
            raise InvalidArgument("the positions in the change stream are not those of ascending rows")
        return cursor

    @classmethod
    def from_token(cls, token: str) -> Self:
        try:
            packed = base64.urlsafe_b64decode(token[1:] + "==")
            data = zlib.decompressobj().decompress(packed, MAX_REQUEST_BYTES)
            # zlib has checked its sum only if it got to the end, and base64 skips what it does not know.
            if packed[-4:] == zlib.adler32(data).to_bytes(4) and token == _as_text(packed):
                return cls.of(pb.ChangeCursor.FromString(data))
        except (ValueError, TypeError, zlib.error, DecodeError):
            pass
        raise InvalidArgument(f"{token!r:.60} is no token of a change stream, or it was cut short or changed")

    @property
    def message(self) -> pb.ChangeCursor:
        message = pb.ChangeCursor(table_id=self.table_id, history_since_us=self.history_since_us, end=self.end)
        for start, position in self.parts:
            message.parts.add(start=start, position=position.message)
        return message

    @property
    def token(self) -> str:
        # A small window, since setting up a large one takes longer than all the rest.
        packer = zlib.compressobj(wbits=10, memLevel=2)
        return _as_text(packer.compress(self.message.SerializeToString()) + packer.flush())

    @property
    def rows(self) -> RowRange:
        return RowRange(self.parts[0].start, self.end)

    @property
    def earliest_us(self) -> int:
        """Every change before this time has been read."""
        return min(part.position.commit_us for part in self.parts)

    def ranges(self) -> Iterator[tuple[RowRange, Position]]:
        ends = [*map(_START, self.parts[1:]), self.end]
        return ((RowRange(start, end), position) for (start, position), end in zip(self.parts, ends, strict=True))

    def moved(self, rows: RowRange, position: Position) -> Self:
        """With these of its rows at a new position. Neighbours at one position become one part."""
        parts = self.parts
        before, after = parts[: bisect_left(parts, rows.start, key=_START)], parts[:0]
        if rows.end != self.end:
            index = bisect_right(parts, rows.end, key=_START)
            after, rest = parts[index:], parts[index - 1].position
            after = after if rest == position else (Part(rows.end, rest), *after)
        moved = () if before and before[-1].position == position else (Part(rows.start, position),)
        return self._replace(parts=before + moved + after)

    def within(self, rows: RowRange) -> Self:
        """For some of its rows."""
        parts = tuple(Part(inside.start, at) for each, at in self.ranges() if (inside := each.intersect(rows)))
        return self._replace(parts=parts, end=rows.end)


def rows_of(page: pb.ChangePage) -> RowRange:
    return RowRange(page.rows.start, page.rows.end)


def _as_text(packed: bytes) -> str:
    return _PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")
