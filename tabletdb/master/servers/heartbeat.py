"""The master's heartbeat with one tablet server: its assignment goes out, and its report comes back."""

import asyncio
import math
import sys
from collections.abc import Callable

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Refused, TabletDBError, Unavailable
from tabletdb.protocol.steady_clock import SteadyClock
from tabletdb.protocol.tasks import Signal, run_together, wait_for_event
from tabletdb.rpc.methods import Network
from tabletdb.storage.fencing import LEASE_SECONDS

_CALL_SECONDS = 1.0
_RETRY_SECONDS = 0.05
_MAINTAIN_SECONDS = 24 * 3600.0


class Heartbeat:
    def __init__(
        self, server: pb.Server, network: Network, clock: SteadyClock, reported: Signal, patience: float
    ) -> None:
        """`patience` is how many seconds of silence the server is allowed."""
        self.id = server.id
        self.address = server.address
        self.report: pb.Report | None = None
        self.answered_at = self.failing_since = 0.0
        # Summed over failed calls, so that a pause of the master's own does not count.
        self.silent_seconds = 0.0
        self.refused = False
        # Since when every report has shown it in touch with the store.
        self.leased_since = math.inf
        self.closed = False
        # The assignment versions that it should have, and has.
        self.wanted_version = 1
        self.version = 0
        self.peers_version = 0
        # When the first call since its last answer began.
        self._asked_at = math.inf
        self._network = network
        self._clock = clock
        self._reported = reported
        self._patience = patience
        self._tablets: dict[int, pb.TabletReport] | None = None
        self._outdated = asyncio.Event()
        self._closing = asyncio.Event()

    @property
    def answers(self) -> bool:
        return self.report is not None and not (self.closed or self.refused) and self.silent_seconds < 2 * _CALL_SECONDS

    @property
    def is_overdue(self) -> bool:
        """Its last report is too old to show. Nothing is decided by this, since the pause may be our own."""
        return self._clock.monotonic() - self._asked_at > 2 * _CALL_SECONDS

    @property
    def leaving(self) -> bool:
        return self.report is not None and self.report.leaving

    @property
    def tablet_limit(self) -> int:
        return self.report.tablet_limit if self.report and self.report.HasField("tablet_limit") else sys.maxsize

    @property
    def load_failure_age_seconds(self) -> float:
        """Infinite unless its latest loads have failed for a local reason."""
        if self.report and self.report.HasField("load_failure_age_seconds"):
            return self.report.load_failure_age_seconds
        return math.inf

    def tablet_report(self, tablet: pb.Tablet) -> pb.TabletReport | None:
        if self._tablets is None:
            self._tablets = {report.id: report for report in self.report.tablets} if self.report else {}
        report = self._tablets.get(tablet.id)
        return report if report and report.epoch == tablet.epoch else None

    def outdate(self, version: int) -> None:
        self.wanted_version = version
        self.call_now()

    def call_now(self) -> None:
        self._outdated.set()

    def close(self) -> None:
        self.closed = True
        self._closing.set()

    async def run(
        self,
        assignment_for: Callable[["Heartbeat"], pb.Assignment],
        interval: Callable[[], float],
        verdict: Callable[["Heartbeat"], str | None],
    ) -> str:
        """Returns, with the reason, once the server is to be fenced."""
        while True:
            self._outdated.clear()
            assignment, begun = assignment_for(self), self._clock.monotonic()
            self._asked_at = min(self._asked_at, begun)
            # A slow answer is not silence. And one failed call, which may span our own pause, is never enough.
            timeout = max(self._patience - self.silent_seconds - _CALL_SECONDS, min(_CALL_SECONDS, self._patience / 2))
            try:
                report = await self._network.request(self.address, "Assign", assignment, timeout)
            except TabletDBError as error:
                self.failing_since = self.failing_since if self.silent_seconds else begun
                self.silent_seconds += min(self._clock.monotonic() - begun, timeout) + _RETRY_SECONDS
                self.refused = isinstance(error, Refused)
                if reason := verdict(self):
                    return f"{reason} ({error})"
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if report.another_server:
                return "another server has started at its address"
            if report.clock.has_lasted:
                self._clock.compare(report.clock, "a tablet server's")
            self.report, self._tablets, self._asked_at = report, None, math.inf
            self.answered_at, self.silent_seconds, self.refused = begun, 0.0, False
            self.version = report.version if report.generation == assignment.generation else 0
            if assignment.peers:
                self.peers_version = assignment.version
            self.leased_since = min(self.leased_since, begun) if report.lease_age_seconds < LEASE_SECONDS else math.inf
            if report.lease_age_seconds > self._patience and (reason := verdict(self)):
                return reason
            self._reported.notify()
            await wait_for_event(self._outdated, interval())

    async def tell_peer(self, request: pb.LinkRequest, timeout: float) -> None:
        await self._network.request(self.address, "TellPeer", request, timeout)

    async def maintain(self, request: pb.MaintainRequest) -> pb.MaintainResponse:
        async def until_closed() -> None:
            await self._closing.wait()
            raise Unavailable(f"the server at {self.address} was lost")

        call = self._network.request(self.address, "Maintain", request, _MAINTAIN_SECONDS)
        response: pb.MaintainResponse = await run_together(call, until_closed())
        return response
