"""What is wrong with a cluster and what to do about it, decided from what the master knows."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from tabletdb.monitoring.cluster_snapshot import ClusterSnapshot
from tabletdb.monitoring.logs import one_line
from tabletdb.monitoring.peers import is_failing, needs_copy, peer_problems
from tabletdb.protocol import tabletdb_pb2 as pb

# How long a new master may take to hear from servers and place tablets, and a tablet to load, before it is a problem.
SETTLING_SECONDS = 10
LOSS_SHOWN_SECONDS = 300
MAX_NOTICES = 5
# Twice the lease: by then it has stopped answering calls.
_STORE_SILENCE_SECONDS = 2
_ERROR_LENGTH = 500
_TONES = ("bad", "warn", "note")


class Problem(NamedTuple):
    # "bad" if calls fail or wait, "warn" if they may, and "note" for what passes by itself.
    tone: str
    headline: str
    # Each says what is wrong with one thing, and what to do.
    notices: Sequence[str] = ()


class Facts(NamedTuple):
    now_us: int
    leading_seconds: float
    # How many seconds ago this master last lost a server at each address.
    losses: Mapping[str, float]
    # With its servers as they are now.
    survey: ClusterSnapshot


STANDBY = Problem(
    "note", "Standby", ["This master is standing by. The cluster is on the status page of the master that leads."]
)


def find_problems(facts: Facts, labels: Mapping[str, str]) -> list[Problem]:
    """The worst first."""
    found = [*_of_servers(facts), *_of_tablets(facts, labels), *_of_links(facts.survey.links, labels)]
    return sorted(found, key=lambda problem: _TONES.index(problem.tone))


def describe_problems(problems: Sequence[Problem]) -> dict[str, Any]:
    if not problems:
        return {"health": {"tone": "good", "text": "All tablets served"}, "problems": []}
    tone = problems[0].tone
    headlines = [problem.headline for problem in problems if problem.tone != "note" or tone == "note"]
    return {
        "health": {"tone": tone, "text": ", ".join(headlines)},
        "problems": [
            {"tone": problem.tone, "text": one_line(notice)} for problem in problems for notice in _first_few(problem)
        ],
    }


def _first_few(problem: Problem) -> Iterator[str]:
    yield from islice(problem.notices, MAX_NOTICES)
    if (more := len(problem.notices) - MAX_NOTICES) > 0:
        yield f"And {more:,} more like these."


def _of_servers(facts: Facts) -> Iterator[Problem]:
    silent = [server.info for server in facts.survey.servers if server.state == "silent"]
    heard = [server for server in facts.survey.servers if server.state not in ("silent", "starting")]
    lost = sorted(
        {address for address, seconds in facts.losses.items() if seconds < LOSS_SHOWN_SECONDS}
        - {server.info.address for server in facts.survey.servers}
    )
    is_new = facts.leading_seconds < SETTLING_SECONDS and not lost and not any(info.pid for info in silent)
    if is_new and not (heard and facts.survey.times_us):
        yield Problem("note", "Starting")
    elif not heard:
        advice = "Nothing can be read or written. Start a tablet server, or read its log for why it does not serve."
        yield Problem("bad", "No tablet server answers", [_silence(info, False) for info in silent] or [advice])
    elif silent:
        tone = "bad" if any(info.tablets for info in silent) else "warn"
        yield Problem(tone, f"{_count(silent, 'server')} silent", [_silence(info, True) for info in silent])
    if refusals := [server.report.write_refusal for server in heard if server.report.write_refusal]:
        where = "" if len(refusals) == len(heard) else f" by {_count(refusals, 'server')}"
        yield Problem("bad", f"Writes refused{where}", [f"{text[0].upper()}{text[1:]}." for text in refusals])
    if cut_off := [server.info for server in heard if server.report.lease_age_seconds > _STORE_SILENCE_SECONDS]:
        advice = "cannot reach the store, so calls to its tablets wait. Check the store, and the way to it from there."
        headline = f"{_count(cut_off, 'server')} cut off from the store"
        yield Problem("bad", headline, [f"The server at {info.address} {advice}" for info in cut_off])
    if lost:
        advice = "was lost and has not come back. Read its log for why, and start it again."
        notices = [f"The server at {address} {advice}" for address in lost]
        yield Problem("warn", f"{_count(lost, 'server')} lost", notices)


def _silence(server: pb.ServerInfo, can_be_replaced: bool) -> str:
    process = f" (process {server.pid})" if server.pid else ""
    waiting = ", so calls to its tablets wait" if server.tablets else ""
    outlook = (
        "If it stays silent, it is fenced and the other servers take over"
        if can_be_replaced
        else "No other server can take over: resume or restart it, or start another"
    )
    return (
        f"The server at {server.address}{process} does not answer{waiting}. "
        f"See whether it is stopped, short of CPU or memory, or cut off. {outlook}."
    )


def _of_tablets(facts: Facts, labels: Mapping[str, str]) -> Iterator[Problem]:
    failed, unassigned, slow, passing = [], [], [], []
    for table in facts.survey.tables.values():
        for tablet in table.tablets:
            # A silent server is a problem of its own.
            if tablet.state in ("serving", "dormant", "silent"):
                continue
            name = f"Tablet {tablet.record.id} of {labels[table.name]}"
            since_us = tablet.record.events[-1].time_us if tablet.record.events else 0
            is_late = min(facts.leading_seconds, (facts.now_us - since_us) / 1e6) >= SETTLING_SECONDS
            if tablet.state == "failed":
                failed.append(
                    f"{name} cannot be loaded: {tablet.error[:_ERROR_LENGTH]}. It is tried again until that is mended. "
                    "For a damaged file, put back a good copy, restore a backup, or `repair` the tablet."
                )
            elif tablet.state == "unassigned" and is_late:
                unassigned.append(f"{name} has no server, so its calls wait. Add a server, or see `tabletdb tablets`.")
            elif tablet.state == "loading" and is_late:
                slow.append(f"{name} is still loading on {tablet.address}, and its calls wait. See that server's log.")
            else:
                passing.append(name)
    for tone, state, notices in (
        ("bad", "failed", failed),
        ("bad", "unassigned", unassigned),
        ("warn", "loading", slow),
    ):
        if notices:
            yield Problem(tone, f"{_count(notices, 'tablet')} {state}", notices)
    if passing:
        yield Problem("note", f"{_count(passing, 'tablet')} being placed")


def _of_links(links: Sequence[pb.LinkInfo], labels: Mapping[str, str]) -> Iterator[Problem]:
    for is_so, tone, state, advice in (
        (needs_copy, "bad", "in need of a new copy", "Run `tabletdb replicate` again."),
        (is_failing, "warn", "failing", "Check the peer and the way to it; the link keeps trying."),
    ):
        if notices := [f"{text}. {advice}" for text in peer_problems(list(filter(is_so, links)), labels)]:
            yield Problem(tone, f"{_count(notices, 'link')} {state}", notices)


def _count(things: Sequence[object], noun: str) -> str:
    return f"{len(things):,} {noun}{'' if len(things) == 1 else 's'}"
