"""How many more tablets the servers can take, and which get the room: tables before snapshots, the oldest first.

Every function here is pure. `limits` gives the most tablets that each server may hold. A table's tablet may be given to
a server that is full of snapshots' tablets: it waits there until the master has unloaded one of those.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tabletdb.master.assignment.balance import place
from tabletdb.master.metadata.catalog import Catalog
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import ResourceExhausted

Limits = Mapping[str, int]

REMEDY = "add servers, raise their limit on open files, merge tablets or drop a table"


def room_for_tables(catalog: Catalog, limits: Limits) -> dict[str, int]:
    return {
        server: limit - catalog.count_owned_by(server) + catalog.count_of_snapshots_owned_by(server)
        for server, limit in limits.items()
    }


def free_room(catalog: Catalog, limits: Limits) -> dict[str, int]:
    """Negative where a server has snapshots' tablets to unload."""
    return {server: limit - catalog.count_owned_by(server) for server, limit in limits.items()}


def has_room(catalog: Catalog, limits: Limits, wanted: int) -> bool:
    """For that many more tablets of tables, once the splits under way are done."""
    total = sum(limits.values())
    return 2 * len(catalog.tablets) + wanted <= total or _needed(catalog) + wanted <= total


def check_room(catalog: Catalog, limits: Limits, wanted: int) -> None:
    if not has_room(catalog, limits, wanted):
        raise ResourceExhausted(
            f"the tables would have {_needed(catalog) + wanted:,} tablets, and the servers' limit is "
            f"{sum(limits.values()):,}: {REMEDY}"
        )


def first_in_line(
    catalog: Catalog, waiting: Sequence[pb.Tablet], soon_waiting: Iterable[pb.Tablet], limits: Limits
) -> list[pb.Tablet]:
    """Those of `waiting` that may have room now. Room is kept for the tablets of servers that are being fenced."""

    def rank(tablet: pb.Tablet) -> tuple[bool, int, int, bytes]:
        # Snapshots' tablets take turns, and each turn is an epoch.
        is_snapshot = tablet.table in catalog.snapshots
        return is_snapshot, tablet.epoch * is_snapshot, tablet.table, tablet.start

    room = sum(max(room, 0) for room in room_for_tables(catalog, limits).values())
    return [tablet for tablet in heapq.nsmallest(room, [*waiting, *soon_waiting], rank) if not tablet.owner]


def owners_for(catalog: Catalog, tablets: Sequence[pb.Tablet], choices: Iterable[Limits]) -> dict[int, str]:
    """Servers for as many of the tablets as fit, in their order. Each choice of servers is filled before the next."""
    owners: dict[int, str] = {}
    for limits in choices:
        for are_snapshots, room_of in ((False, room_for_tables), (True, free_room)):
            taken = Counter(owners.values())
            room = {server: room - taken[server] for server, room in room_of(catalog, limits).items()}
            left = [t for t in tablets if t.id not in owners and (t.table in catalog.snapshots) == are_snapshots]
            owners |= place(catalog, left, room)
    return owners


def _needed(catalog: Catalog) -> int:
    tablets = (tablet for tablet in catalog.tablets.values() if tablet.table not in catalog.snapshots)
    return sum(2 if tablet.plan.kind == pb.Plan.SPLIT else 1 for tablet in tablets)
