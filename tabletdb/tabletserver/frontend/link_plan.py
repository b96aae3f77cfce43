"""What `replicate` has to do, given what the two sites have: a pure decision."""

from typing import NamedTuple

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument
from tabletdb.protocol.names import TableName
from tabletdb.protocol.replication import Role

_LONGEST_STEM = 37


class LinkPlan(NamedTuple):
    # Our end of a link that works, which leaves nothing to be made.
    working: pb.Link | None = None
    # Or else the ids of the dead links that a new one replaces, at our site and at theirs; 0 for none.
    ours: int = 0
    theirs: int = 0
    # As in ReplicateResponse.
    drops_old_replica: bool = False
    old_replica: str = ""


def plan_link(here: pb.Site, there: pb.Site, request: pb.ReplicateRequest) -> LinkPlan:
    name, address = TableName.parse(request.table), request.address
    if here.cluster == there.cluster:
        raise InvalidArgument(f"{address} is this cluster's own address: `clone` copies a table within a cluster")
    ours = next((link for link in here.table.replication.links if link.cluster == there.cluster), pb.Link())
    if ours.is_source and not ours.is_promoted:
        raise FailedPrecondition(f"table {name.id} is itself a replica of the one at {address}")
    if not there.HasField("table"):
        return LinkPlan(ours=ours.id)
    theirs = Role(there.table).source
    if not theirs or (theirs.cluster, there.table.replication.origin) != (here.cluster, origin_of(here)):
        raise FailedPrecondition(
            f"the site at {address} has a different table named {name.id}: drop or rename it there first"
        )
    if ours.id == theirs.id and not (ours.broken or theirs.broken):
        if ours.two_way != request.two_way:
            raise FailedPrecondition(
                f"table {name.id} is already replicated {'both ways' if ours.two_way else 'one way'} to {address}: "
                "to change that, first end it with `replicate --stop`"
            )
        return LinkPlan(working=ours)
    plan = LinkPlan(ours=ours.id, theirs=theirs.id)
    if there.table.replication.is_copying:
        return plan
    if not theirs.two_way:
        return plan._replace(drops_old_replica=True)
    # It may hold writes that never arrived.
    return plan._replace(old_replica=f"{name.prefix}{name.id[:_LONGEST_STEM]}-old-{theirs.id % (1 << 32):08x}")


def origin_of(site: pb.Site) -> str:
    """The same for a table and all its replicas, even those made anew, and for no later table of its name."""
    return site.table.replication.origin or f"{site.cluster}/{site.table.id}"


def link_to(table: pb.Table, addresses: list[str]) -> pb.Link | None:
    def plain(names: list[str]) -> set[str]:
        return {name.strip().replace("localhost:", "127.0.0.1:") for name in names}

    wanted, links = plain(addresses), table.replication.links
    # Sites on different hosts may know their own servers by the same names.
    by_address = (link for link in links if wanted & plain(link.address.split(",")))
    return next(by_address, None) or next((link for link in links if wanted & plain(list(link.servers))), None)
