"""A tablet's history: what each log record did to each row, in order of commit time.

Applying a record puts its entries in the same LevelDB batch as its edits. So they are checkpointed, moved, split and
recovered with the cells, and whichever tablet holds a row holds its history.

Invariant: a row's commit times rise, through any move, split or merge.
"""

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.storage.keys import row_of, row_prefix
from tabletdb.storage.leveldb.groups import HISTORY
from tabletdb.storage.tablet._entries import with_entries

HISTORY_END = HISTORY + b"\xff"


def entry_key(commit_us: int, row: bytes | None = None) -> bytes:
    """Without a row, it lies below all entries of that time. The empty row has the changes to the schema."""
    return HISTORY + commit_us.to_bytes(8) + (b"" if row is None else row_prefix(row))


def edits_with_entries(head: pb.RecordHead, body: bytes, start: int) -> bytes:
    described = {each.key: each.value for each in head.described}
    for span in head.erased:
        history = described.setdefault(row_of(span.start), pb.RowHistory())
        history.erased.append(span)
    if head.HasField("table"):
        described[b""] = pb.RowHistory(table=head.table)
    by_prefix = {row_prefix(row): history.SerializeToString() for row, history in described.items()}
    return with_entries(body, start, head.commit_us, head.kind, by_prefix)


def note_schema(state: pb.HistoryState, old: pb.Table, new: pb.Table, commit_us: int) -> None:
    if new.history_since_us != state.since_us:
        state.since_us, state.lost_through_us, state.owes_sweep = new.history_since_us, commit_us, False
        state.dropped.clear()
    elif state.since_us:
        kept = {family.id for family in new.families}
        for family in old.families:
            if family.id not in kept:
                state.dropped[family.id].name, state.dropped[family.id].commit_us = family.name, commit_us
                state.owes_sweep = True


def merge_states(lower: pb.HistoryState, upper: pb.HistoryState) -> pb.HistoryState:
    """Of halves with the same schema."""
    return pb.HistoryState(
        since_us=lower.since_us,
        lost_through_us=max(lower.lost_through_us, upper.lost_through_us),
        last_commit_us=max(lower.last_commit_us, upper.last_commit_us),
        written_bytes=lower.written_bytes + upper.written_bytes,
        dropped=dict(sorted([*lower.dropped.items(), *upper.dropped.items()], key=lambda each: each[1].commit_us)),
        owes_sweep=lower.owes_sweep or upper.owes_sweep,
    )
