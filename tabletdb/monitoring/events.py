"""METADATA's events, grouped for the status page: an entry for each failure, and for each burst of other changes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tabletdb.master.metadata.transitions import recovery_detail
from tabletdb.monitoring.cluster_snapshot import TableSeen, TabletSeen
from tabletdb.monitoring.logs import one_line
from tabletdb.protocol import tabletdb_pb2 as pb

# Of failures, and of the rest.
MAX_GROUPS = 20
MAX_LINES = 8
MAX_IDS = 30
_BURST_US = 60_000_000
_FAILURES = ("recovered", "reloaded", "repaired")
_ROUTINE = ("created", "assigned")

Json = dict[str, Any]


class _Event(NamedTuple):
    time_us: int
    kind: str
    detail: str


@dataclass
class _Group:
    time_us: int
    kind: str
    subject: str
    detail: str = ""
    count: int = 1
    lines: list[str] = field(default_factory=list)


# The ids of the tablets that an event befell, by their table and by what became of them.
_Befallen = dict[tuple[str, str], list[int]]


def describe_events(tables: Iterable[TableSeen], losses: Sequence[pb.ServerLoss], labels: Mapping[str, str]) -> Json:
    """Each list is newest first. As in `tabletdb events`, a tablet that has since split is known by its children."""
    failures: defaultdict[_Event, _Befallen] = defaultdict(lambda: defaultdict(list))
    changes: defaultdict[tuple[str, str], defaultdict[_Event, list[int]]] = defaultdict(lambda: defaultdict(list))
    for table in tables:
        label = labels[table.name]
        for tablet in table.tablets:
            for index, stored in enumerate(tablet.record.events):
                if stored.kind in _ROUTINE:
                    continue
                event = _Event(stored.time_us, stored.kind, stored.detail)
                if event.kind in _FAILURES:
                    failures[event][label, _outcome(tablet, index)].append(tablet.record.id)
                else:
                    changes[event.kind, label][event].append(tablet.record.id)
    failed = [_loss(loss, failures.pop(_recovery_from(loss), {})) for loss in losses]
    failed += [_failure(event, failures[event]) for event in sorted(failures)[-MAX_GROUPS:]]
    bursts = [burst for (kind, label), events in changes.items() for burst in _bursts(kind, label, events)]
    return {"failures": _newest(failed), "events": _newest(bursts)}


def _recovery_from(loss: pb.ServerLoss) -> _Event:
    return _Event(loss.time_us, "recovered", recovery_detail(loss.address, loss.reason))


def _outcome(tablet: TabletSeen, index: int) -> str:
    """Who took the tablet over after its event at `index`."""
    events = tablet.record.events
    if index + 1 == len(events):
        if tablet.state == "dormant":
            return "closed until next read"
        return f"went to {tablet.address}" if tablet.address else "waiting for a server"
    return f"went {events[index + 1].detail}" if events[index + 1].kind == "assigned" else "loaded again"


def _loss(loss: pb.ServerLoss, befallen: _Befallen) -> _Group:
    held = f"{loss.tablets:,} tablet{'' if loss.tablets == 1 else 's'}" if loss.tablets else "no tablets"
    return _Group(loss.time_us, "lost", loss.address, f"It had {held}; {loss.reason}", lines=_lines(befallen))


def _failure(event: _Event, befallen: _Befallen) -> _Group:
    tables = sorted({table for table, _ in befallen})
    subject = tables[0] if len(tables) == 1 else f"{len(tables):,} tables"
    return _Group(event.time_us, event.kind, subject, event.detail, lines=_lines(befallen))


def _lines(befallen: _Befallen) -> list[str]:
    return [f"{table}: {_tablets(ids)} {outcome}" for (table, outcome), ids in sorted(befallen.items())]


def _bursts(kind: str, table: str, events: Mapping[_Event, list[int]]) -> list[_Group]:
    bursts: list[_Group] = []
    later_us = 0
    for event in sorted(events, reverse=True):
        if not bursts or later_us - event.time_us > _BURST_US:
            bursts.append(_Group(event.time_us, kind, table, count=0))
        later_us = event.time_us
        bursts[-1].count += 1
        # A split and a merge name their tablets themselves.
        bursts[-1].lines.append(f"{_tablets(events[event])} {event.detail}" if kind == "moved" else event.detail)
    return bursts


def _tablets(ids: Sequence[int]) -> str:
    more = f" and {len(ids) - MAX_IDS:,} more" if len(ids) > MAX_IDS else ""
    return f"tablet{'' if len(ids) == 1 else 's'} {', '.join(map(str, sorted(ids)[:MAX_IDS]))}{more}"


def _newest(groups: Iterable[_Group]) -> list[Json]:
    return [
        {
            "time": group.time_us // 1000,
            "kind": group.kind,
            "subject": one_line(group.subject),
            "detail": one_line(group.detail),
            "count": group.count,
            "lines": [one_line(line) for line in group.lines[:MAX_LINES]],
            "more": max(len(group.lines) - MAX_LINES, 0),
        }
        for group in sorted(groups, key=lambda group: group.time_us, reverse=True)[:MAX_GROUPS]
    ]
