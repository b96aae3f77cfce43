"""What the master knows of the cluster, copied out every few seconds so that a thread can make a page of it."""

import asyncio
import builtins
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from tabletdb.master.admin import views
from tabletdb.master.metadata.catalog import Catalog
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.monitoring import heat
from tabletdb.monitoring.servers import ServerSeen, see_servers
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.names import TableName

_TABLETS_PER_SLICE = 50


class TabletSeen(NamedTuple):
    record: pb.Tablet
    start: bytes
    address: str
    # As in TabletInfo, "silent" while its owner is, or "dormant" for a snapshot's that nobody is reading.
    state: str
    error: str
    bytes: int
    reads_per_second: float
    writes_per_second: float
    history: heat.History
    # Of the table's history of changes, which `bytes` leaves out.
    history_bytes: int
    # The row that halves its recent requests, if one does.
    load_middle: builtins.bytes = b""


class TableSeen(NamedTuple):
    name: str
    # In key order.
    tablets: list[TabletSeen]
    keeps_history: bool

    @property
    def history_bytes(self) -> int | None:
        return sum(tablet.history_bytes for tablet in self.tablets) if self.keeps_history else None


@dataclass(frozen=True)
class ClusterSnapshot:
    # Of this survey and those before it that the histories cover, newest first.
    times_us: list[int] = field(default_factory=list)
    servers: list[ServerSeen] = field(default_factory=list)
    tables: dict[int, TableSeen] = field(default_factory=dict)
    tablet_states: Counter[str] = field(default_factory=Counter)
    links: list[pb.LinkInfo] = field(default_factory=list)


async def take_cluster_snapshot(
    catalog: Catalog,
    registry: ServerRegistry,
    links_of: Callable[[pb.Table], list[pb.LinkInfo]],
    previous: ClusterSnapshot,
    now_us: int,
) -> ClusterSnapshot:
    """Yields to the loop often, so tables may be seen at slightly different moments."""
    tables: dict[int, TableSeen] = {}
    states: Counter[str] = Counter()
    links: list[pb.LinkInfo] = []
    for table in list(catalog.tables.values()):
        if not (records := catalog.tablets_of(table.id)):
            continue
        links += links_of(table)
        before = previous.tables[table.id].tablets if table.id in previous.tables else []
        is_snapshot = TableName.parse(table.name).is_snapshot
        histories = heat.inherited([t.start for t in before], [t.history for t in before], [r.start for r in records])
        tablets = []
        for index, (record, history) in enumerate(zip(records, histories, strict=True)):
            if index % _TABLETS_PER_SLICE == 0:
                await asyncio.sleep(0)
            tablets.append(seen := _see(registry, record, history, is_snapshot))
            states[seen.state] += 1
        tables[table.id] = TableSeen(table.name, tablets, keeps_history=bool(table.history_us) and not is_snapshot)
    return ClusterSnapshot(
        [now_us, *previous.times_us][: heat.SAMPLES],
        see_servers(catalog, registry),
        tables,
        states,
        links,
    )


def _see(registry: ServerRegistry, record: pb.Tablet, history: heat.History, is_snapshot: bool) -> TabletSeen:
    info = views.tablet_info(registry, record)
    is_silent = info.state == "serving" and registry.heartbeats[record.owner].is_overdue
    return TabletSeen(
        record,
        record.start,
        info.location.address,
        "dormant" if is_snapshot and not record.owner else "silent" if is_silent else info.state,
        info.error,
        info.location.bytes,
        info.reads_per_second,
        info.writes_per_second,
        heat.extended(history, info.reads_per_second + info.writes_per_second),
        info.history_bytes,
        report.load_middle if (report := registry.report_of(record)) else b"",
    )
