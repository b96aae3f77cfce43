"""When a tablet sheds, regroups, purges and compacts. One tablet of a server does so at a time, between other work."""

import asyncio
import math
from collections.abc import Callable

from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import NotServed
from tabletdb.protocol.limits import KIB, MIB
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.tasks import Signal
from tabletdb.storage.tablet.purge import Pause, may_hide, purge, shed, trim_history
from tabletdb.storage.tablet.regroup import needs_regrouping, regroup, update_index
from tabletdb.storage.tablet.tablet import Tablet
from tabletdb.tabletserver.flow_control import bulk_throttle
from tabletdb.tabletserver.flow_control.bulk_throttle import CallRate

# Between slices of about 1 ms, so that compaction takes about a third of the event loop; less beside single-row calls.
_PAUSE_SECONDS = 0.002
# What repeated passes over an unchanged or lightly changed tablet may cost, on average.
_REVISIT_BYTES_PER_SECOND = 50 * KIB
_MUCH_WRITTEN_BYTES = 32 * MIB
_WASTEFUL_SHARE = 0.25
_SLOWED_BYTES_PER_SECOND = 50 * MIB
_LONGEST_DELAY_SECONDS = 3.0
_LOOKS_PER_REST = 5
_DAY_SECONDS = 24 * 3600


class CompactionPolicy:
    def __init__(self, clock: Clock, idle_seconds: float, slot: asyncio.Lock, small_calls: CallRate) -> None:
        self._small_calls = small_calls
        self._clock = clock
        self._idle_seconds = idle_seconds
        self._slot = slot
        self._has_shed = False
        self._purged_at = self._compacted_at = -math.inf
        self._purged_schema: Schema | None = None
        self._grouped_schema: Schema | None = None
        self._written_at_purge = self._trimmed_through_us = 0
        # The last purge may have spared cells with stamps up to this, which the horizon had not passed.
        self._spared_through_us = 0
        # Nothing is known of what an earlier owner deleted.
        self._deleted_at_indexing: int | None = None
        # Known if the last purge found much garbage.
        self._live_bytes: float | None = None
        self._reclaiming = False
        self._compactions_wanted = self._compactions_done = 0
        self._ended = False
        self._changed = Signal()

    def write_delay_seconds(self, tablet: Tablet, size: int) -> float:
        """Slows writers whose overwrites outrun the purge, ever more as garbage outgrows what is live."""
        if self._live_bytes is None:
            return 0
        excess = (tablet.written_bytes - self._written_at_purge) / max(self._live_bytes, _MUCH_WRITTEN_BYTES)
        return min(size / _SLOWED_BYTES_PER_SECOND * excess**4, _LONGEST_DELAY_SECONDS) if excess > 1 else 0

    def may_be_mostly_garbage(self, tablet: Tablet) -> bool:
        """If so, its size is no reason to split it yet."""
        if not may_hide(tablet):
            return False
        return self._reclaiming or self._has_doubled(tablet, _MUCH_WRITTEN_BYTES)

    def wake(self) -> None:
        self._changed.notify()

    async def compact_now(self) -> None:
        """Return once nothing deleted, hidden or out of bounds before this call is left in the working copy."""
        self._compactions_wanted = needed = self._compactions_wanted + 1
        self._changed.notify()
        await self._changed.until(lambda: self._compactions_done >= needed or self._ended)
        if self._compactions_done < needed:
            raise NotServed("the tablet is no longer served here")

    async def run(self, tablet: Tablet, history_floor_us: Callable[[], int]) -> None:
        try:
            while True:
                written = tablet.written_bytes
                if self._compactions_wanted == self._compactions_done:
                    await self._rest(tablet)
                await self._trim_history(tablet, history_floor_us())
                if (wanted := self._compactions_wanted) > self._compactions_done:
                    async with self._slot:
                        await self._compact_fully(tablet)
                    self._compactions_done = wanted
                    self._changed.notify()
                elif not tablet.data.schema.name.is_snapshot:
                    await self._do_what_is_due(tablet, idle=tablet.written_bytes == written)
        finally:
            self._ended = True
            self._changed.notify()

    async def _rest(self, tablet: Tablet) -> None:
        """For a while, or until asked to compact or regroup, or until many writes may have hidden older cells."""
        for _ in range(_LOOKS_PER_REST):
            await self._changed.wait(self._idle_seconds / _LOOKS_PER_REST)
            if self._compactions_wanted != self._compactions_done or self._must_regroup(tablet):
                return
            if may_hide(tablet) and self._has_doubled(tablet, _MUCH_WRITTEN_BYTES):
                return

    def _pause_seconds(self) -> float:
        return _PAUSE_SECONDS + bulk_throttle.pause_seconds(self._small_calls.per_second(self._clock.monotonic()), 2)

    def _has_doubled(self, tablet: Tablet, least_bytes: int = 0) -> bool:
        written = tablet.written_bytes - self._written_at_purge
        return written > least_bytes and written > tablet.stored_bytes / 2

    async def _compact_fully(self, tablet: Tablet) -> None:
        await shed(tablet)
        self._has_shed = True
        await self._purge(tablet, lambda: 0)
        await self._regroup(tablet, lambda: 0)
        await self._compact(tablet)

    async def _do_what_is_due(self, tablet: Tablet, idle: bool) -> None:
        if not self._has_shed:
            async with self._slot:
                await shed(tablet, self._pause_seconds)
            self._has_shed = True
        if self._purge_is_due(tablet):
            async with self._slot:
                await self._reclaim(tablet)
        if self._must_regroup(tablet):
            async with self._slot:
                await self._regroup(tablet, self._pause_seconds)
                await self._compact(tablet)
        # Without writes LevelDB does not compact, and what was deleted would stay for good.
        if idle and tablet.has_deletes and self._has_rested(tablet, self._compacted_at):
            async with self._slot:
                await self._compact(tablet)

    async def _trim_history(self, tablet: Tablet, floor_us: int) -> None:
        state, schema = tablet.history, tablet.schema
        through_us = state.lost_through_us if state.since_us else state.last_commit_us
        unneeded_us = min(floor_us, tablet.data.clock.lasted_us() - schema.history_kept_us)
        # Each trim ends with a compaction, so it goes in large steps.
        if state.since_us and (unneeded_us == floor_us or unneeded_us > through_us + schema.table.history_us // 8):
            through_us = max(through_us, unneeded_us)
        if through_us > self._trimmed_through_us and not schema.name.is_snapshot:
            async with self._slot:
                await trim_history(tablet, through_us, self._pause_seconds)
            self._trimmed_through_us = through_us

    def _must_regroup(self, tablet: Tablet) -> bool:
        schema = tablet.data.schema
        if schema is not self._grouped_schema and (schema.name.is_snapshot or not needs_regrouping(tablet)):
            self._grouped_schema = schema
        return schema is not self._grouped_schema

    async def _regroup(self, tablet: Tablet, pause_seconds: Pause) -> None:
        while self._must_regroup(tablet):
            await regroup(tablet, pause_seconds)
            await shed(tablet, pause_seconds)

    async def _reclaim(self, tablet: Tablet) -> None:
        self._reclaiming, size = True, tablet.stored_bytes
        dead_share = await self._purge(tablet, self._pause_seconds)
        self._live_bytes = size * (1 - dead_share) if dead_share > _WASTEFUL_SHARE else None
        if self._live_bytes is not None:
            await self._compact(tablet)  # LevelDB would take its time over so much garbage.
        self._reclaiming = False

    def _purge_is_due(self, tablet: Tablet) -> bool:
        schema = tablet.data.schema
        if not may_hide(tablet) and not self._index_may_be_stale(tablet):
            return False
        written = tablet.written_bytes - self._written_at_purge
        if schema is not self._purged_schema or self._has_doubled(tablet):
            return True
        ages = [expiry.age_us / 1e6 for family in schema.by_id.values() for expiry in family.expiries if expiry.age_us]
        has_aged = self._clock.monotonic() - self._purged_at > min([_DAY_SECONDS, *(age / 4 for age in ages)])
        has_spared = 0 < self._spared_through_us <= tablet.horizon_us
        return (has_aged or has_spared or written > 0) and self._has_rested(tablet, self._purged_at)

    def _has_rested(self, tablet: Tablet, since: float) -> bool:
        return self._clock.monotonic() - since > tablet.stored_bytes / _REVISIT_BYTES_PER_SECOND

    async def _purge(self, tablet: Tablet, pause_seconds: Pause) -> float:
        self._purged_at, self._purged_schema = self._clock.monotonic(), tablet.data.schema
        self._written_at_purge = tablet.written_bytes
        self._spared_through_us = tablet.last_edit_us if tablet.last_edit_us > tablet.horizon_us else 0
        dead_share = await purge(tablet, pause_seconds) if may_hide(tablet) else 0
        if self._index_may_be_stale(tablet):
            self._deleted_at_indexing = tablet.deleted_keys
            await update_index(tablet, pause_seconds)
        return dead_share

    def _index_may_be_stale(self, tablet: Tablet) -> bool:
        return tablet.keeps_row_index and tablet.deleted_keys != self._deleted_at_indexing

    async def _compact(self, tablet: Tablet) -> None:
        self._compacted_at = self._clock.monotonic()
        await tablet.compact()
