"""The calls that tie a table to its replicas in other clusters, and what they report."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal, Self

from tabletdb.client.connection import LONG_WORK_SECONDS, Connection, parse_addresses
from tabletdb.client.peer import peer_credentials
from tabletdb.client.values import from_micros
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import DeadlineExceeded, InvalidArgument, OutcomeUnknown, Unavailable
from tabletdb.protocol.names import TableName
from tabletdb.rpc.credentials import is_loopback

Direction = Literal["to", "from", "both"]
State = Literal["copying", "live", "needs_copy", "promoted"]

_DIRECTIONS: dict[int, Direction] = {pb.LinkInfo.TO: "to", pb.LinkInfo.FROM: "from", pb.LinkInfo.BOTH: "both"}
_STATES: dict[int, State] = {
    pb.LinkInfo.COPYING: "copying",
    pb.LinkInfo.LIVE: "live",
    pb.LinkInfo.NEEDS_COPY: "needs_copy",
    pb.LinkInfo.PROMOTED: "promoted",
}
# A server holds each call for a few seconds while the copy goes on, and longer while it tries a silent peer's servers.
_HELD_SECONDS = 30.0


@dataclass(frozen=True)
class PeerInfo:
    table: str
    address: str
    direction: Direction
    state: State
    # None while it is unknown, and once nothing more passes.
    lag: timedelta | None
    last_error: str | None
    # This site has all the peer's writes up to then. None if it takes none, or has not heard yet.
    complete_through: datetime | None
    # The table was copied from this peer.
    is_source: bool
    tablets: int
    copied_tablets: int

    @classmethod
    def of(cls, link: pb.LinkInfo) -> Self:
        return cls(
            table=TableName.parse(link.table).id,
            address=link.address,
            direction=_DIRECTIONS[link.direction],
            state=_STATES[link.state],
            lag=timedelta(seconds=link.lag_seconds) if link.HasField("lag_seconds") else None,
            last_error=link.error or None,
            complete_through=from_micros(link.complete_us) if link.complete_us else None,
            is_source=link.is_source,
            tablets=link.tablets,
            copied_tablets=link.copied_tablets,
        )


@dataclass(frozen=True)
class Replicated:
    """What became of an earlier replica at the peer: `undrop_table` has it there, or it was given this name."""

    dropped_old_replica: bool
    old_replica: str | None


class ReplicationCalls(Connection):
    async def replicate(
        self,
        table: str,
        address: str | Iterable[str],
        two_way: bool = False,
        backlog: timedelta | None = None,
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        *,
        progress: Callable[[PeerInfo], None] | None = None,
    ) -> Replicated:
        """Make the table in the cluster at `address`, whose `token` and `ca` these are, and keep it up to date.

        Returns once the first copy is done. The peer may fall behind by `backlog`, or a day, before it needs another.
        """
        peer = peer_credentials(token, ca)
        addresses = parse_addresses(address or "")
        # The peer's token goes by way of our own server.
        for server in self._session.router.locator.servers:
            replace(self._session.credentials, token=peer.token).check_safe_for(server)
        request = pb.ReplicateRequest(
            table=self._table_name(table),
            address=",".join(addresses),
            token=peer.token,
            ca=peer.ca,
            two_way=two_way,
            backlog_us=_backlog_micros(backlog),
            own_address=_name_for_peer(self._session.addresses, addresses),
        )
        made = await self._admin("Replicate", request, LONG_WORK_SECONDS)
        if not made.is_ready:
            request.link = made.link
            await self._wait_for_copy(request, progress)
        return Replicated(made.dropped_old_replica, made.old_replica.rpartition("/")[2] or None)

    async def stop_replicating(self, table: str, address: str | Iterable[str]) -> str | None:
        """Both sites keep their tables. Returns why the peer could not be told, if it could not."""
        peer = ",".join(parse_addresses(address or ""))
        request = pb.StopReplicatingRequest(table=self._table_name(table), address=peer)
        return (await self._admin("StopReplicating", request, LONG_WORK_SECONDS)).untold or None

    async def promote(self, table: str) -> datetime | None:
        """Make a replica its own home. It has all its old source's writes up to the time returned, if it ever heard."""
        promoted = await self._admin("Promote", pb.TableRequest(table=self._table_name(table)), LONG_WORK_SECONDS)
        return from_micros(promoted.complete_us) if promoted.complete_us else None

    async def replication(self, table: str | None = None) -> list[PeerInfo]:
        """The peers of one table, or of all."""
        request = pb.ListLinksRequest(prefix=self._prefix())
        if table is not None:
            request = pb.ListLinksRequest(table=self._table_name(table))
        return [PeerInfo.of(link) for link in (await self._admin("ListLinks", request)).links]

    async def _wait_for_copy(self, request: pb.ReplicateRequest, progress: Callable[[PeerInfo], None] | None) -> None:
        """A copy may take any time, but may keep failing only for the client's timeout."""
        clock, timeout = self._session.router.clock, self._session.timeout
        last_well, copied = clock.monotonic(), 0
        try:
            while True:
                links = (await self._admin("ListLinks", pb.ListLinksRequest(table=request.table))).links
                # Of a link that has broken or gone, the next call tells why.
                for peer in (PeerInfo.of(link) for link in links if link.link == request.link):
                    if progress:
                        progress(peer)
                    if not peer.last_error or peer.copied_tablets > copied or peer.state == "needs_copy":
                        last_well, copied = clock.monotonic(), max(copied, peer.copied_tablets)
                    elif clock.monotonic() - last_well >= timeout:
                        raise DeadlineExceeded(f"it has been failing for {timeout:g} s: {peer.last_error}")
                if (await self._admin("Replicate", request, _HELD_SECONDS)).is_ready:
                    return
        except (DeadlineExceeded, OutcomeUnknown, Unavailable) as error:
            # Waiting writes nothing, so nothing is in doubt.
            cause = str(error).removeprefix("the write may or may not have been applied: ")
            raise DeadlineExceeded(
                f"the copy of table {TableName.parse(request.table).id} to {request.address} is not done: {cause}. "
                "The servers go on trying: `replication` shows how far they are, and `replicate` waits again"
            ) from error


def _backlog_micros(backlog: timedelta | None) -> int:
    if backlog is None:
        return 0
    if not isinstance(backlog, timedelta) or backlog <= timedelta(0) or backlog > timedelta(days=36_500):
        raise InvalidArgument(f"backlog must be a timedelta above zero and up to 36,500 days, not {backlog!r}")
    return backlog // timedelta(microseconds=1)


def _name_for_peer(own: list[str], peer: list[str]) -> str:
    """On another host "localhost" would mislead, so the server is left to give its own address."""

    def is_local(addresses: list[str]) -> bool:
        return any(is_loopback(address.rpartition(":")[0]) for address in addresses)

    return "" if is_local(own) and not is_local(peer) else ",".join(own)
