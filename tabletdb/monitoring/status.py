"""A cluster snapshot as the status page reads it. Its size is bounded however many tables and tablets there are."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

from tabletdb.monitoring import heat
from tabletdb.monitoring.cluster_snapshot import ClusterSnapshot, ServerSeen, TableSeen, TabletSeen
from tabletdb.monitoring.logs import one_line
from tabletdb.monitoring.peers import describe_peers, peer_problems
from tabletdb.protocol.names import TableName
from tabletdb.protocol.text import show

MAX_TABLES = 12
MAX_COLUMNS = 160
# Each of several wide tables gets fewer.
_FEWEST_COLUMNS = 40
_MAX_PROBLEMS = 20
_KEY_BYTES = 64

Json = dict[str, Any]


def describe(cluster_snapshot: ClusterSnapshot, find: str) -> Json:
    """Of the tables whose names hold `find`, the busiest and then the largest are drawn."""
    labels = _labels(
        [table.name for table in cluster_snapshot.tables.values()] + [event.table for event in cluster_snapshot.events]
    )
    totals = {table.name: _totals(table.tablets) for table in cluster_snapshot.tables.values()}
    found = [table for table in cluster_snapshot.tables.values() if find.lower() in labels[table.name].lower()]

    def rank(table: TableSeen) -> tuple[bool, float, int]:
        total = totals[table.name]
        return labels[table.name] == find, total["reads"] + total["writes"], total["bytes"]

    drawn = sorted(sorted(found, key=rank, reverse=True)[:MAX_TABLES], key=lambda table: labels[table.name])
    wide = sum(len(table.tablets) > _FEWEST_COLUMNS for table in drawn)
    most = min(MAX_COLUMNS, _FEWEST_COLUMNS * MAX_TABLES // (wide or 1))
    failed = [
        (table, seen) for table in cluster_snapshot.tables.values() for seen in table.tablets if seen.state == "failed"
    ]
    return {
        "times": [time_us // 1000 for time_us in cluster_snapshot.times_us],
        "totals": {
            "tables": len(cluster_snapshot.tables),
            **{key: sum(total[key] for total in totals.values()) for key in ("tablets", "bytes", "reads", "writes")},
        },
        "states": cluster_snapshot.tablet_states,
        "problems": [
            f"Tablet {seen.record.id} of {labels[table.name]} cannot be loaded: {one_line(seen.error[:500])}"
            for table, seen in failed[:_MAX_PROBLEMS]
        ]
        + list(islice(peer_problems(cluster_snapshot.links, labels), _MAX_PROBLEMS)),
        "peers": describe_peers(cluster_snapshot.links, labels),
        "servers": [_server(server) for server in cluster_snapshot.servers],
        "found": len(found),
        "tables": [
            {
                "name": labels[table.name],
                **totals[table.name],
                "history_bytes": table.history_bytes,
                "columns": _columns(table.tablets, most),
            }
            for table in drawn
        ],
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


def _totals(tablets: Sequence[TabletSeen]) -> Json:
    return {
        "tablets": len(tablets),
        "bytes": sum(tablet.bytes for tablet in tablets),
        "reads": round(sum(tablet.reads_per_second for tablet in tablets), 1),
        "writes": round(sum(tablet.writes_per_second for tablet in tablets), 1),
    }


def _columns(tablets: list[TabletSeen], most: int) -> list[Json]:
    """One for each tablet, or for each run of neighbours when they are too many to draw."""
    run = math.ceil(len(tablets) / most)
    return [_column(tablets[first : first + run]) for first in range(0, len(tablets), run)]


def _column(tablets: list[TabletSeen]) -> Json:
    start = tablets[0].start
    return {
        "id": tablets[0].record.id,
        "start": show(start[:_KEY_BYTES]) + ("…" if len(start) > _KEY_BYTES else ""),
        **_totals(tablets),
        "owners": Counter(tablet.address for tablet in tablets),
        "states": Counter(tablet.state for tablet in tablets),
        "heat": [round(rate, 1) for rate in heat.summed(tablet.history for tablet in tablets)],
    }
