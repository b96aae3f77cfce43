"""What follows from the tablets' reports on a table's links, as pure decisions."""

from collections.abc import Sequence

from tabletdb.master.metadata import history, links
from tabletdb.master.metadata.catalog import Change
from tabletdb.protocol import tabletdb_pb2 as pb

# One for each of a table's tablets; None where it is not served, or its server is silent.
Reports = Sequence[pb.TabletReport | None]

_Info = pb.LinkInfo


def upkeep(before: pb.Table, reports: Reports, now_us: int) -> Change:
    """Breaks a link on any tablet's word, and ends its first copy on the word of all."""
    table = links.next_version(before)
    for link in links.working(table):
        heard = _on(link, reports)
        if reason := next((report.broken for report in heard if report.broken), ""):
            link.broken = reason
        elif is_copying(table, link) and _count_copied(link, heard) == len(reports):
            link.is_sending_copy = False
            if link.is_source:
                table.replication.is_copying = False
                # A clone of an earlier moment would have only a part of the rows.
                history.keep_only_from(table, now_us)
    return Change([table]) if table.replication != before.replication else Change()


def is_copying(table: pb.Table, link: pb.Link) -> bool:
    return table.replication.is_copying if link.is_source else link.is_sending_copy


def complete_us(link: pb.Link, reports: Reports) -> int:
    """0 unless every tablet says."""
    heard = _on(link, reports)
    return min(report.complete_us for report in heard) if len(heard) == len(reports) else 0


def info(table: pb.Table, link: pb.Link, reports: Reports, now_us: int) -> pb.LinkInfo:
    heard, copying = _on(link, reports), is_copying(table, link)
    found = _Info(
        table=table.name,
        link=link.id,
        address=link.address,
        is_source=link.is_source,
        direction=_Info.BOTH if link.two_way else _Info.FROM if link.is_source else _Info.TO,
        state=_Info.COPYING if copying else _Info.LIVE,
        error=next((report.broken or report.error for report in heard if report.broken or report.error), ""),
        complete_us=complete_us(link, reports) if link.two_way or link.is_source else 0,
        tablets=len(reports),
        copied_tablets=_count_copied(link, heard) if copying else len(reports),
    )
    if link.is_promoted:
        found.state, found.error = _Info.PROMOTED, ""
    elif link.broken:
        found.state, found.error = _Info.NEEDS_COPY, link.broken
    elif unheard := len(reports) - len(heard):
        found.error = found.error or f"no report from {unheard:,} of its {len(reports):,} tablets"
    elif found.direction != _Info.FROM:
        found.lag_seconds = max(report.lag_seconds for report in heard)
    elif found.complete_us:
        found.lag_seconds = max(now_us - found.complete_us, 0) / 1e6
    return found


def _on(link: pb.Link, reports: Reports) -> list[pb.LinkReport]:
    return [each for report in reports if report for each in report.links if each.link == link.id]


def _count_copied(link: pb.Link, heard: list[pb.LinkReport]) -> int:
    return sum(not (report.awaits_copy if link.is_source else report.is_sending_copy) for report in heard)
