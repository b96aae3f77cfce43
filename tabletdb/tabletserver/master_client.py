"""A tablet server's calls to whichever master last spoke to it."""

import asyncio
import logging
import math
from typing import Any

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import DeadlineExceeded, NotServed, Refused, TabletDBError, Unavailable
from tabletdb.protocol.tasks import Signal, run_together
from tabletdb.rpc.methods import Network

_COMMIT_TIMEOUT_SECONDS = 10.0
_RETRY_SECONDS = 0.1
_logger = logging.getLogger(__name__)


class MasterClient:
    def __init__(self, server: str, network: Network, clock: Clock) -> None:
        self.committed_at = -math.inf
        self._server = server
        self._network = network
        self._clock = clock
        self._address = ""
        self._generation = 0
        self._heard_at = -math.inf
        self._replaced = Signal()
        self._waiting: list[tuple[pb.TabletCommit, asyncio.Future[None]]] = []
        self._added = Signal()

    @property
    def silent_seconds(self) -> float:
        return self._clock.monotonic() - self._heard_at

    def heard(self, address: str, generation: int) -> None:
        self._heard_at = self._clock.monotonic()
        if generation != self._generation:
            self._address, self._generation = address, generation
            self._replaced.notify()

    async def ask(self, method: str, request: Any, timeout: float) -> Any:
        """Make a call that is safe to repeat, holding it through a takeover."""
        deadline = self._clock.monotonic() + timeout
        while (remaining := deadline - self._clock.monotonic()) > 0:
            try:
                return await self.ask_once(method, request, remaining)
            except (NotServed, Unavailable) as error:
                if hasattr(request, "resent") and not isinstance(error, NotServed | Refused):
                    request.resent = True
                await self._replaced.wait(min(_RETRY_SECONDS, remaining))
        raise DeadlineExceeded(
            f"no master answered within {timeout:.0f} s; the call may or may not have been carried out"
        )

    async def ask_once(self, method: str, request: Any, timeout: float) -> Any:
        if not self._address:
            raise NotServed("no master has spoken to this server yet")
        generation = self._generation

        async def until_replaced() -> None:
            await self._replaced.until(lambda: self._generation != generation)
            raise Unavailable("the master was replaced")

        return await run_together(self._network.request(self._address, method, request, timeout), until_replaced())

    async def commit(self, tablet_commit: pb.TabletCommit) -> None:
        """Return once the master has committed it. If it never will, the next assignment ends the caller."""
        committed = asyncio.get_running_loop().create_future()
        self._waiting.append((tablet_commit, committed))
        self._added.notify()
        await committed
        self.committed_at = self._clock.monotonic()

    async def send_commits(self) -> None:
        while True:
            await self._added.until(lambda: self._waiting)
            batch, self._waiting = [entry for entry in self._waiting if not entry[1].done()], []
            request = pb.CommitRequest(
                server=self._server, tablet_commits=[tablet_commit for tablet_commit, _ in batch]
            )
            try:
                answers = (await self.ask_once("Commit", request, _COMMIT_TIMEOUT_SECONDS)).committed
            except TabletDBError as error:
                _logger.debug("could not commit: %s", error)
                answers = [False] * len(batch)
            for (_, committed), answer in zip(batch, answers, strict=True):
                if answer and not committed.done():
                    committed.set_result(None)
            if unanswered := [entry for entry in batch if not entry[1].done()]:
                self._waiting += unanswered
                if not any(answers):
                    await self._replaced.wait(_RETRY_SECONDS)
