"""The tables' links to other sites, as metrics and on the status page."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import Metric

from tabletdb.monitoring.logs import one_line
from tabletdb.monitoring.metrics import gauges
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import Rights
from tabletdb.protocol.names import TableName

MAX_PEERS = 100

_ERROR_LENGTH = 500
_LABELS = ("project", "table_instance", "table", "peer")


def needs_copy(link: pb.LinkInfo) -> bool:
    return link.state == pb.LinkInfo.NEEDS_COPY


def is_failing(link: pb.LinkInfo) -> bool:
    return bool(link.error) and link.state in (pb.LinkInfo.COPYING, pb.LinkInfo.LIVE)


def peer_metrics(links: Sequence[pb.LinkInfo], rights: Rights) -> Iterator[Metric]:
    """The tables that the caller may not know share a series without names, which has the worst of their values."""
    series: defaultdict[tuple[str, ...], list[pb.LinkInfo]] = defaultdict(list)
    for link in links:
        if link.state != pb.LinkInfo.PROMOTED:
            name = TableName.parse(link.table)
            is_known = rights.known_families(link.table)
            series[(name.project, name.instance, name.id, link.address) if is_known else ("",) * 4].append(link)
    lags = {
        labels: max(known)
        for labels, group in series.items()
        if (known := [link.lag_seconds for link in group if link.HasField("lag_seconds")])
    }
    yield gauges("replication_lag_seconds", "How far behind a link is.", _LABELS, lags)
    for metric, meaning, holds in (
        ("replication_needs_copy", "1 if nothing passes over a link until a new copy is made.", needs_copy),
        ("replication_failing", "1 if a link's last try failed.", is_failing),
    ):
        yield gauges(metric, meaning, _LABELS, {labels: any(map(holds, group)) for labels, group in series.items()})


def describe_peers(links: Sequence[pb.LinkInfo], labels: Mapping[str, str]) -> dict[str, Any]:
    """Those in the worst state come first, and are never the ones left out."""
    worst_first = sorted(
        links, key=lambda link: (not needs_copy(link), not is_failing(link), -int(link.lag_seconds), link.table)
    )
    return {
        "count": len(links),
        "needs_copy": sum(map(needs_copy, links)),
        "failing": sum(map(is_failing, links)),
        "links": [
            {
                "table": labels[link.table],
                "address": one_line(link.address),
                "direction": pb.LinkInfo.Direction.Name(link.direction).lower(),
                "state": pb.LinkInfo.State.Name(link.state).lower(),
                "lag_seconds": link.lag_seconds if link.HasField("lag_seconds") else None,
                "error": one_line(link.error[:_ERROR_LENGTH]),
            }
            for link in worst_first[:MAX_PEERS]
        ],
    }


def peer_problems(links: Sequence[pb.LinkInfo], labels: Mapping[str, str]) -> Iterator[str]:
    for is_so, trouble in ((needs_copy, "has stopped, and needs a new copy"), (is_failing, "is failing")):
        for link in filter(is_so, links):
            cause = link.error[:_ERROR_LENGTH]
            yield f"Replication of {labels[link.table]} with " + one_line(f"{link.address} {trouble}: {cause}")
