"""A tablet server, as its HTTP port shows it."""

import math
from collections.abc import Iterator, Mapping

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from tabletdb.monitoring.metrics import counter, gauge, histogram, labelled
from tabletdb.monitoring.site import Page
from tabletdb.protocol import measures
from tabletdb.protocol.access import Rights
from tabletdb.protocol.measures import totals
from tabletdb.rpc.server import Server
from tabletdb.tabletserver.server import TabletServer
from tabletdb.tabletserver.tablets.lifecycle import TabletLifecycle
from tabletdb.tabletserver.tablets.states import State


class ServerWatch:
    def __init__(self, server: TabletServer, frontend: Server) -> None:
        self.keyring = server.keyring
        self.pages: Mapping[str, Page] = {}
        self._server = server
        self._frontend = frontend

    @property
    def knows_tokens(self) -> bool:
        """They come with its first assignment."""
        return math.isfinite(self._server.master.silent_seconds)

    def readiness(self) -> tuple[bool, str]:
        """It serves on without a master, so losing one leaves it ready."""
        if self._server.leaving:
            return False, "shutting down"
        return (True, "serving") if self.knows_tokens else (False, "waiting for a master")

    def metrics(self, rights: Rights) -> Iterator[Metric]:
        server = self._server
        states = dict.fromkeys(["serving", "loading", "releasing", "failed"], 0)
        for lifecycle in server.lifecycles.values():
            states[_state_of(lifecycle)] += 1
        yield labelled(GaugeMetricFamily, "server_tablets", "Tablets assigned to this server.", "state", states)
        yield counter("read_rows", "Rows returned by reads.", totals.read_rows)
        yield counter("read_bytes", "Bytes of rows returned by reads.", totals.read_bytes)
        yield counter("written_rows", "Rows written or deleted.", totals.written_rows)
        yield counter("written_bytes", "Bytes of edits given to the commit log.", totals.written_bytes)
        yield gauge("log_bytes", "Commit log that a recovery would have to read.", server.log_bytes)
        yield gauge("memtable_bytes", "Writes that are not yet in table files.", server.memtable_bytes)
        yield gauge("requests_in_progress", "Requests begun and not yet answered.", self._frontend.open_calls)
        yield gauge("connections", "Open gRPC connections.", len(self._frontend.connections))
        yield gauge("master_silence_seconds", "Time since a master was heard.", server.master.silent_seconds)
        yield histogram("write_stall_seconds", "Waits of writes for memory or the log.", measures.stall_seconds)
        yield labelled(CounterMetricFamily, "refusals", "Calls turned away.", "reason", measures.refusals)


def _state_of(lifecycle: TabletLifecycle) -> str:
    if lifecycle.state is State.ENDED or lifecycle.record.HasField("plan"):
        return "releasing"
    return "serving" if lifecycle.serving else "failed" if lifecycle.error else "loading"
