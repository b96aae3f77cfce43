"""Which neighbours the master merges unasked, and what calls such a merge off."""

import pytest

from tabletdb.master.assignment.merges import Tiny, is_tiny, next_merges
from tabletdb.master.metadata import transitions
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.master.settings import Settings
from tabletdb.protocol import tabletdb_pb2 as pb

USER, SIZE, LOAD = pb.Tablet.USER, pb.Tablet.SIZE, pb.Tablet.LOAD


def neighbours(*causes):
    edges = [b"", *(bytes([97 + number]) for number in range(len(causes))), b""]
    return [
        pb.Tablet(id=10 + number, table=1, start=edges[number], end=edges[number + 1], start_cause=cause)
        for number, cause in enumerate([USER, *causes])
    ]


def merged_at(tablets, seconds):
    return [upper.start for _, upper in next_merges([Tiny(tablet, seconds) for tablet in tablets], Settings())]


def test_only_the_masters_own_boundaries_go_and_those_for_load_go_late():
    tablets = neighbours(SIZE, SIZE, USER, USER, LOAD)
    assert merged_at(tablets, 29) == []
    assert merged_at(tablets, 30) == [b"a"]
    assert merged_at(tablets[1:], 30) == [b"b"]
    assert merged_at(tablets, 600) == [b"a", b"e"]


def test_two_tiny_tablets_are_far_from_any_split():
    settings = Settings()
    assert is_tiny(1 << 20, 10, settings)
    assert not is_tiny(settings.split_bytes // 16, 0, settings)
    assert not is_tiny(0, 100, settings)


@pytest.mark.parametrize(("cause_by_then", "tablets_left"), [(SIZE, 1), (USER, 2)])
def test_a_merge_under_way_is_called_off_if_a_user_asks_for_the_boundary(cause_by_then, tablets_left):
    catalog, halves = Catalog(), neighbours(cause_by_then)
    for half, partner in halves, reversed(halves):
        half.MergeFrom(pb.Tablet(owner="s", epoch=1, log={"server": "s", "epoch": 1}))
        half.plan.CopyFrom(pb.Plan(kind=pb.Plan.MERGE, merge_partner=partner.id, cause=SIZE))
    catalog.apply(Change([pb.Table(id=1, name="projects/p/instances/i/tables/t"), pb.Server(id="s"), *halves]))
    commits = transitions.Commits(catalog, "s", {"s": 0}, 0)
    for half in halves:
        assert commits.judge(
            pb.TabletCommit(kind=pb.TabletCommit.RELEASED, tablet=half.id, epoch=1, checkpoint={"number": 1})
        )
    catalog.apply(commits.change())
    assert len(catalog.tablets) == tablets_left
