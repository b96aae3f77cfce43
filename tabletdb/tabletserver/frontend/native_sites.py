"""Our own service Sites. A tablet server makes a link, so that a peer counts as reachable only if servers reach it.

The replica is made first, and the source's end of the link last. A replica whose source never got that far is replaced
by the next attempt, so no secret has to outlast a call but those that the two masters keep.
"""

import asyncio
import contextlib
import copy
import uuid
from collections.abc import AsyncIterator, Sequence
from typing import Any

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import digest_of
from tabletdb.protocol.errors import (
    AlreadyExists,
    DeadlineExceeded,
    FailedPrecondition,
    NotFound,
    PermissionDenied,
    TabletDBError,
)
from tabletdb.protocol.names import TableName
from tabletdb.protocol.replication import Role
from tabletdb.rpc.credentials import is_loopback
from tabletdb.rpc.methods import time_to_answer
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.frontend.dispatcher import rpc
from tabletdb.tabletserver.frontend.link_plan import LinkPlan, link_to, origin_of, plan_link
from tabletdb.tabletserver.frontend.peer_site import PeerSite, Unreachable, addresses_in, credentials_from
from tabletdb.tabletserver.frontend.rights import admin_of_all
from tabletdb.tabletserver.server import TabletServer

_DEFAULT_BACKLOG_US = 24 * 3600 * 1_000_000
_STEP_SECONDS = 120.0
_PROBE_SECONDS = 3.0
_TELL_SECONDS = 3.0
_RIVALS = 3


class NativeSites:
    def __init__(self, server: TabletServer) -> None:
        self._server = server

    @rpc(pb.ReplicateRequest, pb.ReplicateResponse, admin_of_all)
    async def replicate(self, request: pb.ReplicateRequest, call: ServerCall) -> pb.ReplicateResponse:
        if TableName.parse(request.table).is_metadata:
            raise FailedPrecondition("METADATA is each cluster's own, and cannot be replicated")
        async with _within(call), self._dial(request.address, addresses_in(request.address), request) as peer:
            if request.link:
                return pb.ReplicateResponse(link=request.link, is_ready=await self._await_copy(peer, request))
            for _ in range(_RIVALS):
                # Another call changed one of the sites between two steps.
                with contextlib.suppress(AlreadyExists):
                    return await self._link(peer, request)
            return await self._link(peer, request)

    @rpc(pb.StopReplicatingRequest, pb.StopReplicatingResponse, admin_of_all)
    async def stop_replicating(self, request: pb.StopReplicatingRequest, call: ServerCall) -> Any:
        response = pb.StopReplicatingResponse()
        async with _within(call):
            table = await self._ask_master("GetTable", pb.TableRequest(table=request.table))
            if link := link_to(table, addresses_in(request.address)):
                try:
                    await self._tell(link, link.broken)  # First, since the secret goes with the link.
                except TabletDBError as error:
                    response.untold = str(error)
                await self._ask_master("RemoveLink", pb.LinkRequest(table=table.name, link=link.id))
            elif not request.resent:
                known = "; ".join(link.address for link in table.replication.links) or "none"
                name = TableName.parse(table.name).id
                raise NotFound(f"table {name} has no link with {request.address[:200]} (it has: {known})")
        return response

    @rpc(pb.LinkRequest, pb.Empty, admin_of_all)
    async def tell_peer(self, request: pb.LinkRequest, call: ServerCall) -> pb.Empty:
        async with _within(call):
            table = await self._ask_master("GetTable", pb.TableRequest(table=request.table))
            if link := Role(table).links.get(request.link):
                # A peer that no longer knows the token has no working link either.
                with contextlib.suppress(PermissionDenied):
                    await self._tell(link, request.reason)
        return pb.Empty()

    @rpc(pb.ProbeSiteRequest, pb.Empty, admin_of_all)
    async def probe_site(self, request: pb.ProbeSiteRequest, _: ServerCall) -> pb.Empty:
        name = ",".join(request.servers)
        async with self._dial(name, addresses_in(name), pb.LinkSecret(ca=request.ca)) as source:
            # There is no token for it yet. Its certificate shows who refuses.
            with contextlib.suppress(PermissionDenied):
                if (
                    await source.ask("DescribeSite", pb.DescribeSiteRequest(), _PROBE_SECONDS)
                ).cluster != request.cluster:
                    raise FailedPrecondition(f"from there, {name} leads to another cluster")
        return pb.Empty()

    async def _link(self, peer: PeerSite, request: pb.ReplicateRequest) -> pb.ReplicateResponse:
        await self._ask_master("GetTable", pb.TableRequest(table=request.table))
        # In this order, so that a link which another call finishes meanwhile is not taken for a dead one.
        there: pb.Site = await peer.ask("DescribeSite", describe := pb.DescribeSiteRequest(table=request.table))
        here: pb.Site = await self._ask_master("DescribeSite", describe)
        plan = plan_link(here, there, request)
        await _check_reach(peer, there)
        link = pb.Link(
            id=plan.working.id if plan.working else uuid.uuid4().int % (1 << 64),
            table=request.table,
            address=",".join(addresses_in(request.address)),
            servers=there.servers,
            cluster=there.cluster,
            two_way=request.two_way,
        )
        backlog_us = request.backlog_us or (0 if plan.working else _DEFAULT_BACKLOG_US)
        add = pb.AddLinkRequest(table=here.table, link=link, backlog_us=backlog_us, replaces=[plan.ours, plan.theirs])
        add.secret.ca, add.is_known, add.only_check = request.ca, bool(plan.working), True
        await self._ask_master("AddLink", add)
        if not plan.working:
            await self._create_replica(peer, request, here, plan, add, is_secured=there.is_secured)
        elif link.two_way and backlog_us > there.table.history_us:
            await peer.ask(
                "AlterTable", pb.AlterTableRequest(table=request.table, history_us=backlog_us), _STEP_SECONDS
            )
        add.only_check = False
        await self._ask_master("AddLink", add)
        return pb.ReplicateResponse(
            link=link.id, dropped_old_replica=plan.drops_old_replica, old_replica=plan.old_replica
        )

    async def _create_replica(
        self,
        peer: PeerSite,
        request: pb.ReplicateRequest,
        here: pb.Site,
        plan: LinkPlan,
        add: pb.AddLinkRequest,
        *,
        is_secured: bool,
    ) -> None:
        """Gives `add` this site's halves of the link's tokens."""
        address = ",".join(addresses_in(request.own_address or self._server.address))
        source = Role(here.table).source
        link = pb.Link(id=add.link.id, table=request.table, cluster=here.cluster)
        link.address, link.servers[:], link.home = address, here.servers, source.home if source else address
        link.is_source, link.two_way = True, request.two_way
        table = copy.copy(here.table)
        table.history_us, table.replication.origin = add.backlog_us, origin_of(here)
        create = pb.CreateReplicaRequest(
            table=table, splits=here.splits, link=link, replaces=plan.theirs, old_replica=plan.old_replica
        )
        if is_secured:
            add.secret.token = _new_secret()
            create.token_sha256 = digest_of(add.secret.token)
        if request.two_way:
            await self._check_way_back(peer, request, here)
            create.secret.ca = self._server.ca or b""
            if not self._server.keyring.is_open:
                create.secret.token = _new_secret()
                add.token_sha256 = digest_of(create.secret.token)
        await peer.ask("CreateReplica", create, _STEP_SECONDS)

    async def _check_way_back(self, peer: PeerSite, request: pb.ReplicateRequest, here: pb.Site) -> None:
        is_near = all(is_loopback(address.rpartition(":")[0]) for address in addresses_in(request.address))
        if self._server.ca and not request.ca and not is_near:
            raise PermissionDenied(
                f"refusing to send a token to {peer.name} in plain text: "
                "to replicate both ways with a site that has TLS, it must have TLS too"
            )
        probe = pb.ProbeSiteRequest(servers=here.servers, ca=self._server.ca, cluster=here.cluster)
        try:
            await peer.ask("ProbeSite", probe, _STEP_SECONDS)
        except FailedPrecondition as error:
            raise FailedPrecondition(f"to replicate both ways, the peer must reach this site too; {error}") from None

    async def _await_copy(self, peer: PeerSite, request: pb.ReplicateRequest) -> bool:
        describe = pb.DescribeSiteRequest(table=request.table, link=request.link)
        here: pb.Site = await self._ask_master("DescribeSite", describe)
        _check_works(here, request, "here")
        try:
            there: pb.Site = await peer.ask("DescribeSite", describe)
        except Unreachable:
            await asyncio.sleep(0.5)
            return False  # The copy goes on when it is back, and ListLinks tells of the wait.
        _check_works(there, request, f"at {peer.name}")
        return here.is_ready and there.is_ready

    async def _tell(self, link: pb.Link, reason: str) -> None:
        """A follower has no secret, and its source finds out with its next shipment."""
        if secret := self._server.link_secrets.get(link.id):
            servers = list(dict.fromkeys([*addresses_in(link.address), *link.servers]))
            ended = pb.LinkRequest(table=link.table, link=link.id, reason=reason)
            try:
                async with asyncio.timeout(2 * _TELL_SECONDS), self._dial(link.address, servers, secret) as peer:
                    await peer.ask("EndLink", ended, _TELL_SECONDS)
            except TimeoutError:
                raise Unreachable(f"the site at {link.address} cannot be reached: it did not answer in time") from None

    async def _ask_master(self, method: str, request: Any) -> Any:
        return await self._server.master.ask(method, request, _STEP_SECONDS)

    @contextlib.asynccontextmanager
    async def _dial(
        self, name: str, servers: Sequence[str], secret: pb.LinkSecret | pb.ReplicateRequest
    ) -> AsyncIterator[PeerSite]:
        network = self._server.peer_network(credentials_from(secret.token, secret.ca))
        try:
            yield PeerSite(network, name, servers)
        finally:
            await network.close()


@contextlib.asynccontextmanager
async def _within(call: ServerCall) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(time_to_answer(call.remaining_seconds)):
            yield
    except TimeoutError:
        raise DeadlineExceeded("one of the two sites did not answer in time: run it again to carry on") from None


async def _check_reach(peer: PeerSite, there: pb.Site) -> None:
    """Rows go straight to the peer's servers, at the addresses by which it knows them."""
    remedy = "give its servers addresses that this site can reach, with --advertise"
    servers = addresses_in(",".join(there.servers))
    try:
        site = await peer.at(servers).ask("DescribeSite", pb.DescribeSiteRequest())
    except Unreachable as error:
        raise FailedPrecondition(f"{error}: {remedy}") from None
    if site.cluster != there.cluster:
        raise FailedPrecondition(f"the site at {peer.name} has a server at {servers[0]}, which is another's: {remedy}")


def _check_works(site: pb.Site, request: pb.ReplicateRequest, where: str) -> None:
    link = Role(site.table).links.get(request.link, pb.Link(broken="the link or its table has gone"))
    if link.broken:
        name = TableName.parse(request.table).id
        raise FailedPrecondition(f"the copy of table {name} has ended {where}, since {link.broken}: `replicate` again")


def _new_secret() -> str:
    # 244 bits from the system's random source.
    return f"tdb_{uuid.uuid4().hex}{uuid.uuid4().hex}"
