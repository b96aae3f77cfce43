"""Keeps a server's memory, log and file cache within their bounds, pushing back on writers when it must."""

import asyncio
import heapq
import logging
import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from tabletdb.protocol import measures
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import NotServed, ResourceExhausted
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.tasks import Signal, run_together, wait_for_event
from tabletdb.storage.stores.store import Store
from tabletdb.storage.tablet.tablet import BROKEN, Tablet
from tabletdb.tabletserver.tablets.lifecycle import Host, TabletLifecycle

_TICK_SECONDS = 0.25
_MAX_UNSETTLED_LOG_BYTES = 64 * MIB
# Where each group is an object, recovery pays for their number.
_MAX_SEGMENTS_BEHIND = 500
_FLUSHES_AT_ONCE, _TABLETS_IN_A_PASS = 8, 200
_PREFETCH_SECONDS = 60.0
_CAP_PATIENCE_SECONDS = 10.0
_TURN_PATIENCE_SECONDS = 60.0
# Long enough for a heartbeat to tell of it.
_REFUSAL_SECONDS = 2.0
_logger = logging.getLogger(__name__)


class Backpressure:
    def __init__(self, store: Store, host: Host, lifecycles: Mapping[int, TabletLifecycle]) -> None:
        self._store = store
        self._host = host
        self._settings = host.settings
        self._lifecycles = lifecycles
        self._log_floor = 0
        self._free_bytes: int | None = None
        self._admitted_bytes = 0
        self._ledger_bytes = 0
        self._capped_at = math.inf
        # When a write was last refused for lack of space, and its size.
        self._refused = -math.inf, 0
        self._pressed = asyncio.Event()
        self._line = asyncio.Lock()
        self.follow_split_size(200 * MIB)
        self._prefetched: list[tuple[float, list[pb.StoredFile]]] = []

    def follow_split_size(self, split_bytes: int) -> None:
        self.split_bytes, self._flush_bytes = split_bytes, self._settings.flush_bytes(split_bytes)

    def log_floor(self) -> int:
        floors = (lifecycle.log_floor for lifecycle in self._lifecycles.values() if lifecycle.log_floor is not None)
        self._log_floor = min(floors, default=self._host.log.unsettled_segment)
        self._host.log.forget_before(self._log_floor)
        return self._log_floor

    def log_bytes(self) -> int:
        return self._host.log.bytes_from(self._log_floor)

    def keep_cached(self, files: list[pb.StoredFile]) -> None:
        self._prefetched.append((self._host.clock.monotonic() + _PREFETCH_SECONDS, files))

    def must_wait(self, lifecycle: TabletLifecycle, tablet: Tablet, size: int) -> bool:
        """Whether a write has to wait for memory or for the log. It sets going what will make room."""
        # Each tablet has a little memory of its own, so that a quiet one does not wait for a busy one's flush.
        own_bytes = self._settings.memtable_budget_bytes // 16 // (len(self._lifecycles) or 1)
        has_own_room = tablet.unflushed_bytes + tablet.pending_bytes + size <= own_bytes
        return self._tablet_is_full(lifecycle, tablet) | self._server_is_full(has_own_room)

    def _tablet_is_full(self, lifecycle: TabletLifecycle, tablet: Tablet) -> bool:
        if (unflushed := tablet.unflushed_bytes) > self._flush_bytes:
            lifecycle.want_flush()
        return unflushed + tablet.pending_bytes > max(3 * self._flush_bytes, 8 * MIB)

    def _server_is_full(self, has_own_room: bool = False) -> bool:
        unflushed, budget = self._host.loader.meter.unflushed_bytes, self._settings.memtable_budget_bytes
        log_bytes = self.log_bytes()
        if unflushed > budget * 3 // 4 or log_bytes > self._settings.log_cap_bytes // 2:
            self._pressed.set()
        return (
            self._awaits_checkpoints(log_bytes)
            or (unflushed > budget and not has_own_room)
            or self._host.log.unsettled_bytes > _MAX_UNSETTLED_LOG_BYTES
        )

    def _awaits_checkpoints(self, log_bytes: int) -> bool:
        """A burst that reaches the cap waits for the checkpoints under way. Only if they stop coming is it refused.

        The log shortens only once every tablet has had one, which takes long where there are many.
        """
        if log_bytes <= self._settings.log_cap_bytes:
            self._capped_at = math.inf
            return False
        now = self._host.clock.monotonic()
        self._capped_at = min(self._capped_at, now)
        return self._expects_checkpoints(now)

    def _expects_checkpoints(self, now: float) -> bool:
        master = self._host.master
        return now - max(self._capped_at, master.committed_at) < _CAP_PATIENCE_SECONDS and master.silent_seconds < 2

    async def await_room(self, lifecycle: TabletLifecycle, tablet: Tablet, deadline: float) -> None:
        begun = self._host.clock.monotonic()
        try:
            async with asyncio.timeout(deadline - begun):
                while lifecycle.serving and self._tablet_is_full(lifecycle, tablet):
                    await self._await_progress(self._host.loader.meter.freed)
                await run_together(self._await_turn(), lifecycle.changed.until(lambda: not lifecycle.serving))
        except TimeoutError:
            capped = " to shorten its commit log (--log-cap)" if self._capped_at < math.inf else ""
            raise NotServed(f"the server is waiting for its store{capped}, and has not applied the write") from None
        finally:
            measures.stall_seconds.observe(self._host.clock.monotonic() - begun)

    async def _await_turn(self) -> None:
        """Only the first in line looks for room, however many tablets have a writer waiting."""
        async with self._line:
            while self._server_is_full():
                is_behind = self._host.log.unsettled_bytes > _MAX_UNSETTLED_LOG_BYTES
                await self._await_progress(self._host.log.settled if is_behind else self._host.loader.meter.freed)

    async def _await_progress(self, signal: Signal) -> None:
        # Not for long: a flush may have to be asked for again, and a committed checkpoint signals nothing.
        await signal.wait(_TICK_SECONDS / 5)

    @asynccontextmanager
    async def turn(self, lifecycle: TabletLifecycle, tablet: Tablet, size: int | None) -> AsyncIterator[None]:
        """To submit a record of the server's own under the same limits as any write. `size` is None without edits."""
        deadline = self._host.clock.monotonic() + _TURN_PATIENCE_SECONDS
        async with tablet.write_lock:
            while size is not None and lifecycle.serving and self.must_wait(lifecycle, tablet, size):
                await self.await_room(lifecycle, tablet, deadline)
            if not lifecycle.serving or tablet.broken or tablet.is_between_schemas:
                raise NotServed(f"tablet {tablet.id} is no longer served here")
            self.admit(size or 0)
            if size is not None:
                lifecycle.written_at = self._host.clock.monotonic()
            yield

    def admit(self, size: int) -> None:
        """Refuse a write that would pass the log cap or eat into the reserve."""
        if (log_bytes := self.log_bytes()) > self._settings.log_cap_bytes:
            if self._awaits_checkpoints(log_bytes):
                raise NotServed("the commit log filled while the write was being resolved (--log-cap)")
            measures.refusals["log_cap"] += 1
            raise ResourceExhausted(self._at_log_cap())
        if self._is_short_of_space(size):
            measures.refusals["reserve"] += 1
            self._refused = self._host.clock.monotonic(), size
            raise ResourceExhausted(self._at_reserve())
        # A write is stored in our log, in a table file and, before its tablet's first flush, in LevelDB's log.
        self._admitted_bytes += 3 * size

    def write_refusal(self) -> str:
        """Why the next write would be refused, or one was a moment ago; empty if neither."""
        now = self._host.clock.monotonic()
        if self.log_bytes() > self._settings.log_cap_bytes and not self._expects_checkpoints(now):
            return self._at_log_cap()
        return self._at_reserve() if self._is_short_of_space() or now - self._refused[0] < _REFUSAL_SECONDS else ""

    def _at_log_cap(self) -> str:
        return (
            f"writes are refused by {self._host.address}: the commit log has passed its cap of "
            f"{self._settings.log_cap_bytes:,} bytes (--log-cap), and only checkpoints committed by a master can "
            f"shorten it; see that a master runs, and that the store {self._store.url} takes files"
        )

    def _at_reserve(self) -> str:
        return (
            f"writes are refused by {self._host.address}: the store {self._store.url} is down to its reserve of "
            f"{self._settings.reserve_bytes:,} bytes (--reserve); free some space there, drop a table, "
            "or lower --reserve"
        )

    def admit_client(self) -> None:
        """Hold back a client that a tablet's ledger does not know, while the ledgers are full."""
        if self._ledger_bytes > self._settings.ledger_budget_bytes:
            measures.refusals["overload"] += 1
            raise NotServed(
                "the server remembers as many recent clients as --memory allows: try again later, and reuse clients"
            )

    def space_wanted_bytes(self) -> int:
        """What would keep the store a second reserve away from refusing writes: freeing space takes seconds."""
        refused_at, size = self._refused
        is_recent = self._host.clock.monotonic() - refused_at < _REFUSAL_SECONDS
        return self._lacking_bytes(max(self._settings.reserve_bytes, 3 * size * is_recent))

    def _is_short_of_space(self, size: int = 0) -> bool:
        return self._lacking_bytes(3 * size) > 0

    def _lacking_bytes(self, more_bytes: int) -> int:
        if self._free_bytes is None:
            return 0
        # Whoever recovers the log needs room to sort it and to checkpoint what it holds.
        needed = self._settings.reserve_bytes + 2 * self.log_bytes() + self._admitted_bytes + more_bytes
        return max(needed - self._free_bytes, 0)

    async def watch_free_space(self) -> None:
        while True:
            try:
                admitted = self._admitted_bytes
                self._free_bytes = await asyncio.to_thread(self._store.free_bytes)
                self._admitted_bytes -= admitted
            except OSError as error:
                _logger.debug("could not learn the store's free space: %s", error)
            await asyncio.sleep(_TICK_SECONDS)

    async def relieve_pressure(self) -> None:
        while True:
            await wait_for_event(self._pressed, _TICK_SECONDS)
            serving = [
                (lifecycle, lifecycle.tablet)
                for lifecycle in self._lifecycles.values()
                if lifecycle.tablet and lifecycle.serving
            ]
            # A pass looks at every tablet, so where there are many it does more and comes less often.
            stride = 1 + len(serving) // _TABLETS_IN_A_PASS
            if self._host.loader.meter.unflushed_bytes > self._settings.memtable_budget_bytes * 3 // 4:
                largest = heapq.nlargest(_FLUSHES_AT_ONCE * stride, serving, lambda pair: pair[1].unflushed_bytes)
                for lifecycle, _ in largest:
                    lifecycle.want_flush()
            self._shorten_log([lifecycle for lifecycle, _ in serving])
            await asyncio.sleep(0.01 * stride)
            self._pressed.clear()

    def _shorten_log(self, serving: list[TabletLifecycle]) -> None:
        log = self._host.log
        target = 0 if self._is_short_of_space() else self._settings.log_target_bytes(len(serving))

        def is_too_far_back(segment: int) -> bool:
            behind = log.unsettled_segment - segment
            return behind > 0 and (behind > _MAX_SEGMENTS_BEHIND or log.bytes_from(segment) > target)

        if is_too_far_back(self.log_floor()):
            for lifecycle in serving:
                if is_too_far_back(lifecycle.log_floor or 0):
                    lifecycle.want_checkpoint()

    async def clear_up(self) -> None:
        """Checkpoint idle tablets, so that the log and superseded files can go, and evict from the cache."""
        unused: set[Path] = set()
        while True:
            segment = self._host.log.unsettled_segment
            await asyncio.sleep(self._settings.idle_seconds / 2)
            now = self._host.clock.monotonic()
            log_is_quiet = self._host.log.unsettled_segment == segment
            ledger_bytes = 0
            for lifecycle in list(self._lifecycles.values()):
                if (tablet := lifecycle.tablet) and lifecycle.serving:
                    tablet.data.ledger.forget_idle(now)
                    ledger_bytes += tablet.data.ledger.measure()
                    if now - lifecycle.written_at >= self._settings.idle_seconds:
                        self._checkpoint_if_behind(lifecycle, tablet, log_is_quiet and lifecycle.log_floor != segment)
                    await asyncio.sleep(0)
            self._ledger_bytes = ledger_bytes
            if self._host.master.silent_seconds < self._settings.idle_seconds:
                unused = await self._evict(unused, now)

    def _checkpoint_if_behind(self, lifecycle: TabletLifecycle, tablet: Tablet, holds_log: bool) -> None:
        try:
            if holds_log or not tablet.checkpointer.is_current(tablet.last_write_sequence):
                lifecycle.want_checkpoint()
        except BROKEN as error:
            tablet.mark_broken(error)

    async def _evict(self, unused_before: set[Path], now: float) -> set[Path]:
        """Evict the files that were unused last time too; a checkpoint's are cached before it is whole."""
        files = self._host.loader.files
        self._prefetched = [entry for entry in self._prefetched if entry[0] > now]
        wanted = [file for _, prefetched in self._prefetched for file in prefetched]
        wanted += [file for lifecycle in self._lifecycles.values() for file in lifecycle.files]
        try:
            unused = await asyncio.to_thread(files.unused, wanted)
            await files.evict(unused & unused_before)
        except OSError as error:
            _logger.warning("could not clear the file cache: %s", error)
            return set()
        return unused - unused_before
