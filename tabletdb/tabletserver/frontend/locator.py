"""Answers where a table's tablets are: from the master, or from the peers while there is none."""

import asyncio
import contextlib

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import DeadlineExceeded, NotServed, TabletDBError, Unavailable
from tabletdb.protocol.names import METADATA_TABLET, TableName
from tabletdb.protocol.schema import metadata_table
from tabletdb.rpc.keyspace import asked_for
from tabletdb.rpc.methods import Network
from tabletdb.tabletserver.master_client import MasterClient

_ATTEMPT_SECONDS = 1.0
_MASTER_SILENCE_SECONDS = 3.0


class Locator:
    def __init__(self, address: str, master: MasterClient, network: Network, clock: Clock) -> None:
        self.peers = [address]
        self._address = address
        self._master = master
        self._network = network
        self._clock = clock

    async def locate(self, request: pb.LocateRequest, timeout: float) -> pb.Locations:
        name = TableName.parse(request.table)
        if name.is_metadata:
            here = pb.Location(tablet=METADATA_TABLET, address=self._address)
            return pb.Locations(table=metadata_table(request.table), tablets=[here], servers=self.peers)
        deadline = self._clock.monotonic() + timeout
        while True:
            if self._master.silent_seconds < _MASTER_SILENCE_SECONDS:
                with contextlib.suppress(NotServed, Unavailable, DeadlineExceeded):
                    found: pb.Locations = await self._master.ask_once("Find", request, _ATTEMPT_SECONDS)
                    return found
            answers = await asyncio.gather(*(self._ask_peer(peer, request) for peer in self.peers))
            if held := [answer for answer in answers if answer.tablets]:
                return _combine(held, request, self.peers)
            if self._clock.monotonic() > deadline - 0.2:
                raise Unavailable(f"no master answers, and no tablet server that does holds table {name.id}")
            await asyncio.sleep(0.05)

    async def _ask_peer(self, peer: str, request: pb.LocateRequest) -> pb.Locations:
        try:
            held: pb.Locations = await self._network.request(peer, "Held", request, _ATTEMPT_SECONDS / 2)
        except TabletDBError:
            return pb.Locations()
        return held


def _combine(answers: list[pb.Locations], request: pb.LocateRequest, peers: list[str]) -> pb.Locations:
    """Peers answer at different moments, so two tablets may overlap. The later one stands."""
    table = max((answer.table for answer in answers), key=lambda table: (table.id, table.version))
    held = [tablet for answer in answers if answer.table.id == table.id for tablet in answer.tablets]
    kept: list[pb.Location] = []
    for tablet in sorted(held, key=lambda tablet: tablet.start):
        if not kept or (kept[-1].end and kept[-1].end <= tablet.start):
            kept.append(tablet)
        elif (tablet.tablet, tablet.epoch) > (kept[-1].tablet, kept[-1].epoch):
            kept[-1] = tablet
    return pb.Locations(table=table, tablets=asked_for(kept, request), servers=peers)
