"""Brings a tablet from an old checkpoint to a later moment, by the edits in a newer checkpoint's history."""

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.ranges import RowRange, complement, intersection, merged
from tabletdb.protocol.schema import Schema
from tabletdb.storage.leveldb.erase import erase
from tabletdb.storage.leveldb.groups import FLAT
from tabletdb.storage.tablet._entries import split_key, split_value
from tabletdb.storage.tablet.data import TabletData
from tabletdb.storage.tablet.history import entry_key, lost_through_us

_SLICE_ENTRIES = 500


def span_of(redo: pb.Redo) -> tuple[bytes, bytes]:
    return entry_key(redo.after_us + 1), entry_key(redo.through_us + 1)


async def redo_into(data: TabletData, source: TabletData, redo: pb.Redo, bounds: RowRange) -> None:
    if lost_through_us(source.history, bounds) > redo.after_us:
        raise Damaged(f"{redo.checkpoint.state.path} lacks the history that the clone needs")
    data.has_labels |= source.has_labels
    data.last_timestamp_us = max(data.last_timestamp_us, source.last_timestamp_us)
    data.replication.stamp_us = max(data.replication.stamp_us, source.replication.stamp_us)
    start, end = span_of(redo)
    edits: list[bytes] = []
    seen = size = 0
    # By a schema's version, the rows that it had come into force for.
    adopted: dict[int, list[RowRange]] = {}

    async def apply() -> None:
        await data.copy.apply_gently(b"".join(edits), 0)
        edits.clear()
        await data.copy.flush_if_large()

    with source.copy.iterator(FLAT) as entries:
        entries.seek(start)
        while entries.valid() and (key := entries.key()) < end:
            (_, row), value = split_key(key), entries.value()
            kind, _, described, edits_start = split_value(value)
            history = pb.RowHistory.FromString(described)
            if kind == pb.RecordHead.SCHEMA and history.table.version > data.schema.table.version:
                # Under a schema that only some rows had, hidden versions of the others would come back.
                rows = adopted[history.table.version] = merged(
                    [*adopted.get(history.table.version, ()), RowRange(history.rows.start, history.rows.end)]
                )
                if not intersection([bounds], complement(rows)):
                    data.schema = Schema(history.table)
            elif bounds.holds(row):
                if history.erased:
                    await apply()
                    await erase(data.copy, [(span.start, span.end) for span in history.erased])
                edits.append(value[edits_start:])
            seen, size = seen + 1, size + len(value)
            if seen >= _SLICE_ENTRIES or size >= MIB:
                seen = size = 0
                await apply()
            entries.next()
    await apply()
