"""A cluster snapshot as the status page reads it. Its size is bounded however many tables and tablets there are."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from tabletdb.monitoring.cluster_snapshot import ClusterSnapshot, ServerSeen
from tabletdb.monitoring.logs import one_line
from tabletdb.monitoring.peers import describe_peers, peer_problems
from tabletdb.monitoring.table_views import describe_tables
from tabletdb.protocol.names import TableName
from tabletdb.protocol.text import show

_MAX_PROBLEMS = 20

Json = dict[str, Any]


def describe(cluster_snapshot: ClusterSnapshot, query: Mapping[str, str]) -> Json:
    labels = _labels(
        [table.name for table in cluster_snapshot.tables.values()] + [event.table for event in cluster_snapshot.events]
    )
    failed = [
        (table, seen) for table in cluster_snapshot.tables.values() for seen in table.tablets if seen.state == "failed"
    ]
    return {
        "times": [time_us // 1000 for time_us in cluster_snapshot.times_us],
        "states": cluster_snapshot.tablet_states,
        "problems": [
            f"Tablet {seen.record.id} of {labels[table.name]} cannot be loaded: {one_line(seen.error[:500])}"
            for table, seen in failed[:_MAX_PROBLEMS]
        ]
        + list(islice(peer_problems(cluster_snapshot.links, labels), _MAX_PROBLEMS)),
        "peers": describe_peers(cluster_snapshot.links, labels),
        "servers": [_server(server) for server in cluster_snapshot.servers],
        **describe_tables(cluster_snapshot, labels, query),
        "events": [
            {"time": time_us // 1000, "kind": kind, "table": labels[table], "detail": one_line(detail)}
            for time_us, kind, table, detail in cluster_snapshot.events
        ],
    }


def _labels(full_names: list[str]) -> dict[str, str]:
    """With the project and instance only where there are several."""
    names = {full: TableName.parse(full) for full in full_names}
    several = len({(name.project, name.instance) for name in names.values()}) > 1
    return {
        full: (show(f"{name.project}/{name.instance}/".encode()) if several else "")
        + name.id
        + (" (snapshot)" if name.is_snapshot else "")
        for full, name in names.items()
    }


def _server(server: ServerSeen) -> Json:
    info = server.info
    return {
        "address": info.address,
        "state": server.state,
        "pid": info.pid,
        "tablets": info.tablets,
        "bytes": info.bytes,
        "reads": info.reads_per_second,
        "writes": info.writes_per_second,
        "log_bytes": info.log_bytes,
    }
