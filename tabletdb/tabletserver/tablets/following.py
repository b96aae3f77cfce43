"""Answers a reader of a tablet's changes."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument, NotServed, ResourceExhausted
from tabletdb.protocol.ranges import RowRange
from tabletdb.protocol.steady_clock import LEAP_US
from tabletdb.storage.tablet.tablet import Tablet
from tabletdb.tabletserver.read.changes import ChangeReader, starting_point
from tabletdb.tabletserver.tablets.lifecycle import TabletLifecycle
from tabletdb.tabletserver.tablets.scope import Scope

# A reader's position in a quiet tablet lags by at most this share of the window, so that its token stays good.
_LAG_SHARE = 16


async def seal(lifecycle: TabletLifecycle, tablet: Tablet, through_us: int) -> None:
    """Return once all changes up to a time are applied, and no other can be given such a time by any owner."""
    if _sealed_us(tablet) < through_us:
        if (ahead_us := through_us - tablet.now_us()) > LEAP_US:
            raise InvalidArgument(f"the time lies {ahead_us / 1e6:,.0f} s in the future")
        await asyncio.sleep(max(ahead_us, 0) / 1e6)
        async with tablet.write_lock:
            if not lifecycle.serving:
                raise NotServed(f"tablet {tablet.id} is no longer served here")
            pending = tablet.submit(pb.RecordHead(commit_us=through_us), b"", frozenset(), blind=True)
        await tablet.applied(pending)


def check_commit_times(tablet: Tablet) -> None:
    """For whoever wants the changes up to a moment, which commit times that run ahead would leave out."""
    if (ahead_us := tablet.last_commit_us - tablet.now_us()) > 2 * LEAP_US:
        raise FailedPrecondition(
            f"the commit times of tablet {tablet.id} are {ahead_us / 1e6:,.0f} s ahead, since a clock once was: "
            "until that has passed, its history can be followed, but not read or cloned up to a time"
        )


async def next_changes(
    lifecycle: TabletLifecycle,
    tablet: Tablet,
    request: pb.ChangesRequest,
    scope: Scope,
    pause: Callable[[], Awaitable[object]],
    admit: Callable[[int], None],
) -> bytes:
    """A serialized ChangePage. `admit` refuses a record for which the log or the store has no room."""

    async def seal_if_room(through_us: int) -> None:
        if tablet.last_commit_us < through_us:
            admit(0)
            await seal(lifecycle, tablet, through_us)

    def checked_start() -> pb.ChangePosition:
        return starting_point(request, tablet.history, tablet.schema, tablet.now_us())

    if (rows := tablet.bounds.intersect(RowRange(request.rows.start, request.rows.end))) is None:
        raise InvalidArgument(f"the rows are not in tablet {tablet.id}")
    request.rows.start, request.rows.end = rows
    request.position.CopyFrom(start := checked_start())
    until_us = request.until_us if request.HasField("until_us") else None
    # Or else a later write, at an owner whose clock is behind, could fall before the reader's start.
    await seal_if_room(start.commit_us - 1)
    # With an `until_us` of 0, a reader only asks where it would start.
    if until_us and until_us <= tablet.now_us():
        check_commit_times(tablet)
        await seal_if_room(until_us)
    elif tablet.last_commit_us < (now_us := tablet.now_us()) - tablet.schema.table.history_us // _LAG_SHARE:
        with contextlib.suppress(ResourceExhausted):
            await seal_if_room(now_us)
    if not lifecycle.serving or tablet.broken:
        raise NotServed(f"tablet {tablet.id} is no longer served here")
    through_us = _sealed_us(tablet) if until_us is None else min(until_us, _sealed_us(tablet))
    watermark_us = tablet.complete_through_us
    reader = ChangeReader(tablet.schema, tablet.history, scope, request.by_family)
    with tablet.history_entries() as entries:
        page, changes = await reader.page(entries, rows, checked_start(), through_us, pause)
    page.rows.start, page.rows.end = rows
    page.is_finished = not page.has_more and through_us == until_us
    page.watermark_us = page.next.commit_us - 1 if page.has_more or page.is_finished else watermark_us
    return b"".join([*changes, page.SerializeToString()])


def _sealed_us(tablet: Tablet) -> int:
    return max(tablet.last_commit_us, tablet.history.since_us - 1)
