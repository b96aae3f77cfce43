"""A table's tablets as the status page draws, lists and details them. Each view is bounded in size."""

import heapq
import math
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

from tabletdb.monitoring import heat, keys
from tabletdb.monitoring.cluster_snapshot import TableSeen, TabletSeen
from tabletdb.monitoring.logs import one_line
from tabletdb.monitoring.servers import ServerSeen
from tabletdb.protocol.names import TableName
from tabletdb.protocol.text import show

Json = dict[str, Any]

PAGE = 50
# In rows a second.
LEAST_HOT = 1.0
# So many hot tablets, and so many that are not served, get a column of their own however wide the table is.
_SET_APART = 4
_EVENTS_SHOWN = 5
_STATES_WORST_FIRST = ("failed", "silent", "unassigned", "loading", "releasing")
_DEFAULT_NAME = "local"


def rate(tablet: TabletSeen) -> float:
    return tablet.reads_per_second + tablet.writes_per_second


def severity(tablet: TabletSeen) -> int:
    """0 for a tablet that is as it should be."""
    states = _STATES_WORST_FIRST
    return len(states) - states.index(tablet.state) if tablet.state in states else 0


ORDERS: dict[str, Callable[[TabletSeen], Any]] = {
    "start": lambda tablet: tablet.start,
    "id": lambda tablet: tablet.record.id,
    "server": lambda tablet: tablet.address,
    "state": severity,
    "bytes": lambda tablet: tablet.bytes,
    "reads": lambda tablet: round(tablet.reads_per_second, 1),
    "writes": lambda tablet: round(tablet.writes_per_second, 1),
}


def totals(tablets: Sequence[TabletSeen]) -> Json:
    return {
        "tablets": len(tablets),
        "bytes": sum(tablet.bytes for tablet in tablets),
        "reads": round(sum(tablet.reads_per_second for tablet in tablets), 1),
        "writes": round(sum(tablet.writes_per_second for tablet in tablets), 1),
    }


def columns(tablets: list[TabletSeen], span: range, most: int, chosen: int | None = None) -> list[Json]:
    """One for each tablet in `span`, or for each run of neighbours when they are more than `most`."""
    apart: set[int] = set()
    run = 1
    if len(span) > most:
        hottest = heapq.nlargest(_SET_APART, span, key=lambda index: rate(tablets[index]))
        worst = heapq.nlargest(_SET_APART, span, key=lambda index: severity(tablets[index]))
        apart |= {index for index in hottest if rate(tablets[index]) >= LEAST_HOT}
        apart |= {index for index in worst if severity(tablets[index])}
        apart |= {chosen} if chosen is not None and chosen in span else set()
        run = math.ceil(len(span) / (most - 2 * (2 * _SET_APART + 1)))
    cuts = sorted({*span[::run], *apart, *(index + 1 for index in apart), span.stop})
    starts = [tablets[cut].start for cut in cuts[:-1]]
    # The axis names only some columns, so each label also shows where the whole span's keys part.
    ends = [*[start for start in starts if start][:1], starts[-1]]
    return [
        {
            "id": tablets[first].record.id,
            "start": keys.label(starts[number], [*starts[max(number - 1, 0) : number + 2], *ends]),
            **totals(tablets[first:stop]),
            "apart": first in apart,
            "owners": Counter(tablet.address for tablet in tablets[first:stop]),
            "states": Counter(tablet.state for tablet in tablets[first:stop]),
            "heat": [round(value, 1) for value in heat.summed(tablet.history for tablet in tablets[first:stop])],
        }
        for number, (first, stop) in enumerate(pairwise(cuts))
    ]


def listing(tablets: list[TabletSeen], span: range, order: str, descending: bool, page: int) -> Json:
    pages = math.ceil(len(span) / PAGE)
    page = min(page, pages - 1)
    indexes = sorted(span, key=lambda index: ORDERS[order](tablets[index]), reverse=descending)
    rows = [row(tablets, index) for index in indexes[page * PAGE : (page + 1) * PAGE]]
    return {"page": page, "pages": pages, "first": page * PAGE, "count": len(span), "rows": rows}


def row(tablets: list[TabletSeen], index: int) -> Json:
    tablet = tablets[index]
    return {
        "id": tablet.record.id,
        "start": boundary_label(tablets, index),
        "end": boundary_label(tablets, index + 1),
        "server": tablet.address,
        "state": tablet.state,
        **totals([tablet]),
    }


def boundary_label(tablets: list[TabletSeen], index: int) -> str:
    """Empty at either end of the table."""
    if index == len(tablets):
        return ""
    return keys.label(tablets[index].start, [tablet.start for tablet in tablets[max(index - 1, 0) : index + 2]])


def details(table: TableSeen, index: int, key: bytes, servers: Iterable[ServerSeen]) -> Json:
    """Of the tablet at `index`, which was found by `key`."""
    tablet = table.tablets[index]
    return {
        **row(table.tablets, index),
        "start_word": keys.word(tablet.start),
        "end_word": keys.word(tablet.record.end) if tablet.record.end else None,
        "error": one_line(tablet.error[:500]),
        "commands": _commands(TableName.parse(table.name), tablet, key, servers),
        "events": [
            {"time": event.time_us // 1000, "kind": event.kind, "detail": one_line(event.detail[:500])}
            for event in reversed(tablet.record.events[-_EVENTS_SHOWN:])
        ],
    }


def _commands(name: TableName, tablet: TabletSeen, key: bytes, servers: Iterable[ServerSeen]) -> list[Json]:
    scope = {"project": name.project, "instance": name.instance}
    # These options take no escapes, and a control character must not be pasted into a terminal.
    if name.is_snapshot or not all(value.isprintable() for value in scope.values()):
        return []
    options = [shlex.quote(f"--{option}={value}") for option, value in scope.items() if value != _DEFAULT_NAME]

    def command(purpose: str, verb: str, at: bytes, *rest: str) -> Json:
        return {"purpose": purpose, "line": " ".join(["tabletdb", verb, *options, name.id, keys.word(at), *rest])}

    commands = []
    if key != tablet.start:
        commands.append(command("Split at the key you gave", "split", key))
    if tablet.load_middle > tablet.start:
        commands.append(command("Split its load in half", "split", tablet.load_middle))
    if others := [
        server.info for server in servers if server.state == "serving" and server.info.address != tablet.address
    ]:
        idlest = min(others, key=lambda info: (round(info.reads_per_second + info.writes_per_second), info.tablets))
        target = shlex.quote(show(idlest.address.encode()))
        commands.append(command("Move to the least busy server", "move", tablet.start, target))
    if tablet.start:
        commands.append(command("Merge with the tablet before", "merge", tablet.start))
    return commands
