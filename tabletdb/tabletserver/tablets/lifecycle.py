"""One epoch of one tablet on this server: load, serve, then release or abandon.

Invariant: it serves only between the commit of its first checkpoint and the start of its last one.
"""

import asyncio
import copy
import logging
import resource
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import Damaged, FailedPrecondition, NotServed, TabletDBError, Unavailable
from tabletdb.protocol.limits import MIB
from tabletdb.protocol.schema import Schema
from tabletdb.protocol.tasks import Signal, run_together
from tabletdb.storage.fencing import Permit
from tabletdb.storage.files import files_named_by, files_of, load_files_of
from tabletdb.storage.full_disk import naming_full_disk
from tabletdb.storage.log.commit_log import CommitLog
from tabletdb.storage.recovery.load import Loader
from tabletdb.storage.tablet.checkpoint import StoreFailed
from tabletdb.storage.tablet.purge import adopt
from tabletdb.storage.tablet.tablet import BROKEN, Tablet
from tabletdb.tabletserver.compaction.policy import CompactionPolicy
from tabletdb.tabletserver.flow_control.bulk_throttle import CallRate
from tabletdb.tabletserver.master_client import MasterClient
from tabletdb.tabletserver.settings import Settings
from tabletdb.tabletserver.tablets.states import SERVING_STATES, Event, State, after
from tabletdb.tabletserver.tablets.traffic import Traffic

_MAX_RELOAD_WAIT_SECONDS = 30.0
_ROOM_WAIT_SECONDS = 0.05
_SHORT_TAIL_BYTES = 2 * MIB
_FOR_DAMAGE = "put back a good copy, restore a backup, or `repair` the tablet"
_logger = logging.getLogger(__name__)


def tablet_limit() -> int:
    """Each working copy holds four descriptors, and must leave enough for table files and connections."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8


@dataclass
class Host:
    """What the tablets of a server share."""

    permit: Permit
    log: CommitLog
    loader: Loader
    master: MasterClient
    clock: Clock
    settings: Settings
    checkpoint_slots: asyncio.Semaphore
    compaction_slot: asyncio.Lock
    small_calls: CallRate
    address: str
    # As an error names it.
    cache_disk: str
    tablet_limit: int = field(default_factory=tablet_limit)
    # Those that count against the limit: from their first load until their working copy is gone.
    admitted: set["TabletLifecycle"] = field(default_factory=set)
    # When a tablet's loads last kept failing for a local reason, if no load has succeeded since.
    load_failed_at: float | None = None


class TabletLifecycle:
    def __init__(
        self,
        record: pb.Tablet,
        schema: Schema,
        host: Host,
        duties: Sequence[Callable[["TabletLifecycle", Tablet], Coroutine[None, None, None]]],
    ) -> None:
        """Its `duties` run for as long as it serves."""
        self.record = copy.copy(record)
        self.schema = schema
        self.tablet: Tablet | None = None
        self.state = State.AWAITING_ROOM
        # Follows from the state. Every call asks.
        self.serving = False
        # Why the last load failed.
        self.error: Exception | None = None
        # The first log segment that METADATA may point to for this epoch.
        self.log_floor: int | None = None
        self.checkpointing = False
        self.written_at = host.clock.monotonic()
        self.traffic = Traffic(self.written_at)
        self.compaction = CompactionPolicy(
            host.clock, host.settings.idle_seconds, host.compaction_slot, host.small_calls
        )
        self.changed = Signal()
        self._host = host
        self._duties = duties
        self._checkpoint_wanted = asyncio.Event()
        self._flush_wanted = asyncio.Event()
        self._keep_tail = False
        self._checkpoints_begun = 0
        self._checkpoints_committed = 0

    @property
    def files(self) -> list[pb.StoredFile]:
        """Those worth keeping in the cache."""
        latest = self.tablet.checkpointer.latest if self.tablet else None
        return files_of(latest) + load_files_of(self.record) if latest else files_named_by(self.record)

    @property
    def schema_version(self) -> int:
        return self.tablet.data.schema.table.version if self.tablet and self.serving else 0

    @property
    def load_failure(self) -> str:
        return naming_full_disk(self.error or "", self._host.cache_disk)

    def update(self, record: pb.Tablet, schema: Schema) -> None:
        orders = attrgetter("plan", "salvage", "load_files", "history_floor_us")
        if schema is not self.schema or orders(record) != orders(self.record):
            self.record, self.schema = copy.copy(record), schema
            self.changed.notify()

    def check_serving(self, tablet: Tablet) -> None:
        if not self.serving or tablet.broken:
            raise NotServed(f"tablet {tablet.id} is no longer served here")

    async def await_serving(self, timeout: float, schema_version: int = 0) -> Tablet:
        deadline = self._host.clock.monotonic() + timeout
        while not (self.tablet and self.serving and self.schema_version >= schema_version):
            if isinstance(error := self.error, Damaged | FailedPrecondition):
                # A server that has been replaced finds its files collected, which is no damage.
                await self._host.permit.await_lease()
                stopped = f"tablet {self.record.id} of {self.schema.name.id} is stopped: {error}"
                raise type(error)(f"{stopped}: {_FOR_DAMAGE}" if isinstance(error, Damaged) else stopped)
            if self.state is State.ENDED or (remaining := deadline - self._host.clock.monotonic()) <= 0:
                reason = f": {self.load_failure}" if self.error else ""
                raise NotServed(f"tablet {self.record.id} is not being served at {self._host.address}{reason}")
            await self.changed.wait(remaining)
        return self.tablet

    def want_checkpoint(self) -> None:
        if not self.checkpointing:
            self._checkpoint_wanted.set()

    def want_flush(self) -> None:
        """By a checkpoint where possible, since one would soon flush again anyway."""
        if self.tablet and not self.tablet.is_flushing:
            can_checkpoint = self.serving and not self.checkpointing and not self.record.HasField("plan")
            (self._checkpoint_wanted if can_checkpoint else self._flush_wanted).set()

    async def checkpoint_now(self, *, keep_tail: bool = True) -> None:
        """Return once a checkpoint begun after this call is committed. With a tail, a release is then quick."""
        needed = self._checkpoints_begun + 1
        self._keep_tail |= keep_tail
        self._checkpoint_wanted.set()
        await self.changed.until(lambda: self._checkpoints_committed >= needed or self.state is State.ENDED)
        if self._checkpoints_committed < needed:
            raise NotServed(f"tablet {self.record.id} is no longer served here")

    async def run(self) -> None:
        """Runs until the master has ended the epoch, or until cancelled."""
        try:
            if tablet := await self._load():
                try:
                    await run_together(self._flush_on_demand(tablet), self._live(tablet), self._until_broken(tablet))
                except BROKEN as error:
                    tablet.mark_broken(error)
                except Unavailable:
                    if not tablet.broken:
                        raise
                if tablet.broken:
                    await self._stop_serving(tablet)
                    self._host.loader.files.distrust()
                    cause = naming_full_disk(tablet.broken, self._host.cache_disk)
                    await self._abandon(f"its working copy broke: {cause}")
            else:
                await self._abandon(f"it had not loaded, and was asked for: {self.record.plan.reason}")
        finally:
            self.end()
            try:
                await self._close()
            finally:
                self._host.admitted.discard(self)

    async def _close(self) -> None:
        if tablet := self.tablet:
            self.tablet = None
            tablet.mark_broken(NotServed("the tablet was closed"))
            async with tablet.write_lock:
                await tablet.destroy()

    async def _load(self) -> Tablet | None:
        wait_seconds, failures = 0.25, 0
        while not self.record.HasField("plan"):
            if self.state is State.AWAITING_ROOM:
                if len(self._host.admitted) >= self._host.tablet_limit:
                    await self.changed.wait(_ROOM_WAIT_SECONDS)
                    continue
                self._host.admitted.add(self)
                self._note(Event.ADMITTED)
            attempted = self.record
            try:
                self.tablet, checkpoint = await self._host.loader.load(attempted, self.schema, failures)
            except (TabletDBError, *BROKEN) as error:
                failures += 1
                if failures > 1 and not isinstance(error, TabletDBError):
                    self._note(Event.FAILED_HERE)
                    self._host.load_failed_at = self._host.clock.monotonic()
                else:
                    self._note(Event.PASSED_LOCAL_STEPS)
                if str(error) != str(self.error):
                    cause = naming_full_disk(error, self._host.cache_disk)
                    _logger.error("tablet %d of %s cannot be loaded: %s", attempted.id, self.schema.name.id, cause)
                if self.record is attempted:
                    self.error = error
                    self.changed.notify()
                    await self.changed.wait(wait_seconds)
                    wait_seconds = min(2 * wait_seconds, _MAX_RELOAD_WAIT_SECONDS if isinstance(error, Damaged) else 2)
                if self.record is not attempted:
                    self.error = None
                continue
            self.error = self._host.load_failed_at = None
            self._note(Event.PASSED_LOCAL_STEPS)
            self.tablet.on_broken = self.changed.notify
            self.log_floor = self._host.log.unsettled_segment
            # A master may admit again a server that it has fenced and forgotten, and whose log is therefore gone.
            await self._host.permit.await_lease()
            await self._commit(pb.TabletCommit.LOADED, checkpoint, self.log_floor)
            return self.tablet
        return None

    async def _live(self, tablet: Tablet) -> None:
        await self._adopt_schema(tablet)
        self._note(Event.COMMITTED)
        await run_together(
            self.changed.until(lambda: self.record.HasField("plan")),
            self._follow_schema(tablet),
            self._checkpoint_on_demand(tablet),
            self.compaction.run(tablet, lambda: self.record.history_floor_us),
            *(duty(self, tablet) for duty in self._duties),
        )
        await self._release(tablet)

    async def _until_broken(self, tablet: Tablet) -> None:
        await self.changed.until(lambda: tablet.broken)

    async def _adopt_schema(self, tablet: Tablet) -> None:
        schema, in_force = self.schema, tablet.data.schema.table
        frozen_us = schema.table.origin.finished_us
        if in_force != schema.table or tablet.history.owes_sweep:
            is_clone = (in_force.id, in_force.created_us) != (schema.table.id, schema.table.created_us)
            await adopt(tablet, schema, frozen_us if is_clone or schema.name.is_snapshot else None)
        if schema.name.is_snapshot:
            tablet.frozen_us = frozen_us

    async def _follow_schema(self, tablet: Tablet) -> None:
        while True:
            await self.changed.until(lambda: tablet.data.schema.table != self.schema.table)
            await self._adopt_schema(tablet)
            self.changed.notify()
            self.compaction.wake()

    async def _flush_on_demand(self, tablet: Tablet) -> None:
        while True:
            await self._flush_wanted.wait()
            await tablet.flush()
            self._flush_wanted.clear()

    async def _checkpoint_on_demand(self, tablet: Tablet) -> None:
        while True:
            await self._checkpoint_wanted.wait()
            self.checkpointing = True
            try:
                async with self._host.checkpoint_slots:
                    self._checkpoint_wanted.clear()
                    self._checkpoints_begun += 1
                    keep_tail, self._keep_tail = self._keep_tail, False
                    segment = tablet.redo_segment
                    checkpoint = await tablet.checkpoint(keep_tail=keep_tail)
                await self._commit(pb.TabletCommit.CHECKPOINT, checkpoint, segment)
                self.log_floor = segment
                self._checkpoints_committed = self._checkpoints_begun
                self.changed.notify()
            except StoreFailed as error:
                _logger.warning("tablet %d: %s", tablet.id, error)
                await asyncio.sleep(1)
                self._checkpoint_wanted.set()
            finally:
                self.checkpointing = False

    async def _release(self, tablet: Tablet) -> None:
        try:
            # Every caller waits while the tail is stored and applied again, so a bulk load waits instead.
            if tablet.checkpointer.tail_bytes + tablet.pending_bytes > _SHORT_TAIL_BYTES:
                self._note(Event.SLOW_RELEASE_BEGUN)
                await tablet.settle()
                await tablet.checkpoint(keep_tail=True)
            await self._stop_serving(tablet)
            checkpoint = await tablet.last_checkpoint()
        except StoreFailed as error:
            await self._stop_serving(tablet)
            await self._abandon(str(error))
        else:
            await self._commit(pb.TabletCommit.RELEASED, checkpoint)

    async def _stop_serving(self, tablet: Tablet) -> None:
        self.end()
        # A write that holds the write lock is submitted before this, and any later one sees that serving has ended.
        async with tablet.write_lock:
            await tablet.drain()

    async def _abandon(self, reason: str) -> None:
        self.end()
        _logger.warning("giving up tablet %d of %s: %s", self.record.id, self.schema.name.id, reason)
        await self._commit(pb.TabletCommit.ABANDONED, None, self._host.log.unsettled_segment, reason)

    def end(self) -> None:
        self._note(Event.STOPPED)

    def _note(self, event: Event) -> None:
        self.state = after(self.state, event)
        self.serving = self.state in SERVING_STATES
        self.changed.notify()

    async def _commit(
        self,
        kind: pb.TabletCommit.Kind,
        checkpoint: pb.Checkpoint | None = None,
        segment: int = 0,
        reason: str = "",
    ) -> None:
        tablet, epoch = self.record.id, self.record.epoch
        tablet_commit = pb.TabletCommit(
            kind=kind, tablet=tablet, epoch=epoch, checkpoint=checkpoint, segment=segment, reason=reason
        )
        if self.tablet and kind == pb.TabletCommit.ABANDONED:
            tablet_commit.sequence = self.tablet.data.sequence
        await self._host.master.commit(tablet_commit)
