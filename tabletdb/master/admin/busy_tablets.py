"""The tablets that are reading and writing the most rows."""

import heapq
from collections import Counter

from tabletdb.master.metadata.catalog import Catalog
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.protocol import tabletdb_pb2 as pb

_MOST_LISTED = 100
_LEAST_ROWS_PER_SECOND = 1.0


def busy_tablets(catalog: Catalog, registry: ServerRegistry, request: pb.BusyTabletsRequest) -> pb.BusyTablets:
    tables = {table.id for name in request.tables if (table := catalog.tables_by_name.get(name))}
    wanted = set(request.tablets)
    servers: Counter[str] = Counter()
    rates = []
    for heartbeat in registry.answering():
        for report in heartbeat.report.tablets if heartbeat.report else ():
            rate = report.reads_per_second + report.writes_per_second
            servers[heartbeat.id] += round(rate)
            tablet = catalog.tablets.get(report.id)
            is_listed = report.id in wanted if wanted else rate >= _LEAST_ROWS_PER_SECOND
            if is_listed and tablet and tablet.table in tables and tablet.owner == heartbeat.id:
                rates.append((rate, tablet.id))
    busy = pb.BusyTablets(busiest_server_rows_per_second=max(servers.values(), default=0))
    for rate, number in heapq.nlargest(_MOST_LISTED, rates):
        tablet = catalog.tablets[number]
        name = catalog.tables[tablet.table].name
        busy.tablets.add(id=number, table=name, start=tablet.start, end=tablet.end, rows_per_second=rate)
    return busy
