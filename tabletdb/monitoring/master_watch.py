"""A master, as its HTTP port shows it."""

import asyncio
import json
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from http import HTTPStatus
from importlib import resources

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from tabletdb.master.process import MasterProcess
from tabletdb.monitoring.cluster_snapshot import ClusterSnapshot, take_cluster_snapshot
from tabletdb.monitoring.events import describe_events
from tabletdb.monitoring.metrics import counter, gauge, labelled
from tabletdb.monitoring.peers import peer_metrics
from tabletdb.monitoring.port import Request, Response
from tabletdb.monitoring.problems import STANDBY, Facts, describe_problems, find_problems
from tabletdb.monitoring.servers import SERVER_STATES, see_servers
from tabletdb.monitoring.site import Page, rendered
from tabletdb.monitoring.status import Json, describe, labels_of
from tabletdb.protocol import measures
from tabletdb.protocol.access import Rights
from tabletdb.protocol.clock import Clock

_SURVEY_SECONDS = 3.0
_TABLET_STATES = ("serving", "loading", "releasing", "unassigned", "failed", "silent", "dormant")
_logger = logging.getLogger(__name__)


class MasterWatch:
    def __init__(self, process: MasterProcess, address: str, clock: Clock) -> None:
        self.keyring = process.keyring
        self.pages: Mapping[str, Page] = {
            "/": _file("index.html", "text/html"),
            "/status.css": _file("status.css", "text/css"),
            "/tables.css": _file("tables.css", "text/css"),
            **{f"/page/{name}": _file(f"page/{name}", "text/javascript") for name in _script_names()},
            "/status.json": self._status,
        }
        self._process = process
        self._address = address
        self._clock = clock
        self._cluster_snapshot = ClusterSnapshot()
        self._stood_by_at = clock.monotonic()
        self._events_for: object = None
        self._events: Json = {}

    @property
    def knows_tokens(self) -> bool:
        """They are in METADATA, which only the leader reads."""
        return self._process.master is not None

    def readiness(self) -> tuple[bool, str]:
        return True, "leading" if self._process.master else "standing by"

    async def run(self) -> None:
        while True:
            if not (master := self._process.master):
                self._cluster_snapshot = ClusterSnapshot()
                self._stood_by_at = self._clock.monotonic()
                await asyncio.sleep(0.2)
                continue
            try:
                self._cluster_snapshot = await take_cluster_snapshot(
                    master.catalog, master.registry, master.links.infos_of, self._cluster_snapshot, self._clock.now_us()
                )
            except Exception:
                # Being unable to show the cluster is no reason to stop running it.
                _logger.exception("could not survey the cluster")
            # Less often in a very large cluster, to keep to a few hundredths of the loop's time.
            await asyncio.sleep(max(_SURVEY_SECONDS, len(master.catalog.tablets) / 1000))

    async def _status(self, request: Request) -> Response:
        master, survey, now_us = self._process.master, self._cluster_snapshot, self._clock.now_us()
        heading = {"master": self._address, "leading": master is not None, "now": now_us // 1000}
        facts, losses = None, []
        if master:
            survey = replace(survey, servers=see_servers(master.catalog, master.registry))
            facts = Facts(now_us, self._clock.monotonic() - self._stood_by_at, master.registry.loss_ages(), survey)
            losses = list(master.catalog.cluster.losses)

        def encode() -> bytes:
            labels = labels_of(survey)
            # Every open page asks each second, and this walks every tablet's events.
            if self._events_for != (basis := (survey.times_us[:1], losses)):
                self._events_for, self._events = basis, describe_events(survey.tables.values(), losses, labels)
            problems = describe_problems(find_problems(facts, labels) if facts else [STANDBY])
            status = heading | problems | self._events | describe(survey, request.query)
            # Piece by piece, since json.dumps would hold the GIL throughout.
            return "".join(json.JSONEncoder(separators=(",", ":")).iterencode(status)).encode()

        return await rendered(encode, "application/json")

    def metrics(self, rights: Rights) -> Iterator[Metric]:
        leads, cluster_snapshot = self._process.master is not None, self._cluster_snapshot
        yield gauge("master_leading", "1 on the master that leads, 0 on a standby.", leads)
        yield counter("fenced_servers", "Tablet servers fenced while they had tablets.", measures.totals.fenced_servers)
        yield labelled(CounterMetricFamily, "tablet_events", "What befell tablets.", "kind", measures.tablet_events)
        if leads and cluster_snapshot.times_us:
            server_states = Counter(server.state for server in cluster_snapshot.servers)
            servers = {state: server_states[state] for state in SERVER_STATES}
            tablets = {state: cluster_snapshot.tablet_states[state] for state in _TABLET_STATES}
            yield labelled(GaugeMetricFamily, "servers", "The cluster's tablet servers.", "state", servers)
            yield labelled(GaugeMetricFamily, "tablets", "The cluster's tablets.", "state", tablets)
            yield gauge("tables", "The cluster's tables and snapshots.", len(cluster_snapshot.tables))
            history_bytes = sum(table.history_bytes or 0 for table in cluster_snapshot.tables.values())
            yield gauge("history_bytes", "The tables' histories of changes, as stored.", history_bytes)
            yield from peer_metrics(cluster_snapshot.links, rights)


def _script_names() -> list[str]:
    folder = resources.files("tabletdb.monitoring").joinpath("page")
    return [file.name for file in folder.iterdir() if file.name.endswith(".js")]


def _file(name: str, content_type: str) -> Page:
    body = resources.files("tabletdb.monitoring").joinpath(name).read_bytes()

    async def page(_: Request) -> Response:
        return Response(HTTPStatus.OK, body, {"Content-Type": f"{content_type}; charset=utf-8"})

    return page
