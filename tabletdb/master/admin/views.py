"""What the master tells clients and operators about the cluster."""

import json
from itertools import pairwise

from google.protobuf.json_format import MessageToDict

from tabletdb.master.assignment import capacity
from tabletdb.master.metadata.catalog import Catalog, Record, is_loaded, row_key
from tabletdb.master.servers.heartbeat import Heartbeat
from tabletdb.master.servers.registry import ServerRegistry
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.names import TableName
from tabletdb.protocol.text import brief, show


def location(registry: ServerRegistry, tablet: pb.Tablet) -> pb.Location:
    heartbeat, report = registry.heartbeats.get(tablet.owner), registry.report_of(tablet)
    return pb.Location(
        tablet=tablet.id,
        start=tablet.start,
        end=tablet.end,
        address=heartbeat.address if heartbeat and not heartbeat.closed else "",
        bytes=report.bytes if report else tablet.checkpoint.bytes,
        epoch=tablet.epoch,
    )


def tablet_infos(catalog: Catalog, registry: ServerRegistry, table: int) -> pb.TabletInfos:
    lack_of_room = "" if table in catalog.snapshots else _lack_of_room(catalog, registry)
    return pb.TabletInfos(tablets=[tablet_info(registry, tablet, lack_of_room) for tablet in catalog.tablets_of(table)])


def _lack_of_room(catalog: Catalog, registry: ServerRegistry) -> str:
    room = capacity.room_for_tables(catalog, registry.limits())
    return f"every server is at its limit of tablets: {capacity.REMEDY}" if room and max(room.values()) <= 0 else ""


def tablet_info(registry: ServerRegistry, tablet: pb.Tablet, lack_of_room: str = "") -> pb.TabletInfo:
    where, report = location(registry, tablet), registry.report_of(tablet) or pb.TabletReport()
    if not where.address:
        state = "unassigned"
    elif tablet.HasField("plan"):
        state = "releasing"
    else:
        state = "serving" if is_loaded(tablet) else "failed" if report.error else "loading"
    is_current = bool(where.address) and not registry.heartbeats[tablet.owner].is_overdue
    return pb.TabletInfo(
        location=where,
        state=state,
        error=report.error if state == "failed" else "" if tablet.owner else lack_of_room,
        reads_per_second=report.reads_per_second if is_current else 0,
        writes_per_second=report.writes_per_second if is_current else 0,
        events=tablet.events,
        pinned_until_us=tablet.pinned_until_us,
        history_bytes=report.history_bytes if report.serving else tablet.checkpoint.history.bytes,
    )


def server_info(catalog: Catalog, heartbeat: Heartbeat) -> pb.ServerInfo:
    report = heartbeat.report or pb.Report()
    current = [] if heartbeat.is_overdue else list(report.tablets)
    return pb.ServerInfo(
        id=heartbeat.id,
        address=heartbeat.address,
        pid=report.pid,
        tablets=catalog.count_owned_by(heartbeat.id),
        bytes=sum(tablet.bytes for tablet in report.tablets),
        reads_per_second=sum(tablet.reads_per_second for tablet in current),
        writes_per_second=sum(tablet.writes_per_second for tablet in current),
        drained=heartbeat.address in catalog.cluster.drained,
        log_bytes=report.log_bytes,
    )


def metadata_rows(catalog: Catalog) -> pb.Resources:
    """Tokens and links' secrets are left out, and so are uploaded files and the resources kept for others."""
    records: list[Record] = [catalog.cluster, *catalog.servers.values(), *catalog.tables.values()]
    records += [*catalog.tablets.values(), *catalog.loads.values()]
    rows = sorted((row_key(record).decode(), _as_json(record)) for record in records)
    return pb.Resources(resources=[pb.Resource(name=name, value=value) for name, value in rows])


def layout_problems(catalog: Catalog, registry: ServerRegistry) -> dict[int, str]:
    """By table or tablet id: gaps, overlaps, tablets not served, and servers that serve what is not theirs."""
    problems, lack_of_room = {}, _lack_of_room(catalog, registry)
    for table in catalog.tables.values():
        name, tablets = TableName.parse(table.name), catalog.tablets_of(table.id)
        if not tablets or tablets[0].start or tablets[-1].end:
            problems[table.id] = f"the tablets of {name.id} do not reach both ends of its key space"
        for lower, upper in pairwise(tablets):
            if not lower.end or lower.end != upper.start:
                problems[table.id] = f"the tablets of {name.id} have a gap or overlap at {brief(upper.start)}"
        for tablet in tablets:
            report = registry.report_of(tablet)
            if not (report and report.serving and registry.heartbeats[tablet.owner].answers) and not name.is_snapshot:
                error = report.error if report else "" if tablet.owner else lack_of_room
                reason = f": {error}" if error else ""
                problems[tablet.id] = f"tablet {tablet.id} of {name.id} at {brief(tablet.start)} is not served{reason}"
    for heartbeat in registry.answering():
        for report in heartbeat.report.tablets if heartbeat.report else ():
            tablet = catalog.tablets.get(report.id, pb.Tablet())
            if report.serving and (tablet.owner, tablet.epoch) != (heartbeat.id, report.epoch):
                problems[report.id] = f"{heartbeat.address} serves tablet {report.id}, which is not assigned to it"
    return problems


def _as_json(record: Record) -> bytes:
    fields = MessageToDict(record, preserving_proto_field_name=True)
    for noise in ("request_ids", "drop_request_ids"):
        fields.pop(noise, None)
    if isinstance(record, pb.Tablet):
        fields |= {"start": show(record.start), "end": show(record.end)}
    return json.dumps(fields, ensure_ascii=False).encode()
