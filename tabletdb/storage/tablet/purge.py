"""Removes what no reader can see: hidden versions, dropped families, and rows that went to a sibling in a split.

Invariant: a hidden version never comes back. So hidden versions are deleted through the log like any others, and
a family's rule changes only after all that the old rule hides is gone. A follower leaves both to its source. Where
other sites write too, a delete of theirs could still take the newer versions and leave an older one, so a version, like
a marker, stays until its stamp is behind the tablet's horizon.
"""

import asyncio

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.schema import TOKEN_FAMILY, Family, Schema, could_reveal
from tabletdb.storage._edits import encode_edits
from tabletdb.storage.keys import KEY_SPACE_END, MARKER_FAMILY_ID, MAX_TIMESTAMP, key_span, row_of
from tabletdb.storage.leveldb.erase import DeletedRun, erase
from tabletdb.storage.leveldb.erase import Pause as Pause
from tabletdb.storage.leveldb.groups import FLAT, HISTORY
from tabletdb.storage.tablet._sweep import find_dead
from tabletdb.storage.tablet.history import HISTORY_END, entry_key, note_trimmed
from tabletdb.storage.tablet.tablet import Tablet

_SLICE_STEPS = 2000


def may_hide(tablet: Tablet) -> bool:
    schema = tablet.schema
    if len(schema.by_id) < schema.table.next_family_id - 1 or tablet.replication.stamp_us:
        return True  # It may have cells of a dropped family, or markers.
    return not schema.role.is_follower and any(family.expiries or family.aggregate for family in schema.by_id.values())


async def purge(tablet: Tablet, pause_seconds: Pause) -> float:
    """One pass, while reads and writes go on. Gives the share of the cells that were dead."""
    sweep = _Sweep(tablet)
    while sweep.position is not None:
        async with tablet.write_lock:
            # A pending put can only hide more; a pending delete may be followed by a put of the same key.
            # With stamps, a put also renews the cell that it overwrites.
            await tablet.settle(lambda pending: not pending.blind or tablet.schema.role.is_two_way)
            found_dead = sweep.advance()
        await sweep.catch_up()
        # Where there is garbage the pass must outrun the writers who make it.
        await asyncio.sleep(0 if found_dead else pause_seconds())
    return sweep.dead / max(sweep.seen, 1)


async def adopt(tablet: Tablet, schema: Schema, as_of_us: int | None = None) -> None:
    """Bring a schema into force. If it could reveal hidden versions, writes wait while those are purged."""
    async with tablet.write_lock:
        await tablet.settle()
        try:
            await _sweep_dropped(tablet)
            if could_reveal(tablet.schema, schema) and not tablet.schema.role.is_follower:
                tablet.frozen_us = as_of_us or tablet.now_us()
                await _Sweep(tablet).finish()
            if tablet.data.schema.table != schema.table:
                head, (start, end) = pb.RecordHead(table=schema.table, kind=pb.RecordHead.SCHEMA), tablet.bounds
                head.described.add(key=start, value=pb.RowHistory(rows=pb.KeyRange(start=start, end=end)))
                await tablet.applied(tablet.submit(head, b"", frozenset()))
            await _sweep_dropped(tablet)
        finally:
            tablet.frozen_us = None


async def shed(tablet: Tablet, pause_seconds: Pause = lambda: 0) -> None:
    """Delete the rows outside the bounds, and disused groups. No reader looks at them, so the log need not know."""
    copy = tablet.data.copy
    kept = sorted([*copy.layout.stored_spans(*key_span(tablet.bounds)), (HISTORY, HISTORY_END)])
    edges = [b"", *(edge for span in kept for edge in span), KEY_SPACE_END]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        # The nearest key to the tablet's own stays, so that a scan stops at it instead of walking over every deletion.
        with copy.iterator(FLAT) as iterator:
            iterator.seek(start)
            if not iterator.valid() or iterator.key() >= end:
                continue
            first = iterator.key() + b"\x00" if start else start
            iterator.seek(end)
            iterator.prev() if iterator.valid() else iterator.seek_to_last()
            last = end if end == KEY_SPACE_END else iterator.key()
        if count := await erase(copy, [(first, last)], pause_seconds, layout=FLAT):
            copy.deletes_since_compaction -= count
            await (copy.compact(start, end) if start else copy.compact(end=end))


async def trim_history(tablet: Tablet, through_us: int, pause_seconds: Pause) -> None:
    """Delete the entries up to a time. The log need not know: a checkpoint says how far it may lack them."""
    copy, end = tablet.data.copy, entry_key(through_us + 1)
    note_trimmed(tablet.history, through_us)
    if count := await erase(copy, [(HISTORY, end)], pause_seconds, layout=FLAT):
        copy.deletes_since_compaction -= count
        await copy.compact(HISTORY, end)


async def _sweep_dropped(tablet: Tablet) -> None:
    """In a history, a dropped family's cells must go before a new family of its name gets any."""
    if tablet.history.owes_sweep:
        await _Sweep(tablet, pb.RecordHead.DROPPED_FAMILIES).finish()
        await tablet.applied(tablet.submit(pb.RecordHead(ends_sweep=True), b"", frozenset()))


class _Sweep:
    def __init__(self, tablet: Tablet, kind: "pb.RecordHead.Kind" = pb.RecordHead.COLLECTED) -> None:
        self._tablet = tablet
        self._kind = kind
        start, self._end = key_span(tablet.bounds)
        self.position: bytes | None = start
        self.seen = self.dead = 0
        self._newer: dict[bytes, int] = {}
        self._dead_when_settled = 0
        self._run = DeletedRun()

    async def finish(self) -> None:
        """The caller holds the write lock throughout."""
        while self.position is not None:
            self.advance()
            await self.catch_up()
            await asyncio.sleep(0)

    def advance(self) -> bool:
        """Submit the deletion of one slice's dead cells, if it has any. The caller holds the write lock."""
        tablet, start = self._tablet, self.position or self._end
        families = tablet.data.schema.by_id | {TOKEN_FAMILY.id: TOKEN_FAMILY}
        horizon_us = tablet.horizon_us
        if self._kind == pb.RecordHead.DROPPED_FAMILIES:
            families, horizon_us = {id: Family(id, "") for id in (*families, MARKER_FAMILY_ID)}, MAX_TIMESTAMP
        elif tablet.schema.role.is_follower:
            families = {id: Family(id, "") for id in families}
        # If versions that were counted may have gone, counting begins again. Too low a count only purges less.
        newer = self._newer if self._newer and tablet.purging_row == row_of(start) else {}
        now_us = tablet.frozen_us or tablet.data.clock.lasted_us()
        with tablet.data.copy.iterator() as iterator:
            found = find_dead(iterator, start, newer, self._end, families, now_us, _SLICE_STEPS, horizon_us)
        dead, seen, size, self.position, self._newer = found
        tablet.purging_row = row_of(self.position) if self.position and self._newer else None
        self.seen += seen
        self.dead += len(dead)
        if dead:
            tablet.submit(
                pb.RecordHead(kind=self._kind), encode_edits((key, None) for key in dead), frozenset(), blind=True
            )
        if dead and len(dead) == seen:
            self._run.extend(dead, size)
        else:
            self._run.end()
        return bool(dead)

    async def catch_up(self) -> None:
        """Wait for the deletions when they are many, and at the end."""
        tablet, is_many = self._tablet, self.dead - self._dead_when_settled >= 25 * _SLICE_STEPS
        if self.position is None or is_many or self._run.is_long or tablet.pending_bytes > 4 * MIB:
            self._dead_when_settled = self.dead
            await tablet.settle()
            copy = tablet.data.copy
            await (self._run.compact(copy) if self._run.is_long else copy.flush_if_large())
