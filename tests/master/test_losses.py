"""Logs and root records that have lost their newest part, on real processes."""

import asyncio
import json
import shutil
import tarfile
from pathlib import Path

import pytest

import tabletdb
from tabletdb.master.metadata.catalog import Change
from tabletdb.master.metadata.metadata import Metadata
from tabletdb.master.metadata.roots import newest_number, read_root
from tabletdb.master.metadata.tables import reserve_ids
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import SystemClock
from tabletdb.protocol.errors import Damaged, Unavailable
from tabletdb.protocol.tasks import run_together
from tabletdb.storage.fencing import new_permit
from tabletdb.storage.stores.directory import DirectoryStore
from tabletdb.storage.tablet.data import TabletData
from tests.support.cluster import Cluster
from tests.support.serve import Serve, run_tabletdb, wait_until


def masters_log(data):
    store = DirectoryStore(Path(data))
    return Path(data, "logs", read_root(store, newest_number(store)).metadata.log.server)


def newest_segment(log):
    return max(log.glob("0*"))


def tablet_files(data):
    return {path for path in Path(data, "tablets").rglob("*") if path.parent.name != "0"}


def assert_refuses_to_start(data, naming):
    before = tablet_files(data)
    refusal = run_tabletdb("serve", "--data", data, "--port", "0", timeout=30)
    assert refusal.returncode == 1
    assert str(naming) in refusal.stderr.splitlines()[-1]
    assert "put back a good copy" in refusal.stderr.splitlines()[-1]
    assert tablet_files(data) == before


def test_a_master_refuses_to_start_until_its_log_is_put_back(tmp_path):
    with Serve(data := tmp_path / "data") as serve, tabletdb.connect(serve.address) as db:
        db.create_table("t", ["f"]).put("a", {"f:": "kept"})
    segment = newest_segment(masters_log(data))
    segment.replace(tmp_path / "saved")
    assert_refuses_to_start(data, segment)
    (tmp_path / "saved").replace(segment)
    with Serve(data) as serve, tabletdb.connect(serve.address) as db:
        assert db.table("t").get("a")["f:"] == b"kept"
        assert not db.verify().problems


def test_so_it_does_on_a_killed_store_of_format_1(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "storage" / "formats" / "format-1.tar.gz") as tar:
        tar.extractall(tmp_path, filter="data")
    (segment := newest_segment(masters_log(tmp_path / "data"))).unlink()
    assert_refuses_to_start(tmp_path / "data", segment)


@pytest.mark.slow
def test_so_it_does_if_the_log_was_cut_short_after_a_clean_stop(tmp_path):
    with Serve(data := tmp_path / "data") as serve, tabletdb.connect(serve.address) as db:
        db.create_table("t", ["f"])
        segment = newest_segment(masters_log(data))
        earlier = segment.read_bytes()
        db.alter_table("t", deletion_protection=True)
    segment.write_bytes(earlier)
    assert_refuses_to_start(data, segment)


async def take_over(directory, segment_bytes=1 << 20):
    store, clock = DirectoryStore(directory / "store"), SystemClock()
    store.probe()
    permit = await new_permit(store, clock)
    metadata = Metadata(store, permit, directory / permit.server, clock, pb.RootRecord(cluster="c"), segment_bytes)
    await metadata.take_over()
    return metadata


async def term(directory, *names, segment_bytes=1 << 20):
    """A master that stores these resources, which leave no other trace, and is killed."""
    metadata = await take_over(directory, segment_bytes)

    async def write():
        for name in names:
            await metadata.update(lambda _, name=name: Change([pb.Resource(name=name, value=bytes(200))]))

    await run_together(metadata.run(), write())
    await metadata.close()


@pytest.mark.parametrize("changes", [1, 3])
def test_a_masters_newest_segment_is_missed_from_its_first_change_on(tmp_path, changes):
    asyncio.run(term(tmp_path, *"abc"[:changes], segment_bytes=500))
    (segment := newest_segment(masters_log(tmp_path / "store"))).unlink()
    assert int(segment.name) == changes // 2
    with pytest.raises(Damaged, match=f"{segment} is missing"):
        asyncio.run(take_over(tmp_path))


@pytest.mark.parametrize("earlier_terms", [0, 1])
def test_the_root_records_of_the_last_master_are_missed(tmp_path, earlier_terms):
    for _ in range(earlier_terms):
        asyncio.run(term(tmp_path, "a"))
    earlier = set(tmp_path.glob("store/root/*"))
    asyncio.run(term(tmp_path, "b"))
    for root in (lost := set(tmp_path.glob("store/root/*")) - earlier):
        root.unlink()
    with pytest.raises(Damaged, match=str(min(lost))):
        asyncio.run(take_over(tmp_path))


def test_nothing_is_decided_after_a_change_that_reached_the_log_but_not_the_catalog(tmp_path, monkeypatch):
    decided = []

    def reserve(catalog):
        cluster, ids = reserve_ids(catalog, 1)
        decided.extend(ids)
        return Change([cluster])

    def fail(*_):
        raise OSError("the local disk has failed")

    async def run():
        metadata = await take_over(tmp_path)
        running = asyncio.create_task(metadata.run())
        with monkeypatch.context() as patch:
            patch.setattr(TabletData, "apply", fail)
            updates = [asyncio.create_task(metadata.update(reserve)) for _ in range(2)]
            await asyncio.wait([running, updates[0]])
        assert decided == [1]
        await asyncio.wait(updates)
        assert all(isinstance(task.exception(), Unavailable) for task in (running, *updates))
        assert (await take_over(tmp_path)).catalog.cluster.next_id == 2

    asyncio.run(run())


def recorded_segments(db):
    rows = db.table("METADATA").scan(prefix="server/")
    return any(json.loads(row["record:"]).get("log_segments") for row in rows)


@pytest.mark.parametrize(
    "loss", ["removed", *(pytest.param(loss, marks=pytest.mark.slow) for loss in ("cut short", "with no master"))]
)
def test_the_lost_end_of_a_servers_log_stops_its_tablet_until_it_is_put_back(tmp_path, loss):
    with Cluster(tmp_path, servers=1) as cluster, cluster.connect() as db:
        table = db.create_table("t", ["f"])
        table.put("a", {"f:": "kept"})
        [server] = wait_until(lambda: [server for server in db.servers() if server.log_bytes])
        stopped = cluster.servers
        if loss == "with no master":
            wait_until(lambda: recorded_segments(db), 10)
            stopped = cluster.daemons
        for daemon in stopped:
            daemon.kill()
        segment = newest_segment(Path(cluster.store, "logs", server.id))
        segment.replace(tmp_path / "saved")
        if loss == "cut short":
            segment.touch()
        for daemon in stopped:
            daemon.start()
        with pytest.raises(tabletdb.Damaged, match=str(segment)):
            table.get("a")
        (tmp_path / "saved").replace(segment)
        wait_until(lambda: db.tablets("t")[0].state == "serving")
        assert table.get("a")["f:"] == b"kept"


def test_verify_misses_the_segments_and_the_root_record_of_a_running_cluster(tmp_path):
    with Serve(data := tmp_path / "data") as serve, tabletdb.connect(serve.address) as db:
        db.create_table("t", ["f"]).put("a", {"f:": "kept"})
        [server] = wait_until(lambda: [server for server in db.servers() if server.log_bytes])
        for segment in newest_segment(masters_log(data)), newest_segment(data / "logs" / server.id):
            segment.unlink()
            assert any(f"{segment} is missing" in problem for problem in db.verify().problems)

        def misses_root():
            """The master may write the next one at any moment."""
            for root in (data / "root").iterdir():
                root.unlink(missing_ok=True)
            return any(f"{data}/root/" in problem for problem in db.verify().problems)

        wait_until(misses_root, 20)


@pytest.mark.slow
def test_verify_reports_files_that_metadata_did_not_issue(tmp_path):
    with Serve(data := tmp_path / "data") as serve, tabletdb.connect(serve.address) as db:
        db.create_table("t", ["f"])
        shutil.copytree(data / "tablets" / str(db.tablets("t")[0].id), data / "tablets" / "90")
        assert any(f"{data}/tablets/90/" in problem for problem in db.verify().problems)
