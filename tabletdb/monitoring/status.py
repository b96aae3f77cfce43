"""A cluster snapshot as the status page reads it. Its size is bounded however many tables and tablets there are."""

from collections.abc import Mapping
from typing import Any

from tabletdb.monitoring.cluster_snapshot import ClusterSnapshot
from tabletdb.monitoring.peers import describe_peers
from tabletdb.monitoring.servers import describe_server
from tabletdb.monitoring.table_views import describe_tables
from tabletdb.protocol.names import TableName
from tabletdb.protocol.text import show

Json = dict[str, Any]


def describe(cluster_snapshot: ClusterSnapshot, query: Mapping[str, str]) -> Json:
    labels = labels_of(cluster_snapshot)
    return {
        "times": [time_us // 1000 for time_us in cluster_snapshot.times_us],
        "states": cluster_snapshot.tablet_states,
        "peers": describe_peers(cluster_snapshot.links, labels),
        "servers": [describe_server(server) for server in cluster_snapshot.servers],
        **describe_tables(cluster_snapshot, labels, query),
    }


def labels_of(cluster_snapshot: ClusterSnapshot) -> dict[str, str]:
    """With the project and instance only where there are several."""
    names = {table.name: TableName.parse(table.name) for table in cluster_snapshot.tables.values()}
    several = len({(name.project, name.instance) for name in names.values()}) > 1
    return {
        full: (show(f"{name.project}/{name.instance}/".encode()) if several else "")
        + name.id
        + (" (snapshot)" if name.is_snapshot else "")
        for full, name in names.items()
    }
