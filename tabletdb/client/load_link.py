"""What a load does in the background: it renews its lease, and uploads files."""

import asyncio

from tabletdb.client.session import Session
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import TabletDBError
from tabletdb.rpc.load import upload
from tabletdb.rpc.retry import PASSING

_UPLOADS_IN_FLIGHT = 3
_RENEWALS_PER_LEASE = 4


class LoadLink:
    """Runs on its router's loop."""

    def __init__(self, session: Session, load: pb.LoadRequest) -> None:
        self.router = session.loop_router
        self._session = session
        self._load = load
        self._in_flight: dict[asyncio.Task[str], int] = {}
        self._uploads: list[asyncio.Task[str]] = []
        self._renewal: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._is_stopped = False
        self.uploaded_bytes = 0
        # Why the lease can no longer be renewed.
        self.lost: TabletDBError | None = None

    async def keep_alive(self, lease_seconds: float) -> None:
        """A lease of unknown length, 0, is renewed at once."""
        # A timer rather than a sleeping task, which closing the client would have to wait for.
        if not self._is_stopped:
            loop = asyncio.get_running_loop()
            self._renewal = loop.call_later(lease_seconds / _RENEWALS_PER_LEASE, self._start_renewal)

    async def submit(self, request: pb.UploadRequest, first_row: bytes, size: int) -> None:
        task = self._session.spawn(upload(self.router, request, first_row, self._session.timeout))
        self._in_flight[task] = size
        self._uploads.append(task)
        await self._make_room(_UPLOADS_IN_FLIGHT - 1)

    async def names(self) -> list[str]:
        """Of the files submitted since the last call, once all are uploaded."""
        await self._make_room(0)
        uploads, self._uploads = self._uploads, []
        return [task.result() for task in uploads]

    def let_lapse(self) -> None:
        """From any thread."""
        self._is_stopped = True

    async def stop(self) -> None:
        self._is_stopped = True
        for pending in (self._renewal, *self._in_flight):
            if pending:
                pending.cancel()

    async def _make_room(self, at_most: int) -> None:
        while True:
            for task in [task for task in self._in_flight if task.done()]:
                task.result()
                self.uploaded_bytes += self._in_flight.pop(task)
            if len(self._in_flight) <= at_most:
                return
            await asyncio.wait(self._in_flight, return_when=asyncio.FIRST_COMPLETED)

    def _start_renewal(self) -> None:
        if not self._is_stopped and not self._session.closed:
            self._renewal = self._session.spawn(self._renew())

    async def _renew(self) -> None:
        while not self._is_stopped:
            try:
                renewed = await self.router.admin("RenewLoad", self._load, self._session.timeout)
            except PASSING:
                await self.router.network.sleep(0.1)
            except TabletDBError as error:
                self.lost = error
                return
            else:
                await self.keep_alive(renewed.lease_seconds)
                return
