"""The tablet servers as they are this moment. A survey would be too old to say what is wrong."""

from typing import Any, NamedTuple

from tabletdb.master.admin import views
from tabletdb.master.metadata.catalog import Catalog
from tabletdb.master.servers.heartbeat import Heartbeat
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.protocol import tabletdb_pb2 as pb

SERVER_STATES = ("starting", "serving", "drained", "leaving", "silent")


class ServerSeen(NamedTuple):
    info: pb.ServerInfo
    state: str
    # Its last, which is empty before the first.
    report: pb.Report


def see_servers(catalog: Catalog, registry: ServerRegistry) -> list[ServerSeen]:
    return [
        ServerSeen(
            views.server_info(catalog, heartbeat), _state_of(catalog, heartbeat), heartbeat.report or pb.Report()
        )
        for heartbeat in sorted(registry.heartbeats.values(), key=lambda heartbeat: heartbeat.address)
    ]


def describe_server(server: ServerSeen) -> dict[str, Any]:
    info, is_known = server.info, server.state not in ("starting", "silent")
    return {
        "address": info.address,
        "state": server.state,
        "refuses_writes": is_known and bool(server.report.write_refusal),
        "pid": info.pid or None,
        "tablets": info.tablets,
        "bytes": info.bytes,
        "reads": info.reads_per_second if is_known else None,
        "writes": info.writes_per_second if is_known else None,
        "log_bytes": info.log_bytes,
    }


def _state_of(catalog: Catalog, heartbeat: Heartbeat) -> str:
    if heartbeat.leaving and not heartbeat.is_overdue:
        return "leaving"
    if heartbeat.is_overdue or (heartbeat.report and not heartbeat.answers):
        return "silent"
    if not heartbeat.report:
        return "starting"
    return "drained" if heartbeat.address in catalog.cluster.drained else "serving"
