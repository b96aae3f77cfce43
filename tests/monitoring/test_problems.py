"""The header's verdict and the list of events, from made-up clusters."""

import pytest

from tabletdb.master.metadata import transitions
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.monitoring import events, problems
from tabletdb.monitoring.cluster_snapshot import ClusterSnapshot, TableSeen, TabletSeen
from tabletdb.monitoring.servers import ServerSeen
from tabletdb.protocol import tabletdb_pb2 as pb

NOW_US = 1_000_000_000
LABELS = {"t": "t"}


def server(address, state="serving", tablets=1, **report):
    pid = 0 if state == "starting" else 7
    return ServerSeen(pb.ServerInfo(address=address, tablets=tablets, pid=pid), state, pb.Report(**report))


def tablet(record, state="serving", address="a", error=""):
    return TabletSeen(record, record.start, address, state, error, 0, 0, 0, (), 0)


def placed(seconds_ago, state, error=""):
    return tablet(pb.Tablet(id=3, events=[{"time_us": NOW_US - seconds_ago * 10**6}]), state, error=error)


def verdict(servers, tablets=(), leading_seconds=60, losses=None):
    survey = ClusterSnapshot([NOW_US], servers, {1: TableSeen("t", list(tablets), keeps_history=False)})
    facts = problems.Facts(NOW_US, leading_seconds, losses or {}, survey)
    described = problems.describe_problems(problems.find_problems(facts, LABELS))
    return *described["health"].values(), " ".join(problem["text"] for problem in described["problems"])


@pytest.mark.parametrize(
    ("found", "tone", "text", "advice"),
    [
        (verdict([server("a")]), "good", "All tablets served", ""),
        (verdict([], leading_seconds=1), "note", "Starting", ""),
        (verdict([server("a", "starting")], leading_seconds=1), "note", "Starting", ""),
        (verdict([]), "bad", "No tablet server answers", "Start a tablet server"),
        (verdict([server("a", "silent")], leading_seconds=5), "bad", "No tablet server answers", "No other server"),
        (verdict([server("a"), server("b", "silent")]), "bad", "1 server silent", "at b (process 7)"),
        (verdict([server("a"), server("b", "silent", 0)]), "warn", "1 server silent", "take over"),
        (verdict([server("a", write_refusal="past --log-cap")]), "bad", "Writes refused", "Past --log-cap."),
        (verdict([server("a", write_refusal="no"), server("b")]), "bad", "Writes refused by 1 server", "No."),
        (verdict([server("a", lease_age_seconds=3)]), "bad", "1 server cut off from the store", "Check the store"),
        (verdict([server("a")], losses={"b": 5}), "warn", "1 server lost", "start it again"),
        (verdict([server("a")], losses={"a": 5, "b": 301}), "good", "All tablets served", ""),
        (verdict([server("a")], [placed(1, "loading")]), "note", "1 tablet being placed", ""),
        (verdict([server("a")], [placed(20, "loading")]), "warn", "1 tablet loading", "still loading on a"),
        (verdict([server("a")], [placed(20, "unassigned")]), "bad", "1 tablet unassigned", "Add a server"),
        (verdict([server("a")], [placed(20, "unassigned")], 2), "note", "1 tablet being placed", ""),
        (verdict([server("a")], [placed(1, "failed", "x\n")] * 8), "bad", "8 tablets failed", "And 3 more"),
    ],
)
def test_the_header(found, tone, text, advice):
    assert found[:2] == (tone, text)
    assert advice in found[2] and found[2].isprintable() and bool(advice) == bool(found[2])


def catalog_with(tablets):
    catalog = Catalog()
    servers = [pb.Server(id=name, address=f"{name}:1") for name in "abc"]
    catalog.apply(Change([*servers, *(pb.Tablet(id=number, table=1, owner="a") for number in range(tablets))]))
    return catalog


def listed(catalog):
    table = TableSeen("t", [tablet(record, address="") for record in catalog.tablets.values()], keeps_history=False)
    return events.describe_events([table], catalog.cluster.losses, LABELS)


def test_a_failure_names_its_tablets_and_their_new_owners_and_moves_do_not_bury_it():
    catalog = catalog_with(500)
    catalog.apply(transitions.fenced(catalog, "a", "it was killed " + "x" * 400, 1000))
    catalog.apply(transitions.assign(catalog, {0: "b", 1: "b", 2: "c"}, 2000))
    for record in catalog.tablets.values():
        if record.id >= 4:
            transitions.note(record, 3000 + record.id, "moved", "from b:1 to c:1: balance")
    found = listed(catalog)
    [failure], [moves] = found["failures"], found["events"]
    assert (failure["kind"], failure["subject"]) == ("lost", "a:1")
    assert failure["detail"].startswith("It had 500 tablets; it was killed")
    assert failure["lines"][0].endswith("33 and 466 more loaded again")
    assert failure["lines"][1:] == [
        "t: tablet 3 waiting for a server",
        "t: tablets 0, 1 went to b:1",
        "t: tablet 2 went to c:1",
    ]
    assert (moves["count"], moves["lines"][0], moves["more"]) == (496, "tablet 499 from b:1 to c:1: balance", 488)


def test_a_dead_server_with_no_tablets_is_recorded_once_and_one_that_left_is_not():
    catalog = catalog_with(0)
    catalog.apply(transitions.fenced(catalog, "a", "it left", 1000, pb.Report(pid=7, leaving=True)))
    for _ in range(2):
        catalog.apply(transitions.fenced(catalog, "b", "it died", 2000, pb.Report(pid=8)))
    [failure] = listed(catalog)["failures"]
    assert (failure["subject"], failure["detail"]) == ("b:1", "It had no tablets; it died")


def test_only_the_latest_losses_are_kept():
    catalog = Catalog()
    for number in range(50):
        catalog.add(pb.Server(id=str(number), address="a:1"))
        catalog.apply(transitions.fenced(catalog, str(number), "it died", number, pb.Report(pid=7)))
    assert [loss.time_us for loss in catalog.cluster.losses] == list(range(30, 50))
