"""What a server tells the master about each tablet."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.storage.tablet.tablet import BROKEN, Tablet
from tabletdb.tabletserver.replication.replicator import Replicator
from tabletdb.tabletserver.tablets.lifecycle import TabletLifecycle
from tabletdb.tabletserver.tablets.states import State

_REMEASURE_SECONDS = 5.0


@dataclass
class _Size:
    measured_at: float
    flush_number: int
    stored_bytes: int
    middle: bytes
    history_bytes: int


class Reporter:
    def __init__(self, clock: Clock, replicator: Replicator) -> None:
        self._replicator = replicator
        self._clock = clock
        self._sizes: WeakKeyDictionary[Tablet, _Size] = WeakKeyDictionary()

    def report(self, lifecycle: TabletLifecycle, split_bytes: int) -> pb.TabletReport:
        now, traffic = self._clock.monotonic(), lifecycle.traffic
        traffic.measure(now)
        report = pb.TabletReport(
            id=lifecycle.record.id,
            epoch=lifecycle.record.epoch,
            serving=lifecycle.serving,
            error=lifecycle.load_failure,
            fails_here=lifecycle.state is State.FAILING_HERE,
            sequence=lifecycle.tablet.data.sequence if lifecycle.tablet else 0,
            schema_version=lifecycle.schema_version,
            bytes=lifecycle.record.checkpoint.bytes,
            reads_per_second=traffic.reads_per_second,
            writes_per_second=traffic.writes_per_second,
        )
        if (tablet := lifecycle.tablet) and lifecycle.serving:
            try:
                size = self._size(tablet, split_bytes, now)
            except BROKEN as error:
                tablet.mark_broken(error)
            else:
                # A change is in memory twice: as cells, and as an entry.
                unflushed_history = tablet.unflushed_bytes // 2 if tablet.history.since_us else 0
                report.bytes = size.stored_bytes + tablet.unflushed_bytes - unflushed_history
                report.history_bytes = size.history_bytes + unflushed_history
                report.history_written_bytes = tablet.history.written_bytes
                # Within reason, since under a heavy load a purge may always be due.
                if size.middle and (
                    size.stored_bytes > 3 * split_bytes or not lifecycle.compaction.may_be_mostly_garbage(tablet)
                ):
                    report.size_middle = size.middle
                report.links.extend(self._replicator.reports(tablet))
                report.needs_reload = tablet.needs_reload
                report.load_middle = traffic.middle()
        return report

    def _size(self, tablet: Tablet, split_bytes: int, now: float) -> _Size:
        """Measured again after a flush, and now and then for what compactions change."""
        size = self._sizes.get(tablet)
        if not size or size.flush_number != tablet.flush_number or now - size.measured_at > _REMEASURE_SECONDS:
            stored_bytes = tablet.stored_bytes
            middle = tablet.dividing_rows(tablet.bounds, 2) if stored_bytes > split_bytes else []
            history_bytes = tablet.history_bytes if tablet.history.since_us else 0
            size = self._sizes[tablet] = _Size(now, tablet.flush_number, stored_bytes, b"".join(middle), history_bytes)
        return size
