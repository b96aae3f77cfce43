"""What a bulk load does to METADATA, at moments that real servers cannot be made to meet."""

import pytest

from tabletdb.master.metadata import loads, transitions
from tabletdb.master.metadata.catalog import Catalog, Change
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import InvalidArgument, NotServed, ResourceExhausted

TABLE = "projects/p/instances/i/tables/t"
LOWER, UPPER = 2, 3


@pytest.fixture
def catalog():
    catalog = Catalog()
    serving = {"table": 1, "owner": "s", "epoch": 1, "log": {"server": "s", "epoch": 1}}
    halves = pb.Tablet(id=LOWER, end=b"m", **serving), pb.Tablet(id=UPPER, start=b"m", **serving)
    catalog.apply(Change([pb.ClusterRecord(next_id=4), pb.Table(id=1, name=TABLE), pb.Server(id="s"), *halves]))
    return catalog


def begin(catalog, **files):
    """A call on a new load that has these files, each given as its first row and the end of its rows."""
    call = pb.LoadCall(request={"table": TABLE}, nonce=f"{catalog.cluster.next_id:016x}")
    catalog.apply(loads.begin(catalog, call))
    call.request.load = loads.begun_by(catalog, call).id
    for name, (start, end) in files.items():
        file = {"file": {"path": name}, "rows": {"start": start, "end": end}}
        call.upload.CopyFrom(pb.LoadUpload(load=call.request.load, name=name, file=file))
        catalog.apply(loads.add_file(catalog, call))
        call.request.files.append(name)
    return call


def commit(catalog, *, replace=False, **files):
    call = begin(catalog, **files)
    call.request.replace = replace
    catalog.apply(loads.commit(catalog, call))


def release(catalog, tablet, attached=()):
    commits = transitions.Commits(catalog, "s", {"s": 9}, 0)
    checkpoint = {"number": 1, "attached": attached}
    assert commits.judge(pb.TabletCommit(kind=pb.TabletCommit.RELEASED, tablet=tablet, epoch=1, checkpoint=checkpoint))
    catalog.apply(commits.change())


def plan_merge(catalog):
    pairs = (LOWER, UPPER), (UPPER, LOWER)
    plans = [(catalog.tablets[half], pb.Plan(kind=pb.Plan.MERGE, merge_partner=other)) for half, other in pairs]
    catalog.apply(transitions.plan(catalog, plans))


def named(catalog):
    return [["clear" if each.clears else each.file.path for each in t.load_files] for t in catalog.tablets_of(1)]


def test_each_tablet_gets_the_files_that_overlap_it_after_those_of_earlier_loads(catalog):
    commit(catalog, below=(b"a", b"m"), above=(b"m", b"m\0"))
    commit(catalog, across=(b"l", b"m\0"), replace=True)
    assert named(catalog) == [["below", "clear", "across"], ["above", "clear", "across"]]
    assert not catalog.uploads


def test_the_children_of_a_split_inherit_what_overlaps_them_and_was_not_attached(catalog):
    commit(catalog, done=(b"a", b"z"))
    commit(catalog, low=(b"a", b"g"), wide=(b"a", b"h"), high=(b"g", b"h"), replace=True)
    catalog.apply(transitions.plan(catalog, [(catalog.tablets[LOWER], pb.Plan(kind=pb.Plan.SPLIT, split_key=b"g"))]))
    release(catalog, LOWER, attached=["done"])
    assert named(catalog) == [["clear", "low", "wide"], ["clear", "wide", "high"], ["done", "clear"]]
    assert not any(tablet.checkpoint.attached for tablet in catalog.tablets.values())


def test_a_merge_is_not_begun_during_a_load(catalog):
    commit(catalog, file=(b"x", b"y"))
    with pytest.raises(NotServed, match="attaching a bulk load"):
        plan_merge(catalog)


@pytest.mark.parametrize("rows", [(b"a", b"b"), (b"x", b"y")])
def test_a_merge_is_called_off_by_a_load_that_is_committed_between_its_releases(catalog, rows):
    plan_merge(catalog)
    release(catalog, LOWER)
    commit(catalog, file=rows)
    release(catalog, UPPER)
    assert sorted(named(catalog)) == [[], ["file"]]
    assert all(transitions.awaits_owner(catalog, tablet) for tablet in catalog.owned_by(""))


def test_a_merged_tablet_that_has_not_been_loaded_yet_takes_a_load(catalog):
    plan_merge(catalog)
    release(catalog, LOWER)
    release(catalog, UPPER)
    commit(catalog, file=(b"x", b"y"))
    assert named(catalog) == [["file"]]


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("MAX_OPEN_LOADS", "limit of 2 open loads"),
        ("MAX_FILES_PER_LOAD", "load .* limit of 2 files"),
        ("MAX_UPLOADED_FILES", "open loads have reached the limit of 2 files"),
    ],
)
def test_open_loads_and_their_files_are_bounded(catalog, monkeypatch, limit, cause):
    monkeypatch.setattr(loads, limit, 2)
    rows = b"a", b"b"
    commit(catalog, first=rows, second=rows)
    begin(catalog)
    if limit == "MAX_OPEN_LOADS":
        begin(catalog)
    with pytest.raises(ResourceExhausted, match=cause):
        begin(catalog, first=rows, second=rows, third=rows)


def test_what_tablets_have_yet_to_attach_is_bounded(catalog, monkeypatch):
    monkeypatch.setattr(loads, "MAX_ENTRY_BYTES", 50)
    with pytest.raises(InvalidArgument, match="overlap tablets 4 times"):
        commit(catalog, first=(b"a", b"z"), second=(b"a", b"z"))
    commit(catalog, first=(b"a", b"z"))
    with pytest.raises(ResourceExhausted, match="earlier loads"):
        commit(catalog, second=(b"a", b"z"))
    assert named(catalog) == [["first"], ["first"]]
