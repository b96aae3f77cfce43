"""A tablet's history: what each log record did to each row, in order of commit time.

Applying a record puts its entries in the same LevelDB batch as its edits. So they are checkpointed, moved, split and
recovered with the cells, and whichever tablet holds a row holds its history.

Invariant: a row's commit times rise, through any move, split or merge.
"""

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.ranges import RowRange
from tabletdb.storage.keys import row_of, row_prefix
from tabletdb.storage.leveldb.groups import HISTORY
from tabletdb.storage.tablet._entries import with_entries

HISTORY_END = HISTORY + b"\xff"


def entry_key(commit_us: int, row: bytes | None = None) -> bytes:
    """Without a row, it lies below all entries of that time."""
    return HISTORY + commit_us.to_bytes(8) + (b"" if row is None else row_prefix(row))


def edits_with_entries(head: pb.RecordHead, body: bytes, start: int) -> bytes:
    described = {each.key: each.value for each in head.described}
    for span in head.erased:
        history = described.setdefault(row_of(span.start), pb.RowHistory())
        history.erased.append(span)
    if head.HasField("table"):
        for history in described.values():
            history.table.CopyFrom(head.table)
    by_prefix = {row_prefix(row): history.SerializeToString() for row, history in described.items()}
    return with_entries(body, start, head.commit_us, head.kind, head.link, by_prefix)


def note_schema(state: pb.HistoryState, old: pb.Table, new: pb.Table, commit_us: int) -> None:
    if new.history_since_us != state.since_us:
        state.since_us, state.lost_through_us, state.owes_sweep = new.history_since_us, commit_us, False
        state.dropped.clear()
        del state.losses[:]
    elif state.since_us:
        kept = {family.id for family in new.families}
        for family in old.families:
            if family.id not in kept:
                state.dropped[family.id].name, state.dropped[family.id].commit_us = family.name, commit_us
                state.owes_sweep = True


def note_swept(state: pb.HistoryState, commit_us: int) -> None:
    state.owes_sweep = False
    for dropped in state.dropped.values():
        dropped.swept_us = dropped.swept_us or commit_us


def note_trimmed(state: pb.HistoryState, through_us: int) -> None:
    state.lost_through_us = max(state.lost_through_us, through_us)
    for family in [family for family, dropped in state.dropped.items() if 0 < dropped.swept_us <= through_us]:
        del state.dropped[family]
    for place in reversed(range(len(state.losses))):
        if state.losses[place].through_us <= through_us:
            del state.losses[place]


def lost_through_us(state: pb.HistoryState, rows: RowRange) -> int:
    """These rows have the entries of all later changes."""
    losses = (loss.through_us for loss in state.losses if rows.intersect(RowRange(loss.rows.start, loss.rows.end)))
    return max([state.lost_through_us, *losses])


def merged_state(halves: list[tuple[pb.HistoryState, RowRange]]) -> pb.HistoryState:
    """They have the same schema."""
    states = [state for state, _ in halves]
    merged = pb.HistoryState(
        since_us=states[0].since_us,
        lost_through_us=min(state.lost_through_us for state in states),
        last_commit_us=max(state.last_commit_us for state in states),
        written_bytes=max(state.written_bytes for state in states),
        dropped=dict(
            sorted((each for state in states for each in state.dropped.items()), key=lambda each: each[1].swept_us)
        ),
        owes_sweep=any(state.owes_sweep for state in states),
    )
    for state, bounds in halves:
        losses = [(RowRange(loss.rows.start, loss.rows.end), loss.through_us) for loss in state.losses]
        for rows, through_us in [(bounds, state.lost_through_us), *losses]:
            if through_us > merged.lost_through_us and (inside := rows.intersect(bounds)):
                merged.losses.add(rows=pb.KeyRange(start=inside.start, end=inside.end), through_us=through_us)
    return merged
