"""What a server tells the master about each tablet."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.limits import MIB
from tabletdb.storage.leveldb.sizes import dividing_rows
from tabletdb.storage.leveldb.working_copy import BROKEN
from tabletdb.storage.tablet.tablet import Tablet
from tabletdb.tabletserver.tablets.lifecycle import TabletLifecycle

_REMEASURE_SECONDS = 5.0
_LONGEST_MANIFEST_BYTES = 8 * MIB


@dataclass
class _Size:
    measured_at: float
    log_number: int
    stored_bytes: int
    middle: bytes


class Reporter:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._sizes: WeakKeyDictionary[Tablet, _Size] = WeakKeyDictionary()

    def report(self, lifecycle: TabletLifecycle, split_bytes: int) -> pb.TabletReport:
        now, traffic = self._clock.monotonic(), lifecycle.traffic
        traffic.measure(now)
        report = pb.TabletReport(
            id=lifecycle.record.id,
            epoch=lifecycle.record.epoch,
            serving=lifecycle.serving,
            error=str(lifecycle.error or ""),
            fails_here=lifecycle.fails_here,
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
                report.bytes = size.stored_bytes + tablet.data.copy.unflushed_bytes
                # Within reason, since under a heavy load a purge may always be due.
                if size.middle and (
                    size.stored_bytes > 3 * split_bytes or not lifecycle.compaction.may_be_mostly_garbage(tablet)
                ):
                    report.size_middle = size.middle
                report.needs_reload = tablet.data.copy.manifest.length > _LONGEST_MANIFEST_BYTES
                report.load_middle = traffic.middle()
        return report

    def _size(self, tablet: Tablet, split_bytes: int, now: float) -> _Size:
        """Measured again after a flush, and now and then for what compactions change."""
        copy = tablet.data.copy
        size = self._sizes.get(tablet)
        if not size or size.log_number != copy.manifest.log_number or now - size.measured_at > _REMEASURE_SECONDS:
            stored_bytes = tablet.stored_bytes
            middle = dividing_rows(copy, tablet.bounds, 2) if stored_bytes > split_bytes else []
            size = self._sizes[tablet] = _Size(now, copy.manifest.log_number, stored_bytes, b"".join(middle))
        return size
