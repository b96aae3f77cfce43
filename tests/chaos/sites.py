"""What befalls two sites: python -m tests.chaos.sites SCENARIO FOLDER, under `in_a_private_network`."""

import sys
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tabletdb import FailedPrecondition
from tests.chaos.network import make_bridge
from tests.chaos.site import Site, Writer, cut, heal, wait_for_delivery, writing
from tests.support.serve import wait_until

BOTH, ONE = "two-way", "one-way"
# The sites share a clock, so of two writes this far apart the later must win.
CLEARLY_LATER = timedelta(seconds=0.5)


def partition(east, west):
    """Both sites write, split and lose a server while they are cut off, and end with the same cells."""
    for table in (BOTH, ONE):
        east.db.create_table(table, "f", ["500"])
    writers = [Writer(east, BOTH), Writer(west, BOTH), Writer(east, ONE)]
    with writing(writers[0], writers[2]) as wait_for_writes:
        wait_for_writes(50)
        for table, options in ((BOTH, ["--two-way"]), (ONE, [])):
            succeed(east.run_with(west, "replicate", table, *options))
        with writing(writers[1]) as wait_for_far_writes:

            def go_on(count):
                wait_for_writes(count)
                wait_for_far_writes(count)

            go_on(100)
            say("cutting the sites off")
            cut(east, west)
            cut_at = datetime.now(UTC)
            go_on(100)
            for table in (BOTH, ONE):
                east.db.split(table, "250")
                west.db.split(table, "700")
            go_on(50)
            killed = [site.kill_an_owner(BOTH) for site in (east, west)]
            go_on(100)
            for server in killed:
                server.start()
            for site, table in ((east, BOTH), (west, BOTH), (east, ONE)):
                wait_until(lambda site=site, table=table: is_seen_to_be_behind(site.link(table)), 30)
            for writer, peer in zip(writers, (west, east, west), strict=True):
                since = {write.value for write in writer.writes if write.begun > cut_at and write.value}
                assert len(since) > 100 and not since & set(peer.values(writer.table).values())
                assert (peer.link(writer.table).complete_through or cut_at) <= cut_at
            assert not east.db.compare(BOTH, west.address, token=west.token, ca=west.ca).is_equal
            say("healing")
            heal(east, west)
            go_on(100)
    for source, peer, table in ((east, west, BOTH), (west, east, BOTH), (east, west, ONE)):
        wait_for_delivery(source, peer, table)
    say(f"converged after {sum(len(writer.writes) for writer in writers):,} writes")
    for table in (BOTH, ONE):
        succeed(east.run_with(west, "compare", table))
        assert east.cells(table) == west.cells(table)
        check_accounted_for(west.values(table), [writer for writer in writers if writer.table == table])


def is_seen_to_be_behind(link):
    return link.state == "live" and link.last_error


def check_accounted_for(values, writers):
    """Each row is as some site's last write to it left it, unless another site clearly wrote later."""
    last_writes = defaultdict(list)
    for writer in writers:
        for key, write in {write.key: write for write in writer.writes}.items():
            last_writes[key].append(write)
    assert values.keys() <= last_writes.keys()
    for key, writes in last_writes.items():
        latest = max(write.begun for write in writes)
        allowed = [write.value for write in writes if write.acknowledged + CLEARLY_LATER > latest]
        assert values.get(key) in allowed, f"{key} holds {values.get(key)} after {writes}"


def loss(east, west):
    """A peer stays away past its backlog and is copied anew. Then the source is lost, and the peer takes over."""
    east.db.create_table(ONE, "f", ["500"])
    writer = Writer(east, ONE)
    with writing(writer) as wait_for_writes:
        succeed(east.run_with(west, "replicate", ONE, "--backlog", "2s"))
        wait_for_writes(50)
        say("outlasting the backlog")
        cut(east, west)

        def is_given_up():
            east.db.compact(ONE)
            return east.link(ONE).state == "needs_copy"

        wait_until(is_given_up, 30)
        assert east.link(ONE).last_error
        assert any("new copy" in daemon.log.read_text() for daemon in east.daemons)
        wait_for_writes(50)
        heal(east, west)
        say("copying again")
        succeed(east.run_with(west, "replicate", ONE, "--backlog", "1h"))
        wait_for_writes(50)
    wait_for_delivery(east, west, ONE)
    assert east.cells(ONE) == west.cells(ONE)
    check_accounted_for(west.values(ONE), [writer])

    say("losing the source")
    with writing(writer) as wait_for_writes:
        wait_for_writes(50)
        certain = datetime.now(UTC)
        wait_for_delivery(east, west, ONE)
        cut(east, west)
        cut_at = datetime.now(UTC)
        wait_for_writes(50)
    for daemon in east.daemons:
        daemon.kill()
    with pytest.raises(FailedPrecondition, match="promote"):
        west.db.table(ONE).put("after", {"f:": "refused"})
    complete = west.db.promote(ONE)
    assert certain <= complete <= cut_at
    check_complete(values := west.values(ONE), writer.writes, complete)
    west.db.table(ONE).put("after", {"f:": "taken"})

    say("bringing the old source back")
    heal(east, west)
    for daemon in east.daemons:
        daemon.start()
    east.wait_ready()
    wait_until(lambda: east.link(ONE).state != "live", 30)
    assert west.link(ONE).state == "promoted"
    assert west.values(ONE) == values | {"after": "taken"}


def check_complete(values, writes, complete):
    """Each row is as the last write acknowledged by then left it, or as a later one did."""
    allowed = defaultdict(lambda: [None])
    for write in writes:
        allowed[write.key] = [write.value] + ([] if write.acknowledged <= complete else allowed[write.key])
    wrong = {key: values.get(key) for key in {*allowed, *values} if values.get(key) not in allowed[key]}
    assert not wrong, wrong


def succeed(finished):
    assert finished.returncode == 0, finished.stdout + finished.stderr


def say(news):
    print(time.strftime("%H:%M:%S"), news, flush=True)


def main(scenario, directory):
    make_bridge()
    with Site(directory / "east", 10) as east, Site(directory / "west", 20) as west:
        {"partition": partition, "loss": loss}[scenario](east, west)
        for daemon in east.daemons + west.daemons:
            log = daemon.log.read_text()
            assert "Traceback" not in log and "tdb_" not in log, f"see {daemon.log}"


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
