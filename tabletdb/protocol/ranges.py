"""Half-open ranges of row keys."""

from typing import NamedTuple


class RowRange(NamedTuple):
    """From `start` up to but not including `end`. No row key is empty, so b"" is an open end."""

    start: bytes = b""
    end: bytes = b""

    @classmethod
    def of_row(cls, key: bytes) -> "RowRange":
        return cls(key, successor(key))

    @classmethod
    def of_prefix(cls, prefix: bytes) -> "RowRange":
        stem = prefix.rstrip(b"\xff")
        return cls(prefix, stem[:-1] + bytes([stem[-1] + 1]) if stem else b"")

    def holds(self, key: bytes) -> bool:
        return self.start <= key and (not self.end or key < self.end)

    def intersect(self, other: "RowRange") -> "RowRange | None":
        start = max(self.start, other.start)
        end = min(self.end, other.end) if self.end and other.end else self.end or other.end
        return RowRange(start, end) if not end or start < end else None


def successor(key: bytes) -> bytes:
    """The lowest key above `key`."""
    return key + b"\x00"


def merged(pieces: list[RowRange]) -> list[RowRange]:
    """The same keys, in ranges that ascend and lie apart."""
    kept: list[RowRange] = []
    for piece in sorted(pieces):
        if piece.end and piece.start == piece.end:
            continue
        if not kept or b"" < kept[-1].end <= piece.start:
            kept.append(piece)
        elif kept[-1].end:
            kept[-1] = RowRange(kept[-1].start, piece.end and max(kept[-1].end, piece.end))
    return kept


def complement(ranges: list[RowRange]) -> list[RowRange]:
    """Of ranges that ascend and lie apart, as those of `intersection` must too."""
    gaps, start = [], b""
    for each in ranges:
        if start < each.start:
            gaps.append(RowRange(start, each.start))
        if not (start := each.end):
            return gaps
    return [*gaps, RowRange(start)]


def intersection(left: list[RowRange], right: list[RowRange]) -> list[RowRange]:
    if len(left) == 1:
        return [inside for each in right if (inside := each.intersect(left[0]))]
    return complement(merged(complement(left) + complement(right)))
