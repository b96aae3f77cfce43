"""How far each of a tablet's rows has got with what comes over each link. No I/O.

It is logged with the edits that came, and is kept by range of rows, so it means the same after any split or merge.
"""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.ranges import RowRange

_START = attrgetter("start")
_PROGRESS = attrgetter("through_us", "complete_us", "copying_us", "parts")


def received_in(state: pb.ReplicationState, link: int, rows: RowRange) -> list[pb.Received]:
    """Copies, which cover just these rows."""
    known: Sequence[pb.Received] = state.received[link].received if link in state.received else ()
    first = bisect_right(known, rows.start, key=_START)
    pieces = [known[first - 1] if first else pb.Received(), *(each for each in known[first:] if rows.holds(each.start))]
    pieces = [pb.Received.FromString(piece.SerializeToString()) for piece in pieces]
    pieces[0].start = rows.start
    return pieces


def with_rows(pieces: Sequence[pb.Received], end: bytes) -> list[tuple[RowRange, pb.Received]]:
    ends = [*(piece.start for piece in pieces[1:]), end]
    return [(RowRange(piece.start, end), piece) for piece, end in zip(pieces, ends, strict=True)]


def through_us(state: pb.ReplicationState, link: int, rows: RowRange) -> int:
    return min(piece.through_us for piece in received_in(state, link, rows))


def complete_us(state: pb.ReplicationState, link: int, rows: RowRange) -> int:
    return min(piece.complete_us for piece in received_in(state, link, rows))


def advance(state: pb.ReplicationState, link: int, news: pb.Received, end: bytes) -> None:
    """For the rows from `news.start` to `end`. No time goes back."""
    inside = received_in(state, link, RowRange(news.start, end))
    for piece in inside:
        piece.through_us, piece.complete_us = (
            max(piece.through_us, news.through_us),
            max(piece.complete_us, news.complete_us),
        )
        piece.copying_us, piece.parts = news.copying_us, news.parts
    before = received_in(state, link, RowRange(b"", news.start)) if news.start else []
    _replace(state, link, before + inside + (received_in(state, link, RowRange(end)) if end else []))


def note_record(state: pb.ReplicationState, head: pb.RecordHead) -> None:
    state.stamp_us = max(state.stamp_us, head.commit_us if head.site else head.stamp_us)
    if head.HasField("received"):
        advance(state, head.link, head.received, head.received_end)
    for link, time_us in head.shipped_us.items():
        state.shipped_us[link] = max(state.shipped_us[link], time_us)
    if head.HasField("table"):
        links = {link.id for link in head.table.replication.links}
        for by_link in (state.received, state.shipped_us):
            for link in set(by_link) - links:
                del by_link[link]


def joined_state(halves: list[tuple[pb.ReplicationState, RowRange]]) -> pb.ReplicationState:
    """Of neighbours, in order."""
    joined = pb.ReplicationState(stamp_us=max(state.stamp_us for state, _ in halves))
    for link in sorted({link for state, _ in halves for link in state.received}):
        _replace(joined, link, [piece for state, bounds in halves for piece in received_in(state, link, bounds)])
    for link in sorted({link for state, _ in halves for link in state.shipped_us}):
        joined.shipped_us[link] = min(state.shipped_us.get(link, 0) for state, _ in halves)
    return joined


def _replace(state: pb.ReplicationState, link: int, pieces: list[pb.Received]) -> None:
    kept = [piece for at, piece in enumerate(pieces) if not at or _PROGRESS(piece) != _PROGRESS(pieces[at - 1])]
    state.received[link].CopyFrom(pb.ReplicationState.Rows(received=kept))
