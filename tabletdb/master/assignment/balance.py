"""Where tablets should be. Every function here is pure."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tabletdb.master.metadata.catalog import Catalog
from tabletdb.protocol import tabletdb_pb2 as pb

# Below these totals, differences between servers are noise.
_NOTICEABLE_BYTES = 64 << 20
_NOTICEABLE_RATE = 500.0
HOT_RATE = 500.0
# Of a server's share of the cluster's tablets, bytes and requests.
_WEIGHTS = (0.25, 1.0, 2.0)

_Shares = tuple[float, float, float]


class Load(NamedTuple):
    tablet: int
    server: str
    bytes: int
    rate: float
    movable: bool


def place(catalog: Catalog, tablets: Iterable[pb.Tablet], room: Mapping[str, int]) -> dict[int, str]:
    """Give each tablet to the server with fewest of its table's, then with fewest in all; then to the earliest.

    No server gets more than its room, and the tablets for which there is none are left out.
    """
    servers, left = list(room), dict(room)
    totals = {server: catalog.count_owned_by(server) for server in servers}
    by_table = defaultdict(list)
    for tablet in tablets:
        by_table[tablet.table].append(tablet.id)
    owners = {}
    for table, tablet_ids in by_table.items():
        heap = [
            (catalog.count_of_table_owned_by(table, server), totals[server], rank)
            for rank, server in enumerate(servers)
            if left[server] > 0
        ]
        heapq.heapify(heap)
        for tablet_id in tablet_ids:
            if not heap:
                break
            count, total, rank = heapq.heappop(heap)
            owners[tablet_id] = server = servers[rank]
            totals[server] += 1
            left[server] -= 1
            if left[server]:
                heapq.heappush(heap, (count + 1, total + 1, rank))
    return owners


def is_hot(rate: float, total_rate: float, servers: int) -> bool:
    """Whether a tablet alone has well over a server's fair share of requests, so that no move can help."""
    return rate > HOT_RATE and rate > 1.5 * total_rate / servers


def next_moves(
    loads: Sequence[Load], servers: Sequence[str], limit: int, room: Mapping[str, int] | None = None
) -> list[tuple[int, str]]:
    """Moves that lower the squared shares of tablets, bytes and requests, summed over the servers.

    A move must win by a margin, so that neither noise nor the move itself makes moving back look good. Cold
    tablets gain nothing from fleeing a hot one, so they stay. No server gets more than its `room`, if that is given.
    """
    totals = (
        len(loads),
        max(sum(load.bytes for load in loads), _NOTICEABLE_BYTES),
        max(sum(load.rate for load in loads), _NOTICEABLE_RATE),
    )
    held = {server: [0.0, 0.0, 0.0] for server in servers}
    movable: dict[str, dict[int, _Shares]] = {server: {} for server in servers}
    for load in loads:
        if load.server in held:
            shares = 1 / totals[0], load.bytes / totals[1], load.rate / totals[2]
            _add(held[load.server], shares, 1)
            if load.movable:
                movable[load.server][load.tablet] = shares
    moves: list[tuple[int, str]] = []
    left = {server: limit if room is None else room.get(server, 0) for server in servers}
    while len(moves) < limit and (sources := [server for server in servers if movable[server]]):
        if not (targets := [server for server in servers if left[server] > 0]):
            break
        pairs = {
            (source, min(targets, key=lambda server: held[server][measure]))
            for measure in range(len(_WEIGHTS))
            for source in heapq.nlargest(3, sources, key=lambda server: held[server][measure])
        }
        gain, tablet, source, target = max(
            (_gain(shares, held[source], held[target]), tablet, source, target)
            for source, target in pairs
            for tablet, shares in movable[source].items()
        )
        if gain <= 0:
            break
        shares = movable[source].pop(tablet)
        _add(held[source], shares, -1)
        _add(held[target], shares, 1)
        left[target] -= 1
        moves.append((tablet, target))
    return moves


def _gain(shares: _Shares, source: list[float], target: list[float]) -> float:
    return sum(
        weight * share * (giver - taker - 1.5 * share - 0.05 * (giver + taker))
        for weight, share, giver, taker in zip(_WEIGHTS, shares, source, target, strict=True)
    )


def _add(held: list[float], shares: _Shares, sign: int) -> None:
    for measure, share in enumerate(shares):
        held[measure] += sign * share
