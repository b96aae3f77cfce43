"""The commit log on a real directory: group commit, fencing, and what recovery makes of every kind of damage."""

import asyncio
import contextlib
import threading
from itertools import pairwise
from types import SimpleNamespace

import pytest

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.clock import SystemClock
from tabletdb.protocol.errors import Damaged, FailedPrecondition
from tabletdb.protocol.tasks import run_together
from tabletdb.storage.fencing import Fenced, new_permit, revoke
from tabletdb.storage.layout import marker_path, segment_path
from tabletdb.storage.log import format
from tabletdb.storage.log.commit_log import CommitLog
from tabletdb.storage.log.format import Record, decode_groups, encode_group
from tabletdb.storage.recovery.replay import LogSorter
from tabletdb.storage.stores import directory
from tabletdb.storage.stores.directory import DirectoryStore
from tests.power_loss.disk import Disk

GROUPS = [[Record(1, 1, 1, b"one"), Record(2, 1, 1, b"uno")], [Record(1, 1, 2, b"two")], [Record(2, 1, 2, b"dos")]]
GROUPS.append([Record(1, 1, 3, b"three")])


@pytest.fixture
def store(tmp_path):
    store = DirectoryStore(tmp_path / "store")
    store.probe()
    return store


def encoded(segment, groups):
    data = b""
    for group in groups:
        data += encode_group(group, segment_path("s", segment), len(data))
    return data


def recover(store, tmp_path, segments, epoch=1, sequence=0):
    """For tablets 1 and 2: the bodies, or the error."""
    folder = tmp_path / "store" / "logs" / "s"
    folder.mkdir(parents=True, exist_ok=True)
    for number, data in segments.items():
        (folder / f"{number:012d}").write_bytes(data)

    async def one(sorter, tablet):
        record = pb.Tablet(id=tablet, checkpoint={"sequence": sequence}, log={"server": "s", "epoch": epoch})
        replay = await sorter.sort(record)
        try:
            return [body for _, body in replay.records()]
        except Damaged as damage:
            return damage

    async def both():
        sorter = LogSorter(store, tmp_path / "spool")
        return await asyncio.gather(one(sorter, 1), one(sorter, 2))

    return asyncio.run(both())


def test_a_log_must_reach_the_segment_at_which_a_tablet_was_given_up(store, tmp_path):
    async def records(last_segment):
        record = pb.Tablet(id=1, log={"server": "s", "epoch": 1, "last_segment": last_segment})
        return list((await LogSorter(store, tmp_path / "spool").sort(record)).records())

    store.create(segment_path("s", 0), encoded(0, GROUPS))
    assert len(asyncio.run(records(1))) == 3, "that segment may never have been begun"
    with pytest.raises(Damaged, match=f"{segment_path('s', 1)} is missing"):
        asyncio.run(records(2))


def test_writes_that_arrive_together_share_a_sync_and_none_is_acknowledged_once_fenced(store):
    async def run():
        permit = await new_permit(store, SystemClock())
        log, acknowledged, all_done = CommitLog(store, permit, 1 << 20), [], asyncio.Event()
        running = asyncio.create_task(log.run())
        for sequence in range(1, 51):
            log.append(Record(1, 1, sequence, b"x"), lambda sequence=sequence: acknowledged.append(sequence))
        log.append(Record(2, 1, 1, b"y"), all_done.set)
        await all_done.wait()
        path = segment_path(permit.server, 0)
        assert [len(group.records) for group in decode_groups(store.read(path), path)] == [51]

        await revoke(store, permit.server)
        log.append(Record(1, 1, 51, b"x"), lambda: acknowledged.append(51))
        with pytest.raises(Fenced):
            await running
        assert acknowledged == list(range(1, 51))

    asyncio.run(run())


def test_a_lone_writers_syncs_are_made_on_the_event_loop_only_while_they_are_quick(store, monkeypatch):
    durations, elapsed, on_loop = [0.0002] * 20 + [1] + [0.0002] * 10 + [1] * 10, [0.0], []

    def append(*_):
        elapsed[0] += durations[len(on_loop)]
        on_loop.append(threading.current_thread() is threading.main_thread())

    monkeypatch.setattr(directory._FileAppender, "append", append)
    monkeypatch.setattr("tabletdb.storage.log.commit_log.time", SimpleNamespace(perf_counter=lambda: elapsed[0]))

    async def write(log):
        for sequence in range(len(durations)):
            durable = asyncio.Event()
            log.append(Record(1, 1, sequence, b"x"), durable.set)
            await durable.wait()

    async def run():
        log = CommitLog(store, await new_permit(store, SystemClock()), 1 << 20, quick_sync_seconds=0.001)
        await run_together(log.run(), write(log))

    asyncio.run(run())
    assert on_loop == [False] * 8 + [True] * 25 + [False] * 8


def test_a_sync_that_hangs_while_the_store_answers_ends_the_server(store, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr("tabletdb.storage.log.commit_log._HANG_SECONDS", 0)
    monkeypatch.setattr(directory._FileAppender, "append", lambda *_: released.wait())

    async def run():
        permit = await new_permit(store, SystemClock())
        log = CommitLog(store, permit, 1 << 20)
        log.append(Record(1, 1, 1, b"x"), lambda: pytest.fail("it was acknowledged"))
        await run_together(permit.keep(), log.run())

    try:
        with pytest.raises(Fenced, match="has hung"):
            asyncio.run(run())
    finally:
        released.set()


def test_a_tablet_gets_its_own_epochs_records_past_its_checkpoint(store, tmp_path):
    segments = {0: encoded(0, GROUPS[:2]), 1: encoded(1, [*GROUPS[2:], [Record(1, 2, 2, b"later epoch")]])}
    assert recover(store, tmp_path, segments, sequence=1) == [[b"two", b"three"], [b"dos"]]
    assert recover(store, tmp_path, segments, epoch=2, sequence=1) == [[b"later epoch"], []]


def test_a_log_torn_anywhere_gives_its_whole_groups(store, tmp_path):
    data = encoded(0, GROUPS)
    ends = [len(encoded(0, GROUPS[:count])) for count in range(1, len(GROUPS) + 1)]
    for length in range(0, len(data) + 1, 3):
        whole = [record for group, end in zip(GROUPS, ends, strict=True) if end <= length for record in group]
        expected = [[record.body for record in whole if record.tablet == tablet] for tablet in (1, 2)]
        assert recover(store, tmp_path, {0: data[:length]}) == expected


def test_no_flipped_byte_before_the_last_group_loses_a_record_in_silence(store, tmp_path):
    data = encoded(0, GROUPS)
    for offset in range(len(encoded(0, GROUPS[:-1]))):
        damaged = data[:offset] + bytes([data[offset] ^ 0x40]) + data[offset + 1 :]
        results = recover(store, tmp_path, {0: damaged})
        assert any(isinstance(result, Damaged) for result in results)
        for result, whole in zip(results, ([b"one", b"two", b"three"], [b"uno", b"dos"]), strict=True):
            assert result == whole or "logs/s/000000000000" in str(result)


def test_damage_stops_only_the_tablets_that_may_have_needed_it(store, tmp_path):
    data = encoded(0, GROUPS)
    first, second = recover(store, tmp_path, {0: data.replace(b"two", b"twa")})
    assert isinstance(first, Damaged)
    assert second == [b"uno", b"dos"]

    # Whose records these were is unknown, but tablet 1's next one shows that it missed none.
    header = len(encoded(0, GROUPS[:2]))
    first, second = recover(store, tmp_path, {0: data[:header] + b"????" + data[header + 4 :]})
    assert first == [b"one", b"two", b"three"]
    assert isinstance(second, Damaged)


def test_a_missing_segment_is_named(store, tmp_path):
    _, second = recover(store, tmp_path, {0: encoded(0, GROUPS[:2]), 2: encoded(2, GROUPS[3:])})
    assert "logs/s/000000000001 is missing" in str(second)


def test_a_log_that_is_gone_is_not_taken_for_an_empty_one(store, tmp_path):
    assert [str(result).rpartition("/store/")[2] for result in recover(store, tmp_path, {})] == [
        "logs/s is missing"
    ] * 2
    store.create(marker_path("s"), b"")
    assert recover(store, tmp_path, {}) == [[], []]


def test_probing_a_store_spares_its_owners_files(store, tmp_path, monkeypatch):
    theirs = tmp_path / "store" / "staging" / "orders.csv"
    theirs.touch()
    monkeypatch.setattr(directory, "_STAGING_LIFETIME_SECONDS", -60)
    store.probe()
    assert theirs.exists()


def test_a_group_inside_a_value_is_not_taken_for_one(store, tmp_path):
    forged = encoded(0, [[Record(2, 1, 1, b"forged")]])
    data = encoded(0, [[Record(1, 1, 1, forged)]])
    assert recover(store, tmp_path, {0: b"????" + data[4:]}) == [[], []]


def test_a_log_of_a_newer_format_is_refused(store, tmp_path, monkeypatch):
    monkeypatch.setattr(format, "FORMAT_VERSION", 99)
    with pytest.raises(FailedPrecondition, match="format 99"):
        recover(store, tmp_path, {0: encoded(0, GROUPS)})


def test_small_appends_overwrite_padding_that_was_synced_first_and_is_gone_once_closed(store, tmp_path):
    store.create(marker_path("s"), b"")
    path, synced, data = segment_path("s", 0), [], b""
    with contextlib.closing(Disk(tmp_path)) as disk, disk.traced(lambda: synced.append(store.read(path))):
        appender = store.open_appender(path)
        for sequence in range(1, 41):
            group = encode_group([Record(1, 1, sequence, b"~" * 10_000)], path, len(data))
            appender.append(group)
            data += group
            assert [len(each.records) for each in decode_groups(store.read(path), path)] == [1] * sequence
        appender.close()
    assert store.read(path) == data
    growths = [(before, after) for before, after in pairwise(synced[8:]) if len(after) > len(before)]
    assert len(growths) == 2
    assert all(after == before.ljust(len(after), b"~") for before, after in growths)


@pytest.mark.parametrize("sectors_written", [(), (0,), (1,), (0, 2), (1, 2), (0, 1, 2)])
def test_a_group_that_is_torn_over_padding_is_dropped_and_reported(store, tmp_path, caplog, sectors_written):
    whole = encoded(0, GROUPS)
    last = encode_group([Record(1, 1, 4, b"x" * 1400)], segment_path("s", 0), len(whole))
    sectors = [last[at : at + 512] for at in range(0, len(last), 512)]
    torn = b"".join(sector if n in sectors_written else b"~" * len(sector) for n, sector in enumerate(sectors))
    first, second = recover(store, tmp_path, {0: whole + torn + b"~" * 5000})
    assert first == [b"one", b"two", b"three"] + [b"x" * 1400] * (torn == last)
    assert second == [b"uno", b"dos"]
    assert ("dropped the torn" in caplog.text) == (0 < len(sectors_written) < 3)


def test_padding_in_place_of_an_older_segments_last_group_is_damage(store, tmp_path):
    lost = encoded(0, GROUPS[:-1]).ljust(len(encoded(0, GROUPS)), b"~")
    first, second = recover(store, tmp_path, {0: lost, 1: encoded(1, [[Record(2, 1, 3, b"tres")]])})
    assert "000000000000 is damaged at byte" in str(first)
    assert second == [b"uno", b"dos", b"tres"]


def test_a_live_writer_that_overtakes_the_reader_is_not_taken_for_damage(store, tmp_path, monkeypatch):
    written = list(GROUPS)

    def read_while_writing(path):
        """The reader passes a group's place before it is written, and the next one's after."""
        ends = [len(encoded(0, written))]
        for _ in range(2):
            written.append([Record(3, 1, len(written), b"another tablet's")])
            ends.append(len(data := encoded(0, written)))
        return data[: ends[0]].ljust(ends[1], b"~") + data[ends[1] :] + b"~" * 500

    monkeypatch.setattr(store, "read_appended", read_while_writing)
    assert recover(store, tmp_path, {0: b""}) == [[b"one", b"two", b"three"], [b"uno", b"dos"]]
